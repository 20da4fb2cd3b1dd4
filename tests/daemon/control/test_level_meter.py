import numpy as np

from earmark.daemon.control.audio_tap import AudioTap
from earmark.daemon.control.level_meter import measure_levels, stream_levels


def test_measure_levels_ignores_dc_and_nan_and_detects_clipping():
    square_wave = np.resize(np.array([1.0, -1.0], np.float32), 100)
    samples = np.stack([square_wave, 0.1 * square_wave + 0.5, np.full(100, np.nan)], axis=1)

    reply = measure_levels(samples)

    assert reply.levels_db == [0.0, -20.0, -200.0]
    assert reply.clipped_fractions == [1.0, 0.0, 0.0]


def test_stream_levels_measures_each_block_until_the_duration_is_covered():
    tap = AudioTap()
    for _ in range(20):
        tap.write_block(np.zeros((300, 1), np.float32), 1000)

    assert len(list(stream_levels(tap, duration_s=1.0))) == 4
