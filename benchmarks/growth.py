"""Time and memory of the workflows at a usual size, and with ten times the samples."""

from functools import partial

import numpy as np
import torch
from data import make_blobs, make_disc_images, make_labels
from measure import Case

import xmetrics as xm
from xmetrics.torchmetrics import MeanScore, PooledScore

SPECIAL_LABELS = {"background_label": 0, "noise_label": 0}


def make_slots_call(scale):
    logits = np.random.default_rng(0).random((16 * scale, 11, 16_384), np.float32)
    true = make_labels(logits[:, 0].size, 7, "runs")[0].reshape(len(logits), -1)
    options = {"cluster_axis": 1, "axis": -1, "background_label": 0}
    return partial(xm.evaluate, true, logits, ["ari", "mbo"], **options)


def make_panoptic_call(scale):
    return partial(xm.panoptic_quality, *make_disc_images(2048 * scale, 2048), **SPECIAL_LABELS)


def make_singletons_call(scale):
    return partial(xm.evaluate, *make_labels(10**6 * scale, 100, "skewed"), noise_label=0)


def make_soft_call(scale):
    true = make_labels(100_000 * scale, 20)[0]
    return partial(xm.evaluate_soft, true, np.random.default_rng(0).dirichlet([1] * 20, len(true)))


def update_in_batches(update, *arrays):
    for start in range(0, len(arrays[0]), 4096):
        update(*(x[start : start + 4096] for x in arrays))


def make_growing_table_call(scale):
    true, pred = make_labels(200_000 * scale, 20_000, "agreeing")
    return lambda: update_in_batches(xm.Contingency().update, true, pred)


def make_moments_call(scale):
    X, y = make_blobs(100_000 * scale, 64, 50)
    return lambda: update_in_batches(xm.Moments().update, X, y)


def make_pooled_call(scale):
    true, pred = map(torch.from_numpy, make_labels(200_000 * scale, 100))
    return lambda: update_in_batches(PooledScore("ari").update, pred, true)


def make_per_image_call(scale):
    true, pred = (torch.from_numpy(x).view(-1, 1024) for x in make_labels(2**18 * scale, 11))
    return lambda: MeanScore("acc")(pred, true)


def make_labellings(n, labelling_count):
    return np.array([make_labels(n, k, seed=k)[0] for k in range(2, 2 + labelling_count)])


def make_compare_call(scale):
    X, true = make_blobs(20_000 * scale, 32, 10)
    return partial(
        xm.compare, make_labellings(len(X), 10), ["CH", "DB", "ari"], X=X, labels_true=true
    )


def make_cluster_report_call(scale):
    return partial(xm.cluster_report, *make_blobs(3000 * scale, 32, 10), progress=False)


def make_agreement_call(scale):
    return partial(xm.agreement, make_labellings(100_000 * scale, 30), "ari")


def make_interval_call(scale):
    return partial(xm.interval, *make_labels(10**6 * scale, 100), "nmi")


def make_report_call(scale):
    return xm.Contingency().update(*make_labels(100_000 * scale, 1000 * scale, "agreeing")).report


def make_internal_call(name, n, d, k, scale):
    return partial(xm.evaluate_internal, *make_blobs(n * scale, d, k), name, progress=False)


def make_thresholds_call(scale):
    images, thresholds = make_disc_images(2048 * scale, 2048), [0.3, 0.5, 0.7, 0.9]
    return partial(xm.evaluate, *images, ["iap", "aji"], iou_threshold=thresholds, **SPECIAL_LABELS)


def make_modularity_call(scale):
    edges = xm.EdgeList(np.stack(make_labels(10**6 * scale, 100_000 * scale)))
    return partial(xm.modularity_score, edges, make_labels(100_000 * scale, 300)[0])


WORKLOADS = {
    "FG-ARI and mBO from slots, 16 x 11 x 16,384": make_slots_call,
    "panoptic quality, 2,048 x 2,048, 2,000 objects": make_panoptic_call,
    "five scores with noise as singletons, n = 1,000,000": make_singletons_call,
    "evaluate_soft, 100,000 x 20": make_soft_call,
    "updates of a growing table, n = 200,000, k = 20,000": make_growing_table_call,
    "updates of Moments, 100,000 x 64": make_moments_call,
    "updates of PooledScore, n = 200,000": make_pooled_call,
    "MeanScore of accuracy, 256 x 1,024": make_per_image_call,
    "compare by CH, DB and ARI, 10 labellings of 20,000 x 32": make_compare_call,
    "cluster_report, 3,000 x 32 (quadratic)": make_cluster_report_call,
    "agreement, 30 labellings of 100,000": make_agreement_call,
    "interval of NMI, n = 1,000,000": make_interval_call,
    "report by class, n = 100,000, 100 samples a class": make_report_call,
    "average precision at 4 thresholds and AJI, 2,048 x 2,048": make_thresholds_call,
    "modularity, 1,000,000 edges": make_modularity_call,
    "kNN accuracy, 4,000 x 32 (quadratic)": partial(
        make_internal_call, "knn_accuracy", 4000, 32, 10
    ),
    "iLISI, 4,000 x 32 (quadratic)": partial(make_internal_call, "ilisi", 4000, 32, 10),
    "MAP@R, 2,000 x 32, 10 classes (quadratic)": partial(
        make_internal_call, "map_at_r", 2000, 32, 10
    ),
    "C-index, 1,000 x 32 (quadratic)": partial(make_internal_call, "c_index", 1000, 32, 10),
    "Gamma, 1,000 x 32 (quadratic)": partial(make_internal_call, "gamma_index", 1000, 32, 10),
}


def generate_growth_cases(library, device):
    """Yield each workload twice. The inputs are NumPy arrays, or CPU tensors for the adapters."""
    for name, make_call in WORKLOADS.items():
        yield Case(name, make_call(1), {})
        yield Case(f"{name}, times 10", make_call(10), {})
