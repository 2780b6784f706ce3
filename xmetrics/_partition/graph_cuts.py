"""The statistics of graph scores: the edge weights within and between the clusters of a graph."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, Backend
from .._kernels.labels.edge_sums import NodeCodes, sum_edge_weights
from .._primitives import concat_blocks, scatter_sum, take_rows
from .._structures import Edges


class ClusterValues(NamedTuple):
    """A formula's `values` for each cluster, valid where the boolean `undefined` is false."""

    values: Array
    undefined: Array


@dataclass
class GraphCuts:
    """Edge weights by cluster, for all items of a batch: the labellings of a stack, or the groups.

    The arrays have shape (n_clusters,), which counts the clusters of all items. Within an item,
    they are in the order of their labels. The weights are float64.
    """

    backend: Backend
    n_items: int
    item: Array  # int64, the item of each cluster
    internal: Array  # of the edges within the cluster
    cut: Array  # of the edges from it to other clusters
    incoming_cut: Array  # of the edges from other clusters to it

    @property
    def xp(self) -> Any:
        return self.backend.xp

    def sum_by_item(self, values: Array) -> Array:
        """Return the float64 sums, of shape (n_items,), of real or boolean `values` by cluster."""
        return scatter_sum(self.item, self.backend.as_float64(values), self.n_items, self.backend)

    def expand_to_clusters(self, values: Array) -> Array:
        """Return for each cluster its item's entry of `values`, which has shape (n_items,)."""
        return take_rows(values, self.item, self.backend)

    @cached_property
    def volume(self) -> Array:
        """The weight of the edges that start in each cluster."""
        return self.internal + self.cut

    @cached_property
    def incoming_volume(self) -> Array:
        """The weight of the edges that end in each cluster."""
        return self.internal + self.incoming_cut

    @cached_property
    def total(self) -> Array:
        """The weight of all edges of each item."""
        return self.sum_by_item(self.volume)

    @cached_property
    def is_unsplit(self) -> Array:
        """Whether fewer than two clusters of each item have an edge."""
        return self.sum_by_item((self.volume > 0) | (self.incoming_cut > 0)) < 2


def compute_graph_cuts(
    edges: Edges,
    labellings: list[NodeCodes],
    groups: Array | None,
    item: Array,
    n_items: int,
    backend: Backend,
) -> GraphCuts:
    """Return the statistics of `labellings`, whose concatenated clusters are in the items `item`.

    `groups` is passed to `sum_edge_weights`. Raises ValueError for an invalid edge.
    """
    xp = backend.xp
    if not labellings:
        empty = backend.zeros(0, xp.float64)
        return GraphCuts(backend, n_items, item, empty, empty, empty)
    with np.errstate(over="ignore"):
        result = sum_edge_weights(edges, labellings, groups, backend)
        if result.has_invalid_node:
            raise ValueError(
                f"adjacency has a node index outside [0, {edges.n_nodes}). Number the nodes from "
                "0, pass one label for each, and remove padding such as -1."
            )
        if result.has_invalid_weight:
            raise ValueError(
                "adjacency has a negative, infinite or NaN weight. Pass weights of 0 or more, or "
                "drop the nodes of those edges with mask=."
            )
        sums = concat_blocks(result.sums, backend)
        if not float(xp.sum(sums)) < math.inf:
            raise ValueError("The sum of adjacency's weights overflows float64. Scale them down.")
    cut, incoming_cut = (
        (sums[:, 2], sums[:, 1]) if edges.is_transposed else (sums[:, 1], sums[:, 2])
    )
    return GraphCuts(backend, n_items, item, sums[:, 0], cut, incoming_cut)
