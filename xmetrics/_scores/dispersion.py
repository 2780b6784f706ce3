"""Indices from centroids and sums of squares."""

import math
from functools import partial
from typing import Unpack

from .._core import (
    UNBOUNDED_FALLBACK,
    FeatureStatistics,
    InternalOptions,
    MaybeUndefined,
    compute_ratio,
    divide_safely,
)
from .._partition.centroid_statistics import CentroidStatistics
from .._partition.partition import Partition
from .decorators import internal_index

UNDEFINED = MaybeUndefined(0.0, undefined=True)
moment_index = partial(internal_index, requires=FeatureStatistics.MOMENTS)
cost_index = partial(moment_index, high=math.inf, best="min")


def is_trivial(partition: CentroidStatistics | Partition) -> bool:
    """Return whether there is one cluster, or only singletons."""
    return (partition.n_clusters == 1) | partition.has_only_singletons


def check_integer_weights(partition: CentroidStatistics | Partition, index_name: str) -> None:
    """Raise for fractional weights, under which leave-one-out terms such as n - 1 are undefined."""
    if partition.has_fractional_weights:
        raise ValueError(
            f"sample_weight has fractions, but {index_name} counts samples. Pass integers, or "
            "use an index that takes any weights, such as davies_bouldin_score."
        )


def _compute_inertia(stats: CentroidStatistics) -> float:
    """Return the within-cluster sum of squares, in the original feature unit."""
    return stats.wgss * stats.unit * stats.unit


@cost_index("SSEI", "sse", "inertia")
def sum_squared_error_index(stats: CentroidStatistics, **shared: Unpack[InternalOptions]) -> float:
    """Summed squared distance of the points to their centroids: WGSS, k-means' inertia.

    Examples
    --------
    >>> xm.sum_squared_error_index([[0], [1], [4], [5]], [0, 0, 1, 1])
    1.0
    """
    return _compute_inertia(stats)


@cost_index("MSEI", "mse")
def mean_squared_error_index(stats: CentroidStatistics, **shared: Unpack[InternalOptions]) -> float:
    """Mean squared distance of the points to their centroids: k-means' inertia per point.

    Examples
    --------
    >>> xm.mean_squared_error_index([[0], [1], [4], [5]], [0, 0, 1, 1])
    0.25
    """
    return _compute_inertia(stats) / stats.n_samples


@cost_index("BHI", ambiguous=True)
def ball_hall_index(stats: CentroidStatistics, **shared: Unpack[InternalOptions]) -> float:
    """Summed squared distance of the points to their centroids, over the number of clusters.

    Examples
    --------
    >>> xm.ball_hall_index([[0], [1], [4], [5]], [0, 0, 1, 1])
    0.5
    """
    return _compute_inertia(stats) / stats.n_clusters


@moment_index("RSI", undefined="all points are equal", fallback=1)
def r_squared_index(stats: CentroidStatistics, **shared: Unpack[InternalOptions]) -> MaybeUndefined:
    """Fraction of the total sum of squares that lies between clusters: BGSS / (BGSS + WGSS).

    WGSS is the summed squared distance of the points to their centroids, and BGSS that of their
    centroids, one for each point, to the mean of all.

    Examples
    --------
    >>> round(xm.r_squared_index([[0], [1], [4], [5]], [0, 0, 1, 1]), 4)
    0.9412
    """
    return compute_ratio(stats.bgss, stats.bgss + stats.wgss, stats.xp)


def _compute_mean_squares(stats: CentroidStatistics) -> tuple[float, float]:
    """Return the between- and within-cluster sums of squares over their degrees of freedom."""
    check_integer_weights(stats, "the Calinski-Harabasz index, like its inverse,")
    between = divide_safely(stats.bgss, stats.n_clusters - 1, stats.xp)
    return between, divide_safely(stats.wgss, stats.n_samples - stats.n_clusters, stats.xp)


@moment_index(
    "CHI",
    "ch",
    high=math.inf,
    sklearn_name="calinski_harabasz_score",
    undefined="there is one cluster, or only singletons, or no spread within clusters",
    alternate_fallback="1 if only the last holds, as in scikit-learn",
)
def calinski_harabasz_index(
    stats: CentroidStatistics, **shared: Unpack[InternalOptions]
) -> MaybeUndefined:
    """Variance between clusters over variance within: (BGSS / (K - 1)) / (WGSS / (N - K)).

    WGSS is the summed squared distance of the points to their centroids, and BGSS that of their
    centroids, one for each point, to the mean of all. There are N points in K clusters.
    Weights must be integers.

    Examples
    --------
    >>> xm.calinski_harabasz_score([[0], [1], [4], [5]], [0, 0, 1, 1])
    32.0
    """
    xp, trivial, (between, within) = stats.xp, is_trivial(stats), _compute_mean_squares(stats)
    return MaybeUndefined(
        divide_safely(between, within, xp), trivial | (within == 0), xp.where(trivial, 0.0, 1.0)
    )


