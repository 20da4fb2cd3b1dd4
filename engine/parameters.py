"""The options of the engine and its tuned constants.

Scores are match scores (see `dsp.matching.match_score`), and a frame is 64 ms. Unless a class says otherwise, its
values were tuned with `python -m benchmarks.accuracy` on the edition `tuning.toml`.
"""

from dataclasses import dataclass
from typing import Literal

from earmark.dsp.parameters import ChangeParameters, PresenceParameters, RefinementParameters, ScoreParameters
from earmark.dsp.types import ArrayGeometry
from earmark.engine.false_alarm_model import ExponentialTail, FalseAlarmModel


@dataclass(frozen=True)
class SeparationOptions:
    """What the settings and the microphone determine about separation."""

    method: str = "wiener"  # a key of the separator registry, or "off"
    geometry: ArrayGeometry | None = None  # ignored unless it has one position for each channel
    audio_output: Literal["speech", "music", "all"] | None = None  # "all" returns every source separately


@dataclass(frozen=True)
class SchedulerParameters:
    """When a live stream is searched."""

    window_frames: int = 64  # length of a live query, and so the interval of periodic searches
    high_rate_frames: int = 940  # 1 min after the last play: enough to turn a record over
    stationary_frames: int = 96  # 6 s without spectral change suspend search and separation
    # A crowd seldom reaches this musicness, and music of the same level usually does.
    music_threshold: float = 0.14
    separated_music_threshold: float = 0.3  # separation makes any signal more tonal


@dataclass(frozen=True)
class RetrievalParameters:
    """How much each retrieval stage may do. `retrieval.budget` defines work units."""

    shallow_depth: int = 12  # query peaks per frame block; the cost of a hash query grows with the square
    deep_depth: int = 24
    max_deep_warp_segments: int = 2  # a larger index tries warps at the shallow depth
    bucket_capacity_s: float = 40.0
    burst_factor: float = 6.0
    correlation_frames: int = 57  # with its margins, the query template then fills whole SIMD vectors
    warp_delay_frames: int = 28  # by then, a track at its nominal speed has usually been found
    wide_warps_per_cycle: int = 25  # tried between two passes over the small resampling warps
    live_offsets_per_segment: int = 8  # offset histogram peaks that are rescored, at the expected warp
    clip_offsets_per_segment: int = 24
    resampled_offsets_per_segment: int = 8  # for each small resampling warp of a clip
    wide_offsets_per_segment: int = 2  # for each wide warp of a clip; a live or remote query takes 1
    live_candidate_count: int = 4  # per stage; the next search follows soon
    clip_stage_work: float = 300e6  # enough to cross-correlate with 10,000 tracks
    clip_wide_warp_work: float = 900e6
    clip_blurred_work: float = 150e6
    blurred_correlation_frames: int = 80  # of a clip, for the cross-correlation over warps
    shard_correlation_work: float = 5e6  # per remote query
    shard_warp_work: float = 3e6


@dataclass(frozen=True)
class VerificationParameters:
    """How much effort goes into ranking candidates, and how duplicates and repetitions are found."""

    perturbed_candidate_count: int = 3  # of the best candidates, whose neighboring alignments are scored too
    pitch_perturbations: tuple[float, ...] = (-0.004, -0.002, 0.002, 0.004)  # the error of a hash query's pitch
    refined_candidate_count: int = 2
    min_refinement_score: float = 1.0  # refinement does not lift a lower score to any threshold
    duplicate_window_frames: int = 128
    # Two encodings of a recording share more of their peaks than this, and two songs with one drum loop fewer.
    duplicate_peak_ratio: float = 0.4
    duplicate_score_ratio: float = 0.5  # of the best score; a weaker candidate is not tested as a duplicate
    min_repetition_offset_frames: int = 8  # a closer alignment is the same passage
    repetition_score_ratio: float = 0.8  # of the best frame score sum, for a passage that may be chosen instead
    monitored_repetition_ratio: float = 0.5  # likewise, for a passage that the presence detector monitors


@dataclass(frozen=True)
class VersionParameters:
    """How versions of a track are found and compared. Fitted on copies, edits and vocal mixes of the tuning music."""

    query_groups: int = 8  # 4 s of stored peaks, with which the index is searched for the same passage
    query_depth: int = 12
    query_candidate_count: int = 16
    min_vote_ratio: float = 0.1  # of the track's votes for itself
    max_version_count: int = 4
    max_repetition_count: int = 3
    horizon_groups: int = 1750  # 15 min, which bounds the cost for a very long track
    strong_peak_count: int = 20  # per frame group
    tolerance_frames: int = 4
    smoothing_groups: int = 5
    # Of the strong peaks, copies and remasters have up to 0.1 to themselves, and a vocal mix or an edit 0.2 or more.
    min_exclusive_ratio: float = 0.16
    max_shared_exclusive_ratio: float = 0.25  # with more on both sides, two passages are unrelated
    min_shared_ratio: float = 0.6  # of the strong peaks, in a passage that two tracks share
    audible_range: float = 3.5  # nepers (30 dB) below the loudest group; quieter ones may hold only dither


