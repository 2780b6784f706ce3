"""All pairwise distances, computed tile by tile and reduced to a few values per point."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import make_slices, slice_optional
from ..._runtime.blas_threads import limit_blas_threads
from ..._runtime.dispatch import NUMBA_LOAD_SECONDS, kernel, load_numba
from ..._runtime.progress import ProgressCallback, open_progress_bar
from ..._runtime.thread_pool import map_ordered
from .distance_tiles import (
    AnyMetric,
    PointBlock,
    TileReduction,
    estimate_seconds_per_pair,
    reduce_tile,
)

FLOAT64_EXTENT = None  # the `extent` that requests float64 accuracy from `reduce_tile`


class ClusterSortedPoints(NamedTuple):
    """Points sorted by cluster, so that each cluster is a contiguous range of rows."""

    x: Array  # (n_points, n_features)
    codes: Array  # (n_points,), ascending cluster indices
    sizes: Array  # (n_clusters,), float64
    bounds: Array  # (n_clusters + 1,), NumPy: cluster k is rows bounds[k]:bounds[k + 1]
    extent: float | None  # bounds all coordinate differences; None requests float64 accuracy
    weights: Array | None = None  # (n_points,), float64


class PointSums(NamedTuple):
    """Reductions of each point's distances to all points: float64, of shape (n_points,)."""

    intra_cluster_sum: Array  # sum of the distances within the point's cluster
    inter_cluster_sum: Array  # sum of the distances to all other clusters
    nearest_cluster_mean: Array  # minimum mean distance to another cluster


class PairSums(NamedTuple):
    """`PointSums`, with optional bounds on each point's extreme distances, of shape (n_points,).

    The extremes are bounds as in `TileReduction`, except that a pair may count for only
    one of its two points. If float32 accuracy suffices, a tuned kernel omits them unless
    `with_extremes` is set.
    """

    sums: PointSums
    min_inter_distance: Array | None = None
    max_intra_distance: Array | None = None


class Tile(NamedTuple):
    """Consecutive sorted points: one or more complete clusters, or a chunk of a large one."""

    rows: slice
    block: PointBlock
    ends_cluster: bool  # whether the tile includes the last point of its last cluster


def get_tile_size(backend: Backend) -> int:
    """Return the maximum number of points in a `Tile`."""
    return 512 if backend is HOST else 4096


def iterate_cluster_ranges(bounds: Array, max_points: int) -> Iterator[tuple[int, int]]:
    """Yield (start, stop) ranges of consecutive clusters with at most `max_points` points in total.

    A larger cluster gets a range to itself. `bounds`, a NumPy array of shape (n_clusters + 1,),
    holds the first row of each cluster, followed by the number of rows.
    """
    start = 0
    while start < len(bounds) - 1:
        stop = max(start + 1, int(np.searchsorted(bounds, bounds[start] + max_points, "right")) - 1)
        yield start, stop
        start = stop


def split_into_tiles(points: ClusterSortedPoints, backend: Backend) -> list[Tile]:
    """Return tiles that cover `points` in order. A large cluster is split into equal chunks."""
    tile_size, tiles = get_tile_size(backend), []
    for first_cluster, stop_cluster in iterate_cluster_ranges(points.bounds, tile_size):
        start, stop = int(points.bounds[first_cluster]), int(points.bounds[stop_cluster])
        n_tiles = math.ceil((stop - start) / tile_size)
        for chunk in make_slices(stop - start, math.ceil((stop - start) / n_tiles)):
            rows = slice(start + chunk.start, start + chunk.stop)
            weights = slice_optional(points.weights, rows)
            block = PointBlock(
                points.x[rows, :],
                points.codes[rows],
                first_cluster,
                stop_cluster - first_cluster,
                weights,
            )
            tiles.append(Tile(rows, block, ends_cluster=rows.stop == stop))
    return tiles


def reduce_cluster_totals(
    totals: Array, codes: Array, first_cluster: int, sizes: Array, backend: Backend
) -> PointSums:
    """Return `PointSums` from `totals`, each point's summed distances to consecutive clusters.

    `totals` has shape (n_points, n_columns), and column j belongs to cluster `first_cluster + j`.
    `codes` holds the cluster of each point, and `sizes` the sizes of all clusters.
    """
    xp, stop_cluster = backend.xp, first_cluster + totals.shape[1]
    is_member = codes[:, None] == backend.arange(first_cluster, stop_cluster)
    return PointSums(
        xp.sum(xp.where(is_member, totals, 0.0), axis=1),
        xp.sum(xp.where(is_member, 0.0, totals), axis=1),
        xp.min(xp.where(is_member, math.inf, totals / sizes[first_cluster:stop_cluster]), axis=1),
    )


