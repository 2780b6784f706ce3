"""Confidence intervals of label scores, from random half-samples of a table."""

import math
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, HOST_CONTEXT, Array, ExecutionContext
from .._core import INSTANCES, Request, ResolvedOptions, check_scalar
from .._kernels.labels.half_sampling import draw_half_samples, get_replicates_per_batch
from .._primitives import IdRange, make_slices
from .._structures import (
    FRACTIONAL,
    GROUP_AXIS,
    DenseTable,
    SparseTable,
    Table,
    TableBounds,
    should_use_dense_table,
    sum_cells,
)
from .error_counts import check_error_counts
from .scoring import score_table

HALF_SAMPLE_COUNT = 200  # estimates their standard deviation to within 5%
PERTURBED_CELL_COUNT = 64  # per table; see `_add_perturbed_cells`


class Interval(NamedTuple):
    """A score, or a difference of two, with the ends of its confidence interval."""

    value: Any
    low: Any
    high: Any


def compute_table_interval(
    table: Table,
    request: Request,
    options: ResolvedOptions,
    context: ExecutionContext,
    level: float,
    random_state: Any,
) -> Interval:
    """Return the single score of `request` on an unbatched `table`, with its interval at `level`.

    If the table has group categories, they are the clusters of a baseline, and the result is for
    the score minus that of the baseline.
    """
    check_scalar(request)
    if request.required_statistics & INSTANCES:
        raise ValueError(
            f"{next(iter(request.queries))!r} has no interval: it jumps where an object changes "
            "its match, so half-samples underestimate its variance. Score each image with "
            "axis= or groups=, and take an interval over the images."
        )
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    context.input_backend.check_values_readable(
        "An interval", "Compute it outside the traced function."
    )
    tables, ((name, query),) = _get_cell_tables(table, options), request.queries.items()
    counts, rng = tables[0].counts, np.random.default_rng(random_state)

    def score_difference(compared: Iterable[Table], request: Request) -> Any:
        """Return the score of the first table, minus that of the baseline if there is one."""
        scores = [score_table(table, request, options, HOST_CONTEXT)[name] for table in compared]
        return scores[0] - scores[1] if len(scores) == 2 else scores[0]

    full_tables = [
        replace(_make_batched_table(cells, counts[None]), batch_shape=()) for cells in tables
    ]
    value = score_difference(full_tables, request)

    # Half-samples of a perfect table do not vary, though a new sample may hold a few errors. So add
    # misassigned samples, at a rate that makes the interval of a count m about m ± z √(m + z²).
    z, tables = NormalDist().inv_cdf((1 + level) / 2), _add_perturbed_cells(tables, rng)
    finite_request = replace(request, queries={name: replace(query, force_finite=True)})
    values = []
    for replicates in make_slices(
        HALF_SAMPLE_COUNT, get_replicates_per_batch(len(tables[0].counts))
    ):
        n_halves = replicates.stop - replicates.start
        perturbed_counts = rng.poisson(
            z**2 / 4 / PERTURBED_CELL_COUNT, (n_halves, len(tables) * PERTURBED_CELL_COUNT)
        )
        half_counts = np.concatenate(
            [draw_half_samples(counts, n_halves, rng), perturbed_counts], axis=1
        )
        half_tables = (_make_batched_table(cells, half_counts) for cells in tables)
        values.append(score_difference(half_tables, finite_request))
    half_scores = np.concatenate(values)
    half_scores = half_scores[np.isfinite(half_scores)]  # tiny half-samples may be empty
    margin = z * float(np.std(half_scores, ddof=1)) if len(half_scores) > 1 else math.inf
    low, high = query.score.low, query.score.high
    low, high = (low - high, high - low) if len(tables) == 2 else (low, high)
    endpoints = min(max(value - margin, low), value), max(min(value + margin, high), value)
    return Interval(*(context.convert_result(float(x)) for x in (value, *endpoints)))


