"""Software prefetching for numba loops, whose scattered writes defeat the hardware prefetcher."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core.cgutils import int32_t, voidptr_t
from numba.extending import intrinsic

from .._backends import Array
from .numba_jit import jit

PREFETCH_DISTANCE_BYTES = 4096
CACHE_LINE_BYTES = 64


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing_context: Any, address: Any) -> Any:
    """Prefetch the cache line at the integer `address`; compiled code passes only that.

    As a numba intrinsic, this returns the signature and the code generator.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [voidptr_t, int32_t, int32_t, int32_t])
        instruction = builder.module.declare_intrinsic("llvm.prefetch", [voidptr_t], function_type)
        read_access, max_locality, data_cache = int32_t(0), int32_t(3), int32_t(1)
        pointer = builder.inttoptr(arguments[0], voidptr_t)
        builder.call(instruction, [pointer, read_access, max_locality, data_cache])

    return numba.void(numba.intp), generate_code


@jit
def prefetch_bytes_ahead(address: int, byte_count: int) -> None:
    """Prefetch `byte_count` bytes, from `PREFETCH_DISTANCE_BYTES` past `address`.

    A prefetch is only a hint, so any address is safe.
    """
    for offset in range(0, byte_count, CACHE_LINE_BYTES):
        _prefetch(address + PREFETCH_DISTANCE_BYTES + offset)


@jit
def prefetch_ahead(array: Array, row: int, column: int, length: int) -> None:
    """Prefetch `length` elements, from `PREFETCH_DISTANCE_BYTES` past `array[row, column]`."""
    start = np.intp(array.ctypes.data) + row * array.strides[0] + column * array.strides[1]
    prefetch_bytes_ahead(start, length * array.itemsize)


@jit
def prefetch_element(vector: Array, index: int) -> None:
    """Prefetch the cache line of `vector[index]`, for a contiguous `vector`."""
    _prefetch(np.intp(vector.ctypes.data) + index * vector.itemsize)
