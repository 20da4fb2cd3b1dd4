import numpy as np
from numpy.testing import assert_allclose

from earmark.dsp.constants import BIN_COUNT
from earmark.dsp.separation.base import MAX_SOURCE_COUNT, Source
from earmark.dsp.separation.ica.permutation_alignment import PermutationAligner
from tests.support.planar import generate_complex_noise


class FixedDemixer:
    def __init__(self, matrices):
        self._matrices = matrices

    def update_demixing(self, observation):
        return self._matrices


class FixedGuide:
    sources = (Source("music"), Source("speech"))

    def __init__(self, images):
        self._images = images

    def separate_frames(self, spectra, echo=None, *, levels_only=False):
        return np.pad(self._images, ((0, MAX_SOURCE_COUNT - len(self._images)), (0, 0), (0, 0)))


def test_aligner_undoes_random_scales_and_permutations_given_a_noisy_guide():
    images = generate_complex_noise(2, 60, BIN_COUNT)
    mixing_matrix = np.array([[1, 1], [0.5j, -1]])
    row_orders = np.random.default_rng(0).permuted(np.tile([0, 1], (BIN_COUNT, 1)), axis=1)
    demixing_matrices = generate_complex_noise(BIN_COUNT, 2, 1, seed=1) * np.linalg.inv(mixing_matrix)[row_orders]
    guide = FixedGuide(images + 0.3 * images[::-1])
    aligner = PermutationAligner(2, FixedDemixer(demixing_matrices), guide)

    separated = aligner.separate_frames(np.einsum("cs,sfb->cfb", mixing_matrix, images).astype(np.complex64))

    assert_allclose(separated[:2, -1], images[:, -1], atol=1e-4)
    assert not separated[2:].any()
