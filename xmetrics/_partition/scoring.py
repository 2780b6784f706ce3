"""Evaluation of internal indices, from features and labels."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, Backend, ExecutionContext, resolve_context
from .._core import (
    MOMENTS,
    NEIGHBORS,
    NO_OPTIONS,
    MaybeUndefined,
    Query,
    Request,
    apply_fallback,
    make_undefined_error,
)
from .._inputs.features import (
    PointBatch,
    check_wrapped_noise,
    collect_feature_inputs,
    read_groups,
    read_points,
)
from .._inputs.label_pairs import check_batching
from .._primitives import concat_blocks, scalar_namespace, scatter_sum
from .._runtime.allocation import check_allocation
from .._runtime.torch_compile import break_graph
from .._structures import Neighbors
from .centroid_statistics import CentroidStatistics
from .multi_labelling import SharedDistances, score_stack
from .neighbor_search import NeighborSearch
from .neighborhood import NO_QUERY_SUMS, Neighborhood, QuerySums
from .partition import Partition
from .row_selection import (
    check_noise,
    make_no_samples_error,
    make_partition,
    mask_out_noise,
    split_partition,
)


class PerCluster(NamedTuple):
    """A formula's values by cluster label. With `includes_overall`, the user gets `outcome` too."""

    outcome: MaybeUndefined
    values: dict[Any, float]
    includes_overall: bool


class GroupResult(NamedTuple):
    """The result of an index in one group, or on all kept rows."""

    value: Any  # a float, or an array with one value per row
    per_cluster: PerCluster | None = None
    rows: Array | None = None  # their indices in X; None for all


class Degenerate(NamedTuple):
    """A score that is 0 by convention and must not be ranked. `finite_value` replaces it."""

    value: Any  # 0.0, or an array of zeros


EMPTY_DICT_BYTES = 72  # with its list entry


@break_graph()
def score_partition(X: Any, labels: Any, request: Request) -> dict[str, Any]:
    """Return the result of each query of `request`, by name, on the input backend."""
    search = None
    if request.required_statistics & NEIGHBORS or isinstance(X, Neighbors):
        search = NeighborSearch(X, request)
        X = X.indices if isinstance(X, Neighbors) else X  # an array, which determines the context
    if request.options.axis is not None:
        return score_stack(X, labels, request, partial(_score_labelling, search=search))
    return _score_labelling(X, labels, request, None, search)


def sum_query_values(X: Any, labels: Any, request: Request) -> dict[str, QuerySums]:
    """Return the sums of each score of `request` over its held-out queries, which all must take.

    `X` holds features, and `request` has neither groups nor an axis.
    """
    search, options = NeighborSearch(X, request), request.options
    inputs = collect_feature_inputs(X, labels, options)
    context = resolve_context(inputs | search.arrays)
    with context.scope():
        points = _read_checked_points(inputs, request, context, precomputed=False)
        partition = make_partition(points, options.shows_progress)
        keep = mask_out_noise(partition, points.keep, options.noise_label)
        for _, rows, subset in split_partition(partition, keep, None, is_precomputed=False):
            sums = dict.fromkeys(request.queries, NO_QUERY_SUMS)
            for name, query in request.queries.items():
                if data := search.find_neighborhood(name, subset, rows, partition.n_rows, context):
                    sums[name] = query.score.formula(data, **query.options)
            return sums
        raise make_no_samples_error(points.keep is not None, options.noise_label)


def _read_checked_points(
    inputs: dict[str, Any], request: Request, context: ExecutionContext, *, precomputed: bool
) -> PointBatch:
    """Return `read_points`, after checking the labels against each noise label of `request`."""
    points = read_points(inputs, context, precomputed=precomputed)
    for query in request.queries.values():  # DBCV has a noise_label of its own
        if "noise_label" in query.score.options:
            check_wrapped_noise(points, inputs["labels"], query.options.get("noise_label", -1))
    check_wrapped_noise(points, inputs["labels"], request.options.noise_label)
    return points


