"""numba implementations of the kernels in `labels.histogram`.

The compiled functions take the fields of a `LabelBatch`: arrays of shape
(n_outer, n_inner, length), or None if absent. Each call reads the samples with flat indices from
`start` to `stop`, so that threads can divide a batch.
"""

from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._primitives import INT64_MAX, INT64_MIN
from ...._runtime.numba_jit import jit, jit_inline, make_readonly_view
from ...._runtime.numba_prefetch import prefetch_bytes_ahead
from ...._runtime.thread_pool import run_tasks, split_range
from ...._structures import (
    ERROR_KIND_COUNT,
    FRACTIONAL,
    INVALID_GROUP,
    INVALID_PRED,
    INVALID_TRUE,
    INVALID_WEIGHT,
    DenseTable,
    LabelBatch,
    TableBounds,
)
from ..histogram import merge_label_ranges
from ..label_decoding import decode_batch

SAMPLES_PER_THREAD = 1 << 17  # fewer do not amortise waking a thread
BLOCK_SIZE = 64  # short, so that reading one block overlaps with counting the previous one
BLOCK_BYTES = 8 * BLOCK_SIZE  # of int64 ids; with a constant, the prefetches need no loop


@jit
def get_chunk(shape: tuple[int, int, int], row: int, start: int, stop: int) -> tuple[Any, ...]:
    """Return (outer, inner, first, last) as uint64, for flat `row` of an array of `shape`.

    Columns `first` to `last` (exclusive) are those with flat indices from `start` to `stop`.
    """
    first, last = max(start - row * shape[2], 0), min(stop - row * shape[2], shape[2])
    return np.uint64(row // shape[1]), np.uint64(row % shape[1]), np.uint64(first), np.uint64(last)


@jit
def is_kept(label: Any, mask: Array, weights: Array, ignore: Any, index: tuple[Any, ...]) -> Any:
    """Return whether the sample at `index`, with true id `label`, passes the given filters."""
    keep = True
    if mask is not None:
        keep &= mask[index]
    if ignore is not None:
        for ignored in ignore:
            keep &= label != ignored
    if weights is not None:
        keep &= weights[index] != 0
    return keep


@jit
def scan_label_ranges(
    true: Array, pred: Array, mask: Array, weights: Array, groups: Array, ignore: Any,
    start: int, stop: int,
) -> tuple[int, ...]:  # fmt: skip
    """Return the minimum and maximum true id, predicted id and group id, as six int64.

    Label ranges cover the kept samples. The group range covers all, and is (0, 0) without groups.
    """
    true_low = pred_low = group_low = INT64_MAX
    true_high = pred_high = group_high = INT64_MIN
    for row in range(start // true.shape[2], -(-stop // true.shape[2])):
        outer, inner, first, last = get_chunk(true.shape, row, start, stop)
        for i in range(first, last):
            index = outer, inner, i
            true_id, pred_id = np.int64(true[index]), np.int64(pred[index])
            keep = is_kept(true_id, mask, weights, ignore, index)
            true_low = min(true_low, true_id if keep else INT64_MAX)
            true_high = max(true_high, true_id if keep else INT64_MIN)
            pred_low = min(pred_low, pred_id if keep else INT64_MAX)
            pred_high = max(pred_high, pred_id if keep else INT64_MIN)
            if groups is not None:
                group_low = min(group_low, np.int64(groups[index]))
                group_high = max(group_high, np.int64(groups[index]))
    if groups is None:
        return true_low, true_high, pred_low, pred_high, 0, 0
    return true_low, true_high, pred_low, pred_high, group_low, group_high


@jit
def _count_with_validation(
    true: Array, pred: Array, mask: Array, weights: Array, groups: Array, ignore: Any,
    start: int, stop: int, rows_per_item: int, first_class: int, first_cluster: int,
    table: Array, error_counts: Array,
) -> None:  # fmt: skip
    """Add the valid samples to `table`, and record the invalid ones in `error_counts`.

    `table` has shape (n_items, n_rows, n_columns), and `error_counts` has shape (n_items,
    ERROR_KIND_COUNT). Indices are unsigned, so that numba omits its check for negative ones.
    """
    n_items, n_rows = np.uint64(table.shape[0]), np.uint64(table.shape[1])
    n_columns = np.uint64(table.shape[2])
    for row in range(start // true.shape[2], -(-stop // true.shape[2])):
        outer, inner, first, last = get_chunk(true.shape, row, start, stop)
        item = np.uint64(row // rows_per_item)
        for i in range(first, last):
            index = outer, inner, i
            true_id, pred_id = np.int64(true[index]), np.int64(pred[index])
            keep = is_kept(true_id, mask, weights, ignore, index)
            # A dropped sample adds 0 to a valid cell: a branch would be mispredicted.
            kept_bits = np.uint64(-np.int64(keep))
            table_row = (np.uint64(true_id) - np.uint64(first_class)) & kept_bits
            table_column = (np.uint64(pred_id) - np.uint64(first_cluster)) & kept_bits
            if groups is not None:
                item = np.uint64(np.int64(groups[index])) & kept_bits
                if item >= n_items:
                    error_counts[0, INVALID_GROUP] += 1
                    continue
            if weights is not None:
                weight = np.float64(weights[index]) if keep else 0.0
                if not 0 <= weight < np.inf:
                    error_counts[item, INVALID_WEIGHT] += 1
                    continue
            if table_row >= n_rows or table_column >= n_columns:
                error_counts[item, INVALID_TRUE if table_row >= n_rows else INVALID_PRED] += 1
            elif weights is None:
                table[item, table_row, table_column] += keep
            else:
                table[item, table_row, table_column] += weight
                error_counts[item, FRACTIONAL] += weight != np.floor(weight)


@jit
def count_valid_samples(
    true: Array, pred: Array, mask: Array, ignore: Any,
    start: int, stop: int, rows_per_item: int, first_class: int, first_cluster: int, table: Array,
) -> int:  # fmt: skip
    """Add unweighted, ungrouped samples to `table`; return the flat index at which it stopped.

    It stops before the first block with a label outside `table`, which has shape
    (n_items, n_rows, n_columns). A vectorised loop writes a block's cell indices to one half of
    `cells`, and a scalar loop counts those of the previous block from the other half.
    """
    last_row, last_column = np.uint64(table.shape[1] - 1), np.uint64(table.shape[2] - 1)
    n_columns = np.uint64(np.uint32(table.shape[2]))  # products of 32-bit factors vectorise
    cells, dropped_cell = np.zeros(2 * BLOCK_SIZE, np.uint64), np.uint64(table[0].size)
    for row in range(start // true.shape[2], -(-stop // true.shape[2])):
        outer, inner, first, last = get_chunk(true.shape, row, start, stop)
        counts = table[row // rows_per_item].reshape(-1)
        true_address = np.intp(true[outer, inner].ctypes.data)
        pred_address = np.intp(pred[outer, inner].ctypes.data)
        offset = n_pending = np.uint64(0)
        for block_start in range(np.int64(first), np.int64(last) + BLOCK_SIZE, BLOCK_SIZE):
            length = np.uint64(max(min(BLOCK_SIZE, np.int64(last) - block_start), 0))
            prefetch_bytes_ahead(true_address + block_start * true.strides[2], BLOCK_BYTES)
            prefetch_bytes_ahead(pred_address + block_start * pred.strides[2], BLOCK_BYTES)
            sign_bits = np.uint64(0)  # negative once an id is outside the table
            for j in range(length):
                index = outer, inner, np.uint64(block_start) + j
                true_id = np.int64(true[index])
                table_row = np.uint64(true_id) - np.uint64(first_class)
                column = np.uint64(np.int64(pred[index])) - np.uint64(first_cluster)
                keep = is_kept(true_id, mask, None, ignore, index)
                margins = table_row | column | (last_row - table_row) | (last_column - column)
                sign_bits |= margins if keep else np.uint64(0)
                cell = np.uint64(np.uint32(table_row)) * n_columns + column
                cells[offset + j] = cell if keep else dropped_cell
            offset ^= np.uint64(BLOCK_SIZE)
            if _is_constant_block(cells, offset, n_pending):  # avoids a dependency chain
                if cells[offset] != dropped_cell:
                    counts[cells[offset]] += BLOCK_SIZE
            else:
                if mask is not None or ignore is not None:
                    end = offset
                    for j in range(n_pending):
                        cell = cells[end] = cells[offset + j]
                        end += np.uint64(cell != dropped_cell)
                    n_pending = end - offset
                for j in range(n_pending):
                    counts[cells[offset + j]] += 1
            if np.int64(sign_bits) < 0:
                return row * true.shape[2] + block_start
            n_pending = length
    return stop


@jit_inline
def _is_constant_block(cells: Array, offset: Any, length: Any) -> Any:
    """Return whether `cells[offset : offset + length]` is a full block of equal values."""
    first = cells[offset]
    # Three values reject most blocks, with a predictable branch.
    difference = first ^ cells[offset + np.uint64(BLOCK_SIZE // 2)]
    difference |= first ^ cells[offset + np.uint64(BLOCK_SIZE - 1)]
    if difference | (length ^ np.uint64(BLOCK_SIZE)):
        return False
    for j in range(length):
        difference |= first ^ cells[offset + j]
    return difference == 0


def compute_label_ranges(samples: LabelBatch, backend: Backend) -> tuple[int, ...]:
    batch, size = samples.map(make_readonly_view), samples.true.size
    if size < 2 * SAMPLES_PER_THREAD:
        return scan_label_ranges(
            batch.true, batch.pred, batch.mask, batch.weights, batch.groups, batch.ignore, 0, size
        )
    chunk_ranges = run_tasks(
        lambda chunk: scan_label_ranges(*batch.arrays, batch.ignore, chunk.start, chunk.stop),
        split_range(size, size // SAMPLES_PER_THREAD),
    )
    width = 4 if batch.groups is None else 6
    return merge_label_ranges([bound for ranges in chunk_ranges for bound in ranges[:width]], batch)


def _count_range(
    samples: LabelBatch, bounds: TableBounds, start: int, stop: int, table: Array
) -> Array | None:
    """Add the samples from `start` to `stop` to `table`; return their error counts, or None."""
    if samples.weights is None and samples.groups is None:
        start = count_valid_samples(
            samples.true, samples.pred, samples.mask, samples.ignore,
            start, stop, samples.rows_per_item, bounds.first_class, bounds.first_cluster, table,
        )  # fmt: skip
        if start == stop:
            return None
    error_counts = np.zeros((bounds.n_items, ERROR_KIND_COUNT), np.int64)
    _count_with_validation(
        *samples.arrays, samples.ignore, start, stop,
        samples.rows_per_item, bounds.first_class, bounds.first_cluster, table, error_counts,
    )  # fmt: skip
    return error_counts if error_counts.any() else None


def count_cooccurrences(samples: LabelBatch, bounds: TableBounds, backend: Backend) -> Any:
    if samples.is_encoded:
        samples = decode_batch(samples, backend)
    samples, size = samples.map(make_readonly_view), samples.true.size
    # int32 counts keep twice as many cells in cache.
    count_dtype = np.int32 if size < 1 << 31 else np.int64
    table = np.zeros(bounds.shape, count_dtype if samples.weights is None else np.float64)
    if not size or not table.size:
        return NotImplemented
    if size < 2 * SAMPLES_PER_THREAD:
        return DenseTable(backend, bounds, table, _count_range(samples, bounds, 0, size, table))
    # Threads that count disjoint items share the table. Otherwise each needs a local one.
    split_by_item = samples.groups is None and bounds.n_items >= 16
    unit_size = size // bounds.n_items if split_by_item else 1
    max_threads = size // SAMPLES_PER_THREAD
    chunks = split_range(
        size // unit_size,
        max_threads if split_by_item else min(max_threads, 3 * size // table.size),
    )

    def count_chunk(chunk: slice) -> tuple[Array, Array | None]:
        local_table = (
            table if split_by_item or chunk.start == 0 else np.zeros(table.shape, table.dtype)
        )
        return local_table, _count_range(
            samples, bounds, chunk.start * unit_size, chunk.stop * unit_size, local_table
        )

    error_counts = None
    for local_table, local_errors in run_tasks(count_chunk, chunks):
        if local_table is not table:
            np.add(table, local_table, out=table)
        if local_errors is not None:
            error_counts = local_errors if error_counts is None else error_counts + local_errors
    return DenseTable(backend, bounds, table, error_counts)


def accumulate_cooccurrences(samples: LabelBatch, table: DenseTable, backend: Backend) -> Any:
    """Check the label ranges of a small batch, then add it directly to `table`, of any size."""
    bounds, size = table.bounds, samples.size
    has_only_labels = samples.weights is None and samples.groups is None
    if not has_only_labels or not 0 < size < max(2 * SAMPLES_PER_THREAD, bounds.size // 4):
        return NotImplemented
    batch = (decode_batch(samples, backend) if samples.is_encoded else samples).map(
        make_readonly_view
    )
    true_low, true_high, pred_low, pred_high, _, _ = scan_label_ranges(
        *batch.arrays, batch.ignore, 0, size
    )
    if (
        true_low < bounds.first_class
        or true_high >= bounds.first_class + bounds.n_rows
        or pred_low < bounds.first_cluster
        or pred_high >= bounds.first_cluster + bounds.n_columns
    ):
        return NotImplemented
    return _count_range(batch, bounds, 0, size, table.counts)
