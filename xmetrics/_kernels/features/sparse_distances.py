"""Distances between the rows of float64 CSR matrices."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import make_slices, scatter_sum
from ..._runtime.dispatch import kernel
from .distance_tiles import CANCELLATION_THRESHOLD, PARALLEL_TOLERANCE

# Maps a block of CSR rows, and its slice of the full matrix, to a dense array with as many rows.
type BlockFunction = Callable[[Any, slice], Array]

PAIRS_PER_RECOMPUTATION = 1 << 14
ENTRIES_PER_BLOCK = 1 << 18


def get_entry_rows(matrix: Any) -> Array:
    """Return the row index of each stored entry of the CSR `matrix`, of shape (nnz,)."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def sum_rows(matrix: Any, values: Array) -> Array:
    """Return the sums by row of `values`, which has one element per stored entry of `matrix`."""
    return scatter_sum(get_entry_rows(matrix), values, matrix.shape[0], HOST)


def _sum_entries(matrix: Any, transform: np.ufunc) -> Array:
    """Return the sum of `transform(entry)` over the stored entries of each row: (n_rows,)."""
    return sum_rows(matrix, transform(matrix.data))


def omits_only_duplicate_pairs(distances: Any) -> bool:
    """Return whether the implicit zeros of the square `distances` could all be duplicate points.

    That holds if they partition the points into groups, with all pairs between groups stored.
    """
    n_points, stored = distances.shape[0], distances.tocsr(copy=True)
    stored.sum_duplicates()
    row, column = get_entry_rows(stored), stored.indices
    row, column = row[row != column], column[row != column]
    # A row's first implicit zero is its group id. Before it, columns equal their positions.
    position = np.arange(len(row)) - np.searchsorted(row, row)
    group = np.bincount(row[column == position], minlength=n_points)
    between_groups = n_points * n_points - np.sum(np.bincount(group) ** 2)
    return len(row) == between_groups and bool(np.all(group[row] != group[column]))


def rescale_inplace(x: Any) -> None:
    """Scale the CSR matrix `x` by a power of two, so that its squares stay in float64's range."""
    x.data = np.ldexp(x.data, -np.frexp(np.abs(x.data).max(initial=0))[1])


def recompute_cancelled(values: Array, scale: Array, compute_exact: Callable[..., Array]) -> Array:
    """Return `values`, with the entries that suffered cancellation recomputed in place.

    Those are the entries below `CANCELLATION_THRESHOLD * scale`, where `scale` broadcasts against
    `values`. `compute_exact` takes one index array per axis, and returns their replacements.
    """
    cancelled = np.flatnonzero(values < CANCELLATION_THRESHOLD * scale)
    for chunk in make_slices(len(cancelled), PAIRS_PER_RECOMPUTATION):
        index = np.unravel_index(cancelled[chunk], values.shape)
        values[index] = compute_exact(*index)
    return values


@kernel("numba", seconds=lambda a, b, *_: 4e-9 * a.shape[0] * b.shape[0])
def compute_expanded_squares(
    a: Any, b: Any, a_norms: Array, b_norms: Array, backend: Backend
) -> Array:
    """Return |a|² + |b|² - 2 a·b for all pairs of CSR rows, as a dense (n_a, n_b) array.

    `a_norms` and `b_norms` hold the squared norms of the rows.
    """
    products = a @ b.T
    products.data *= -2
    squares = products.toarray()
    squares += a_norms[:, None]
    squares += b_norms
    return squares


def compute_sqeuclidean(a: Any, b: Any) -> Array:
    """Return the squared Euclidean distances between the CSR rows `a` and `b`: (n_a, n_b)."""
    norms = _sum_entries(a, np.square)
    squares = compute_expanded_squares(a, b, norms, _sum_entries(b, np.square), HOST)
    return recompute_cancelled(
        squares, norms[:, None], lambda i, j: _sum_entries(a[i] - b[j], np.square)
    )


def compute_euclidean(a: Any, b: Any) -> Array:
    """Return the Euclidean distances between the CSR rows `a` and `b`: (n_a, n_b)."""
    squares = compute_sqeuclidean(a, b)
    return np.sqrt(squares, out=squares)


