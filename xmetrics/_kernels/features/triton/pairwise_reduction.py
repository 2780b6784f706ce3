"""Triton implementation of `reduce_all_pairs`: product, root and reduction on the tensor cores.

A float32 value is split into a high and a low float16 part, and three products restore it. Columns
are centered on their cluster and split once. A program holds a block of rows, and centers them on
each cluster in turn. It bounds their rounding error only for clusters that they may be close to,
and rows whose bound exceeds the tolerance are recomputed in float64.

The points have shape (n, d), and `width` is d padded to a multiple of `FEATURES`.
"""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl

from ...._backends import Array, Backend
from ...._primitives import make_slices
from ...._runtime.progress import ProgressCallback
from ...._runtime.triton_launch import (
    get_major_capability,
    has_tensor_cores,
    launch_kernel,
    make_contiguous,
)
from ..distance_tiles import AnyMetric
from ..pairwise_reduction import ClusterSortedPoints, PairSums, PointSums, recompute_rows

ROWS = 128
LARGE_SHARED_MEMORY_CAPABILITIES = (9, 10)  # their tensor cores read from shared memory
MAX_RESIDENT_FEATURES = 128  # up to this many, a program's rows stay on the chip
FEATURES_PER_CHUNK = 32  # with more, a program loads this many at a time
SPLIT_ROWS = 32
MIN_MEAN_CLUSTER_SIZE = 16  # smaller clusters would leave the tiles mostly empty
PAIRS_PER_LAUNCH = 1 << 36  # short enough for Ctrl-C and the progress bar
TOLERANCE = 3e-7  # relative error of a row's sum over one cluster
MASKED_SQUARE = tl.constexpr(-1e30)  # a squared distance that affects no sum or extreme


@triton.jit
def _load_padded(x, row, d, feature):
    """Return the float32 tile `x[row, feature]` of a contiguous matrix; 0 for `feature >= d`."""
    pointers = x + row[:, None] * d + feature[None, :]
    return tl.load(pointers, (feature < d)[None, :], other=0).to(tl.float32)


@triton.jit(do_not_specialize=["d"])
def _centers_kernel(
    x, bounds, centers, max_norms, d, width, ROWS: tl.constexpr, FEATURES: tl.constexpr
):
    """Write each cluster's float32 center to `centers`, and zero its entry of `max_norms`.

    One program handles one cluster, and averages `ROWS` evenly spaced points. The choice of center
    affects only the rounding error.
    """
    cluster = tl.program_id(0).to(tl.int64)
    start = tl.load(bounds + cluster)
    row = start + tl.arange(0, ROWS) * (tl.load(bounds + cluster + 1) - start) // ROWS
    for first in range(0, width, FEATURES):
        feature = first + tl.arange(0, FEATURES)
        mean = tl.sum(_load_padded(x, row, d, feature).to(tl.float64), 0) / ROWS
        tl.store(centers + cluster * width + feature, mean.to(tl.float32))
    tl.store(max_norms + cluster, 0.0)


@triton.jit
def _split_float32(points, centers, scale):
    """Return the high and low float16 parts and squared norms of `(points - centers) * scale`."""
    centered = (points - centers) * scale
    high = centered.to(tl.float16)
    return high, (centered - high.to(tl.float32)).to(tl.float16), tl.sum(centered * centered, 1)


@triton.jit(do_not_specialize=["n", "d"])
def _split_kernel(
    x, codes, centers, padded, high, low, norms, max_norms, n, d, width, scale,
    ROWS: tl.constexpr, FEATURES: tl.constexpr,
):  # fmt: skip
    """Center and scale each point, and write its float16 parts to `high` and `low`: (n, width).

    Also write the zero-padded input to `padded`, the squared norms of the scaled points to `norms`,
    of shape (n,), and each cluster's maximum of those to `max_norms`.
    """
    row = tl.minimum(tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), n - 1)
    code = tl.load(codes + row).to(tl.int64)
    norm = tl.zeros([ROWS], tl.float64)
    for first in range(0, width, FEATURES):
        feature = first + tl.arange(0, FEATURES)
        points = _load_padded(x, row, d, feature)
        row_centers = tl.load(centers + code[:, None] * width + feature[None, :])
        tile_high, tile_low, partial_norm = _split_float32(points, row_centers, scale)
        index = row[:, None] * width + feature[None, :]
        tl.store(padded + index, points)
        tl.store(high + index, tile_high)
        tl.store(low + index, tile_low)
        norm += partial_norm.to(tl.float64)
    tl.store(norms + row, norm.to(tl.float32))
    tl.atomic_max(max_norms + code, norm.to(tl.float32), sem="relaxed")


