"""Contingency tables from probabilities, in operations that torch and JAX can differentiate."""

import math
from dataclasses import replace

import numpy as np

from ..._backends import HOST, Array, Backend, TorchBackend
from ..._primitives import combine_masks, factorize, is_compact, scatter_sum
from ..._runtime.dispatch import kernel
from ..._structures import (
    INVALID_PRED,
    INVALID_TRUE,
    DenseTable,
    LabelBatch,
    TableBounds,
    check_dense_fits,
)
from .histogram import compute_keep_mask, record_errors, validate_block
from .table_builder import DeclaredBounds, get_fixed_bounds, measure_bounds

MIN_CELL_FRACTION = 1e-100  # of the total; the gradient of a smaller cell would overflow
MAX_UNFACTORIZED_CLASSES = 1 << 16  # up to this, a table keeps the rows of absent class ids
SPLIT_PRODUCT_THRESHOLD = 256  # samples per class or cluster
MIN_PROBABILITY = -1e-5  # negative, because finite differences around 0 produce such entries
SUM_TOLERANCE = 2e-2  # the error of a softmax computed in bfloat16, even after upcasting


@kernel("numba", seconds=lambda samples, *_: 2e-9 * samples.pred.size * (samples.true.ndim == 3))
def build_soft_table(
    samples: LabelBatch, declared_bounds: DeclaredBounds, backend: Backend
) -> DenseTable:
    """Return the float64 table that sums each sample's outer product of `true` and `pred`.

    `samples.pred` holds probabilities of shape (n_outer, n_inner, length, n_clusters).
    `samples.true` holds probabilities too, or class ids without the last axis. Invalid samples are
    skipped and recorded in the table's error counters.
    """
    xp, has_labels = backend.xp, samples.true.ndim == 3
    if (
        has_labels
        and backend.can_validate_eagerly
        and isinstance(backend, TorchBackend)
        and (table := _build_table_outside_autograd(samples, declared_bounds, backend))
    ):
        return table
    bounds = get_fixed_bounds(declared_bounds) or measure_bounds(samples, declared_bounds, backend)
    zeros = xp.broadcast_to(backend.zeros((), xp.int8), samples.pred.shape[:3])
    ids = replace(samples, true=samples.true if has_labels else zeros, pred=zeros)
    ids, error_counts = validate_block(ids, bounds, None, backend)
    keep = ids.mask
    for kind, rows in ((INVALID_TRUE, samples.true), (INVALID_PRED, samples.pred)):
        if rows.ndim == 4 and (is_invalid := _find_invalid_rows(rows, backend)) is not None:
            is_invalid = combine_masks(keep, is_invalid)
            error_counts = record_errors(
                error_counts, kind, is_invalid, ids.groups, bounds.n_items, backend
            )
            keep = combine_masks(keep, ~is_invalid)

    def zero_dropped(values: Array) -> Array:
        """Return `values` with 0 for dropped samples, which may hold NaN or out-of-range ids."""
        if keep is None:
            return values
        return xp.where(keep if values.ndim == 3 else keep[..., None], values, 0)

    pred = zero_dropped(_to_float(samples.pred, backend))
    if ids.weights is not None:
        pred = backend.as_float64(pred) * zero_dropped(ids.weights)[..., None]
    item = None if ids.groups is None else xp.broadcast_to(zero_dropped(ids.groups), zeros.shape)
    if has_labels:
        counts = _sum_by_class(
            item, zero_dropped(ids.true - bounds.first_class), pred, bounds, backend
        )
    else:
        true = zero_dropped(_to_float(samples.true, backend))
        groups = None if samples.groups is None else item
        counts = _sum_outer_products(groups, true, pred, bounds.n_items, backend)
    total = xp.sum(counts, axis=(1, 2), keepdims=True)
    n_items, n_rows, n_columns = counts.shape
    counts = xp.where(counts > MIN_CELL_FRACTION * total, counts, 0.0)
    return DenseTable(backend, TableBounds(n_items, 0, n_rows, 0, n_columns), counts, error_counts)


