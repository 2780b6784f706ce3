"""Strategies that compute pairwise distances for precomputed, sparse, SciPy and custom metrics."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, Array, Backend
from .._core import check_choice
from .._inputs.conversion import get_dtype_kind
from .._kernels.features import sparse_distances as sparse
from .._kernels.features.distance_tiles import BlockMetric
from .._kernels.features.precomputed_distances import CondensedMatrix
from .._kernels.features.scipy_distances import resolve_scipy_metric
from .._structures import FeatureMatrix
from .distance_symmetry import check_both_triangles
from .partition import ZERO_ROWS_MESSAGE, Partition, check_finite_array


class DistanceStrategy(NamedTuple):
    """Computes each row's summed distances to each cluster, block by block."""

    rows: FeatureMatrix
    totals: Callable[[Array, slice], Array]  # (block, its row slice) -> (block_size, n_clusters)
    width: int  # number of distances computed per row


class RowStrategy(NamedTuple):
    """Computes full rows of the distance matrix, block by block."""

    rows: FeatureMatrix
    distances: Callable[[Array, slice], Array]  # (block, its row slice) -> (block_size, n_rows)


class SymmetricStrategy(NamedTuple):
    """Computes each pair's distance once, with `between(a, b)` on two blocks of `x`."""

    x: Array
    between: BlockMetric


MAX_DISTANCE = 1e290  # so that sums stay finite too
SPARSE_METRICS = ("euclidean", "sqeuclidean", "manhattan", "cosine")


def validate_distance_block(
    block: Array, row_slice: slice, backend: Backend, argument: str = "X"
) -> Array:
    """Return `block`, the rows `row_slice` of a distance matrix, as floats. Raises if invalid."""
    xp = backend.xp
    is_float = get_dtype_kind(block, backend) == "f"
    diagonal_tolerance = 100 * float(xp.finfo(block.dtype).eps) if is_float else 0.0
    diagonal = backend.as_float64(xp.linalg.diagonal(block[:, row_slice]))
    block = block if is_float else backend.as_float64(block)
    max_distance = min(float(xp.finfo(block.dtype).max), MAX_DISTANCE)
    if not (xp.all(block <= max_distance) and xp.min(block) >= 0):
        raise ValueError(
            f"{argument} has negative, infinite or NaN distances. Pass real distances."
        )
    if xp.any(diagonal > min(diagonal_tolerance, 2e-5)):
        raise ValueError(
            "X must have zeros on its diagonal with metric='precomputed'. "
            "Pass distances, not similarities, and fill the diagonal with 0."
        )
    return block


def make_precomputed_strategy(
    partition: Partition, *, needs_both_triangles: bool = True
) -> RowStrategy:
    """Return the strategy whose `distances` validates and returns blocks of the matrix X.

    With `needs_both_triangles`, a square matrix with only one triangle filled raises ValueError.
    """
    backend, rows = partition.backend, partition.features.gather()
    if rows.is_sparse and not sparse.omits_only_duplicate_pairs(rows.array):
        raise ValueError(
            "X is sparse and lacks distances, but metric='precomputed' needs all of them. For "
            "a neighbour graph, pass the features. For one triangle, pass X + X.T. If absent "
            "distances are 0, pass X.toarray()."
        )
    if needs_both_triangles and not isinstance(rows.prepare, CondensedMatrix):
        check_both_triangles(rows)
    return RowStrategy(rows, partial(validate_distance_block, backend=backend))


def _make_validating_strategy(
    x: Array, between: BlockMetric, metric: Any
) -> RowStrategy | SymmetricStrategy:
    """Return the strategy for a SciPy or custom `metric`, whose output must be validated.

    `between(a, b)` returns the distances between two blocks of the host matrix `x`. The strategy
    sets self-distances to 0, and raises for NaN or infinity.
    """

    def compute_distances(a: Array, b: Array, diagonal_columns: slice) -> Array:
        distances = between(a, b)
        np.fill_diagonal(distances[:, diagonal_columns], 0)
        if not -MAX_DISTANCE < distances.min() <= distances.max() < MAX_DISTANCE:
            raise ValueError(f"metric={metric!r} gives NaN or infinity on X. Choose another.")
        return distances

    # Metrics with a name are symmetric; a user's function need not be.
    if isinstance(metric, str):
        return SymmetricStrategy(
            x, lambda a, b: compute_distances(a, b, slice(None) if a is b else slice(0))
        )
    return RowStrategy(
        FeatureMatrix(x, HOST), lambda block, row_slice: compute_distances(block, x, row_slice)
    )


def select_distance_strategy(
    partition: Partition, metric: Any, parameters: dict[str, Any]
) -> RowStrategy | SymmetricStrategy:
    """Return the strategy for all pairwise distances under `metric`, up to a scale factor."""
    if metric == "precomputed":
        return make_precomputed_strategy(partition)
    if partition.features.is_sparse:
        return _select_sparse_strategy(partition, metric, parameters)
    if partition.backend is not HOST:
        raise ValueError(
            f"metric={metric!r} runs in SciPy, but X is {partition.backend}. Move X to the host, "
            "or use 'euclidean', 'sqeuclidean', 'manhattan', 'cosine' or 'precomputed'."
        )
    x = HOST.as_float64(partition.features.gather().read_block(slice(None)))
    check_finite_array(x[~np.isnan(x)] if metric == "nan_euclidean" else x)
    return _make_validating_strategy(
        *resolve_scipy_metric(x, metric, parameters, partition.weights), metric
    )


def _copy_sparse_features(partition: Partition) -> Any:
    """Return the features as a new float64 CSR array. Raises for NaN or infinity."""
    from scipy.sparse import csr_array

    x = csr_array(partition.features.array, dtype=np.float64, copy=True)
    check_finite_array(x.data)
    return x


@np.errstate(under="ignore")
def make_sparse_cosine_strategy(partition: Partition) -> DistanceStrategy:
    """Return the strategy for summed cosine distances of sparse features, in linear time."""
    sparse.normalize_inplace(x := _copy_sparse_features(partition))
    totals = sparse.make_cosine_totals_function(
        x, partition.codes, partition.sizes, partition.weights
    )
    return DistanceStrategy(
        FeatureMatrix(x, HOST), np.errstate(under="ignore")(totals), partition.n_clusters
    )


@np.errstate(under="ignore")
def _select_sparse_strategy(
    partition: Partition, metric: Any, parameters: dict[str, Any]
) -> RowStrategy | SymmetricStrategy:
    """Return the result of `select_distance_strategy` for sparse features."""
    x = _copy_sparse_features(partition)
    if callable(metric):
        between = partial(sparse.apply_metric_to_rows, metric=partial(metric, **parameters))
        return _make_validating_strategy(partition.features.array, between, metric)
    if metric == "haversine" and x.shape[1] == 2:
        dense, haversine = resolve_scipy_metric(x.toarray(), metric, parameters, partition.weights)
        return _make_validating_strategy(dense, haversine, metric)
    check_choice("metric for sparse X", metric, SPARSE_METRICS)
    if metric == "cosine":
        sparse.normalize_inplace(x)
        if not np.diff(x.indptr).all():
            raise ValueError(ZERO_ROWS_MESSAGE)
    else:
        sparse.rescale_inplace(x)
    if metric == "manhattan":
        return RowStrategy(FeatureMatrix(x, HOST), sparse.make_manhattan_function(x))
    return SymmetricStrategy(
        x, sparse.compute_euclidean if metric == "euclidean" else sparse.compute_sqeuclidean
    )
