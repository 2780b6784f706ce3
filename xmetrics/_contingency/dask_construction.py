"""Construction of a table from Dask arrays: a table per block, merged by a tree reduction."""

import math
import sys
from typing import Any

import numpy as np

from .._backends import (
    HOST,
    HOST_CONTEXT,
    Array,
    Backend,
    get_array_backend,
    get_context,
    is_instance,
    resolve_context,
)
from .._core import ResolvedOptions, SampleOptions, SizeOptions, SpecialLabelOptions, make_options
from .._inputs.broadcasting import Shape, align_arrays, squeeze_shape
from .._inputs.conversion import is_dask, read_column, read_numbers
from .._inputs.dask_dataframe import check_shared_shuffles, convert_dask_columns
from .._inputs.label_encoding import make_label_array
from .._inputs.label_pairs import LABELLING_OPTIONS, check_batching, read_label_pair
from .._inputs.one_hot import check_not_one_hot, read_one_hot_or_logits
from .._primitives import compute_id_range
from .._runtime.dask_reduction import reduce_tasks
from .._structures import CLASS_AXIS, CLUSTER_AXIS, Table, TableBounds
from .construction import count_label_pair
from .dropped_samples import DroppedSamples, count_dropped_samples, merge_dropped_samples
from .error_counts import check_error_counts
from .merging import merge_tables

# The options that masks and logits can imply.
_IMPLIED_OPTIONS = (*SizeOptions.__annotations__, *SpecialLabelOptions.__annotations__)
# A table, the options that it implies, and its dropped samples if they were requested.
type BlockCounts = tuple[Table, ResolvedOptions, DroppedSamples | None]


def has_dask(inputs: dict[str, Any]) -> bool:
    return "dask" in sys.modules and any(map(is_dask, inputs.values()))


def count_blocks(
    inputs: dict[str, Any], options: ResolvedOptions, with_dropped: bool
) -> BlockCounts:
    """Return the host table of `inputs`, the completed options, and the dropped samples.

    `inputs` maps argument names to per-sample arrays, of which at least one is a Dask collection.
    The graph is computed immediately, on the current scheduler. The dropped samples are None unless
    `with_dropped` is set.
    """
    import dask.array as da
    from dask import delayed

    check_batching("groups" in inputs, options)
    encoded_arguments = {
        argument: option
        for argument, option, *_ in LABELLING_OPTIONS
        if getattr(options, option) is not None
    }
    arrays, shape, axes = _align_dask_inputs(inputs, encoded_arguments, options)
    batch_shape = tuple(n for i, n in enumerate(shape) if i not in axes)
    unset = dict.fromkeys(("axis", *SampleOptions.__annotations__))
    block_options = options.replace(**unset, **dict.fromkeys(encoded_arguments.values(), -1))
    if batch_shape:
        # A block holds slices of several items, so pass the item of each sample as its group.
        label_chunks = arrays["labels_pred"].chunks[: len(shape)]
        chunks = [(1,) if i in axes else sizes for i, sizes in enumerate(label_chunks)]
        items = np.arange(math.prod(batch_shape)).reshape([sum(sizes) for sizes in chunks])
        arrays["groups"] = da.broadcast_to(da.from_array(items, chunks), shape, label_chunks)
        block_options = block_options.replace(n_groups=items.size)
    arrays_with_axes = [
        (array, (*range(len(shape)), *([name] if name in encoded_arguments else [])))
        for name, array in arrays.items()
    ]
    _, unified = da.core.unify_chunks(*(x for pair in arrays_with_axes for x in pair))
    tasks = [
        delayed(_count_block)(list(arrays), block_options, with_dropped, *blocks)
        for blocks in zip(*(array.to_delayed().ravel() for array in unified), strict=True)
    ]
    table, implied, dropped = reduce_tasks(tasks, _merge_block_counts)
    for result_table in filter(None, (table, *(dropped or ()))):
        result_table.batch_shape = batch_shape or result_table.batch_shape
    if not encoded_arguments and len(squeeze_shape(shape)) > 1:
        _check_encoding(arrays.get("labels_true"), arrays["labels_pred"], axes, table)
    return table, options.merge(implied), dropped


