"""Sorted distances, and the ranks of other distances among them."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import concat_blocks, get_block_size, make_slices, slice_optional, take_rows
from ..._runtime.dispatch import kernel
from ..._runtime.thread_pool import get_thread_count, run_tasks
from .pair_sets import DistanceBlock

QUERIES_PER_SEARCH = 1024


class SortedDistances(NamedTuple):
    """Distances in ascending order."""

    values: Array  # (n_pairs,), float64
    cumulative_weights: Array | None  # (n_pairs + 1,): entry i is the weight of `values[:i]`


# Maps a block to the weighted numbers of combinations of a sorted distance and one of the block
# in which the sorted one is strictly smaller, and strictly larger.
type RankCounter = Callable[[DistanceBlock], tuple[float, float]]


def _split_at_median(values: Array) -> tuple[Array, Array]:
    """Partition the NumPy vector `values` in place; return views of its lower and upper half."""
    values.partition(middle := len(values) // 2)
    return values[:middle], values[middle:]


def _sort_in_place(values: Array) -> None:
    """Sort the NumPy vector `values` on all threads, without a copy."""
    segments = [values]
    while len(segments) < get_thread_count() and len(segments[0]) > get_block_size(HOST):
        segments = [half for halves in run_tasks(_split_at_median, segments) for half in halves]
    run_tasks(np.ndarray.sort, segments)


def sort_distances(
    blocks: Iterable[DistanceBlock], length: int, is_weighted: bool, backend: Backend
) -> SortedDistances:
    """Return the `length` distances of all `blocks`, sorted.

    On the host without weights, the result is the only array of that length.
    """
    xp = backend.xp
    if backend is HOST and not is_weighted:
        values, offset = np.empty(length), 0
        for block in blocks:
            values[offset : offset + len(block.values)] = block.values
            offset += len(block.values)
        _sort_in_place(values)
        return SortedDistances(values, None)
    if not is_weighted:
        values = concat_blocks([block.values for block in blocks], backend)
        return SortedDistances(xp.sort(values, stable=False), None)
    values, weights = map(xp.concat, zip(*blocks, strict=True))
    order = backend.as_index(xp.argsort(values, stable=False))
    values = take_rows(values, order, backend)
    weights = take_rows(weights, order, backend)
    return SortedDistances(values, xp.cumulative_sum(weights, include_initial=True))


def _search_ascending(values: Array, queries: Array, side: Literal["left", "right"]) -> Array:
    """Return `np.searchsorted` for ascending `queries`, narrowing `values` for each chunk."""
    indices, start = np.empty(len(queries), np.int64), 0
    for chunk in make_slices(len(queries), QUERIES_PER_SEARCH):
        stop = values.searchsorted(queries[chunk.stop - 1], side)
        indices[chunk] = start + values[start:stop].searchsorted(queries[chunk], side)
        start = stop
    return indices


def _find_equal_ranges(values: Array, queries: Array) -> tuple[Array, Array]:
    """Return where `values` equal to each query start and stop. Both are ascending NumPy arrays."""
    starts = _search_ascending(values, queries, "left")
    is_tied, stops = values.take(starts, mode="clip") == queries, starts.copy()
    stops[is_tied] = _search_ascending(values, queries[is_tied], "right")
    return starts, stops


@kernel("numba", seconds=lambda _, query_count, backend: 3e-8 * query_count)
def make_rank_counter(stored: SortedDistances, query_count: int, backend: Backend) -> RankCounter:
    """Return the `RankCounter` of `stored`, which will receive `query_count` distances in all.

    Without weights, its counts are Python integers, whose sums are exact.
    """
    xp, cumulative_weights = backend.xp, stored.cumulative_weights

    def count_ranks(block: DistanceBlock) -> tuple[float, float]:
        values, weights = block
        if backend is HOST:  # ascending queries read the same cache lines
            order = None if weights is None else np.argsort(values)
            values = np.sort(values) if order is None else values[order]
            weights = slice_optional(weights, order)
            starts, stops = _find_equal_ranges(stored.values, values)
        else:
            starts, stops = (
                backend.as_index(xp.searchsorted(stored.values, values, side=side))
                for side in ("left", "right")
            )
        if cumulative_weights is None:
            combination_count = stored.values.shape[0] * values.shape[0]
            return int(xp.sum(starts)), combination_count - int(xp.sum(stops))
        smaller = take_rows(cumulative_weights, starts, backend)
        larger = cumulative_weights[-1] - take_rows(cumulative_weights, stops, backend)
        return float(xp.sum(weights * smaller)), float(xp.sum(weights * larger))

    return count_ranks
