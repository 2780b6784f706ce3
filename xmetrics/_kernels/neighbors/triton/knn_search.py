"""Triton implementation of `search_query_block`: two passes of float16 products on tensor cores.

The first pass keeps each query's minimum estimate in each of many buckets of references. The k-th
smallest of those, widened by the rounding error, is a limit that no true neighbour's estimate
exceeds. The second pass appends the references within it to a buffer, and exact distances rank
them. A query whose buffer overflows gets the portable search.

An estimate is |b|² - 2ab: the squared distance of the rounded points, less the query's |a|².
"""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl

from ...._backends import Array, Backend
from ...._primitives import get_block_size, make_slices, slice_optional, take_rows
from ...._runtime.progress import ProgressCallback
from ...._runtime.triton_launch import has_tensor_cores, launch_kernel
from ...._structures import Neighbors
from ...features.segment_reductions import compute_squared_norms
from ..exact_distances import FeatureMetric, compute_pair_distances
from ..screening import ScreeningTransform, bound_product_error, fit_screening_transform
from ..tile_search import (
    concat_neighbors,
    find_kth_smallest,
    get_tile_shape,
    merge_candidates,
    search_tiles,
)

ROWS, COLUMNS = 128, 64
MAX_RESIDENT_FEATURES = 128  # up to this many, a program's rows stay on the chip
FEATURES_PER_CHUNK = 64  # with more, a program loads this many at a time
MAX_FEATURES = 1 << 15  # beyond this, the error bound of a float32 sum selects nothing
MAX_REFERENCES = 1 << 30  # column indices are int32
MAX_COORDINATE_EXPONENT = 15  # the top of float16's range
BUCKETS_PER_NEIGHBOR = 4  # then about 1.15 k references are within the k-th smallest minimum
MIN_PROGRAM_COUNT = 512  # enough to occupy a GPU
PAIRS_PER_LAUNCH = 1 << 36  # short enough for Ctrl-C and the progress bar
BUCKETS_PER_LAUNCH = 1 << 25  # bounds the temporary arrays


class RoundedPoints(NamedTuple):
    """Transformed points, padded to whole tiles with zeros whose squared norms are infinite."""

    coordinates: Array  # (n_padded, width) float16
    squared_norms: Array  # (n_padded,) float32, of the rounded coordinates


@triton.jit
def _estimate_tile(
    row_pointers, row_values, references, norms, first_column, width,
    RESIDENT: tl.constexpr, COLUMNS: tl.constexpr, FEATURES: tl.constexpr,
):  # fmt: skip
    """Return the float32 estimates (ROWS, COLUMNS) for the references from `first_column`.

    If `RESIDENT`, `row_values` holds all features of the queries. Otherwise they are loaded in
    chunks from `row_pointers`. The padding of `RoundedPoints` keeps all loads within bounds.
    """
    column = first_column + tl.arange(0, COLUMNS)
    pointers = references + column.to(tl.int64)[None, :] * width + tl.arange(0, FEATURES)[:, None]
    if RESIDENT:
        product = tl.dot(row_values, tl.load(pointers))
    else:
        product = tl.zeros([row_values.shape[0], COLUMNS], tl.float32)
        for first in range(0, width, FEATURES):
            product = tl.dot(tl.load(row_pointers + first), tl.load(pointers + first), product)
    return tl.load(norms + column)[None, :] - 2 * product


@triton.jit
def _locate_rows(queries, n_queries, width, ROWS: tl.constexpr, FEATURES: tl.constexpr):
    """Return a program's split of the columns, its rows, and pointers to their first features.

    Consecutive programs share a split, so that they read the same references from the cache.
    """
    block_count = (n_queries + ROWS - 1) // ROWS
    row = (tl.program_id(0) % block_count).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    offsets = tl.minimum(row, n_queries - 1)[:, None] * width + tl.arange(0, FEATURES)[None, :]
    return tl.program_id(0) // block_count, row, queries + offsets


@triton.jit(do_not_specialize=["n_queries", "n_references", "n_splits"])
def _bucket_minima_kernel(
    queries, references, norms, n_queries, n_references, n_splits, width, minima,
    RESIDENT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, FEATURES: tl.constexpr,
):  # fmt: skip
    """Write each query's minimum estimate by bucket to `minima`: (n_queries, n_splits * COLUMNS).

    A reference's bucket is its index modulo the number of buckets. Empty ones get infinity.
    """
    split, row, row_pointers = _locate_rows(queries, n_queries, width, ROWS, FEATURES)
    row_values = tl.load(row_pointers)
    minimum = tl.full([ROWS, COLUMNS], float("inf"), tl.float32)
    for first_column in range(split * COLUMNS, n_references, n_splits * COLUMNS):
        estimates = _estimate_tile(
            row_pointers, row_values, references, norms, first_column, width,
            RESIDENT, COLUMNS, FEATURES,
        )  # fmt: skip
        minimum = tl.minimum(minimum, estimates)
    offsets = (row[:, None] * n_splits + split) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    tl.store(minima + offsets, minimum, (row < n_queries)[:, None])


