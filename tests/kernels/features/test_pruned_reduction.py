"""Pruned silhouettes and Dunn's pruned separation against all pairwise distances."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support.helpers import compute_reference_indices, make_blobs
from support.overrides import force_pruning
from support.probes import record_launches, record_tuned_calls

import xmetrics as xm
from xmetrics._backends import HOST
from xmetrics._kernels.features import (
    cluster_bounds,
    cluster_gaps,
    pairwise_reduction,
    pruned_reduction,
)
from xmetrics._kernels.features.segment_reductions import find_clusters
from xmetrics._partition import distance_sums, multi_labelling
from xmetrics._partition.partition import Partition
from xmetrics._structures import FeatureMatrix

KINDS = [
    "blobs", "heavy tails", "duplicates", "near duplicates", "singletons", "nested", "equidistant",
    "far from the origin", "two scales", "elongated", "random", "equal",
]  # fmt: skip


def make_points(kind, n, d, k, seed=0):
    """Return float64 features of a difficult `kind`, and labels from 0 to about `k`."""
    rng = np.random.default_rng(seed)
    y, noise = np.arange(n) % k, rng.normal(size=(n, d))
    centers = 3 * rng.normal(size=(k, d))
    match kind:
        case "heavy tails":
            noise = noise / np.abs(rng.normal(size=(n, 1))) ** 1.5
        case "duplicates" | "near duplicates":
            noise = noise[rng.integers(3, size=n)] + 1e-4 * noise * (kind != "duplicates")
        case "singletons":
            y[:3] = k + np.arange(3)
            centers = centers[np.arange(k + 3) % k]
        case "nested":
            centers, noise = 0 * centers, noise * 1.7 ** y[:, None]
        case "equidistant":
            centers, noise = 8 * np.eye(k, d), 1e-3 * noise
        case "far from the origin":
            centers += 1e5
        case "two scales":
            centers[::2] += 1e5
        case "elongated":
            noise = 0.01 * noise + noise[:, :1] * rng.normal(size=(k, d))[y]
        case "random":
            centers *= 0
        case "equal":
            centers, noise = 0 * centers + 7, 0 * noise
    return centers[y] + noise, y


def compute_reference_silhouettes(X, y):
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(compute_reference_indices(X, y)["silhouette_samples"])


def record_results(module, name, monkeypatch):
    results, function = [], getattr(module, name)

    def call_and_record(*arguments):
        results.append(function(*arguments))
        return results[-1]

    monkeypatch.setattr(module, name, call_and_record)
    return results


def find_candidates(X, y, weights=None):
    """Return the boolean candidate matrix of `X`, which is sorted by `y`."""
    clusters = find_clusters(y, HOST)
    if weights is not None:
        clusters = clusters._replace(sizes=np.bincount(y, weights), weights=weights)
    partition = Partition(FeatureMatrix(X, HOST), clusters, None, progress=False)
    points, centroids = partition.sorted, partition.centroids
    spreads = cluster_bounds.compute_spreads(points, centroids, False, HOST)
    candidate_filter = cluster_bounds.CandidateFilter(centroids, spreads, HOST)
    is_candidate = np.zeros((len(y), partition.n_clusters), bool)
    is_candidate[candidate_filter.find_candidates(points.x, points.codes)] = True
    return is_candidate


@pytest.mark.parametrize("d", [1, 2, 6, 70])
@pytest.mark.parametrize("kind", KINDS)
def test_the_nearest_cluster_is_always_a_candidate(kind, d):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, y = make_points(kind, 200, d, rng.integers(2, 40), seed)
        X, y = X[np.argsort(y)] * 10.0 ** rng.choice([-130, -20, 0, 20, 130]), np.sort(y)
        weights = 10.0 ** rng.integers(0, 5, 200) if seed % 2 else None
        is_member = y[:, None] == np.unique(y)
        members = is_member * (1.0 if weights is None else weights[:, None])
        means = np.where(is_member, np.inf, cdist(X, X) @ (members / members.sum(0)))
        is_candidate = find_candidates(X, y, weights)
        assert not is_candidate[is_member].any()
        actual = np.where(is_candidate, means, np.inf).min(1)
        np.testing.assert_allclose(actual, means.min(1), rtol=1e-12)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_blobs_leave_few_candidates(offset):
    X, y = make_blobs(10_000, 50, 100)
    order = np.argsort(y)
    assert find_candidates(X[order] + offset, y[order]).sum(1).mean() < 1.5


@pytest.mark.parametrize(("dtype", "d"), [(np.float32, 2), (np.float32, 9), (np.float64, 9)])
@pytest.mark.parametrize("kind", KINDS)
def test_hard_features_give_the_all_pairs_values(select_backend, monkeypatch, kind, dtype, d):
    force_pruning(monkeypatch)
    X, y = make_points(kind, 700, d, 6)
    X = X.astype(dtype)
    expected, tolerance = compute_reference_silhouettes(X, y), 1e-6 if X.itemsize == 4 else 1e-9
    for name in ("numpy", "torch-device", "numpy-portable"):
        backend = select_backend(name)
        actual = xm.silhouette_samples(backend(X), backend(y))
        backend.assert_close(actual, expected, rtol=0, atol=tolerance, message=name)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_every_backend_in_small_blocks(backend, monkeypatch, is_weighted):
    force_pruning(monkeypatch)
    plans = record_results(distance_sums, "plan_pruning", monkeypatch)
    for module in (cluster_bounds, pruned_reduction):
        monkeypatch.setattr(module, "get_block_size", lambda _: 300)
    monkeypatch.setattr(pruned_reduction, "get_tile_size", lambda _: 48)
    monkeypatch.setattr(pruned_reduction, "CANDIDATES_PER_POINT", 1)
    monkeypatch.setattr(pruned_reduction, "MIN_SYMMETRIC_SIZE", 100)
    X, y = make_blobs(300, 4, 8, np.float32)
    y, weights = np.where(y < 4, 0, y), 1 + np.arange(300) % 3 * is_weighted
    y[0] = 9  # fewer points than features
    options = {"sample_weight": backend(weights)} if is_weighted else {}
    expected = compute_reference_silhouettes(X.repeat(weights, 0), y.repeat(weights))
    actual = xm.silhouette_samples(backend(X), backend(y), **options)
    backend.assert_close(actual, expected[np.cumsum(weights) - 1], rtol=0, atol=1e-6)
    assert plans[0] is not None


@pytest.mark.parametrize(
    ("kind", "d"), [("blobs", 20), ("blobs", 150), ("near duplicates", 5), ("two scales", 5)]
)
def test_triton_sums_all_candidates_in_one_launch(select_backend, monkeypatch, kind, d):
    force_pruning(monkeypatch)
    device, (X, y) = select_backend("triton"), make_points(kind, 390, d, 3)
    X = X.astype(np.float32)
    results = record_tuned_calls(pruned_reduction.sum_candidate_distances, "triton", monkeypatch)
    with record_launches(max_copy_size=16, torch_operations=False) as launches:
        actual = xm.silhouette_samples(device(X), device(y))
    device.assert_close(actual, compute_reference_silhouettes(X, y), rtol=0, atol=1e-6)
    assert launches.count("_sum_candidates_kernel") == len(results) == 1
    assert "_sum_distances_kernel" not in launches


@pytest.fixture
def large_blobs():
    return make_blobs(8000, 10, 40, np.float32)


@pytest.mark.parametrize(
    "compute",
    [
        lambda X, y: xm.silhouette_samples(X, y),
        lambda X, y: xm.silhouette_score(X, y, metric="l2", sample_weight=1 + y % 2),
        lambda X, y: xm.silhouette_score(X, y, mask=y > 0, noise_label=3),
        lambda X, y: xm.silhouette_score(X, y, groups=np.arange(len(y)) % 2),
        lambda X, y: xm.silhouette_score(X, np.stack([y, y % 39, y % 38]), axis=-1, noise_label=3),
        lambda X, y: xm.evaluate_internal(X, y, ["silhouette", "CH"])["silhouette"],
    ],
    ids=["samples", "weights", "mask", "groups", "stack", "evaluate_internal"],
)
def test_pruning_is_the_default(large_blobs, monkeypatch, compute):
    with monkeypatch.context() as patch:
        patch.setattr(pairwise_reduction, "reduce_all_pairs", lambda *_: pytest.fail("all pairs"))
        patch.setattr(multi_labelling, "_run_shared_pass", lambda *_: pytest.fail("shared pass"))
        actual = compute(*large_blobs)
    monkeypatch.setattr(pruned_reduction, "MAX_COST_FRACTION", 0)
    np.testing.assert_allclose(actual, compute(*large_blobs), rtol=0, atol=1e-6)


@pytest.mark.parametrize("case", ["random labels", "one dominant cluster", "tiny clusters"])
def test_all_pairs_are_chosen_before_a_pass_over_the_points(large_blobs, monkeypatch, case):
    X, y = large_blobs
    labels = {
        "random labels": np.roll(y, 1),
        "one dominant cluster": y < 1,
        "tiny clusters": np.arange(len(y)) // 3,
    }[case]
    monkeypatch.setattr(pruned_reduction, "compute_spreads", lambda *_: pytest.fail("spreads"))
    plans = record_results(distance_sums, "plan_pruning", monkeypatch)
    xm.silhouette_score(X, labels)
    assert plans == [None]


def test_a_large_stack_takes_the_shared_pass(large_blobs, monkeypatch):
    X, y = large_blobs
    monkeypatch.setattr(distance_sums, "compute_pruned_sums", lambda *_: pytest.fail("pruned"))
    scores = xm.silhouette_score(X, np.stack([y % k for k in range(2, 12)]), axis=-1)
    assert scores.shape == (10,)


def test_memory_is_linear_where_most_clusters_are_candidates(monkeypatch):
    force_pruning(monkeypatch)
    monkeypatch.setattr(pruned_reduction, "get_block_size", lambda _: 1 << 8)
    X, y = make_points("random", 4000, 2, 50)
    xm.silhouette_score(X[:200], y[:200])
    batches = record_results(pruned_reduction, "sum_candidate_distances", monkeypatch)
    xm.silhouette_score(X, y)
    assert max(map(len, batches)) < 6 * len(X) < sum(map(len, batches)) / 4


@pytest.mark.slow
def test_a_large_input_matches_sampled_rows():
    X, y = make_blobs(200_000, 16, 500, np.float32)
    xm.silhouette_score(X[:9000], y[:9000] % 50)
    tracemalloc.start()
    actual = xm.silhouette_samples(X, y)[:40]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    means = np.stack([np.bincount(y, row) / 400 for row in cdist(X[:40], X)])
    a = means[np.arange(40), y[:40]] * 400 / 399
    b = np.where(y[:40, None] == np.arange(500), np.inf, means).min(1)
    np.testing.assert_allclose(actual, (b - a) / np.maximum(a, b), rtol=0, atol=1e-6)
    assert peak_bytes < 12 * X.nbytes


@pytest.mark.parametrize("d", [1, 3, 20])
@pytest.mark.parametrize("kind", KINDS[:-1])
def test_the_pruned_separation_is_exact(monkeypatch, kind, d):
    monkeypatch.setattr(pairwise_reduction, "get_tile_size", lambda _: 24)
    for name, value in {
        "MIN_POINTS": 0,
        "MIN_MEAN_CLUSTER_SIZE": 1,
        "MAX_TILE_FRACTION": 9,
    }.items():
        monkeypatch.setattr(cluster_gaps, name, value)
    separations = record_results(distance_sums, "compute_pruned_separation", monkeypatch)
    for n_clusters, dtype in ((4, np.float32), (25, np.float64)):
        X, y = make_points(kind, 200, d, n_clusters)
        X = X.astype(dtype)
        expected = compute_reference_indices(X, y)["dunn"]
        assert xm.dunn_index(X, y) == pytest.approx(expected, rel=1e-9)
    assert None not in separations


def test_dunn_skips_most_tiles_of_separated_clusters(monkeypatch):
    X, y = make_blobs(12_000, 4, 30, np.float32, spread=0.1)
    tiles = record_results(cluster_gaps, "reduce_tile", monkeypatch)
    actual = xm.dunn_index(X, y)
    assert 0 < len(tiles) < 10
    monkeypatch.setattr(cluster_gaps, "MAX_CLUSTERS", 0)
    assert actual == pytest.approx(xm.dunn_index(X, y), rel=1e-9)


@pytest.mark.parametrize("other", ["duda_hart", "mcclain_rao", "dunn"])
def test_a_call_that_needs_all_pairs_does_not_prune_too(large_blobs, monkeypatch, other):
    monkeypatch.setattr(cluster_gaps, "MAX_CLUSTERS", 0)
    plans = record_results(distance_sums, "plan_pruning", monkeypatch)
    passes = record_results(pairwise_reduction, "reduce_all_pairs", monkeypatch)
    xm.evaluate_internal(*large_blobs, ["silhouette", other])
    assert (len(plans), len(passes)) == (0, 1)
