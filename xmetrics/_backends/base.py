"""The interface to an array library on one device, and its NumPy implementation, `HOST`."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, override

import numpy as np

from . import numpy_namespace

type Array = Any
NO_SCOPE = nullcontext()


@dataclass(frozen=True, eq=False)
class Backend:
    """An array library on one device. The methods are NumPy's; subclasses override them."""

    xp: Any
    device: Any = "cpu"
    library: str = "numpy"
    kernel_provider: str | None = None  # the provider of tuned kernels for these arrays
    is_numpy_viewable: bool = False  # NumPy can view the arrays, so the kernels run in NumPy
    can_validate_eagerly: bool = False  # reading values in a check adds no GPU synchronisation
    is_traced: bool = False  # arrays have shapes and dtypes, but no values yet
    has_float64: bool = True
    has_int64: bool = True
    is_differentiable: bool = False

    @property
    def index_bits(self) -> int:
        """The width of the widest integer dtype, which indices and label ids use."""
        return 64 if self.has_int64 else 32

    @override
    def __str__(self) -> str:
        return f"a {self.library} array on {self.device}"

    @override
    def __reduce__(self) -> Any:
        # Code tests `backend is HOST`, so an unpickled table must refer to the same object.
        return "HOST" if self is HOST else super().__reduce__()

    def is_same_device(self, other: Backend) -> bool:
        """Return whether arrays of this backend and of `other` can be operands of one operation."""
        # JAX arrays that are traced, or sharded over several devices, have device None.
        is_unknown = self.device is None or other.device is None
        return self.library == other.library and (is_unknown or self.device == other.device)

    def get_current(self) -> Backend:
        """Return an up-to-date backend: tracing may have begun or ended since this was stored."""
        return self

    def with_gradients(self) -> Backend:
        """Return a variant that uses only the library's differentiable operations."""
        return self

    def scope(self) -> AbstractContextManager[Any]:
        """Return the context manager within which all work on this backend must run."""
        return NO_SCOPE

    def is_capturing(self) -> bool:
        """Return whether the current stream is being captured into a CUDA graph."""
        return False

    def get_current_stream(self) -> Any:
        """Return the device's current stream, or None if there are no streams."""
        return None

    def wait_for_stream(self, stream: Any, arrays: Iterable[Array]) -> None:
        """Make the current stream, which is about to use `arrays`, wait for work on `stream`."""
        raise NotImplementedError

    def unwrap(self, x: Array, argument: str = "An argument") -> Array:
        """Return `x` as a plain strided array, or raise a TypeError that names `argument`."""
        return x

    def check_values_readable(self, task: str, hint: str) -> None:
        """Raise ValueError, naming `task` and the remedy `hint`, if values cannot be read now."""
        if self.is_traced or self.is_capturing():
            raise ValueError(
                f"{task} must read values, which tracing and CUDA graphs do not allow. {hint}"
            )

    def get_strides(self, x: Array) -> tuple[int, ...] | None:
        """Return the strides of `x` in bytes or elements, or None if they are unavailable."""
        return x.strides

    def describe_arrays(self, arrays: Iterable[Any]) -> tuple[Any, ...] | None:
        """Return the dtype, shape, strides and device of each of `arrays`, as a hashable key.

        Entries may be None. The result is None unless the others are plain arrays of this library,
        whose memory a kernel can read in the current scope.
        """
        return None

    def get_address(self, x: Array) -> int:
        """Return the address of the first element of `x`, which `describe_arrays` accepts."""
        raise NotImplementedError

    def to_numpy(self, x: Array) -> Array:
        """Return `x` as a NumPy array: a view if it is in host memory, otherwise a copy."""
        return np.asarray(x)

    def from_numpy(self, x: Array) -> Array:
        """Return the NumPy array `x` as an array of this backend, which may share its memory."""
        return x

    def view(self, x: Array) -> Array:
        """Return the input array `x` as an array of the kernel backend, without a copy.

        The result is detached from autograd unless this backend `is_differentiable`.
        """
        return self.to_numpy(x) if self.is_numpy_viewable else x

    def make_persistent_buffer(self, x: Array) -> Array:
        """Return `x`, an accumulator array, in a form that later calls can update in place."""
        return x

    def convert_result(self, x: Array) -> Any:
        """Return `x` (a float, a NumPy array or an array of this backend) as the user's type.

        That is an array of this backend, except that `HOST` returns scalars as Python floats.
        """
        if self is HOST:
            return x if isinstance(x, np.ndarray) and x.ndim else float(x)
        return self.from_numpy(np.asarray(x)) if isinstance(x, HOST_TYPES) else x

    def convert_counts(self, x: Array) -> Any:
        """Return the array of counts `x` as the user's type, in a dtype that can hold its sum."""
        return self.convert_result(x)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self.xp.zeros(shape, dtype=dtype, device=self.device)

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self.xp.empty(shape, dtype=dtype, device=self.device)

    def arange(self, start: int, stop: int) -> Array:
        """Return the integers in [start, stop), in the widest integer dtype."""
        dtype = self.xp.int64 if self.has_int64 else self.xp.int32
        return self.xp.arange(start, stop, dtype=dtype, device=self.device)

    def as_float64(self, x: Array) -> Array:
        return self.xp.astype(x, self.xp.float64, copy=False)

    def matmul(self, a: Array, b: Array) -> Array:
        """Return `a @ b` for shapes (..., m, k) and (..., k, n) with equal batch dimensions."""
        return a @ b

    def as_index(self, x: Array) -> Array:
        """Return `x` in the widest integer dtype, without a copy if it has that dtype."""
        return self.xp.astype(x, self.xp.int64 if self.has_int64 else self.xp.int32, copy=False)


HOST = Backend(
    numpy_namespace.xp, kernel_provider="numba", is_numpy_viewable=True, can_validate_eagerly=True
)
HOST_TYPES = (float, np.ndarray, np.generic)


def is_instance(value: Any, module: str, name: str) -> bool:
    """Return whether `value` is an instance of the class `module.name`, without importing it."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))
