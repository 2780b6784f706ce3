"""Triton launches: which errors count as a failure to compile, and how a launch is repeated."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import triton
from support.helpers import run_python
from triton.runtime import build
from triton.runtime.errors import InterpreterError

from xmetrics._backends import get_torch_backend
from xmetrics._runtime.triton_launch import CompileError, launch_kernel


def launch_mock_kernel(step):
    launch_kernel(
        SimpleNamespace(run=lambda *_, **__: step()), 1, get_torch_backend(torch.device("cpu"))
    )


def make_raising_function(error, cause=None):
    def step(*_, **__):
        raise error from cause

    return step


@pytest.fixture
def build_driver(tmp_path):
    """Triton's own build of a C file that includes a missing header."""
    source = tmp_path / "driver.c"
    source.write_text("#include <NoPython.h>\n")
    arguments = ["driver", str(source), str(tmp_path), [], [], [], []]
    clear_compiler_cache = getattr(
        getattr(build, "_find_compiler", None), "cache_clear", lambda: None
    )
    clear_compiler_cache()
    yield lambda: build._build(*arguments[: build._build.__code__.co_argcount])
    clear_compiler_cache()


@pytest.mark.parametrize("environment", [{}, {"PATH": ""}, {"CC": "no-such-compiler"}])
def test_a_missing_header_or_compiler_is_a_compile_error(build_driver, monkeypatch, environment):
    monkeypatch.delenv("CC", raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(CompileError):
        launch_mock_kernel(build_driver)


def test_a_timeout_during_the_build_is_not_a_compile_error(build_driver, monkeypatch):
    monkeypatch.setenv("CC", "cc")
    monkeypatch.setattr(subprocess, "check_call", make_raising_function(TimeoutError()))
    with pytest.raises(TimeoutError):
        launch_mock_kernel(build_driver)


@pytest.mark.parametrize(
    ("error", "cause", "expected"),
    [
        (triton.OutOfResources(2, 1, "shared memory"), None, CompileError),
        (triton.CompilationError("", None), AttributeError(), CompileError),
        (triton.CompilationError("", None), TimeoutError(), TimeoutError),
        (InterpreterError(""), IndexError(), InterpreterError),
        (IndexError(), None, IndexError),
        (RuntimeError("Triton Error [CUDA]: out of memory"), None, RuntimeError),
        (torch.cuda.OutOfMemoryError(), None, torch.cuda.OutOfMemoryError),
    ],
)
def test_launch_errors_are_classified_by_type_and_cause(error, cause, expected):
    with pytest.raises(expected):
        launch_mock_kernel(make_raising_function(error, cause))


@pytest.mark.slow
def test_a_repeated_launch_skips_the_binder_and_selects_the_same_variant():
    script = Path(__file__).with_name("launch_prepared_kernel.py").read_text()
    updates = json.loads(run_python(script, TRITON_INTERPRET="0"))
    assert all(update["matches_binder"] for update in updates)
    assert [update["is_bound"] for update in updates] == [True, False, True, False, True]
    aligned, _, unaligned, _, other_sizes = (update["variant"] for update in updates)
    assert aligned == other_sizes != unaligned
