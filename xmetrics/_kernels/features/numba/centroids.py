"""numba implementations of `features.centroids`."""

from functools import reduce
from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._primitives import make_slices
from ...._runtime.numba_jit import jit
from ...._runtime.thread_pool import map_ordered
from ..centroids import COINCIDENCE_TOLERANCE, FAR_REFERENCE_RATIO
from ..segment_reductions import Centroids, ClusterMoments, Clusters
from .segment_reductions import VectorStarts, get_vector_starts, sum_narrow_moments, sum_radii

THREADING_THRESHOLD = 1 << 22  # clusters squared times features
MAX_DIRECT_FEATURES = 32  # with more, and above that threshold, a matrix product is faster
MIN_ROWS_PER_TASK = 128  # each task first transposes all centroids


@jit
def _summarise_moments(
    sizes: Array, reference_points: Array, sums: Array, squares: Array
) -> tuple[Array, Array, Array]:
    """Return `Centroids.offsets`, `.within_squares` and the totals of `summarise_moments`."""
    (n_clusters, n_features), n_points = reference_points.shape, sizes.sum()
    offsets, within, mean = np.empty_like(sums), np.empty_like(squares), np.zeros(n_features)
    between = n_far = 0.0
    for k in range(n_clusters):
        norm = 0.0
        for j in range(n_features):
            offsets[k, j] = sums[k, j] / sizes[k]
            norm += offsets[k, j] ** 2
            shifted = (reference_points[k, j] - reference_points[0, j]) + offsets[k, j]
            mean[j] += shifted * sizes[k]
        within[k] = abs(squares[k] - sizes[k] * norm)
        n_far += squares[k] > FAR_REFERENCE_RATIO * within[k]
    mean /= n_points
    for k in range(n_clusters):
        norm = 0.0
        for j in range(n_features):
            norm += (
                ((reference_points[k, j] - reference_points[0, j]) + offsets[k, j]) - mean[j]
            ) ** 2
        between += sizes[k] * norm
    return offsets, within, (n_points, within.sum(), between, n_far)


def summarise_moments(moments: ClusterMoments, backend: Backend) -> tuple[Centroids, Array]:
    offsets, within, totals = _summarise_moments(*moments)
    return Centroids(moments.sizes, moments.reference_points, offsets, within), totals


@jit
def _compute_max_overlaps(
    sizes: Array, reference_points: Array, offsets: Array, within: Array, summed_radii: Array,
    start: int, stop: int,
) -> Array:  # fmt: skip
    """Return each cluster's maximum Davies-Bouldin ratio over some pairs, of shape (n_clusters,).

    The pairs are those (a, b) with `start <= a < stop` and `b < a`, and each counts for both of its
    clusters. The first four arguments are the fields of `Centroids`.
    """
    by_feature = np.empty((2, reference_points.shape[1], stop))
    radii, tolerances = np.empty(stop), np.empty(stop)
    for k in range(stop):
        radii[k], spread = summed_radii[k] / sizes[k], within[k] / sizes[k]
        for j in range(reference_points.shape[1]):
            by_feature[0, j, k], by_feature[1, j, k] = reference_points[k, j], offsets[k, j]
            spread += offsets[k, j] ** 2
        tolerances[k] = COINCIDENCE_TOLERANCE * spread
    overlaps, squares = np.zeros(len(sizes)), np.empty(stop)
    overlap_bits, bits = overlaps.view(np.int64), squares.view(np.int64)
    for a in range(start, stop):
        squares[:a] = 0
        for j in range(reference_points.shape[1]):
            reference, offset = by_feature[0, j], by_feature[1, j]
            a_reference, a_offset = reference[a], offset[a]
            for b in range(a):
                squares[b] += (((a_reference - reference[b]) + a_offset) - offset[b]) ** 2
        a_radius, a_tolerance = radii[a], tolerances[a]
        for b in range(a):
            overlap = (a_radius + radii[b]) ** 2 / squares[b]
            overlap = np.inf if squares[b] <= a_tolerance + tolerances[b] else overlap
            squares[b], overlaps[b] = overlap, max(overlaps[b], overlap)
        # Positive floats are ordered like their bit patterns, whose maximum vectorises.
        maximum = 0
        for b in range(a):
            maximum = max(maximum, bits[b])
        overlap_bits[a] = maximum
    return np.sqrt(overlaps)


def compute_max_overlaps(centroids: Centroids, summed_radii: Array, backend: Backend) -> Any:
    n_clusters, n_features = centroids.reference_points.shape
    if n_clusters * n_clusters * n_features < THREADING_THRESHOLD:
        return _compute_max_overlaps(*centroids, summed_radii, 0, n_clusters)
    if n_features > MAX_DIRECT_FEATURES:
        return NotImplemented
    n_rows = max(THREADING_THRESHOLD // (2 * n_clusters * n_features), MIN_ROWS_PER_TASK)
    partial_maxima = map_ordered(
        lambda rows: _compute_max_overlaps(*centroids, summed_radii, rows.start, rows.stop),
        make_slices(n_clusters, n_rows),
    )
    return reduce(np.maximum, partial_maxima)


@jit
def _summarise_overlaps(
    x: Array, codes: Array, sizes: Array, members: Array, starts: VectorStarts
) -> tuple[float, ...]:
    """Return `summarise_overlaps` of narrow rows, given three fields of `Clusters`."""
    reference_points = np.empty((len(members), x.shape[1]))
    for k in range(len(members)):
        for j in range(x.shape[1]):
            reference_points[k, j] = x[members[k], j]
    sums, squares = sum_narrow_moments(x, codes, None, reference_points, starts)
    offsets, within, totals = _summarise_moments(sizes, reference_points, sums, squares)
    radii = sum_radii(x, codes, reference_points, offsets, starts)
    start = np.int64(0)  # a literal 0 would make numba compile the callee again
    overlaps = _compute_max_overlaps(
        sizes, reference_points, offsets, within, radii, start, len(sizes)
    )
    return totals[0], totals[1], totals[2], totals[3], overlaps.sum()


def summarise_overlaps(x: Array, clusters: Clusters, backend: Backend) -> Any:
    starts = get_vector_starts(x)
    if not starts or len(clusters.sizes) ** 2 * x.shape[1] >= THREADING_THRESHOLD:
        return NotImplemented
    return _summarise_overlaps(
        x, clusters.codes, clusters.sizes, clusters.last_member_indices, starts
    )
