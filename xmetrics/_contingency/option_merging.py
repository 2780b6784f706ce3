"""The options that a table keeps, and how they change when samples or tables are added."""

from collections.abc import Callable, Mapping
from typing import Any

from .._core import (
    AllTableOptions,
    FallbackOptions,
    ResolvedOptions,
    SizeOptions,
    SpecialLabelOptions,
    check_options,
    make_options,
)
from .._inputs.label_pairs import UNLABELLED
from .._structures import CLASS_AXIS, Table

SIZE_OPTIONS = tuple(SizeOptions.__annotations__)
SPECIAL_LABEL_OPTIONS = tuple(SpecialLabelOptions.__annotations__)
FALLBACK_OPTIONS = tuple(FallbackOptions.__annotations__)


def has_declared_bounds(options: ResolvedOptions, table: Table, is_grouped: bool) -> bool:
    """Return whether `options` fix the size of every axis of `table`."""
    has_rows = options.n_classes is not None or table.categories[CLASS_AXIS] == UNLABELLED
    return (
        has_rows
        and options.n_clusters is not None
        and (not is_grouped or options.n_groups is not None)
    )


def merge_table_options(tables: list[tuple[Any, ResolvedOptions]]) -> ResolvedOptions:
    """Return the first table's options, adjusted to hold for the sum of all `tables`.

    Each entry is (table, options). Only the truth of `table` is used: whether it has samples.
    """
    first, changes = tables[0][1], {}
    for name in SPECIAL_LABEL_OPTIONS:
        labels = [label for _, options in tables if (label := getattr(options, name)) is not None]
        if len(set(map(repr, labels))) > 1:
            raise ValueError(f"The tables differ in {name}: {labels}. Use one value for all.")
        changes[name] = labels[0] if labels else None
    for name in SIZE_OPTIONS:
        if sizes := {getattr(options, name) for table, options in tables if table}:
            # A size stays declared only if it holds for all samples.
            sizes |= {getattr(first, name)} - {None}
            changes[name] = sizes.pop() if len(sizes) == 1 else None
    return first.replace(**changes)


def update_table_options(
    table_options: ResolvedOptions, options: ResolvedOptions, is_empty: Callable[[], bool]
) -> ResolvedOptions:
    """Return `table_options` with the sizes and special labels of an update's `options`.

    Raises ValueError if they conflict. `is_empty` may synchronise, so it is called only if needed.
    """
    if options is table_options:
        return table_options
    for name, value in options.select((*SIZE_OPTIONS, *SPECIAL_LABEL_OPTIONS)).items():
        table_value = getattr(table_options, name)
        is_implied = name == "background_label" and options.class_axis is not None
        if is_implied and table_value is None and not is_empty():
            raise ValueError(
                "Masks come with a background_label, but the table's earlier samples had none. "
                "Pass background_label when you create the table."
            )
        if table_value is None and (name in SPECIAL_LABEL_OPTIONS or is_empty()):
            table_options = table_options.replace(**{name: value})
        elif table_value is not None and value is not table_value and value != table_value:
            raise ValueError(
                f"This update has {name}={value!r}, but the table has {table_value!r}. "
                "Use one value for all its samples."
            )
    return table_options


def check_table_options(values: Mapping[str, Any]) -> ResolvedOptions:
    """Return the validated options of a table, in which `force_finite` is False or unset."""
    options = check_options(values, AllTableOptions)
    if options.force_finite:
        return make_options(options.replace(force_finite=None).to_dict())
    return options
