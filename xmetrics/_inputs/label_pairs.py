"""The input pipeline of label scores: two labellings and their options become a `LabelBatch`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends import (
    HOST_CONTEXT,
    Array,
    Backend,
    ExecutionContext,
    get_context,
    get_torch_backend,
    is_instance,
)
from .._core import NO_OPTIONS, ResolvedOptions, SampleOptions
from .._kernels.labels.histogram import compute_keep_mask, make_single_class_ids
from .._kernels.labels.label_decoding import decode_batch
from .._kernels.labels.table_builder import DeclaredBounds
from .._primitives import IdRange
from .._structures import LabelBatch
from .broadcasting import Shape, align_arrays, reshape_to_rows, squeeze_shape
from .conversion import LabelColumn, get_dtype_kind, is_arrow_array, read_column, unwrap_containers
from .label_lookup import find_label_id
from .one_hot import read_one_hot_or_logits
from .sample_filters import encode_batch_labels
from .sample_options import FILTER_OPTIONS, read_filter_option, read_group_column
from .sentinels import SENTINEL_OPTIONS, check_sentinels

UNLABELLED = [None]  # the class categories if labels_true is None
SINGLE_CLASS_RANGE = IdRange(0, 0)
NO_MASK_LABEL = -1  # the default label of samples that are in no one-hot mask
# For each labelling: its argument name, and its axis, size and special-label options.
LABELLING_OPTIONS = (
    ("labels_true", "class_axis", "n_classes", "background_label"),
    ("labels_pred", "cluster_axis", "n_clusters", "noise_label"),
)
_GENERAL_PATH_OPTIONS = {
    *SampleOptions.__annotations__,
    "ignore_label",
    "axis",
    "n_groups",
    "class_axis",
    "cluster_axis",
}
_SAMPLE_ARGUMENTS = "labels_true", "labels_pred", "mask", "sample_weight", "groups"
_ID_DTYPES = {np.dtype(code) for code in "?bBhHiIq"}  # uint64 may not fit an id


@dataclass(slots=True)
class LabelPair:
    """Two validated labellings, ready for counting."""

    samples: LabelBatch
    declared_bounds: DeclaredBounds  # the item count, class range and cluster range, where known
    options: ResolvedOptions  # including those that one-hot masks and logits imply
    batch_shape: Shape | None = ()  # None with groups, whose number may not be known yet
    categories: tuple[list[Any] | None, ...] = (None, None, None)  # groups, classes, clusters
    # (true, pred, sample axes) of multidimensional labels, for `check_not_one_hot`.
    one_hot_candidates: tuple[Array | None, Array, list[int]] | None = None


def read_host_vectors(
    true: Any, pred: Any, options: ResolvedOptions
) -> tuple[LabelPair, ExecutionContext] | None:
    """Return the pair and the context of two id vectors of NumPy or CPU torch; otherwise None.

    Without options other than sizes they need no scope, conversion or validation, which would take
    a third of a small call.
    """
    for name in options.to_dict():
        if name not in ("n_classes", "n_clusters"):
            return None
    context = HOST_CONTEXT
    if type(true) is np.ndarray and type(pred) is np.ndarray:
        if true.dtype not in _ID_DTYPES or pred.dtype not in _ID_DTYPES:
            return None
    elif is_instance(pred, "torch", "Tensor"):
        backend = get_torch_backend(pred.device)
        if (views := backend.view_integer_pair(true, pred)) is None:
            return None
        (true, pred), context = views, get_context(backend)
    else:
        return None
    if true.ndim != 1 or true.shape != pred.shape:
        return None
    return _make_vector_pair(true, pred, options), context


def _make_vector_pair(true: Array, pred: Array, options: ResolvedOptions) -> LabelPair:
    """Return the `LabelPair` of two id vectors of the kernel backend, of equal length."""
    bounds: DeclaredBounds = (
        (1, None, None) if options is NO_OPTIONS else (1, *get_declared_ranges(options))
    )
    return LabelPair(LabelBatch(true[None, None], pred[None, None]), bounds, options)


def collect_label_inputs(
    labels_true: Any, labels_pred: Any, options: ResolvedOptions
) -> dict[str, Any]:
    """Return both labellings and the per-sample options that are set, keyed by argument name."""
    inputs = {"labels_true": labels_true, "labels_pred": labels_pred}
    if options is not NO_OPTIONS:
        inputs |= options.select(SampleOptions.__annotations__)
    for value in inputs.values():
        if type(value) is not np.ndarray and not is_instance(value, "torch", "Tensor"):
            return unwrap_containers(inputs)
    return inputs


def read_label_pair(
    inputs: dict[str, Any], options: ResolvedOptions, context: ExecutionContext
) -> LabelPair:
    """Convert and validate the result of `collect_label_inputs` for `context.kernel_backend`."""
    pair = _read_samples(inputs, options, context)
    if (
        options.ignore_label is not None
        or options.background_label is not None
        or options.noise_label is not None
    ):
        _check_wrapped_labels(pair, inputs, context.kernel_backend)
    return pair


def _check_wrapped_labels(pair: LabelPair, inputs: dict[str, Any], backend: Backend) -> None:
    """Apply `check_sentinels` to each labelling of `pair`, and store the ids that it returns."""
    samples, options = pair.samples, pair.options

    def get_keep() -> Array | None:
        return compute_keep_mask(decode_batch(samples, backend), backend)

    for (argument, axis_option, size_option, _), field, categories in zip(
        LABELLING_OPTIONS, ("true", "pred"), pair.categories[1:], strict=True
    ):
        source = inputs[argument]
        if getattr(options, axis_option) is None and source is not None:
            column = LabelColumn(getattr(samples, field), categories)
            if categories is None and not hasattr(source, "dtype") and not is_arrow_array(source):
                source = column.values  # a list or a data frame has no dtype before conversion
            option_names, size = SENTINEL_OPTIONS[argument], getattr(options, size_option)
            ids = check_sentinels(
                source, column, options, option_names, argument, backend, get_keep, size
            )
            setattr(samples, field, ids)


def _read_samples(
    inputs: dict[str, Any], options: ResolvedOptions, context: ExecutionContext
) -> LabelPair:
    """Return the `LabelPair` of `inputs`, by a fast path if they are plain integer vectors."""
    true = _view_id_vector(inputs["labels_true"], context)
    pred = _view_id_vector(inputs["labels_pred"], context)
    # Integer vectors need no alignment or validation, which would cost more than counting.
    if pred is not None and (options is NO_OPTIONS or not options.select(_GENERAL_PATH_OPTIONS)):
        if true is not None and true.shape == pred.shape:
            return _make_vector_pair(true, pred, options)
        if inputs["labels_true"] is None:
            true = _make_placeholder_classes(pred, options, context.kernel_backend)
            samples = LabelBatch(true[None, None], pred[None, None])
            bounds = 1, SINGLE_CLASS_RANGE, get_declared_ranges(options)[1]
            return LabelPair(samples, bounds, options, categories=(None, UNLABELLED, None))
    return _read_general_samples(inputs, options, context)


def _read_general_samples(
    inputs: dict[str, Any], options: ResolvedOptions, context: ExecutionContext
) -> LabelPair:
    """Return the `LabelPair` of `inputs` of any container, shape and label type."""
    backend, is_grouped = context.kernel_backend, "groups" in inputs
    check_batching(is_grouped, options)
    arrays, input_categories, options = _read_arrays(inputs, options, context)
    encoded = [
        argument
        for argument, axis_option, _, _ in LABELLING_OPTIONS
        if getattr(options, axis_option) is not None
    ]
    aligned, shape, axes = align_arrays(arrays, options.axis, encoded, backend.xp)
    rows, rows_per_item = reshape_to_rows(aligned, shape, axes, backend)
    true, pred, mask, weights, groups = map(rows.get, _SAMPLE_ARGUMENTS)
    samples = LabelBatch(true, pred, mask, weights, groups, rows_per_item=rows_per_item)
    categories = encode_batch_labels(samples, input_categories, options, backend)
    class_range, cluster_range = get_declared_ranges(options)
    if options.class_axis is not None:
        samples.background = int(options.background_label)
    if options.cluster_axis is not None and options.noise_label is not None:
        samples.noise = int(options.noise_label)
    if inputs["labels_true"] is None:
        categories, class_range = (categories[0], UNLABELLED, categories[2]), SINGLE_CLASS_RANGE

    if is_grouped:
        batch_shape, n_items = None, len(categories[0]) if categories[0] else options.n_groups
    else:
        batch_shape = tuple([length for i, length in enumerate(shape) if i not in axes])
        n_items = math.prod(batch_shape)
    pair = LabelPair(
        samples, (n_items, class_range, cluster_range), options, batch_shape, categories
    )
    if not encoded and len(squeeze_shape(shape)) > 1:
        if categories[1] == categories[2]:
            pair.one_hot_candidates = aligned["labels_true"], aligned["labels_pred"], axes
        elif categories[1] is UNLABELLED and categories[2] is None:
            pair.one_hot_candidates = None, aligned["labels_pred"], axes
    return pair


def _view_id_vector(values: Any, context: ExecutionContext) -> Array | None:
    """Return `values` as a view on the kernel backend if it is a vector of ids; otherwise None."""
    if type(values) is np.ndarray:
        is_id_vector = values.ndim == 1 and values.dtype in _ID_DTYPES
        return values if is_id_vector and context.input_backend.is_numpy_viewable else None
    if (
        (is_instance(values, "torch", "Tensor") or is_instance(values, "cupy", "ndarray"))
        and values.ndim == 1
        and get_dtype_kind(values, context.input_backend) == "i"
    ):
        return context.view(values)
    return None


def check_batching(is_grouped: bool, options: ResolvedOptions) -> None:
    """Raise if `axis` or `n_groups` conflicts with whether `groups` was passed (`is_grouped`)."""
    if is_grouped and options.axis is not None:
        raise ValueError("groups and axis both make batches. Pass only one of them.")
    if not is_grouped and options.n_groups is not None:
        raise ValueError("n_groups is set but groups is missing. Pass a group id for each sample.")


def get_declared_ranges(options: ResolvedOptions) -> tuple[IdRange | None, IdRange | None]:
    """Return the id ranges that n_classes and n_clusters declare; None where one is not set.

    Each range is extended to include its `background_label` or `noise_label`.
    """
    ranges = []
    for _, _, size_option, label_option in LABELLING_OPTIONS:
        size = getattr(options, size_option)
        id_range = None if size is None else IdRange(0, size - 1)
        if size and id_range and getattr(options, label_option) is not None:
            special_id = find_label_id(getattr(options, label_option), None, label_option)
            if special_id is None or not -1 <= special_id <= size:
                raise ValueError(
                    f"With {size} declared labels, {label_option} must lie in [-1, {size}], not at "
                    f"{getattr(options, label_option)!r}. Raise {size_option}, or leave it out."
                )
            id_range = id_range.union(IdRange(special_id, special_id))
        ranges.append(id_range)
    return ranges[0], ranges[1]


def _read_arrays(
    inputs: dict[str, Any], options: ResolvedOptions, context: ExecutionContext
) -> tuple[dict[str, Array], dict[str, list[Any] | None], ResolvedOptions]:
    """Convert `inputs` to arrays of the kernel backend, without aligning or validating labels.

    Returns the arrays by argument name; the categories of each argument that was read as a
    `LabelColumn`; and `options` with the values that one-hot masks and logits imply.
    """
    backend = context.kernel_backend
    arrays: dict[str, Array] = {"labels_true": None}  # first, though it may be read last
    categories: dict[str, list[Any] | None] = {}
    implied: dict[str, int] = {}
    for argument, axis_option, size_option, _ in reversed(LABELLING_OPTIONS):
        if getattr(options, axis_option) is not None:
            array = read_one_hot_or_logits(
                inputs[argument], argument, axis_option, getattr(options, axis_option), context
            )
            if (size := getattr(options, size_option)) is None:
                implied[size_option] = array.shape[-1]
            elif size != array.shape[-1]:
                raise ValueError(
                    f"{argument} has {array.shape[-1]} entries along {axis_option}, but "
                    f"{size_option} is {size}. Pad that axis to the same length in every call."
                )
            arrays[argument] = array
        elif inputs[argument] is None and argument == "labels_true":
            arrays[argument] = _make_placeholder_classes(arrays["labels_pred"], options, backend)
        else:
            arrays[argument], categories[argument] = read_column(
                inputs[argument], argument, context
            )
    if options.class_axis is not None and options.background_label is None:
        implied["background_label"] = NO_MASK_LABEL
    # Floats may be logits, where a row of zeros is a tie.
    if (
        options.cluster_axis is not None
        and options.noise_label is None
        and get_dtype_kind(arrays["labels_pred"], backend) in "biu"
    ):
        implied["noise_label"] = NO_MASK_LABEL
    for name in FILTER_OPTIONS:
        if name in inputs:
            arrays[name] = read_filter_option(inputs[name], name, context)
    if "groups" in inputs:
        arrays["groups"], categories["groups"] = read_group_column(inputs["groups"], context)
    return arrays, categories, options.replace(**implied) if implied else options


def _make_placeholder_classes(pred: Array, options: ResolvedOptions, backend: Backend) -> Array:
    """Return zero class ids, one per sample of `pred`, to stand in for labels_true=None."""
    for name in ("ignore_label", "background_label"):
        if getattr(options, name) is not None:
            raise ValueError(
                f"{name} names a true label, but labels_true is None. Use mask= instead."
            )
    shape = pred.shape[:-1] if options.cluster_axis is not None else pred.shape
    return make_single_class_ids(tuple(shape), backend)
