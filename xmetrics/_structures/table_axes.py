"""Reductions over the rows or the columns of a table, with one interface for dense and sparse.

A line is one row or one column of one item. `cell_values` have the shape of the table's counts, and
`item_values` have shape (n_items,). `line_values` have shape (n_lines,) in a sparse table; in a
dense one, (n_items, n_rows, 1) for rows and (n_items, 1, n_columns) for columns.
"""

from dataclasses import dataclass

import numpy as np

from .._backends import Array, Backend
from .._primitives import factorize, is_compact, scatter_max, scatter_sum
from .count_table import CLASS_AXIS, CLUSTER_AXIS, SparseTable, Table


@dataclass(slots=True)
class DenseTableAxis:
    """The rows or the columns of a dense table of `shape` (n_items, n_rows, n_columns)."""

    backend: Backend
    shape: tuple[int, int, int]
    reduced_axis: int  # CLUSTER_AXIS if the lines are rows, CLASS_AXIS if they are columns

    def sum(self, cell_values: Array) -> Array:
        """Return the sum of `cell_values` in each line."""
        return self.backend.xp.sum(cell_values, axis=self.reduced_axis, keepdims=True)

    def max(self, cell_values: Array) -> Array:
        """Return the maximum of the non-negative float64 `cell_values` in each line."""
        return self.backend.xp.max(cell_values, axis=self.reduced_axis, keepdims=True)

    def to_cells(self, line_values: Array) -> Array:
        """Return the value of each cell's line, in a shape that broadcasts to the counts."""
        return line_values

    def broadcast_to_axis(self, item_values: Array) -> Array:
        """Return the value of each line's item, in a shape that broadcasts to the lines."""
        return item_values[:, None, None]

    def sum_by_item(self, line_values: Array) -> Array:
        """Return the sum of `line_values` in each item, with shape (n_items,)."""
        return self.backend.xp.sum(line_values, axis=(1, 2))

    sum_cells_by_item = sum_by_item

    def max_by_item(self, line_values: Array) -> Array:
        """Return the maximum of the non-negative `line_values` in each item, shape (n_items,)."""
        return self.backend.xp.max(line_values, axis=(1, 2))

    def get_lines_of_cells(self, index: Array) -> Array:
        """Return the line, numbered across all items, of each cell at the flat `index`."""
        _, n_rows, n_columns = self.shape
        row = index // n_columns
        return (
            row
            if self.reduced_axis == CLUSTER_AXIS
            else row // n_rows * n_columns + index % n_columns
        )

    def get_items_of_cells(self, index: Array) -> Array:
        """Return the item of each cell at the flat `index`."""
        return index // (self.shape[CLASS_AXIS] * self.shape[CLUSTER_AXIS])

    def list_items_on_host(self) -> Array:
        """Return the item of each line, as a NumPy array of shape (n_lines,)."""
        return np.repeat(
            np.arange(self.shape[0]), self.shape[CLASS_AXIS + CLUSTER_AXIS - self.reduced_axis]
        )


@dataclass(slots=True)
class SparseTableAxis:
    """The rows or the columns of a sparse table. Its methods match those of `DenseTableAxis`."""

    backend: Backend
    line: Array  # int64 (n_cells,): the line of each cell
    n_lines: int
    item: Array | None = None  # int64 (n_lines,): the item of each line; None for one item
    n_items: int = 1

    def sum(self, cell_values: Array) -> Array:
        return scatter_sum(self.line, cell_values, self.n_lines, self.backend)

    def max(self, cell_values: Array) -> Array:
        return scatter_max(self.line, cell_values, self.n_lines, self.backend)

    def to_cells(self, line_values: Array) -> Array:
        return self.backend.xp.take(line_values, self.line)

    def broadcast_to_axis(self, item_values: Array) -> Array:
        return item_values if self.item is None else self.backend.xp.take(item_values, self.item)

    def sum_by_item(self, line_values: Array) -> Array:
        if self.item is None:
            return self.backend.xp.sum(line_values, keepdims=True)
        return scatter_sum(self.item, line_values, self.n_items, self.backend)

    def sum_cells_by_item(self, cell_values: Array) -> Array:
        return self.sum_by_item(cell_values if self.item is None else self.sum(cell_values))

    def max_by_item(self, line_values: Array) -> Array:
        return scatter_max(self._get_line_items(), line_values, self.n_items, self.backend)

    def get_lines_of_cells(self, index: Array) -> Array:
        return self.backend.xp.take(self.line, index)

    def get_items_of_cells(self, index: Array) -> Array:
        return self.backend.xp.take(self._get_line_items(), self.get_lines_of_cells(index))

    def list_items_on_host(self) -> Array:
        return self.backend.to_numpy(self._get_line_items())

    def _get_line_items(self) -> Array:
        """Return the item of each line, as int64 of shape (n_lines,)."""
        backend = self.backend
        return backend.zeros(self.n_lines, backend.xp.int64) if self.item is None else self.item


type TableAxis = DenseTableAxis | SparseTableAxis


def get_table_axes(table: Table) -> tuple[TableAxis, TableAxis]:
    """Return the rows and the columns of `table`. Some of them may hold no samples."""
    if isinstance(table, SparseTable):
        return _make_sparse_axis(table, CLASS_AXIS), _make_sparse_axis(table, CLUSTER_AXIS)
    backend, shape = table.backend, table.bounds.shape
    return DenseTableAxis(backend, shape, CLUSTER_AXIS), DenseTableAxis(backend, shape, CLASS_AXIS)


def _make_sparse_axis(table: SparseTable, axis: int) -> SparseTableAxis:
    """Return the rows (`CLASS_AXIS`) or columns (`CLUSTER_AXIS`) of `table`, numbered from 0."""
    backend, ids, id_range = table.backend, table.get_ids(axis), table.bounds.ranges[axis]
    if id_range.size and is_compact(id_range.size, ids.shape[0]):
        line, width = ids - id_range.low if id_range.low else ids, id_range.size
    else:
        distinct, line = factorize(ids, backend)
        width = max(distinct.shape[0], 1)
    if table.item is None:
        return SparseTableAxis(backend, line, width)
    line_keys, line = factorize(table.item * width + line, backend)
    return SparseTableAxis(
        backend, line, line_keys.shape[0], line_keys // width, table.bounds.n_items
    )


def compute_marginal_sizes(counts: Array, special_counts: Array | None, axis: TableAxis) -> Array:
    """Return the number of samples in each line of `axis`, including `special_counts`.

    `counts` are float64 cell values. `special_counts` are the separated noise or background counts,
    of the same shape, or None.
    """
    return axis.sum(
        counts if special_counts is None else counts + axis.backend.as_float64(special_counts)
    )
