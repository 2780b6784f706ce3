"""One pass over all pairwise distances for many labellings of the same points.

An atom is a cluster of the common refinement: a maximal set of points that no labelling splits.
Distances are reduced over each atom first, and then folded into the clusters of all labellings.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import concat_blocks, make_slices, scatter_sum, take_rows
from ..._runtime.blas_threads import limit_blas_threads
from ..._runtime.dispatch import kernel
from ..._runtime.progress import open_progress_bar
from ..._runtime.thread_pool import map_ordered
from .distance_tiles import Metric, PointBlock, compute_distances, reduce_tile
from .pairwise_reduction import (
    ClusterSortedPoints,
    Tile,
    get_tile_size,
    load_numba_for_pairs,
    reduce_cluster_totals,
    split_into_tiles,
)

MAX_CLUSTERS = 2048  # per pass, which stores the summed distances from a block of points to each
MAX_LABELLINGS = 64


class CommonRefinement(NamedTuple):
    """The atoms of several labellings.

    Clusters are numbered consecutively across all labellings. Noise is `cluster_starts[-1]`.
    """

    points: ClusterSortedPoints  # sorted by atom; its "clusters" are the atoms
    clusters: Array  # (n_labellings, n_atoms): the cluster of each atom
    sizes: Array  # (n_clusters,), float64: over all labellings
    cluster_starts: list[int]  # each labelling's first cluster, followed by the number of clusters


def plan_shared_passes(n_clusters: Sequence[int], backend: Backend) -> list[list[int]]:
    """Return groups of indices into `n_clusters`, whose labellings should share a pass.

    `n_clusters` holds each labelling's cluster count. Those that are faster alone are omitted.
    """
    passes: list[list[int]] = [[]]
    for i in sorted(range(len(n_clusters)), key=n_clusters.__getitem__):
        n_planned = sum(n_clusters[j] for j in passes[-1])
        if n_planned + n_clusters[i] > MAX_CLUSTERS or len(passes[-1]) == MAX_LABELLINGS:
            passes.append([])
        passes[-1].append(i)
    # A labelling on its own can use symmetry and, on a GPU, the tensor cores.
    return [members for members in passes if len(members) >= (3 if backend is HOST else 8)]


def estimate_shared_cost(n_points: int, n_labellings: int, backend: Backend) -> float:
    """Return the time of a shared pass, in units of one pair of a single labelling's pass.

    It computes each pair twice, and folds the sums into each labelling.
    """
    return n_points * n_points * ((0.8 if backend is HOST else 4) + n_labellings / 64)


def _map_row_blocks(
    function: Callable[[CommonRefinement, list[Tile], slice, Backend], Array],
    atoms: CommonRefinement,
    metric: Metric,
    progress: bool,
    backend: Backend,
) -> Array:
    """Return `function(atoms, tiles, rows, backend)` for all blocks, joined on the last axis.

    `tiles` covers all of `atoms.points`, and `rows` is the slice of one block of them.
    """
    n_points, n_features = atoms.points.x.shape
    n_pairs = n_points * n_points
    tiles, results = split_into_tiles(atoms.points, backend), []
    load_numba_for_pairs(n_pairs, n_features, metric, backend)
    row_slices = make_slices(n_points, get_tile_size(backend))
    reduce_block = np.errstate(under="ignore")(lambda rows: function(atoms, tiles, rows, backend))
    with (
        open_progress_bar(n_pairs, "distances", progress) as advance,
        limit_blas_threads(backend, n_pairs) as parallel,
    ):
        for result in map_ordered(reduce_block, row_slices, parallel):
            results.append(result)
            advance(n_points * result.shape[-1])
    return backend.xp.concat(results, axis=-1)


def _get_point_clusters(atoms: CommonRefinement, rows: slice, backend: Backend) -> Array:
    """Return the clusters of the points `rows`, of shape (n_labellings, n_rows)."""
    return backend.xp.take(atoms.clusters, atoms.points.codes[rows], axis=1)


def compute_stacked_sums(
    atoms: CommonRefinement, metric: Metric, progress: bool, backend: Backend
) -> Array:
    """Return each labelling's `PointSums`, of shape (n_labellings, 3, n_points).

    Distances to noise points are excluded from all sums.
    """

    def reduce_block(
        atoms: CommonRefinement, tiles: list[Tile], rows: slice, backend: Backend
    ) -> Array:
        totals = compute_block_totals(atoms, tiles, rows, metric, backend)
        point_clusters = _get_point_clusters(atoms, rows, backend)
        return reduce_by_labelling(
            totals, point_clusters, atoms.sizes, atoms.cluster_starts, backend
        )

    return _map_row_blocks(reduce_block, atoms, metric, progress, backend)


def compute_stacked_extremes(atoms: CommonRefinement, progress: bool, backend: Backend) -> Array:
    """Return each labelling's Euclidean extremes, as in `PairSums`.

    The result is float64, of shape (n_labellings, 2, n_points).
    """
    return _map_row_blocks(compute_block_extremes, atoms, "euclidean", progress, backend)


@kernel("numba")
def reduce_by_labelling(
    totals: Array, point_clusters: Array, sizes: Array, cluster_starts: list[int], backend: Backend
) -> Array:
    """Return each labelling's `PointSums` for a block, of shape (n_labellings, 3, n_rows).

    `totals` is the result of `compute_block_totals`, and `point_clusters` has shape
    (n_labellings, n_rows). `sizes` and `cluster_starts` are as in `CommonRefinement`.
    """
    sums = [
        reduce_cluster_totals(totals[start:stop, :].T, point_clusters[i, :], start, sizes, backend)
        for i, (start, stop) in enumerate(pairwise(cluster_starts))
    ]
    return backend.xp.stack([backend.xp.stack(point_sums) for point_sums in sums])


@kernel("triton")
def compute_block_totals(
    atoms: CommonRefinement, tiles: list[Tile], rows: slice, metric: Metric, backend: Backend
) -> Array:
    """Return the summed distances from each cluster to each of the points `rows`.

    The result is float64, of shape (n_clusters + 1, n_rows). Its last row, for noise, is
    unspecified. `tiles` must cover all of `atoms.points`.
    """
    xp, points = backend.xp, atoms.points
    x = points.x[rows, :]
    # Labelling the block as a single cluster that matches no atom minimises the work per tile.
    columns = PointBlock(x, backend.zeros(x.shape[0], xp.int64) - 1, first_cluster=-1, n_clusters=1)
    totals = backend.zeros((atoms.cluster_starts[-1] + 1, x.shape[0]), xp.float64)
    for blocks in _iterate_batches(tiles, get_tile_size(backend) // 4):
        sums = [
            reduce_tile(block, columns, metric, points.extent, backend).column_sums
            for block in blocks
        ]
        clusters = [
            atoms.clusters[:, block.first_cluster : block.first_cluster + block.n_clusters]
            for block in blocks
        ]
        totals = fold_sums(
            totals, concat_blocks(sums, backend), xp.concat(clusters, axis=1), backend
        )
    return totals


def _iterate_batches(tiles: list[Tile], min_atoms: int) -> Iterator[list[PointBlock]]:
    """Yield the blocks of `tiles` in batches, all but the last with at least `min_atoms` atoms.

    Batching amortises `fold_sums`, which may write to every cluster.
    """
    blocks, n_atoms = [], 0
    for tile in tiles:
        blocks.append(tile.block)
        n_atoms += tile.block.n_clusters
        if n_atoms >= min_atoms or tile is tiles[-1]:
            yield blocks
            blocks, n_atoms = [], 0


@kernel("numba")
def fold_sums(totals: Array, sums: Array, clusters: Array, backend: Backend) -> Array:
    """Return `totals` with each atom's row of `sums` added to the rows of its `clusters`.

    `totals` has shape (n_clusters + 1, n_rows) and may be modified. `sums` has shape
    (n_atoms, n_rows), and `clusters` has shape (n_labellings, n_atoms).
    """
    xp, n_atoms = backend.xp, sums.shape[0]
    cells = xp.reshape(clusters * n_atoms + backend.arange(0, n_atoms), (-1,))
    membership = scatter_sum(cells, None, totals.shape[0] * n_atoms, backend)
    return totals + xp.reshape(backend.as_float64(membership), (-1, n_atoms)) @ sums


@kernel("triton")
def compute_block_extremes(
    atoms: CommonRefinement, tiles: list[Tile], rows: slice, backend: Backend
) -> Array:
    """Return the extreme distances of the points `rows`, of shape (n_labellings, 2, n_rows).

    Axis 1 holds the minimum inter-cluster and the maximum intra-cluster distance. Each point is
    compared at least with all later points, so every pair counts for one of its two points.
    `tiles` must cover all of `atoms.points`.
    """
    xp, x = backend.xp, atoms.points.x[rows, :]
    point_clusters = _get_point_clusters(atoms, rows, backend)
    zeros = backend.zeros(point_clusters.shape, xp.float64)
    extremes = xp.stack([zeros + math.inf, zeros], axis=1)
    for tile in tiles:
        if tile.rows.stop > rows.start:
            distances = compute_distances(tile.block.x, x, "euclidean", backend)
            extremes = fold_extremes(
                extremes, distances, tile.block.codes, point_clusters, atoms, backend
            )
    return extremes


@kernel("numba")
def fold_extremes(
    extremes: Array,
    distances: Array,
    codes: Array,
    point_clusters: Array,
    atoms: CommonRefinement,
    backend: Backend,
) -> Array:
    """Return `extremes`, of shape (n_labellings, 2, n_columns), updated with a tile of distances.

    `distances` has shape (n_rows, n_columns). `codes` holds the ascending atoms of its rows, and
    `point_clusters`, of shape (n_labellings, n_columns), the clusters of its columns. `extremes`
    may be modified.
    """
    xp, updated = backend.xp, []
    for i in range(point_clusters.shape[0]):
        cluster = take_rows(atoms.clusters[i, :], codes, backend)[:, None]
        is_same_cluster, is_noise = (
            cluster == point_clusters[i, :],
            cluster == atoms.cluster_starts[-1],
        )
        min_inter_distance = xp.min(
            xp.where(is_same_cluster | is_noise, math.inf, distances), axis=0
        )
        max_intra_distance = xp.max(xp.where(is_same_cluster & ~is_noise, distances, 0.0), axis=0)
        pair = (
            xp.minimum(extremes[i, 0, :], min_inter_distance),
            xp.maximum(extremes[i, 1, :], max_intra_distance),
        )
        updated.append(xp.stack(pair))
    return xp.stack(updated)
