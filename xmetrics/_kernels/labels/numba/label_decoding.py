"""numba implementations of `decode_logits` and `decode_one_hot`.

They read any layout and dtype without a copy, and return int16 ids where those fit. `half_bits` is
the entry of HALF_BITS for 16-bit floats, and None for other dtypes.
"""

from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit, make_readonly_view
from ...._runtime.thread_pool import run_tasks, split_range
from ..label_decoding import BFLOAT16, INVALID_ID, OVERLAP_ID

BLOCK_SIZE = 1024  # samples; their running maxima stay in cache
ARGMAX_THRESHOLD = 32  # clusters from which np.argmax is used
ENTRIES_PER_THREAD = 1 << 18
# numba has no 16-bit floats, so they are read as int16. These are the bits of (1.0, infinity).
HALF_BITS = {np.dtype(np.float16): (0x3C00, 0x7C00), BFLOAT16: (0x3F80, 0x7F80)}


@jit
def _to_comparable(entry: Any, half_bits: Any) -> tuple[Any, bool]:
    """Return a value that orders like `entry`, and whether `entry` is NaN."""
    if half_bits is None:
        return entry, entry != entry
    magnitude = np.int32(entry) & 0x7FFF
    return np.int32(-magnitude if entry < 0 else magnitude), magnitude > half_bits[1]


@jit
def _decode_logit_block(block: Array, half_bits: Any, noise: int, ids: Array) -> None:
    """Write the ids of the logits `block`, of shape (n_clusters, n_samples), to `ids`."""
    # Contiguous buffers of one width let the inner loops vectorise.
    entries = np.empty(len(ids), block.dtype)
    maxima = np.full(len(ids), _to_comparable(block[0, 0], half_bits)[0])
    best_ids, has_nonzero = np.zeros(len(ids), np.int32), np.full(len(ids), noise == 0)
    for channel in range(len(block)):
        for j in range(len(ids)):
            entries[j] = block[channel, j]
        for j in range(len(ids)):
            value, is_nan = _to_comparable(entries[j], half_bits)
            best_id, maximum = best_ids[j], maxima[j]
            is_greater = ((value > maximum) | (channel == 0)) & (best_id != INVALID_ID)
            maxima[j] = value if is_greater else maximum
            best_ids[j] = (
                np.int32(INVALID_ID) if is_nan else np.int32(channel) if is_greater else best_id
            )
        if noise:
            for j in range(len(ids)):
                has_nonzero[j] |= _to_comparable(entries[j], half_bits)[0] != 0
    for j in range(len(ids)):
        ids[j] = best_ids[j] if has_nonzero[j] else noise


@jit
def _decode_mask_block(block: Array, half_bits: Any, background: int, ids: Array) -> None:
    """Write the ids of the masks `block`, of shape (n_classes, n_samples), to `ids`."""
    one = 1 if half_bits is None else half_bits[0]
    n_set, is_invalid = np.zeros(len(ids), np.int32), np.zeros(len(ids), np.bool_)
    ids[:] = background
    for channel in range(len(block)):
        for j in range(len(ids)):
            value, _ = _to_comparable(block[channel, j], half_bits)
            is_invalid[j] |= (value != 0) & (value != one)
            n_set[j] += value == one
            ids[j] = channel if value == one else ids[j]
    for j in range(len(ids)):
        ids[j] = INVALID_ID if is_invalid[j] else OVERLAP_ID if n_set[j] > 1 else ids[j]


@jit
def _decode_blocks(
    array: Array,
    half_bits: Any,
    uncovered_id: int,
    are_masks: bool,
    start: int,
    stop: int,
    ids: Array,
) -> None:
    """Decode the blocks numbered `start` to `stop` of `array` into `ids`.

    `array` has shape (n_outer, n_inner, length, n_channels), and `ids` lacks the last axis.
    `uncovered_id` is the id of a sample whose entries are all 0.
    """
    n_inner, n_columns = array.shape[1:3]
    blocks_per_row = -(-n_columns // BLOCK_SIZE)
    for block_index in range(start, stop):
        row, first = block_index // blocks_per_row, block_index % blocks_per_row * BLOCK_SIZE
        outer, inner = row // n_inner, row % n_inner
        block = array[outer, inner, first : first + BLOCK_SIZE].T
        if are_masks:
            _decode_mask_block(
                block, half_bits, uncovered_id, ids[outer, inner, first : first + BLOCK_SIZE]
            )
        else:
            _decode_logit_block(
                block, half_bits, uncovered_id, ids[outer, inner, first : first + BLOCK_SIZE]
            )


def _decode_array(array: Array, uncovered_id: int, are_masks: bool) -> Any:
    """Return the ids of masks or logits, decoded in threads; NotImplemented for long doubles."""
    half_bits = HALF_BITS.get(array.dtype)
    if half_bits is None and array.dtype.itemsize > 8:
        return NotImplemented
    array = make_readonly_view(
        array.view(np.int16 if half_bits else np.uint8 if array.dtype == bool else array.dtype)
    )
    ids = np.empty(array.shape[:3], np.int16 if array.shape[3] < 1 << 15 else np.int32)
    n_blocks = array.shape[0] * array.shape[1] * -(-array.shape[2] // BLOCK_SIZE)
    run_tasks(
        lambda chunk: _decode_blocks(
            array, half_bits, uncovered_id, are_masks, chunk.start, chunk.stop, ids
        ),
        split_range(n_blocks, array.size // ENTRIES_PER_THREAD),
    )
    return ids


def decode_logits(logits: Array, noise: int, backend: Backend) -> Any:
    if (
        logits.shape[3] >= ARGMAX_THRESHOLD
        and logits.flags.c_contiguous
        and logits.dtype in (np.float32, np.float64)
    ):
        ids = logits.argmax(axis=3, keepdims=True)  # vectorised along rows; returns the first NaN
        ids = np.where(np.isnan(np.take_along_axis(logits, ids, axis=3)), INVALID_ID, ids)[..., 0]
        return np.where(logits.any(axis=3), ids, noise) if noise else ids
    return _decode_array(logits, noise, are_masks=False)


def decode_one_hot(masks: Array, background: int, backend: Backend) -> Any:
    return _decode_array(masks, background, are_masks=True)
