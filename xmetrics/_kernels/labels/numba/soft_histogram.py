"""numba implementation of `build_soft_table` for class ids: one pass checks and sums the rows."""

from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit, make_readonly_view
from ...._runtime.numba_vectors import (
    LANE_COUNT,
    add_vector_at,
    are_lanes_above,
    fill_vector,
    keep_first_lanes,
    load_vector,
    select_minima,
    sum_lanes,
)
from ...._runtime.thread_pool import run_tasks, split_range
from ...._structures import DenseTable, LabelBatch, TableBounds, get_max_dense_cells
from ..soft_histogram import MIN_CELL_FRACTION, MIN_PROBABILITY, SUM_TOLERANCE
from ..table_builder import DeclaredBounds, get_fixed_bounds, measure_bounds
from .histogram import get_chunk, is_kept

ENTRIES_PER_THREAD = 1 << 18  # fewer probabilities do not amortise waking a thread


@jit
def _sum_valid_rows(
    true: Array, pred: Array, mask: Array, weights: Array, groups: Array, ignore: Any,
    start: int, stop: int, rows_per_item: int, first_class: int, n_items: int, n_rows: int,
) -> Array:  # fmt: skip
    """Return the rows of `pred` from `start` to `stop`, summed by item and class.

    The arrays are the fields of a `LabelBatch`, and `pred` is C-ordered. The result is float64 of
    shape (n_items, n_rows, n_clusters rounded up to LANE_COUNT), or empty if a sample is invalid.
    """
    n_columns = pred.shape[3]
    last_column = (n_columns - 1) // LANE_COUNT * LANE_COUNT
    sums, entries = np.zeros((n_items, n_rows, last_column + LANE_COUNT)), pred.reshape(-1)
    for row in range(start // true.shape[2], -(-stop // true.shape[2])):
        outer, inner, first, last = get_chunk(true.shape, row, start, stop)
        item = row // rows_per_item
        for i in range(first, last):
            index = outer, inner, i
            true_id = np.int64(true[index])
            if not is_kept(true_id, mask, weights, ignore, index):
                continue
            table_row = np.uint64(true_id) - np.uint64(first_class)
            item = item if groups is None else np.int64(groups[index])
            weight = 1.0 if weights is None else np.float64(weights[index])
            if table_row >= np.uint64(n_rows) or not (0 <= item < n_items and 0 < weight < np.inf):
                return sums[:0]
            source = (row * true.shape[2] + np.int64(i)) * n_columns
            target = (item * n_rows + np.int64(table_row)) * sums.shape[2]
            total = lowest = keep_first_lanes(
                load_vector(entries, source + last_column), n_columns - last_column
            )
            add_vector_at(sums, target + last_column, total * fill_vector(weight))
            for j in range(0, last_column, LANE_COUNT):
                values = load_vector(entries, source + j)
                add_vector_at(sums, target + j, values * fill_vector(weight))
                total, lowest = total + values, select_minima(lowest, values)
            is_distribution = abs(sum_lanes(total) - 1) < SUM_TOLERANCE
            if not (is_distribution and are_lanes_above(lowest, MIN_PROBABILITY)):
                return sums[:0]
    return sums


@jit
def _drop_negligible_cells(sums: Array, n_columns: int) -> Array:
    """Return `sums[..., :n_columns]` in C order, with 0 for cells up to `MIN_CELL_FRACTION`."""
    counts = np.empty((sums.shape[0], sums.shape[1], n_columns))
    for item in range(len(sums)):
        limit = MIN_CELL_FRACTION * sums[item].sum()
        for i in range(sums.shape[1]):
            for j in range(n_columns):
                counts[item, i, j] = sums[item, i, j] if sums[item, i, j] > limit else 0.0
    return counts


def build_soft_table(samples: LabelBatch, declared_bounds: DeclaredBounds, backend: Backend) -> Any:
    """Invalid samples and sparse class ids are left to the portable body."""
    pred, size = samples.pred, samples.true.size
    is_supported = pred.flags.c_contiguous and pred.dtype.char in "fd" and pred.dtype.isnative
    if samples.true.ndim != 3 or not size or not is_supported:
        return NotImplemented
    bounds = get_fixed_bounds(declared_bounds) or measure_bounds(samples, declared_bounds, backend)
    if not 0 < bounds.size <= get_max_dense_cells(pred.size // 4, backend):
        return NotImplemented
    batch = samples.map(make_readonly_view)
    chunk_sums = run_tasks(
        lambda chunk: _sum_valid_rows(
            *batch.arrays, batch.ignore, chunk.start, chunk.stop,
            batch.rows_per_item, bounds.first_class, bounds.n_items, bounds.n_rows,
        ),
        split_range(size, pred.size // max(ENTRIES_PER_THREAD, 4 * bounds.size)),
    )  # fmt: skip
    if not all(map(len, chunk_sums)):
        return NotImplemented
    counts = _drop_negligible_cells(sum(chunk_sums[1:], chunk_sums[0]), bounds.n_columns)
    table_bounds = TableBounds(bounds.n_items, 0, bounds.n_rows, 0, bounds.n_columns)
    return DenseTable(backend, table_bounds, counts)