@dataclass(frozen=True)
class DuplicateParameters:
    """The search of a whole library for duplicates. A frame group is 0.512 s."""

    min_overlap_groups: int = 39  # 20 s, or half of the shorter track; less is a shared sample. Not fitted.
    passage_groups: int = 4
    passage_interval_groups: int = 58  # so that two passages lie in every overlap of a minute
    min_passage_count: int = 5
    min_hit_count: int = 2  # passages that another track must contain; one may be a sample or chance
    query_depth: int = 7  # stored peaks are free of noise, and so need less depth than a room's audio
    # A copy's exclusive peaks are spread evenly, and a voice adds some locally. Of the strong peaks, those of a copy
    # seldom exceed their usual level by more than this, and those of a voice at 0 dB nearly always do.
    max_local_excess: float = 0.135
    max_exclusive_ratio: float = 0.12  # of both tracks together; below 40 kbit/s, some copies exceed it
    smoothing_groups: int = 15  # over which both are averaged
    max_overhang_frames: int = 32  # 2 s of sound at either end of a copy, which the other copy may lack
    max_offset_count: int = 6  # per pair of tracks: the parts of an edit, and repetitions


@dataclass(frozen=True)
class DecisionParameters:
    """Acceptance thresholds. The tails were fitted with `python -m benchmarks.false_alarms`."""

    clip_model: FalseAlarmModel = FalseAlarmModel(
        similar_impostors=ExponentialTail(location=-2.3, scale=1.7),
        unrelated_impostors=ExponentialTail(location=-2.6, scale=0.9),
        false_alarm_probability=0.005,
        searches_per_match=1,
    )
    # The four searches of one second are strongly correlated and count as one. A play lasts about 200 s.
    live_model: FalseAlarmModel = FalseAlarmModel(
        similar_impostors=ExponentialTail(location=-6.3, scale=1.35),
        unrelated_impostors=ExponentialTail(location=-14.3, scale=1.35),
        false_alarm_probability=1 / 3600 / 100,  # one in 100 hours
        searches_per_match=200,
    )
    # A match that begins within unknown music often shares only a sample with it. This is about 1 s of evidence.
    unknown_music_margin: float = 14.0
    promising_score: float = 2.0  # usually grows into an accepted match, so costlier stages are skipped
    early_exit_probability: float = 1e-4  # false-alarm probability at which a clip skips the costlier stages
    typical_runner_up_score: float = 2.0
    max_runner_up_score: float = 18.0  # a stronger runner-up shares a passage, and is not chance
    featureless_penalty: float = 4.0  # for a reference passage that is itself noise, such as rain on a sleep album
    # Far above the tolerated probability, so that a shard's track has usually arrived by the time it is accepted.
    fetch_probability: float = 1e-3
    fetch_score_ratio: float = 0.8  # of the best remote score, that a second candidate needs
    # In the log-odds of `dsp.sounds.verifier`. On its validation data, a higher one mostly loses true matches.
    sound_threshold: float = 4.0
    active_sound_threshold: float = 0.0  # a false match only prolongs a sound that has started
    # Sums of LLRs at exclusive peaks. A voice at 0 dB gives at least 22 in 5 s, and its absence typically -24.
    confirmation_evidence: float = 10.0
    refutation_evidence: float = 15.0


@dataclass(frozen=True)
class RecognizerParameters:
    """The search loop of one stream."""

    shortlist_size: int = 3  # candidates that are scored again at the next search
    recent_play_count: int = 8  # their tracks and those that follow them are cross-correlated first
    context_frames: int = 64  # before a match, in which other music is detected
    review_interval_frames: int = 40  # between searches for a better alignment in the tracked track
    review_score_factor: float = 1.5  # of the tracked alignment's frame scores, that another alignment must exceed
    explained_smoothing_frames: int = 9  # moving average of the frame scores that the tracked track explains


@dataclass(frozen=True)
class TrackerParameters:
    """The CUSUM test (Page 1954) for the end of playback, and drift correction.

    The drift and the threshold both grow with the play's mean frame score.
    """

    base_drift: float = 0.05  # frame score
    drift_ratio: float = 0.15
    base_threshold: float = 20.0  # sum of frame scores
    threshold_frames: float = 6.0
    max_increment: float = 1 / 24  # per frame: a seek has 24 frames to be found before it counts as a stop
    fading_cusum: float = 0.25  # above it, a play yields to a new one; a second loudspeaker causes less
    smoothing_rate: float = 1 / 100  # per frame, of the running means
    masking_margin: float = 0.25  # nepers, about 2 dB; each further such drop divides a frame's weight by e
    min_frame_weight: float = 0.15  # so that no masker keeps a play alive indefinitely
    refinement_interval_frames: int = 16
    refinement_window_frames: int = 64
    min_refinement_objective: float = 15.0  # that a refined alignment needs
    refinement_margin: float = 2.0  # over the current alignment
    offset_tolerance_frames: float = 2.0  # drift that the presence detector lets pass
    pitch_tolerance: float = 0.002
    # While a locked track shows no sign of fading. Longer intervals would delay the detection of the next track.
    presence_interval_blocks: int = 2


