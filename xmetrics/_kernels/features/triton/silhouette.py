"""Triton implementation of `compute_cosine_silhouettes`."""

from typing import Any

import triton
import triton.language as tl

from ...._backends import Array, Backend
from ...._runtime.triton_codegen import record_term
from ...._runtime.triton_launch import get_strides, make_contiguous
from ..distance_tiles import PARALLEL_TOLERANCE
from ..segment_reductions import Centroids
from ..silhouette import compute_contrast
from .segment_reductions import get_tile_shape, launch_segment_kernel, load_tile

MAX_CLUSTERS = 64  # the points are read once for each; with more, a matrix product is faster

_compute_contrast = record_term(compute_contrast)


@triton.jit
def _cosine_silhouettes_kernel(
    x, x_strides, codes, sizes, reference_points, offsets, within, out, n, d, n_clusters,
    TOLERANCE: tl.constexpr, ROWS: tl.constexpr, FEATURES: tl.constexpr,
):  # fmt: skip
    """Write the cosine silhouettes of the normalized rows `x`, (n, d), to the float64 `out`.

    A program handles `ROWS` points. `sizes` to `within` are the fields of `Centroids`. The
    arithmetic follows the portable `compute_cosine_sums`.
    """
    row = tl.minimum(tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), n - 1)
    code, l1_norm = tl.load(codes + row), tl.zeros([ROWS], tl.float64)
    for start in range(0, d, FEATURES):
        feature = start + tl.arange(0, FEATURES)
        l1_norm += tl.sum(tl.abs(load_tile(x, x_strides, row, feature, feature[None, :] < d)), 1)
    is_zero = (l1_norm == 0).to(tl.float64)
    intra_sum, nearest_mean = (
        tl.zeros([ROWS], tl.float64),
        tl.full([ROWS], float("inf"), tl.float64),
    )
    for k in range(n_clusters):
        squares, norms = tl.zeros([ROWS, FEATURES], tl.float64), tl.zeros([FEATURES], tl.float64)
        for start in range(0, d, FEATURES):
            feature = start + tl.arange(0, FEATURES)
            reference = tl.load(reference_points + k * d + feature, feature < d, other=0)
            offset = tl.load(offsets + k * d + feature, feature < d, other=0)
            residual = load_tile(x, x_strides, row, feature, feature[None, :] < d)
            residual = (residual - reference[None, :]) - offset[None, :]
            squares += residual * residual
            norms += (reference + offset) * (reference + offset)
        size, spread = tl.load(sizes + k), tl.load(within + k)
        n_zeros = tl.floor(size - spread - size * tl.sum(norms) + 0.5)
        total = size * tl.sum(squares, 1) + spread + (n_zeros + is_zero * size)
        total = tl.where(total < size * TOLERANCE, 0.0, total)
        intra_sum = tl.where(code == k, total, intra_sum)
        nearest_mean = tl.where(code == k, nearest_mean, tl.minimum(nearest_mean, total / size))
    n_others = tl.load(sizes + code) - 1
    intra_mean = tl.abs(intra_sum - 2 * is_zero) / n_others
    tl.store(out + row, tl.where(n_others == 0, 0.0, _compute_contrast(intra_mean, nearest_mean)))


def compute_cosine_silhouettes(
    x: Array, codes: Array, centroids: Centroids, backend: Backend
) -> Any:
    (n, d), n_clusters, tile = x.shape, centroids.sizes.shape[0], get_tile_shape(x.shape[1], 64)
    if n_clusters > MAX_CLUSTERS:
        return NotImplemented
    out = backend.zeros(n, backend.xp.float64)
    launch_segment_kernel(
        _cosine_silhouettes_kernel, -(-n // tile["ROWS"]), backend,
        x, get_strides(x), *(make_contiguous(array, backend) for array in (codes, *centroids)),
        out, n, d, n_clusters, TOLERANCE=PARALLEL_TOLERANCE, **tile,
    )  # fmt: skip
    return out
