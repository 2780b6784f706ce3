"""CPU targets for mid-sized inputs, for calls before numba has loaded, and for soft scores."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from data import make_labels, to_device
from measure import Case
from targets import make_internal_case, make_label_case

import xmetrics as xm
from xmetrics._runtime.dispatch import trace_kernels

SOFT_CLUSTER_COUNT = 23


def generate_mid_sized_cases(library, device):
    for n, k, target in [(1200, 10, 0.5), (60_000, 90, 3), (900_000, 90, 7), (9 * 10**6, 90, 4.4)]:
        yield make_label_case("ARI", n, k, target, library, device)
    for n, k, target, pattern in [
        (1200, 10, 0.4, "agreeing"),
        (60_000, 90, 2.5, "agreeing"),
        (60_000, 90, 2, "random"),
    ]:
        yield make_label_case("accuracy", n, k, target, library, device, pattern)
    yield make_internal_case("Davies-Bouldin", 6000, 3, 10, 1.5, library, device, np.float64)


def generate_portable_cases(library, device):
    """The kernels that a process runs until it loads numba."""
    with trace_kernels("numba", enabled=()):
        for n, k, target in [(900_000, 90, 1.5), (1_200_000, 900, 1.1), (9 * 10**6, 90, 2.2)]:
            case = make_label_case("ARI", n, k, target, library, device)
            yield replace(case, name=f"{case.name}, before numba")


def compute_soft_mutual_info(one_hot, probabilities):
    """Return the mutual information from a float32 product, without any check."""
    joint = one_hot.T @ probabilities / len(one_hot)
    return torch.xlogy(joint, joint / joint.sum(0) / joint.sum(1, keepdim=True)).sum()


def generate_soft_cases(library, device):
    for n, target in [(700, 0.5), (130_000, 1)]:
        true = make_labels(n, SOFT_CLUSTER_COUNT)[0]
        one_hot = np.eye(SOFT_CLUSTER_COUNT, dtype=np.float32)[true]
        logits = np.random.default_rng(0).random(one_hot.shape, np.float32) + 3 * one_hot
        probabilities = torch.from_numpy(logits).softmax(1).numpy()
        tensors = [to_device(x, "torch", device) for x in (one_hot, probabilities)]
        yield Case(
            f"evaluate_soft, {n:,} x {SOFT_CLUSTER_COUNT}",
            partial(
                xm.evaluate_soft, *[to_device(x, library, device) for x in (true, probabilities)]
            ),
            {"torch by hand": partial(compute_soft_mutual_info, *tensors)},
            target,
            tolerance=1e-3,  # the peer computes in float32
        )
