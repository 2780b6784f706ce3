"""Maximum-weight assignment with SciPy's solvers, on NumPy arrays.

A sparse problem is a list of cells: `row` and `column` (int64) and `weights` (float64), each of
shape (n_cells,). Its solution is an array of indices into that list.
"""

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import factorize
from ..._runtime.dispatch import kernel

# Up to this size, the dense solver is faster than any attempt to reduce the problem.
MAX_DENSE_SOLVER_CELLS = 1 << 14


def solve_dense_batch(weights: Array) -> Array:
    """Return the flat int64 indices of the assigned cells in `weights`.

    `weights` has shape (n_items, n_rows, n_columns), and each item is a separate problem.
    """
    from scipy.optimize import linear_sum_assignment

    n_items, n_rows, n_columns = weights.shape
    pairs = np.array(
        [linear_sum_assignment(cost) for cost in -weights.astype(np.float64)], np.int64
    )
    pairs = pairs.reshape(n_items, 2, min(n_rows, n_columns))
    return ((np.arange(n_items)[:, None] * n_rows + pairs[:, 0]) * n_columns + pairs[:, 1]).ravel()


def solve_components(row: Array, column: Array, weights: Array) -> Array:
    """Return the indices of the assigned cells in the list (`row`, `column`, `weights`).

    Connected components share no row or column, so a large problem is solved one component at a
    time. Batch items are always separate components.
    """
    if not len(weights):
        return np.zeros(0, np.int64)
    (used_rows, row), (used_columns, column) = factorize(row, HOST), factorize(column, HOST)
    n_rows, n_columns = len(used_rows), len(used_columns)
    if should_use_dense_solver(n_rows, n_columns, len(weights)):
        return _solve_component(row, column, weights, n_rows, n_columns)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((weights, (row, column + n_rows)), (n_rows + n_columns,) * 2)
    n_components, component = connected_components(graph, directed=False)
    row_rank, row_counts = _rank_within_components(component[:n_rows], n_components)
    column_rank, column_counts = _rank_within_components(component[n_rows:], n_components)
    order = np.argsort(component[row], kind="stable")
    ends = np.cumsum(np.bincount(component[row])).tolist()
    row, column, weights = row_rank[row[order]], column_rank[column[order]], weights[order]
    assigned = [
        start
        + _solve_component(
            row[start:stop], column[start:stop], weights[start:stop], row_count, column_count
        )
        for start, stop, row_count, column_count in zip(
            [0, *ends], ends, row_counts, column_counts, strict=False
        )
    ]
    return order[np.concatenate(assigned)]


def should_use_dense_solver(n_rows: int, n_columns: int, n_cells: int) -> bool:
    return n_rows * n_columns <= max(MAX_DENSE_SOLVER_CELLS, 4 * n_cells)


def _rank_within_components(component: Array, n_components: int) -> tuple[Array, list[int]]:
    """Return the index of each node within its component, and the size of each component.

    `component` has shape (n_nodes,) and values in `range(n_components)`.
    """
    sizes = np.bincount(component, minlength=n_components)
    order = np.argsort(component, kind="stable")
    rank = np.empty_like(order)
    rank[order] = np.arange(len(component)) - (np.cumsum(sizes) - sizes)[component[order]]
    return rank, sizes.tolist()


def _solve_component(
    row: Array, column: Array, weights: Array, n_rows: int, n_columns: int
) -> Array:
    """Return the indices of the assigned cells, from the dense or the sparse solver."""
    if not should_use_dense_solver(n_rows, n_columns, len(weights)):
        return solve_sparse(row, column, weights, n_rows, n_columns, HOST)
    from scipy.optimize import linear_sum_assignment

    cost = np.zeros(n_rows * n_columns)
    cost[row * n_columns + column] = -weights
    return _find_assigned_cells(
        row, column, n_rows, *linear_sum_assignment(cost.reshape(n_rows, -1))
    )


def _find_assigned_cells(
    row: Array, column: Array, n_rows: int, assigned_rows: Array, assigned_columns: Array
) -> Array:
    """Return the indices of the cells (`row`, `column`) that are among the assigned pairs."""
    column_of_row = np.full(n_rows, -1)
    column_of_row[assigned_rows] = assigned_columns
    return np.flatnonzero(column_of_row[row] == column)


@kernel(
    "numba",
    module_name="linear_assignment",
    seconds=lambda row, column, weights, n_rows, *_: 1.3e-7 * n_rows**2,
)
def solve_sparse(
    row: Array, column: Array, weights: Array, n_rows: int, n_columns: int, backend: Backend
) -> Array:
    """Return the indices of the assigned cells. The cells must be sorted by `row`."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    if n_rows > n_columns:
        row, column, n_rows, n_columns = column, row, n_columns, n_rows
    # The solver must pair every row, so each gets a dummy column of weight 0.
    dummy = np.arange(n_rows)
    cost = 2 * weights.max() - np.concatenate([weights, np.zeros(n_rows)])
    coordinates = np.concatenate([row, dummy]), np.concatenate([column, n_columns + dummy])
    graph = csr_array((cost, tuple(index.astype(np.int32) for index in coordinates)))
    return _find_assigned_cells(row, column, n_rows, *min_weight_full_bipartite_matching(graph))
