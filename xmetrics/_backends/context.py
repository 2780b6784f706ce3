"""The execution context: the backends that a call uses for input, kernels and accumulators."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, override

import numpy as np

from .base import HOST, NO_SCOPE, Array, Backend
from .detection import get_array_backend
from .jax_backend import JaxBackend
from .torch_backend import TorchBackend, get_torch_backend


@dataclass(frozen=True, eq=False)
class ExecutionContext:
    """The three backends of one call. Kernels get one of them, and never the context."""

    input_backend: Backend
    """The backend of the user's arrays, and of the results."""
    kernel_backend: Backend
    """Reads the samples: NumPy wherever it can view the input."""
    accumulator_backend: Backend
    """Holds tables, moments and statistics: the kernel backend, or NumPy if that lacks float64."""

    @override
    def __str__(self) -> str:
        return str(self.input_backend)

    def is_same_device(self, other: ExecutionContext) -> bool:
        return self.input_backend.is_same_device(other.input_backend)

    def get_current(self) -> ExecutionContext:
        """Return an up-to-date context: tracing may have begun or ended since this was stored."""
        backend = self.input_backend.get_current()
        return self if backend is self.input_backend else get_context(backend)

    def scope(self) -> AbstractContextManager[Any]:
        """Return the context manager within which all work of the call must run."""
        return NO_SCOPE if self is HOST_CONTEXT else self.input_backend.scope()

    def view(self, array: Array) -> Array:
        """Return an array of `input_backend` as one of `kernel_backend`, without a copy."""
        return self.input_backend.view(array)

    def convert_result(self, value: Array) -> Any:
        """Return a float, or an array of any of the three backends, as the user's type."""
        return self.input_backend.convert_result(value)


def _make_context(backend: Backend) -> ExecutionContext:
    kernel_backend = HOST if backend.is_numpy_viewable else backend
    accumulator_backend = kernel_backend if backend.has_float64 else HOST
    return ExecutionContext(backend, kernel_backend, accumulator_backend)


HOST_CONTEXT = _make_context(HOST)
_make_cached_context = lru_cache(maxsize=256)(_make_context)


def get_context(backend: Backend | None) -> ExecutionContext:
    """Return the context of a call whose arrays belong to `backend`; None means the host."""
    if backend is HOST or backend is None:
        return HOST_CONTEXT
    # torch.compile cannot trace a cache.
    return _make_context(backend) if backend.is_traced else _make_cached_context(backend)


def resolve_context(arguments: Mapping[str, Any]) -> ExecutionContext:
    """Return the context for the arrays among `arguments`, or `HOST_CONTEXT` if there are none."""
    for value in arguments.values():
        if type(value) is not np.ndarray:
            return find_context(arguments) or HOST_CONTEXT
    return HOST_CONTEXT


def find_context(
    arguments: Mapping[str, Any], stored: ExecutionContext | None = None, owner: str = "the table"
) -> ExecutionContext | None:
    """Return the context for the arrays among `arguments`, or None if there is no array.

    `stored` is the context of the accumulator that the call updates, if any, and `owner` names that
    accumulator in errors. NumPy arrays, like lists, may be mixed with arrays of another library,
    which then determines the context. Any other mix of libraries or devices raises ValueError.
    """
    stored_backend = None if stored is None else stored.input_backend
    selected, selected_name = stored_backend, owner
    for name, value in arguments.items():
        backend = HOST if type(value) is np.ndarray else get_array_backend(value)
        if backend is not None and backend is not HOST:
            backend.unwrap(value, name)  # raises for unsupported tensors while the name is known
        if backend is selected or backend is None or (backend is HOST and selected is not None):
            continue
        if selected is not None and not selected.is_same_device(backend):
            if selected is not HOST or stored_backend is HOST:
                raise ValueError(
                    f"{selected_name} is {selected} but {name} is {backend}. "
                    "Move one of them first."
                )
            selected = None
        if selected is None or selected is stored_backend or backend.device is None:
            if isinstance(selected, JaxBackend) and isinstance(backend, JaxBackend):
                backend = backend.inherit_mesh(selected)
            selected, selected_name = backend, name
    return None if selected is None else get_context(selected)


def get_torch_context(device: Any) -> ExecutionContext:
    return get_context(get_torch_backend(device))


def resolve_target_context(target: Any, source: ExecutionContext | None) -> ExecutionContext | None:
    """Return the context of an accumulator after `.to(target)`.

    `target` is an array, a `torch.device` or a device string. `source` is the present context, or
    None before the first array. "cpu" means NumPy unless `source` is torch, and leaves None as it
    is.
    """
    is_in_torch = source is not None and isinstance(source.input_backend, TorchBackend)
    if isinstance(target, str) and target == "cpu" and not is_in_torch:
        return source and HOST_CONTEXT
    if backend := get_array_backend(target):
        return get_context(backend)
    import torch

    return get_torch_context(torch.empty(0, device=target).device)
