"""The backend for CuPy arrays."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any, override

from .base import Array, Backend


@dataclass(frozen=True, eq=False)
class CuPyBackend(Backend):
    @override
    def scope(self) -> AbstractContextManager[Any]:
        return self.xp.cuda.Device(self.device.id)

    @override
    def is_capturing(self) -> bool:
        # On ROCm CuPy cannot capture, and `is_capturing` raises.
        return not self.xp.cuda.runtime.is_hip and self.get_current_stream().is_capturing()

    @override
    def get_current_stream(self) -> Any:
        return self.xp.cuda.get_current_stream()

    @override
    def wait_for_stream(self, stream: Any, arrays: Iterable[Array]) -> None:
        self.get_current_stream().wait_event(stream.record())

    @override
    def describe_arrays(self, arrays: Iterable[Any]) -> tuple[Any, ...] | None:
        key: tuple[Any, ...] = ()
        for x in arrays:
            if x is not None and type(x) is not self.xp.ndarray:
                return None
            key += (None,) if x is None else (x.dtype, x.shape, x.strides, x.device.id)
        return key

    @override
    def get_address(self, x: Array) -> int:
        return x.data.ptr

    @override
    def to_numpy(self, x: Array) -> Array:
        return x.get()

    @override
    def from_numpy(self, x: Array) -> Array:
        return self.xp.asarray(x, device=self.device)


@cache
def get_cupy_backend(device_index: int) -> CuPyBackend:
    import array_api_compat.cupy as xp

    return CuPyBackend(xp, xp.cuda.Device(device_index), "cupy", kernel_provider="triton")
