"""The exported form of a table: sorted labels, counts in the same order, and HTML."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._backends import Array
from .._core import ResolvedOptions
from .._inputs.label_encoding import decode_labels
from .._inputs.label_pairs import get_declared_ranges
from .._primitives import factorize
from .._report import render_heading, render_html_table
from .._structures import (
    CLASS_AXIS,
    CLUSTER_AXIS,
    GROUP_AXIS,
    DenseTable,
    Table,
    TableBounds,
    to_dense,
)

MAX_SHOWN_LABELS = 20


class CompactTable:
    """A table restricted to its declared or occupied rows and columns, renumbered from 0.

    `ids[CLASS_AXIS]` and `ids[CLUSTER_AXIS]` hold the original id of each row and each column.
    """

    def __init__(self, table: Table, options: ResolvedOptions) -> None:
        self.table = table
        class_range, cluster_range = get_declared_ranges(options)
        self.ids = {
            CLASS_AXIS: self._renumber_axis(CLASS_AXIS, options.n_classes, class_range),
            CLUSTER_AXIS: self._renumber_axis(CLUSTER_AXIS, options.n_clusters, cluster_range),
        }
        n_rows, n_columns = (ids.shape[0] for ids in self.ids.values())
        bounds = TableBounds(table.bounds.n_items, 0, n_rows, 0, n_columns)
        self.table = replace(self.table, bounds=bounds)

    def _renumber_axis(self, axis: int, declared_size: int | None, declared_range: Any) -> Array:
        """Drop the unused ids of `axis` from `self.table`, and return the remaining ids, sorted."""
        table, backend, xp = self.table, self.table.backend, self.table.backend.xp
        if (
            declared_size is not None
            and declared_range.size == declared_size
            and table.bounds.ranges[axis] == declared_range
        ):
            return backend.arange(0, declared_size)
        # Background or noise beside the declared labels is listed only if it has samples.
        declared_ids = backend.arange(0, 0 if table.categories[axis] else declared_size or 0)
        if isinstance(table, DenseTable):
            ids = xp.reshape(table.get_ids(axis), (-1,))
            is_used = xp.any(table.counts > 0, axis=(GROUP_AXIS, CLASS_AXIS + CLUSTER_AXIS - axis))
            index = backend.as_index(
                xp.nonzero(is_used | ((ids >= 0) & (ids < declared_ids.shape[0])))[0]
            )
            self.table = replace(table, counts=xp.take(table.counts, index, axis=axis))
            return xp.take(ids, index)
        ids, codes = factorize(xp.concat([declared_ids, table.get_ids(axis)]), backend)
        cell_codes = xp.take(codes, backend.arange(declared_ids.shape[0], codes.shape[0]))
        self.table = replace(table, **{"true" if axis == CLASS_AXIS else "pred": cell_codes})
        return ids

    def get_labels(self, axis: int) -> list[Any]:
        """Return the user's label of each row (`CLASS_AXIS`) or each column (`CLUSTER_AXIS`)."""
        return decode_labels(self.ids[axis], self.table.categories[axis], self.table.backend)

    def to_dense(self, hint: str) -> Array:
        """Return a new array of shape (*batch, n_classes, n_clusters).

        `hint` is the remedy that the MemoryError names if the array would be too large.
        """
        table = self.table
        shape = (*table.batch_shape, table.bounds.n_rows, table.bounds.n_columns)
        return table.backend.xp.reshape(to_dense(table, hint).counts, shape)

    def to_csr(self) -> Any:
        """Return the counts of an unbatched table as a SciPy CSR matrix."""
        from scipy.sparse import csr_matrix

        if self.table.batch_shape:
            raise ValueError("A sparse matrix has no batch axes. Omit axis and groups.")
        cells = self.table.to_sparse()
        row, column, count = map(cells.backend.to_numpy, (cells.true, cells.pred, cells.counts))
        return csr_matrix((count, (row, column)), shape=cells.bounds.shape[1:], copy=True)


def render_html(title: str, table: CompactTable) -> str:
    """Return a heat map of the first rows and columns, summed over items, with labels escaped."""
    cells = table.table.to_sparse()
    classes, clusters = table.get_labels(CLASS_AXIS), table.get_labels(CLUSTER_AXIS)
    row, column, count = map(cells.backend.to_numpy, (cells.true, cells.pred, cells.counts))
    shown_counts = np.zeros(
        (min(len(classes), MAX_SHOWN_LABELS), min(len(clusters), MAX_SHOWN_LABELS)), count.dtype
    )
    is_shown = (row < MAX_SHOWN_LABELS) & (column < MAX_SHOWN_LABELS)
    np.add.at(shown_counts, (row[is_shown], column[is_shown]), count[is_shown])
    max_count = shown_counts.max(initial=0) or 1

    def render_cell(value: float) -> str:
        style = f"background: rgba(49, 130, 189, {0.6 * value / max_count:.2f})"
        return f'<td style="{style}">{value:,.15g}</td>'

    rows = [
        render_heading("class \\ cluster")
        + "".join(map(render_heading, clusters[:MAX_SHOWN_LABELS]))
    ]
    rows += [
        render_heading(label) + "".join(map(render_cell, values))
        for label, values in zip(classes, shown_counts.tolist(), strict=False)
    ]
    captions = [title, "all batch items together"] if cells.batch_shape else [title]
    if max(len(classes), len(clusters)) > MAX_SHOWN_LABELS:
        captions.append(f"first {shown_counts.shape[0]} rows and {shown_counts.shape[1]} columns")
    return render_html_table(rows, "; ".join(captions))