def _build_table_outside_autograd(
    samples: LabelBatch, declared_bounds: DeclaredBounds, backend: TorchBackend
) -> DenseTable | None:
    """Return `build_soft_table` of class ids and CPU tensors: sum in NumPy, then add the gradient.

    Autograd would copy the probabilities to float64, and their gradient back. Return None for
    weights, groups, invalid samples, sparse class ids, and other modes of differentiation.
    """
    has_only_labels = samples.weights is None and samples.groups is None
    if not (has_only_labels and samples.size and backend.uses_only_reverse_mode()):
        return None
    from .torch_soft_gradient import AttachRowGradient

    batch = samples.map(backend.to_numpy)
    bounds = get_fixed_bounds(declared_bounds) or measure_bounds(batch, declared_bounds, HOST)
    if not 0 < bounds.n_rows <= MAX_UNFACTORIZED_CLASSES:
        return None
    table = build_soft_table(batch, (bounds.n_items, *bounds.ranges[1:]), HOST)
    if table.error_counts is not None:
        return None
    row_index = HOST.as_index(batch.true).reshape(bounds.n_items, -1) - bounds.first_class
    row_index += np.arange(bounds.n_items)[:, None] * bounds.n_rows
    if (keep := compute_keep_mask(batch, HOST)) is not None:
        row_index[~keep.reshape(row_index.shape)] = bounds.n_items * bounds.n_rows
    counts = AttachRowGradient.apply(
        samples.pred,
        backend.from_numpy(table.counts.reshape(-1, bounds.n_columns)),
        backend.from_numpy(row_index.reshape(-1)),
    )
    return DenseTable(backend, table.bounds, counts.reshape(table.bounds.shape))


def _to_float(rows: Array, backend: Backend) -> Array:
    """Return the probability `rows` as float64, unless they are float32.

    float32 is upcast only for the sums over samples, which saves passes over the array.
    """
    return rows if rows.dtype == backend.xp.float32 else backend.as_float64(rows)


def _find_invalid_rows(rows: Array, backend: Backend) -> Array | None:
    """Return a boolean mask of the `rows` (last axis) that are not probability distributions.

    Return None if the backend can validate eagerly and all rows are valid.
    """
    xp, rows = backend.xp, _to_float(rows, backend)
    # np.sum is slow on short rows.
    sums = np.einsum("...i->...", rows) if backend is HOST else xp.sum(rows, axis=-1)
    sums_to_one = xp.abs(sums - 1) < SUM_TOLERANCE
    if backend.can_validate_eagerly and (
        0 in rows.shape or (xp.all(sums_to_one) & (xp.min(rows) > MIN_PROBABILITY))
    ):
        return None
    return ~(sums_to_one & (xp.min(rows, axis=-1) > MIN_PROBABILITY))


def _sum_by_class(
    item: Array | None, class_index: Array, pred: Array, bounds: TableBounds, backend: Backend
) -> Array:
    """Return the sums of `pred` by item and class: float64 of shape (n_items, n_rows, n_clusters).

    `class_index` (from 0) and `item` (None for one item) have shape `pred.shape[:-1]`. If the class
    ids are sparse, the result has rows only for those that occur.
    """
    xp, n_rows, n_columns = backend.xp, max(bounds.n_rows, 1), pred.shape[-1]
    class_index = xp.reshape(class_index, (-1,))
    if (
        n_rows > 1
        and not backend.is_traced
        and not is_compact(n_rows, max(class_index.shape[0], MAX_UNFACTORIZED_CLASSES))
    ):
        used_classes, class_index = factorize(class_index, backend)
        n_rows = used_classes.shape[0]
    check_dense_fits((bounds.n_items, n_rows, n_columns), "Score fewer items at a time.")
    index = class_index if item is None else xp.reshape(item, (-1,)) * n_rows + class_index
    pred = backend.as_float64(xp.reshape(pred, (-1, n_columns)))
    sums = scatter_sum(index, pred, bounds.n_items * n_rows, backend)
    return xp.reshape(sums, (bounds.n_items, n_rows, n_columns))


