"""Merging the equal counts of each row or column, so that statistics need fewer logarithms.

A table of a million small counts has only a few distinct values in each row. This applies to
integer counts on the host; on a GPU it is faster to process every cell.
"""

import numpy as np

from ..._backends import Array, Backend
from ..._runtime.dispatch import kernel

FREQUENCY_THRESHOLD = 1 << 11  # cells


def get_histogram_depth(total: int, n_cells: int, n_lines: int) -> int:
    """Return the count below which equal cells are merged. `total` is the sum of all counts."""
    return max(2, min(2 * total // n_cells + 6, 2 * n_cells // n_lines))


@kernel("numba", seconds=lambda counts, *_: 5e-9 * counts.size)
def count_cell_frequencies(
    counts: Array, line: Array, n_lines: int, backend: Backend
) -> tuple[Array, ...]:
    """Return (line, cell_count, sample_count), with one entry per group of equal cells in a line.

    `counts` and `line`, the row or column index of each cell, are integer arrays of shape
    (n_cells,). In the result, `line` is int64, `cell_count` is the count in each cell of the group,
    and `sample_count` is the group's sum (both float64). The few counts of at least
    `get_histogram_depth` are not merged.
    """
    depth = get_histogram_depth(int(counts.sum()), max(counts.size, 1), n_lines)
    large_cells = np.flatnonzero(counts >= depth)
    slots = line * depth
    slots += counts
    slots[large_cells] = 0
    histogram = np.bincount(slots, minlength=1)
    histogram[0] = 0
    slots = np.flatnonzero(histogram != 0)
    merged_line = slots // depth
    merged_count = slots - merged_line * depth
    cell_count = np.concatenate([merged_count, counts[large_cells]], dtype=np.float64)
    sample_count = np.concatenate(
        [merged_count * histogram[slots], counts[large_cells]], dtype=np.float64
    )
    return np.concatenate([merged_line, line[large_cells]]), cell_count, sample_count
