"""Sums of edge weights within, out of and into each cluster of a graph: the portable body."""

from typing import NamedTuple

from ..._backends import Array, Backend
from ..._primitives import get_block_size, make_slices, take_rows
from ..._runtime.dispatch import kernel
from ..._structures import INVALID_WEIGHT, Edges, LabelBatch, TableBounds
from .histogram import count_cooccurrences


class NodeCodes(NamedTuple):
    """A labelling of the nodes of a graph."""

    codes: Array  # (n_nodes,) int64 in [0, n_clusters); -1 drops the node and its edges
    n_clusters: int  # at least 1


class EdgeSums(NamedTuple):
    """The result of `sum_edge_weights`. The sums are valid only if both error flags are False."""

    # For each labelling, float64 of shape (n_clusters, 3): the weight of the edges within each
    # cluster, from it to the others, and from the others to it.
    sums: list[Array]
    has_invalid_node: bool  # a node index is outside [0, n_nodes)
    has_invalid_weight: bool  # the weight of a kept edge is negative, infinite or NaN


@kernel("numba", seconds=lambda edges, labellings, *_: 3e-8 * edges.n_edges * len(labellings))
def sum_edge_weights(
    edges: Edges, labellings: list[NodeCodes], groups: Array | None, backend: Backend
) -> EdgeSums:
    """Return the edge weights by cluster for all `labellings`, from one pass over `edges`.

    With `groups`, int64 of shape (n_nodes,), an edge between two groups is dropped.
    `edges.is_transposed` is not applied.
    """
    xp = backend.xp
    sums = [backend.zeros((labelling.n_clusters, 3), xp.float64) for labelling in labellings]
    invalid_node_count, invalid_weight_count = (
        backend.zeros((), xp.int64),
        backend.zeros((), xp.int64),
    )
    # Each block makes new tables, so it must have at least as many edges as they have rows.
    block_size = max(get_block_size(backend), *[labelling.n_clusters for labelling in labellings])
    for block in make_slices(edges.n_edges, block_size):
        sources, targets, weights = edges.read_block(block, backend)
        keep = (xp.minimum(sources, targets) >= 0) & (xp.maximum(sources, targets) < edges.n_nodes)
        if not (backend.can_validate_eagerly and xp.all(keep)):
            invalid_node_count = invalid_node_count + xp.count_nonzero(~keep)
            sources, targets = xp.where(keep, sources, 0), xp.where(keep, targets, 0)
        if groups is not None:
            keep &= take_rows(groups, sources, backend) == take_rows(groups, targets, backend)
        for i, labelling in enumerate(labellings):
            block_sums, error_count = _sum_block(
                sources, targets, weights, keep, labelling, backend
            )
            sums[i] = sums[i] + block_sums
            invalid_weight_count = invalid_weight_count + error_count
    error_counts = backend.to_numpy(xp.stack([invalid_node_count, invalid_weight_count]))
    return EdgeSums(sums, bool(error_counts[0]), bool(error_counts[1]))


def _sum_block(
    sources: Array,
    targets: Array,
    weights: Array | None,
    keep: Array,
    labelling: NodeCodes,
    backend: Backend,
) -> tuple[Array, Array]:
    """Return the sums, of shape (n_clusters, 3), of a block of edges, and its invalid weight count.

    The four arrays have one entry per edge. The scores read only the diagonal and the margins of
    the table of clusters by clusters, so each end's cluster is counted against "the edge is cut".
    """
    xp = backend.xp
    source_codes, target_codes = (
        take_rows(labelling.codes, x, backend) for x in (sources, targets)
    )
    keep = keep & (xp.minimum(source_codes, target_codes) >= 0)
    is_cut = source_codes != target_codes
    bounds = TableBounds(1, 0, labelling.n_clusters, 0, 2, is_measured=True)
    by_source, by_target = (
        count_cooccurrences(
            LabelBatch(codes, is_cut, keep, weights).map(lambda x: x[None, None, :]),
            bounds,
            backend,
        )
        for codes in (source_codes, target_codes)
    )
    sums = xp.concat([by_source.counts[0, :, :], by_target.counts[0, :, 1:]], axis=1)
    error_counts = by_source.error_counts
    return backend.as_float64(sums), 0 if error_counts is None else error_counts[0, INVALID_WEIGHT]
