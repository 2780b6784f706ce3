"""The spatial coherence of domains in a tissue, from coordinates and predicted labels."""

import math
from itertools import pairwise
from typing import Unpack

from .._core import UNBOUNDED_FALLBACK, InternalOptions, MaybeUndefined
from .._kernels.neighbors.knn_search import search_neighbors
from .._partition.neighborhood import Neighborhood, QuerySums
from .._partition.partition import Partition
from .._partition.row_selection import check_unweighted
from .decorators import internal_index
from .dispersion import UNDEFINED
from .neighbor_options import NeighborCount, NeighborMetric, neighbor_score

MIN_CHAOS_CLUSTER_SIZE = 3


@neighbor_score("pas", best="min", fallback=1)
def abnormal_spot_score(
    neighborhood: Neighborhood,
    /,
    *,
    n_neighbors: NeighborCount = 10,
    metric: NeighborMetric = "euclidean",
    **shared: Unpack[InternalOptions],
) -> QuerySums:
    """The fraction of points with another label than more than half of their neighbours (PAS).

    On a regular grid, distances tie, and the points with the lower row indices are the neighbours.

    Examples
    --------
    >>> xm.abnormal_spot_score([[0], [1], [2], [3], [4]], [0, 0, 1, 0, 0], n_neighbors=2)
    0.2
    """
    return neighborhood.sum_over_queries(2 * neighborhood.count_matches() < n_neighbors)


@internal_index(
    None,
    high=math.inf,
    best="min",
    undefined="there is one cluster, or none with more than two points",
    fallback=UNBOUNDED_FALLBACK,
    unsupported_options=("sample_weight",),
)
def chaos_score(partition: Partition, **shared: Unpack[InternalOptions]) -> MaybeUndefined | float:
    """The mean distance from a point to the nearest other of its cluster (CHAOS).

    As in SDMBench, each coordinate is first divided by its standard deviation, and the points of
    clusters with one or two points add 0 but count in the mean.

    Examples
    --------
    >>> round(xm.chaos_score([[0], [1], [2], [3], [4], [5]], [0, 0, 0, 1, 1, 1]), 4)
    0.5855
    """
    check_unweighted(partition, "chaos_score")
    xp, backend, points = partition.xp, partition.backend, partition.sorted
    clusters = [
        slice(start, stop)
        for start, stop in pairwise(points.bounds.tolist())
        if stop - start >= MIN_CHAOS_CLUSTER_SIZE
    ]
    if partition.n_clusters == 1 or not clusters:
        return UNDEFINED
    x = backend.as_float64(points.x)
    x = x - x[:1, :]  # a constant coordinate becomes exactly 0
    deviations = xp.std(x, axis=0)
    x = x / xp.where(deviations == 0, 1.0, deviations)
    searches = (
        search_neighbors(x[rows, :], None, 1, "euclidean", partition.progress, backend)
        for rows in clusters
    )
    return float(sum(xp.sum(nearest.distances) for nearest in searches)) / partition.n_rows
