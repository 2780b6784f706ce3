"""The backend for torch tensors on any device, eager or traced."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np

from .base import NO_SCOPE, Array, Backend


@dataclass(frozen=True, eq=False)
class TorchBackend(Backend):
    _tensors: Any = None  # the module `torch_tensors`, which imports torch
    _device_type: str = "cpu"  # `device.type` builds a new string on each access

    @override
    def get_current(self) -> Backend:
        return get_torch_backend(self.device)

    @override
    def with_gradients(self) -> Backend:
        return replace(self, is_differentiable=True, kernel_provider=None, is_numpy_viewable=False)

    def uses_only_reverse_mode(self) -> bool:
        """Return whether `requires_grad` marks every tensor that may carry a derivative.

        It does not mark dual tensors, nor the wrappers of `torch.func`.
        """
        forward_ad = sys.modules["torch"].autograd.forward_ad
        return forward_ad._current_level < 0 and not self._tensors.is_inside_transform()

    @override
    def is_capturing(self) -> bool:
        return self._device_type == "cuda" and self.xp.cuda.is_current_stream_capturing()

    @override
    def scope(self) -> AbstractContextManager[Any]:
        if self.is_traced or self.is_differentiable or not self._tensors.is_inside_transform():
            return NO_SCOPE
        return self._tensors.suspend_transforms()

    @override
    def get_current_stream(self) -> Any:
        if self.is_traced or self._device_type not in ("cuda", "xpu"):
            return None
        return sys.modules["torch"].accelerator.current_stream(self.device.index)

    @override
    def wait_for_stream(self, stream: Any, arrays: Iterable[Array]) -> None:
        current_stream = self.get_current_stream()
        current_stream.wait_stream(stream)
        for array in arrays:  # prevents the allocator from reusing memory that is still in use
            array.record_stream(current_stream)

    @override
    def unwrap(self, x: Array, argument: str = "An argument") -> Array:
        if self.is_traced or self._tensors.is_plain_tensor(x):
            return x
        return self._tensors.to_plain_tensor(x, argument)

    @override
    def get_strides(self, x: Array) -> tuple[int, ...] | None:
        return None if self.is_traced else x.stride()

    @override
    def describe_arrays(self, arrays: Iterable[Any]) -> tuple[Any, ...] | None:
        return self._tensors.describe_tensors(arrays)

    @override
    def get_address(self, x: Array) -> int:
        return x.data_ptr()

    @override
    def to_numpy(self, x: Array) -> Array:
        if self._tensors.is_inside_transform():
            with self._tensors.suspend_transforms():
                return self.to_numpy(x)
        x = self.unwrap(x)
        return (x.float() if x.dtype is self.xp.bfloat16 else x).numpy(force=True)

    @override
    def from_numpy(self, x: Array) -> Array:
        if not self.has_float64 and x.dtype == np.float64:
            x = x.astype(np.float32)
        if not x.flags.carray:
            x = x.copy()
        tensor = self.xp.from_numpy(x)
        return tensor if self.is_numpy_viewable else tensor.to(self.device)

    def view_integer_pair(self, first: Array, second: Array) -> tuple[Array, Array] | None:
        """Return NumPy views of two plain CPU tensors of signed integers, and otherwise None."""
        return self._tensors.view_integer_pair(first, second) if self.is_numpy_viewable else None

    @override
    def view(self, x: Array) -> Array:
        if isinstance(x, np.ndarray):
            return x
        if self.is_numpy_viewable:
            return self.to_numpy(x)
        if self.is_differentiable:  # the wrappers of `torch.func` carry the gradients
            return x if self._tensors.is_inside_transform() else self.unwrap(x)
        x = self.unwrap(x)
        return x.detach() if x.requires_grad else x

    @override
    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        # Named, the size spares torch's parser an overload, which takes a quarter of the call.
        size = (shape,) if isinstance(shape, int) else shape
        return self._tensors.torch.empty(size=size, dtype=dtype, device=self.device)

    @override
    def make_persistent_buffer(self, x: Array) -> Array:
        if self.kernel_provider == "torch_custom_ops":
            from .torch_buffer_op import copy_to_buffer

            return copy_to_buffer(x)
        # Compiled code can update only tensors, and only inference mode can update its own tensors.
        if (
            self.is_traced
            or not self.has_float64
            or not (self.is_numpy_viewable or x.is_inference())
        ):
            return x
        with self.xp.inference_mode(False):
            return self.from_numpy(x) if self.is_numpy_viewable else x.clone()


def has_torch_float64(device: Any) -> bool:
    if device.type == "xpu":
        return bool(sys.modules["torch"].xpu.get_device_properties(device).has_fp64)
    return device.type != "mps"


def make_torch_backend(device: Any) -> TorchBackend:
    """Return a new backend for the `torch.device`. The meta device counts as traced."""
    import array_api_compat.torch as xp

    from . import torch_tensors

    has_float64 = has_torch_float64(device)
    is_traced = sys.modules["torch"].compiler.is_compiling() or device.type == "meta"
    is_numpy_viewable = device.type == "cpu" and not is_traced
    provider = "triton" if device.type == "cuda" else None
    if is_traced:
        provider = "torch_custom_ops" if has_float64 and device.type != "meta" else None
    return TorchBackend(
        xp,
        device,
        library="torch",
        kernel_provider=provider,
        is_numpy_viewable=is_numpy_viewable,
        # Without float64 the accumulators are on the host, so every call synchronises anyway.
        can_validate_eagerly=is_numpy_viewable or not has_float64,
        is_traced=is_traced,
        has_float64=has_float64,
        _tensors=torch_tensors,
        _device_type=device.type,
    )


_EAGER_BACKENDS: dict[Any, TorchBackend] = {}


def get_torch_backend(device: Any) -> TorchBackend:
    """Return the backend of a `torch.device`. Outside torch.compile it is cached."""
    if sys.modules["torch"].compiler.is_compiling():
        return make_torch_backend(device)
    cached = _EAGER_BACKENDS.get(device)
    return cached or _EAGER_BACKENDS.setdefault(device, make_torch_backend(device))
