"""Slicing, gathering, concatenating and masking arrays of any backend."""

import numpy as np

from .._backends import HOST, Array, Backend


def make_slices(length: int, step: int) -> list[slice]:
    """Return consecutive slices of at most `step` elements that cover `range(length)`."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def get_block_size(backend: Backend) -> int:
    """Return the number of elements per temporary array.

    A block fits the cache on the host, and amortises a kernel launch on a device.
    """
    return 1 << 17 if backend is HOST else 1 << 23


def take_rows(array: Array, index: Array, backend: Backend) -> Array:
    """Return `array[index]` for an integer `index` of shape (n,).

    `index` must not be negative, which saves torch three kernel launches.
    """
    if backend is HOST:
        # `ndarray.take` is faster, but first copies an entire array that is not in C order.
        is_contiguous = type(array) is np.ndarray and array.flags.c_contiguous
        return array.take(index, 0) if is_contiguous else array[index]
    if backend.library == "torch":
        return array.index_select(0, index)
    return backend.xp.take(array, index, axis=0)


def apply_weights(values: Array, weights: Array | None) -> Array:
    """Return `values`, of shape (n,) or (n, d), with each row times its entry of `weights` (n,).

    If `weights` is None, `values` is returned as it is.
    """
    if weights is None:
        return values
    return values * (weights if values.ndim == 1 else weights[:, None])


def slice_optional(array: Array | None, index: slice | Array) -> Array | None:
    """Return `array[index]`, or None if `array` is None."""
    return None if array is None else array[index]


def concat_blocks(blocks: list[Array], backend: Backend) -> Array:
    """Return `blocks` concatenated along axis 0. A single block is not copied."""
    return blocks[0] if len(blocks) == 1 else backend.xp.concat(blocks)


def combine_masks(first: Array | None, second: Array) -> Array:
    """Return `first & second` for boolean masks. None stands for a mask that is all True."""
    return second if first is None else first & second
