"""Silhouettes by scikit-learn's other metrics, and of sparse matrices."""

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn import metrics
from sklearn.metrics.pairwise import _VALID_METRICS, nan_euclidean_distances
from sklearn.neighbors import kneighbors_graph
from support.helpers import bind_implementations, make_blobs

import xmetrics as xm
from xmetrics._backends import HOST
from xmetrics._kernels.features.sparse_distances import compute_expanded_squares


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9)


@pytest.mark.filterwarnings("ignore:Data was converted", "ignore::DeprecationWarning")
@pytest.mark.parametrize("metric", sorted(set(_VALID_METRICS) - {"wminkowski"}))  # gone from SciPy
def test_every_scikit_learn_metric_gives_its_silhouettes(metric):
    X, y = make_blobs(600, 2 if metric == "haversine" else 12, 3)
    X = np.maximum(X, 0) / 4
    X[:, 0] += 0.1
    assert_close(
        xm.silhouette_samples(X, y, metric=metric), metrics.silhouette_samples(X, y, metric=metric)
    )


@pytest.mark.parametrize("options", [{}, {"missing_values": -1, "squared": True}])
def test_nan_euclidean_matches_scikit_learn(options):
    X, y = make_blobs(60, 5, 3)
    X[np.arange(0, 60, 2), np.arange(30) % 5] = options.get("missing_values", np.nan)
    distances = nan_euclidean_distances(X, **options)
    expected = metrics.silhouette_samples(distances, y, metric="precomputed")
    assert_close(xm.silhouette_samples(X, y, metric="nan_euclidean", **options), expected)


def test_nan_euclidean_raises_if_two_points_share_no_feature():
    with pytest.raises(ValueError, match="gives NaN"):
        xm.silhouette_score([[0, np.nan], [np.nan, 1], [1, 1]], [0, 0, 1], metric="nan_euclidean")


def test_haversine_requires_two_features():
    with pytest.raises(ValueError, match="latitude and a longitude"):
        xm.silhouette_score(*make_blobs(9, 3, 2), metric="haversine")


@pytest.mark.parametrize("container", [scipy.sparse.csr_array, scipy.sparse.csc_matrix])
@pytest.mark.parametrize("metric", ["haversine", lambda a, b: np.log1p(abs(a - b).sum())])
def test_other_metrics_accept_sparse_features(container, metric):
    X, y = make_blobs(16, 2, 3)
    X = container(np.maximum(X, 0))
    assert_close(
        xm.silhouette_samples(X, y, metric=metric), metrics.silhouette_samples(X, y, metric=metric)
    )


@pytest.mark.parametrize("case", ["large column", "with zero rows", "parallel", "tiny rows"])
def test_sparse_cosine_matches_dense(case):
    rng = np.random.default_rng(0)
    X, y = rng.random((300, 20)) * (rng.random((300, 20)) < 0.3), rng.integers(0, 4, 300)
    X[:, 0] = 1e7 * (1 + rng.random(300))
    if case == "with zero rows":
        X[np.flatnonzero(y == 0)[:3]], y[-1], X[-1] = 0, 4, 0
    if case == "parallel":
        X = X[y // 2] * rng.random((300, 1))
    if case == "tiny rows":
        X[::2] *= 1e-200
    actual = xm.silhouette_samples(scipy.sparse.csr_array(X), y, metric="cosine")
    np.testing.assert_allclose(actual, xm.silhouette_samples(X, y, metric="cosine"), atol=1e-8)


def make_blobs_with_duplicates():
    X, y = make_blobs(40, 3, 2)
    X[[5, 9]], X[0] = X[30], X[1]
    return X, y


def test_absent_distances_between_equal_points_are_zero():
    X, y = make_blobs_with_duplicates()
    actual = xm.silhouette_samples(scipy.sparse.csr_array(cdist(X, X)), y, metric="precomputed")
    assert_close(actual, xm.silhouette_samples(X, y))


@pytest.mark.parametrize("neighbour_count", [5, 38])
def test_absent_distances_between_distinct_points_raise(neighbour_count):
    X, y = make_blobs_with_duplicates()
    graph = kneighbors_graph(X, neighbour_count, mode="distance")
    with pytest.raises(ValueError, match="neighbour graph"):
        xm.silhouette_score(graph, y, metric="precomputed")


@pytest.mark.parametrize("compute_squares", bind_implementations(compute_expanded_squares))
def test_expanded_sparse_squares_match_scipy(compute_squares):
    a, b = (
        scipy.sparse.random_array((n, 60), density=0.05, format="csr", random_state=n)
        for n in (50, 70)
    )
    arguments = a, b, (a**2).sum(1), (b**2).sum(1), HOST
    expected = cdist(a.toarray(), b.toarray(), "sqeuclidean")
    np.testing.assert_allclose(compute_squares(*arguments), expected, atol=1e-14)
