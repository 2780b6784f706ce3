"""Detection of the backend that an array belongs to."""

from typing import Any

import numpy as np

from . import cupy_backend, jax_backend
from .base import HOST, Backend, is_instance
from .standard_backend import make_standard_backend
from .torch_backend import get_torch_backend


def is_array(value: Any) -> bool:
    """Return whether `value` is an array of a supported library."""
    return is_instance(value, "torch", "Tensor") or get_array_backend(value) is not None


def get_array_backend(value: Any) -> Backend | None:
    """Return the backend of the array `value`, or None for lists and other non-arrays."""
    if isinstance(value, np.ndarray):
        return HOST
    if is_instance(value, "torch", "Tensor"):
        return get_torch_backend(value.device)
    if value is None or isinstance(value, list | tuple | np.generic):
        return None
    if is_instance(value, "cupy", "ndarray"):
        return cupy_backend.get_cupy_backend(value.device.id)
    if is_instance(value, "jax.core", "Tracer") or is_instance(value, "jax", "Array"):
        return jax_backend.make_jax_backend(value)
    # Dask arrays have a namespace too, but are computed block by block on the host.
    if hasattr(type(value), "__array_namespace__") and not hasattr(value, "__dask_graph__"):
        return make_standard_backend(value)
    return None