@dataclass(frozen=True)
class PlayParameters:
    """What counts as the same play. These define the events, and are not fitted."""

    jump_tolerance_s: float = 0.5  # a larger position error is a seek
    drift_tolerance_s: float = 0.1  # a larger one corrects the published position
    dropout_tolerance_s: float = 1.0  # replaces `jump_tolerance_s` after a dropout, whose duration is inexact
    replay_end_s: float = 10.0  # a jump from this close to a track's end ...
    replay_start_s: float = 5.0  # ... to this close to its start begins a new play
    dropout_overlap_s: float = 2.0  # how far past a dropout a tracker may still report its old alignment


@dataclass(frozen=True)
class SoundParameters:
    """What counts as one occurrence of one learned sound. Not fitted."""

    max_pause_frames: int = 63  # 4 s between two repetitions; an alarm pauses for less
    shared_partial_bands: int = 3  # two sounds with partials this close compete for the same tone


@dataclass(frozen=True)
class MusicParameters:
    """The detector of audible music. A frame block is 256 ms.

    The weights are a logistic regression on the tuning music, LibriSpeech and ESC-10, in simulated rooms.
    """

    frequency_range_hz: tuple[float, float] = (100.0, 1500.0)  # higher partials lie off the semitone grid
    min_peak_llr: float = 2.0  # which about 2% of the bands of speech exceed
    stationary_blocks: int = 12  # time constant of the mean salience, which hum and alarms raise
    stationary_factor: float = 2.0  # times that mean is subtracted from a band's salience
    prior_salience: float = 3.0  # without a tuning, so that a block with few peaks carries little weight
    tuning_blocks: int = 16  # time constant
    musicness_weight: float = 5.0  # raised from the fitted 3.35, for the best mean accuracy of the whole test
    tuning_weight: float = 17.2
    intercept: float = -2.8
    max_block_llr: float = 2.0  # so that no single event changes the state
    start_threshold: float = 20.0  # sum of LLRs: at least 2.5 s
    stop_threshold: float = 50.0  # at least 6.4 s, which bridges the pause between two tracks


@dataclass(frozen=True)
class DropoutParameters:
    """Dropout detection. Not fitted."""

    min_clock_step_s: float = 0.25  # clock drift accumulates in steps of this size
    min_dropout_s: float = 0.35  # only dropped audio makes a step this large
    recovery_s: float = 12.0  # for a track to be found again before it counts as stopped


@dataclass(frozen=True)
class SelectionParameters:
    """Which separated streams get a recognizer."""

    min_power_ratio: float = 3e-4  # of the room's power; a weaker music stream is empty
    max_power_ratio: float = 0.8  # a stronger one adds nothing to the microphone stream
    hangover_frames: int = 80  # 5 s that a recognizer is kept, since a new one starts without history
    probe_interval_frames: int = 240  # between trials of unlocalized music, outside high-rate mode
    activity_frames: int = 32  # after a spectral change, in which a new stream may be listed


@dataclass(frozen=True)
class RemoteParameters:
    """Search through shards. Not fitted."""

    query_interval_s: float = 0.5  # however many streams are searched
    max_fetch_count: int = 2  # per block: the best track, and a duplicate or a runner-up
    max_pending_count: int = 8  # candidates whose tracks have not arrived


@dataclass(frozen=True)
class LoadSheddingParameters:
    """Load is processing time per second of audio. Not fitted."""

    max_load: float = 0.75  # the remainder is for catching up
    max_backlog_s: float = 1.0  # processing time beyond `max_load` that is tolerated
    max_stall_s: float = 0.7  # per block: a stopped process or a disk that spins up is not a slow machine
    idle_load: float = 0.3  # below it, there may be capacity for more work
    min_probe_interval_s: float = 60.0  # idle time before work is restored; it doubles after each failure
    max_probe_interval_s: float = 3600.0


@dataclass(frozen=True)
class EngineParameters:
    score: ScoreParameters = ScoreParameters()
    refinement: RefinementParameters = RefinementParameters()
    presence: PresenceParameters = PresenceParameters()
    change: ChangeParameters = ChangeParameters()
    scheduler: SchedulerParameters = SchedulerParameters()
    retrieval: RetrievalParameters = RetrievalParameters()
    verification: VerificationParameters = VerificationParameters()
    version: VersionParameters = VersionParameters()
    duplicate: DuplicateParameters = DuplicateParameters()
    decision: DecisionParameters = DecisionParameters()
    recognizer: RecognizerParameters = RecognizerParameters()
    tracker: TrackerParameters = TrackerParameters()
    play: PlayParameters = PlayParameters()
    sound: SoundParameters = SoundParameters()
    music: MusicParameters = MusicParameters()
    dropout: DropoutParameters = DropoutParameters()
    selection: SelectionParameters = SelectionParameters()
    remote: RemoteParameters = RemoteParameters()


DEFAULT_PARAMETERS = EngineParameters()
