"""Triton implementations of the kernels in `labels.planned_counting`.

A plan caches its prepared launches. To score, one program counts a whole item, sums its statistics
and evaluates the formulas, with the device functions of the separate kernels.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ...._backends import Array, Backend
from ...._core import Request
from ...._runtime.triton_launch import PreparedLaunch, is_deterministic_mode
from ...._structures import DenseTable
from ..planned_counting import BatchPlan, SampleArrays
from .formula_evaluation import record_request
from .histogram import (
    ERROR_KIND_COUNT,
    FRACTIONAL,
    count_chunk,
    decode_size,
    get_launch_constants,
    make_count_sizes,
    make_sample_layout,
    prepare_count_launch,
    select_strategy,
)
from .statistics import (
    MAX_SINGLE_PROGRAM_SIDE,
    choose_tiling,
    compute_item_statistics,
    load_error_flags,
    sum_all_bands,
)

MAX_BLOCKS_PER_ITEM = 32  # one program reads them in sequence; more are spread over programs
MAX_LAUNCHES_PER_PLAN = 32
ITEM_BLOCK = 256  # items summed at a time


@triton.jit
def _fill_with_zeros(values, size, TILE: tl.constexpr):
    """Set the `size` int64 entries at the pointer `values` to 0."""
    for first in range(0, size, TILE):
        i = first + tl.arange(0, TILE)
        tl.store(values + i, tl.full([TILE], 0, tl.int64), mask=i < size)


@triton.jit
def _add_counters(target, values, size, TILE: tl.constexpr):
    """Add the `size` int64 entries at `values` to those at `target`, which may be float64."""
    for first in range(0, size, TILE):
        i = first + tl.arange(0, TILE)
        increments = tl.load(values + i, mask=i < size, other=0)
        tl.atomic_add(
            target + i, increments.to(target.dtype.element_ty), mask=increments != 0, sem="relaxed"
        )


@triton.jit(do_not_specialize=["n_row_bands", "n_bands", "workspace_size"])
def _score_kernel(
    true, pred, mask, workspace, out, total_counts, total_error_counts,
    layout, sizes, n_row_bands, n_bands, workspace_size, floats,
    CONFIG: tl.constexpr, FORMULAS: tl.constexpr,
    REQUIRED: tl.constexpr, TILE: tl.constexpr, WIDTH: tl.constexpr, HEIGHT: tl.constexpr,
):  # fmt: skip
    """Count one item, and store the values of FORMULAS in `out`: (n_values, n_items).

    `workspace` is uninitialised int64 of shape (n_items, workspace_size). A row holds the item's
    counts, error counts and float64 scratch, so no program reads what another writes. The counts
    are also added to the two totals, unless those are None.
    """
    item, zero = tl.program_id(0).to(tl.int64), tl.full([], 0, tl.int64)
    n_rows, n_columns = decode_size(sizes.n_rows), decode_size(sizes.n_columns)
    n_cells, rows_per_item = n_rows * n_columns, decode_size(sizes.rows_per_item)
    counts = workspace + item * workspace_size
    error_counts = counts + n_cells
    scratch = (error_counts + ERROR_KIND_COUNT).to(tl.pointer_type(tl.float64), bitcast=True)
    _fill_with_zeros(counts, n_cells + ERROR_KIND_COUNT, TILE)
    tl.debug_barrier()  # threads next add to what other threads have stored
    for row in range(rows_per_item):
        count_chunk(
            true, pred, mask, None, None, counts, error_counts, layout, sizes, zero, zero,
            item * rows_per_item + row, zero, zero, decode_size(sizes.n_blocks), CONFIG,
        )  # fmt: skip
    tl.debug_barrier()
    if total_counts is not None:
        _add_counters(total_counts + item * n_cells, counts, n_cells, TILE)
        _add_counters(
            total_error_counts + item * ERROR_KIND_COUNT, error_counts, ERROR_KIND_COUNT, TILE
        )
    sum_all_bands(
        counts, None, scratch, n_rows, n_columns, n_row_bands, n_bands, zero,
        REQUIRED, TILE, WIDTH, HEIGHT,
    )  # fmt: skip
    statistics = compute_item_statistics(
        counts, scratch, n_rows, n_columns, n_row_bands, n_bands, zero, REQUIRED, TILE, WIDTH
    )
    has_bad_sample, has_fraction = load_error_flags(error_counts, zero)
    n_items = tl.num_programs(0).to(tl.int64)
    FORMULAS(statistics, has_bad_sample, has_fraction, floats, out + item, n_items)


@triton.jit(do_not_specialize=["n_items", "n_cells", "workspace_size"])
def _sum_scores_kernel(
    workspace, values, totals, item_counts, n_items, n_cells, workspace_size, BLOCK: tl.constexpr
):
    """Sum one row of `values`, which with `workspace` is the output of `_score_kernel`."""
    row = tl.program_id(0).to(tl.int64)
    sums, counts = tl.full([BLOCK], 0, tl.float64), tl.full([BLOCK], 0, tl.int64)
    for first in range(0, n_items, BLOCK):
        items = first + tl.arange(0, BLOCK).to(tl.int64)
        in_bounds = items < n_items
        scores = tl.load(values + row * n_items + items, mask=in_bounds, other=0)
        is_counted = in_bounds & (scores == scores)
        for kind in tl.static_range(FRACTIONAL):
            counters = workspace + items * workspace_size + n_cells + kind
            is_counted |= tl.load(counters, mask=in_bounds, other=0) > 0
        sums += tl.where(is_counted, scores, 0.0)
        counts += is_counted.to(tl.int64)
    tl.store(totals + row, tl.sum(sums, 0))
    tl.store(item_counts + row, tl.sum(counts, 0))


class _ScoreLaunches(NamedTuple):
    score: PreparedLaunch
    sum_scores: PreparedLaunch
    workspace_size: int  # of all items


def _prepare_score_launches(plan: BatchPlan, request: Request) -> _ScoreLaunches | None:
    """Return the launches for `request`, or None if an item does not fit one program."""
    samples, bounds, backend = plan.samples, plan.bounds, plan.backend
    if (
        samples.weights is not None
        or samples.groups is not None
        or bounds.first_class
        or bounds.first_cluster
        or max(bounds.n_rows, bounds.n_columns) > MAX_SINGLE_PROGRAM_SIDE
        or not request.queries
    ):
        return None
    count_constants = get_launch_constants(
        samples, select_strategy(samples, bounds, False, backend)
    )
    n_outer, n_inner, length = samples.true.shape[:3]
    n_blocks = -(-length // count_constants["CONFIG"].block_size)
    if n_outer * n_inner * n_blocks > MAX_BLOCKS_PER_ITEM * bounds.n_items:
        return None
    tiling = choose_tiling(bounds.n_rows, bounds.n_columns, request.required_statistics)
    n_items, n_cells = bounds.n_items, bounds.n_rows * bounds.n_columns
    workspace_size = n_cells + ERROR_KIND_COUNT.value + tiling.scratch_size
    formulas, floats = record_request(request, has_noise=False)
    scalars = (
        make_sample_layout(samples), make_count_sizes(samples, bounds, n_blocks),
        tiling.n_row_bands, tiling.n_bands, workspace_size, floats,
    )  # fmt: skip
    constants = {
        **tiling.constants,
        **count_constants,  # counting needs more warps
        "FORMULAS": formulas,
        "REQUIRED": request.required_statistics,
        "HEIGHT": tiling.height,
    }
    return _ScoreLaunches(
        PreparedLaunch(_score_kernel, n_items, backend, 7, scalars, constants),
        PreparedLaunch(
            _sum_scores_kernel, len(request.queries), backend, 4,
            (n_items, n_cells, workspace_size), {"BLOCK": ITEM_BLOCK},
        ),
        n_items * workspace_size,
    )  # fmt: skip


def _get_score_launches(
    plan: BatchPlan, request: Request, table: DenseTable | None
) -> _ScoreLaunches | None:
    """Return the cached `_prepare_score_launches`, for adding to a table like `table`."""
    key: tuple[Any, ...] = (None if table is None else table.is_weighted,)
    for query in request.queries.values():
        key += query.score, query.finite_value, *query.options.items()
    if launches := plan.launches.get(key):
        return launches
    if len(plan.launches) >= MAX_LAUNCHES_PER_PLAN:
        plan.launches.clear()
    launches = plan.launches[key] = _prepare_score_launches(plan, request)
    return launches


def _run_score_kernel(
    launches: _ScoreLaunches,
    arrays: SampleArrays,
    shape: tuple[int, ...],
    table: DenseTable | None,
    backend: Backend,
) -> tuple[Array, Array]:
    """Return `workspace` and `out` of `_score_kernel`, the latter in `shape`."""
    workspace = backend.empty(launches.workspace_size, backend.xp.int64)
    out = backend.empty(shape, backend.xp.float64)
    totals = (None, None) if table is None else (table.counts, table.error_counts)
    launches.score.run((*arrays[:3], workspace, out, *totals))
    return workspace, out


def score_planned_batch(
    plan: BatchPlan,
    arrays: SampleArrays,
    request: Request,
    table: DenseTable | None,
    backend: Backend,
) -> Any:
    if (launches := _get_score_launches(plan, request, table)) is None:
        return NotImplemented
    names, shape = request.queries, plan.batch_shape
    if len(names) == 1:  # without a view, which costs as much as an allocation
        return dict.fromkeys(names, _run_score_kernel(launches, arrays, shape, table, backend)[1])
    _, values = _run_score_kernel(launches, arrays, (len(names), *shape), table, backend)
    return dict(zip(names, values.unbind() if backend.library == "torch" else values, strict=True))


def sum_planned_scores(
    plan: BatchPlan, arrays: SampleArrays, request: Request, backend: Backend
) -> Any:
    if (launches := _get_score_launches(plan, request, None)) is None:
        return NotImplemented
    xp, n_queries = backend.xp, len(request.queries)
    outputs = _run_score_kernel(launches, arrays, (n_queries, plan.bounds.n_items), None, backend)
    sums = backend.empty(n_queries, xp.float64), backend.empty(n_queries, xp.int64)
    launches.sum_scores.run(outputs + sums)
    return sums


def accumulate_planned_batch(
    plan: BatchPlan, arrays: SampleArrays, table: DenseTable, backend: Backend
) -> Any:
    samples, is_weighted = plan.samples, table.is_weighted
    if samples.weights is not None and (not is_weighted or is_deterministic_mode()):
        return NotImplemented
    if (launch := plan.launches.get(is_weighted)) is None:
        strategy_and_bins = select_strategy(samples, plan.bounds, is_weighted, backend)
        launch = prepare_count_launch(samples, plan.bounds, strategy_and_bins, backend)
        plan.launches[is_weighted] = launch
    launch.run((*arrays, table.counts, table.error_counts))
    return True
