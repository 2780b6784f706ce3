"""Triton implementations of the kernels in `labels.histogram`.

The kernels take the arrays of a `LabelBatch`, of shape (n_outer, n_inner, length), and their
`SampleLayout`; absent arrays are None. A program reads one chunk of one row: up to `n_blocks`
blocks of BLOCK samples.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl

from ...._backends import Array, Backend
from ...._primitives import id_range
from ...._runtime.triton_launch import (
    PreparedLaunch,
    get_strides,
    has_tensor_cores,
    is_deterministic_mode,
    launch_kernel,
)
from ...._structures import DenseTable, LabelBatch, TableBounds, label_batch
from . import fixed_point
from .fixed_point import add_limbs, raise_exponents
from .label_decoding import OVERLAP_ID, decode_logits, decode_one_hot

BLOCK = 1024  # samples
DECODED_TILE = 2048  # entries of logits or masks
MIN_CONTIGUOUS_SAMPLES = 128  # per decoded tile, if the sample axis is the contiguous one
MAX_REGISTERS = 128  # so that enough warps are resident to hide the loads
TARGET_PROGRAM_COUNT = 1024  # several for each multiprocessor
MIN_BLOCKS = 4  # per chunk of integer labels: enough to fill the loop's pipeline stages
MAX_CHUNK_LENGTH = 1 << 30  # a program counts in int32
# Earlier versions build a histogram from votes within a warp, which is slow and spills.
HAS_FAST_HISTOGRAM = tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 9)
MAX_BINS, MAX_BINS_BEFORE_AMPERE = 1 << 14, 1 << 13  # cells that fit shared memory
MAX_DECODED_SIDE = 64  # rows or columns of a histogram of masks or logits
MAX_ONE_HOT_SIDE = 64  # rows or columns that fit registers
COPIES_THRESHOLD, MAX_COPIES = 1 << 22, 32  # samples; table copies
MAX_FIXED_POINT_CELLS = 1 << 26  # their scratch is three times the table

# Counting strategies. HISTOGRAM and ONE_HOT (a product of one-hot matrices) count into a local
# table per program, which is added at the end. RUNS uses integer atomics per run of equal cells,
# and FLOATS a float atomic per sample. EXPONENTS and LIMBS are the two passes of `fixed_point`.
HISTOGRAM, ONE_HOT, RUNS, FLOATS, EXPONENTS, LIMBS = map(tl.constexpr, range(6))

INVALID_TRUE, INVALID_PRED = (
    tl.constexpr(label_batch.INVALID_TRUE),
    tl.constexpr(label_batch.INVALID_PRED),
)
INVALID_WEIGHT, INVALID_GROUP = (
    tl.constexpr(label_batch.INVALID_WEIGHT),
    tl.constexpr(label_batch.INVALID_GROUP),
)
FRACTIONAL = tl.constexpr(label_batch.FRACTIONAL)
ERROR_KIND_COUNT = tl.constexpr(label_batch.ERROR_KIND_COUNT)
INT64_MIN, INT64_MAX = tl.constexpr(id_range.INT64_MIN), tl.constexpr(id_range.INT64_MAX)


class SampleLayout(NamedTuple):
    """The kernel arguments on which Triton specialises: on 1, and on multiples of 16."""

    true_strides: tuple[int, ...] | None
    pred_strides: tuple[int, ...] | None
    mask_strides: tuple[int, ...] | None
    weight_strides: tuple[int, ...] | None
    group_strides: tuple[int, ...] | None
    ignore: tuple[int, ...] | None
    length: int
    n_masks: int | None  # the length of the fourth axis of `true`; None for integer labels
    n_logits: int | None  # the same of `pred`


class CountSizes(NamedTuple):
    """The kernel arguments that must not cause a recompilation, encoded by `_encode_size`."""

    n_inner: int
    n_blocks: int
    rows_per_item: int
    n_items: int
    n_rows: int
    n_columns: int
    n_copies: int
    background: int | None  # None without masks
    noise: int | None  # None without logits, or if a row of zeros is a tie


class CountConfig(NamedTuple):
    """The compile-time constants of `count_chunk`."""

    strategy: int
    bins: int
    block_size: int
    stages: int
    mask_depth: int
    has_one_mask_tile: bool
    logit_depth: int
    has_one_logit_tile: bool


def _encode_size(size: int) -> int:
    """Return `size` as an integer that is neither 1 nor a multiple of 16.

    Triton specialises on those within a tuple, whatever `do_not_specialize` says.
    """
    return size << 2 | 3


@triton.jit
def decode_size(encoded):
    """Return the inverse of `_encode_size`."""
    return encoded >> 2


@triton.jit
def _locate_chunk(length, n_blocks, BLOCK: tl.constexpr):
    """Return this program's (flat row, first column, block count)."""
    program, blocks_in_row = tl.program_id(0).to(tl.int64), (length - 1) // BLOCK + 1
    programs_per_row = (blocks_in_row - 1) // n_blocks + 1
    row, first_block = program // programs_per_row, program % programs_per_row * n_blocks
    n_local_blocks = tl.minimum(blocks_in_row - first_block, n_blocks).to(tl.int32)
    return row, first_block * BLOCK, n_local_blocks


