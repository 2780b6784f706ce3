"""Probes that record which kernels a call runs."""

import math
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple
from unittest import mock

from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from support.helpers import import_implementation
from xmetrics._backends import TorchBackend
from xmetrics._runtime import triton_launch
from xmetrics._runtime.dispatch import KERNELS

TO_HOST = "copy to the host"
# Operations that must read a value, or a size, from the device.
READS = ("_local_scalar_dense", "nonzero", "unique", "masked_select", "bincount", "aten.equal")


def record_tuned_calls(kernel, provider, monkeypatch):
    """Return a list that receives the result of each call that the provider's `kernel` accepts."""
    implementation, results = import_implementation(kernel, provider), []

    def call_and_record(*arguments):
        result = implementation(*arguments)
        if result is not NotImplemented:
            results.append(result)
        return result

    monkeypatch.setitem(KERNELS[kernel.__name__].implementations, provider, call_and_record)
    return results


class TritonLaunch(NamedTuple):
    kernel: Any
    arguments: tuple
    constants: dict


class Launches(list):
    """Operation names, in order. `triton` lists a TritonLaunch for each Triton kernel in them."""

    def __init__(self):
        super().__init__()
        self.triton = []


class _OperationRecorder(TorchDispatchMode):
    def __init__(self, names):
        super().__init__()
        self.names = names

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not function.is_view:
            is_read = any(name in str(function) for name in READS)
            self.names.append(TO_HOST if is_read else str(function))
        return function(*args, **(kwargs or {}))


@contextmanager
def record_launches(max_copy_size=math.inf, *, torch_operations=True):
    """Yield the Launches of the block: Triton kernels, device-to-host copies and torch operations.

    A copy of more than `max_copy_size` elements fails. Views are omitted. Allocations are listed:
    they launch nothing, but take host time. `torch_operations=False` leaves torch's dispatch alone.
    """
    launches, run_kernel, to_numpy = Launches(), triton_launch.run_kernel, TorchBackend.to_numpy
    suspend_recording = _disable_current_modes if torch_operations else nullcontext

    def record_kernel(kernel, program_count, arguments, constants, *stream):
        launches.append(kernel.__name__)
        launches.triton.append(TritonLaunch(kernel, arguments, constants))
        with suspend_recording():  # Triton's interpreter copies its arguments
            run_kernel(kernel, program_count, arguments, constants, *stream)

    def record_copy(backend, tensor):
        assert tensor.numel() <= max_copy_size
        launches.append(TO_HOST)
        with suspend_recording():
            return to_numpy(backend, tensor)

    with (
        mock.patch.object(triton_launch, "run_kernel", record_kernel),
        mock.patch.object(TorchBackend, "to_numpy", record_copy),
        _OperationRecorder(launches) if torch_operations else nullcontext(),
    ):
        yield launches
