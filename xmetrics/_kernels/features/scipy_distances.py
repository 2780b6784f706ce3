"""Distances between dense rows on the host, by any metric of SciPy or scikit-learn."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._backends import Array
from .distance_tiles import BlockMetric

BOOLEAN_METRICS = (
    "dice",
    "jaccard",
    "rogerstanimoto",
    "russellrao",
    "sokalmichener",
    "sokalsneath",
    "yule",
)


def _compute_haversine(a: Array, b: Array) -> Array:
    """Return the (n_a, n_b) angles between rows of (latitude, longitude), all in radians."""
    if a.shape[1] != 2:
        raise ValueError(
            f"haversine needs a latitude and a longitude, but X has {a.shape[1]} columns"
        )
    latitude_term, longitude_term = (
        np.sin(np.subtract.outer(a[:, i], b[:, i]) / 2) ** 2 for i in (0, 1)
    )
    longitude_term *= np.outer(np.cos(a[:, 0]), np.cos(b[:, 0]))
    return 2 * np.arcsin(np.sqrt(np.clip(latitude_term + longitude_term, 0, 1)))


def _compute_nan_euclidean(
    a: Array,
    b: Array,
    *,
    squared: bool = False,
    missing_values: float = math.nan,
    copy: bool = True,  # accepted for scikit-learn compatibility; the inputs are never modified
) -> Array:
    """Return the (n_a, n_b) Euclidean distances over the features that both rows have.

    Each squared distance is scaled by n_features over the number of features used.
    """
    is_missing = np.isnan if math.isnan(missing_values) else partial(np.equal, missing_values)
    present_a, present_b = ~is_missing(a), ~is_missing(b)
    total = np.zeros((len(a), len(b)))
    for feature in range(a.shape[1]):
        differences = np.subtract.outer(a[:, feature], b[:, feature])
        differences[~present_a[:, feature]] = differences[:, ~present_b[:, feature]] = 0
        total += np.square(differences, out=differences)
    total *= a.shape[1] / (present_a.astype(float) @ present_b.T.astype(float))
    return total if squared else np.sqrt(total)


NON_SCIPY_METRICS: dict[str, Callable[..., Array]] = {
    "haversine": _compute_haversine,
    "nan_euclidean": _compute_nan_euclidean,
}


def resolve_scipy_metric(
    x: Array, metric: Any, parameters: dict[str, Any], weights: Array | None
) -> tuple[Array, BlockMetric]:
    """Return `x` converted for `metric`, and a function for the distances of two blocks of it.

    `x` is float64, of shape (n_points, n_features). `metric` is a name or a callable, and
    `parameters` its keyword arguments. Missing variances or covariances are estimated from all of
    `x`, with `weights`. Raises ValueError if the metric rejects its arguments.
    """
    from scipy.spatial.distance import cdist

    x = x != 0 if metric in BOOLEAN_METRICS else x
    # SciPy would estimate these separately for each block. Every index is invariant to their scale.
    if metric == "seuclidean" and "V" not in parameters:
        variances = np.average((x - np.average(x, 0, weights)) ** 2, 0, weights)
        parameters = {**parameters, "V": variances}
    if metric == "mahalanobis" and "VI" not in parameters:
        covariances = np.atleast_2d(np.cov(x.T, ddof=0, aweights=weights))
        parameters = {**parameters, "VI": np.linalg.inv(covariances)}
    implementation = NON_SCIPY_METRICS.get(metric) if isinstance(metric, str) else None
    function = partial(implementation or partial(cdist, metric=metric), **parameters)
    block_metric = np.errstate(all="ignore")(function)  # the caller checks the result for NaN
    try:
        block_metric(x[:1], x[:1])
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"metric={metric!r} with options {sorted(parameters)} failed: {error}. Use "
            "'euclidean', 'cosine', 'precomputed' or another metric of SciPy or scikit-learn."
        ) from error
    return x, block_metric
