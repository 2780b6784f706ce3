"""Reductions over clusters and pairs of clusters, from their moments alone."""

import math
from collections.abc import Sequence

import numpy as np

from ..._backends import Array, Backend
from ..._primitives import concat_blocks, take_rows
from ..._runtime.blas_threads import limit_blas_threads
from ..._runtime.dispatch import kernel
from ..._structures import FeatureMatrix
from .distance_tiles import compute_squared_distances
from .segment_reductions import (
    Centroids,
    ClusterMoments,
    Clusters,
    compute_squared_norms,
    sum_about_references,
    sum_centroid_distances,
)

# A squared centroid distance below this fraction of the clusters' variance is rounding error.
COINCIDENCE_TOLERANCE = 1e-28
# A sum of squares about a reference point has lost digits if it exceeds the sum about the
# centroid by this factor.
FAR_REFERENCE_RATIO = 1e3


def compute_centroids(moments: ClusterMoments, backend: Backend) -> Centroids:
    """Return the centroids of `moments`. That of an empty cluster is its reference point."""
    xp, (sizes, reference_points, sums, squares) = backend.xp, moments
    offsets = sums / xp.where(sizes == 0, 1.0, sizes)[:, None]
    within = xp.abs(squares - sizes * compute_squared_norms(offsets, backend))
    return Centroids(sizes, reference_points, offsets, within)


def center_centroids(centroids: Centroids, backend: Backend) -> Array:
    """Return the centroids minus the mean of all points, of shape (n_clusters, n_features)."""
    xp, (sizes, reference_points, offsets, _) = backend.xp, centroids
    shifted = (reference_points - reference_points[0, :]) + offsets
    return shifted - xp.sum(shifted * sizes[:, None], axis=0) / xp.sum(sizes)


@kernel("numba", "triton", seconds=lambda moments, _: 2e-5 + 8e-9 * moments.sums.size)
@np.errstate(all="ignore")
def summarise_moments(moments: ClusterMoments, backend: Backend) -> tuple[Centroids, Array]:
    """Return the centroids of `moments`, whose clusters must not be empty, and four totals.

    The totals are the number of points, the within-cluster and between-cluster sums of squares, and
    the number of clusters whose reference point exceeds `FAR_REFERENCE_RATIO`. They form a float64
    array, or a tuple if they come from numba.
    """
    xp, sizes = backend.xp, moments.sizes
    centroids = compute_centroids(moments, backend)
    between = sizes * compute_squared_norms(center_centroids(centroids, backend), backend)
    is_far = backend.as_float64(moments.squares > FAR_REFERENCE_RATIO * centroids.within_squares)
    return centroids, xp.sum(xp.stack([sizes, centroids.within_squares, between, is_far]), axis=1)


def read_floats(values: Array, backend: Backend, extra: Array | None = None) -> Sequence[float]:
    """Return the vector `values`, then any scalar `extra`, as floats, in one synchronisation."""
    if type(values) is tuple:  # from numba
        return values
    if extra is not None:
        values = backend.xp.concat([values, backend.xp.reshape(extra, (1,))])
    return backend.to_numpy(values).tolist()


def _estimate_overlap_seconds(centroids: Centroids, *_: object) -> float:
    n_clusters = len(centroids.sizes)
    return 6e-5 + n_clusters * (8e-9 * n_clusters + 1e-10 * centroids.reference_points.size)


@kernel("numba", "triton", seconds=_estimate_overlap_seconds)
def compute_max_overlaps(centroids: Centroids, summed_radii: Array, backend: Backend) -> Array:
    """Return each cluster's maximum Davies-Bouldin ratio to another, of shape (n_clusters,).

    The ratio is the sum of two mean radii over the distance between the two centroids. It is
    infinite if the centroids coincide, and 0 if there is no other cluster. `summed_radii`, of shape
    (n_clusters,), holds the sum of each cluster's distances to its centroid.
    """
    sizes, reference_points, offsets, within = centroids
    (n_clusters, n_features), matrix = (
        reference_points.shape,
        FeatureMatrix(reference_points, backend),
    )
    tolerances = COINCIDENCE_TOLERANCE * (within / sizes + compute_squared_norms(offsets, backend))
    radii = summed_radii / sizes

    def reduce_block(block: Array, rows: slice) -> Array:
        squares = compute_squared_distances(
            block, reference_points, backend, offsets[rows, :], offsets
        )
        return reduce_overlaps(squares, rows, radii, tolerances, backend)

    # Each block centers all centroids again, so it needs enough rows to amortise that.
    n_rows = max(matrix.get_rows_per_block(n_clusters), min(2 * n_features, 512))
    # BLAS's threads would busy-wait after a small product, and slow the next read of X.
    with limit_blas_threads(backend, 4 * n_clusters * n_clusters * n_features) as parallel:
        return concat_blocks(list(matrix.map(reduce_block, n_rows, parallel)), backend)


@kernel("numba")
@np.errstate(all="ignore")
def summarise_overlaps(x: Array, clusters: Clusters, backend: Backend) -> Sequence[float]:
    """Return the four totals of `summarise_moments`, then the sum of `compute_max_overlaps`.

    `x` has shape (n_points, n_features), and `clusters` has no weights. The moments are taken about
    a member of each cluster, without rescaling: the totals tell whether that was accurate. As one
    kernel, it saves a small input the overhead of four.
    """
    reference_points = backend.as_float64(take_rows(x, clusters.last_member_indices, backend))
    sums = sum_about_references(x, clusters.codes, clusters.runs, reference_points, backend)
    centroids, totals = summarise_moments(
        ClusterMoments(clusters.sizes, reference_points, *sums), backend
    )
    (radii,) = sum_centroid_distances(x, clusters.codes, clusters.runs, centroids, backend)
    overlap_sum = backend.xp.sum(compute_max_overlaps(centroids, radii, backend))
    return *read_floats(totals, backend), float(overlap_sum)


@np.errstate(all="ignore")
def reduce_overlaps(
    squares: Array, rows: slice, radii: Array, tolerances: Array, backend: Backend
) -> Array:
    """Return the maximum Davies-Bouldin ratios of the clusters `rows`, of shape (n_rows,).

    `squares`, of shape (n_rows, n_clusters), holds their squared distances to all centroids. The
    mean `radii` and `tolerances` have shape (n_clusters,). Two centroids coincide if their squared
    distance is at most the sum of their tolerances.
    """
    xp, clusters = backend.xp, backend.arange(0, radii.shape[0])
    squares = xp.where(clusters[rows, None] == clusters, math.inf, squares)
    overlaps = xp.sqrt(xp.max((radii[rows, None] + radii) ** 2 / squares, axis=1))
    return xp.where(
        xp.any(squares <= tolerances[rows, None] + tolerances, axis=1), math.inf, overlaps
    )
