"""Conversion of formula values to the shapes and types of public results."""

from typing import Any

import numpy as np

from .._backends import Array, ExecutionContext
from .._core import PAIRS, Score
from .._kernels.labels.formula_evaluation import find_invalid_items
from .._kernels.labels.statistics import sum_statistics
from .._structures import Statistics, Table

MAX_SAMPLES_FOR_INT64_PAIRS = 3_037_000_500


def convert_result(
    value: Any, score: Score, table: Table, context: ExecutionContext, pair_count_type: type
) -> Any:
    """Return a formula's `value` in `table.batch_shape`, on the input backend.

    `value` is a float, an array of shape (n_items,), or a list of either: the fields for
    `score.make_result`, or the four entries of the pair confusion matrix. `pair_count_type`, int
    or float, is the element type of that matrix.
    """
    if type(value) is float:
        return context.convert_result(value)
    if type(value) is not list:
        return context.convert_result(value.reshape(table.batch_shape))
    if score.make_result is not None:
        return score.make_result(
            *[convert_result(field, score, table, context, pair_count_type) for field in value]
        )
    if pair_count_type is int:
        return _compute_integer_pair_matrix(score, table, context)
    xp = np if type(value[0]) in (float, np.ndarray) else table.backend.xp
    return context.convert_result(xp.stack(value, axis=-1).reshape((*table.batch_shape, 2, 2)))


def _compute_integer_pair_matrix(score: Score, table: Table, context: ExecutionContext) -> Array:
    """Return the int64 pair confusion matrix, of shape (*batch, 2, 2); -1 for invalid items.

    float64 rounds the pair counts of a hundred million samples, so they are recomputed in int64.
    """
    backend, xp = table.backend, table.backend.xp
    statistics = Statistics(xp, *xp.unstack(sum_statistics(table, PAIRS, xp.int64)))
    is_invalid = statistics.n_samples > MAX_SAMPLES_FOR_INT64_PAIRS
    if backend.can_validate_eagerly and xp.any(is_invalid):
        raise OverflowError(
            f"The pairs of {int(xp.max(statistics.n_samples)):,} samples do not fit int64. "
            "Contingency.score('pair_confusion_matrix') gives them as float64."
        )
    for flags in () if table.error_counts is None else find_invalid_items(table.error_counts, xp):
        is_invalid = is_invalid | flags
    matrix = xp.where(is_invalid[:, None], -1, xp.stack(score.formula(statistics), axis=1))
    return context.input_backend.convert_counts(xp.reshape(matrix, (*table.batch_shape, 2, 2)))
