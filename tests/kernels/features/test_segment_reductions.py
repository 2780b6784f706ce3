"""The tuned kernels behind centroid indices, against their portable bodies."""

import numpy as np
import pytest
import torch
from support.backends import to_numpy, use_numpy_portable
from support.helpers import import_implementation, make_blobs

from xmetrics._backends import HOST, get_array_backend
from xmetrics._kernels.features import centroids, segment_reductions, silhouette

SHAPES = [(900, 2, 3), (700, 3, 40), (300, 70, 4), (90, 300, 5), (50, 1, 50)]


def map_arrays(convert, value):
    """Apply `convert` to each array in `value`, including those in nested tuples."""
    if isinstance(value, tuple):
        fields = [map_arrays(convert, field) for field in value]
        return type(value)(*fields) if hasattr(value, "_fields") else fields
    return None if value is None else convert(value)


def assert_close(actual, expected):
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair)
    elif expected is not None:
        np.testing.assert_allclose(to_numpy(actual), expected, rtol=1e-11, atol=1e-11)


@pytest.fixture(params=["numba", "triton"])
def check_kernel(request, select_backend, monkeypatch):
    """A function that asserts tuned and portable results to be close, and returns the latter."""
    convert = select_backend("numpy" if request.param == "numba" else "triton")
    use_numpy_portable(monkeypatch)  # also for the kernels that a portable body calls

    def compare(kernel, *arguments):
        tuned = import_implementation(kernel, request.param)
        actual = tuned(*map_arrays(convert, arguments), get_array_backend(convert([0])))
        assert actual is not NotImplemented
        expected = kernel.__wrapped__(*arguments, HOST)
        assert_close(actual, expected)
        return expected

    return compare


triton_only = pytest.mark.parametrize("check_kernel", ["triton"], indirect=True)


@pytest.mark.parametrize(
    "ids",
    [[0, 1, 2], [-1, 0, 1], [3, 4, 9], [7], [0, 10**12], [-(2**63), 2**63 - 1], [2**63 - 1]],
)
def test_clusters_are_found_for_any_id_range(check_kernel, ids):
    check_kernel(segment_reductions.find_clusters, np.random.default_rng(0).choice(ids, 100))


@pytest.mark.parametrize("shape", SHAPES)
def test_every_step_of_davies_bouldin_matches(check_kernel, shape):
    X, y = make_blobs(*shape, np.float32)
    clusters = segment_reductions.find_clusters(y, HOST)
    reference_points = X[clusters.last_member_indices].astype(float)
    sums = check_kernel(segment_reductions.sum_about_references, X, y, None, reference_points)
    cluster_centroids, _ = check_kernel(
        centroids.summarise_moments,
        segment_reductions.ClusterMoments(clusters.sizes, reference_points, *sums),
    )
    (radii,) = check_kernel(
        segment_reductions.sum_centroid_distances, X, y, None, cluster_centroids
    )
    check_kernel(centroids.compute_max_overlaps, cluster_centroids, radii)


@pytest.mark.parametrize("check_kernel", ["numba"], indirect=True)
@pytest.mark.parametrize("shape", [(2500, 2, 3), (300, 70, 4)])
def test_residuals_and_centroid_distances_match(check_kernel, shape):
    X, y = make_blobs(*shape)
    ones = np.ones(shape[2])
    cluster_centroids = segment_reductions.Centroids(ones, X[: shape[2]], X[-shape[2] :], ones)
    check_kernel(
        segment_reductions.compute_residuals,
        X,
        y,
        cluster_centroids.reference_points,
        cluster_centroids.offsets,
    )
    check_kernel(segment_reductions.compute_centroid_distances, X, y, cluster_centroids)
    check_kernel(segment_reductions.sum_centroid_distances, X, y, None, cluster_centroids)


