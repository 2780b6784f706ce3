"""Top-k accuracy of logits under a mapping from clusters to classes."""

import math
from dataclasses import replace
from itertools import cycle, islice
from typing import Any, TypedDict

import numpy as np

from .._backends import Array, Backend, ExecutionContext, resolve_context
from .._core import NoSamplesError, ResolvedOptions
from .._inputs.label_encoding import get_type_name
from .._inputs.label_lookup import find_label_id
from .._inputs.label_pairs import (
    SINGLE_CLASS_RANGE,
    LabelPair,
    collect_label_inputs,
    read_label_pair,
)
from .._kernels.labels.formula_evaluation import find_invalid_items
from .._kernels.labels.histogram import compute_keep_mask
from .._kernels.labels.label_decoding import INVALID_ID, decode_batch
from .._kernels.labels.logit_ranks import compute_best_ranks
from .._kernels.labels.table_builder import build_table
from .._primitives import IdRange, combine_masks, get_block_size
from .._structures import CLASS_AXIS, LabelBatch, Table
from .error_counts import check_error_counts

# The options of a table that also determine how top-k accuracy reads its samples.
INHERITED_OPTIONS = (
    "ignore_label",
    "class_axis",
    "cluster_axis",
    "background_label",
    "noise_label",
    "noise",
)
_OUTCOME_BOUNDS = 1, SINGLE_CLASS_RANGE, IdRange(0, 1)  # a table of the misses and the hits


class TopKOptions(TypedDict, total=False):
    """Options of `Matching.compute_top_k_accuracy`."""

    cluster_axis: int | None
    class_axis: int | None
    ignore_label: Any
    mask: Any
    sample_weight: Any


def compute_top_k_accuracy(
    labels_true: Any,
    logits: Any,
    k: int,
    mapping: dict[Any, Any],
    classes: list[Any],
    options: ResolvedOptions,
) -> Any:
    """Return the fraction of samples with a cluster of their class among the `k` greatest logits.

    `classes` lists the labels of all classes in sorted order, and `mapping` takes cluster indices
    to some of them. The result is on the backend of the inputs.
    """
    if labels_true is None:
        raise TypeError("labels_true is None. Pass the class of each sample.")
    inputs = collect_label_inputs(labels_true, logits, options)
    context = resolve_context(inputs)
    with context.scope():
        pair = read_label_pair(inputs, options, context)
        n_clusters = pair.samples.pred.shape[-1]
        if k > n_clusters:
            raise ValueError(
                f"k={k}, but logits has {n_clusters} entries along cluster_axis="
                f"{options.cluster_axis}. Pass a smaller k, or the axis of the clusters."
            )
        clusters_by_class = _list_clusters_by_class(mapping, classes, n_clusters, pair.options)
        table = _count_outcomes(pair, k, clusters_by_class, classes, context.kernel_backend)
        return _compute_hit_rate(table, pair.options, context)


def _list_clusters_by_class(
    mapping: dict[Any, Any], classes: list[Any], n_clusters: int, options: ResolvedOptions
) -> dict[Any, list[int]]:
    """Return the clusters of each class that has any, after pairing the unmatched ones in order."""
    clusters_by_class: dict[Any, list[int]] = {}
    for cluster, label in mapping.items():
        if not isinstance(cluster, int) or not 0 <= cluster < n_clusters:
            raise ValueError(
                f"The matching has the cluster {cluster!r}, which is not an index into the "
                f"{n_clusters} entries of logits along cluster_axis={options.cluster_axis}. "
                "Update the table with these logits, or with their argmax."
            )
        clusters_by_class.setdefault(label, []).append(cluster)
    free_classes = [label for label in classes if label not in clusters_by_class]
    free_clusters = (i for i in range(n_clusters) if i not in mapping and i != options.noise_label)
    pairs = zip(free_classes, free_clusters, strict=False)
    return clusters_by_class | {label: [cluster] for label, cluster in pairs}


def _index_by_id(
    clusters_by_class: dict[Any, list[int]], categories: list[Any] | None, backend: Backend
) -> dict[int, list[int]]:
    """Return the clusters by class id: an index into `categories`, or if that is None the label."""
    if categories is not None:
        return {i: clusters_by_class[x] for i, x in enumerate(categories) if x in clusters_by_class}
    limit = 1 << (backend.index_bits - 1)
    return {
        int(label): clusters
        for label, clusters in clusters_by_class.items()
        if label % 1 == 0 and -limit <= label < limit
    }


def _build_lookup(clusters_by_id: dict[int, list[int]], backend: Backend) -> tuple[Array, Array]:
    """Return the sorted class ids, of shape (n,), and their clusters, of shape (n, width).

    `width` is the greatest number of clusters of a class. Shorter rows repeat their clusters.
    """
    ids, width = sorted(clusters_by_id), max(map(len, clusters_by_id.values()))
    rows = [list(islice(cycle(clusters_by_id[i]), width)) for i in ids]
    dtype = np.int64 if backend.has_int64 else np.int32
    return backend.from_numpy(np.array(ids, dtype)), backend.from_numpy(np.array(rows, dtype))


