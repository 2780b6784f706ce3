"""numba implementation of `sum_distances_to_cluster`: a matrix product, then one sum per row."""

from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._primitives import make_slices
from ...._runtime.numba_jit import jit, jit_finite, make_readonly_view
from ..pairwise_reduction import ClusterSortedPoints
from .distance_tiles import (
    FLOAT32_MIN_SQUARE,
    MAX_DIRECT_FEATURES,
    MAX_RECOMPUTED_FRACTION,
    _augment_rows,
    _compute_exact_distance,
    _estimate_center,
    _get_scratch_buffer,
    compute_thresholds,
    fill_direct_distances,
    select_precision,
)

MAX_TILE_COLUMNS = 512  # few enough to sum in the tile's precision
TILE_SIZE = 1 << 18


@jit_finite
def _sum_roots(squares: Array, threshold: Any) -> tuple[Any, Any]:
    """Return the sum of the roots of those `squares` that reach `threshold`, and the others' count.

    Both have the dtype of `squares`, so that the loop vectorises.
    """
    zero, one = squares.dtype.type(0), squares.dtype.type(1)
    total = n_below = zero
    for j in range(len(squares)):
        is_below = squares[j] < threshold
        total += np.sqrt(zero if is_below else squares[j])
        n_below += one if is_below else zero
    return total, n_below


@jit
def _add_row_sums(
    tile: Array, thresholds: Array, a: Array, b: Array, own_columns: Array, scale: float,
    sums: Array,
) -> bool:  # fmt: skip
    """Add to `sums` the summed distances from each point of `a` to the points `b`.

    `tile`, of shape (n_a, n_b), holds their squares after multiplication by `scale`. An entry below
    its row's entry in `thresholds` is recomputed. Row i is the point `b[own_columns[i]]`, if that
    index is in range. Return False, with `sums` incomplete, if too many entries need recomputation.
    """
    budget = MAX_RECOMPUTED_FRACTION * tile.size
    for i in range(len(tile)):
        row, threshold, own_column = tile[i], thresholds[i], own_columns[i]
        has_itself = 0 <= own_column < len(row)
        if has_itself:
            row[own_column] = -1
        total, n_below = _sum_roots(row, threshold)
        sums[i] += total / scale
        if n_below > has_itself:
            budget -= n_below
            if budget < 0:
                return False
            for j in range(len(row)):
                if row[j] < threshold:
                    sums[i] += _compute_exact_distance(a[i], b[j], True)
    return True


def sum_distances_to_cluster(
    points: ClusterSortedPoints, rows: Array, cluster: int, backend: Backend
) -> Any:
    if points.weights is not None:
        return NotImplemented
    float_type, scale = select_precision(points.extent)
    start, stop = points.bounds[cluster : cluster + 2].tolist()
    a, members = (
        make_readonly_view(np.ascontiguousarray(x, float_type))
        for x in (points.x.take(rows, 0), points.x[start:stop])
    )
    (n_rows, n_features), sums = a.shape, np.zeros(len(a))
    is_direct = n_features <= MAX_DIRECT_FEATURES
    if is_direct:
        thresholds = np.full(n_rows, FLOAT32_MIN_SQUARE * (float_type is np.float32), float_type)
    else:
        center = _estimate_center(members)
        left = _get_scratch_buffer("left", (n_rows, n_features + 2), float_type)
        may_underflow = _augment_rows(a, center, scale, True, left)
    n_tiles = -(-len(members) // min(MAX_TILE_COLUMNS, TILE_SIZE // n_rows))
    for columns in make_slices(len(members), -(-len(members) // n_tiles)):
        b = members[columns]
        tile = _get_scratch_buffer("tile", (n_rows, len(b)), float_type)
        if is_direct:
            fill_direct_distances(a, np.ascontiguousarray(b.T), scale, True, tile)
        else:
            right = _get_scratch_buffer("right", (len(b), n_features + 2), float_type)
            may_underflow |= _augment_rows(b, center, scale, False, right)
            np.matmul(left, right.T, out=tile)
            thresholds = compute_thresholds(left, may_underflow)
        own_columns = rows - (start + columns.start)
        if not _add_row_sums(tile, thresholds, a, b, own_columns, float(scale), sums):
            return NotImplemented  # `reduce_tile` gives groups of near-duplicates their own centers
    return sums
