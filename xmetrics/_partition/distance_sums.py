"""Each point's summed distances to the clusters, by the cheapest exact strategy for the metric."""

import math
from collections.abc import Callable
from operator import add
from typing import Any

from .._backends import HOST, Array
from .._core import DISTANCE_EXTREMES, DISTANCE_SUMS, Query, Request
from .._kernels.features import sparse_moments
from .._kernels.features.cluster_gaps import compute_pruned_separation
from .._kernels.features.distance_tiles import Metric
from .._kernels.features.pairwise_reduction import (
    PairSums,
    PointSums,
    compute_exact_extremes,
    compute_max_diameter,
    compute_pair_sums,
    concat_columns,
    reduce_cluster_totals,
)
from .._kernels.features.pruned_reduction import (
    PruningPlan,
    can_save_pairs,
    compute_pruned_sums,
    plan_pruning,
)
from .._kernels.features.segment_reductions import sum_columns_by_cluster
from .._kernels.features.silhouette import (
    compute_cosine_sums,
    compute_squared_totals,
    compute_squares_to_centroids,
)
from .._primitives import scatter_sum, take_rows
from .._runtime.progress import open_progress_bar
from .._structures import FeatureMatrix
from .distance_strategies import (
    DistanceStrategy,
    RowStrategy,
    SymmetricStrategy,
    make_sparse_cosine_strategy,
    select_distance_strategy,
)
from .partition import Partition, cache_on_partition

METRIC_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}
BUILTIN_METRICS = ("euclidean", "sqeuclidean", "manhattan", "cosine")
# scikit-learn's hints on how to split the work, which change no value.
IGNORED_PARAMETERS = ("n_jobs", "working_memory")


