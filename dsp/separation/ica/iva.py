"""Online independent vector analysis (IVA) by iterative source steering (Nakashima and Ono 2022)."""

import numpy as np
import scipy
from numpy.typing import NDArray

from earmark.dsp.separation.ica.linear_algebra import (
    SILENCE_POWER_FLOOR,
    BinMatrices,
    BinVectors,
    add_diagonal_loading,
    create_identity_matrices,
)

FORGETTING_FACTOR = 1 - 1 / 96  # per frame: a time constant of 6 s
UPDATE_INTERVAL_FRAMES = 2
INITIAL_COVARIANCE_SCALE = 0.1

# A source's variance is mostly the mean power of the nearby bins, so it can differ between frequency regions.
LOCAL_VARIANCE_BIN_COUNT = 17
BROADBAND_VARIANCE_WEIGHT = 0.1  # of the median power
BROADBAND_BIN_STRIDE = 8
RELATIVE_POWER_FLOOR = 1e-6  # of the microphones' mean power


class OnlineIva:
    """A `Demixer` with a time-varying Gaussian source model."""

    def __init__(self, channel_count: int) -> None:
        self._frame_count = 0
        self._demixing_matrices = create_identity_matrices(channel_count)
        # Shape (BIN_COUNT, sources, channels, channels): the covariance weighted by each source's reciprocal variance.
        initial_covariances = INITIAL_COVARIANCE_SCALE * create_identity_matrices(channel_count)
        self._weighted_covariances = np.stack([initial_covariances] * channel_count, axis=1)

    def update_demixing(self, observation: BinVectors) -> BinMatrices | None:
        """See `Demixer.update_demixing`."""
        weights = 1 / self._estimate_variances(observation)
        outer_products = observation[:, None, :, None] * observation.conj()[:, None, None, :]
        self._weighted_covariances *= FORGETTING_FACTOR
        self._weighted_covariances += outer_products * weights[..., None, None]
        self._frame_count += 1
        if self._frame_count % UPDATE_INTERVAL_FRAMES != 0:
            return None
        self._run_source_steering(add_diagonal_loading(self._weighted_covariances))
        return self._demixing_matrices

    def _estimate_variances(self, observation: BinVectors) -> NDArray[np.float64]:
        """Return each source's variance in this frame, shape `(BIN_COUNT, sources)`."""
        mixture_powers = (observation.real**2 + observation.imag**2).mean(axis=1, keepdims=True)
        components = (self._demixing_matrices @ observation[..., None])[..., 0]
        powers = np.abs(components) ** 2 + RELATIVE_POWER_FLOOR * mixture_powers
        # The filter's running sum can round to below zero.
        local_powers = np.abs(scipy.ndimage.uniform_filter1d(powers, LOCAL_VARIANCE_BIN_COUNT, axis=0))
        broadband_powers = np.median(powers[::BROADBAND_BIN_STRIDE], axis=0)
        return np.asarray(local_powers + BROADBAND_VARIANCE_WEIGHT * broadband_powers + SILENCE_POWER_FLOOR)

    def _run_source_steering(self, covariances: BinMatrices) -> None:
        """Apply one rank-one update per source to the demixing matrices."""
        demixing = self._demixing_matrices
        for source_index in range(demixing.shape[1]):
            row = demixing[:, source_index].copy()
            # Subscripts: f is the bin, k the source, i and j the channels.
            products = np.einsum("fkij,fj->fki", covariances, row.conj())
            steps = np.einsum("fki,fki->fk", demixing, products) / np.einsum("fi,fki->fk", row, products).real
            steps[:, source_index] = 0
            demixing -= steps[..., None] * row[:, None]
        demixing /= np.linalg.norm(demixing, axis=2, keepdims=True)  # the rows' scale is arbitrary and would drift
