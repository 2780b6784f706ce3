"""The decorators that compile every numba kernel."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.errors import NumbaError
from numba.core.registry import cpu_target

from .._backends import Array
from .numba_cache import DiskCache

CompileError = NumbaError

# numba imports most of itself at its first compilation, where Ctrl-C would leave it broken.
cpu_target.target_context.refresh()


def _compile[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Return `numba.njit(**options)(function)`, with a disk cache if a directory is writable."""
    # Serial kernels without the GIL: numba's own threads are neither fork-safe nor thread-safe.
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):
        compiled._cache = DiskCache(function)
    return compiled


def jit[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with strict floating-point semantics."""
    return _compile(function, fastmath=False)  # if unset, the caller's setting is inherited


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for inlining, where a hot loop calls it and LLVM finds it too long."""
    return _compile(function, inline="always")


def jit_sums[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with reordered, and so vectorised, sums. NaN and infinity still work."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def jit_finite[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with reordered sums, assuming finite values to vectorise min and max."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz", "nnan", "ninf"})


def make_readonly_view(array: Array) -> Array:
    """Return a read-only view, so that writable and read-only input share one compiled kernel."""
    view = array[...]
    view.setflags(False)  # write=False; the keyword would double the time
    return view
