"""`find_neighbors`: the public exact nearest-neighbour search."""

from numbers import Integral
from typing import Any

import numpy as np

from ._backends import ExecutionContext, JaxBackend, resolve_context
from ._inputs.conversion import unwrap_containers
from ._inputs.features import check_same_columns, read_feature_matrix, read_queries
from ._kernels.features.precomputed_distances import view_as_square
from ._kernels.neighbors.knn_search import search_neighbors
from ._partition.search_inputs import (
    check_neighbor_count,
    make_search_inputs,
    resolve_search_metric,
)
from ._runtime.torch_compile import break_graph
from ._structures import FeatureMatrix, Neighbors


def _read_references(X: Any, context: ExecutionContext, is_precomputed: bool) -> FeatureMatrix:
    """Return `X` as a non-empty matrix, which is square if `is_precomputed`."""
    rows = read_feature_matrix(X, context)
    if is_precomputed and rows.array.ndim == 1:
        rows = view_as_square(rows)
    shape = tuple(rows.array.shape)
    if is_precomputed and (len(shape) != 2 or shape[0] != shape[1] or 0 in shape):
        raise ValueError(
            f"X has shape {shape}, but metric='precomputed' needs a square matrix or the condensed "
            "vector of pdist. Pass the distances from other points to those of X as queries."
        )
    if len(shape) != 2 or 0 in shape:
        hint = " For one feature, pass X[:, None]." * (len(shape) == 1)
        raise ValueError(
            f"X has shape {shape}, but must be (n_samples, n_features), with at least one of "
            f"each.{hint}"
        )
    return rows


@break_graph()
def find_neighbors(
    X: Any,
    n_neighbors: int,
    metric: str = "euclidean",
    queries: Any = None,
    *,
    progress: bool = True,
) -> Neighbors:
    """Find the exact nearest neighbours of each point, without an n x n matrix.

    Distances are computed in float64 for features of any dtype. Neighbours are in ascending order
    of distance, and equal distances in order of index.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The points to search. With `metric="precomputed"`, their square distance matrix, or the
        condensed vector of `pdist`. Sparse features are made dense, and a Dask array is computed.
    n_neighbors : int
        The number of neighbours of each query. A point is never its own neighbour, but its
        duplicates are. Less than `n_samples`, or with `queries` at most that.
    metric : {"euclidean", "sqeuclidean", "manhattan", "cosine", "precomputed"}
        "l2", "l1" and "cityblock" are accepted as aliases.
    queries : array of shape (n_queries, n_features), optional
        The points whose neighbours in `X` are searched; by default, the points of `X`. With
        `metric="precomputed"`, their distances to the points of `X`: (n_queries, n_samples).
    progress : bool, default True
        Show a progress bar for long runs, on a terminal or in a notebook.

    Returns
    -------
    neighbors : Neighbors
        `indices` and `distances`, of shape (n_queries, n_neighbors), on the library and device of
        the input. They are int64 and float64 where those exist, and have no gradients.

    Examples
    --------
    >>> import xmetrics as xm
    >>> indices, distances = xm.find_neighbors([[0, 0], [3, 4], [0, 0], [3, 5]], 2)
    >>> indices.tolist()
    [[2, 1], [3, 0], [0, 1], [1, 0]]
    >>> distances[1].tolist()
    [1.0, 5.0]
    """
    if isinstance(n_neighbors, bool) or not isinstance(n_neighbors, Integral) or n_neighbors < 1:
        raise ValueError(f"n_neighbors must be a positive integer, not {n_neighbors!r}.")
    n_neighbors, is_precomputed = int(n_neighbors), resolve_search_metric(metric) == "precomputed"
    inputs = unwrap_containers({"X": X})
    if queries is not None:  # unwrapped separately, since its rows do not pair with those of X
        check_same_columns(X, queries)
        inputs |= unwrap_containers({"queries": queries})
    context = resolve_context(inputs)
    with context.scope():
        backend = context.input_backend
        backend.check_values_readable("find_neighbors", "Call it outside the traced function.")
        rows = _read_references(inputs["X"], context, is_precomputed)
        query_rows = None if queries is None else read_queries(inputs["queries"], context)
        check_neighbor_count(n_neighbors, rows.shape[0], excludes_self=queries is None)
        search = make_search_inputs(rows, query_rows, metric)
        indices, distances = search_neighbors(
            search.references, search.queries, n_neighbors, search.metric, progress, rows.backend
        )
        if isinstance(backend, JaxBackend) and backend.user_float != np.float64:
            indices = indices.astype(np.int32)
        return Neighbors(context.convert_result(indices), context.convert_result(distances))
