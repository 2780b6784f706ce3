"""Merging of cluster moments, and the statistics that follow from them without the points."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import override

import numpy as np

from .._backends import HOST, Array, Backend
from .._kernels.features.centroids import (
    COINCIDENCE_TOLERANCE,
    compute_centroids,
    compute_max_overlaps,
    read_floats,
    summarise_moments,
)
from .._kernels.features.segment_reductions import Centroids, ClusterMoments, compute_squared_norms
from .._kernels.features.sparse_centroids import SparseCentroids
from .._primitives import scalar_namespace, scatter_max, scatter_sum, take_rows


@np.errstate(all="ignore")  # NaN passes silently
def merge_moments(
    moments: ClusterMoments, codes: Array, n_clusters: int, backend: Backend
) -> ClusterMoments:
    """Return `n_clusters` moments, by merging the rows of `moments` that have equal `codes`.

    `codes` has shape (n_rows,), with values in [0, n_clusters). Rows and clusters may be empty. The
    update is that of Chan et al. (1979). The new reference points are the merged centroids, so no
    sum cancels however many merges follow. It does not synchronise.
    """
    xp, sizes = backend.xp, scatter_sum(codes, moments.sizes, n_clusters, backend)
    centroids, is_used = compute_centroids(moments, backend), moments.sizes > 0

    def subtract_reference_points(reference_points: Array) -> Array:
        """Return each row's centroid minus its cluster's reference point; 0 for empty rows."""
        differences = (
            moments.reference_points - take_rows(reference_points, codes, backend)
        ) + centroids.offsets
        return xp.where(is_used[:, None], differences, 0.0)

    row_indices = xp.where(is_used, backend.as_float64(backend.arange(0, codes.shape[0])), 0.0)
    member_rows = backend.as_index(scatter_max(codes, row_indices, n_clusters, backend))
    reference_points = xp.where(
        sizes[:, None] > 0, take_rows(moments.reference_points, member_rows, backend), 0.0
    )
    sums = scatter_sum(
        codes,
        moments.sizes[:, None] * subtract_reference_points(reference_points),
        n_clusters,
        backend,
    )
    reference_points = reference_points + sums / xp.where(sizes == 0, 1.0, sizes)[:, None]
    differences = subtract_reference_points(reference_points)
    squares = centroids.within_squares + moments.sizes * compute_squared_norms(differences, backend)
    sums = scatter_sum(codes, moments.sizes[:, None] * differences, n_clusters, backend)
    return ClusterMoments(
        sizes, reference_points, sums, scatter_sum(codes, squares, n_clusters, backend)
    )


class CentroidStatistics:
    """The inputs of the centroid formulas, as Python floats, with lengths divided by `unit`.

    `wgss` and `bgss` are the sums of squares within and between clusters. `far_reference_count` is
    the number of reference points that are too far from their centroid for accurate sums.
    """

    xp = scalar_namespace
    has_fractional_weights = False

    def __init__(
        self, centroids: Centroids, totals: Sequence[float], unit: float, backend: Backend
    ) -> None:
        self.centroids, self.unit, self.backend = centroids, unit, backend
        self.n_clusters: int = centroids.sizes.shape[0]
        self.n_samples, self.wgss, between, self.far_reference_count = totals
        self.bgss = 0.0 if between <= COINCIDENCE_TOLERANCE * self.wgss < math.inf else between

    @classmethod
    def from_moments(
        cls, moments: ClusterMoments, unit: float, backend: Backend
    ) -> CentroidStatistics:
        """Return the statistics of `moments`, in which no cluster may be empty."""
        centroids, totals = summarise_moments(moments, backend)
        return cls(centroids, read_floats(totals, backend), unit, backend)

    @property
    def has_only_singletons(self) -> bool:
        # Fractional weights can add up to the number of clusters by chance.
        return self.wgss == 0 and self.n_samples <= self.n_clusters

    @cached_property
    def log_variances(self) -> float:
        """The sum of n_k ln(W_k / n_k), in the original feature unit; -inf if some W_k is 0."""
        xp, (sizes, _, _, within) = self.backend.xp, self.centroids
        is_zero = within == 0
        logs = xp.where(is_zero, -math.inf, xp.log(xp.where(is_zero, 1.0, within / sizes)))
        return float(xp.sum(sizes * logs)) + 2 * self.n_samples * math.log(self.unit)

    def compute_max_overlaps(self, summed_radii: Array) -> Array:
        """Return, per cluster, the maximum over others of (sum of mean radii) / centroid distance.

        `summed_radii`, of shape (n_clusters,), sums each cluster's distances to its centroid.
        """
        return compute_max_overlaps(self.centroids, summed_radii, self.backend)

    @cached_property
    def _nearest_centroid_squares(self) -> Array:
        """Per cluster, the squared distance to the nearest centroid; 0 if there is no other."""
        xp = self.backend.xp
        # Balls of radius 1/2 overlap by the inverse of the distance between them.
        inverse = self.compute_max_overlaps(self.centroids.sizes / 2)
        return (1 / xp.where(inverse == 0, math.inf, inverse)) ** 2

    @cached_property
    def min_centroid_distance_squared(self) -> float:
        """The minimum squared distance between two centroids."""
        return float(self.backend.xp.min(self._nearest_centroid_squares))

    @cached_property
    def within_fraction_sum(self) -> float:
        """The sum of W_k / (W_k + n_k d_k²); inf if a denominator is 0.

        d_k is the distance from centroid k to the nearest other centroid.
        """
        xp, (sizes, _, _, within) = self.backend.xp, self.centroids
        squares = within + sizes * self._nearest_centroid_squares
        is_zero = squares == 0
        return float(xp.sum(xp.where(is_zero, math.inf, within / xp.where(is_zero, 1.0, squares))))


class SparseCentroidStatistics(CentroidStatistics):
    """Statistics without dense centroids: `centroids` has only `sizes` and `within_squares`."""

    def __init__(self, sparse: SparseCentroids) -> None:
        sizes, within = sparse.clusters.sizes, sparse.within_squares
        totals = float(sizes.sum()), float(within.sum()), sparse.between, 0
        super().__init__(Centroids(sizes, None, None, within), totals, sparse.unit, HOST)
        self.sparse = sparse

    @override
    def compute_max_overlaps(self, summed_radii: Array) -> Array:
        return self.sparse.compute_max_overlaps(summed_radii)
