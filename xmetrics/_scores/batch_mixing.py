"""The neighbour scores of single-cell integration benchmarks: LISI, kBET and connectivity.

`NeighborSearch` reads the options `metric` and `n_neighbors`.
"""

import math
from typing import Literal, Unpack

from .._backends import Array
from .._core import InternalOptions, MaybeUndefined
from .._kernels.neighbors.connected_components import find_strong_components, find_weak_components
from .._kernels.neighbors.neighbor_label_counts import LabelCounts, gather_values
from .._kernels.neighbors.perplexity_calibration import calibrate_weights
from .._partition.neighborhood import Neighborhood, QuerySums
from .._primitives import scatter_max, scatter_sum, take_rows
from .dispersion import UNDEFINED, is_trivial
from .neighbor_options import (
    TOO_FEW_POINTS,
    TRIVIAL_LABELS,
    NeighborCount,
    NeighborMetric,
    OptionalNeighborCount,
    Perplexity,
    SignificanceLevel,
    neighbor_score,
)


def _compute_lisi(neighborhood: Neighborhood, perplexity: float) -> Array:
    """Return each point's inverse Simpson index: float64, of shape (n_points,)."""
    backend, xp = neighborhood.backend, neighborhood.backend.xp

    def compute_inverse_simpson(counts: LabelCounts, _: Array) -> Array:
        return xp.sum(counts.totals, axis=0) ** 2 / xp.sum(counts.totals**2, axis=0)

    if perplexity >= neighborhood.n_neighbors:  # equal weights have the greatest entropy
        return neighborhood.reduce_label_counts(compute_inverse_simpson)
    return neighborhood.reduce_label_counts(
        compute_inverse_simpson, lambda distances: calibrate_weights(distances, perplexity, backend)
    )


