"""Indices from the distances between points."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Unpack

import numpy as np

from .._backends import Array
from .._core import (
    UNBOUNDED_FALLBACK,
    FeatureStatistics,
    InternalOptions,
    MaybeUndefined,
    check_size,
    compute_ratio,
    divide_safely,
)
from .._kernels.features.pairwise_reduction import compute_max_diameter, compute_pair_sums
from .._kernels.features.segment_reductions import Centroids
from .._kernels.features.silhouette import (
    compute_contrast,
    compute_cosine_silhouettes,
    compute_silhouettes,
)
from .._partition.distance_sums import (
    BUILTIN_METRICS,
    compute_euclidean_extremes,
    compute_nearest_cluster_sums,
    compute_own_and_nearest_centroid_distances,
    compute_point_sums,
    compute_strategy_extremes,
    map_blocks,
    read_metric,
)
from .._partition.partition import Partition
from .._partition.scoring import Degenerate
from .._primitives import apply_weights, concat_blocks, scalar_namespace
from .._structures import FeatureMatrix
from .decorators import internal_index
from .dispersion import UNDEFINED, check_integer_weights, is_trivial

type Between = Literal["nearest", "mean"]

silhouette_family_index = partial(
    internal_index, low=-1, undefined="there is one cluster", fallback=-1
)


def _compute_point_silhouettes(
    partition: Partition, between: Between, metric: Any, parameters: dict[str, Any]
) -> Array:
    """Return each row's silhouette, of shape (n_rows,); zeros if there is one cluster."""
    if between == "nearest" and metric == "euclidean":
        sums = compute_nearest_cluster_sums(partition)
    else:
        sums = compute_point_sums(partition, metric, parameters)
    if partition.n_clusters == 1:  # only now, since the sums validate X
        return partition.xp.zeros_like(sums.intra_cluster_sum)
    if between == "mean":
        sums = sums._replace(
            nearest_cluster_mean=sums.inter_cluster_sum
            / (partition.n_samples - partition.point_cluster_sizes)
        )
    return compute_silhouettes(sums, partition.point_cluster_sizes, partition.xp)


def _sum_cosine_silhouettes(partition: Partition) -> float:
    """Return the weighted sum of cosine silhouettes, with one fused kernel per block of rows."""
    backend = partition.backend

    def compute_terms(rows: FeatureMatrix, centroids: Centroids) -> Array:
        blocks = map_blocks(
            lambda x, codes, _: compute_cosine_silhouettes(x, codes, centroids, backend),
            rows,
            partition,
        )
        return apply_weights(concat_blocks(blocks, backend), partition.weights)

    return partition.normalized.sum_centroid_terms(compute_terms)


def _has_only_singletons(partition: Partition) -> bool:
    """Return whether there are several clusters, all singletons.

    Each scores 0, so they would outrank any clustering with a negative silhouette.
    """
    return partition.n_clusters > 1 and partition.has_only_singletons


def _evaluate_point_silhouettes(
    partition: Partition, between: Between, metric: Any, parameters: dict[str, Any]
) -> MaybeUndefined | Degenerate:
    """Return each row's silhouette, marked as undefined or degenerate where that applies."""
    values = _compute_point_silhouettes(partition, between, metric, parameters)
    if _has_only_singletons(partition):
        return Degenerate(values)
    return MaybeUndefined(values, partition.sizes[0] == partition.n_samples)


@silhouette_family_index(None, best=None, requires=FeatureStatistics.DISTANCE_SUMS)
def silhouette_samples(
    partition: Partition,
    /,
    *,
    metric: str | Callable[..., float] = "euclidean",
    between: Between = "nearest",
    **metric_params: Any,
) -> MaybeUndefined | Degenerate:
    """The silhouette of each point, (b - a) / max(a, b); 0 for a singleton.

    a is the point's mean distance to the rest of its cluster, and b its minimum mean distance to
    another cluster. The values line up with the rows of X, also with `groups`, and are NaN for
    dropped rows. Weights must be integers.

    Parameters
    ----------
    metric : str or callable
        "euclidean", "sqeuclidean", "manhattan", "cosine" or "precomputed" (square or condensed).
        On the host, also whatever `scipy.spatial.distance.cdist` takes, with its parameters.
    between : {"nearest", "mean"}
        With "mean", b is the mean distance to all points outside the own cluster.

    Examples
    --------
    >>> xm.silhouette_samples([[0], [1], [5]], [2, 2, 7]).tolist()
    [0.8, 0.75, 0.0]
    """
    check_integer_weights(partition, "a silhouette")
    return _evaluate_point_silhouettes(partition, between, *read_metric(metric, metric_params))


