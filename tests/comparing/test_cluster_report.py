"""`cluster_report`: one row of internal statistics per cluster."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from support.helpers import compute_reference_indices, make_blobs

import xmetrics as xm

X, Y = make_blobs(80, 2, 5, spread=2)


def check_report(report, X, y, metric="euclidean", scale=1.0):
    clusters, silhouettes = (
        np.unique(y),
        compute_reference_indices(X, y, metric)["silhouette_samples"],
    )
    centroids = np.array([X[y == k].mean(0) for k in clusters])
    radii = cdist(X, centroids) * scale
    expected = {
        "cluster": clusters,
        "size": [np.sum(y == k) for k in clusters],
        "silhouette": [silhouettes[y == k].mean() for k in clusters],
        "negative_share": [np.mean(silhouettes[y == k] < 0) for k in clusters],
        "nearest": clusters[cdist(centroids, centroids).argsort(1)[:, 1]],
        "centroid_distance": [radii[y == k, i].mean() for i, k in enumerate(clusters)],
    }
    assert any(expected["negative_share"])
    for name, column in report.items():
        np.testing.assert_allclose(column, expected[name], rtol=1e-5, err_msg=name)


def test_columns_follow_their_definitions_and_exclude_noise(backend):
    report = xm.cluster_report(backend(X), backend(3 * Y), noise_label=6)
    assert len(report) == 6
    check_report(report, X[Y != 2], 3 * Y[Y != 2])


@pytest.mark.parametrize(("metric", "scale"), [("cosine", 1.0), ("euclidean", 1e200)])
def test_other_metrics_and_extreme_scales_are_supported(metric, scale):
    check_report(xm.cluster_report(X * scale, Y, metric=metric), X, Y, metric, scale)


@pytest.mark.parametrize(
    ("features", "metric"), [(cdist(X, X), "precomputed"), (csr_array(X), "euclidean")]
)
def test_distances_and_sparse_features_have_no_centroid_columns(features, metric):
    report = xm.cluster_report(features, Y, metric=metric)
    assert list(report) == ["cluster", "size", "silhouette", "negative_share"]
    check_report(report, X, Y)


@pytest.mark.parametrize(
    ("labels", "clusters", "nearest"),
    [
        (["10", "2", "1"], ["1", "2", "10"], ["2", "10", "2"]),
        (pd.Categorical(["10", "2", "1"], ["2", "1", "10"]), ["2", "1", "10"], ["10", "2", "2"]),
    ],
    ids=["natural", "category"],
)
def test_rows_are_in_category_or_natural_order(labels, clusters, nearest):
    report = xm.cluster_report([[0], [1], [9]], labels)
    assert (report["cluster"].tolist(), report["nearest"].tolist()) == (clusters, nearest)


def test_one_cluster_has_no_silhouette():
    report = xm.cluster_report([[0], [2]], ["a", "a"])
    assert repr(report).splitlines()[1].split() == ["a", "2", "nan", "nan", "-", "1.000"]
    with pytest.raises(ValueError, match="undefined when there is one cluster"):
        xm.cluster_report([[0], [2]], ["a", "a"], force_finite=False)


def test_groups_raise():
    with pytest.raises(ValueError, match="groups cannot apply"):
        xm.cluster_report(X, Y, groups=Y)


def test_weights_repeat_rows_and_a_mask_drops_them(backend):
    weights, mask = np.arange(80) % 3, np.arange(80) > 9
    options = {"sample_weight": backend(weights), "mask": backend(mask)}
    report = xm.cluster_report(backend(X), backend(Y), **options)
    check_report(report, X.repeat(weights * mask, axis=0), Y.repeat(weights * mask))
