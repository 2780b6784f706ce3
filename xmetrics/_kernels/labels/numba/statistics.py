"""numba implementation of `compute_statistics` for dense tables, compiled from `cell_terms`.

The helpers work on one batch item: `counts` has shape (n_rows, n_columns), and `class_sizes` and
`cluster_sizes` are its float64 row and column sums.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from ...._backends import Array, Backend
from ...._core import BCUBED, BEST_IOU, ENTROPIES, PAIRS, PURITIES, USAGE
from ...._primitives import scalar_namespace as scalars
from ...._runtime.numba_jit import jit, jit_sums
from ...._structures import STATISTIC_NAMES, DenseTable, Table
from ..cell_terms import (
    compute_fraction_outside,
    compute_iou,
    compute_self_information,
    count_others_inside,
    count_others_outside,
    is_dependent,
)
from ..count_frequencies import FREQUENCY_THRESHOLD, get_histogram_depth
from ..statistics import MAX_EXACT_SQUARE_ROOT, derive_pair_counts

for _function in (
    scalars.where, get_histogram_depth, compute_fraction_outside, compute_iou,
    compute_self_information, count_others_inside, count_others_outside, is_dependent,
    derive_pair_counts,
):  # fmt: skip
    register_jitable(fastmath=False, error_model="numpy")(_function)

# Row indices of the result, in the order of STATISTIC_NAMES.
(
    N_SAMPLES, N_CLASSES, N_CLUSTERS, _,
    CLASS_ENTROPY, CLUSTER_ENTROPY, SPLIT_ENTROPY, MERGE_ENTROPY, DEPENDENCE,
    SHARED_PAIRS, SPLIT_PAIRS, MERGED_PAIRS, CROSS_CLASS_PAIRS, CROSS_CLUSTER_PAIRS,
    RECALL_ERROR_SUM, PRECISION_ERROR_SUM, NON_MAJORITY_BY_CLASS, NON_MAJORITY_BY_CLUSTER,
    BEST_IOU_SUM, USAGE_ENTROPY, LARGEST_CLUSTER, N_CLUSTERED,
) = range(len(STATISTIC_NAMES))  # fmt: skip


@jit_sums
def _sum_marginals(counts: Array, class_sizes: Array, cluster_sizes: Array) -> float:
    """Write the row sums of `counts` to `class_sizes`, and its column sums to `cluster_sizes`.

    Return the sum of the squared counts.
    """
    cluster_sizes[:] = 0
    squares = 0.0
    for i in range(counts.shape[0]):
        size = 0.0
        for j in range(counts.shape[1]):
            count = np.float64(counts[i, j])
            size += count
            squares += count * count
            cluster_sizes[j] += count
        class_sizes[i] = size
    return squares


@jit
def _summarize_marginal(sizes: Array, with_entropy: bool) -> tuple[float, float, float, float]:
    """Return (sample count, non-empty groups, entropy, ordered pairs across groups).

    `sizes` holds the class sizes or the cluster sizes. The entropy is 0 unless `with_entropy`.
    """
    total, n_occupied, information, cross_pairs = sizes.sum(), 0.0, 0.0, 0.0
    for size in sizes:
        if size > 0:
            n_occupied += 1
            cross_pairs += size * count_others_outside(size, total, scalars)
            information += (
                size * compute_self_information(size, total, scalars) if with_entropy else 0.0
            )
    return total, n_occupied, information / total if total else 0.0, cross_pairs


@jit_sums
def _count_sample_pairs(
    counts: Array, class_sizes: Array, cluster_sizes: Array
) -> tuple[float, float, float]:
    """Count the ordered sample pairs that share (both labels, class only, cluster only)."""
    shared = split = merged = 0.0
    for i in range(counts.shape[0]):
        for j in range(counts.shape[1]):
            size = np.float64(counts[i, j])
            shared += size * count_others_inside(size, 0.0, scalars)
            split += size * count_others_outside(size, class_sizes[i], scalars)
            merged += size * count_others_outside(size, cluster_sizes[j], scalars)
    return shared, split, merged


@jit
def _sum_merged_information(histogram: Array, sizes: Array) -> float:
    """Return the sum over samples of ln(line size / cell count), for the cells in `histogram`.

    `histogram[count, line]` is the number of cells with that count in a row or column, and
    `sizes[line]` is the size of that row or column.
    """
    information = 0.0
    for count in range(1, len(histogram)):
        for line in range(len(sizes)):
            if histogram[count, line]:
                sample_count = np.float64(histogram[count, line]) * count
                information += sample_count * compute_self_information(
                    np.float64(count), sizes[line], scalars
                )
    return information


@jit
def _sum_conditional_information(
    counts: Array, class_sizes: Array, cluster_sizes: Array, depth: int
) -> tuple[float, float]:
    """Return n_samples * H(cluster | class) and n_samples * H(class | cluster), in nats.

    Equal counts below `depth` in a row or column share one logarithm.
    """
    n_rows, n_columns = counts.shape
    by_row, by_column = np.zeros((depth, n_rows), np.int32), np.zeros((depth, n_columns), np.int32)
    split = merge = 0.0
    for i in range(n_rows):
        for j in range(n_columns):
            size = counts[i, j]
            if size < depth:
                by_row[np.uint64(size), i] += 1
                by_column[np.uint64(size), j] += 1
            elif size > 0:
                split += size * compute_self_information(np.float64(size), class_sizes[i], scalars)
                merge += size * compute_self_information(
                    np.float64(size), cluster_sizes[j], scalars
                )
    return (
        split + _sum_merged_information(by_row, class_sizes),
        merge + _sum_merged_information(by_column, cluster_sizes),
    )


@jit
def _has_dependent_cell(
    counts: Array, class_sizes: Array, cluster_sizes: Array, total: float
) -> bool:
    for i in range(counts.shape[0]):
        for j in range(counts.shape[1]):
            if is_dependent(
                np.float64(counts[i, j]), class_sizes[i], cluster_sizes[j], total, scalars
            ):
                return True
    return False


@jit  # not jit_sums: reassociated, these products overflow or underflow with extreme weights
def _sum_bcubed_errors(
    counts: Array, class_sizes: Array, cluster_sizes: Array
) -> tuple[float, float]:
    """Return the sums over samples of 1 - BCubed recall and of 1 - BCubed precision."""
    recall_error = precision_error = 0.0
    for i in range(counts.shape[0]):
        for j in range(counts.shape[1]):
            size = np.float64(counts[i, j])
            recall_error += size * compute_fraction_outside(size, class_sizes[i], scalars)
            precision_error += size * compute_fraction_outside(size, cluster_sizes[j], scalars)
    return recall_error, precision_error


@jit
def _count_non_majority(
    counts: Array, class_sizes: Array, cluster_sizes: Array
) -> tuple[float, float]:
    """Count the samples outside the largest cell of (their class, their cluster)."""
    in_classes, largest_in_cluster = 0.0, np.zeros(counts.shape[1], counts.dtype)
    for i in range(counts.shape[0]):
        largest = counts[i, 0]
        for j in range(counts.shape[1]):
            largest = max(largest, counts[i, j])
            largest_in_cluster[j] = max(largest_in_cluster[j], counts[i, j])
        in_classes += class_sizes[i] - largest
    in_clusters = 0.0
    for j in range(counts.shape[1]):
        in_clusters += cluster_sizes[j] - largest_in_cluster[j]
    return in_classes, in_clusters


@jit
def _sum_best_iou(counts: Array, class_sizes: Array, cluster_sizes: Array) -> float:
    """Return the sum over classes of the maximum IoU with any cluster."""
    total = 0.0
    for i in range(counts.shape[0]):
        best = 0.0
        for j in range(counts.shape[1]):
            best = max(
                best,
                compute_iou(np.float64(counts[i, j]), class_sizes[i], cluster_sizes[j], scalars),
            )
        total += best
    return total


@jit
def _fill_statistics(tables: Array, required_statistics: int, statistics: Array) -> None:
    """Write the required statistics of `tables`, of shape (n_items, n_rows, n_columns).

    `statistics` is zeroed float64 of shape (len(STATISTIC_NAMES), n_items).
    """
    n_items, n_rows, n_columns = tables.shape
    marginals = np.empty(n_rows + n_columns)
    class_sizes, cluster_sizes = marginals[:n_rows], marginals[n_rows:]
    has_integer_counts = tables.dtype.type(0.5) == 0
    for item in range(n_items):
        counts, out = tables[item], statistics[:, item]
        cell_squares = _sum_marginals(counts, class_sizes, cluster_sizes)
        with_entropy = required_statistics & (ENTROPIES | USAGE) != 0
        total, out[N_CLASSES], class_entropy, class_pairs = _summarize_marginal(
            class_sizes, with_entropy
        )
        n_clustered, out[N_CLUSTERS], cluster_entropy, cluster_pairs = _summarize_marginal(
            cluster_sizes, with_entropy
        )
        out[N_SAMPLES] = total
        if required_statistics & ENTROPIES and total > 0:
            depth = 0
            if has_integer_counts and counts.size >= FREQUENCY_THRESHOLD:
                depth = get_histogram_depth(int(total), counts.size, max(n_rows, n_columns))
            split, merge = _sum_conditional_information(counts, class_sizes, cluster_sizes, depth)
            out[CLASS_ENTROPY], out[CLUSTER_ENTROPY] = class_entropy, cluster_entropy
            out[SPLIT_ENTROPY], out[MERGE_ENTROPY] = split / total, merge / total
            out[DEPENDENCE] = _has_dependent_cell(counts, class_sizes, cluster_sizes, total)
        if required_statistics & PAIRS:
            if has_integer_counts and total <= MAX_EXACT_SQUARE_ROOT:
                pairs = derive_pair_counts(
                    total, cell_squares, total * total - class_pairs, total * total - cluster_pairs
                )[:3]
            else:
                pairs = _count_sample_pairs(counts, class_sizes, cluster_sizes)
            out[SHARED_PAIRS], out[SPLIT_PAIRS], out[MERGED_PAIRS] = pairs
            out[CROSS_CLASS_PAIRS], out[CROSS_CLUSTER_PAIRS] = class_pairs, cluster_pairs
        if required_statistics & BCUBED:
            out[RECALL_ERROR_SUM], out[PRECISION_ERROR_SUM] = _sum_bcubed_errors(
                counts, class_sizes, cluster_sizes
            )
        if required_statistics & PURITIES:
            out[NON_MAJORITY_BY_CLASS], out[NON_MAJORITY_BY_CLUSTER] = _count_non_majority(
                counts, class_sizes, cluster_sizes
            )
        if required_statistics & BEST_IOU:
            out[BEST_IOU_SUM] = _sum_best_iou(counts, class_sizes, cluster_sizes)
        if required_statistics & USAGE:
            out[USAGE_ENTROPY], out[N_CLUSTERED] = cluster_entropy, n_clustered
            out[LARGEST_CLUSTER] = cluster_sizes.max()


def compute_statistics(table: Table, required_statistics: int, backend: Backend) -> Any:
    with_background = table.background is not None and required_statistics & BEST_IOU
    if type(table) is not DenseTable or table.noise is not None or with_background:
        return NotImplemented
    statistics = np.zeros((len(STATISTIC_NAMES), table.bounds.n_items))
    _fill_statistics(table.counts, required_statistics, statistics)
    return statistics
