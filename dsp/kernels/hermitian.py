"""Linear algebra on small Hermitian matrices, one per frequency bin.

The bin axis is innermost and all arrays are real, so that every inner loop vectorizes. There are two layouts:

- A *planar vector* has shape `(2, size, bins)`: the real parts, then the imaginary parts.
- A *packed matrix* has shape `(size, size, bins)`. For `row >= column`, `[row, column]` holds the real part of that
  element; for `row > column`, `[column, row]` holds its imaginary part. Cholesky factors are packed alike.
"""

import numpy as np

from earmark.dsp.constants import BIN_COUNT, EPSILON
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.types import FloatArray, Spectra

# Dropping the Nyquist bin leaves a power of two. The resampler passes nothing at that frequency.
USED_BIN_COUNT = BIN_COUNT - 1

# Fraction of the trace that is added to the diagonal, so that dead or identical channels give no singular matrix.
DIAGONAL_LOADING = 1e-5


@compile_kernel
def convert_to_planar(spectrum: Spectra) -> FloatArray:
    """Convert one frame of shape `(channels, BIN_COUNT)` to a planar vector with `USED_BIN_COUNT` bins."""
    vector = np.empty((2, len(spectrum), USED_BIN_COUNT), np.float32)
    for channel in range(len(spectrum)):
        for bin_index in range(USED_BIN_COUNT):
            value = spectrum[channel, bin_index]
            vector[0, channel, bin_index] = value.real
            vector[1, channel, bin_index] = value.imag
    return vector


@compile_kernel
def compute_outer_product(vector: FloatArray) -> FloatArray:
    """Return the packed matrix x xᴴ of the planar vector x."""
    _, size, bin_count = vector.shape
    matrix = np.empty((size, size, bin_count), np.float32)
    for row in range(size):
        for column in range(row + 1):
            # The imaginary part is written first, because on the diagonal the real part must overwrite it.
            for bin_index in range(bin_count):
                matrix[column, row, bin_index] = (
                    vector[1, row, bin_index] * vector[0, column, bin_index]
                    - vector[0, row, bin_index] * vector[1, column, bin_index]
                )
            for bin_index in range(bin_count):
                matrix[row, column, bin_index] = (
                    vector[0, row, bin_index] * vector[0, column, bin_index]
                    + vector[1, row, bin_index] * vector[1, column, bin_index]
                )
    return matrix


@compile_kernel
def compute_squared_norm(vector: FloatArray) -> FloatArray:
    """Return xᴴ x + `EPSILON` of the planar vector x, shape `(bins,)`."""
    squared_norm = np.full(vector.shape[2], np.float32(EPSILON))
    for row in range(vector.shape[1]):
        for bin_index in range(len(squared_norm)):
            squared_norm[bin_index] += vector[0, row, bin_index] ** 2 + vector[1, row, bin_index] ** 2
    return squared_norm


@compile_kernel
def compute_trace(matrix: FloatArray) -> FloatArray:
    """Return the trace of a packed matrix plus `EPSILON`, shape `(bins,)`."""
    trace = np.full(matrix.shape[2], np.float32(EPSILON))
    for row in range(len(matrix)):
        for bin_index in range(len(trace)):
            trace[bin_index] += matrix[row, row, bin_index]
    return trace


@compile_kernel
def accumulate_weighted(target: FloatArray, target_weight: FloatArray, term: FloatArray, weight: FloatArray) -> None:
    """Set the packed matrix `target` to `target_weight * target + weight * term`. The weights have shape `(bins,)`."""
    for row in range(len(target)):
        for column in range(len(target)):
            for bin_index in range(len(target_weight)):
                target[row, column, bin_index] = (
                    target_weight[bin_index] * target[row, column, bin_index]
                    + weight[bin_index] * term[row, column, bin_index]
                )


