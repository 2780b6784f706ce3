"""The per-class or per-cluster report of a matching: precision, recall and confusions."""

from typing import Any

import numpy as np

from .._backends import HOST, Array
from .._core import divide_safely
from .._inputs.label_encoding import decode_labels, make_label_array
from .._inputs.natural_sort import argsort_naturally
from .._kernels.labels.cell_terms import compute_iou
from .._primitives import factorize
from .._report import Report
from .._structures import CLASS_AXIS, CLUSTER_AXIS, SparseTable
from .lazy_statistics import MatchOn
from .matching import find_best_cells, find_matched_cells


def build_match_report(
    cells: SparseTable, by: str, on: MatchOn, categories: list[Any] | None
) -> Report:
    """Return a report with a row for each class or each cluster, as `by` says.

    `cells` is an unbatched host table after `separate_special_labels`. `categories` gives the order
    of the rows; if it is None, they are sorted naturally.
    """
    matched_cells = find_matched_cells(cells, on, many_to_one=False)
    row_axis, partner_axis = (
        (CLASS_AXIS, CLUSTER_AXIS) if by == "class" else (CLUSTER_AXIS, CLASS_AXIS)
    )
    # A class keeps its samples that are noise, and a cluster those that are background.
    sample_counts = {
        axis: cells.counts if special_counts is None else cells.counts + special_counts
        for axis, special_counts in ((CLASS_AXIS, cells.noise), (CLUSTER_AXIS, cells.background))
    }
    (ids, row), (_, column) = (
        factorize(cells.get_ids(axis), HOST) for axis in (row_axis, partner_axis)
    )
    sizes, partner_sizes = (
        np.bincount(row, sample_counts[row_axis]),
        np.bincount(column, sample_counts[partner_axis]),
    )
    used = np.flatnonzero(sizes)
    labels = decode_labels(ids[used], cells.categories[row_axis], HOST)
    order = argsort_naturally(labels, categories)
    report_rows = used[order]

    def sum_by_row(cell_index: Array, values: Array) -> Array:
        """Return, for each report row, the sum of `values` over its cells in `cell_index`."""
        return np.bincount(row[cell_index], values[cell_index], len(ids))[report_rows]

    def get_partner_labels(cell_index: Array) -> Array:
        """Return, for each report row, the other label of its cell in `cell_index`, or None."""
        partner_labels = decode_labels(
            cells.get_ids(partner_axis)[cell_index], cells.categories[partner_axis], HOST
        )
        label_by_row = dict(zip(row[cell_index].tolist(), partner_labels, strict=True))
        return make_label_array([label_by_row.get(i) for i in report_rows.tolist()])

    unmatched_counts = sample_counts[row_axis].astype(np.float64)
    unmatched_counts[matched_cells] = 0
    confused_cells = find_best_cells(cells, unmatched_counts, row_axis)
    matched_counts = sum_by_row(matched_cells, cells.counts)
    size = {
        row_axis: sizes[report_rows],
        partner_axis: sum_by_row(matched_cells, partner_sizes[column]),
    }
    return Report(
        {
            by: make_label_array([labels[i] for i in order]),
            "size": size[row_axis].astype(cells.counts.dtype),
            "match": get_partner_labels(matched_cells),
            "precision": divide_safely(matched_counts, size[CLUSTER_AXIS], np),
            "recall": divide_safely(matched_counts, size[CLASS_AXIS], np),
            "f1": 2 * matched_counts / (size[row_axis] + size[partner_axis]),
            "iou": compute_iou(matched_counts, size[CLASS_AXIS], size[CLUSTER_AXIS], np),
            "confused_with": get_partner_labels(confused_cells),
            "confused_share": sum_by_row(confused_cells, unmatched_counts) / size[row_axis],
        }
    )
