"""The pairing of objects with detections by IoU, on which the instance scores are based."""

from .._backends import Array
from .._core import THRESHOLD_TOLERANCE, UNIQUE_MATCH_IOU
from .._kernels.labels.cell_terms import compute_iou
from .._kernels.labels.linear_assignment import find_first_maxima, solve_assignment
from .._primitives import scatter_sum
from .._structures import Table, TableAxis, compute_marginal_sizes
from .dropped_samples import align_void_sizes
from .tie_breaking import break_ties

# Of two matches with equal IoU, the one that avoids a false positive wins by this margin.
VOID_PENALTY = 2.0**-32


class InstanceMatcher:
    """The overlaps of the objects (rows) and the detections (columns) of a table.

    Results are float64 arrays of shape (n_items,) on the table's backend, and do not depend on the
    order of the labels. A void detection has more than half of its samples on `ignore_label`.
    """

    def __init__(
        self, table: Table, rows: TableAxis, columns: TableAxis, void: Table | None
    ) -> None:
        """`table` is a result of `separate_special_labels`, and `void` a `DroppedSamples.void`."""
        self._backend, self._rows, self._columns = table.backend, rows, columns
        self._counts = counts = table.backend.as_float64(table.counts)
        self._object_sizes = compute_marginal_sizes(counts, table.noise, rows)
        self._detection_sizes = compute_marginal_sizes(counts, table.background, columns)
        self._iou = compute_iou(
            counts,
            rows.to_cells(self._object_sizes),
            columns.to_cells(self._detection_sizes),
            table.backend.xp,
        )
        self._is_void = None
        if void is not None:
            self._is_void = align_void_sizes(void, table, columns) > self._detection_sizes

    def count_detections(self) -> Array:
        """Return the number of clusters with any sample, even background, that are not void."""
        is_detection = self._detection_sizes > 0
        if self._is_void is not None:
            is_detection = is_detection & ~self._is_void
        return self._columns.sum_by_item(self._backend.as_float64(is_detection))

    def count_matches(self, threshold: float, is_strict: bool) -> tuple[Array, Array, Array]:
        """Return the number of matches, the number whose detection is not void, and their IoU sum.

        A `threshold` below `UNIQUE_MATCH_IOU` synchronises with the device.
        """
        matches, rows = self._find_matches(threshold, is_strict), self._rows
        n_matches = n_counted_matches = rows.sum_cells_by_item(matches)
        if self._is_void is not None:
            n_counted_matches = self._columns.sum_by_item(
                self._backend.xp.where(self._is_void, 0.0, self._columns.sum(matches))
            )
        return n_matches, n_counted_matches, rows.sum_cells_by_item(matches * self._iou)

    def _find_matches(self, threshold: float, is_strict: bool) -> Array:
        """Return float64 cell values that are 1 for the matches, and otherwise 0.

        The matches are one to one. They maximise their number, then their IoU sum, then the number
        whose detection is not void.
        """
        backend, xp, rows, columns = self._backend, self._backend.xp, self._rows, self._columns
        limit = threshold * (1 + THRESHOLD_TOLERANCE if is_strict else 1 - THRESHOLD_TOLERANCE)
        candidates = backend.as_float64(self._iou > limit)
        if limit >= UNIQUE_MATCH_IOU:
            return candidates
        quality = self._iou
        if self._is_void is not None:
            quality = quality - VOID_PENALTY * columns.to_cells(backend.as_float64(self._is_void))
        quality = candidates * quality
        if threshold >= UNIQUE_MATCH_IOU:
            # Only the two halves of an object or a detection compete, and neither has another
            # candidate, so no solver is needed.
            is_best = find_first_maxima(quality, rows) & find_first_maxima(quality, columns)
            return candidates * backend.as_float64(is_best)
        weights = break_ties(candidates, quality, rows, is_weighted=False)
        cells = solve_assignment(weights, rows, columns, backend)
        flat_candidates = xp.reshape(candidates, (-1,))
        matches = scatter_sum(
            cells, xp.take(flat_candidates, cells), flat_candidates.shape[0], backend
        )
        return xp.reshape(matches, candidates.shape)

    def sum_best_overlaps(self) -> tuple[Array, Array]:
        """Return the numerator and the denominator of the aggregated Jaccard index.

        Each object takes the detection of greatest IoU, and among those of greatest intersection.
        """
        xp, as_float64 = self._backend.xp, self._backend.as_float64
        rows, columns, sizes = self._rows, self._columns, self._detection_sizes
        best_counts = xp.where(self._iou == rows.to_cells(rows.max(self._iou)), self._counts, 0.0)
        intersections = rows.max(best_counts)
        choices = as_float64((best_counts > 0) & (best_counts == rows.to_cells(intersections)))
        unions = self._object_sizes + rows.max(choices * (columns.to_cells(sizes) - self._counts))

        # An object's remaining choices have equal sizes. It takes one that would otherwise count as
        # unpaired, and an equal fraction of each if there are several.
        is_exempt = columns.max(xp.where(rows.to_cells(rows.sum(choices)) == 1, choices, 0.0)) > 0
        if self._is_void is not None:
            is_exempt = is_exempt | self._is_void
        choices = xp.where(columns.to_cells(is_exempt), 0.0, choices)
        n_choices = rows.sum(choices)
        paired = columns.sum(choices / rows.to_cells(xp.where(n_choices > 0, n_choices, 1.0)))
        unpaired_sizes = xp.where(is_exempt | (paired >= 1), 0.0, (1 - paired) * sizes)
        return (
            rows.sum_by_item(intersections),
            rows.sum_by_item(unions) + columns.sum_by_item(unpaired_sizes),
        )
