"""`Neighborhood`: the labelled neighbours of each query, which neighbour scores reduce."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from .._backends import Array, Backend
from .._core import MaybeUndefined
from .._inputs.neighbor_graphs import map_row_blocks
from .._kernels.neighbors.neighbor_label_counts import (
    LabelCounts,
    count_neighbor_labels,
    gather_values,
)
from .._primitives import scatter_sum, take_rows
from .partition import Partition

type Average = Literal["samples", "classes"]


class QuerySums(NamedTuple):
    """Sums of the queries' values, by class or as one entry. Those of disjoint queries add up."""

    totals: Array  # NumPy float64, (n_entries,)
    counts: Array  # likewise: the number of queries in each total

    def compute_mean(self) -> MaybeUndefined:
        """Return the mean over the entries with a query; undefined if there is none."""
        means = self.totals[self.counts > 0] / self.counts[self.counts > 0]
        return MaybeUndefined(float(means.sum()) / max(len(means), 1), not len(means))


NO_QUERY_SUMS = QuerySums(np.zeros(1), np.zeros(1))


def count_relevant(partition: Partition, query_codes: Array, *, excludes_self: bool) -> Array:
    """Return R, the float64 number of other references with each query's label: (n_queries,)."""
    backend = partition.backend
    sizes = backend.xp.concat([partition.sizes, backend.zeros(1, partition.sizes.dtype)])
    return take_rows(sizes, query_codes, backend) - int(excludes_self)


def sum_ranked_matches(
    indices: Array, codes: Array, query_codes: Array, relevant_counts: Array, backend: Backend
) -> Array:
    """Return each query's matches among its first R neighbours, and the sum of their precisions.

    `indices`, of shape (n_queries, at least max R), index the references' `codes`. `query_codes`
    and R, `relevant_counts`, have shape (n_queries,). The result is float64, (n_queries, 2).
    """
    xp, ranks = backend.xp, backend.as_float64(backend.arange(1, indices.shape[1] + 1))

    def sum_block(rows: slice) -> Array:
        is_match = gather_values(codes, indices[rows, :], backend) == query_codes[rows, None]
        matches = backend.as_float64(is_match & (ranks <= relevant_counts[rows, None]))
        match_counts = xp.cumulative_sum(matches, axis=1)
        precision_sums = xp.sum(matches * match_counts / ranks, axis=1)
        return xp.stack([match_counts[:, -1], precision_sums], axis=1)

    return map_row_blocks(sum_block, indices.shape, backend)


class Neighborhood(NamedTuple):
    """The `n_neighbors` nearest references of each query, under the options of one score."""

    references: Partition
    indices: Array  # (n_queries, n_neighbors) int64: rows of `references`, nearest first
    distances: Array  # (n_queries, n_neighbors), real
    query_codes: Array  # (n_queries,) int64; `references.n_clusters` if no reference has the label
    relevant_counts: Array  # (n_queries,), from `count_relevant`
    ranked_sums: Array | None  # (n_queries, 2), from `sum_ranked_matches`, if the score needs it

    @property
    def backend(self) -> Backend:
        return self.references.backend

    @property
    def n_neighbors(self) -> int:
        return self.indices.shape[1]

    def count_matches(self) -> Array:
        """Return the int64 number of neighbours with each query's label, of shape (n_queries,)."""
        backend, codes = self.backend, self.references.codes

        def count_block(rows: slice) -> Array:
            labels = gather_values(codes, self.indices[rows, :], backend)
            return backend.xp.count_nonzero(labels == self.query_codes[rows, None], axis=1)

        return backend.as_index(map_row_blocks(count_block, self.indices.shape, backend))

    def reduce_label_counts(
        self,
        reduce: Callable[[LabelCounts, Array], Array],
        compute_weights: Callable[[Array], Array] | None = None,
    ) -> Array:
        """Return `reduce(label_counts, query_codes)`, a value per query, computed block by block.

        `compute_weights` maps float64 distances to the neighbours' weights. None weighs each 1.
        """
        backend, references = self.backend, self.references

        def reduce_block(rows: slice) -> Array:
            weights = None
            if compute_weights is not None:
                weights = compute_weights(backend.as_float64(self.distances[rows, :]))
            counts = count_neighbor_labels(
                self.indices[rows, :], weights, references.codes, references.n_clusters, backend
            )
            return reduce(counts, self.query_codes[rows])

        return map_row_blocks(reduce_block, self.indices.shape, backend)

    def sum_over_queries(
        self, values: Array, average: Average = "samples", *, needs_relevant: bool = False
    ) -> QuerySums:
        """Return the sums of `values`, of shape (n_queries,); none if there is only one label.

        With `needs_relevant`, queries whose label no other reference has are left out.
        """
        backend, xp, n_clusters = self.backend, self.backend.xp, self.references.n_clusters
        if n_clusters == 1:
            return NO_QUERY_SUMS
        counts = backend.as_float64(self.relevant_counts >= int(needs_relevant))
        terms = backend.as_float64(values) * counts, counts
        if average == "classes":
            sums = [scatter_sum(self.query_codes, x, n_clusters + 1, backend) for x in terms]
        else:
            sums = [xp.sum(x, keepdims=True) for x in terms]
        return QuerySums(*backend.to_numpy(xp.stack(sums)))