def _merge_sums(left: PointSums, right: PointSums, xp: Any) -> PointSums:
    """Combine the sums of the same points over two disjoint sets of clusters."""
    return PointSums(
        left.intra_cluster_sum + right.intra_cluster_sum,
        left.inter_cluster_sum + right.inter_cluster_sum,
        xp.minimum(left.nearest_cluster_mean, right.nearest_cluster_mean),
    )


def concat_columns(records: Sequence[Sequence[Array]], xp: Any) -> tuple[Array, ...]:
    """Return one array for each field of `records`: the concatenation of that field's arrays."""
    return tuple(xp.concat(column) for column in zip(*records, strict=True))


@np.errstate(under="ignore")
def _accumulate_tiles(
    block: PointBlock,
    reduced_tiles: Iterable[tuple[Tile, TileReduction]],
    sizes: Array,
    backend: Backend,
) -> PairSums:
    """Return the `PairSums` of `block`, from its reductions against consecutive column tiles.

    `sizes` holds the sizes of all clusters.
    """
    xp = backend.xp
    zeros = backend.zeros(block.x.shape[0], xp.float64)
    sums, min_inter_distance, max_intra_distance = (
        PointSums(zeros, zeros, zeros + math.inf),
        zeros + math.inf,
        zeros,
    )
    totals = 0.0
    for tile, reduction in reduced_tiles:
        min_inter_distance = xp.minimum(min_inter_distance, reduction.min_inter_distance)
        max_intra_distance = xp.maximum(max_intra_distance, reduction.max_intra_distance)
        totals = reduction.row_sums + totals
        if tile.ends_cluster:
            cluster_sums = reduce_cluster_totals(
                totals, block.codes, tile.block.first_cluster, sizes, backend
            )
            sums, totals = _merge_sums(sums, cluster_sums, xp), 0.0
    return PairSums(sums, min_inter_distance, max_intra_distance)


def _concat_pair_sums(blocks: Sequence[PairSums], xp: Any) -> PairSums:
    """Concatenate the `PairSums` of consecutive blocks of points."""
    *sums, min_inter_distance, max_intra_distance = concat_columns(
        [(*block.sums, block.min_inter_distance, block.max_intra_distance) for block in blocks], xp
    )
    return PairSums(PointSums(*sums), min_inter_distance, max_intra_distance)


def load_numba_for_pairs(
    n_pairs: float, n_features: int, metric: AnyMetric, backend: Backend
) -> None:
    """Load numba if `n_pairs` distances justify it. Dispatch sees only one tile at a time."""
    seconds = n_pairs * estimate_seconds_per_pair(n_features, metric)
    if backend is HOST and seconds > NUMBA_LOAD_SECONDS:
        load_numba()


def compute_pair_sums(
    points: ClusterSortedPoints,
    metric: AnyMetric,
    progress: bool,
    backend: Backend,
    *,
    with_extremes: bool = False,
) -> PairSums:
    """Return the `PairSums` of all points, with a progress bar if `progress` is set.

    Set `with_extremes` if the result is for `compute_exact_extremes`.
    """
    n_pairs = points.x.shape[0] ** 2 // 2
    load_numba_for_pairs(n_pairs, points.x.shape[1], metric, backend)
    with open_progress_bar(n_pairs, "distances", progress) as advance:
        return reduce_all_pairs(points, metric, with_extremes, advance, backend)


