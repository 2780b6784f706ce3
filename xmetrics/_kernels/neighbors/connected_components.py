"""The components of a kNN graph, of which only edges between points of one label are kept.

`indices`, of shape (n_points, n_neighbors), lists each point's outgoing edges, and `codes`, of
shape (n_points,), holds the labels. A result gives each point the id of its component, in
[0, n_points). All are int64.
"""

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._primitives import scatter_max, take_rows
from ..._runtime.dispatch import kernel
from .neighbor_label_counts import gather_values


def _list_edges(indices: Array, codes: Array, backend: Backend) -> tuple[Array, Array]:
    """Return the sources and targets of the edges within labels, each of shape (n_edges,)."""
    xp = backend.xp
    is_within_label = gather_values(codes, indices, backend) == codes[:, None]
    positions = backend.as_index(xp.nonzero(xp.reshape(is_within_label, (-1,)))[0])
    return positions // indices.shape[1], take_rows(xp.reshape(indices, (-1,)), positions, backend)


def _find_components_with_scipy(indices: Array, codes: Array, connection: str) -> Array:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    edges = _list_edges(indices, codes, HOST)
    graph = csr_array((np.ones(len(edges[0])), edges), (len(codes), len(codes)))
    return HOST.as_index(connected_components(graph, connection=connection)[1])


def _raise_ids(ids: Array, positions: Array, values: Array, backend: Backend) -> Array:
    """Return `ids` with each `ids[positions[i]]` at least `values[i]`, after one pointer jump."""
    maxima = scatter_max(positions, backend.as_float64(values), ids.shape[0], backend)
    ids = backend.xp.maximum(ids, backend.as_index(maxima))
    return take_rows(ids, ids, backend)


@kernel("numba", seconds=lambda indices, *_: 5e-8 * indices.size)
def find_weak_components(indices: Array, codes: Array, backend: Backend) -> Array:
    """Return the components when edges are followed in both directions."""
    if backend is HOST:
        return _find_components_with_scipy(indices, codes, "weak")
    xp, edges = backend.xp, _list_edges(indices, codes, backend)
    parents = backend.arange(0, codes.shape[0])
    while True:
        first, second = (take_rows(parents, ends, backend) for ends in edges)
        if xp.all(first == second):
            return parents
        parents = _raise_ids(parents, xp.minimum(first, second), xp.maximum(first, second), backend)


def _find_max_ancestors(sources: Array, targets: Array, n_points: int, backend: Backend) -> Array:
    """Return for each point the highest index from which a path leads to it, or its own."""
    ancestors = backend.arange(0, n_points)
    while True:
        updated = _raise_ids(ancestors, targets, take_rows(ancestors, sources, backend), backend)
        if backend.xp.all(updated == ancestors):
            return ancestors
        ancestors = updated


@kernel("numba", seconds=lambda indices, *_: 5e-8 * indices.size)
def find_strong_components(indices: Array, codes: Array, backend: Backend) -> Array:
    """Return the components in which a directed path leads from each point to each other.

    The points of one have the same highest ancestor and descendant. Edges whose ends differ in
    either are removed, until there is none.
    """
    if backend is HOST:
        return _find_components_with_scipy(indices, codes, "strong")
    n_points, (sources, targets) = codes.shape[0], _list_edges(indices, codes, backend)
    while True:
        ancestors = _find_max_ancestors(sources, targets, n_points, backend)
        keys = ancestors * n_points + _find_max_ancestors(targets, sources, n_points, backend)
        is_kept = take_rows(keys, sources, backend) == take_rows(keys, targets, backend)
        if backend.xp.all(is_kept):
            return ancestors
        sources, targets = sources[is_kept], targets[is_kept]
