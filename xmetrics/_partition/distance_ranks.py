"""Statistics of the ranks of the within-cluster distances among all pairwise distances."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST
from .._kernels.features.distance_quantiles import (
    FULL_RANGE,
    Bracket,
    BracketSummary,
    contains_rank,
    estimate_bracket,
    find_brackets,
    select_rank,
    split_by_bracket,
)
from .._kernels.features.distance_ranks import make_rank_counter, sort_distances
from .._kernels.features.distance_tiles import AnyMetric
from .._kernels.features.pair_sets import DistanceBlock, PairSet, make_pair_sets, sample_distances
from .._kernels.features.pairwise_reduction import ClusterSortedPoints
from .._runtime.allocation import check_allocation
from .._runtime.progress import ProgressCallback, open_progress_bar
from .distance_lookup import make_distance_lookup
from .partition import Partition, cache_on_partition

# Peak memory for each pair of the smaller set: sorted in place, or with copies and an index.
BYTES_PER_PAIR_IN_PLACE, BYTES_PER_PAIR_WITH_COPIES = 8, 40
# Peak memory for each sampled distance: the sample, and the sorted contents of two brackets.
BYTES_PER_SAMPLE = 128
MAX_UNSAMPLED_PAIRS = 1 << 14  # so few distances are sorted faster than they are sampled
REMEDY = "Pass sample_size to score a random subset, or use mcclain_rao_index or silhouette_score."


class PairCounts(NamedTuple):
    """The numbers of unordered pairs of samples. The copies of a weighted point pair too."""

    within: float
    between: float


class Concordance(NamedTuple):
    """Counts of the combinations of a within-cluster and a between-cluster distance."""

    concordant: float  # the within-cluster distance is strictly smaller
    discordant: float  # it is strictly larger


class SumGaps(NamedTuple):
    """How far the sum of the within-cluster distances lies from its extremes, in any unit."""

    above_minimum: float  # the minimum is the sum of equally many smallest distances
    below_maximum: float


class RankStatistics(NamedTuple):
    """The results of one pass. One that was not requested is None."""

    concordance: Concordance | None
    sum_gaps: SumGaps | None


@cache_on_partition
def count_pairs(partition: Partition) -> PairCounts:
    """Return the pair counts of `partition`, whose weights must be integers."""
    xp, sizes = partition.xp, partition.sizes
    return PairCounts(
        float(xp.sum(sizes * (sizes - 1))) / 2,
        float(xp.sum(sizes * (partition.n_samples - sizes))) / 2,
    )


def _read_points(partition: Partition, metric: Any) -> tuple[ClusterSortedPoints, AnyMetric]:
    """Validate X; return dense points, and a metric on them that is proportional to `metric`."""
    if metric == "precomputed":
        rows, metric = make_distance_lookup(partition)
        return partition.attach_clusters(rows.take(partition.order)), metric
    if partition.features.is_sparse:
        byte_count = 8 * partition.n_rows * partition.n_features
        check_allocation(byte_count, "X is sparse, and a dense copy for a rank index", REMEDY)
    if metric == "cosine":
        partition, metric = partition.normalized, "sqeuclidean"
        partition.check_no_zero_rows(among=partition.sizes > 0)
    return partition.attach_clusters(partition.rows.take(partition.order)), metric


def _run_pass(
    pair_sets: Sequence[PairSet],
    brackets: Sequence[Bracket],
    with_concordance: bool,
    advance: ProgressCallback,
) -> tuple[Concordance | None, list[tuple[BracketSummary, ...]]]:
    """Compute each distance of the within and the between set, `pair_sets`, once.

    Returns their concordance if requested, and for each of `brackets` the summaries of both sets.
    For the concordance, the smaller set is sorted, and the larger one is ranked in it by blocks.
    """
    backend, is_weighted = pair_sets[0].backend, pair_sets[0].points.weights is not None
    summaries = [tuple(BracketSummary(bracket, backend) for _ in pair_sets) for bracket in brackets]

    def scan_set[Result](
        index: int, function: Callable[[DistanceBlock], Result]
    ) -> Iterator[Result]:
        """Yield `function(block)` for the blocks of `pair_sets[index]`, and summarise them."""

        def process_block(block: DistanceBlock) -> tuple[Result, list[Any]]:
            splits = [split_by_bracket(block, bracket, backend) for bracket in brackets]
            return function(block), splits

        for result, splits in pair_sets[index].map(process_block, advance):
            for by_set, split in zip(summaries, splits, strict=True):
                by_set[index].add(*split)
            yield result

    if not with_concordance:
        for index in range(len(pair_sets)):
            for _ in scan_set(index, lambda _: None):
                pass
        return None, summaries
    smaller, larger = sorted(range(len(pair_sets)), key=lambda index: pair_sets[index].length)
    blocks = scan_set(smaller, lambda block: block)
    stored = sort_distances(blocks, pair_sets[smaller].length, is_weighted, backend)
    count_ranks = make_rank_counter(stored, pair_sets[larger].length, backend)
    totals: list[float] = [0, 0]  # integers without weights, so they neither overflow nor round
    for counts in scan_set(larger, count_ranks):
        totals = [total + count for total, count in zip(totals, counts, strict=True)]
    return Concordance(totals[smaller], totals[larger]), summaries


def _compute_sum_gaps(summaries: list[tuple[BracketSummary, ...]], counts: PairCounts) -> SumGaps:
    """Return the `SumGaps`, from summaries around the ranks `counts.within` and `counts.between`.

    The smallest distances differ from the within-cluster ones by an exchange across a threshold,
    and so do the largest. Summing the gaps to that threshold subtracts no large sums.
    """
    low_threshold, high_threshold = map(select_rank, summaries, counts)
    (low_within, low_between), (high_within, high_between) = summaries
    return SumGaps(
        low_within.sum_gaps_above(low_threshold) + low_between.sum_gaps_below(low_threshold),
        high_within.sum_gaps_below(high_threshold) + high_between.sum_gaps_above(high_threshold),
    )


def _check_concordance_memory(pair_sets: Sequence[PairSet]) -> None:
    """Raise MemoryError if the smaller of `pair_sets` is too large to sort."""
    within, between = pair_sets
    is_in_place = within.backend is HOST and within.points.weights is None
    pair_bytes = BYTES_PER_PAIR_IN_PLACE if is_in_place else BYTES_PER_PAIR_WITH_COPIES
    check_allocation(
        pair_bytes * min(within.length, between.length),
        f"X has {within.length:,} distances within clusters and {between.length:,} between them. "
        "Sorting the smaller set for gamma_index, gplus_index or tau_index",
        REMEDY,
    )


@np.errstate(under="ignore")
def compute_rank_statistics(
    partition: Partition, metric: Any, *, with_concordance: bool, with_sum_gaps: bool
) -> RankStatistics | None:
    """Return the requested statistics; None unless there are pairs within and between clusters.

    Raises for invalid features, and MemoryError before it allocates more than the limit.
    """
    backend, (points, metric) = partition.backend, _read_points(partition, metric)
    counts = count_pairs(partition)
    if not all(counts):
        return None
    pair_sets = make_pair_sets(points, metric, backend)
    length = sum(pair_set.length for pair_set in pair_sets)
    if with_concordance:
        _check_concordance_memory(pair_sets)

    def run_pass(brackets: list[Bracket], with_concordance: bool) -> Any:
        with open_progress_bar(length, "distance ranks", partition.progress) as advance:
            return _run_pass(pair_sets, brackets, with_concordance, advance)

    def count_brackets() -> list[Bracket]:
        with open_progress_bar(length, "distance quantiles", partition.progress) as advance:
            return find_brackets(sample, counts, pair_sets, advance)

    if not with_sum_gaps:
        return RankStatistics(run_pass([], with_concordance)[0], None)
    if length <= MAX_UNSAMPLED_PAIRS:
        concordance, summaries = run_pass([FULL_RANGE], with_concordance)
        return RankStatistics(concordance, _compute_sum_gaps(2 * summaries, counts))
    sample_size = int(length ** (2 / 3))
    subject = f"X has {length:,} distances, and selecting among them for c_index"
    check_allocation(BYTES_PER_SAMPLE * sample_size, subject, REMEDY)
    sample = backend.xp.sort(sample_distances(points.x, metric, sample_size, backend), stable=False)
    is_estimated = points.weights is None  # a sample of rows does not estimate weighted quantiles
    brackets = (
        [estimate_bracket(sample, rank / length) for rank in counts]
        if is_estimated
        else count_brackets()
    )
    concordance, summaries = run_pass(brackets, with_concordance)
    if is_estimated and not all(map(contains_rank, summaries, counts, [length] * 2)):
        _, summaries = run_pass(count_brackets(), with_concordance=False)
    return RankStatistics(concordance, _compute_sum_gaps(summaries, counts))