def draw_sample(partition: Partition, size: int, random_state: Any, metric: Any) -> Partition:
    """Return the subset of `size` rows that scikit-learn draws from the same `random_state`."""
    if partition.weights is not None:
        raise ValueError(
            "sample_size draws rows, which would not be a fair sample under sample_weight. "
            "Omit one of the two."
        )
    rng: Any = np.random if random_state is None else random_state
    rng = rng if hasattr(rng, "permutation") else np.random.RandomState(rng)
    index = rng.permutation(partition.n_rows)[:size].astype(np.int64)
    sample = partition.select_rows(
        partition.backend.from_numpy(index), is_precomputed=metric == "precomputed"
    )
    if is_trivial(sample) and not is_trivial(partition):
        raise ValueError(
            f"sample_size={size} drew {sample.n_samples} point(s) from {sample.n_clusters} of the "
            f"{partition.n_clusters} clusters, which gives no score. Pass a larger "
            "sample_size, or None."
        )
    return sample


@silhouette_family_index(
    "SI", sklearn_name="silhouette_score", requires=FeatureStatistics.DISTANCE_SUMS
)
def silhouette_index(
    partition: Partition,
    /,
    *,
    metric: str | Callable[..., float] = "euclidean",
    between: Between = "nearest",
    multi_output: bool = False,
    sample_size: int | None = None,
    random_state: Any = None,
    **metric_params: Any,
) -> MaybeUndefined | Degenerate:
    """How much nearer points are to their own cluster than to the next: the mean silhouette.

    From Rousseeuw (1987). "cosine" and "sqeuclidean" take time linear in the number of points.
    Weights must be integers. A clustering of only singletons scores 0, or `finite_value` if
    that is given; `compare` and `scorer` give it NaN.

    Parameters
    ----------
    metric : str or callable
        As for `silhouette_samples`.
    between : {"nearest", "mean"}
        Compare the own cluster with the nearest other, or with all points outside it.
    multi_output : bool
        Return the silhouette of each point.
    sample_size : int, optional
        Score a random subset of this many points.
    random_state : int or NumPy generator, optional
        Draws that subset.

    Examples
    --------
    >>> round(xm.silhouette_score([[0], [1], [4], [5]], [0, 0, 1, 1]), 4)
    0.746
    """
    metric, parameters = read_metric(metric, metric_params)
    check_integer_weights(partition, "a silhouette")
    if sample_size is not None:
        partition = draw_sample(
            partition, check_size("sample_size", sample_size), random_state, metric
        )
    if multi_output:
        return _evaluate_point_silhouettes(partition, between, metric, parameters)
    uses_nearest_cluster = between == "nearest" and partition.n_clusters > 1
    if metric == "cosine" and uses_nearest_cluster and not partition.features.is_sparse:
        total = _sum_cosine_silhouettes(partition)
    else:
        total = partition.sum_weighted(
            _compute_point_silhouettes(partition, between, metric, parameters)
        )
    if _has_only_singletons(partition):
        return Degenerate(0.0)
    return MaybeUndefined(total / partition.n_samples, partition.n_clusters == 1)


@silhouette_family_index("SSI")
def simplified_silhouette_index(
    partition: Partition, **shared: Unpack[InternalOptions]
) -> MaybeUndefined | Degenerate | float:
    """The silhouette with distances to centroids in place of mean distances to clusters.

    The mean of (b - a) / max(a, b), where a is a point's distance to its own centroid and b that
    to the nearest other. A singleton scores 0. Weights must be integers.

    Examples
    --------
    >>> round(xm.simplified_silhouette_index([[0], [1], [4], [5]], [0, 0, 1, 1]), 4)
    0.873
    """
    check_integer_weights(partition, "a silhouette")
    partition.check_finite()
    if partition.n_clusters == 1:
        return UNDEFINED
    if _has_only_singletons(partition):
        return Degenerate(0.0)
    xp = partition.xp
    values = compute_contrast(*compute_own_and_nearest_centroid_distances(partition), xp)
    return (
        partition.sum_weighted(xp.where(partition.point_cluster_sizes == 1, 0.0, values))
        / partition.n_samples
    )


