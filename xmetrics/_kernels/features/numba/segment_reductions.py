"""numba implementations of `features.segment_reductions`, which documents the shapes."""

from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._primitives import factorize_wide_range
from ...._runtime.numba_jit import jit, jit_sums, make_readonly_view
from ...._runtime.numba_prefetch import prefetch_ahead
from ...._runtime.numba_vectors import (
    LANE_COUNT,
    add_vector_at,
    fill_vector,
    keep_first_lanes,
    load_vector,
    sum_lanes,
)
from ..segment_reductions import MIN_SQUARED_NORM, Centroids, ClusterRuns, Clusters

MAX_PADDED_ROWS = 64

# The first column of each vector of a narrow row. A tuple's length is part of its numba type, so
# loops over it are unrolled.
type VectorStarts = tuple[int, ...]


def get_vector_starts(x: Array) -> VectorStarts | None:
    """Return the `VectorStarts` of the rows of `x`, or None unless they fit one or two vectors."""
    if x.shape[1] > 2 * LANE_COUNT or not x.flags.c_contiguous or x.dtype.char not in "fd":
        return None
    return (0,) if x.shape[1] <= LANE_COUNT else (0, LANE_COUNT)


@jit
def _factorize_by_table(ids: Array) -> tuple[Array, Array, Array, Array] | None:
    """Return (codes, ids, sizes, members) as in `Clusters`, using a table over the range of `ids`.

    `codes` is None if it would equal `ids`. Return None if the range exceeds `len(ids)`.
    """
    low = high = ids[0]
    for i in range(len(ids)):
        low, high = min(low, ids[i]), max(high, ids[i])
    if float(high) - float(low) > len(ids) or np.uint64(high - low) > len(ids):
        return None
    sizes, last_index = np.zeros(high - low + 1, np.int64), np.full(high - low + 1, -1)
    for i in range(len(ids)):
        sizes[np.uint64(ids[i] - low)] += 1
    present = np.flatnonzero(sizes)
    i, n_unseen = len(ids), len(present)
    while n_unseen:
        i -= 1
        if last_index[np.uint64(ids[i] - low)] < 0:
            last_index[np.uint64(ids[i] - low)] = i
            n_unseen -= 1
    codes = None
    if low != 0 or len(present) < len(sizes):
        code_table, renumbered = np.cumsum(sizes > 0) - 1, np.empty(len(ids), np.int64)
        for i in range(len(ids)):
            renumbered[i] = code_table[np.uint64(ids[i] - low)]
        codes = renumbered
    return codes, present + low, sizes[present].astype(np.float64), last_index[present]


def find_clusters(ids: Array, backend: Backend) -> Clusters:
    ids = np.ascontiguousarray(ids)
    if encoded := _factorize_by_table(ids):
        codes, unique_ids, sizes, members = encoded
        return Clusters(ids if codes is None else codes, unique_ids, sizes, members)
    unique_ids, codes = factorize_wide_range(ids, backend)
    return find_clusters(codes, backend)._replace(ids=unique_ids)


@jit
def _compute_residual(x: float, reference: float, offset: float) -> float:
    """Return `(x - reference) - offset`, compiled without fastmath, which could reassociate it."""
    return (np.float64(x) - reference) - offset


@jit
def _compute_residuals(x: Array, codes: Array, reference_points: Array, offsets: Array) -> Array:
    residuals = np.empty(x.shape)
    for i in range(len(x)):
        cluster = np.uint64(codes[i])
        for j in range(x.shape[1]):
            residuals[i, j] = _compute_residual(
                x[i, j], reference_points[cluster, j], offsets[cluster, j]
            )
    return residuals


def compute_residuals(
    x: Array, codes: Array, reference_points: Array, offsets: Array, backend: Backend
) -> Array:
    return _compute_residuals(
        make_readonly_view(x), make_readonly_view(codes), reference_points, offsets
    )


