"""Complex FastICA in every frequency bin, on a sliding window (Bingham and Hyvärinen 2000)."""

from collections import deque

import numpy as np

from earmark.dsp.separation.ica.linear_algebra import (
    BinMatrices,
    BinVectors,
    add_diagonal_loading,
    create_identity_matrices,
    orthogonalize_symmetric,
)

WINDOW_FRAMES = 96  # 6 s
UPDATE_INTERVAL_FRAMES = 8
CONTRAST_OFFSET = 0.1  # the contrast function is G(u) = 2 sqrt(CONTRAST_OFFSET + u), for u = |y|²


class ComplexFastIca:
    """A `Demixer` that runs one fixed-point iteration per window, starting from the previous window's solution."""

    def __init__(self, channel_count: int) -> None:
        self._frame_count = 0
        self._demixing_matrices = create_identity_matrices(channel_count)
        self._window: deque[BinVectors] = deque(maxlen=WINDOW_FRAMES)

    def update_demixing(self, observation: BinVectors) -> BinMatrices | None:
        """See `Demixer.update_demixing`."""
        self._window.append(observation)
        self._frame_count += 1
        if self._frame_count % UPDATE_INTERVAL_FRAMES != 0:
            return None
        window = np.stack(self._window, axis=2)  # (BIN_COUNT, channels, frames)
        frame_count = window.shape[2]
        coloring = np.linalg.cholesky(add_diagonal_loading(window @ window.conj().mT / frame_count))
        whitening = np.linalg.inv(coloring)
        whitened = whitening @ window
        rotation = orthogonalize_symmetric(self._demixing_matrices @ coloring)

        components = rotation @ whitened
        powers = components.real**2 + components.imag**2
        derivatives = 1 / np.sqrt(CONTRAST_OFFSET + powers)
        # E[G'(u) + u G''(u)]
        curvatures = (derivatives - powers * derivatives * derivatives * derivatives / 2).mean(axis=2, keepdims=True)
        gradients = (derivatives * components) @ whitened.conj().mT / frame_count
        self._demixing_matrices = orthogonalize_symmetric(gradients - curvatures * rotation) @ whitening
        return np.asarray(self._demixing_matrices)