def _align_dask_inputs(
    inputs: dict[str, Any], encoded_arguments: dict[str, str], options: ResolvedOptions
) -> tuple[dict[str, Array], Shape, list[int]]:
    """Return `inputs` as broadcast Dask arrays, their common shape and the sample axes.

    `encoded_arguments` maps each argument that holds masks or logits to the option that names its
    label axis; that axis becomes the last. `labels_true` is omitted if it is None.
    """
    import dask.array as da

    is_unlabelled = inputs["labels_true"] is None and "labels_true" not in encoded_arguments
    arrays = {}
    for name, value in convert_dask_columns(inputs).items():
        if name == "labels_true" and is_unlabelled:
            continue
        arrays[name] = _convert_to_dask(
            value, name, is_numeric=name in (*encoded_arguments, "mask", "sample_weight")
        )
        if name in encoded_arguments:
            arrays[name] = _move_encoded_axis_last(
                arrays[name],
                name,
                encoded_arguments[name],
                getattr(options, encoded_arguments[name]),
            )
    check_shared_shuffles(arrays)
    if is_unlabelled:
        pred = arrays["labels_pred"]
        arrays["labels_true"] = pred[..., 0] if encoded_arguments else pred
    arrays, shape, axes = align_arrays(arrays, options.axis, encoded_arguments, da)
    if is_unlabelled:
        del arrays["labels_true"]
    # Broadcasting and reshaping may have split the last axis again.
    return (
        arrays | {name: arrays[name].rechunk({-1: -1}) for name in encoded_arguments},
        shape,
        axes,
    )


def _convert_to_dask(value: Any, argument: str, is_numeric: bool) -> Array:
    """Return `value` as a Dask array with known chunk sizes. Host data becomes a single chunk."""
    import dask.array as da

    if is_instance(value, "dask.array", "Array"):
        return value.copy().compute_chunk_sizes() if math.isnan(value.size) else value
    if is_dask(value):
        raise TypeError(
            f"{argument} is a {type(value).__name__}. Pass a Dask array or series, or compute it."
        )
    context = get_context(get_array_backend(value))
    if not context.input_backend.is_numpy_viewable:
        raise ValueError(
            f"{argument} is {context}, but Dask arrays are counted on the host. "
            f"Move {argument} to the CPU, or compute the Dask array and move that."
        )
    if is_numeric:
        return da.from_array(read_numbers(value, argument, context), -1)
    values, categories = read_column(value, argument, context)
    return da.from_array(values if categories is None else make_label_array(categories)[values], -1)


def _move_encoded_axis_last(array: Array, argument: str, option: str, axis: int) -> Array:
    """Return masks or logits with `axis` moved to the end, where it is a single chunk."""
    import dask.array as da

    # Validate `axis` on a placeholder of the same shape.
    read_one_hot_or_logits(np.broadcast_to(0, array.shape), argument, option, axis, HOST_CONTEXT)
    array = da.moveaxis(array, axis, -1)
    if array.numblocks[-1] == 1 or array.dtype == object:
        return array
    return array.rechunk((*["auto"] * (array.ndim - 1), -1))


def _count_block(
    arguments: list[str], options: ResolvedOptions, with_dropped: bool, *blocks: Array
) -> BlockCounts:
    """Count one block of each of the named `arguments` into host tables. Runs on a worker."""
    inputs = {"labels_true": None, **dict(zip(arguments, blocks, strict=True))}
    per_sample = {name: inputs[name] for name in inputs.keys() & SampleOptions.__annotations__}
    context, dropped = resolve_context(inputs), None
    with context.scope():
        label_pair = read_label_pair(inputs, options.replace(**per_sample), context)
        label_pair.one_hot_candidates = None  # one-hot detection needs the full array
        table = count_label_pair(label_pair, context).to(HOST)
        if with_dropped:
            dropped = count_dropped_samples(inputs, label_pair, table.bounds, context).to_host()
    check_error_counts(table, label_pair.options)
    return table, make_options(label_pair.options.select(_IMPLIED_OPTIONS)), dropped


def _merge_block_counts(blocks: list[BlockCounts]) -> BlockCounts:
    tables, options, dropped = zip(*blocks, strict=True)
    table = merge_tables(tables, is_grouped=True)
    return table, options[0], dropped[0] and merge_dropped_samples(dropped)


def _check_encoding(true: Array | None, pred: Array, axes: list[int], table: Table) -> None:
    """Raise if the Dask labels `true` and `pred` look one-hot encoded or like scores.

    They are read a second time only if `table` has just the ids 0 and 1, or no pair twice.
    """
    import array_api_compat.dask.array as dask_namespace

    cells = table.to_sparse()
    if not cells.size or any(x.dtype.kind not in "biuf" for x in (true, pred) if x is not None):
        return
    id_ranges = [compute_id_range(cells.get_ids(axis), HOST) for axis in (CLASS_AXIS, CLUSTER_AXIS)]
    if cells.size == pred.size or all(
        id_range.low >= 0 and id_range.high <= 1 for id_range in id_ranges
    ):
        bounds = TableBounds.from_ranges(1, *id_ranges)
        bounds.is_measured = True
        check_not_one_hot(
            true, pred, axes, bounds, Backend(dask_namespace, can_validate_eagerly=True)
        )