@pytest.mark.parametrize("check_kernel", ["numba"], indirect=True)
@pytest.mark.parametrize(
    "shape", [(2, 1, 1), (90, 1, 4), (2500, 3, 70), (90, 4, 3), (90, 5, 3), (300, 8, 70)]
)
def test_narrow_rows_match_in_vectors(check_kernel, shape):
    X, y = make_blobs(*shape)
    check_kernel(centroids.summarise_overlaps, X, segment_reductions.find_clusters(y, HOST))
    X[1] = np.nan  # the vector of row 0 covers it, but other clusters must stay finite
    weights, ones = np.arange(shape[0]) / 7, np.ones(shape[2])
    cluster_centroids = segment_reductions.Centroids(ones, *np.ones((2, shape[2], shape[1])), ones)
    check_kernel(
        segment_reductions.sum_weighted_about_references, X, y, weights, cluster_centroids.offsets
    )
    check_kernel(segment_reductions.compute_centroid_distances, X, y, cluster_centroids)


@pytest.mark.parametrize("check_kernel", ["numba"], indirect=True)
def test_threaded_overlaps_detect_coinciding_centroids(check_kernel):
    reference_points, ones = make_blobs(1500, 4, 9)[0], np.ones(1500)
    reference_points[-1] = reference_points[3]
    max_overlaps = check_kernel(
        centroids.compute_max_overlaps,
        segment_reductions.Centroids(ones, reference_points, reference_points / 9, ones),
        ones,
    )
    assert np.flatnonzero(np.isinf(max_overlaps)).tolist() == [3, 1499]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normalized_rows_match(check_kernel, dtype):
    check_kernel(segment_reductions.normalize_rows, make_blobs(90, 37, 3, dtype)[0])


def test_distant_references_and_coinciding_centroids_are_flagged(check_kernel):
    X, y = np.c_[[0.1, 0.5, 0.2, 0.4, 5, 6]], np.arange(6) // 2
    reference_points = np.c_[[0.1, 0.4, 1e3]]
    sums = check_kernel(segment_reductions.sum_about_references, X, y, None, reference_points)
    cluster_centroids, totals = check_kernel(
        centroids.summarise_moments,
        segment_reductions.ClusterMoments(np.full(3, 2.0), reference_points, *sums),
    )
    assert totals[-1] == 1
    assert np.isinf(
        check_kernel(centroids.compute_max_overlaps, cluster_centroids, np.ones(3))
    ).tolist() == [1, 1, 0]


@triton_only
@pytest.mark.parametrize("shape", SHAPES[1:4])
def test_deterministic_mode_needs_no_atomics(check_kernel, monkeypatch, shape):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    monkeypatch.setattr("triton.language.atomic_add", None)
    X, y = make_blobs(*shape)
    y = 2 * y + 1  # a block of rows may lack some clusters
    reference_points = X[: y.max() + 2]
    check_kernel(segment_reductions.sum_about_references, X, y, None, reference_points)
    ones = np.ones(len(reference_points))
    check_kernel(
        segment_reductions.sum_centroid_distances,
        X,
        y,
        None,
        segment_reductions.Centroids(ones, reference_points, reference_points / 7, ones),
    )


@triton_only
@pytest.mark.parametrize("shape", SHAPES[:4])
def test_cosine_silhouettes_match_at_extreme_norms(check_kernel, shape):
    X, y = make_blobs(*shape)
    X[:5] *= np.c_[[0, 0, 1e300, 1e-300, 1e-320]]
    y[-1] = y.max() + 1
    X, clusters = (
        check_kernel(segment_reductions.normalize_rows, X),
        segment_reductions.find_clusters(y, HOST),
    )
    reference_points = X[clusters.last_member_indices]
    sums = segment_reductions.sum_about_references(X, y, None, reference_points, HOST)
    cluster_centroids = centroids.compute_centroids(
        segment_reductions.ClusterMoments(clusters.sizes, reference_points, *sums), HOST
    )
    check_kernel(silhouette.compute_cosine_silhouettes, X, y, cluster_centroids)
