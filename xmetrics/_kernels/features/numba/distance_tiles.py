"""numba implementation of `reduce_tile`: one matrix product, then one pass over it in cache.

Points are centered on the median of the rows, which mostly share a cluster. The product then loses
digits only for pairs much closer than that cluster's diameter, and those are recomputed one by one.
If there are many, the rows are split into near-duplicate groups, each with its own center.
"""

import math
import threading
from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._primitives import slice_optional
from ...._runtime.numba_jit import jit, jit_finite, make_readonly_view
from ..distance_tiles import (
    CANCELLATION_THRESHOLD,
    CENTER_SAMPLE_SIZE,
    AnyMetric,
    PointBlock,
    TileReduction,
)

FLOAT32_CANCELLATION_THRESHOLD = 1 / 8
FLOAT32_MIN_SQUARE = 1e-30  # scaled squares below this may have underflowed
MAX_DIRECT_FEATURES = 3  # up to this many, differences are faster than a matrix product
PARTIAL_SUM_LENGTH = 32  # terms summed in the tile's precision before accumulation in float64
MAX_RECOMPUTED_FRACTION = 1 / 8  # of a tile's pairs; above it, a product per group is faster
MIN_GROUP_ROWS = 32

_scratch = threading.local()


@jit
def _scale_difference(x: Any, center: Any, scale: Any) -> Any:
    """Return `(x - center) * scale`, compiled without fastmath, which could scale first."""
    return (x - center) * scale


@jit_finite
def _augment_rows(x: Array, center: Array, scale: Any, is_left: bool, out: Array) -> bool:
    """Fill `out`, (n_rows, n_features + 2), with rows whose dot products are squared distances.

    With z = (x - center) * scale, a row is [-2z, |z|^2, 1] if `is_left`, else [z, 1, |z|^2]. Return
    whether some row is so close to `center`, yet not equal, that float32 may underflow.
    """
    n_features, may_underflow = x.shape[1], False
    factor = out.dtype.type(-2 if is_left else 1)
    for i in range(len(x)):
        norm = 0.0
        for j in range(n_features):
            centered = _scale_difference(x[i, j], center[j], scale)
            out[i, j] = centered * factor
            norm += np.float64(centered) * centered
        out[i, n_features], out[i, n_features + 1] = (norm, 1.0) if is_left else (1.0, norm)
        if norm * FLOAT32_CANCELLATION_THRESHOLD < FLOAT32_MIN_SQUARE and not may_underflow:
            may_underflow = _compute_exact_distance(x[i], center, True) > 0
    return may_underflow