def _get_cell_tables(table: Table, options: ResolvedOptions) -> list[SparseTable]:
    """Return the occupied cells as host tables: the clustering's, then the baseline's if any.

    Both list the same cells in the same order, with int64 counts; only `pred` differs.
    """
    if table.batch_shape:
        raise ValueError(
            "An interval is for one set of samples, but the table is batched. Pool the samples, or "
            "keep a table for each item."
        )
    check_error_counts(table, options)
    cells = table.to_sparse().to(HOST)
    has_fractions = cells.error_counts is not None and cells.error_counts[:, FRACTIONAL].any()
    if has_fractions or np.any(cells.counts % 1):
        raise ValueError(
            "An interval draws samples, so sample_weight (or the given counts) must be "
            "integers. Omit the weights, or round them."
        )
    item, (baseline_labels, *label_categories) = cells.get_ids(GROUP_AXIS), cells.categories
    order = np.lexsort((item, cells.pred, cells.true))  # the same draws on every backend
    clustering = SparseTable(
        HOST, replace(cells.bounds, n_items=1), cells.counts[order].astype(np.int64),
        categories=(None, *label_categories), true=cells.true[order], pred=cells.pred[order],
    )  # fmt: skip
    if baseline_labels is None:
        return [clustering]
    bounds = TableBounds.from_ranges(
        1, clustering.bounds.ranges[1], IdRange(0, len(baseline_labels) - 1)
    )
    return [
        clustering,
        replace(
            clustering,
            bounds=bounds,
            pred=item[order],
            categories=(None, label_categories[0], baseline_labels),
        ),
    ]


def _add_perturbed_cells(tables: list[SparseTable], rng: Any) -> list[SparseTable]:
    """Return `tables`, each extended by the same `len(tables) * PERTURBED_CELL_COUNT` cells.

    The new cells are copies of random cells. Table i assigns the i-th run of `PERTURBED_CELL_COUNT`
    of them to a different random cluster.
    """
    n_cells, extended = len(tables[0].counts), []
    source_cells = rng.integers(n_cells, size=len(tables) * PERTURBED_CELL_COUNT)
    index = np.concatenate([np.arange(n_cells), source_cells])
    for i, cells in enumerate(tables):
        pred, clusters = cells.pred[index], np.unique(cells.pred)
        perturbed_pred = pred[n_cells + i * PERTURBED_CELL_COUNT :][:PERTURBED_CELL_COUNT]
        offsets = rng.integers(1, max(len(clusters), 2), PERTURBED_CELL_COUNT)
        perturbed_pred[:] = clusters[
            (np.searchsorted(clusters, perturbed_pred) + offsets) % len(clusters)
        ]
        extended.append(
            replace(cells, counts=cells.counts[index], true=cells.true[index], pred=pred)
        )
    return extended


def _make_batched_table(cells: SparseTable, counts: Array) -> Table:
    """Return a table with an item for each row of int64 `counts`, of shape (n_items, cells.size).

    `cells` gives the class and the cluster of each column, and may have duplicates.
    """
    bounds = replace(cells.bounds, n_items=len(counts))
    if should_use_dense_table(bounds, counts.size, HOST):
        index = bounds.compute_cell_index(None, cells.true, cells.pred)
        dense_counts = np.zeros(bounds.shape, np.int64)
        for item_counts, row in zip(dense_counts.reshape(len(counts), -1), counts, strict=True):
            np.add.at(item_counts, index, row)
        table: Table = DenseTable(HOST, bounds, dense_counts)
    else:
        item, cell = np.nonzero(counts)
        unmerged = SparseTable(
            HOST,
            bounds,
            counts[item, cell],
            item=item,
            true=cells.true[cell],
            pred=cells.pred[cell],
        )
        table = sum_cells([unmerged], bounds)
    return replace(table, batch_shape=(len(counts),), categories=cells.categories)
