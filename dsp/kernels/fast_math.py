"""Scalar float32 functions that the compiler can vectorize, unlike those of the C library."""

import numpy as np

from earmark.dsp.kernels.jit import compile_kernel

# The layout of an IEEE 754 single-precision number.
_MANTISSA_BITS = 23
_MANTISSA_MASK = (1 << _MANTISSA_BITS) - 1
_MANTISSA_SCALE = 2.0**-_MANTISSA_BITS
_EXPONENT_BIAS = 127

_SQRT_HALF_BITS = np.float32(0.5**0.5).view(np.int32)

# The separation weights were trained with these two values, including their rounding.
_COARSE_LN_2 = 0.693147
_COARSE_CURVATURE = 0.3466  # log2(1 + x) is about x + _COARSE_CURVATURE * x * (1 - x) on [0, 1]


@compile_kernel
def approximate_log(value: np.float32) -> np.float32:
    """Return the natural logarithm of a positive `value` to within 1e-5.

    The exponent is read from the bits, and three terms of the artanh series give the logarithm of the mantissa.
    """
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = np.int32(bits - (exponent << _MANTISSA_BITS)).view(np.float32)  # from sqrt(1/2) to sqrt(2)
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    series = ratio * (np.float32(2) + ratio * ratio * (np.float32(2 / 3) + ratio * ratio * np.float32(2 / 5)))
    return np.float32(np.float32(np.int32(exponent)) * np.float32(np.log(2)) + series)


@compile_kernel
def approximate_log_coarse(value: np.float32) -> np.float32:
    """Return the natural logarithm of a positive `value` to within about 0.005, without a division."""
    bits = np.float32(value).view(np.int32)
    fraction = np.float32(bits & _MANTISSA_MASK) * np.float32(_MANTISSA_SCALE)
    octaves = np.float32(bits) * np.float32(_MANTISSA_SCALE) - np.float32(_EXPONENT_BIAS)
    correction = np.float32(_COARSE_CURVATURE) * fraction * (np.float32(1) - fraction)
    return np.float32(_COARSE_LN_2) * (octaves + correction)


@compile_kernel
def clip_symmetric(value: np.float32, limit: float) -> np.float32:
    """Clip `value` to the range from `-limit` to `limit`."""
    return min(max(value, np.float32(-limit)), np.float32(limit))


@compile_kernel
def compute_power(value: np.complex64) -> np.float32:
    """Return the squared magnitude of `value`."""
    return value.real * value.real + value.imag * value.imag
