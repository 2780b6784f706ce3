"""Building a table from samples: find the label ranges, then count densely or sparsely."""

from dataclasses import replace

import numpy as np

from ..._backends import HOST, Backend, get_context
from ..._primitives import INT64_MAX, INT64_MIN, IdRange, compute_id_range
from ..._runtime.dispatch import kernel
from ..._structures import (
    INVALID_PRED,
    INVALID_TRUE,
    LabelBatch,
    SparseTable,
    Table,
    TableBounds,
    check_dense_fits,
    make_empty_table,
    should_use_dense_table,
    sum_cells,
)
from .histogram import compute_label_ranges, count_cooccurrences, list_cooccurrences
from .run_length import count_runs, has_long_runs

ESTIMATE_THRESHOLD = 1 << 17  # samples
LARGE_TABLE_THRESHOLD = 1 << 21  # cells; zeroing and reading more is slower than counting
SPARSE_BLOCK_SIZE = 1 << 26  # samples sorted at a time

# (n_items, class range, cluster range). An entry is None if it must be measured.
type DeclaredBounds = tuple[int | None, IdRange | None, IdRange | None]


def get_fixed_bounds(declared_bounds: DeclaredBounds) -> TableBounds | None:
    """Return the table bounds if all three entries are declared, and otherwise None."""
    n_items, classes, clusters = declared_bounds
    if classes is None or clusters is None or n_items is None:
        return None
    return TableBounds.from_ranges(n_items, classes, clusters)


def should_estimate_bounds(samples: LabelBatch) -> bool:
    """Return whether estimating the label ranges is faster than a pass over NumPy `samples`.

    The threshold is lower for strided input, for which that pass is not vectorised.
    """
    pred, size = samples.pred, samples.size
    return size >= ESTIMATE_THRESHOLD or (
        size >= ESTIMATE_THRESHOLD // 4 and pred.strides[2] != pred.itemsize
    )


@kernel("numba")
def build_table(samples: LabelBatch, declared_bounds: DeclaredBounds, backend: Backend) -> Table:
    """Return the dense or sparse table of `samples`, on the accumulator backend of `backend`.

    If all bounds are declared, no value is read back from the device.
    """
    size = samples.size
    if not backend.has_float64 and samples.weights is not None:
        backend, samples = HOST, samples.map(backend.to_numpy)
    bounds = get_fixed_bounds(declared_bounds)
    if bounds is not None:
        hint = "Leave out n_classes and n_clusters to store only the occupied cells."
        check_dense_fits(bounds.shape[bounds.n_items == 1 :], hint)
        if size and not backend.can_validate_eagerly:
            return count_cooccurrences(samples, bounds, backend)
    else:
        if (
            backend is HOST
            and should_estimate_bounds(samples)
            and (table := _count_with_estimated_bounds(samples, declared_bounds))
        ):
            return table
        bounds = measure_bounds(samples, declared_bounds, backend)
    if not size:
        empty_table = make_empty_table((bounds.n_items,), get_context(backend).accumulator_backend)
        return replace(empty_table, bounds=bounds)
    if should_use_dense_table(bounds, size, backend):
        return count_cooccurrences(samples, bounds, backend)
    if get_context(backend).accumulator_backend is not backend:
        backend, samples = HOST, samples.map(backend.to_numpy)
    first_block, *other_blocks = samples.split_blocks(SPARSE_BLOCK_SIZE)
    cells = list_cooccurrences(first_block, bounds, None, backend)
    total = sum_cells([cells], bounds)
    for block in other_blocks:
        cells = list_cooccurrences(block, bounds, cells.error_counts, backend)
        total = sum_cells([total, sum_cells([cells], bounds)], bounds)
    return replace(total, error_counts=cells.error_counts)


def measure_bounds(
    samples: LabelBatch, declared_bounds: DeclaredBounds, backend: Backend
) -> TableBounds:
    """Return `declared_bounds` completed with the ranges of `samples`. It synchronises a device."""
    backend.check_values_readable(
        "Measuring the range of the labels", "Pass n_classes and n_clusters (and n_groups)."
    )
    label_ranges = (
        compute_label_ranges(_replace_encoded_arrays(samples), backend)
        if samples.size
        else (0, -1) * 3
    )
    return _make_bounds(label_ranges, declared_bounds)


