"""The within-cluster scatter matrix W, its determinant, and the ratio to the total scatter T."""

import math
from collections.abc import Callable
from functools import reduce
from operator import add

from .._backends import Array
from .._kernels.features.centroids import center_centroids
from .._kernels.features.segment_reductions import (
    Centroids,
    compute_centroid_distances,
    compute_residuals,
    compute_squared_norms,
    map_points,
)
from .._primitives import apply_weights, slice_optional
from .._runtime.allocation import check_allocation
from .._structures import FeatureMatrix
from .partition import Partition, cache_on_partition

# Thresholds for eigenvalues of W scaled to a unit diagonal, where no feature's scale matters.
ZERO_TOLERANCE = 2.0**-48  # times n_features; smaller values are indistinguishable from 0
WELL_CONDITIONED_THRESHOLD = 1e-7  # larger values are accurate to nine digits


def _reduce_residuals(
    partition: Partition,
    function: Callable[[Array], Array],
    centroids: Centroids,
    combine: Callable[[Array, Array], Array] = add,
) -> Array:
    """Return `function(residuals)` of all blocks of rows, reduced with `combine`.

    `residuals`, of shape (block_size, n_features), is (point - centroid) * sqrt(weight).
    """

    def process_chunk(rows: FeatureMatrix, codes: Array, sqrt_weights: Array | None) -> Array:
        def process_block(x: Array, row_slice: slice) -> Array:
            residuals = compute_residuals(
                x, codes[row_slice], centroids.reference_points, centroids.offsets, rows.backend
            )
            return function(apply_weights(residuals, slice_optional(sqrt_weights, row_slice)))

        block_size = max(rows.get_rows_per_block(), rows.shape[1])
        return reduce(combine, rows.map_products(process_block, block_size))

    sqrt_weights = None if partition.weights is None else partition.xp.sqrt(partition.weights)
    return partition.rows.reduce_chunks(process_chunk, combine, partition.codes, sqrt_weights)


@cache_on_partition
def compute_within_scatter(partition: Partition) -> Array:
    """Return W, of shape (n_features, n_features), for the rescaled `partition.rows`."""
    check_allocation(
        8 * partition.n_features**2,
        f"X has {partition.n_features:,} features, and their scatter matrix",
        "Reduce the features first, or use an index without determinants.",
    )
    return _reduce_residuals(
        partition, lambda residuals: residuals.T @ residuals, partition.centroids
    )


@cache_on_partition
def _decompose_scatter(partition: Partition) -> tuple[Array, Array, Array] | None:
    """Return `scales` = sqrt(diag(W)), and the eigenvalues and eigenvectors of W at unit diagonal.

    That matrix is W / outer(scales, scales). Returns None if W is singular.
    """
    xp, backend, n_features = partition.xp, partition.backend, partition.n_features
    if partition.statistics.wgss == 0 or partition.n_rows - partition.n_clusters < n_features:
        return None
    scales = xp.sqrt(xp.linalg.diagonal(compute_within_scatter(partition)))
    if xp.any(scales == 0):
        return None
    eigenvalues, eigenvectors = xp.linalg.eigh(
        compute_within_scatter(partition) / scales / scales[:, None]
    )
    min_eigenvalue = float(xp.min(eigenvalues))
    if min_eigenvalue > WELL_CONDITIONED_THRESHOLD:
        return scales, eigenvalues, eigenvectors
    if min_eigenvalue <= ZERO_TOLERANCE * n_features and _is_singular_without_outliers(partition):
        return None
    # Forming W has squared the condition number, which a QR factorisation does not.
    r_factor = _reduce_residuals(
        partition,
        lambda residuals: backend.xp.linalg.qr(residuals / scales)[1],
        partition.centroids,
        lambda first, second: backend.xp.linalg.qr(backend.xp.concat([first, second]))[1],
    )
    _, singular_values, eigenvectors = xp.linalg.svd(r_factor, full_matrices=False)
    return (
        None
        if xp.min(singular_values) <= ZERO_TOLERANCE * n_features
        else (scales, singular_values**2, eigenvectors.T)
    )


def _is_singular_without_outliers(partition: Partition) -> bool:
    """Return whether W is singular, by a test that is robust to outliers.

    One distant point can dominate W. Its rank is unchanged if residuals are taken from a member of
    each cluster, and clipped to their median length.
    """
    xp, backend, rows = partition.xp, partition.backend, partition.rows
    reference_points = backend.as_float64(rows.take(partition.clusters.last_member_indices))
    members = partition.centroids._replace(
        reference_points=reference_points, offsets=xp.zeros_like(reference_points)
    )
    lengths = map_points(
        lambda x, codes: compute_centroid_distances(x, codes, members, backend),
        rows,
        partition.codes,
    )
    lengths = xp.sort(lengths[lengths > 0])
    median = lengths[lengths.shape[0] // 2]

    def compute_clipped_scatter(residuals: Array) -> Array:
        xp = backend.xp
        residuals = (
            residuals
            / xp.maximum(xp.sqrt(compute_squared_norms(residuals, backend)), median)[:, None]
        )
        return residuals.T @ residuals

    scatter = _reduce_residuals(partition, compute_clipped_scatter, members)
    scales = xp.sqrt(xp.linalg.diagonal(scatter))
    if xp.any(scales == 0):
        return True
    eigenvalues = xp.linalg.eigvalsh(scatter / scales / scales[:, None])
    return float(xp.min(eigenvalues)) <= ZERO_TOLERANCE * partition.n_features


def compute_log_determinant(partition: Partition) -> float:
    """Return ln det W, in the original feature unit; -inf if W is singular."""
    if (factors := _decompose_scatter(partition)) is None:
        return -math.inf
    xp, (scales, eigenvalues, _) = partition.xp, factors
    _, dense_statistics = partition.validated
    log_unit = 2 * scales.shape[0] * math.log(dense_statistics.unit)
    return float(xp.sum(xp.log(eigenvalues)) + 2 * xp.sum(xp.log(scales))) + log_unit


@cache_on_partition
def compute_log_determinant_ratio(partition: Partition) -> float | None:
    """Return ln(det T / det W); None if W is singular."""
    if (factors := _decompose_scatter(partition)) is None:
        return None
    scales, eigenvalues, eigenvectors = factors
    xp, centered = partition.xp, center_centroids(partition.centroids, partition.backend)
    # T = W + B, so the ratio is the product of 1 + each eigenvalue of the whitened B.
    whitening = eigenvectors / scales[:, None] / xp.sqrt(eigenvalues)
    singular_values = xp.linalg.svdvals((centered * xp.sqrt(partition.sizes)[:, None]) @ whitening)
    return float(xp.sum(xp.log1p(singular_values**2)))
