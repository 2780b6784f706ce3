"""Exact order statistics of distances that are never all in memory.

As in the selection algorithm of Floyd and Rivest, a sample gives a narrow interval around the
quantile. One pass then keeps the distances inside it, and only totals of the others.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..._backends import Array, Backend
from ..._primitives import apply_weights, scatter_add, slice_optional
from ..._runtime.dispatch import kernel
from ..._runtime.progress import ProgressCallback
from .distance_ranks import sort_distances
from .pair_sets import DistanceBlock, PairSet

MARGIN_DEVIATIONS = 4.0  # an estimated interval misses its quantile once in about 15,000 times


class Bracket(NamedTuple):
    """An interval of distances, `low <= high`."""

    low: float
    high: float


FULL_RANGE = Bracket(-1.0, 1e300)  # finite, so that a count of 0 times a difference is 0


class TailTotals(NamedTuple):
    """Weighted totals of the distances that are not strictly inside a bracket."""

    count_below: float  # distance < low
    count_up_to_low: float  # distance <= low
    count_from_high: float  # distance >= high
    count_above: float  # distance > high
    sum_below: float  # of max(low - distance, 0)
    sum_above: float  # of max(distance - high, 0)


def _sum_positive(gaps: Array, weights: Array | None, backend: Backend) -> Array:
    """Return the weighted sum of the positive entries of the float64 vector `gaps`, as 0-d."""
    positive_gaps = backend.xp.maximum(gaps, backend.zeros((), gaps.dtype))
    return backend.xp.sum(apply_weights(positive_gaps, weights))


@kernel("numba", seconds=lambda block, *_: 4e-9 * block.values.shape[0])
def split_by_bracket(
    block: DistanceBlock, bracket: Bracket, backend: Backend
) -> tuple[TailTotals, DistanceBlock]:
    """Return the totals of the tails of `block`, and its distances strictly inside `bracket`."""
    xp, (values, weights) = backend.xp, block
    is_low, is_high = values <= bracket.low, values >= bracket.high

    def count_pairs(mask: Array) -> Array:
        count = (
            xp.count_nonzero(mask)
            if weights is None
            else xp.sum(weights * backend.as_float64(mask))
        )
        return backend.as_float64(xp.asarray(count))

    masks = values < bracket.low, is_low, is_high, values > bracket.high
    totals = [count_pairs(mask) for mask in masks]
    totals.append(_sum_positive(bracket.low - values, weights, backend))
    totals.append(_sum_positive(values - bracket.high, weights, backend))
    is_inside = ~(is_low | is_high)
    return (
        TailTotals(*backend.to_numpy(xp.stack(totals)).tolist()),
        DistanceBlock(values[is_inside], slice_optional(weights, is_inside)),
    )


class BracketSummary:
    """The accumulated results of `split_by_bracket` for the blocks of one set of distances."""

    def __init__(self, bracket: Bracket, backend: Backend) -> None:
        self.bracket, self.backend = bracket, backend
        self.tails = TailTotals(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        self.blocks: list[DistanceBlock] = []

    def add(self, tails: TailTotals, inside: DistanceBlock) -> None:
        self.tails = TailTotals(*map(float.__add__, self.tails, tails))
        if inside.values.shape[0]:
            self.blocks.append(inside)

    def _sum_inside(self, threshold: float, sign: int) -> float:
        """Return the sum of `max(sign * (distance - threshold), 0)` inside the bracket."""
        sums = (
            _sum_positive(sign * (values - threshold), weights, self.backend)
            for values, weights in self.blocks
        )
        return float(sum(sums))

    def sum_gaps_below(self, threshold: float) -> float:
        """Return the sum of `max(threshold - distance, 0)`, for a `threshold` in the bracket."""
        shift = self.tails.count_up_to_low * (threshold - self.bracket.low)
        return self.tails.sum_below + shift + self._sum_inside(threshold, -1)

    def sum_gaps_above(self, threshold: float) -> float:
        """Return the sum of `max(distance - threshold, 0)`, for a `threshold` in the bracket."""
        shift = self.tails.count_from_high * (self.bracket.high - threshold)
        return self.tails.sum_above + shift + self._sum_inside(threshold, 1)


def contains_rank(summaries: Sequence[BracketSummary], rank: float, total_count: float) -> bool:
    """Return whether the common bracket of `summaries` holds their `rank`-th smallest distance."""
    count_below = sum(summary.tails.count_below for summary in summaries)
    count_above = sum(summary.tails.count_above for summary in summaries)
    return count_below < rank <= total_count - count_above


def select_rank(summaries: Sequence[BracketSummary], rank: float) -> float:
    """Return the `rank`-th smallest distance, from 1, which the common bracket must hold."""
    bracket, backend = summaries[0].bracket, summaries[0].backend
    rank -= sum(summary.tails.count_up_to_low for summary in summaries)
    blocks = [block for summary in summaries for block in summary.blocks]
    if rank <= 0:
        return bracket.low
    length = sum(block.values.shape[0] for block in blocks)
    # Weighted counts beyond 2**53 are rounded, so `rank` may exceed their total.
    has_upper_tail = any(summary.tails.count_from_high for summary in summaries)
    if not length:
        return bracket.high if has_upper_tail else bracket.low
    values, cumulative_weights = sort_distances(
        blocks, length, blocks[0].weights is not None, backend
    )
    if cumulative_weights is not None:
        rank = int(backend.xp.count_nonzero(cumulative_weights < rank))
    if rank > length and has_upper_tail:
        return bracket.high
    return float(values[min(int(rank), length) - 1])


def _get_bracket(sample: Array, low_index: int, high_index: int) -> Bracket:
    """Return the bracket between two entries of the sorted `sample`; unbounded past its ends."""
    return Bracket(
        float(sample[low_index]) if low_index >= 0 else FULL_RANGE.low,
        float(sample[high_index]) if high_index < sample.shape[0] else FULL_RANGE.high,
    )


def estimate_bracket(sample: Array, fraction: float) -> Bracket:
    """Return a bracket that very likely holds the quantile `fraction`, from a sorted `sample`."""
    center = fraction * sample.shape[0]
    margin = MARGIN_DEVIATIONS * (math.sqrt(center * (1 - fraction)) + 1)
    return _get_bracket(sample, math.floor(center - margin), math.ceil(center + margin))


def find_brackets(
    sample: Array, ranks: Sequence[float], pair_sets: Sequence[PairSet], advance: ProgressCallback
) -> list[Bracket]:
    """Return, for each of `ranks`, the adjacent values of the sorted `sample` that enclose it.

    It takes one pass over `pair_sets`, which counts the distances between each two such values.
    """
    backend = pair_sets[0].backend
    xp, counts = backend.xp, backend.zeros(sample.shape[0] + 1, backend.xp.float64)

    def find_bins(block: DistanceBlock) -> tuple[Array, Array | None]:
        return backend.as_index(xp.searchsorted(sample, block.values)), block.weights

    for pair_set in pair_sets:
        for bins, weights in pair_set.map(find_bins, advance):
            counts = scatter_add(counts, bins, weights, backend)
    cumulative_counts = xp.cumulative_sum(counts)[:-1]
    indices = [int(xp.count_nonzero(cumulative_counts < rank)) for rank in ranks]
    return [_get_bracket(sample, index - 1, index) for index in indices]
