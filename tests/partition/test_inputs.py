"""Sparse features, precomputed distances and Dask arrays give what dense features give."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
import scipy.sparse
from distributed import Client, LocalCluster
from scipy.spatial.distance import pdist, squareform
from support.helpers import (
    INTERNAL_INDICES,
    assert_same_scores,
    compute_reference_indices,
    make_blobs,
)
from support.overrides import limit_dask_gathering

import xmetrics as xm

dbcv = xm.density_based_clustering_validation_index
PAIRWISE_INDICES = ["silhouette_samples", "silhouette_index", "dunn_index", "duda_hart_index"]
PAIRWISE_INDICES += ["c_index", "mcclain_rao_index", "gamma_index", "gplus_index", "tau_index"]
CENTROID_INDICES = [
    name for name in INTERNAL_INDICES if name not in (*PAIRWISE_INDICES, dbcv.__name__)
]

X, Y = make_blobs(90, 4, 3)
ROW_INDEX = np.arange(90)
X_WITH_ZEROS = X * (np.random.default_rng(0).random(X.shape) < 0.6)
OPTIONS = [
    {},
    {"sample_weight": ROW_INDEX % 4},
    {"mask": ROW_INDEX % 7 > 0, "groups": ROW_INDEX // 50},
]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(
    "points", [X_WITH_ZEROS, X_WITH_ZEROS + np.eye(4)[0] * 1e9, np.int8(X_WITH_ZEROS * 12)]
)
def test_sparse_features_score_as_dense(select_backend, points, options):
    names = [*CENTROID_INDICES, *PAIRWISE_INDICES]
    expected = xm.evaluate_internal(points, Y, names, **options)
    actual = xm.evaluate_internal(scipy.sparse.csc_matrix(points), Y, names, **options)
    assert_same_scores(select_backend("numpy"), actual, expected)


def test_duplicate_sparse_entries_are_summed_without_changing_the_input():
    duplicated = scipy.sparse.csr_array(([1.0, 1, 3, 4, 5, 9], [0] * 6, [0, 2, 3, 5, 6]), (4, 1))
    assert xm.sum_squared_error_index(duplicated, [0, 0, 1, 1]) == 0.5
    assert duplicated.nnz == 6


def test_sparse_features_are_never_dense():
    n, d = 20_000, 50_000  # 8 GB if dense
    matrix = scipy.sparse.csr_array((np.ones(n), np.arange(n), np.arange(n + 1)), (n, d))
    tracemalloc.start()
    actual = xm.evaluate_internal(matrix, np.arange(n) % 2, ["SSEI", "DBI", "SSI"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    a, b = np.sqrt(1 - 2 / n), np.sqrt(1 + 2 / n)
    assert actual == pytest.approx({"SSEI": n - 2, "DBI": a * n**0.5, "SSI": 1 - a / b})
    assert peak < 50e6


@pytest.mark.parametrize("metric", ["chebyshev", "correlation", lambda a, b: abs(a - b).max()])
def test_any_metric_applies_to_dunn_and_duda_hart(select_backend, metric):
    expected = compute_reference_indices(X, Y, metric)
    assert_same_scores(
        select_backend("numpy"), xm.evaluate_internal(X, Y, expected, metric=metric), expected
    )
    cubic = xm.dunn_index(pdist(X, "minkowski", p=3), Y, metric="precomputed")
    assert xm.dunn_index(X, Y, metric="minkowski", p=3) == pytest.approx(cubic)


@pytest.mark.parametrize("options", [{}, {"mask": ROW_INDEX % 7 > 0, "noise_label": -1}])
@pytest.mark.parametrize("convert", [np.asarray, squareform])
def test_precomputed_distances_score_as_features(backend, convert, options):
    names, labels = [*PAIRWISE_INDICES, "dbcv"], np.where(ROW_INDEX % 13 == 0, -1, Y)
    distances = backend(convert(pdist(X)))
    actual = xm.evaluate_internal(
        distances, backend(labels), names, metric="precomputed", n_features=4, **options
    )
    expected = xm.evaluate_internal(X, labels, names, **options)
    assert_same_scores(backend, actual, expected, atol=1e-12 if backend.supports_64_bit else 1e-6)


@pytest.mark.parametrize("options", [{}, {"sample_size": 99, "random_state": 0}])
@pytest.mark.parametrize("name", ["numpy", "numpy-portable"])
@pytest.mark.parametrize("dtype", [np.float16, np.int32])
def test_condensed_distances_score_as_the_square_matrix(select_backend, name, dtype, options):
    backend, (X, y) = select_backend(name), make_blobs(900, 2, 3)
    condensed = (9 * pdist(X)).astype(dtype)
    options = options | {"metric": "precomputed", "multi_output": True}
    expected = xm.silhouette_score(squareform(condensed), y, **options)
    backend.assert_close(xm.silhouette_score(condensed, y, **options), expected)
    assert xm.dunn_index([3.0], [0, 1], metric="precomputed") == 0


def test_precomputed_dbcv_works_on_the_triton_backend(select_backend):
    backend = select_backend("triton")
    actual = dbcv(backend(pdist(X)), backend(Y), metric="precomputed", n_features=4)
    backend.assert_close(actual, dbcv(X, Y))


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (pdist(X), {"names": "dbcv"}, "needs n_features"),
        (-pdist(X), {"names": "dbcv", "n_features": 4}, "negative"),
        (pdist(X) * np.nan, {"names": "dunn"}, "NaN distances"),
        (pdist(X)[1:], {"names": "SI"}, "have length 4005"),
        (pdist(X[1:]), {"names": "SI"}, "have length 4005"),
        (X, {"names": "dbcv", "n_features": 5, "metric": "euclidean"}, "X has 4"),
        (scipy.sparse.csr_array(X * Y[:, None]), {"names": "dunn", "metric": "cosine"}, "zeros"),
    ],
)
def test_invalid_distances_raise(features, options, message):
    with pytest.raises(ValueError, match=message):
        xm.evaluate_internal(features, Y, **{"metric": "precomputed", **options})


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("metric", ["cosine", "sqeuclidean"])
def test_linear_indices_gather_no_dask_features(select_backend, monkeypatch, metric, options):
    limit_dask_gathering(monkeypatch, X[:3].nbytes)
    names = [*CENTROID_INDICES, "silhouette_samples", "SI", "DHI"]
    lazy = da.from_array(X, ((40, 0, 7, 43), 3)), da.from_array(Y, 25)
    actual = xm.evaluate_internal(*lazy, names, metric=metric, **options)
    assert_same_scores(
        select_backend("numpy"), actual, xm.evaluate_internal(X, Y, names, metric=metric, **options)
    )


def to_dask(features):
    return da.from_array(features, (8, -1))


def test_dependent_dask_features_are_singular():
    assert xm.det_ratio_index(to_dask(np.c_[X, X[:, 0] - X[:, 1]]), Y) == -1e10


@pytest.mark.parametrize(
    "features",
    [
        pytest.param(to_dask(X_WITH_ZEROS * 1e200), id="huge values"),
        pytest.param(to_dask(X_WITH_ZEROS).map_blocks(scipy.sparse.csr_array), id="sparse blocks"),
        pytest.param(to_dask(X_WITH_ZEROS)[da.ones(90, dtype=bool, chunks=8)], id="unknown chunks"),
    ],
)
def test_unusual_dask_features_score_as_numpy(features):
    expected = pytest.approx(xm.evaluate_internal(X_WITH_ZEROS, Y, ["CH", "DB", "SSI"]))
    assert xm.evaluate_internal(features, Y, ["CH", "DB", "SSI"]) == expected


def test_invalid_dask_features_raise():
    with pytest.raises(ValueError, match="X has NaN"):
        xm.calinski_harabasz_score(to_dask(np.where(ROW_INDEX[:, None] == 9, np.nan, X)), Y)
    with pytest.raises(TypeError, match="to_dask_array"):
        xm.calinski_harabasz_score(dd.from_dask_array(to_dask(X)), Y)
    shuffled = dd.from_dask_array(to_dask(X), list("abcd")).shuffle("a", shuffle_method="disk")
    with pytest.raises(ValueError, match="comes from a shuffle"):
        xm.calinski_harabasz_score(shuffled.to_dask_array(), Y)


def test_quadratic_indices_gather_dask_input_that_fits():
    lazy, names = da.from_array(X, (20, 4)), ["SI", "dunn", "dbcv"]
    assert xm.evaluate_internal(lazy, Y, names) == pytest.approx(xm.evaluate_internal(X, Y, names))
    score = xm.silhouette_score(da.from_array(squareform(pdist(X)), 30), Y, metric="precomputed")
    assert score == pytest.approx(xm.silhouette_score(X, Y))


@pytest.mark.parametrize(
    ("name", "options"), [("SI", {}), ("dunn", {}), ("dbcv", {}), ("SI", {"metric": "chebyshev"})]
)
def test_quadratic_indices_raise_if_dask_features_do_not_fit(monkeypatch, name, options):
    limit_dask_gathering(monkeypatch, X[:30].nbytes)
    with pytest.raises(MemoryError, match="sample_size"):
        xm.evaluate_internal(da.from_array(X, (20, 4)), Y, name, **options)


def test_sample_size_gathers_only_the_sampled_dask_rows(monkeypatch):
    limit_dask_gathering(monkeypatch, X[:30].nbytes)
    options = {"sample_size": 30, "random_state": 0}
    score = xm.silhouette_score(da.from_array(X, (20, 4)), Y, **options)
    assert score == pytest.approx(xm.silhouette_score(X, Y, **options))


@pytest.mark.slow
def test_features_may_exceed_the_memory_of_a_worker():
    distinct_points, labels = make_blobs(8, 512, 2)
    copy_count, n_blocks, memory_limit = 500, 26, 400e6
    lazy = da.from_array(np.tile(distinct_points, (n_blocks, 1)), (8, -1))
    lazy = lazy.map_blocks(
        np.repeat, copy_count, 0, chunks=(8 * copy_count, 512), meta=distinct_points
    )
    assert lazy.nbytes > memory_limit
    options = {"names": ["CH", "SI"], "metric": "cosine"}
    settings = {"n_workers": 1, "threads_per_worker": 1, "memory_limit": memory_limit}
    with (
        LocalCluster(host="127.0.0.1", dashboard_address=None, **settings) as cluster,
        Client(cluster),
    ):
        tracemalloc.start()
        actual = xm.evaluate_internal(lazy, np.tile(labels.repeat(copy_count), n_blocks), **options)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        # What the other linear indices send must be serialisable too.
        ill_conditioned, other_names = (
            np.c_[X, X[:, 0] - X[:, 1]] * 1e100,
            ["DB", "SSI", "DRI", "DHI"],
        )
        other_options = {"metric": "sqeuclidean", "sample_weight": ROW_INDEX % 3}
        remote = xm.evaluate_internal(
            da.from_array(ill_conditioned, 50), Y, other_names, **other_options
        )
    assert remote == pytest.approx(
        xm.evaluate_internal(ill_conditioned, Y, other_names, **other_options)
    )
    expected = xm.evaluate_internal(
        distinct_points, labels, sample_weight=copy_count * n_blocks, **options
    )
    assert actual == pytest.approx(expected)
    assert peak < lazy.nbytes / 10


def test_the_error_for_swapped_arguments_gives_their_order():
    with pytest.raises(ValueError, match="The features come first"):
        xm.silhouette_score(np.array([0, 0, 1, 1]), np.full((4, 2), 0.5))
