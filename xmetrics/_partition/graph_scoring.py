"""Evaluation of graph scores, from an adjacency and the labels of its nodes."""

import math
from collections.abc import Sized
from typing import Any, NamedTuple

from .._backends import Array, Backend, ExecutionContext, resolve_context
from .._core import Query, Request, ResolvedOptions, apply_fallback, make_undefined_error
from .._inputs.adjacency import read_edges, unpack_adjacency
from .._inputs.conversion import LabelColumn, unwrap_containers
from .._inputs.features import PointBatch, read_groups
from .._inputs.label_lookup import mask_other_labels
from .._inputs.label_pairs import check_batching
from .._inputs.labelling_stacks import read_stacked_labellings
from .._inputs.sample_vectors import get_vector_length, read_ids, read_sample_vector
from .._inputs.sentinels import check_noise_label
from .._kernels.labels.edge_sums import NodeCodes
from .._primitives import combine_masks, concat_blocks, factorize, scatter_sum
from .._runtime.allocation import check_allocation
from .._runtime.torch_compile import break_graph
from .graph_cuts import ClusterValues, GraphCuts, compute_graph_cuts
from .multi_labelling import split_by_labelling
from .row_selection import check_noise, make_no_samples_error


class NodeLabels(NamedTuple):
    """One labelling, as arrays of shape (n_nodes,) on the accumulator backend."""

    ids: Array  # int64
    keep: Array | None  # bool: neither masked nor noise; None keeps all


@break_graph()
def score_graph(adjacency: Any, labels: Any, request: Request) -> dict[str, Any]:
    """Return the result of each query of `request`, by name, on the input backend."""
    options = request.options
    check_batching(options.groups is not None, options)
    check_noise(options)
    inputs = {"adjacency": adjacency, "labels": labels, **options.select(["mask", "groups"])}
    inputs = unwrap_containers(inputs)
    graph = unpack_adjacency(inputs.pop("adjacency"))
    labellings, masks, batch_shape = _split_stack(inputs["labels"], inputs.get("mask"), options)
    if options.axis is not None:
        inputs |= {f"labels[{i}]": labelling for i, labelling in enumerate(labellings)}
    context = resolve_context(graph.arrays | inputs)
    context.input_backend.check_values_readable(
        "A graph score", "Compute it outside the traced function."
    )
    backend = context.accumulator_backend
    with context.scope():
        n_nodes = _count_labels(labellings[0]) if graph.n_nodes is None else graph.n_nodes
        nodes = [
            _read_node_labels(labelling, mask, n_nodes, options.noise_label, context)
            for labelling, mask in zip(labellings, masks, strict=True)
        ]
        edges, groups = read_edges(graph, n_nodes, context), None
        if "groups" in inputs:
            groups, n_groups = _read_node_groups(inputs["groups"], options, nodes[0], context)
            codes, item = _encode_within_groups(nodes[0], groups, backend)
            batch_shape = (n_groups,)
        else:
            codes, item = _encode_stack(nodes, backend)
            if not codes:
                raise make_no_samples_error("mask" in inputs, options.noise_label)
        cuts = compute_graph_cuts(edges, codes, groups, item, math.prod(batch_shape), backend)
        return {
            name: context.convert_result(_evaluate_query(cuts, query, batch_shape))
            for name, query in request.queries.items()
        }


def _split_stack(
    labels: Any, mask: Any, options: ResolvedOptions
) -> tuple[list[Any], list[Any], tuple[int, ...]]:
    """Return the labels and the mask (or None) of each labelling, and the shape of the batch."""
    if options.axis is None:
        return [labels], [mask], ()
    labellings, shape, axes = read_stacked_labellings(labels, options.axis)
    masks = (
        [None] * len(labellings) if mask is None else split_by_labelling(mask, "mask", shape, axes)
    )
    return labellings, masks, tuple(length for i, length in enumerate(shape) if i not in axes)


def _count_labels(labels: Any) -> int:
    """Return the number of nodes that the unconverted `labels` describe; 0 if it has no length."""
    if hasattr(labels, "shape"):
        return max(labels.shape, default=0)
    return len(labels) if isinstance(labels, Sized) else 0


