"""Centroids of a canonical CSR matrix as a CSR matrix, in memory linear in its stored entries."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..._backends import HOST, Array
from ..._primitives import (
    apply_weights,
    factorize,
    get_block_size,
    make_slices,
    scatter_max,
    scatter_min,
    slice_optional,
)
from .centroids import COINCIDENCE_TOLERANCE, reduce_overlaps
from .pairwise_reduction import iterate_cluster_ranges
from .segment_reductions import Clusters
from .sparse_distances import ENTRIES_PER_BLOCK, get_entry_rows, recompute_cancelled, sum_rows


def should_keep_sparse(x: Any, n_clusters: int) -> bool:
    """Whether dense centroids would cost more than sorting the stored entries of `x`."""
    return n_clusters * x.shape[1] > 8 * x.nnz + ENTRIES_PER_BLOCK


def _find_reference_values(index: Array, values: Array, is_full: Array) -> Array:
    """Return, for each index i, the number closest to 0 in the range of `values[index == i]`.

    The result has the shape of `is_full`. Where that is False, an implicit zero extends the range
    to 0.
    """
    low = scatter_min(index, values, len(is_full), HOST)
    high = scatter_max(index, values, len(is_full), HOST, -math.inf)
    return np.where(is_full, np.clip(0.0, low, high), 0.0)


def _compute_scatter(
    index: Array, values: Array, weights: Array | None, total_weights: Array, is_full: Array
) -> tuple[Array, Array]:
    """Return the weighted mean and sum of squared deviations of `values[index == i]` for each i.

    Both have the shape of `is_full`. Where that is False, implicit zeros make up the rest of
    `total_weights`.
    """
    size = len(is_full)
    means = np.bincount(index, apply_weights(values, weights), size) / total_weights
    zero_weights = np.where(is_full, 0.0, np.abs(total_weights - np.bincount(index, weights, size)))
    squares = np.bincount(index, apply_weights((values - means[index]) ** 2, weights), size)
    return means, squares + zero_weights * means**2


def _count_entries(matrix: Any, rows: Array) -> Array:
    """Return the number of stored entries in each of the `rows` of the CSR `matrix`."""
    return matrix.indptr[rows + 1] - matrix.indptr[rows]


class SparseCentroids:
    """The points and centroids of a CSR matrix `x`, as the CSR matrices `points` and `centers`.

    Both omit the empty columns of `x`, are translated, and are divided by the power of two `unit`.
    `within_squares`, of shape (n_clusters,), and `between` are the sums of squares on that scale.
    The stored values of `x` must be finite, and no cluster may be empty.
    """

    @np.errstate(under="ignore")
    def __init__(self, x: Any, clusters: Clusters) -> None:
        from scipy.sparse import csr_array

        self.clusters = clusters
        codes, sizes, n_clusters = clusters.codes, clusters.sizes, len(clusters.sizes)
        features, columns = factorize(HOST.as_index(x.indices), HOST)
        width, values, rows = max(len(features), 1), HOST.as_float64(x.data), get_entry_rows(x)
        is_full = np.bincount(columns, minlength=width) == x.shape[0]
        values = values - _find_reference_values(columns, values, is_full)[columns]
        exponent = int(np.frexp(np.abs(values).max(initial=0))[1]) - 1
        self.unit, values = math.ldexp(1.0, exponent), np.ldexp(values, -exponent)
        self.points = csr_array((values, columns, x.indptr), (x.shape[0], width))

        # A cell is one feature of one cluster. Its reference value cancels equal points exactly.
        self._cell_keys, cells = factorize(codes[rows] * width + columns, HOST)
        cell_codes, cell_columns = np.divmod(self._cell_keys, width)
        is_full = np.bincount(cells) == np.bincount(codes)[cell_codes]
        reference_points = _find_reference_values(cells, values, is_full)
        weights = slice_optional(clusters.weights, rows)
        offsets, squares = _compute_scatter(
            cells, values - reference_points[cells], weights, sizes[cell_codes], is_full
        )
        self.within_squares = HOST.as_float64(np.bincount(cell_codes, squares, n_clusters))
        starts = np.searchsorted(cell_codes, np.arange(n_clusters + 1))
        self.centers = csr_array(
            (reference_points + offsets, cell_columns, starts), (n_clusters, width)
        )
        self._norms = sum_rows(self.centers, self.centers.data**2)
        self._tolerances = COINCIDENCE_TOLERANCE * (
            self.within_squares / sizes + sum_rows(self.centers, offsets**2)
        )

        is_full = np.bincount(cell_columns, minlength=width) == n_clusters
        _, squares = _compute_scatter(
            cell_columns, self.centers.data, sizes[cell_codes], sizes.sum(), is_full
        )
        self.between = float(squares.sum())

    def _compute_exact_squares(self, x: Any, rows: Array, codes: Array) -> Array:
        """Return the squared distances of `x[rows]` to `centers[codes]`, from differences."""
        entry_counts = _count_entries(x, rows) + _count_entries(self.centers, codes) + 1
        squares = np.empty(len(rows))
        for start, stop in iterate_cluster_ranges(
            np.r_[0, np.cumsum(entry_counts)], ENTRIES_PER_BLOCK
        ):
            differences = x[rows[start:stop]] - self.centers[codes[start:stop]]
            squares[start:stop] = sum_rows(differences, differences.data**2)
        return squares

    def iterate_squares(self, x: Any) -> Iterator[tuple[slice, Array]]:
        """Yield row slices of `x`, each with its squared distances to all `centers`.

        `x` is `points` or `centers`. The distances have shape (n_rows, n_clusters).
        """
        transposed, n_clusters = (-2 * self.centers.T).tocsr(), len(self._norms)
        for row_slice in make_slices(x.shape[0], max(get_block_size(HOST) // n_clusters, 1)):
            with np.errstate(under="ignore"):
                block = x[row_slice]
                squares = (block @ transposed).toarray() + self._norms
                squares += sum_rows(block, block.data**2)[:, None]
                recompute_cancelled(
                    squares, self._norms, partial(self._compute_exact_squares, block)
                )
            yield row_slice, squares

    @np.errstate(under="ignore")
    def sum_radii(self) -> Array:
        """Return, for each cluster, the sum of its points' distances to its centroid."""
        x, codes = self.points, self.clusters.codes
        cells = np.searchsorted(self._cell_keys, codes[get_entry_rows(x)] * x.shape[1] + x.indices)
        norms = self._norms[codes]
        squares = norms + sum_rows(x, x.data * (x.data - 2 * self.centers.data[cells]))
        recompute_cancelled(squares, norms, lambda i: self._compute_exact_squares(x, i, codes[i]))
        return np.bincount(codes, apply_weights(np.sqrt(squares), self.clusters.weights))

    def compute_max_overlaps(self, summed_radii: Array) -> Array:
        """Return the result of `centroids.compute_max_overlaps`, of shape (n_clusters,)."""
        radii = summed_radii / self.clusters.sizes
        return np.concatenate(
            [
                reduce_overlaps(squares, row_slice, radii, self._tolerances, HOST)
                for row_slice, squares in self.iterate_squares(self.centers)
            ]
        )
