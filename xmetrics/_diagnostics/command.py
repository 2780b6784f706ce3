"""The report that `python -m xmetrics` prints, in Markdown for a bug report."""

import argparse
import importlib.metadata
import platform
import sys
from collections.abc import Sequence

from .._runtime.dispatch import KERNELS, MODE
from .devices import Device, list_libraries
from .verification import get_backend, get_provider, verify_workload
from .workloads import BASIC_WORKLOADS, WORKLOADS

PACKAGES = "numpy", "scipy", "array-api-compat", "numba", "torch", "triton", "cupy", "jax"
DESCRIPTION = """Print the versions, the devices and their kernels, and compare each tuned kernel
with its portable reference. The exit status is 1 if a result differs or a call fails."""


def _print_row(*cells: str) -> None:
    escaped = (" ".join(cell.split()).replace("|", "/") for cell in cells)
    print(f"| {' | '.join(escaped)} |", flush=True)


def _print_header(*titles: str) -> None:
    print()
    _print_row(*titles)
    _print_row(*["---"] * len(titles))


def _print_versions() -> None:
    versions = {
        name: distribution.version
        for distribution in importlib.metadata.distributions()
        if (name := distribution.name.lower().replace("_", "-")) in PACKAGES
        or name.startswith(("cupy-", "triton-"))
    }
    print(f"xmetrics {sys.modules['xmetrics'].__version__}, XMETRICS_KERNELS={MODE}")
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print(", ".join(f"{name} {version}" for name, version in sorted(versions.items())))


def _print_devices(libraries: Sequence[str]) -> tuple[list[Device], int]:
    """Print and return the devices of `libraries`, with the number of libraries that failed."""
    devices, failure_count = [], 0
    _print_header("Device", "Hardware", "Kernels")
    for library in libraries:
        try:
            for device in list_libraries()[library]():
                _print_row(device.name, device.hardware, get_provider(device) or "portable")
                devices.append(device)
        except Exception as error:  # a broken installation belongs in the report
            _print_row(library, f"FAILED: {type(error).__name__}: {error}", "")
            failure_count += 1
    return devices, failure_count


def _verify_device(device: Device, selected_workloads: Sequence[str] | None) -> int:
    """Print a row per workload (by default, all that apply), and return the failure count."""
    provider, is_numpy_viewable = get_provider(device), get_backend(device).is_numpy_viewable
    applicable_workloads = [
        name for name, workload in WORKLOADS.items() if is_numpy_viewable or not workload.host_only
    ]
    unused_kernels = {name for name, entry in KERNELS.items() if provider in entry.providers}
    failure_count = 0
    for name in selected_workloads or (applicable_workloads if provider else BASIC_WORKLOADS):
        outcome = verify_workload(name, device)
        status = f"{'ok' if outcome.passed else 'FAILED.'} {outcome.message}"
        kernels = ", ".join(sorted(outcome.kernels))
        _print_row(device.name, name, f"{outcome.error:.0e}", status, kernels)
        unused_kernels -= outcome.kernels
        failure_count += not outcome.passed
    if unused_kernels and not selected_workloads:
        _print_row(
            device.name, "", "", "not used on this device", ", ".join(sorted(unused_kernels))
        )
    return failure_count


def main(arguments: Sequence[str] | None = None) -> int:
    """Print the report, and return the exit status."""
    parser = argparse.ArgumentParser("python -m xmetrics", description=DESCRIPTION)
    parser.add_argument(
        "--library", action="append", choices=list_libraries(), help="library to test; repeatable"
    )
    parser.add_argument(
        "--check", action="append", choices=WORKLOADS, help="check to run; repeatable"
    )
    options = parser.parse_args(arguments)
    _print_versions()
    devices, failure_count = _print_devices(options.library or list(list_libraries()))
    _print_header("Device", "Check", "Error", "Status", "Tuned kernels that ran")
    failure_count += sum(_verify_device(device, options.check) for device in devices)
    failure = f"{failure_count} check(s) FAILED. XMETRICS_KERNELS=portable disables tuned kernels."
    print(f"\n{failure if failure_count else 'All checks passed.'}")
    return int(failure_count > 0)
