"""Input on which an internal index could silently give a wrong value."""

import datetime
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
import xarray
from scipy.spatial.distance import pdist, squareform
from support.helpers import (
    INTERNAL_INDICES,
    POINTS,
    SCORES,
    assert_same_scores,
    compute_reference_indices,
    make_blobs,
)

import xmetrics as xm

dbcv = xm.density_based_clustering_validation_index
SCALAR_INDICES = [name for name in INTERNAL_INDICES if SCORES[name].is_scalar]
X, Y = make_blobs(60, 3, 4)
NOISY = Y - 1


@pytest.mark.parametrize(
    "labels",
    [
        NOISY.astype(str),
        NOISY.astype(bytes),
        NOISY.astype(float).astype(str),
        pd.Categorical(NOISY.astype(str)),
    ],
)
def test_noise_as_text_is_still_noise(labels):
    assert dbcv(X, labels) == dbcv(X, NOISY) != dbcv(X, NOISY, noise_label=None)
    is_kept = NOISY >= 0
    expected = xm.davies_bouldin_score(X[is_kept], NOISY[is_kept])
    assert xm.davies_bouldin_score(X, labels, noise_label=-1) == pytest.approx(expected)


DATES = [datetime.date(2020, 1, 1 + label) for label in Y]


def test_dates_are_valid_labels_and_noise_labels():
    assert dbcv(X, DATES) == dbcv(X, Y)
    assert dbcv(X, DATES, noise_label=datetime.date(2020, 1, 1)) == dbcv(X, NOISY)


@pytest.mark.parametrize("index", [dbcv, xm.silhouette_score])
@pytest.mark.parametrize(
    ("labels", "noise_label"), [(NOISY, "-1"), (DATES, 0), (NOISY.astype(str), b"-1")]
)
def test_a_noise_label_of_another_type_raises(index, labels, noise_label):
    with pytest.raises(TypeError, match="Pass one of their type"):
        index(X, labels, noise_label=noise_label)


def test_noise_label_applies_to_every_index(backend):
    points, is_kept = np.float32(X), NOISY >= 0
    expected = xm.evaluate_internal(points[is_kept], NOISY[is_kept], INTERNAL_INDICES)
    expected[dbcv.__name__] *= is_kept.mean()  # its noise counts, with a validity of 0
    silhouettes = np.full(len(X), np.nan)
    silhouettes[is_kept] = expected["silhouette_samples"]
    actual = xm.evaluate_internal(backend(points), backend(NOISY), INTERNAL_INDICES, noise_label=-1)
    assert_same_scores(
        backend, actual, expected | {"silhouette_samples": silhouettes}, rtol=1e-6, atol=1e-6
    )


def test_noise_is_dropped_only_when_named():
    is_kept = NOISY >= 0
    expected = pytest.approx(xm.silhouette_score(X[is_kept], NOISY[is_kept]))
    assert xm.silhouette_score(X, NOISY) == xm.silhouette_score(X, Y, noise_label=-1) != expected


@pytest.mark.parametrize(
    ("features", "metric"),
    [
        (np.where(NOISY[:, None] >= 0, X, np.nan), "euclidean"),
        (scipy.sparse.coo_array(X), "euclidean"),
        (squareform(pdist(X)), "precomputed"),
    ],
)
def test_noise_is_dropped_from_any_kind_of_features(features, metric):
    expected = pytest.approx(xm.silhouette_score(X[NOISY >= 0], NOISY[NOISY >= 0]))
    assert xm.silhouette_score(features, NOISY, metric=metric, noise_label=-1) == expected


def test_labels_that_are_all_noise_raise():
    with pytest.raises(ValueError, match="Every sample has noise_label=-1"):
        xm.silhouette_score(X, Y * 0 - 1, noise_label=-1)


@pytest.mark.parametrize("metric", ["cosine", "cityblock", "sqeuclidean"])
def test_metric_applies_to_every_distance_based_index(backend, metric):
    X, y = make_blobs(600, 4, 3, np.float32)
    expected = compute_reference_indices(X, y, metric) | {"CH": xm.calinski_harabasz_score(X, y)}
    actual = xm.evaluate_internal(backend(X), backend(y), list(expected), metric=metric)
    name = "silhouette_samples"
    backend.assert_close(actual.pop(name), expected.pop(name), rtol=0, atol=1e-6)
    assert_same_scores(backend, actual, expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (X, {"names": ["SI", "dbcv"], "metric": "chebyshev"}, "metric must be one of"),
        (X, {"names": "dunn", "metric": "cosine", "use_modified": True}, "is Euclidean"),
        (X * (Y > 0)[:, None], {"names": "dunn", "metric": "cosine"}, "rows of zeros"),
        (pdist(X), {"names": "SI"}, "pass metric='precomputed'"),
    ],
)
def test_errors_name_the_remedy(features, options, message):
    with pytest.raises(ValueError, match=message):
        xm.evaluate_internal(features, Y, **options)


@pytest.mark.parametrize("labels", [[0, 0, 1, np.nan], ["a", "a", "b", None]])
def test_the_error_for_missing_labels_suggests_noise_label(labels):
    with pytest.raises(ValueError, match=r"missing values.*noise_label"):
        xm.silhouette_score(POINTS, labels)


