"""Processor instructions that numba does not expose."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

# The constant operands of `llvm.prefetch`.
_READ_ACCESS = 0
_MAX_LOCALITY = 3
_DATA_CACHE = 1


def _define_prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Return the signature and the code generator of `prefetch`."""

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", fnty=function_type)
        builder.call(function, [address, int32(_READ_ACCESS), int32(_MAX_LOCALITY), int32(_DATA_CACHE)])

    return types.none(array, index), generate_code


prefetch = cast(Callable[[NDArray[Any], int | np.int64], None], intrinsic(_define_prefetch))
"""`prefetch(array, index)` in a kernel starts loading that element into the cache. `index` may be out of bounds."""
