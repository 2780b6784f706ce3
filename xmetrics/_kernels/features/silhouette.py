"""Silhouettes of blocks of points, and the distance sums that need only the centroids."""

from typing import Any

from ..._backends import Array, Backend
from ..._runtime.dispatch import kernel
from .distance_tiles import PARALLEL_TOLERANCE, compute_squared_distances
from .pairwise_reduction import PointSums, reduce_cluster_totals
from .segment_reductions import Centroids, compute_squared_norms


def compute_contrast(inner: Array, outer: Array, xp: Any) -> Array:
    """Return `(outer - inner) / max(inner, outer)` elementwise, or 0 where both are 0."""
    maximum = xp.maximum(inner, outer)
    return (outer - inner) / xp.where(maximum == 0, 1.0, maximum)


def compute_silhouettes(sums: PointSums, point_cluster_sizes: Array, xp: Any) -> Array:
    """Return each point's silhouette, of shape (n_points,). That of a singleton is 0.

    `point_cluster_sizes` holds the size of each point's cluster.
    """
    is_singleton = point_cluster_sizes == 1
    intra_mean = sums.intra_cluster_sum / xp.where(is_singleton, 1.0, point_cluster_sizes - 1)
    return xp.where(is_singleton, 0.0, compute_contrast(intra_mean, sums.nearest_cluster_mean, xp))


def compute_squares_to_centroids(x: Array, centroids: Centroids, backend: Backend) -> Array:
    """Return the squared distances from `x` to `centroids`: float64, (n_points, n_clusters)."""
    return compute_squared_distances(
        backend.as_float64(x), centroids.reference_points, backend, None, centroids.offsets
    )


def compute_squared_totals(x: Array, centroids: Centroids, backend: Backend) -> Array:
    """Return each point's summed squared distances to each cluster: (n_points, n_clusters)."""
    return (
        centroids.sizes * compute_squares_to_centroids(x, centroids, backend)
        + centroids.within_squares
    )


def compute_cosine_sums(
    x: Array, codes: Array, centroids: Centroids, backend: Backend
) -> PointSums:
    """Return twice the cosine `PointSums` of the normalized rows `x`, in clusters `codes`.

    The squared distance of unit vectors is twice their cosine distance. A zero vector is at cosine
    distance 1 from all other points, as if it were orthogonal to them.
    """
    xp, (sizes, reference_points, offsets, within) = backend.xp, centroids
    # The squared norms of a cluster's points add up to its size minus its number of zero vectors.
    n_zeros = xp.round(
        sizes - within - sizes * compute_squared_norms(reference_points + offsets, backend)
    )
    is_zero = backend.as_float64(compute_squared_norms(x, backend) == 0)
    totals = compute_squared_totals(x, centroids, backend) + (n_zeros + is_zero[:, None] * sizes)
    intra_sum, inter_sum, nearest_mean = reduce_cluster_totals(totals, codes, 0, sizes, backend)
    intra_sum = xp.abs(
        xp.where(intra_sum < PARALLEL_TOLERANCE * xp.take(sizes, codes), 0.0, intra_sum)
        - 2 * is_zero
    )
    inter_sum = xp.where(inter_sum < PARALLEL_TOLERANCE * xp.sum(sizes), 0.0, inter_sum)
    return PointSums(
        intra_sum, inter_sum, xp.where(nearest_mean < PARALLEL_TOLERANCE, 0.0, nearest_mean)
    )


@kernel("triton")
def compute_cosine_silhouettes(
    x: Array, codes: Array, centroids: Centroids, backend: Backend
) -> Array:
    """Return the cosine silhouettes of the normalized rows `x`, of shape (n_points,).

    `codes` holds each row's index into `centroids`, of which there must be at least two.
    """
    sums = compute_cosine_sums(x, codes, centroids, backend)
    return compute_silhouettes(sums, backend.xp.take(centroids.sizes, codes), backend.xp)
