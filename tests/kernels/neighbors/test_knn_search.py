"""Each implementation of the neighbour search, on inputs of several tiles and blocks."""

import numpy as np
import pytest
from support.backends import to_numpy
from support.helpers import call_tuned, make_blobs
from support.neighbor_search import (
    HARD_CASES,
    assert_same_neighbors,
    compute_distance_matrix,
    make_hard_points,
    search_by_sorting,
)

from xmetrics._backends import HOST, get_array_backend
from xmetrics._kernels.neighbors import knn_search, tile_search
from xmetrics._kernels.neighbors.knn_search import (
    iterate_neighbor_blocks,
    search_neighbors,
    search_query_block,
)
from xmetrics._kernels.neighbors.numba import knn_search as numba_search
from xmetrics._kernels.neighbors.triton import knn_search as triton_search


@pytest.fixture(autouse=True)
def use_small_tiles(monkeypatch):
    def get_tile_shape(n_references, n_neighbors, _):
        return 70, min(max(90, n_neighbors + 1), n_references)

    for module in (tile_search, knn_search, triton_search):
        monkeypatch.setattr(module, "get_tile_shape", get_tile_shape)
    monkeypatch.setattr(numba_search, "TILE_SIZE", 70)
    monkeypatch.setattr(triton_search, "MIN_PROGRAM_COUNT", 1)


def assert_exact_block(backend, X, n_neighbors, metric, rows=slice(None), queries=None):
    """Check the implementation of `backend` on the `rows` of `X`, or on `queries`."""
    references = backend(np.ascontiguousarray(X))
    kernel_backend, pair_counts = get_array_backend(references) or HOST, []
    first_own_index = (rows.start or 0) if queries is None else None
    points = references[rows, :] if queries is None else backend(queries)
    arguments = references, points, first_own_index, n_neighbors, metric, pair_counts.append
    if backend.name == "numpy-portable":
        actual = search_query_block(*arguments, kernel_backend)
    else:
        actual = call_tuned(search_query_block, *arguments, kernel_backend)
    expected = [field[rows] for field in search_by_sorting(X, n_neighbors, metric, queries)]
    assert_same_neighbors(backend, actual, expected)
    assert sum(pair_counts) == points.shape[0] * len(X)


@pytest.mark.parametrize("name", ["numpy", "numpy-portable"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("case", HARD_CASES)
def test_host_searches_rank_hard_points_exactly(select_backend, name, metric, case):
    assert_exact_block(select_backend(name), make_hard_points(case, 520), 5, metric)


@pytest.mark.parametrize("name", ["numpy", "numpy-portable"])
@pytest.mark.parametrize("metric", ["sqeuclidean", "manhattan", "cosine"])
@pytest.mark.parametrize(
    ("n_neighbors", "n_features", "mode"),
    [(1, 2, "all"), (299, 3, "all"), (80, 40, "all"), (4, 2, "rows"), (9, 3, "queries")],
)
def test_host_searches_span_tiles(select_backend, name, metric, n_neighbors, n_features, mode):
    points = make_blobs(450, n_features, 4, np.float32)[0]
    rows = slice(100, 260) if mode == "rows" else slice(None)
    queries = points[290:] if mode == "queries" else None
    assert_exact_block(select_backend(name), points[:300], n_neighbors, metric, rows, queries)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("needs_float64", [False, True])
@pytest.mark.parametrize("spread", [1e-3, 1e-7])
def test_numba_is_exact_in_either_precision(
    select_backend, monkeypatch, metric, needs_float64, spread
):
    monkeypatch.setattr(numba_search, "_needs_float64", lambda *_: needs_float64)
    assert_exact_block(select_backend("numpy"), make_blobs(300, 6, 2, spread=spread)[0], 5, metric)


@pytest.mark.parametrize(("spread", "expected"), [(1, np.float32), (1e-4, np.float64)])
def test_numba_takes_float64_only_for_tight_clusters(select_backend, monkeypatch, spread, expected):
    dtypes, make_search = [], numba_search.TileSearch

    def record_dtype(queries, *arguments):
        dtypes.append(queries.augmented.dtype)
        return make_search(queries, *arguments)

    monkeypatch.setattr(numba_search, "TileSearch", record_dtype)
    X = make_blobs(300, 6, 3, spread=spread)[0]
    assert_exact_block(select_backend("numpy"), X, 5, "euclidean")
    assert dtypes == [expected]


def test_numba_skips_tiles_beyond_the_limits(select_backend, monkeypatch):
    calls, collect = [], numba_search.collect_candidates
    monkeypatch.setattr(
        numba_search, "collect_candidates", lambda *arguments: calls.append(collect(*arguments))
    )
    X = np.random.default_rng(0).random((16 * 70, 1))
    assert_exact_block(select_backend("numpy"), X, 3, "euclidean")
    assert len(calls) <= 2 * 16


@pytest.mark.parametrize("case", HARD_CASES)
def test_triton_ranks_hard_points_exactly(select_backend, case):
    assert_exact_block(
        select_backend("triton"), make_hard_points(case, 200), 5, "euclidean", slice(90)
    )


@pytest.mark.parametrize(
    ("name", "metric", "n_neighbors", "n_features", "mode"),
    [
        ("triton", "euclidean", 20, 130, "all"),
        ("triton", "cosine", 4, 20, "rows"),
        ("triton", "sqeuclidean", 3, 2, "queries"),
        ("triton", "euclidean", 199, 3, "rows"),
        ("cupy-triton", "cosine", 4, 5, "rows"),
    ],
)
def test_triton_needs_no_portable_search_for_ordinary_points(
    select_backend, monkeypatch, name, metric, n_neighbors, n_features, mode
):
    monkeypatch.setattr(triton_search, "search_tiles", None)
    monkeypatch.setattr(triton_search, "PAIRS_PER_LAUNCH", 1)
    points = make_blobs(230, n_features, 4, np.float32)[0] + 100
    rows = slice(150, 190) if mode == "rows" else slice(None)
    queries = points[190:] if mode == "queries" else None
    assert_exact_block(select_backend(name), points[:200], n_neighbors, metric, rows, queries)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
@pytest.mark.parametrize("query_rows", [None, slice(35, 140)])
def test_blocks_are_bounded_and_cover_the_queries(backend, monkeypatch, metric, query_rows):
    monkeypatch.setattr(knn_search, "ITERATOR_BLOCK_NEIGHBORS", 6 * 80)
    points = make_hard_points("lattice", 150)
    X = compute_distance_matrix(points, None, "euclidean") if metric == "precomputed" else points
    X = backend(X)
    kernel_backend = get_array_backend(X) or HOST
    if kernel_backend.is_numpy_viewable or not kernel_backend.has_float64:
        X, kernel_backend = to_numpy(X), HOST
    expected, covered_rows = search_by_sorting(points, 6), []
    blocks = iterate_neighbor_blocks(
        X, None, 6, metric, False, kernel_backend, query_rows=query_rows
    )
    for rows, block in blocks:
        assert rows.stop - rows.start <= 80
        assert_same_neighbors(backend, block, [field[rows] for field in expected])
        covered_rows += range(150)[rows]
    assert covered_rows == list(range(150)[query_rows or slice(None)])


def test_an_empty_range_of_queries_gives_no_neighbors():
    arguments = np.eye(4), None, 2, "euclidean", False, HOST
    assert search_neighbors(*arguments, query_rows=slice(3, 3)).indices.shape == (0, 2)
    assert list(iterate_neighbor_blocks(*arguments, query_rows=slice(3, 3))) == []
