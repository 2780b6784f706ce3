"""Maximum-weight assignment of rows to columns: dominant pairs first, then a solver."""

import math

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import factorize, scatter_sum
from ..._runtime.dispatch import kernel
from ..._structures import DenseTableAxis, SparseTableAxis, TableAxis
from .assignment_solvers import (
    MAX_DENSE_SOLVER_CELLS,
    should_use_dense_solver,
    solve_components,
    solve_dense_batch,
)


def _estimate_seconds(weights: Array, *_: object) -> float:
    return 2e-8 * weights.size


@kernel("numba", seconds=_estimate_seconds)
def solve_assignment(
    weights: Array, rows: TableAxis, columns: TableAxis, backend: Backend
) -> Array:
    """Return the flat int64 indices of the cells in a maximum-weight assignment.

    No two cells share a row or column. `weights` is non-negative and has the shape of the table's
    counts: (n_items, n_rows, n_columns), or (n_cells,) if sparse. Ties are broken arbitrarily.
    """
    if (
        backend is HOST
        and isinstance(rows, DenseTableAxis)
        and math.prod(weights.shape[1:]) <= MAX_DENSE_SOLVER_CELLS
    ):
        return solve_dense_batch(weights)
    xp, weights = backend.xp, backend.as_float64(weights)
    dominant, remaining = _find_dominant_pairs(weights, rows, columns)
    remaining_cells = (
        rows.get_lines_of_cells(remaining),
        columns.get_lines_of_cells(remaining),
        xp.take(xp.reshape(weights, (-1,)), remaining),
    )
    assigned = backend.from_numpy(solve_listed_assignment(*map(backend.to_numpy, remaining_cells)))
    return xp.concat([dominant, xp.take(remaining, assigned)])


@kernel("numba", seconds=_estimate_seconds)
def sum_assigned_values(
    weights: Array, values: Array, rows: TableAxis, columns: TableAxis, backend: Backend
) -> Array:
    """Return the sum of `values` over the cells of `solve_assignment`: float64, (n_items,).

    `values` has the shape of `weights`.
    """
    return sum_cell_values(solve_assignment(weights, rows, columns, backend), values, rows, backend)


def sum_cell_values(cells: Array, values: Array, rows: TableAxis, backend: Backend) -> Array:
    """Return each item's float64 sum of `values`, one per cell, at the flat indices `cells`."""
    xp = backend.xp
    n_items = rows.shape[0] if isinstance(rows, DenseTableAxis) else rows.n_items
    assigned_values = backend.as_float64(xp.take(xp.reshape(values, (-1,)), cells))
    return scatter_sum(rows.get_items_of_cells(cells), assigned_values, n_items, backend)


def solve_listed_assignment(row: Array, column: Array, weights: Array) -> Array:
    """Return the indices of the listed cells that form a maximum-weight assignment.

    The arguments are NumPy arrays of shape (n_cells,). Ties do not depend on the order of the
    cells.
    """
    (used_rows, row), (used_columns, column) = factorize(row, HOST), factorize(column, HOST)
    n_rows, n_columns = len(used_rows), len(used_columns)
    cells, assigned = np.argsort(row * n_columns + column, kind="stable"), []
    while len(cells) and not should_use_dense_solver(n_rows, n_columns, len(weights)):
        dominant, remaining = _find_dominant_pairs(
            weights[cells],
            SparseTableAxis(HOST, row[cells], n_rows),
            SparseTableAxis(HOST, column[cells], n_columns),
        )
        assigned.append(cells[dominant])
        cells, previous_count = cells[remaining], len(cells)
        if len(cells) > 0.9 * previous_count:
            break
    return np.concatenate(
        [*assigned, cells[solve_components(row[cells], column[cells], weights[cells])]]
    )


def find_first_maxima(weights: Array, axis: TableAxis) -> Array:
    """Return a boolean mask, shaped like `weights`, of the first maximum in each line of `axis`."""
    backend, xp = axis.backend, axis.backend.xp
    size = math.prod(weights.shape)
    reverse_rank = xp.reshape(backend.as_float64(size - backend.arange(0, size)), weights.shape)
    reverse_rank = xp.where(weights == axis.to_cells(axis.max(weights)), reverse_rank, 0.0)
    return reverse_rank == axis.to_cells(axis.max(reverse_rank))


def _find_dominant_pairs(weights: Array, rows: TableAxis, columns: TableAxis) -> list[Array]:
    """Return the flat int64 indices of the dominant cells, and those of the undecided cells.

    A dominant cell weighs at least the sum of the two cells that it could displace, so it is in an
    optimal assignment. An undecided cell is positive and shares no row or column with a dominant
    one. A good clustering has few undecided cells.
    """
    backend, xp = rows.backend, rows.backend.xp
    is_dominant = is_undecided = weights > 0
    displaced_weight = 0.0
    for axis in (rows, columns):
        is_maximum = find_first_maxima(weights, axis)
        is_dominant = is_dominant & is_maximum
        displaced_weight = displaced_weight + axis.to_cells(
            axis.max(xp.where(is_maximum, 0.0, weights))
        )
    is_dominant = is_dominant & (weights >= displaced_weight)
    for axis in (rows, columns):
        is_undecided = is_undecided & (
            axis.to_cells(axis.max(backend.as_float64(is_dominant))) == 0
        )
    return [
        backend.as_index(xp.nonzero(xp.reshape(mask, (-1,)))[0])
        for mask in (is_dominant, is_undecided)
    ]
