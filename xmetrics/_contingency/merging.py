"""Addition of tables, with their rows and columns aligned by label."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from .._backends import Array
from .._inputs.label_encoding import can_be_ids, decode_labels, get_type_name
from .._primitives import IdRange, factorize, scatter_sum
from .._structures import (
    CLASS_AXIS,
    CLUSTER_AXIS,
    ERROR_KIND_COUNT,
    GROUP_AXIS,
    DenseTable,
    Table,
    TableBounds,
    add_in_window,
    should_use_dense_table,
    sum_cells,
)

_ARGUMENTS = "groups", "labels_true", "labels_pred"
_FIELDS = "item", "true", "pred"


def check_mergeable(tables: Sequence[Table], is_grouped: bool) -> None:
    """Raise if the batch shapes or the label types of `tables` are incompatible.

    If `is_grouped`, their single batch axis may differ in length.
    """
    shapes = {table.batch_shape for table in tables}
    if len(shapes) > 1 and not (is_grouped and all(len(shape) == 1 for shape in shapes)):
        raise ValueError(
            f"Batch shapes {' and '.join(map(str, sorted(shapes)))} do not add item by item. "
            "Keep the batch shape the same, or use groups= to assign each sample to an item."
        )
    for axis, argument in enumerate(_ARGUMENTS):
        categories = [
            table.categories[axis] for table in tables if table.size or table.categories[axis]
        ]
        type_names = {get_type_name(labels[0]) if labels else "int" for labels in categories}
        if len(type_names) > 1:
            mixed = " and ".join(sorted(type_names)).replace("NoneType", "absent")
            raise TypeError(f"{argument} would mix {mixed} labels. Convert to one type.")


def merge_tables(tables: Sequence[Table], is_grouped: bool = False) -> Table:
    """Return the sum of `tables`, which must share a backend, in new arrays."""
    check_mergeable(tables, is_grouped)
    backend, xp = tables[0].backend, tables[0].backend.xp
    tables = _unify_categories(tables, GROUP_AXIS)
    batch_shape = max([table.batch_shape for table in tables])
    error_counts = _merge_error_counts(tables, math.prod(batch_shape))
    tables = [table for table in tables if table.size] or tables[:1]
    tables = _unify_categories(_unify_categories(tables, CLASS_AXIS), CLUSTER_AXIS)
    id_ranges = [
        reduce(IdRange.union, [t.bounds.ranges[axis] for t in tables])
        for axis in (CLASS_AXIS, CLUSTER_AXIS)
    ]
    bounds, categories = (
        TableBounds.from_ranges(math.prod(batch_shape), *id_ranges),
        tables[0].categories,
    )

    # Dense tables count as a quarter of their size, so that padding cannot grow with every merge.
    size = sum([t.size // 4 + 1 if isinstance(t, DenseTable) else t.size for t in tables])
    if not should_use_dense_table(bounds, size, backend):
        cells = sum_cells([table.to_sparse() for table in tables], bounds)
        return replace(
            cells, error_counts=error_counts, batch_shape=batch_shape, categories=categories
        )
    counts = backend.zeros(
        bounds.shape, xp.float64 if any(t.is_weighted for t in tables) else xp.int64
    )
    for table in tables:
        counts = table.add_to(counts, bounds)
    return DenseTable(backend, bounds, counts, error_counts, batch_shape, categories)


def _merge_error_counts(tables: Sequence[Table], n_items: int) -> Array | None:
    """Return the summed int64 error counts, (n_items, ERROR_KIND_COUNT); None if none has any."""
    backend = tables[0].backend
    recorded = [table.error_counts for table in tables if table.error_counts is not None]
    total = backend.zeros((n_items, ERROR_KIND_COUNT), backend.xp.int64) if recorded else None
    for error_counts in recorded:
        total = add_in_window(total, (0, 0), error_counts, backend)
    return total


def _unify_categories(tables: Sequence[Table], axis: int) -> Sequence[Table]:
    """Return `tables` with `axis` renumbered so that an id means the same label in all of them."""
    if all(table.categories[axis] == tables[0].categories[axis] for table in tables):
        return tables
    backend, encoded_tables = tables[0].backend, []
    for table in tables:
        cells, categories = table.to_sparse(), table.categories[axis]
        if axis == GROUP_AXIS:  # a group keeps its index even without samples
            encoded_tables.append((cells, cells.get_ids(axis), categories or []))
        else:
            used_ids, codes = factorize(cells.get_ids(axis), backend)
            encoded_tables.append((cells, codes, decode_labels(used_ids, categories, backend)))
    all_labels: list[Any] = sorted({label for _, _, labels in encoded_tables for label in labels})
    are_ids = bool(all_labels) and can_be_ids(all_labels)
    new_id = {label: label if are_ids else i for i, label in enumerate(all_labels)}
    renumbered = []
    for cells, codes, labels in encoded_tables:
        lookup = backend.from_numpy(np.array([new_id[label] for label in labels], np.int64))
        id_ranges, categories = list(cells.bounds.ranges), list(cells.categories)
        id_ranges[axis] = (
            IdRange(all_labels[0], all_labels[-1]) if are_ids else IdRange(0, len(all_labels) - 1)
        )
        categories[axis] = None if are_ids else all_labels or None
        changes: dict[str, Any] = {
            _FIELDS[axis]: backend.xp.take(lookup, codes) if labels else codes
        }
        if axis == GROUP_AXIS:
            changes["batch_shape"] = (len(all_labels),)
            if cells.error_counts is not None:
                changes["error_counts"] = scatter_sum(
                    lookup, cells.error_counts[: len(labels), :], len(all_labels), backend
                )
        bounds = TableBounds.from_ranges(id_ranges[GROUP_AXIS].size, *id_ranges[1:])
        renumbered.append(replace(cells, bounds=bounds, categories=tuple(categories), **changes))
    return renumbered
