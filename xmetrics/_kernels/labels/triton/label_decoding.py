"""Triton functions that decode logits and one-hot masks in registers, for the counting kernel.

`starts`, of shape (BLOCK,), points to the first of each sample's `length` entries, which are
`stride` apart and are read DEPTH at a time. Only samples with `keep` set are read. `length` is a
runtime argument, so that one compilation serves many lengths. ONE_TILE declares `length <= DEPTH`;
the loop is then eliminated, and the enclosing loop is pipelined instead.
"""

import triton
import triton.language as tl

from .. import label_decoding as portable

INVALID_ID, OVERLAP_ID = tl.constexpr(portable.INVALID_ID), tl.constexpr(portable.OVERLAP_ID)
NO_INDEX = tl.constexpr(2**31 - 1)  # greater than every index
STAGES = tl.constexpr(3)


@triton.jit
def _make_lowest_tile(array, BLOCK: tl.constexpr, DEPTH: tl.constexpr):
    """Return a (BLOCK, DEPTH) tile of the lowest value of the dtype used to compare `array`."""
    if array.dtype.element_ty == tl.float64:
        lowest = tl.full([BLOCK, DEPTH], float("-inf"), tl.float64)
    elif array.dtype.element_ty.is_floating():
        lowest = tl.full([BLOCK, DEPTH], float("-inf"), tl.float32)
    elif array.dtype.element_ty.primitive_bitwidth < 32:
        lowest = tl.full([BLOCK, DEPTH], -(2**31), tl.int32)
    else:
        lowest = tl.full([BLOCK, DEPTH], -(2**63), tl.int64)
    return lowest


@triton.jit
def decode_logits(starts, stride, keep, noise, length, DEPTH: tl.constexpr, ONE_TILE: tl.constexpr):
    """Return the index of each sample's first maximum, or INVALID_ID for a NaN; int64 (BLOCK,).

    `noise` is the id of a sample whose entries are all 0, or None to treat it like any other.
    """
    BLOCK: tl.constexpr = starts.shape[0]
    maxima = _make_lowest_tile(starts, BLOCK, DEPTH)
    lanes = tl.arange(0, DEPTH)[None, :]
    ids = tl.broadcast_to(lanes, [BLOCK, DEPTH])
    is_nonzero = tl.full([BLOCK, DEPTH], 0, tl.int1)
    for first in tl.range(0, DEPTH if ONE_TILE else length, DEPTH, num_stages=STAGES):
        index = first + lanes
        in_bounds = keep[:, None] & (index < length)
        logits = tl.load(starts[:, None] + index.to(tl.int64) * stride, mask=in_bounds, other=0)
        logits = logits.to(maxima.dtype)
        if noise is not None:
            is_nonzero |= ~(logits == 0)  # NaN is nonzero
        is_greater = in_bounds & (logits > maxima)
        maxima, ids = tl.where(is_greater, logits, maxima), tl.where(is_greater, index, ids)
        if maxima.dtype.is_floating():
            # Nothing is greater than infinity, and INVALID_ID wins every tie.
            is_number = logits == logits
            maxima, ids = (
                tl.where(is_number, maxima, float("inf")),
                tl.where(is_number, ids, INVALID_ID),
            )
    best_id = tl.min(tl.where(maxima == tl.max(maxima, 1)[:, None], ids, NO_INDEX), 1).to(tl.int64)
    if noise is not None:
        best_id = tl.where(tl.max(is_nonzero.to(tl.int32), 1) > 0, best_id, noise)
    return best_id


@triton.jit
def decode_one_hot(
    starts, stride, keep, background, length, DEPTH: tl.constexpr, ONE_TILE: tl.constexpr
):
    """Return the index of each sample's mask, as int64 of shape (BLOCK,).

    The id is `background` if no mask is set, OVERLAP_ID if several are, and INVALID_ID if an
    entry is neither 0 nor 1.
    """
    BLOCK: tl.constexpr = starts.shape[0]
    lowest = tl.full([BLOCK, DEPTH], NO_INDEX, tl.int32)
    highest = tl.full([BLOCK, DEPTH], -1, tl.int32)
    for first in tl.range(0, DEPTH if ONE_TILE else length, DEPTH, num_stages=STAGES):
        index = first + tl.arange(0, DEPTH)[None, :]
        in_bounds = keep[:, None] & (index < length)
        masks = tl.load(starts[:, None] + index.to(tl.int64) * stride, mask=in_bounds, other=0)
        if masks.dtype.primitive_bitwidth < 32:
            masks = masks.to(tl.float32)
        lowest = tl.minimum(
            lowest, tl.where(masks == 1, index, tl.where(masks == 0, NO_INDEX, INVALID_ID))
        )
        highest = tl.where(masks == 1, index, highest)
    low, high = tl.min(lowest, 1), tl.max(highest, 1)
    ids = tl.where((low == high) | (low == INVALID_ID), low, OVERLAP_ID).to(tl.int64)
    return tl.where(low == NO_INDEX, background, ids)
