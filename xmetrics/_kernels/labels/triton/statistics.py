"""Triton implementation of `compute_statistics` for dense tables, recorded from `cell_terms`.

A line is a row or column of `counts`, which is contiguous with shape (n_items, n_rows, n_columns).
A band is the group of lines that one program reads, in tiles of TILE cells: WIDTH columns wide in a
band of rows, and HEIGHT rows high in a band of columns. REQUIRED holds `LabelStatistics` flags.

Three steps pass their results through float64 `scratch` memory: the sums within each band; the best
IoU of each class, which needs both marginals; and the sums over each item. Each step is a launch,
unless one program can process a whole item. No step uses atomics, so results are deterministic.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ...._backends import Array, Backend
from ...._core import requirements
from ...._runtime.triton_codegen import record_term
from ...._runtime.triton_launch import launch_kernel, make_contiguous
from ...._structures import STATISTIC_NAMES, DenseTable, Table
from .. import cell_terms
from .histogram import ERROR_KIND_COUNT, FRACTIONAL, INVALID_GROUP

# (Cells per tile, warps) of a program. Float64 logarithms need many registers, and
# every thread repeats the formulas, so only long lines get a large program.
SHORT_PROGRAM, LONG_PROGRAM, LONG_LINE_THRESHOLD = (256, 4), (512, 16), 512
MAX_STATISTICS_FOR_TWO_CELLS = 2  # with more flags, a thread has registers for only one cell
MIN_TILE_WIDTH = 16  # columns; they fill a cache line
MAX_REGISTERS = 128  # by default, the assembler spills to make room for more warps
MAX_ROWS_READ_SINGLY = 16  # up to this many rows, a band of columns is read row by row
MAX_SINGLE_PROGRAM_SIDE = 32  # up to this many rows and columns, one program does all steps

ENTROPIES, PAIRS = tl.constexpr(requirements.ENTROPIES), tl.constexpr(requirements.PAIRS)
BCUBED, PURITIES = tl.constexpr(requirements.BCUBED), tl.constexpr(requirements.PURITIES)
BEST_IOU, USAGE = tl.constexpr(requirements.BEST_IOU), tl.constexpr(requirements.USAGE)
WITHIN_LINES = ENTROPIES | PAIRS | BCUBED | PURITIES
# The sums that each band stores in scratch memory.
INFORMATION, PAIRS_INSIDE, PAIRS_OUTSIDE, BCUBED_ERROR, NON_MAJORITY, IOU_SUM, N_SUMS = map(
    tl.constexpr, range(7)
)

# Triton functions with the signatures of `cell_terms`, without `xp`.
compute_self_information = record_term(cell_terms.compute_self_information)
compute_fraction_outside = record_term(cell_terms.compute_fraction_outside)
count_others_inside = record_term(cell_terms.count_others_inside)
count_others_outside = record_term(cell_terms.count_others_outside)
compute_iou = record_term(cell_terms.compute_iou)
is_dependent = record_term(cell_terms.is_dependent)


@triton.jit
def _locate_scratch(scratch, item, n_rows, n_columns, n_bands):
    """Return pointers to the four sections of `scratch` that belong to `item`.

    They are the class sizes (n_rows,), the cluster sizes (n_columns,), the background samples in
    each cluster (n_columns,), and the sums of each band (n_bands, N_SUMS).
    """
    class_sizes_ptr = scratch + item * n_rows + item * n_columns * 2 + item * n_bands * N_SUMS
    cluster_sizes_ptr = class_sizes_ptr + n_rows
    return (
        class_sizes_ptr,
        cluster_sizes_ptr,
        cluster_sizes_ptr + n_columns,
        cluster_sizes_ptr + n_columns + n_columns,
    )


@triton.jit
def _load_cells(starts, is_line, first, length, stride, STEP: tl.constexpr):
    """Return STEP cells of each line from offset `first`, as float64 of shape (n_lines, STEP).

    `starts` points to the first of each line's `length` cells, which are `stride` apart. Cells
    beyond `length`, and lines where `is_line` is False, read as 0.
    """
    offsets = first + tl.arange(0, STEP).to(tl.int64)
    mask = is_line[:, None] & (offsets < length)[None, :]
    return tl.load(starts[:, None] + offsets[None, :] * stride, mask=mask, other=0).to(tl.float64)


@triton.jit
def _sum_lines(starts, is_line, length, stride, STEP: tl.constexpr):
    """Return the float64 sum of each line that `starts` points to, with the shape of `starts`."""
    sizes = tl.full([starts.shape[0], STEP], 0, tl.float64)
    for first in range(0, length, STEP):
        sizes += _load_cells(starts, is_line, first, length, stride, STEP)
    return tl.sum(sizes, 1)


@triton.jit
def _sum_band(
    starts, is_line, length, stride, sizes, sums, REQUIRED: tl.constexpr, STEP: tl.constexpr
):
    """Store the size of each line at `sizes`, and the band's sums of cell terms at `sums`."""
    line_sizes = _sum_lines(starts, is_line, length, stride, STEP)
    tl.store(sizes, line_sizes, mask=is_line)
    zeros = tl.full([starts.shape[0], STEP], 0, tl.float64)
    information, pairs_inside, pairs_outside = zeros, zeros, zeros
    bcubed_error, largest = zeros, zeros
    if WITHIN_LINES & REQUIRED:
        for first in range(0, length, STEP):
            cells = _load_cells(starts, is_line, first, length, stride, STEP)
            if ENTROPIES & REQUIRED:
                information += cells * compute_self_information(cells, line_sizes[:, None])
            if PAIRS & REQUIRED:
                pairs_inside += cells * count_others_inside(cells, line_sizes[:, None])
                pairs_outside += cells * count_others_outside(cells, line_sizes[:, None])
            if BCUBED & REQUIRED:
                bcubed_error += cells * compute_fraction_outside(cells, line_sizes[:, None])
            if PURITIES & REQUIRED:
                largest = tl.maximum(largest, cells)
    if ENTROPIES & REQUIRED:
        tl.store(sums + INFORMATION, tl.sum(information))
    if PAIRS & REQUIRED:
        tl.store(sums + PAIRS_INSIDE, tl.sum(pairs_inside))
        tl.store(sums + PAIRS_OUTSIDE, tl.sum(pairs_outside))
    if BCUBED & REQUIRED:
        tl.store(sums + BCUBED_ERROR, tl.sum(bcubed_error))
    if PURITIES & REQUIRED:
        tl.store(sums + NON_MAJORITY, tl.sum(line_sizes - tl.max(largest, 1), 0))