def make_manhattan_function(x: Any) -> BlockFunction:
    """Return a function that gives the Manhattan distances of a block of `x` to all of `x`.

    |a - b| is |a| + |b|, minus twice the smaller magnitude where a and b have the same sign.
    """
    by_feature, norms = x.tocsc(), _sum_entries(x, np.abs)

    def compute_distances(block: Any, row_slice: slice) -> Array:
        distances = norms[row_slice, None] + norms
        for row, (start, stop) in enumerate(pairwise(block.indptr)):
            others = by_feature[:, block.indices[start:stop]]
            values = np.repeat(block.data[start:stop], np.diff(others.indptr))
            overlap = np.abs(values) + np.abs(others.data) - np.abs(values - others.data)
            distances[row] -= np.bincount(others.indices, overlap, len(norms))
        return recompute_cancelled(
            distances, norms[row_slice, None], lambda i, j: _sum_entries(block[i] - x[j], np.abs)
        )

    return compute_distances


def apply_metric_to_rows(a: Any, b: Any, metric: Callable[[Any, Any], float]) -> Array:
    """Return `metric(row, column)` for all pairs of rows of `a` and `b`: float64, (n_a, n_b).

    As in scikit-learn, `metric` receives two sparse matrices of one row each.
    """
    rows, columns = ([x[i : i + 1] for i in range(x.shape[0])] for x in (a, b))
    distances = [[np.asarray(metric(row, column)).item() for column in columns] for row in rows]
    return np.array(distances, np.float64)


def normalize_inplace(x: Any) -> None:
    """Scale the rows of the CSR matrix `x` to unit norm. Zero rows keep no stored entries."""
    x.eliminate_zeros()
    counts = np.diff(x.indptr)
    starts, counts = x.indptr[:-1][counts > 0], counts[counts > 0]
    x.data /= np.repeat(np.maximum.reduceat(np.abs(x.data), starts), counts)
    x.data /= np.repeat(np.sqrt(np.add.reduceat(x.data**2, starts)), counts)


def make_cosine_totals_function(
    x: Any, codes: Array, sizes: Array, weights: Array | None
) -> BlockFunction:
    """Return a function that gives a block's summed cosine distances to each cluster.

    `x` has normalized rows, so one product with a cluster's sum covers all its points. `codes` and
    `weights` have shape (n_points,), `sizes` has shape (n_clusters,), and the function's result has
    shape (n_rows, n_clusters).
    """
    from scipy.sparse import csr_array

    n_points, n_clusters, n_entries = x.shape[0], len(sizes), np.diff(x.indptr)
    is_zero = n_entries == 0
    weights = np.ones(n_points) if weights is None else weights
    membership = csr_array((weights, codes, np.arange(n_points + 1)), (n_points, n_clusters))
    sums = (x.T @ membership).tocsr()

    @cache
    def compute_moments() -> tuple[Any, Any, Array]:
        """Return each cluster's sparsest point, and the first and second moments about it."""
        order = np.lexsort((n_entries, codes))
        reference_points = x[order[np.searchsorted(codes[order], np.arange(n_clusters))]]
        differences = x - reference_points[codes]
        difference_sums = (membership.T @ differences).tocsr()
        difference_sums.sum_duplicates()  # sorts the columns, for fast lookups
        return (
            reference_points,
            difference_sums,
            membership.T @ (_sum_entries(differences, np.square) + is_zero),
        )

    def compute_exact(rows: Any, clusters: Array) -> Array:
        """Return the total of each of `rows` to its entry of `clusters`, without cancellation.

        Between unit vectors, the cosine distance is half the squared Euclidean distance.
        """
        reference_points, difference_sums, squares = compute_moments()
        differences = rows - reference_points[clusters]
        matching_sums = (
            difference_sums[clusters[get_entry_rows(differences)], differences.indices]
            if differences.nnz
            else 0.0
        )
        terms = differences.data * (
            sizes[clusters][get_entry_rows(differences)] * differences.data - 2 * matching_sums
        )
        return (sum_rows(differences, terms) + squares[clusters]) / 2

    def compute_totals(block: Any, row_slice: slice) -> Array:
        totals = sizes - (block @ sums).toarray()
        recompute_cancelled(totals, sizes, lambda i, k: compute_exact(block[i], k))
        # A row of zeros is at distance 1 from all but itself.
        totals[np.arange(len(totals)), codes[row_slice]] -= is_zero[row_slice]
        return np.where(totals < PARALLEL_TOLERANCE * sizes, 0.0, totals)

    return compute_totals