@triton.jit
def _multiply_split(row_high, row_low, high, low, index, mask):
    """Return the float32 product of split rows with the split columns at `index`.

    The product of the two low parts is negligible, and is omitted.
    """
    column_high = tl.load(high + index, mask[None, :], other=0)
    # Small terms first, since the tensor cores truncate their sums.
    cross_terms = tl.dot(
        row_low, column_high, tl.dot(row_high, tl.load(low + index, mask[None, :], other=0))
    )
    return tl.dot(row_high, column_high, cross_terms)


@triton.jit
def _bound_square_error(norm):
    """Return the error bound for a squared distance far below the row's squared `norm`.

    The constant term covers the subnormal spacing of float16.
    """
    return norm * 4.8e-7 + 4e-6


@triton.jit
def _sum_cluster(
    points, center, row, row_high, row_low, norm, high, low, norms, start, stop, width, scale,
    RESIDENT: tl.constexpr, BOUND_ERROR: tl.constexpr, EXTREMES: tl.constexpr,
    COLUMNS: tl.constexpr, FEATURES: tl.constexpr,
):  # fmt: skip
    """Reduce the scaled distances from each `row` to the cluster with the points `start:stop`.

    Return four vectors of shape (ROWS,): the float64 sum, its error bound (if `BOUND_ERROR`), and a
    lower and an upper bound on the squared distances (if `EXTREMES`). If `RESIDENT`, `row_high`,
    `row_low` and `norm` cover all features. Otherwise they are recomputed in chunks from the
    pointers `points` and `center`.
    """
    error_sum = tl.zeros(norm.shape, tl.float32)
    total, minimum, maximum = error_sum.to(tl.float64), error_sum + float("inf"), error_sum
    feature = tl.arange(0, FEATURES)
    for first_column in range(start, stop, COLUMNS):
        column = first_column + tl.arange(0, COLUMNS)
        mask = column < stop
        index = column.to(tl.int64)[None, :] * width + feature[:, None]
        if RESIDENT:
            product = _multiply_split(row_high, row_low, high, low, index, mask)
        else:
            product = tl.zeros([norm.shape[0], COLUMNS], tl.float32)
            full_norm = tl.zeros(norm.shape, tl.float64)
            for first in range(0, width, FEATURES):
                tile_high, tile_low, partial_norm = _split_float32(
                    tl.load(points + first), tl.load(center + first), scale
                )
                product += _multiply_split(tile_high, tile_low, high, low, index + first, mask)
                full_norm += partial_norm.to(tl.float64)
            norm = full_norm.to(tl.float32)
        column_norm = tl.load(norms + column, mask, other=MASKED_SQUARE)
        square = (column_norm[None, :] - 2 * product) + norm[:, None]
        if BOUND_ERROR:
            square = tl.where(column[None, :] == row[:, None], MASKED_SQUARE, square)
        inverse = tl.rsqrt(tl.maximum(square, _bound_square_error(norm)[:, None]))
        total += tl.sum(tl.maximum(square, 0.0) * inverse, 1).to(tl.float64)
        if BOUND_ERROR:
            error_sum += tl.sum(
                tl.where(tl.abs(square) < (norm / 16 + 16)[:, None], inverse, 0.0), 1
            )
        if EXTREMES:
            minimum = tl.minimum(minimum, tl.min(tl.abs(square), 1))
            maximum = tl.maximum(maximum, tl.max(square, 1))
    error = _bound_square_error(norm)
    return total, error_sum * error, minimum * 0.9999 - 16 * error, maximum * 1.0001 + 16 * error