@internal_index(
    "DI",
    high=math.inf,
    undefined="there is one cluster, or no spread within clusters",
    requires=FeatureStatistics.DISTANCE_EXTREMES,
)
def dunn_index(
    partition: Partition,
    /,
    *,
    metric: str | Callable[..., float] = "euclidean",
    use_modified: bool = False,
    **metric_params: Any,
) -> MaybeUndefined:
    """Minimum distance between points of different clusters, over the maximum within one.

    Parameters
    ----------
    metric : str or callable
        As for `silhouette_samples`, "precomputed" included.
    use_modified : bool
        Take as numerator the minimum Euclidean distance from a point to another centroid.

    Examples
    --------
    >>> xm.dunn_index([[0], [1], [4], [5]], [0, 0, 1, 1])
    3.0
    """
    metric, parameters = read_metric(metric, metric_params)
    if use_modified and metric != "euclidean":
        raise ValueError(
            f"use_modified=True measures to centroids, which is Euclidean, but metric={metric!r}. "
            "Omit one of the two."
        )
    if metric not in BUILTIN_METRICS or (partition.features.is_sparse and not use_modified):
        separation, diameter = map(float, compute_strategy_extremes(partition, metric, parameters))
        return (
            UNDEFINED
            if partition.n_clusters == 1
            else compute_ratio(separation, diameter, scalar_namespace)
        )
    if metric == "cosine":
        partition = partition.normalized
        partition.check_no_zero_rows(among=partition.sizes > 0)
    if partition.statistics.wgss == 0 or partition.n_clusters == 1:
        return UNDEFINED
    xp, points, backend = partition.xp, partition.sorted, partition.backend
    if use_modified:
        _, nearest_distances = compute_own_and_nearest_centroid_distances(partition)
        separation, diameter = xp.min(nearest_distances), compute_max_diameter(points, backend)
    elif metric == "manhattan":
        # Without an extent the distances are float64, and their bounds are exact.
        float64_points = points._replace(extent=None)
        pair_sums = compute_pair_sums(
            float64_points, metric, partition.progress, backend, with_extremes=True
        )
        separation, diameter = (
            xp.min(pair_sums.min_inter_distance),
            xp.max(pair_sums.max_intra_distance),
        )
    else:
        separation, diameter = compute_euclidean_extremes(partition)
    power = 2 if metric in ("sqeuclidean", "cosine") else 1
    return compute_ratio(float(separation) ** power, float(diameter) ** power, scalar_namespace)


@internal_index(
    "DHI",
    requires=FeatureStatistics.DISTANCE_SUMS,
    high=math.inf,
    best="min",
    undefined="there is one cluster, or only singletons, or all points are equal",
    fallback=UNBOUNDED_FALLBACK,
    ambiguous=True,
)
def duda_hart_index(
    partition: Partition,
    /,
    *,
    metric: str | Callable[..., float] = "euclidean",
    **metric_params: Any,
) -> MaybeUndefined:
    """Sum over clusters of the mean intra-cluster distance, over that of the inter-cluster one.

    The intra-cluster mean pairs each point with itself. Not the Duda-Hart test of two partitions.

    Parameters
    ----------
    metric : str or callable
        As for `silhouette_samples`, "precomputed" included.

    Examples
    --------
    >>> xm.duda_hart_index([[0], [1], [4], [5]], [0, 0, 1, 1])
    0.125
    """
    metric, parameters = read_metric(metric, metric_params)
    if metric == "cosine" and partition.has_fractional_weights:
        # A row of zeros is at distance 1 from its own copies, so weights must be integers.
        partition.normalized.check_no_zero_rows(among=partition.sizes > 0)
    xp, size = partition.xp, partition.point_cluster_sizes
    sums = compute_point_sums(partition, metric, parameters)
    intra_cluster_total = partition.sum_weighted(sums.intra_cluster_sum / size**2)
    inter_cluster_total = partition.sum_weighted(
        divide_safely(sums.inter_cluster_sum, size * (partition.n_samples - size), xp)
    )
    return MaybeUndefined(
        divide_safely(intra_cluster_total, inter_cluster_total, scalar_namespace),
        is_trivial(partition) | (inter_cluster_total == 0),
    )