def _replace_encoded_arrays(samples: LabelBatch) -> LabelBatch:
    """Return `samples` with masks and logits replaced by another of its id arrays.

    The range of masks and logits is declared by their shape, so they need not be decoded for
    `compute_label_ranges`. The range of the placeholder is not used.
    """
    if not samples.is_encoded:
        return samples
    true, pred, ignore = samples.true, samples.pred, samples.ignore
    placeholder = true if true.ndim == 3 else pred if pred.ndim == 3 else samples.groups
    if true.ndim == 4:
        true, ignore = placeholder, None
    return samples.replace_ids(true, placeholder if pred.ndim == 4 else pred, ignore)


def _make_bounds(label_ranges: tuple[int, ...], declared_bounds: DeclaredBounds) -> TableBounds:
    """Return `declared_bounds`, completed from the result of `compute_label_ranges`."""
    n_items, classes, clusters = declared_bounds
    if n_items is None:
        n_items = max(label_ranges[5] + 1, int(label_ranges[4] <= label_ranges[5]))
        check_dense_fits((n_items,), "Number the groups from 0 without large gaps.")
    first_class, last_class = classes or label_ranges[:2]
    first_cluster, last_cluster = clusters or label_ranges[2:4]
    n_rows = last_class - first_class + 1 if first_class <= last_class else 0
    n_columns = last_cluster - first_cluster + 1 if first_cluster <= last_cluster else 0
    is_measured = classes is None and clusters is None
    return TableBounds(n_items, first_class, n_rows, first_cluster, n_columns, is_measured)


def _count_with_estimated_bounds(
    samples: LabelBatch, declared_bounds: DeclaredBounds
) -> Table | None:
    """Count NumPy `samples` in one pass, with bounds estimated from about a thousand labels.

    Return None if the input is unsuitable, or if a label lies outside the estimate.
    """
    if samples.groups is not None or samples.is_encoded:
        return None
    n_outer, n_inner, n_columns = samples.true.shape
    outer_step, inner_step = -(-n_outer // 32), -(-n_inner // 32)
    # An odd step avoids aliasing with patterns whose period is a power of two.
    step = -(-n_outer // outer_step) * -(-n_inner // inner_step) * n_columns // 1024 | 1
    probe = samples.map(lambda x: np.ascontiguousarray(x[::outer_step, ::inner_step, ::step]))
    ranges = compute_label_ranges(probe, HOST)
    # Rare labels may lie outside the probe's range. A small table can afford more padding.
    divisor = 8 if 64 * _make_bounds(ranges, declared_bounds).size < samples.size else 64
    ranges = *_pad_range(ranges[0], ranges[1], divisor), *_pad_range(ranges[2], ranges[3], divisor)
    bounds = _make_bounds(ranges, declared_bounds)
    bounds.is_measured = False
    use_dense_table = should_use_dense_table(bounds, samples.size, HOST)
    is_large = not use_dense_table or bounds.size > max(LARGE_TABLE_THRESHOLD, samples.size // 8)
    if (
        is_large
        and samples.weights is None
        and not any(declared_bounds[1:])
        and has_long_runs(samples)
    ):
        return _build_table_from_runs(samples, bounds.n_items)
    if not use_dense_table:
        return None
    table = count_cooccurrences(samples, bounds, HOST)
    has_outliers = (
        table.error_counts is not None and table.error_counts[:, [INVALID_TRUE, INVALID_PRED]].any()
    )
    return None if has_outliers else table


def _build_table_from_runs(samples: LabelBatch, n_items: int) -> SparseTable:
    """Return the sparse table of NumPy `samples`, counted by `count_runs`."""
    item, true, pred, counts = count_runs(samples, HOST)
    bounds = TableBounds.from_ranges(
        n_items, compute_id_range(true, HOST), compute_id_range(pred, HOST)
    )
    bounds.is_measured = True
    return sum_cells([SparseTable(HOST, bounds, counts, item=item, true=true, pred=pred)], bounds)


def _pad_range(low: int, high: int, margin_divisor: int) -> tuple[int, int]:
    """Return the inclusive range widened at each end by about 1 / `margin_divisor` of its size.

    A range that starts at -1 or near 0 is not extended below `min(low, 0)`.
    """
    if low > high:
        return low, high
    margin = (high - low) // margin_divisor + 2
    low = min(low, 0) if -1 <= low <= margin else max(low - margin, INT64_MIN)
    return low, min(high + margin, INT64_MAX)
