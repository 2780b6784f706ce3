"""Evaluating score formulas on statistics. It is elementwise, so a GPU runs it as one kernel."""

import math
from typing import Any

from ..._backends import Array, Backend
from ..._core import (
    BCUBED,
    ENTROPIES,
    INTEGER_COUNTS,
    PAIRS,
    MaybeUndefined,
    Query,
    Request,
    apply_fallback,
    guard_no_cluster,
    make_undefined_error,
)
from ..._runtime.dispatch import kernel
from ..._structures import FRACTIONAL, INVALID_GROUP, Statistics, Table
from .statistics import compute_statistics

SINGLETON_STATISTICS = ENTROPIES | PAIRS | BCUBED  # these treat each noise sample as a cluster


def get_integer_count_statistics(has_noise: bool) -> int:
    """Return the flags of the statistics that are invalid under fractional weights.

    With noise, they include those that count singletons, since a singleton has weight 1.
    """
    return INTEGER_COUNTS | SINGLETON_STATISTICS if has_noise else INTEGER_COUNTS


def find_invalid_items(error_counts: Array, xp: Any) -> tuple[Array, Array]:
    """Return (has_bad_sample, has_fraction), two boolean arrays of shape (n_items,).

    They mark the items with a sample that could not be counted, and those with a fractional weight.
    `error_counts` has shape (n_items, ERROR_KIND_COUNT). A bad group id invalidates every item.
    """
    has_error = error_counts > 0
    has_bad_sample = xp.any(has_error[:, :FRACTIONAL], axis=1) | xp.any(has_error[:, INVALID_GROUP])
    return has_bad_sample, has_error[:, FRACTIONAL]


def evaluate_formulas(
    statistics: Statistics,
    request: Request,
    invalid_items: tuple[Array, Array] | None,
    has_noise: bool,
) -> dict[str, Any]:
    """Return the value of each query in `request` by name; NaN for invalid or empty items.

    Values have the shape of the fields of `statistics`. A score with several outputs gives a list.
    `invalid_items` is the result of `find_invalid_items`, or None if there were no errors.
    """
    xp, values, integer_statistics = statistics.xp, {}, get_integer_count_statistics(has_noise)
    for name, query in request.queries.items():
        score = query.score
        outcome = score.formula(statistics, **query.options)
        is_invalid = score.count_subjects(statistics) == 0
        if has_noise and score.needs_cluster:
            outcome = guard_no_cluster(outcome, statistics.n_clusters == 0, score, xp)
        if invalid_items is not None:
            has_bad_sample, has_fraction = invalid_items
            needs_integers = score.required_statistics & integer_statistics
            is_invalid = is_invalid | (
                has_bad_sample | has_fraction if needs_integers else has_bad_sample
            )
        if not query.force_finite and type(outcome) is MaybeUndefined:
            _check_defined(outcome.undefined & xp.logical_not(is_invalid), statistics, query)
        if score.best is None:
            values[name] = [xp.where(is_invalid, math.nan, field) for field in outcome]
        else:
            values[name] = xp.where(is_invalid, math.nan, apply_fallback(outcome, query, xp))
    return values


def _check_defined(undefined: Array, statistics: Statistics, query: Query) -> None:
    """Raise ValueError if `undefined`, a bool or a boolean array over the items, is set."""
    if undefined is True:
        raise make_undefined_error(
            query.score,
            f"there are {statistics.n_classes:.0f} class(es) and "
            f"{statistics.n_clusters:.0f} cluster(s) in {statistics.n_samples:g} sample(s)",
        )
    if undefined is not False and undefined.any():
        raise make_undefined_error(query.score, "this is the case in at least one batch item")


@kernel("triton")
def evaluate_table_formulas(table: Table, request: Request, backend: Backend) -> dict[str, Array]:
    """Return the value of each query in `request` by name, as float64 of shape (n_items,).

    Each score must have one output and read only the results of `compute_statistics`.
    """
    xp, error_counts = backend.xp, table.error_counts
    statistics = Statistics(
        xp, *xp.unstack(compute_statistics(table, request.required_statistics, backend))
    )
    invalid_items = None if error_counts is None else find_invalid_items(error_counts, xp)
    return evaluate_formulas(statistics, request, invalid_items, table.noise is not None)
