"""Distinct ids and distinct tuples of ids, for sparse tables."""

from collections.abc import Sequence

import numpy as np

from .._backends import HOST, Array, Backend
from .._runtime.dispatch import kernel
from .id_range import EMPTY_RANGE, IdRange
from .scatter import scatter_sum


def compute_id_range(ids: Array, backend: Backend) -> IdRange:
    """Return the range from the minimum to the maximum of the integer `ids`, of shape (n,)."""
    xp = backend.xp
    return IdRange(int(xp.min(ids)), int(xp.max(ids))) if ids.shape[0] else EMPTY_RANGE


def is_compact(id_count: int, length: int) -> bool:
    """Return whether an array of `id_count` entries is cheaper than sorting `length` values."""
    return id_count <= 2 * length + 256


def factorize(ids: Array, backend: Backend) -> tuple[Array, Array]:
    """Return `(distinct, codes)` such that `distinct[codes] == ids`, with `distinct` ascending.

    `ids` and `codes` have shape (n,), and `distinct` (n_distinct,). All are int64.
    """
    xp = backend.xp
    id_range = compute_id_range(ids, backend)
    if not is_compact(id_range.size, ids.shape[0]):
        return factorize_wide_range(ids, backend)
    codes = ids - id_range.low if id_range.low else ids
    is_present = scatter_sum(codes, None, id_range.size, backend) > 0
    distinct = backend.as_index(xp.nonzero(is_present)[0])
    if distinct.shape[0] < id_range.size:
        codes = xp.take(xp.cumulative_sum(backend.as_index(is_present)) - 1, codes)
    return distinct + id_range.low, codes


@kernel("numba", seconds=lambda ids, _: 5e-8 * len(ids))
def factorize_wide_range(ids: Array, backend: Backend) -> tuple[Array, Array]:
    """Return `(distinct, codes)` with `distinct[codes] == ids`, for ids that span a wide range.

    `ids` and `codes` have shape (n,), and the ascending `distinct` (n_distinct,). All are int64.
    """
    distinct, _ = count_keys(backend.xp.asarray(ids, copy=True), backend)
    return distinct, backend.as_index(backend.xp.searchsorted(distinct, ids))


def _mark_run_starts(sorted_keys: Array, backend: Backend) -> Array:
    """Return a boolean mask of shape (n,) that marks the first of each run of equal keys."""
    xp = backend.xp
    first = xp.ones(min(1, sorted_keys.shape[0]), dtype=xp.bool, device=backend.device)
    return xp.concat([first, sorted_keys[1:] != sorted_keys[:-1]])


def count_keys(keys: Array, backend: Backend) -> tuple[Array, Array]:
    """Return the distinct `keys` in ascending order, and their counts. May sort `keys` in place."""
    xp = backend.xp
    if backend is HOST:
        keys.sort()
    else:
        keys = xp.sort(keys)
    starts = backend.as_index(xp.nonzero(_mark_run_starts(keys, backend))[0])
    end = backend.arange(keys.shape[0], keys.shape[0] + 1)
    return xp.take(keys, starts), xp.diff(xp.concat([starts, end]))


def _sum_by_key(
    keys: Array, weights: Array | None, key_count: int, backend: Backend
) -> tuple[Array, Array]:
    """Return the distinct `keys` in ascending order, and the sum of `weights` for each.

    `keys` are int64 in [0, key_count), of shape (n,), and may be sorted in place. `weights` are
    positive, of shape (n,), or None to count the keys.
    """
    xp = backend.xp
    if is_compact(key_count, keys.shape[0]):
        sums = scatter_sum(keys, weights, key_count, backend)
        distinct = backend.as_index(xp.nonzero(sums > 0)[0])
        return distinct, xp.take(sums, distinct)
    if weights is None:
        return count_keys(keys, backend)
    order = np.argsort(keys) if backend is HOST else xp.argsort(keys)
    keys = xp.take(keys, order)
    is_run_start = _mark_run_starts(keys, backend)
    distinct = keys[is_run_start]
    run_index = xp.cumulative_sum(backend.as_index(is_run_start)) - 1
    return distinct, scatter_sum(run_index, xp.take(weights, order), distinct.shape[0], backend)


def _count_bits(id_range: IdRange) -> int:
    """Return the number of bits that an offset within `id_range` needs."""
    return max(id_range.size - 1, 0).bit_length()


@kernel("numba", seconds=lambda columns, *_: 2e-8 * len(columns[0]))
def sum_by_tuple(
    columns: Sequence[Array], id_ranges: Sequence[IdRange], weights: Array | None, backend: Backend
) -> tuple[list[Array], Array]:
    """Return the distinct rows of `columns`, in any order, and the sum of `weights` for each.

    `columns` are two or three int64 arrays of shape (n,), whose values lie in `id_ranges`.
    `weights` are positive, of shape (n,), or None to count the rows. The result is a list of
    columns and an array of sums, all of shape (n_distinct,). The cost is one sort of the rows,
    packed into int64 keys.
    """
    xp = backend.xp
    key_bits = sum(map(_count_bits, id_ranges))
    if key_bits > 63:
        return _sum_by_wide_tuple(list(columns), list(id_ranges), weights, backend)
    keys = columns[0] - id_ranges[0].low
    for column, id_range in zip(columns[1:], id_ranges[1:], strict=True):
        keys <<= _count_bits(id_range)
        keys |= column - id_range.low if id_range.low else column
    keys, sums = _sum_by_key(keys, weights, 1 << key_bits, backend)
    distinct = []
    for id_range in reversed(id_ranges[1:]):
        distinct.append((keys & ((1 << _count_bits(id_range)) - 1)) + id_range.low)
        keys >>= _count_bits(id_range)
    return [xp.add(keys, id_ranges[0].low), *reversed(distinct)], sums


def _sum_by_wide_tuple(
    columns: list[Array], id_ranges: list[IdRange], weights: Array | None, backend: Backend
) -> tuple[list[Array], Array]:
    """Return `sum_by_tuple` of `columns` whose packed key would need more than 63 bits.

    It shortens the key by factorizing the column with the widest range or, if that range is no
    larger than the number of rows, the pairs of the first two columns. It modifies both lists.
    """
    xp = backend.xp
    widest = max(range(len(id_ranges)), key=lambda i: id_ranges[i].size)
    if id_ranges[widest].size > columns[0].shape[0]:
        ids, columns[widest] = factorize(columns[widest], backend)
        id_ranges[widest] = IdRange(0, ids.shape[0] - 1)
        distinct, sums = sum_by_tuple(columns, id_ranges, weights, backend)
        distinct[widest] = xp.take(ids, distinct[widest])
        return distinct, sums
    first, second = id_ranges[:2]
    pairs = (columns[0] - first.low) * second.size + (columns[1] - second.low)
    pair_range = IdRange(0, max(first.size * second.size - 1, pairs.shape[0]))
    (pairs, last), sums = _sum_by_wide_tuple(
        [pairs, columns[2]], [pair_range, id_ranges[2]], weights, backend
    )
    return [pairs // second.size + first.low, pairs % second.size + second.low, last], sums
