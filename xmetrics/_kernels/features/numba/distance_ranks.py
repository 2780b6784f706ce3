"""numba implementation of `make_rank_counter`.

Non-negative floats sort like their bit patterns, so the search runs on int64 keys. A table of
buckets, which are equally wide in key space, gives an interpolated index, which is
nearly always within a few keys of the result.
"""

from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit
from ...._runtime.numba_prefetch import prefetch_element
from ..distance_ranks import SortedDistances
from ..pair_sets import DistanceBlock

BATCH_SIZE = 128  # searches whose cache misses overlap
WINDOW_SIZE = 16  # keys around the interpolated index, all of which are compared
KEYS_PER_BUCKET = 4
MAX_BUCKET_COUNT = 1 << 21
FRACTION_BITS = 16


@jit
def _get_bucket(key: int, base: int, shift: int) -> Any:
    """Return the bucket of `key`. Bucket 0 holds the keys below `base`."""
    return np.uint64(max((key - base) >> shift, -1) + 1)


@jit
def _search_range(keys: Array, query: int, start: int, stop: int) -> int:
    """Return the number of `keys` below `query`, which must lie in [`start`, `stop`]."""
    # In a bucket of tied distances, the result is at one end.
    if start == stop or keys[start] >= query:
        return start
    if keys[stop - 1] < query:
        return stop
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if keys[middle] < query else (start, middle)
    return start


@jit
def _find_lower_bounds(
    keys: Array, bucket_starts: Array, base: int, shift: int, queries: Array, out: Array
) -> None:
    """Set `out[i]` to the number of `keys` below `queries[i]`, which is at most `keys[-1]`."""
    for i in range(len(queries)):
        prefetch_element(bucket_starts, np.intp(_get_bucket(queries[i], base, shift)))
    for i in range(len(queries)):
        bucket = _get_bucket(queries[i], base, shift)
        start, stop = bucket_starts[bucket], bucket_starts[bucket + np.uint64(1)]
        fraction = ((queries[i] - base) >> (shift - FRACTION_BITS)) & ((1 << FRACTION_BITS) - 1)
        estimate = start + (((stop - start) * fraction) >> FRACTION_BITS)
        out[i] = min(max(estimate - WINDOW_SIZE // 2, 0), len(keys) - WINDOW_SIZE)
        for offset in (0, WINDOW_SIZE // 2, WINDOW_SIZE - 1):
            prefetch_element(keys, out[i] + offset)
    for i in range(len(queries)):
        query, window, count = queries[i], out[i], 0
        for offset in range(WINDOW_SIZE):
            count += keys[np.uint64(window + offset)] < query
        out[i] = window + count
        if count == 0 or count == WINDOW_SIZE:  # the result may lie outside the window
            bucket = _get_bucket(query, base, shift)
            start, stop = bucket_starts[bucket], bucket_starts[bucket + np.uint64(1)]
            start, stop = (out[i], np.int64(stop)) if count else (np.int64(start), out[i])
            out[i] = _search_range(keys, query, start, stop)


@jit
def _count_ranks(
    keys: Array, bucket_starts: Array, base: int, shift: int, queries: Array
) -> tuple[int, int]:
    """Return the sums, over `queries`, of the numbers of smaller `keys` and of larger ones."""
    pending, bounds = np.empty(BATCH_SIZE, np.int64), np.empty(BATCH_SIZE, np.int64)
    max_key, totals = keys[-1], np.zeros(2, np.int64)
    for start in range(0, len(queries), BATCH_SIZE):
        batch = queries[start : start + BATCH_SIZE]
        # Side 0 counts the smaller keys. Side 1 adds the equal keys, for the queries that have any.
        for side in range(2):
            count = 0
            for query in batch:
                pending[np.uint64(count)] = query
                count += query <= max_key
            _find_lower_bounds(keys, bucket_starts, base, shift, pending[:count], bounds)
            total, tied_total, tie_count = (len(batch) - count) * len(keys), 0, 0
            for i in range(count):
                total += bounds[i]
                if side == 0 and keys[np.uint64(bounds[i])] == pending[i]:
                    tied_total += bounds[i]
                    pending[tie_count] = pending[i] + 1  # the next float
                    tie_count += 1
            totals[side] += total
            totals[1] -= tied_total
            batch = pending[:tie_count]
    smaller_count, equal_count = totals[0], totals[1]
    return smaller_count, len(keys) * len(queries) - smaller_count - equal_count


@jit
def _fill_bucket_starts(keys: Array, base: int, shift: int, out: Array) -> None:
    """Set each `out[i]`, initially 0, to the number of the sorted `keys` in buckets below i."""
    for i in range(len(keys)):
        out[_get_bucket(keys[i], base, shift) + np.uint64(1)] = i + 1
    stop = out[0]
    for i in range(len(out)):
        stop = out[i] = max(stop, out[i])


def _make_buckets(keys: Array) -> tuple[Array, int, int]:
    """Return the int32 first index of each bucket of the sorted `keys`, `base` and `shift`."""
    # Zeros and the smallest keys would stretch the range over many powers of two.
    base_index = int(np.searchsorted(keys, 1)) + len(keys) // 4096
    base = int(keys[min(base_index, len(keys) - 1)])
    key_range, max_count = int(keys[-1]) - base, min(len(keys) // KEYS_PER_BUCKET, MAX_BUCKET_COUNT)
    shift = max((key_range // max_count).bit_length(), FRACTION_BITS)
    bucket_starts = np.zeros((key_range >> shift) + 3, np.int32)
    _fill_bucket_starts(keys, base, shift, bucket_starts)
    return bucket_starts, base, shift


def make_rank_counter(stored: SortedDistances, query_count: int, backend: Backend) -> Any:
    if stored.cumulative_weights is not None or not WINDOW_SIZE <= len(stored.values) < 1 << 31:
        return NotImplemented
    keys = stored.values.view(np.int64)
    buckets = _make_buckets(keys)

    def count_ranks(block: DistanceBlock) -> tuple[float, float]:
        return _count_ranks(keys, *buckets, block.values.view(np.int64))

    count_ranks(DistanceBlock(np.empty(0)))  # dispatch handles compile errors
    return count_ranks
