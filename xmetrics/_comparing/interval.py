"""Confidence intervals of label scores, from half-samples of the table."""

from typing import Any

import numpy as np

from .._backends import HOST, Array, ExecutionContext, resolve_context
from .._contingency.half_samples import Interval, compute_table_interval
from .._contingency.scoring import count_labels
from .._core import LabelOptions, ResolvedOptions, make_request
from .._inputs.broadcasting import squeeze_shape
from .._inputs.conversion import LabelColumn, unwrap_containers
from .._inputs.label_encoding import decode_labels
from .._inputs.sample_vectors import LabelCodes, read_codes, read_mask_and_weights
from .._inputs.sentinels import check_sentinels
from .._runtime.torch_compile import break_graph
from .._structures import GROUP_AXIS, Table


@break_graph()
def interval(
    labels_true: Any,
    labels_pred: Any,
    name: str,
    *,
    level: float = 0.95,
    baseline: Any = None,
    random_state: Any = 0,
    **options: Any,
) -> Interval:
    """A label score with a confidence interval for its mean over fresh samples of the same size.

    The samples must be independent. The pixels of an image are not, and give an interval that is
    far too narrow. The clustering is taken as fixed: the interval does not cover a new fit.

    The interval is the score plus and minus a multiple of its standard deviation over 200 random
    half-samples. They are drawn from the table, so more samples add only the time to count them.

    Parameters
    ----------
    labels_true, labels_pred : array-like
        The class and the cluster of each sample.
    name : str
        A label score that gives one number, such as "ari" or "nmi". Not an instance score.
    level : float
        The probability with which the interval is to cover the mean.
    baseline : array-like, optional
        The labels of another clustering of the same samples. The result is then for the score of
        `labels_pred` minus that of `baseline`, both computed on the same half-samples.
    random_state : int or NumPy generator, optional
        Seeds the half-samples.
    **options
        Options of the score's function, except `axis` and `groups`. Weights must be
        integers, and count as that many independent samples.

    Returns
    -------
    value, low, high : float or array
        A named tuple. The ends lie within the range of the score, or of the difference.

    Examples
    --------
    >>> true, pred = [0] * 500 + [1] * 500, [0] * 400 + [1] * 600
    >>> [round(x, 2) for x in xm.interval(true, pred, "accuracy")]
    [0.9, 0.88, 0.92]
    """
    request = make_request([name], "label", options, LabelOptions)
    if request.options.select(("axis", "groups", "n_groups")):
        raise ValueError(
            "An interval is for one set of samples, but axis and groups make batches. Leave them "
            "out, or call interval for each item."
        )
    if baseline is None:
        table, resolved, context = count_labels(labels_true, labels_pred, request.options)
        with context.scope():
            return compute_table_interval(table, request, resolved, context, level, random_state)
    if request.options.contingency is not None:
        raise ValueError("baseline must be paired with samples. Pass labels, not contingency.")
    inputs = unwrap_containers(
        {"labels_true": labels_true, "labels_pred": labels_pred, "baseline": baseline}
    )
    context = resolve_context(inputs | request.options.to_dict())
    with context.scope():
        clusters = _read_baseline(inputs, request.options, context)
        labels = decode_labels(clusters.ids, clusters.categories, context.accumulator_backend)
    # With the baseline's clusters as groups, the table has a cell for each triple of labels.
    table, resolved, _ = count_labels(
        labels_true, labels_pred, request.options.replace(groups=clusters.codes)
    )
    table.batch_shape, table.categories = (), (labels, *table.categories[1:])
    with context.scope():
        _check_wrapped_noise(inputs["baseline"], clusters, table, request.options, context)
        return compute_table_interval(table, request, resolved, context, level, random_state)


def _check_wrapped_noise(
    baseline: Any,
    clusters: LabelCodes,
    table: Table,
    options: ResolvedOptions,
    context: ExecutionContext,
) -> None:
    """Raise if a counted sample of `baseline` holds the wrapped value of `noise_label`.

    `clusters` is `baseline` factorized, and its codes are the groups of `table`.
    """
    backend = context.accumulator_backend

    def find_counted_clusters() -> Array:
        # Only the table reflects every way to drop a sample, `ignore_label` included.
        counted_codes = table.to_sparse().to(HOST).get_ids(GROUP_AXIS)
        return backend.from_numpy(np.isin(np.arange(clusters.ids.shape[0]), counted_codes))

    column = LabelColumn(clusters.ids, clusters.categories)
    check_sentinels(
        baseline, column, options, ["noise_label"], "baseline", backend, find_counted_clusters
    )


def _read_baseline(
    inputs: dict[str, Any], options: ResolvedOptions, context: ExecutionContext
) -> LabelCodes:
    """Return `inputs["baseline"]`, factorized. It must have the sample shape of labels_pred."""
    pred = inputs["labels_pred"]
    shape = list(pred.shape if hasattr(pred, "shape") else np.shape(pred))
    if options.cluster_axis is not None and -len(shape) <= options.cluster_axis < len(shape):
        del shape[options.cluster_axis]
    keep = (
        read_mask_and_weights(options.to_dict(), shape[0], context)[0] if len(shape) == 1 else None
    )
    clusters = read_codes(inputs["baseline"], "baseline", context, keep)
    if squeeze_shape(tuple(clusters.codes.shape)) != squeeze_shape(tuple(shape)):
        raise ValueError(
            f"baseline has shape {tuple(clusters.codes.shape)}, but the samples of labels_pred "
            f"{tuple(shape)}. Give one label per sample."
        )
    return clusters
