"""Level and clipping measurements per channel, for `earmark doctor`."""

from collections.abc import Iterator

import numpy as np

from earmark.daemon.control.audio_tap import AudioTap
from earmark.daemon.control.protocol import LevelsReply
from earmark.dsp.types import Samples

CLIPPING_AMPLITUDE = 0.999  # of full scale
POWER_FLOOR = 1e-20  # digital silence reads -200 dBFS


def measure_levels(samples: Samples) -> LevelsReply:
    """Measure `(sample_count, channel_count)` samples. The level excludes any DC offset."""
    finite_samples = np.nan_to_num(samples).astype(np.float64)
    levels_db = 10 * np.log10(finite_samples.var(axis=0) + POWER_FLOOR)
    clipped_fractions = (np.abs(finite_samples) >= CLIPPING_AMPLITUDE).mean(axis=0)
    return LevelsReply(levels_db.round(1).tolist(), clipped_fractions.tolist())


def stream_levels(tap: AudioTap, duration_s: float) -> Iterator[LevelsReply]:
    """Yield one measurement per block: at least one, and more until they cover `duration_s` or `tap` is closed."""
    sample_count = 0
    for block in tap:
        yield measure_levels(block)
        sample_count += len(block)
        if sample_count >= duration_s * tap.sample_rate_hz:
            return
