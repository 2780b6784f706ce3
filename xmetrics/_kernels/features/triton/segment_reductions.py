"""Triton implementations of `features.segment_reductions`.

They read `x`, of shape (n, d), in place, with any dtype and strides. A program handles a chunk of
the points in cluster order, keeps each cluster's sums in registers, and writes them once. `order`
and `ends` are the fields of `ClusterRuns`.
"""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from ...._backends import Array, Backend
from ...._primitives import take_rows
from ...._runtime.triton_launch import (
    get_strides,
    is_deterministic_mode,
    launch_kernel,
    make_contiguous,
)
from ..segment_reductions import Centroids, ClusterRuns, Clusters

TILE_SIZE, N_WARPS = 2048, 16  # four elements per thread, which fit in its registers
MAX_REGISTERS = 128  # by default, ptxas uses 64 and spills
TARGET_PROGRAMS = 1024  # enough to occupy any GPU


def get_tile_shape(n_features: int, max_features: int = 256) -> dict[str, int]:
    """Return the `ROWS` and `FEATURES` constants for tiles of at most `TILE_SIZE` elements."""
    tile_features = min(triton.next_power_of_2(n_features), max_features)
    return {"ROWS": min(TILE_SIZE // tile_features, 512), "FEATURES": tile_features}


@np.errstate(all="ignore")  # Triton's interpreter would warn about NaN
def launch_segment_kernel(
    kernel: Any, n_programs: int, backend: Backend, *arguments: Any, **constants: float
) -> None:
    """Launch `kernel` with the warp count and register limit that suit `get_tile_shape`."""
    launch_kernel(
        kernel,
        n_programs,
        backend,
        *arguments,
        **constants,
        num_warps=N_WARPS,
        maxnreg=MAX_REGISTERS,
    )


def _argsort_codes(codes: Array, backend: Backend) -> Array:
    """Return the indices that sort the non-negative integers `codes` stably."""
    xp = backend.xp
    is_long = codes.shape[0] > 1 << 16  # sorting half the bits then outweighs the cast
    return xp.argsort(xp.astype(codes, xp.int32) if is_long else codes, stable=True)


def find_clusters(ids: Array, backend: Backend) -> Clusters:
    xp = backend.xp
    unique_ids, codes, sizes = xp.unique(ids, return_inverse=True, return_counts=True)
    order, ends = _argsort_codes(codes, backend), xp.cumsum(sizes, 0)
    members = take_rows(order, ends - 1, backend)
    return Clusters(codes, unique_ids, backend.as_float64(sizes), members, ClusterRuns(order, ends))


@triton.jit
def _locate_chunk(codes, order, n, chunk_size):
    """Return this program's range `start:stop` of `order`, and its first and last cluster."""
    start = tl.program_id(0).to(tl.int64) * chunk_size
    stop = tl.minimum(start + chunk_size, n)
    first = tl.load(codes + tl.load(order + start))
    last = tl.load(codes + tl.load(order + stop - 1))
    return start, stop, first, last


@triton.jit
def _load_run_bounds(ends, k):
    """Return the start and stop of cluster `k` in the sorted order."""
    return tl.load(ends + k - 1, mask=k > 0, other=0), tl.load(ends + k)


@triton.jit
def load_tile(x, x_strides, row, feature, mask):
    """Return `x[row, feature]` as a float64 tile, with 0 where `mask` is False."""
    pointers = x + row[:, None] * x_strides[0] + feature[None, :].to(tl.int64) * x_strides[1]
    return tl.load(pointers, mask=mask, other=0).to(tl.float64)


@triton.jit
def _write_sums(table, k, width, column, value, DETERMINISTIC: tl.constexpr):
    """Add `value` to the entries `column` of cluster `k` in the flat `table` of `width` columns.

    Atomic additions have no fixed order. If `DETERMINISTIC`, the value is instead stored in row
    `program_id + k`, which no other program writes, for `_fold_kernel` to sum.
    """
    if DETERMINISTIC:
        tl.store(table + (tl.program_id(0) + k) * width + column, value, column < width)
    else:
        tl.atomic_add(table + k * width + column, value, column < width, sem="relaxed")


@triton.jit
def _fold_kernel(
    partial_sums, ends, table, width, chunk_size, ROWS: tl.constexpr, FEATURES: tl.constexpr
):
    """Sum the rows of `partial_sums` that `_write_sums` stored for each cluster into `table`.

    One program handles one cluster. Both arrays have `width` columns.
    """
    k = tl.program_id(0).to(tl.int64)
    low, high = _load_run_bounds(ends, k)
    stop = k + tl.cdiv(high, chunk_size)
    for start in range(0, width, FEATURES):
        column = start + tl.arange(0, FEATURES)
        total = tl.zeros([ROWS, FEATURES], tl.float64)
        for first in range(k + low // chunk_size, stop, ROWS):
            row = first + tl.arange(0, ROWS)
            mask = (row < stop)[:, None] & (column < width)[None, :]
            total += tl.load(partial_sums + row[:, None] * width + column[None, :], mask, other=0)
        tl.store(table + k * width + column, tl.sum(total, 0), column < width)


@triton.jit
def _moments_kernel(
    x, x_strides, codes, order, ends, n, d, chunk_size, reference_points, sums, squares,
    ROWS: tl.constexpr, FEATURES: tl.constexpr, DETERMINISTIC: tl.constexpr,
):  # fmt: skip
    """Write the sums by cluster of `x - reference_points[codes]` and of its squared row norms."""
    start, stop, first, last = _locate_chunk(codes, order, n, chunk_size)
    for k in range(first, last + 1):
        low, high = _load_run_bounds(ends, k)
        low, high = tl.maximum(low, start), tl.minimum(high, stop)
        square = tl.zeros([1], tl.float64)
        for first_feature in range(0, d, FEATURES):
            feature = first_feature + tl.arange(0, FEATURES)
            reference = tl.load(reference_points + k * d + feature, feature < d, other=0)
            total = tl.zeros([ROWS, FEATURES], tl.float64)
            total_squares = tl.zeros([ROWS, FEATURES], tl.float64)
            for step in tl.range(0, (high - low).to(tl.int32), ROWS, num_stages=3):
                position = low + step + tl.arange(0, ROWS)
                row = tl.load(order + position, position < high, other=0)
                mask = (position < high)[:, None] & (feature < d)[None, :]
                centered = load_tile(x, x_strides, row, feature, mask) - reference[None, :]
                centered = tl.where(mask, centered, 0.0)
                total += centered
                total_squares += centered * centered
            _write_sums(sums, k, d, feature, tl.sum(total, 0), DETERMINISTIC)
            square += tl.sum(total_squares)
        _write_sums(squares, k, 1, tl.arange(0, 1), square, DETERMINISTIC)


@triton.jit
def _radii_kernel(
    x, x_strides, codes, order, ends, n, d, chunk_size, references, offsets, sums,
    ROWS: tl.constexpr, FEATURES: tl.constexpr, DETERMINISTIC: tl.constexpr, PADDED: tl.constexpr,
):  # fmt: skip
    """Write each cluster's summed distances to its centroid, `references + offsets`.

    `PADDED` is d rounded up to a multiple of `FEATURES`.
    """
    start, stop, first, last = _locate_chunk(codes, order, n, chunk_size)
    for k in range(first, last + 1):
        low, high = _load_run_bounds(ends, k)
        low, high = tl.maximum(low, start), tl.minimum(high, stop)
        total = tl.zeros([ROWS], tl.float64)
        for step in tl.range(0, (high - low).to(tl.int32), ROWS, num_stages=3):
            position = low + step + tl.arange(0, ROWS)
            row = tl.load(order + position, position < high, other=0)
            squares = tl.zeros([ROWS, FEATURES], tl.float64)
            # With constant bounds, a one-iteration loop is removed and the outer one pipelined.
            for first_feature in tl.range(0, PADDED, FEATURES, num_stages=3):
                feature = first_feature + tl.arange(0, FEATURES)
                mask = (position < high)[:, None] & (feature < d)[None, :]
                residual = load_tile(x, x_strides, row, feature, mask)
                residual -= tl.load(references + k * d + feature, feature < d, other=0)[None, :]
                residual -= tl.load(offsets + k * d + feature, feature < d, other=0)[None, :]
                squares += residual * residual
            total += tl.where(position < high, tl.sqrt(tl.sum(squares, 1)), 0.0)
        _write_sums(
            sums, k, 1, tl.arange(0, 1), tl.zeros([1], tl.float64) + tl.sum(total), DETERMINISTIC
        )


def _allocate_tables(n_rows: int, widths: tuple[int, ...], backend: Backend) -> tuple[Array, ...]:
    """Return a flat float64 table of `n_rows * width` zeros per width, from one allocation."""
    buffer = backend.zeros(n_rows * sum(widths), backend.xp.float64)
    starts = [n_rows * sum(widths[:i]) for i in range(len(widths))]
    return tuple(
        buffer[start : start + n_rows * width] for start, width in zip(starts, widths, strict=True)
    )


def _launch_cluster_sums(
    kernel: Any, x: Array, codes: Array, runs: ClusterRuns | None, centers: tuple[Array, ...],
    widths: tuple[int, ...], backend: Backend, **constants: int,
) -> tuple[Array, ...]:  # fmt: skip
    """Launch `_moments_kernel` or `_radii_kernel`, and return its output tables.

    `centers` are the kernel's inputs of shape (n_clusters, d). For each of `widths`, the result has
    a flat float64 table of `n_clusters * width` sums. `runs` is computed if it is None.
    """
    xp, (n, d), n_clusters = backend.xp, x.shape, centers[0].shape[0]
    if runs is None:
        order = _argsort_codes(codes, backend)
        ends = xp.searchsorted(
            take_rows(codes, order, backend), backend.arange(0, n_clusters), side="right"
        )
        runs = ClusterRuns(order, ends)
    tile, deterministic = get_tile_shape(d), is_deterministic_mode()
    chunk_size = tile["ROWS"] * max(4, -(-n // (TARGET_PROGRAMS * tile["ROWS"])))
    n_programs = -(-n // chunk_size)
    partial_tables = _allocate_tables(
        n_clusters + n_programs if deterministic else n_clusters, widths, backend
    )
    launch_segment_kernel(
        kernel, n_programs, backend,
        x, get_strides(x), make_contiguous(codes, backend), *runs, n, d, chunk_size,
        *(make_contiguous(center, backend) for center in centers), *partial_tables,
        **tile, DETERMINISTIC=deterministic, **constants,
    )  # fmt: skip
    if not deterministic:
        return partial_tables
    tables = _allocate_tables(n_clusters, widths, backend)
    for partial_sums, table, width in zip(partial_tables, tables, widths, strict=True):
        launch_segment_kernel(
            _fold_kernel,
            n_clusters,
            backend,
            partial_sums,
            runs.ends,
            table,
            width,
            chunk_size,
            **get_tile_shape(width),
        )
    return tables


def sum_about_references(
    x: Array, codes: Array, runs: ClusterRuns | None, reference_points: Array, backend: Backend
) -> tuple[Array, Array]:
    sums, squares = _launch_cluster_sums(
        _moments_kernel, x, codes, runs, (reference_points,), (x.shape[1], 1), backend
    )
    return sums.reshape(reference_points.shape), squares


def sum_centroid_distances(
    x: Array, codes: Array, runs: ClusterRuns | None, centroids: Centroids, backend: Backend
) -> tuple[Array]:
    centers = centroids.reference_points, centroids.offsets
    tile_features = get_tile_shape(x.shape[1])["FEATURES"]
    padded = -(-x.shape[1] // tile_features) * tile_features
    return _launch_cluster_sums(
        _radii_kernel, x, codes, runs, centers, (1,), backend, PADDED=padded
    )


@triton.jit
def _normalize_rows_kernel(x, x_strides, out, n, d, ROWS: tl.constexpr, FEATURES: tl.constexpr):
    """Write the rows of `x` divided by their norms to `out`: float64, (n, d). Zeros stay zero."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    scale = tl.full([ROWS], 1, tl.float64)
    if x.dtype.element_ty == tl.float64:  # the squares of narrower types stay within float64
        max_magnitude = tl.zeros([ROWS], tl.float64)
        for start in range(0, d, FEATURES):
            feature = start + tl.arange(0, FEATURES)
            mask = (row < n)[:, None] & (feature < d)[None, :]
            tile = load_tile(x, x_strides, row, feature, mask)
            max_magnitude = tl.maximum(max_magnitude, tl.max(tl.abs(tile), 1))
        scale = tl.where(
            max_magnitude < 1e-100,
            scale * 1e200,
            tl.where(max_magnitude > 1e100, scale * 1e-200, scale),
        )
    square = tl.zeros([ROWS], tl.float64)
    for start in range(0, d, FEATURES):
        feature = start + tl.arange(0, FEATURES)
        mask = (row < n)[:, None] & (feature < d)[None, :]
        tile = load_tile(x, x_strides, row, feature, mask) * scale[:, None]
        square += tl.sum(tile * tile, 1)
    inverse = 1 / tl.where(square == 0, 1.0, tl.sqrt(square))
    for start in range(0, d, FEATURES):
        feature = start + tl.arange(0, FEATURES)
        mask = (row < n)[:, None] & (feature < d)[None, :]
        tile = load_tile(x, x_strides, row, feature, mask) * scale[:, None]
        tl.store(out + row[:, None] * d + feature[None, :], tile * inverse[:, None], mask)


def normalize_rows(x: Array, backend: Backend) -> Array:
    (n, d), tile = x.shape, get_tile_shape(x.shape[1])
    out = backend.xp.empty((n, d), dtype=backend.xp.float64, device=backend.device)
    launch_segment_kernel(
        _normalize_rows_kernel, -(-n // tile["ROWS"]), backend, x, get_strides(x), out, n, d, **tile
    )
    return out