@pytest.mark.parametrize(
    ("labels", "size"), [(np.arange(1000) >= 998, 20), (np.arange(1000) // 2, 3)]
)
def test_a_sample_without_a_silhouette_raises(labels, size):
    points = np.c_[100.0 * (np.arange(1000) >= 998)]
    with pytest.raises(ValueError, match=f"sample_size={size} drew"):
        xm.silhouette_score(points, labels, sample_size=size, random_state=0)


def test_a_sample_of_a_single_cluster_gives_the_fallback():
    assert xm.silhouette_score(X, Y * 0, sample_size=20) == -1


@pytest.mark.parametrize("is_chunked", [False, True])
def test_xarray_features_score_as_numpy(is_chunked):
    features = xarray.DataArray(X, dims=["cell", "gene"])
    features = features.chunk(cell=7) if is_chunked else features
    assert xm.evaluate_internal(features, Y) == pytest.approx(xm.evaluate_internal(X, Y))


def test_working_memory_and_tensor_labels_change_no_score():
    expected = xm.evaluate_internal(X, Y)
    assert xm.silhouette_score(X, Y, working_memory=16) == expected["silhouette_score"]
    assert xm.evaluate_internal(X, torch.tensor(Y)) == expected


@pytest.mark.parametrize("name", ["torch", "torch-device"])
def test_tensor_features_with_numpy_labels_give_tensors(select_backend, name):
    expected = xm.evaluate_internal(X, Y)
    actual = xm.evaluate_internal(select_backend(name)(X), Y)
    assert all(map(torch.is_tensor, actual.values()))
    assert {key: float(value) for key, value in actual.items()} == pytest.approx(expected)


def compute_exact_det_ratio(X, y):
    def compute_scatter(rows):
        centered = rows - rows.sum(0) / len(rows)
        return centered.T @ centered

    def compute_determinant(matrix):
        return sum(
            matrix[0, i]
            * (matrix[1, i - 2] * matrix[2, i - 1] - matrix[1, i - 1] * matrix[2, i - 2])
            for i in range(3)
        )

    X = np.vectorize(Fraction)(X.astype(float))
    within = sum(compute_scatter(X[y == label]) for label in np.unique(y))
    return float(compute_determinant(compute_scatter(X)) / compute_determinant(within))


@pytest.mark.parametrize(("outlier_scale", "row"), [(1e5, 0), (1e9, 0), (1e9, -1)])
def test_a_distant_outlier_does_not_make_the_scatter_singular(backend, outlier_scale, row):
    X, y = make_blobs(300, 3, 3, np.float32)
    X[row] = outlier_scale
    backend.assert_close(
        xm.det_ratio_index(backend(X), backend(y)), compute_exact_det_ratio(X, y), rtol=1e-6
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("outlier_scale", [1, 1e9])
def test_dependent_features_are_still_singular(dtype, outlier_scale):
    points = X.copy()
    points[0] *= outlier_scale
    points[:, 2] = 0.3 * points[:, 0] - points[:, 1]
    assert xm.det_ratio_index(points.astype(dtype), Y) == -1e10


# Splitting a cluster always improves these, so they cannot choose the number of clusters.
MONOTONE_INDICES = {"SSEI", "MSEI", "BHI", "RSI", "KDI"}


@pytest.mark.parametrize("name", SCALAR_INDICES)
def test_no_degenerate_clustering_scores_best(name):
    score, index = SCORES[name], getattr(xm, name)
    sign = 1 if score.best == "max" else -1
    best = score.high if score.best == "max" else score.low
    X, y = make_blobs(60, 2, 3, spread=0.3)
    degenerate = [y * 0] if score.code in MONOTONE_INDICES else [y * 0, np.arange(60)]
    for labels in degenerate:
        assert index(X, labels) != best
        assert sign * index(X, labels) < sign * index(X, y)


@pytest.mark.parametrize("name", ["SI", "SSI"])
def test_singletons_never_rank_first_by_silhouette(backend, name):
    points = backend(np.c_[[0.0, 1, 4, 5, 20]])
    candidates = {"singletons": np.arange(5), "real": np.array([0, 1, 1, 0, 1])}
    report = xm.compare(candidates, [name], X=points)
    assert np.isnan(report[name][0])
    assert report[name][1] < 0
    assert report.best(name) == "real"


@pytest.mark.parametrize("name", ["SI", "SSI"])
@pytest.mark.parametrize(("options", "expected"), [({}, 0), ({"finite_value": -1}, -1)])
def test_the_silhouette_of_singletons_is_the_fallback(backend, name, options, expected):
    points = backend(np.c_[[0.0, 1, 4, 5, 20]])
    scores = xm.evaluate_internal(points, np.arange(5), name, **options)
    backend.assert_close(scores[name], expected)


def test_finite_value_replaces_the_silhouettes_of_a_group_of_singletons():
    values = xm.silhouette_samples(
        [[0], [1], [5], [0], [1]], [0, 0, 1, 0, 1], groups=[0, 0, 0, 1, 1], finite_value=np.nan
    )
    np.testing.assert_allclose(values, [0.8, 0.75, 0, np.nan, np.nan])


def test_one_cluster_scores_below_a_negative_dbcv():
    assert dbcv(X, Y * 0) == -1 < dbcv(X, np.arange(60) % 2) < 0


@pytest.mark.parametrize("name", ["numpy", "numpy-portable", "triton"])
def test_dbcv_stays_accurate_with_distant_outliers(select_backend, name):
    backend, (X, y) = select_backend(name), make_blobs(45, 5, 3, seed=17)
    X[:4] += 4e11 * np.eye(5)[:4]
    # From Kruskal's algorithm on all mutual reachabilities, in extended precision.
    backend.assert_close(dbcv(backend(X), backend(y)), 0.6965494093510244)
