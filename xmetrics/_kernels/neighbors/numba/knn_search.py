"""numba implementation of `search_query_block`: float32 tiles select, and exact distances rank.

The points are ordered as the leaves of a k-d tree, one leaf for each tile. Nearby tiles come first,
which lowers the limits early, and a tile whose bounding box is beyond all limits is skipped. If the
queries are the references, each tile serves both its rows and its columns. Products are in
float64 only if neighbours are so close, relative to the spread, that float32 selects too many.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...._backends import Array, Backend
from ...._primitives import make_slices
from ...._runtime.blas_threads import limit_blas_threads
from ...._runtime.numba_jit import make_readonly_view
from ...._runtime.progress import ProgressCallback
from ...._runtime.thread_pool import get_thread_count, map_ordered
from ...._structures import Neighbors
from ...features.numba.distance_tiles import fill_direct_distances
from ..exact_distances import FeatureMetric
from ..screening import ScreeningTransform, bound_product_error, fit_screening_transform
from .candidate_buffers import (
    COSINE,
    EUCLIDEAN,
    LANES,
    MANHATTAN,
    SQEUCLIDEAN,
    CandidateBuffers,
    collect_candidates,
    write_neighbors,
)

METRIC_CODES = {
    "euclidean": EUCLIDEAN,
    "sqeuclidean": SQEUCLIDEAN,
    "manhattan": MANHATTAN,
    "cosine": COSINE,
}
TILE_SIZE = 512  # points
MIN_QUERY_TILE_SIZE = 64
SPLIT_SAMPLE_SIZE = 32  # rows that choose the feature of a split
MAX_COORDINATE_EXPONENT = 50  # so that sums of squares are finite in float32
MAX_FEATURES = 1 << 17  # beyond this, the error bound of a float32 product selects nothing
PRECISION_SAMPLE_SIZE = 16  # queries that decide between float32 and float64
# Ranking one surplus candidate costs what float64 adds to this many multiplications in a product.
PRODUCT_TERMS_PER_CANDIDATE = 1 << 14
FLOAT64_RADIUS_FACTOR = 2.0**-14  # turns the error bound of a float32 product into that of float64
MAX_INDEX = 2**31 - 1  # of int32

type TaskMapper = Callable[[Callable[[Any], Any], Any], Iterator[Any]]


class TiledPoints(NamedTuple):
    """Transformed points in tile order, with a summary of each tile."""

    augmented: Array  # (n_points, n_features + 2): the coordinates, 1, and the squared norm
    indices: Array  # (n_points,) int32: the original row of each point
    radii: Array  # (n_points,) float64, in the norm of the metric
    tiles: list[slice]
    lower_corners: Array  # (n_tiles, n_features), as are the next two
    upper_corners: Array
    means: Array


def _order_by_leaves(x: Array, leaf_size: int) -> Array:
    """Return the int32 permutation of the rows of `x` in which each leaf of a k-d tree is a run.

    All leaves but the last have `leaf_size` rows.
    """
    order = np.arange(len(x), dtype=np.int32)
    nodes = [order]
    while nodes:
        node = nodes.pop()
        if len(node) > leaf_size:
            sample = x[node[:: -(-len(node) // SPLIT_SAMPLE_SIZE)]]
            values = x[:, np.argmax(sample.var(axis=0, dtype=np.float64))][node]
            middle = -(-len(node) // leaf_size) // 2 * leaf_size
            node[:] = node[np.argpartition(values, middle)]
            nodes += node[:middle], node[middle:]
    return order


def _make_tiled_points(
    x: Array, transform: ScreeningTransform, tile_size: int, is_manhattan: bool, dtype: Any,
    map_tasks: TaskMapper,
) -> TiledPoints:  # fmt: skip
    """Return the rows of `x`, transformed, rounded to `dtype`, and ordered in tiles."""
    (n_points, n_features), tiles = x.shape, make_slices(len(x), tile_size)
    augmented, radii = np.empty((n_points, n_features + 2), dtype), np.empty(n_points)

    @np.errstate(under="ignore")
    def transform_rows(rows: slice) -> None:
        points = transform.apply(x[rows])
        squares = np.einsum("ij,ij->i", points, points)
        augmented[rows, :-2], augmented[rows, -2], augmented[rows, -1] = points, 1, squares
        radii[rows] = np.abs(points).sum(axis=1) if is_manhattan else np.sqrt(squares)

    @np.errstate(under="ignore")
    def summarise_tile(rows: slice) -> tuple[Array, Array, Array]:
        points = augmented[rows, :-2]
        points = (
            np.asfortranarray(points) if n_features < 32 else points
        )  # short rows reduce slowly
        return points.min(axis=0), points.max(axis=0), points.mean(axis=0)

    list(map_tasks(transform_rows, make_slices(n_points, max((1 << 16) // n_features, 1))))
    order = _order_by_leaves(augmented[:, :-2], tile_size)
    augmented = augmented.take(order, axis=0)
    summaries = map(np.stack, zip(*map_tasks(summarise_tile, tiles), strict=True))
    radii = radii[order] * (1 if dtype == np.float32 else FLOAT64_RADIUS_FACTOR)
    return TiledPoints(augmented, order, radii + transform.radius_margin, tiles, *summaries)


def _make_left_factor(augmented: Array) -> Array:
    """Return the matrix whose product with augmented points, transposed, is squared distances."""
    left = -2 * augmented
    left[:, -2], left[:, -1] = augmented[:, -1], 1
    return left


def _get_relative_error(n_features: int) -> float:
    """Return the worst case of a float32 sum in any order, with its terms and its limit rounded."""
    return (n_features + 10) * 2.0**-24 / (1 - n_features * 2.0**-24)


def _needs_float64(queries: TiledPoints, references: TiledPoints, n_neighbors: int) -> bool:
    """Return whether float32 leaves so many candidates to rank that float64 tiles are faster."""
    n_references, n_features = len(references.indices), references.means.shape[1]
    n_queries = len(queries.indices)
    step = max(-(-n_queries // PRECISION_SAMPLE_SIZE), MIN_QUERY_TILE_SIZE)
    sample = slice(min(step, n_queries) // 2, None, step)
    tile = _make_left_factor(queries.augmented[sample]) @ references.augmented.T
    tile.partition(min(n_neighbors, n_references - 1), axis=1)
    thresholds = tile[:, min(n_neighbors, n_references - 1)].clip(0, None)
    errors = bound_product_error(thresholds, queries.radii[sample], _get_relative_error(n_features))
    limits = (thresholds + 2 * errors).astype(np.float32)
    surplus_count = np.count_nonzero(tile <= limits[:, None]) / len(tile) - n_neighbors
    return bool(surplus_count > 8 + n_references * n_features / PRODUCT_TERMS_PER_CANDIDATE)


class TileSearch:
    """Fills `buffers` with the candidates of `queries` among `references`, one tile row a task.

    `own_columns`, of shape (n_queries,), holds the reference to exclude for each query, or -1; both
    are in tile order. The search is symmetric if `queries is references`.
    """

    def __init__(
        self, queries: TiledPoints, references: TiledPoints, own_columns: Array,
        buffers: CandidateBuffers,
    ) -> None:  # fmt: skip
        self.queries, self.references = queries, references
        self.own_columns, self.buffers = own_columns, buffers
        self.is_symmetric, self.is_manhattan = queries is references, buffers.metric == MANHATTAN
        self.locks = [threading.Lock() for _ in queries.tiles]  # each guards its queries' buffers
        self.tile_limits = np.full(len(queries.tiles), np.inf)  # at least the limits in each tile
        self.cancelled = threading.Event()

    def _make_scanner(self, row_tile: int) -> Callable[[int], None]:
        """Return a function that collects the candidates of `row_tile` and one column tile."""
        rows = self.queries.tiles[row_tile]
        points = self.queries.augmented[rows]
        if self.is_manhattan:
            left = make_readonly_view(np.ascontiguousarray(points[:, :-2]))
        else:
            left = _make_left_factor(points)
        storage = np.empty(len(left) * self.references.tiles[0].stop + LANES, np.float32)

        def scan_tile(column_tile: int) -> None:
            columns = self.references.tiles[column_tile]
            right = self.references.augmented[columns]
            tile = storage[: len(left) * len(right)].reshape(len(left), len(right))
            if self.is_manhattan:
                by_feature = np.ascontiguousarray(right[:, :-2].T)
                fill_direct_distances(left, by_feature, np.float32(1), False, tile)
            elif left.dtype == np.float32:
                np.matmul(left, right.T, out=tile)
            else:
                tile[...] = left @ right.T
            serves_columns = self.is_symmetric and column_tile != row_tile
            arguments = rows.start, columns.start, self.references.indices, self.own_columns
            if serves_columns:  # `column_tile > row_tile`, so the locks cannot deadlock
                with self.locks[row_tile], self.locks[column_tile]:
                    collect_candidates(self.buffers, tile, *arguments, True)
            else:
                collect_candidates(self.buffers, tile, *arguments, False)

        return scan_tile

    def _update_tile_limit(self, tile: int) -> float:
        """Store and return the maximum limit in a tile of queries. Limits only ever decrease."""
        self.tile_limits[tile] = limit = self.buffers.limits[self.queries.tiles[tile]].max()
        return limit

    def _order_column_tiles(self, row_tile: int) -> Iterator[tuple[int, float]]:
        """Yield the column tiles that `row_tile` may need, nearest first, with their box gaps."""
        queries, references = self.queries, self.references
        first = row_tile + 1 if self.is_symmetric else 0
        offsets = np.maximum(
            references.lower_corners[first:] - queries.upper_corners[row_tile],
            queries.lower_corners[row_tile] - references.upper_corners[first:],
        ).clip(0, None)
        gaps = offsets.sum(axis=1) if self.is_manhattan else np.einsum("ij,ij->i", offsets, offsets)
        tiles = np.arange(len(gaps))
        if self.is_symmetric:
            tiles = tiles[gaps <= np.maximum(self.tile_limits[first:], self.tile_limits[row_tile])]
        offsets = references.means[first + tiles] - queries.means[row_tile]
        tiles = tiles[np.lexsort((np.einsum("ij,ij->i", offsets, offsets), gaps[tiles]))]
        return zip((first + tiles).tolist(), gaps[tiles].tolist(), strict=True)

    @np.errstate(under="ignore")
    def scan_diagonal(self, tile: int) -> None:
        """Give the queries of a symmetric search their first limits, from their own `tile`."""
        self._make_scanner(tile)(tile)
        self._update_tile_limit(tile)

    @np.errstate(under="ignore")
    def scan_row(self, row_tile: int) -> int:
        """Scan the column tiles of `row_tile`, and return the number of pairs that this covers."""
        scan_tile, rows = self._make_scanner(row_tile), self.queries.tiles[row_tile]
        for column_tile, gap in self._order_column_tiles(row_tile):
            if self.cancelled.is_set():
                break
            if gap > 0 and gap > self._update_tile_limit(row_tile):
                if not self.is_symmetric:
                    break
                if gap > self._update_tile_limit(column_tile):
                    continue
            scan_tile(column_tile)
        n_references = len(self.references.indices)
        width = 2 * n_references - rows.start - rows.stop if self.is_symmetric else n_references
        return (rows.stop - rows.start) * width


def _make_buffers(
    references: Array, queries: Array, tiled_queries: TiledPoints, n_neighbors: int,
    metric: FeatureMetric,
) -> CandidateBuffers:  # fmt: skip
    """Return empty buffers for `queries`, with infinite limits."""
    n_queries, n_features = queries.shape
    shape = n_queries, 2 * n_neighbors + 16
    return CandidateBuffers(
        np.empty(shape, np.float32),
        np.empty(shape, np.int32),
        np.zeros(n_queries, np.int32),
        np.full(n_queries + LANES, np.inf, np.float32),
        np.full(n_queries, MAX_INDEX, np.int32),
        tiled_queries.radii,
        tiled_queries.indices,
        make_readonly_view(queries.view(np.uint8)),
        make_readonly_view(references.view(np.uint8)),
        references.dtype == np.float32,
        METRIC_CODES[metric],
        n_neighbors,
        _get_relative_error(n_features),
    )


@np.errstate(under="ignore")
def search_query_block(
    references: Array,
    queries: Array,
    first_own_index: int | None,
    n_neighbors: int,
    metric: FeatureMetric,
    advance: ProgressCallback,
    backend: Backend,
) -> Any:
    n_queries, (n_references, n_features) = len(queries), references.shape
    if n_features > MAX_FEATURES or n_references > MAX_INDEX:
        return NotImplemented
    transform = fit_screening_transform(
        references, queries, metric, MAX_COORDINATE_EXPONENT, backend
    )
    shape = n_queries, n_neighbors
    neighbors = Neighbors(np.empty(shape, np.int64), np.empty(shape))
    work = max(n_queries, n_features) * n_references
    with limit_blas_threads(backend, work) as parallel, ExitStack() as on_exit:
        map_tasks = partial(map_ordered, parallel=parallel)
        is_symmetric = first_own_index is not None and n_queries == n_references
        is_manhattan, thread_share = metric == "manhattan", -(-n_queries // get_thread_count())
        row_count = min(max(thread_share, MIN_QUERY_TILE_SIZE), TILE_SIZE)
        for dtype in (np.float32, np.float64):
            options = is_manhattan, dtype, map_tasks
            rows = columns = _make_tiled_points(references, transform, TILE_SIZE, *options)
            if not is_symmetric:
                rows = _make_tiled_points(queries, transform, row_count, *options)
            if (
                is_manhattan
                or dtype is np.float64
                or not _needs_float64(rows, columns, n_neighbors)
            ):
                break
        own_columns = np.full(n_queries, -1)
        if first_own_index is not None:
            positions = np.empty(n_references, own_columns.dtype)
            positions[columns.indices] = np.arange(n_references)
            own_columns = positions[first_own_index + rows.indices]
        buffers = _make_buffers(references, queries, rows, n_neighbors, metric)
        search = TileSearch(rows, columns, own_columns, buffers)
        on_exit.callback(search.cancelled.set)  # after Ctrl-C, the workers stop at their next tile
        if search.is_symmetric:
            list(map_tasks(search.scan_diagonal, range(len(rows.tiles))))
        for pair_count in map_tasks(search.scan_row, range(len(rows.tiles))):
            advance(pair_count)
        list(map_tasks(lambda s: write_neighbors(buffers, s.start, s.stop, *neighbors), rows.tiles))
    return neighbors