@triton.jit
def _get_pointers(array, strides, outer, inner, columns):
    """Return the pointers to `array[outer, inner, columns]`."""
    return array + (outer * strides[0] + inner * strides[1]) + columns * strides[2]


@triton.jit
def _load_block(array, strides, outer, inner, columns, in_bounds):
    """Return `array[outer, inner, columns]`, with 0 where `in_bounds` is False."""
    return tl.load(_get_pointers(array, strides, outer, inner, columns), mask=in_bounds, other=0)


@triton.jit
def _load_filters(true_ids, mask, weights, layout, outer, inner, columns, in_bounds):
    """Return the mask of the samples that are not dropped, and their float64 weights.

    Both have the shape of `columns`. The weights are 1 if `weights` is None.
    """
    keep, weight = in_bounds, tl.full(columns.shape, 1, tl.float64)
    if mask is not None:
        keep &= _load_block(mask, layout.mask_strides, outer, inner, columns, in_bounds) != 0
    if layout.ignore is not None:
        for label in tl.static_range(len(layout.ignore)):
            keep &= true_ids != layout.ignore[label]
    if weights is not None:
        weight = _load_block(weights, layout.weight_strides, outer, inner, columns, in_bounds)
        if weight.dtype == tl.bfloat16:
            weight = weight.to(tl.float32)  # older GPUs have no direct conversion
        weight = weight.to(tl.float64)
        keep &= ~(weight == 0)  # NaN is kept, so that it is recorded as an error
    return keep, weight


@triton.jit
def _extend_range(low, high, ids, keep):
    """Return the elementwise int64 bounds `low` and `high`, extended to the kept `ids`."""
    ids = ids.to(tl.int64)
    return tl.where(keep & (ids < low), ids, low), tl.where(keep & (ids > high), ids, high)


@triton.jit(do_not_specialize=["n_inner", "n_blocks"])
def _label_range_kernel(
    true, pred, mask, weights, groups, extremes, layout, n_inner, n_blocks, BLOCK: tl.constexpr
):
    """Store this program's minimum and maximum true, predicted and group id in `extremes`.

    `extremes` is int64 of shape (n_programs, 4), or (n_programs, 6) with groups. Each program
    writes a row, so no launch is needed to initialise it.
    """
    row, start, n_local_blocks = _locate_chunk(layout.length, n_blocks, BLOCK)
    outer, inner = row // n_inner, row % n_inner
    true_low, true_high = (
        tl.full([BLOCK], INT64_MAX, tl.int64),
        tl.full([BLOCK], INT64_MIN, tl.int64),
    )
    pred_low, pred_high, group_low, group_high = true_low, true_high, true_low, true_high
    for block in tl.range(0, n_local_blocks, num_stages=2):
        columns = start + block * BLOCK + tl.arange(0, BLOCK)
        in_bounds = columns < layout.length
        true_ids = _load_block(true, layout.true_strides, outer, inner, columns, in_bounds)
        true_ids = true_ids.to(tl.int64)
        pred_ids = _load_block(pred, layout.pred_strides, outer, inner, columns, in_bounds)
        keep, _weight = _load_filters(
            true_ids, mask, weights, layout, outer, inner, columns, in_bounds
        )
        true_low, true_high = _extend_range(true_low, true_high, true_ids, keep)
        pred_low, pred_high = _extend_range(pred_low, pred_high, pred_ids, keep)
        if groups is not None:
            group = _load_block(groups, layout.group_strides, outer, inner, columns, in_bounds)
            group_low, group_high = _extend_range(group_low, group_high, group, in_bounds)
    extremes += tl.program_id(0).to(tl.int64) * (4 if groups is None else 6)
    tl.store(extremes, tl.min(true_low, 0))
    tl.store(extremes + 1, tl.max(true_high, 0))
    tl.store(extremes + 2, tl.min(pred_low, 0))
    tl.store(extremes + 3, tl.max(pred_high, 0))
    if groups is not None:
        tl.store(extremes + 4, tl.min(group_low, 0))
        tl.store(extremes + 5, tl.max(group_high, 0))


