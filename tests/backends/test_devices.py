"""Devices that the test machines lack, simulated by test doubles of CuPy and of drivers."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import triton
from support import cupy_double
from support.backends import HAS_CUPY
from support.helpers import ARI, POINTS, PRED, TRUE, TWO_CLUSTER_LABELS, run_python

import xmetrics as xm
from xmetrics import _backends
from xmetrics._runtime import distributed, triton_launch
from xmetrics._runtime.dispatch import KERNELS, trace_kernels

needs_double = pytest.mark.skipif(
    HAS_CUPY, reason="CuPy is installed, and replaces the test double"
)


@needs_double
def test_cupy_launches_on_its_own_stream(monkeypatch):
    cupy, streams = cupy_double.install(monkeypatch), cupy_double.interpret_launches(monkeypatch)
    with cupy.cuda.Stream(77):
        score = xm.adjusted_rand_score(cupy.asarray(TRUE), cupy.asarray(PRED))
    assert (score.get(), set(streams)) == (pytest.approx(ARI), {77})


@needs_double
@pytest.mark.parametrize(
    ("make_accumulator", "data", "name"),
    [
        (lambda: xm.Contingency(3, 3), (TRUE, PRED), "ari"),
        (xm.Contingency, (TRUE, PRED), "ari"),
        (lambda: xm.Moments(2), (POINTS, TWO_CLUSTER_LABELS), "CH"),
    ],
)
def test_a_stream_waits_for_the_one_that_last_used_the_state(
    select_backend, make_accumulator, data, name
):
    device, accumulator = select_backend("cupy-portable"), make_accumulator()
    first, second = cupy_double.Stream(1), cupy_double.Stream(2)
    for stream in (first, second, second):
        with stream:
            accumulator.update(*map(device, data))
    with first:
        accumulator.score(name)
    assert (first.awaited, second.awaited) == ([second], [first])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("sizes", [(3, 3), ()])
def test_two_cuda_streams_share_a_table(sizes):
    true, pred = torch.tensor(TRUE).cuda(), torch.tensor(PRED).cuda()
    table = xm.Contingency(*sizes).update(true, true)
    table.score("ari")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        table.reset().update(true, pred)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert table.score("ari").item() == pytest.approx(ARI)


@needs_double
def test_cupy_on_rocm_accumulates_without_querying_capture(select_backend, monkeypatch):
    device = select_backend("cupy-portable")
    monkeypatch.setattr(cupy_double.cuda.runtime, "is_hip", True)
    table = xm.Contingency(3, 3).update(device(TRUE), device(PRED)).update(device(TRUE), PRED)
    device.assert_close(table.score("acc"), 5 / 6)


@needs_double
def test_cupy_without_a_triton_driver_warns_and_falls_back(monkeypatch):
    cupy = cupy_double.install(monkeypatch)
    monkeypatch.setattr(triton.runtime.driver, "_active", None)
    monkeypatch.setattr(triton.runtime.driver, "_default", None)
    triton_launch.query_target.cache_clear()
    with (
        trace_kernels("triton", {"count_cooccurrences"}),
        pytest.warns(RuntimeWarning, match="slower path.*0 active drivers"),
    ):
        score = xm.adjusted_rand_score(cupy.asarray(TRUE), cupy.asarray(PRED))
    assert score.get() == pytest.approx(ARI)
    assert KERNELS["count_cooccurrences"].implementations["triton"]


@pytest.mark.slow
@pytest.mark.skipif(triton.__version__ < "3.9", reason="Triton 3.6 imports torch")
@pytest.mark.parametrize("target", ["cuda:90", "hip:gfx942"])
def test_cupy_launches_without_torch_on_a_mock_driver(target):
    script = Path(__file__).with_name("launch_on_mock_driver.py").read_text()
    launches = json.loads(run_python(script, TRITON_INTERPRET="0", TARGET=target))
    assert launches == [{"stream": 77, "has_all_arguments": True, "pointer_count": 4}]


@pytest.mark.slow
def test_an_unusable_triton_cache_falls_back_to_portable_kernels(tmp_path):
    (regular_file := tmp_path / "file").touch()
    script = Path(__file__).with_name("launch_on_mock_driver.py").read_text()
    script = f"import warnings\nwarnings.filterwarnings('ignore', '.*slower path')\n{script}"
    options = {
        "TRITON_INTERPRET": "0",
        "TARGET": "cuda:90",
        "TRITON_CACHE_DIR": f"{regular_file}/cache",
    }
    output = run_python(f"{script}\nprint(table.counts.get().sum())", **options)
    assert output.split() == ["[]", "6"]


@pytest.mark.parametrize("has_fp64", [False, True])
def test_an_intel_gpu_accumulates_only_if_it_supports_float64(monkeypatch, has_fp64):
    properties = SimpleNamespace(has_fp64=has_fp64)
    monkeypatch.setattr(torch.xpu, "get_device_properties", lambda device: properties)
    backend = _backends.torch_backend.make_torch_backend(torch.device("xpu", 0))
    assert (_backends.get_context(backend).accumulator_backend is backend) == has_fp64


@pytest.mark.parametrize(
    ("config", "data_device", "expected"),
    [
        ("xpu:xccl", "cpu", "xpu:1"),
        ("xpu:xccl", "xpu:0", "xpu:0"),
        ("cuda:nccl", "cpu", "cuda:1"),
        ("cpu:gloo,cuda:nccl", "cuda:0", "cpu"),
    ],
)
def test_collectives_get_tensors_on_a_device_that_they_support(
    monkeypatch, config, data_device, expected
):
    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda group: config)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 1)
    monkeypatch.setattr(torch.xpu, "get_device_properties", lambda _: SimpleNamespace(has_fp64=1))
    backend = distributed.get_communication_backend(
        _backends.get_torch_context(torch.device(data_device)), None
    )
    assert backend.device == torch.device(expected)
