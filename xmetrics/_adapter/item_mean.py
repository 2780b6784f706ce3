"""The scores of single items, such as images, and their running mean."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self, override

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from .._backends import (
    HOST,
    HOST_CONTEXT,
    ExecutionContext,
    TorchBackend,
    get_torch_backend,
    get_torch_context,
)
from .._contingency.scoring import (
    can_trace_counting,
    count_for_scores,
    find_ambiguous_items,
    find_synchronising_query,
    plan_scoring,
    score_table,
)
from .._contingency.special_labels import separate_special_labels
from .._core import (
    INSTANCES,
    Accumulator,
    ArraySerializer,
    Request,
    select_shared_options,
    synchronized,
)
from .._kernels.labels.formula_evaluation import find_invalid_items, get_integer_count_statistics
from .._kernels.labels.planned_counting import sum_planned_scores
from .._runtime.torch_compile import break_graph, is_compiling


class Mean(Accumulator):
    """For each score, the sum over items (`total`) and their number (`n_items`).

    Both are tensors of shape (n_scores,), or Python numbers: 0 before the first item.
    """

    def __init__(self, total: Any = 0, n_items: Any = 0) -> None:
        self.total, self.n_items = total, n_items

    @property
    @override
    def _stored_context(self) -> ExecutionContext | None:
        return get_torch_context(self.total.device) if torch.is_tensor(self.total) else None

    @override
    def _list_arrays(self) -> list[torch.Tensor]:
        return [self.total, self.n_items]

    @synchronized(can_trace=True)
    def get_sums(self) -> tuple[Any, Any]:
        """Return `total` and `n_items`, ready for use on the current GPU stream."""
        return self.total, self.n_items

    @override
    def __add__(self, other: Mean) -> Self:
        sums = [a + b for a, b in zip(self.get_sums(), other.get_sums(), strict=True)]
        return type(self)(*sums)._record_stream()

    @synchronized(can_trace=True)
    def add(self, batch: Mean) -> None:
        """Add a `batch` that was computed on the current GPU stream.

        The addition is in place where possible, so that each replay of a CUDA graph adds its batch.
        """
        sums, addends = [self.total, self.n_items], [batch.total, batch.n_items]
        if _can_add_inplace(self.total, batch.total):
            torch._foreach_add_(sums, addends)  # one call, which a KeyboardInterrupt cannot split
        else:
            self.total, self.n_items = [
                _copy_to_buffer(a + b) for a, b in zip(sums, addends, strict=True)
            ]

    @synchronized(can_trace=True)
    def clear(self) -> Mean:
        """Return an empty mean. On a GPU it has these tensors, which a CUDA graph may hold."""
        total = self.total
        if (
            not _can_add_inplace(total, total)
            or get_torch_backend(total.device).can_validate_eagerly
        ):
            return Mean()
        return Mean(total.zero_(), self.n_items.zero_())._record_stream()

    @override
    def _move(self, context: ExecutionContext | None) -> Self:
        if isinstance(self.total, torch.Tensor):
            backend = (context or HOST_CONTEXT).input_backend
            with torch.inference_mode(False):
                total = self.total if backend.has_float64 else self.total.float()
                self.total, self.n_items = total.to(backend.device), self.n_items.to(backend.device)
        return self._record_stream()

    @override
    def _write_state(self, serialize_array: ArraySerializer) -> dict[str, Any]:
        return {"total": self.total, "n_items": self.n_items}

    __getstate__ = Accumulator.state_dict  # the keys are the attribute names

    def load_state_dict(self, state: Mapping[str, Any]) -> Self:
        """Set the sums of a new mean to copies of `state["total"]` and `state["n_items"]`."""
        self.total, self.n_items = map(_copy_to_buffer, (state["total"], state["n_items"]))
        return self._record_stream()


def _can_add_inplace(target: Any, addend: Any) -> bool:
    if not isinstance(target, torch.Tensor) or not isinstance(addend, torch.Tensor):
        return False
    is_writable = is_compiling() or not target.is_inference()
    return is_writable and target.shape == addend.shape and target.dtype == addend.dtype


def _copy_to_buffer(value: Any) -> Any:
    """Copy a tensor into one that any later call may add to in place. Numbers stay as they are."""
    if not isinstance(value, torch.Tensor):
        return value
    if is_compiling():
        return get_torch_backend(value.device).make_persistent_buffer(value)
    with torch.inference_mode(False):
        return value.clone()


def compute_item_mean(
    preds: Any, target: Any, arrays: dict[str, Any], request: Request, device: torch.device
) -> Mean:
    """Return the sums of the scores in `request` over the items of one batch.

    `arrays` are the options with a value for each sample. Host results are moved to `device`.
    """
    inputs = {"preds": preds, **({} if target is None else {"target": target}), **arrays}
    ragged_names = [name for name, value in inputs.items() if _is_ragged(value)]
    if not ragged_names:
        return _compute_batch_mean(
            {name: _stack_items(x) for name, x in inputs.items()}, request, device
        )
    n_items = len(inputs[ragged_names[0]])
    for name, value in inputs.items():
        if len(value) != n_items:
            raise ValueError(
                f"{ragged_names[0]} lists {n_items} items, but {name} has {len(value)}. "
                "Give one array for each item in both."
            )
    # Each item becomes a batch of one, so that axes are numbered as in a stacked batch.
    item_batches = [
        {name: _stack_items([x[i]]) for name, x in inputs.items()} for i in range(n_items)
    ]
    return sum([_compute_batch_mean(batch, request, device) for batch in item_batches], Mean())


def _is_ragged(value: Any) -> bool:
    """Return whether `value` is a list or tuple of arrays that differ in shape."""
    if not isinstance(value, list | tuple) or not value or np.isscalar(value[0]):
        return False
    shapes = [item.shape if isinstance(item, torch.Tensor) else np.shape(item) for item in value]
    return any(shape != shapes[0] for shape in shapes)


def _stack_items(value: Any) -> Any:
    """Return a list of tensors as one tensor with a leading item axis, and other values as is."""
    if isinstance(value, list | tuple) and value and isinstance(value[0], torch.Tensor):
        return value[0][None] if len(value) == 1 else torch.stack(list(value))
    return value


def _get_ndim(labels: Any) -> int:
    if labels is None:
        return 0
    return labels.ndim if hasattr(labels, "ndim") else np.ndim(labels)


def _can_trace_batch(inputs: dict[str, Any], request: Request, device: torch.device) -> bool:
    options = request.options.merge(select_shared_options(inputs))
    can_trace = can_trace_counting(inputs.get("target"), inputs["preds"], options)
    return can_trace and not find_synchronising_query(request)


@break_graph(unless=_can_trace_batch)
def _compute_batch_mean(inputs: dict[str, Any], request: Request, device: torch.device) -> Mean:
    """Return the sums over the items of `inputs`: "preds", "target" and per-sample options."""
    preds, target = inputs.pop("preds"), inputs.pop("target", None)
    options = request.options.replace(**inputs) if inputs else request.options
    if options.axis is None and options.groups is None:
        ndim = max(
            _get_ndim(preds) - (options.cluster_axis is not None),
            _get_ndim(target) - (options.class_axis is not None),
        )
        options = options.replace(axis=tuple(range(1, ndim))) if ndim > 1 else options
    if isinstance(preds, torch.Tensor) and (batch := plan_scoring(target, preds, request, options)):
        plan, arrays, _ = batch
        if plan.batch_shape and (sums := sum_planned_scores(plan, arrays, request, plan.backend)):
            return Mean(*sums)
    table, options, context, dropped = count_for_scores(
        target, preds, options, request.required_statistics
    )
    if not table.batch_shape:
        raise ValueError(
            f"preds of shape {tuple(np.shape(preds))} has no axis of items to average over. "
            "Pass labels of shape (items, samples), or groups=, or use PooledScore."
        )
    with context.scope():
        scores = score_table(table, request, options, context, dropped=dropped)
        rows = [convert_to_tensor(x, device).reshape(1, -1) for x in scores.values()]
        values = rows[0] if len(rows) == 1 else torch.cat(rows)
        # An item without samples is skipped, but one with invalid samples makes the mean NaN.
        if table.error_counts is None and not request.required_statistics & INSTANCES:
            return _sum_numbers(values, context)
        is_counted = ~values.isnan()  # shape (n_scores, n_items)
        required = [query.score.required_statistics for query in request.queries.values()]
        if table.error_counts is not None:
            flags = find_invalid_items(table.error_counts, table.backend.xp)
            is_invalid, is_fractional = (_convert_flags(x, context, device) for x in flags)
            is_counted = is_counted | is_invalid
            if options.sample_weight is not None:
                has_noise = separate_special_labels(table, options).noise is not None
                integer_statistics = get_integer_count_statistics(has_noise)
                is_counted = is_counted | torch.stack(
                    [is_fractional if x & integer_statistics else is_invalid for x in required]
                )
        # On a GPU, a predicted background makes instance scores NaN instead of raising.
        if (
            request.required_statistics & INSTANCES
            and not context.input_backend.can_validate_eagerly
            and (ambiguous := find_ambiguous_items(table, request, options)) is not None
        ):
            is_ambiguous = _convert_flags(ambiguous, context, is_counted.device)
            is_counted = torch.stack(
                [
                    is_counted[i] | is_ambiguous if x & INSTANCES else is_counted[i]
                    for i, x in enumerate(required)
                ]
            )
    return Mean(torch.where(is_counted, values, 0.0).sum(1), is_counted.sum(1))


def _sum_numbers(values: torch.Tensor, context: ExecutionContext) -> Mean:
    """Return the sums of the entries of `values`, of shape (n_scores, n_items), other than NaN."""
    if not (isinstance(context.input_backend, TorchBackend) and context.kernel_backend is HOST):
        return Mean(values.nansum(1), (~values.isnan()).sum(1))
    array = values.numpy()  # on so few values NumPy takes half the time
    is_number = array == array
    return Mean(*map(torch.from_numpy, (array.sum(1, where=is_number), is_number.sum(1))))


def _convert_flags(flags: Any, context: ExecutionContext, device: torch.device) -> torch.Tensor:
    """Return boolean `flags` of the accumulator backend as a tensor."""
    return convert_to_tensor(context.convert_result(flags), device)


def convert_to_tensor(value: Any, device: torch.device) -> torch.Tensor:
    """Return `value` as a tensor. A float or a NumPy array is moved to `device`."""
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, float | np.ndarray):
        return get_torch_backend(device).convert_result(value)
    return from_dlpack(value)
