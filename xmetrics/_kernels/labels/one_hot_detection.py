"""Detecting one-hot masks and member lists that were passed as labels by mistake."""

import itertools
import math
from typing import Any

import numpy as np

from ..._backends import HOST, Array, Backend

SAMPLED_LINES = 64
CORNER_LENGTH = 32  # entries along each axis


def find_one_hot_axis(
    arrays: list[Array], axes: list[int], pooled: bool, backend: Backend
) -> int | None:
    """Return the first of `axes` along which `arrays`, all of one shape, are one-hot, or None.

    `pooled` means that all samples are scored together; one strictly one-hot array then suffices.
    """
    xp, candidate_axes = backend.xp, [axis for axis in axes if arrays[0].shape[axis] > 1]
    if backend is HOST:
        candidate_axes = [
            axis for axis in candidate_axes if any(_may_be_one_hot(array, axis) for array in arrays)
        ]
    if not candidate_axes:
        return None
    is_binary = xp.all(xp.stack([xp.all(_is_zero_or_one(array, backend)) for array in arrays]))
    is_one_hot = [
        is_binary & _are_one_hot(arrays, axis, pooled, backend) for axis in candidate_axes
    ]
    return next(itertools.compress(candidate_axes, backend.to_numpy(xp.stack(is_one_hot))), None)


def _may_be_one_hot(array: Array, axis: int) -> bool:
    """Return whether sampled lines along `axis` look one-hot, which justifies a full read."""
    lines_per_axis = math.ceil(SAMPLED_LINES ** (1 / (array.ndim - 1)))
    indices: list[Any] = [range(0, length, -(-length // lines_per_axis)) for length in array.shape]
    indices[axis], max_nonzero = [slice(None)], 0
    for line in itertools.product(*indices):
        max_nonzero = max(max_nonzero, int(np.count_nonzero(array[line])))
        if max_nonzero > 1:
            break
    return max_nonzero == 1


def _are_one_hot(arrays: list[Array], axis: int, pooled: bool, backend: Backend) -> Array:
    """Return a boolean scalar array: whether the binary `arrays` are masks along `axis`.

    They are if every array has at least half of its samples in one mask and none in two, or if
    `pooled` and one array is strictly one-hot. Masks that omit most samples cannot be told from a
    batch of images with small objects.
    """
    xp, covers_majority, covers_all = backend.xp, [], []
    for array in map(backend.as_index, arrays):
        n_set = xp.sum(array, axis=axis, dtype=array.dtype)
        half = (math.prod(n_set.shape) + 1) // 2
        covers_majority.append(xp.all(n_set <= 1) & (xp.sum(n_set, dtype=n_set.dtype) >= half))
        covers_all.append(xp.all(n_set == 1))
    are_masks = xp.all(xp.stack(covers_majority))
    return are_masks | xp.any(xp.stack(covers_all)) if pooled else are_masks


def _is_zero_or_one(array: Array, backend: Backend) -> Array:
    if not backend.xp.isdtype(array.dtype, ("signed integer", "real floating")):
        array = backend.as_index(array)
    return (array == 0) | (array == 1)


def are_member_lists(true: Array, pred: Array, backend: Backend) -> bool:
    """Return whether `true` and `pred` contain the same values, each exactly once."""
    xp = backend.xp

    def sort_flat(array: Array) -> Array:
        return xp.sort(xp.reshape(backend.as_index(array), (-1,)))

    def has_duplicates(sorted_values: Array) -> bool:
        return bool(xp.any(sorted_values[1:] == sorted_values[:-1]))

    # A corner of an image already has duplicates, which avoids two full sorts.
    if has_duplicates(
        sort_flat(true[tuple([slice(min(CORNER_LENGTH, length)) for length in true.shape])])
    ):
        return False
    sorted_true = sort_flat(true)
    return not has_duplicates(sorted_true) and bool(xp.all(sorted_true == sort_flat(pred)))
