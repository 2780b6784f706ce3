"""Triton implementations of `features.centroids`. `d` is the number of features."""

from typing import Any

import triton
import triton.language as tl

from ...._backends import Array, Backend
from ...._runtime.triton_launch import make_contiguous
from ..centroids import COINCIDENCE_TOLERANCE, FAR_REFERENCE_RATIO
from ..segment_reductions import Centroids, ClusterMoments
from .segment_reductions import get_tile_shape, launch_segment_kernel

MAX_SINGLE_PROGRAM_SIZE = 1 << 19  # clusters times features; above it, the portable body is faster


@triton.jit
def _load_centroids(sizes, reference_points, sums, k, feature, n_clusters, d):
    """Return the sizes, offsets and centroids of the clusters `k`, for the columns `feature`.

    The shapes are (ROWS, 1), (ROWS, FEATURES) and (ROWS, FEATURES). The centroids are relative to
    the reference point of cluster 0. Entries out of bounds are 0.
    """
    mask = (k < n_clusters)[:, None] & (feature < d)[None, :]
    index = k[:, None] * d + feature[None, :]
    size = tl.load(sizes + k, k < n_clusters, other=0)[:, None]
    offset = tl.load(sums + index, mask, other=0) / tl.where(size == 0, 1.0, size)
    origin = tl.load(reference_points + feature, feature < d, other=0)[None, :]
    return (
        size,
        offset,
        tl.where(mask, (tl.load(reference_points + index, mask) - origin) + offset, 0.0),
    )


@triton.jit
def _summarise_moments_kernel(
    sizes, reference_points, sums, squares, offsets, within, totals, n_clusters, d,
    FAR_RATIO: tl.constexpr, ROWS: tl.constexpr, FEATURES: tl.constexpr,
):  # fmt: skip
    """Write `offsets`, `within` and the four `totals` of `summarise_moments`, in one program.

    The first four arguments are the fields of `ClusterMoments`.
    """
    zero = tl.sum(tl.zeros([1], tl.float64))
    n_points, within_total, between_total, n_far = zero, zero, zero, zero
    for first in range(0, n_clusters, ROWS):
        k = first + tl.arange(0, ROWS)
        size, norm = tl.load(sizes + k, k < n_clusters, other=0), tl.zeros([ROWS], tl.float64)
        for start in range(0, d, FEATURES):
            feature = start + tl.arange(0, FEATURES)
            offset = _load_centroids(sizes, reference_points, sums, k, feature, n_clusters, d)[1]
            mask = (k < n_clusters)[:, None] & (feature < d)[None, :]
            tl.store(offsets + k[:, None] * d + feature[None, :], offset, mask)
            norm += tl.sum(offset * offset, 1)
        square = tl.load(squares + k, k < n_clusters, other=0)
        about_centroid = tl.abs(square - size * norm)
        tl.store(within + k, about_centroid, k < n_clusters)
        n_points += tl.sum(size)
        within_total += tl.sum(about_centroid)
        n_far += tl.sum((square > FAR_RATIO * about_centroid).to(tl.float64))
    for start in range(0, d, FEATURES):
        feature = start + tl.arange(0, FEATURES)
        total = tl.zeros([ROWS, FEATURES], tl.float64)
        for first in range(0, n_clusters, ROWS):
            tile = _load_centroids(
                sizes, reference_points, sums, first + tl.arange(0, ROWS), feature, n_clusters, d
            )
            total += tile[0] * tile[2]
        mean = tl.sum(total, 0)[None, :] / n_points
        total = tl.zeros([ROWS, FEATURES], tl.float64)
        for first in range(0, n_clusters, ROWS):
            tile = _load_centroids(
                sizes, reference_points, sums, first + tl.arange(0, ROWS), feature, n_clusters, d
            )
            total += tile[0] * (tile[2] - mean) * (tile[2] - mean)
        between_total += tl.sum(total)
    tl.store(totals, n_points)
    tl.store(totals + 1, within_total)
    tl.store(totals + 2, between_total)
    tl.store(totals + 3, n_far)


