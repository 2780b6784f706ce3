"""Core distances, minimum spanning trees and separations of all clusters, in linear memory.

The mutual reachability of two points is the maximum of their distance and their two core distances.
Points and core distances are float64.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import scatter_min, scatter_sum
from ..._runtime.blas_threads import limit_blas_threads
from ..._runtime.dispatch import kernel
from ..._runtime.progress import ProgressCallback
from ..._runtime.thread_pool import map_ordered
from .distance_tiles import AnyMetric, compute_direct_distances, compute_distances
from .pairwise_reduction import (
    ClusterSortedPoints,
    concat_columns,
    iterate_cluster_ranges,
    split_into_tiles,
)
from .precomputed_distances import get_dimension

NO_DISTANCE = 2.0**1000  # a sentinel; rounding or dividing infinity would give NaN
# Veltkamp splitters, which round off 13 or 5 of the 53 mantissa bits of float64.
COARSE_SPLITTER, FINE_SPLITTER = 2.0**13 + 1, 2.0**5 + 1


def select_splitter(core_distances: Array, backend: Backend) -> float:
    """Return the splitter for `round_mantissa`: the fine one if a core distance is a far outlier.

    Rounded to 40 bits, such an outlier would be equally far from many points.
    """
    positive = backend.xp.sort(core_distances[core_distances > 0])
    has_outlier = positive.shape[0] and positive[-1] > 2.0**20 * positive[positive.shape[0] // 4]
    return FINE_SPLITTER if has_outlier else COARSE_SPLITTER


def round_mantissa(value: Array, splitter: float = COARSE_SPLITTER) -> Array:
    """Round off the low mantissa bits of `value`, so that mathematically equal distances tie."""
    shifted = value * splitter
    return shifted - (shifted - value)


def _compute_reachability(
    distances: Array, row_cores: Array, column_cores: Array, xp: Any
) -> Array:
    """Return the mutual reachabilities, (n_rows, n_columns), from distances and core distances."""
    return xp.maximum(xp.maximum(distances, column_cores), row_cores[:, None])


def count_intra_cluster_pairs(points: ClusterSortedPoints) -> int:
    """Return the number of ordered pairs within clusters, including each point with itself."""
    return int(np.sum(np.diff(points.bounds) ** 2))


def _estimate_seconds(points: ClusterSortedPoints, *_: object) -> float:
    """Return NumPy's time for core distances plus trees: the first kernel loads numba for both."""
    return count_intra_cluster_pairs(points) * (1.5e-8 + 8e-10 * points.x.shape[1])


