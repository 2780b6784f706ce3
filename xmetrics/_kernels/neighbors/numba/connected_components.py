"""numba implementations of the components: weak by union-find, strong by Tarjan's algorithm."""

from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit, jit_inline, make_readonly_view


@jit
def _compress_edges(indices: Array, codes: Array) -> tuple[Array, Array]:
    """Return the uint32 targets of the edges within labels, and their CSR row offsets."""
    targets, offsets = np.empty(indices.size, np.uint32), np.zeros(len(codes) + 1, np.int64)
    edge_count = 0
    for i in range(len(codes)):
        for j in range(indices.shape[1]):
            targets[edge_count] = indices[i, j]
            edge_count += codes[np.uint64(indices[i, j])] == codes[i]
        offsets[i + 1] = edge_count
    return targets, offsets


@jit_inline
def _find_root(parents: Array, point: int) -> int:
    """Return the root of `point`, and halve the path to it."""
    while parents[point] != point:
        parents[point] = parents[parents[point]]
        point = parents[point]
    return point


@jit
def _find_weak_components(indices: Array, codes: Array) -> Array:
    parents = np.arange(len(codes))
    for i in range(len(parents)):
        root, code = _find_root(parents, i), codes[i]
        for j in range(indices.shape[1]):
            target = np.uint64(indices[i, j])
            if (codes[target] == code) & (parents[target] != root):
                other_root = _find_root(parents, indices[i, j])
                parents[max(root, other_root)] = min(root, other_root)
                root = min(root, other_root)
    for i in range(len(parents)):  # a parent precedes its children
        parents[i] = parents[parents[i]]
    return parents


@jit
def _find_strong_components(targets: Array, offsets: Array) -> Array:
    """Return the components, by a depth-first search with an explicit `path`."""
    n_points = len(offsets) - 1
    # The lowest stack position that each point reaches: -1 if unvisited, n_points if assigned.
    low_links = np.full(n_points, -1)
    stack, path = np.empty_like(low_links), np.empty_like(low_links)
    components, next_edges = np.empty_like(low_links), offsets.copy()
    for start in range(n_points):
        if low_links[start] >= 0:
            continue
        stack[0] = path[0] = start
        low_links[start], stack_size, depth = 0, 1, 0
        while depth >= 0:
            point = path[depth]
            edge, stop, low_link = next_edges[point], offsets[point + 1], low_links[point]
            while edge < stop and low_links[targets[edge]] >= 0:
                low_link = min(low_link, low_links[targets[edge]])
                edge += 1
            next_edges[point], low_links[point] = edge, low_link
            if edge < stop:  # descend; the edge is read again on the way back
                depth += 1
                stack[stack_size] = path[depth] = targets[edge]
                low_links[targets[edge]] = stack_size
                stack_size += 1
                continue
            depth -= 1
            if stack[low_link] == point:
                for member in stack[low_link:stack_size]:
                    components[member], low_links[member] = point, n_points
                stack_size = low_link
    return components


def find_weak_components(indices: Array, codes: Array, backend: Backend) -> Array:
    return _find_weak_components(make_readonly_view(indices), make_readonly_view(codes))


def find_strong_components(indices: Array, codes: Array, backend: Backend) -> Any:
    if len(codes) > 1 << 32:
        return NotImplemented
    edges = _compress_edges(make_readonly_view(indices), make_readonly_view(codes))
    return _find_strong_components(*edges)
