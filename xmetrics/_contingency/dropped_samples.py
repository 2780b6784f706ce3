"""Counts of the samples that the main table omits, which instance scores need.

An unmatched detection that lies mostly on `ignore_label` is no false positive, and a true mask is
an object even if other masks cover all its samples.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, Array, Backend, ExecutionContext, get_context
from .._core import ResolvedOptions
from .._inputs.broadcasting import align_arrays
from .._inputs.conversion import get_dtype_kind, read_column
from .._inputs.label_lookup import find_label_id, mask_other_labels
from .._inputs.label_pairs import LabelPair, read_label_pair
from .._inputs.sample_filters import list_ignored_labels
from .._kernels.labels.histogram import DEVICE_BLOCK_SIZE, ENCODED_BLOCK_SIZE, compute_keep_mask
from .._kernels.labels.label_decoding import BFLOAT16
from .._kernels.labels.table_builder import build_table, measure_bounds
from .._primitives import IdRange, combine_masks, factorize, scatter_add, scatter_sum
from .._structures import (
    CLASS_AXIS,
    CLUSTER_AXIS,
    GROUP_AXIS,
    DenseTable,
    LabelBatch,
    SparseTable,
    Table,
    TableAxis,
    TableBounds,
    to_dense,
)
from .merging import merge_tables

# The void table is counted from boolean labels that are True on ignored samples.
_VOID_CLASS = IdRange(1, 1)


class DroppedSamples(NamedTuple):
    """Two optional tables that accompany the main table, and are merged over batches like it."""

    void: Table | None = None
    """The samples on `ignore_label`, by item and cluster. Its classes have no meaning."""
    masks: Table | None = None
    """Of shape (n_items, n_masks, 1); positive where that true mask has a sample."""

    def to_host(self) -> DroppedSamples:
        return DroppedSamples(*[table and table.to(HOST) for table in self])


def count_dropped_samples(
    inputs: dict[str, Any],
    label_pair: LabelPair,
    bounds: TableBounds | None,
    context: ExecutionContext,
) -> DroppedSamples:
    """Return the dropped samples of `label_pair`, which was read from `inputs`.

    Call it within `context.scope()`. `bounds` is that of the main table of `label_pair`; if it is
    None, undeclared sizes are measured.
    """
    samples, backend = label_pair.samples, context.kernel_backend
    if not samples.size:
        return DroppedSamples()
    n_items = label_pair.declared_bounds[0] if bounds is None else bounds.n_items
    void = masks = is_void = None
    if samples.ignore:
        is_void = _find_ignored_samples(samples, backend)
        void_samples = samples.replace_ids(is_void, samples.pred, (0,))
        void = _count_void(replace(label_pair, samples=void_samples), bounds, backend)
    elif label_pair.options.ignore_label is not None and samples.true.ndim == 3:
        void = _count_void(
            _read_ignored_samples(inputs, label_pair.options, context), None, backend
        )
    if samples.true.ndim == 4 and n_items is None:
        n_items = measure_bounds(samples, label_pair.declared_bounds, backend).n_items
    if samples.true.ndim == 4 and n_items:
        if is_void is not None:
            samples = replace(samples, mask=combine_masks(samples.mask, ~is_void))
        masks = _set_batch_axes(_mark_occupied_masks(samples, n_items, backend), label_pair)
        masks.categories = label_pair.categories[GROUP_AXIS], None, None
    return DroppedSamples(void, masks)


def merge_dropped_samples(batches: Sequence[DroppedSamples]) -> DroppedSamples:
    """Return the sum of `batches`, on the backend of the last."""
    merged = []
    for field_tables in zip(*batches, strict=True):
        tables = [table for table in field_tables if table]
        tables = [table.to(tables[-1].backend) for table in tables]
        merged.append(merge_tables(tables, is_grouped=True) if tables else None)
    return DroppedSamples(*merged)


def _as_boolean(masks: Array, backend: Backend) -> Array:
    """Return `masks != 0`, also for bfloat16 masks on the host."""
    if backend is HOST and masks.dtype == BFLOAT16:
        masks = masks.view(np.uint16) << 1  # without the sign bit
    return backend.xp.astype(masks, backend.xp.bool, copy=False)


def _find_ignored_samples(samples: LabelBatch, backend: Backend) -> Array:
    """Return booleans of shape (outer, inner, columns), which are True on `samples.ignore`."""
    true, xp = samples.true, backend.xp
    if true.ndim == 3:
        ids = true if backend is HOST else backend.as_index(true)
        return reduce(or_, [ids == label for label in samples.ignore or ()])
    is_void = backend.zeros(tuple(true.shape[:3]), xp.bool)
    for label in samples.ignore or ():
        if 0 <= label < true.shape[3]:
            is_void = is_void | _as_boolean(true[..., label], backend)
        if label == samples.background:
            is_void = is_void | ~xp.any(_as_boolean(true, backend), axis=-1)
    return is_void


def _read_ignored_samples(
    inputs: dict[str, Any], options: ResolvedOptions, context: ExecutionContext
) -> LabelPair:
    """Return a `LabelPair` of only the samples on `ignore_label`, read again from `inputs`.

    This is needed for labels that are not integer ids, whose encoding has dropped those samples.
    """
    backend = context.kernel_backend
    true = read_column(inputs["labels_true"], "labels_true", context)
    ignored = list_ignored_labels(options.ignore_label, true.categories)
    is_void = backend.zeros(tuple(true.values.shape), backend.xp.bool)
    for label in ignored:
        is_void = is_void | ~mask_other_labels(label, true, "ignore_label", backend)
    # An ignored sample may lack its cluster or its group.
    void_masks = {"labels_true": is_void, "labels_pred": is_void}
    for name in ("groups",) if options.cluster_axis is not None else ("labels_pred", "groups"):
        if name in inputs:
            column = read_column(inputs[name], name, context)
            if column.categories is not None or get_dtype_kind(column.values, backend) == "f":
                void_masks[name] = mask_other_labels(math.nan, column, name, backend)
    is_void = reduce(
        combine_masks, align_arrays(void_masks, options.axis, (), backend.xp)[0].values()
    )
    void_options = options.replace(n_classes=None, background_label=None, ignore_label=0)
    return read_label_pair(inputs | {"labels_true": is_void}, void_options, context)


def _count_void(label_pair: LabelPair, bounds: TableBounds | None, backend: Backend) -> Table:
    """Return the table of the ignored samples by item and cluster; see `DroppedSamples.void`.

    Error counts are discarded, since an ignored sample may have any cluster and any weight.
    """
    n_items, _, clusters = label_pair.declared_bounds
    if (
        bounds is not None
        and not backend.can_validate_eagerly
        and 0 < bounds.size <= DEVICE_BLOCK_SIZE
    ):
        # Other clusters are no detections, and known bounds need no synchronisation.
        n_items, clusters = bounds.n_items, bounds.ranges[CLUSTER_AXIS]
    table = build_table(label_pair.samples, (n_items, _VOID_CLASS, clusters), backend)
    table.error_counts = None
    table.categories = label_pair.categories[GROUP_AXIS], None, label_pair.categories[CLUSTER_AXIS]
    return _set_batch_axes(table, label_pair)


def _set_batch_axes(table: Table, label_pair: LabelPair) -> Table:
    """Set `table.batch_shape` to that of `label_pair`, or to (n_groups,), and return `table`."""
    shape = label_pair.batch_shape
    table.batch_shape = (table.bounds.n_items,) if shape is None else shape
    return table


def _mark_occupied_masks(samples: LabelBatch, n_items: int, backend: Backend) -> Table:
    """Return a dense table (n_items, n_masks, 1) that is 1 where a true mask has a kept sample.

    `samples.true` has shape (outer, inner, columns, n_masks).
    """
    xp, n_masks = backend.xp, samples.true.shape[3]
    accumulator_backend = get_context(backend).accumulator_backend
    occupancy = accumulator_backend.zeros((n_items, n_masks), accumulator_backend.xp.float32)
    block_size = 8 * ENCODED_BLOCK_SIZE if backend is HOST else DEVICE_BLOCK_SIZE
    for block in [samples] if backend.is_traced else samples.split_blocks(block_size):
        is_set = _as_boolean(block.true, backend)
        keep = compute_keep_mask(replace(block, ignore=None), backend)
        if block.groups is not None:
            items = backend.as_index(block.groups)
            keep = combine_masks(keep, (items >= 0) & (items < n_items))
            items = xp.where(keep, items, 0)
        is_set = is_set if keep is None else is_set & keep[..., None]
        if block.groups is None:
            is_set = xp.any(is_set, axis=2)
            rows = backend.arange(block.first_row, block.first_row + math.prod(is_set.shape[:2]))
            items = rows // block.rows_per_item
        increments = xp.astype(xp.reshape(is_set, (-1, n_masks)), xp.float32)
        items = xp.reshape(items, (-1,))
        if accumulator_backend is not backend:
            items, increments = backend.to_numpy(items), backend.to_numpy(increments)
        occupancy = scatter_add(occupancy, items, increments, accumulator_backend)
    bounds = TableBounds(n_items, 0, n_masks, 0, 1)
    return DenseTable(
        accumulator_backend,
        bounds,
        accumulator_backend.xp.reshape(accumulator_backend.as_index(occupancy > 0), bounds.shape),
    )


def count_mask_objects(masks: Table, background_label: Any) -> Array:
    """Return the number of true masks with a sample, other than the background, for each item."""
    masks = to_dense(masks, "Pass fewer masks.") if isinstance(masks, SparseTable) else masks
    is_object = masks.counts > 0
    if (
        background_label is not None
        and (background := find_label_id(background_label, None, "background_label")) is not None
    ):
        is_object = is_object & (masks.get_ids(CLASS_AXIS) != background)
    return masks.backend.xp.sum(masks.backend.as_float64(is_object), axis=(1, 2))


def align_void_sizes(void: Table, table: Table, columns: TableAxis) -> Array:
    """Return the float64 weight of the ignored samples of each of the `columns` of `table`."""
    backend, xp = table.backend, table.backend.xp
    void, is_dense = void.to(backend), isinstance(table, DenseTable)
    void_axes, table_axes = (
        [
            (source.bounds.ranges[axis], source.categories[axis])
            for axis in (GROUP_AXIS, CLUSTER_AXIS)
        ]
        for source in (void, table)
    )
    if is_dense and isinstance(void, DenseTable) and void_axes == table_axes:
        return xp.sum(backend.as_float64(void.counts), axis=CLASS_AXIS, keepdims=True)

    # Join the two tables on (item, cluster).
    cells = void.to_sparse()
    (void_items, has_item), (void_clusters, has_cluster) = (
        _translate_ids(cells, table, axis) for axis in (GROUP_AXIS, CLUSTER_AXIS)
    )
    weights = xp.where(has_item & has_cluster, backend.as_float64(cells.counts), 0.0)
    items, clusters = xp.broadcast_arrays(table.get_ids(GROUP_AXIS), table.get_ids(CLUSTER_AXIS))
    unique_values, codes = factorize(
        xp.concat([void_clusters, xp.reshape(clusters, (-1,))]), backend
    )
    keys = xp.concat([void_items, xp.reshape(items, (-1,))]) * unique_values.shape[0] + codes
    unique_values, codes = factorize(keys, backend)
    void_codes, table_codes = xp.take(codes, backend.arange(0, cells.size)), codes[cells.size :]
    sizes = xp.take(scatter_sum(void_codes, weights, unique_values.shape[0], backend), table_codes)
    return xp.reshape(sizes, items.shape) if is_dense else columns.max(sizes)


def _translate_ids(source: Table, target: Table, axis: int) -> tuple[Array, Array]:
    """Return the id along `axis` in `target` of each cell of `source`, and whether it exists.

    Ids are matched by label. Both results have shape (source.size,); the second is boolean.
    """
    backend, ids = source.backend, source.get_ids(axis)
    source_categories, target_categories = source.categories[axis], target.categories[axis]
    if source_categories == target_categories or not source.size:
        return ids, ids == ids
    unique_values, codes = factorize(ids, backend)
    labels = [
        source_categories[i] if source_categories else i
        for i in backend.to_numpy(unique_values).tolist()
    ]
    if target_categories is None:
        target_ids = {x: x for x in labels if type(x) is int and -(1 << 63) <= x < 1 << 63}
    else:
        target_ids = {label: i for i, label in enumerate(target_categories)}
    translated = np.array([target_ids.get(label, 0) for label in labels], np.int64)
    exists = np.array([label in target_ids for label in labels])
    take = backend.xp.take
    return take(backend.from_numpy(translated), codes), take(backend.from_numpy(exists), codes)
