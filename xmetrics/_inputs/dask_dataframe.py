"""Conversion of Dask DataFrame columns to Dask arrays whose rows stay aligned.

A shuffle produces a different row order each time it runs. All columns are therefore combined in
one expression, in which a shared shuffle runs once.
"""

import sys
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, is_instance

_HASH_MODULUS = 1 << 64


class _IndexSummary(NamedTuple):
    """A summary of the index of consecutive rows. Summaries of partitions can be merged."""

    length: int
    range_start: int | None = None  # None unless the index is a range
    hash_sum: int = 0  # independent of the row order
    weighted_hash_sum: int = 0  # each hash times its row number


def is_dask_column(value: Any) -> bool:
    return any(is_instance(value, "dask.dataframe", name) for name in ("Series", "DataFrame"))


def convert_dask_columns(inputs: dict[str, Any]) -> dict[str, Any]:
    """Return `inputs` with Dask Series and DataFrames replaced by Dask arrays of known chunks.

    Raises ValueError if two inputs have the same index in different orders.
    """
    columns = {name: value for name, value in inputs.items() if is_dask_column(value)}
    if not columns:
        return inputs
    import dask
    import dask.array as da
    import pandas as pd

    partitions = {
        name: [value]
        for name, value in inputs.items()
        if isinstance(value, pd.Series | pd.DataFrame)
    }
    partitions |= _get_delayed_partitions(columns)
    summarize = dask.delayed(_summarize_index if len(partitions) > 1 else _summarize_length)
    (summaries,) = dask.compute(
        {name: list(map(summarize, partitions[name])) for name in partitions}
    )
    _check_index_order(summaries)
    arrays = {}
    for name, column in columns.items():
        dtype, row_shape = (
            _get_array_dtype(column),
            (len(column.columns),) if column.ndim == 2 else (),
        )
        blocks = [
            da.from_delayed(partition.to_numpy(dtype), (summary.length, *row_shape), dtype)
            for partition, summary in zip(partitions[name], summaries[name], strict=True)
        ]
        arrays[name] = da.concatenate(blocks)
    return inputs | arrays


def check_shared_shuffles(arrays: dict[str, Array]) -> None:
    """Raise if two Dask arrays depend on separate runs of a shuffle.

    That happens when the user converts the columns of one frame to arrays one at a time.
    """
    if "dask.dataframe" not in sys.modules:
        return
    shuffles = {name: find_shuffles(array) for name, array in arrays.items()}
    for (first_name, first), (name, other) in combinations(shuffles.items(), 2):
        if first - other and other - first:
            raise ValueError(
                f"{first_name} and {name} come from separate runs of a shuffle, merge or sort, "
                "whose rows may differ in order. Pass the frame's columns as series, or persist() "
                "the frame before making arrays of them."
            )


def find_shuffles(array: Array) -> set[str]:
    """Return the names of the barrier tasks of disk and network shuffles in the graph of `array`.

    Task-based shuffles are omitted, since their row order is deterministic.
    """
    names = (key[0] if isinstance(key, tuple) else key for key in array.__dask_graph__())
    return {name for name in names if str(name).startswith(("barrier-", "shuffle-barrier-"))}


def _get_array_dtype(column: Any) -> np.dtype[Any]:
    """Return the NumPy dtype that holds all values of a Dask Series or DataFrame exactly."""
    dtypes = set(column.dtypes) if column.ndim == 2 else {column.dtype}
    # Nullable integers, or several types, would pass through floats, which merges large ids.
    is_plain = len(dtypes) == 1 and all(isinstance(dtype, np.dtype) for dtype in dtypes)
    return dtypes.pop() if is_plain else np.dtype(object)


def _get_delayed_partitions(columns: dict[str, Any]) -> dict[str, list[Any]]:
    """Return the delayed partitions of each of `columns`, all from one task graph."""
    import dask
    import dask.dataframe as dd

    settings = {
        "meta": _box_partition(None)[:0],
        "enforce_metadata": False,
        "clear_divisions": True,
    }
    boxed = [dd.map_partitions(_box_partition, column, **settings) for column in columns.values()]
    boxed_partitions = iter(dd.concat(boxed).to_delayed())
    return {
        name: [
            dask.delayed(_unbox_partition)(next(boxed_partitions))
            for _ in range(column.npartitions)
        ]
        for name, column in columns.items()
    }


def _box_partition(partition: Any) -> Any:
    """Return `partition` inside a Series of length 1, so that `concat` keeps its dtype."""
    import pandas as pd

    box: Array = np.empty(1, object)
    box[0] = partition
    return pd.Series(box, dtype=object)


def _unbox_partition(box: Any) -> Any:
    return box.iloc[0]


def _summarize_length(partition: Any) -> _IndexSummary:
    """Return a summary with only the length, for when there is no other index to compare."""
    return _IndexSummary(len(partition))


def _summarize_index(partition: Any) -> _IndexSummary:
    """Return the summary of one partition. Without an index it counts as a default range."""
    import pandas as pd

    index, length = getattr(partition, "index", None), len(partition)
    if index is None or not length:
        return _IndexSummary(length, range_start=0)
    start = int(index[0]) if isinstance(index[0], int | np.integer) else None
    is_range = start is not None and index.equals(pd.RangeIndex(start, start + length))
    hashes = pd.util.hash_pandas_object(index).to_numpy()
    weighted_sum = hashes @ np.arange(length, dtype=np.uint64)
    return _IndexSummary(length, start if is_range else None, int(hashes.sum()), int(weighted_sum))


def _merge_summaries(summaries: list[_IndexSummary]) -> _IndexSummary:
    """Return the summary of consecutive partitions.

    `range_start` is 0 for a default index, which in Dask may restart in each partition.
    """
    length, hash_sum, weighted_sum, is_default = 0, 0, 0, True
    for summary in summaries:
        is_default &= summary.range_start in (0, length)
        hash_sum += summary.hash_sum
        weighted_sum += summary.weighted_hash_sum + length * summary.hash_sum
        length += summary.length
    return _IndexSummary(
        length, 0 if is_default else None, hash_sum % _HASH_MODULUS, weighted_sum % _HASH_MODULUS
    )


def _check_index_order(summaries: dict[str, list[_IndexSummary]]) -> None:
    """Raise if two arguments, given by their partitions' summaries, permute the same index."""
    merged = {name: _merge_summaries(summaries[name]) for name in summaries}
    indexed = [(name, summary) for name, summary in merged.items() if summary.range_start is None]
    for (first_name, first), (name, other) in combinations(indexed, 2):
        if (first.length, first.hash_sum) == (other.length, other.hash_sum) and first != other:
            raise ValueError(
                f"{first_name} and {name} have the same index in different orders. To pair samples "
                "by name, join them into one frame first; by position, reset one index."
            )
