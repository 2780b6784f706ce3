"""Labels, masks and weights with one value per sample, as arrays of the accumulator backend."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._backends import (
    HOST,
    HOST_CONTEXT,
    Array,
    Backend,
    ExecutionContext,
    get_array_backend,
    is_instance,
)
from .._kernels.labels.histogram import compute_keep_mask
from .._primitives import factorize
from .._structures import LabelBatch
from .conversion import read_column
from .label_encoding import encode_labels, encode_large_unsigned, is_integer_column
from .sample_options import FILTER_OPTIONS, read_filter_option, read_group_column

INT64 = np.dtype(np.int64)


class LabelCodes(NamedTuple):
    """Labels renumbered 0, 1, ... in sorted order, on the accumulator backend."""

    codes: Array  # int64, in the shape of the labels
    ids: Array  # (n_distinct,) int64, the id of each code
    categories: list[Any] | None  # the labels that `ids` index; None if the ids are the labels


def get_reader_context(values: Any, context: ExecutionContext) -> ExecutionContext:
    """Return the context that validates `values`: the host's, except for a non-NumPy array."""
    return (
        HOST_CONTEXT
        if context is HOST_CONTEXT or get_array_backend(values) in (None, HOST)
        else context
    )


def read_ids(
    labels: Any,
    argument: str,
    context: ExecutionContext,
    keep: Array | None = None,
    *,
    declared: bool = False,
) -> tuple[Array, list[Any] | None]:
    """Return int64 ids in the shape of `labels` on the accumulator backend, and their categories.

    The categories are None if the ids are the labels. Only the samples in the boolean vector `keep`
    are validated; it is ignored if its length differs. `declared` is passed to `encode_labels`.
    """
    if (
        context is not HOST_CONTEXT
        and context.input_backend.is_numpy_viewable
        and is_instance(labels, "torch", "Tensor")
    ):
        labels, context = context.input_backend.to_numpy(labels), HOST_CONTEXT
    if context is HOST_CONTEXT and type(labels) is np.ndarray and labels.dtype is INT64:
        return labels, None
    reader = get_reader_context(labels, context)
    source_backend, target_backend = reader.kernel_backend, context.accumulator_backend
    column = (
        read_group_column(labels, reader)
        if argument == "groups"
        else read_column(labels, argument, reader)
    )
    if (
        keep is None
        or is_integer_column(column, source_backend)
        or get_vector_length(column.values) != keep.shape[0]
    ):
        keep = None
    else:
        keep = (
            keep
            if source_backend is target_backend
            else source_backend.from_numpy(target_backend.to_numpy(keep))
        )
        keep = source_backend.xp.reshape(keep, column.values.shape)
    encoded = encode_labels(column, keep, argument, declared, source_backend)
    ids, categories = encoded if declared else encode_large_unsigned(encoded, source_backend)
    if source_backend is target_backend:
        return target_backend.as_index(ids), categories
    return target_backend.from_numpy(HOST.as_index(source_backend.to_numpy(ids))), categories


def get_vector_length(array: Array) -> int:
    """Return the size of an array with at most one axis longer than 1; otherwise -1."""
    return math.prod(array.shape) if sum(n != 1 for n in array.shape) <= 1 else -1


def broadcast_to_rows(values: Array, argument: str, n_rows: int, backend: Backend) -> Array:
    """Return a scalar, vector, row or column with shape (n_rows,). Raise for any other length."""
    if get_vector_length(values) not in (1, n_rows):
        raise ValueError(
            f"{argument} has shape {tuple(values.shape)}, but there are {n_rows} samples. "
            "Pass one value for each."
        )
    flat = backend.xp.reshape(values, (-1,))
    return flat if flat.shape[0] == n_rows else backend.xp.broadcast_to(flat, (n_rows,))


def read_sample_vector(
    inputs: dict[str, Any], name: str, n_rows: int, context: ExecutionContext
) -> Array | None:
    """Return the mask or the weights, `inputs[name]`, with shape (n_rows,); None if absent."""
    if name not in inputs:
        return None
    reader, target_backend = get_reader_context(inputs[name], context), context.accumulator_backend
    source_backend = reader.kernel_backend
    values = read_filter_option(inputs[name], name, reader)
    values = (
        values
        if source_backend is target_backend
        else target_backend.from_numpy(source_backend.to_numpy(values))
    )
    return broadcast_to_rows(values, name, n_rows, target_backend)


def read_mask_and_weights(
    inputs: dict[str, Any], n_rows: int, context: ExecutionContext
) -> tuple[Array | None, Array | None]:
    """Return a boolean mask of the kept samples and float64 weights, each (n_rows,) or None.

    A sample is kept if its mask entry is True and its weight is not 0.
    """
    backend = context.accumulator_backend
    mask, weights = (read_sample_vector(inputs, name, n_rows, context) for name in FILTER_OPTIONS)
    weights = None if weights is None else backend.as_float64(weights)
    return compute_keep_mask(LabelBatch(None, None, mask, weights), backend), weights


def read_codes(
    labels: Any, argument: str, context: ExecutionContext, keep: Array | None = None
) -> LabelCodes:
    """Return `labels` of any shape, factorized. Only the samples in `keep` are validated."""
    backend = context.accumulator_backend
    ids, categories = read_ids(labels, argument, context, keep)
    distinct, codes = factorize(backend.xp.reshape(ids, (-1,)), backend)
    return LabelCodes(backend.xp.reshape(codes, ids.shape), distinct, categories)
