"""Conversion of tensor subclasses, wrappers and lazy views to plain strided tensors.

A tuned kernel reads `data_ptr()` with the tensor's strides. For any other kind of tensor that
memory is absent or does not hold its values.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch._C import _functorch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

from .base import is_instance

FUNCTIONAL_COLLECTIVES = "torch.distributed._functional_collectives"
_SIGNED_DTYPES = torch.int64, torch.int32, torch.int16, torch.int8

# Inside a `torch.func` transform every new tensor is a wrapper without memory.
is_inside_transform = torch._C._are_functorch_transforms_active
suspend_transforms = temporarily_clear_interpreter_stack

# Dispatch keys tell layouts, wrappers and lazy views apart in one call.
_get_dispatch_keys = torch._C._dispatch_keys
_plain_keys: set[int] = set()  # those of the plain tensors seen so far


def is_plain_tensor(tensor: Any) -> bool:
    """Return whether `tensor` is exactly a `torch.Tensor` whose strided memory holds its values."""
    if type(tensor) is not torch.Tensor:
        return False
    keys = _get_dispatch_keys(tensor).raw_repr()
    if keys in _plain_keys:
        return True
    if (
        _functorch.is_functorch_wrapped_tensor(tensor)
        or _find_unsupported_storage(tensor)
        or _is_lazy(tensor)
    ):
        return False
    _plain_keys.add(keys)
    return True


def _is_lazy(tensor: torch.Tensor) -> bool:
    return tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor()


def describe_tensors(tensors: Iterable[Any]) -> tuple[Any, ...] | None:
    """Implement `Backend.describe_arrays`."""
    key: tuple[Any, ...] = ()
    for x in tensors:
        if x is None:
            key += (None,)
        elif is_plain_tensor(x):
            key += x.dtype, x.shape, x.stride(), x.device
        else:
            return None
    return None if is_inside_transform() else key


def view_integer_pair(first: Any, second: Any) -> tuple[Any, Any] | None:
    """Implement `TorchBackend.view_integer_pair`."""
    for x in (first, second):
        if not (is_plain_tensor(x) and x.is_cpu and x.dtype in _SIGNED_DTYPES):
            return None
    return None if is_inside_transform() else (first.numpy(), second.numpy())


def to_plain_tensor(tensor: torch.Tensor, argument: str = "An argument") -> torch.Tensor:
    """Return the values of `tensor` as a plain strided tensor, without a copy where possible.

    Raises a TypeError that names `argument` if the tensor is sharded, batched by vmap or not
    strided.
    """
    if is_instance(tensor, FUNCTIONAL_COLLECTIVES, "AsyncCollectiveTensor"):
        return to_plain_tensor(tensor.wait(), argument)  # type: ignore[attr-defined]
    if is_instance(tensor, "torch.distributed.tensor", "DTensor"):
        placements = tensor.placements  # type: ignore[attr-defined]
        if not all(placement.is_replicate() for placement in placements):
            raise TypeError(
                f"{argument} is a DTensor with placements {placements}, so this rank holds only a "
                "shard. Pass its .full_tensor(); or update a Contingency or Moments with its "
                ".to_local(), and call all_reduce()."
            )
        return to_plain_tensor(tensor.to_local(), argument)  # type: ignore[attr-defined]
    if _functorch.is_batchedtensor(tensor):
        raise TypeError(
            f"{argument} is batched by torch.vmap, which is not supported. Pass the whole batch, "
            "with axis=."
        )
    if _functorch.is_functorch_wrapped_tensor(tensor):
        if _functorch.is_functionaltensor(tensor):
            torch._sync(tensor)  # type: ignore[attr-defined,no-untyped-call]
        return to_plain_tensor(_functorch.get_unwrapped(tensor), argument)
    if problem := _find_unsupported_storage(tensor):
        raise TypeError(f"{argument} is {problem}.")
    if type(tensor) is not torch.Tensor:
        return to_plain_tensor(tensor.as_subclass(torch.Tensor), argument)
    return tensor.clone() if _is_lazy(tensor) else tensor


def _find_unsupported_storage(tensor: torch.Tensor) -> str | None:
    """Return why the values of `tensor` are not in strided memory and the remedy, or None."""
    if tensor.is_nested:
        return "a nested tensor. Concatenate its items, and pass groups="
    if tensor.layout != torch.strided:
        return f"a tensor with layout {tensor.layout}. Pass its .to_dense()"
    if tensor.is_quantized:
        return "a quantized tensor. Pass its .dequantize()"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return (
            f"a {type(tensor).__name__}, a tensor subclass that does not expose its memory. "
            "Pass the plain tensor of its values"
        )
    return None