@triton.jit
def _accumulate_errors(
    local_counts, flags, error_counts, item, KIND: tl.constexpr, GROUPED: tl.constexpr
):
    """Count the samples in `flags` as errors of KIND, and return the updated `local_counts`.

    `local_counts` is int32 of shape (BLOCK,), in registers. If GROUPED, each sample has its own
    `item`, so the errors go directly to `error_counts`.
    """
    if error_counts is not None:
        if GROUPED:
            tl.atomic_add(
                error_counts + item * ERROR_KIND_COUNT + KIND, 1, mask=flags, sem="relaxed"
            )
        else:
            local_counts += flags.to(tl.int32)
    return local_counts


@triton.jit
def _flush_errors(local_counts, counter):
    """Add the sum of `local_counts` to the int64 at the pointer `counter`."""
    total = tl.sum(local_counts, 0).to(tl.int64)
    tl.atomic_add(counter, total, mask=total > 0, sem="relaxed")


@triton.jit
def _add_runs(table, cell, keep, BLOCK: tl.constexpr):
    """Add 1 to `table[cell]` for each kept sample of a block.

    A run of equal cells costs two atomics: one subtracts its start index, and one adds its end
    index.
    """
    i = tl.arange(0, BLOCK)
    key = tl.where(keep, cell, -1)
    is_run_start = (i == 0) | (key != tl.gather(key, tl.maximum(i - 1, 0), 0))
    is_run_end = (i == BLOCK - 1) | (key != tl.gather(key, tl.minimum(i + 1, BLOCK - 1), 0))
    increment = (tl.where(is_run_end, i + 1, 0) - tl.where(is_run_start, i, 0)).to(tl.int64)
    tl.atomic_add(table + cell, increment, mask=keep & (increment != 0), sem="relaxed")


@triton.jit
def _load_pred_ids(pred, layout, sizes, outer, inner, columns, in_bounds, CONFIG: tl.constexpr):
    """Return the int64 predicted ids of a block, from labels or from logits."""
    pointers = _get_pointers(pred, layout.pred_strides, outer, inner, columns)
    if layout.n_logits is None:
        ids = tl.load(pointers, mask=in_bounds, other=0).to(tl.int64)
    else:
        ids = decode_logits(
            pointers, layout.pred_strides[3], in_bounds,
            None if sizes.noise is None else decode_size(sizes.noise),
            layout.n_logits, CONFIG.logit_depth, CONFIG.has_one_logit_tile,
        )  # fmt: skip
    return ids


@triton.jit
def _load_true_ids(true, layout, sizes, outer, inner, columns, in_bounds, CONFIG: tl.constexpr):
    """Return the int64 true ids of a block, from labels or from masks; 0 if `true` is None."""
    if true is None:
        ids = tl.full(columns.shape, 0, tl.int64)
    else:
        pointers = _get_pointers(true, layout.true_strides, outer, inner, columns)
        if layout.n_masks is None:
            ids = tl.load(pointers, mask=in_bounds, other=0).to(tl.int64)
        else:
            ids = decode_one_hot(
                pointers, layout.true_strides[3], in_bounds, decode_size(sizes.background),
                layout.n_masks, CONFIG.mask_depth, CONFIG.has_one_mask_tile,
            )  # fmt: skip
    return ids


