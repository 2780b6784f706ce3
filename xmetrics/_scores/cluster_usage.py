"""Scores without true labels, which detect the collapse of a head or a codebook.

Noise does not count as a cluster.
"""

import math
from typing import Unpack

from .._backends import Array
from .._core import LabelOptions, MaybeUndefined, compute_ratio, divide_safely
from .._structures import Statistics
from .decorators import usage_score


@usage_score(high=math.inf, has_soft_form=True)
def cluster_entropy(table: Statistics, **shared: Unpack[LabelOptions]) -> Array:
    """Entropy of the cluster of a random sample, in nats; 0 if one cluster has them all.

    Examples
    --------
    >>> round(xm.cluster_entropy([0, 0, 1, 1]), 4)
    0.6931
    """
    return table.usage_entropy


@usage_score("perplexity", low=1, high=math.inf, has_soft_form=True)
def cluster_perplexity(table: Statistics, **shared: Unpack[LabelOptions]) -> Array:
    """The number of equally used clusters that would have the same entropy.

    Examples
    --------
    >>> round(xm.cluster_perplexity([0, 1, 2, 3]), 4)
    4.0
    """
    return table.xp.exp(table.usage_entropy)


@usage_score(high=math.inf)
def used_clusters(table: Statistics, **shared: Unpack[LabelOptions]) -> Array:
    """The number of clusters that have a sample.

    Examples
    --------
    >>> xm.used_clusters([7, 7, 9])
    2.0
    """
    return table.n_clusters


@usage_score(best="min", undefined="all samples are noise", fallback=1)
def largest_cluster_share(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """The fraction of the clustered samples that is in the largest cluster.

    Examples
    --------
    >>> xm.largest_cluster_share([7, 7, 7, 9])
    0.75
    """
    return compute_ratio(table.largest_cluster, table.n_clustered, table.xp)


@usage_score()
def coverage(table: Statistics, **shared: Unpack[LabelOptions]) -> Array:
    """The fraction of the samples that is not noise.

    Examples
    --------
    >>> xm.coverage([0, 0, 1, -1], noise_label=-1)
    0.75
    """
    return divide_safely(table.n_clustered, table.n_clustered + table.n_singletons, table.xp)
