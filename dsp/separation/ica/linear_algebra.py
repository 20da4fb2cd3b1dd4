"""Matrix operations that the ICA methods share."""

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.constants import BIN_COUNT
from earmark.dsp.kernels.hermitian import DIAGONAL_LOADING

BinVectors = NDArray[np.complex128]
"""`(BIN_COUNT, channels)`: one frame."""

BinMatrices = NDArray[np.complex128]
"""`(BIN_COUNT, ..., channels, channels)`."""

SILENCE_POWER_FLOOR = 1e-18


def create_identity_matrices(channel_count: int) -> BinMatrices:
    """Return one identity matrix per bin."""
    return np.tile(np.eye(channel_count, dtype=np.complex128), (BIN_COUNT, 1, 1))


def add_diagonal_loading(covariances: BinMatrices) -> BinMatrices:
    """Return regularized `covariances`, which are invertible even for digital silence."""
    loading = DIAGONAL_LOADING * np.trace(covariances, axis1=-2, axis2=-1).real + SILENCE_POWER_FLOOR
    return np.asarray(covariances + loading[..., None, None] * np.eye(covariances.shape[-1]))


def orthogonalize_symmetric(matrices: np.ndarray) -> np.ndarray:
    """Return (W Wᴴ)^-½ W for each matrix W. The singular value decomposition defines it even for a singular W."""
    left_vectors, _, right_vectors = np.linalg.svd(matrices)
    return np.asarray(left_vectors @ right_vectors)
