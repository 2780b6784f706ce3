"""numba implementation of `sum_edge_weights`, which looks up and adds each edge in one loop."""

import math
from typing import NamedTuple

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit, make_readonly_view
from ...._runtime.thread_pool import run_tasks, split_range
from ...._structures import Edges
from ..edge_sums import EdgeSums, NodeCodes

EDGES_PER_THREAD = 1 << 17  # fewer do not amortise waking a thread
BLOCK_SIZE = 1 << 18  # edges; bounds the copies of other dtypes and strides
# Additions to one sum wait for each other, so consecutive edges go to different copies of it.
COPY_COUNT = 4
MAX_SQUARE_CLUSTERS = 127  # a larger table of clusters by clusters does not stay in cache
MAX_COPIED_CLUSTERS = 2048
INVALID_NODE, INVALID_WEIGHT = 1, 2
INDEX_DTYPES, WEIGHT_DTYPES = (np.int32, np.int64), (np.float32, np.float64)


class EdgeTable(NamedTuple):
    """The sums of one thread for one labelling.

    A square table has sources by targets, after a row and a column for dropped nodes, and takes one
    addition per edge. Otherwise each cluster has four columns: the internal and the cut weight by
    source, and the same by target.
    """

    cells: Array  # (n_rows, n_columns, n_copies) float64, with a power of two for n_copies
    is_square: bool


@jit
def _add_edges(
    first_row: int, row_starts: Array, sources: Array, targets: Array, weights: Array, size: int,
    codes: Array, groups: Array, table: Array, is_square: bool,
) -> int:  # fmt: skip
    """Add a block of `size` edges to `table`, and return 0, INVALID_NODE or INVALID_WEIGHT.

    The first five arguments are those of `Edges` and its `find_rows`; with `sources`, one row holds
    all edges. `table` and `is_square` are the fields of an `EdgeTable`.
    """
    n_nodes, cells = np.uint64(len(codes)), table.reshape(-1)
    n_copies, row_stride = table.shape[2], table.shape[1] * table.shape[2]
    for row in range(len(row_starts) - 1):
        start, stop = row_starts[row], min(row_starts[row + 1], size)
        source = np.uint64(first_row + row)
        source_code = np.int64(codes[source])
        for edge in range(np.uint64(max(start, 0)), np.uint64(stop)):
            # As unsigned, a negative index is huge, so one comparison checks both bounds.
            if sources is not None:
                source = np.uint64(sources[edge])
                if source >= n_nodes:
                    return INVALID_NODE
                source_code = np.int64(codes[source])
            target = edge - np.uint64(start) if targets is None else np.uint64(targets[edge])
            if target >= n_nodes:
                return INVALID_NODE
            if groups is not None and groups[source] != groups[target]:
                continue
            target_code = np.int64(codes[target])
            weight = 1.0 if weights is None else np.float64(weights[edge])
            if not 0 <= weight < math.inf:
                if min(source_code, target_code) >= 0:
                    return INVALID_WEIGHT
                continue
            if is_square:
                cell = (source_code + 1) * row_stride + (target_code + 1) * COPY_COUNT
                cells[np.uint64(cell + (np.int64(edge) & (COPY_COUNT - 1)))] += weight
            elif min(source_code, target_code) >= 0:
                offset = (source_code != target_code) * n_copies + (np.int64(edge) & (n_copies - 1))
                cells[np.uint64(source_code * row_stride + offset)] += weight
                cells[np.uint64(target_code * row_stride + offset + 2 * n_copies)] += weight
    return 0


def _allocate_table(n_clusters: int, max_cells: int) -> EdgeTable:
    """Return a table of zeros, which is square only if that takes at most `max_cells` cells."""
    square_shape = n_clusters + 1, n_clusters + 1, COPY_COUNT
    if n_clusters <= MAX_SQUARE_CLUSTERS and math.prod(square_shape) <= max_cells:
        return EdgeTable(np.zeros(square_shape), is_square=True)
    n_copies = COPY_COUNT if n_clusters <= MAX_COPIED_CLUSTERS else 1
    return EdgeTable(np.zeros((n_clusters, 4, n_copies)), is_square=False)


def _reduce_table(table: EdgeTable) -> Array:
    """Return the sums of `table` as in `EdgeSums`, of shape (n_clusters, 3)."""
    sums = np.einsum("ijk->ij", table.cells)
    if not table.is_square:
        return sums[:, (0, 1, 3)]
    between = sums[1:, 1:]
    internal = between.diagonal().copy()
    np.fill_diagonal(between, 0)
    return np.stack([internal, between.sum(axis=1), between.sum(axis=0)], axis=1)


def _read_block(array: Array | None, block: slice, dtypes: tuple[type, ...]) -> Array | None:
    """Return `array[block]`, contiguous and in one of `dtypes`: its own, or else the last."""
    if array is None:
        return None
    dtype = array.dtype if array.dtype in dtypes else dtypes[-1]
    return make_readonly_view(np.ascontiguousarray(array[block], dtype))


def _sum_chunk(
    edges: Edges, chunk: slice, labellings: list[NodeCodes], groups: Array | None
) -> tuple[list[Array], int]:
    """Return the sums of the edges in `chunk` as in `EdgeSums`, and the result of `_add_edges`."""
    max_cells = (chunk.stop - chunk.start) // len(labellings)
    tables = [_allocate_table(labelling.n_clusters, max_cells) for labelling in labellings]
    for start in range(chunk.start, chunk.stop, BLOCK_SIZE):
        block = slice(start, min(start + BLOCK_SIZE, chunk.stop))
        size = block.stop - start
        rows = edges.find_rows(block) if edges.sources is None else (0, np.array([0, size]))
        sources, targets = (
            _read_block(x, block, INDEX_DTYPES) for x in (edges.sources, edges.targets)
        )
        weights = _read_block(edges.weights, block, WEIGHT_DTYPES)
        for (codes, _), table in zip(labellings, tables, strict=True):
            if error := _add_edges(*rows, sources, targets, weights, size, codes, groups, *table):
                return [], error
    return list(map(_reduce_table, tables)), 0


def sum_edge_weights(
    edges: Edges, labellings: list[NodeCodes], groups: Array | None, backend: Backend
) -> EdgeSums:
    max_clusters = max(labelling.n_clusters for labelling in labellings)
    # The codes are read in random order, and more of them stay in cache in a narrow dtype.
    dtype = np.min_scalar_type(-max_clusters)
    labellings = [NodeCodes(codes.astype(dtype), n_clusters) for codes, n_clusters in labellings]
    groups = _read_block(groups, slice(None), INDEX_DTYPES)
    chunks = split_range(edges.n_edges, edges.n_edges // max(EDGES_PER_THREAD, 4 * max_clusters))
    sums, errors = zip(
        *run_tasks(lambda chunk: _sum_chunk(edges, chunk, labellings, groups), chunks), strict=True
    )
    if any(errors):
        return EdgeSums([], INVALID_NODE in errors, INVALID_WEIGHT in errors)
    return EdgeSums([sum(parts[1:], parts[0]) for parts in zip(*sums, strict=True)], False, False)
