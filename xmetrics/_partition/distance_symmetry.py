"""Checks that compare a square matrix of precomputed distances with its transpose."""

import numpy as np

from .._backends import Array, Backend
from .._primitives import get_block_size, make_slices
from .._structures import FeatureMatrix

SAMPLED_ROW_COUNT = 16
# Relative to the maximum distance. A distance near 0 that was computed from float32 dot products
# is off by about the square root of the machine epsilon.
ASYMMETRY_TOLERANCE = 1e-2


def check_both_triangles(distances: FeatureMatrix) -> None:
    """Raise if distances are 0 in one direction only, in time linear in the number of rows.

    A missing triangle shows in every row, also after a permutation, so a sample of rows suffices.
    Other asymmetry is legal: as in scikit-learn, row i holds the distances from point i.
    """
    xp, backend = distances.backend.xp, distances.backend
    sample = slice(None, None, max(distances.shape[0] // SAMPLED_ROW_COUNT, 1))
    rows = backend.as_float64(distances.read_block(sample))
    columns = distances._replace(array=distances.array[:, sample]).read_block(slice(None))
    columns = backend.as_float64(columns).T
    pair_maxima = xp.maximum(rows, columns)
    is_missing = (xp.minimum(rows, columns) == 0) & (
        pair_maxima > ASYMMETRY_TOLERANCE * xp.max(pair_maxima)
    )
    if xp.any(is_missing):
        raise ValueError(
            "X lacks distances: X[i, j] is 0 where X[j, i] is not, but metric='precomputed' needs "
            "both. For one triangle, pass X + X.T. For a neighbour graph, pass the features."
        )


@np.errstate(under="ignore")
def check_upper_triangle_suffices(matrix: Array, backend: Backend) -> None:
    """Raise unless the lower triangle of `matrix` is all zeros or mirrors the upper one."""
    xp, n_rows = backend.xp, matrix.shape[0]
    index, asymmetries, lower_maxima = backend.arange(0, n_rows), [], []
    for row_slice in make_slices(n_rows, max(get_block_size(backend) // n_rows, 16)):
        column_slice = slice(0, min(row_slice.stop, n_rows))
        is_lower = index[column_slice] < index[row_slice, None]
        lower = xp.where(is_lower, backend.as_float64(matrix[row_slice, column_slice]), 0.0)
        upper = xp.where(is_lower, backend.as_float64(matrix[column_slice, row_slice]).T, 0.0)
        asymmetries.append(xp.max(xp.abs(lower - upper)))
        lower_maxima.append(xp.max(lower))
    asymmetry, max_distance = xp.max(xp.stack(asymmetries)), xp.max(xp.stack(lower_maxima))
    if (max_distance > 0) & (asymmetry > ASYMMETRY_TOLERANCE * max_distance):
        raise ValueError(
            "X is not symmetric, but this index with metric='precomputed' needs one distance for "
            "each pair. For one triangle, pass X + X.T; otherwise (X + X.T) / 2."
        )
