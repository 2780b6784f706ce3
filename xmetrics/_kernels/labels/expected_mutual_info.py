"""The expected conditional entropy of random labellings with given class and cluster sizes."""

from collections.abc import Iterator

import numpy as np

from ..._backends import HOST, Array
from ..._primitives import IdRange, compute_id_range, make_slices, sum_by_tuple
from ..._runtime.thread_pool import map_ordered
from .cell_terms import compute_self_information

TAIL_EXPONENT = 32.0  # a window omits a probability below exp(-TAIL_EXPONENT) on each side
PAIRS_PER_BLOCK = 1 << 19
TERMS_PER_BLOCK = 1 << 15  # temporaries stay in cache


class DistinctSizes:
    """The distinct class (or cluster) sizes of each batch item, ordered by item.

    `size` and `multiplicity` are float64 of shape (n_distinct,). Item i owns the
    `count_per_item[i]` entries from `item_start[i]`.
    """

    def __init__(self, sizes: Array, items: Array, n_singletons: Array) -> None:
        """`sizes` and `items`, of shape (n_groups,), give the size and item of each group.

        `n_singletons`, of shape (n_items,), counts each item's additional groups of one sample.
        """
        n_items, singleton_items = len(n_singletons), np.flatnonzero(n_singletons)
        multiplicity = np.concatenate([np.ones(len(sizes)), n_singletons[singleton_items]])
        sizes = np.concatenate([sizes.astype(np.int64), np.ones_like(singleton_items)])
        items = np.concatenate([items, singleton_items])
        id_ranges = IdRange(0, n_items - 1), compute_id_range(sizes, HOST)
        if len(sizes):
            (items, sizes), multiplicity = sum_by_tuple(
                [items, sizes], id_ranges, multiplicity, HOST
            )
        order = np.argsort(items, kind="stable")
        self.size, self.multiplicity = sizes[order].astype(np.float64), multiplicity[order]
        self.count_per_item = np.bincount(items, minlength=n_items)
        self.item_start = np.cumsum(self.count_per_item) - self.count_per_item


def _compute_overlap_window(
    target_size: Array, given_size: Array, total: Array
) -> tuple[Array, Array]:
    """Return the first and last overlap of two random groups whose probability matters.

    The groups are drawn from `total` samples. All arrays are float64 of shape (n_pairs,).
    """
    mean = target_size * given_size / total
    smaller, larger = np.minimum(target_size, given_size), np.maximum(target_size, given_size)
    # Bernstein's bound, with the smallest variance among the dominating binomial distributions.
    variance = np.minimum(np.minimum(smaller, total - larger), mean * (1 - larger / total))
    radius = TAIL_EXPONENT / 3 + np.sqrt(TAIL_EXPONENT**2 / 9 + 2 * TAIL_EXPONENT * variance)
    first = np.maximum(np.ceil(mean - radius), np.maximum(target_size + given_size - total, 0.0))
    return first, np.minimum(np.floor(mean + radius), smaller)


def _sum_hypergeometric_terms(
    width: int, target_size: Array, given_size: Array, total: Array, first: Array, last: Array
) -> Array:
    """Return E[n ln(given_size / n)] for the hypergeometric overlap n; shape (n_pairs,).

    The arrays are float64 of shape (n_pairs, 1). The sum runs from `first` to `last`, which span at
    most `width` values.
    """
    overlap = np.minimum(first + np.arange(width, dtype=np.float64), last)
    # A recurrence gives the probabilities without factorials. The ratio is 0 beyond `last`.
    previous = overlap[:, :-1]
    ratio = (target_size - previous) * (given_size - previous) * (overlap[:, 1:] - previous)
    ratio /= (previous + 1) * (previous + (total - target_size - given_size + 1))
    # The products start deep in the tail; a small initial value prevents overflow.
    probability = np.cumprod(np.concatenate([np.full_like(first, 1e-100), ratio], axis=1), axis=1)
    terms = overlap * probability * compute_self_information(overlap, given_size, np)
    return np.sum(terms, axis=1) / np.sum(probability, axis=1)


def _split_by_width(widths: Array) -> Iterator[tuple[slice, int]]:
    """Yield (slice, maximum width) for blocks of similar `widths`, which must be descending."""
    start, negated_widths = 0, -widths
    while start < len(widths):
        width = int(widths[start])
        n_similar = int(np.searchsorted(negated_widths, -(width // 2))) - start
        max_rows = TERMS_PER_BLOCK // width
        stop = start + max(1, min(max_rows, max(n_similar, max_rows // 8)))
        yield slice(start, stop), width
        start = stop


def _compute_pair_expectations(target_size: Array, given_size: Array, total: Array) -> Array:
    """Return E[n ln(given_size / n)] for the overlap n of each pair of random groups.

    The arguments and the result are float64 of shape (n_pairs,).
    """
    first, last = _compute_overlap_window(target_size, given_size, total)
    # Only fractional weights, for which the score is not returned, give an empty window.
    first = np.minimum(first, last)
    widths = (last - first).astype(np.int64) + 1
    order = np.argsort(-widths)
    columns = [array[order, None] for array in (target_size, given_size, total, first, last)]

    def evaluate_block(block: tuple[slice, int]) -> Array:
        rows, width = block
        return _sum_hypergeometric_terms(width, *[column[rows] for column in columns])

    blocks, expected = list(_split_by_width(widths[order])), np.empty(len(target_size))
    expected[order] = np.concatenate(
        list(map_ordered(evaluate_block, blocks, parallel=len(blocks) > 2))
    )
    return expected


def compute_expected_entropy(
    classes: DistinctSizes, clusters: DistinctSizes, totals: Array, given_clusters: Array
) -> Array:
    """Return the mean conditional entropy over label permutations, as float64 of shape (n_items,).

    It is H(class | cluster) where the boolean `given_clusters` is set, and H(cluster | class)
    elsewhere. `totals` is the sample count of each item. Both have shape (n_items,).
    """
    n_pairs = classes.count_per_item * clusters.count_per_item
    ends, sums = np.cumsum(n_pairs), np.zeros(len(totals))
    for block in make_slices(int(n_pairs.sum()), PAIRS_PER_BLOCK):
        pair = np.arange(block.start, block.stop)
        item = np.searchsorted(ends, pair, side="right")
        # i and j index the distinct class sizes and cluster sizes.
        i, j = np.divmod(pair - (ends - n_pairs)[item], clusters.count_per_item[item])
        i, j = i + classes.item_start[item], j + clusters.item_start[item]
        class_size, cluster_size = classes.size[i], clusters.size[j]
        expected = _compute_pair_expectations(
            target_size=np.where(given_clusters[item], class_size, cluster_size),
            given_size=np.where(given_clusters[item], cluster_size, class_size),
            total=totals[item],
        )
        np.add.at(sums, item, expected * classes.multiplicity[i] * clusters.multiplicity[j])
    return sums / np.maximum(totals, 1)
