"""Moments and centroid distances of a canonical CSR matrix, with dense centroids.

The time is linear in the number of stored entries. `codes` and `weights` have shape (n_rows,).
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import apply_weights, get_block_size, make_slices, slice_optional
from ..._structures import wrap_sparse_matrix
from .segment_reductions import Centroids, compute_centroid_distances, compute_squared_norms
from .sparse_distances import ENTRIES_PER_BLOCK, get_entry_rows, recompute_cancelled, sum_rows


def get_rows_per_block(x: Any, n_clusters: int) -> int:
    """Return enough rows of `x` to amortise the pass over the dense centroids in each block."""
    return x.shape[0] * max(ENTRIES_PER_BLOCK, 2 * n_clusters * x.shape[1]) // max(x.nnz, 1)


def _locate_entries(x: Any, codes: Array) -> tuple[Array, Array]:
    """Return each stored entry's row, and its index in a flat (n_clusters, n_features) table."""
    entry_rows = get_entry_rows(x)
    return entry_rows, codes[entry_rows] * x.shape[1] + x.indices


@np.errstate(all="ignore")
def sum_about_references(
    x: Any, codes: Array, weights: Array | None, reference_points: Array, backend: Backend
) -> tuple[Array, Array]:
    """Return the weighted sums by cluster of `x - reference_points[codes]` and its squared norms.

    Their shapes are (n_clusters, n_features) and (n_clusters,). The implicit zeros of one feature
    in one cluster are all equal, so they are added as a single term.
    """
    entry_rows, cells = _locate_entries(x, codes)
    centered = x.data - reference_points.ravel()[cells]
    entry_weights = slice_optional(weights, entry_rows)
    stored_weights, sums = (
        np.bincount(cells, values, reference_points.size).reshape(reference_points.shape)
        for values in (entry_weights, apply_weights(centered, entry_weights))
    )
    zero_sums = (
        np.bincount(codes, weights, len(reference_points))[:, None] - stored_weights
    ) * reference_points
    squares = np.bincount(
        codes[entry_rows], apply_weights(centered * centered, entry_weights), len(reference_points)
    )
    return sums - zero_sums, squares + np.einsum("ij,ij->i", zero_sums, reference_points)


def _compute_exact_squares(x: Any, centroids: Centroids, rows: Array, clusters: Array) -> Array:
    """Return the squared distances of `x[rows]` to the centroids `clusters`, from differences."""
    dense, distances = wrap_sparse_matrix(x), np.empty(len(rows))
    for chunk in make_slices(len(rows), max(get_block_size(HOST) // x.shape[1], 1)):
        distances[chunk] = compute_centroid_distances(
            dense.take(rows[chunk]), clusters[chunk], centroids, HOST
        )
    return distances**2


@np.errstate(under="ignore")
def sum_centroid_distances(
    x: Any, codes: Array, weights: Array | None, centroids: Centroids, backend: Backend
) -> tuple[Array]:
    """Return a 1-tuple of each cluster's weighted distance sum to its centroid: (n_clusters,)."""
    centers = centroids.reference_points + centroids.offsets
    norms = compute_squared_norms(centers, HOST)[codes]
    center_values = centers.ravel()[_locate_entries(x, codes)[1]]
    squares = norms + sum_rows(x, x.data * (x.data - 2 * center_values))
    recompute_cancelled(squares, norms, lambda i: _compute_exact_squares(x, centroids, i, codes[i]))
    return (np.bincount(codes, apply_weights(np.sqrt(squares), weights), len(centers)),)


def make_centroid_distance_function(centroids: Centroids) -> Callable[[Any], Array]:
    """Return a function from CSR rows to squared centroid distances: (n_rows, n_clusters)."""
    centers = centroids.reference_points + centroids.offsets
    norms, transposed = compute_squared_norms(centers, HOST), np.ascontiguousarray(-2 * centers.T)

    @np.errstate(under="ignore")
    def compute_squares(x: Any) -> Array:
        squares = x @ transposed + norms + sum_rows(x, HOST.as_float64(x.data) ** 2)[:, None]
        return recompute_cancelled(squares, norms, partial(_compute_exact_squares, x, centroids))

    return compute_squares
