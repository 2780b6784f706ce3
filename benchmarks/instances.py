"""Instance scores beside StarDist, and matched F1 and top-k accuracy beside their usual recipes."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import sklearn.metrics
from data import make_labels, to_device
from measure import Case
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

import xmetrics as xm

THRESHOLDS = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
SPECIAL_LABELS = {"background_label": 0, "noise_label": 0}


def make_cell_images(size, object_count, seed=0):
    """Return two int32 images of touching discs on a background of 0, with displaced centres."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0, size, (object_count, 2))
    pixels = np.indices((size, size)).reshape(2, -1).T
    images = []
    for points in (centres, centres + rng.normal(0, 4, centres.shape)):
        _, nearest = KDTree(points).query(pixels, distance_upper_bound=20)
        images.append(np.int32((nearest + 1) % (object_count + 1)).reshape(size, size))
    return images


def compute_manual_aji(true, pred):
    counts = sklearn.metrics.cluster.contingency_matrix(true.ravel(), pred.ravel())
    unions = (counts.sum(1, keepdims=True) + counts.sum(0) - counts)[1:, 1:]
    best = (counts[1:, 1:] / unions).argmax(1)
    rows = np.flatnonzero(counts[1:, 1:].any(1))
    unpaired = (
        np.delete(counts.sum(1)[1:], rows).sum() + np.delete(counts.sum(0)[1:], best[rows]).sum()
    )
    return counts[1:, 1:][rows, best[rows]].sum() / (unions[rows, best[rows]].sum() + unpaired)


def compute_recipe_f1(true, pred):
    _, classes = linear_sum_assignment(sklearn.metrics.confusion_matrix(pred, true), maximize=True)
    return sklearn.metrics.f1_score(true, classes[pred], average="macro")


def compute_recipe_top_k(true, logits, classes):
    top_clusters = logits.topk(5, dim=1).indices
    return (classes[top_clusters] == true[:, None]).any(1).double().mean()


def generate_instance_cases(library, device):
    convert = partial(to_device, library=library, device=device)
    images = make_cell_images(2048, 2000)
    device_images, peers = [convert(image) for image in images], {}
    if find_spec("stardist"):
        from stardist.matching import matching

        peers["StarDist"] = lambda: [x.accuracy for x in matching(*images, thresh=THRESHOLDS)]
    options = {"iou_threshold": THRESHOLDS, "strict_threshold": False, **SPECIAL_LABELS}
    yield Case(
        "instance scores at 9 thresholds, 2,048 x 2,048, 2,000 objects",
        partial(xm.evaluate, *device_images, ["iap", "pq", "instance_f1"], **options),
        peers,
        25,
    )
    yield Case(
        "aggregated Jaccard index, 2,048 x 2,048, 2,000 objects",
        partial(xm.aggregated_jaccard_index, *device_images, **SPECIAL_LABELS),
        {"scikit-learn's table and NumPy": partial(compute_manual_aji, *images)},
        tolerance=1e-3,  # ties in IoU are broken differently
    )

    true, pred = make_labels(170_000, 40, "agreeing")
    yield Case(
        "matched F1, n = 170,000, k = 40",
        partial(xm.matched_f1_score, convert(true), convert(pred)),
        {"SciPy and scikit-learn": partial(compute_recipe_f1, true, pred)},
    )

    rng = np.random.default_rng(0)
    true, logits = rng.integers(0, 1000, 50_000), rng.standard_normal((50_000, 1000), np.float32)
    logits[np.arange(len(true)), true] += 3
    arrays = convert(true), convert(logits)
    class_matching = xm.Contingency().update(*arrays, cluster_axis=-1).matching()
    classes = class_matching.relabel(np.arange(1000))
    tensors = [to_device(x, "torch", device) for x in (true, logits, classes)]
    yield Case(
        "top-5 matched accuracy, 50,000 x 1,000",
        partial(class_matching.compute_top_k_accuracy, *arrays),
        {"torch.topk": partial(compute_recipe_top_k, *tensors)},
    )
