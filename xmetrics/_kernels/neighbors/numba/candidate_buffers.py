"""A buffer of candidate neighbours for each query, filled from tiles of estimated distances.

An estimate is appended if it is at most the query's limit, which no true neighbour's estimate
exceeds. A full buffer lowers the limit, and drops the estimates above it. If too many are within
rounding error of each other, exact distances decide.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from ...._backends import Array
from ...._runtime.numba_jit import jit, jit_finite, jit_sums
from ...features.distance_tiles import PARALLEL_TOLERANCE
from ..exact_distances import MIN_PRODUCT_COSINE_DISTANCE
from ..screening import bound_product_error

EUCLIDEAN, SQEUCLIDEAN, MANHATTAN, COSINE = range(4)
LANES = 64  # estimates per comparison; the arrays that it reads are padded by this many
UNDERFLOW_ERROR = 1e-30  # of a float32 estimate
BUCKETS_PER_CANDIDATE = 4
MIN_BUCKET_RANGE = 1e-290  # its inverse times the number of buckets is finite

_bound_product_error = jit(bound_product_error)


class CandidateBuffers(NamedTuple):
    """The state of a search. Its arrays of one entry or row per query are in tile order."""

    estimates: Array  # (n_queries, capacity) float32
    indices: Array  # (n_queries, capacity) int32, of the references in their original order
    counts: Array  # (n_queries,) int32: the used length of each buffer
    limits: Array  # (n_queries + LANES,) float32
    max_indices: Array  # (n_queries,) int32: lowered once all neighbours are at distance 0
    radii: Array  # (n_queries,) float64
    query_indices: Array  # (n_queries,) int32: the row of `query_bytes`
    # uint8 views of the original points, so that float32 and float64 share the compiled code.
    query_bytes: Array
    reference_bytes: Array
    is_float32: bool
    metric: int
    n_neighbors: int
    relative_error: float


@intrinsic  # type: ignore[untyped-decorator]
def _compare_lanes(typing_context: Any, address: Any, limit: Any) -> Any:
    """Return a uint64 whose bit j is set if float32 number j from `address` is at most `limit`.

    `limit` is a float32, or the integer address of `LANES` of them. LLVM's loop vectoriser does not
    produce bit masks. As a numba intrinsic, this returns the signature and the code generator.
    """
    vector_type = ir.VectorType(ir.FloatType(), LANES)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def load_vector(address: Any) -> Any:
            pointer = builder.inttoptr(address, vector_type.as_pointer())
            return builder.load(pointer, align=4, typ=vector_type)

        if limit == numba.float32:
            lane_type = ir.IntType(32)
            first = builder.insert_element(vector_type(ir.Undefined), arguments[1], lane_type(0))
            limits = builder.shuffle_vector(first, first, ir.VectorType(lane_type, LANES)(None))
        else:
            limits = load_vector(arguments[1])
        is_within = builder.fcmp_ordered("<=", load_vector(arguments[0]), limits)
        return builder.bitcast(is_within, ir.IntType(LANES))

    return numba.uint64(address, limit), generate_code


@jit
def _convert_to_cosine_distance(a: Array, b: Array, ab: float, aa: float, bb: float) -> float:
    """Return the cosine distance of `a` and `b` from their products, as `exact_distances` does."""
    cosine = np.sqrt(min(ab * ab / (aa * bb), 1.0))
    distance = 1 - cosine if ab > 0 else 1 + cosine
    if distance >= MIN_PRODUCT_COSINE_DISTANCE:
        return distance
    a_norm, b_norm, total = np.sqrt(aa), np.sqrt(bb), 0.0
    for f in range(len(a)):
        total += (a[f] / a_norm - b[f] / b_norm) ** 2
    return 0.0 if total / 2 < PARALLEL_TOLERANCE else total / 2


@jit_sums
def _fill_exact_distances(
    query: Array, references: Array, indices: Array, metric: int, out: Array
) -> None:
    """Fill `out` with the float64 distances from the vector `query` to `references[indices]`."""
    query_square = 0.0
    for f in range(len(query)):
        query_square += np.float64(query[f]) * np.float64(query[f])
    for i in range(len(indices)):
        row, total = np.uint32(indices[i]), 0.0
        if metric == COSINE:
            square = 0.0
            for f in range(len(query)):
                value = np.float64(references[row, f])
                total += np.float64(query[f]) * value
                square += value * value
            total = _convert_to_cosine_distance(query, references[row], total, query_square, square)
        elif metric == MANHATTAN:
            for f in range(len(query)):
                total += abs(np.float64(query[f]) - np.float64(references[row, f]))
        else:
            for f in range(len(query)):
                difference = np.float64(query[f]) - np.float64(references[row, f])
                total += difference * difference
        out[i] = np.sqrt(total) if metric == EUCLIDEAN else total


@jit
def _argsort_candidates(distances: Array, indices: Array) -> Array:
    """Return the uint32 permutation that sorts by (distance, index).

    A counting sort into buckets of equal width leaves little for an insertion sort. If ties or
    outliers crowd a bucket, the insertion sort gets the larger gaps of a Shell sort.
    """
    count, low, high = len(distances), distances[0], distances[0]
    for i in range(count):
        low, high = min(low, distances[i]), max(high, distances[i])
    bucket_count = BUCKETS_PER_CANDIDATE * count
    scale = (bucket_count - 1) / max(high - low, MIN_BUCKET_RANGE)
    starts, order = np.zeros(bucket_count, np.uint32), np.empty(count, np.uint32)
    for i in range(count):
        starts[np.uint32((distances[i] - low) * scale)] += 1
    total = max_size = 0
    for bucket in range(bucket_count):
        size = np.int64(starts[bucket])
        starts[bucket], total, max_size = total, total + size, max(max_size, size)
    for i in range(count):
        bucket = np.uint32((distances[i] - low) * scale)
        order[starts[bucket]] = i
        starts[bucket] += 1
    gap = 1
    while gap < max_size // 16:
        gap = 3 * gap + 1
    while gap > 0:
        for i in range(gap, count):
            entry, j = order[np.uint64(i)], i
            while j >= gap:
                other = order[np.uint64(j - gap)]
                if distances[other] < distances[entry] or (
                    distances[other] == distances[entry] and indices[other] < indices[entry]
                ):
                    break
                order[np.uint64(j)], j = other, j - gap
            order[np.uint64(j)] = entry
        gap //= 3
    return order


@jit
def _rank_exactly(buffers: CandidateBuffers, query: int) -> tuple[Array, Array]:
    """Return the exact distances of the candidates of `query`, and the permutation that sorts."""
    indices = buffers.indices[query, : buffers.counts[query]]
    point, references = buffers.query_bytes[buffers.query_indices[query]], buffers.reference_bytes
    distances, metric = np.empty(len(indices)), buffers.metric
    if buffers.is_float32:
        _fill_exact_distances(
            point.view(np.float32), references.view(np.float32), indices, metric, distances
        )
    else:
        _fill_exact_distances(
            point.view(np.float64), references.view(np.float64), indices, metric, distances
        )
    return distances, _argsort_candidates(distances, indices)


@jit_finite
def _bisect_threshold(bits: Array, min_count: int, max_count: int) -> Any:
    """Return an int32 of at least 0 that at least `min_count` entries of `bits` do not exceed.

    Unless ties prevent it, at most `max_count` do. `bits` is a view of floats: non-negative floats
    are ordered like their bit patterns, and negative ones compare below those. Counting vectorises,
    and so is faster than a quickselect.
    """
    low = high = bits[0]
    for j in range(len(bits)):
        low, high = min(low, bits[j]), max(high, bits[j])
    low, high = max(low, 0), max(high, 0)
    while low < high:
        middle, count = np.int32((low + high) >> 1), np.int32(0)
        for j in range(len(bits)):
            count = np.int32(count + (bits[j] <= middle))
        if count < min_count:
            low = middle + 1
        elif count <= max_count:
            return middle
        else:
            high = middle
    return np.int32(high)


@jit
def _find_threshold(estimates: Array, n_neighbors: int, excess_count: int) -> float:
    """Return an upper bound on `n_neighbors` of `estimates`, and about `excess_count` more."""
    bits = _bisect_threshold(estimates.view(np.int32), n_neighbors, n_neighbors + excess_count)
    return np.float64(np.int32(bits).view(np.float32))


@jit
def _lower_limit(buffers: CandidateBuffers, query: int, threshold: float) -> None:
    """Update the limit of `query`, which has `n_neighbors` estimates of at most `threshold`."""
    radius, relative_error = buffers.radii[query], buffers.relative_error
    if buffers.metric == MANHATTAN:
        error = 2 * relative_error * (radius + threshold)
    else:
        error = _bound_product_error(threshold, radius, relative_error)
    # One error for the estimates below the threshold, and one for that of a true neighbour.
    buffers.limits[query] = min(buffers.limits[query], threshold + 2 * error + UNDERFLOW_ERROR)


@jit
def _drop_distant_candidates(buffers: CandidateBuffers, query: int, excess_count: int) -> None:
    """Lower the limit of `query` to keep about `excess_count` more candidates than neighbours."""
    estimates, indices = buffers.estimates[query, : buffers.counts[query]], buffers.indices[query]
    _lower_limit(buffers, query, _find_threshold(estimates, buffers.n_neighbors, excess_count))
    limit, count = buffers.limits[query], np.uint64(0)
    for j in range(len(estimates)):
        estimate = estimates[j]
        estimates[count], indices[count] = estimate, indices[j]
        count += np.uint64(estimate <= limit)
    buffers.counts[query] = count


@jit
def _compact_buffer(buffers: CandidateBuffers, query: int) -> None:
    """Free at least a quarter of the entries beyond `n_neighbors` in the full buffer of `query`."""
    n_neighbors = buffers.n_neighbors
    spare_count = buffers.estimates.shape[1] - n_neighbors
    _drop_distant_candidates(buffers, query, spare_count // 8)
    if buffers.counts[query] <= n_neighbors + 3 * spare_count // 4:
        return
    distances, order = _rank_exactly(buffers, query)
    estimates, indices = buffers.estimates[query].copy(), buffers.indices[query].copy()
    threshold = 0.0
    for rank in range(n_neighbors):
        buffers.estimates[query, rank] = estimates[order[rank]]
        buffers.indices[query, rank] = indices[order[rank]]
        threshold = max(threshold, estimates[order[rank]])
    buffers.counts[query] = n_neighbors
    _lower_limit(buffers, query, threshold)
    if distances[order[n_neighbors - 1]] == 0:
        buffers.max_indices[query] = indices[order[n_neighbors - 1]]


@jit
def collect_candidates(
    buffers: CandidateBuffers, tile: Array, first_row: int, first_column: int,
    reference_indices: Array, own_columns: Array, is_symmetric: bool,
) -> None:  # fmt: skip
    """Append the estimates in the float32 `tile` that are within the limits of their queries.

    Row i of `tile` is query `first_row + i`, and column j is reference `first_column + j`, both in
    tile order. `reference_indices` maps that order to the original one. `own_columns`, of shape
    (n_queries,), holds the reference to exclude for each query, or -1. If `is_symmetric`, the
    references are the queries, and each column is a query too.
    """
    estimates, indices, counts = buffers.estimates, buffers.indices, buffers.counts
    limits, max_indices, n_neighbors = buffers.limits, buffers.max_indices, buffers.n_neighbors
    (row_count, column_count), one = tile.shape, np.uint64(1)
    tile_address, limits_address = np.intp(tile.ctypes.data), np.intp(limits.ctypes.data)

    def append_candidate(query: int, index: int, estimate: float) -> None:
        row = np.uint64(query)  # unsigned indices need no check for wraparound
        if index <= max_indices[row]:
            count = np.uint32(counts[row])
            estimates[row, count], indices[row, count], counts[row] = estimate, index, count + 1
            if count + 1 == estimates.shape[1]:
                _compact_buffer(buffers, query)

    for i in range(row_count):
        query = first_row + i
        if 0 <= own_columns[query] - first_column < column_count:
            tile[i, own_columns[query] - first_column] = np.nan  # fails every comparison
        if limits[query] == np.inf and column_count > n_neighbors:
            _lower_limit(buffers, query, _find_threshold(tile[i], n_neighbors, n_neighbors // 4))
        for start in range(0, column_count, LANES):
            address = tile_address + 4 * (i * column_count + start)
            valid_lanes = ~np.uint64(0) >> np.uint64(max(start + LANES - column_count, 0))
            hits = _compare_lanes(address, limits[np.uint64(query)]) & valid_lanes
            while hits:
                j = np.uint64(start) + trailing_zeros(hits)
                append_candidate(query, reference_indices[np.uint64(first_column) + j], tile[i, j])
                hits &= hits - one
            if is_symmetric:
                hits = _compare_lanes(address, limits_address + 4 * (first_column + start))
                hits &= valid_lanes
                while hits:
                    j = np.uint64(start) + trailing_zeros(hits)
                    append_candidate(
                        first_column + np.int64(j), reference_indices[np.uint64(query)], tile[i, j]
                    )
                    hits &= hits - one


@jit
def write_neighbors(
    buffers: CandidateBuffers, start: int, stop: int, indices: Array, distances: Array
) -> None:
    """Write the neighbours of the queries `start:stop` in tile order to their original rows.

    `indices` (int64) and `distances` (float64) have shape (n_queries, n_neighbors).
    """
    for query in range(start, stop):
        _drop_distant_candidates(buffers, query, buffers.n_neighbors // 32)
        exact, order = _rank_exactly(buffers, query)
        row = buffers.query_indices[query]
        for rank in range(buffers.n_neighbors):
            indices[row, rank] = buffers.indices[query, order[rank]]
            distances[row, rank] = exact[order[rank]]
