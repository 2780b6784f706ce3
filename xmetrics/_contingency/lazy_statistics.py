"""Statistics that need more than a sum over cells, or that depend on an option of their score."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from .._backends import Array
from .._core import divide_safely
from .._kernels.labels.expected_mutual_info import DistinctSizes, compute_expected_entropy
from .._kernels.labels.linear_assignment import (
    solve_assignment,
    sum_assigned_values,
    sum_cell_values,
)
from .._kernels.labels.statistics import compute_cell_iou
from .._primitives import scatter_add
from .._structures import Statistics, Table, TableAxis, compute_marginal_sizes, get_table_axes
from .dropped_samples import DroppedSamples, count_mask_objects
from .instance_matching import InstanceMatcher
from .tie_breaking import break_ties

type MatchOn = Literal["counts", "iou"]


def compute_matching_weights(
    table: Table, rows: TableAxis, columns: TableAxis, on: MatchOn
) -> Array:
    """Return the float64 assignment weight of each cell, in the shape of `table.counts`.

    With `on="iou"` it is the cell's IoU. With `on="counts"` it is the count plus a small multiple
    of the IoU, which breaks ties.
    """
    iou = compute_cell_iou(table, rows, columns)
    return iou if on == "iou" else break_ties(table.counts, iou, rows, table.is_weighted)


def find_matched_f1(
    table: Table, rows: TableAxis, columns: TableAxis, *, by_class_size: bool
) -> tuple[Array, Array]:
    """Return the flat cell indices of an assignment that matches the most samples, and the F1.

    The F1 of each cell's class and cluster is float64, in the shape of `table.counts`. With
    `by_class_size`, it is multiplied by the class's fraction of the samples. Ties go to the greater
    sum of these values, so that the sum does not depend on the order of the labels.
    """
    xp, counts = table.backend.xp, table.backend.as_float64(table.counts)
    class_sizes = compute_marginal_sizes(counts, table.noise, rows)
    size_sums = rows.to_cells(class_sizes) + columns.to_cells(columns.sum(counts))
    f1 = divide_safely(2 * counts, size_sums, xp)
    if by_class_size:
        n_samples = rows.broadcast_to_axis(rows.sum_by_item(class_sizes))
        f1 = f1 * rows.to_cells(divide_safely(class_sizes, n_samples, xp))
    weights = break_ties(counts, f1, rows, table.is_weighted)
    return solve_assignment(weights, rows, columns, table.backend), f1


class LazyStatistics(Statistics):
    """The summed statistics, and methods that compute further statistics from the table.

    Each method returns one value per item, in the same form as the summed statistics.
    """

    def attach(self, table: Table, convert: Callable[[Array], Array]) -> None:
        """Set the table. `convert` gives arrays of shape (n_items,) the statistics' form."""
        self._table, self._convert = table, convert
        self._rows, self._columns = get_table_axes(table)

    def attach_instances(
        self, dropped: DroppedSamples, background_label: Any, is_ambiguous: Array | None
    ) -> None:
        """Set `n_detections` and `n_objects`, which instance scores need.

        `n_detections` is NaN for the items where the boolean array `is_ambiguous` is True.
        """
        table = self._table
        self._matcher = InstanceMatcher(table, self._rows, self._columns, dropped.void)
        self._instance_counts: dict[tuple[float, bool], tuple[Array, Array, Array, Array]] = {}
        n_detections = self._matcher.count_detections()
        if is_ambiguous is not None:
            n_detections = table.backend.xp.where(is_ambiguous, math.nan, n_detections)
        self.n_detections = self._convert(n_detections)
        self.n_objects = self.n_classes
        if dropped.masks is not None:
            masks = dropped.masks.to(table.backend)
            self.n_objects = self._convert(count_mask_objects(masks, background_label))

    def _sum_over_assignment(self, weights: Array, values: Array) -> Array:
        """Return the sum of `values` over the one-to-one assignment that maximises `weights`.

        Both have the shape of `table.counts`.
        """
        return self._convert(
            sum_assigned_values(weights, values, self._rows, self._columns, self._table.backend)
        )

    def _sum_over_cells(self, cells: Array, values: Array) -> Array:
        """Return the sum of `values`, shaped like `table.counts`, at the flat indices `cells`."""
        return self._convert(sum_cell_values(cells, values, self._rows, self._table.backend))

    def count_unmatched_samples(self) -> Array:
        """Return the number of samples outside the assignment that matches the most samples."""
        table, xp = self._table, self._table.backend.xp
        if not table.is_weighted:
            return self.n_samples - self._sum_over_assignment(table.counts, table.counts)
        # Sum the unmatched cells, since a difference of two float sums would not be exactly 0.
        cells = solve_assignment(table.counts, self._rows, self._columns, table.backend)
        flat_counts = xp.asarray(xp.reshape(table.counts, (-1,)), copy=True)
        unmatched_counts = xp.reshape(
            scatter_add(flat_counts, cells, -xp.take(flat_counts, cells), table.backend),
            table.counts.shape,
        )
        return self._convert(self._rows.sum_cells_by_item(unmatched_counts)) + self.n_singletons

    def compute_matched_overlap(self, *, by_larger_set: bool) -> Array:
        """Return the maximum, over assignments, of the sum of cell count / class size.

        With `by_larger_set`, the divisor is the larger of the class size and the cluster size.
        """
        table, xp, rows, columns = self._table, self._table.backend.xp, self._rows, self._columns
        counts = table.backend.as_float64(table.counts)
        sizes = rows.to_cells(compute_marginal_sizes(counts, table.noise, rows))
        if by_larger_set:
            sizes = xp.maximum(sizes, columns.to_cells(columns.sum(counts)))
        fractions = counts / xp.where(sizes > 0, sizes, 1.0)
        return self._sum_over_assignment(fractions, fractions)

    def compute_matched_iou(self, on: MatchOn) -> Array:
        """Return the summed IoU of the assignment that maximises `compute_matching_weights`."""
        table_and_axes = self._table, self._rows, self._columns
        return self._sum_over_assignment(
            compute_matching_weights(*table_and_axes, on), compute_cell_iou(*table_and_axes)
        )

    def sum_matched_f1(self, *, by_class_size: bool) -> Array:
        """Return the sum of the F1 over the assignment that `find_matched_f1` finds."""
        return self._sum_over_cells(
            *find_matched_f1(self._table, self._rows, self._columns, by_class_size=by_class_size)
        )

    def count_instances(
        self, threshold: float, is_strict: bool
    ) -> tuple[Array, Array, Array, Array]:
        """Return tp, fp, fn and the summed IoU. The scores of a request share the result."""
        key = threshold, is_strict
        if key not in self._instance_counts:
            n_matches, n_counted_matches, iou_sum = [
                self._convert(x) for x in self._matcher.count_matches(threshold, is_strict)
            ]
            fp, fn = self.n_detections - n_counted_matches, self.n_objects - n_matches
            self._instance_counts[key] = n_matches, fp, fn, iou_sum
        return self._instance_counts[key]

    def sum_best_overlaps(self) -> tuple[Array, Array]:
        """Return the summed intersections and unions of the aggregated Jaccard index."""
        intersection, union = [self._convert(x) for x in self._matcher.sum_best_overlaps()]
        return intersection, union + 0 * self.n_detections  # NaN for an ambiguous item

    def _get_host_marginals(self) -> list[tuple[Array, Array]]:
        """Return (sizes, item indices) of the non-empty classes, and of the non-empty clusters.

        All four are 1-D NumPy arrays. Class sizes include noise.
        """
        table, marginals = self._table, []
        for axis, noise in ((self._rows, table.noise), (self._columns, None)):
            counts = table.counts if noise is None else table.counts + noise
            sizes = table.backend.to_numpy(axis.sum(counts)).reshape(-1)
            marginals.append((sizes[sizes > 0], axis.list_items_on_host()[sizes > 0]))
        return marginals

    def _convert_host_values(self, values: Array) -> Array:
        """Return NumPy `values`, of shape (n_items,), as a float if the statistics are floats."""
        return values.item() if isinstance(self.n_samples, float) else values

    def compute_chance_overlap(self) -> Array:
        """Return the sum of min(class size, cluster size), pairing both in order of size."""
        pair_counts, sorted_sizes = np.atleast_1d(np.minimum(self.n_classes, self.n_clusters)), []
        for sizes, items in self._get_host_marginals():
            order = np.lexsort((-sizes, items))
            sizes, items = sizes[order], items[order]
            is_paired = np.arange(len(items)) - np.searchsorted(items, items) < pair_counts[items]
            sorted_sizes.append(sizes[is_paired])
        return self._convert_host_values(
            np.bincount(items[is_paired], np.minimum(*sorted_sizes), len(pair_counts)).astype(float)
        )

    def compute_expected_entropy(self) -> Array:
        """Return the mean of min(H(Y|P), H(P|Y)) over all permutations of the labels."""
        totals, singletons = np.atleast_1d(self.n_samples, self.n_singletons)
        marginals = zip(self._get_host_marginals(), (0 * singletons, singletons), strict=True)
        classes, clusters = (
            DistinctSizes(sizes, items, singleton_counts)
            for (sizes, items), singleton_counts in marginals
        )
        is_conditioned_on_clusters = np.atleast_1d(self.merge_entropy <= self.split_entropy)
        return self._convert_host_values(
            compute_expected_entropy(classes, clusters, totals, is_conditioned_on_clusters)
        )
