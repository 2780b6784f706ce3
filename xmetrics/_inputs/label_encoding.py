"""Validation of labels of any type, and their order-preserving encoding as integer ids."""

import math
from datetime import timedelta
from itertools import pairwise
from numbers import Number
from typing import Any

import numpy as np

from .._backends import HOST, Array, Backend, get_context
from .._kernels.labels.histogram import compute_label_ranges
from .._primitives import factorize
from .._structures import LabelBatch
from .conversion import LabelColumn, encode_objects, get_dtype_kind


class MissingLabelsError(ValueError):
    """A sample that is not dropped has no label."""


def is_integer_column(column: LabelColumn, backend: Backend) -> bool:
    """Return whether `column` holds integer or boolean labels, not floats or categories."""
    return column.categories is None and get_dtype_kind(column.values, backend) != "f"


def are_ids(values: Array, backend: Backend) -> bool:
    """Return whether kernels can use `values` as ids without conversion.

    They cannot use floats, nor the widest unsigned dtype, which they read as signed.
    """
    kind = get_dtype_kind(values, backend)
    if kind != "u":
        return kind != "f"
    return values.dtype != (backend.xp.uint64 if backend.has_int64 else backend.xp.uint32)


def is_missing(label: Any) -> bool:
    return label is None or type(label).__name__ in ("NAType", "NaTType") or label != label


def get_type_name(label: Any) -> str:
    """Return the name of the type of `label`. Labels with the same type name can be compared.

    All real numbers, floats and booleans included, count as "int".
    """
    if isinstance(label, Number | np.bool_):
        return "complex" if isinstance(label, complex) else "int"
    return next((t for t in (str, bytes, timedelta) if isinstance(label, t)), type(label)).__name__


def _hashes_by_identity(label: Any) -> bool:
    if isinstance(label, tuple):
        return any(map(_hashes_by_identity, label))
    kind: Any = type(label)
    return label is not None and kind.__hash__ is object.__hash__


def _make_identity_error(label: Any, argument: str) -> TypeError:
    return TypeError(
        f"{argument} holds labels such as {label!r}, which have no equality by value, so equal "
        "ones would count as different labels. Convert them to integers or strings."
    )


def _find_label_error(categories: list[Any], argument: str) -> Exception | None:
    """Return the exception to raise if the distinct values `categories` are not valid labels."""
    types = set(map(type, categories))
    if types <= {str} or types <= {int, bool}:
        return None
    if any(map(is_missing, categories)):
        return MissingLabelsError(
            f"{argument} has missing values (NaN, None or null). "
            "Assign them a separate label, or drop them with mask=."
        )
    type_names = sorted(set(map(get_type_name, categories)))
    if len(type_names) > 1:
        return TypeError(
            f"{argument} mixes {' and '.join(type_names)} labels. Convert to one type."
        )
    if type_names == ["frozenset"]:
        return TypeError(
            f"{argument} holds sets. Give one label per sample, not the members of groups."
        )
    if type_names == ["complex"]:
        return TypeError(f"{argument} holds complex numbers. Labels are integers or strings.")
    if any(map(_hashes_by_identity, categories)):
        return _make_identity_error(categories[0], argument)
    for label in categories if type_names == ["int"] else ():
        if abs(label) == math.inf or label != int(label):
            return ValueError(
                f"{argument} holds {label}, which is not an integer. These look like scores, "
                "not labels: take their argmax, or round them."
            )
    return None


def _convert_to_builtins(labels: list[Any]) -> list[Any]:
    """Return `labels` as built-in int, str or bytes where possible, whatever their source."""
    if set(map(type, labels)) in ({str}, {int}):
        return labels
    converters: dict[str, Any] = {"int": int, "str": str.__str__, "bytes": bytes}
    return [converters.get(get_type_name(label), lambda x: x)(label) for label in labels]


def encode_labels(
    column: LabelColumn, keep: Array | None, argument: str, declared: bool, backend: Backend
) -> LabelColumn:
    """Validate the kept samples of `column`, and return it with integer ids as its values.

    The ids index the sorted categories, or are the labels if there are no categories. `keep` is a
    boolean mask of their shape, or None for all samples. The ids of dropped samples are arbitrary.
    If the label count is `declared` and a check would synchronise, invalid floats become -1, which
    counting records as an error.
    """
    xp = backend.xp
    values, categories = column
    if categories is not None:
        return _encode_categories(values, categories, keep, argument, backend)
    if get_dtype_kind(values, backend) != "f":
        return LabelColumn(values)
    limit = 2.0 ** (backend.index_bits - 1)
    if xp.finfo(values.dtype).bits < 32:
        values = xp.astype(values, xp.float32)
    is_integral = (values == xp.floor(values)) & (xp.abs(values) < limit)
    if backend.can_validate_eagerly or not declared:
        backend.check_values_readable(
            f"Checking float {argument}", "Pass n_classes and n_clusters."
        )
        if xp.all(is_integral):
            return LabelColumn(backend.as_index(values))
        if not xp.all(is_integral if keep is None else is_integral | ~keep):
            return _encode_large_floats(values, ~is_integral, keep, argument, backend)
    return LabelColumn(backend.as_index(xp.where(is_integral, values, -1.0)))


