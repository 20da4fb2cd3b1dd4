import numpy as np
import pytest
from numpy.testing import assert_array_equal

from earmark.demo.signal_generators import generate_music, generate_speech
from earmark.dsp.separation.ica.fastica import FastIcaSeparator, SymmetricFastIca, evaluate_kurtosis, evaluate_log_cosh
from tests.support.mixtures import compute_sdr_db, separate_mixture

MIXING_MATRIX = np.float32([[1, 0.6, -0.3], [0.5, -1, 0.8], [0.2, 0.7, 1]])


def test_separator_demixes_and_classifies_an_instantaneous_mixture():
    signals = {"music": generate_music(0, 8), "speech": generate_speech(0, 8)}
    separator = FastIcaSeparator(2)

    separated = separate_mixture(separator, (MIXING_MATRIX[:2, :2] @ np.stack(list(signals.values()))).T)

    kinds = [source.kind for source in separator.sources]
    for kind, signal in signals.items():
        estimate = separated[kinds.index(kind)]
        assert max(compute_sdr_db(estimate, signal), compute_sdr_db(-estimate, signal)) > 30


@pytest.mark.parametrize("contrast", [evaluate_log_cosh, evaluate_kurtosis])
def test_components_keep_their_order_and_sign_across_windows(contrast):
    rng = np.random.default_rng(0)
    ica = SymmetricFastIca(3, 3, contrast)

    global_matrices = []
    for _ in range(10):
        ica.fit_window(MIXING_MATRIX @ rng.laplace(scale=0.5**0.5, size=(3, 20_000)).astype(np.float32))
        global_matrices.append(ica.demixing_matrix @ MIXING_MATRIX)

    signed_permutation = np.rint(global_matrices[0])
    assert np.abs(signed_permutation).sum() == 3
    assert np.abs(global_matrices - signed_permutation).max() < 0.1


def test_silent_window_leaves_the_matrices_unchanged():
    ica = SymmetricFastIca(3, 2)

    ica.fit_window(np.zeros((3, 100), np.float32))

    assert_array_equal(ica.demixing_matrix, np.eye(2, 3))