def _score_labelling(
    X: Any,
    labels: Any,
    request: Request,
    shared: SharedDistances | None,
    search: NeighborSearch | None,
) -> dict[str, Any]:
    """Return `score_partition` for one labelling, reusing the distances in `shared` if any.

    `search` serves the neighbour scores of `request`, and is None if there are none.
    """
    queries, options = request.queries, request.options
    precomputed = _is_precomputed(queries)
    inputs = collect_feature_inputs(X, labels, options)
    context = resolve_context(inputs if search is None else inputs | search.arrays)
    if search is not None and not search.has_features:
        inputs["X"], precomputed = search.make_placeholder(inputs["labels"]), False
    with context.scope():
        points = _read_checked_points(inputs, request, context, precomputed=precomputed)
        partition = make_partition(points, options.shows_progress)
        partition.queries = queries.values()
        if options is NO_OPTIONS and not shared and search is None:
            return {
                name: _convert_result(*_evaluate_query(partition, query), context)
                for name, query in queries.items()
            }
        check_batching("groups" in inputs, options)
        check_noise(options)
        group_ids = n_groups = None
        if "groups" in inputs:
            group_ids, n_groups = read_groups(inputs["groups"], options.n_groups, points, context)
            for query in queries.values():
                _check_result_size(query, n_groups)
        results: dict[str, dict[int, GroupResult]] = {name: {} for name in queries}
        for noise_label, same_noise_queries in _group_by_noise_label(request):
            keep = mask_out_noise(partition, points.keep, noise_label)
            # One group at a time, so that only one is copied.
            for group, rows, subset in split_partition(
                partition, keep, group_ids, is_precomputed=precomputed
            ):
                subset.queries = same_noise_queries.values()
                if shared and noise_label is options.noise_label:
                    shared.attach_to(subset)
                for name, query in same_noise_queries.items():
                    if search is not None and query.score.required_statistics & NEIGHBORS:
                        data = search.find_neighborhood(
                            name, subset, rows, partition.n_rows, context
                        )
                        result = _evaluate_neighbor_score(data, subset, query)
                    else:
                        result = _evaluate_query(subset, query)
                    results[name][group] = GroupResult(*result, rows)
            if n_groups is None and not all(results[name] for name in same_noise_queries):
                raise make_no_samples_error(points.keep is not None, noise_label)
        return {
            name: _assemble_groups(results[name], query, partition, context, n_groups)
            for name, query in queries.items()
        }


def _is_per_row(query: Query) -> bool:
    return not query.score.is_scalar or bool(query.options.get("multi_output"))


def _check_result_size(query: Query, n_groups: int) -> None:
    """Raise MemoryError if one result for each of `n_groups` groups would be too large."""
    has_dicts = query.options.get("return_type", "global") != "global"
    if not _is_per_row(query):
        check_allocation(
            n_groups * (8 + EMPTY_DICT_BYTES * has_dicts),
            f"groups has ids up to {n_groups - 1:,}, and a result for each id",
            "Number the groups from 0, or pass them as strings.",
        )


def _is_precomputed(queries: dict[str, Query]) -> bool:
    """Return whether X is a distance matrix. Raises if another query then needs features."""
    precomputed, feature_score_name = False, None
    for name, query in queries.items():
        if "metric" not in query.options:
            feature_score_name = name
        elif query.options["metric"] == "precomputed":
            precomputed = True
    if precomputed and feature_score_name:
        raise ValueError(
            f"{feature_score_name!r} needs features, not distances. Request it in a separate call."
        )
    return precomputed


def _group_by_noise_label(request: Request) -> list[tuple[Any, dict[str, Query]]]:
    """Return pairs of a label whose rows are dropped (None: no rows) and the queries it applies to.

    An index that declares its own `noise_label` option handles noise itself, and gets all rows.
    """
    queries, noise_label = request.queries, request.options.noise_label
    noise_aware = {
        name: query for name, query in queries.items() if "noise_label" in query.score.options
    }
    other_queries = {name: query for name, query in queries.items() if name not in noise_aware}
    query_groups = (
        [(None, queries)]
        if noise_label is None
        else [(None, noise_aware), (noise_label, other_queries)]
    )
    return [
        (label, same_noise_queries)
        for label, same_noise_queries in query_groups
        if same_noise_queries
    ]


def _evaluate_query(partition: Partition, query: Query) -> tuple[Any, PerCluster | None]:
    return evaluate_index(
        partition.statistics if query.score.required_statistics == MOMENTS else partition, query
    )


