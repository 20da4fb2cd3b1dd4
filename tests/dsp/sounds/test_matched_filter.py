import numpy as np

from earmark.dsp.sounds.envelopes import normalize_envelopes
from earmark.dsp.sounds.matched_filter import VARIANCE_FLOOR, correlate_envelopes


def test_correlate_envelopes_matches_numpy():
    rng = np.random.default_rng(0)
    levels = rng.standard_normal((8, 50), np.float32)
    frame_count = 20
    bands = np.array([[5, 2]])
    taps = normalize_envelopes(rng.standard_normal((1, 2, frame_count), np.float32))

    correlations = correlate_envelopes(levels, 18, np.array([[2, frame_count]]), bands, taps)

    windows = np.lib.stride_tricks.sliding_window_view(levels[bands[0]], frame_count, axis=1)
    norms = np.sqrt(frame_count * (windows.var(axis=2) + VARIANCE_FLOOR))
    expected = (np.vecdot(windows, taps[0, :, None]) / norms).sum(axis=0)
    np.testing.assert_allclose(correlations[0], [0, 0, *expected], atol=1e-5)
