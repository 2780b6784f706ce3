"""Sums over the points of each cluster, in float64 whatever the dtype of the features.

Throughout, `x` has shape (n_points, n_features), `codes` and `weights` have shape (n_points,), and
`reference_points` and `offsets` are float64 of shape (n_clusters, n_features).
"""

import math
from collections.abc import Callable
from operator import add
from typing import NamedTuple

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import (
    apply_weights,
    concat_blocks,
    factorize,
    get_block_size,
    make_slices,
    scatter_add,
    scatter_max,
    scatter_sum,
    slice_optional,
)
from ..._runtime.dispatch import kernel
from ..._structures import FeatureMatrix

MIN_SQUARED_NORM = 1e-280  # the terms of a smaller squared norm may have underflowed


class ClusterRuns(NamedTuple):
    """A stable sort of the points by cluster."""

    order: Array  # (n_points,): the indices that sort the points
    ends: Array  # (n_clusters,): the exclusive end of each cluster in `order`


class Clusters(NamedTuple):
    """A labelling, encoded as consecutive cluster indices."""

    codes: Array  # (n_points,): each point's index into `ids`
    ids: Array  # (n_clusters,): the distinct labels, ascending
    sizes: Array  # (n_clusters,), float64: point counts, or sums of `weights`
    last_member_indices: Array  # (n_clusters,): the index of each cluster's last point
    runs: ClusterRuns | None = None  # set if `find_clusters` had to sort the points anyway
    weights: Array | None = None  # (n_points,), float64


class ClusterMoments(NamedTuple):
    """Float64 sums about a point near each cluster. Sums about the origin would lose digits."""

    sizes: Array  # (n_clusters,)
    reference_points: Array  # (n_clusters, n_features)
    sums: Array  # (n_clusters, n_features): sums of point - reference point
    squares: Array  # (n_clusters,): sums of the squared norms of those differences


class Centroids(NamedTuple):
    """Float64 centroids as `reference_points + offsets`, stored apart because the sum rounds."""

    sizes: Array  # (n_clusters,)
    reference_points: Array  # (n_clusters, n_features)
    offsets: Array  # (n_clusters, n_features)
    within_squares: Array  # (n_clusters,): sums of squared distances to the centroid


def _estimate_pass_seconds(x: Array, *_: object) -> float:
    """Return NumPy's time for one pass over `x`: a cost per element plus a cost per row."""
    return 2e-9 * x.size + 6e-9 * len(x)


def compute_squared_norms(x: Array, backend: Backend) -> Array:
    """Return the squared Euclidean norm of each row of the matrix `x`."""
    # einsum needs no temporary, and is fast on short rows.
    return np.einsum("ij,ij->i", x, x) if backend is HOST else backend.xp.sum(x * x, axis=1)


@kernel("numba", "triton", seconds=lambda ids, _: 8e-9 * ids.size)
def find_clusters(ids: Array, backend: Backend) -> Clusters:
    """Return the unweighted `Clusters` of the integer labels `ids`, of shape (n_points,)."""
    unique_ids, codes = factorize(ids, backend)
    n_clusters, positions = unique_ids.shape[0], backend.as_float64(backend.arange(0, ids.shape[0]))
    members = backend.as_index(scatter_max(codes, positions, n_clusters, backend))
    return Clusters(
        codes,
        unique_ids,
        backend.as_float64(scatter_sum(codes, None, n_clusters, backend)),
        members,
    )


def attach_weights(clusters: Clusters, weights: Array | None, backend: Backend) -> Clusters:
    """Return `clusters` with the float64 `weights`, if any, and with their sums as its sizes."""
    if weights is None:
        return clusters
    sizes = scatter_sum(clusters.codes, weights, clusters.ids.shape[0], backend)
    return clusters._replace(sizes=sizes, weights=weights)


def argsort_by_cluster(clusters: Clusters, backend: Backend) -> Array:
    """Return the indices that sort the points stably by cluster, of shape (n_points,)."""
    if clusters.runs is not None:
        return clusters.runs.order
    return argsort_codes(clusters.codes, clusters.ids.shape[0], backend)


def argsort_codes(codes: Array, n_codes: int, backend: Backend) -> Array:
    """Return the indices that sort `codes`, integers in [0, n_codes), stably."""
    use_radix_sort = backend is HOST and n_codes < 1 << 16  # NumPy uses it for 16-bit integers
    return backend.xp.argsort(codes.astype(np.uint16) if use_radix_sort else codes, stable=True)


def _subtract_references(
    x: Array, codes: Array, reference_points: Array, backend: Backend
) -> Array:
    """Return `x - reference_points[codes]` as a new float64 array."""
    centered = backend.xp.astype(x, backend.xp.float64)
    centered -= backend.xp.take(reference_points, codes, axis=0)
    return centered


@kernel("numba", "triton", seconds=_estimate_pass_seconds)
def sum_about_references(
    x: Array, codes: Array, runs: ClusterRuns | None, reference_points: Array, backend: Backend
) -> tuple[Array, Array]:
    """Return the sums by cluster of `x - reference_points[codes]` and of its squared row norms.

    Their shapes are (n_clusters, n_features) and (n_clusters,). NaN propagates without a warning.
    `runs`, if known, saves the Triton kernel a sort.
    """
    return _sum_moments_in_blocks(x, codes, None, reference_points, backend)


@kernel("numba", seconds=_estimate_pass_seconds)
def sum_weighted_about_references(
    x: Array, codes: Array, weights: Array, reference_points: Array, backend: Backend
) -> tuple[Array, Array]:
    """Return the weighted sums by cluster of `x - reference_points[codes]` and its squared norms.

    Their shapes are (n_clusters, n_features) and (n_clusters,).
    """
    return _sum_moments_in_blocks(x, codes, weights, reference_points, backend)


