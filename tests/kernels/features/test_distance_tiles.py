"""The distance kernels against SciPy's float64 distances, and the work that they take."""

import numpy as np
import pytest
from support.backends import to_numpy
from support.helpers import compute_reference_indices, make_blobs
from support.probes import record_launches, record_tuned_calls
from triton.backends.compiler import GPUTarget

import xmetrics as xm
from xmetrics._backends import HOST, get_array_backend
from xmetrics._kernels.features import distance_tiles, pairwise_reduction
from xmetrics._kernels.features.numba import distance_tiles as numba_distance_tiles
from xmetrics._kernels.features.triton import pairwise_reduction as triton_pairwise_reduction
from xmetrics._primitives import scatter
from xmetrics._runtime import triton_launch


def make_sorted_points(X, y, convert):
    order, sizes = np.argsort(y, kind="stable"), np.bincount(y)
    arrays = map(convert, (X[order], y[order], sizes * 1.0))
    return pairwise_reduction.ClusterSortedPoints(
        *arrays, np.cumsum([0, *sizes]), float(np.ptp(X, axis=0).max())
    )


def set_compute_capability(monkeypatch, capability):
    monkeypatch.setattr(triton_launch, "query_target", lambda _: GPUTarget("cuda", capability, 32))


def record_arguments(module, name, monkeypatch):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a: calls.append(a) or function(*a))
    return calls


@pytest.mark.parametrize("capability", [86, 90])
@pytest.mark.parametrize(("d", "spread"), [(7, 4), (50, 1), (128, 0.01), (150, 1)])
def test_triton_needs_no_float64_on_ordinary_data(
    select_backend, monkeypatch, capability, d, spread
):
    device, (X, y) = select_backend("triton"), make_blobs(390, d, 3, np.float32, spread=spread)
    set_compute_capability(monkeypatch, capability)
    tuned_results = record_tuned_calls(pairwise_reduction.reduce_all_pairs, "triton", monkeypatch)
    recomputations = record_arguments(triton_pairwise_reduction, "recompute_rows", monkeypatch)
    expected = pairwise_reduction.compute_pair_sums(
        make_sorted_points(X.astype(float), y, np.asarray)._replace(extent=None),
        "euclidean",
        False,
        HOST,
    )
    points = make_sorted_points(X, y, device)
    actual = pairwise_reduction.compute_pair_sums(
        points, "euclidean", False, get_array_backend(points.x), with_extremes=True
    )
    np.testing.assert_allclose([to_numpy(sums) for sums in actual.sums], expected.sums, rtol=3e-7)
    lower_bound = to_numpy(actual.min_inter_distance).min()
    assert lower_bound <= expected.min_inter_distance.min() < 1.01 * lower_bound
    assert to_numpy(actual.max_intra_distance).max() >= expected.max_intra_distance.max()
    assert (len(tuned_results), recomputations) == (1, [])


@pytest.mark.parametrize("d", [20, 150])
def test_triton_recomputes_only_the_rows_with_duplicates(select_backend, monkeypatch, d):
    device, (X, y) = select_backend("triton"), make_blobs(200, d, 2, np.float32)
    X[1] = X[0]
    recomputations = record_arguments(triton_pairwise_reduction, "recompute_rows", monkeypatch)
    expected = compute_reference_indices(X, y)["silhouette_samples"]
    device.assert_close(xm.silhouette_samples(device(X), device(y)), expected, rtol=0, atol=1e-6)
    assert [len(index) for _, index, *_ in recomputations] == [2]


def test_triton_takes_few_operations(select_backend):
    points = make_sorted_points(*make_blobs(300, 20, 4, np.float32), select_backend("triton"))
    with record_launches() as operations:
        actual = pairwise_reduction.compute_pair_sums(
            points, "euclidean", False, get_array_backend(points.x)
        )
    assert "_sum_distances_kernel" in operations
    assert len([name for name in operations if "empty" not in name]) <= 5
    assert actual.min_inter_distance is None


