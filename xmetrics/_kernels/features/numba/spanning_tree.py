"""numba implementations of `features.spanning_tree`.

They use Prim's algorithm, which on a CPU needs the fewest distances. In the compiled functions,
`metric` is an index into `METRICS`, and `by_feature` is transposed: (n_features, n_points).
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit
from ...._runtime.progress import ProgressCallback
from ...._runtime.thread_pool import map_ordered
from ..distance_tiles import AnyMetric
from ..pairwise_reduction import ClusterSortedPoints
from ..spanning_tree import NO_DISTANCE, round_mantissa, select_splitter

WORK_PER_TASK = 1 << 24
METRICS = ("euclidean", "sqeuclidean", "manhattan")
EUCLIDEAN, MANHATTAN = METRICS.index("euclidean"), METRICS.index("manhattan")

_round_mantissa = jit(round_mantissa)


@jit
def fill_distances(point: Array, by_feature: Array, start: int, metric: int, out: Array) -> None:
    """Fill `out` with the distances from `point` to `by_feature[:, start : start + len(out)]`."""
    out[:] = 0
    for f in range(len(point)):
        x, others = point[f], by_feature[f, start : start + len(out)]
        if metric == MANHATTAN:
            for j in range(len(out)):
                out[j] += abs(x - others[j])
        else:
            for j in range(len(out)):
                out[j] += (x - others[j]) * (x - others[j])
    if metric == EUCLIDEAN:
        for j in range(len(out)):
            out[j] = np.sqrt(out[j])


@jit
def _sum_inverse_powers(
    x: Array, by_feature: Array, codes: Array, bounds: Array, metric: int,
    min_distance: Array, power_sum: Array, first_row: int, stop_row: int,
) -> None:  # fmt: skip
    """Write the two results of `sum_inverse_powers` for the points `first_row:stop_row`."""
    for i in range(first_row, stop_row):
        start, stop = bounds[codes[i]], bounds[codes[i] + 1]
        base, power = np.empty(stop - start), np.ones(stop - start)
        fill_distances(x[i], by_feature, start, metric, base)
        minimum = NO_DISTANCE
        for distance in base:
            if distance < minimum and distance > 0:
                minimum = distance
        for j in range(len(base)):
            base[j] = minimum / base[j] if base[j] > 0 else 0.0
        exponent = x.shape[1]
        while exponent:
            is_odd = exponent & 1
            for j in range(len(base)):
                power[j] *= base[j] if is_odd else 1.0
                # Flush to zero: subnormal numbers are slow, and negligible in the sum.
                base[j] = base[j] * base[j] if base[j] > 1e-20 else 0.0
            exponent >>= 1
        min_distance[i], power_sum[i] = minimum, power.sum()


@jit
def _build_tree(
    x: Array, core_distances: Array, start: int, stop: int, metric: int, splitter: float,
    cancelled: Array, parent: Array, reachability: Array,
) -> None:  # fmt: skip
    """Write `parent` and `reachability` for the cluster `x[start:stop]`, by Prim's algorithm.

    Return early once `cancelled[0]` is set.
    """
    # The first `n_outside` entries of these arrays describe the points not yet in the tree.
    by_feature, outside_cores = (
        x[start + 1 : stop].T.copy(),
        core_distances[start + 1 : stop].copy(),
    )
    ids = np.arange(start + 1, stop)
    best, source, distances = np.full(len(ids), np.inf), ids.copy(), np.empty(len(ids))
    newest = start
    parent[start], reachability[start] = start, 0.0
    for n_outside in range(len(ids), 0, -1):
        if cancelled[0]:
            return
        fill_distances(x[newest], by_feature, 0, metric, distances[:n_outside])
        newest_core = core_distances[newest]
        for j in range(n_outside):
            candidate = max(
                _round_mantissa(distances[j], splitter), max(outside_cores[j], newest_core)
            )
            is_better = (candidate < best[j]) | ((candidate == best[j]) & (newest < source[j]))
            source[j] = newest if is_better else source[j]
            best[j] = candidate if is_better else best[j]
        chosen, minimum = 0, best[0]
        for j in range(1, n_outside):
            if best[j] <= minimum:
                edge = min(ids[j], source[j]), max(ids[j], source[j])
                chosen_edge = min(ids[chosen], source[chosen]), max(ids[chosen], source[chosen])
                if best[j] < minimum or edge < chosen_edge:
                    chosen, minimum = j, best[j]
        newest = ids[chosen]
        parent[newest], reachability[newest] = source[chosen], minimum
        ids[chosen], source[chosen] = ids[n_outside - 1], source[n_outside - 1]
        best[chosen], outside_cores[chosen] = best[n_outside - 1], outside_cores[n_outside - 1]
        for f in range(len(by_feature)):
            by_feature[f, chosen] = by_feature[f, n_outside - 1]


@jit
def _build_trees(
    x: Array, core_distances: Array, bounds: Array, metric: int, splitter: float, cancelled: Array,
    parent: Array, reachability: Array, first_cluster: int, stop_cluster: int,
) -> None:  # fmt: skip
    """Run `_build_tree` for a range of clusters. Cluster k has rows `bounds[k]:bounds[k + 1]`."""
    for k in range(first_cluster, stop_cluster):
        _build_tree(
            x, core_distances, bounds[k], bounds[k + 1], metric, splitter, cancelled,
            parent, reachability,
        )  # fmt: skip


def _run_in_threads(
    function: Callable[[int, int], None],
    pair_counts: Array,
    n_features: int,
    advance: ProgressCallback,
) -> None:
    """Call `function(start, stop)` on ranges of about equal work, and report them to `advance`.

    `pair_counts` holds the number of distances that each item, a point or a cluster, needs.
    """
    cumulative = np.concatenate([[0], np.cumsum(pair_counts)])
    task_ids = cumulative[:-1] * (n_features + 8) // WORK_PER_TASK
    cuts = [0, *(np.flatnonzero(np.diff(task_ids)) + 1).tolist(), len(pair_counts)]

    def run_task(item_range: tuple[int, int]) -> int:
        start, stop = item_range
        function(start, stop)
        return int(cumulative[stop] - cumulative[start])

    for n_pairs in map_ordered(run_task, list(pairwise(cuts))):
        advance(n_pairs)


def sum_inverse_powers(
    points: ClusterSortedPoints, metric: AnyMetric, advance: ProgressCallback, backend: Backend
) -> Any:
    if callable(metric):
        return NotImplemented
    x, codes, bounds, metric_index = points.x, points.codes, points.bounds, METRICS.index(metric)
    min_distance, power_sum = np.empty(len(x)), np.empty(len(x))
    sum_rows = partial(
        _sum_inverse_powers, x, x.T.copy(), codes, bounds, metric_index, min_distance, power_sum
    )
    _run_in_threads(sum_rows, np.diff(bounds)[codes], x.shape[1], advance)
    return min_distance, power_sum


def build_spanning_trees(
    points: ClusterSortedPoints,
    core_distances: Array,
    metric: AnyMetric,
    advance: ProgressCallback,
    backend: Backend,
) -> Any:
    if callable(metric):
        return NotImplemented
    x, bounds, splitter = points.x, points.bounds, select_splitter(core_distances, backend)
    parent, reachability = np.empty(len(x), np.int64), np.empty(len(x))
    cancelled = np.zeros(1, np.int64)
    build_trees = partial(
        _build_trees, x, core_distances, bounds, METRICS.index(metric), splitter, cancelled,
        parent, reachability,
    )  # fmt: skip
    try:
        _run_in_threads(build_trees, np.diff(bounds) ** 2, x.shape[1], advance)
    finally:
        cancelled[0] = 1  # after Ctrl-C, the workers stop at their next point
    return parent, reachability
