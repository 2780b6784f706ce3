"""Bounds on a point's mean Euclidean distance to a cluster, from the moments of that cluster.

For a point x and a cluster with centroid c, let u = x - c, let z = y - c for its points y, and let
S = |x - y|^2. With s = E|z|^2, and `top` the largest eigenvalue of Cov(z):

    m = E S    =  |u|^2 + s
    v = Var S  <= (sd|z|^2 + 2 |u| sqrt(top))^2  <=  m (Var|z|^2 / s + 4 top)

The mean distance is at most sqrt(m), and at least |u| (Jensen). Its square is at least m - v / m
(Hoelder), so it is within a constant `slack` of m for each cluster, which one matrix product tests.
If no y is nearer to x than r, the remainder of Taylor's expansion gives a tighter lower bound:

    mean distance >= sqrt(m) - v / (2 sqrt(m) (sqrt(m) + r)^2)

A cluster whose lower bound exceeds the upper bound of another is not the nearest.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import concat_blocks, get_block_size, make_slices, scatter_add, take_rows
from ..._runtime.thread_pool import map_ordered
from .distance_tiles import estimate_center
from .pairwise_reduction import ClusterSortedPoints, concat_columns
from .segment_reductions import Centroids, compute_squared_norms

MIN_MEAN_SQUARE = 1e-200  # a divisor below this could overflow
# Error bounds for a squared distance: relative, per term of the matrix product, and absolute, for
# underflow. That of float64 also covers the errors of the moments.
FLOAT32_ERROR, FLOAT64_ERROR, UNDERFLOW_ERROR = 2.0**-24, 2.0**-40, 1e-30


class ClusterSpreads(NamedTuple):
    """How the differences z from each centroid are distributed: float64, of shape (n_clusters,)."""

    square_variances: Array  # Var|z|^2
    top_eigenvalues: Array  # upper bounds on the largest eigenvalue of Cov(z)
    squared_radii: Array  # max |z|^2


def compute_minimal_spreads(
    points: ClusterSortedPoints, centroids: Centroids, backend: Backend
) -> ClusterSpreads:
    """Return lower bounds on the `ClusterSpreads`, without reading the points."""
    mean_squares = centroids.within_squares / centroids.sizes
    max_ranks = np.minimum(np.diff(points.bounds), points.x.shape[1]).astype(np.float64)
    return ClusterSpreads(
        backend.xp.zeros_like(mean_squares),
        mean_squares / backend.from_numpy(max_ranks),
        mean_squares,
    )


def _iterate_cluster_batches(counts: Array, max_rows: int) -> Iterator[Array]:
    """Yield arrays of cluster indices, by descending point count. `counts` is a NumPy vector.

    Padded to its first cluster, a batch is at least half full. It has at most `max_rows` rows,
    unless it is a single cluster.
    """
    order = np.argsort(-counts, stable=True)
    while len(order):
        length = counts[order[0]]
        batch = order[: max(max_rows // length, 1)]
        batch = batch[2 * counts[batch] >= length]
        yield batch
        order = order[len(batch) :]


def _bound_top_eigenvalues(matrices: Array, backend: Backend) -> Array:
    """Return upper bounds on the largest eigenvalues of positive semi-definite `matrices`.

    They have shape (n_matrices, size, size) and trace at most 1. The bound is a root of the
    Frobenius norm of a power. Larger matrices get a lower power, since a product costs size^3.
    """
    n_squarings = sum(matrices.shape[1] <= size for size in (64, 128, 256))
    for _ in range(n_squarings):
        matrices = matrices @ matrices
    flattened = backend.xp.reshape(matrices, (matrices.shape[0], -1))
    return compute_squared_norms(flattened, backend) ** (0.5 ** (n_squarings + 1))


def compute_spreads(
    points: ClusterSortedPoints, centroids: Centroids, parallel: bool, backend: Backend
) -> ClusterSpreads:
    """Return the `ClusterSpreads` of `points`, using the thread pool if `parallel`."""
    xp, n_features, counts = backend.xp, points.x.shape[1], np.diff(points.bounds)
    max_rows = max(get_block_size(backend) // n_features, n_features)

    @np.errstate(under="ignore")
    def reduce_batch(batch: Array) -> ClusterSpreads:
        clusters, length = backend.from_numpy(batch), int(counts[batch[0]])
        starts, stops = (backend.from_numpy(points.bounds[batch + i, None]) for i in (0, 1))
        sizes, references, offsets, within_squares = (
            take_rows(field, clusters, backend)[:, None, ...] for field in centroids
        )
        mean_squares = xp.clip(within_squares / sizes, MIN_MEAN_SQUARE, None)
        variances, products, maxima = 0.0, 0.0, []
        for chunk in make_slices(length, max_rows):
            rows = starts + backend.arange(chunk.start, chunk.stop)
            fractions = backend.as_float64(rows < stops) / sizes  # 0 for the padding
            index = xp.reshape(xp.minimum(rows, stops - 1), (-1,))
            if points.weights is not None:
                fractions *= xp.reshape(take_rows(points.weights, index, backend), rows.shape)
            z = backend.as_float64(take_rows(points.x, index, backend))
            z = xp.reshape(z, (*rows.shape, n_features))
            z -= references
            z -= offsets
            squares = compute_squared_norms(xp.reshape(z, (-1, n_features)), backend)
            squares = xp.reshape(squares, rows.shape)
            maxima.append(xp.max(squares, axis=1))
            variances = variances + xp.sum(fractions * (squares - mean_squares) ** 2, axis=1)
            z *= xp.sqrt(fractions / mean_squares)[:, :, None]
            # The covariance and the Gram matrix have the same largest eigenvalue.
            products = products + (z.mT @ z if length > n_features else z @ z.mT)
        eigenvalues = _bound_top_eigenvalues(products, backend) * mean_squares[:, 0]
        return ClusterSpreads(variances, eigenvalues, xp.max(xp.stack(maxima), axis=0))

    batches = list(_iterate_cluster_batches(counts, max_rows))
    fields = concat_columns(list(map_ordered(reduce_batch, batches, parallel)), xp)
    position = backend.from_numpy(np.argsort(np.concatenate(batches)))
    return ClusterSpreads(*(take_rows(field, position, backend) for field in fields))


class CandidateFilter:
    """Finds the clusters that may have the minimum mean distance to a point, other than its own.

    It works in coordinates centered among the centroids, and scaled to a length of about 1.
    """

    @np.errstate(under="ignore")
    def __init__(self, centroids: Centroids, spreads: ClusterSpreads, backend: Backend) -> None:
        xp, self.backend = backend.xp, backend
        self.center = estimate_center(centroids.reference_points, backend)
        centers = (centroids.reference_points - self.center) + centroids.offsets
        norms = compute_squared_norms(centers, backend)
        squared_unit = float(xp.max(norms + spreads.squared_radii)) or 1.0
        self.scale = 1 / math.sqrt(squared_unit)
        norms, mean_squares, eigenvalues, squared_radii = (
            squares / squared_unit
            for squares in (
                norms,
                centroids.within_squares / centroids.sizes,
                spreads.top_eigenvalues,
                spreads.squared_radii,
            )
        )
        deviations = xp.sqrt(spreads.square_variances) / squared_unit
        slack = deviations**2 / xp.clip(mean_squares, MIN_MEAN_SQUARE, None) + 4 * eigenvalues
        slack = xp.minimum(slack, mean_squares)

        # A product's error is at most `relative_error` * (magnitude + the point's squared norm).
        n_terms, magnitudes = centers.shape[1] + 8, 2 * norms + mean_squares
        # Only the host qualifies, since a device may compute float32 products with fewer digits.
        use_float32 = backend is HOST and (
            np.median(slack - 32 * n_terms * FLOAT32_ERROR * magnitudes) > UNDERFLOW_ERROR
        )
        self.dtype = xp.float32 if use_float32 else xp.float64
        self.relative_error = n_terms * (FLOAT32_ERROR if use_float32 else FLOAT64_ERROR)
        errors = self.relative_error * magnitudes + UNDERFLOW_ERROR
        columns = xp.concat([-2 * self.scale * centers.T, (norms + mean_squares + errors)[None, :]])
        self.columns = xp.astype(columns, self.dtype)  # (n_features + 1, n_clusters)
        self.slack = xp.astype(slack + 2 * errors, self.dtype)
        self.moments = (
            errors,
            mean_squares,
            deviations,
            xp.sqrt(eigenvalues),
            xp.sqrt(squared_radii),
        )

    @np.errstate(under="ignore")
    def find_candidates(self, x: Array, codes: Array) -> tuple[Array, Array]:
        """Return the row and the cluster of each candidate, as two index vectors.

        `x`, of shape (n_rows, n_features), holds points of the clusters `codes`. Each row gets at
        least one candidate, and its nearest other cluster is among them.
        """
        backend, xp = self.backend, self.backend.xp
        centered = xp.astype(x, xp.float64)
        centered -= self.center
        centered *= self.scale
        norms = compute_squared_norms(centered, backend)
        row_errors = self.relative_error * norms
        left = xp.astype(centered, self.dtype)
        left = xp.concat([left, xp.ones_like(left[:, :1])], axis=1)
        index, reduced_products, minima = self._filter_by_slack(left, codes, 2 * row_errors)

        n_clusters = self.slack.shape[0]
        rows, clusters = index // n_clusters, index % n_clusters
        errors, mean_squares, deviations, root_eigenvalues, radii = (
            take_rows(field, clusters, backend) for field in self.moments
        )
        min_upper_bounds = xp.sqrt(xp.clip(minima + norms + 2 * row_errors, 0.0, None))
        # The interval of m, widened by the rounding of the product and of the slack.
        m = reduced_products + backend.as_float64(take_rows(self.slack, clusters, backend))
        m += take_rows(norms, rows, backend)
        errors += take_rows(row_errors, rows, backend)
        high_m, low_m = m + errors, xp.clip(m - 2 * errors, 0.0, None)
        max_u, min_u = (xp.sqrt(xp.clip(x - mean_squares, 0.0, None)) for x in (high_m, low_m))
        v, root = (deviations + 2 * max_u * root_eigenvalues) ** 2, xp.sqrt(low_m)
        r = xp.clip(min_u - radii, 0.0, None)
        excess = root - take_rows(min_upper_bounds, rows, backend)
        kept = backend.as_index(xp.nonzero(2 * excess * root * (root + r) ** 2 <= v)[0])
        return take_rows(rows, kept, backend), take_rows(clusters, kept, backend)

    def _filter_by_slack(
        self, left: Array, codes: Array, margins: Array
    ) -> tuple[Array, Array, Array]:
        """Find the entries of `left @ columns - slack` within `margins` of their row's minimum.

        That minimum is of `left @ columns`, and both exclude the row's own column in `codes`.
        Return the flat indices of those entries, their float64 values, and the float64 minima.
        """
        backend, xp, n_clusters = self.backend, self.backend.xp, self.slack.shape[0]
        block_rows = max(2 * get_block_size(backend) // n_clusters, 128)
        own_columns = backend.arange(0, left.shape[0]) % block_rows * n_clusters + codes
        infinities, margins = xp.full_like(left[:, 0], math.inf), xp.astype(margins, self.dtype)
        indices, values, minima = [], [], []
        for rows in make_slices(left.shape[0], block_rows):
            flat = xp.reshape(left[rows, :] @ self.columns, (-1,))
            flat = scatter_add(flat, own_columns[rows], infinities[rows], backend)
            products = xp.reshape(flat, (-1, n_clusters))
            minima.append(xp.min(products, axis=1))
            products -= self.slack
            is_candidate = products <= (minima[-1] + margins[rows])[:, None]
            index = backend.as_index(xp.nonzero(xp.reshape(is_candidate, (-1,)))[0])
            indices.append(index + rows.start * n_clusters)
            values.append(take_rows(xp.reshape(products, (-1,)), index, backend))
        return (
            concat_blocks(indices, backend),
            backend.as_float64(concat_blocks(values, backend)),
            backend.as_float64(concat_blocks(minima, backend)),
        )