@triton.jit(do_not_specialize=["n_queries", "n_references", "n_splits", "capacity"])
def _collect_candidates_kernel(
    queries, references, norms, n_queries, n_references, n_splits, width,
    limits, counts, candidates, capacity,
    RESIDENT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, FEATURES: tl.constexpr,
):  # fmt: skip
    """Append the references whose estimates are at most a query's entry of `limits`, in any order.

    `candidates` is int32, of shape (n_queries, capacity). `counts`, int32 of shape (n_queries,),
    starts at 0, and also counts the references that do not fit.
    """
    split, row, row_pointers = _locate_rows(queries, n_queries, width, ROWS, FEATURES)
    row_values = tl.load(row_pointers)
    limit = tl.load(limits + row, row < n_queries, other=-float("inf"))
    lane = tl.arange(0, COLUMNS)[None, :]
    for first_column in range(split * COLUMNS, n_references, n_splits * COLUMNS):
        estimates = _estimate_tile(
            row_pointers, row_values, references, norms, first_column, width,
            RESIDENT, COLUMNS, FEATURES,
        )  # fmt: skip
        # Most tiles have no candidate, and skip the atomic operations.
        if tl.max((tl.min(estimates, 1) <= limit).to(tl.int32), 0) > 0:
            hits = (estimates <= limit[:, None]).to(tl.int32)
            hit_count = tl.sum(hits, 1)
            start = tl.atomic_add(counts + row, hit_count, hit_count > 0, sem="relaxed")
            slot = start[:, None] + tl.cumsum(hits, 1) - 1
            pointers = (candidates + row * capacity)[:, None] + slot
            tl.store(pointers, first_column + lane, (hits > 0) & (slot < capacity))


