"""Compile every kernel that typical calls launch, and print its resource use as JSON. Needs no GPU.

    PYTHONPATH=.:tests python tests/kernels/compile_triton.py 75 86 90 gfx942

The calls run in Triton's interpreter, so that they continue with real values. What they launch is
recorded and compiled afterwards, so a new kernel needs no more than a call that reaches it.
"""

import contextlib
import functools
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from support.backends import use_torch_device
from support.helpers import LABEL_SCORES
from support.overrides import force_pruning
from support.probes import record_launches
from triton.backends.compiler import GPUTarget
from triton.runtime.interpreter import InterpretedFunction

import xmetrics as xm
from xmetrics._core.registry import SCORES
from xmetrics._core.requirements import INSTANCES
from xmetrics._kernels.labels.triton import histogram
from xmetrics._runtime import triton_launch
from xmetrics.torchmetrics import MeanScore, PooledScore

CUOBJDUMP = Path(triton.__file__).parent / "backends" / "nvidia" / "bin" / "cuobjdump"
# Kernels that are known not to meet the limits, and so are not compiled.
EXEMPT_KERNELS = {"_moments_kernel", "_radii_kernel"}


def run_label_calls():
    ids = torch.arange(128 * 128) % 7
    for k in (10, 128, 1000):  # small and large histograms, and runs
        xm.Contingency(k, k).update(ids, ids)
    ids = ids[:1024]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(histogram, "HAS_FAST_HISTOGRAM", False)  # one-hots, as in older versions
        xm.Contingency(64, 16).update(ids, ids)
    all_options = {"mask": ids > 0, "sample_weight": ids.half(), "ignore_label": [1, 3]}
    xm.Contingency().update(ids.byte(), ids.bool(), groups=ids, **all_options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(histogram, "is_deterministic_mode", lambda: True)
        xm.Contingency(7, 7).update(ids.to(torch.uint16), ids, **all_options)
    masks, slots = torch.zeros(2, 6, 1024, dtype=torch.bool), torch.rand(2, 11, 1024)
    xm.Contingency().update(masks, slots, class_axis=1, cluster_axis=1, axis=-1)
    xm.Contingency(7).update(ids[:4], torch.rand(4, 4096).bfloat16(), cluster_axis=1)
    fused_scores = [name for name in LABEL_SCORES if SCORES[name].required_statistics < INSTANCES]
    xm.evaluate(ids, ids, n_classes=7, n_clusters=7)
    xm.evaluate(ids, ids, fused_scores, n_classes=7, n_clusters=7, background_label=0, beta=0.1)
    xm.evaluate(ids, ids, ["vms", "mbo"], n_classes=7, n_clusters=600)
    metric = PooledScore(
        [name for name in fused_scores if SCORES[name].is_scalar],
        n_classes=7,
        cluster_axis=1,
        ignore_label=1,
    )
    for _ in range(2):  # the second call also adds to the table
        metric(slots[0].T, ids, mask=ids > 0)
    MeanScore("perplexity", n_clusters=7).update(ids.view(2, -1))


def run_feature_calls():
    torch.manual_seed(0)
    labels = torch.arange(96) % 2
    for d, dtype, names in (
        (1, torch.bfloat16, ["DBI", "SI"]),
        (50, torch.float16, ["DBI", "SI"]),
        (128, torch.float32, ["DBI", "DI"]),
        (200, torch.float32, ["SI"]),
        (3, torch.float32, ["dbcv"]),
    ):
        xm.evaluate_internal(torch.rand(96, d).to(dtype), labels, names)
    with pytest.MonkeyPatch.context() as patch:
        force_pruning(patch)
        for d in (128, 200):
            xm.silhouette_score(torch.rand(96, d), labels)
    xm.silhouette_score(torch.rand(96, 128), labels, metric="cosine")
    xm.silhouette_score(torch.rand(96, 3), labels.expand(8, -1), axis=-1)
    xm.dunn_index(torch.rand(96, 3), torch.stack([labels] + 32 * [0 * labels]), axis=-1)
    for d in (128, 200):  # resident rows, and chunks of features
        xm.find_neighbors(torch.rand(96, d), 3)


class MockDriver:
    """The subset of a Triton driver that compilation needs."""

    def __init__(self, target):
        self.target = target

    def get_current_device(self):
        return self.target.arch  # Triton keeps one cache for each device

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return self.target


@functools.cache
def get_interpreted_function(function):
    return InterpretedFunction(function)


@contextlib.contextmanager
def restore_language():
    """Undo the interpreter's patches of `triton.language` on exit, for the compiler."""
    namespaces = (tl, tl.core, tl.math, tl.tensor, tl.dtype, tl.core.tensor_descriptor_base)
    saved_attributes = [dict(vars(namespace)) for namespace in namespaces]
    yield
    for namespace, original in zip(namespaces, saved_attributes, strict=True):
        for name, value in list(vars(namespace).items()):
            if name not in original:
                delattr(namespace, name)
            elif original[name] is not value:
                setattr(namespace, name, original[name])


def interpret_launch(kernel, program_count, arguments, constants):
    get_interpreted_function(kernel.fn)[(program_count,)](*arguments, **constants)


def collect_launches(target):
    """Return the Triton launches that the typical calls make on a GPU of this `target`."""
    with restore_language(), pytest.MonkeyPatch.context() as patch:
        use_torch_device(patch, "triton")
        patch.setattr(triton_launch, "query_target", lambda _: target)
        patch.setattr(triton_launch, "run_kernel", interpret_launch)
        patch.setattr(
            triton.JITFunction,
            "__call__",
            lambda self, *a, **k: get_interpreted_function(self.fn)(*a, **k),
        )
        with record_launches(torch_operations=False) as launches:
            run_label_calls()
            run_feature_calls()
    return [launch for launch in launches.triton if launch.kernel.__name__ not in EXEMPT_KERNELS]


def read_amd_resources(compiled):
    fields = dict(
        re.findall(r"\.(vgpr_count|private_segment_fixed_size): +(\d+)", compiled.asm["amdgcn"])
    )
    return {
        "registers": int(fields["vgpr_count"]),
        "spilled": int(fields["private_segment_fixed_size"]),
        "shared": compiled.metadata.shared,
        "dot": "tt.dot" in compiled.asm["ttir"],
    }


def read_nvidia_resources(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([CUOBJDUMP, "-res-usage", file.name], text=True)
    amounts = {name: int(amount) for name, amount in re.findall(r"\b([A-Z]+):(\d+)", usage)}
    return {
        "registers": amounts["REG"],
        "spilled": amounts["STACK"] + amounts["LOCAL"],
        "shared": compiled.metadata.shared,
        "dot": "tt.dot" in compiled.asm["ttir"],
        "tensor_cores": "mma" in compiled.asm["ptx"],
        "pipelined": "cp.async" in compiled.asm["ptx"],
    }


def main(architectures):
    seen_hashes = set()
    for name in architectures:
        is_nvidia = name.isdigit()
        target = GPUTarget("cuda", int(name), 32) if is_nvidia else GPUTarget("hip", name, 64)
        launches = collect_launches(target)
        triton.runtime.driver.set_active(MockDriver(target))
        for kernel, arguments, constants in launches:
            compiled = kernel.warmup(*arguments, grid=(1,), **constants)
            if compiled.hash not in seen_hashes:
                seen_hashes.add(compiled.hash)
                resources = (read_nvidia_resources if is_nvidia else read_amd_resources)(compiled)
                description = {"architecture": name, "name": kernel.__name__}
                print(json.dumps({**description, **resources, "constants": str(constants)}))


if __name__ == "__main__":
    main(sys.argv[1:])
