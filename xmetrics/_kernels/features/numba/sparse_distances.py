"""numba implementation of `compute_expanded_squares`, which writes the dense tile directly."""

from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit

# The (indptr, indices, data) of a CSR or CSC matrix.
Compressed = tuple[Array, Array, Array]


@jit
def _compute_expanded_squares(
    rows: Compressed, columns: Compressed, a_norms: Array, b_norms: Array
) -> Array:
    """Return |a|² + |b|² - 2 a·b, of shape (n_a, n_b), for a as CSR `rows`, b as CSC `columns`."""
    (row_starts, features, a_values), (column_starts, points, b_values) = rows, columns
    squares = np.empty((len(a_norms), len(b_norms)))
    for i in range(len(a_norms)):
        row = squares[i]
        for j in range(len(b_norms)):
            row[j] = a_norms[i] + b_norms[j]
        for a_entry in range(np.uint64(row_starts[i]), np.uint64(row_starts[i + 1])):
            feature, factor = features[a_entry], -2 * a_values[a_entry]
            start, stop = np.uint64(column_starts[feature]), np.uint64(column_starts[feature + 1])
            for b_entry in range(start, stop):
                row[np.uint64(points[b_entry])] += factor * b_values[b_entry]
    return squares


def compute_expanded_squares(
    a: Any, b: Any, a_norms: Array, b_norms: Array, backend: Backend
) -> Array:
    rows, columns = ((x.indptr, x.indices, x.data) for x in (a, b.tocsc()))
    return _compute_expanded_squares(rows, columns, a_norms, b_norms)
