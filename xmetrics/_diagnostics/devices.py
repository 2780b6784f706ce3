"""The array libraries and devices that this process can use."""

import os
import platform
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array


class Device(NamedTuple):
    """A device of one array library, with the name and hardware description for the report."""

    name: str
    hardware: str
    convert: Callable[[Array], Array]  # copies a NumPy array to the device


def list_numpy_devices() -> Iterator[Device]:
    yield Device("numpy", f"{platform.machine()}, {os.cpu_count()} cores", np.asarray)


def list_torch_devices() -> Iterator[Device]:
    import torch

    yield Device("torch cpu", "CPU", torch.from_numpy)
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    for index in range(torch.accelerator.device_count()) if accelerator else ():
        device = torch.device(accelerator.type, index)  # type: ignore[union-attr]
        get_name = getattr(torch.get_device_module(device), "get_device_name", None)
        hardware = get_name(index) if get_name else device.type
        yield Device(f"torch {device}", hardware, partial(torch.tensor, device=device))


def list_cupy_devices() -> Iterator[Device]:
    import cupy

    def copy_to_device(array: Array, index: int) -> Any:
        with cupy.cuda.Device(index):
            return cupy.asarray(array)

    for index in range(cupy.cuda.runtime.getDeviceCount()) if cupy.is_available() else ():
        hardware = cupy.cuda.runtime.getDeviceProperties(index)["name"].decode()
        yield Device(f"cupy {index}", hardware, partial(copy_to_device, index=index))


def list_jax_devices() -> Iterator[Device]:
    # By default JAX reserves most of the GPU's memory, which the other libraries need too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    for device in jax.local_devices():
        yield Device(f"jax {device}", device.device_kind, partial(jax.device_put, device=device))


def list_libraries() -> dict[str, Callable[[], Iterator[Device]]]:
    """Return, for each installed array library, the function that lists its devices."""
    libraries = {
        "numpy": list_numpy_devices,
        "torch": list_torch_devices,
        "cupy": list_cupy_devices,
        "jax": list_jax_devices,
    }
    return {name: list_devices for name, list_devices in libraries.items() if find_spec(name)}
