"""Scores that few libraries have, through each interface, at a small and a large untuned size."""

from functools import partial
from types import SimpleNamespace

import numpy as np
from data import make_blobs, make_disc_images, make_labels, to_device
from measure import Case

import xmetrics as xm
from xmetrics.torchmetrics import InternalScore, MeanScore, PooledScore

INTERNAL_SCORES = "silhouette", "knn_accuracy", "map_at_r", "ilisi", "gamma_index"
SPECIAL_LABELS = {"background_label": 0, "noise_label": 0}


def compute_epoch(metric, *batch):
    metric.reset()
    metric.update(*batch)
    return metric.compute()


def generate_internal_cases(n, convert):
    arrays = make_blobs(n, 27, 13)
    (X, y), tensors = map(convert, arrays), [to_device(x, "torch", "cpu") for x in arrays]
    for name in INTERNAL_SCORES:
        estimator = SimpleNamespace(predict=lambda _: y)
        yield name, "evaluate_internal", partial(xm.evaluate_internal, X, y, [name])
        yield name, "compare", partial(xm.compare, [y], [name], X=X)
        yield name, "scorer", partial(xm.scorer(name), estimator, X)
        yield name, "InternalScore", partial(compute_epoch, InternalScore(name), *tensors)
    graph = xm.find_neighbors(X, 11)
    for name in ("modularity", "conductance", "normalized_cut"):
        yield name, "function", partial(getattr(xm, f"{name}_score"), graph, y)
        yield name, "compare", partial(xm.compare, [y], [name], adjacency=graph)


def generate_label_cases(side, convert):
    images = np.stack(make_disc_images(side, side)).reshape(2, 1, -1)
    thresholds = {"iou_threshold": [0.3, 0.5, 0.7]}
    for name, arrays, options in (
        ("iap", images, SPECIAL_LABELS | thresholds),
        ("aji", images, SPECIAL_LABELS),
        ("matched_f1", [x[None] for x in make_labels(side * side, 23, "agreeing")], {}),
    ):
        true, pred = map(convert, arrays)
        tensors = [to_device(x, "torch", "cpu") for x in reversed(arrays)]
        yield name, "evaluate", partial(xm.evaluate, true, pred, [name], axis=-1, **options)
        for adapter in (PooledScore, MeanScore):
            yield name, adapter.__name__, partial(compute_epoch, adapter(name, **options), *tensors)


def generate_interface_cases(library, device):
    convert = partial(to_device, library=library, device=device)
    for n in (370, 4300):
        for name, interface, call in generate_internal_cases(n, convert):
            yield Case(f"{name} through {interface}, {n:,} x 27", call, {})
    for side in (130, 1100):
        for name, interface, call in generate_label_cases(side, convert):
            yield Case(f"{name} through {interface}, {side:,} x {side:,} labels", call, {})
