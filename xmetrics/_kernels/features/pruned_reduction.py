"""The distance sums of a Euclidean silhouette, without the pairs that cannot affect it.

A point needs its own cluster and the nearest other. `CandidateFilter` leaves one or two candidates
for the latter, and only their distances are computed. Costs are in units of the time that the
all-pairs pass takes for one pair.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import (
    concat_blocks,
    get_block_size,
    make_slices,
    scatter_add,
    scatter_min,
    scatter_sum,
    slice_optional,
    take_rows,
)
from ..._runtime.blas_threads import limit_blas_threads
from ..._runtime.dispatch import kernel
from ..._runtime.progress import ProgressCallback, open_progress_bar
from ..._runtime.thread_pool import map_ordered
from .cluster_bounds import CandidateFilter, compute_minimal_spreads, compute_spreads
from .distance_tiles import PointBlock, estimate_seconds_per_pair, reduce_tile
from .pairwise_reduction import (
    ClusterSortedPoints,
    PointSums,
    concat_columns,
    get_tile_size,
    load_numba_for_pairs,
    reduce_all_pairs,
)
from .segment_reductions import Centroids, argsort_codes

# Pruning must save this many pairs, which pay for a plan that is rejected.
MIN_SAVED_PAIRS_ON_HOST, MIN_SAVED_PAIRS_ON_DEVICE = 2_000_000, 500_000_000
BOUND_COST, CANDIDATE_COST = 0.5, 64  # for each point and cluster; for each candidate
# For each cluster, unless one launch serves all clusters.
CLUSTER_COST_ON_HOST, CLUSTER_COST_ON_DEVICE = 25_000, 10_000_000
MAX_COST_FRACTION = 0.9  # of the all-pairs pass
MIN_SYMMETRIC_SIZE = 2048  # on the host, larger clusters compute each of their own pairs once
CANDIDATES_PER_POINT = 4  # the number held in memory at a time


class PruningPlan(NamedTuple):
    """A filter for some points, with the estimated cost of their sums."""

    candidate_filter: CandidateFilter
    cost: float


def _is_symmetric(counts: Array, backend: Backend) -> Array:
    """Return which clusters get their own sums from `reduce_all_pairs`, by their NumPy `counts`."""
    return (counts > MIN_SYMMETRIC_SIZE) & (backend is HOST)


def can_save_pairs(n_points: int, backend: Backend) -> bool:
    """Return whether there are enough points for `plan_pruning` to be worth calling."""
    min_saved_pairs = MIN_SAVED_PAIRS_ON_HOST if backend is HOST else MIN_SAVED_PAIRS_ON_DEVICE
    return n_points * n_points / 4 >= min_saved_pairs


def plan_pruning(
    points: ClusterSortedPoints, centroids: Centroids, backend: Backend
) -> PruningPlan | None:
    """Return a plan for `points` in at least two clusters, or None if all pairs are cheaper.

    The candidates are counted for evenly spaced rows. No distance between points is computed.
    """
    xp, n_points, counts = backend.xp, points.x.shape[0], np.diff(points.bounds)
    is_one_launch = (
        backend.kernel_provider == "triton" and points.weights is None and points.extent is not None
    )
    cluster_cost = CLUSTER_COST_ON_HOST if backend is HOST else CLUSTER_COST_ON_DEVICE
    candidate_costs = counts + float(CANDIDATE_COST)
    own_costs = counts * np.where(_is_symmetric(counts, backend), counts / 2, candidate_costs)
    fixed_cost = own_costs.sum() + len(counts) * (
        n_points * BOUND_COST + (0 if is_one_launch else cluster_cost)
    )
    max_cost = MAX_COST_FRACTION * n_points * n_points / 2
    if fixed_cost + n_points * candidate_costs.min() > max_cost:
        return None
    sample = slice(None, None, max(n_points // 1024, min(n_points // 32, 64), 1))

    def make_plan(candidate_filter: CandidateFilter) -> PruningPlan | None:
        codes = points.codes[sample]
        _, clusters = candidate_filter.find_candidates(points.x[sample, :], codes)
        sample_cost = xp.sum(take_rows(backend.from_numpy(candidate_costs), clusters, backend))
        cost = float(fixed_cost) + float(sample_cost) * n_points / codes.shape[0]
        return PruningPlan(candidate_filter, cost) if cost <= max_cost else None

    with limit_blas_threads(backend, n_points * n_points) as parallel:
        # The smallest possible spreads reject random labels before a pass over the points.
        spreads = compute_minimal_spreads(points, centroids, backend)
        if make_plan(CandidateFilter(centroids, spreads, backend)) is None:
            return None
        spreads = compute_spreads(points, centroids, parallel, backend)
        return make_plan(CandidateFilter(centroids, spreads, backend))


def compute_pruned_sums(
    points: ClusterSortedPoints, plan: PruningPlan, progress: bool, backend: Backend
) -> PointSums:
    """Return the Euclidean `PointSums` of all points, with None as `inter_cluster_sum`."""
    xp, n_points, counts = backend.xp, points.x.shape[0], np.diff(points.bounds)
    is_symmetric = _is_symmetric(counts, backend)
    intra_sum = backend.zeros(n_points, xp.float64)
    nearest_mean = intra_sum + math.inf
    load_numba_for_pairs(plan.cost, points.x.shape[1], "euclidean", backend)
    with (
        open_progress_bar(int(plan.cost), "distances", progress) as advance,
        limit_blas_threads(backend, n_points * n_points) as parallel,
    ):
        for cluster in np.flatnonzero(is_symmetric):
            rows = slice(*points.bounds[cluster : cluster + 2])
            members = ClusterSortedPoints(
                points.x[rows],
                np.zeros_like(points.codes[rows]),
                points.sizes[cluster : cluster + 1],
                np.array([0, counts[cluster]]),
                points.extent,
                slice_optional(points.weights, rows),
            )
            pair_sums = reduce_all_pairs(members, "euclidean", False, advance, backend)
            intra_sum[rows] = pair_sums.sums.intra_cluster_sum
        needs_own_sum = backend.from_numpy(~is_symmetric)
        for rows, clusters in _iterate_candidates(points, plan, needs_own_sum, parallel, backend):
            sums = sum_candidate_distances(points, rows, clusters, parallel, advance, backend)
            is_own = take_rows(points.codes, rows, backend) == clusters
            intra_sum = scatter_add(intra_sum, rows, xp.where(is_own, sums, 0.0), backend)
            means = xp.where(is_own, math.inf, sums / take_rows(points.sizes, clusters, backend))
            nearest_mean = xp.minimum(nearest_mean, scatter_min(rows, means, n_points, backend))
    return PointSums(intra_sum, None, nearest_mean)


def _iterate_candidates(
    points: ClusterSortedPoints,
    plan: PruningPlan,
    needs_own_sum: Array,
    parallel: bool,
    backend: Backend,
) -> Iterator[tuple[Array, Array]]:
    """Yield the rows and the ascending clusters of all candidates, in batches of linear size.

    A point is also paired with its own cluster where `needs_own_sum`, of shape (n_clusters,).
    """
    xp, (n_points, n_features), n_clusters = backend.xp, points.x.shape, points.sizes.shape[0]
    block_size = get_block_size(backend)
    block_rows = max(min(16 * block_size // n_clusters, 2 * block_size // n_features), 1)

    def find_block_candidates(block: slice) -> tuple[Array, Array]:
        codes = backend.as_index(points.codes[block])
        rows, clusters = plan.candidate_filter.find_candidates(points.x[block, :], codes)
        own_rows = backend.as_index(xp.nonzero(take_rows(needs_own_sum, codes, backend))[0])
        own_clusters = take_rows(codes, own_rows, backend)
        return block.start + xp.concat([own_rows, rows]), xp.concat([own_clusters, clusters])

    blocks, batch, batch_size = make_slices(n_points, block_rows), [], 0
    for block, candidates in zip(
        blocks, map_ordered(find_block_candidates, blocks, parallel), strict=True
    ):
        batch.append(candidates)
        batch_size += candidates[0].shape[0]
        if batch_size >= CANDIDATES_PER_POINT * n_points or block is blocks[-1]:
            rows, clusters = concat_columns(batch, xp)
            order, batch, batch_size = argsort_codes(clusters, n_clusters, backend), [], 0
            yield take_rows(rows, order, backend), take_rows(clusters, order, backend)


def split_by_cluster(
    clusters: Array, n_clusters: int, max_length: int, backend: Backend
) -> tuple[Array, Array]:
    """Split the ascending `clusters` into runs of one cluster, of at most `max_length` entries.

    Return two NumPy vectors: each run's cluster, and the boundaries of the runs, from 0.
    """
    counts = backend.to_numpy(scatter_sum(clusters, None, n_clusters, backend))
    n_runs = -(-counts // max_length)
    run_clusters = np.repeat(np.arange(n_clusters), n_runs)
    n_later_runs = np.cumsum(n_runs)[run_clusters] - 1 - np.arange(len(run_clusters))
    n_later_entries = n_later_runs * counts[run_clusters] // n_runs[run_clusters]
    return run_clusters, np.concatenate([[0], np.cumsum(counts)[run_clusters] - n_later_entries])


@kernel("triton")
def sum_candidate_distances(
    points: ClusterSortedPoints,
    rows: Array,
    clusters: Array,
    parallel: bool,
    advance: ProgressCallback,
    backend: Backend,
) -> Array:
    """Return the weighted sum of distances from each point `rows[i]` to the cluster `clusters[i]`.

    `clusters` is ascending. The result is float64, of shape (n_candidates,).
    """
    counts, tile_size = np.diff(points.bounds), get_tile_size(backend)
    run_clusters, run_bounds = split_by_cluster(clusters, len(counts), 2 * tile_size, backend)
    run_slices = [slice(*bounds) for bounds in pairwise(run_bounds.tolist())]
    pair_counts = np.diff(run_bounds) * counts[run_clusters]
    # A task has several short runs, which amortises its submission to the pool.
    task_starts = np.unique(np.cumsum(pair_counts) // (8 * tile_size**2), return_index=True)[1]

    @np.errstate(under="ignore")
    def reduce_runs(runs: Array) -> list[Array]:
        return [
            sum_distances_to_cluster(points, rows[run_slices[i]], int(run_clusters[i]), backend)
            for i in runs
        ]

    tasks, sums = np.split(np.arange(len(run_clusters)), task_starts[1:]), []
    for runs, task_sums in zip(tasks, map_ordered(reduce_runs, tasks, parallel), strict=True):
        sums += task_sums
        advance(int(pair_counts[runs].sum()))
    return concat_blocks(sums, backend)


def _estimate_cluster_seconds(
    points: ClusterSortedPoints, rows: Array, cluster: int, *_: object
) -> float:
    n_pairs = len(rows) * int(points.bounds[cluster + 1] - points.bounds[cluster])
    return n_pairs * estimate_seconds_per_pair(points.x.shape[1], "euclidean")


@kernel("numba", seconds=_estimate_cluster_seconds)
def sum_distances_to_cluster(
    points: ClusterSortedPoints, rows: Array, cluster: int, backend: Backend
) -> Array:
    """Return the weighted sum of distances from each of the points `rows` to one `cluster`.

    The result is float64, of shape (n_rows,).
    """
    start, stop = int(points.bounds[cluster]), int(points.bounds[cluster + 1])
    # Labelling the rows as one cluster that matches no other minimises the work per tile.
    x, weights = take_rows(points.x, rows, backend), points.weights
    row_weights = None if weights is None else take_rows(weights, rows, backend)
    columns = PointBlock(x, backend.xp.full_like(rows, -1), -1, 1, row_weights)
    sums = backend.zeros(rows.shape[0], backend.xp.float64)
    for chunk in make_slices(stop - start, get_tile_size(backend)):
        members = slice(start + chunk.start, start + chunk.stop)
        block = PointBlock(
            points.x[members, :],
            points.codes[members],
            cluster,
            1,
            slice_optional(weights, members),
        )
        sums += reduce_tile(block, columns, "euclidean", points.extent, backend).column_sums[0, :]
    return sums
