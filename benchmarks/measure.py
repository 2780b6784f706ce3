"""Timing one job beside its peers, in one run and on the same data."""

import statistics
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

ROUND_COUNT = 3


@dataclass
class Case:
    name: str
    xmetrics_call: Callable
    peers: dict[str, Callable]  # libraries; the ratio is to the fastest
    target: float | None = None
    manual_call: Callable | None = None
    input_arrays: list = field(default_factory=list)  # arrays that must be read at least once
    tolerance: float = 1e-6


def synchronise_device():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def time_call(call, repeat_count=1):
    synchronise_device()
    start = time.perf_counter()
    for _ in range(repeat_count):
        value = call()
    synchronise_device()
    return (time.perf_counter() - start) / repeat_count, value


def measure_median_time(call, budget_seconds=0.1):
    """Return the seconds and the value of a warm call. One that takes over a second runs once."""
    time.sleep(0.05)  # idle threads of BLAS and OpenMP spin for a while after the last job
    first_seconds, value = time_call(call)
    # Repeats amortise the overhead of the clock on calls of microseconds.
    repeat_count, times = 20 if first_seconds < 1e-3 and not torch.cuda.is_initialized() else 1, []
    while first_seconds < 1 and (
        len(times) < 3 or (sum(times) * repeat_count < budget_seconds and len(times) < 300)
    ):
        times.append(time_call(call, repeat_count)[0])
    return statistics.median(times or [first_seconds]), value


def measure_median_round(xmetrics_call, peer):
    """Return both times of the round with the median ratio, since a machine's speed drifts."""
    rounds = [
        (measure_median_time(xmetrics_call, 0.05)[0], measure_median_time(peer, 0.05)[0])
        for _ in range(ROUND_COUNT)
    ]
    return sorted(rounds, key=lambda times: times[1] / times[0])[ROUND_COUNT // 2]


def measure_peak_bytes(call, device):
    """Return the peak memory that `call` allocates in addition to its inputs."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        baseline_bytes = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - baseline_bytes
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure_read_time(arrays):
    """Return the seconds that all cores take to read `arrays` once: the bandwidth limit."""
    words = [
        (x if torch.is_tensor(x) else torch.from_dlpack(x)).reshape(-1).view(torch.float32)
        for x in arrays
    ]
    torch.set_flush_denormal(True)
    seconds, _ = measure_median_time(lambda: [x.sum() for x in words], 0.1)
    torch.set_flush_denormal(False)
    return seconds


def to_numpy(value):
    if isinstance(value, dict):
        value = next(iter(value.values()))
    if isinstance(value, list):
        return np.array([float(v) for v in value])
    return np.array(value.tolist() if hasattr(value, "tolist") else value, float)


def measure_case(case, device):
    """Return a record of the times of `case`. Its first peer gives the reference value."""
    case.xmetrics_call()  # loads the kernels
    seconds, value = measure_median_time(case.xmetrics_call)
    record, times = {"name": case.name}, {}
    for name, peer in case.peers.items():
        times[name], peer_value = measure_median_time(peer)
        if peer_value is None or np.allclose(
            to_numpy(value), to_numpy(peer_value), case.tolerance, 1e-7
        ):
            continue
        if len(times) == 1:
            raise SystemExit(f"{case.name}: xmetrics gives {value} but {name} {peer_value}")
        record["differing_peer"] = name
    if times:
        peer = min(times, key=times.get)
        if times[peer] < 1:
            seconds, times[peer] = measure_median_round(case.xmetrics_call, case.peers[peer])
        record |= {"peer": peer, "peer_seconds": times[peer], "target": case.target}
    if case.manual_call:
        record["manual_seconds"] = measure_median_time(case.manual_call)[0]
    if case.input_arrays:
        record["read_seconds"] = measure_read_time(case.input_arrays)
    peak_bytes = measure_peak_bytes(case.xmetrics_call, device)
    return record | {"seconds": seconds, "peak_bytes": peak_bytes}
