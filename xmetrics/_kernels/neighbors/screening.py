"""Low-precision copies of the points, whose distances select the candidates for exact ranking.

The points are centered and scaled, and for the cosine distance normalized first. A point's radius
is its norm after that. Rounding errors are bounded in terms of the query's radius alone, since the
radius of a reference is at most that plus their distance.
"""

import math
from typing import NamedTuple

from ..._backends import Array, Backend
from ..features.segment_reductions import normalize_rows
from .exact_distances import FeatureMetric

CENTER_SAMPLE_SIZE = 127  # rows
# Added to the radius of a unit vector, so that the error bounds also cover its normalization.
NORMALIZATION_RADIUS = 1e-8


class ScreeningTransform(NamedTuple):
    """The map from a point x to `(x - center) * scale`, after normalization if `normalizes`."""

    center: Array  # (n_features,) float64
    scale: float  # a power of two
    normalizes: bool
    backend: Backend

    def apply(self, x: Array) -> Array:
        """Return the transformed rows of `x`, in float64."""
        x = normalize_rows(x, self.backend) if self.normalizes else x
        centered = self.backend.as_float64(x) - self.center
        centered *= self.scale
        return centered

    @property
    def radius_margin(self) -> float:
        """The amount to add to each radius."""
        return NORMALIZATION_RADIUS * self.scale * self.normalizes


def fit_screening_transform(
    references: Array, queries: Array, metric: FeatureMetric, max_exponent: int, backend: Backend
) -> ScreeningTransform:
    """Return a transform that brings all coordinates below `2**max_exponent` in magnitude."""
    xp, normalizes = backend.xp, metric == "cosine"
    sample = backend.as_float64(references[:: -(-references.shape[0] // CENTER_SAMPLE_SIZE), :])
    sample = normalize_rows(sample, backend) if normalizes else sample
    center = xp.sort(sample, axis=0, stable=False)[sample.shape[0] // 2, :]
    extent = 2.0
    if not normalizes:
        extremes = [reduce(x, axis=0) for x in (references, queries) for reduce in (xp.min, xp.max)]
        extent = float(xp.max(xp.abs(backend.as_float64(xp.stack(extremes)) - center)))
    scale = math.ldexp(1.0, min(max_exponent - math.frexp(extent)[1], 900))
    return ScreeningTransform(center, scale, normalizes, backend)


def bound_product_error(square: Array, radius: Array, relative_error: float) -> Array:
    """Return a bound on the error of a squared distance from |a|² + |b|² - 2ab.

    `square` is at least 0, and at least the true or the computed value. `radius` is |a|, and the
    error is at most `relative_error * (|a| + |b|)²`. The arguments may be floats or arrays.
    """
    return relative_error * ((2 * radius + square**0.5) / (1 - relative_error**0.5)) ** 2
