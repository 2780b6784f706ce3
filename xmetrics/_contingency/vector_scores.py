"""Scores with a last axis of their own: one value for each IoU threshold, or for each class.

Formulas give one value per item, so these results are assembled from scalar queries.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends import HOST, Array, ExecutionContext, get_array_backend
from .._core import Query, Request, ResolvedOptions
from .._structures import CLASS_AXIS, GROUP_AXIS, Table, check_dense_fits, get_table_axes
from .compact_table import CompactTable
from .lazy_statistics import find_matched_f1
from .special_labels import separate_special_labels

_INDEX_SEPARATOR = "#"  # between the name of a query and the index of a threshold; in no score name


def has_vector_query(request: Request) -> bool:
    return any(query.options and query.vector_option for query in request.queries.values())


def split_vector_queries(request: Request) -> Request:
    """Return `request` with scalar queries only: one for each threshold, or the macro average."""
    queries = {}
    for name, query in request.queries.items():
        changes: dict[str, dict[str, Any]] = {name: {}}
        if query.vector_option == "average":
            changes = {name: {"average": "macro"}}
        elif query.vector_option == "iou_threshold":
            changes = {
                f"{name}{_INDEX_SEPARATOR}{index}": {"iou_threshold": threshold}
                for index, threshold in enumerate(query.options["iou_threshold"])
            }
        for key, options in changes.items():
            queries[key] = Query(
                query.score, query.options | options, query.force_finite, query.finite_value
            )
    return Request(queries, request.options, request.required_statistics)


def stack_thresholds(values: dict[str, Any]) -> dict[str, Any]:
    """Return the results of `split_vector_queries` by their original names, thresholds last."""
    parts: dict[str, list[Any]] = {}
    for key, value in values.items():
        parts.setdefault(key.split(_INDEX_SEPARATOR)[0], []).append(value)
    return {name: values[name] if name in values else _stack(x) for name, x in parts.items()}


def _stack(values: list[Any]) -> Any:
    """Stack floats, arrays of one library and shape, or `InstanceCounts` along a new last axis."""
    first: Any = values[0]
    if isinstance(first, tuple):
        fields = [_stack([value[index] for value in values]) for index in range(len(first))]
        return values[0]._from_threshold_arrays(*fields)
    backend = get_array_backend(first) or HOST
    if backend.is_numpy_viewable:  # JAX would compile a stack for each shape
        return backend.convert_result(np.stack([backend.to_numpy(x) for x in values], axis=-1))
    return backend.xp.stack(values, axis=-1)


def score_vector_queries(
    table: Table,
    request: Request,
    options: ResolvedOptions,
    context: ExecutionContext,
    score: Callable[[Request], dict[str, Any]],
) -> dict[str, Any]:
    """Return the results of `request` on `table`, given a `score` that evaluates scalar queries."""
    values = stack_thresholds(score(split_vector_queries(request)))
    for name, query in request.queries.items():
        if query.vector_option == "average":
            is_invalid = np.isnan(context.input_backend.to_numpy(values[name]))
            values[name] = context.convert_result(
                np.where(is_invalid[..., None], math.nan, _compute_class_f1(table, options))
            )
    return values


def _compute_class_f1(table: Table, options: ResolvedOptions) -> Array:
    """Return the matched F1 of each class, as NumPy float64 of shape (*batch_shape, n_classes).

    The classes are those of `Contingency.classes`. The value is NaN where a class has no scored
    sample in an item.
    """
    class_ids = table.backend.to_numpy(CompactTable(table, options).ids[CLASS_AXIS])
    shape = table.bounds.n_items, len(class_ids)
    check_dense_fits(shape, "Pass average='macro' or average='weighted'.")
    cells = separate_special_labels(table.to_sparse().to(HOST), options)
    items, columns = (
        cells.get_ids(GROUP_AXIS),
        np.searchsorted(class_ids, cells.get_ids(CLASS_AXIS)),
    )
    is_scored = (cells.counts if cells.noise is None else cells.counts + cells.noise) > 0
    matched_cells, f1 = find_matched_f1(cells, *get_table_axes(cells), by_class_size=False)
    scores = np.full(shape, math.nan)
    scores[items[is_scored], columns[is_scored]] = 0.0
    scores[items[matched_cells], columns[matched_cells]] = f1[matched_cells]
    return scores.reshape(*table.batch_shape, len(class_ids))
