"""numba implementation of maximum-weight assignment, by shortest augmenting paths.

Problems are in CSR form: row i owns the cells `starts[i]:starts[i + 1]` of `weights` and `columns`.
`columns` is None for dense rows. The profit of a cell is its weight minus the price of its column,
and `owner` holds the row assigned to each column, or -1.
"""

from heapq import heappop, heappush
from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit
from .auction import compute_auction_prices

# From this many rows, SciPy's solver is so slow that dispatch always loads numba. Ties are
# therefore broken the same way whether or not numba was already loaded.
SPARSE_SOLVER_THRESHOLD = 2000
MAX_PASSES = 40  # search budget, in passes over all cells; an auction costs about 100
FREE, OWNED, VISITED = np.uint64(0), np.uint64(1), ~np.uint64(0)  # column states in a dense search


@jit
def _find_best_free_cell(
    weights: Array,
    columns: Array | None,
    start: int,
    stop: int,
    prices: Array,
    owner: Array,
    scratch: Array,
) -> tuple[float, int]:
    """Return a row's maximum profit (at least 0), and a cell in a free column that attains it.

    The row has the cells from `start` to `stop`. The cell is -1 if there is none. `scratch` is
    float64 of shape (n_columns,).
    """
    profits = scratch[: stop - start]
    row_weights, max_bits = weights[start:stop], 0
    for j in range(len(row_weights)):
        profits[j] = row_weights[j] - prices[j if columns is None else columns[start + j]]
    # Positive floats order like their bits, whose maximum vectorises.
    bits = profits.view(np.int64)
    for j in range(len(bits)):
        max_bits = max(max_bits, bits[j])
    profit = 0.0
    for j in range(len(bits) if max_bits else 0):
        if bits[j] == max_bits:
            profit = profits[j]
            if owner[j if columns is None else columns[start + j]] < 0:
                return profit, start + j
    return profit, -1


@jit
def _search_sparse_rows(
    weights: Array, columns: Array, starts: Array, root: int, prices: Array, profit: Array,
    owner: Array, distance: Array, predecessor: Array, reached: Array,
) -> tuple[float, int, int, int, int]:  # fmt: skip
    """Run Dijkstra's search from row `root` to a free column, or to a row that becomes unassigned.

    Return the path's length, that row, the free column (-1 if the path ends at the row), the number
    of columns listed in `reached`, and the number of cells read. For each of those columns,
    `distance` receives the length of its path, and `predecessor` the last row of that path.
    """
    bound, last_row, last_column, n_reached, n_cells = np.inf, root, -1, 0, 0
    heap = [(0.0, -1)]
    while heap and heap[0][0] < bound:
        path_length, column = heappop(heap)
        if column >= 0 and path_length > distance[column]:
            continue
        row = root if column < 0 else owner[column]
        start, base = starts[row], path_length + profit[row]
        n_cells += starts[row + 1] - start
        if base < bound:
            bound, last_row, last_column = base, row, -1
        for cell in range(start, starts[row + 1]):
            column = columns[cell]
            length = max(base + prices[column] - weights[cell], path_length)
            if length < bound and length < distance[column]:
                if distance[column] == np.inf:
                    reached[n_reached] = column
                    n_reached += 1
                distance[column], predecessor[column] = length, row
                if owner[column] < 0:
                    bound, last_column = length, column
                else:
                    heappush(heap, (length, column))
    return bound, last_row, last_column, n_reached, n_cells


@jit
def _search_dense_rows(
    weights: Array, starts: Array, root: int, prices: Array, profit: Array,
    owner: Array, distance: Array, predecessor: Array, reached: Array, states: Array,
) -> tuple[float, int, Any, int, int]:  # fmt: skip
    """Return `_search_sparse_rows` for dense rows, by vectorised passes instead of a heap.

    `states` is uint64 scratch space of shape (n_columns,).
    """
    n_columns, distance_bits = np.uint64(len(prices)), distance.view(np.uint64)
    for j in range(n_columns):
        distance[j], states[j] = np.inf, FREE if owner[j] < 0 else OWNED
    bound, last_row, row, path_length, n_reached = np.inf, root, root, 0.0, 0
    while True:
        start, base = np.uint64(starts[row]), path_length + profit[row]
        if base < bound:
            bound, last_row = base, row
        # Positive floats order like their bits. The state ranks free columns first among ties.
        min_key = VISITED
        for j in range(n_columns):
            length, shortest = max(base + prices[j] - weights[start + j], path_length), distance[j]
            # Arithmetic, since LLVM would turn a selection into a slow masked store.
            predecessor[j] ^= (predecessor[j] ^ row) & -np.int64(length < shortest)
            shortest = distance[j] = min(shortest, length)
            min_key = min(min_key, np.float64(shortest).view(np.uint64) << OWNED | states[j])
        if min_key == VISITED:
            return bound, last_row, -1, n_reached, 0
        column = np.uint64(0)
        while distance_bits[column] << OWNED | states[column] != min_key:
            column += np.uint64(1)
        path_length = distance[column]
        if not path_length < bound:
            return bound, last_row, -1, n_reached, 0
        if states[column] == FREE:
            return path_length, last_row, np.int64(column), n_reached, 0
        row, reached[n_reached], states[column] = owner[column], column, VISITED
        n_reached += 1


