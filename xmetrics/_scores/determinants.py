"""Indices from the d x d scatter matrices: W within clusters, and T in total."""

import math
from functools import partial
from typing import Unpack

import numpy as np

from .._core import UNBOUNDED_FALLBACK, InternalOptions, MaybeUndefined, divide_safely
from .._partition.partition import Partition
from .._partition.scatter_matrix import (
    compute_log_determinant,
    compute_log_determinant_ratio,
    compute_within_scatter,
)
from .decorators import internal_index
from .dispersion import UNDEFINED

ratio_index = partial(
    internal_index,
    high=math.inf,
    undefined="the scatter within clusters is singular",
    fallback=-UNBOUNDED_FALLBACK,
)


def _exp(value: float) -> float:
    with np.errstate(over="ignore"):  # a determinant may be infinite
        return float(np.exp(value))


@ratio_index("DRI", low=1)
def det_ratio_index(
    partition: Partition, **shared: Unpack[InternalOptions]
) -> MaybeUndefined | float:
    """Volume of the total scatter over that within clusters: det T / det W.

    W is the scatter matrix of the points about their centroids, and T that about their mean.
    It can overflow with many features, where its logarithm does not.

    Examples
    --------
    >>> round(xm.det_ratio_index([[0], [1], [4], [5]], [0, 0, 1, 1]), 4)
    17.0
    """
    log_ratio = compute_log_determinant_ratio(partition)
    return UNDEFINED if log_ratio is None else _exp(log_ratio)


@ratio_index("LDRI")
def log_det_ratio_index(
    partition: Partition, **shared: Unpack[InternalOptions]
) -> MaybeUndefined | float:
    """The number of points times ln(det T / det W).

    W is the scatter matrix of the points about their centroids, and T that about their mean.

    Examples
    --------
    >>> round(xm.log_det_ratio_index([[0], [1], [4], [5]], [0, 0, 1, 1]), 4)
    11.3329
    """
    log_ratio = compute_log_determinant_ratio(partition)
    return UNDEFINED if log_ratio is None else partition.n_samples * log_ratio


@internal_index(
    "KDI",
    low=-math.inf,
    high=math.inf,
    best="min",
    undefined="use_normalized is set and all entries of the scatter matrix are equal",
)
def ksq_detw_index(
    partition: Partition, *, use_normalized: bool = False, **shared: Unpack[InternalOptions]
) -> MaybeUndefined | float:
    """The squared number of clusters times det W; 0 if W is singular.

    W is the scatter matrix of the points about their centroids.

    Parameters
    ----------
    use_normalized : bool
        First map the entries of W to [0, 1]. Only then can the result be negative.

    Examples
    --------
    >>> xm.ksq_detw_index([[0], [1], [4], [5]], [0, 0, 1, 1])
    4.0
    """
    xp, squared_count = partition.xp, partition.n_clusters**2
    if not use_normalized:
        return squared_count * _exp(compute_log_determinant(partition))
    scatter = compute_within_scatter(partition)
    shifted = scatter - xp.min(scatter)
    value_range = xp.max(shifted)
    with np.errstate(over="ignore"):
        determinant = float(xp.linalg.det(divide_safely(shifted, value_range, xp)))
    return MaybeUndefined(squared_count * determinant, float(value_range) == 0)
