"""numba implementation of `count_pairwise_tables`.

Where a three-way table fits the cache, one increment counts a sample for two pairs.
"""

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit
from ...._runtime.thread_pool import run_tasks, split_range
from ..pairwise_tables import list_pairs_by_diagonal
from .histogram import SAMPLES_PER_THREAD

BLOCK_SIZE = 1024
MAX_CUBE_CELLS = 1 << 17  # more would not fit the cache


@jit
def _count_pair_tables(
    codes: Array, tasks: Array, pair_index: Array, depth: int, tables: Array
) -> None:
    """Fill `tables[pair_index[i, j]]` for each pair of labellings (i, j) in `tasks`.

    `codes` has shape (n_labellings, n_samples), `tasks` (n_tasks, 2), and the zeroed `tables`
    (n_pairs, n_codes, n_codes). `depth` is 1 or n_codes. In the latter case, the pair (i, j + 1) is
    counted too, in a three-way table that is then summed over each of two axes.
    """
    n_codes, cells = np.uint32(tables.shape[2]), np.empty(BLOCK_SIZE, np.uint32)
    cube = np.empty((n_codes, n_codes, depth), np.int32)
    counts = cube.reshape(-1)
    for i, j in tasks:
        has_next = depth > 1 and j + 1 < len(codes)
        counts[:] = 0
        for start in range(0, codes.shape[1], BLOCK_SIZE):
            chunk = slice(start, start + BLOCK_SIZE)
            true, pred, next_pred = codes[i, chunk], codes[j, chunk], codes[j + has_next, chunk]
            for s in range(len(true)):
                cell = (np.uint32(true[s]) * n_codes + np.uint32(pred[s])) * np.uint32(depth)
                cells[s] = cell + np.uint32(next_pred[s]) * np.uint32(has_next)
            for s in range(len(true)):
                counts[cells[s]] += 1
        table, next_table = tables[pair_index[i, j]], tables[pair_index[i, j + has_next]]
        for row in range(n_codes):
            for column in range(n_codes):
                next_counts, next_row = cube[row, column], next_table[row]
                table[row, column] = next_counts.sum()
                for k in range(depth * has_next):
                    next_row[k] += next_counts[k]


def count_pairwise_tables(codes: Array, n_codes: int, backend: Backend) -> Array:
    (n_labellings, n_samples), codes = codes.shape, np.ascontiguousarray(codes)
    first, second = list_pairs_by_diagonal(n_labellings)
    pair_index = np.zeros((n_labellings, n_labellings), np.int64)
    pair_index[first, second] = np.arange(len(first))
    depth = n_codes if n_codes**3 <= min(n_samples // 2, MAX_CUBE_CELLS) else 1
    tasks = np.stack([first, second], axis=1)[(second - first) % min(depth, 2) == 0]
    tables = np.zeros((len(first), n_codes, n_codes), np.int32)
    run_tasks(
        lambda chunk: _count_pair_tables(codes, tasks[chunk], pair_index, depth, tables),
        split_range(len(tasks), len(tasks) * n_samples // SAMPLES_PER_THREAD),
    )
    return tables
