"""A feature matrix that is converted block by block, so that it is never copied in full."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, Array, Backend
from .._primitives import concat_blocks, get_block_size, make_slices, take_rows
from .._runtime.blas_threads import limit_blas_threads
from .._runtime.thread_pool import get_thread_count, map_ordered, run_tasks

THREADING_THRESHOLD = 1 << 20  # elements; one thread reads fewer before a second has started


class FeatureMatrix(NamedTuple):
    """An `array` of shape (n_samples, n_features), whose rows pass through `prepare` when read."""

    array: Array
    backend: Backend
    prepare: Callable[[Array], Array] | None = None  # on the host, it returns C-ordered floats

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape[0], self.array.shape[1]

    def read_block(self, row_slice: slice) -> Array:
        """Return the prepared rows in `row_slice`, as a dense array."""
        rows = self.array[row_slice, :]
        return rows if self.prepare is None else self.prepare(rows)

    def take(self, index: Array) -> Array:
        """Return the prepared rows at the integer `index`, with shape (len(index), n_features)."""
        rows = take_rows(self.array, index, self.backend)
        return rows if self.prepare is None else self.prepare(rows)

    def select_rows(self, index: Array) -> FeatureMatrix:
        """Return the matrix of the rows at `index`, in that order. A SciPy matrix stays sparse."""
        if self.is_sparse:
            return self._replace(array=self.array[index])
        return FeatureMatrix(self.take(index), self.backend)

    def select_columns(self, index: Array) -> FeatureMatrix:
        """Return the matrix of the columns at the integer `index`, in that order."""
        if self.is_sparse:
            return self._replace(array=self.array[:, index])
        return self._replace(array=self.backend.xp.take(self.array, index, axis=1))

    @property
    def is_sparse(self) -> bool:
        """Whether `array` is a CSR matrix without transforms, which kernels may read directly."""
        return self.prepare is _densify_block

    def gather(self) -> FeatureMatrix:
        """Return the matrix in the memory of this process. The Dask subclass computes it."""
        return self

    def reduce_chunks[Result](
        self,
        function: Callable[..., Result],
        combine: Callable[[Result, Result], Result],
        /,
        *columns: Array | None,
    ) -> Result:
        """Return `function(chunk, *chunk_columns)`, reduced over the chunks with `combine`.

        Each chunk is a `FeatureMatrix`; a matrix in memory is a single chunk. `columns` have shape
        (n_samples,) or are None, and are sliced to match. Dask sends `function` to its workers, so
        it should not capture arrays with an entry per sample.
        """
        return function(self, *columns)

    def compose(self, transform: Callable[[Array], Array]) -> FeatureMatrix:
        """Return a matrix that also applies `transform` to each block of rows that is read."""
        prepare = self.prepare or (lambda rows: rows)
        return self._replace(prepare=lambda rows: transform(prepare(rows)))

    def materialize_if_small(self) -> FeatureMatrix:
        """Return the matrix with all rows prepared, unless that copy would exceed 32 MB."""
        if self.shape[0] * self.shape[1] > 1 << 22:
            return self
        blocks = self.map(lambda block, _: block, self.get_rows_per_block())
        return FeatureMatrix(concat_blocks(list(blocks), self.backend), self.backend)

    def map[Result](
        self, function: Callable[[Array, slice], Result], rows_per_block: int, parallel: bool = True
    ) -> Iterator[Result]:
        """Return an iterator of `function(block, row_slice)` over the blocks of rows, in order.

        On the host, the blocks are processed in the thread pool if `parallel`.
        """
        row_slices = make_slices(self.shape[0], max(rows_per_block, 1))
        parallel = parallel and self.backend is HOST and len(row_slices) > 1

        def process_block(row_slice: slice) -> Result:
            return function(self.read_block(row_slice), row_slice)

        if parallel and len(row_slices) <= get_thread_count():
            return iter(run_tasks(process_block, row_slices))
        return map_ordered(process_block, row_slices, parallel)

    def map_products[Result](
        self, function: Callable[[Array, slice], Result], rows_per_block: int, width: int = 0
    ) -> Iterator[Result]:
        """Yield `function(block, row_slice)` for each block, for a `function` that calls BLAS.

        `width` is the number of values that `function` computes per row. The blocks are processed
        in the thread pool only if BLAS can be limited to one thread.
        """
        row_count, feature_count = self.shape
        with limit_blas_threads(self.backend, row_count * max(feature_count, width)) as parallel:
            yield from self.map(function, rows_per_block, parallel)

    def get_rows_per_block(self, width: int = 0) -> int:
        """Return the rows per block for temporaries with `max(n_features, width)` columns."""
        return max(get_block_size(self.backend) // max(self.shape[1], width), 16)

    def get_rows_per_distance_block(self, width: int) -> int:
        """Return the rows per block for computing `width` distances per row and summing them."""
        if width < self.shape[0] and (self.prepare or not hasattr(self.array, "tocsr")):
            return self.get_rows_per_block(width)
        return max(4 * get_block_size(self.backend) // width, 1)

    @property
    def is_one_block(self) -> bool:
        """Whether a kernel should read `array` directly, in one call."""
        return self.prepare is None and (
            self.backend is not HOST or self.array.size < THREADING_THRESHOLD
        )

    @property
    def rows_per_kernel(self) -> int:
        """The number of rows per call of a kernel that bounds its own temporaries."""
        row_count, feature_count = self.array.shape
        if self.is_one_block:
            return row_count
        if self.prepare is not None:
            return 2 * get_block_size(self.backend) // feature_count
        # Each thread gets the same number of equal blocks, of about 2**19 to 2**22 elements.
        element_count, thread_count = row_count * feature_count, get_thread_count()
        blocks_per_thread = -(-element_count // (thread_count << 22))
        return -(-row_count // (min(thread_count, element_count >> 19) * blocks_per_thread))


def _densify_block(block: Any) -> Array:
    """Return the SciPy matrix `block` as a C-ordered float32 or float64 array."""
    return wrap_numpy_matrix(block.toarray()).read_block(slice(None))


def wrap_sparse_matrix(matrix: Any) -> FeatureMatrix:
    """Return a SciPy matrix as a `FeatureMatrix` in canonical CSR format.

    Code without a sparse kernel reads it as dense blocks.
    """
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return FeatureMatrix(matrix, HOST, _densify_block)


def wrap_numpy_matrix(array: Array) -> FeatureMatrix:
    """Return a 2-D NumPy array as a `FeatureMatrix` whose blocks are C-ordered floats.

    float16 and float32 are read as float32, and every other dtype as float64.
    """
    dtype: Any = array.dtype
    if dtype.char in "fd" and dtype.isnative and array.flags.c_contiguous:
        return FeatureMatrix(array, HOST)
    dtype = np.float32 if dtype.char in "ef" else np.float64
    return FeatureMatrix(array, HOST, lambda block: np.ascontiguousarray(block, dtype))
