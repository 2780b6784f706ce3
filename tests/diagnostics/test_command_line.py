"""`python -m xmetrics`, and the variable XMETRICS_KERNELS."""

import logging
import re
from functools import partial

import pytest
from support.helpers import run_python
from support.overrides import force_pruning

from xmetrics._diagnostics import workloads
from xmetrics._diagnostics.command import main
from xmetrics._diagnostics.devices import Device
from xmetrics._diagnostics.verification import verify_workload
from xmetrics._runtime.dispatch import KERNELS


@pytest.mark.slow
def test_the_report_covers_every_numba_kernel(capsys):
    assert main(["--library", "numpy"]) == 0
    report = capsys.readouterr().out
    assert re.search(r"numba \d.*\| numpy \|.*\| numba \|.*All checks passed", report, re.DOTALL)
    expected = {name for name, entry in KERNELS.items() if "numba" in entry.providers}
    assert expected <= set(re.findall(r"\w+", report))
    assert "not used" not in report


@pytest.mark.slow
def test_the_checks_cover_every_triton_kernel(select_backend, monkeypatch):
    device, used_kernels = Device("triton", "", select_backend("triton")), set()
    for name in (
        "labels",
        "table updates",
        "declared batches",
        "centroids",
        "distances",
        "cosine distances",
        "density",
        "stacks",
        "neighbors",
    ):
        outcome = verify_workload(name, device)
        assert outcome.passed, outcome
        used_kernels |= outcome.kernels
    force_pruning(monkeypatch)  # on fewer points, since the interpreter is slow
    small_run = partial(workloads.score_blobs, (200, 8), ["silhouette_samples"])
    small_workload = workloads.WORKLOADS["pruned distances"]._replace(run=small_run)
    monkeypatch.setitem(workloads.WORKLOADS, "few pruned distances", small_workload)
    outcome = verify_workload("few pruned distances", device)
    assert outcome.passed, outcome
    used_kernels |= outcome.kernels
    assert used_kernels == {name for name, entry in KERNELS.items() if "triton" in entry.providers}


def test_every_library_is_listed(select_backend, capsys):
    select_backend("cupy-triton")
    assert main(["--check", "masks and logits"]) == 0
    rows = re.findall(
        r"^\| (\w+)[^|]*\| masks and logits \|[^|]*\| ok", capsys.readouterr().out, re.M
    )
    assert set(rows) == {"numpy", "torch", "cupy", "jax"}


@pytest.mark.slow
@pytest.mark.parametrize("faulty_expression", ["tuned(*arguments) * 1.001", "1 / 0"])
def test_an_injected_kernel_fault_exits_with_status_1(faulty_expression):
    code = f"""import runpy, sys
from xmetrics._runtime.dispatch import KERNELS
tuned = KERNELS["compute_statistics"].load_implementation("numba")
KERNELS["compute_statistics"].implementations["numba"] = lambda *arguments: {faulty_expression}
sys.argv[1:] = ["--library", "numpy", "--check", "labels"]
try:
    runpy.run_module("xmetrics", run_name="__main__")
except SystemExit as exit:
    print("status", exit.code)"""
    output = run_python(code)
    expected = r"FAILED\. It passes without the tuned compute_statistics\..*status 1"
    assert re.search(expected, output, re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "expected"), [("portable", "False"), ("tuned", "True")])
def test_the_environment_variable_overrides_dispatch(mode, expected):
    code = f"""import sys, xmetrics as xm
if {mode == "portable"}:
    xm._runtime.dispatch.load_numba()
print(xm.rand_score([0, 1], [0, 1]), "numba" in sys.modules)"""
    assert run_python(code, XMETRICS_KERNELS=mode).split() == ["1.0", expected]


@pytest.mark.parametrize(
    ("mode", "message"), [("fast", "must be one of 'auto'"), ("tuned", "numba is unusable")]
)
def test_an_invalid_or_unavailable_mode_raises(mode, message):
    code = "import sys; sys.modules['numba'] = None; import xmetrics as xm; xm.rand_score([0], [0])"
    with pytest.raises(AssertionError, match=f"XMETRICS_KERNELS.*{message}"):
        run_python(code, XMETRICS_KERNELS=mode)


def test_the_selected_implementation_is_logged(caplog):
    with caplog.at_level(logging.DEBUG, "xmetrics"):
        KERNELS["compute_statistics"].load_implementation("numba")
    assert caplog.messages == ["kernel compute_statistics: numba"]
