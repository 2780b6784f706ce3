"""Construction of a table from a contingency matrix that the user supplies."""

import math
from typing import Any

import numpy as np

from .._backends import ExecutionContext
from .._inputs.conversion import get_dtype_kind, is_scipy_sparse, read_numbers
from .._structures import (
    ERROR_KIND_COUNT,
    FRACTIONAL,
    INVALID_WEIGHT,
    DenseTable,
    SparseTable,
    Table,
    TableBounds,
    make_empty_table,
)


def read_count_matrix(matrix: Any, argument: str, context: ExecutionContext) -> Table:
    """Return a copy of `matrix`, dense (*batch, n_classes, n_clusters) or SciPy sparse, as a table.

    Rows and columns get the ids 0, 1, 2 and so on. Negative or non-finite entries raise if the
    backend can validate eagerly, and are recorded in `error_counts` otherwise.
    """
    backend, xp, coo_matrix = context.accumulator_backend, context.accumulator_backend.xp, None
    if is_scipy_sparse(matrix):
        coo_matrix = matrix.tocoo(copy=True)
        coo_matrix.sum_duplicates()
        coo_matrix.eliminate_zeros()
    counts = read_numbers(matrix if coo_matrix is None else coo_matrix.data, argument, context)
    counts = counts if backend is context.kernel_backend else context.input_backend.to_numpy(counts)
    shape = tuple(counts.shape if coo_matrix is None else coo_matrix.shape)
    if len(shape) < 2:
        raise ValueError(f"{argument} has shape {shape}. Pass a matrix of classes by clusters.")
    bounds = TableBounds(math.prod(shape[:-2]), 0, shape[-2], 0, shape[-1])
    if bounds.size == 0:
        return make_empty_table(shape[:-2], backend)

    rows = xp.reshape(counts, (bounds.n_items, math.prod(counts.shape) // bounds.n_items))
    rows = xp.astype(rows, xp.float64 if get_dtype_kind(rows, backend) == "f" else xp.int64)
    is_invalid = ~((rows >= 0) & xp.isfinite(rows))
    if backend.can_validate_eagerly and xp.any(is_invalid):
        raise ValueError(f"{argument} has negative, infinite or NaN entries. Pass counts.")
    rows = xp.where(is_invalid, 0, rows)
    counters = [backend.zeros(bounds.n_items, xp.int64)] * ERROR_KIND_COUNT
    for kind, flags in ((INVALID_WEIGHT, is_invalid), (FRACTIONAL, rows != xp.floor(rows))):
        counters[kind] = xp.sum(backend.as_index(flags), axis=1)
    error_counts = xp.stack(counters, axis=1)
    if coo_matrix is None:
        return DenseTable(backend, bounds, xp.reshape(rows, bounds.shape), error_counts, shape[:-2])
    true, pred = (ids.astype(np.int64) for ids in coo_matrix.coords)
    return SparseTable(backend, bounds, rows[0, :], error_counts, true=true, pred=pred)
