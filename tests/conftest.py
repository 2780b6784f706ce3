"""One fixture, `backend`, runs a test on every array library and device.

XMETRICS_BACKENDS (comma-separated) chooses among them. A requested backend that is missing fails.
"""

import importlib.util
import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

from hypothesis import HealthCheck, settings
from support.backends import BACKENDS

from xmetrics._runtime import dispatch

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)
dispatch.load_numba()


def pytest_generate_tests(metafunc):
    if "backend" not in metafunc.fixturenames:
        return
    names = ["numpy", "numpy-portable", "torch", "torch-device", "jax", "strict", "strict-32"]
    names += ["cupy-portable"]
    # These take tens of milliseconds a call, too long for tests of many or large inputs.
    names += [name for mark in metafunc.definition.iter_markers("also_on") for name in mark.args]
    if torch.cuda.is_available():
        names += ["torch-cuda", "cupy"] if importlib.util.find_spec("cupy") else ["torch-cuda"]
    if "XMETRICS_BACKENDS" in os.environ:
        names = os.environ["XMETRICS_BACKENDS"].split(",")
    metafunc.parametrize("backend", list(dict.fromkeys(names)), indirect=True)


@pytest.fixture
def backend(request, monkeypatch):
    return BACKENDS[request.param](monkeypatch)


@pytest.fixture
def select_backend(monkeypatch):
    """Return a function that sets up one backend by name, for tests that concern it alone."""
    return lambda name: BACKENDS[name](monkeypatch)
