"""Communication between the processes of torch.distributed."""

import sys
from typing import Any

from .._backends import Backend, ExecutionContext, get_torch_backend


def is_distributed() -> bool:
    """Return whether a torch.distributed process group is initialised, without importing torch."""
    dist = sys.modules.get("torch.distributed")
    return dist is not None and dist.is_available() and dist.is_initialized()


def get_communication_backend(context: ExecutionContext, group: Any) -> Backend:
    """Return the torch backend whose tensors the collectives of the process `group` accept.

    That is the CPU if the group supports it, else the GPU of `context`, else the current
    accelerator.
    """
    import torch
    import torch.distributed as dist

    # The config is a string such as "cpu:gloo,cuda:nccl" or "xpu:xccl".
    config, backend = dist.get_backend_config(group), context.input_backend
    device_types = [entry.partition(":")[0] for entry in config.split(",")]
    if "cpu" in device_types:
        return get_torch_backend(torch.device("cpu"))
    if backend.library == "cupy":
        return get_torch_backend(torch.device("cuda", backend.device.id))
    if backend.library == "torch" and backend.device.type in device_types:
        return backend
    return get_torch_backend(
        torch.device(device_types[0], torch.accelerator.current_device_index())
    )


def gather_objects(value: Any, communication_backend: Backend, group: Any) -> list[Any]:
    """Return the picklable `value` of every rank of the process `group`, in rank order."""
    import torch
    import torch.distributed as dist

    values = [None] * dist.get_world_size(group)
    # NCCL sends objects from the current device, which may be the same in every process.
    with torch.accelerator.device_index(communication_backend.device.index):
        dist.all_gather_object(values, value, group)
    return values
