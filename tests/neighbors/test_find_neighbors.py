"""`find_neighbors` against a stable sort of the full float64 distance matrix."""

import json
import tracemalloc
from fractions import Fraction

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist
from support.backends import to_numpy
from support.helpers import DATA, make_blobs
from support.neighbor_search import (
    HARD_CASES,
    assert_same_neighbors,
    compute_distance_matrix,
    make_hard_points,
    search_by_sorting,
    sort_distances,
)

import xmetrics as xm

METRICS = ["euclidean", "sqeuclidean", "manhattan", "cosine"]
POINTS = make_blobs(60, 5, 3, np.float32)[0]
DISTANCES = compute_distance_matrix(POINTS, None, "euclidean")


def assert_exact_search(backend, X, n_neighbors, metric="euclidean", queries=None):
    converted = None if queries is None else backend(queries)
    actual = xm.find_neighbors(backend(X), n_neighbors, metric, converted)
    assert_same_neighbors(backend, actual, search_by_sorting(X, n_neighbors, metric, queries))


@pytest.fixture(params=["numpy", "numpy-portable", "torch-device"])
def float64_backend(request, select_backend):
    return select_backend(request.param)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("has_queries", [False, True])
def test_neighbors_match_the_definition(backend, metric, has_queries):
    assert_exact_search(backend, POINTS[:50], 6, metric, POINTS[45:] if has_queries else None)


def test_neighbors_match_the_values_of_scikit_learn(float64_backend):
    i, j = np.arange(120), np.arange(6)
    labels, batches = (i * i + i // 7) % 11 % 4, (i + i // 5) % 7 % 3
    labels[-3:] = 4, 4, 5
    X = np.sin(np.outer((i + 1) ** 1.5, np.sqrt(j + 2)) + 243)
    X += 0.6 * np.cos(1.3 * np.outer(labels, j + 1)) + 0.5 * np.sin(np.outer(batches, j + 2))
    expected = json.loads((DATA / "nearest_neighbors.json").read_text())
    actual = xm.find_neighbors(float64_backend(X), 5)
    assert_same_neighbors(float64_backend, actual, (expected["indices"], expected["distances"]))


def test_results_have_the_library_and_widest_dtypes_of_the_input(backend):
    X = backend(POINTS)
    neighbors = xm.find_neighbors(X, 2)
    assert isinstance(neighbors, xm.Neighbors)
    assert all(type(field) is type(X) and field.device == X.device for field in neighbors)
    expected = ["int64", "float64"] if backend.returns_float64 else ["int32", "float32"]
    assert [to_numpy(field).dtype.name for field in neighbors] == expected


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("case", HARD_CASES)
def test_hard_points_are_ranked_exactly(float64_backend, case, metric):
    assert_exact_search(float64_backend, make_hard_points(case, 150), 7, metric)


@pytest.mark.parametrize(("n_neighbors", "queries"), [(1, None), (59, None), (60, POINTS[:1])])
def test_any_neighbor_count_up_to_the_available_points_works(backend, n_neighbors, queries):
    assert_exact_search(backend, POINTS, n_neighbors, queries=queries)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.int64, np.float16])
def test_narrow_and_integer_features_do_not_overflow_or_round(backend, dtype):
    if dtype is np.float16 and backend.name.startswith("strict"):
        pytest.skip("the array API standard has no float16")
    high = {bool: 2, np.uint8: 256, np.float16: 60_000}.get(dtype, 2**31)
    assert_exact_search(
        backend, np.random.default_rng(0).integers(0, high, (40, 6)).astype(dtype), 4
    )


@pytest.mark.parametrize("name", ["torch", "torch-device"])
def test_bfloat16_features_with_gradients_work(select_backend, name):
    backend, X = select_backend(name), torch.from_numpy(POINTS).bfloat16().requires_grad_()
    expected = search_by_sorting(X.detach().double().numpy(), 4)
    assert_same_neighbors(backend, xm.find_neighbors(X, 4), expected)


def test_queries_keep_a_wider_dtype_than_the_references(float64_backend):
    assert_exact_search(float64_backend, POINTS, 3, queries=POINTS.astype(float) + 1e-9)


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**-150, 2.0**150, 2.0**1000])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_extreme_scales_change_only_the_unit(float64_backend, metric, scale):
    indices, distances = search_by_sorting(POINTS, 4, metric)
    actual = xm.find_neighbors(float64_backend(POINTS.astype(float) * scale), 4, metric)
    unit = 1 if metric == "cosine" else scale
    assert_same_neighbors(float64_backend, actual, (indices, distances * unit))


