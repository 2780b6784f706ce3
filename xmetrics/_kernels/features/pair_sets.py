"""The distances within clusters and those between clusters, as two streams of flat blocks.

Distances come from float64 differences, summed in feature order. Unlike a matrix product, that
gives equal distances equal bits, in whichever tile they lie.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import get_block_size, make_slices, take_rows
from ..._runtime.dispatch import kernel
from ..._runtime.progress import ProgressCallback
from ..._runtime.thread_pool import map_ordered
from .distance_tiles import AnyMetric, compute_direct_distances
from .pairwise_reduction import ClusterSortedPoints, get_tile_size
from .precomputed_distances import DistanceLookup


class DistanceBlock(NamedTuple):
    """Non-negative distances: float64, of shape (n_pairs,)."""

    values: Array
    weights: Array | None = None  # how often each pair counts; None for once


class PairTile(NamedTuple):
    """The pairs of each point i of `rows` with the points `starts[i]:stops[i]` of `columns`."""

    rows: slice
    columns: slice
    starts: Array  # (n_rows,), NumPy, ascending
    stops: Array  # (n_rows,), NumPy, ascending


type TileFunction = Callable[[PairTile], Array]


def _select_pairs(matrix: Array, tile: PairTile, backend: Backend) -> Array:
    """Return the entries of the (n_rows, n_columns) `matrix` that are in `tile`, row by row."""
    if tile.starts[-1] == 0 and tile.stops[0] == matrix.shape[1]:
        return backend.xp.reshape(matrix, (-1,))
    columns = backend.arange(0, matrix.shape[1])
    starts, stops = backend.from_numpy(tile.starts), backend.from_numpy(tile.stops)
    return matrix[(columns >= starts[:, None]) & (columns < stops[:, None])]


@kernel("numba", seconds=lambda x, *_: x.shape[0] ** 2 * (1e-9 + 2e-10 * x.shape[1]))
def make_tile_function(x: Array, metric: AnyMetric, backend: Backend) -> TileFunction:
    """Return a function from a tile of the points `x` to its float64 distances, (n_pairs,).

    The kernel returns a function so that one implementation computes all distances that are
    compared, even if numba loads meanwhile.
    """

    def compute_tile(tile: PairTile) -> Array:
        a, b = backend.as_float64(x[tile.rows, :]), backend.as_float64(x[tile.columns, :])
        distances = _select_pairs(compute_direct_distances(a, b, metric, backend), tile, backend)
        return backend.xp.abs(distances) if callable(metric) else distances  # -0.0 becomes 0.0

    return compute_tile


class PairSet(NamedTuple):
    """The pairs of each of `points`, i, with the points `starts[i]:stops[i]`."""

    points: ClusterSortedPoints
    starts: Array  # (n_points,), NumPy, ascending
    stops: Array  # (n_points,), NumPy, ascending
    copy_pair_count: float  # pairs among the copies of weighted points, all at distance 0
    compute_tile: TileFunction
    backend: Backend

    @property
    def length(self) -> int:
        """The number of values in all blocks together."""
        return int((self.stops - self.starts).sum()) + bool(self.copy_pair_count)

    def _iterate_tiles(self) -> Iterator[PairTile]:
        tile_size = get_tile_size(self.backend)
        for rows in make_slices(len(self.starts), tile_size // 2):
            stop = int(self.stops[rows.stop - 1])
            for start in range(int(self.starts[rows.start]), stop, tile_size):
                width = min(tile_size, stop - start)
                starts, stops = (
                    np.minimum(np.maximum(bounds[rows] - start, 0), width)
                    for bounds in (self.starts, self.stops)
                )
                yield PairTile(rows, slice(start, start + width), starts, stops)

    def _read_block(self, tile: PairTile) -> DistanceBlock:
        weights = self.points.weights
        if weights is not None:
            products = weights[tile.rows, None] * weights[None, tile.columns]
            weights = _select_pairs(products, tile, self.backend)
        return DistanceBlock(self.compute_tile(tile), weights)

    def map[Result](
        self, function: Callable[[DistanceBlock], Result], advance: ProgressCallback
    ) -> Iterator[Result]:
        """Yield `function(block)` for each block, and report its length to `advance`."""
        backend = self.backend

        @np.errstate(under="ignore")
        def process_tile(tile: PairTile) -> tuple[int, Result]:
            block = self._read_block(tile)
            return block.values.shape[0], function(block)

        if self.copy_pair_count:
            zero = backend.zeros(1, backend.xp.float64)
            yield function(DistanceBlock(zero, zero + self.copy_pair_count))
        parallel = backend is HOST and self.length > get_block_size(backend)
        for length, result in map_ordered(process_tile, self._iterate_tiles(), parallel):
            advance(length)
            yield result


def make_pair_sets(
    points: ClusterSortedPoints, metric: AnyMetric, backend: Backend
) -> tuple[PairSet, PairSet]:
    """Return the pairs within clusters, and those between clusters. Weights must be integers."""
    n_points, weights = points.x.shape[0], points.weights
    cluster_stops = np.repeat(points.bounds[1:], np.diff(points.bounds))
    copy_pair_count = 0.0 if weights is None else float(backend.xp.sum(weights * (weights - 1))) / 2
    compute_tile = make_tile_function(points.x, metric, backend)
    next_rows = np.arange(1, n_points + 1)
    return (
        PairSet(points, next_rows, cluster_stops, copy_pair_count, compute_tile, backend),
        PairSet(points, cluster_stops, np.full(n_points, n_points), 0.0, compute_tile, backend),
    )


@np.errstate(under="ignore")
def sample_distances(x: Array, metric: AnyMetric, size: int, backend: Backend) -> Array:
    """Return the float64 distances of `size` pairs of distinct rows of `x`, from a fixed seed."""
    xp, rng, (n_points, n_features), blocks = backend.xp, np.random.default_rng(0), x.shape, []
    for chunk in make_slices(size, max(get_block_size(backend) // n_features, 1024)):
        first = rng.integers(n_points, size=chunk.stop - chunk.start)
        second = (first + rng.integers(1, n_points, size=len(first))) % n_points
        a, b = (take_rows(x, backend.from_numpy(index), backend) for index in (first, second))
        if isinstance(metric, DistanceLookup):
            entries = metric.matrix[xp.minimum(a, b)[:, 0], xp.maximum(a, b)[:, 0]]
            blocks.append(backend.as_float64(entries))
            continue
        differences = backend.as_float64(a) - backend.as_float64(b)
        terms = xp.abs(differences) if metric == "manhattan" else differences * differences
        total = sum(terms[:, feature] for feature in range(n_features))  # in the tiles' order
        blocks.append(xp.sqrt(total) if metric == "euclidean" else total)
    return xp.concat(blocks)
