"""numba implementation of `build_table`: one call measures and counts a small batch."""

from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._primitives import INT64_MAX, INT64_MIN
from ...._runtime.numba_jit import jit, make_readonly_view
from ...._structures import DenseTable, LabelBatch, TableBounds, get_max_dense_cells
from ..table_builder import DeclaredBounds, should_estimate_bounds
from .histogram import count_valid_samples, scan_label_ranges

MIN_PREFIX_SIZE = 256  # samples whose label ranges are measured before counting starts
PREFIX_DIVISOR = 32  # of the sample count, for a longer prefix


@jit
def _measure_and_count(
    true: Array, pred: Array, mask: Array, ignore: Any,
    rows_per_item: int, n_items: int, max_cells: int,
) -> tuple[Array, int, int]:  # fmt: skip
    """Return (counts, first class, first cluster), with int32 counts: (n_items, n_rows, n_columns).

    The counts have shape (0, 0, 0) if all samples are dropped or `max_cells` would be exceeded.
    The label ranges of a prefix usually hold for all samples, which are then read once. At the
    first label outside them, the remaining samples are measured and the table is enlarged.
    """
    table = no_table = np.zeros((0, 0, 0), np.int32)
    first_class = first_cluster = INT64_MAX
    last_class = last_cluster = INT64_MIN
    start = np.int64(0)  # a literal 0 would make numba compile both callees again
    scan_stop = min(max(MIN_PREFIX_SIZE, true.size // PREFIX_DIVISOR), true.size)
    while start < true.size:
        true_low, true_high, pred_low, pred_high, _, _ = scan_label_ranges(
            true, pred, mask, None, None, ignore, start, scan_stop
        )
        is_prefix, scan_stop = scan_stop < true.size, true.size
        true_low, last_class = min(true_low, first_class), max(true_high, last_class)
        pred_low, last_cluster = min(pred_low, first_cluster), max(pred_high, last_cluster)
        if true_low > last_class and is_prefix:
            continue
        # Check in floats first: the compiler assumes that integer differences never overflow.
        max_span = max(float(last_class) - float(true_low), float(last_cluster) - float(pred_low))
        if true_low > last_class or max_span > 2.0**40:
            return no_table, 0, 0
        n_rows, n_columns = last_class - true_low + 1, last_cluster - pred_low + 1
        n_cells = float(n_rows) * n_columns * n_items
        if n_cells > max_cells:
            return no_table, 0, 0
        if n_cells > true.size and is_prefix:  # enlarging would cost more than measuring
            continue
        counted, table = table, np.zeros((n_items, n_rows, n_columns), np.int32)
        for item in range(counted.shape[0]):
            for i in range(counted.shape[1]):
                target = table[item, first_class - true_low + i, first_cluster - pred_low :]
                for j in range(counted.shape[2]):
                    target[j] = counted[item, i, j]
        first_class, first_cluster = true_low, pred_low
        start = count_valid_samples(
            true, pred, mask, ignore, start, true.size, rows_per_item, true_low, pred_low, table
        )
    return table, first_class, first_cluster


def build_table(samples: LabelBatch, declared_bounds: DeclaredBounds, backend: Backend) -> Any:
    size, (n_items, classes, clusters) = samples.true.size, declared_bounds
    has_only_labels = samples.weights is None and samples.groups is None
    if classes or clusters or not has_only_labels or not size or should_estimate_bounds(samples):
        return NotImplemented
    table, first_class, first_cluster = _measure_and_count(
        make_readonly_view(samples.true), make_readonly_view(samples.pred),
        None if samples.mask is None else make_readonly_view(samples.mask),
        samples.ignore, samples.rows_per_item, n_items, get_max_dense_cells(size, backend),
    )  # fmt: skip
    n_items, n_rows, n_columns = table.shape
    if not n_items:
        return NotImplemented
    return DenseTable(
        backend,
        TableBounds(n_items, first_class, n_rows, first_cluster, n_columns, is_measured=True),
        table,
    )
