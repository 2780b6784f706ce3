"""The portable search: estimate distances tile by tile, and rank the candidates exactly."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import concat_blocks, make_slices, take_rows
from ..._structures import Neighbors
from ..features.distance_tiles import PARALLEL_TOLERANCE, Metric, compute_distances
from ..features.segment_reductions import normalize_rows
from .exact_distances import FeatureMetric, compute_pair_distances

# Bounds the relative error of `compute_distances`, per feature.
TILE_ERROR_PER_FEATURE = 2e-10
# Bounds the error that rounding adds to the distance of two normalized rows.
NORMALIZATION_ERROR = 1e-14


def get_tile_shape(n_references: int, n_neighbors: int, backend: Backend) -> tuple[int, int]:
    """Return the number of queries and of references in a tile of distances."""
    element_count, min_width = (1 << 19, 1 << 11) if backend is HOST else (1 << 25, 1 << 15)
    width = min(max(min_width, 8 * n_neighbors), n_references)
    return max(element_count // width, 64), width


def concat_neighbors(blocks: list[Neighbors], backend: Backend) -> Neighbors:
    """Return the `Neighbors` of consecutive blocks of queries as one."""
    return Neighbors(*(concat_blocks(list(field), backend) for field in zip(*blocks, strict=True)))


def find_kth_smallest(values: Array, k: int, backend: Backend) -> Array:
    """Return the `k`-th smallest entry (from 1) of each row of `values`, with shape (n_rows, 1)."""
    xp = backend.xp
    if backend.library == "torch":
        return values.topk(k, dim=1, largest=False, sorted=False).values.amax(1, keepdim=True)
    if backend.library in ("numpy", "jax"):
        return xp.partition(values, k - 1, axis=1)[:, k - 1 : k]
    return xp.sort(values, axis=1, stable=False)[:, k - 1 : k]


def merge_candidates(
    nearest: Neighbors | None, rows: Array, candidates: Neighbors, shape: tuple[int, int],
    backend: Backend,
) -> Neighbors:  # fmt: skip
    """Return the nearest of `nearest` and `candidates` for each query, with `shape`.

    `candidates` holds vectors, whose entries belong to the queries `rows`. For each query, the
    indices ascend, and exceed those in `nearest`. Each query has at least `shape[1]` in total.
    """
    xp, (row_count, n_neighbors) = backend.xp, shape
    if nearest is not None:
        rows = xp.concat([backend.arange(0, row_count * n_neighbors) // n_neighbors, rows])
        flat_nearest = Neighbors(*(xp.reshape(field, (-1,)) for field in nearest))
        candidates = concat_neighbors([flat_nearest, candidates], backend)
    order = xp.argsort(candidates.distances, stable=True)
    sort_keys = take_rows(rows, order, backend)
    if backend is HOST and row_count <= 1 << 16:
        sort_keys = sort_keys.astype(np.uint16)  # selects NumPy's radix sort
    order = take_rows(order, xp.argsort(sort_keys, stable=True), backend)
    starts = xp.searchsorted(take_rows(rows, order, backend), backend.arange(0, row_count))
    positions = xp.reshape(starts[:, None] + backend.arange(0, n_neighbors), (-1,))
    selected = take_rows(order, positions, backend)
    return Neighbors(
        *(xp.reshape(take_rows(field, selected, backend), shape) for field in candidates)
    )


class TileSource(NamedTuple):
    """The distances of one block of queries, as estimates that increase with them, and exactly."""

    estimate_tile: Callable[[slice], Array]  # references -> float64 (n_queries, n_columns)
    compute_exact: Callable[[Array, Array], Array] | None  # (rows, columns) -> distances of pairs
    to_estimate: Callable[[Array], Array] = lambda distances: distances
    bound_error: Callable[[Array], Array | float] = lambda estimates: 0.0


def _scan_tiles(
    source: TileSource, n_references: int, own_indices: Array | None, n_neighbors: int,
    backend: Backend,
) -> Neighbors:  # fmt: skip
    """Return the `Neighbors` of the queries of `source`.

    `own_indices`, of shape (n_queries,), holds a reference to exclude for each query.
    """
    xp, width = backend.xp, get_tile_shape(n_references, n_neighbors, backend)[1]
    nearest = limits = None
    pending_rows: list[Array] = []
    pending: list[Neighbors] = []
    for columns in make_slices(n_references, width):
        tile = source.estimate_tile(columns)
        if limits is None:
            kth = find_kth_smallest(tile, n_neighbors + (own_indices is not None), backend)
            is_candidate = tile <= kth + 3 * source.bound_error(kth)
        else:
            is_candidate = tile < limits
        flat_index = backend.as_index(xp.nonzero(xp.reshape(is_candidate, (-1,)))[0])
        rows, indices = flat_index // tile.shape[1], flat_index % tile.shape[1] + columns.start
        if own_indices is not None and flat_index.shape[0]:
            is_other = indices != take_rows(own_indices, rows, backend)
            flat_index, rows, indices = flat_index[is_other], rows[is_other], indices[is_other]
        if flat_index.shape[0]:
            if source.compute_exact is None:
                distances = take_rows(xp.reshape(tile, (-1,)), flat_index, backend)
            else:
                distances = source.compute_exact(rows, indices)
            pending_rows.append(rows)
            pending.append(Neighbors(indices, distances))
        # A merge sorts all neighbours, so it waits for as many candidates.
        min_count = 1 if columns.stop == n_references else tile.shape[0] * n_neighbors
        if sum(block.shape[0] for block in pending_rows) >= min_count:
            nearest = merge_candidates(
                nearest, concat_blocks(pending_rows, backend), concat_neighbors(pending, backend),
                (tile.shape[0], n_neighbors), backend,
            )  # fmt: skip
            pending_rows, pending, kth = [], [], source.to_estimate(nearest.distances[:, -1:])
            # A later index loses a tie, so nothing can replace a neighbour at distance 0.
            limits = xp.where(kth == 0, 0.0, kth + 2 * source.bound_error(kth))
    assert nearest is not None
    return nearest


def select_nearest(
    distances: Array, own_indices: Array | None, n_neighbors: int, backend: Backend
) -> Neighbors:
    """Return the `Neighbors` in the precomputed `distances`, of shape (n_queries, n_references).

    `own_indices`, of shape (n_queries,), holds a column to exclude in each row.
    """
    source = TileSource(lambda columns: backend.as_float64(distances[:, columns]), None)
    return _scan_tiles(source, distances.shape[1], own_indices, n_neighbors, backend)


@np.errstate(under="ignore")
def search_tiles(
    references: Array,
    queries: Array,
    own_indices: Array | None,
    n_neighbors: int,
    metric: FeatureMetric,
    backend: Backend,
) -> Neighbors:
    """Return the `Neighbors` of `queries`, which are at most the rows of `get_tile_shape`.

    `own_indices`, of shape (n_queries,), holds a reference to exclude for each query.
    """
    relative_error = TILE_ERROR_PER_FEATURE * (references.shape[1] + 8)
    convert = normalize_rows if metric == "cosine" else lambda x, _: x
    points = convert(queries, backend)

    def estimate_tile(columns: slice) -> Array:
        tile_metric: Metric = "manhattan" if metric == "manhattan" else "sqeuclidean"
        block = convert(references[columns, :], backend)
        return compute_distances(points, block, tile_metric, backend)

    def compute_exact(rows: Array, columns: Array) -> Array:
        return compute_pair_distances(queries, references, rows, columns, metric, backend)

    def to_estimate(distances: Array) -> Array:
        if metric == "euclidean":
            return distances * distances
        return 2 * distances if metric == "cosine" else distances

    def bound_error(estimates: Array) -> Array:
        if metric != "cosine":
            return relative_error * estimates
        rounding_error = NORMALIZATION_ERROR * backend.xp.sqrt(estimates) + 100 * PARALLEL_TOLERANCE
        return relative_error * estimates + rounding_error

    source = TileSource(estimate_tile, compute_exact, to_estimate, bound_error)
    return _scan_tiles(source, references.shape[0], own_indices, n_neighbors, backend)