@jit_sums
def _sum_wide_moments(
    x: Array, codes: Array, weights: Array | None, reference_points: Array
) -> tuple[Array, Array]:
    """Return the sums by cluster of `x - reference_points[codes]` and of its squared row norms."""
    sums, squares = np.zeros(reference_points.shape), np.zeros(len(reference_points))
    for i in range(len(x)):
        prefetch_ahead(x, i, 0, x.shape[1])
        cluster = np.uint64(codes[i])
        square = 0.0
        for j in range(x.shape[1]):
            centered = _compute_residual(x[i, j], reference_points[cluster, j], 0.0)
            sums[cluster, j] += centered if weights is None else centered * weights[i]
            square += centered * centered
        squares[cluster] += square if weights is None else square * weights[i]
    return sums, squares


@jit
def _pad_rows(rows: Array) -> Array:
    """Return the matrix `rows` in C order, with spare rows if it has few.

    Otherwise the last cluster would take the slow branch of `load_vector`, unpredictably.
    """
    if len(rows) > MAX_PADDED_ROWS:
        return np.ascontiguousarray(rows)
    padded = np.zeros((len(rows) + LANE_COUNT, rows.shape[1]))
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            padded[i, j] = rows[i, j]
    return padded


@jit
def sum_narrow_moments(
    x: Array, codes: Array, weights: Array | None, reference_points: Array, starts: VectorStarts
) -> tuple[Array, Array]:
    """Return `_sum_wide_moments` of a C-ordered `x`, in vectors.

    The lanes past a row's end hold values of the next rows, whose sums are discarded.
    """
    (n_clusters, n_features), width = reference_points.shape, len(starts) * LANE_COUNT
    references = _pad_rows(reference_points)
    totals = np.zeros((n_clusters, 2, width))  # of the differences, and of their squares
    for i in range(len(x)):
        cluster = np.int64(codes[i])
        for vector in range(len(starts)):
            j = vector * LANE_COUNT
            point = load_vector(x, i * n_features + j)
            centered = point - load_vector(references, cluster * n_features + j)
            weighted = centered if weights is None else centered * fill_vector(weights[i])
            add_vector_at(totals, 2 * cluster * width + j, weighted)
            add_vector_at(totals, (2 * cluster + 1) * width + j, weighted * centered)
    sums, squares = np.empty((n_clusters, n_features)), np.zeros(n_clusters)
    for k in range(n_clusters):
        for j in range(n_features):
            sums[k, j] = totals[k, 0, j]
            squares[k] += totals[k, 1, j]
    return sums, squares


def sum_about_references(
    x: Array, codes: Array, runs: ClusterRuns | None, reference_points: Array, backend: Backend
) -> tuple[Array, Array]:
    return sum_weighted_about_references(x, codes, None, reference_points, backend)


def sum_weighted_about_references(
    x: Array, codes: Array, weights: Array, reference_points: Array, backend: Backend
) -> tuple[Array, Array]:
    if starts := get_vector_starts(x):
        return sum_narrow_moments(x, codes, weights, reference_points, starts)
    return _sum_wide_moments(x, codes, weights, reference_points)


@jit_sums
def _compute_wide_squares(x: Array, codes: Array, reference_points: Array, offsets: Array) -> Array:
    """Return each point's squared distance to `reference_points + offsets`: (n_points,)."""
    squares = np.empty(len(x))
    for i in range(len(x)):
        prefetch_ahead(x, i, 0, x.shape[1])
        cluster = np.uint64(codes[i])
        square = 0.0
        for j in range(x.shape[1]):
            residual = _compute_residual(x[i, j], reference_points[cluster, j], offsets[cluster, j])
            square += residual * residual
        squares[i] = square
    return squares


