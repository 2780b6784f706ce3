"""numba implementation of `count_cell_frequencies`."""

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit
from ..count_frequencies import get_histogram_depth


@jit
def _merge_equal_cells(counts: Array, line: Array, n_lines: int, depth: int) -> tuple[Array, ...]:
    """Return the result of `count_cell_frequencies`, merging the counts below `depth`."""
    histogram, n_large = np.zeros((depth, n_lines), np.int32), 0
    for i in range(len(counts)):
        if counts[i] < depth:
            histogram[np.uint64(counts[i]), np.uint64(line[i])] += 1
        else:
            n_large += 1
    # One extra slot lets the last loop write unconditionally, without a branch.
    capacity = n_large + np.count_nonzero(histogram[1:]) + 1
    lines, cell_count, sample_count = (
        np.empty(capacity, np.int64),
        np.empty(capacity),
        np.empty(capacity),
    )
    end = np.uint64(0)
    for i in range(len(counts) if n_large else 0):
        if counts[i] >= depth:
            lines[end], cell_count[end], sample_count[end] = line[i], counts[i], counts[i]
            end += np.uint64(1)
    for count in range(1, depth):
        for i in range(n_lines):
            lines[end], cell_count[end], sample_count[end] = (
                i,
                count,
                np.float64(histogram[count, i]) * count,
            )
            end += np.uint64(histogram[count, i] > 0)
    return lines[:end], cell_count[:end], sample_count[:end]


def count_cell_frequencies(
    counts: Array, line: Array, n_lines: int, backend: Backend
) -> tuple[Array, ...]:
    depth = get_histogram_depth(int(counts.sum()), max(counts.size, 1), n_lines)
    return _merge_equal_cells(counts, line, n_lines, depth)
