"""Information scores of probabilities, with gradients."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ._backends import ExecutionContext, TorchBackend, get_context, resolve_context
from ._contingency.error_counts import check_error_counts, sum_error_counts
from ._contingency.scoring import can_trace_counting, raise_no_samples, score_table
from ._core import (
    SCORES,
    Request,
    ResolvedOptions,
    SoftOptions,
    make_request,
    select_shared_options,
)
from ._inputs.label_pairs import collect_label_inputs, read_label_pair
from ._kernels.labels.soft_histogram import build_soft_table
from ._runtime.torch_compile import break_graph
from ._structures import INVALID_PRED, INVALID_TRUE, Table


def _infer_encoding_options(true: Any, probabilities: Any) -> dict[str, int]:
    """Return `cluster_axis=-1`, and `class_axis=-1` if `true` holds probabilities too."""
    true_ndim, pred_ndim = [
        x.ndim if hasattr(x, "ndim") else np.ndim(x) for x in (true, probabilities)
    ]
    is_true_soft = true is not None and true_ndim >= pred_ndim
    return {"cluster_axis": -1, "class_axis": -1} if is_true_soft else {"cluster_axis": -1}


def _can_trace(true: Any, probabilities: Any, names: Any = None, **options: Any) -> bool:
    """Return whether torch.compile can trace `evaluate_soft` with these arguments."""
    encodings = (
        _infer_encoding_options(true, probabilities) if hasattr(probabilities, "ndim") else {}
    )
    return options.get("force_finite") in (None, True) and can_trace_counting(
        true, probabilities, select_shared_options(options | encodings)
    )


@break_graph(unless=_can_trace)
def evaluate_soft(
    true: Any, probabilities: Any, names: Iterable[str] = ("mutual_info_score",), **options: Any
) -> dict[str, Any]:
    """Information scores of soft assignments, differentiable in torch and JAX.

    Each sample adds the outer product of its true and predicted probabilities to the table, so
    one-hot rows give the hard scores. Rows that are not distributions raise ValueError, or give NaN
    where raising would synchronise with a GPU or values are traced.

    Parameters
    ----------
    true : array-like or None
        A label for each sample; or, with as many axes as `probabilities`, a row of probabilities
        too. It may be None for the entropy and the perplexity of the clusters.
    probabilities : array of shape (..., n_clusters)
        Rows that sum to 1.
    names : list of str
        Among "mi", "nmi", "homogeneity", "completeness", "v_measure", "EnS", "vi", "vi_split",
        "vi_merge", "NVI", "cluster_entropy" and "perplexity".
    **options
        `axis`, `mask`, `sample_weight`, `groups`, `n_groups`, `ignore_label`, `n_classes`,
        `force_finite`, `finite_value`, and the scores' own. Axes do not count the last. With
        labels, `jax.grad` and `jax.jit` need `n_classes`. For batches use `axis`, not
        `torch.func.vmap`.

    Examples
    --------
    >>> soft = xm.evaluate_soft([0, 1], [[0.9, 0.1], [0.1, 0.9]], ["mi", "perplexity"])
    >>> round(soft["mi"], 3), round(soft["perplexity"], 3)
    (0.368, 2.0)
    """
    request = make_request(names, "label", options, SoftOptions)
    for name, query in request.queries.items():
        if not query.score.has_soft_form:
            soft_names = sorted(score.name for score in SCORES.values() if score.has_soft_form)
            raise ValueError(
                f"{name!r} has no soft form. Choose from {', '.join(soft_names)}; or score the "
                "argmax, with evaluate and cluster_axis."
            )
    inputs = collect_label_inputs(true, probabilities, request.options)
    context = resolve_context(inputs)
    resolved = request.options.replace(
        **_infer_encoding_options(inputs["labels_true"], inputs["labels_pred"])
    )
    if resolved.class_axis is not None and resolved.ignore_label is not None:
        raise ValueError("ignore_label names a label, but true holds probabilities. Use mask=.")
    if not context.input_backend.has_float64:
        raise ValueError(f"probabilities is {context}, which lacks float64. Move it to the CPU.")
    if resolved.class_axis is not None or not _can_sum_in_numpy(inputs, context):
        context = get_context(context.input_backend.with_gradients())
    with context.scope():
        pair = read_label_pair(inputs, resolved, context)
        table = build_soft_table(pair.samples, pair.declared_bounds, context.kernel_backend)
        batch_shape = pair.batch_shape
        table.batch_shape = (table.bounds.n_items,) if batch_shape is None else batch_shape
        table.categories = None, pair.categories[1], None
        if context.input_backend.can_validate_eagerly:
            _check_samples(table, pair.options)
        return _score_soft_table(table, request, context)


def _can_sum_in_numpy(inputs: dict[str, Any], context: ExecutionContext) -> bool:
    """Return whether NumPy can view the `inputs`, and no derivative of them is being recorded."""
    backend = context.input_backend
    if not isinstance(backend, TorchBackend) or not backend.is_numpy_viewable:
        return backend.is_numpy_viewable
    if getattr(inputs["labels_pred"], "dtype", None) is backend.xp.bfloat16:
        return False
    return backend.uses_only_reverse_mode() and not (
        backend.xp.is_grad_enabled()
        and any(getattr(value, "requires_grad", False) for value in inputs.values())
    )


def _check_samples(table: Table, options: ResolvedOptions) -> None:
    """Raise if `table` recorded invalid samples, or is unbatched and empty."""
    if table.error_counts is not None:
        totals = sum_error_counts(table)
        invalid_true_count = 0 if options.class_axis is None else totals[INVALID_TRUE]
        for argument, count in (
            ("probabilities", totals[INVALID_PRED]),
            ("true", invalid_true_count),
        ):
            if count:
                raise ValueError(
                    f"{argument} has {count} row(s) that are negative, NaN or do not sum to 1. "
                    "For logits, pass their softmax over the last axis."
                )
        check_error_counts(table, options)
    if not table.batch_shape and not table.backend.xp.any(table.counts > 0):
        raise_no_samples(table, options)


def _score_soft_table(table: Table, request: Request, context: ExecutionContext) -> dict[str, Any]:
    """Return the scores of `table` with gradients. Undefined ones raise if force_finite=False."""
    values = score_table(table, request, request.options, context)
    if all(query.force_finite for query in request.queries.values()):
        return values
    # That call checked the values on the host, which detached them. Recompute without the check.
    unchecked = {name: replace(query, force_finite=True) for name, query in request.queries.items()}
    return score_table(table, replace(request, queries=unchecked), request.options, context)
