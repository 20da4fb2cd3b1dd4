"""The numba options of all compiled loops.

numba's disk cache tracks only the file that defines a kernel. After a change to a constant or a helper that the kernel
imports, delete the cache.
"""

import importlib
import sys
from collections.abc import Callable
from functools import cache
from typing import ParamSpec, TypeVar, cast

import numba
from numba.extending import register_jitable

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_BLAS_MODULE = "scipy.linalg.cython_blas"


def compile_kernel(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Compile `function` at its first call and cache it on disk.

    The kernel releases the GIL, checks no bounds, and may assume that every number is finite.
    """
    kernel = numba.njit(function, cache=True, nogil=True, fastmath=True, error_model="numpy")
    return cast(Callable[Parameters, Result], kernel)


def compile_inline(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Compile `function` into each kernel that calls it, specialized for the constants that the kernel passes."""
    helper = numba.njit(function, forceinline=True, nogil=True, fastmath=True, error_model="numpy")
    return cast(Callable[Parameters, Result], helper)


def register_helpers(*functions: Callable[..., object]) -> None:
    """Let kernels call plain Python `functions`, so that the module that defines them need not import numba."""
    for function in functions:
        _register_once(function)


_register_once = cache(register_jitable)


def _skip_blas_probe() -> None:
    """Import numba's array functions without `scipy.linalg`, whose import takes 0.2 s.

    numba imports it only to choose an implementation of `np.convolve` and `np.correlate`, which no kernel calls.
    """
    if _BLAS_MODULE in sys.modules:
        return
    sys.modules[_BLAS_MODULE] = None  # type: ignore[assignment]  # makes its import raise ImportError
    try:
        importlib.import_module("numba.np.arraymath")
    finally:
        del sys.modules[_BLAS_MODULE]


_skip_blas_probe()
