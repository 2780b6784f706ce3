"""Neighbours that the user has already found: a `Neighbors`, or a sparse kNN distance graph."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, HOST_CONTEXT, Array, Backend, ExecutionContext
from .._kernels.neighbors.graph_summary import summarize_graph
from .._kernels.neighbors.neighbor_label_counts import gather_values
from .._primitives import concat_blocks, get_block_size, make_slices, scatter_sum, take_rows
from .._runtime.allocation import check_allocation
from .._runtime.thread_pool import map_ordered
from .._structures import Neighbors
from .conversion import get_dtype_kind, is_scipy_sparse, read_numbers
from .sample_vectors import get_reader_context

NEIGHBORS_REMEDY = "Pass xmetrics.Neighbors(indices, distances); FAISS returns the distances first."


class NeighborGraph(NamedTuple):
    """Each query's neighbours, nearest first, on the accumulator backend."""

    indices: Array  # (n_queries, width), int64
    distances: Array  # (n_queries, width), real
    counts: Array | None = None  # (n_queries,): the valid leading entries of each row; None: all


def is_neighbor_graph(value: Any, is_precomputed: bool) -> bool:
    """Return whether `value` holds neighbours, and not features or all distances."""
    return isinstance(value, Neighbors) or (is_precomputed and is_scipy_sparse(value))


def check_not_plain_pair(value: Any, argument: str) -> None:
    """Raise TypeError if `value` is another library's pair of distances and indices."""
    is_pair = isinstance(value, tuple) and len(value) == 2 and not isinstance(value, Neighbors)
    if is_pair and all(getattr(array, "ndim", 0) == 2 for array in value):
        raise TypeError(f"{argument} is a tuple of two matrices. {NEIGHBORS_REMEDY}")