@jit_finite
def _estimate_center(x: Array) -> Array:
    """Return the featurewise median of a sample of rows, by a vectorised odd-even sort."""
    sample = x[:: -(-len(x) // CENTER_SAMPLE_SIZE)].copy()
    for step in range(len(sample)):
        for i in range(step % 2, len(sample) - 1, 2):
            low, high = sample[i], sample[i + 1]
            for j in range(len(low)):
                low[j], high[j] = min(low[j], high[j]), max(low[j], high[j])
    return sample[len(sample) // 2]


@jit_finite
def fill_direct_distances(
    a: Array, b_by_feature: Array, scale: Any, squared: bool, out: Array
) -> None:
    """Fill `out`, of shape (n_a, n_b), with squared Euclidean or else Manhattan distances.

    `a` has shape (n_a, n_features), and `b_by_feature` has shape (n_features, n_b). Coordinate
    differences are multiplied by `scale`.
    """
    n_features, total = a.shape[1], np.zeros(out.shape[1])
    for i in range(len(a)):
        row = out[i]
        for start in range(0, n_features, PARTIAL_SUM_LENGTH):
            row[:] = 0
            # Two features at a time halve the writes. An odd last one is paired with scale 0.
            for f in range(start, min(start + PARTIAL_SUM_LENGTH, n_features), 2):
                g, g_scale = (f + 1, scale) if f + 1 < n_features else (f, scale - scale)
                x, y, xs, ys = a[i, f], a[i, g], b_by_feature[f], b_by_feature[g]
                for j in range(len(row)):
                    u, v = _scale_difference(x, xs[j], scale), _scale_difference(y, ys[j], g_scale)
                    row[j] += u * u + v * v if squared else abs(u) + abs(v)
            if n_features > PARTIAL_SUM_LENGTH:
                for j in range(len(row)):
                    total[j] += row[j]
        if n_features > PARTIAL_SUM_LENGTH:
            for j in range(len(row)):
                row[j], total[j] = total[j], 0.0


@jit_finite
def _compute_exact_distance(x: Array, y: Array, is_euclidean: bool) -> float:
    """Return the Euclidean or else Manhattan distance of the vectors `x` and `y`, in float64."""
    total = 0.0
    for f in range(len(x)):
        difference = np.float64(x[f]) - np.float64(y[f])
        total += difference * difference if is_euclidean else abs(difference)
    return np.sqrt(total) if is_euclidean else total


@jit_finite
def _find_min_bits(bits: Array) -> Any:
    """Return the minimum of `bits`, a non-empty integer view of floats.

    Non-negative floats are ordered like their bit patterns, whose minimum vectorises. Negative
    floats compare below all of them.
    """
    minimum = bits[0]
    for j in range(len(bits)):
        minimum = min(minimum, bits[j])
    return minimum


@jit_finite
def _find_max_bits(bits: Array) -> Any:
    """Return the maximum of `bits`, a non-empty integer view of non-negative floats."""
    maximum = bits[0]
    for j in range(len(bits)):
        maximum = max(maximum, bits[j])
    return maximum


@jit_finite
def _sum_values(values: Array) -> Any:
    """Return the sum of the vector `values` in its own dtype, in a loop that vectorises."""
    total = values.dtype.type(0)
    for j in range(len(values)):
        total += values[j]
    return total


@jit_finite
def _add_roots(row: Array, sums: Array) -> None:
    """Replace the vector `row` by its square roots, and add those to `sums`."""
    for j in range(len(row)):
        row[j] = np.sqrt(row[j])
        sums[j] += row[j]


@jit_finite
def _add_weighted_row(
    row: Array, weight: float, weights: Array, bounds: Array, row_sums: Array, column_sums: Array
) -> None:
    """Add one `row` of distances, whose point has `weight`, to the sums of a tile.

    `column_sums`, of shape (n_columns,), receives `weight * row`. `row_sums[k]` receives the sum of
    `weights * row` over the columns `bounds[k]:bounds[k + 1]`.
    """
    for j in range(len(row)):
        column_sums[j] += weight * row[j]
    for k in range(len(bounds) - 1):
        values, factors = row[bounds[k] : bounds[k + 1]], weights[bounds[k] : bounds[k + 1]]
        total = 0.0
        for j in range(len(values)):
            total += factors[j] * values[j]
        row_sums[k] += total


@jit
def _reduce_distance_tile(
    tile: Array, bits: Array, thresholds: Array, a: Array, b: Array, a_codes: Array, a_first: int,
    bounds: Array, b_first: int, squared: bool, scale: float,
    row_sums: Array, column_sums: Array, min_inter_distance: Array, max_intra_distance: Array,
    weights: tuple[Array, Array] | None,
) -> None:  # fmt: skip
    """Reduce `tile` into `row_sums`, `column_sums` and the two extreme distances, in place.

    `tile`, of shape (n_rows, n_columns), holds the distances of the points `a` to the points `b`,
    times `scale`, and squared if `squared`. It is overwritten, and `bits` is its integer view. An
    entry below its row's entry in `thresholds` is recomputed from the points. Cluster `b_first + k`
    has the columns `bounds[k]:bounds[k + 1]`, and `weights` holds the point weights of `a` and `b`.
    The outputs are as in `TileReduction`, times `scale`.
    """
    n_rows, n_columns = tile.shape
    # Short partial sums in the tile's dtype, accumulated in float64, are fast and accurate.
    partial_sums = np.zeros(n_columns, tile.dtype)
    scalar = np.empty(1, tile.dtype)
    scalar_bits = scalar.view(bits.dtype)
    for i in range(n_rows):
        row, cluster, b_cluster = tile[i], a_codes[i] - a_first, a_codes[i] - b_first
        scalar_bits[0] = _find_min_bits(bits[i])
        minimum = np.sqrt(np.float64(abs(scalar[0]))) if squared else np.float64(scalar[0])
        is_recomputed = scalar[0] < thresholds[i]
        start, stop = (
            (bounds[b_cluster], bounds[b_cluster + 1])
            if 0 <= b_cluster < len(bounds) - 1
            else (0, 0)
        )
        if is_recomputed:
            min_accurate = np.inf
            for j in range(n_columns):
                if row[j] >= thresholds[i]:
                    if row[j] < min_accurate and not start <= j < stop:
                        min_accurate = row[j]
                else:
                    exact = _compute_exact_distance(a[i], b[j], squared)
                    a_weight, b_weight = (
                        (1.0, 1.0) if weights is None else (weights[0][i], weights[1][j])
                    )
                    row_sums[i, np.searchsorted(bounds, j, "right") - 1] += exact * scale * b_weight
                    column_sums[cluster, j] += exact * scale * a_weight
                    if start <= j < stop:
                        max_intra_distance[i] = max(max_intra_distance[i], exact * scale)
                    else:
                        min_inter_distance[i] = min(min_inter_distance[i], exact * scale)
                    row[j] = 0
            min_inter_distance[i] = min(
                min_inter_distance[i], np.sqrt(min_accurate) if squared else min_accurate
            )
        if squared:
            _add_roots(row, partial_sums)
        else:
            partial_sums += row
        if weights is not None:
            _add_weighted_row(
                row, weights[0][i], weights[1], bounds, row_sums[i], column_sums[cluster]
            )
        else:
            if i % 16 == 15 or i == n_rows - 1 or a_codes[i + 1] != a_codes[i]:
                sums = column_sums[cluster]
                for j in range(n_columns):
                    sums[j] += partial_sums[j]
                    partial_sums[j] = 0
            for k in range(len(bounds) - 1):
                if bounds[k + 1] - bounds[k] >= 16:
                    row_sums[i, k] += _sum_values(row[bounds[k] : bounds[k + 1]])
                else:
                    for j in range(bounds[k], bounds[k + 1]):
                        row_sums[i, k] += row[j]
        if stop > start:
            scalar_bits[0] = _find_max_bits(bits[i, start:stop])
            max_intra_distance[i] = max(max_intra_distance[i], scalar[0])
        if stop == start and not is_recomputed:
            min_inter_distance[i] = minimum
        elif not is_recomputed:
            for low, high in ((0, start), (stop, n_columns)):
                if high > low:
                    scalar_bits[0] = _find_min_bits(bits[i, low:high])
                    min_inter_distance[i] = min(min_inter_distance[i], scalar[0])


@jit_finite
def _estimate_fraction_below(tile: Array, thresholds: Array) -> float:
    """Return the fraction of `tile` that is below its row's threshold, from a sample of rows."""
    count = n_sampled = 0
    for i in range(0, len(tile), 29):
        row, threshold = tile[i], thresholds[i]
        for j in range(len(row)):
            count += row[j] < threshold
        n_sampled += len(row)
    return count / n_sampled


def _group_near_duplicates(tile: Array, thresholds: Array) -> list[Array]:
    """Return index arrays of the rows that are close to the same column, and one of the rest.

    A row is close to a column if their entry in `tile` is below the row's entry in `thresholds`.
    """
    is_close = tile < thresholds[:, None]
    column = np.where(is_close.any(axis=1), is_close.argmax(axis=1), tile.shape[1])
    column[np.bincount(column)[column] < MIN_GROUP_ROWS] = tile.shape[1]
    return [np.flatnonzero(column == key) for key in np.unique(column)]


def _reduce_groups(
    groups: list[Array], a: PointBlock, b: PointBlock, extent: float | None, backend: Backend
) -> TileReduction:
    """Return the Euclidean `reduce_tile` of `a` and `b`, computed per group of rows of `a`."""
    blocks = [
        a._replace(x=a.x[rows], codes=a.codes[rows], weights=slice_optional(a.weights, rows))
        for rows in groups
    ]
    results = [reduce_tile(block, b, "euclidean", extent, backend) for block in blocks]
    position = np.argsort(np.concatenate(groups))
    per_row = zip(
        *(
            (result.row_sums, result.min_inter_distance, result.max_intra_distance)
            for result in results
        ),
        strict=True,
    )
    row_sums, min_inter_distance, max_intra_distance = (
        np.concatenate(arrays)[position] for arrays in per_row
    )
    return TileReduction(
        row_sums,
        sum(result.column_sums for result in results),
        min_inter_distance,
        max_intra_distance,
    )


def _get_scratch_buffer(name: str, shape: tuple[int, int], dtype: Any) -> Array:
    """Return an uninitialised array in the thread-local buffer `name`.

    A new allocation would cost a page fault for every thousand distances.
    """
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    if len(getattr(_scratch, name, ())) < size:
        setattr(_scratch, name, np.empty(size, np.uint8))
    return getattr(_scratch, name)[:size].view(dtype).reshape(shape)


def select_precision(extent: float | None) -> tuple[Any, Any]:
    """Return the float dtype of a tile, and a power of two that scales `extent` to at most 1."""
    if extent is None:
        return np.float64, np.float64(1)
    return np.float32, np.float32(2.0 ** -math.frexp(extent)[1])


def compute_thresholds(left: Array, may_underflow: bool) -> Array:
    """Return, for each augmented row of `left`, the square below which digits are lost."""
    if left.dtype == np.float64:
        return left[:, -2] * CANCELLATION_THRESHOLD
    return left[:, -2] * FLOAT32_CANCELLATION_THRESHOLD + FLOAT32_MIN_SQUARE * may_underflow


def reduce_tile(
    a: PointBlock, b: PointBlock, metric: AnyMetric, extent: float | None, backend: Backend
) -> Any:
    if metric not in ("euclidean", "manhattan"):
        return NotImplemented
    squared, use_float32 = metric == "euclidean", extent is not None
    (float_type, scale), int_type = select_precision(extent), np.int32 if use_float32 else np.int64
    x, y = (make_readonly_view(np.ascontiguousarray(block.x, float_type)) for block in (a, b))
    (n_rows, n_features), n_columns = x.shape, len(y)
    tile = _get_scratch_buffer("tile", (n_rows, n_columns), float_type)
    if not squared or n_features <= MAX_DIRECT_FEATURES:
        thresholds = np.full(n_rows, FLOAT32_MIN_SQUARE if use_float32 else 0, float_type)
        fill_direct_distances(x, np.ascontiguousarray(y.T), scale, squared, tile)
    else:
        left, right = (
            _get_scratch_buffer("left", (n_rows, n_features + 2), float_type),
            _get_scratch_buffer("right", (n_columns, n_features + 2), float_type),
        )
        center = _estimate_center(x)
        may_underflow = _augment_rows(x, center, scale, True, left)
        may_underflow |= _augment_rows(y, center, scale, False, right)
        np.matmul(left, right.T, out=tile)
        thresholds = compute_thresholds(left, may_underflow)
        if (
            _estimate_fraction_below(tile, thresholds) > MAX_RECOMPUTED_FRACTION
            and len(groups := _group_near_duplicates(tile, thresholds)) > 1
        ):
            return _reduce_groups(groups, a, b, extent, backend)
    bounds = np.searchsorted(
        b.codes, np.arange(b.first_cluster, b.first_cluster + b.n_clusters + 1)
    )
    row_sums, column_sums = np.zeros((n_rows, b.n_clusters)), np.zeros((a.n_clusters, n_columns))
    min_inter_distance, max_intra_distance = np.full(n_rows, math.inf), np.zeros(n_rows)
    _reduce_distance_tile(
        tile, tile.view(int_type), thresholds, x, y, make_readonly_view(a.codes), a.first_cluster,
        bounds, b.first_cluster, squared, float(scale), row_sums, column_sums,
        min_inter_distance, max_intra_distance,
        None if a.weights is None else (a.weights, b.weights),
    )  # fmt: skip
    unit, margin = 1 / float(scale), 1e-4 if use_float32 else 0.0
    row_sums *= unit
    column_sums *= unit
    return TileReduction(
        row_sums,
        column_sums,
        min_inter_distance * (unit * (1 - margin)),
        max_intra_distance * (unit * (1 + margin)),
    )
