"""Counting pairs of labels into a table with known bounds: the portable bodies."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from ..._backends import HOST, Array, Backend, get_context
from ..._primitives import IdRange, combine_masks, scatter_add
from ..._runtime.dispatch import kernel
from ..._runtime.thread_pool import get_thread_count, run_tasks
from ..._structures import (
    ERROR_KIND_COUNT,
    FRACTIONAL,
    INVALID_GROUP,
    INVALID_PRED,
    INVALID_TRUE,
    INVALID_WEIGHT,
    DenseTable,
    LabelBatch,
    SparseTable,
    Table,
    TableBounds,
    add_table_inplace,
)
from . import import_custom_ops
from .label_decoding import decode_batch

HOST_BLOCK_SIZE = 1 << 16  # temporaries stay in cache
ENCODED_BLOCK_SIZE = 1 << 19
DEVICE_BLOCK_SIZE = 1 << 24  # bounds the temporaries, with few launches
THREAD_BLOCK_SIZE = 1 << 17  # with shorter NumPy calls, threads mostly wait for the GIL
MAX_COUNTING_THREADS = 4  # `bincount` holds the GIL for part of its time
MAX_BINCOUNT_CELLS = 1 << 15  # `bincount` allocates a table for each block

counting_kernel = partial(
    kernel, "numba", "triton", seconds=lambda samples, *_: 2e-9 * samples.size
)


def _iterate_decoded_blocks(samples: LabelBatch, backend: Backend) -> Iterator[LabelBatch]:
    """Yield `samples` in blocks sized for `backend`, with masks and logits decoded to ids."""
    block_size = (
        DEVICE_BLOCK_SIZE
        if backend is not HOST
        else ENCODED_BLOCK_SIZE
        if samples.is_encoded
        else HOST_BLOCK_SIZE
    )
    for block in [samples] if backend.is_traced else samples.split_blocks(block_size):
        yield decode_batch(block, backend)


def make_single_class_ids(shape: tuple[int, ...], backend: Backend) -> Array:
    """Return int8 zeros of `shape`, as the true ids of samples that have none.

    A device gets a broadcast view. The host gets a full array, since a view would not vectorise.
    """
    if backend is HOST:
        return np.zeros(shape, np.int8)
    return backend.xp.broadcast_to(backend.zeros((), backend.xp.int8), shape)


def compute_keep_mask(samples: LabelBatch, backend: Backend) -> Array | None:
    """Return a boolean mask of the samples that are not masked out, ignored or of weight 0.

    It has the shape of `samples.true`, or is None if nothing can drop a sample.
    """
    keep = samples.mask
    for label in samples.ignore or ():
        keep = combine_masks(keep, backend.as_index(samples.true) != label)
    if samples.weights is not None:
        keep = combine_masks(keep, backend.xp.astype(samples.weights, backend.xp.bool))
    return keep


@counting_kernel()
def compute_label_ranges(samples: LabelBatch, backend: Backend) -> tuple[int, ...]:
    """Return (true_min, true_max, pred_min, pred_max) over the kept samples.

    With groups, (group_min, group_max) over all samples follow. `samples` must not be empty. If all
    samples are dropped, each minimum is above its maximum.
    """
    xp, extremes = backend.xp, []
    for block in _iterate_decoded_blocks(samples, backend):
        keep = compute_keep_mask(block, backend)
        for ids, mask in ((block.true, keep), (block.pred, keep), (block.groups, None)):
            if ids is None:
                continue
            low = high = backend.as_index(ids)
            if mask is not None:
                limits = xp.iinfo(low.dtype)
                low, high = (
                    xp.where(mask, low, limits.max),
                    xp.where(mask, high, limits.min),
                )
            extremes += [xp.min(low), xp.max(high)]
    if not backend.can_validate_eagerly:
        extremes = backend.to_numpy(xp.stack(extremes))  # one synchronisation for all blocks
    return merge_label_ranges(list(map(int, extremes)), samples)


def merge_label_ranges(extremes: list[int], samples: LabelBatch) -> tuple[int, ...]:
    """Return the label ranges of `samples`, given the concatenated ranges of its blocks."""
    step = 4 if samples.groups is None else 6
    return tuple([(max if i % 2 else min)(extremes[i::step]) for i in range(step)])


def validate_block(
    block: LabelBatch, bounds: TableBounds, error_counts: Array | None, backend: Backend
) -> tuple[LabelBatch, Array | None]:
    """Return `block` prepared for counting, and `error_counts` with its invalid samples added.

    The new block has int64 ids, float64 weights, each sample's item as `groups` (broadcastable;
    None for one item) and the samples to count as `mask`. `error_counts` is int64 of shape
    (n_items, ERROR_KIND_COUNT), or None while nothing has been recorded.
    """
    xp = backend.xp
    true, pred = backend.as_index(block.true), backend.as_index(block.pred)
    keep, item, weights, checks = compute_keep_mask(block, backend), None, None, []
    if block.groups is not None:
        item = backend.as_index(block.groups)
        checks.append((INVALID_GROUP, _find_out_of_range(item, bounds.ranges[0], backend)))
    elif bounds.n_items != 1:
        rows = backend.arange(block.first_row, block.first_row + math.prod(true.shape[:2]))
        item = xp.reshape(rows // block.rows_per_item, (*true.shape[:2], 1))
    if block.weights is not None:
        weights = backend.as_float64(block.weights)
        checks.append((INVALID_WEIGHT, ~((weights >= 0) & (weights < math.inf))))
    if not bounds.is_measured:
        _, classes, clusters = bounds.ranges
        checks.append((INVALID_TRUE, _find_out_of_range(true, classes, backend)))
        checks.append((INVALID_PRED, _find_out_of_range(pred, clusters, backend)))
    if weights is not None:
        checks.append((FRACTIONAL, weights != xp.floor(weights)))
    for kind, flags in checks:
        if flags is None or 0 in flags.shape:
            continue
        flags = combine_masks(keep, flags)
        if backend.can_validate_eagerly and not xp.any(flags):
            continue
        error_counts = record_errors(error_counts, kind, flags, item, bounds.n_items, backend)
        if kind != FRACTIONAL:
            keep = combine_masks(keep, ~flags)
    return LabelBatch(true, pred, keep, weights, item), error_counts


def _find_out_of_range(ids: Array, id_range: IdRange, backend: Backend) -> Array | None:
    """Return a boolean mask of the int64 `ids` outside `id_range`; on the host, None if none is."""
    if backend is HOST and ids.size and _is_within(ids, id_range):
        return None
    return (ids < id_range.low) | (ids > id_range.high)


def _is_within(ids: Array, id_range: IdRange) -> bool:
    """Return whether all the NumPy `ids`, of which there is at least one, lie in `id_range`."""
    if id_range.low == 0 and ids.dtype == np.int64:
        # As unsigned, a negative id is huge, so one maximum checks both bounds.
        return int(ids.view(np.uint64).max()) <= id_range.high
    return id_range.low <= int(ids.min()) and int(ids.max()) <= id_range.high


def record_errors(
    error_counts: Array | None,
    kind: int,
    flags: Array,
    item: Array | None,
    n_items: int,
    backend: Backend,
) -> Array:
    """Add the number of True `flags` in each item to column `kind` of `error_counts`; return it.

    `error_counts` is int64 of shape (n_items, ERROR_KIND_COUNT) on the accumulator backend, and is
    allocated if None. `item` broadcasts to `flags`, or is None for one item.
    """
    xp, sum_backend = backend.xp, get_context(backend).accumulator_backend
    counts = backend.as_index(flags)
    if item is None or kind == INVALID_GROUP:
        item, counts = backend.zeros(1, counts.dtype), xp.sum(counts, dtype=counts.dtype)
    elif item.shape == flags.shape:
        item = xp.where(flags, item, 0)
    else:
        counts = xp.sum(counts, axis=-1, dtype=counts.dtype)
    index, counts = xp.reshape(item, (-1,)) * ERROR_KIND_COUNT + kind, xp.reshape(counts, (-1,))
    if sum_backend is not backend:
        index, counts = backend.to_numpy(index), backend.to_numpy(counts)
    if error_counts is None:
        error_counts = sum_backend.zeros((n_items, ERROR_KIND_COUNT), sum_backend.xp.int64)
    flat_sums = scatter_add(sum_backend.xp.reshape(error_counts, (-1,)), index, counts, sum_backend)
    return sum_backend.xp.reshape(flat_sums, error_counts.shape)


def list_cooccurrences(
    block: LabelBatch, bounds: TableBounds, error_counts: Array | None, backend: Backend
) -> SparseTable:
    """Return a sparse table with one cell per valid sample, so cells may repeat.

    Its counts are the weights, or None without weights. Invalid samples are added to
    `error_counts`.
    """
    xp = backend.xp
    block, error_counts = validate_block(
        decode_batch(block, backend), bounds, error_counts, backend
    )
    item = None if block.groups is None else xp.broadcast_to(block.groups, block.true.shape)
    item, true, pred, weights = [
        None if x is None else xp.reshape(x, (-1,)) if block.mask is None else x[block.mask]
        for x in (item, block.true, block.pred, block.weights)
    ]
    return SparseTable(backend, bounds, weights, error_counts, item=item, true=true, pred=pred)


def _accumulate_on_host(flat_counts: Array, index: Array, backend: Backend) -> None:
    """Add 1 to the NumPy array `flat_counts` at each entry of `index`, a flat device array.

    This serves devices without 64-bit dtypes. Only the distinct indices and the ends of their
    sorted runs are copied to the host.
    """
    xp, n_samples = backend.xp, index.shape[0]
    if n_samples:
        index = xp.sort(index)
        is_run_end = xp.concat([index[1:] != index[:-1], index[:1] == index[:1]])
        run_ends = backend.to_numpy(backend.arange(1, n_samples + 1)[is_run_end])
        flat_counts[backend.to_numpy(index[is_run_end])] += np.diff(run_ends, prepend=0)


def _accumulate_blocks(samples: LabelBatch, table: DenseTable, backend: Backend) -> DenseTable:
    """Add `samples` to the counts and error counts of `table`, block by block; return `table`."""
    xp, bounds = backend.xp, table.bounds
    flat_counts = table.backend.xp.reshape(table.counts, (-1,))
    for block in _iterate_decoded_blocks(samples, backend):
        block, table.error_counts = validate_block(block, bounds, table.error_counts, backend)
        if bounds.size == 0:
            continue
        keep, increments = block.mask, block.weights
        index = bounds.compute_cell_index(block.groups, block.true, block.pred)
        if get_context(backend).accumulator_backend is not backend:
            _accumulate_on_host(
                flat_counts, xp.reshape(index, (-1,)) if keep is None else index[keep], backend
            )
            continue
        if keep is not None:
            index = xp.where(keep, index, 0)
            increments = keep if increments is None else xp.where(keep, increments, 0.0)
        increments = None if increments is None else xp.reshape(increments, (-1,))
        flat_counts = scatter_add(flat_counts, xp.reshape(index, (-1,)), increments, backend)
    table.counts = table.backend.xp.reshape(flat_counts, bounds.shape)
    return table


def _count_valid_blocks(blocks: list[LabelBatch], bounds: TableBounds) -> Array | None:
    """Return the flat counts of NumPy `blocks`, or None if a label is outside `bounds`.

    The blocks hold only the ids of one item, fewer than 2**31 in all.
    """
    buffer = np.empty(max(block.size for block in blocks), np.int64)
    use_bincount = bounds.size <= MAX_BINCOUNT_CELLS
    # int32 counts keep twice as many cells in cache.
    counts: Array = np.zeros(bounds.size, np.int64 if use_bincount else np.int32)
    _, classes, clusters = bounds.ranges
    first_cell = bounds.first_class * bounds.n_columns + bounds.first_cluster
    for block in blocks:
        true, pred, index = block.true, block.pred, buffer[: block.size]
        if not (bounds.is_measured or (_is_within(true, classes) and _is_within(pred, clusters))):
            return None
        cells = index.reshape(true.shape)
        np.multiply(true, bounds.n_columns, out=cells, dtype=np.int64)
        np.add(cells, pred, out=cells, dtype=np.int64)
        if first_cell:  # modulo 2**64, like the products
            np.subtract(index.view(np.uint64), first_cell % 2**64, out=index.view(np.uint64))
        if use_bincount:
            counts += np.bincount(index, minlength=bounds.size)
        else:
            scatter_add(counts, index, None, HOST)
    return counts


def _count_unfiltered_ids(samples: LabelBatch, bounds: TableBounds) -> DenseTable | None:
    """Return the table of NumPy `samples`, in few passes and with threads for a small table.

    Return None unless the samples are only ids, of one item, and all within `bounds`.
    """
    if (
        samples.is_encoded
        or samples.ignore
        or any(array is not None for array in samples.arrays[2:])
        or bounds.n_items != 1
        or not (0 < samples.size < 1 << 31 and bounds.size)
    ):
        return None
    max_threads = MAX_COUNTING_THREADS if bounds.size <= MAX_BINCOUNT_CELLS else 1
    n_threads = max(min(samples.size // THREAD_BLOCK_SIZE, get_thread_count(), max_threads), 1)
    if n_threads == 1:
        blocks = samples.split_blocks(HOST_BLOCK_SIZE)
    else:
        n_blocks = samples.size // (n_threads * THREAD_BLOCK_SIZE) * n_threads
        blocks = samples.split_blocks(-(-samples.size // n_blocks))
    thread_counts: list[Array] = run_tasks(
        lambda first: _count_valid_blocks(blocks[first::n_threads], bounds),
        range(min(n_threads, len(blocks))),
    )
    if any(counts is None for counts in thread_counts):
        return None
    return DenseTable(HOST, bounds, reduce(np.add, thread_counts).reshape(bounds.shape))


@counting_kernel(import_custom_ops=import_custom_ops)
def count_cooccurrences(samples: LabelBatch, bounds: TableBounds, backend: Backend) -> DenseTable:
    """Return a new dense table of `samples`, on the accumulator backend of `backend`.

    Counts are integers, or float64 with weights. Invalid samples go to the error counters.
    """
    if backend is HOST and (table := _count_unfiltered_ids(samples, bounds)):
        return table
    sum_backend = get_context(backend).accumulator_backend
    dtype = sum_backend.xp.int64 if samples.weights is None else sum_backend.xp.float64
    table = DenseTable(sum_backend, bounds, sum_backend.zeros(bounds.shape, dtype))
    return _accumulate_blocks(samples, table, backend)


@counting_kernel(import_custom_ops=import_custom_ops)
def accumulate_cooccurrences(
    samples: LabelBatch, table: DenseTable, backend: Backend
) -> Array | None:
    """Add `samples` to `table` in place, atomically with respect to interruption.

    If the backend can validate eagerly, a batch with invalid samples is not added, and its error
    counts, of shape (n_items, ERROR_KIND_COUNT), are returned. Otherwise the result is None.
    """
    bounds, is_eager = table.bounds, backend.can_validate_eagerly
    if not is_eager and len(samples.split_blocks(DEVICE_BLOCK_SIZE)) == 1:
        _accumulate_blocks(samples, replace(table), backend)
        return None
    if is_eager and 4 * samples.size < bounds.size:
        batch: Table = list_cooccurrences(samples, bounds, None, backend)
    else:
        batch = count_cooccurrences(samples, bounds, backend)
    error_counts = batch.error_counts
    if is_eager and error_counts is not None and backend.xp.any(error_counts[:, :FRACTIONAL] > 0):
        return error_counts
    add_table_inplace(batch, table)
    return None