@triton.jit
def reduce_cluster(
    points, center, row, max_norm, high, low, norms, start, stop, width, scale,
    RESIDENT: tl.constexpr, EXTREMES: tl.constexpr, COLUMNS: tl.constexpr, FEATURES: tl.constexpr,
):  # fmt: skip
    """Center the rows on one cluster, and return the results of `_sum_cluster`.

    `points`, (ROWS, FEATURES), and `center`, (1, FEATURES), point to the first features of the rows
    and of the cluster's center. `max_norm` is the maximum of the cluster's `norms`.
    """
    # Volatile, or the compiler would keep the float32 values in registers beside their parts.
    values = tl.load(points, volatile=FEATURES > 64)
    row_high, row_low, norm = _split_float32(values, tl.load(center), scale)
    # Rows well outside the cluster's radius are not close to any of its points.
    if RESIDENT and tl.min(norm, 0) > 2 * max_norm + 256:
        total, error_sum, minimum, maximum = _sum_cluster(
            points, center, row, row_high, row_low, norm, high, low, norms, start, stop,
            width, scale, RESIDENT, BOUND_ERROR=False, EXTREMES=EXTREMES,
            COLUMNS=COLUMNS, FEATURES=FEATURES,
        )  # fmt: skip
    else:
        total, error_sum, minimum, maximum = _sum_cluster(
            points, center, row, row_high, row_low, norm, high, low, norms, start, stop,
            width, scale, RESIDENT, BOUND_ERROR=True, EXTREMES=EXTREMES,
            COLUMNS=COLUMNS, FEATURES=FEATURES,
        )  # fmt: skip
    return total, error_sum, minimum, maximum


@triton.jit(do_not_specialize=["first_row", "n", "n_clusters"])
def _sum_distances_kernel(
    padded, bounds, centers, max_norms, high, low, norms, codes, out, needs_recomputation,
    first_row, n, n_clusters, width, scale, tolerance,
    RESIDENT: tl.constexpr, EXTREMES: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, FEATURES: tl.constexpr,
):  # fmt: skip
    """Write the fields of `PairSums` to `out` for `ROWS` points per program, from `first_row`.

    `out` is float64, of shape (5, n) with `EXTREMES` and (3, n) without. `needs_recomputation`,
    int8 of shape (n,), flags the rows with a cluster sum whose relative error may exceed
    `tolerance`.
    """
    row = tl.minimum(first_row + tl.program_id(0) * ROWS + tl.arange(0, ROWS), n - 1)
    code, feature = tl.load(codes + row).to(tl.int32), tl.arange(0, FEATURES)[None, :]
    points = padded + row.to(tl.int64)[:, None] * width + feature
    zeros = tl.zeros([ROWS], tl.float32)
    intra_sum, inter_sum = zeros.to(tl.float64), zeros.to(tl.float64)
    nearest_mean, min_inter_distance, max_intra_distance, excess = (
        intra_sum + float("inf"),
        zeros + float("inf"),
        zeros,
        zeros,
    )
    for cluster in range(n_clusters):
        start = tl.load(bounds + cluster).to(tl.int32)
        stop = tl.load(bounds + cluster + 1).to(tl.int32)
        total, error_sum, minimum, maximum = reduce_cluster(
            points, centers + feature, row, tl.load(max_norms + cluster), high, low, norms,
            start, stop, width, scale, RESIDENT, EXTREMES, COLUMNS, FEATURES,
        )  # fmt: skip
        is_member = code == cluster
        intra_sum = tl.where(is_member, total, intra_sum)
        inter_sum += tl.where(is_member, 0.0, total)
        nearest_mean = tl.where(
            is_member, nearest_mean, tl.minimum(nearest_mean, total / (stop - start))
        )
        excess = tl.maximum(excess, error_sum - tolerance * total.to(tl.float32))
        if EXTREMES:
            min_inter_distance = tl.where(
                is_member, min_inter_distance, tl.minimum(min_inter_distance, minimum)
            )
            max_intra_distance = tl.where(is_member, maximum, max_intra_distance)
        centers += width
    pointers, stride = out + row, n.to(tl.int64)
    tl.store(pointers, intra_sum / scale)
    tl.store(pointers + stride, inter_sum / scale)
    tl.store(pointers + 2 * stride, nearest_mean / scale)
    if EXTREMES:
        tl.store(
            pointers + 3 * stride,
            tl.sqrt(tl.maximum(min_inter_distance, 0.0)).to(tl.float64) / scale,
        )
        tl.store(pointers + 4 * stride, tl.sqrt(max_intra_distance).to(tl.float64) / scale)
    tl.store(needs_recomputation + row, (excess > 0).to(tl.int8))


