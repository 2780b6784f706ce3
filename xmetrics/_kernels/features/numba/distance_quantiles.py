"""numba implementation of `split_by_bracket`."""

from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit_finite
from ..distance_quantiles import Bracket, TailTotals
from ..pair_sets import DistanceBlock


@jit_finite
def _split_by_bracket(values: Array, low: float, high: float) -> tuple[Any, Array]:
    """Return the fields of `TailTotals`, and the `values` strictly between `low` and `high`."""
    below = up_to_low = from_high = above = 0
    sum_below = sum_above = 0.0
    for i in range(len(values)):
        value = values[i]
        below += value < low
        up_to_low += value <= low
        from_high += value >= high
        above += value > high
        sum_below += max(low - value, 0.0)
        sum_above += max(value - high, 0.0)
    # With `low == high`, a value can be in both tails, and none is inside.
    inside_count = max(len(values) - up_to_low - from_high, 0)
    inside, count = np.empty(inside_count + 1), 0
    for i in range(len(values) if inside_count else 0):
        inside[np.uint64(count)] = values[i]
        count += (values[i] > low) & (values[i] < high)
    return (below, up_to_low, from_high, above, sum_below, sum_above), inside[:inside_count]


def split_by_bracket(block: DistanceBlock, bracket: Bracket, backend: Backend) -> Any:
    if block.weights is not None:
        return NotImplemented
    totals, inside = _split_by_bracket(block.values, *bracket)
    return TailTotals(*map(float, totals)), DistanceBlock(inside)