@triton.jit
def count_chunk(
    true, pred, mask, weights, groups, table, error_counts, layout, sizes,
    first_class, first_cluster, row, row_item, start, n_local_blocks, CONFIG: tl.constexpr,
):  # fmt: skip
    """Add `n_local_blocks` blocks of `row`, from column `start`, to `table` and `error_counts`.

    `table` has shape (n_items, n_rows, n_columns); for EXPONENTS and LIMBS it holds the
    accumulators of `fixed_point`. `error_counts` is int64 of shape (n_items, ERROR_KIND_COUNT), or
    None to skip recording. Without `groups`, all samples belong to the item `row_item`.
    """
    STRATEGY: tl.constexpr = CONFIG.strategy
    BINS: tl.constexpr = CONFIG.bins
    BLOCK: tl.constexpr = CONFIG.block_size
    STAGES: tl.constexpr = CONFIG.stages
    n_inner, n_items = decode_size(sizes.n_inner), decode_size(sizes.n_items)
    n_rows, n_columns = decode_size(sizes.n_rows), decode_size(sizes.n_columns)
    outer, inner, n_cells = row // n_inner, row % n_inner, n_rows.to(tl.int64) * n_columns
    GROUPED: tl.constexpr = groups is not None
    bad_true = tl.full([BLOCK], 0, tl.int32)
    bad_pred, bad_weight, bad_group, fractional = bad_true, bad_true, bad_true, bad_true
    if STRATEGY == HISTOGRAM:
        local_table = tl.full([BINS], 0, tl.int32)
    elif STRATEGY == ONE_HOT:
        local_table = tl.full([BINS, BINS], 0, tl.int32)
    for block in tl.range(0, n_local_blocks, num_stages=STAGES):
        columns = start + block * BLOCK + tl.arange(0, BLOCK)
        in_bounds = columns < layout.length
        true_ids = _load_true_ids(true, layout, sizes, outer, inner, columns, in_bounds, CONFIG)
        pred_ids = _load_pred_ids(pred, layout, sizes, outer, inner, columns, in_bounds, CONFIG)
        keep, weight = _load_filters(
            true_ids, mask, weights, layout, outer, inner, columns, in_bounds
        )
        if layout.n_masks is not None:
            keep &= true_ids != OVERLAP_ID

        if GROUPED:
            item = _load_block(groups, layout.group_strides, outer, inner, columns, in_bounds)
            item = item.to(tl.int64)
            is_valid = (item >= 0) & (item < n_items)
            bad_group += (keep & ~is_valid).to(tl.int32)
            keep &= is_valid
        else:
            item = row_item
        if weights is not None:
            is_valid = (weight > 0) & (weight < float("inf"))
            bad_weight = _accumulate_errors(
                bad_weight, keep & ~is_valid, error_counts, item, INVALID_WEIGHT, GROUPED
            )
            keep &= is_valid
        # An id whose subtraction overflows is also out of range.
        true_ids, pred_ids = true_ids - first_class, pred_ids - first_cluster
        is_valid = (true_ids >= 0) & (true_ids < n_rows)
        bad_true = _accumulate_errors(
            bad_true, keep & ~is_valid, error_counts, item, INVALID_TRUE, GROUPED
        )
        keep &= is_valid
        is_valid = (pred_ids >= 0) & (pred_ids < n_columns)
        bad_pred = _accumulate_errors(
            bad_pred, keep & ~is_valid, error_counts, item, INVALID_PRED, GROUPED
        )
        keep &= is_valid
        if weights is not None:
            is_fraction = keep & (weight > tl.floor(weight))
            fractional = _accumulate_errors(
                fractional, is_fraction, error_counts, item, FRACTIONAL, GROUPED
            )

        cell = true_ids * n_columns + pred_ids
        if STRATEGY == HISTOGRAM:
            local_table += tl.histogram(tl.where(keep, cell, 0).to(tl.int32), BINS, mask=keep)
        elif STRATEGY == ONE_HOT:
            bins = tl.arange(0, BINS)
            in_row = (bins[:, None] == tl.where(keep, true_ids, -1).to(tl.int32)[None, :]).to(
                tl.int8
            )
            in_column = (pred_ids.to(tl.int32)[:, None] == bins[None, :]).to(tl.int8)
            local_table = tl.dot(in_row, in_column, local_table, out_dtype=tl.int32)
        elif STRATEGY == RUNS:
            _add_runs(table, item * n_cells + cell, keep, BLOCK)
        elif STRATEGY == FLOATS:
            tl.atomic_add(table + item * n_cells + cell, weight, mask=keep, sem="relaxed")
        elif STRATEGY == EXPONENTS:
            raise_exponents(table, item * n_cells + cell, weight, keep)
        else:
            add_limbs(table, item * n_cells + cell, weight, keep)

    if STRATEGY <= ONE_HOT:
        if STRATEGY == HISTOGRAM:
            cells = tl.arange(0, BINS)
        else:
            cells = tl.arange(0, BINS)[:, None] * n_columns + tl.arange(0, BINS)[None, :]
        table += row_item * n_cells
        tl.atomic_add(table + cells, local_table.to(tl.int64), mask=local_table > 0, sem="relaxed")
    if error_counts is not None:
        if GROUPED:
            _flush_errors(bad_group, error_counts + INVALID_GROUP)
        else:
            error_counts += row_item * ERROR_KIND_COUNT
            _flush_errors(bad_true, error_counts + INVALID_TRUE)
            _flush_errors(bad_pred, error_counts + INVALID_PRED)
            if weights is not None:
                _flush_errors(bad_weight, error_counts + INVALID_WEIGHT)
                _flush_errors(fractional, error_counts + FRACTIONAL)