@kernel("triton")
@np.errstate(under="ignore")
def reduce_all_pairs(
    points: ClusterSortedPoints,
    metric: AnyMetric,
    with_extremes: bool,
    advance: ProgressCallback,
    backend: Backend,
) -> PairSums:
    """Return the `PairSums` of all points, and report the number of finished pairs to `advance`.

    Each pair is computed once: a tile of rows is reduced against itself and the later tiles.
    """
    xp, n_points = backend.xp, points.x.shape[0]
    tiles, cancelled = split_into_tiles(points, backend), threading.Event()

    def reduce_tile_row(i: int) -> tuple[PairSums, list[Array], list[Array]]:
        """Return the `PairSums` of `tiles[i]` over `tiles[i:]`, and two lists of arrays.

        For each later tile, the lists hold its points' summed distances to `tiles[i]` and, if
        `tiles[i]` has several clusters, their minimum mean distance to one of those.
        """
        block, column_sums, column_means = tiles[i].block, [], []
        row_sizes = points.sizes[block.first_cluster : block.first_cluster + block.n_clusters, None]

        def iterate_reductions() -> Iterator[tuple[Tile, TileReduction]]:
            for tile in takewhile(lambda _: not cancelled.is_set(), tiles[i:]):
                reduction = reduce_tile(block, tile.block, metric, points.extent, backend)
                if tile is not tiles[i]:
                    column_sums.append(xp.sum(reduction.column_sums, axis=0))
                    if block.n_clusters > 1:
                        column_means.append(xp.min(reduction.column_sums / row_sizes, axis=0))
                yield tile, reduction

        return (
            _accumulate_tiles(block, iterate_reductions(), points.sizes, backend),
            column_sums,
            column_means,
        )

    # Contributions of the finished rows to the remaining points. `pending_sum` holds the
    # distances to clusters whose last tile has not been added yet.
    pending_sum = inter_sum = backend.zeros(n_points, xp.float64)
    nearest_mean, blocks = inter_sum + math.inf, []
    with limit_blas_threads(backend, n_points * n_points) as parallel, ExitStack() as on_exit:
        results = map_ordered(reduce_tile_row, range(len(tiles)), parallel and len(tiles) > 2)
        on_exit.callback(cancelled.set)  # after Ctrl-C, the workers stop at their next tile
        for tile, (pair_sums, column_sums, column_means) in zip(tiles, results, strict=True):
            n_rows = tile.block.x.shape[0]
            sums = _merge_sums(
                pair_sums.sums,
                PointSums(pending_sum[:n_rows], inter_sum[:n_rows], nearest_mean[:n_rows]),
                xp,
            )
            blocks.append(pair_sums._replace(sums=sums))
            advance(n_rows * (n_points - tile.rows.start) - n_rows * n_rows // 2)
            if tile is tiles[-1]:
                break
            pending_sum, inter_sum, nearest_mean = (
                pending_sum[n_rows:] + xp.concat(column_sums),
                inter_sum[n_rows:],
                nearest_mean[n_rows:],
            )
            if tile.ends_cluster:
                size = points.sizes[tile.block.first_cluster]
                means = xp.concat(column_means) if column_means else pending_sum / size
                inter_sum, nearest_mean = (
                    inter_sum + pending_sum,
                    xp.minimum(nearest_mean, means),
                )
                pending_sum = xp.zeros_like(pending_sum)
    return _concat_pair_sums(blocks, xp)


def recompute_rows(
    points: ClusterSortedPoints, index: Array, metric: AnyMetric, backend: Backend
) -> PairSums:
    """Return the `PairSums` of the points at ascending `index`, with float64 accuracy."""
    xp, tiles, blocks = backend.xp, split_into_tiles(points, backend), []
    for chunk in make_slices(index.shape[0], get_tile_size(backend)):
        x, codes = xp.take(points.x, index[chunk], axis=0), points.codes[index[chunk]]
        weights = slice_optional(points.weights, index[chunk])
        block = PointBlock(x, codes, int(codes[0]), int(codes[-1] - codes[0]) + 1, weights)
        reductions = (
            (tile, reduce_tile(block, tile.block, metric, FLOAT64_EXTENT, backend))
            for tile in tiles
        )
        blocks.append(_accumulate_tiles(block, reductions, points.sizes, backend))
    return _concat_pair_sums(blocks, xp)


def compute_exact_extremes(
    points: ClusterSortedPoints, pair_sums: PairSums, backend: Backend
) -> tuple[Array, Array]:
    """Return the minimum inter-cluster and maximum intra-cluster Euclidean distance, in float64.

    Only the points whose bounds in `pair_sums` allow them to be extreme are recomputed.
    """
    xp = backend.xp
    extreme_rows = xp.sort(
        xp.stack([xp.argmin(pair_sums.min_inter_distance), xp.argmax(pair_sums.max_intra_distance)])
    )
    exact = recompute_rows(points, extreme_rows, "euclidean", backend)
    separation, diameter = xp.min(exact.min_inter_distance), xp.max(exact.max_intra_distance)
    candidates = xp.nonzero(
        (pair_sums.min_inter_distance < separation) | (pair_sums.max_intra_distance > diameter)
    )[0]
    if candidates.shape[0]:
        exact = recompute_rows(points, candidates, "euclidean", backend)
        separation = xp.minimum(separation, xp.min(exact.min_inter_distance))
        diameter = xp.maximum(diameter, xp.max(exact.max_intra_distance))
    return separation, diameter


def compute_max_diameter(points: ClusterSortedPoints, backend: Backend) -> Array:
    """Return the maximum Euclidean distance within a cluster. Inter-cluster tiles are skipped."""
    xp, blocks = backend.xp, [tile.block for tile in split_into_tiles(points, backend)]

    @np.errstate(under="ignore")
    def reduce_tile_row(i: int) -> Array:
        same_cluster = takewhile(
            lambda block: block.first_cluster == blocks[i].first_cluster, blocks[i:]
        )
        maxima = [
            reduce_tile(blocks[i], block, "euclidean", FLOAT64_EXTENT, backend).max_intra_distance
            for block in same_cluster
        ]
        return xp.max(xp.stack(maxima))

    with limit_blas_threads(backend, points.x.shape[0] ** 2) as parallel:
        return xp.max(xp.stack(list(map_ordered(reduce_tile_row, range(len(blocks)), parallel))))