@cost_index(
    "BI",
    undefined="there is one cluster, or only singletons, or all centroids coincide",
    fallback=UNBOUNDED_FALLBACK,
    ambiguous=True,
)
def beale_index(stats: CentroidStatistics, **shared: Unpack[InternalOptions]) -> MaybeUndefined:
    """Variance within clusters over variance between: the inverse of the Calinski-Harabasz index.

    Not Beale's test of two partitions. Weights must be integers.

    Examples
    --------
    >>> round(xm.beale_index([[0], [1], [4], [5]], [0, 0, 1, 1]), 4)
    0.0312
    """
    between, within = _compute_mean_squares(stats)
    return MaybeUndefined(
        divide_safely(within, between, stats.xp), is_trivial(stats) | (between == 0)
    )


@moment_index(
    "LSRI",
    low=-math.inf,
    high=math.inf,
    undefined="there is no spread within, or none between, clusters",
    fallback=-UNBOUNDED_FALLBACK,
)
def log_ss_ratio_index(
    stats: CentroidStatistics, **shared: Unpack[InternalOptions]
) -> MaybeUndefined:
    """Logarithm of the sum of squares between clusters over that within: ln(BGSS / WGSS).

    WGSS is the summed squared distance of the points to their centroids, and BGSS that of their
    centroids, one for each point, to the mean of all.

    Examples
    --------
    >>> round(xm.log_ss_ratio_index([[0], [1], [4], [5]], [0, 0, 1, 1]), 4)
    2.7726
    """
    xp, undefined = stats.xp, (stats.bgss == 0) | (stats.wgss == 0)
    return MaybeUndefined(
        xp.log(xp.where(undefined, 1.0, divide_safely(stats.bgss, stats.wgss, xp))), undefined
    )


@cost_index("BRI", low=-math.inf, undefined="a cluster has no spread", fallback=UNBOUNDED_FALLBACK)
def banfeld_raftery_index(
    stats: CentroidStatistics, **shared: Unpack[InternalOptions]
) -> MaybeUndefined:
    """The clusters' log variances, weighted by size: the sum of n_k ln(W_k / n_k).

    Cluster k has n_k points, and W_k is their summed squared distance to its centroid.

    Examples
    --------
    >>> round(xm.banfeld_raftery_index([[0], [1], [4], [5]], [0, 0, 1, 1]), 4)
    -5.5452
    """
    return MaybeUndefined(stats.log_variances, stats.log_variances == -math.inf)


TRIVIAL_OR_COINCIDENT = "there is one cluster, or only singletons, or two centroids coincide"


@cost_index("XBI", undefined=TRIVIAL_OR_COINCIDENT, fallback=UNBOUNDED_FALLBACK)
def xie_beni_index(stats: CentroidStatistics, **shared: Unpack[InternalOptions]) -> MaybeUndefined:
    """Mean squared distance to the centroids, over the minimum squared centroid separation.

    Examples
    --------
    >>> round(xm.xie_beni_index([[0], [1], [4], [5]], [0, 0, 1, 1]), 4)
    0.0156
    """
    value = divide_safely(
        stats.wgss / stats.n_samples, stats.min_centroid_distance_squared, stats.xp
    )
    return MaybeUndefined(value, is_trivial(stats) | (stats.min_centroid_distance_squared == 0))


@internal_index(
    "DBI",
    "db",
    high=math.inf,
    best="min",
    sklearn_name="davies_bouldin_score",
    undefined=TRIVIAL_OR_COINCIDENT,
    fallback=UNBOUNDED_FALLBACK,
)
def davies_bouldin_index(partition: Partition, **shared: Unpack[InternalOptions]) -> MaybeUndefined:
    """Mean, over clusters, of the worst ratio of two mean radii to their centroids' distance.

    Where centroids coincide, scikit-learn gives 0, the best score; here it is undefined.

    Examples
    --------
    >>> xm.davies_bouldin_score([[0], [1], [4], [5]], [0, 0, 1, 1])
    0.25
    """
    mean = partition.sum_max_overlaps() / partition.n_clusters
    return MaybeUndefined(mean, is_trivial(partition) | (mean == math.inf))


@cost_index(
    "HI",
    undefined="there is one cluster, or only singletons, or one has no spread and no separation",
    fallback=UNBOUNDED_FALLBACK,
    ambiguous=True,
)
def hartigan_index(stats: CentroidStatistics, **shared: Unpack[InternalOptions]) -> MaybeUndefined:
    """Sum over clusters of W_k / (W_k + n_k times the squared distance to the nearest centroid).

    Cluster k has n_k points, and W_k is their summed squared distance to its centroid.
    At most the number of clusters. Not Hartigan's test of two partitions.

    Examples
    --------
    >>> round(xm.hartigan_index([[0], [1], [4], [5]], [0, 0, 1, 1]), 4)
    0.0308
    """
    return MaybeUndefined(
        stats.within_fraction_sum, is_trivial(stats) | (stats.within_fraction_sum == math.inf)
    )
