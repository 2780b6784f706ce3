"""Exact k-nearest-neighbour search, in memory that is linear in the input and the result."""

import math
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import make_slices, slice_optional
from ..._runtime.allocation import check_allocation
from ..._runtime.blas_threads import limit_blas_threads
from ..._runtime.dispatch import NUMBA_LOAD_SECONDS, kernel, load_numba
from ..._runtime.progress import ProgressCallback, open_progress_bar
from ..._runtime.thread_pool import map_ordered
from ..._structures import FeatureMatrix, Neighbors
from .exact_distances import FeatureMetric
from .tile_search import concat_neighbors, get_tile_shape, search_tiles, select_nearest

type SearchMetric = FeatureMetric | Literal["precomputed"]

BYTES_PER_NEIGHBOR = 16
ITERATOR_BLOCK_NEIGHBORS = 1 << 22  # entries in a block of `iterate_neighbor_blocks`
SEARCH_BLOCK_NEIGHBORS = 1 << 25  # bounds the buffers of `search_neighbors`
# Between these magnitudes, no product of squared norms overflows or underflows in float64.
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-60, 1e60


def _map_query_blocks(
    search: Callable[[slice], Neighbors], n_queries: int, n_references: int, n_neighbors: int,
    advance: ProgressCallback, backend: Backend,
) -> Neighbors:  # fmt: skip
    """Return `search(rows)` for the slices of queries that make one tile each, concatenated."""
    row_slices = make_slices(n_queries, get_tile_shape(n_references, n_neighbors, backend)[0])
    blocks = []
    with limit_blas_threads(backend, n_queries * n_references) as parallel:
        for block in map_ordered(search, row_slices, parallel and len(row_slices) > 1):
            blocks.append(block)
            advance(block.indices.shape[0] * n_references)
    return concat_neighbors(blocks, backend)


def _estimate_seconds(references: Array, queries: Array, *_: object) -> float:
    return queries.shape[0] * references.shape[0] * (4e-9 + 3e-11 * references.shape[1])


@kernel("numba", "triton", seconds=_estimate_seconds)
def search_query_block(
    references: Array,
    queries: Array,
    first_own_index: int | None,
    n_neighbors: int,
    metric: FeatureMetric,
    advance: ProgressCallback,
    backend: Backend,
) -> Neighbors:
    """Return the `Neighbors` of `queries`, and report the number of finished pairs to `advance`.

    Both arrays come from `_convert_points`. Unless `first_own_index` is None, query i is the
    reference `first_own_index + i`, which is excluded from its neighbours.
    """
    n_queries, own_indices = queries.shape[0], None
    if first_own_index is not None:
        own_indices = backend.arange(first_own_index, first_own_index + n_queries)

    def search(rows: slice) -> Neighbors:
        excluded = slice_optional(own_indices, rows)
        return search_tiles(references, queries[rows, :], excluded, n_neighbors, metric, backend)

    return _map_query_blocks(search, n_queries, references.shape[0], n_neighbors, advance, backend)


def _search_precomputed(
    distances: FeatureMatrix, rows: slice, excludes_self: bool, n_neighbors: int,
    advance: ProgressCallback,
) -> Neighbors:  # fmt: skip
    """Return the `Neighbors` in `rows` of `distances`, off the diagonal if `excludes_self`."""
    backend = distances.backend

    def search(chunk: slice) -> Neighbors:
        start, stop = rows.start + chunk.start, rows.start + chunk.stop
        own_indices = backend.arange(start, stop) if excludes_self else None
        block = distances.read_block(slice(start, stop))
        return select_nearest(block, own_indices, n_neighbors, backend)

    n_queries, n_references = rows.stop - rows.start, distances.shape[1]
    return _map_query_blocks(search, n_queries, n_references, n_neighbors, advance, backend)


def _convert_to_floats(arrays: list[Array], backend: Backend) -> list[Array]:
    """Return `arrays` in one floating dtype that holds their values; on the host, in C order."""
    xp = backend.xp

    def get_float_dtype(x: Array) -> object:
        if not xp.isdtype(x.dtype, "real floating"):
            is_narrow = x.dtype == xp.bool or xp.iinfo(x.dtype).bits <= 16
            return xp.float32 if is_narrow else xp.float64
        if backend is HOST:
            return np.float32 if x.itemsize <= 4 else np.float64
        return x.dtype

    dtypes = list(map(get_float_dtype, arrays))
    dtype = dtypes[0]
    if dtype != dtypes[-1]:
        dtype = xp.float64 if xp.float64 in dtypes else xp.float32
    if backend is HOST:
        return [np.ascontiguousarray(x, dtype) for x in arrays]  # type: ignore[call-overload]
    return [xp.astype(x, dtype, copy=False) for x in arrays]


@np.errstate(under="ignore")
def _convert_points(
    arrays: list[Array], metric: FeatureMetric, backend: Backend
) -> tuple[list[Array], float]:
    """Return `arrays` as floats of moderate magnitude, and the power of two they were divided by.

    For the cosine distance, each row has a divisor of its own, and the returned one is 1.
    """
    xp, arrays = backend.xp, _convert_to_floats(arrays, backend)
    if arrays[0].dtype != xp.float64:
        return arrays, 1.0
    if metric == "cosine":
        return [_rescale_rows(x, backend) for x in arrays], 1.0
    magnitude = max(float(xp.maximum(xp.max(x), -xp.min(x))) for x in arrays)
    if magnitude == 0 or MIN_MAGNITUDE < magnitude < MAX_MAGNITUDE:
        return arrays, 1.0
    # Small enough for the sums of squares, and large enough to keep small differences.
    unit = math.ldexp(1.0, max(math.frexp(magnitude)[1] - 190, -1000))
    return [x / unit for x in arrays], unit


