"""Special labels: the background row and the noise column are separated before scoring."""

from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any

from .._backends import Array
from .._core import ResolvedOptions, check_noise_label_is_set
from .._inputs.label_lookup import find_label_ids
from .._structures import (
    CLASS_AXIS,
    CLUSTER_AXIS,
    SparseTable,
    Table,
    compact_table,
    get_table_axes,
)


def separate_special_labels(table: Table, options: ResolvedOptions) -> Table:
    """Return `table` with the special labels' counts moved to its `background` and `noise` fields.

    If either label is set, a large and mostly empty table is first converted to a sparse one.
    """
    check_noise_label_is_set(options)
    if options.background_label is None and options.noise_label is None:
        return table
    table = compact_table(table)
    xp, counts, background, noise = table.backend.xp, table.counts, None, None
    is_background = _match_special_label(
        table, CLASS_AXIS, options.background_label, "background_label"
    )
    is_noise = _match_special_label(table, CLUSTER_AXIS, options.noise_label, "noise_label")
    if is_background is not None:
        background = xp.where(is_background, counts, 0)
        counts = counts - background
    if is_noise is not None:
        noise = xp.where(is_noise, counts, 0)
        counts = counts - noise
        background = None if background is None else xp.where(is_noise, 0, background)
    noise = None if options.noise == "drop" else noise
    if noise is not None and table.is_weighted and table.backend.can_validate_eagerly:
        noise = noise if xp.any(noise > 0) else None  # only singletons rule out fractional weights
    return replace(table, counts=counts, background=background, noise=noise)


def find_predicted_background(table: Table, label: Any) -> Array | None:
    """Return booleans (n_items,): whether the item has a cluster with the background's `label`.

    If the values can be read without adding a synchronisation to the call, it raises ValueError for
    any such item instead. Returns None if there is known to be none.
    """
    try:
        is_background = _match_special_label(table, CLUSTER_AXIS, label, "background_label")
    except TypeError:  # the clusters have labels of another type than the classes
        return None
    if is_background is None:
        return None
    backend, (rows, _) = table.backend, get_table_axes(table)
    has_background = (
        rows.sum_cells_by_item(backend.as_float64(is_background & (table.counts > 0))) > 0
    )
    if not (
        backend.can_validate_eagerly or table.bounds.is_measured or isinstance(table, SparseTable)
    ):
        return has_background
    if backend.xp.any(has_background):
        raise ValueError(
            f"labels_pred holds {label!r}, the background_label, which instance scores would count "
            f"as a detection. If it is the predicted background, pass noise_label={label!r}. If "
            "it is a detection, pass a noise_label that labels_pred does not hold."
        )
    return None


def _match_special_label(table: Table, axis: int, label: Any, option: str) -> Array | None:
    """Return booleans that broadcast to `table.counts` and are True where `axis` has `label`.

    Returns None if no cell can have it. `option` is the name of `label` in error messages.
    """
    if label is None or not table.size:
        return None
    id_range = table.bounds.ranges[axis]
    ids = find_label_ids(label, table.categories[axis], option)
    matches = [table.get_ids(axis) == i for i in ids if id_range.low <= i <= id_range.high]
    return reduce(or_, matches) if matches else None
