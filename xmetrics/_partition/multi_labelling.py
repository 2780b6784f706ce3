"""Internal indices of many labellings of one X.

Each labelling is scored independently. If an index needs pairwise distances, one shared pass
computes their sums for several labellings, and stores them in each partition's result cache.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, ExecutionContext, is_array, resolve_context
from .._core import (
    DISTANCE_EXTREMES,
    DISTANCE_SUMS,
    NoSamplesError,
    Query,
    Request,
    ResolvedOptions,
)
from .._inputs.broadcasting import Shape, can_broadcast
from .._inputs.conversion import LabelColumn, is_dask, is_scipy_sparse, to_numpy, unwrap_containers
from .._inputs.features import read_points
from .._inputs.label_encoding import decode_labels
from .._inputs.label_lookup import match_noise_label
from .._inputs.label_pairs import check_batching
from .._inputs.labelling_stacks import read_stacked_labellings, split_items
from .._inputs.sample_vectors import read_codes
from .._inputs.sentinels import check_noise_label
from .._kernels.features.multi_labelling_reduction import (
    CommonRefinement,
    compute_stacked_extremes,
    compute_stacked_sums,
    estimate_shared_cost,
    plan_shared_passes,
)
from .._kernels.features.pairwise_reduction import PairSums, PointSums, compute_pair_sums
from .._kernels.features.pruned_reduction import can_save_pairs
from .._kernels.features.segment_reductions import find_clusters
from .._primitives import factorize, scatter_sum, take_rows
from .._structures import FeatureMatrix
from .distance_sums import METRIC_ALIASES, is_prunable, plan_partition_pruning
from .partition import Partition

PER_SAMPLE_OPTIONS = {"mask", "sample_weight"}
# A reduction is named by a metric, for the distance sums under it, or by this, for Dunn's index.
EXTREMES = "extremes"


class NumberedLabelling(NamedTuple):
    """A labelling whose clusters are numbered consecutively."""

    codes: Array  # 0, 1, ... for the clusters, and `n_clusters` for noise
    n_clusters: int


class SharedDistances(NamedTuple):
    """The results of a shared pass for one labelling, in sample order."""

    reductions: dict[str, Array]  # by name, the stacked fields of shape (n_fields, n_rows)
    is_kept: Array  # (n_rows,) booleans, False on noise
    unit: float  # the features were divided by it

    def attach_to(self, partition: Partition) -> None:
        """Store the results where `get_pair_sums` looks for them. `partition` has no noise."""
        backend = partition.backend
        if partition.statistics.unit != self.unit:  # without its noise, X has another scale
            return
        kept_rows = backend.as_index(backend.xp.nonzero(self.is_kept)[0])
        index = take_rows(kept_rows, partition.order, backend)
        fields = {
            name: [take_rows(field, index, backend) for field in backend.xp.unstack(stacked)]
            for name, stacked in self.reductions.items()
        }
        for metric in {"euclidean" if name == EXTREMES else name for name in fields}:
            sums = PointSums(*fields.get(metric, [None] * 3))
            extremes = fields.get(EXTREMES, ()) if metric == "euclidean" else ()
            partition.results[compute_pair_sums, metric] = PairSums(sums, *extremes)


type LabellingScorer = Callable[[Any, Any, Request, SharedDistances | None], dict[str, Any]]


def score_stack(
    X: Any, labels: Any, request: Request, score_labelling: LabellingScorer
) -> dict[str, Any]:
    """Return, by query name, the results of all labellings in `labels`, in their batch shape.

    `request.options.axis` names the sample axes. `score_labelling(X, labels, request, shared)`
    scores one labelling, with a request without `axis`. A labelling without samples scores NaN.
    """
    options = request.options.replace(axis=None)
    check_batching(options.groups is not None, request.options)
    if any(
        query.options.get("return_type", "global") != "global" for query in request.queries.values()
    ):
        raise ValueError("return_type gives dicts, which cannot be stacked. Omit it or axis.")
    X, labels = unwrap_containers({"X": X, "labels": labels}).values()
    request = replace(
        request, queries={name: _fix_seed(query) for name, query in request.queries.items()}
    )
    labellings, shape, axes = read_stacked_labellings(labels, request.options.axis)
    per_labelling = {
        name: split_by_labelling(values, name, shape, axes)
        for name, values in options.select(PER_SAMPLE_OPTIONS).items()
    }
    requests = [
        replace(
            request,
            options=options.replace(**{name: rows[i] for name, rows in per_labelling.items()}),
        )
        for i in range(len(labellings))
    ]
    arrays = {"X": X} | {f"labels[{i}]": labelling for i, labelling in enumerate(labellings)}
    context = resolve_context(arrays | options.to_dict())
    context.input_backend.check_values_readable(
        "An internal index", "Compute it outside the traced function."
    )
    scores: dict[int, dict[str, Any]] = {}
    no_samples_error = None
    with context.scope():
        for i, item_request, shared in _iterate_labellings(X, labellings, requests, context):
            try:
                scores[i] = (
                    score_labelling(X, labellings[i], item_request, shared)
                    if item_request.queries
                    else {}
                )
            except NoSamplesError as error:
                scores[i], no_samples_error = {}, error
        if no_samples_error and not any(scores.values()):
            raise no_samples_error
        batch_shape = [length for i, length in enumerate(shape) if i not in axes]
        return {
            name: _stack_results(
                [scores[i].get(name) for i in sorted(scores)], batch_shape, context
            )
            for name in request.queries
        }


def _fix_seed(query: Query) -> Query:
    """Return `query` with a seed instead of a generator, so that all labellings share a sample."""
    source = query.options.get("random_state")
    source = np.random if source is None else source
    if not query.options.get("sample_size") or not hasattr(source, "bytes"):
        return query
    return replace(query, options=query.options | {"random_state": int.from_bytes(source.bytes(4))})


def split_by_labelling(values: Any, name: str, shape: Shape, axes: list[int]) -> list[Any]:
    """Return the mask or weights `values` as one vector per labelling.

    `values` has shape (n_samples,), or broadcasts to the labels' `shape`, with sample axes `axes`.
    """
    array = values if is_array(values) else to_numpy(values, name)
    n_samples = math.prod([shape[i] for i in axes])
    if tuple(array.shape) == (n_samples,):
        return [values] * (math.prod(shape) // n_samples)
    if not can_broadcast(tuple(array.shape), shape):
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, which does not broadcast to the labels' "
            f"{shape}. Pass one value per sample."
        )
    return split_items(array, shape, axes)


def _stack_results(values: list[Any], batch_shape: list[int], context: ExecutionContext) -> Any:
    """Return `values` as one array with leading shape `batch_shape`; NaN where a value is None."""
    xp = context.kernel_backend.xp
    arrays = [None if value is None else context.view(value) for value in values]
    example = next(array for array in arrays if array is not None)
    stack = xp.stack([xp.full_like(example, math.nan) if x is None else x for x in arrays])
    return context.convert_result(xp.reshape(stack, (*batch_shape, *example.shape)))


def _get_shared_reduction(query: Query, options: ResolvedOptions) -> str | None:
    """Return the reduction of a shared pass that serves `query`: a metric, `EXTREMES` or None."""
    query_options = {key: value for key, value in query.options.items() if value is not None}
    metric = query_options.pop("metric", "euclidean")
    if (
        not isinstance(metric, str)
        or query_options.pop("use_modified", False)
        or query_options.keys() - {"between", "multi_output", "random_state"}
        or options.to_dict().keys() - {"progress", "noise_label", "noise"}
    ):
        return None
    metric = METRIC_ALIASES.get(metric, metric)
    if query.score.required_statistics & DISTANCE_EXTREMES:
        return EXTREMES if metric in ("euclidean", "sqeuclidean") else None
    needs_sums = query.score.required_statistics & DISTANCE_SUMS
    return metric if needs_sums and metric in ("euclidean", "manhattan") else None


def _iterate_labellings(
    X: Any, labellings: list[Any], requests: list[Request], context: ExecutionContext
) -> Iterator[tuple[int, Request, SharedDistances | None]]:
    """Yield the index, the request and the shared distances (or None) of each labelling.

    The order follows the shared passes, so that only one pass is in memory at a time.
    """
    queries, options = requests[0].queries, requests[0].options
    reductions = {
        reduction
        for query in queries.values()
        if (reduction := _get_shared_reduction(query, options))
    }
    pending = dict(enumerate(requests))
    if options.select(PER_SAMPLE_OPTIONS) or not (reductions or options.noise_label is not None):
        yield from ((i, request, None) for i, request in pending.items())
        return
    numbered = [_number_clusters(labels, options.noise_label, context) for labels in labellings]
    clustered = [i for i in pending if numbered[i].n_clusters]
    # A sweep may hold settings that leave only noise. Those score NaN and do not raise.
    noise_aware_queries = {
        name: query for name, query in queries.items() if "noise_label" in query.score.options
    }
    for i in pending.keys() - clustered if clustered else ():
        yield i, replace(pending.pop(i), queries=noise_aware_queries), None
    passes = plan_shared_passes(
        [numbered[i].n_clusters for i in clustered], context.accumulator_backend
    )
    if reductions and passes and not (is_scipy_sparse(X) or is_dask(X)):
        rows = read_points({"X": X, "labels": labellings[0]}, context).rows
        can_prune = all(
            is_prunable(query)
            for query in queries.values()
            if _get_shared_reduction(query, options)
        )
        for positions in passes:
            members = [clustered[position] for position in positions]
            stack, progress = [numbered[i] for i in members], options.shows_progress
            if can_prune and _is_pruning_cheaper(rows, stack):
                continue
            pass_results = _run_shared_pass(rows, stack, reductions, progress)
            for i, shared in zip(members, pass_results, strict=False):
                yield i, pending.pop(i), shared
    yield from ((i, request, None) for i, request in pending.items())


def _number_clusters(labels: Any, noise_label: Any, context: ExecutionContext) -> NumberedLabelling:
    """Return `labels` with its clusters numbered from 0, and `noise_label` numbered last."""
    backend = context.accumulator_backend
    codes, ids, categories = read_codes(labels, "labels", context)
    if noise_label is None or not ids.shape[0]:
        return NumberedLabelling(codes, ids.shape[0])
    check_noise_label(labels, LabelColumn(ids, categories), None, noise_label, backend)
    is_cluster = ~match_noise_label(decode_labels(ids, categories, backend), noise_label)
    n_clusters = int(is_cluster.sum())
    numbers = np.where(is_cluster, np.cumsum(is_cluster) - 1, n_clusters)
    return NumberedLabelling(take_rows(backend.from_numpy(numbers), codes, backend), n_clusters)


def _is_pruning_cheaper(rows: FeatureMatrix, stack: list[NumberedLabelling]) -> bool:
    """Return whether the silhouettes of `stack` cost less one by one than in a shared pass."""
    backend, n_rows = rows.backend, rows.shape[0]
    if not can_save_pairs(n_rows, backend):
        return False
    remaining_cost = estimate_shared_cost(n_rows, len(stack), backend)
    for codes, n_clusters in stack:  # by ascending cluster count, so the most expensive is first
        clustered_rows = backend.as_index(backend.xp.nonzero(codes < n_clusters)[0])
        clusters = find_clusters(take_rows(codes, clustered_rows, backend), backend)
        partition = Partition(rows.select_rows(clustered_rows), clusters, None, progress=False)
        plan = plan_partition_pruning(partition)
        remaining_cost -= partition.n_rows**2 / 2 if plan is None else plan.cost
        if remaining_cost < 0:
            return False
    return True


def _run_shared_pass(
    rows: FeatureMatrix, stack: list[NumberedLabelling], reductions: set[Any], progress: bool
) -> Iterator[SharedDistances]:
    """Yield the `reductions` for each labelling of `stack`, from one pass over all pairs of `rows`.

    The pass runs on the common refinement of the labellings. Yields nothing if `rows` is not
    finite.
    """
    backend, xp = rows.backend, rows.backend.xp
    refined_codes = xp.zeros_like(stack[0].codes)
    for codes, n_clusters in stack:
        refined_codes = factorize(refined_codes * (n_clusters + 1) + codes, backend)[1]
    partition = Partition(rows, find_clusters(refined_codes, backend), None, progress)
    try:
        partition.check_finite()
    except ValueError:  # NaN in noise rows is legal; any other raises when a labelling is scored
        return
    offsets = [0, *accumulate(labelling.n_clusters for labelling in stack)]
    clusters, sizes = [], []
    for offset, (codes, n_clusters) in zip(offsets, stack, strict=False):
        refined_cluster_codes = take_rows(codes, partition.clusters.last_member_indices, backend)
        clusters.append(
            xp.where(
                refined_cluster_codes < n_clusters, offset + refined_cluster_codes, offsets[-1]
            )
        )
        sizes.append(
            scatter_sum(refined_cluster_codes, partition.sizes, n_clusters + 1, backend)[
                :n_clusters
            ]
        )
    refinement = CommonRefinement(partition.sorted, xp.stack(clusters), xp.concat(sizes), offsets)
    results = {
        reduction: compute_stacked_sums(refinement, reduction, progress, backend)
        for reduction in reductions - {EXTREMES}
    }
    if EXTREMES in reductions:
        results[EXTREMES] = compute_stacked_extremes(refinement, progress, backend)
    inverse_order = xp.argsort(partition.order)
    for i, (codes, n_clusters) in enumerate(stack):
        labelling_results = {
            reduction: xp.take(stacked[i, ...], inverse_order, axis=1)
            for reduction, stacked in results.items()
        }
        yield SharedDistances(labelling_results, codes < n_clusters, partition.statistics.unit)
