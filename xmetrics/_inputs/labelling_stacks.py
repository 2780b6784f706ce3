"""Reading several labellings of the same samples from a dict, data frame, list or array."""

import math
from collections.abc import Mapping, ValuesView
from typing import Any

from .._backends import HOST, Array, get_array_backend, is_array, is_instance
from .broadcasting import Shape, broadcast_batch_shape
from .conversion import is_arrow_array, is_arrow_table, to_numpy


def is_data_frame(value: Any) -> bool:
    libraries = "pandas", "polars"
    return any(is_instance(value, name, "DataFrame") for name in libraries) or is_arrow_table(value)


def is_vector(value: Any) -> bool:
    """Return whether `value` is one-dimensional, judging a sequence by its first entry."""
    if isinstance(value, list | tuple | range | ValuesView):
        first = next(iter(value), None)
        return not isinstance(first, list) and getattr(first, "ndim", 0) == 0
    return len(getattr(value, "shape", ())) == 1 or is_arrow_array(value)


def get_length(vector: Any) -> int:
    return vector.shape[0] if hasattr(vector, "shape") else len(vector)


def read_named_labellings(labellings: Any) -> tuple[list[Any], list[Any]]:
    """Return the keys and the label vectors, which are of equal length and not converted.

    They are the items of a dict, the columns of a data frame, or numbered rows.
    """
    if is_instance(labellings, "xarray", "DataArray"):
        labellings = labellings.data
    if is_instance(labellings, "polars", "DataFrame"):
        items = list(zip(labellings.columns, labellings.get_columns(), strict=True))
    elif is_arrow_table(labellings):
        items = list(zip(labellings.column_names, labellings.columns, strict=True))
    elif isinstance(labellings, Mapping) or is_data_frame(labellings):
        items = list(labellings.items())
    elif isinstance(labellings, list | tuple | ValuesView):
        items = list(enumerate(labellings))
    elif len(getattr(labellings, "shape", ())) == 2:
        items = [(i, labellings[i, :]) for i in range(labellings.shape[0])]
    else:
        description = type(labellings).__name__
        if hasattr(labellings, "shape"):
            description += f" of shape {tuple(labellings.shape)}"
        raise TypeError(
            "labellings must be a dict, a data frame, a list of labellings or a 2-D array with one "
            f"in each row, but got {description}."
        )
    if not items:
        raise ValueError("labellings is empty. Pass at least one labelling.")
    key_by_length = {}
    for key, labels in items:
        if not is_vector(labels):
            raise ValueError(
                f"labellings[{key!r}] is not a vector of labels. Give one label per sample in "
                "each labelling, and put a single labelling in a list."
            )
        key_by_length[get_length(labels)] = key
    if len(key_by_length) > 1:
        mismatch = " but ".join(f"{key!r} has {n}" for n, key in list(key_by_length.items())[:2])
        raise ValueError(f"In labellings, {mismatch} labels. All must label the same samples.")
    return [key for key, _ in items], [labels for _, labels in items]


def read_stacked_labellings(labels: Any, axis: Any) -> tuple[list[Any], Shape, list[int]]:
    """Return a label vector for each batch item of `labels`, its shape, and its sample axes."""
    labels = list(labels) if isinstance(labels, ValuesView) else labels
    if is_data_frame(labels) and axis in (0, -2):
        return read_named_labellings(labels)[1], labels.shape, [0]
    if isinstance(labels, list | tuple) and labels and axis in (1, -1) and is_vector(labels[0]):
        # Conversion to one array would copy them to the host, or cast them to one dtype.
        labellings = read_named_labellings(labels)[1]
        return labellings, (len(labellings), get_length(labellings[0])), [1]
    if not is_array(labels):
        labels = to_numpy(labels, "labels", object)
    shape = tuple(labels.shape)
    axes = broadcast_batch_shape(shape, shape, axis)[1]
    if 0 in shape:
        raise ValueError(f"labels has shape {shape}. Pass at least one labelling and one sample.")
    return split_items(labels, shape, axes), shape, axes


def split_items(array: Array, shape: Shape, axes: list[int]) -> list[Array]:
    """Broadcast `array` to `shape`, and return a vector over the sample `axes` per batch item."""
    xp = (get_array_backend(array) or HOST).xp
    array = array if tuple(array.shape) == shape else xp.broadcast_to(array, shape)
    order = (*[i for i in range(len(shape)) if i not in axes], *axes)
    rows = xp.reshape(xp.permute_dims(array, order), (-1, math.prod([shape[i] for i in axes])))
    return [rows[i, :] for i in range(rows.shape[0])]