@jit
def _compute_narrow_squares(
    x: Array, codes: Array, reference_points: Array, offsets: Array, starts: VectorStarts
) -> Array:
    """Return `_compute_wide_squares` of a C-ordered `x`, in vectors."""
    squares, n_features = np.empty(len(x)), x.shape[1]
    references, padded_offsets = _pad_rows(reference_points), _pad_rows(offsets)
    for i in range(len(x)):
        centroid_start, square = np.int64(codes[i]) * n_features, fill_vector(-0.0)
        for vector in range(len(starts)):
            j = vector * LANE_COUNT
            point = load_vector(x, i * n_features + j)
            centered = point - load_vector(references, centroid_start + j)
            residual = centered - load_vector(padded_offsets, centroid_start + j)
            square = square + keep_first_lanes(residual * residual, n_features - j)
        squares[i] = sum_lanes(square)
    return squares


@jit
def _compute_radii(
    x: Array, codes: Array, reference_points: Array, offsets: Array, starts: VectorStarts | None
) -> Array:
    """Return each point's distance to its centroid, `reference_points + offsets`: (n_points,)."""
    if starts is None:
        radii = _compute_wide_squares(x, codes, reference_points, offsets)
    else:
        radii = _compute_narrow_squares(x, codes, reference_points, offsets, starts)
    for i in range(len(x)):  # a separate loop, so that the square roots vectorise
        radii[i] = np.sqrt(radii[i])
    return radii


def compute_centroid_distances(
    x: Array, codes: Array, centroids: Centroids, backend: Backend
) -> Array:
    return _compute_radii(
        x, codes, centroids.reference_points, centroids.offsets, get_vector_starts(x)
    )


@jit
def sum_radii(
    x: Array, codes: Array, reference_points: Array, offsets: Array, starts: VectorStarts | None
) -> Array:
    """Return the sums by cluster of `_compute_radii`, of shape (n_clusters,)."""
    sums, step = np.zeros(len(reference_points)), 2048
    for start in range(0, len(x), step):
        chunk_codes = codes[start : start + step]
        radii = _compute_radii(
            x[start : start + step], chunk_codes, reference_points, offsets, starts
        )
        for i in range(len(chunk_codes)):
            sums[np.uint64(chunk_codes[i])] += radii[i]
    return sums


def sum_centroid_distances(
    x: Array, codes: Array, runs: ClusterRuns | None, centroids: Centroids, backend: Backend
) -> tuple[Array]:
    starts = get_vector_starts(x)
    return (sum_radii(x, codes, centroids.reference_points, centroids.offsets, starts),)


@jit_sums
def _compute_squared_norm(point: Array) -> float:
    square = 0.0
    for j in range(len(point)):
        square += np.float64(point[j]) ** 2
    return square


@jit
def _try_normalize_rows(x: Array, out: Array) -> bool:
    """Write the normalized rows of `x` to `out`, and return whether all rows succeeded.

    A row fails if its squared norm is not finite, or is at most `MIN_SQUARED_NORM`.
    """
    for i in range(len(x)):
        square = _compute_squared_norm(x[i])
        if not MIN_SQUARED_NORM < square < np.inf:
            return False
        norm = np.sqrt(square)
        for j in range(x.shape[1]):
            out[i, j] = x[i, j] / norm
    return True


def normalize_rows(x: Array, backend: Backend) -> Any:
    out = np.empty(x.shape)
    return out if _try_normalize_rows(make_readonly_view(x), out) else NotImplemented


@jit
def _sum_columns_by_cluster(x: Array, codes: Array, n_clusters: int) -> Array:
    sums = np.zeros((len(x), n_clusters))
    # Four rows at a time, so that additions to one cluster need not wait for each other.
    for start in range(0, len(x), 4):
        for j in range(x.shape[1]):
            cluster = np.uint64(codes[j])
            for i in range(start, min(start + 4, len(x))):
                sums[np.uint64(i), cluster] += x[np.uint64(i), j]
    return sums


def sum_columns_by_cluster(x: Array, codes: Array, n_clusters: int, backend: Backend) -> Array:
    return _sum_columns_by_cluster(make_readonly_view(x), make_readonly_view(codes), n_clusters)
