"""Contingency tables as they are stored: dense over ranges of ids, or as the non-zero cells."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, override

import numpy as np

from .._backends import HOST, Array, Backend
from .._primitives import scatter_add, sum_by_tuple
from .._runtime.allocation import MAX_ALLOCATION_BYTES, check_allocation
from .label_batch import TableBounds

MAX_DENSE_CELLS = MAX_ALLOCATION_BYTES // 8
COMPACT_THRESHOLD = 1 << 16  # the number of cells from which `compact_table` considers a table
GROUP_AXIS, CLASS_AXIS, CLUSTER_AXIS = range(3)  # the axes of a table


@dataclass(slots=True)
class Table:
    """A batch of contingency tables, with the axes (items, classes, clusters).

    An item is one table of the batch, such as that of a group or an image. `counts` are integers,
    or float64 if the samples are weighted.
    """

    backend: Backend
    bounds: TableBounds
    counts: Array
    error_counts: Array = None  # (n_items, ERROR_KIND_COUNT); None means all 0
    batch_shape: tuple[int, ...] = ()  # the shape of a result, with one entry per item
    # For each axis, the sorted labels that its ids index; None where the ids are the labels.
    categories: tuple[list[Any] | None, ...] = (None, None, None)
    # The counts of special labels, shaped like `counts` and separated from it for scoring.
    background: Array | None = None
    noise: Array | None = None

    @property
    def size(self) -> int:
        """The number of stored counts."""
        return math.prod(self.counts.shape)

    @property
    def is_weighted(self) -> bool:
        return self.counts.dtype == self.backend.xp.float64

    def map(self, function: Callable[[Array], Array], backend: Backend) -> Self:
        """Return a copy with `function` applied to each array; its results belong to `backend`."""
        arrays = {
            name: function(getattr(self, name))
            for name in ("counts", "error_counts", "background", "noise", "item", "true", "pred")
            if getattr(self, name, None) is not None
        }
        return replace(self, backend=backend, **arrays)

    def to(self, backend: Backend) -> Self:
        """Return the table on the accumulator `backend`. It may share memory with this one."""
        if self.backend.is_same_device(backend):
            return replace(self, backend=backend)
        if self.backend.library == backend.library == "torch":
            return self.map(lambda x: x.to(backend.device), backend)
        return self.map(lambda x: backend.from_numpy(self.backend.to_numpy(x)), backend)

    @abstractmethod
    def get_ids(self, axis: int) -> Array:
        """Return the id along `axis` of each count, as integers that broadcast to `counts`."""

    @abstractmethod
    def to_sparse(self) -> SparseTable:
        """Return the non-zero cells, with int64 or float64 counts."""

    @abstractmethod
    def add_to(self, target: Array, bounds: TableBounds) -> Array:
        """Add the counts to `target`, and return it (under JAX, a new array).

        `target` is a C-ordered array of shape `bounds.shape`, and `bounds` must contain
        `self.bounds`.
        """


@dataclass(slots=True)
class DenseTable(Table):
    """A table whose `counts` have the shape `bounds.shape`."""

    @override
    def get_ids(self, axis: int) -> Array:
        id_range = self.bounds.ranges[axis]
        ids = self.backend.arange(0, id_range.size)
        ids = ids + id_range.low if id_range.low else ids
        return self.backend.xp.reshape(ids, (-1, *[1] * (CLUSTER_AXIS - axis)))

    @override
    def to_sparse(self) -> SparseTable:
        backend, xp, bounds = self.backend, self.backend.xp, self.bounds
        flat_counts = xp.reshape(self.counts, (-1,))
        index = backend.as_index(xp.nonzero(flat_counts != 0)[0])
        row = index // max(bounds.n_columns, 1)
        column = index - row * bounds.n_columns
        item = row // max(bounds.n_rows, 1) if bounds.n_items != 1 else None
        row = row if item is None else row - item * bounds.n_rows
        counts = xp.take(flat_counts, index)
        counts = counts if self.is_weighted else backend.as_index(counts)
        return SparseTable(
            backend, bounds, counts, self.error_counts, self.batch_shape, self.categories,
            item=item, true=row + bounds.first_class, pred=column + bounds.first_cluster,
        )  # fmt: skip

    @override
    def add_to(self, target: Array, bounds: TableBounds) -> Array:
        row_offset = self.bounds.first_class - bounds.first_class
        column_offset = self.bounds.first_cluster - bounds.first_cluster
        return add_in_window(target, (0, row_offset, column_offset), self.counts, self.backend)


@dataclass(slots=True)
class SparseTable(Table):
    """A table in coordinate format: `counts` and the int64 ids have shape (n_cells,)."""

    item: Array | None = None  # None if there is one item
    true: Array = None
    pred: Array = None

    @override
    def get_ids(self, axis: int) -> Array:
        ids = (self.item, self.true, self.pred)[axis]
        return self.backend.xp.zeros_like(self.true) if ids is None else ids

    @override
    def to_sparse(self) -> SparseTable:
        return self

    @override
    def add_to(self, target: Array, bounds: TableBounds) -> Array:
        xp, index = self.backend.xp, bounds.compute_cell_index(self.item, self.true, self.pred)
        flat_counts = scatter_add(xp.reshape(target, (-1,)), index, self.counts, self.backend)
        return xp.reshape(flat_counts, bounds.shape)


def add_in_window(target: Array, offsets: Sequence[int], values: Array, backend: Backend) -> Array:
    """Add `values` to the block of `target` that starts at the index `offsets`.

    Returns `target`, updated in place; under JAX, a new array.
    """
    window = tuple(
        slice(start, start + size) for start, size in zip(offsets, values.shape, strict=True)
    )
    values = backend.xp.astype(values, target.dtype, copy=False)
    if backend.library == "jax":
        return target.at[window].add(values)
    target[window] += values
    return target


def add_table_inplace(batch: Table, table: DenseTable) -> None:
    """Add the error counts and the counts of `batch` to `table`, whose bounds must contain it.

    Error counts come first, so that an interruption cannot leave counts without their errors.
    """
    if batch.error_counts is not None:
        table.error_counts += batch.error_counts
    batch.add_to(table.counts, table.bounds)


def make_empty_table(batch_shape: tuple[int, ...], backend: Backend) -> SparseTable:
    """Return a table of `prod(batch_shape)` items without classes, clusters or cells."""
    empty = backend.zeros(0, backend.xp.int64)
    bounds = TableBounds(math.prod(batch_shape), 0, 0, 0, 0)
    item = empty if bounds.n_items != 1 else None
    return SparseTable(
        backend, bounds, empty, batch_shape=batch_shape, item=item, true=empty, pred=empty
    )


def sum_cells(tables: Sequence[SparseTable], bounds: TableBounds) -> SparseTable:
    """Return the sum of `tables`, which lie within `bounds`, with each cell listed once.

    Cells may repeat within and across `tables`. A single table may have `counts` of None, meaning
    ones.
    """
    backend, xp = tables[0].backend, tables[0].backend.xp
    axes = range(CLASS_AXIS if bounds.n_items == 1 else GROUP_AXIS, CLUSTER_AXIS + 1)
    ids, counts = [tables[0].get_ids(axis) for axis in axes], tables[0].counts
    if len(tables) > 1:
        ids = [xp.concat([table.get_ids(axis) for table in tables]) for axis in axes]
        dtype = xp.float64 if any(table.is_weighted for table in tables) else xp.int64
        counts = xp.concat([xp.astype(table.counts, dtype, copy=False) for table in tables])
    if ids[0].shape[0]:
        ids, counts = sum_by_tuple(ids, bounds.ranges[axes.start :], counts, backend)
    counts = backend.zeros(0, xp.int64) if counts is None else counts
    item = ids[0] if len(ids) == 3 else None
    return SparseTable(backend, bounds, counts, item=item, true=ids[-2], pred=ids[-1])


def to_dense(table: Table, hint: str) -> DenseTable:
    """Return `table` in a new C-ordered array of int64 or float64 counts.

    Raises a MemoryError that ends with the remedy `hint` if that array would be too large.
    """
    backend, bounds = table.backend, table.bounds
    check_dense_fits((*table.batch_shape, bounds.n_rows, bounds.n_columns), hint)
    dtype = backend.xp.float64 if table.is_weighted else backend.xp.int64
    counts = table.add_to(backend.zeros(bounds.shape, dtype), bounds)
    return DenseTable(
        backend, bounds, counts, table.error_counts, table.batch_shape, table.categories
    )


def get_max_dense_cells(n_samples: int, backend: Backend) -> int:
    """Return the largest number of cells for which a dense table of `n_samples` is preferred."""
    # A device zeroes and reads millions of cells in less time than the synchronisation of a sort.
    min_limit = 1 << 14 if backend.can_validate_eagerly else 1 << 22
    return min_limit if 4 * n_samples < min_limit else min(4 * n_samples, MAX_DENSE_CELLS)


def should_use_dense_table(bounds: TableBounds, n_samples: int, backend: Backend) -> bool:
    return 0 < bounds.size <= get_max_dense_cells(n_samples, backend)


def check_dense_fits(shape: tuple[int, ...], hint: str) -> None:
    """Raise a MemoryError that ends with `hint` if a dense table of `shape` is too large."""
    if math.prod(shape) > MAX_DENSE_CELLS:  # tested first, so that small calls format no message
        subject = f"A dense table of {' x '.join(f'{size:,}' for size in shape)} counts"
        check_allocation(8 * math.prod(shape), subject, hint)


def compact_table(table: Table) -> Table:
    """Return `table` as sparse if it is large, dense, on the host and under 1/8 non-zero.

    Otherwise return it unchanged. Its `background` and `noise` must not have been separated yet.
    """
    if table.backend is HOST and isinstance(table, DenseTable) and table.size >= COMPACT_THRESHOLD:
        return table.to_sparse() if 8 * np.count_nonzero(table.counts) < table.size else table
    return table
