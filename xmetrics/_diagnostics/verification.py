"""Comparison of the tuned kernels' results with those of the portable kernels in NumPy."""

import math
import warnings
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

import numpy as np

from .._backends import HOST, Array, Backend, get_array_backend, get_context
from .._runtime.dispatch import KERNELS, MODE, import_provider, trace_kernels
from .devices import Device
from .workloads import WORKLOADS, Convert

FLOAT32_TOLERANCE = 1e-6


class Outcome(NamedTuple):
    """The result of running one workload on one device."""

    error: float  # the maximum difference from the reference; NaN for a NaN result or an exception
    passed: bool
    kernels: set[str]  # the tuned kernels that ran
    message: str = ""


def get_backend(device: Device) -> Backend:
    return get_array_backend(device.convert(np.zeros(1, np.int32))) or HOST


def get_provider(device: Device) -> str | None:
    """Return the provider of the tuned kernels that run on `device`, if there is one."""
    provider = get_context(get_backend(device)).kernel_backend.kernel_provider
    return provider if MODE != "portable" and provider and import_provider(provider) else None


def _run_workload(
    name: str, convert: Convert, provider: str | None, enabled: Collection[str]
) -> tuple[Array, set[str]]:
    """Return the results of workload `name` as one NumPy vector, and the tuned kernels that ran.

    Only the `enabled` kernels of `provider` are used.
    """
    with trace_kernels(provider, enabled) as used_kernels:
        results = WORKLOADS[name].run(convert)
    vectors = [(get_array_backend(x) or HOST).to_numpy(x).ravel() for x in results]
    return np.concat(vectors), used_kernels


@cache
def _compute_reference(name: str) -> Array:
    """Return the results of workload `name` from the portable kernels in NumPy, as one vector."""
    return _run_workload(name, np.asarray, HOST.kernel_provider, enabled=())[0]


def _compare_with_reference(name: str, device: Device, enabled: Collection[str]) -> Outcome:
    """Run workload `name` on `device` with only the `enabled` tuned kernels, and check it."""
    expected, tolerance = _compute_reference(name), WORKLOADS[name].tolerance
    backend = get_backend(device)
    if backend.to_numpy(backend.convert_result(1.0)).dtype == np.float32:
        tolerance = FLOAT32_TOLERANCE
    try:
        with warnings.catch_warnings(record=True) as warning_records:
            actual, used_kernels = _run_workload(
                name, device.convert, get_provider(device), enabled
            )
        error = float(np.max(np.abs(actual - expected) / np.maximum(np.abs(expected), 1)))
    except Exception as exception:
        return Outcome(math.nan, False, set(), f"{type(exception).__name__}: {exception}")
    return Outcome(
        error, error <= tolerance, used_kernels, " ".join(str(w.message) for w in warning_records)
    )


def verify_workload(name: str, device: Device) -> Outcome:
    """Run workload `name` on `device`. After a mismatch, name the kernels that cause it."""
    outcome = _compare_with_reference(name, device, KERNELS)
    if outcome.passed:
        return outcome
    if not _compare_with_reference(name, device, ()).passed:
        cause = "The portable kernels fail on this device too."
    else:
        candidates = outcome.kernels or KERNELS.keys()
        failing_kernels = [
            kernel
            for kernel in sorted(candidates)
            if _compare_with_reference(name, device, KERNELS.keys() - {kernel}).passed
        ]
        cause = f"It passes without the tuned {' or '.join(failing_kernels) or 'kernels'}."
    return outcome._replace(message=f"{cause} {outcome.message}".strip())
