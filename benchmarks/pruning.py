"""Pruned silhouettes and Dunn's index, beside our own pass over all pairs."""

from functools import partial
from unittest import mock

import numpy as np
from data import make_blobs, to_device
from measure import Case
from sklearn.cluster import KMeans
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d

import xmetrics as xm
from xmetrics._kernels.features import cluster_gaps, pruned_reduction


def make_patches(cluster_count):
    """Return 50,000 patches of 4 x 4 pixels from scikit-learn's two photos, and k-means labels."""
    patches = [
        extract_patches_2d(image, (4, 4), max_patches=25_000, random_state=0)
        for image in load_sample_images().images
    ]
    X = np.concatenate(patches).reshape(-1, 48).astype(np.float32) / 255
    return X, KMeans(cluster_count, n_init=1, max_iter=30, random_state=0).fit_predict(X)


def call_without_pruning(call):
    with (
        mock.patch.object(pruned_reduction, "MAX_COST_FRACTION", 0),
        mock.patch.object(cluster_gaps, "MAX_CLUSTERS", 0),
    ):
        return call()


def generate_pruning_cases(library, device):
    def make_case(name, X, y, target, score=xm.silhouette_score):
        arrays = [to_device(array, library, device) for array in (X, y)]
        call = partial(score, *arrays, progress=False)
        peers = {"all pairs": partial(call_without_pruning, call)} if target else {}
        return Case(name, call, peers, target)

    for n, k, target in (
        (20_000, 20, 3),
        (100_000, 100, 15),
        (100_000, 1000, 25),
        (10**6, 1000, 0),
    ):
        yield make_case(f"silhouette, blobs, {n:,} x 50, k = {k:,}", *make_blobs(n, 50, k), target)
    for k, target in ((10, 1.8), (100, 7)):
        name = f"silhouette, photo patches, 50,000 x 48, k-means with k = {k}"
        yield make_case(name, *make_patches(k), target)
    X, y = make_blobs(20_000, 50, 20)
    yield make_case("silhouette, random labels, 20,000 x 50, k = 20", X, np.roll(y, 1), 0.95)
    yield make_case("silhouette, one dominant cluster, 20,000 x 50", X, np.minimum(y, 2), 0.95)
    yield make_case(
        "Dunn, blobs, 30,000 x 50, k = 100", *make_blobs(30_000, 50, 100), 2, xm.dunn_index
    )
