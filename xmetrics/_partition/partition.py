"""`Partition`: points with their clusters, and the intermediate results that indices share."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from functools import cached_property, wraps
from operator import add
from typing import Any

import numpy as np

from .._backends import Array, Backend
from .._core import Query
from .._inputs.label_encoding import decode_labels
from .._kernels.features.centroids import (
    compute_max_overlaps,
    read_floats,
    summarise_moments,
    summarise_overlaps,
)
from .._kernels.features.chunked_moments import sum_moments, sum_radii
from .._kernels.features.pairwise_reduction import ClusterSortedPoints
from .._kernels.features.precomputed_distances import select_distances
from .._kernels.features.segment_reductions import (
    Centroids,
    Clusters,
    argsort_by_cluster,
    attach_weights,
    compute_float32_extent,
    compute_squared_norms,
    find_clusters,
    map_points,
    normalize_rows,
)
from .._kernels.features.sparse_centroids import SparseCentroids, should_keep_sparse
from .._primitives import apply_weights, scatter_sum, take_rows
from .._structures import FeatureMatrix
from .centroid_statistics import CentroidStatistics, SparseCentroidStatistics

MAX_SINGLE_KERNEL_SIZE = 1 << 16  # elements of X; above it, moments are worth caching
NOT_FINITE_MESSAGE = "X has NaN or infinite values. Fill those rows, or drop them with mask=."
ZERO_ROWS_MESSAGE = "X has rows of zeros, which have no cosine distance. Drop them with mask=."


class Partition:
    """The rows of `features` with their `clusters`, none of which is empty.

    `codes`, of shape (n_rows,), numbers the clusters from 0. `sizes`, of shape (n_clusters,), holds
    their summed weights. Everything else is computed on first use, and cached.
    """

    # Beyond these total sums of squares, some square or product could overflow or underflow.
    min_total_squares, max_total_squares = 1e-120, 1e120
    has_fractional_weights = False
    queries: Collection[Query] = ()  # all that will be evaluated on it, to plan shared passes

    def __init__(
        self,
        features: FeatureMatrix,
        clusters: Clusters,
        categories: list[Any] | None,
        progress: bool,
    ) -> None:
        self.features, self.clusters = features, clusters
        self.categories, self.progress = categories, progress
        self.backend: Backend = features.backend
        self.xp, self.codes, self.sizes = self.backend.xp, clusters.codes, clusters.sizes
        self.n_rows, self.n_features = features.array.shape
        self.weights = weights = clusters.weights
        self.n_samples: float = self.n_rows  # with weights, their sum
        if weights is not None:
            self.n_samples = float(self.xp.sum(self.sizes))
            self.has_fractional_weights = bool(self.xp.any(weights != self.xp.floor(weights)))
        self.n_clusters: int = clusters.ids.shape[0]
        self.results: dict[Any, Any] = {}  # the cache of `cache_on_partition` and `get_pair_sums`
        self._unvalidated_statistics: CentroidStatistics | None = None

    @cached_property
    def labels(self) -> list[Any]:
        return decode_labels(self.clusters.ids, self.categories, self.backend)

    @property
    def has_only_singletons(self) -> bool:
        return self.n_samples <= self.n_rows == self.n_clusters

    def sum_weighted(self, values: Array) -> float:
        """Return the weighted sum of `values`, of shape (n_rows,)."""
        return float(self.xp.sum(apply_weights(values, self.weights)))

    def _take_weights(self, index: Array) -> Array | None:
        return None if self.weights is None else take_rows(self.weights, index, self.backend)

    def select_rows(self, index: Array, *, is_precomputed: bool) -> Partition:
        """Return the partition of the rows at `index`.

        With `is_precomputed`, the features are a distance matrix, whose columns are selected too.
        """
        backend, features = self.backend, self.features
        clusters = find_clusters(take_rows(self.codes, index, backend), backend)
        clusters = clusters._replace(ids=take_rows(self.clusters.ids, clusters.ids, backend))
        clusters = attach_weights(clusters, self._take_weights(index), backend)
        rows = select_distances(features, index) if is_precomputed else features.select_rows(index)
        return Partition(rows, clusters, self.categories, self.progress)

    @cached_property
    def validated(self) -> tuple[FeatureMatrix, CentroidStatistics]:
        """The features, shifted and scaled if necessary, and their statistics. Raises for NaN."""
        rows, clusters, backend = self.features, self.clusters, self.backend
        statistics = self._unvalidated_statistics or CentroidStatistics.from_moments(
            sum_moments(rows, clusters), 1.0, backend
        )
        if not self.min_total_squares <= statistics.wgss + statistics.bgss < self.max_total_squares:
            rows, unit = self._rescale_features(statistics)
            statistics = CentroidStatistics.from_moments(sum_moments(rows, clusters), unit, backend)
        if statistics.far_reference_count:  # a reference point is an outlier: use the centroids
            reference_points = statistics.centroids.reference_points + statistics.centroids.offsets
            statistics = CentroidStatistics.from_moments(
                sum_moments(rows, clusters, reference_points), statistics.unit, backend
            )
        return rows, statistics

    def _rescale_features(self, statistics: CentroidStatistics) -> tuple[FeatureMatrix, float]:
        """Return the features divided by a power of two near their maximum, and that power."""
        as_float64 = self.backend.as_float64
        # Shift too, since a large constant feature can mask a tiny variance.
        shift = (
            statistics.centroids.reference_points[0, :]
            if statistics.wgss + statistics.bgss < 1
            else 0.0
        )
        rows = self.features.compose(lambda x: as_float64(x) - shift)
        max_magnitude = max(rows.reduce_chunks(_compute_block_maxima, add))
        if not math.isfinite(max_magnitude):
            raise ValueError(NOT_FINITE_MESSAGE)
        unit = math.ldexp(1.0, math.frexp(max_magnitude)[1] - 1)
        # In two steps, since some devices divide by multiplying with the inverse.
        sqrt_unit = math.ldexp(1.0, math.frexp(unit)[1] // 2)
        return rows.compose(lambda x: x / sqrt_unit / (unit / sqrt_unit)), unit

    @cached_property
    def sparse_centroids(self) -> SparseCentroids | None:
        """The centroids, if the features are sparse and dense ones would be larger; else None.

        Raises for NaN.
        """
        x = self.features.array
        if not (self.features.is_sparse and should_keep_sparse(x, self.n_clusters)):
            return None
        check_finite_array(x.data)
        return SparseCentroids(x, self.clusters)

    def check_finite(self) -> None:
        """Raise ValueError if the features have NaN or infinite values."""
        _ = self.statistics  # computing them validates the features

    @property
    def rows(self) -> FeatureMatrix:
        """The validated features, divided by the `unit` of their statistics."""
        return self.validated[0]

    @cached_property
    def statistics(self) -> CentroidStatistics:
        """The centroid statistics, in the unit of `sparse_centroids` if set, or else of `rows`."""
        sparse = self.sparse_centroids
        statistics = self.validated[1] if sparse is None else SparseCentroidStatistics(sparse)
        statistics.has_fractional_weights = self.has_fractional_weights
        return statistics

    @property
    def centroids(self) -> Centroids:
        return self.validated[1].centroids

    def sum_centroid_terms(
        self, compute_terms: Callable[[FeatureMatrix, Centroids], Array]
    ) -> float:
        """Return the sum of `compute_terms(self.rows, self.centroids)`.

        On a device it is computed before the features are validated, so that one synchronisation
        reads both results. It is recomputed only if validation rescales or recentres them.
        """
        backend = self.backend
        if not backend.can_validate_eagerly and "validated" not in vars(self):
            centroids, totals = summarise_moments(
                sum_moments(self.features, self.clusters), backend
            )
            total = self.xp.sum(compute_terms(self.features, centroids))
            *totals, total = read_floats(totals, backend, total)
            self._unvalidated_statistics = CentroidStatistics(centroids, totals, 1.0, backend)
            if self.statistics is self._unvalidated_statistics:
                return total
        rows, statistics = self.validated
        return float(self.xp.sum(compute_terms(rows, statistics.centroids)))

    def sum_max_overlaps(self) -> float:
        """Return the sum of each cluster's maximum overlap: Davies-Bouldin times `n_clusters`."""
        x, is_plain = self.features.array, self.weights is None and self.features.prepare is None
        is_small = type(x) is np.ndarray and x.size <= MAX_SINGLE_KERNEL_SIZE
        if is_plain and is_small and "validated" not in vars(self):
            _, within, between, far_count, total = summarise_overlaps(
                x, self.clusters, self.backend
            )
            if (
                self.min_total_squares <= within + between < self.max_total_squares
                and not far_count
            ):
                return total
        if sparse := self.sparse_centroids:
            return float(sparse.compute_max_overlaps(sparse.sum_radii()).sum())
        return self.sum_centroid_terms(
            lambda rows, centroids: compute_max_overlaps(
                centroids, sum_radii(rows, self.clusters, centroids), self.backend
            )
        )

    @cached_property
    def point_cluster_sizes(self) -> Array:
        """Per point, the size of its cluster."""
        return take_rows(self.sizes, self.codes, self.backend)

    @cached_property
    def order(self) -> Array:
        """The row indices, sorted by cluster."""
        return argsort_by_cluster(self.clusters, self.backend)

    @cached_property
    def sorted(self) -> ClusterSortedPoints:
        """The dense `rows` in `order`, with their clusters."""
        self.check_dense()
        x = self.rows.take(self.order)
        return self.attach_clusters(x, compute_float32_extent(x, self.backend))

    def attach_clusters(self, x: Array, extent: float | None = None) -> ClusterSortedPoints:
        """Return the points `x`, which must be in `self.order`, with their clusters and weights."""
        codes = take_rows(self.codes, self.order, self.backend)
        return make_sorted_points(
            x, codes, self.sizes, extent, self.backend, self._take_weights(self.order)
        )

    def check_dense(self) -> None:
        if self.features.is_sparse:
            raise TypeError("X is sparse, which this index does not take. Pass X.toarray().")

    @cached_property
    def normalized(self) -> NormalizedPartition:
        backend = self.backend
        rows = self.features.compose(lambda x: normalize_rows(x, backend))
        return NormalizedPartition(
            rows.materialize_if_small(), self.clusters, self.categories, self.progress
        )