def map_row_blocks(
    function: Callable[[slice], Array], shape: tuple[int, int], backend: Backend
) -> Array:
    """Return `function(row_slice)` for the blocks of rows of a matrix of `shape`, concatenated."""
    row_slices = make_slices(shape[0], max(2 * get_block_size(backend) // shape[1], 1))
    parallel = backend is HOST and len(row_slices) > 1
    return concat_blocks(list(map_ordered(function, row_slices, parallel)), backend)


def read_neighbor_graph(
    graph: Any, argument: str, n_references: int, context: ExecutionContext
) -> NeighborGraph:
    """Convert a value that `is_neighbor_graph`. `select_neighbors` validates its entries."""
    backend = context.accumulator_backend
    if not isinstance(graph, Neighbors):
        arrays = _read_sparse_graph(graph, argument, n_references)
        return NeighborGraph(*(None if x is None else backend.from_numpy(x) for x in arrays))
    indices, distances = (
        _read_matrix(values, f"{argument}.{name}", context)
        for name, values in graph._asdict().items()
    )
    if get_dtype_kind(indices, backend) not in "iu":
        raise TypeError(f"{argument}.indices holds {indices.dtype}. {NEIGHBORS_REMEDY}")
    if indices.ndim != 2 or indices.shape != distances.shape or 0 in indices.shape:
        raise ValueError(
            f"{argument}.indices has shape {tuple(indices.shape)} and {argument}.distances "
            f"{tuple(distances.shape)}, but both must be (n_queries, n_neighbors), with at least "
            "one of each."
        )
    return NeighborGraph(backend.as_index(indices), distances)


def _read_matrix(values: Any, argument: str, context: ExecutionContext) -> Array:
    """Return the real `values` as an array of the accumulator backend."""
    reader, backend = get_reader_context(values, context), context.accumulator_backend
    array, source = read_numbers(values, argument, reader), reader.kernel_backend
    return array if source is backend else backend.from_numpy(source.to_numpy(array))


def _read_sparse_graph(matrix: Any, argument: str, n_references: int) -> NeighborGraph:
    """Return the stored entries of a SciPy matrix, zeros included, by (distance, index)."""
    if matrix.ndim != 2 or matrix.shape[1] != n_references:
        raise ValueError(
            f"{argument} has shape {matrix.shape}, but a sparse kNN graph needs a column for each "
            f"of the {n_references} labels."
        )
    matrix = matrix.tocsr()
    data = read_numbers(matrix.data, argument, HOST_CONTEXT)
    if not np.all((data >= 0) & (data < np.inf)):
        raise ValueError(f"{argument} has negative, NaN or infinite entries. Pass distances.")
    if np.all(data == 1):
        raise ValueError(
            f"{argument} stores no value other than 1, so its neighbours have no order. Pass a "
            "graph of distances, as from kneighbors_graph(..., mode='distance')."
        )
    counts = np.diff(matrix.indptr).astype(np.int64)
    shape, is_ragged = (len(counts), int(counts.max())), counts.min() < counts.max()
    check_allocation(
        16 * shape[0] * shape[1],
        f"{argument} has a row of {shape[1]:,} entries, and that many for each row",
        "Keep only the nearest neighbours of each point.",
    )
    if is_ragged:
        is_stored = np.arange(shape[1]) < counts[:, None]
        indices, distances = np.zeros(shape, np.int64), np.full(shape, np.finfo(float).max)
        indices[is_stored], distances[is_stored] = matrix.indices, data
    else:
        indices, distances = matrix.indices.astype(np.int64), data.astype(np.float64)
        indices, distances = indices.reshape(shape), distances.reshape(shape)
    rows = np.flatnonzero((distances[:, 1:] <= distances[:, :-1]).any(axis=1))
    order = rows[:, None], np.lexsort((indices[rows], distances[rows]))
    indices[rows], distances[rows] = indices[order], distances[order]
    return NeighborGraph(indices, distances, counts if is_ragged else None)


def _validate_entries(
    graph: NeighborGraph, own_indices: Array, argument: str, n_references: int, backend: Backend
) -> tuple[int, int]:
    """Raise for invalid entries. Return how many equal `own_indices`: in all, and in column 0."""

    def summarize_block(rows: slice) -> Array:
        indices, distances = graph.indices[rows, :], graph.distances[rows, :]
        return summarize_graph(indices, distances, own_indices[rows], backend)[None, :]

    summaries = backend.to_numpy(map_row_blocks(summarize_block, graph.indices.shape, backend))
    minima, maxima, is_ordered, own_counts, first_column_counts = summaries.T
    if minima.min() < 0:
        raise ValueError(
            f"{argument}.indices has the entry {minima.min()}, which marks a neighbour that the "
            "search did not find. Search more exhaustively (in FAISS, raise nprobe), or request "
            "fewer neighbours."
        )
    if maxima.max() >= n_references:
        raise ValueError(
            f"{argument}.indices has the entry {maxima.max()}, but there are {n_references} "
            "labels. Pass the labels of all the points that were searched, and use indices from 0."
        )
    if not is_ordered.all():
        raise ValueError(
            f"{argument}.distances must be finite and ascending in each row. Convert similarities "
            "to distances, such as 1 - cosine, and put the nearest neighbour first."
        )
    return int(own_counts.sum()), int(first_column_counts.sum())


def select_neighbors(
    graph: NeighborGraph,
    argument: str,
    query_rows: Array | None,
    reference_rows: Array | None,
    n_references: int,
    backend: Backend,
    *,
    excludes_self: bool,
) -> NeighborGraph:
    """Return the validated `query_rows` of `graph`, with only the neighbours in `reference_rows`.

    Both are index vectors, or None for all. The result's indices are positions in `reference_rows`.
    With `excludes_self`, a row's entry of its own index is removed, in whichever column it is.
    """
    xp = backend.xp
    if query_rows is not None:
        graph = NeighborGraph(
            *(None if x is None else take_rows(x, query_rows, backend) for x in graph)
        )
    if excludes_self:
        own_indices = backend.arange(0, n_references) if query_rows is None else query_rows
    else:
        own_indices = backend.zeros(graph.indices.shape[0], graph.indices.dtype) - 1
    own_count, first_count = _validate_entries(graph, own_indices, argument, n_references, backend)
    indices, distances, counts = graph
    if reference_rows is None and counts is None:
        if own_count == 0:
            return graph
        if own_count == first_count == indices.shape[0]:
            return NeighborGraph(indices[:, 1:], distances[:, 1:])
    is_kept = indices != own_indices[:, None]
    if counts is not None:
        is_kept = is_kept & (backend.arange(0, indices.shape[1]) < counts[:, None])
    if reference_rows is not None:
        numbers = backend.arange(1, reference_rows.shape[0] + 1)  # 0 marks a dropped reference
        numbers = scatter_sum(reference_rows, numbers, n_references, backend)
        indices = gather_values(numbers, indices, backend) - 1
        is_kept = is_kept & (indices >= 0)
    order = xp.argsort(xp.astype(~is_kept, xp.int8), axis=1, stable=True)
    return NeighborGraph(
        xp.take_along_axis(xp.where(is_kept, indices, 0), order, axis=1),
        xp.take_along_axis(distances, order, axis=1),
        xp.sum(backend.as_index(is_kept), axis=1),
    )
