"""The saved form of a table. Whatever a release wrote must load in every later one.

Format 2 is a dict of plain values and one-dimensional arrays:

format_version   2
options          dict of the constructor's options; None for those that are not set
batch_shape      list of ints, or None before the first update
grouped          whether the batch axis came from groups, and so may grow
group_names,     sorted lists that `item`, `true` and `pred` index, or None where those hold the
class_names,     labels; `class_names` is [None] for a table without true labels
cluster_names
item, true,      one entry per occupied cell; `item` is the flat batch index, and `count` is
pred, count      float64 once weighted
faults           five counters per item: samples with an invalid class, cluster, weight or group,
                 and with a fractional weight; empty if all are 0
provenance       optional; see `provenance`

Format 1 lacks `group_names`, and the options for masks, logits, background and noise.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._backends import HOST, Array, get_array_backend
from .._core import (
    AllTableOptions,
    ArraySerializer,
    ResolvedOptions,
    check_version,
    report_corrupt_state,
)
from .._inputs.label_pairs import get_declared_ranges
from .._primitives import IdRange, compute_id_range
from .._structures import ERROR_KIND_COUNT, SparseTable, Table, TableBounds, make_empty_table
from .option_merging import check_table_options

FORMAT_VERSION = 2
_CATEGORY_KEYS = "group_names", "class_names", "cluster_names"
_ID_KEYS = "item", "true", "pred"


def write_state(
    table: Table | None,
    options: ResolvedOptions,
    is_grouped: bool,
    serialize_array: ArraySerializer,
) -> dict[str, Any]:
    """Return `table` (None: no samples) and its options in the current format."""
    cells = (table or make_empty_table((), HOST)).to_sparse().to(HOST)
    errors = np.zeros(0, np.int64) if cells.error_counts is None else cells.error_counts.ravel()
    arrays = {key: cells.get_ids(axis) for axis, key in enumerate(_ID_KEYS)}
    arrays |= {"count": cells.counts, "faults": errors if errors.any() else errors[:0]}
    categories = zip(_CATEGORY_KEYS, cells.categories, strict=True)
    return {
        "format_version": FORMAT_VERSION,
        "options": dict.fromkeys(AllTableOptions.__annotations__)
        | {"force_finite": True}
        | options.to_dict(),
        "batch_shape": None if table is None else list(table.batch_shape),
        "grouped": is_grouped,
        **{key: labels and list(labels) for key, labels in categories},
        **{key: serialize_array(np.array(array)) for key, array in arrays.items()},
    }


def read_state(saved: Any) -> tuple[Table | None, ResolvedOptions, bool]:
    """Return the saved table (on the host, or None), its options, and whether it is grouped."""
    if not isinstance(saved, Mapping) or "format_version" not in saved:
        raise ValueError("state has no format_version. Pass what Contingency.state_dict returned.")
    check_version(saved["format_version"], 1, FORMAT_VERSION)
    with report_corrupt_state():
        saved = {"group_names": None, **saved} if saved["format_version"] == 1 else saved
        if "force_finite" not in saved["options"]:
            raise ValueError("the options are incomplete")
        options = check_table_options(saved["options"])
        table = None if saved["batch_shape"] is None else _read_table(saved, options)
        return table, options, bool(saved["grouped"])


def _read_array(values: Any, kinds: str) -> Array:
    """Return a 1-D int64 or float64 NumPy copy of `values`, whose dtype kind must be in `kinds`."""
    array = np.array((get_array_backend(values) or HOST).to_numpy(values))
    if array.ndim != 1 or (array.size and array.dtype.kind not in kinds):
        raise ValueError("an array has the wrong shape or type")
    return array.astype(np.float64 if array.size and array.dtype.kind == "f" else np.int64)


def _read_id_range(ids: Array, categories: list[Any] | None, declared: IdRange | None) -> IdRange:
    """Return the id range of an axis: that of its `categories`, the `declared` one, or of `ids`."""
    observed = compute_id_range(ids, HOST)
    expected = IdRange(0, len(categories) - 1) if categories else declared
    if expected is not None and observed.union(expected) != expected:
        raise ValueError("an id is out of range")
    return expected or observed


def _read_table(saved: Mapping[str, Any], options: ResolvedOptions) -> Table:
    batch_shape = tuple(map(int, saved["batch_shape"]))
    item, true, pred, error_counts = (_read_array(saved[key], "i") for key in (*_ID_KEYS, "faults"))
    count = _read_array(saved["count"], "if")
    if not len(item) == len(true) == len(pred) == len(count):
        raise ValueError("the cell arrays differ in length")
    if not np.all((count > 0) & np.isfinite(count)):
        raise ValueError("a count is not positive")
    categories = tuple(list(saved[key]) if saved[key] else None for key in _CATEGORY_KEYS)
    declared = IdRange(0, math.prod(batch_shape) - 1), *get_declared_ranges(options)
    items, classes, clusters = map(_read_id_range, (item, true, pred), categories, declared)
    bounds = TableBounds.from_ranges(items.size, classes, clusters)
    error_counts = (
        error_counts.reshape(bounds.n_items, ERROR_KIND_COUNT) if len(error_counts) else None
    )
    item = None if bounds.n_items == 1 else item
    return SparseTable(
        HOST, bounds, count, error_counts, batch_shape, categories, item=item, true=true, pred=pred
    )