def _find_rows(sorted_ids: Array, ids: Array, backend: Backend) -> Array:
    """Return the index of each of the `ids` in `sorted_ids`; any valid index where it is absent."""
    xp, last_row = backend.xp, sorted_ids.shape[0] - 1
    if backend.has_int64:
        rows = xp.searchsorted(sorted_ids, ids)
        return xp.where(rows > last_row, last_row, rows)
    rows = xp.zeros_like(ids)  # searchsorted may return int64, so bisect
    for bit in reversed(range(last_row.bit_length())):
        probes = xp.where(rows + (1 << bit) > last_row, last_row, rows + (1 << bit))
        rows = xp.where(xp.take(sorted_ids, probes) <= ids, probes, rows)
    return rows


def _check_class_type(categories: list[Any] | None, classes: list[Any]) -> None:
    """Raise if labels with these `categories` (None: integers) cannot equal any of `classes`."""
    actual = {"int"} if categories is None else set(map(get_type_name, categories))
    if actual and get_type_name(classes[0]) not in actual:
        raise TypeError(
            f"labels_true holds labels of type {' and '.join(sorted(actual))}, but the classes of "
            f"the matching are labels such as {classes[0]!r}. Pass labels of that type."
        )


def _count_outcomes(
    pair: LabelPair,
    k: int,
    clusters_by_class: dict[Any, list[int]],
    classes: list[Any],
    backend: Backend,
) -> Table | None:
    """Return a dense table (1, 1, 2) of the misses and the hits, or None if `pair` is empty."""
    if not pair.samples.size:
        return None
    xp, options, categories = backend.xp, pair.options, pair.categories[CLASS_AXIS]
    _check_class_type(categories, classes)
    clusters_by_id = _index_by_id(clusters_by_class, categories, backend)
    if not clusters_by_id:  # every sample is a miss, but the lookup needs a row
        clusters_by_id, k = {0: [0]}, 0
    class_ids, class_clusters = _build_lookup(clusters_by_id, backend)
    background = None
    if options.background_label is not None:
        background = find_label_id(options.background_label, categories, "background_label")
    total = None
    for block in pair.samples.split_blocks(4 * get_block_size(backend)):
        decoded = decode_batch(block, backend)
        true, pred = backend.as_index(decoded.true), backend.as_index(decoded.pred)
        flat_true = xp.reshape(true, (-1,))
        row = _find_rows(class_ids, flat_true, backend)
        clusters = xp.reshape(xp.take(class_clusters, row, axis=0), (*true.shape, -1))
        is_hit = xp.reshape(xp.take(class_ids, row) == flat_true, true.shape)
        is_hit = is_hit & (compute_best_ranks(block.pred, clusters, backend) < k)

        keep = compute_keep_mask(decoded, backend)
        if background is not None:
            keep = combine_masks(keep, true != background)
        if options.noise_label is not None:
            is_clustered = pred != block.noise
            is_hit = is_hit & is_clustered
            keep = combine_masks(keep, is_clustered) if options.noise == "drop" else keep
        # Invalid masks and logits stay outside the table, so that counting records them.
        outcomes = LabelBatch(
            xp.where(true == INVALID_ID, true, 0) if block.true.ndim == 4 else xp.zeros_like(true),
            xp.where(pred == INVALID_ID, pred, backend.as_index(is_hit)),
            keep,
            block.weights,
            rows_per_item=true.shape[0] * true.shape[1],
        )
        total = _add_tables(total, build_table(outcomes, _OUTCOME_BOUNDS, backend))
    return total


def _add_tables(total: Table | None, table: Table) -> Table:
    """Return the sum of two dense tables with equal bounds, in float64."""
    counts, error_counts = table.backend.as_float64(table.counts), table.error_counts
    if total is not None:
        counts = counts + total.counts
        if total.error_counts is not None:
            error_counts = total.error_counts + (0 if error_counts is None else error_counts)
    return replace(table, counts=counts, error_counts=error_counts)


def _compute_hit_rate(
    table: Table | None, options: ResolvedOptions, context: ExecutionContext
) -> Any:
    """Return the fraction of hits in the result of `_count_outcomes`, on the input backend.

    Invalid or no samples raise, or give NaN where raising would synchronise.
    """
    if table is not None and table.backend.can_validate_eagerly:
        check_error_counts(table, options)
    if table is None or (
        table.backend.can_validate_eagerly and not table.backend.xp.any(table.counts > 0)
    ):
        raise NoSamplesError(
            "There are no samples to score: labels_true is empty, or mask, ignore_label, "
            "background_label, noise or zero weights dropped them all."
        )
    xp = table.backend.xp
    total = xp.sum(table.counts)
    is_valid = total > 0
    if table.error_counts is not None:
        is_valid = is_valid & ~find_invalid_items(table.error_counts, xp)[0][0]
    return context.convert_result(table.counts[0, 0, 1] / xp.where(is_valid, total, math.nan))