def _round_points(x: Array, transform: ScreeningTransform, width: int) -> RoundedPoints:
    """Return the rows of `x`, transformed, and padded to `width` features."""
    backend, (n_points, n_features) = transform.backend, x.shape
    xp, n_padded = backend.xp, triton.cdiv(n_points, COLUMNS) * COLUMNS
    coordinates = backend.zeros((n_padded, width), xp.float16)
    norms = xp.full((n_padded,), math.inf, dtype=xp.float32, device=backend.device)
    for rows in make_slices(n_points, max(get_block_size(backend) // n_features, 1)):
        rounded = xp.astype(transform.apply(x[rows, :]), xp.float16)
        coordinates[rows, :n_features] = rounded
        squares = compute_squared_norms(backend.as_float64(rounded), backend)
        norms[rows] = xp.astype(squares, xp.float32)
    return RoundedPoints(coordinates, norms)


def _compute_limits(
    thresholds: Array, squared_norms: Array, width: int, transform: ScreeningTransform
) -> Array:
    """Return the float32 limits of queries that each have k estimates of at most `thresholds`.

    `squared_norms` are those of the rounded queries. All have shape (n_queries,).
    """
    backend, xp = transform.backend, transform.backend.xp
    squared_norms = backend.as_float64(squared_norms)
    radii = xp.sqrt(squared_norms) + transform.radius_margin
    product_error = (width + 8) * 2.0**-22  # tensor cores align and truncate their terms
    squares = xp.clip(backend.as_float64(thresholds) + squared_norms, 0.0, None)
    distances = xp.sqrt(squares + bound_product_error(squares, radii, product_error))
    # Rounding to float16 moves a point by 2**-11 of its radius, or less than the smallest normal
    # number in each coordinate. That affects the k pairs below the threshold and a true neighbour.
    distances = distances + 2.01 * 2.0**-11 * (2 * radii + distances) + 2.0**-12 * width**0.5
    squares = distances * distances
    squares = squares + bound_product_error(squares, radii, product_error)
    return xp.astype(squares - squared_norms, xp.float32)


def _collect_candidates(
    queries: RoundedPoints, references: RoundedPoints, n_references: int, rank: int,
    transform: ScreeningTransform,
) -> tuple[Array, Array]:  # fmt: skip
    """Return candidates that include the `rank` nearest references of the unpadded `queries`.

    The first result is int32, of shape (n_queries, capacity), and filled up with `n_references`.
    The second is a boolean mask of the queries whose candidates did not all fit.
    """
    backend, xp = transform.backend, transform.backend.xp
    n_queries, width = queries.coordinates.shape
    block_count, capacity = triton.cdiv(n_queries, ROWS), min(3 * rank + 128, n_references)
    n_splits = max(
        triton.cdiv(BUCKETS_PER_NEIGHBOR * rank, COLUMNS), MIN_PROGRAM_COUNT // block_count
    )
    n_splits = min(n_splits, triton.cdiv(n_references, COLUMNS))
    is_resident = width <= MAX_RESIDENT_FEATURES

    def launch(kernel: Any, *arguments: Any) -> None:
        launch_kernel(
            kernel, block_count * n_splits, backend,
            queries.coordinates, *references, n_queries, n_references, n_splits, width, *arguments,
            RESIDENT=is_resident, ROWS=ROWS, COLUMNS=COLUMNS,
            FEATURES=width if is_resident else FEATURES_PER_CHUNK, num_warps=8, num_stages=3,
        )  # fmt: skip

    minima = xp.empty((n_queries, n_splits * COLUMNS), dtype=xp.float32, device=backend.device)
    launch(_bucket_minima_kernel, minima)
    thresholds = find_kth_smallest(minima, rank, backend)[:, 0]
    limits = _compute_limits(thresholds, queries.squared_norms, width, transform)
    counts = backend.zeros(n_queries, xp.int32)
    candidates = xp.full((n_queries, capacity), n_references, dtype=xp.int32, device=backend.device)
    launch(_collect_candidates_kernel, limits, counts, candidates, capacity)
    return candidates, counts > capacity


def _rank_candidates(
    references: Array, queries: Array, candidates: Array, own_indices: Array | None,
    n_neighbors: int, metric: FeatureMetric, backend: Backend,
) -> Neighbors:  # fmt: skip
    """Return the `Neighbors` of `queries` among their `candidates` from `_collect_candidates`."""
    xp, candidates = backend.xp, backend.xp.sort(candidates, axis=1, stable=False)
    is_valid = candidates < references.shape[0]
    if own_indices is not None:
        is_valid &= candidates != own_indices[:, None]
    rows, slots = xp.nonzero(is_valid)
    indices = backend.as_index(candidates[rows, slots])
    distances = compute_pair_distances(queries, references, rows, indices, metric, backend)
    shape = queries.shape[0], n_neighbors
    return merge_candidates(None, rows, Neighbors(indices, distances), shape, backend)


def search_query_block(
    references: Array,
    queries: Array,
    first_own_index: int | None,
    n_neighbors: int,
    metric: FeatureMetric,
    advance: ProgressCallback,
    backend: Backend,
) -> Any:
    xp, n_queries, (n_references, n_features) = backend.xp, queries.shape[0], references.shape
    is_supported = n_features <= MAX_FEATURES and n_references <= MAX_REFERENCES
    if metric == "manhattan" or not is_supported or not has_tensor_cores(backend):
        return NotImplemented
    width = max(16, triton.next_power_of_2(n_features))
    if width > MAX_RESIDENT_FEATURES:
        width = triton.cdiv(n_features, FEATURES_PER_CHUNK) * FEATURES_PER_CHUNK
    transform = fit_screening_transform(
        references, queries, metric, MAX_COORDINATE_EXPONENT, backend
    )
    columns, own_indices, rank = _round_points(references, transform, width), None, n_neighbors
    if first_own_index is None:
        rounded_queries = _round_points(queries, transform, width)
    else:  # the kernels treat a query's own index as one more neighbour
        own_indices, rank = backend.arange(first_own_index, first_own_index + n_queries), rank + 1
        rounded_queries = RoundedPoints(*(field[first_own_index:] for field in columns))
    bucket_count = BUCKETS_PER_NEIGHBOR * rank + 2 * COLUMNS
    launch_rows = min(PAIRS_PER_LAUNCH // n_references, BUCKETS_PER_LAUNCH // bucket_count)
    portable_rows, blocks = get_tile_shape(n_references, n_neighbors, backend)[0], []
    for rows in make_slices(n_queries, max(launch_rows // ROWS, 1) * ROWS):
        points, excluded = queries[rows, :], slice_optional(own_indices, rows)
        candidates, has_overflowed = _collect_candidates(
            RoundedPoints(*(field[rows] for field in rounded_queries)),
            columns, n_references, rank, transform,
        )  # fmt: skip
        block = _rank_candidates(
            references, points, candidates, excluded, n_neighbors, metric, backend
        )
        overflowed_rows = xp.nonzero(has_overflowed)[0]
        for chunk in make_slices(overflowed_rows.shape[0], portable_rows):
            index = overflowed_rows[chunk]
            block.indices[index], block.distances[index] = search_tiles(
                references, take_rows(points, index, backend), slice_optional(excluded, index),
                n_neighbors, metric, backend,
            )  # fmt: skip
        blocks.append(block)
        advance((rows.stop - rows.start) * n_references)
    return concat_neighbors(blocks, backend)
