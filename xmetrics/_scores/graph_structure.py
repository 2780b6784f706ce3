"""Scores of a partition of a graph's nodes: modularity, conductance and normalized cut."""

import math
from typing import Annotated, Any, Literal, Unpack

from .._backends import Array
from .._core import UNBOUNDED_FALLBACK, GraphOptions, MaybeUndefined, Resolution, divide_safely
from .._partition.graph_cuts import ClusterValues, GraphCuts
from .decorators import graph_score

NOTATION = """\
S is the weight of all edges. Of cluster c, I_c is the weight of the edges within it, cut_c that of
the edges from it to other clusters, and vol_c = I_c + cut_c its volume. The adjacency is used as
given: an undirected graph lists each edge in both directions, and a self-loop counts once. A node
that is masked or noise is dropped with its edges, and so is an edge between two groups."""
UNSPLIT_CASE = "fewer than two clusters have an edge"


def _check_average(name: str, average: Any) -> Any:
    if average is not None and not (isinstance(average, str) and average in ("pooled", "mean")):
        raise ValueError(f"{name} must be one of 'pooled', 'mean', None, not {average!r}.")
    return average


type Average = Annotated[Literal["pooled", "mean"] | None, _check_average]


@graph_score(
    low=-math.inf,
    undefined="there is no edge",
    fallback=-1,
    alternate_fallback="-resolution if that is not 1",
    notation=NOTATION,
)
def modularity_score(
    graph: GraphCuts, *, resolution: Resolution = 1.0, **shared: Unpack[GraphOptions]
) -> MaybeUndefined:
    """Fraction of the edge weight within clusters, minus its expectation for the same degrees.

    It is the sum over clusters of I_c / S - resolution vol_c in_c / S², where in_c is the weight
    of the edges that end in c. One cluster scores 1 - resolution. networkx and igraph count a
    self-loop of an undirected graph twice: double the diagonal to get their value.

    Parameters
    ----------
    resolution : float, default 1.0
        Finite and non-negative. Values above 1 favour smaller clusters.

    Examples
    --------
    >>> path = [[0, 1, 0, 0], [1, 0, 2, 0], [0, 2, 0, 1], [0, 0, 1, 0]]
    >>> xm.modularity_score(path, [0, 1, 1, 2])
    -0.09375
    """
    xp, total = graph.xp, graph.expand_to_clusters(graph.total)
    # Dividing first keeps the product of very large or very small weights in range.
    internal, outgoing, incoming = (
        divide_safely(weight, total, xp)
        for weight in (graph.internal, graph.volume, graph.incoming_volume)
    )
    value = graph.sum_by_item(internal - resolution * outgoing * incoming)
    return MaybeUndefined(value, graph.total == 0, -resolution)


@graph_score(best="min", undefined=UNSPLIT_CASE, fallback=1, notation=NOTATION)
def conductance_score(
    graph: GraphCuts, *, average: Average = "pooled", **shared: Unpack[GraphOptions]
) -> MaybeUndefined | ClusterValues:
    """Fraction of the edge weight that leaves its cluster.

    Parameters
    ----------
    average : {"pooled", "mean", None}, default "pooled"
        "pooled" is the sum of cut_c over S, as in DMoN. "mean" is the mean of cut_c / vol_c over
        the clusters with a volume. None returns an array of cut_c / min(vol_c, S - vol_c), as in
        networkx, in the sorted order of the labels. An entry is undefined where that divides by
        0, and can exceed 1 for a directed graph.

    Examples
    --------
    >>> path = [[0, 1, 0, 0], [1, 0, 2, 0], [0, 2, 0, 1], [0, 0, 1, 0]]
    >>> xm.conductance_score(path, [0, 0, 0, 1]), xm.conductance_score(path, [0, 0, 0, 0])
    (0.25, 1.0)
    >>> xm.conductance_score(path, ["a", "a", "b", "c"], average=None)
    array([0.5, 1. , 1. ])
    """
    xp = graph.xp
    if average is None:
        # S - vol_c would cancel for a cluster with nearly all the volume, so the others are summed.
        is_majority = graph.volume > graph.expand_to_clusters(graph.total) / 2
        minority_volume = graph.sum_by_item(xp.where(is_majority, 0.0, graph.volume))
        smaller = xp.where(is_majority, graph.expand_to_clusters(minority_volume), graph.volume)
        return ClusterValues(divide_safely(graph.cut, smaller, xp), smaller == 0)
    if average == "pooled":
        value = divide_safely(graph.sum_by_item(graph.cut), graph.total, xp)
    else:
        value = divide_safely(_sum_cut_shares(graph), graph.sum_by_item(graph.volume > 0), xp)
    return MaybeUndefined(value, graph.is_unsplit)


@graph_score(
    "ncut",
    high=math.inf,
    best="min",
    undefined=UNSPLIT_CASE,
    fallback=UNBOUNDED_FALLBACK,
    notation=NOTATION,
)
def normalized_cut_score(graph: GraphCuts, **shared: Unpack[GraphOptions]) -> MaybeUndefined:
    """Sum over clusters of the fraction of their edge weight that leaves them.

    It is the sum of cut_c / vol_c over the clusters with a volume, so it grows with their number.

    Examples
    --------
    >>> path = [[0, 1, 0, 0], [1, 0, 2, 0], [0, 2, 0, 1], [0, 0, 1, 0]]
    >>> xm.normalized_cut_score(path, [0, 0, 1, 1])
    1.0
    """
    return MaybeUndefined(_sum_cut_shares(graph), graph.is_unsplit)


def _sum_cut_shares(graph: GraphCuts) -> Array:
    """Return the sum of cut_c / vol_c in each item, with 0 for a cluster without volume."""
    return graph.sum_by_item(divide_safely(graph.cut, graph.volume, graph.xp))
