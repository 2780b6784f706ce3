"""numba implementation of `count_runs`. A small hash table merges the runs of nearby samples."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ...._backends import Array, Backend
from ...._primitives.numba.unique import FIBONACCI_MULTIPLIER, hash_id
from ...._runtime.numba_jit import jit, jit_inline, make_readonly_view
from ...._runtime.numba_prefetch import prefetch_ahead
from ...._runtime.thread_pool import run_tasks, split_range
from ...._structures import LabelBatch
from .histogram import SAMPLES_PER_THREAD, get_chunk, is_kept

BLOCK_SIZE = 64  # samples; their run ends are the bits of one uint64
ITEM, TRUE, PRED, COUNT = range(4)  # columns of the hash table; a free slot has COUNT 0
N_SLOTS = 1 << 13  # the hash table stays in cache


@jit_inline
def _add_to_slot(slots: Array, item: int, true: int, pred: int, count: int) -> bool:
    """Add `count` to the cell (item, true, pred) in `slots`; return whether the cell is new."""
    slot_mask = np.uint64(len(slots) - 1)
    label_key = np.uint64(true) * FIBONACCI_MULTIPLIER + np.uint64(pred)
    slot = hash_id(label_key * FIBONACCI_MULTIPLIER + np.uint64(item)) & slot_mask
    while slots[slot, COUNT]:
        if (slots[slot, ITEM] == item) & (slots[slot, TRUE] == true) & (slots[slot, PRED] == pred):
            slots[slot, COUNT] += count
            return False
        slot = (slot + np.uint64(1)) & slot_mask
    slots[slot, ITEM], slots[slot, TRUE], slots[slot, PRED] = item, true, pred
    slots[slot, COUNT] = count
    return True


@jit
def _hash_runs(
    true: Array, pred: Array, mask: Array, ignore: Any,
    start: int, stop: int, rows_per_item: int, slots: Array,
) -> int:  # fmt: skip
    """Add the runs between flat indices `start` and `stop` to `slots`, int64 of shape (N_SLOTS, 4).

    Stop early when the hash table is half full, and return the flat index reached. `true`, `pred`
    and `mask` (or None) have shape (n_outer, n_inner, length).
    """
    one, n_cells = np.uint64(1), 0
    for row in range(start // true.shape[2], -(-stop // true.shape[2])):
        outer, inner, first, last = get_chunk(true.shape, row, start, stop)
        true_rows, pred_rows, item = true[outer], pred[outer], row // rows_per_item
        for offset in range(np.int64(first), np.int64(last), BLOCK_SIZE):
            if 2 * n_cells > len(slots):
                return row * true.shape[2] + offset
            length, begin = (
                np.uint64(min(BLOCK_SIZE, np.int64(last) - offset)),
                np.uint64(offset),
            )
            prefetch_ahead(true_rows, np.int64(inner), offset, BLOCK_SIZE)
            prefetch_ahead(pred_rows, np.int64(inner), offset, BLOCK_SIZE)
            run_ends = one << (length - one)
            for j in range(length - one):
                index, next_index = (outer, inner, begin + j), (outer, inner, begin + j + one)
                is_run_end = (true[index] != true[next_index]) | (pred[index] != pred[next_index])
                if mask is not None:
                    is_run_end |= mask[index] != mask[next_index]
                run_ends |= np.uint64(is_run_end) << j
            run_start = np.uint64(0)
            while run_ends:
                run_end = np.uint64(trailing_zeros(run_ends))
                index = outer, inner, begin + run_end
                label = np.int64(true[index])
                if is_kept(label, mask, None, ignore, index):
                    count = np.int64(run_end + one - run_start)
                    n_cells += _add_to_slot(slots, item, label, np.int64(pred[index]), count)
                run_ends, run_start = run_ends & (run_ends - one), run_end + one
    return stop


def count_runs(samples: LabelBatch, backend: Backend) -> Array:
    batch = samples.map(make_readonly_view)

    def count_chunk(chunk: slice) -> list[Array]:
        cell_arrays, start = [], chunk.start
        while start < chunk.stop:
            slots = np.zeros((N_SLOTS, 4), np.int64)
            start = _hash_runs(
                batch.true, batch.pred, batch.mask, batch.ignore,
                start, chunk.stop, batch.rows_per_item, slots,
            )  # fmt: skip
            cell_arrays.append(slots.compress(slots[:, COUNT] > 0, axis=0))
        return cell_arrays

    chunk_results = run_tasks(
        count_chunk, split_range(batch.size, batch.size // SAMPLES_PER_THREAD)
    )
    return np.concatenate([cells for chunk in chunk_results for cells in chunk]).T.copy()