@compile_kernel
def factorize_cholesky(matrix: FloatArray, factor: FloatArray) -> None:
    """Write to `factor` the lower triangular L for which L Lᴴ is `matrix` with `DIAGONAL_LOADING`.

    The diagonal of L is stored as its reciprocal. `factor` may be the same array as `matrix`.
    """
    size, _, bin_count = matrix.shape
    loading = np.float32(DIAGONAL_LOADING) * compute_trace(matrix)
    real = np.empty(bin_count, np.float32)
    imaginary = np.empty(bin_count, np.float32)
    for row in range(size):
        for column in range(row + 1):
            for bin_index in range(bin_count):
                real[bin_index] = matrix[row, column, bin_index]
                imaginary[bin_index] = matrix[column, row, bin_index]
            for inner in range(column):
                for bin_index in range(bin_count):
                    real[bin_index] -= (
                        factor[row, inner, bin_index] * factor[column, inner, bin_index]
                        + factor[inner, row, bin_index] * factor[inner, column, bin_index]
                    )
                    imaginary[bin_index] -= (
                        factor[inner, row, bin_index] * factor[column, inner, bin_index]
                        - factor[row, inner, bin_index] * factor[inner, column, bin_index]
                    )
            if row == column:
                for bin_index in range(bin_count):
                    pivot = max(real[bin_index], np.float32(0)) + loading[bin_index]
                    factor[row, row, bin_index] = np.float32(1) / np.sqrt(pivot)
            else:
                _scale_complex(real, imaginary, factor[column, column])
                for bin_index in range(bin_count):
                    factor[row, column, bin_index] = real[bin_index]
                    factor[column, row, bin_index] = imaginary[bin_index]


@compile_kernel
def whiten_vector(factor: FloatArray, vector: FloatArray) -> FloatArray:
    """Return L⁻¹ x by forward substitution, for the Cholesky factor L and the planar vector x."""
    result = vector.copy()
    for row in range(len(factor)):
        for column in range(row):
            _subtract_product(
                result[0, row],
                result[1, row],
                factor[row, column],
                factor[column, row],
                1,
                result[0, column],
                result[1, column],
            )
        _scale_complex(result[0, row], result[1, row], factor[row, row])
    return result


@compile_kernel
def solve_cholesky(factor: FloatArray, vector: FloatArray) -> FloatArray:
    """Return (L Lᴴ)⁻¹ x, for the Cholesky factor L and the planar vector x."""
    result = whiten_vector(factor, vector)
    for row in range(len(factor) - 1, -1, -1):
        for column in range(row + 1, len(factor)):
            _subtract_product(
                result[0, row],
                result[1, row],
                factor[column, row],
                factor[row, column],
                -1,
                result[0, column],
                result[1, column],
            )
        _scale_complex(result[0, row], result[1, row], factor[row, row])
    return result


@compile_kernel
def multiply_first_row(matrix: FloatArray, vector: FloatArray) -> FloatArray:
    """Return element 0 of the product of a packed matrix and a planar vector, shape `(2, bins)`."""
    negated = np.empty((2, vector.shape[2]), np.float32)
    for bin_index in range(vector.shape[2]):
        diagonal = matrix[0, 0, bin_index]
        negated[0, bin_index] = -diagonal * vector[0, 0, bin_index]
        negated[1, bin_index] = -diagonal * vector[1, 0, bin_index]
    for column in range(1, len(matrix)):
        _subtract_product(
            negated[0], negated[1], matrix[column, 0], matrix[0, column], -1, vector[0, column], vector[1, column]
        )
    return -negated


@compile_kernel
def _subtract_product(
    target_real: FloatArray,
    target_imaginary: FloatArray,
    coefficient_real: FloatArray,
    coefficient_imaginary: FloatArray,
    imaginary_sign: int,
    operand_real: FloatArray,
    operand_imaginary: FloatArray,
) -> None:
    """Subtract `coefficient * operand` from `target`. An `imaginary_sign` of -1 conjugates the coefficient."""
    for bin_index in range(len(target_real)):
        real = coefficient_real[bin_index]
        imaginary = np.float32(imaginary_sign) * coefficient_imaginary[bin_index]
        new_real = target_real[bin_index] - real * operand_real[bin_index] + imaginary * operand_imaginary[bin_index]
        new_imaginary = (
            target_imaginary[bin_index] - real * operand_imaginary[bin_index] - imaginary * operand_real[bin_index]
        )
        target_real[bin_index] = new_real
        target_imaginary[bin_index] = new_imaginary


@compile_kernel
def _scale_complex(real: FloatArray, imaginary: FloatArray, scale: FloatArray) -> None:
    for bin_index in range(len(real)):
        real[bin_index] *= scale[bin_index]
        imaginary[bin_index] *= scale[bin_index]
