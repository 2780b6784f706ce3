"""Validation of features or distances, and their conversion to the arguments of a kNN search."""

import math
from typing import Any, NamedTuple

from .._backends import Array
from .._core import check_choice
from .._inputs.conversion import get_dtype_kind
from .._kernels.features.precomputed_distances import CondensedMatrix
from .._kernels.neighbors.knn_search import SearchMetric
from .._primitives import concat_blocks
from .._runtime.allocation import check_allocation
from .._structures import FeatureMatrix
from .distance_strategies import validate_distance_block
from .distance_sums import METRIC_ALIASES
from .distance_symmetry import check_both_triangles

SEARCH_METRICS = ("euclidean", "sqeuclidean", "manhattan", "cosine", "precomputed")


class SearchInputs(NamedTuple):
    """The arguments of `search_neighbors` and `iterate_neighbor_blocks` with the same names.

    With "precomputed", the two matrices are `FeatureMatrix` objects, which are read in place.
    """

    references: Array
    queries: Array | None
    metric: SearchMetric


def resolve_search_metric(metric: Any) -> SearchMetric:
    """Return the canonical name of `metric`, or raise ValueError if the search lacks it."""
    name: Any = check_choice("metric", metric, (*SEARCH_METRICS, *METRIC_ALIASES))
    return METRIC_ALIASES.get(name, name)  # type: ignore[return-value]


def check_neighbor_count(n_neighbors: int, n_references: int, *, excludes_self: bool) -> None:
    """Raise ValueError unless each query has at least `n_neighbors` references."""
    if n_neighbors > (available_count := n_references - excludes_self):
        raise ValueError(
            f"n_neighbors={n_neighbors}, but X has {n_references} point(s), so each query has only "
            f"{available_count} {'other ' * excludes_self}point(s) to choose from. Lower "
            "n_neighbors, or pass more points."
        )


def _read_features(rows: FeatureMatrix, argument: str, metric: SearchMetric) -> Array:
    """Return `rows` as a dense array. Raises for non-finite values, and zero rows under cosine."""
    xp, rows = rows.backend.xp, rows.gather()
    if rows.is_sparse:
        check_allocation(
            math.prod(rows.shape) * (4 if rows.array.dtype.char == "f" else 8),
            f"{argument} is sparse, and the dense copy for a neighbour search",
            "Reduce the number of features first, for example with TruncatedSVD.",
        )
    x = rows.array if rows.prepare is None else rows.read_block(slice(None))

    def summarise_block(block: Array, _: slice) -> Array:
        block = (
            block if get_dtype_kind(block, rows.backend) == "f" else rows.backend.as_float64(block)
        )
        checks = [xp.all(xp.isfinite(block))]
        if metric == "cosine":
            checks.append(xp.all(xp.any(block != 0, axis=1)))
        return xp.stack(checks)[None, :]

    flags = FeatureMatrix(x, rows.backend).map(summarise_block, rows.get_rows_per_block())
    is_valid = xp.all(concat_blocks(list(flags), rows.backend), axis=0)
    if not is_valid[0]:
        raise ValueError(f"{argument} has NaN or infinite values. Fill or drop those rows.")
    if metric == "cosine" and not is_valid[1]:
        raise ValueError(f"{argument} has rows of zeros, which have no cosine distance. Drop them.")
    return x


def _read_distances(rows: FeatureMatrix, argument: str) -> FeatureMatrix:
    """Return the validated distances `rows`. Those of "X" are square, with a zero diagonal."""
    rows, is_square = rows.gather(), argument == "X"
    if rows.is_sparse:
        raise ValueError(
            f"{argument} is sparse, but a search with metric='precomputed' needs all distances. "
            f"Pass the features, or {argument}.toarray() if absent distances are 0."
        )
    if is_square and not isinstance(rows.prepare, CondensedMatrix):
        check_both_triangles(rows)

    def validate_block(block: Array, row_slice: slice) -> None:
        validate_distance_block(block, row_slice if is_square else slice(0), rows.backend, argument)

    list(rows.map(validate_block, rows.get_rows_per_block()))
    return rows


def make_search_inputs(
    references: FeatureMatrix, queries: FeatureMatrix | None, metric: Any
) -> SearchInputs:
    """Validate the values of X (`references`) and `queries`, and return the search's arguments.

    Both are two-dimensional, on one backend, and in the user's units, as `Partition.features` is.
    Dask arrays are gathered, and sparse features are made dense. With "precomputed", `references`
    is square, and `queries` holds the distances to its points; then only the latter is read.
    """
    metric = resolve_search_metric(metric)
    if queries is not None and queries.shape[1] != references.shape[1]:
        meaning = "a distance to each point" if metric == "precomputed" else "the features"
        raise ValueError(
            f"queries has {queries.shape[1]} columns, but X has {references.shape[1]}. Each row of "
            f"queries must hold {meaning} of X."
        )
    if metric == "precomputed":
        if queries is None:
            return SearchInputs(_read_distances(references, "X"), None, metric)
        return SearchInputs(references, _read_distances(queries, "queries"), metric)
    return SearchInputs(
        _read_features(references, "X", metric),
        None if queries is None else _read_features(queries, "queries", metric),
        metric,
    )