@triton.jit(do_not_specialize=["first_class", "first_cluster"])
def _count_kernel(
    true, pred, mask, weights, groups, table, error_counts,
    layout, sizes, first_class, first_cluster, CONFIG: tl.constexpr,
):  # fmt: skip
    """Run `count_chunk` on this program's chunk. `table` has a leading axis of n_copies."""
    row, start, n_local_blocks = _locate_chunk(
        layout.length, decode_size(sizes.n_blocks), CONFIG.block_size
    )
    n_cells = decode_size(sizes.n_rows).to(tl.int64) * decode_size(sizes.n_columns)
    table += tl.program_id(0) % decode_size(sizes.n_copies) * n_cells * decode_size(sizes.n_items)
    count_chunk(
        true, pred, mask, weights, groups, table, error_counts, layout, sizes, first_class,
        first_cluster, row, row // decode_size(sizes.rows_per_item), start, n_local_blocks, CONFIG,
    )  # fmt: skip


def _split_rows(samples: LabelBatch, block_size: int) -> tuple[int, int]:
    """Return the number of programs, and the number of blocks that each one reads."""
    n_outer, n_inner, length = samples.true.shape[:3]
    blocks_in_row = -(-length // block_size)
    programs_per_row = max(1, TARGET_PROGRAM_COUNT // (n_outer * n_inner))
    n_blocks = max(-(-blocks_in_row // programs_per_row), MIN_BLOCKS if block_size == BLOCK else 1)
    n_blocks = min(n_blocks, MAX_CHUNK_LENGTH // block_size)
    return n_outer * n_inner * -(-blocks_in_row // n_blocks), n_blocks


def make_sample_layout(samples: LabelBatch) -> SampleLayout:
    true_shape, pred_shape = samples.true.shape, samples.pred.shape
    return SampleLayout._make(
        [
            *[None if array is None else get_strides(array) for array in samples.arrays],
            samples.ignore or None,
            true_shape[2],
            true_shape[3] if len(true_shape) == 4 else None,
            pred_shape[3] if len(pred_shape) == 4 else None,
        ]
    )


def make_count_sizes(
    samples: LabelBatch, bounds: TableBounds, n_blocks: int, n_copies: int = 1
) -> CountSizes:
    n_outer, n_inner = samples.true.shape[:2]
    # With one item, `samples.rows_per_item` may be unset.
    rows_per_item = samples.rows_per_item if bounds.n_items > 1 else n_outer * n_inner
    return CountSizes._make(
        [
            *map(_encode_size, (n_inner, n_blocks, rows_per_item, *bounds.shape, n_copies)),
            _encode_size(samples.background) if samples.true.ndim == 4 else None,
            _encode_size(samples.noise) if samples.pred.ndim == 4 and samples.noise else None,
        ]
    )


def compute_label_ranges(samples: LabelBatch, backend: Backend) -> Any:
    if samples.is_encoded:
        return NotImplemented
    n_programs, n_blocks = _split_rows(samples, BLOCK)
    shape = n_programs, 4 if samples.groups is None else 6
    extremes = backend.xp.empty(shape, dtype=backend.xp.int64, device=backend.device)
    launch_kernel(
        _label_range_kernel, n_programs, backend, *samples.arrays, extremes,
        make_sample_layout(samples), samples.true.shape[1], n_blocks, BLOCK=BLOCK, num_warps=8,
    )  # fmt: skip
    extremes = backend.to_numpy(extremes)
    label_ranges = np.stack([extremes[:, ::2].min(axis=0), extremes[:, 1::2].max(axis=0)], axis=1)
    return tuple(label_ranges.ravel().tolist())


def _next_power_of_two(n: int) -> int:
    """Return the smallest power of two that is at least `n`."""
    return 1 << (n - 1).bit_length()


def _describe_encoding(array: Array) -> tuple[int, bool]:
    """Return (entries per sample, whether a sample's entries are adjacent in memory).

    The number of logits or masks is rounded up to a power of two, and is 0 for integer labels.
    """
    if array.ndim == 3:
        return 0, False
    *_, sample_stride, entry_stride = get_strides(array)
    has_adjacent_entries = abs(entry_stride) <= abs(sample_stride) or array.shape[2] == 1
    return _next_power_of_two(array.shape[3]), has_adjacent_entries


@lru_cache(maxsize=256)
def _make_launch_constants(
    strategy: int, bins: int, mask_encoding: tuple[int, bool], logit_encoding: tuple[int, bool]
) -> dict[str, Any]:
    """Return the compile-time constants and launch options of `_count_kernel`.

    The two encodings are results of `_describe_encoding`.
    """
    # Each stage holds a block of every array in shared memory, and weights add an array.
    block_size, warps, stages = BLOCK, 8, 3 if strategy <= RUNS.value else 2
    if strategy == HISTOGRAM.value and bins > 2 * BLOCK:
        # Each block clears and reads all bins, which leave no shared memory for stages.
        block_size, warps, stages = 4 * BLOCK, 16, 1
    elif strategy == ONE_HOT.value:
        block_size = BLOCK // 4
    for n_entries, has_adjacent_entries in (mask_encoding, logit_encoding):
        if n_entries:
            min_block_size = 2 if has_adjacent_entries else MIN_CONTIGUOUS_SAMPLES
            block_size = min(block_size, BLOCK // 4, max(min_block_size, DECODED_TILE // n_entries))
    depth = DECODED_TILE // block_size
    config = CountConfig(
        strategy, bins, block_size, stages,
        min(mask_encoding[0], depth), mask_encoding[0] <= depth,
        min(logit_encoding[0], depth), logit_encoding[0] <= depth,
    )  # fmt: skip
    return {"CONFIG": config, "num_warps": warps, "maxnreg": MAX_REGISTERS}


def get_launch_constants(samples: LabelBatch, strategy_and_bins: tuple[int, int]) -> dict[str, Any]:
    """Return the result of `_make_launch_constants` for `samples`. It must not be changed."""
    return _make_launch_constants(
        *strategy_and_bins, _describe_encoding(samples.true), _describe_encoding(samples.pred)
    )


def select_strategy(
    samples: LabelBatch, bounds: TableBounds, is_weighted: bool, backend: Backend
) -> tuple[int, int]:
    """Return the counting strategy, and BINS for a program's local table (0 without one)."""
    if is_weighted:
        return FLOATS.value, 0
    n_cells, is_ampere_or_newer = bounds.n_rows * bounds.n_columns, has_tensor_cores(backend)
    if samples.groups is not None or samples.true.shape[2] < max(n_cells, BLOCK):
        return RUNS.value, 0
    if HAS_FAST_HISTOGRAM:
        max_bins = MAX_BINS if is_ampere_or_newer else MAX_BINS_BEFORE_AMPERE
        if samples.is_encoded:  # blocks are then short, and each one clears and reads all bins
            max_bins = BLOCK if max(bounds.shape[1:]) <= MAX_DECODED_SIDE else 0
        if n_cells <= max_bins:
            return HISTOGRAM.value, max(256, _next_power_of_two(n_cells))
    elif (
        is_ampere_or_newer and not samples.is_encoded and max(bounds.shape[1:]) <= MAX_ONE_HOT_SIDE
    ):
        return ONE_HOT.value, max(16, _next_power_of_two(max(bounds.shape[1:])))
    return RUNS.value, 0


def prepare_count_launch(
    samples: LabelBatch,
    bounds: TableBounds,
    strategy_and_bins: tuple[int, int],
    backend: Backend,
    n_copies: int = 1,
) -> PreparedLaunch:
    """Return the launch of `_count_kernel` for arrays with the shapes and strides of `samples`.

    It takes `samples.arrays`, the counts of `n_copies` tables, and the error counts or None.
    """
    constants = get_launch_constants(samples, strategy_and_bins)
    n_programs, n_blocks = _split_rows(samples, constants["CONFIG"].block_size)
    sizes = make_count_sizes(samples, bounds, n_blocks, n_copies)
    scalars = make_sample_layout(samples), sizes, bounds.first_class, bounds.first_cluster
    return PreparedLaunch(_count_kernel, n_programs, backend, 7, scalars, constants)


def _launch_count_kernel(
    samples: LabelBatch,
    bounds: TableBounds,
    strategy_and_bins: tuple[int, int],
    counts: Array,
    error_counts: Array | None,
    backend: Backend,
    n_copies: int = 1,
) -> None:
    """Add `samples` to `counts`, which holds `n_copies` tables, and errors to `error_counts`."""
    launch = prepare_count_launch(samples, bounds, strategy_and_bins, backend, n_copies)
    launch.run((*samples.arrays, counts, error_counts))


def _allocate_counters(size: int, n_items: int, backend: Backend) -> tuple[Array, Array]:
    """Return int64 zeros of shapes (size,) and (n_items, ERROR_KIND_COUNT), from one launch."""
    zeros = backend.zeros(size + n_items * label_batch.ERROR_KIND_COUNT, backend.xp.int64)
    return zeros[:size], zeros[size:].reshape(n_items, label_batch.ERROR_KIND_COUNT)


def _add_in_fixed_point(samples: LabelBatch, table: DenseTable, backend: Backend) -> Any:
    """Add weighted `samples` to `table` deterministically; NotImplemented if too large."""
    bounds = table.bounds
    if samples.size > fixed_point.MAX_WEIGHTS or bounds.size > MAX_FIXED_POINT_CELLS:
        return NotImplemented
    accumulators, error_counts = _allocate_counters(
        fixed_point.N_FIELDS.value * bounds.size, bounds.n_items, backend
    )
    _launch_count_kernel(
        samples, bounds, (EXPONENTS.value, 0), accumulators, error_counts=None, backend=backend
    )
    _launch_count_kernel(samples, bounds, (LIMBS.value, 0), accumulators, error_counts, backend)
    n_counters = bounds.n_items * label_batch.ERROR_KIND_COUNT
    launch_kernel(
        fixed_point.add_sums_kernel, -(-max(bounds.size, n_counters) // BLOCK), backend,
        accumulators, error_counts, table.counts, table.error_counts, bounds.size, n_counters,
        BLOCK=BLOCK,
    )  # fmt: skip
    return None


def accumulate_cooccurrences(samples: LabelBatch, table: DenseTable, backend: Backend) -> Any:
    bounds = table.bounds
    if not bounds.size or not samples.size:
        return NotImplemented
    if samples.weights is not None and is_deterministic_mode():  # sums of ones are exact
        return _add_in_fixed_point(samples, table, backend)
    strategy_and_bins = select_strategy(samples, bounds, table.is_weighted, backend)
    _launch_count_kernel(
        samples, bounds, strategy_and_bins, table.counts, table.error_counts, backend
    )
    return None


def count_cooccurrences(samples: LabelBatch, bounds: TableBounds, backend: Backend) -> Any:
    if not bounds.size or not samples.size:
        return NotImplemented
    xp, is_weighted = backend.xp, samples.weights is not None
    strategy_and_bins, n_copies = select_strategy(samples, bounds, is_weighted, backend), 1
    in_fixed_point = is_weighted and is_deterministic_mode()
    if (
        samples.size >= COPIES_THRESHOLD
        and strategy_and_bins[0] > ONE_HOT.value
        and not in_fixed_point
    ):
        # Atomics on one cell serialise, so large inputs are spread over copies of the table.
        n_copies = max(1, min(MAX_COPIES, COPIES_THRESHOLD // bounds.size))
    counts, error_counts = _allocate_counters(n_copies * bounds.size, bounds.n_items, backend)
    counts = counts.view(xp.float64) if is_weighted else counts
    if bounds.is_measured and not is_weighted and samples.groups is None:
        error_counts = None
    if in_fixed_point:
        table = DenseTable(backend, bounds, counts.reshape(bounds.shape), error_counts)
        return table if _add_in_fixed_point(samples, table, backend) is None else NotImplemented
    _launch_count_kernel(
        samples, bounds, strategy_and_bins, counts, error_counts, backend, n_copies
    )
    if n_copies > 1:
        counts = xp.sum(counts.reshape(n_copies, -1), axis=0)
        # A view would keep all copies alive.
        error_counts = None if error_counts is None else xp.asarray(error_counts, copy=True)
    return DenseTable(backend, bounds, counts.reshape(bounds.shape), error_counts)
