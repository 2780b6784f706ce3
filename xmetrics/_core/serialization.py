"""Helpers for the saved states of tables, moments and torchmetrics adapters."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._backends import HOST_CONTEXT, Array, ExecutionContext, TorchBackend, find_context

type ArraySerializer = Callable[[Array], Any]  # converts a NumPy array to its saved form


def check_version(version: Any, oldest: int, newest: int) -> None:
    """Raise ValueError unless the saved format `version` is in [oldest, newest]."""
    if version not in range(oldest, newest + 1):
        raise ValueError(
            f"state has format_version {version!r}, but this xmetrics reads up to {newest}. "
            "Upgrade xmetrics."
        )


@contextmanager
def report_corrupt_state() -> Iterator[None]:
    """Convert the errors of reading a malformed state to one ValueError."""
    try:
        yield
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"state is damaged ({error!r}). Load another copy of it.") from error


def get_array_serializer(context: ExecutionContext | None) -> ArraySerializer:
    """Return a converter of NumPy arrays to values that `torch.load(weights_only=True)` accepts."""
    backend = (context or HOST_CONTEXT).input_backend
    return backend.xp.from_numpy if isinstance(backend, TorchBackend) else np.ndarray.tolist


def make_device_marker(context: ExecutionContext | None) -> Array | None:
    """Return an empty array that records the library and device of `context` in a pickle.

    Unlike a device name, it obeys the `map_location` of `torch.load`.
    """
    return context and context.input_backend.from_numpy(np.zeros(0, np.int32))


def read_device_marker(marker: Array | None) -> ExecutionContext | None:
    """Return the context that `make_device_marker` recorded."""
    return find_context({"place": marker})
