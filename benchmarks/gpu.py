"""The jobs for which xmetrics has a speed target on a GPU. Targets are times, in the row's name."""

from dataclasses import replace
from functools import partial

import torch
from data import make_blobs, make_labels, to_device
from measure import Case
from targets import (
    make_internal_case,
    make_label_case,
    make_per_image_case,
    make_slots_case,
    make_update_case,
)

import xmetrics as xm


def attach_time_target(target_milliseconds, case):
    return replace(
        case, name=f"{case.name} (target on an H100: {target_milliseconds} ms)", target=None
    )


def compute_cdist_silhouette(X, y, k):
    membership = torch.nn.functional.one_hot(y, k).to(X.dtype)
    sizes = membership.sum(0)
    sums = torch.cat([torch.cdist(rows, X) @ membership for rows in X.split(4096)])
    a = sums.gather(1, y[:, None])[:, 0] / (sizes[y] - 1)
    b = (sums / sizes).masked_fill(membership.bool(), torch.inf).amin(1)
    return ((b - a) / torch.maximum(a, b)).mean()


def generate_label_score_cases(library, device):
    for target, *arguments in (
        (0.15, "V-measure", 4096, 10),
        (0.15, "ARI", 4096, 10),
        (0.25, "V-measure", 1_280_000, 1000),
        (4, "AMI", 1_280_000, 1000),
        (1.5, "V-measure", 5 * 10**6, 100_000),
    ):
        yield attach_time_target(target, make_label_case(*arguments, None, library, device))
    yield attach_time_target(
        3, make_label_case("accuracy", 1_280_000, 1000, None, library, device, "agreeing")
    )
    yield attach_time_target(
        0.2, make_per_image_case("ARI", xm.adjusted_rand_score, 64, 16_384, None, library, device)
    )
    yield make_slots_case(None, library, device)
    batch = [to_device(x, library, device) for x in make_labels(4096, 10)]
    yield attach_time_target(
        0.04, make_update_case("declared, n = 4,096", xm.Contingency(10, 10), *batch)
    )
    for target, k, dtype in (
        (0.8, 10, torch.int64),
        (1, 100, torch.int64),
        (1.8, 1000, torch.int64),
        (0.8, 27, torch.uint8),
    ):
        # Generated on the GPU: the host would take longer than all the timings.
        ids = torch.randint(k, (2, 10**8), dtype=dtype, device=device)
        ids = ids if library == "torch" else __import__(library).from_dlpack(ids)
        call = partial(xm.v_measure_score, *ids, n_classes=k, n_clusters=k)
        yield attach_time_target(target, Case(f"V-measure, 1e8 of {dtype}, k = {k:,}", call, {}))
    if library == "torch":
        batch = [to_device(x, library, device) for x in make_labels(8 * 10**6, 100)]
        table = xm.Contingency(100, 100).update(*batch)
        compiled = torch.compile(lambda a, b: table.update(a, b) and None, fullgraph=True)
        eager = {"eager": lambda: table.update(*batch) and None}
        yield Case("update, n = 8,000,000, compiled", partial(compiled, *batch), eager, 1)
        weights = torch.rand(4 * 10**6, device=device)
        call = partial(
            xm.normalized_mutual_info_score,
            *(x[: len(weights)] for x in batch),
            sample_weight=weights,
        )
        torch.use_deterministic_algorithms(True)
        yield attach_time_target(10, Case("weighted NMI, n = 4,000,000, deterministic", call, {}))
        torch.use_deterministic_algorithms(False)


def generate_internal_index_cases(library, device):
    for target, n, d, k in (
        (0.7, 5000, 128, 10),
        (25, 100_000, 128, 100),
        (1200, 10**6, 64, 100),
        (50, 50_000, 768, 1000),
    ):
        case = make_internal_case("silhouette", n, d, k, None, library, device)
        if n <= 100_000:
            tensors = [to_device(x, "torch", device) for x in make_blobs(n, d, k)]
            case.peers["torch.cdist"] = partial(compute_cdist_silhouette, *tensors, k)
        yield attach_time_target(target, case)
    for target, *arguments in (
        (1.2, "Calinski-Harabasz", 1_280_000, 256, 1000),
        (2, "Davies-Bouldin", 1_280_000, 256, 1000),
        (0.4, "Calinski-Harabasz", 4096, 128, 10),
        (160, "DBCV", 20_000, 8, 5),
    ):
        yield attach_time_target(target, make_internal_case(*arguments, None, library, device))
