"""How well the labels of its nearest neighbours predict the label of a point.

`NeighborSearch` reads the options `metric`, `n_neighbors`, `queries` and `query_labels`.
"""

from functools import partial
from typing import Any, Unpack

import numpy as np

from .._backends import Array
from .._core import FeatureStatistics, InternalOptions, divide_safely
from .._kernels.neighbors.neighbor_label_counts import LabelCounts
from .._partition.neighborhood import NO_QUERY_SUMS, Average, Neighborhood, QuerySums
from .neighbor_options import NeighborCount, NeighborMetric, Temperature, neighbor_score

NO_RELEVANT_POINT = "there is one label, or no query shares its label with another point"

ranked_score = partial(
    neighbor_score,
    requires=FeatureStatistics.NEIGHBORS | FeatureStatistics.RANKED_NEIGHBORS,
    undefined=NO_RELEVANT_POINT,
)


@neighbor_score()
def knn_accuracy_score(
    neighborhood: Neighborhood,
    /,
    *,
    n_neighbors: NeighborCount = 20,
    metric: NeighborMetric = "cosine",
    temperature: Temperature = 0.07,
    queries: Any = None,
    query_labels: Any = None,
    **shared: Unpack[InternalOptions],
) -> QuerySums:
    """The fraction of queries whose label wins the weighted vote of their nearest neighbours.

    The defaults are those of DINO's evaluation. A tie goes to the least label.

    Parameters
    ----------
    temperature : float or None
        A vote weighs exp(-distance / temperature), or 1 with None. The default suits cosine
        distances; for others, choose it in their unit.

    Examples
    --------
    >>> X, labels = [[1, 0], [2, 1], [1, 2], [0, 1]], ["a", "a", "b", "b"]
    >>> held_out = {"queries": [[3, 1], [1, 3]], "query_labels": ["a", "a"]}
    >>> xm.knn_accuracy_score(X, labels, n_neighbors=3, **held_out)
    0.5
    """
    xp, n_labels = neighborhood.backend.xp, neighborhood.references.n_clusters

    @np.errstate(over="ignore", under="ignore")
    def compute_weights(distances: Array) -> Array:
        return xp.exp((distances[:, :1] - distances) / temperature)

    def is_correct(counts: LabelCounts, query_codes: Array) -> Array:
        is_maximum = counts.totals == xp.max(counts.totals, axis=0)
        return xp.min(xp.where(is_maximum, counts.labels, n_labels), axis=0) == query_codes

    return neighborhood.sum_over_queries(
        neighborhood.reduce_label_counts(is_correct, compute_weights if temperature else None)
    )


@neighbor_score()
def neighbor_purity_score(
    neighborhood: Neighborhood,
    /,
    *,
    n_neighbors: NeighborCount = 10,
    metric: NeighborMetric = "euclidean",
    **shared: Unpack[InternalOptions],
) -> QuerySums:
    """The mean fraction of a point's nearest neighbours that have its label.

    Examples
    --------
    >>> xm.neighbor_purity_score([[0], [1], [4], [5]], [0, 0, 1, 1], n_neighbors=2)
    0.5
    """
    match_counts = neighborhood.backend.as_float64(neighborhood.count_matches())
    return neighborhood.sum_over_queries(match_counts / n_neighbors)


@neighbor_score()
def recall_at_k_score(
    neighborhood: Neighborhood,
    /,
    *,
    n_neighbors: NeighborCount = 1,
    metric: NeighborMetric = "euclidean",
    queries: Any = None,
    query_labels: Any = None,
    **shared: Unpack[InternalOptions],
) -> QuerySums:
    """The fraction of queries with at least one point of their label among their neighbours.

    This is the hit rate that metric learning reports as Recall@k, not the fraction of relevant
    points that are retrieved. A query whose label no other point has counts as a miss.

    Examples
    --------
    >>> xm.recall_at_k_score([[0], [1], [3], [7]], [0, 1, 0, 1], n_neighbors=2)
    0.75
    """
    return neighborhood.sum_over_queries(neighborhood.count_matches() > 0)


@neighbor_score(undefined=NO_RELEVANT_POINT)
def precision_at_1_score(
    neighborhood: Neighborhood,
    /,
    *,
    average: Average = "samples",
    metric: NeighborMetric = "euclidean",
    queries: Any = None,
    query_labels: Any = None,
    **shared: Unpack[InternalOptions],
) -> QuerySums:
    """The fraction of queries whose nearest neighbour has their label.

    Queries whose label no other point has are left out, as in pytorch-metric-learning.

    Parameters
    ----------
    average : {"samples", "classes"}
        Take the mean over queries, or the mean of the means of their classes.

    Examples
    --------
    >>> xm.precision_at_1_score([[0], [1], [3], [7], [20]], [0, 0, 1, 1, 2])
    0.75
    """
    return neighborhood.sum_over_queries(neighborhood.count_matches(), average, needs_relevant=True)


def _sum_ranked_values(neighborhood: Neighborhood, column: int, average: Average) -> QuerySums:
    """Return the sums over queries of a `column` of their `ranked_sums`, divided by R."""
    if neighborhood.ranked_sums is None:
        return NO_QUERY_SUMS
    values = divide_safely(
        neighborhood.ranked_sums[:, column], neighborhood.relevant_counts, neighborhood.backend.xp
    )
    return neighborhood.sum_over_queries(values, average, needs_relevant=True)


@ranked_score()
def r_precision_score(
    neighborhood: Neighborhood,
    /,
    *,
    average: Average = "samples",
    metric: NeighborMetric = "euclidean",
    queries: Any = None,
    query_labels: Any = None,
    **shared: Unpack[InternalOptions],
) -> QuerySums:
    """The mean fraction of a query's R nearest neighbours that have its label.

    R is the number of other points with that label, and queries with R = 0 are left out. Memory
    does not grow with R.

    Parameters
    ----------
    average : {"samples", "classes"}
        Take the mean over queries, or the mean of the means of their classes.

    Examples
    --------
    >>> xm.r_precision_score([[0], [1], [3], [7], [8]], [0, 0, 1, 1, 1])
    0.8
    """
    return _sum_ranked_values(neighborhood, 0, average)


@ranked_score()
def map_at_r_score(
    neighborhood: Neighborhood,
    /,
    *,
    average: Average = "samples",
    metric: NeighborMetric = "euclidean",
    queries: Any = None,
    query_labels: Any = None,
    **shared: Unpack[InternalOptions],
) -> QuerySums:
    """Mean average precision over each query's R nearest neighbours (MAP@R).

    The precisions at the ranks that hold the query's label are summed, and divided by R, which is
    as for `r_precision_score`.

    Parameters
    ----------
    average : {"samples", "classes"}
        Take the mean over queries, or the mean of the means of their classes.

    Examples
    --------
    >>> xm.map_at_r_score([[0], [1], [3], [5.5], [12]], [0, 1, 0, 0, 1])
    0.2
    """
    return _sum_ranked_values(neighborhood, 1, average)
