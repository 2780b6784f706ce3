"""Features in a Dask array: each chunk is processed on a worker, which returns only results."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import Any, override

import numpy as np

from .._backends import HOST, Array
from .._primitives import slice_optional
from .._runtime.dask_reduction import reduce_tasks
from .feature_matrix import FeatureMatrix, wrap_numpy_matrix, wrap_sparse_matrix

GATHER_COPY_COUNT = 4  # peak copies of gathered rows, which are concatenated, sorted and converted
DEFAULT_MEMORY_LIMIT = 8 << 30  # bytes; used if dask.distributed is not installed


def wrap_dask_matrix(array: Any) -> FeatureMatrix:
    """Return a `FeatureMatrix` of a Dask array, with known chunk sizes and unsplit rows."""
    array = array.copy().compute_chunk_sizes() if math.isnan(array.size) else array
    return DaskFeatureMatrix(array.rechunk({1: -1}) if array.ndim == 2 else array, HOST)


class DaskFeatureMatrix(FeatureMatrix):
    """Rows that are read by `reduce_chunks`, or by `take` and `gather` if they fit in memory."""

    @property
    @override
    def is_one_block(self) -> bool:
        return False

    @override
    def materialize_if_small(self) -> FeatureMatrix:
        return self

    @override
    def select_rows(self, index: Array) -> FeatureMatrix:
        import dask.array as da

        if np.any(np.diff(index) <= 0):
            return self._replace(array=self.array[index])
        # Dask's own indexing would put a Python integer for each row into the graph.
        sizes, columns = self.array.chunks
        keep = np.zeros((self.shape[0], 1), bool)
        keep[index] = True
        counts = np.diff(np.searchsorted(index, np.cumsum([0, *sizes])))
        selected = da.map_blocks(
            _select_rows, self.array, da.from_array(keep, (sizes, 1)),
            chunks=(tuple(counts.tolist()), columns), meta=self.array,
        )  # fmt: skip
        return self._replace(array=selected.blocks[np.flatnonzero(counts).tolist()])

    @override
    def take(self, index: Array) -> Array:
        # In ascending order, no rows need to pass between workers.
        ascending, position = np.unique(index, return_inverse=True)
        return self.select_rows(ascending).gather().take(position)

    @override
    def gather(self) -> FeatureMatrix:
        if self.array.nbytes > (max_bytes := _get_memory_limit() // GATHER_COPY_COUNT):
            raise MemoryError(
                f"This index needs all points in one process, but X is a Dask array of "
                f"{self.array.nbytes / 1e9:,.1f} GB, and the limit is {max_bytes / 1e9:,.1f} GB. "
                "Score a subset, with sample_size= for a silhouette or with mask=. The centroid "
                "indices, and silhouettes with metric='cosine' or 'sqeuclidean', run on the "
                "workers."
            )
        return _wrap_chunk(self.array.compute(), self.prepare)

    @override
    def reduce_chunks[Result](
        self,
        work: Callable[..., Result],
        combine: Callable[[Result, Result], Result],
        *columns: Array | None,
    ) -> Result:
        from dask import delayed

        # A graph node of its own, so that its closure is sent once and not with every task.
        process = delayed(partial(_process_chunk, work, self.prepare), traverse=False)
        call, columns = delayed(operator.call), tuple(map(_downcast_codes, columns))
        bounds = pairwise(np.cumsum([0, *self.array.chunks[0]]))
        tasks = [
            call(process, chunk, *(slice_optional(x, slice(start, stop)) for x in columns))
            for chunk, (start, stop) in zip(self.array.to_delayed().ravel(), bounds, strict=True)
            if start < stop
        ]
        return reduce_tasks(tasks, partial(reduce, combine))


def _select_rows(chunk: Any, keep: Array) -> Any:
    """Return the rows of a dense or sparse `chunk` where boolean `keep`, (n_rows, 1), is True."""
    return (chunk.tocsr() if hasattr(chunk, "tocsr") else chunk)[keep[:, 0]]


def _get_memory_limit() -> int:
    """Return the memory that this process may use, in bytes."""
    try:
        from distributed.system import MEMORY_LIMIT
    except ImportError:
        return DEFAULT_MEMORY_LIMIT
    return MEMORY_LIMIT


def _wrap_chunk(chunk: Any, prepare: Callable[[Array], Array] | None) -> FeatureMatrix:
    """Return a `FeatureMatrix` of a computed `chunk`, which applies `prepare` to each block."""
    rows = (
        wrap_sparse_matrix(chunk)
        if hasattr(chunk, "tocsr")
        else wrap_numpy_matrix(np.asarray(chunk))
    )
    return rows if prepare is None else rows.compose(prepare)


def _downcast_codes(column: Array | None) -> Array | None:
    """Return nonnegative integer codes in the smallest unsigned dtype, and other columns unchanged.

    The codes are serialised into the task graph, so their size matters.
    """
    if column is None or column.dtype.kind != "i":
        return column
    return column.astype(np.min_scalar_type(column.max()))


def _process_chunk[Result](
    function: Callable[..., Result],
    prepare: Callable[[Array], Array] | None,
    chunk: Any,
    *columns: Array | None,
) -> Result:
    """Return `function(rows, *columns)` for one chunk, after undoing `_downcast_codes`."""
    widened = [HOST.as_index(x) if x is not None and x.dtype.kind == "u" else x for x in columns]
    return function(_wrap_chunk(chunk, prepare), *widened)
