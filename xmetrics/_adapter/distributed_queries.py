"""Scores of held-out queries, of which each process searches only its own."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torchmetrics
from torchmetrics.utilities.distributed import gather_all_tensors

from .._backends import ExecutionContext
from .._core import (
    InternalOptions,
    NoSamplesError,
    Query,
    apply_fallback,
    find_score,
    gather_from_ranks,
    make_request,
    make_undefined_error,
)
from .._partition.neighborhood import QuerySums
from .._partition.scoring import sum_query_values
from .._primitives import scalar_namespace
from .byte_tensors import gather_records

type Arrays = dict[str, Any]


def select_query_scores(names: list[str]) -> list[str]:
    """Return those of the score `names` that take held-out queries."""
    return [name for name in names if "queries" in find_score(name).options]


def gather_rank_values(
    value: Any, metric: torchmetrics.Metric, context: ExecutionContext | None
) -> Sequence[Any]:
    """Return the plain `value` of every rank, sent in the way that `metric` sends its states."""
    if metric.dist_sync_fn in (None, gather_all_tensors):
        return gather_from_ranks(value, context, metric.process_group)[0]
    return gather_records(value, metric.dist_sync_fn, metric.process_group, metric.device)


def score_local_queries(
    names: list[str],
    read_arrays: Callable[[], tuple[Arrays, Arrays]],
    options: dict[str, Any],
    gather: Callable[[Any], Sequence[Any]],
) -> dict[str, float]:
    """Return the scores `names` of the queries of all ranks. Every rank must call it.

    `read_arrays` returns the arguments of `evaluate_internal` for the references of all ranks, and
    for the queries of this one (empty if it has none). Only sums over queries are sent by `gather`.
    """
    try:
        references, queries = read_arrays()
        sums = {}
        if queries:
            X, labels = references.pop("X"), references.pop("labels")
            request = make_request(
                names, "internal", options | references | queries, InternalOptions
            )
            sums = sum_query_values(X, labels, request)
    except Exception as error:  # the other ranks would wait in `gather` until it times out
        gather({"error": f"{error}", "has_no_samples": isinstance(error, NoSamplesError)})
        raise
    messages = gather({"sums": {name: np.stack(x).tolist() for name, x in sums.items()}})
    for rank, message in enumerate(messages):
        if "error" in message:
            error_type = NoSamplesError if message["has_no_samples"] else RuntimeError
            raise error_type(f"Rank {rank} could not score its queries: {message['error']}")
    parts = [message["sums"] for message in messages if message["sums"]]
    return {
        name: _compute_score([np.array(part[name]) for part in parts], query)
        for name, query in make_request(names, "internal", options, InternalOptions).queries.items()
    }


def _compute_score(parts: list[Any], query: Query) -> float:
    """Return the score from the ranks' stacked `QuerySums`; NaN if there are none."""
    if not parts:
        return math.nan
    outcome = QuerySums(*sum(parts[1:], parts[0])).compute_mean()
    if outcome.undefined and not query.force_finite:
        raise make_undefined_error(query.score, "that holds for the points of all ranks")
    return apply_fallback(outcome, query, scalar_namespace)
