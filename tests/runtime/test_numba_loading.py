"""Dispatch loads numba by the time that it measures in portable bodies."""

import sys

import pytest

from xmetrics._backends import HOST
from xmetrics._runtime import dispatch


@pytest.fixture
def run_kernel(monkeypatch):
    """A kernel of a new process with a fake clock. It returns the name of the version that ran."""
    clock = [0.0]
    monkeypatch.setattr(dispatch, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(dispatch, "MODE", "auto")
    monkeypatch.setattr(dispatch, "KERNELS", {})
    monkeypatch.setattr(dispatch, "_seconds_without_numba", 0.0)
    monkeypatch.setattr(dispatch, "_is_numba_requested", False)
    monkeypatch.setattr(dispatch.Kernel, "load_implementation", lambda *_: lambda *_: "numba")

    @dispatch.kernel("numba", seconds=lambda seconds, estimate, *_: estimate)
    def advance_clock(seconds, estimate, callback, backend):
        clock[0] += seconds
        callback()
        return "portable"

    return lambda seconds, estimate=0, callback=int: advance_clock(
        seconds, estimate, callback, HOST
    )


def test_measured_time_loads_numba_whatever_the_estimate(run_kernel):
    assert [run_kernel(0.2) for _ in range(4)] == ["portable"] * 3 + ["numba"]


def test_estimates_do_not_accumulate(run_kernel):
    assert {run_kernel(0.001, estimate=0.2) for _ in range(9)} == {"portable"}


def test_a_long_call_loads_numba_for_itself_and_for_later_calls(run_kernel):
    assert [run_kernel(0, estimate=0.6), run_kernel(0)] == ["numba", "numba"]


def test_nested_calls_are_counted_once(run_kernel):
    run_kernel(0.1, callback=lambda: run_kernel(0.3))
    assert [run_kernel(0.15), run_kernel(0)] == ["portable", "numba"]


def test_a_call_that_imports_a_module_is_not_counted(run_kernel, monkeypatch):
    run_kernel(9, callback=lambda: monkeypatch.setitem(sys.modules, "slow_dependency", sys))
    assert run_kernel(0) == "portable"
