"""Distances between two blocks of points, accurate to about ten digits at any translation."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import apply_weights, get_block_size, make_slices, scatter_add, scatter_sum
from ..._runtime.dispatch import kernel
from .segment_reductions import compute_squared_norms

type Metric = Literal["euclidean", "sqeuclidean", "manhattan"]
# Maps two blocks of points on the host to their distance matrix. Symmetric, with d(x, x) = 0.
type BlockMetric = Callable[[Array, Array], Array]
type AnyMetric = Metric | BlockMetric

# A squared distance below this fraction of a squared norm loses too many digits in a product.
CANCELLATION_THRESHOLD = 1e-5
# Normalized parallel vectors may differ in their last digit. A distance below this counts as 0.
PARALLEL_TOLERANCE = 1e-30
CENTER_SAMPLE_SIZE = 15  # rows
MIN_GROUP_WORK = 1 << 15  # pairs times features; a smaller group is recomputed faster pair by pair


def estimate_center(x: Array, backend: Backend) -> Array:
    """Return the featurewise median of a sample of the rows of `x`, of shape (n_features,).

    It is robust to outliers, and equals any point that makes up a majority of the sample.
    """
    sample = x[:: -(-x.shape[0] // CENTER_SAMPLE_SIZE), :]
    return backend.xp.sort(sample, axis=0, stable=False)[sample.shape[0] // 2, :]


def compute_squared_distances(
    a: Array,
    b: Array,
    backend: Backend,
    a_offset: Array | None = None,
    b_offset: Array | None = None,
) -> Array:
    """Return the squared Euclidean distances of `a + a_offset` to `b + b_offset`: (n_a, n_b).

    `a` and `b` are float64, of shapes (n_a, n_features) and (n_b, n_features). The optional offsets
    have the same shapes, and are passed separately because adding them first would round them away.
    Entries that suffer cancellation in the matrix product are recomputed from differences.
    """
    xp = backend.xp
    center = estimate_center(a, backend)
    centered_a = a - center if a_offset is None else (a - center) + a_offset
    centered_b = b - center if b_offset is None else (b - center) + b_offset
    norms_a, norms_b = (
        compute_squared_norms(centered, backend)[:, None] for centered in (centered_a, centered_b)
    )
    left = xp.concat([-2 * centered_a, norms_a, xp.ones_like(norms_a)], axis=1)
    squares = left @ xp.concat([centered_b, xp.ones_like(norms_b), norms_b], axis=1).T
    needs_recomputation = squares < CANCELLATION_THRESHOLD * norms_a
    if backend is HOST and a_offset is None and b_offset is None:
        _recompute_near_duplicates(a, b, squares, needs_recomputation)
    flat_indices = backend.as_index(xp.nonzero(xp.reshape(needs_recomputation, (-1,)))[0])
    flat_squares = xp.reshape(squares, (-1,))
    for chunk in make_slices(flat_indices.shape[0], max(get_block_size(backend) // a.shape[1], 1)):
        index = flat_indices[chunk]
        i, j = index // b.shape[0], index % b.shape[0]
        differences = xp.take(a, i, axis=0) - xp.take(b, j, axis=0)
        if a_offset is not None:
            differences += xp.take(a_offset, i, axis=0)
        if b_offset is not None:
            differences -= xp.take(b_offset, j, axis=0)
        # Two steps, so that the inaccurate value cancels exactly.
        flat_squares = scatter_add(flat_squares, index, -xp.take(flat_squares, index), backend)
        flat_squares = scatter_add(
            flat_squares, index, compute_squared_norms(differences, backend), backend
        )
    return xp.reshape(flat_squares, squares.shape)


def _recompute_near_duplicates(
    a: Array, b: Array, squares: Array, needs_recomputation: Array
) -> None:
    """Recompute `squares` in place for large groups of near-duplicate rows of `a` and `b`.

    Each group gets a matrix product around its own center, and its rows are cleared in the boolean
    `needs_recomputation`. That and `squares` are NumPy arrays of shape (n_a, n_b).
    """
    min_pairs = max(MIN_GROUP_WORK // (a.shape[1] + 8), 16)
    if np.count_nonzero(needs_recomputation) < min_pairs + len(a):
        return
    column_counts = needs_recomputation.sum(axis=0)
    while True:
        rows = np.flatnonzero(needs_recomputation[:, column_counts.argmax()])
        group_counts = needs_recomputation[rows].sum(axis=0)
        if group_counts.sum() < min_pairs or len(rows) == len(a):
            return
        columns = np.flatnonzero(group_counts)
        squares[rows[:, None], columns] = compute_squared_distances(a[rows], b[columns], HOST)
        needs_recomputation[rows] = False
        column_counts -= group_counts


def compute_direct_distances(a: Array, b: Array, metric: AnyMetric, backend: Backend) -> Array:
    """Return the (n_a, n_b) distances between the float64 rows of `a` and `b`, from differences.

    This is slower than a matrix product, but exactly symmetric.
    """
    if callable(metric):
        return metric(a, b)
    if backend is HOST:
        from scipy.spatial.distance import cdist

        return cdist(a, b, "cityblock" if metric == "manhattan" else metric)
    xp, total = backend.xp, 0.0
    for feature in range(a.shape[1]):
        differences = a[:, feature, None] - b[None, :, feature]
        total += xp.abs(differences) if metric == "manhattan" else differences * differences
    return xp.sqrt(total) if metric == "euclidean" else total


def compute_distances(a: Array, b: Array, metric: AnyMetric, backend: Backend) -> Array:
    """Return the float64 distances between the rows of `a` and `b`, of shape (n_a, n_b)."""
    if callable(metric):
        return metric(a, b)
    a, b = backend.as_float64(a), backend.as_float64(b)
    if metric == "manhattan":
        return compute_direct_distances(a, b, metric, backend)
    squares = compute_squared_distances(a, b, backend)
    return squares if metric == "sqeuclidean" else backend.xp.sqrt(squares)


def estimate_seconds_per_pair(n_features: int, metric: AnyMetric) -> float:
    """Return the time of `reduce_tile` per pair in NumPy, or 0 if numba lacks the `metric`."""
    if metric == "euclidean":
        return 2e-9 + 2e-11 * n_features
    return 2e-9 + 2e-10 * n_features if metric == "manhattan" else 0.0


class PointBlock(NamedTuple):
    """Points sorted by cluster, with `first_cluster <= codes < first_cluster + n_clusters`."""

    x: Array  # (n_points, n_features)
    codes: Array  # (n_points,)
    first_cluster: int
    n_clusters: int
    weights: Array | None = None  # (n_points,): each point's weight in the other points' sums


class TileReduction(NamedTuple):
    """Float64 reductions of the distances between a block of rows and a block of columns."""

    row_sums: Array  # (n_rows, n_column_clusters): weighted sums of distances
    column_sums: Array  # (n_row_clusters, n_columns): weighted sums of distances
    min_inter_distance: Array  # (n_rows,): lower bound on the minimum distance to another cluster
    max_intra_distance: (
        Array  # (n_rows,): upper bound on the maximum distance within the row's cluster
    )


def _sum_by_cluster(values: Array, block: PointBlock, backend: Backend) -> Array:
    """Sum the weighted rows of `values`, one per point of `block`, into one row per cluster."""
    values = apply_weights(values, block.weights)
    if block.n_clusters == 1:
        return backend.xp.sum(values, axis=0, keepdims=True)
    return scatter_sum(block.codes - block.first_cluster, values, block.n_clusters, backend)


def _estimate_tile_seconds(a: PointBlock, b: PointBlock, metric: AnyMetric, *_: object) -> float:
    return a.x.shape[0] * b.x.shape[0] * estimate_seconds_per_pair(a.x.shape[1], metric)


@kernel("numba", seconds=_estimate_tile_seconds)
def reduce_tile(
    a: PointBlock, b: PointBlock, metric: AnyMetric, extent: float | None, backend: Backend
) -> TileReduction:
    """Reduce the distances between the points `a` (rows) and `b` (columns) by cluster.

    `extent` is an upper bound on all coordinate differences if float32 accuracy suffices, and None
    otherwise.
    """
    xp = backend.xp
    distances = compute_distances(a.x, b.x, metric, backend)
    max_intra_distance = backend.zeros(distances.shape[0], distances.dtype)
    if (
        a.first_cluster + a.n_clusters <= b.first_cluster
        or b.first_cluster + b.n_clusters <= a.first_cluster
    ):
        min_inter_distance = xp.min(distances, axis=1)
    elif a.n_clusters == b.n_clusters == 1:
        min_inter_distance, max_intra_distance = (
            max_intra_distance + math.inf,
            xp.max(distances, axis=1),
        )
    else:
        is_same_cluster = a.codes[:, None] == b.codes[None, :]
        min_inter_distance = xp.min(xp.where(is_same_cluster, math.inf, distances), axis=1)
        max_intra_distance = xp.max(xp.where(is_same_cluster, distances, 0.0), axis=1)
    row_sums, column_sums = (
        _sum_by_cluster(distances.T, b, backend).T,
        _sum_by_cluster(distances, a, backend),
    )
    return TileReduction(row_sums, column_sums, min_inter_distance, max_intra_distance)
