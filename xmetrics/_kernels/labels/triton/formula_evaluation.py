"""Triton implementation of `evaluate_table_formulas`.

The formulas are recorded as a Triton function, which runs at the end of the statistics kernel.
"""

import itertools
from functools import cache
from typing import Any, NamedTuple

from ...._backends import Backend
from ...._core import NO_OPTIONS, Query, Request, Score
from ...._runtime.triton_codegen import Recorder, encode_floats
from ...._structures import STATISTIC_NAMES, Statistics, Table
from ..formula_evaluation import evaluate_formulas
from .statistics import is_supported, run_formulas


class _QuerySignature(NamedTuple):
    """A query without its float values. Those are kernel arguments, so they cause no recompile."""

    score: Score
    static_options: tuple[tuple[str, Any], ...]
    float_options: tuple[str, ...]
    has_finite_value: bool


@cache
def _record_formulas(signatures: tuple[_QuerySignature, ...], has_noise: bool) -> Any:
    """Return a Triton function that stores the score of each signature for one batch item.

    Score i goes to `out[i * n_items]`. `floats` encodes each query's float options, then its
    `finite_value` if it has one.
    """
    xp, float_indices = Recorder(), itertools.count()
    statistics = Statistics(
        xp, *[xp.record(f"statistics[{i}]") for i in range(len(STATISTIC_NAMES))]
    )
    invalid_items = xp.record("has_bad_sample"), xp.record("has_fraction")

    def record_float_argument() -> Any:
        return xp.record_float_argument("floats", next(float_indices))

    for i, signature in enumerate(signatures):
        options = dict(signature.static_options) | {
            name: record_float_argument() for name in signature.float_options
        }
        query = Query(
            signature.score,
            options,
            finite_value=record_float_argument() if signature.has_finite_value else None,
        )
        request = Request(
            {signature.score.name: query}, NO_OPTIONS, signature.score.required_statistics
        )
        (value,) = evaluate_formulas(statistics, request, invalid_items, has_noise).values()
        # Store immediately: the values of all scores would not fit the registers.
        xp.write(f"tl.store(out + {i} * n_items, {value.name})")
    return xp.jit(
        "formulas", ("statistics", "has_bad_sample", "has_fraction", "floats", "out", "n_items")
    )


def record_request(request: Request, has_noise: bool) -> tuple[Any, tuple[int, ...] | None]:
    """Return the Triton function of the formulas of `request`, and its argument `floats`."""
    signatures: list[_QuerySignature] = []
    floats: list[float] = []
    for query in request.queries.values():
        float_options = {
            name: value for name, value in query.options.items() if isinstance(value, float)
        }
        static_options = tuple(
            [item for item in query.options.items() if item[0] not in float_options]
        )
        signatures.append(
            _QuerySignature(
                query.score, static_options, tuple(float_options), query.finite_value is not None
            )
        )
        floats += float_options.values()
        if query.finite_value is not None:
            floats.append(query.finite_value)
    return _record_formulas(tuple(signatures), has_noise), encode_floats(floats) if floats else None


def evaluate_table_formulas(table: Table, request: Request, backend: Backend) -> Any:
    if not is_supported(table) or not request.queries:
        return NotImplemented
    formulas, floats = record_request(request, table.noise is not None)
    values = run_formulas(
        table, request.required_statistics, formulas, floats, len(request.queries), backend
    )
    return {name: values[i] for i, name in enumerate(request.queries)}