def _read_node_labels(
    labels: Any, mask: Any, n_nodes: int, noise_label: Any, context: ExecutionContext
) -> NodeLabels:
    """Convert and validate one labelling of `n_nodes` nodes, and apply `mask` and `noise_label`."""
    backend = context.accumulator_backend
    keep = None if mask is None else read_sample_vector({"mask": mask}, "mask", n_nodes, context)
    ids, categories = read_ids(labels, "labels", context, keep)
    shape = tuple(ids.shape)
    if not n_nodes or get_vector_length(ids) != n_nodes:
        is_stack = len(shape) > 1 and n_nodes in shape
        hint = f" For a stack of labellings, pass axis={shape.index(n_nodes)}." if is_stack else ""
        raise ValueError(
            f"adjacency has {n_nodes} nodes and labels has shape {shape}, but there must be one "
            f"label for each node, and at least one node.{hint}"
        )
    ids = backend.xp.reshape(ids, (-1,))
    if noise_label is None or (keep is not None and not backend.xp.any(keep)):
        return NodeLabels(ids, keep)
    # The ids of masked nodes need not index the categories.
    column = LabelColumn(ids if keep is None else backend.xp.where(keep, ids, 0), categories)
    check_noise_label(labels, column, keep, noise_label, backend)
    is_clustered = mask_other_labels(noise_label, column, "noise_label", backend)
    return NodeLabels(ids, combine_masks(keep, is_clustered))


def _read_node_groups(
    groups: Any, options: ResolvedOptions, nodes: NodeLabels, context: ExecutionContext
) -> tuple[Array, int]:
    """Return the int64 group id of each node, of shape (n_nodes,), and the group count."""
    points = PointBatch(None, nodes.ids, None, nodes.keep)  # type: ignore[arg-type]  # no features
    ids, n_groups = read_groups(groups, options.n_groups, points, context)
    check_allocation(
        8 * n_groups,
        f"groups has ids up to {n_groups - 1:,}, and a result for each id",
        "Number the groups from 0, or pass them as strings.",
    )
    return ids, n_groups


def _factorize_kept(ids: Array, keep: Array | None, backend: Backend) -> tuple[Array, Array]:
    """Return `factorize` of the `ids` in the boolean mask `keep`, with code -1 for the others."""
    if keep is None:
        return factorize(ids, backend)
    xp, kept_ids = backend.xp, ids[keep]
    if not kept_ids.shape[0]:
        return kept_ids, xp.full_like(ids, -1)
    distinct, codes = factorize(xp.where(keep, ids, kept_ids[0]), backend)
    return distinct, xp.where(keep, codes, -1)


def _encode_stack(stack: list[NodeLabels], backend: Backend) -> tuple[list[NodeCodes], Array]:
    """Return the labellings that keep a node, and the index in `stack` of each cluster."""
    labellings, items = [], []
    for i, nodes in enumerate(stack):
        distinct, codes = _factorize_kept(nodes.ids, nodes.keep, backend)
        items.append(backend.xp.full_like(distinct, i))
        if distinct.shape[0]:
            labellings.append(NodeCodes(codes, distinct.shape[0]))
    return labellings, concat_blocks(items, backend)


def _encode_within_groups(
    nodes: NodeLabels, groups: Array, backend: Backend
) -> tuple[list[NodeCodes], Array]:
    """Return one labelling with a cluster for each pair of group and label, and each one's group.

    The list is empty if no node is kept.
    """
    distinct, codes = _factorize_kept(nodes.ids, nodes.keep, backend)
    if not (label_count := distinct.shape[0]):
        return [], distinct
    pairs, codes = _factorize_kept(groups * label_count + codes, nodes.keep, backend)
    return [NodeCodes(codes, pairs.shape[0])], pairs // label_count


def _evaluate_query(cuts: GraphCuts, query: Query, batch_shape: tuple[int, ...]) -> Array:
    """Return the float64 values of `query`: of `batch_shape`, or one for each cluster.

    An item without nodes is NaN. An undefined value raises if `query.force_finite` is False.
    """
    xp, score = cuts.xp, query.score
    outcome = score.formula(cuts, **query.options)
    if type(outcome) is ClusterValues:
        if batch_shape:
            raise ValueError(
                "average=None gives a value for each cluster, and these cannot be stacked. Omit "
                "average, or axis and groups."
            )
        if not query.force_finite and xp.any(outcome.undefined):
            raise make_undefined_error(score, "here a cluster, or all the others, have no volume")
        fallback = score.fallback if query.finite_value is None else query.finite_value
        return xp.where(outcome.undefined, fallback, outcome.values)
    has_nodes = scatter_sum(cuts.item, None, cuts.n_items, cuts.backend) > 0
    if not query.force_finite and xp.any(outcome.undefined & has_nodes):
        raise make_undefined_error(
            score, f"that is so {'in some items' if batch_shape else 'here'}"
        )
    values = xp.where(has_nodes, apply_fallback(outcome, query, xp), math.nan)
    return xp.reshape(values, batch_shape)
