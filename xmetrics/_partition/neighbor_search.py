"""The neighbour searches of one call: one for each metric and query set, shared by its scores.

The search reads these options of a formula, which gets the result as a `Neighborhood`: `metric`,
`n_neighbors` (if None, it follows from `perplexity`; if absent, 1), `queries` and `query_labels`.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, Backend, ExecutionContext
from .._core import NEIGHBORS, RANKED_NEIGHBORS, NoSamplesError, Query, Request
from .._inputs.conversion import is_scipy_sparse, unwrap_containers
from .._inputs.features import check_same_columns, read_queries
from .._inputs.held_out_queries import QueryLabels, match_query_labels, read_query_labels
from .._inputs.neighbor_graphs import (
    NeighborGraph,
    check_not_plain_pair,
    is_neighbor_graph,
    read_neighbor_graph,
    select_neighbors,
)
from .._kernels.neighbors.knn_search import iterate_neighbor_blocks, search_neighbors
from .._primitives import concat_blocks
from .._structures import FeatureMatrix, Neighbors
from .neighborhood import Neighborhood, count_relevant, sum_ranked_matches
from .partition import Partition
from .row_selection import check_unweighted
from .search_inputs import check_neighbor_count, make_search_inputs

MAX_CACHED_RANKS = 1 << 22  # up to this many entries, a stack of labellings shares a ranking


class TooFewPointsError(NoSamplesError):
    """X has fewer points than a score needs as neighbours."""


class _SearchKey(NamedTuple):
    metric: str | None  # None for a given graph
    is_held_out: bool


class _Requirement(NamedTuple):
    """What one score needs from a search."""

    key: _SearchKey
    n_neighbors: int
    needs_ranks: bool  # each query's first R neighbours


class _Queries(NamedTuple):
    """All held-out queries, or all points of a given graph, on the accumulator backend."""

    data: FeatureMatrix | NeighborGraph
    labels: QueryLabels | None


def _get_option(queries: Iterable[Query], name: str) -> Any:
    """Return the value of the option `name`, which all `queries` that take it share, or None."""
    return next((query.options[name] for query in queries if name in query.options), None)


def _check_metric_applies(X: Any, metric: Any) -> None:
    """Raise ValueError if `metric` (None: not given) would be ignored, or `X` needs one."""
    if isinstance(X, Neighbors) and metric not in (None, "precomputed"):
        raise ValueError(
            f"X is a Neighbors, whose distances are used as they are, so metric={metric!r} cannot "
            "apply. Pass metric to find_neighbors instead."
        )
    if metric is None and is_scipy_sparse(X) and X.shape[0] == X.shape[-1]:
        raise ValueError(
            f"X is a sparse matrix of the square shape {X.shape}, which may hold the distances of "
            "a neighbour graph, or features. Pass metric='precomputed' for a graph, or a metric "
            "such as 'euclidean' for features."
        )


class NeighborSearch:
    """The neighbours for all scores of a request, on every labelling of its X.

    Results are cached until the kept rows change.
    """

    def __init__(self, X: Any, request: Request) -> None:
        queries, options = request.queries, request.options
        self._noise_label = options.noise_label
        metric = _get_option(queries.values(), "metric")
        _check_metric_applies(X, metric)
        is_precomputed = metric == "precomputed"
        held_out = {
            name: _get_option(queries.values(), name) for name in ("queries", "query_labels")
        }
        self._query_data, self._query_labels = unwrap_containers(held_out).values()
        # By `is_held_out`: the name and value of the argument that holds a given graph.
        self._graphs: dict[bool, tuple[str, Any]] = {}
        for name, value in ("X", X), ("queries", self._query_data):
            check_not_plain_pair(value, name)
            if is_neighbor_graph(value, is_precomputed):
                is_held_out = name == "queries" or (
                    self._query_labels is not None and self._query_data is None
                )
                self._graphs[is_held_out] = name, value
        is_graph = is_neighbor_graph(X, is_precomputed)
        self._check_inputs(X, held_out["queries"], request, is_graph)
        self.has_features = not is_graph or not all(
            query.score.required_statistics & NEIGHBORS for query in queries.values()
        )
        self._requirements = {
            name: self._get_requirement(query)
            for name, query in queries.items()
            if query.score.required_statistics & NEIGHBORS
        }
        self._inputs: dict[bool, _Queries] = {}
        self._cache: dict[_SearchKey, NeighborGraph] = {}
        self._cached_rows: Array | None = None
        self._context: ExecutionContext | None = None

    def _check_inputs(self, X: Any, query_data: Any, request: Request, is_graph: bool) -> None:
        """Raise ValueError unless `X` and the held-out queries suit every score of `request`."""
        has_labels = self._query_labels is not None
        if query_data is not None and not has_labels:
            raise ValueError("queries is set but query_labels is missing. Pass their labels too.")
        if has_labels and query_data is None and not is_graph:
            raise ValueError("query_labels is set but queries is missing. Pass their features too.")
        if has_labels and request.options.groups is not None:
            raise ValueError(
                "groups does not say which group each of the queries is in. Score each group in a "
                "separate call."
            )
        if has_labels and True not in self._graphs:
            if is_graph:
                raise ValueError(
                    "X holds neighbours, so there are no features to search for queries. Pass the "
                    "neighbours of the queries, or the features as X."
                )
            check_same_columns(X, query_data)
        for name, query in request.queries.items():
            if isinstance(X, Neighbors) and not query.score.required_statistics & NEIGHBORS:
                raise ValueError(
                    f"{name!r} needs features, but X is a Neighbors. Name only neighbour scores, "
                    "such as 'knn_accuracy', or pass the features as X."
                )
            if is_graph and False not in self._graphs and "queries" not in query.score.options:
                raise ValueError(
                    f"With query_labels, X holds the neighbours of held-out queries, which "
                    f"{name!r} does not take. Request it in a separate call."
                )

    def _get_requirement(self, query: Query) -> _Requirement:
        options = (query.score.formula.__kwdefaults__ or {}) | query.options
        is_held_out = options.get("query_labels") is not None
        return _Requirement(
            _SearchKey(None if is_held_out in self._graphs else options["metric"], is_held_out),
            options.get("n_neighbors", 1) or int(3 * options["perplexity"]) - 1,
            bool(query.score.required_statistics & RANKED_NEIGHBORS),
        )

    @property
    def arrays(self) -> dict[str, Any]:
        """The arrays, other than features in X, that determine the context of the call."""
        arrays = {"queries": self._query_data, "query_labels": self._query_labels}
        for argument, graph in self._graphs.values():
            if isinstance(graph, Neighbors):
                arrays |= {f"{argument}.{name}": x for name, x in graph._asdict().items()}
        return arrays

    def make_placeholder(self, labels: Any) -> Array:
        """Return features with a row for each of `labels`, for a call without `has_features`."""
        shape = tuple(labels.shape if hasattr(labels, "shape") else np.shape(labels)[:1])
        if sum(length > 1 for length in shape) > 1 or not shape or 0 in shape:
            raise ValueError(
                f"labels has shape {shape}. Pass one label for each point, or for a stack of "
                "labellings also axis."
            )
        return np.zeros((math.prod(shape), 1), np.float32)

    def _read_queries(
        self, is_held_out: bool, n_references: int, context: ExecutionContext
    ) -> _Queries:
        """Return the held-out queries or else the given graph, converted once per call."""
        if is_held_out in self._inputs:
            return self._inputs[is_held_out]
        data: FeatureMatrix | NeighborGraph
        if is_held_out in self._graphs:
            argument, graph = self._graphs[is_held_out]
            data = read_neighbor_graph(graph, argument, n_references, context)
        else:
            data = read_queries(self._query_data, context)
        n_queries, labels = data[0].shape[0], None
        if is_held_out:
            labels = read_query_labels(self._query_labels, n_queries, self._noise_label, context)
        elif n_queries != n_references:
            raise ValueError(
                f"X holds the neighbours of {n_queries} points, but there are {n_references} "
                "labels. Pass one label for each; if X is for held-out queries, pass query_labels."
            )
        return self._inputs.setdefault(is_held_out, _Queries(data, labels))

    def find_neighborhood(
        self,
        name: str,
        partition: Partition,
        rows: Array | None,
        n_references: int,
        context: ExecutionContext,
    ) -> Neighborhood | None:
        """Return the input of the score `name`; None if too few references or no query is kept.

        `partition` holds the `rows` (None: all) of the `n_references` labelled points.
        """
        key, n_neighbors, _ = self._requirements[name]
        check_unweighted(partition, name)
        if context is not self._context:  # the labellings of a list may be in different libraries
            self._inputs, self._cache, self._cached_rows, self._context = {}, {}, None, context
        queries = None
        if key.is_held_out or key.metric is None:
            queries = self._read_queries(key.is_held_out, n_references, context)
        try:
            check_neighbor_count(n_neighbors, n_references, excludes_self=not key.is_held_out)
        except ValueError as error:
            raise TooFewPointsError(f"{name!r} needs {error}") from None
        has_no_query = queries and queries.labels and not queries.labels.codes.shape[0]
        if has_no_query or n_neighbors > partition.n_rows - (not key.is_held_out):
            return None
        if not _is_same_index(rows, self._cached_rows, partition.backend):
            self._cache, self._cached_rows = {}, rows
        if key not in partition.results:
            partition.results[key] = self._search(key, partition, rows, n_references, queries)
        (indices, distances, _), *fields = partition.results[key]
        return Neighborhood(
            partition, indices[:, :n_neighbors], distances[:, :n_neighbors], *fields
        )

    def _search(
        self,
        key: _SearchKey,
        partition: Partition,
        rows: Array | None,
        n_references: int,
        queries: _Queries | None,
    ) -> tuple[NeighborGraph, Array, Array, Array | None]:
        """Return the neighbours for all scores with `key`, and the rest of a `Neighborhood`."""
        backend, xp, excludes_self = partition.backend, partition.xp, not key.is_held_out
        requirements = [x for x in self._requirements.values() if x.key == key]
        available_count = partition.n_rows - excludes_self
        n_neighbors = max(x.n_neighbors for x in requirements if x.n_neighbors <= available_count)
        query_codes, query_rows = partition.codes, rows
        if queries is not None and queries.labels is not None:
            query_codes = match_query_labels(queries.labels, partition.labels, backend)
            query_rows = queries.labels.rows
        relevant_counts = count_relevant(partition, query_codes, excludes_self=excludes_self)
        # With one label the ranked scores are undefined, and would sort all distances.
        needs_ranks = partition.n_clusters > 1 and any(x.needs_ranks for x in requirements)
        depth = max(n_neighbors, int(xp.max(relevant_counts)) if needs_ranks else 0)

        def sum_ranks(indices: Array, block: slice) -> Array:
            return sum_ranked_matches(
                indices[:, :depth], partition.codes, query_codes[block], relevant_counts[block],
                backend,
            )  # fmt: skip

        graph = self._cache.get(key)
        if queries is not None and isinstance(queries.data, NeighborGraph):
            argument = self._graphs[key.is_held_out][0]
            graph = graph or select_neighbors(
                queries.data, argument, query_rows, rows, n_references, backend,
                excludes_self=excludes_self,
            )  # fmt: skip
            required_counts = relevant_counts * int(needs_ranks)
            _check_counts(graph, argument, n_neighbors, required_counts, rows is not None, backend)
        elif graph is None or graph.indices.shape[1] < depth:
            data = None if queries is None else queries.data
            assert not isinstance(data, NeighborGraph)
            data = _select_queries(data, query_rows, rows, key.metric, n_references)
            references, points, metric = make_search_inputs(partition.features, data, key.metric)
            arguments = references, points, depth, metric, partition.progress, backend
            if depth > n_neighbors and depth * query_codes.shape[0] > MAX_CACHED_RANKS:
                blocks = iterate_neighbor_blocks(*arguments)
                graph, sums = _reduce_blocks(blocks, n_neighbors, sum_ranks, backend)
                return graph, query_codes, relevant_counts, sums
            graph = NeighborGraph(*search_neighbors(*arguments))
        self._cache[key] = graph
        sums = sum_ranks(graph.indices, slice(None)) if needs_ranks else None
        return graph, query_codes, relevant_counts, sums


def _reduce_blocks(
    blocks: Iterable[tuple[slice, Neighbors]],
    n_neighbors: int,
    sum_ranks: Callable[[Array, slice], Array],
    backend: Backend,
) -> tuple[NeighborGraph, Array]:
    """Return the first `n_neighbors` columns of `blocks`, and `sum_ranks` of all their columns."""
    indices, distances, sums = [], [], []
    for rows, block in blocks:
        sums.append(sum_ranks(block.indices, rows))
        # A view would keep the whole block in memory.
        indices.append(backend.xp.asarray(block.indices[:, :n_neighbors], copy=True))
        distances.append(backend.xp.asarray(block.distances[:, :n_neighbors], copy=True))
    graph = NeighborGraph(concat_blocks(indices, backend), concat_blocks(distances, backend))
    return graph, concat_blocks(sums, backend)


def _is_same_index(first: Array | None, second: Array | None, backend: Backend) -> bool:
    if first is second or first is None or second is None:
        return first is second
    return first.shape == second.shape and bool(backend.xp.all(first == second))


def _select_queries(
    queries: FeatureMatrix | None,
    query_rows: Array | None,
    reference_rows: Array | None,
    metric: str | None,
    n_references: int,
) -> FeatureMatrix | None:
    """Return the `query_rows` of `queries`; of distances, only the columns `reference_rows`."""
    if queries is None:
        return None
    queries = queries if query_rows is None else queries.select_rows(query_rows)
    if metric != "precomputed":
        return queries
    if queries.shape[1] != n_references:
        raise ValueError(
            f"queries has {queries.shape[1]} columns, but metric='precomputed' needs the distance "
            f"to each of the {n_references} points of X."
        )
    return queries if reference_rows is None else queries.select_columns(reference_rows)


def _check_counts(
    graph: NeighborGraph,
    argument: str,
    n_neighbors: int,
    rank_counts: Array,
    has_dropped_rows: bool,
    backend: Backend,
) -> None:
    """Raise unless each row of `graph` has `n_neighbors` entries, and its float64 `rank_counts`."""
    xp = backend.xp
    required = xp.where(rank_counts > n_neighbors, rank_counts, float(n_neighbors))
    counts = graph.indices.shape[1] if graph.counts is None else backend.as_float64(graph.counts)
    deficits = required - counts
    row = int(xp.argmax(deficits))
    if (deficit := int(deficits[row])) > 0:
        excluded = "itself and the dropped samples" if has_dropped_rows else "itself"
        raise ValueError(
            f"{argument} has too few neighbours: a point needs {int(required[row])} but has "
            f"{int(required[row]) - deficit}, not counting {excluded}. Search for more "
            "neighbours, lower n_neighbors or perplexity, or pass the features."
        )
