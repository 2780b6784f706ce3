"""Array libraries and devices, and the execution context of a call.

A `Backend` is one array library on one device: its array API namespace, its capabilities, and
conversions to and from NumPy. An `ExecutionContext` holds the three backends that a call uses, for
input, kernels and accumulators. Importing this package imports no array library but NumPy.
"""

from .base import HOST, Array, Backend, is_instance
from .context import (
    HOST_CONTEXT,
    ExecutionContext,
    find_context,
    get_context,
    get_torch_context,
    resolve_context,
    resolve_target_context,
)
from .detection import get_array_backend, is_array
from .jax_backend import JaxBackend
from .torch_backend import TorchBackend, get_torch_backend, has_torch_float64

__all__ = [
    "HOST",  # release 0.2 pickled it under this path
    "HOST_CONTEXT",
    "Array",
    "Backend",
    "ExecutionContext",
    "JaxBackend",
    "TorchBackend",
    "find_context",
    "get_array_backend",
    "get_context",
    "get_torch_backend",
    "get_torch_context",
    "has_torch_float64",
    "is_array",
    "is_instance",
    "resolve_context",
    "resolve_target_context",
]
