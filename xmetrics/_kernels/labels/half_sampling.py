"""Drawing random half-samples from the counts of a table, on the host."""

import numpy as np

from ..._backends import Array

BATCH_CELLS = 1 << 18
MAX_BIT_COUNTED = 256  # up to this count, counting random bits is faster than NumPy's binomial


def get_replicates_per_batch(n_cells: int) -> int:
    """Return how many half-samples of a table with `n_cells` cells to draw at a time."""
    return max(BATCH_CELLS // n_cells, 1)


def draw_half_samples(counts: Array, n_halves: int, generator: np.random.Generator) -> Array:
    """Return Binomial(counts, 1/2) draws, as int64 of shape (n_halves, n_cells).

    `counts` is an integer array of shape (n_cells,). Each sample is kept with probability 1/2.
    """
    half_counts, is_large = np.zeros((len(counts), n_halves), np.int64), counts > MAX_BIT_COUNTED
    half_counts[is_large] = generator.binomial(
        counts[is_large, None], 0.5, (is_large.sum(), n_halves)
    )
    for first_bit in range(0, MAX_BIT_COUNTED, 64):
        cells = np.flatnonzero((counts > first_bit) & ~is_large)
        words = generator.integers(1 << 64, size=(len(cells), n_halves), dtype=np.uint64)
        words >>= np.maximum(64 + first_bit - counts[cells, None], 0).astype(np.uint64)
        half_counts[cells] += np.bitwise_count(words)
    return half_counts.T
