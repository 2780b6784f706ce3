"""Sums over the cells of a table, which become the fields of `Statistics`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._core import BCUBED, BEST_IOU, ENTROPIES, PAIRS, PURITIES, USAGE
from ..._runtime.dispatch import kernel
from ..._structures import (
    STATISTIC_NAMES,
    DenseTable,
    SparseTableAxis,
    Table,
    TableAxis,
    compute_marginal_sizes,
    get_table_axes,
)
from . import import_custom_ops
from .cell_terms import (
    compute_fraction_outside,
    compute_iou,
    compute_self_information,
    count_others_inside,
    count_others_outside,
    is_dependent,
)
from .count_frequencies import FREQUENCY_THRESHOLD, count_cell_frequencies

MAX_EXACT_SQUARE_ROOT = 94_906_265  # float64 holds the square of every integer up to this
CELL_TERM_STATISTICS = ENTROPIES | BCUBED | PURITIES | BEST_IOU | USAGE  # these need more than sums
FIRST_PAIR_ROW = STATISTIC_NAMES.index("shared_pairs")


class _Marginal:
    """The classes or the clusters of a table, with their sizes and their cells.

    A line is one row or column. A `term` is a function from `cell_terms`. The methods return arrays
    of shape (n_items,).
    """

    def __init__(self, table: Table, axis: TableAxis, noise: Array | None, dtype: Any) -> None:
        """`noise` is the number of noise singletons in each line, or None.

        An entry of `counts` may represent several equal cells; `cell_weights` is their sum.
        """
        xp = self.xp = table.backend.xp
        if _should_merge_equal_cells(table) and isinstance(axis, SparseTableAxis):
            line, *frequencies = count_cell_frequencies(
                table.counts, axis.line, axis.n_lines, table.backend
            )
            axis = SparseTableAxis(HOST, line, axis.n_lines, axis.item, axis.n_items)
            self.counts, self.cell_weights = (
                array.astype(dtype, copy=False) for array in frequencies
            )
        else:
            self.counts = self.cell_weights = xp.astype(table.counts, dtype, copy=False)
        self.axis, self.noise = axis, noise
        self.sizes = (
            axis.sum(self.cell_weights) if noise is None else axis.sum(self.cell_weights) + noise
        )
        self.line_size_by_cell = axis.to_cells(self.sizes)
        # Summed per marginal, so that with fractional weights a single line equals it exactly.
        self.total = axis.sum_by_item(self.sizes)

    def _sum_singletons(
        self, term: Callable[..., Array], total: Array, n_singletons: Array
    ) -> Array:
        """Return the sum of `term` over `n_singletons` subsets of size 1 within `total` samples."""
        return n_singletons * term(self.xp.astype(total > 0, total.dtype), total, self.xp)

    def sum_within_lines(self, term: Callable[..., Array]) -> Array:
        """Return the sum over samples of `term(cell count, line size)`."""
        sums = self.axis.sum_cells_by_item(
            self.cell_weights * term(self.counts, self.line_size_by_cell, self.xp)
        )
        if self.noise is None:
            return sums
        return sums + self.axis.sum_by_item(self._sum_singletons(term, self.sizes, self.noise))

    def sum_across_lines(
        self, term: Callable[..., Array], n_singletons: Array | None = None
    ) -> Array:
        """Return the sum over samples of `term(line size, sample count)`.

        `n_singletons`, of shape (n_items,), counts additional lines of one sample.
        """
        total = self.total if n_singletons is None else self.total + n_singletons
        sums = self.axis.sum_by_item(
            self.sizes * term(self.sizes, self.axis.broadcast_to_axis(total), self.xp)
        )
        return (
            sums if n_singletons is None else sums + self._sum_singletons(term, total, n_singletons)
        )

    def count_occupied(self) -> Array:
        """Return the number of non-empty lines."""
        return self.axis.sum_by_item(self.xp.astype(self.sizes > 0, self.sizes.dtype))

    def count_non_majority(self) -> Array:
        """Return the number of samples outside the largest cell of their line."""
        return self.axis.sum_by_item(self.sizes - self.axis.max(self.counts))


def _should_merge_equal_cells(table: Table) -> bool:
    """Return whether `count_cell_frequencies` supports `table` and is worth its cost."""
    has_host_integers = table.backend is HOST and not table.is_weighted and table.noise is None
    return has_host_integers and table.size >= FREQUENCY_THRESHOLD


def compute_cell_iou(table: Table, rows: TableAxis, columns: TableAxis) -> Array:
    """Return the IoU of each cell's class and cluster, as float64 shaped like `table.counts`.

    The unions include noise and background samples.
    """
    counts = table.backend.as_float64(table.counts)
    class_sizes = rows.to_cells(compute_marginal_sizes(counts, table.noise, rows))
    cluster_sizes = columns.to_cells(compute_marginal_sizes(counts, table.background, columns))
    return compute_iou(counts, class_sizes, cluster_sizes, table.backend.xp)


@kernel(
    "numba",
    "triton",
    import_custom_ops=import_custom_ops,
    seconds=lambda table, *_: 3e-5 + 4e-9 * table.size,
)
def compute_statistics(table: Table, required_statistics: int, backend: Backend) -> Array:
    """Return float64 of shape (len(STATISTIC_NAMES), n_items).

    `required_statistics` holds `LabelStatistics` flags. The rows of other statistics are 0.
    """
    if (
        backend is HOST
        and not required_statistics & CELL_TERM_STATISTICS
        and (statistics := _sum_statistics_from_squares(table, required_statistics)) is not None
    ):
        return statistics
    return sum_statistics(table, required_statistics, backend.xp.float64)


def derive_pair_counts(
    total: Array, cell_squares: Array, class_squares: Array, cluster_squares: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """Return the five PAIRS statistics, in order, from the sums of squared counts and sizes.

    The differences are exact for integer counts whose `total` is at most `MAX_EXACT_SQUARE_ROOT`.
    """
    return (
        cell_squares - total,
        class_squares - cell_squares,
        cluster_squares - cell_squares,
        total * total - class_squares,
        total * total - cluster_squares,
    )


def _sum_statistics_from_squares(table: Table, required_statistics: int) -> Array | None:
    """Return `compute_statistics` of a NumPy table, with no temporary of the table's size.

    It supports PAIRS. Return None unless the table is dense, with integer counts and no noise, and
    `derive_pair_counts` is exact.
    """
    if type(table) is not DenseTable or table.is_weighted or table.noise is not None:
        return None
    counts = table.counts
    # Sums in the dtype of the counts vectorise. An int32 table has fewer than 2**31 samples.
    class_sizes = np.add.reduce(counts, 2, counts.dtype).astype(np.float64)
    cluster_sizes = np.add.reduce(counts, 1, counts.dtype).astype(np.float64)
    statistics = np.zeros((len(STATISTIC_NAMES), len(counts)))
    total = np.add.reduce(class_sizes, 1)
    statistics[:3] = total, np.add.reduce(class_sizes > 0, 1), np.add.reduce(cluster_sizes > 0, 1)
    if required_statistics & PAIRS:
        if total.max(initial=0) > MAX_EXACT_SQUARE_ROOT:
            return None
        dtype = counts.dtype if class_sizes.max(initial=0) ** 2 < 2**31 else np.int64
        row_squares = np.einsum("ijk,ijk->ij", counts, counts, dtype=dtype)
        statistics[FIRST_PAIR_ROW : FIRST_PAIR_ROW + 5] = derive_pair_counts(
            total,
            np.add.reduce(row_squares, 1, np.float64),
            np.vecdot(class_sizes, class_sizes),
            np.vecdot(cluster_sizes, cluster_sizes),
        )
    return statistics


def sum_statistics(table: Table, required_statistics: int, dtype: Any) -> Array:
    """Return the result of `compute_statistics` in `dtype`, using only portable operations.

    `dtype` is float64, or may be int64 if only PAIRS is required.
    """
    backend, xp = table.backend, table.backend.xp
    if (
        _should_merge_equal_cells(table)
        and required_statistics & ENTROPIES
        and table.background is None
    ):
        table = table.to_sparse()
    rows, columns = get_table_axes(table)
    noise = None if table.noise is None else rows.sum(xp.astype(table.noise, dtype))
    singletons = None if noise is None else rows.sum_by_item(noise)
    classes, clusters = _Marginal(table, rows, noise, dtype), _Marginal(table, columns, None, dtype)
    zeros = backend.zeros(table.bounds.n_items, dtype)
    statistics = {
        "n_samples": classes.total,
        "n_classes": classes.count_occupied(),
        "n_clusters": clusters.count_occupied(),
        "n_singletons": zeros if singletons is None else singletons,
    }
    if required_statistics & ENTROPIES:
        total = xp.where(classes.total == 0, 1.0, classes.total)
        statistics.update(
            class_entropy=classes.sum_across_lines(compute_self_information) / total,
            cluster_entropy=clusters.sum_across_lines(compute_self_information, singletons) / total,
            split_entropy=classes.sum_within_lines(compute_self_information) / total,
            merge_entropy=clusters.sum_within_lines(compute_self_information) / total,
        )
        # A clearly positive mutual information proves dependence without reading the cells.
        is_clearly_dependent = statistics["class_entropy"] - statistics["merge_entropy"] > 1e-9
        statistics["dependence"] = xp.astype(is_clearly_dependent, dtype)
        if not (backend.can_validate_eagerly and xp.all(is_clearly_dependent)):
            statistics["dependence"] += _count_dependent_cells(
                table, rows, columns, classes, clusters
            )
    if required_statistics & PAIRS:
        statistics.update(
            shared_pairs=classes.sum_within_lines(count_others_inside),
            split_pairs=classes.sum_within_lines(count_others_outside),
            merged_pairs=clusters.sum_within_lines(count_others_outside),
            cross_class_pairs=classes.sum_across_lines(count_others_outside),
            cross_cluster_pairs=clusters.sum_across_lines(count_others_outside, singletons),
        )
    if required_statistics & BCUBED:
        statistics.update(
            recall_error_sum=classes.sum_within_lines(compute_fraction_outside),
            precision_error_sum=clusters.sum_within_lines(compute_fraction_outside),
        )
    if required_statistics & PURITIES:
        statistics.update(
            non_majority_count_by_class=classes.count_non_majority(),
            non_majority_count_by_cluster=clusters.count_non_majority()
            + statistics["n_singletons"],
        )
    if required_statistics & BEST_IOU:
        statistics["best_iou"] = rows.sum_by_item(rows.max(compute_cell_iou(table, rows, columns)))
    if required_statistics & USAGE:
        total = xp.where(clusters.total == 0, 1.0, clusters.total)
        statistics.update(
            usage_entropy=clusters.sum_across_lines(compute_self_information) / total,
            largest_cluster=columns.max_by_item(clusters.sizes),
            n_clustered=clusters.total,
        )
    flat_statistics = xp.concat([statistics.get(name, zeros) for name in STATISTIC_NAMES])
    return xp.reshape(flat_statistics, (len(STATISTIC_NAMES), table.bounds.n_items))


def _count_dependent_cells(
    table: Table, rows: TableAxis, columns: TableAxis, classes: _Marginal, clusters: _Marginal
) -> Array:
    """Return the number of cells that differ from independence, as float64 of shape (n_items,)."""
    backend, xp = table.backend, table.backend.xp
    marginal_sizes = rows.to_cells(classes.sizes), columns.to_cells(clusters.sizes)
    total = rows.to_cells(
        xp.broadcast_to(rows.broadcast_to_axis(classes.total), classes.sizes.shape)
    )
    dependent_cells = is_dependent(backend.as_float64(table.counts), *marginal_sizes, total, xp)
    return rows.sum_cells_by_item(backend.as_float64(dependent_cells))
