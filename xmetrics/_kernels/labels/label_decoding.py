"""Decoding integer ids from logits and from one-hot masks, along the last axis."""

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._runtime.dispatch import kernel
from ..._structures import LabelBatch

INVALID_ID = -2  # outside every table, so counting records it in the error counters
OVERLAP_ID = -3  # marks a sample that is in several masks, and is dropped
BFLOAT16 = np.dtype("V2")  # NumPy has no bfloat16, so its bits are viewed as this dtype


def decode_batch(samples: LabelBatch, backend: Backend) -> LabelBatch:
    """Return `samples` with any masks or logits replaced by ids. Overlapping masks are ignored."""
    true, pred, ignore = samples.true, samples.pred, samples.ignore
    if pred.ndim == 4:
        pred = decode_logits(pred, samples.noise, backend)
    if true.ndim == 4:
        true = decode_one_hot(true, samples.background, backend)
        ignore = (*(ignore or ()), OVERLAP_ID)
    return samples.replace_ids(true, pred, ignore)


def to_comparable(array: Array, backend: Backend) -> Array:
    """Return `array` in a dtype that every backend can compare and reduce."""
    xp = backend.xp
    if backend is HOST and array.dtype == BFLOAT16:
        return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if array.dtype == xp.bool:
        return xp.astype(array, xp.int8)
    # torch cannot order its wider unsigned integers.
    return backend.as_index(array) if xp.isdtype(array.dtype, "unsigned integer") else array


def _find_first_true(flags: Array, backend: Backend) -> Array:
    """Return the index of the first True along the last axis, or its length if there is none.

    Unlike argmax, this does not copy strided input, and ties do not depend on the library.
    """
    xp, length = backend.xp, flags.shape[-1]
    indices = xp.astype(backend.arange(0, length), xp.int16 if length < 1 << 15 else xp.int32)
    return backend.as_index(xp.min(xp.where(flags, indices, length), axis=-1))


@kernel("numba", seconds=lambda logits, *_: 3e-9 * logits.size)
def decode_logits(logits: Array, noise: int, backend: Backend) -> Array:
    """Return the index of each sample's first maximum, as integers of shape `logits.shape[:3]`.

    `logits` has shape (n_outer, n_inner, length, n_clusters). The id is `noise` if all entries are
    0, and INVALID_ID if any is NaN.
    """
    xp, logits = backend.xp, to_comparable(logits, backend)
    ids = _find_first_true(logits == xp.max(logits, axis=-1, keepdims=True), backend)
    if noise:
        ids = xp.where(xp.any(logits != 0, axis=-1), ids, noise)
    return xp.where(xp.any(logits != logits, axis=-1), INVALID_ID, ids)


@kernel("numba", seconds=lambda masks, *_: 3e-9 * masks.size)
def decode_one_hot(masks: Array, background: int, backend: Backend) -> Array:
    """Return the index of each sample's mask, as integers of shape `masks.shape[:3]`.

    `masks` has shape (n_outer, n_inner, length, n_classes). The id is `background` if no mask is
    set, OVERLAP_ID if several are, and INVALID_ID if an entry is neither 0 nor 1.
    """
    xp, masks = backend.xp, to_comparable(masks, backend)
    is_set = masks == 1
    n_set = xp.sum(xp.astype(is_set, xp.int8), axis=-1, dtype=xp.int32)
    ids = xp.where(n_set == 0, background, _find_first_true(is_set, backend))
    ids = xp.where(n_set > 1, OVERLAP_ID, ids)
    return xp.where(xp.all((masks == 0) | is_set, axis=-1), ids, INVALID_ID)