def _sum_outer_products(
    groups: Array | None, true: Array, pred: Array, n_items: int, backend: Backend
) -> Array:
    """Return `true.T @ pred` for each item, as float64 of shape (n_items, n_classes, n_clusters).

    `true` and `pred` have three sample axes and a last axis of probabilities. `groups` gives the
    item of each sample; if it is None, items are consecutive and of equal length.
    """
    xp, n_samples = backend.xp, math.prod(true.shape[:3])
    check_dense_fits((n_items, true.shape[-1], pred.shape[-1]), "Score fewer items at a time.")
    true, pred = backend.as_float64(true), backend.as_float64(pred)
    if groups is not None:
        true, pred = (xp.reshape(array, (n_samples, array.shape[-1])) for array in (true, pred))
        return _sum_outer_products_by_group(xp.reshape(groups, (-1,)), true, pred, n_items, backend)
    # torch is several times slower on one long and narrow product than on a batch of shorter ones.
    length = n_samples // max(n_items, 1)
    is_narrow = not backend.is_traced and length >= SPLIT_PRODUCT_THRESHOLD * max(
        true.shape[-1], pred.shape[-1]
    )
    n_chunks = math.gcd(length, 64) if is_narrow else 1
    true, pred = (
        xp.reshape(array, (n_items, n_chunks, length // n_chunks, array.shape[-1]))
        for array in (true, pred)
    )
    return xp.sum(backend.matmul(xp.matrix_transpose(true), pred), axis=1)


def _sum_outer_products_by_group(
    groups: Array, true: Array, pred: Array, n_groups: int, backend: Backend
) -> Array:
    """Return `true[groups == g].T @ pred[groups == g]` for each group g.

    `groups` has shape (n_samples,), `true` and `pred` are float64 with one row per sample, and the
    result has shape (n_groups, n_classes, n_clusters). Groups are split into padded chunks of equal
    length, so that one batched product covers them all and no shape depends on a value.
    """
    xp, (n_samples, n_rows), n_columns = backend.xp, true.shape, pred.shape[1]
    n_cells, n_entries = n_rows * n_columns, n_rows + n_columns
    mean_size = n_samples // max(n_groups, 1)
    # This length minimises the memory of the padding plus that of the chunks' products.
    length = min(mean_size, int((mean_size * n_cells / n_entries) ** 0.5))
    if length < 2 or n_cells <= 2 * n_entries:
        products = true[:, :, None] * pred[:, None, :]
    else:
        groups, sample_index, is_sample = _split_into_chunks(groups, n_groups, length, backend)
        true, pred = (
            xp.reshape(xp.take(array, sample_index, axis=0), (*is_sample.shape, array.shape[1]))
            for array in (true, pred)
        )
        products = backend.matmul(
            xp.matrix_transpose(xp.where(is_sample[..., None], true, 0.0)), pred
        )
    sums = scatter_sum(groups, xp.reshape(products, (groups.shape[0], n_cells)), n_groups, backend)
    return xp.reshape(sums, (n_groups, n_rows, n_columns))


def _split_into_chunks(
    groups: Array, n_groups: int, length: int, backend: Backend
) -> tuple[Array, Array, Array]:
    """Return each chunk's group, shape (n_chunks,); its sample indices, (n_chunks * length,); and
    which of those are not padding, (n_chunks, length).
    """
    xp, sizes = backend.xp, scatter_sum(groups, None, n_groups, backend)
    chunk_counts = (sizes + (length - 1)) // length
    chunk_ends = xp.cumulative_sum(chunk_counts)
    chunks = backend.arange(0, groups.shape[0] // length + n_groups)  # an upper bound
    chunk_groups = backend.as_index(xp.searchsorted(chunk_ends, chunks, side="right"))
    chunk_groups = xp.where(chunk_groups < n_groups, chunk_groups, n_groups - 1)
    first_chunk, first_sample, size = (
        xp.take(array, chunk_groups)[:, None]
        for array in (chunk_ends - chunk_counts, xp.cumulative_sum(sizes) - sizes, sizes)
    )
    offsets = (chunks[:, None] - first_chunk) * length + backend.arange(0, length)
    is_sample = offsets < size
    positions = xp.reshape(xp.where(is_sample, first_sample + offsets, 0), (-1,))
    return chunk_groups, xp.take(xp.argsort(groups), positions), is_sample
