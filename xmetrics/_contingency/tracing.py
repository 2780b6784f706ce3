"""Predicates for `synchronized`: which calls of a `Contingency` torch.compile may trace."""

from collections.abc import Iterable
from typing import Any

from .._backends import TorchBackend
from .._core import select_shared_options
from .scoring import can_trace_counting, find_synchronising_query


def has_dense_torch_table(table: Any) -> bool:
    """Return whether the `Contingency` keeps its counts in torch tensors of a fixed shape."""
    accumulator = table._accumulator
    return (
        accumulator.dense_table is not None
        and isinstance(accumulator.context.input_backend, TorchBackend)
        and accumulator.context.input_backend.has_float64
    )


def can_trace_update(table: Any, labels_true: Any, labels_pred: Any, **options: Any) -> bool:
    """Return whether `table.update` with these arguments reads no array value."""
    update_options = table._options.merge(select_shared_options(options))
    if not can_trace_counting(labels_true, labels_pred, update_options):
        return False
    is_new = table._accumulator.dense_table is None and not table._accumulator.partial_tables
    return has_dense_torch_table(table) or is_new


def can_trace_scores(table: Any, names: Iterable[str] | None = None, **options: Any) -> bool:
    """Return whether `table.scores` with these arguments reads no array value."""
    return has_dense_torch_table(table) and not find_synchronising_query(
        table._make_request(names, options)
    )
