"""Contingency tables for all pairs of a few labellings with few clusters."""

import numpy as np

from ..._backends import Array, Backend
from ..._runtime.dispatch import kernel
from ..._structures import LabelBatch, TableBounds
from .histogram import count_cooccurrences

MAX_TOTAL_CELLS = 1 << 22  # in the tables of all pairs together


def list_pairs_by_diagonal(n_labellings: int) -> tuple[Array, Array]:
    """Return the row and column indices of an upper triangle, ordered by diagonal.

    The main diagonal comes first. Both arrays have shape (n_labellings * (n_labellings + 1) // 2,).
    """
    first, second = np.triu_indices(n_labellings)
    order = np.argsort(second - first, kind="stable")
    return first[order], second[order]


def slice_diagonals(codes: Array) -> list[tuple[Array, Array]]:
    """Return two views of `codes` per diagonal, whose rows are the pairs on that diagonal.

    `codes` has shape (n_labellings, n_samples).
    """
    n_labellings = codes.shape[0]
    return [(codes[: n_labellings - shift, :], codes[shift:, :]) for shift in range(n_labellings)]


def fits_one_dense_table(n_labellings: int, n_samples: int, n_codes: int) -> bool:
    """Return whether the tables of all pairs are small enough for `count_pairwise_tables`."""
    n_pairs = n_labellings * (n_labellings + 1) // 2
    return n_codes**2 <= min(MAX_TOTAL_CELLS // n_pairs, n_samples) and n_samples < 1 << 31


@kernel("numba", seconds=lambda codes, *_: 1e-9 * len(codes) * codes.size)
def count_pairwise_tables(codes: Array, n_codes: int, backend: Backend) -> Array:
    """Return integer counts of shape (n_pairs, n_codes, n_codes), as in `list_pairs_by_diagonal`.

    `codes` has shape (n_labellings, n_samples) and values in `range(n_codes)`.
    """
    tables = []
    for true, pred in slice_diagonals(codes):
        bounds = TableBounds(true.shape[0], 0, n_codes, 0, n_codes, is_measured=True)
        samples = LabelBatch(true[None, ...], pred[None, ...])
        tables.append(count_cooccurrences(samples, bounds, backend).counts)
    return backend.xp.concat(tables)
