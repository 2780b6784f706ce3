"""Access to precomputed distances, as a square matrix or a condensed `pdist` vector."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..._backends import Array, Backend
from ..._primitives import concat_blocks, get_block_size, make_slices, take_rows
from ..._runtime.dispatch import kernel
from ..._structures import FeatureMatrix
from .distance_tiles import AnyMetric


def view_as_square(condensed: FeatureMatrix) -> FeatureMatrix:
    """Return a square view of the `pdist` vector `condensed`, without expanding it.

    If it is sparse, or its length is not n * (n - 1) / 2 for any n >= 2, return it unchanged.
    """
    values, backend, prepare = condensed.gather()
    n_points = math.isqrt(2 * values.shape[0]) + 1
    if n_points < 2 or n_points * (n_points - 1) // 2 != values.shape[0] or condensed.is_sparse:
        return condensed
    values = values if prepare is None else prepare(values)
    return CondensedMatrix(values, n_points, None, backend).to_rows()


@dataclass(frozen=True, eq=False)
class CondensedMatrix:
    """The square matrix of a `pdist` vector, or of the points at `index`, read in place."""

    values: Array  # shape (n * (n - 1) // 2,)
    n: int
    index: Array | None  # None selects all n points
    backend: Backend

    def to_rows(self) -> FeatureMatrix:
        """Return rows whose array holds row indices only. Distances are fetched block by block."""
        backend, size = self.backend, self.n if self.index is None else self.index.shape[0]
        row_indices = backend.xp.broadcast_to(backend.arange(0, size)[:, None], (size, size))
        return FeatureMatrix(row_indices, backend, self)

    def _map_indices(self, index: Array) -> Array:
        return index if self.index is None else self.index[index]

    def select_points(self, index: Array) -> CondensedMatrix:
        return replace(self, index=self._map_indices(index))

    def __call__(self, row_indices: Array) -> Array:
        """Return the distances for a block of `to_rows().array`."""
        backend, rows = self.backend, self._map_indices(row_indices[:, 0])
        if self.index is None:
            return read_condensed_rows(self.values, rows, self.n, backend)
        blocks = [
            backend.xp.take(
                read_condensed_rows(self.values, rows[chunk], self.n, backend), self.index, axis=1
            )
            for chunk in make_slices(rows.shape[0], max(get_block_size(backend) // self.n, 32))
        ]
        return concat_blocks(blocks, backend)

    def __getitem__(self, pairs: tuple[Array, Array]) -> Array:
        """Return the entries at (rows, columns). Those on the diagonal are arbitrary."""
        xp, (rows, columns) = self.backend.xp, map(self._map_indices, pairs)
        low, high = xp.minimum(rows, columns), xp.maximum(rows, columns)
        return self.values[low * (2 * self.n - low - 3) // 2 - 1 + high]


def select_distances(distances: FeatureMatrix, index: Array) -> FeatureMatrix:
    """Return the square matrix of distances among the points at `index`."""
    if isinstance(distances.prepare, CondensedMatrix):
        return distances.prepare.select_points(index).to_rows()
    return distances.select_rows(index).select_columns(index)


@kernel("numba", seconds=lambda values, rows, n, _: 8e-9 * len(rows) * n)
def read_condensed_rows(values: Array, rows: Array, n_points: int, backend: Backend) -> Array:
    """Return `rows` of the square form of the `pdist` vector `values`: (n_rows, n_points)."""
    xp, columns, blocks = backend.xp, backend.arange(0, n_points), []
    starts = columns * (2 * n_points - columns - 3) // 2 - 1
    for chunk in make_slices(rows.shape[0], max(get_block_size(backend) // n_points, 1)):
        row = rows[chunk, None]
        upper_index = take_rows(starts, rows[chunk], backend)[:, None] + columns
        distances = values[xp.where(columns < row, starts + row, upper_index)]
        blocks.append(xp.where(columns == row, xp.zeros_like(values[:1]), distances))
    return concat_blocks(blocks, backend)


class DistanceLookup(NamedTuple):
    """A metric for points whose only coordinate is their row index in a distance matrix."""

    matrix: Array | CondensedMatrix
    n_features: int  # of the points that the distances came from
    backend: Backend

    def __call__(self, a: Array, b: Array) -> Array:
        """Return the float64 (n_a, n_b) distances for indices of shapes (n_a, 1) and (n_b, 1).

        Only the upper triangle is read, so rounding errors cannot make the result asymmetric.
        """
        xp, rows, columns = self.backend.xp, self.backend.as_index(a), self.backend.as_index(b).T
        distances = self.matrix[xp.minimum(rows, columns), xp.maximum(rows, columns)]
        return xp.where(rows == columns, 0.0, self.backend.as_float64(distances))


def get_dimension(x: Array, metric: AnyMetric) -> int:
    """Return the number of features of `x`, or of the data behind a precomputed `metric`."""
    return metric.n_features if isinstance(metric, DistanceLookup) else x.shape[1]