@jit
def _assign_rows(
    weights: Array, columns: Array | None, starts: Array, prices: Array, budget: float
) -> Array:
    """Return the assigned cell of each row, or -1, as int64 of shape (n_rows,).

    `prices` is float64 of shape (n_columns,) and is updated in place. It must start at 0 unless
    every column will be assigned. The result is empty if the searches of sparse rows read more than
    `budget` cells.
    """
    n_rows, n_columns = len(starts) - 1, len(prices)
    row_cell, profit = np.full(n_rows, -1), np.zeros(n_rows)
    owner = np.full(n_columns, -1)
    distance, predecessor = np.full(n_columns, np.inf), np.empty(n_columns, np.int64)
    reached, scratch = np.empty(n_columns, np.int64), np.empty(n_columns)
    for root in range(n_rows):
        start = starts[root]
        profit[root], cell = _find_best_free_cell(
            weights, columns, start, starts[root + 1], prices, owner, scratch
        )
        if cell >= 0:
            row_cell[root], owner[cell - start if columns is None else columns[cell]] = (
                cell,
                root,
            )
        if cell >= 0 or profit[root] == 0:
            continue
        if budget < 0:
            return row_cell[:0]
        if columns is None:
            bound, row, column, n_reached, n_cells = _search_dense_rows(
                weights, starts, root, prices, profit, owner, distance, predecessor, reached,
                scratch.view(np.uint64),
            )  # fmt: skip
        else:
            bound, row, column, n_reached, n_cells = _search_sparse_rows(
                weights, columns, starts, root, prices, profit, owner, distance, predecessor,
                reached,
            )  # fmt: skip
        budget -= n_cells
        profit[root] -= bound
        for j in reached[:n_reached]:
            if distance[j] < bound:
                prices[j] += bound - distance[j]
                profit[owner[j]] -= bound - distance[j]
            distance[j] = np.inf
        cell = -1
        while True:
            if column >= 0:
                row = owner[column] = predecessor[column]
                cell = starts[row] + (column if columns is None else 0)
                if columns is not None:
                    while columns[cell] != column:
                        cell += 1
            cell, row_cell[row] = row_cell[row], cell
            if row == root:
                break
            column = cell - starts[row] if columns is None else columns[cell]
    return row_cell


@jit
def _assign_dense_batch(weights: Array) -> Array:
    """Return the flat indices of the assigned cells of `weights`: (n_items, n_rows, n_columns)."""
    n_items, n_rows, n_columns = weights.shape
    flat_weights, assigned, n_assigned = weights.ravel(), np.empty(n_items * n_rows, np.int64), 0
    for item in range(n_items):
        starts = (item * n_rows + np.arange(n_rows + 1)) * n_columns
        for cell in _assign_rows(flat_weights, None, starts, np.zeros(n_columns), np.inf):
            assigned[n_assigned] = cell
            n_assigned += cell >= 0
    return assigned[:n_assigned]


@jit
def _sum_assigned_values(weights: Array, values: Array) -> Array:
    """Return the sum of `values` over the cells of `_assign_dense_batch`, of shape (n_items,)."""
    sums, flat_values = np.zeros(len(values)), values.ravel()
    for cell in _assign_dense_batch(weights):
        sums[cell // (values.shape[1] * values.shape[2])] += flat_values[cell]
    return sums


def solve_assignment(weights: Array, rows: Any, columns: Any, backend: Backend) -> Any:
    return _assign_dense_batch(weights) if weights.ndim == 3 else NotImplemented


def sum_assigned_values(
    weights: Array, values: Array, rows: Any, columns: Any, backend: Backend
) -> Any:
    return _sum_assigned_values(weights, values) if weights.ndim == 3 else NotImplemented


def solve_sparse(
    row: Array, column: Array, weights: Array, n_rows: int, n_columns: int, backend: Backend
) -> Any:
    if n_rows < SPARSE_SOLVER_THRESHOLD:
        return NotImplemented
    starts = np.searchsorted(row, np.arange(n_rows + 1))
    cells = _assign_rows(
        weights, column, starts, np.zeros(n_columns), float(MAX_PASSES * len(weights))
    )
    return (
        cells[cells >= 0]
        if len(cells)
        else _solve_with_auction(row, column, weights, n_rows, n_columns)
    )


def _solve_with_auction(
    row: Array, column: Array, weights: Array, n_rows: int, n_columns: int
) -> Array:
    """Return the indices of the assigned cells, starting from the prices of an auction.

    Nearly equal weights make the searches long unless the prices are near optimal. An auction must
    assign every column, so the problem is made square: its transpose is appended, and each row and
    column may match its own copy with weight 0. Both halves of the solution are then optimal.
    """
    rows, columns = np.arange(n_rows), np.arange(n_columns)
    square_rows = np.concatenate([row, n_rows + column, rows, n_rows + columns])
    square_columns = np.concatenate([column, n_columns + row, n_columns + rows, columns])
    square_weights = (
        np.concatenate([weights, weights, np.zeros(n_rows + n_columns)]) / weights.max()
    )
    order = np.argsort(square_rows, kind="stable")
    starts = np.searchsorted(square_rows[order], np.arange(n_rows + n_columns + 1))
    square_weights, square_columns = square_weights[order], square_columns[order]
    prices = compute_auction_prices(square_weights, square_columns, starts)
    # With every profit above 1, no row is left unassigned.
    cells = order[
        _assign_rows(square_weights, square_columns, starts, prices - prices.max() - 1, np.inf)
    ]
    return cells[cells < len(weights)]