def test_equal_cosines_of_integer_features_are_in_order_of_index(float64_backend):
    X = np.random.default_rng(0).integers(1, 5, (80, 3))
    products = (X @ X.T).tolist()
    squared_cosines = [
        [Fraction(p * p, row[i] * products[j][j]) for j, p in enumerate(row)]
        for i, row in enumerate(products)
    ]
    expected = sort_distances(1 - np.sqrt(np.array(squared_cosines, float)), 20, True)
    assert_same_neighbors(
        float64_backend, xm.find_neighbors(float64_backend(X), 20, "cosine"), expected
    )


def test_small_angles_keep_their_digits(float64_backend):
    assert_exact_search(float64_backend, POINTS.astype(float) + 1e6, 5, "cosine")


@pytest.mark.parametrize("form", ["square", "condensed", "queries"])
def test_precomputed_distances_give_the_same_neighbors(backend, form):
    points = np.random.default_rng(0).integers(0, 4, (60, 3))
    square = compute_distance_matrix(points, None, "manhattan")
    X = pdist(points, "cityblock") if form == "condensed" else square
    queries = backend(square[:9]) if form == "queries" else None
    actual = xm.find_neighbors(backend(X), 5, "precomputed", queries)
    expected = sort_distances(square if queries is None else square[:9], 5, queries is None)
    assert_same_neighbors(backend, actual, expected)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda x: x.astype(">f8"),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        pd.DataFrame,
        csr_array,
        lambda x: da.from_array(x, (25, 2)),
    ],
    ids=["list", "fortran", "big-endian", "strided", "pandas", "sparse", "dask"],
)
def test_containers_and_layouts_give_the_same_neighbors(select_backend, convert):
    actual = xm.find_neighbors(convert(POINTS), np.int64(4), "l1", convert(POINTS[:7]))
    expected = search_by_sorting(POINTS, 4, "manhattan", POINTS[:7])
    assert_same_neighbors(select_backend("numpy"), actual, expected)


def test_memory_is_far_below_that_of_the_distance_matrix():
    n = 6000
    X = make_blobs(n, 4, 3, np.float32)[0]
    xm.find_neighbors(POINTS, 3)  # compiles the kernels
    tracemalloc.start()
    xm.find_neighbors(X, 3)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < n * n


def test_a_search_under_torch_compile_runs_eagerly(select_backend):
    search = torch.compile(lambda X: xm.find_neighbors(2 * X, 3), backend="eager")
    expected = search_by_sorting(2 * POINTS, 3)
    assert_same_neighbors(select_backend("torch"), search(torch.from_numpy(POINTS)), expected)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("argument", ["X", "queries"])
def test_non_finite_features_raise(backend, argument, value):
    arrays = {"X": POINTS.copy(), "queries": POINTS.copy()}
    arrays[argument][7, 2] = value
    with pytest.raises(ValueError, match=f"^{argument} has NaN or infinite"):
        xm.find_neighbors(n_neighbors=2, **{name: backend(x) for name, x in arrays.items()})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((POINTS, 0), "n_neighbors must be a positive integer"),
        ((POINTS, 2.0), "n_neighbors must be a positive integer"),
        ((POINTS, True), "n_neighbors must be a positive integer"),
        ((POINTS, 60), "only 59 other point"),
        ((POINTS, 61, "euclidean", POINTS), "only 60 point"),
        ((POINTS, 2, "chebyshev"), "metric must be one of"),
        ((POINTS[:, 0], 2), r"pass X\[:, None\]"),
        ((POINTS[:, :0], 2), "at least one of each"),
        ((POINTS, 2, "euclidean", POINTS[0]), r"pass queries\[None, :\]"),
        ((POINTS, 2, "euclidean", POINTS[:, :3]), "queries has 3 columns, but X has 5"),
        ((POINTS, 2, "cosine", np.zeros((1, 5))), "queries has rows of zeros"),
        ((POINTS, 2, "precomputed"), "needs a square matrix"),
        ((-DISTANCES, 2, "precomputed"), "X has negative"),
        ((DISTANCES, 2, "precomputed", -DISTANCES[:3]), "queries has negative"),
        ((np.exp(-DISTANCES), 2, "precomputed"), "not similarities"),
        ((np.triu(DISTANCES), 2, "precomputed"), "lacks distances"),
        ((csr_array(DISTANCES), 2, "precomputed"), "X is sparse"),
        (
            (pd.DataFrame(POINTS), 2, "euclidean", pd.DataFrame(POINTS).iloc[:, ::-1]),
            "different order of columns",
        ),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        xm.find_neighbors(*arguments)


@pytest.mark.parametrize(
    ("X", "n_neighbors", "message"),
    [
        (np.zeros((100_000, 1)), 99_999, "Lower n_neighbors"),
        (csr_array((10_000, 10**7)), 3, "X is sparse"),
    ],
)
def test_oversized_searches_are_refused_before_allocating(X, n_neighbors, message):
    with pytest.raises(MemoryError, match=message):
        xm.find_neighbors(X, n_neighbors)