def _iterate_intra_cluster_tiles(
    points: ClusterSortedPoints, metric: AnyMetric, backend: Backend
) -> Iterator[tuple[slice, slice, Array]]:
    """Yield (rows, columns, distances) for tiles that cover all pairs within clusters.

    The slice `columns` spans the clusters of the slice `rows`. `distances` has shape
    (n_rows, n_columns), and is `NO_DISTANCE` between different clusters.
    """
    # Small clusters share a tile, though the pairs between them are wasted.
    max_pairs, shared_width = (1 << 15, 64) if backend is HOST else (1 << 24, 1 << 12)
    for first_cluster, stop_cluster in iterate_cluster_ranges(points.bounds, shared_width):
        columns = slice(int(points.bounds[first_cluster]), int(points.bounds[stop_cluster]))
        n_rows = max(max_pairs // (columns.stop - columns.start), 1)
        for start in range(columns.start, columns.stop, n_rows):
            rows = slice(start, min(start + n_rows, columns.stop))
            distances = compute_direct_distances(
                points.x[rows, :], points.x[columns, :], metric, backend
            )
            if stop_cluster - first_cluster > 1:
                is_same_cluster = points.codes[rows, None] == points.codes[columns]
                distances = backend.xp.where(is_same_cluster, distances, NO_DISTANCE)
            yield rows, columns, distances


@kernel("numba", "triton", seconds=_estimate_seconds)
@np.errstate(under="ignore")
def sum_inverse_powers(
    points: ClusterSortedPoints, metric: AnyMetric, advance: ProgressCallback, backend: Backend
) -> tuple[Array, Array]:
    """Return each point's minimum positive distance m in its cluster, and sum((m / distance)**d).

    d is the dimension of the data, and the sum is over the positive distances in the cluster. Both
    results have shape (n_points,). Without a positive distance they are `NO_DISTANCE` and 0.
    """
    xp, n_points, blocks = backend.xp, points.x.shape[0], []
    n_pairs, dimension = count_intra_cluster_pairs(points), get_dimension(points.x, metric)
    for rows, _, distances in _iterate_intra_cluster_tiles(points, metric, backend):
        distances = xp.where((distances > 0) & (distances < NO_DISTANCE), distances, math.inf)
        min_distance = xp.min(distances, axis=1)
        min_distance = xp.where(min_distance < NO_DISTANCE, min_distance, NO_DISTANCE)
        blocks.append(
            (min_distance, xp.sum((min_distance[:, None] / distances) ** dimension, axis=1))
        )
        advance(n_pairs * (rows.stop - rows.start) // n_points)
    return concat_columns(blocks, xp)


@kernel("triton")
def find_nearest_other_component(
    points: ClusterSortedPoints,
    core_distances: Array,
    component: Array,
    metric: AnyMetric,
    splitter: float,
    backend: Backend,
) -> tuple[Array, Array]:
    """Return each point's minimum mutual reachability to another component of its cluster.

    Also return the lowest index of a point that attains it. Both results, `core_distances` and the
    integer `component` have shape (n_points,). If a cluster is a single component, its
    reachabilities are `NO_DISTANCE` and its indices are arbitrary.
    """
    xp, blocks = backend.xp, []
    for rows, columns, distances in _iterate_intra_cluster_tiles(points, metric, backend):
        reachability = _compute_reachability(
            round_mantissa(distances, splitter), core_distances[rows], core_distances[columns], xp
        )
        reachability = xp.where(
            component[rows, None] == component[columns], NO_DISTANCE, reachability
        )
        blocks.append(
            (xp.min(reachability, axis=1), columns.start + xp.argmin(reachability, axis=1))
        )
    return concat_columns(blocks, xp)


@kernel("numba")
@np.errstate(under="ignore")
def build_spanning_trees(
    points: ClusterSortedPoints,
    core_distances: Array,
    metric: AnyMetric,
    advance: ProgressCallback,
    backend: Backend,
) -> tuple[Array, Array]:
    """Return each point's parent in its cluster's minimum spanning tree, and that edge's weight.

    Both have shape (n_points,). A cluster's first point is its own parent, with weight 0. Weights
    are mutual reachabilities, and ties are broken by the lower, then the higher point index. This
    is Boruvka's algorithm: in each round, every component merges along its minimum edge.
    """
    xp, n_points = backend.xp, points.x.shape[0]
    component = index = backend.arange(0, n_points)  # a component's id is one of its points
    n_rounds = int(np.diff(points.bounds).max()).bit_length() - 1  # each halves the components
    n_missing, edges = n_points - (len(points.bounds) - 1), []
    splitter = select_splitter(core_distances, backend)
    for rounds_left in range(n_rounds, 0, -1):
        reachability, neighbor = find_nearest_other_component(
            points, core_distances, component, metric, splitter, backend
        )
        is_minimum = (
            reachability == scatter_min(component, reachability, n_points, backend)[component]
        ) & (reachability < NO_DISTANCE)
        edge_keys = backend.as_float64(
            xp.minimum(index, neighbor) * n_points + xp.maximum(index, neighbor)
        )
        min_keys = scatter_min(
            component, xp.where(is_minimum, edge_keys, math.inf), n_points, backend
        )
        # Two components may choose the same edge. Only the one with the higher id adds it.
        other_component = component[neighbor]
        is_mutual = (min_keys[other_component] == edge_keys) & (component < other_component)
        chosen = xp.nonzero((min_keys[component] == edge_keys) & ~is_mutual)[0]
        edges.append((chosen, neighbor[chosen], reachability[chosen]))
        n_missing -= chosen.shape[0]
        advance(count_intra_cluster_pairs(points) // n_rounds * (1 if n_missing else rounds_left))
        if not n_missing:
            break
        merged_into = index + scatter_sum(
            component[chosen], (other_component - component)[chosen], n_points, backend
        )
        for _ in range(rounds_left + 1):  # pointer jumping: each step doubles the path length
            merged_into = merged_into[merged_into]
        component = merged_into[component]
    tails, heads, reachability = concat_columns(edges, xp)
    return _root_trees(points, tails, heads, reachability, backend)


def _root_trees(
    points: ClusterSortedPoints, tails: Array, heads: Array, reachability: Array, backend: Backend
) -> tuple[Array, Array]:
    """Return each point's parent and edge weight, with each tree rooted at its first point.

    `tails`, `heads` and `reachability`, of shape (n_edges,), list the undirected edges. An Euler
    tour traverses each edge twice, first from parent to child. Pointer jumping ranks the tour.
    """
    xp, n_points, n_edges = backend.xp, points.x.shape[0], tails.shape[0]
    source = xp.concat([tails, heads])
    order = xp.argsort(source)
    source, target = source[order], xp.concat([heads, tails])[order]
    reverse_edge = xp.argsort(order)[(order + n_edges) % (2 * n_edges)]
    # The tour leaves a point by the cyclic successor of the edge by which it arrived.
    wraps = reverse_edge + 1 == xp.searchsorted(source, target, side="right")
    next_edge = xp.where(wraps, xp.searchsorted(source, target), reverse_edge + 1)
    is_last = wraps & (target == backend.from_numpy(points.bounds)[points.codes[target]])
    next_edge = xp.where(is_last, backend.arange(0, 2 * n_edges), next_edge)
    steps_left = backend.as_index(~is_last)
    for _ in range(int(2 * np.diff(points.bounds).max()).bit_length()):
        steps_left, next_edge = steps_left + steps_left[next_edge], next_edge[next_edge]
    descends = steps_left > steps_left[reverse_edge]
    parent_offset = scatter_sum(target, xp.where(descends, source - target, 0), n_points, backend)
    reachability = scatter_sum(
        target, xp.where(descends, reachability[order % n_edges], 0.0), n_points, backend
    )
    return backend.arange(0, n_points) + parent_offset, reachability


def compute_separations(
    points: ClusterSortedPoints,
    core_distances: Array,
    metric: AnyMetric,
    advance: ProgressCallback,
    backend: Backend,
) -> Array:
    """Return each cluster's minimum mutual reachability to another, of shape (n_clusters,).

    That is DBCV's density separation. `core_distances` has shape (n_points,).
    """
    xp, tiles, n_clusters = backend.xp, split_into_tiles(points, backend), points.sizes.shape[0]

    def reduce_tile_row(i: int) -> Array:
        row_tile, minima, clusters = tiles[i], [], []
        for tile in tiles[i:]:
            a, b = row_tile.block, tile.block
            if a.first_cluster == b.first_cluster and a.n_clusters == 1:
                continue
            reachability = _compute_reachability(
                compute_distances(a.x, b.x, metric, backend),
                core_distances[row_tile.rows],
                core_distances[tile.rows],
                xp,
            )
            if tile is row_tile:
                reachability = xp.where(a.codes[:, None] == b.codes, math.inf, reachability)
            minima += [xp.min(reachability, axis=1), xp.min(reachability, axis=0)]
            clusters += [a.codes, b.codes]
        if not minima:
            return backend.zeros(n_clusters, xp.float64) + math.inf
        return scatter_min(xp.concat(clusters), xp.concat(minima), n_clusters, backend)

    separations, n_points = backend.zeros(n_clusters, xp.float64) + math.inf, points.x.shape[0]
    with limit_blas_threads(backend, n_points * n_points) as parallel:
        for tile, minima in zip(
            tiles, map_ordered(reduce_tile_row, range(len(tiles)), parallel), strict=True
        ):
            separations = xp.minimum(separations, minima)
            advance(tile.block.x.shape[0] * (n_points - tile.rows.start))
    return separations