def summarise_moments(moments: ClusterMoments, backend: Backend) -> Any:
    n_clusters, d = moments.reference_points.shape
    if n_clusters * d > MAX_SINGLE_PROGRAM_SIZE:
        return NotImplemented
    buffer = backend.zeros(n_clusters * d + n_clusters + 4, backend.xp.float64)
    offsets, within, totals = (
        buffer[: n_clusters * d].reshape(n_clusters, d),
        buffer[n_clusters * d : -4],
        buffer[-4:],
    )
    launch_segment_kernel(
        _summarise_moments_kernel, 1, backend,
        *(make_contiguous(array, backend) for array in moments), offsets, within, totals,
        n_clusters, d, FAR_RATIO=FAR_REFERENCE_RATIO, **get_tile_shape(d, 64),
    )  # fmt: skip
    return Centroids(moments.sizes, moments.reference_points, offsets, within), totals


@triton.jit
def _max_overlaps_kernel(
    sizes, reference_points, offsets, within, summed_radii, out, n_clusters, d,
    TOLERANCE: tl.constexpr, ROWS: tl.constexpr, FEATURES: tl.constexpr,
):  # fmt: skip
    """Write each cluster's maximum Davies-Bouldin ratio to `out`, with one program per cluster.

    The first four arguments are the fields of `Centroids`.
    """
    cluster = tl.program_id(0).to(tl.int64)
    cluster_size, maximum = tl.load(sizes + cluster), tl.zeros([ROWS], tl.float64)
    for first in range(0, n_clusters, ROWS):
        k = tl.minimum(first + tl.arange(0, ROWS), n_clusters - 1).to(tl.int64)
        squares = tl.zeros([ROWS, FEATURES], tl.float64)
        norms = tl.zeros([ROWS, FEATURES], tl.float64)
        for start in range(0, d, FEATURES):
            feature = (start + tl.arange(0, FEATURES))[None, :]
            cluster_index, other_index, mask = (
                cluster * d + feature,
                k[:, None] * d + feature,
                feature < d,
            )
            cluster_offset = tl.load(offsets + cluster_index, mask, other=0)
            offset = tl.load(offsets + other_index, mask, other=0)
            difference = tl.load(reference_points + cluster_index, mask, other=0) - tl.load(
                reference_points + other_index, mask, other=0
            )
            difference = (difference + cluster_offset) - offset
            squares += difference * difference
            norms += cluster_offset * cluster_offset + offset * offset
        size, square = tl.load(sizes + k), tl.sum(squares, 1)
        spread = (
            tl.sum(norms, 1) + tl.load(within + cluster) / cluster_size + tl.load(within + k) / size
        )
        overlap = (
            tl.load(summed_radii + cluster) / cluster_size + tl.load(summed_radii + k) / size
        ) / tl.sqrt(square)
        overlap = tl.where(square <= spread * TOLERANCE, float("inf"), overlap)
        maximum = tl.maximum(maximum, tl.where(k == cluster, 0.0, overlap))
    tl.store(out + cluster, tl.max(maximum, 0))


def compute_max_overlaps(centroids: Centroids, summed_radii: Array, backend: Backend) -> Any:
    n_clusters, d = centroids.reference_points.shape
    # Each program reads all centroids, whereas a matrix product shares those reads.
    if n_clusters * n_clusters * d > 1 << 29:
        return NotImplemented
    overlaps = backend.zeros(n_clusters, backend.xp.float64)
    launch_segment_kernel(
        _max_overlaps_kernel, n_clusters, backend,
        *(make_contiguous(array, backend) for array in (*centroids, summed_radii)),
        overlaps, n_clusters, d, TOLERANCE=COINCIDENCE_TOLERANCE, **get_tile_shape(d, 64),
    )  # fmt: skip
    return overlaps
