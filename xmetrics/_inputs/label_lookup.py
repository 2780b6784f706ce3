"""Lookup of the label that an option such as `ignore_label` specifies, among labels of any type.

In every function, `argument` is the name of that option.
"""

from datetime import date
from typing import Any

import numpy as np

from .._backends import Array, Backend
from .._core import to_python_label
from .conversion import LabelColumn, get_dtype_kind
from .label_encoding import are_ids, get_type_name, is_missing


def _normalize_date(label: Any) -> Any:
    """Return a naive date of any library as `np.datetime64`, which compares across units.

    Other labels are returned unchanged.
    """
    if isinstance(label, date) and getattr(label, "tzinfo", None) is None and not is_missing(label):
        return label.to_datetime64() if hasattr(label, "to_datetime64") else np.datetime64(label)
    return label


def _check_same_type(label: Any, type_names: set[str], argument: str) -> None:
    """Raise unless the type of `label` is among `type_names`: it would silently match nothing."""
    if (
        type_names
        and not is_missing(label)
        and get_type_name(_normalize_date(label)) not in type_names
    ):
        example = f", such as {str(label)!r}" if type_names == {"str"} else ""
        raise TypeError(
            f"{argument} is {label!r}, but the labels are of type "
            f"{' and '.join(sorted(type_names))}. Pass one of their type{example}."
        )


def match_categories(label: Any, categories: list[Any], argument: str) -> list[bool]:
    """Return for each category whether it equals `label`. NaN matches every missing value.

    A numeric `noise_label` matches every string that parses to it, such as "-1" and "-1.0".
    """
    if argument == "noise_label" and get_type_name(label) == "int" and categories:
        if isinstance(categories[0], str | bytes):
            return [_parse_number(category) == label for category in categories]
        if label == -1 and get_type_name(categories[0]) != "int":
            return [False] * len(categories)  # DBCV's default, valid for any label type
    normalized = [
        None if is_missing(category) else _normalize_date(category) for category in categories
    ]
    _check_same_type(
        label,
        {get_type_name(category) for category in normalized if category is not None},
        argument,
    )
    if is_missing(label):
        return [category is None for category in normalized]
    label = _normalize_date(label)
    return [category is not None and bool(category == label) for category in normalized]


def find_label_id(label: Any, categories: list[Any] | None, argument: str) -> int | None:
    """Return the id of `label`, or None if no sample can have it.

    The id is an index into `categories`; if that is None, the labels are integers and their own
    ids.
    """
    if categories is not None:
        ids = find_label_ids(label, categories, argument)
        if len(ids) > 1:
            raise ValueError(
                f"{argument}={label!r} matches both {categories[ids[0]]!r} and "
                f"{categories[ids[1]]!r}. Convert the labels to numbers."
            )
        return ids[0] if ids else None
    if type(label) is int:
        return label
    _check_same_type(label, {"int"}, argument)
    if is_missing(label):
        return None
    if label % 1 != 0:
        raise TypeError(f"{argument} is {label!r}, but the labels are integers. Pass an integer.")
    return int(label)


def find_label_ids(label: Any, categories: list[Any] | None, argument: str) -> list[int]:
    """Return all ids that match `label`: several strings may parse to one number.

    Ids are indices into `categories`, or the integer labels themselves if that is None.
    """
    if categories is not None:
        return np.flatnonzero(match_categories(label, categories, argument)).tolist()
    label_id = find_label_id(label, None, argument)
    return [] if label_id is None else [label_id]


def find_signed_id(label: Any, argument: str, backend: Backend) -> int | None:
    """Return the id of `label` among integer labels; None if outside the signed id range."""
    label_id, limit = find_label_id(label, None, argument), 1 << (backend.index_bits - 1)
    return label_id if label_id is not None and -limit <= label_id < limit else None


def _find_unsigned_id(label: Any, argument: str, backend: Backend) -> int | None:
    """Return the signed id that kernels read for `label` in the widest unsigned dtype.

    Returns None if that dtype cannot hold `label`.
    """
    label_id, modulus = find_label_id(label, None, argument), 1 << backend.index_bits
    if label_id is None or not 0 <= label_id < modulus:
        return None
    return label_id - modulus if 2 * label_id >= modulus else label_id


def mask_other_labels(label: Any, column: LabelColumn, argument: str, backend: Backend) -> Array:
    """Return a boolean array of the shape of `column`, True where the label is not `label`."""
    xp = backend.xp
    values, categories = column
    if categories is not None:
        differs = backend.from_numpy(~np.array(match_categories(label, categories, argument), bool))
        flat = xp.take(differs, backend.as_index(xp.reshape(values, (-1,))))
        return xp.reshape(flat, values.shape)
    if get_dtype_kind(values, backend) != "f":
        find_id = find_signed_id if are_ids(values, backend) else _find_unsigned_id
        label_id, ids = find_id(label, argument, backend), backend.as_index(values)
        return ids == ids if label_id is None else ids != label_id
    _check_same_type(label, {"int"}, argument)
    if is_missing(label):
        return ~xp.isnan(values)
    return (backend.as_float64(values) if backend.has_float64 else values) != float(label)


def _parse_number(text: str | bytes) -> float | None:
    """Return the number that `text` spells, or None if it is not a number."""
    if "_" in str(text):  # Python would read the subcluster "0_1" as the number 1
        return None
    try:
        return int(text) if text.lstrip()[1:].isdigit() else float(text)
    except ValueError:
        return None


def match_noise_label(labels: list[Any], noise_label: Any) -> Array:
    """Return a boolean NumPy vector that marks `noise_label` among the distinct `labels`.

    A number also matches a string that parses to it, such as "-1".
    """
    noise_label = to_python_label(noise_label)
    if noise_label is None or not labels:
        return np.zeros(len(labels), bool)
    if type(labels[0]) is int:
        label_id = find_label_id(noise_label, None, "noise_label")
        return np.array([label == label_id for label in labels], bool)
    return np.array(match_categories(noise_label, labels, "noise_label"), bool)
