"""Conversions between NumPy's complex arrays and the layouts of `dsp.kernels.hermitian`."""

import numpy as np

from earmark.dsp.kernels.hermitian import USED_BIN_COUNT


def generate_complex_noise(*shape, seed=0):
    """Return complex Gaussian noise whose real and imaginary parts have unit variance."""
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape), np.float32)
    return real + 1j * imaginary


def generate_planar_noise(size, seed=0):
    """Return a Gaussian planar vector, shape `(2, size, USED_BIN_COUNT)`."""
    return pack_vectors(generate_complex_noise(USED_BIN_COUNT, size, seed=seed))


def pack_vectors(vectors):
    """Convert complex `(bins, size)` to a planar vector."""
    return np.ascontiguousarray([vectors.real.T, vectors.imag.T], np.float32)


def unpack_vectors(planar):
    """Convert a planar vector to complex `(bins, size)`."""
    return (planar[0] + 1j * planar[1]).T


def pack_matrices(matrices):
    """Convert Hermitian `(bins, size, size)` to a packed matrix."""
    packed = np.tril(matrices.real) + np.tril(matrices.imag, -1).mT
    return np.ascontiguousarray(packed.transpose(1, 2, 0), np.float32)


def generate_covariances(size, seed=0):
    """Return well-conditioned Hermitian matrices of unit trace, shape `(USED_BIN_COUNT, size, size)`."""
    observations = generate_complex_noise(USED_BIN_COUNT, size, 20, seed=seed)
    matrices = observations @ observations.conj().mT
    return matrices / np.trace(matrices, axis1=1, axis2=2)[:, None, None]
