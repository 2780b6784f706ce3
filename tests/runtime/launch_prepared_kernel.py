"""Update a table from tensors at several addresses, and print what each update launched as JSON.

Triton binds and compiles for an H100. Only loading and running are mocked.
"""

import json
from types import SimpleNamespace

import pytest
import torch
import triton
from support.backends import use_torch_device
from support.probes import record_launches
from triton.backends.compiler import GPUTarget

import xmetrics as xm
from xmetrics._kernels.labels.triton import histogram

launches, binder_calls = [], []


def make_launcher(source, metadata):
    def record_launch(x, y, z, stream, function, packed, launch_metadata, enter, exit, *arguments):
        values = [value.data_ptr() if torch.is_tensor(value) else value for value in arguments]
        launches.append((metadata.hash, x, y, z, stream, values))

    return record_launch


triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda index: len(launches) // 2,  # another stream for each update
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        launcher_cls=make_launcher,
        utils=SimpleNamespace(
            get_device_properties=lambda index: {"max_shared_mem": 1 << 16},
            load_binary=lambda *_: (1, 1, 0, 0, 1024),
            unload_module=lambda module: None,
        ),
    )
)
use_torch_device(pytest.MonkeyPatch(), "triton")
histogram._count_kernel.add_pre_run_hook(lambda *_, **__: binder_calls.append(None))
labels, updates = torch.zeros(256, dtype=torch.int64), []
tables = {size: xm.Contingency(size, size).update(labels[:32], labels[:32]) for size in (3, 16)}
launches.clear()
for size, offset, length in [(3, 0, 32), (3, 2, 32), (3, 1, 32), (3, 3, 32), (16, 0, 48)]:
    binder_calls.clear()
    with record_launches(torch_operations=False) as recorded:
        tables[size].update(labels[offset : offset + length], labels[:length])
    is_bound = bool(binder_calls)
    ((_, arguments, constants),) = recorded.triton
    histogram._count_kernel[(1,)](*arguments, **constants)
    updates.append(
        {
            "is_bound": is_bound,
            "variant": launches[-2][0],
            "matches_binder": launches[-2] == launches[-1],
        }
    )
print(json.dumps(updates))
