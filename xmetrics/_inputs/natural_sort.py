"""Natural sort order of labels, for reports and plots."""

import re
from typing import Any

from .._backends import is_instance


def get_category_order(labels: Any) -> list[Any] | None:
    """Return the categories of a pandas or polars column if their order is explicit, else None."""
    dtype: Any = getattr(labels, "dtype", None)
    if is_instance(dtype, "polars", "Enum"):
        return dtype.categories.to_list()
    if not is_instance(dtype, "pandas", "CategoricalDtype"):
        return None
    # By default pandas sorts categories lexicographically, with "10" before "2".
    is_explicit = dtype.ordered or not dtype.categories.is_monotonic_increasing
    return dtype.categories.tolist() if is_explicit else None


def argsort_naturally(labels: list[Any], categories: list[Any] | None) -> list[int]:
    """Return the indices that put the sorted `labels` in display order.

    That is the order of `categories` if it contains every label, and otherwise natural order, with
    "2" before "10".
    """
    rank = {label: index for index, label in enumerate(categories or ())}
    keys: list[Any] = labels
    if all(label in rank for label in labels):
        keys = [rank[label] for label in labels]
    elif isinstance(labels[0], str):
        keys = [_make_natural_key(label) for label in labels]
    return sorted(range(len(labels)), key=keys.__getitem__)


def _make_natural_key(text: str) -> tuple[Any, ...]:
    """Return a sort key: numeric strings first, then text with digit runs as numbers."""
    if re.fullmatch(r"-?\d+(\.\d+)?", text):
        return 0, float(text)
    tokens = re.split(r"(\d+)", text.casefold())
    return 1, *(float(token) if i % 2 else token for i, token in enumerate(tokens))