def _encode_large_floats(
    values: Array, is_invalid: Array, keep: Array | None, argument: str, backend: Backend
) -> LabelColumn:
    """Encode float labels of which some, marked by `is_invalid`, cannot be cast to ids.

    Integral values beyond the id range become categories. NaN and fractions raise.
    """
    first_invalid = values[is_invalid if keep is None else is_invalid & keep][:1]
    if error := _find_label_error(backend.to_numpy(first_invalid).tolist(), argument):
        raise error
    codes, categories = encode_objects(backend.to_numpy(values), argument)
    return _encode_categories(backend.from_numpy(codes), categories or [], keep, argument, backend)


def _encode_categories(
    codes: Array, categories: list[Any], keep: Array | None, argument: str, backend: Backend
) -> LabelColumn:
    """Validate and sort `categories`, and remap the integer `codes` that index them.

    `keep` is a boolean mask of the shape of `codes`, or None. If all categories are integers in the
    id range, the result has those as its ids, and no categories.
    """
    xp = backend.xp
    used_codes = list(range(len(categories)))
    if _find_label_error(categories, argument):
        # Dropped samples and unused categories are never validated.
        used_codes = sorted(
            backend.to_numpy(xp.unique_values(codes if keep is None else codes[keep]))
        )
        if error := _find_label_error([categories[code] for code in used_codes], argument):
            raise error
    labels = _convert_to_builtins([categories[code] for code in used_codes])
    try:
        order = sorted(range(len(labels)), key=labels.__getitem__)
    except TypeError as error:
        raise TypeError(f"{argument} must hold labels that can be sorted: {error}.") from error
    labels = [labels[i] for i in order]
    if labels and type(labels[0]) not in (int, str):
        for label, next_label in pairwise(labels):
            if not label < next_label:  # equal in order but not in hash, as records of tensors are
                raise _make_identity_error(label, argument)
    labels_are_ids = can_be_ids(labels, backend.index_bits)
    id_by_code = np.zeros(max(len(categories), 1), np.int64)
    id_by_code[np.asarray(used_codes, np.int64)[order]] = (
        labels if labels_are_ids else np.arange(len(labels))
    )
    if not np.array_equal(id_by_code, np.arange(len(id_by_code))):
        if not labels_are_ids and backend is HOST:
            id_by_code = id_by_code.astype(np.min_scalar_type(len(id_by_code)))
        flat_ids = xp.take(
            backend.from_numpy(id_by_code), backend.as_index(xp.reshape(codes, (-1,)))
        )
        codes = xp.reshape(flat_ids, codes.shape)
    return LabelColumn(codes, None if labels_are_ids else labels)


def can_be_ids(categories: list[Any], bits: int = 64) -> bool:
    """Return whether sorted `categories` of one type are all signed integers of `bits` bits."""
    limit = 1 << (bits - 1)
    return not categories or (
        type(categories[0]) is int and categories[0] >= -limit and categories[-1] < limit
    )


def encode_large_unsigned(labels: LabelColumn, backend: Backend) -> LabelColumn:
    """Return `labels` as categories if kernels would read an unsigned id as negative."""
    xp, ids = backend.xp, labels.values
    if are_ids(ids, backend):
        return labels
    rows = xp.reshape(ids, (1, 1, -1))
    if 0 in rows.shape or compute_label_ranges(LabelBatch(rows, rows), backend)[0] >= 0:
        return labels
    accumulator_backend = get_context(backend).accumulator_backend
    signed_ids = backend.as_index(rows[0, 0, :])
    if accumulator_backend is not backend:
        signed_ids = HOST.as_index(backend.to_numpy(signed_ids))
    distinct, codes = factorize(signed_ids, accumulator_backend)
    modulus = 1 << backend.index_bits
    categories = [value % modulus for value in accumulator_backend.to_numpy(distinct).tolist()]
    return _encode_categories(
        xp.reshape(backend.convert_result(codes), ids.shape), categories, None, "", backend
    )


def decode_labels(ids: Array, categories: list[Any] | None, backend: Backend) -> list[Any]:
    """Return the labels of a vector of `ids` as a list. This copies from the device."""
    values = backend.to_numpy(ids).tolist()
    return values if categories is None else [categories[i] for i in values]


def make_label_array(labels: list[Any]) -> Array:
    """Return `labels` as a NumPy vector, of dtype object unless another dtype is lossless."""
    kinds = set(map(type, labels))
    if kinds <= {int}:
        low, high = min(labels, default=0), max(labels, default=0)
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return np.array(labels, dtype)
    if kinds == {np.datetime64} or (kinds == {str} and not any(x.endswith("\0") for x in labels)):
        return np.array(labels)
    return np.fromiter(labels, object, len(labels))
