"""The results of formulas, and the fallback rule for cases in which a score is undefined.

All functions are elementwise, so `xp` may be an array namespace, `scalar_namespace` for floats, or
a Triton `Recorder`.
"""

import math
from dataclasses import dataclass
from typing import Any

from .._backends import Array
from .registry import Score
from .request import Query


class NoSamplesError(ValueError):
    """No sample is left to score."""


@dataclass(slots=True)
class MaybeUndefined:
    """A formula's `value`, which is valid only where the boolean `undefined` is false."""

    value: Array
    undefined: Array
    fallback: Array | None = None  # for formulas whose fallback depends on the case


def divide_safely(numerator: Array, denominator: Array, xp: Any) -> Array:
    """Return `numerator / denominator`; `numerator`, without a warning, where that divides by 0."""
    return numerator / xp.where(denominator == 0, 1.0, denominator)


def compute_ratio(numerator: Array, denominator: Array, xp: Any) -> MaybeUndefined:
    """Return `numerator / denominator`, marked as undefined where `denominator` is 0."""
    undefined = denominator == 0
    return MaybeUndefined(numerator / xp.where(undefined, 1.0, denominator), undefined)


def clamp_to_range(value: Array, score: Score, xp: Any) -> Array:
    """Return `value` clamped to the range of `score`, which rounding errors can exceed.

    It avoids `xp.clip`, which synchronises in CuPy.
    """
    if score.low > -math.inf:
        value = xp.where(value <= score.low, score.low, value)
    if score.high < math.inf:
        value = xp.where(value > score.high, score.high, value)
    return value


def guard_no_cluster(
    outcome: MaybeUndefined | Array, no_cluster: Array, score: Score, xp: Any
) -> MaybeUndefined:
    """Return `outcome`, undefined with `score.no_cluster_fallback` where `no_cluster` is true."""
    if type(outcome) is not MaybeUndefined:
        return MaybeUndefined(outcome, no_cluster, score.no_cluster_fallback)
    fallback = outcome.fallback
    if fallback is None:
        fallback = 0.0 * outcome.value + score.fallback  # two scalars would yield float32 in torch
    fallback = xp.where(no_cluster, score.no_cluster_fallback, fallback)
    return MaybeUndefined(outcome.value, outcome.undefined | no_cluster, fallback)


def apply_fallback(outcome: MaybeUndefined | Array, query: Query, xp: Any) -> Array:
    """Return `outcome` clamped to the score's range, with the fallback where it is undefined."""
    if type(outcome) is not MaybeUndefined:
        return clamp_to_range(outcome, query.score, xp)
    fallback = query.finite_value
    if fallback is None:
        fallback = query.score.fallback if outcome.fallback is None else outcome.fallback
    return xp.where(outcome.undefined, fallback, clamp_to_range(outcome.value, query.score, xp))


def make_undefined_error(score: Score, situation: str) -> ValueError:
    """Return the error for `force_finite=False`. The clause `situation` describes the input."""
    return ValueError(
        f"{score.name} is undefined when {score.undefined_cases}; {situation}. "
        "Pass force_finite=True to get its fallback, or finite_value to choose one."
    )
