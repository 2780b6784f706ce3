"""DBCV's kernels: every implementation gives the one tree that the order of edges defines."""

import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from support.backends import to_numpy
from support.helpers import make_blobs
from support.probes import record_launches, record_tuned_calls

import xmetrics as xm
from xmetrics._backends import HOST, get_array_backend, get_context
from xmetrics._kernels.features import spanning_tree
from xmetrics._kernels.features.pairwise_reduction import ClusterSortedPoints

SIZES = np.array([2, 3, 90, 17, 2, 70])
BOUNDS, CODES = np.cumsum([0, *SIZES]), np.repeat(np.arange(len(SIZES)), SIZES)
# A coarse grid has many equal distances, and some equal points.
X = np.random.default_rng(0).integers(0, 5, (len(CODES), 3)) * 0.1
CORE_DISTANCES = spanning_tree.round_mantissa(np.random.default_rng(1).integers(0, 3, len(X)) * 0.1)


def run_kernel(kernel, convert, metric, *arrays, x=X):
    points = ClusterSortedPoints(convert(x), convert(CODES), convert(SIZES * 1.0), BOUNDS, None)
    backend = get_context(get_array_backend(points.x)).accumulator_backend
    results = kernel(points, *map(convert, arrays), metric, lambda _: None, backend)
    return [to_numpy(array) for array in results]


def compute_intra_cluster_distances(x, metric):
    distances = cdist(x, x, metric.replace("manhattan", "cityblock"))
    return np.where(CODES[:, None] == CODES, distances, np.inf)


@pytest.fixture(params=["numpy", "numpy-portable", "torch-device", "strict", "triton"])
def device(request, select_backend):
    return select_backend(request.param)


def get_provider(device):
    return {"numpy": "numba", "triton": "triton", "torch-cuda": "triton"}.get(device.name)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"])
def test_inverse_power_sums_match_scipy_distances(device, metric, monkeypatch):
    x = np.where(CODES[:, None] == 1, 0.0, X)  # one cluster has no positive distance
    provider = get_provider(device)
    calls = provider and record_tuned_calls(spanning_tree.sum_inverse_powers, provider, monkeypatch)
    min_distance, power_sum = run_kernel(spanning_tree.sum_inverse_powers, device, metric, x=x)
    distances = compute_intra_cluster_distances(x, metric)
    distances[distances == 0] = np.inf
    expected = np.minimum(distances.min(1), spanning_tree.NO_DISTANCE)
    np.testing.assert_allclose(min_distance, expected, rtol=1e-15)
    np.testing.assert_allclose(
        power_sum, np.sum((expected[:, None] / distances) ** 3, 1), rtol=1e-13
    )
    assert not provider or calls


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"])
def test_spanning_trees_match_scipy_with_ties(device, metric, monkeypatch):
    provider = get_provider(device)
    kernel = (
        spanning_tree.find_nearest_other_component
        if provider == "triton"
        else spanning_tree.build_spanning_trees
    )
    calls = provider and record_tuned_calls(kernel, provider, monkeypatch)
    parent, reachability = run_kernel(
        spanning_tree.build_spanning_trees, device, metric, CORE_DISTANCES
    )

    distances = compute_intra_cluster_distances(X, metric)
    i, j = np.nonzero(np.triu(distances < np.inf, 1))
    reachabilities, ranks = np.zeros((2, *distances.shape))
    reachabilities[i, j] = np.maximum(
        spanning_tree.round_mantissa(distances[i, j]),
        np.maximum(CORE_DISTANCES[i], CORE_DISTANCES[j]),
    )
    ranks[i, j] = 1 + np.argsort(np.lexsort((j, i, reachabilities[i, j])))
    index = np.arange(len(X))
    lower, higher = np.minimum(index, parent), np.maximum(index, parent)
    edges = {edge for edge in zip(lower, higher, strict=True) if edge[0] != edge[1]}
    assert edges == set(zip(*minimum_spanning_tree(ranks).nonzero(), strict=True))
    assert np.array_equal(np.flatnonzero(parent == index), BOUNDS[:-1])
    assert np.array_equal(reachability, reachabilities[lower, higher])
    assert not provider or calls


@pytest.mark.parametrize(
    "spacings",
    [
        np.arange(1.0, 256),  # one round, in which each point follows the one before
        np.log2(np.arange(1, 256) & -np.arange(1, 256)) + 1,  # each round only halves
    ],
)
def test_points_on_a_line_form_a_path(select_backend, spacings):
    select_backend("numpy-portable")
    x = np.cumsum([0, *spacings])[:, None]
    points = ClusterSortedPoints(x, np.zeros(256, int), np.array([256.0]), np.array([0, 256]), None)
    parent, reachability = spanning_tree.build_spanning_trees(
        points, np.zeros(256), "euclidean", lambda _: None, HOST
    )
    assert parent.tolist() == [0, *range(255)]
    assert reachability.tolist() == [0, *spacings]


@pytest.mark.parametrize(
    ("name", "n", "max_operation_count"), [("torch-device", 1200, 1000), ("triton", 300, 700)]
)
def test_dbcv_takes_a_bounded_number_of_operations(select_backend, name, n, max_operation_count):
    points, labels = make_blobs(n, 4, 2)
    expected = xm.density_based_clustering_validation_index(points, labels)
    device = select_backend(name)
    points, labels = device(points), device(labels)
    with record_launches() as operations:
        actual = xm.density_based_clustering_validation_index(points, labels)
    device.assert_close(actual, expected)
    assert len(operations) <= max_operation_count
