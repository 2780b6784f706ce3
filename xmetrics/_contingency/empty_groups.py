"""Scoring of a table whose groups are mostly empty, without statistics for each empty group."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._backends import HOST, Array, get_array_backend
from .._core import Request
from .._primitives import factorize, is_compact
from .._structures import ERROR_KIND_COUNT, SparseTable, Table

MIN_GROUP_COUNT = 1 << 12  # the statistics of fewer groups cost less than renumbering them


def has_mostly_empty_groups(table: Table) -> bool:
    """Return whether `score_occupied_groups` needs much less memory than scoring every group."""
    return (
        table.bounds.n_items >= MIN_GROUP_COUNT
        and isinstance(table, SparseTable)
        and len(table.batch_shape) == 1
        and not is_compact(table.bounds.n_items, table.size + _count_nonzero_errors(table))
    )


def _count_nonzero_errors(table: Table) -> int:
    """Return the number of nonzero error counters, an upper bound on the groups with errors."""
    return (
        0 if table.error_counts is None else int(table.backend.xp.count_nonzero(table.error_counts))
    )


def score_occupied_groups(
    table: Table, request: Request, score: Callable[[Table], dict[str, Any]]
) -> dict[str, Any]:
    """Return `score(table)`, from a table of the occupied groups and one empty group."""
    compact, groups = _drop_empty_groups(table.to_sparse())
    group_count = table.bounds.n_items

    def expand_result(name: str, value: Any) -> Any:
        if (pack := request.queries[name].score.make_result) is not None:
            return pack(*[_expand_groups(field, groups, group_count) for field in value])
        return _expand_groups(value, groups, group_count)

    return {name: expand_result(name, value) for name, value in score(compact).items()}


def _drop_empty_groups(table: SparseTable) -> tuple[SparseTable, Array]:
    """Return a table of the groups with samples or errors, and their ids as a sorted NumPy array.

    The table has one more group at the end, which is empty and stands for all dropped groups.
    """
    backend, xp, error_counts = table.backend, table.backend.xp, table.error_counts
    ids = table.item
    if error_counts is not None:
        ids = xp.concat([ids, backend.as_index(xp.nonzero(error_counts)[0])])
    groups, codes = factorize(ids, backend)
    if error_counts is not None:
        error_counts = xp.concat(
            [xp.take(error_counts, groups, axis=0), backend.zeros((1, ERROR_KIND_COUNT), xp.int64)]
        )
    group_count = groups.shape[0] + 1
    compact = replace(
        table,
        bounds=replace(table.bounds, n_items=group_count),
        error_counts=error_counts,
        batch_shape=(group_count,),
        item=xp.take(codes, backend.arange(0, table.size)) if group_count > 1 else None,
    )
    return compact, backend.to_numpy(groups)


def _expand_groups(values: Array, groups: Array, group_count: int) -> Array:
    """Return shape (group_count, ...): `values[i]` at `groups[i]`, and `values[-1]` elsewhere."""
    backend = get_array_backend(values) or HOST
    if backend is HOST:
        expanded = np.full((group_count, *values.shape[1:]), values[-1])
        expanded[groups] = values[:-1]
        return expanded
    index = np.full(group_count, len(groups), np.int32)
    index[groups] = np.arange(len(groups))
    return backend.xp.take(values, backend.from_numpy(index), axis=0)
