"""numba implementation of `summarize_graph`."""

from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit, make_readonly_view


@jit
def _summarize_graph(indices: Array, distances: Array, own_indices: Array) -> Array:
    low = high = indices[0, 0]
    is_ordered, own_count, first_column_count = True, 0, 0
    for i in range(len(indices)):
        row, own_index = indices[i], own_indices[i]
        for j in range(len(row)):
            low, high = min(low, row[j]), max(high, row[j])
            own_count += row[j] == own_index
        first_column_count += row[0] == own_index
        earlier, later = distances[i], distances[i, 1:]
        is_ordered &= np.isfinite(earlier[0]) & np.isfinite(earlier[-1])
        for j in range(len(later)):
            is_ordered &= later[j] >= earlier[j]
    summary = np.empty(5, np.int64)
    summary[0], summary[1], summary[2] = low, high, is_ordered
    summary[3], summary[4] = own_count, first_column_count
    return summary


def summarize_graph(indices: Array, distances: Array, own_indices: Array, backend: Backend) -> Any:
    if distances.dtype.char not in "fd":
        return NotImplemented
    arrays = indices, distances, own_indices
    return _summarize_graph(*(make_readonly_view(np.ascontiguousarray(x)) for x in arrays))
