"""Sums by cluster over all rows of a `FeatureMatrix`: dense, sparse, weighted or distributed."""

from collections.abc import Callable
from functools import reduce
from operator import add

import numpy as np

from ..._backends import HOST, Array
from ..._primitives import slice_optional
from ..._runtime.allocation import check_allocation
from ..._structures import FeatureMatrix
from . import sparse_moments
from .segment_reductions import (
    Centroids,
    ClusterMoments,
    Clusters,
    sum_about_references,
    sum_centroid_distances,
    sum_weighted_about_references,
    sum_weighted_centroid_distances,
)

type Sums = tuple[Array, ...]


def sum_moments(
    rows: FeatureMatrix, clusters: Clusters, reference_points: Array | None = None
) -> ClusterMoments:
    """Return the moments of `clusters` about `reference_points`: (n_clusters, n_features).

    The default is a member of each cluster, so that equal points give sums of exactly 0.
    """
    if reference_points is None:
        if rows.is_sparse:
            check_allocation(
                8 * clusters.ids.shape[0] * rows.shape[1],
                f"X is sparse with {rows.shape[1]:,} features, and its dense centroids",
                "Reduce the features first, or pass all of X to an index without determinants.",
            )
        reference_points = rows.backend.as_float64(rows.take(clusters.last_member_indices))
    sums, squares = _reduce_blocks(
        rows,
        clusters,
        reference_points,
        sum_about_references,
        sum_weighted_about_references,
        sparse_moments.sum_about_references,
    )
    return ClusterMoments(clusters.sizes, reference_points, sums, squares)


def sum_radii(rows: FeatureMatrix, clusters: Clusters, centroids: Centroids) -> Array:
    """Return each cluster's weighted sum of distances to its centroid, of shape (n_clusters,)."""
    return _reduce_blocks(
        rows,
        clusters,
        centroids,
        sum_centroid_distances,
        sum_weighted_centroid_distances,
        sparse_moments.sum_centroid_distances,
    )[0]


def _reduce_blocks(
    rows: FeatureMatrix,
    clusters: Clusters,
    centers: Array | Centroids,
    unweighted_kernel: Callable[..., Sums],
    weighted_kernel: Callable[..., Sums],
    sparse_kernel: Callable[..., Sums],
) -> Sums:
    """Apply the kernel that suits `rows` and `clusters` to each block, and add up the results.

    Each kernel takes (x, codes, weights, centers, backend) and returns a tuple of arrays, except
    that `unweighted_kernel` takes optional `ClusterRuns` instead of weights.
    """
    if clusters.weights is None and rows.is_one_block:
        return unweighted_kernel(rows.array, clusters.codes, clusters.runs, centers, rows.backend)
    backend, n_clusters = rows.backend, clusters.ids.shape[0]

    def reduce_chunk(rows: FeatureMatrix, codes: Array, weights: Array | None) -> Sums:
        sum_block = unweighted_kernel if weights is None else weighted_kernel
        n_rows = max(rows.rows_per_kernel, 8 * n_clusters)  # amortises adding the results
        if rows.is_sparse:
            n_rows = sparse_moments.get_rows_per_block(rows.array, n_clusters)
            rows, sum_block = FeatureMatrix(rows.array, HOST), sparse_kernel
        # The unweighted kernel receives weights=None as its `runs`, which a block lacks too.
        block_sums = rows.map(
            lambda x, block_rows: sum_block(
                x, codes[block_rows], slice_optional(weights, block_rows), centers, backend
            ),
            n_rows,
        )
        return reduce(_add_sums, block_sums)

    return rows.reduce_chunks(reduce_chunk, _add_sums, clusters.codes, clusters.weights)


@np.errstate(all="ignore")
def _add_sums(left: Sums, right: Sums) -> Sums:
    return tuple(map(add, left, right))
