"""The `torch.library` operator with which compiled code allocates a buffer that outlives it."""

import torch


# Each replay of a CUDA graph overwrites its allocations. The tag excludes this copy from graphs.
@torch.library.custom_op(
    "xmetrics::copy_to_buffer", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)
def copy_to_buffer(tensor: torch.Tensor) -> torch.Tensor:
    """Return a contiguous copy of `tensor` that can be updated outside inference mode."""
    with torch.inference_mode(False):
        return tensor.clone(memory_format=torch.contiguous_format)


@copy_to_buffer.register_fake
def _make_fake_buffer(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty(tensor.shape)