def _evaluate_neighbor_score(
    neighborhood: Neighborhood | None, partition: Partition, query: Query
) -> tuple[Any, PerCluster | None]:
    """Return `evaluate_index` for a neighbour score, which is undefined without `neighborhood`."""
    outcome: Any = NO_QUERY_SUMS
    if neighborhood is not None:
        outcome = query.score.formula(neighborhood, **query.options)
    elif not query.score.is_scalar:
        outcome = MaybeUndefined(partition.point_cluster_sizes, partition.sizes[0] > 0)
    if type(outcome) is QuerySums:
        outcome = outcome.compute_mean()
    return _resolve_outcome(outcome, partition, query)


def evaluate_index(
    data: Partition | CentroidStatistics, query: Query
) -> tuple[Any, PerCluster | None]:
    """Return the value of `query`, with its fallback applied, and any `PerCluster` result.

    The value is a float, or an array of shape (n_rows,). An undefined value raises if
    `query.force_finite` is False.
    """
    return _resolve_outcome(query.score.formula(data, **query.options), data, query)


def _resolve_outcome(
    outcome: Any, data: Partition | CentroidStatistics, query: Query
) -> tuple[Any, PerCluster | None]:
    """Return `evaluate_index`, given the `outcome` of the formula."""
    per_cluster: PerCluster | None = None
    if type(outcome) is PerCluster:
        per_cluster, outcome = outcome, outcome.outcome
    if type(outcome) is Degenerate:
        if query.finite_value is not None:
            return outcome.value + query.finite_value, per_cluster
        outcome = outcome.value
    may_be_undefined = type(outcome) is MaybeUndefined
    if may_be_undefined and not query.force_finite and outcome.undefined:
        raise make_undefined_error(
            query.score,
            f"there are {data.n_clusters} cluster(s) in {data.n_samples:.15g} sample(s)",
        )
    is_float = isinstance(outcome.value if may_be_undefined else outcome, float)
    return apply_fallback(outcome, query, scalar_namespace if is_float else data.xp), per_cluster


def _convert_result(value: Any, per_cluster: PerCluster | None, context: ExecutionContext) -> Any:
    """Return the public result: the value, the dict by cluster, or the pair of both."""
    value = context.convert_result(value)
    if per_cluster is None:
        return value
    return (value, per_cluster.values) if per_cluster.includes_overall else per_cluster.values


def _assemble_groups(
    group_results: dict[int, GroupResult],
    query: Query,
    partition: Partition,
    context: ExecutionContext,
    n_groups: int | None,
) -> Any:
    """Return the public result: a value per row of X, a value per group, or a single value.

    `group_results` is keyed by group id. `n_groups` is None without groups.
    """
    is_per_row = _is_per_row(query)
    if is_per_row and query.options.get("sample_size") is None:
        return context.convert_result(
            _scatter_to_rows(list(group_results.values()), partition.n_rows, partition.backend)
        )
    if n_groups is None:
        return _convert_result(group_results[0].value, group_results[0].per_cluster, context)
    if is_per_row:
        raise ValueError(
            "multi_output with sample_size would not tell which group a value is from. "
            "Omit multi_output, sample_size or groups."
        )
    values = np.full(n_groups, math.nan)
    values[list(group_results)] = [result.value for result in group_results.values()]
    values = context.convert_result(values)
    return_type = query.options.get("return_type", "global")
    if return_type == "global":
        return values
    details = {
        group: result.per_cluster.values
        for group, result in group_results.items()
        if result.per_cluster
    }
    by_cluster = [details.get(group, {}) for group in range(n_groups)]
    return (values, by_cluster) if return_type == "both" else by_cluster


def _scatter_to_rows(group_results: list[GroupResult], n_rows: int, backend: Backend) -> Array:
    """Return the groups' per-row values as one array of shape (n_rows,); NaN for dropped rows."""
    xp = backend.xp
    if not group_results:
        return backend.zeros(n_rows, xp.float64) + math.nan
    if group_results[0].rows is None:
        return group_results[0].value
    rows = concat_blocks([result.rows for result in group_results], backend)
    values = scatter_sum(
        rows, concat_blocks([result.value for result in group_results], backend), n_rows, backend
    )
    return xp.where(scatter_sum(rows, None, n_rows, backend) > 0, values, math.nan)