@np.errstate(all="ignore")
def _sum_moments_in_blocks(
    x: Array, codes: Array, weights: Array | None, reference_points: Array, backend: Backend
) -> tuple[Array, Array]:
    """Return the sums by cluster of `x - reference_points[codes]` and of its squared row norms."""
    sums = backend.zeros(reference_points.shape, reference_points.dtype)
    squares = backend.zeros(reference_points.shape[0], reference_points.dtype)
    n_rows = max(2 * get_block_size(backend) // x.shape[1], reference_points.shape[0])
    for rows in make_slices(x.shape[0], n_rows):
        centered = _subtract_references(x[rows, :], codes[rows], reference_points, backend)
        norms, block_weights = (
            compute_squared_norms(centered, backend),
            slice_optional(weights, rows),
        )
        sums = scatter_add(sums, codes[rows], apply_weights(centered, block_weights), backend)
        squares = scatter_add(squares, codes[rows], apply_weights(norms, block_weights), backend)
    return sums, squares


@kernel("numba", seconds=_estimate_pass_seconds)
def compute_residuals(
    x: Array, codes: Array, reference_points: Array, offsets: Array, backend: Backend
) -> Array:
    """Return `(x - reference_points[codes]) - offsets[codes]` in float64, in that order."""
    centered = _subtract_references(x, codes, reference_points, backend)
    centered -= backend.xp.take(offsets, codes, axis=0)
    return centered


@kernel("numba", "triton", seconds=_estimate_pass_seconds)
def sum_centroid_distances(
    x: Array, codes: Array, runs: ClusterRuns | None, centroids: Centroids, backend: Backend
) -> tuple[Array]:
    """Return a 1-tuple of each cluster's summed distances to its centroid: (n_clusters,).

    `runs`, if known, saves the Triton kernel a sort.
    """
    return sum_weighted_centroid_distances(x, codes, None, centroids, backend)


def sum_weighted_centroid_distances(
    x: Array, codes: Array, weights: Array | None, centroids: Centroids, backend: Backend
) -> tuple[Array]:
    """Return a 1-tuple of each cluster's weighted distance sum to its centroid: (n_clusters,)."""
    sums = backend.zeros(centroids.sizes.shape[0], backend.xp.float64)
    for rows in make_slices(x.shape[0], max(2 * get_block_size(backend) // x.shape[1], 1)):
        distances = compute_centroid_distances(x[rows, :], codes[rows], centroids, backend)
        sums = scatter_add(
            sums, codes[rows], apply_weights(distances, slice_optional(weights, rows)), backend
        )
    return (sums,)


@kernel("numba", seconds=_estimate_pass_seconds)
def compute_centroid_distances(
    x: Array, codes: Array, centroids: Centroids, backend: Backend
) -> Array:
    """Return each point's Euclidean distance to its centroid: float64, of shape (n_points,)."""
    residuals = compute_residuals(x, codes, centroids.reference_points, centroids.offsets, backend)
    return backend.xp.sqrt(compute_squared_norms(residuals, backend))


def map_points(
    function: Callable[[Array, Array], Array], rows: FeatureMatrix, codes: Array
) -> Array:
    """Return `function(block, block_codes)` for all blocks of `rows`, concatenated in order."""

    def map_chunk(rows: FeatureMatrix, codes: Array) -> list[Array]:
        return list(
            rows.map(
                lambda block, block_rows: function(block, codes[block_rows]),
                rows.get_rows_per_block(),
            )
        )

    return concat_blocks(rows.reduce_chunks(map_chunk, add, codes), rows.backend)


def compute_float32_extent(x: Array, backend: Backend) -> float | None:
    """Return a bound on the coordinate differences in `x`, or None if distances need float64."""
    xp = backend.xp
    is_small = backend is HOST and x.shape[0] <= 512  # then float64 costs nothing
    if is_small or not xp.isdtype(x.dtype, "real floating") or xp.finfo(x.dtype).bits > 32:
        return None
    ranges = backend.as_float64(xp.max(x, axis=0)) - backend.as_float64(xp.min(x, axis=0))
    extent = float(xp.max(ranges))
    return extent if 1e-30 < extent < 1e30 else None


@kernel("numba", "triton", seconds=_estimate_pass_seconds)
@np.errstate(all="ignore")
def normalize_rows(x: Array, backend: Backend) -> Array:
    """Return the rows of `x` divided by their Euclidean norms, in float64. Zero rows stay zero."""
    xp, x = backend.xp, backend.as_float64(x)
    squares = compute_squared_norms(x, backend)
    if not xp.all((squares > MIN_SQUARED_NORM) & (squares < math.inf)):
        max_magnitude = xp.max(xp.abs(x), axis=1, keepdims=True)
        x = x / xp.where(max_magnitude == 0, 1.0, max_magnitude)
        squares = xp.where(max_magnitude[:, 0] == 0, 1.0, compute_squared_norms(x, backend))
    return x / xp.sqrt(squares)[:, None]


@kernel("numba", seconds=lambda x, *_: 2e-9 * x.size)
@np.errstate(all="ignore")
def sum_columns_by_cluster(x: Array, codes: Array, n_clusters: int, backend: Backend) -> Array:
    """Sum the columns of `x` by their cluster `codes`, into float64 (n_rows, n_clusters)."""
    return scatter_sum(codes, backend.as_float64(x).T, n_clusters, backend).T
