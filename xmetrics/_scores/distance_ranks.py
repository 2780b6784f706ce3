"""Indices that compare the distances within clusters with those between clusters."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Unpack

from .._core import (
    UNBOUNDED_FALLBACK,
    FeatureStatistics,
    InternalOptions,
    MaybeUndefined,
    check_choice,
    check_size,
    compute_ratio,
)
from .._partition.distance_ranks import PairCounts, compute_rank_statistics, count_pairs
from .._partition.distance_sums import BUILTIN_METRICS, compute_point_sums, read_metric
from .._partition.partition import Partition
from .._primitives import scalar_namespace
from .decorators import internal_index
from .dispersion import UNDEFINED, check_integer_weights
from .distance_based import draw_sample

NO_PAIRS = "there is one cluster, or only singletons"
NOTATION = """Of the N_T pairwise distances, N_W lie within clusters and N_B between them. Of the
N_W N_B combinations of one of each, the within-cluster distance is strictly smaller in s+ and
strictly larger in s-. T is N_T (N_T - 1) / 2. The smaller set of distances is held in memory, and
more than 8 GiB raises MemoryError. Weights must be integers."""
# The stems "gamma", "gplus" and "tau" name label scores.
concordance_index = partial(
    internal_index, requires=FeatureStatistics.CONCORDANCE, has_stem_alias=False, notation=NOTATION
)


def _select_sample(
    partition: Partition, metric: Any, sample_size: int | None, random_state: Any
) -> Partition:
    """Validate the weights; return the partition to score, which one call draws only once."""
    check_integer_weights(partition, "an index of pairs")
    if sample_size is None:
        return partition
    sample_size = check_size("sample_size", sample_size)
    seed = random_state if isinstance(random_state, Hashable) else id(random_state)
    key = draw_sample, sample_size, seed
    if key not in partition.results:
        partition.results[key] = draw_sample(partition, sample_size, random_state, metric)
    return partition.results[key]


def _get_rank_statistic(
    partition: Partition,
    statistic: FeatureStatistics,
    metric: Any,
    sample_size: int | None,
    random_state: Any,
) -> tuple[Any, PairCounts]:
    """Return the `Concordance` or the `SumGaps` (None if undefined), and the pair counts.

    The first call computes what all queries with the same options require, in one pass.
    """
    required = int(statistic)
    for query in partition.queries:
        options = query.options.get("metric", "euclidean"), query.options.get("sample_size")
        if options == (metric, sample_size):
            required |= query.score.required_statistics
    metric = check_choice("metric", read_metric(metric, {})[0], (*BUILTIN_METRICS, "precomputed"))
    sample = _select_sample(partition, metric, sample_size, random_state)
    flags = FeatureStatistics.CONCORDANCE, FeatureStatistics.SUM_GAPS
    if (statistic, metric) not in sample.results:
        with_concordance, with_sum_gaps = (bool(required & flag) for flag in flags)
        results = compute_rank_statistics(
            sample, metric, with_concordance=with_concordance, with_sum_gaps=with_sum_gaps
        )
        for flag, result in zip(flags, results or (None, None), strict=True):
            if required & flag:
                sample.results[flag, metric] = result
    return sample.results[statistic, metric], count_pairs(sample)


def _count_distance_pairs(counts: PairCounts) -> float:
    """Return T, the number of unordered pairs of distances."""
    return sum(counts) * (sum(counts) - 1) / 2


@internal_index(
    "CI",
    best="min",
    undefined=f"{NO_PAIRS}, or all distances are equal",
    fallback=1,
    requires=FeatureStatistics.SUM_GAPS,
)
def c_index(
    partition: Partition,
    /,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    **shared: Unpack[InternalOptions],
) -> MaybeUndefined:
    """The sum of the within-cluster distances, scaled between its least and greatest possible.

    (S_W - S_min) / (S_max - S_min), from Hubert and Levin (1976). S_W is the sum of the N_W
    distances within clusters, and S_min and S_max are those of the N_W smallest and largest of all
    distances. More than 2**20 points raise MemoryError. Weights must be integers.

    Parameters
    ----------
    metric : str
        "euclidean", "sqeuclidean", "manhattan", "cosine" or "precomputed" (square or condensed).
    sample_size : int, optional
        Score a random subset of this many points, as `silhouette_score` does.
    random_state : int or NumPy generator, optional
        Draws that subset.

    Examples
    --------
    >>> round(xm.c_index([[0], [1], [9], [10]], [0, 1, 0, 1]), 4)
    0.9412
    """
    gaps, _ = _get_rank_statistic(
        partition, FeatureStatistics.SUM_GAPS, metric, sample_size, random_state
    )
    if gaps is None:
        return UNDEFINED
    return compute_ratio(gaps.above_minimum, sum(gaps), scalar_namespace)


@internal_index(
    "MRI",
    high=math.inf,
    best="min",
    undefined=f"{NO_PAIRS}, or all points are equal",
    fallback=UNBOUNDED_FALLBACK,
    requires=FeatureStatistics.DISTANCE_SUMS,
)
def mcclain_rao_index(
    partition: Partition,
    /,
    *,
    metric: str | Callable[..., float] = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    **metric_params: Any,
) -> MaybeUndefined:
    """The mean distance within clusters, over the mean distance between them.

    From McClain and Rao (1975). Weights must be integers.

    Parameters
    ----------
    metric : str or callable
        As for `silhouette_samples`, "precomputed" included.
    sample_size : int, optional
        Score a random subset of this many points, as `silhouette_score` does.
    random_state : int or NumPy generator, optional
        Draws that subset.

    Examples
    --------
    >>> round(xm.mcclain_rao_index([[0], [1], [9], [10]], [0, 1, 0, 1]), 4)
    1.8
    """
    metric, parameters = read_metric(metric, metric_params)
    sample = _select_sample(partition, metric, sample_size, random_state)
    sums, counts = compute_point_sums(sample, metric, parameters), count_pairs(sample)
    if not all(counts):
        return UNDEFINED
    return compute_ratio(
        sample.sum_weighted(sums.intra_cluster_sum) / counts.within,
        sample.sum_weighted(sums.inter_cluster_sum) / counts.between,
        scalar_namespace,
    )


@concordance_index("GAI", low=-1, undefined=f"{NO_PAIRS}, or all distances are equal", fallback=-1)
def gamma_index(
    partition: Partition,
    /,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    **shared: Unpack[InternalOptions],
) -> MaybeUndefined | float:
    """How consistently the distances within clusters are smaller than those between them.

    (s+ - s-) / (s+ + s-), from Baker and Hubert (1975). `gamma_score` compares two labellings.

    Parameters
    ----------
    metric : str
        As for `c_index`.
    sample_size : int, optional
        Score a random subset of this many points, as `silhouette_score` does.
    random_state : int or NumPy generator, optional
        Draws that subset.

    Examples
    --------
    >>> round(xm.gamma_index([[0], [1], [9], [10]], [0, 1, 0, 1]), 4)
    -0.5
    """
    concordance, _ = _get_rank_statistic(
        partition, FeatureStatistics.CONCORDANCE, metric, sample_size, random_state
    )
    if concordance is None:
        return UNDEFINED
    difference = concordance.concordant - concordance.discordant
    return compute_ratio(float(difference), float(sum(concordance)), scalar_namespace)


@concordance_index("GPI", best="min", undefined=NO_PAIRS, fallback=1)
def gplus_index(
    partition: Partition,
    /,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    **shared: Unpack[InternalOptions],
) -> MaybeUndefined | float:
    """The fraction of pairs of distances in which one within a cluster exceeds one between.

    s- / T, from Rohlf (1974). Ties do not count, so it is 0 if all distances are equal.
    `gplus_score` compares two labellings.

    Parameters
    ----------
    metric : str
        As for `c_index`.
    sample_size : int, optional
        Score a random subset of this many points, as `silhouette_score` does.
    random_state : int or NumPy generator, optional
        Draws that subset.

    Examples
    --------
    >>> round(xm.gplus_index([[0], [1], [9], [10]], [0, 1, 0, 1]), 4)
    0.4
    """
    concordance, counts = _get_rank_statistic(
        partition, FeatureStatistics.CONCORDANCE, metric, sample_size, random_state
    )
    if concordance is None:
        return UNDEFINED
    return concordance.discordant / _count_distance_pairs(counts)


@concordance_index("TauI", low=-1, undefined=NO_PAIRS, fallback=-1)
def tau_index(
    partition: Partition,
    /,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    **shared: Unpack[InternalOptions],
) -> MaybeUndefined | float:
    """Kendall's rank correlation of the distances with lying between clusters.

    (s+ - s-) / sqrt(N_W N_B T), with no correction for tied distances. `tau_score` compares two
    labellings.

    Parameters
    ----------
    metric : str
        As for `c_index`.
    sample_size : int, optional
        Score a random subset of this many points, as `silhouette_score` does.
    random_state : int or NumPy generator, optional
        Draws that subset.

    Examples
    --------
    >>> round(xm.tau_index([[0], [1], [9], [10]], [0, 1, 0, 1]), 4)
    -0.3651
    """
    concordance, counts = _get_rank_statistic(
        partition, FeatureStatistics.CONCORDANCE, metric, sample_size, random_state
    )
    if concordance is None:
        return UNDEFINED
    scale = math.sqrt(counts.within * counts.between) * math.sqrt(_count_distance_pairs(counts))
    return (concordance.concordant - concordance.discordant) / scale
