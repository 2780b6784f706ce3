"""The edges of a graph: the public `EdgeList`, and the form that kernels read."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, Array, Backend
from .._primitives import slice_optional


class EdgeList(NamedTuple):
    """A graph as a list of directed edges, in the form of PyTorch Geometric, for the graph scores.

    List an undirected edge in both directions. Repeated edges add up. There is one node for each
    label that the score is given, so a node may have no edge.

    Examples
    --------
    >>> edges = xm.EdgeList([[0, 1, 2, 3], [1, 0, 3, 2]], weights=[3, 3, 1, 1])
    >>> xm.modularity_score(edges, ["a", "a", "b", "b"])
    0.375
    """

    edge_index: Any
    """Integers of shape (2, n_edges), or a pair of vectors: the source nodes and the targets."""
    weights: Any = None
    """Finite, non-negative numbers of shape (n_edges,). By default each edge weighs 1."""


@dataclass(slots=True)
class Edges:
    """Directed edges in flat arrays of any integer or real dtype, which may be the user's own.

    One of `sources` and `row_starts` is set. The node indices and the weights are unchecked.
    """

    n_nodes: int
    n_edges: int
    sources: Array | None = None  # (n_edges,)
    row_starts: Array | None = (
        None  # (n_nodes + 1,) int64: the first edge of each source, as in CSR
    )
    targets: Array | None = None  # (n_edges,); None if each row lists all nodes in order
    weights: Array | None = None  # (n_edges,); None if each edge weighs 1
    is_transposed: bool = False  # each edge leads from its target to its source, as in CSC

    def find_rows(self, block: slice) -> tuple[int, Array]:
        """Return the first row with an edge in `block`, and the NumPy starts of all such rows.

        The starts are relative to `block.start`, and end with that of the next row. The first may
        be negative, and the last beyond the block.
        """
        row_starts: Array = self.row_starts
        first_row = int(row_starts.searchsorted(block.start, "right")) - 1
        last_row = int(row_starts.searchsorted(block.stop, "left"))
        return first_row, row_starts[first_row : last_row + 1] - block.start

    def read_block(self, block: slice, backend: Backend) -> tuple[Array, Array, Array | None]:
        """Return the int64 sources and targets of the edges in `block`, and their weights.

        Each has shape (block length,). `is_transposed` is not applied.
        """
        if self.sources is not None:
            sources = backend.as_index(self.sources[block])
        elif backend is HOST:
            first_row, starts = self.find_rows(block)
            lengths = np.diff(starts.clip(0, block.stop - block.start))
            sources = np.repeat(np.arange(first_row, first_row + len(lengths)), lengths)
        else:  # a repeat would synchronise
            index = backend.arange(block.start, block.stop)
            rows = backend.xp.searchsorted(self.row_starts, index, side="right")
            sources = backend.as_index(rows) - 1
        if self.targets is None:
            targets = backend.arange(block.start, block.stop) - sources * self.n_nodes
        else:
            targets = backend.as_index(self.targets[block])
        return sources, targets, slice_optional(self.weights, block)
