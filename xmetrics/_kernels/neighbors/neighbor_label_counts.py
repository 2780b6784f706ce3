"""The summed weight of each label among the neighbours of each query."""

from typing import NamedTuple

from ..._backends import Array, Backend
from ..._primitives import scatter_sum, take_rows
from ..._runtime.dispatch import kernel


class LabelCounts(NamedTuple):
    """One column per query, with `min(n_labels, n_neighbors)` entries in any order.

    A label has at most one positive total in a column. Unused entries have the total 0.
    """

    labels: Array  # int64, broadcasts to `totals`
    totals: Array  # (n_entries, n_queries), float64


def gather_values(values: Array, indices: Array, backend: Backend) -> Array:
    """Return `values[indices]` for a vector `values` and non-negative `indices` of any shape."""
    xp = backend.xp
    return xp.reshape(take_rows(values, xp.reshape(indices, (-1,)), backend), indices.shape)


@kernel("numba", seconds=lambda indices, *_: 8e-9 * indices.size)
def count_neighbor_labels(
    indices: Array, weights: Array | None, codes: Array, n_labels: int, backend: Backend
) -> LabelCounts:
    """Return the sums of `weights` (None: ones) by `codes[indices]`, for each row of `indices`.

    The int64 `indices` and the float64 `weights` have shape (n_queries, n_neighbors). `codes` is an
    int64 vector with values in [0, n_labels).
    """
    xp, (n_queries, n_neighbors) = backend.xp, indices.shape
    labels = gather_values(codes, indices, backend)

    def sum_by_entry(entries: Array, values: Array | None) -> Array:
        keys = xp.reshape(entries * n_queries + backend.arange(0, n_queries)[:, None], (-1,))
        values = None if values is None else xp.reshape(values, (-1,))
        sums = scatter_sum(keys, values, min(n_labels, n_neighbors) * n_queries, backend)
        return xp.reshape(sums, (-1, n_queries))

    if n_labels <= n_neighbors:
        totals = backend.as_float64(sum_by_entry(labels, weights))
        return LabelCounts(backend.arange(0, n_labels)[:, None], totals)
    order = xp.argsort(labels, axis=1, stable=True)
    labels = xp.take_along_axis(labels, order, axis=1)
    weights = None if weights is None else xp.take_along_axis(weights, order, axis=1)
    is_run_start = xp.concat([labels[:, :1] >= 0, labels[:, 1:] != labels[:, :-1]], axis=1)
    run_starts = backend.as_index(is_run_start)
    entries = xp.cumulative_sum(run_starts, axis=1) - 1
    return LabelCounts(
        sum_by_entry(entries, labels * run_starts),
        backend.as_float64(sum_by_entry(entries, weights)),
    )
