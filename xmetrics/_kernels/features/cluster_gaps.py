"""The separation of Dunn's index on the host, without the tiles that cannot contain it.

Two clusters are at least as far apart as their projections onto the line through their centroids.
"""

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import get_block_size, make_slices
from ..._runtime.blas_threads import limit_blas_threads
from ..._runtime.progress import open_progress_bar
from ..._runtime.thread_pool import map_ordered
from .distance_tiles import reduce_tile
from .pairwise_reduction import (
    FLOAT64_EXTENT,
    ClusterSortedPoints,
    Tile,
    load_numba_for_pairs,
    split_into_tiles,
)
from .segment_reductions import compute_squared_norms

MAX_CLUSTERS = 2048  # the gaps are a matrix of this size squared
MIN_POINTS, MIN_MEAN_CLUSTER_SIZE = 5000, 64  # below these, bounds that fail cost too much
GAP_MARGIN = 1e-9  # relative to the lengths that a gap is computed from
MAX_TILE_FRACTION = 0.3  # a float64 tile costs about two of the all-pairs pass


def _compute_cluster_gaps(points: ClusterSortedPoints, parallel: bool) -> Array:
    """Return lower bounds on the Euclidean distances between clusters: (n_clusters, n_clusters)."""
    members = np.split(points.x, points.bounds[1:-1])
    centers = np.stack([x.mean(axis=0, dtype=np.float64) for x in members])

    @np.errstate(under="ignore")
    def project_cluster(cluster: int) -> Array:
        """Return the distance from its points to the bisecting plane with each other cluster."""
        x, directions = members[cluster], centers - centers[cluster]
        lengths = np.sqrt(compute_squared_norms(directions, HOST))
        directions /= np.maximum(lengths, 1e-140)[:, None]  # a smaller square may have underflowed
        projections, radius = np.full(len(centers), -np.inf), 0.0
        for rows in make_slices(len(x), max(get_block_size(HOST) // len(centers), 128)):
            z = x[rows] - centers[cluster]
            projections = np.maximum(projections, (z @ directions.T).max(axis=0))
            radius = max(radius, np.sqrt(compute_squared_norms(z, HOST).max()))
        distances = lengths / 2 - projections - GAP_MARGIN * (lengths + radius)
        return np.where(lengths > 1e-140, distances, -np.inf)

    half_gaps = np.stack(list(map_ordered(project_cluster, range(len(members)), parallel)))
    return np.maximum(half_gaps + half_gaps.T, 0.0)


def _compute_tile_gaps(points: ClusterSortedPoints, tiles: list[Tile], parallel: bool) -> Array:
    """Return lower bounds on the Euclidean distance between different clusters in two `tiles`.

    The result has shape (n_tiles, n_tiles), and is infinite where both tiles hold only one and the
    same cluster.
    """
    gaps = _compute_cluster_gaps(points, parallel)
    np.fill_diagonal(gaps, np.inf)
    # For a repeated start, `reduceat` returns that one row, which is right for a cluster's chunks.
    starts = [tile.block.first_cluster for tile in tiles]
    return np.minimum.reduceat(np.minimum.reduceat(gaps, starts, axis=0), starts, axis=1)


def compute_pruned_separation(
    points: ClusterSortedPoints, progress: bool, backend: Backend
) -> float | None:
    """Return the minimum Euclidean distance between clusters, or None if all pairs are cheaper.

    That comparison includes the pairs within clusters, which the caller needs for the diameter.
    """
    n_points, n_clusters = points.x.shape[0], points.sizes.shape[0]
    max_clusters = min(MAX_CLUSTERS, n_points // MIN_MEAN_CLUSTER_SIZE)
    if backend is not HOST or n_points < MIN_POINTS or n_clusters > max_clusters:
        return None
    tiles = split_into_tiles(points, backend)
    sizes = np.array([tile.block.x.shape[0] for tile in tiles])
    max_pairs = MAX_TILE_FRACTION * n_points * n_points / 2
    n_own_pairs = np.sum(np.diff(points.bounds) ** 2.0) / 2 + np.sum(sizes**2.0) / 2
    if n_own_pairs > max_pairs:
        return None

    @np.errstate(under="ignore")
    def compute_separation(pair: Array) -> float:
        a, b = tiles[pair[0]].block, tiles[pair[1]].block
        return reduce_tile(a, b, "euclidean", FLOAT64_EXTENT, backend).min_inter_distance.min()

    with limit_blas_threads(backend, n_points * n_points) as parallel:
        gaps = _compute_tile_gaps(points, tiles, parallel)
        separation = compute_separation(np.unravel_index(gaps.argmin(), gaps.shape))
        pairs = np.argwhere(np.triu(gaps < separation))
        pair_counts = sizes[pairs].prod(axis=1)
        if n_own_pairs + pair_counts.sum() > max_pairs:
            return None
        load_numba_for_pairs(
            n_own_pairs + pair_counts.sum(), points.x.shape[1], "euclidean", backend
        )
        with open_progress_bar(int(pair_counts.sum()), "distances", progress) as advance:
            minima = map_ordered(compute_separation, pairs, parallel)
            for minimum, pair_count in zip(minima, pair_counts.tolist(), strict=True):
                separation = min(separation, minimum)
                advance(pair_count)
    return separation