def _compute_scaled_median_lisi(neighborhood: Neighborhood, perplexity: float) -> float:
    """Return the median LISI, mapped from [1, n_labels] to [0, 1]. There must be two labels."""
    values = neighborhood.backend.xp.sort(_compute_lisi(neighborhood, perplexity))
    median = float(values[(values.shape[0] - 1) // 2] + values[values.shape[0] // 2]) / 2
    return (median - 1) / (neighborhood.references.n_clusters - 1)


@neighbor_score(low=1, high=math.inf, best=None, undefined=TOO_FEW_POINTS, fallback=math.nan)
def lisi_samples(
    neighborhood: Neighborhood,
    /,
    *,
    perplexity: Perplexity = 30,
    n_neighbors: OptionalNeighborCount = None,
    metric: NeighborMetric = "euclidean",
    **shared: Unpack[InternalOptions],
) -> Array:
    """The local inverse Simpson index: the effective number of labels around each point.

    Neighbours weigh exp(-beta * distance), with the beta that gives the weights the entropy
    log(perplexity). The values line up with the rows of X, and are NaN for dropped rows.

    Parameters
    ----------
    perplexity : float
        The effective number of neighbours, above 1. From `n_neighbors` on, the weights are equal.
    n_neighbors : int, optional
        The number of other points that are weighted; by default 3 * perplexity - 1.

    Examples
    --------
    >>> xm.lisi_samples([[0], [1], [2], [3]], [0, 0, 0, 1], n_neighbors=2).tolist()
    [1.0, 1.0, 2.0, 1.0]
    """
    return _compute_lisi(neighborhood, perplexity)


@neighbor_score()
def ilisi_score(
    neighborhood: Neighborhood,
    /,
    *,
    perplexity: Perplexity = 30,
    n_neighbors: OptionalNeighborCount = None,
    metric: NeighborMetric = "euclidean",
    **shared: Unpack[InternalOptions],
) -> MaybeUndefined | float:
    """How well batches mix: (median LISI - 1) / (B - 1), where the labels are B batches.

    Parameters
    ----------
    perplexity : float
        As for `lisi_samples`.
    n_neighbors : int, optional
        As for `lisi_samples`.

    Examples
    --------
    >>> xm.ilisi_score([[0], [1], [2], [3]], [0, 0, 1, 1], n_neighbors=2)
    1.0
    """
    if neighborhood.references.n_clusters == 1:
        return UNDEFINED
    return _compute_scaled_median_lisi(neighborhood, perplexity)


@neighbor_score(undefined=TRIVIAL_LABELS)
def clisi_score(
    neighborhood: Neighborhood,
    /,
    *,
    perplexity: Perplexity = 30,
    n_neighbors: OptionalNeighborCount = None,
    metric: NeighborMetric = "euclidean",
    **shared: Unpack[InternalOptions],
) -> MaybeUndefined | float:
    """How well cell types stay apart: (C - median LISI) / (C - 1), where the labels are C types.

    Parameters
    ----------
    perplexity : float
        As for `lisi_samples`.
    n_neighbors : int, optional
        As for `lisi_samples`.

    Examples
    --------
    >>> xm.clisi_score([[0], [1], [2], [7], [8], [9]], [0, 0, 0, 1, 1, 1], n_neighbors=2)
    1.0
    """
    if is_trivial(neighborhood.references):
        return UNDEFINED
    return 1 - _compute_scaled_median_lisi(neighborhood, perplexity)


@neighbor_score(undefined=TRIVIAL_LABELS)
def kbet_score(
    neighborhood: Neighborhood,
    /,
    *,
    n_neighbors: NeighborCount = 49,
    alpha: SignificanceLevel = 0.05,
    metric: NeighborMetric = "euclidean",
    **shared: Unpack[InternalOptions],
) -> MaybeUndefined | QuerySums:
    """The fraction of points around which the batches have their overall proportions (kBET).

    The labels are batches. A chi-squared test compares their counts in a point and its neighbours
    with those expected. With the cell types as `groups`, each type is searched and scored alone.

    Parameters
    ----------
    alpha : float
        A point is accepted if the p-value of its test is at least this.

    Examples
    --------
    >>> X = [[x] for x in range(10)]
    >>> xm.kbet_score(X, [0, 1] * 5, n_neighbors=4)
    1.0
    >>> xm.kbet_score(X, [0] * 5 + [1] * 5, n_neighbors=4)
    0.4
    """
    from scipy.special import chdtri

    batches, backend, xp = neighborhood.references, neighborhood.backend, neighborhood.backend.xp
    if is_trivial(batches):
        return UNDEFINED
    inverse_expected = batches.n_rows / ((n_neighbors + 1) * batches.sizes)

    def compute_statistic(counts: LabelCounts, own_codes: Array) -> Array:
        # The sum of (O - E)**2 / E is that of O**2 / E less that of O, so absent batches add
        # nothing. The point itself raises the O**2 of its batch by 2 * O + 1.
        scaled = counts.totals * gather_values(inverse_expected, counts.labels, backend)
        factors = xp.where(counts.labels == own_codes, counts.totals + 2, counts.totals)
        own_terms = take_rows(inverse_expected, own_codes, backend)
        return xp.sum(scaled * factors, axis=0) + own_terms - (n_neighbors + 1)

    statistics = neighborhood.reduce_label_counts(compute_statistic)
    return neighborhood.sum_over_queries(statistics <= float(chdtri(batches.n_clusters - 1, alpha)))


@neighbor_score(undefined=TRIVIAL_LABELS)
def graph_connectivity_score(
    neighborhood: Neighborhood,
    /,
    *,
    n_neighbors: NeighborCount = 14,
    connection: Literal["weak", "strong"] = "weak",
    metric: NeighborMetric = "euclidean",
    **shared: Unpack[InternalOptions],
) -> MaybeUndefined | float:
    """The mean over labels of the fraction of their points in their largest connected component.

    Only the edges of the kNN graph that join two points of the label count. A singleton scores 1.

    Parameters
    ----------
    connection : {"weak", "strong"}
        Follow edges in both directions, as scib does, or only from a point to its neighbours.

    Examples
    --------
    >>> X, labels = [[0], [1], [4], [5], [8], [9]], [0, 0, 1, 1, 0, 0]
    >>> xm.graph_connectivity_score(X, labels, n_neighbors=1)
    0.75
    """
    points, backend = neighborhood.references, neighborhood.backend
    if is_trivial(points):
        return UNDEFINED
    find_components = find_weak_components if connection == "weak" else find_strong_components
    components = find_components(neighborhood.indices, points.codes, backend)
    sizes = take_rows(scatter_sum(components, None, points.n_rows, backend), components, backend)
    largest = scatter_max(points.codes, backend.as_float64(sizes), points.n_clusters, backend)
    return float(backend.xp.mean(largest / points.sizes))
