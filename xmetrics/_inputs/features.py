"""The input pipeline of internal indices: features, labels, mask, weights and groups."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, HOST_CONTEXT, Array, ExecutionContext, is_instance
from .._core import NO_OPTIONS, ResolvedOptions, SampleOptions
from .._kernels.features.precomputed_distances import view_as_square
from .._primitives import compute_id_range
from .._structures import (
    FeatureMatrix,
    Neighbors,
    wrap_dask_matrix,
    wrap_numpy_matrix,
    wrap_sparse_matrix,
)
from .conversion import LabelColumn, is_dask, is_scipy_sparse, read_numbers, unwrap_containers
from .dask_dataframe import find_shuffles, is_dask_column
from .feature_names import merge_feature_names, read_feature_names
from .label_encoding import MissingLabelsError
from .sample_options import check_declared_labels
from .sample_vectors import (
    broadcast_to_rows,
    get_reader_context,
    get_vector_length,
    read_ids,
    read_mask_and_weights,
)
from .sentinels import check_noise_label

INVALID_WEIGHTS_MESSAGE = (
    "sample_weight is negative, infinite or NaN in {} sample(s). Use weights of 0 or more, or "
    "drop those samples with mask=."
)


class PointBatch(NamedTuple):
    """Samples on the accumulator backend. The values of X and of the weights are unchecked."""

    rows: FeatureMatrix  # (n_samples, n_features)
    ids: Array  # (n_samples,) int64
    categories: list[Any] | None  # the labels that `ids` index; None if the ids are the labels
    keep: Array | None = None  # (n_samples,) bool; None keeps all
    weights: Array | None = None  # (n_samples,) float64


def read_groups(
    groups: Any, n_groups: int | None, points: PointBatch, context: ExecutionContext
) -> tuple[Array, int]:
    """Return the int64 group id of each sample, of shape (n_samples,), and the group count.

    As for label scores, groups that occur only in dropped samples are counted too.
    """
    backend, keep = context.accumulator_backend, points.keep
    ids, categories = read_ids(groups, "groups", context, keep)
    ids = broadcast_to_rows(ids, "groups", points.ids.shape[0], backend)
    check_declared_labels(categories, "groups", "n_groups", n_groups)
    if categories is not None:
        return ids, len(categories)
    n_groups = n_groups or max(compute_id_range(ids, backend).high + 1, 0)
    kept_range = compute_id_range(ids if keep is None else ids[keep], backend)
    if kept_range.low < 0 or kept_range.high >= n_groups:
        raise ValueError(
            f"groups is outside [0, n_groups={n_groups}) in some samples. Number the groups from "
            "0, raise n_groups, or drop those samples with mask=."
        )
    return ids, n_groups


def collect_feature_inputs(X: Any, labels: Any, options: ResolvedOptions) -> dict[str, Any]:
    """Return X, labels and the per-sample options that are set, keyed by argument name."""
    inputs = {"X": X, "labels": labels}
    if options is NO_OPTIONS and type(X) is type(labels) is np.ndarray:
        return inputs
    inputs |= options.select(SampleOptions.__annotations__)
    for name, value in inputs.items():
        if name != "X" and is_dask_column(value):  # in memory, its index can be compared
            inputs[name] = value.compute()
    return unwrap_containers(inputs)


def read_points(
    inputs: dict[str, Any],
    context: ExecutionContext,
    *,
    precomputed: bool = False,
    declared: bool = False,
) -> PointBatch:
    """Convert and validate the result of `collect_feature_inputs`.

    With `precomputed`, X holds distances, square or condensed. With `declared` (n_clusters is set),
    label values on a device are not checked here, since that would synchronise.
    """
    context.input_backend.check_values_readable(
        "An internal index", "Compute it outside the traced function."
    )
    rows = read_feature_matrix(inputs["X"], context)
    if precomputed and rows.array.ndim == 1:
        rows = view_as_square(rows)
    shape, backend, keep, weights = rows.array.shape, rows.backend, None, None
    if len(shape) == 1 and len(getattr(inputs["labels"], "shape", ())) == 2:
        raise _make_shape_error(
            tuple(shape), tuple(inputs["labels"].shape), precomputed=precomputed
        )
    if len(inputs) > 2 and len(shape) == 2:
        keep, weights = read_mask_and_weights(inputs, shape[0], context)
    try:
        ids, categories = read_ids(inputs["labels"], "labels", context, keep, declared=declared)
    except MissingLabelsError:
        raise MissingLabelsError(
            "labels has missing values (NaN, None or null). Drop those samples with mask=, or "
            "assign them a separate label and pass it as noise_label."
        ) from None
    label_shape = ids.shape
    if ids.ndim != 1 and get_vector_length(ids) >= 0:
        ids = backend.xp.reshape(ids, (-1,))
    if len(shape) != 2 or 0 in shape or ids.shape != shape[:1]:
        raise _make_shape_error(tuple(shape), tuple(label_shape), precomputed=precomputed)
    if precomputed and shape[0] != shape[1]:
        raise ValueError(
            f"X has shape {tuple(shape)}, but metric='precomputed' needs a square one."
        )
    return PointBatch(rows, ids, categories, keep, weights)


def read_feature_matrix(X: Any, context: ExecutionContext, argument: str = "X") -> FeatureMatrix:
    """Return `X`, named `argument`, on `context.accumulator_backend`. Only its dtype is checked."""
    backend = context.input_backend
    if context is HOST_CONTEXT and type(X) is np.ndarray and X.dtype.kind in "biuf":
        return wrap_numpy_matrix(X)
    if (
        context is not HOST_CONTEXT
        and backend.is_numpy_viewable
        and is_instance(X, "torch", "Tensor")
    ):
        if X.dtype == backend.xp.bfloat16:
            # NumPy has no bfloat16, so the tensor is upcast one block at a time.
            return FeatureMatrix(
                backend.unwrap(X).detach(), HOST, lambda block: backend.to_numpy(block.contiguous())
            )
        return read_feature_matrix(backend.to_numpy(X), HOST_CONTEXT, argument)
    if isinstance(X, Neighbors):
        raise TypeError(f"{argument} is a Neighbors, but this call needs features. Pass those.")
    if is_scipy_sparse(X):
        _check_host_matrix(X, "a SciPy matrix on cpu", context)
        return wrap_sparse_matrix(X)
    if is_dask(X):
        _check_fixed_row_order(X)
        _check_host_matrix(X, "a Dask array", context)
        return wrap_dask_matrix(X)
    reader = get_reader_context(X, context)
    array = read_numbers(X, argument, reader)
    if context.accumulator_backend is HOST:
        return wrap_numpy_matrix(reader.kernel_backend.to_numpy(array))
    return FeatureMatrix(backend.from_numpy(array) if reader is HOST_CONTEXT else array, backend)


def read_queries(queries: Any, context: ExecutionContext) -> FeatureMatrix:
    """Return held-out `queries` as a matrix with at least one row. Its values are unchecked."""
    rows = read_feature_matrix(queries, context, "queries")
    if rows.array.ndim != 2 or rows.shape[0] == 0:
        hint = " For one query, pass queries[None, :]." * (rows.array.ndim == 1)
        raise ValueError(
            f"queries has shape {tuple(rows.array.shape)}, but must be a matrix with at least one "
            f"row.{hint}"
        )
    return rows


def check_same_columns(X: Any, queries: Any) -> None:
    """Raise ValueError if `X` and `queries` are data frames whose column names do not match."""
    names, query_names = read_feature_names(X), read_feature_names(queries)
    if names and query_names and len(names) == len(query_names):
        try:
            merge_feature_names(names, query_names)
        except ValueError:
            raise ValueError(
                "X and queries have different column names, or a different order of columns. "
                "Select the same columns, or pass np.asarray(queries) to pair them by position."
            ) from None


def _check_host_matrix(X: Any, description: str, context: ExecutionContext) -> None:
    """Raise unless a SciPy or Dask matrix is real, and the call accumulates on the host."""
    if context.accumulator_backend is not HOST:
        raise ValueError(f"X is {description} but labels is {context}. Move labels to the host.")
    if X.dtype.kind not in "biuf":
        raise TypeError(f"X must hold real numbers, not {X.dtype}.")


def _check_fixed_row_order(X: Any) -> None:
    """Raise unless the Dask collection `X` is an array with the same row order in every pass."""
    if not is_instance(X, "dask.array", "Array"):
        raise TypeError(
            f"X is a Dask {type(X).__name__}, whose order of rows is not fixed. Call .persist() on "
            "the frame, and then pass .to_dask_array(lengths=True) of its columns."
        )
    if find_shuffles(X):
        raise ValueError(
            "X comes from a shuffle, merge or sort, whose rows differ in order each time that they "
            "are read. Call .persist() on the frame before making arrays of it."
        )


def check_wrapped_noise(
    points: PointBatch, labels: Any, noise_label: Any, n_clusters: int | None = None
) -> PointBatch:
    """Apply `check_noise_label` to `points`, which were read from the user's `labels`.

    Returns `points` with the ids that the check returns.
    """
    if noise_label is None:
        return points
    column, backend = LabelColumn(points.ids, points.categories), points.rows.backend
    ids = check_noise_label(labels, column, points.keep, noise_label, backend, n_clusters)
    return points._replace(ids=ids)


def find_invalid_weights(points: PointBatch) -> Array:
    """Return a boolean mask (n_samples,) of kept samples with a negative or non-finite weight."""
    weights: Array = points.weights
    return ~((weights >= 0) & (weights < math.inf)) & points.keep


def _make_shape_error(
    shape: tuple[int, ...], label_shape: tuple[int, ...], *, precomputed: bool
) -> ValueError:
    """Return the error for X of `shape` and labels of `label_shape`, with the likeliest remedy."""
    n, hint = max(label_shape, default=1), ""
    if shape == (n * (n - 1) // 2,) and shape != (n,):
        hint = " For condensed distances, as from pdist, pass metric='precomputed'."
    elif precomputed:
        hint = f" Condensed distances of {n} samples have length {n * (n - 1) // 2}."
    elif len(shape) == 1 and len(label_shape) == 2 and 1 not in label_shape:
        hint = " The features come first."
    elif len(shape) <= 1:
        hint = " For one feature, pass X[:, None]."
    elif len(label_shape) > 1 and shape[0] in label_shape:
        hint = f" For a stack of labellings, pass axis={label_shape.index(shape[0])}."
    columns = "n_samples" if precomputed else "n_features"
    return ValueError(
        f"X has shape {shape} and labels {label_shape}, but they must be (n_samples, {columns}) "
        f"and (n_samples,), with at least one of each.{hint}"
    )
