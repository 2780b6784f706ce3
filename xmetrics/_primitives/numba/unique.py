"""numba implementations of the kernels in `_primitives.unique`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._backends import Array, Backend
from ..._runtime.numba_jit import jit, make_readonly_view
from ..._runtime.thread_pool import run_tasks, split_range
from ..id_range import IdRange
from ..unique import is_compact

FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@jit
def hash_id(value: int) -> Any:
    """Return a 34-bit hash, as uint64, that depends on all bits of the integer `value`."""
    mixed = np.uint64(value) * FIBONACCI_MULTIPLIER
    return ((mixed ^ (mixed >> np.uint64(32))) * FIBONACCI_MULTIPLIER) >> np.uint64(30)


@jit
def _find_slot(value: int, slots: Array, distinct: Array) -> Any:
    """Return the hash table slot that holds `value`, or the empty slot where it belongs.

    `slots` is int32, its length is a power of 2, and it holds indices into `distinct` or -1 for
    empty.
    """
    slot_mask = np.uint64(len(slots) - 1)
    slot = hash_id(value) & slot_mask
    while slots[slot] >= 0 and distinct[np.uint64(slots[slot])] != value:
        slot = (slot + np.uint64(1)) & slot_mask
    return slot


@jit
def _assign_codes(
    ids: Array, codes: Array, start: int, distinct: Array, distinct_count: int
) -> tuple[int, int]:
    """Set `codes[i]` to the index of `ids[i]` in `distinct` for `i >= start`, appending new ids.

    The first `distinct_count` entries of `distinct` are in use. It stops when `distinct` is full,
    and returns the index at which to resume and the new `distinct_count`. All arrays are int64
    vectors.
    """
    slots = np.full(4 * len(distinct), -1, np.int32)
    for code in range(distinct_count):
        slots[_find_slot(distinct[code], slots, distinct)] = code
    for i in range(start, len(ids)):
        slot = _find_slot(ids[i], slots, distinct)
        if slots[slot] < 0:
            if distinct_count == len(distinct):
                return i, distinct_count
            slots[slot], distinct[distinct_count] = distinct_count, ids[i]
            distinct_count += 1
        codes[i] = slots[slot]
    return len(ids), distinct_count


def factorize_wide_range(ids: Array, backend: Backend) -> Any:
    """Return the sorted distinct `ids` and the code of each id, using a growing hash table."""
    if len(ids) >= 1 << 31:
        return NotImplemented
    ids, codes = make_readonly_view(ids), np.empty(len(ids), np.int64)
    distinct, position, distinct_count = np.empty(1 << 8, np.int64), 0, 0
    while position < len(ids):
        distinct = np.resize(distinct, 4 * len(distinct))
        position, distinct_count = _assign_codes(ids, codes, position, distinct, distinct_count)
    order = np.argsort(distinct[:distinct_count])
    rank = np.empty_like(order)
    rank[order] = np.arange(distinct_count)
    return distinct[order], rank.take(codes)


@jit
def _count_bucket_sizes(first: Array, low: int, shift: int, bucket_count: int) -> Array:
    """Return the int64 histogram of `(first - low) >> shift`, of shape (bucket_count,)."""
    sizes = np.zeros(bucket_count, np.int64)
    for value in first:
        sizes[np.uint64(value - low) >> np.uint64(shift)] += 1
    return sizes


@jit
def _distribute_pairs(
    first: Array, second: Array, lows: tuple[int, int], shift: int, second_bits: int,
    cursors: Array, keys: Array,
) -> None:  # fmt: skip
    """Write each pair of the int64 `first` and `second` to its bucket in the uint32 `keys`.

    Both ids are taken relative to `lows`. The bits of `first` from `shift` up select the bucket;
    its other bits and the `second_bits` bits of `second` form the key. `cursors` holds the next
    index of each bucket in `keys`, and is advanced.
    """
    for i in range(len(first)):
        first_offset, second_offset = first[i] - lows[0], second[i] - lows[1]
        bucket = np.uint64(first_offset >> shift)
        key = ((first_offset & ((1 << shift) - 1)) << second_bits) | second_offset
        keys[np.uint64(cursors[bucket])] = key
        cursors[bucket] += 1


@jit
def _count_runs(keys: Array) -> int:
    """Return the number of runs of equal values in the vector `keys`."""
    run_count = min(len(keys), 1)
    for i in range(len(keys) - 1):
        run_count += keys[i] != keys[i + 1]
    return run_count


@jit
def _unpack_runs(
    keys: Array, lows: tuple[int, int], second_bits: int, first: Array, second: Array, counts: Array
) -> None:
    """Write the two ids and the length of each run of the sorted uint32 `keys` to the outputs.

    The outputs `first`, `second` and `counts` are int64, of shape (n_runs,). A key is `(first -
    lows[0]) << second_bits | (second - lows[1])`.
    """
    run, length, previous = -1, 0, -1
    for packed in keys:
        key = np.int64(packed)
        is_new_run = np.int64(key != previous)
        run += is_new_run
        length = (length & (is_new_run - 1)) + 1  # restarts at 1 without a branch
        previous = key
        output_index = np.uint64(run)
        first[output_index] = lows[0] + (key >> second_bits)
        second[output_index] = lows[1] + (key & ((1 << second_bits) - 1))
        counts[output_index] = length


def sum_by_tuple(
    columns: Sequence[Array], id_ranges: Sequence[IdRange], weights: Array | None, backend: Backend
) -> Any:
    """Return the distinct pairs of two int64 `columns` and their counts, by a bucket sort.

    Threads sort buckets of 32-bit keys, which fit the cache. Returns NotImplemented for weights,
    three columns, few rows, few possible pairs, or ranges too wide for such keys.
    """
    if len(columns) != 2 or weights is not None or len(columns[0]) < 1 << 17:
        return NotImplemented
    first, second = map(make_readonly_view, columns)
    first_bits, second_bits = ((id_range.size - 1).bit_length() for id_range in id_ranges)
    shift = min(max(first_bits - 5, 0), 32 - second_bits)
    has_few_cells = is_compact(id_ranges[0].size * id_ranges[1].size, len(first))
    if has_few_cells or shift < 0 or first_bits - shift > 10:
        return NotImplemented
    lows = id_ranges[0].low, id_ranges[1].low
    bucket_count = ((id_ranges[0].size - 1) >> shift) + 1
    chunks = split_range(len(first), len(first) >> 16)
    # `sizes` and `starts` have shape (chunks, buckets). Each thread writes its own ranges.
    sizes = np.array(
        run_tasks(
            lambda chunk: _count_bucket_sizes(first[chunk], lows[0], shift, bucket_count), chunks
        )
    )
    starts = (np.cumsum(sizes.T).reshape(bucket_count, -1).T - sizes).copy()
    keys = np.empty(len(first), np.uint32)
    buckets = np.split(keys, starts[0, 1:])

    def distribute_chunk(index: int) -> None:
        chunk, cursors = chunks[index], starts[index].copy()
        _distribute_pairs(first[chunk], second[chunk], lows, shift, second_bits, cursors, keys)

    run_tasks(distribute_chunk, range(len(chunks)))
    bucket_groups = [range(i, bucket_count, len(chunks)) for i in range(len(chunks))]
    run_counts = np.zeros(bucket_count + 1, np.int64)

    def sort_buckets(bucket_indices: range) -> None:
        for bucket in bucket_indices:
            buckets[bucket].sort()
            run_counts[bucket + 1] = _count_runs(buckets[bucket])

    run_tasks(sort_buckets, bucket_groups)
    run_offsets = np.cumsum(run_counts)
    cells = np.empty((3, run_offsets[-1]), np.int64)

    def unpack_buckets(bucket_indices: range) -> None:
        for bucket in bucket_indices:
            first_ids, second_ids, counts = (
                row[run_offsets[bucket] : run_offsets[bucket + 1]] for row in cells
            )
            bucket_lows = lows[0] + (bucket << shift), lows[1]
            _unpack_runs(buckets[bucket], bucket_lows, second_bits, first_ids, second_ids, counts)

    run_tasks(unpack_buckets, bucket_groups)
    return [cells[0], cells[1]], cells[2]