class SplitPoints(NamedTuple):
    """The arguments that all kernels over split points share."""

    arrays: tuple[Array, ...]  # padded, bounds, centers, max_norms, high, low, norms
    width: int
    scale: float
    constants: dict[str, Any]  # tile sizes and launch options


def split_points(points: ClusterSortedPoints, backend: Backend) -> SplitPoints | None:
    """Center and split `points`. Return None if they, or the GPU, do not suit the tensor cores."""
    xp, (n, d), n_clusters = backend.xp, points.x.shape, len(points.bounds) - 1
    is_supported = points.weights is None and n >= MIN_MEAN_CLUSTER_SIZE * n_clusters
    if not is_supported or points.extent is None or not has_tensor_cores(backend):
        return None

    def allocate(dtype: Any, *shape: int) -> Array:
        return xp.empty(shape, dtype=dtype, device=backend.device)

    is_resident = d <= MAX_RESIDENT_FEATURES
    tile_features = max(16, triton.next_power_of_2(d)) if is_resident else FEATURES_PER_CHUNK
    width = triton.cdiv(d, tile_features) * tile_features
    scale = 2.0 ** (14 - math.frexp(points.extent)[1])  # to the top of float16's range
    x, codes = make_contiguous(points.x, backend), make_contiguous(points.codes, backend)
    bounds = backend.from_numpy(points.bounds)
    centers, max_norms = allocate(xp.float32, n_clusters, width), allocate(xp.float32, n_clusters)
    padded, norms = allocate(xp.float32, n, width), allocate(xp.float32, n)
    high, low = allocate(xp.float16, n, width), allocate(xp.float16, n, width)
    small_tile = {"ROWS": SPLIT_ROWS, "FEATURES": min(tile_features, FEATURES_PER_CHUNK)}
    launch_kernel(
        _centers_kernel, n_clusters, backend, x, bounds, centers, max_norms, d, width, **small_tile
    )
    launch_kernel(
        _split_kernel, triton.cdiv(n, SPLIT_ROWS), backend,
        x, codes, centers, padded, high, low, norms, max_norms, n, d, width, scale, **small_tile,
    )  # fmt: skip
    n_columns, n_stages = (
        (64, 3) if get_major_capability(backend) in LARGE_SHARED_MEMORY_CAPABILITIES else (32, 2)
    )
    constants = {
        "RESIDENT": is_resident,
        "ROWS": ROWS,
        "COLUMNS": n_columns,
        "FEATURES": tile_features,
        "num_warps": 8,
        "num_stages": n_stages,
    }
    arrays = padded, bounds, centers, max_norms, high, low, norms
    return SplitPoints(arrays, width, scale, constants)


def reduce_all_pairs(
    points: ClusterSortedPoints,
    metric: AnyMetric,
    with_extremes: bool,
    advance: ProgressCallback,
    backend: Backend,
) -> Any:
    split = split_points(points, backend) if metric == "euclidean" else None
    if split is None:
        return NotImplemented
    xp, n, n_clusters = backend.xp, points.x.shape[0], len(points.bounds) - 1
    codes = make_contiguous(points.codes, backend)
    out = xp.empty((5 if with_extremes else 3, n), dtype=xp.float64, device=backend.device)
    needs_recomputation = xp.empty(n, dtype=xp.int8, device=backend.device)
    for rows in make_slices(n, max(PAIRS_PER_LAUNCH // n // ROWS, 256) * ROWS):
        launch_kernel(
            _sum_distances_kernel, triton.cdiv(rows.stop - rows.start, ROWS), backend,
            *split.arrays, codes, out, needs_recomputation,
            rows.start, n, n_clusters, split.width, split.scale, TOLERANCE,
            EXTREMES=with_extremes, **split.constants,
        )  # fmt: skip
        flagged = xp.nonzero(needs_recomputation[rows])[0]
        if flagged.shape[0]:
            exact = recompute_rows(points, rows.start + flagged, metric, backend)
            fields = [*exact.sums, exact.min_inter_distance, exact.max_intra_distance][
                : out.shape[0]
            ]
            out[:, rows.start + flagged] = xp.stack(fields)
        advance((rows.stop - rows.start) * n // 2)
    intra_sum, inter_sum, nearest_mean, *extremes = out
    return PairSums(PointSums(intra_sum, inter_sum, nearest_mean), *extremes)
