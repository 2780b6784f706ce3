"""The float64 distances that define the order of neighbours, computed pair by pair.

A pair's distance does not depend on its position in a tile, so duplicate points tie exactly. So do
equal distances between points with small integer coordinates.
"""

from typing import Literal

from ..._backends import Array, Backend
from ..._primitives import concat_blocks, get_block_size, make_slices, take_rows
from ..features.distance_tiles import PARALLEL_TOLERANCE
from ..features.segment_reductions import compute_squared_norms

type FeatureMetric = Literal["euclidean", "sqeuclidean", "manhattan", "cosine"]

# Below this, 1 - cosine has lost too many digits, and the normalized rows are subtracted instead.
MIN_PRODUCT_COSINE_DISTANCE = 1e-4


def _compute_cosine_distances(a: Array, b: Array, backend: Backend) -> Array:
    """Return the cosine distance of each row of `a` to the same row of `b`, both float64."""
    xp, products = backend.xp, backend.xp.sum(a * b, axis=1)
    a_squares, b_squares = compute_squared_norms(a, backend), compute_squared_norms(b, backend)
    # For integer features this is one rounding of an exact ratio, so equal cosines tie.
    squared_cosines = xp.clip(products * products / (a_squares * b_squares), None, 1.0)
    distances = 1 - xp.sign(products) * xp.sqrt(squared_cosines)
    is_small = distances < MIN_PRODUCT_COSINE_DISTANCE
    if not xp.any(is_small):
        return distances
    differences = a / xp.sqrt(a_squares)[:, None] - b / xp.sqrt(b_squares)[:, None]
    accurate = compute_squared_norms(differences, backend) / 2
    return xp.where(is_small, xp.where(accurate < PARALLEL_TOLERANCE, 0.0, accurate), distances)


def _compute_row_distances(a: Array, b: Array, metric: FeatureMetric, backend: Backend) -> Array:
    """Return the distance of each row of `a` to the same row of `b`, both float64."""
    if metric == "cosine":
        return _compute_cosine_distances(a, b, backend)
    if metric == "manhattan":
        return backend.xp.sum(backend.xp.abs(a - b), axis=1)
    squares = compute_squared_norms(a - b, backend)
    return squares if metric == "sqeuclidean" else backend.xp.sqrt(squares)


def compute_pair_distances(
    a: Array, b: Array, a_index: Array, b_index: Array, metric: FeatureMetric, backend: Backend
) -> Array:
    """Return the float64 distances of the rows `a[a_index]` to the rows `b[b_index]`.

    Both indices and the result have shape (n_pairs,), with n_pairs >= 1.
    """
    blocks = [
        _compute_row_distances(
            backend.as_float64(take_rows(a, a_index[chunk], backend)),
            backend.as_float64(take_rows(b, b_index[chunk], backend)),
            metric,
            backend,
        )
        for chunk in make_slices(a_index.shape[0], max(get_block_size(backend) // a.shape[1], 1))
    ]
    return concat_blocks(blocks, backend)
