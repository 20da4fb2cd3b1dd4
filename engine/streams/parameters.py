"""Tuning parameters of echo control and stream activity tracking."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EchoControlParameters:
    """When `EchoController` starts, restarts and bypasses the echo canceller.

    Attributes:
        min_history_frames: Fewest past frames from which a canceller is initialized.
        max_history_frames: Most past frames from which a canceller is initialized.
        restart_timeout_frames: Consecutive frames without effective cancellation after which the canceller is
            restarted, since the loudspeaker may have moved or audio may have been dropped.
        max_backoff_frames: Longest delay between restarts that keep failing, as they do for a turntable or a
            different master of the track.
        max_speed_deviation: Largest `abs(speed - 1)` that clock drift can explain.
        max_position_error_frames: Largest difference between the recognizer's position and that of an ineffective
            canceller. A larger one restarts the canceller at once.
    """

    min_history_frames: int = 12
    max_history_frames: int = 64
    restart_timeout_frames: int = 16
    max_backoff_frames: int = 1024
    max_speed_deviation: float = 0.002
    max_position_error_frames: int = 3


@dataclass(frozen=True)
class ActivityParameters:
    """When `StreamActivityTracker` lists a source as a stream, and which changes it reports.

    Attributes:
        high_pass_bin: First STFT bin that counts toward a source's power. DC offsets and wind noise lie below 60 Hz.
        min_power_ratio: Fraction of the total power above which a source is active. A separator leaks less than this
            into a wrong output.
        min_relative_power: Fraction of the loudest recent source's power above which a source is active.
        reference_decay: Factor by which an inactive source's power, as that reference, falls per `release_s`.
        power_ratio_time_constant_s: Smoothing of `SourceActivity.power_ratio`.
        level_time_constant_s: Active time over which a stream's level is averaged.
        attack_s: Active time after which a source is listed.
        attack_decay_rate: Seconds of active time that an unlisted source loses per inactive second.
        release_s: Inactive time after which a source is no longer listed.
        id_timeout_s: Inactive time after which a source gets a new stream id.
        min_report_interval_s: Shortest time between two `Streams` events.
        level_change_db: Change of a stream's level above which it is reported.
        rank_change_db: Margin by which one track must become louder than another for that to be reported.
        direction_change_deg: Change of a stream's direction above which it is reported.
    """

    high_pass_bin: int = 16
    min_power_ratio: float = 0.1
    min_relative_power: float = 0.03
    reference_decay: float = 0.1
    power_ratio_time_constant_s: float = 1.0
    level_time_constant_s: float = 3.0
    attack_s: float = 1.5
    attack_decay_rate: float = 0.5
    release_s: float = 10.0
    id_timeout_s: float = 60.0
    min_report_interval_s: float = 2.0
    level_change_db: float = 10.0
    rank_change_db: float = 2.0
    direction_change_deg: float = 25.0
