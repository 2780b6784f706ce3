"""The options of neighbour scores, with their checks, and the decorator of those scores."""

import math
from functools import partial
from numbers import Integral, Real
from typing import Annotated, Any

from .._core import FeatureStatistics
from .._partition.search_inputs import resolve_search_metric
from .decorators import internal_index


def _check_count(name: str, count: Any) -> int:
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
        raise ValueError(f"{name} must be a positive integer, not {count!r}.")
    return int(count)


def _check_between(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        raise ValueError(f"{name} must be a number in ({low:g}, {high:g}), not {value!r}.")
    return float(value)


def _check_optional_count(name: str, count: Any) -> int | None:
    return None if count is None else _check_count(name, count)


def _check_temperature(name: str, temperature: Any) -> float | None:
    return None if temperature is None else _check_between(name, temperature, 0, math.inf)


type NeighborCount = Annotated[int, _check_count]
type OptionalNeighborCount = Annotated[int | None, _check_optional_count]
type NeighborMetric = Annotated[str, lambda name, metric: resolve_search_metric(metric)]
type Temperature = Annotated[float | None, _check_temperature]
type Perplexity = Annotated[float, partial(_check_between, low=1, high=math.inf)]
type SignificanceLevel = Annotated[float, partial(_check_between, low=0, high=1)]

TOO_FEW_POINTS = "too few points are kept"
ONE_LABEL = f"there is one label, or {TOO_FEW_POINTS}"
TRIVIAL_LABELS = f"there is one label, or only singletons, or {TOO_FEW_POINTS}"

neighbor_score = partial(
    internal_index,
    None,
    requires=FeatureStatistics.NEIGHBORS,
    unsupported_options=("sample_weight",),
    undefined=ONE_LABEL,
)