def _rescale_rows(x: Array, backend: Backend) -> Array:
    """Return the float64 `x`, with each row of extreme magnitude divided by its maximum."""
    xp = backend.xp
    magnitudes = xp.maximum(xp.max(x, axis=1), -xp.min(x, axis=1))
    is_extreme = (magnitudes < MIN_MAGNITUDE) | (magnitudes > MAX_MAGNITUDE)
    return x / xp.where(is_extreme, magnitudes, 1.0)[:, None] if xp.any(is_extreme) else x


def _get_query_range(references: Array, queries: Array | None, query_rows: slice | None) -> range:
    n_queries = (references if queries is None else queries).shape[0]
    return range(n_queries)[query_rows or slice(None)]


def _iterate_blocks(
    references: Array, queries: Array | None, n_neighbors: int, metric: SearchMetric,
    progress: bool, backend: Backend, query_range: range, block_neighbors: int,
) -> Iterator[tuple[slice, Neighbors]]:  # fmt: skip
    """Yield the blocks of `iterate_neighbor_blocks`, with about `block_neighbors` entries each."""
    if not query_range:
        return
    excludes_self, unit = queries is None, 1.0
    arrays = [references] if queries is None else [references, queries]
    if metric == "precomputed":
        source = arrays[-1]
        source = source if isinstance(source, FeatureMatrix) else FeatureMatrix(source, backend)
        n_references = source.shape[1]
    else:
        arrays, unit = _convert_points(arrays, metric, backend)
        n_references = references.shape[0]
        if backend is HOST and _estimate_seconds(arrays[0], arrays[-1]) > NUMBA_LOAD_SECONDS:
            load_numba()  # dispatch sees one block at a time
    block_count = -(-len(query_range) // max(block_neighbors // n_neighbors, 1))
    with open_progress_bar(len(query_range) * n_references, "neighbors", progress) as advance:
        for chunk in make_slices(len(query_range), -(-len(query_range) // block_count)):
            rows = slice(query_range.start + chunk.start, query_range.start + chunk.stop)
            if metric == "precomputed":
                block = _search_precomputed(source, rows, excludes_self, n_neighbors, advance)
            else:
                block = search_query_block(
                    arrays[0], arrays[-1][rows, :], rows.start if excludes_self else None,
                    n_neighbors, metric, advance, backend,
                )  # fmt: skip
            if unit != 1:
                with np.errstate(over="ignore", under="ignore"):
                    distances = block.distances * unit * (unit if metric == "sqeuclidean" else 1)
                block = Neighbors(block.indices, distances)
            yield rows, block


def iterate_neighbor_blocks(
    references: Array,
    queries: Array | None,
    n_neighbors: int,
    metric: SearchMetric,
    progress: bool,
    backend: Backend,
    *,
    query_rows: slice | None = None,
) -> Iterator[tuple[slice, Neighbors]]:
    """Yield consecutive slices of the queries with their `Neighbors`, in bounded memory.

    The parameters are those of `search_neighbors`. The slices index all queries, not `query_rows`.
    """
    query_range = _get_query_range(references, queries, query_rows)
    return _iterate_blocks(
        references, queries, n_neighbors, metric, progress, backend, query_range,
        ITERATOR_BLOCK_NEIGHBORS,
    )  # fmt: skip


def search_neighbors(
    references: Array,
    queries: Array | None,
    n_neighbors: int,
    metric: SearchMetric,
    progress: bool,
    backend: Backend,
    *,
    query_rows: slice | None = None,
) -> Neighbors:
    """Return the nearest references of each query, ordered by (distance, index).

    `references`, (n_references, n_features), and `queries`, (n_queries, n_features), are finite, of
    any real dtype, and for the cosine distance without rows of zeros. With `queries=None`, the
    references are the queries, and each is excluded from its own neighbours. With "precomputed",
    the arrays (or `FeatureMatrix` objects) hold each row's distances to all references.

    `n_neighbors` is at least 1, and at most the number of available references. `query_rows`
    restricts the search to consecutive queries. The result holds int64 indices and float64
    distances, of shape (n_queries, n_neighbors).
    """
    xp, query_range = backend.xp, _get_query_range(references, queries, query_rows)
    check_allocation(
        len(query_range) * n_neighbors * BYTES_PER_NEIGHBOR,
        f"{n_neighbors:,} neighbours for each of {len(query_range):,} points",
        "Lower n_neighbors, or pass the points in batches as queries.",
    )
    if not query_range:
        return Neighbors(*(backend.zeros((0, n_neighbors), t) for t in (xp.int64, xp.float64)))
    blocks = _iterate_blocks(
        references, queries, n_neighbors, metric, progress, backend, query_range,
        SEARCH_BLOCK_NEIGHBORS,
    )  # fmt: skip
    return concat_neighbors([block for _, block in blocks], backend)
