"""Sums, minima and maxima by index, using each library's native scatter operation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends import HOST, Array, Backend


def scatter_add(target: Array, index: Array, values: Array | None, backend: Backend) -> Array:
    """Add each `values[i]` to `target[index[i]]`, and return `target` (under JAX, a new array).

    `target` has shape (size, ...), the integer `index` (n,), and `values` (n, ...). If `values` is
    None, each addend is 1. Repeated indices accumulate.
    """
    xp = backend.xp
    if backend is HOST:
        _scatter_add_numpy(target, index, values)
        return target
    if values is None:
        values = xp.ones(index.shape, dtype=target.dtype, device=backend.device)
    values = xp.astype(values, target.dtype, copy=False)
    if backend.library == "torch":
        return target.index_add_(0, index, values)
    if backend.library == "jax":
        return target.at[index].add(values)
    if backend.library == "cupy":
        xp.add.at(target, index, values)
        return target
    target += _reduce_by_sorting(xp.add, index, values, target.shape[0], 0, backend)
    return target


def scatter_sum(index: Array, values: Array | None, size: int, backend: Backend) -> Array:
    """Return `result` of shape (size, ...), where `result[i]` is the sum of `values[index == i]`.

    The integer `index` has shape (n,) and `values` (n, ...), whose dtype the result has. If
    `values` is None, the result is the int64 count of each index.
    """
    if values is None:
        return scatter_add(backend.zeros(size, backend.xp.int64), index, None, backend)
    target = backend.zeros((size, *values.shape[1:]), values.dtype)
    return scatter_add(target, index, values, backend)


def scatter_min(index: Array, values: Array, size: int, backend: Backend) -> Array:
    """Return `result` of shape (size,), where `result[i]` is the minimum of `values[index == i]`.

    It is infinity for an index that does not occur. `index` and the float64 `values` have shape
    (n,).
    """
    return -scatter_max(index, -values, size, backend, -math.inf)


def scatter_max(
    index: Array, values: Array, size: int, backend: Backend, initial: float = 0.0
) -> Array:
    """Return the maximum of `initial` and `values[index == i]` for each `i`, with shape (size,).

    The integer `index` and the float64 `values` have shape (n,).
    """
    target = backend.xp.full(size, initial, dtype=values.dtype, device=backend.device)
    if backend.library == "torch":
        return target.scatter_reduce_(0, index, values, "amax")
    if backend.library == "jax":
        return target.at[index].max(values)
    if backend.library == "numpy":
        np.maximum.at(target, index, values)
        return target
    if backend.library == "cupy":
        return _scatter_max_by_bits(target, index, values, backend.xp)
    return _reduce_by_sorting(backend.xp.maximum, index, values, size, initial, backend)


def _scatter_max_by_bits(target: Array, index: Array, values: Array, xp: Any) -> Array:
    """Return the float64 maximum of `target[i]` and `values[index == i]` for each `i`, in CuPy.

    CuPy's atomic maximum rounds float64 to float32, but is exact on unsigned integers. The bit
    patterns of floats sort like their values once negative ones are inverted and the others have
    their sign bit set.
    """
    sign_bit = np.uint64(1 << 63)
    target_keys, value_keys = (
        xp.where(bits >= sign_bit, ~bits, bits | sign_bit)
        for bits in (x.astype(xp.float64, copy=False).view(xp.uint64) for x in (target, values))
    )
    xp.maximum.at(target_keys, index, value_keys)
    return xp.where(target_keys >= sign_bit, target_keys ^ sign_bit, ~target_keys).view(xp.float64)


def _scatter_add_numpy(target: Array, index: Array, values: Array | None) -> None:
    """Add each `values[i]` (1 if `values` is None) to `target[index[i]]` in place, in NumPy."""
    if values is None:
        np.add.at(target, index, target.dtype.type(1))
    elif values.ndim == 2 and values.shape[1] <= 4:
        for column in range(values.shape[1]):
            _scatter_add_numpy(target[:, column], index, values[:, column])
    elif values.ndim == 1 or values.size < 1 << 13:
        np.add.at(target, index, values.astype(target.dtype, copy=False))
    else:
        # On wide rows, a product with a sparse indicator matrix is faster than add.at.
        from scipy.sparse import csc_array

        n = len(index)
        target += csc_array((np.ones(n), index, np.arange(n + 1)), (len(target), n)) @ values


def _reduce_by_sorting(
    combine: Callable[[Array, Array], Array],
    index: Array,
    values: Array,
    size: int,
    fill_value: float,
    backend: Backend,
) -> Array:
    """Return `values[index == i]` reduced with `combine` for each `i`, with shape (size, ...).

    An index that does not occur gets `fill_value`. It uses only the array API standard: a sort and
    a segmented scan. Differences of a cumulative sum would be simpler, but would lose small
    weights.
    """
    xp = backend.xp
    if index.shape[0] == 0:
        return backend.zeros((size, *values.shape[1:]), values.dtype) + fill_value
    mask_shape = (-1, *[1] * (values.ndim - 1))
    order = xp.argsort(index)
    index, values = xp.take(index, order), xp.take(values, order, axis=0)
    step = 1
    while step < index.shape[0]:
        is_same_run = xp.reshape(index[step:] == index[:-step], mask_shape)
        later, earlier = values[step:, ...], values[:-step, ...]
        values = xp.concat(
            [values[:step, ...], xp.where(is_same_run, combine(later, earlier), later)]
        )
        step *= 2
    output_index = backend.arange(0, size)
    run_ends = xp.clip(xp.searchsorted(index, output_index, side="right") - 1, 0, None)
    is_present = xp.reshape(xp.take(index, run_ends) == output_index, mask_shape)
    return xp.where(is_present, xp.take(values, run_ends, axis=0), fill_value)
