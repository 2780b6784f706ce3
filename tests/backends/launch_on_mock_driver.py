"""Update a table from the CuPy test double with torch hidden, and print the launches as JSON.

Triton binds and compiles for the target in $TARGET. Only loading and running are mocked.
"""

import importlib.util
import json
import os
import sys
from types import SimpleNamespace

import pytest
import triton
from support import cupy_double
from triton.backends.compiler import GPUTarget

import xmetrics as xm

find_spec = importlib.util.find_spec
importlib.util.find_spec = lambda name, *rest: None if name == "torch" else find_spec(name, *rest)
launches = []


def make_launcher(source, metadata):
    def record_launch(x, y, z, stream, function, packed, launch_metadata, enter, exit, *arguments):
        launches.append(
            {
                "stream": stream,
                "has_all_arguments": len(arguments) == len(source.signature),
                "pointer_count": sum(hasattr(argument, "data_ptr") for argument in arguments),
            }
        )

    return record_launch


vendor, architecture = os.environ["TARGET"].split(":")
target = GPUTarget(vendor, *((int(architecture), 32) if vendor == "cuda" else (architecture, 64)))
triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        set_current_device=lambda index: None,
        get_current_stream=lambda index: 0,
        get_current_target=lambda: target,
        launcher_cls=make_launcher,
        utils=SimpleNamespace(
            get_device_properties=lambda index: {"max_shared_mem": 1 << 16},
            load_binary=lambda *_: (1, 1, 0, 0, 1024),
            unload_module=lambda module: None,
        ),
    )
)
cupy = cupy_double.install(pytest.MonkeyPatch())
with cupy.cuda.Stream(77):
    table = xm.Contingency(3, 3).update(cupy.asarray([0, 0, 1, 1, 2, 2]), cupy.asarray([1] * 6))
assert "torch" not in sys.modules or vendor == "hip"  # Triton's AMD backend imports it if it can
print(json.dumps(launches))