@triton.jit
def _sum_within_lines(
    counts, background, scratch, n_rows, n_columns, n_row_bands, n_bands, item, band,
    REQUIRED: tl.constexpr, TILE: tl.constexpr, WIDTH: tl.constexpr, HEIGHT: tl.constexpr,
):  # fmt: skip
    """Store the line sizes and the sums of one band. Row bands are numbered before column bands."""
    class_sizes_ptr, cluster_sizes_ptr, background_sizes_ptr, sums = _locate_scratch(
        scratch, item, n_rows, n_columns, n_bands
    )
    item_offset = item * n_rows * n_columns
    sums += band * N_SUMS
    if band < n_row_bands:
        rows = band * (TILE // WIDTH) + tl.arange(0, TILE // WIDTH).to(tl.int64)
        _sum_band(
            counts + item_offset + rows * n_columns, rows < n_rows, n_columns, 1,
            class_sizes_ptr + rows, sums, REQUIRED, WIDTH,
        )  # fmt: skip
    else:
        first_column = (band - n_row_bands) * (TILE // HEIGHT)
        columns = first_column + tl.arange(0, TILE // HEIGHT).to(tl.int64)
        is_column = columns < n_columns
        _sum_band(
            counts + item_offset + columns, is_column, n_rows, n_columns,
            cluster_sizes_ptr + columns, sums, REQUIRED, HEIGHT,
        )  # fmt: skip
        if background is not None:
            starts = background + item_offset + columns
            sizes = _sum_lines(starts, is_column, n_rows, n_columns, HEIGHT)
            tl.store(background_sizes_ptr + columns, sizes, mask=is_column)


@triton.jit
def _sum_best_iou(
    counts, background, scratch, n_rows, n_columns, n_bands, item, band,
    TILE: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Store the sum, over the classes in a row band, of the maximum IoU with any cluster."""
    class_sizes_ptr, cluster_sizes_ptr, background_sizes_ptr, sums = _locate_scratch(
        scratch, item, n_rows, n_columns, n_bands
    )
    rows = band * (TILE // WIDTH) + tl.arange(0, TILE // WIDTH).to(tl.int64)
    starts = counts + (item * n_rows + rows) * n_columns
    class_sizes = tl.load(class_sizes_ptr + rows, mask=rows < n_rows, other=0)
    best_iou = tl.full([TILE // WIDTH, WIDTH], 0, tl.float64)
    for first in range(0, n_columns, WIDTH):
        columns = first + tl.arange(0, WIDTH)
        sizes = tl.load(cluster_sizes_ptr + columns, mask=columns < n_columns, other=0)
        if background is not None:
            sizes += tl.load(background_sizes_ptr + columns, mask=columns < n_columns, other=0)
        cells = _load_cells(starts, rows < n_rows, first, n_columns, 1, WIDTH)
        best_iou = tl.maximum(best_iou, compute_iou(cells, class_sizes[:, None], sizes[None, :]))
    tl.store(sums + band * N_SUMS + IOU_SUM, tl.sum(tl.max(best_iou, 1), 0))


@triton.jit
def _sum_strided(values, n_values, STRIDE: tl.constexpr, TILE: tl.constexpr):
    """Return the float64 sum of `n_values` entries at the pointer `values`, STRIDE apart."""
    sums = tl.full([TILE], 0, tl.float64)
    for first in range(0, n_values, TILE):
        i = first + tl.arange(0, TILE).to(tl.int64)
        sums += tl.load(values + i * STRIDE, mask=i < n_values, other=0)
    return tl.sum(sums, 0)


@triton.jit
def _sum_marginal(sizes, n_lines, sums, n_bands, REQUIRED: tl.constexpr, TILE: tl.constexpr):
    """Return ten float64 scalars that summarise the classes or the clusters of one item.

    The first five come from the `n_lines` line `sizes`: the sample count, the number of non-empty
    lines, n_samples * entropy, the ordered pairs across lines, and the largest size. The others add
    up the `sums` of `n_bands` bands: INFORMATION, PAIRS_INSIDE, PAIRS_OUTSIDE, BCUBED_ERROR and
    NON_MAJORITY. Those that are not REQUIRED are 0.
    """
    # Summed per marginal, so that with fractional weights a single line equals it exactly.
    total = _sum_strided(sizes, n_lines, 1, TILE)
    zeros = tl.full([TILE], 0, tl.float64)
    occupied, information_terms, pair_terms, maxima = zeros, zeros, zeros, zeros
    for first in range(0, n_lines, TILE):
        lines = first + tl.arange(0, TILE)
        size = tl.load(sizes + lines, mask=lines < n_lines, other=0)
        occupied += (size > 0).to(tl.float64)
        if (ENTROPIES | USAGE) & REQUIRED:
            information_terms += size * compute_self_information(size, total)
        if PAIRS & REQUIRED:
            pair_terms += size * count_others_outside(size, total)
        maxima = tl.maximum(maxima, size)
    zero = tl.full([], 0, tl.float64)
    information, cross_pairs, largest, conditional_information = zero, zero, zero, zero
    pairs_inside, pairs_outside, bcubed_error, non_majority = zero, zero, zero, zero
    if (ENTROPIES | USAGE) & REQUIRED:
        information = tl.sum(information_terms, 0)
    if ENTROPIES & REQUIRED:
        conditional_information = _sum_strided(sums + INFORMATION, n_bands, N_SUMS, TILE)
    if PAIRS & REQUIRED:
        cross_pairs = tl.sum(pair_terms, 0)
        pairs_inside = _sum_strided(sums + PAIRS_INSIDE, n_bands, N_SUMS, TILE)
        pairs_outside = _sum_strided(sums + PAIRS_OUTSIDE, n_bands, N_SUMS, TILE)
    if BCUBED & REQUIRED:
        bcubed_error = _sum_strided(sums + BCUBED_ERROR, n_bands, N_SUMS, TILE)
    if PURITIES & REQUIRED:
        non_majority = _sum_strided(sums + NON_MAJORITY, n_bands, N_SUMS, TILE)
    if USAGE & REQUIRED:
        largest = tl.max(maxima, 0)
    return (
        total, tl.sum(occupied, 0), information, cross_pairs, largest,
        conditional_information, pairs_inside, pairs_outside, bcubed_error, non_majority,
    )  # fmt: skip


@triton.jit
def _has_dependent_cell(
    item_counts, class_sizes_ptr, cluster_sizes_ptr, n_rows, n_columns, total,
    TILE: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Return 1.0 if a cell differs from independence, else 0.0. Stops at the first such band."""
    has_dependence, first_row = tl.full([], 0, tl.int32), tl.full([], 0, tl.int64)
    while (first_row < n_rows) & (has_dependence == 0):
        rows = first_row + tl.arange(0, TILE // WIDTH)
        class_sizes = tl.load(class_sizes_ptr + rows, mask=rows < n_rows, other=0)
        flags = tl.full([TILE // WIDTH, WIDTH], 0, tl.int32)
        for first in range(0, n_columns, WIDTH):
            columns = first + tl.arange(0, WIDTH)
            sizes = tl.load(cluster_sizes_ptr + columns, mask=columns < n_columns, other=0)
            cells = _load_cells(
                item_counts + rows * n_columns, rows < n_rows, first, n_columns, 1, WIDTH
            )
            flags |= is_dependent(cells, class_sizes[:, None], sizes[None, :], total).to(tl.int32)
        has_dependence = tl.max(flags)
        first_row += TILE // WIDTH
    return has_dependence.to(tl.float64)


@triton.jit
def compute_item_statistics(
    counts, scratch, n_rows, n_columns, n_row_bands, n_bands, item,
    REQUIRED: tl.constexpr, TILE: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Return the statistics of `item` as float64 scalars, in the order of STATISTIC_NAMES."""
    class_sizes_ptr, cluster_sizes_ptr, _, sums = _locate_scratch(
        scratch, item, n_rows, n_columns, n_bands
    )
    (
        total, n_classes, class_nats, cross_class_pairs, _largest_class,
        split_nats, shared_pairs, split_pairs,
        recall_error_sum, non_majority_count_by_class,
    ) = _sum_marginal(
        class_sizes_ptr, n_rows, sums, n_row_bands, WITHIN_LINES & REQUIRED, TILE
    )  # fmt: skip
    column_sums, n_column_bands = sums + n_row_bands * N_SUMS, n_bands - n_row_bands
    (
        cluster_total, n_clusters, cluster_nats, cross_cluster_pairs, largest_cluster,
        merge_nats, _shared_pairs, merged_pairs,
        precision_error_sum, non_majority_count_by_cluster,
    ) = _sum_marginal(
        cluster_sizes_ptr, n_columns, column_sums, n_column_bands, REQUIRED, TILE
    )  # fmt: skip
    zero = tl.full([], 0, tl.float64)
    divisor = tl.where(total == 0, 1.0, total)
    class_entropy, merge_entropy = class_nats / divisor, merge_nats / divisor
    cluster_entropy, dependence, best_iou, usage_entropy, n_clustered = zero, zero, zero, zero, zero
    if ENTROPIES & REQUIRED:
        cluster_entropy = cluster_nats / divisor
        # Skip the cells if the mutual information is clearly positive, or a marginal has one line.
        dependence = (class_entropy - merge_entropy > 1e-9).to(tl.float64)
        if (dependence == 0) & (n_classes > 1) & (n_clusters > 1):
            dependence = _has_dependent_cell(
                counts + item * n_rows * n_columns, class_sizes_ptr, cluster_sizes_ptr,
                n_rows, n_columns, total, TILE, WIDTH,
            )  # fmt: skip
    if BEST_IOU & REQUIRED:
        best_iou = _sum_strided(sums + IOU_SUM, n_row_bands, N_SUMS, TILE)
    if USAGE & REQUIRED:
        usage_entropy = cluster_nats / tl.where(cluster_total == 0, 1.0, cluster_total)
        n_clustered = cluster_total
    return (
        total, n_classes, n_clusters, zero,
        class_entropy, cluster_entropy, split_nats / divisor, merge_entropy, dependence,
        shared_pairs, split_pairs, merged_pairs, cross_class_pairs, cross_cluster_pairs,
        recall_error_sum, precision_error_sum,
        non_majority_count_by_class, non_majority_count_by_cluster,
        best_iou, usage_entropy, largest_cluster, n_clustered,
    )  # fmt: skip


@triton.jit
def load_error_flags(error_counts, item):
    """Return (has_bad_sample, has_fraction) for `item`, as `find_invalid_items` does.

    Bad group ids are recorded under item 0, and invalidate every item.
    """
    has_bad_sample, has_fraction = tl.full([], 0, tl.int1), tl.full([], 0, tl.int1)
    if error_counts is not None:
        has_bad_sample = tl.load(error_counts + INVALID_GROUP) > 0
        for kind in tl.static_range(FRACTIONAL):
            has_bad_sample |= tl.load(error_counts + item * ERROR_KIND_COUNT + kind) > 0
        has_fraction = tl.load(error_counts + item * ERROR_KIND_COUNT + FRACTIONAL) > 0
    return has_bad_sample, has_fraction


@triton.jit
def sum_all_bands(
    counts, background, scratch, n_rows, n_columns, n_row_bands, n_bands, item,
    REQUIRED: tl.constexpr, TILE: tl.constexpr, WIDTH: tl.constexpr, HEIGHT: tl.constexpr,
):  # fmt: skip
    """Run steps 1 and 2 for all bands of `item`, in this program."""
    for band in range(n_bands):
        _sum_within_lines(
            counts, background, scratch, n_rows, n_columns, n_row_bands, n_bands, item, band,
            REQUIRED, TILE, WIDTH, HEIGHT,
        )  # fmt: skip
    tl.debug_barrier()  # threads next read what other threads have stored
    if BEST_IOU & REQUIRED:
        for band in range(n_row_bands):
            _sum_best_iou(
                counts, background, scratch, n_rows, n_columns, n_bands, item, band, TILE, WIDTH
            )
        tl.debug_barrier()


# Compilation takes seconds, so a new table shape must not trigger it.
jit_for_any_shape = triton.jit(do_not_specialize=["n_rows", "n_columns", "n_row_bands", "n_bands"])


@jit_for_any_shape
def _marginal_sums_kernel(
    counts, background, scratch, n_rows, n_columns, n_row_bands, n_bands,
    REQUIRED: tl.constexpr, TILE: tl.constexpr, WIDTH: tl.constexpr, HEIGHT: tl.constexpr,
):  # fmt: skip
    """Step 1: store line sizes and band sums in `scratch`. One program per item and band."""
    program = tl.program_id(0).to(tl.int64)
    _sum_within_lines(
        counts, background, scratch, n_rows, n_columns, n_row_bands, n_bands,
        program // n_bands, program % n_bands, REQUIRED, TILE, WIDTH, HEIGHT,
    )  # fmt: skip


@jit_for_any_shape
def _best_iou_kernel(
    counts, background, scratch, n_rows, n_columns, n_row_bands, n_bands,
    TILE: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Step 2: store the sums of the best IoU in `scratch`. One program per item and row band."""
    program = tl.program_id(0).to(tl.int64)
    _sum_best_iou(
        counts, background, scratch, n_rows, n_columns, n_bands,
        program // n_row_bands, program % n_row_bands, TILE, WIDTH,
    )  # fmt: skip


@jit_for_any_shape
def _statistics_kernel(
    counts, background, scratch, n_rows, n_columns, n_row_bands, n_bands, error_counts, floats, out,
    FORMULAS: tl.constexpr, ALL_STEPS: tl.constexpr,
    REQUIRED: tl.constexpr, TILE: tl.constexpr, WIDTH: tl.constexpr, HEIGHT: tl.constexpr,
):  # fmt: skip
    """Step 3: store the statistics, or the values of FORMULAS, in `out`: (n_values, n_items).

    There is one program per item. With ALL_STEPS, it first runs steps 1 and 2 for its item.
    """
    item = tl.program_id(0).to(tl.int64)
    if ALL_STEPS:
        sum_all_bands(
            counts, background, scratch, n_rows, n_columns, n_row_bands, n_bands, item,
            REQUIRED, TILE, WIDTH, HEIGHT,
        )  # fmt: skip
    statistics = compute_item_statistics(
        counts, scratch, n_rows, n_columns, n_row_bands, n_bands, item, REQUIRED, TILE, WIDTH
    )
    n_items = tl.num_programs(0).to(tl.int64)
    if FORMULAS is not None:
        has_bad_sample, has_fraction = load_error_flags(error_counts, item)
        FORMULAS(statistics, has_bad_sample, has_fraction, floats, out + item, n_items)
    else:
        for i in tl.static_range(len(statistics)):
            tl.store(out + item + i * n_items, statistics[i])


def is_supported(table: Table) -> bool:
    """Return whether these kernels support `table`: dense, not empty, and without noise counts."""
    return type(table) is DenseTable and table.noise is None and table.bounds.size > 0


class Tiling(NamedTuple):
    """How the kernels divide the table of one item."""

    n_row_bands: int
    n_bands: int
    scratch_size: int  # float64 entries
    height: int
    constants: dict[str, Any]  # those that all three steps take, and the compiler options


def choose_tiling(n_rows: int, n_columns: int, required_statistics: int) -> Tiling:
    tile, warps = SHORT_PROGRAM if max(n_rows, n_columns) < LONG_LINE_THRESHOLD else LONG_PROGRAM
    if required_statistics.bit_count() > MAX_STATISTICS_FOR_TWO_CELLS:
        warps = tile // 32
    # Every distinct WIDTH and HEIGHT is a separate compilation, so each has few values.
    width = MIN_TILE_WIDTH if n_columns < LONG_LINE_THRESHOLD else tile
    height = (
        tile // MIN_TILE_WIDTH if width == MIN_TILE_WIDTH or n_rows > MAX_ROWS_READ_SINGLY else 1
    )
    n_row_bands = -(-n_rows * width // tile)
    n_bands = n_row_bands + -(-n_columns * height // tile)
    constants = {
        "TILE": tile,
        "WIDTH": width,
        "num_warps": warps,
        "maxnreg": MAX_REGISTERS,
        "enable_fp_fusion": False,  # FMA leaves a residual where equal products must cancel
    }
    scratch_size = n_rows + 2 * n_columns + N_SUMS.value * n_bands
    return Tiling(n_row_bands, n_bands, scratch_size, height, constants)


def run_formulas(
    table: Table,
    required_statistics: int,
    formulas: Any,
    floats: tuple[int, ...] | None,
    n_values: int,
    backend: Backend,
) -> Array:
    """Return the values of the recorded `formulas`, as float64 of shape (n_values, n_items).

    `floats` is their argument from `encode_floats`. If `formulas` is None, the rows are the
    statistics.
    """
    xp, (n_items, n_rows, n_columns) = backend.xp, table.bounds.shape
    required_statistics &= requirements.INSTANCES - 1
    is_small = max(n_rows, n_columns) <= MAX_SINGLE_PROGRAM_SIDE
    n_row_bands, n_bands, scratch_size, height, constants = choose_tiling(
        n_rows, n_columns, required_statistics
    )
    scratch = xp.empty(n_items * scratch_size, dtype=xp.float64, device=backend.device)
    out = xp.empty((n_values, n_items), dtype=xp.float64, device=backend.device)
    background = table.background if required_statistics & requirements.BEST_IOU else None
    background = None if background is None else make_contiguous(background, backend)
    error_counts = (
        None
        if formulas is None or table.error_counts is None
        else make_contiguous(table.error_counts, backend)
    )
    counts = make_contiguous(table.counts, backend)
    arguments = counts, background, scratch, n_rows, n_columns, n_row_bands, n_bands
    if not is_small:
        launch_kernel(
            _marginal_sums_kernel, n_items * n_bands, backend, *arguments,
            REQUIRED=required_statistics, HEIGHT=height, **constants,
        )  # fmt: skip
        if required_statistics & requirements.BEST_IOU:
            launch_kernel(_best_iou_kernel, n_items * n_row_bands, backend, *arguments, **constants)
    launch_kernel(
        _statistics_kernel, n_items, backend, *arguments, error_counts, floats, out,
        FORMULAS=formulas, ALL_STEPS=is_small, REQUIRED=required_statistics, HEIGHT=height,
        **constants,
    )  # fmt: skip
    return out


def compute_statistics(table: Table, required_statistics: int, backend: Backend) -> Any:
    if not is_supported(table):
        return NotImplemented
    return run_formulas(
        table,
        required_statistics,
        formulas=None,
        floats=None,
        n_values=len(STATISTIC_NAMES),
        backend=backend,
    )
