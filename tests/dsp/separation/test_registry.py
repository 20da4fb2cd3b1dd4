import numpy as np
import pytest

from earmark.demo.room_simulation import mix_sources
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.localization.source_tracker import compute_tdoa_distance
from earmark.dsp.separation.registry import SEPARATOR_FACTORIES, create_separator, warm_up_kernels
from tests.support.mixtures import compute_sdr_db, separate_mixture, simulate_music, simulate_talker


@pytest.mark.parametrize(("method", "min_sdr_db"), [("wiener", 8), ("iva", 4), ("complex-fastica", 4)])
def test_method_separates_reverberant_music_and_speech(method, min_sdr_db):
    mixture = mix_sources(simulate_music(), simulate_talker())
    separator = create_separator(method, 4)

    separated = separate_mixture(separator, mixture[: 9 * SAMPLE_RATE_HZ])

    assert [source.kind for source in separator.sources[:2]] == ["music", "speech"]
    assert compute_sdr_db(separated[0], simulate_music()[:, 0]) > min_sdr_db
    assert compute_sdr_db(separated[1], simulate_talker()[:, 0]) > min_sdr_db


@pytest.mark.parametrize("method", SEPARATOR_FACTORIES)
def test_method_recovers_from_degenerate_input(method):
    samples = mix_sources(simulate_music(), simulate_talker())[:SAMPLE_RATE_HZ, :2]
    silence = np.zeros_like(samples)
    dc_offset = np.ones_like(samples)
    copied_channel = samples[:, [0, 0]]
    dead_channel = samples * np.float32([1, 0])
    segments = [silence, dc_offset, copied_channel, dead_channel, 1e3 * samples, 1e-5 * samples, samples]

    separated = separate_mixture(create_separator(method, 2), np.concatenate(segments))

    assert np.isfinite(separated).all()
    assert 0.3 < separated[:, -SAMPLE_RATE_HZ // 2 :].std(axis=1).sum() / samples.std() < 5


def test_create_separator_lists_the_methods_for_an_unknown_name():
    with pytest.raises(ValueError, match="method='nmf' must be one of wiener, iva, complex-fastica, fastica"):
        create_separator("nmf", 2)


def test_warm_up_compiles_the_source_tracker_kernel():
    warm_up_kernels()

    assert compute_tdoa_distance.signatures