class NormalizedPartition(Partition):
    """Points of unit length, where squared distance is twice the cosine distance."""

    min_total_squares = 0.0  # shifting them would change their lengths

    def check_no_zero_rows(self, among: Array) -> None:
        """Raise for a row of zeros in a cluster where boolean `among`, (n_clusters,), is True."""
        xp, backend = self.xp, self.backend
        is_zero_row = map_points(
            lambda x, codes: (
                (compute_squared_norms(x, backend) == 0) & take_rows(among, codes, backend)
            ),
            self.features,
            self.codes,
        )
        if xp.any(is_zero_row):
            raise ValueError(ZERO_ROWS_MESSAGE)


def check_finite_array(values: Array) -> None:
    """Raise ValueError if the NumPy array `values`, taken from X, has NaN or infinite values."""
    if not np.isfinite(values).all():
        raise ValueError(NOT_FINITE_MESSAGE)


def cache_on_partition[Value](
    compute: Callable[[Partition], Value],
) -> Callable[[Partition], Value]:
    """Decorate `compute(partition)` to cache its result in `partition.results`."""

    @wraps(compute)
    def lookup(partition: Partition) -> Value:
        if compute not in partition.results:
            partition.results[compute] = compute(partition)
        return partition.results[compute]

    return lookup


def _compute_block_maxima(rows: FeatureMatrix) -> list[float]:
    """Return each block's maximum magnitude; inf for NaN, which JAX's max can skip."""
    xp = rows.backend.xp
    maxima = rows.map(
        lambda x, _: xp.max(xp.where(xp.isnan(x), math.inf, xp.abs(x))), rows.get_rows_per_block()
    )
    return rows.backend.to_numpy(xp.stack(list(maxima))).tolist()


def make_sorted_points(
    x: Array,
    codes: Array,
    sizes: Array,
    extent: float | None,
    backend: Backend,
    weights: Array | None = None,
) -> ClusterSortedPoints:
    """Return the `ClusterSortedPoints` of `x`, whose rows are sorted by `codes`. Synchronises.

    `codes` and `weights` have shape (n_rows,), and `sizes` (n_clusters,). `extent` is the result of
    `compute_float32_extent`, or None to compute distances in float64.
    """
    counts = sizes if weights is None else scatter_sum(codes, None, sizes.shape[0], backend)
    bounds = np.concatenate([[0], np.cumsum(backend.to_numpy(counts).astype(np.int64))])
    return ClusterSortedPoints(x, codes, sizes, bounds, extent, weights)
