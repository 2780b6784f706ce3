"""Resource use of the Triton kernels, compiled for a T4, an RTX 3090, an H100 and an MI300."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

# Shared memory per block, by architecture.
MAX_SHARED_BYTES = {"75": 64 * 1024, "86": 99 * 1024, "90": 227 * 1024, "gfx942": 64 * 1024}
# The others need many resident warps, and so few registers.
COMPUTE_BOUND = {
    "_sum_distances_kernel",
    "_sum_candidates_kernel",
    "_bucket_minima_kernel",
    "_collect_candidates_kernel",
}


@pytest.fixture(scope="module")
def kernels():
    command = [sys.executable, Path(__file__).parent / "compile_triton.py", *MAX_SHARED_BYTES]
    environment = {**os.environ, "TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-3000:]
    return [json.loads(line) for line in process.stdout.splitlines()]


@pytest.mark.parametrize("architecture", MAX_SHARED_BYTES)
def test_kernels_fit_the_registers_and_shared_memory(kernels, architecture):
    compiled = [kernel for kernel in kernels if kernel["architecture"] == architecture]
    assert compiled
    assert [kernel for kernel in compiled if kernel["spilled"]] == []
    assert [
        kernel for kernel in compiled if kernel["shared"] > MAX_SHARED_BYTES[architecture]
    ] == []
    if architecture.isdigit():  # NVIDIA
        assert [
            kernel
            for kernel in compiled
            if kernel["registers"] > 128 and kernel["name"] not in COMPUTE_BOUND
        ] == []


def test_only_gpus_with_tensor_cores_use_dot_products(kernels):
    dot_kernels = [kernel for kernel in kernels if kernel["dot"]]
    assert {kernel["architecture"] for kernel in dot_kernels} == {"86", "90"}
    assert [
        kernel for kernel in dot_kernels if not (kernel["tensor_cores"] and kernel["pipelined"])
    ] == []