def read_metric(metric: Any, parameters: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return `metric` with aliases resolved, and `parameters` without `IGNORED_PARAMETERS`.

    Raises TypeError if a built-in metric, which takes no parameters, is given any.
    """
    if not isinstance(metric, str) and not callable(metric):
        raise TypeError(f"metric must be a name such as 'cosine', or a function, not {metric!r}.")
    metric = METRIC_ALIASES.get(metric, metric) if isinstance(metric, str) else metric
    parameters = {key: value for key, value in parameters.items() if key not in IGNORED_PARAMETERS}
    if parameters and metric in (*BUILTIN_METRICS, "precomputed"):
        raise TypeError(
            f"{min(parameters)!r} is not an option of this index with metric={metric!r}."
        )
    return metric, parameters


def check_metrics(request: Request) -> None:
    """Validate the metric and its parameters in each query, for callers that score later.

    A misspelt option would otherwise be accepted as a parameter of the metric.
    """
    for query in request.queries.values():
        unknown = {key: x for key, x in query.options.items() if key not in query.score.options}
        read_metric(query.options.get("metric", "euclidean"), unknown)


def get_pair_sums(partition: Partition, metric: Metric, *, with_extremes: bool = False) -> PairSums:
    """Return the `PairSums` of `partition.sorted`, in that order; cached on the partition."""
    pair_sums = partition.results.get((compute_pair_sums, metric))
    if pair_sums is None or (with_extremes and pair_sums.min_inter_distance is None):
        points, progress, backend = partition.sorted, partition.progress, partition.backend
        pair_sums = compute_pair_sums(
            points, metric, progress, backend, with_extremes=with_extremes
        )
        partition.results[compute_pair_sums, metric] = pair_sums
    return pair_sums


def compute_point_sums(partition: Partition, metric: Any, parameters: dict[str, Any]) -> PointSums:
    """Return `PointSums` of shape (n_rows,), in sample order, up to a common scale factor."""
    backend, is_sparse = partition.backend, partition.features.is_sparse
    if is_sparse and metric == "cosine":
        return _run_strategy(partition, make_sparse_cosine_strategy(partition))
    if is_sparse or metric not in BUILTIN_METRICS:
        strategy = select_distance_strategy(partition, metric, parameters)
        if isinstance(strategy, SymmetricStrategy):
            pair_sums = _run_symmetric_strategy(partition, strategy)
            return _restore_sample_order(partition, pair_sums.sums)
        return _run_strategy(partition, _make_summing_strategy(partition, strategy))
    if metric == "cosine":
        centroids = partition.normalized.centroids
        blocks = map_blocks(
            lambda x, codes, _: compute_cosine_sums(x, codes, centroids, backend),
            partition.normalized.rows,
            partition,
        )
        return PointSums(*concat_columns(blocks, partition.xp))
    if metric == "sqeuclidean":
        return _run_centroid_strategy(partition, compute_squared_totals)
    return _restore_sample_order(partition, get_pair_sums(partition, metric).sums)


def _can_prune(partition: Partition) -> bool:
    is_large = can_save_pairs(partition.n_rows, partition.backend)
    return is_large and partition.n_clusters > 1 and not partition.features.is_sparse


def plan_partition_pruning(partition: Partition) -> PruningPlan | None:
    """Return the plan for a pruned Euclidean silhouette, or None if all pairs are cheaper."""
    if not _can_prune(partition):
        return None
    return plan_pruning(partition.sorted, partition.centroids, partition.backend)


@cache_on_partition
def compute_nearest_cluster_sums(partition: Partition) -> PointSums:
    """Return the Euclidean `compute_point_sums`, whose `inter_cluster_sum` may be None."""
    if _can_prune(partition) and _list_queries(partition, DISTANCE_EXTREMES):
        compute_euclidean_extremes(partition)  # first, since it may take all pairs
    pair_sums = partition.results.get((compute_pair_sums, "euclidean"))
    has_sums = pair_sums is not None and pair_sums.sums.intra_cluster_sum is not None
    plan = None if has_sums or _needs_all_pairs(partition) else plan_partition_pruning(partition)
    if plan is None:
        return compute_point_sums(partition, "euclidean", {})
    sums = compute_pruned_sums(partition.sorted, plan, partition.progress, partition.backend)
    return _restore_sample_order(partition, sums)


@cache_on_partition
def compute_euclidean_extremes(partition: Partition) -> tuple[Array, Array]:
    """Return the minimum Euclidean distance between clusters and the maximum within one."""
    points, backend = partition.sorted, partition.backend
    pair_sums = partition.results.get((compute_pair_sums, "euclidean"))
    has_extremes = pair_sums is not None and pair_sums.min_inter_distance is not None
    if not has_extremes and not _needs_all_pairs(partition):
        separation = compute_pruned_separation(points, partition.progress, backend)
        if separation is not None:
            return separation, compute_max_diameter(points, backend)
    pair_sums = get_pair_sums(partition, "euclidean", with_extremes=True)
    return compute_exact_extremes(points, pair_sums, backend)


def _is_euclidean(query: Query) -> bool:
    metric = query.options.get("metric", "euclidean")
    return isinstance(metric, str) and METRIC_ALIASES.get(metric, metric) == "euclidean"


def is_prunable(query: Query) -> bool:
    """Return whether `query` reads `compute_nearest_cluster_sums`, and no other distances."""
    between = query.options.get("between", "nearest")
    return "between" in query.score.options and between == "nearest" and _is_euclidean(query)


def _list_queries(partition: Partition, statistic: int) -> list[Query]:
    """Return the queries that need the flag `statistic` of the Euclidean distances of all rows."""
    return [
        query
        for query in partition.queries
        if query.score.required_statistics & statistic
        and _is_euclidean(query)
        and not (query.options.get("sample_size") or query.options.get("use_modified"))
    ]


def _needs_all_pairs(partition: Partition) -> bool:
    """Return whether some query needs the all-pairs pass anyway, so that pruning saves nothing."""
    return not all(map(is_prunable, _list_queries(partition, DISTANCE_SUMS)))


def compute_strategy_extremes(
    partition: Partition, metric: Any, parameters: dict[str, Any]
) -> tuple[Array, Array]:
    """Return the minimum distance between clusters and the maximum within one, as 0-d arrays.

    The distances are those of `select_distance_strategy`.
    """
    xp, strategy = partition.xp, select_distance_strategy(partition, metric, parameters)
    if isinstance(strategy, SymmetricStrategy):
        pair_sums = _run_symmetric_strategy(partition, strategy)
        return xp.min(pair_sums.min_inter_distance), xp.max(pair_sums.max_intra_distance)

    def compute_block_extremes(block: Array, codes: Array, row_slice: slice) -> tuple[Array, Array]:
        distances, is_same_cluster = (
            strategy.distances(block, row_slice),
            codes[:, None] == partition.codes,
        )
        return xp.min(xp.where(is_same_cluster, math.inf, distances)), xp.max(
            xp.where(is_same_cluster, distances, 0.0)
        )

    separations, diameters = zip(
        *map_blocks(compute_block_extremes, strategy.rows, partition, partition.n_rows), strict=True
    )
    return xp.min(xp.stack(separations)), xp.max(xp.stack(diameters))


@cache_on_partition
def compute_own_and_nearest_centroid_distances(partition: Partition) -> tuple[Array, Array]:
    """Return each point's distance to its centroid, and to the nearest other; both (n_rows,)."""
    xp, backend, codes, sizes = partition.xp, partition.backend, partition.codes, partition.sizes
    if sparse := partition.sparse_centroids:
        blocks = [
            reduce_cluster_totals(sizes * block, codes[row_slice], 0, sizes, backend)
            for row_slice, block in sparse.iterate_squares(sparse.points)
        ]
        sums = PointSums(*concat_columns(blocks, xp))
    elif partition.rows.is_sparse:
        compute_squares = sparse_moments.make_centroid_distance_function(partition.centroids)
        rows, sizes = FeatureMatrix(partition.rows.array, HOST), partition.centroids.sizes
        strategy = DistanceStrategy(
            rows, lambda x, _: sizes * compute_squares(x), partition.n_clusters
        )
        sums = _run_strategy(partition, strategy)
    else:
        sums = _run_centroid_strategy(
            partition,
            lambda x, centroids, backend: (
                centroids.sizes * compute_squares_to_centroids(x, centroids, backend)
            ),
        )
    intra_cluster_mean = sums.intra_cluster_sum / partition.point_cluster_sizes
    return xp.sqrt(intra_cluster_mean), xp.sqrt(sums.nearest_cluster_mean)


def map_blocks[Result](
    function: Callable[[Array, Array, slice], Result],
    rows: FeatureMatrix,
    partition: Partition,
    width: int | None = None,
) -> list[Result]:
    """Return `function(block, block_codes, row_slice)` for each block of `rows`, in order.

    `width` is the number of distances that it computes per row, by default `n_clusters`. It sets
    the block size and the total of the progress bar.
    """
    width, progress = width or partition.n_clusters, partition.progress

    def process_chunk(rows: FeatureMatrix, codes: Array) -> list[Result]:
        n_rows, block_size = rows.shape[0], rows.get_rows_per_distance_block(width)
        pending = rows.map_products(
            lambda x, row_slice: function(x, codes[row_slice], row_slice), block_size, width
        )
        results: list[Result] = []
        with open_progress_bar(n_rows * width, "distances", progress) as advance:
            for result in pending:
                advance(min(block_size, n_rows - block_size * len(results)) * width)
                results.append(result)
        return results

    return rows.reduce_chunks(process_chunk, add, partition.codes)


def _run_centroid_strategy(partition: Partition, compute_totals: Callable[..., Array]) -> PointSums:
    """Return `PointSums` from `compute_totals(block, centroids, backend)`.

    That function returns the summed distances to each cluster, of shape (block_size, n_clusters).
    """
    centroids, backend = partition.centroids, partition.backend
    strategy = DistanceStrategy(
        partition.rows, lambda x, _: compute_totals(x, centroids, backend), partition.n_clusters
    )
    return _run_strategy(partition, strategy)


def _make_summing_strategy(partition: Partition, strategy: RowStrategy) -> DistanceStrategy:
    """Return a strategy that sums the weighted distances of `strategy` by cluster."""

    def compute_totals(block: Array, row_slice: slice) -> Array:
        distances, backend = strategy.distances(block, row_slice), partition.backend
        if partition.weights is not None:
            distances = backend.as_float64(distances) * partition.weights
        return sum_columns_by_cluster(distances, partition.codes, partition.n_clusters, backend)

    return DistanceStrategy(strategy.rows, compute_totals, partition.n_rows)


def _run_symmetric_strategy(partition: Partition, strategy: SymmetricStrategy) -> PairSums:
    """Return the `PairSums` of all points under `strategy`, in `partition.order`."""
    points = partition.attach_clusters(strategy.x[partition.order])
    return compute_pair_sums(points, strategy.between, partition.progress, partition.backend)


def _run_strategy(partition: Partition, strategy: DistanceStrategy) -> PointSums:
    """Return the `PointSums` of all rows under `strategy`, in sample order."""
    # Dask sends the closure to workers, so it must hold neither the partition nor the rows.
    backend, sizes, compute_totals = partition.backend, partition.sizes, strategy.totals

    def reduce_block(block: Array, codes: Array, row_slice: slice) -> PointSums:
        """Return the `PointSums` of `block`: the rows `row_slice`, in the clusters `codes`."""
        return reduce_cluster_totals(compute_totals(block, row_slice), codes, 0, sizes, backend)

    blocks = map_blocks(reduce_block, strategy.rows, partition, strategy.width)
    return PointSums(*concat_columns(blocks, partition.xp))


def _restore_sample_order(partition: Partition, sums: PointSums) -> PointSums:
    """Return `sums`, permuted from `partition.order` back to sample order."""
    backend, n_rows = partition.backend, partition.n_rows
    inverse_order = scatter_sum(partition.order, backend.arange(0, n_rows), n_rows, backend)
    return PointSums(*(x if x is None else take_rows(x, inverse_order, backend) for x in sums))
