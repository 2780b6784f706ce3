"""numba implementation of `read_condensed_rows`."""

from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit, make_readonly_view

ROWS_PER_BLOCK = 32  # neighbouring rows share the cache lines that hold their columns


@jit
def _read_condensed_rows(values: Array, rows: Array, n_points: int) -> Array:
    """Return `rows` of the square form of the `pdist` vector `values`: (n_rows, n_points)."""
    distances = np.empty((len(rows), n_points), values.dtype)
    for block_start in range(0, len(rows), ROWS_PER_BLOCK):
        block_rows, out = (
            rows[block_start : block_start + ROWS_PER_BLOCK],
            distances[block_start : block_start + ROWS_PER_BLOCK],
        )
        for j in range(block_rows.max()):
            start = j * (2 * n_points - j - 3) // 2 - 1
            # Entries on and right of the diagonal are overwritten by the next loop.
            for i in range(len(block_rows)):
                out[i, j] = values[np.uint64(start + max(block_rows[i], j + 1))]
        for i, row in enumerate(block_rows):
            target, source = out[i, row + 1 :], values[row * (2 * n_points - row - 1) // 2 :]
            out[i, row] = 0
            for j in range(len(target)):
                target[j] = source[j]
    return distances


def read_condensed_rows(values: Array, rows: Array, n_points: int, backend: Backend) -> Any:
    return _read_condensed_rows(make_readonly_view(values), np.array(rows), n_points)
