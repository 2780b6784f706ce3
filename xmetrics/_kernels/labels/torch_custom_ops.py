"""The label kernels as `torch.library` operators, for use under torch.compile.

Compiled code calls an operator instead of tracing the portable body. The operator dispatches again,
for the eager backend. The public functions are the implementations that dispatch selects.
"""

from typing import Any

import torch
from torch import Tensor

from ..._backends import Backend, get_torch_backend, get_torch_context
from ..._runtime.dispatch import KERNELS
from ..._structures import (
    ERROR_KIND_COUNT,
    STATISTIC_NAMES,
    DenseTable,
    LabelBatch,
    Table,
    TableBounds,
    add_table_inplace,
)


def _wrap_table(
    counts: Tensor, error_counts: Tensor | None, first_class: int, first_cluster: int
) -> DenseTable:
    """Return a table that shares memory with `counts`, of shape (n_items, n_rows, n_columns)."""
    context, (n_items, n_rows, n_columns) = get_torch_context(counts.device), counts.shape
    bounds = TableBounds(n_items, first_class, n_rows, first_cluster, n_columns)
    return DenseTable(
        context.accumulator_backend,
        bounds,
        context.view(counts),
        None if error_counts is None else context.view(error_counts),
    )


@torch.library.custom_op(
    "xmetrics::accumulate_cooccurrences", mutates_args=("counts", "error_counts")
)
def _accumulate_op(
    counts: Tensor, error_counts: Tensor, first_class: int, first_cluster: int,
    true: Tensor, pred: Tensor, mask: Tensor | None, weights: Tensor | None, groups: Tensor | None,
    ignore: list[int], rows_per_item: int, background: int, noise: int,
) -> None:  # fmt: skip
    """Add the `LabelBatch` with these fields to `counts` and `error_counts`, in place."""
    table = _wrap_table(counts, error_counts, first_class, first_cluster)
    samples = LabelBatch(
        true, pred, mask, weights, groups, tuple(ignore) or None, rows_per_item, background, noise
    )
    samples = samples.map(get_torch_backend(counts.device).view)
    if KERNELS["accumulate_cooccurrences"].dispatch(samples, table, table.backend) is not None:
        # The host kernel rejects a batch with invalid samples. Compiled code cannot raise, so
        # it adds the valid samples and records the others in the error counters.
        add_table_inplace(
            KERNELS["count_cooccurrences"].dispatch(samples, table.bounds, table.backend), table
        )


@torch.library.custom_op("xmetrics::compute_statistics", mutates_args=())
def _statistics_op(counts: Tensor, required_statistics: int) -> Tensor:
    """Return the statistics of dense `counts`: float64 of shape (len(STATISTIC_NAMES), n_items)."""
    table = _wrap_table(counts, None, first_class=0, first_cluster=0)
    statistics = KERNELS["compute_statistics"].dispatch(table, required_statistics, table.backend)
    return get_torch_backend(counts.device).convert_result(statistics).contiguous()


@_statistics_op.register_fake
def _infer_statistics_shape(counts: Tensor, required_statistics: int) -> Tensor:
    return counts.new_empty((len(STATISTIC_NAMES), counts.shape[0]), dtype=torch.float64)


def accumulate_cooccurrences(samples: LabelBatch, table: DenseTable, backend: Backend) -> None:
    if samples.weights is not None and samples.weights.dtype == torch.float16:
        samples.weights = samples.weights.float()  # host kernels do not support float16
    _accumulate_op(
        table.counts, table.error_counts, table.bounds.first_class, table.bounds.first_cluster,
        *samples.arrays, list(samples.ignore or ()), samples.rows_per_item, samples.background,
        samples.noise,
    )  # fmt: skip


def count_cooccurrences(samples: LabelBatch, bounds: TableBounds, backend: Backend) -> DenseTable:
    counts = backend.zeros(bounds.shape, torch.int64 if samples.weights is None else torch.float64)
    table = DenseTable(
        backend, bounds, counts, backend.zeros((bounds.n_items, ERROR_KIND_COUNT), torch.int64)
    )
    accumulate_cooccurrences(samples, table, backend)
    return table


def compute_statistics(table: Table, required_statistics: int, backend: Backend) -> Any:
    if not isinstance(table, DenseTable) or table.noise is not None or table.background is not None:
        return NotImplemented
    return _statistics_op(table.counts, required_statistics)