def test_gpus_without_tensor_cores_use_the_portable_kernel(select_backend, monkeypatch):
    device, (X, y) = select_backend("triton"), make_blobs(200, 5, 2, np.float32)
    set_compute_capability(monkeypatch, 75)
    tuned_results = record_tuned_calls(pairwise_reduction.reduce_all_pairs, "triton", monkeypatch)
    device.assert_close(
        xm.dunn_index(device(X), device(y)), compute_reference_indices(X, y)["dunn"]
    )
    assert not tuned_results


@pytest.mark.parametrize("metric", ["manhattan", "euclidean"])
@pytest.mark.parametrize("d", [4096, 20_000])
def test_long_sums_of_equal_terms_stay_accurate(monkeypatch, metric, d):
    rng, y = np.random.default_rng(0), np.arange(520) % 2
    X = np.float32(0.1) * (rng.random((520, d)) < np.where(y, 0.5, 0.05)[:, None])
    # Both metrics follow from the number of features in which two points differ.
    ones = np.float32(X > 0)
    differing = np.float64(ones.sum(1)[:, None] + ones.sum(1) - 2 * ones @ ones.T)
    exact = differing if metric == "manhattan" else np.sqrt(differing)
    expected = xm.silhouette_samples(exact, y, metric="precomputed")
    tuned_results = record_tuned_calls(distance_tiles.reduce_tile, "numba", monkeypatch)
    actual = xm.silhouette_samples(X, y, metric=metric)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6)
    assert tuned_results


def make_degenerate_blobs(name):
    (X, y), rng = make_blobs(900, 96, 3), np.random.default_rng(1)
    if name == "far cells":
        X[[0, 1, 2, 3], [5, 6, 7, 8]] = 1e9
    if name == "one point":
        X[20:] = X[0]
    if name == "five points":
        X = X[rng.integers(0, 5, len(X))] + 1e-4 * rng.normal(size=X.shape)
    return X, y


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("backend_name", ["numpy", "numpy-portable"])
@pytest.mark.parametrize("name", ["far cells", "one point", "five points"])
def test_few_pairs_are_recomputed_individually(
    select_backend, monkeypatch, name, backend_name, dtype
):
    backend, (X, y) = select_backend(backend_name), make_degenerate_blobs(name)
    X, recomputations = X.astype(dtype), []
    portable_calls = record_arguments(
        distance_tiles, "scatter_add", monkeypatch
    )  # twice for each pair
    reduce_tile = numba_distance_tiles._reduce_distance_tile

    def count_recomputations(tile, bits, thresholds, *rest):
        recomputations.append(np.count_nonzero(tile < thresholds[:, None]))
        reduce_tile(tile, bits, thresholds, *rest)

    monkeypatch.setattr(numba_distance_tiles, "_reduce_distance_tile", count_recomputations)
    expected = compute_reference_indices(X, y)
    actual = xm.silhouette_samples(X, y)
    backend.assert_close(actual, expected["silhouette_samples"], rtol=0, atol=1e-6)
    assert bool(recomputations) == (backend_name == "numpy")
    assert (
        sum(recomputations) + sum(len(index) for _, index, *_ in portable_calls) / 2
        < len(X) ** 2 / 50
    )
    backend.assert_close(xm.dunn_index(X, y), expected["dunn"])


@pytest.mark.parametrize("initial", [0.0, -np.inf])
def test_the_bitwise_scatter_max_for_cupy_is_exact(initial):
    rng = np.random.default_rng(0)
    values = np.r_[1 + 1e-12 * rng.random(50), -1 - 1e-12 * rng.random(50), 5e-324, np.inf, 0]
    index = np.r_[rng.integers(0, 3, 50), rng.integers(2, 6, 50), 6, 7, 8]
    expected = np.full(10, initial)
    np.maximum.at(expected, index, values)
    actual = scatter._scatter_max_by_bits(np.full(10, initial), index[::-1], values[::-1], np)
    assert np.array_equal(actual, expected)
