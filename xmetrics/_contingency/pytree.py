"""A `Contingency` of declared size as a JAX pytree.

JAX's default mode has no 64-bit arrays, and `lax.scan` needs the same dtypes before and after a
weighted update. So the leaves are always these three, each with one more leading axis:

    counts      int32 limbs of the integer part of each cell, least significant first
    remainders  two floats whose sum is the fractional part of a weighted cell
    errors      int32 limbs of the error counters

The leaves of two tables add to those of their sum, so `lax.psum` of a table is correct.
"""

import sys
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from .._backends import (
    HOST,
    HOST_CONTEXT,
    Array,
    Backend,
    JaxBackend,
    get_array_backend,
    get_context,
    is_instance,
)
from .._backends.jax_backend import get_user_float
from .._core import ResolvedOptions
from .._inputs.label_pairs import get_declared_ranges
from .._kernels.labels.table_builder import get_fixed_bounds
from .._runtime.torch_compile import is_compiling
from .._structures import FRACTIONAL, DenseTable, Table, TableBounds, make_empty_table
from .accumulator import TableAccumulator
from .provenance import Provenance

LIMB_BITS, LIMB_COUNT = 18, 3  # 54 bits, with headroom in int32 for sums over 8,192 shards
MAX_INTEGER = 2.0**53

type Leaves = tuple[Array, ...]


@dataclass(frozen=True)
class TableSpec:
    """The static part of a table. `bounds_key` is None if it is empty and has no shape yet."""

    options_key: str  # `repr(options)`, by which JAX compares and hashes the options
    options: ResolvedOptions = field(compare=False, repr=False)
    bounds_key: tuple[Any, ...] | None = None
    batch_shape: tuple[int, ...] = ()
    categories: tuple[tuple[Any, ...] | None, ...] = ()
    is_grouped: bool = False


class PytreeMixin:
    """The methods of `Contingency` through which JAX flattens it and rebuilds it from leaves."""

    _options: ResolvedOptions
    _trace_state: Any = None  # identifies the JAX transformation in which the table was created
    _flattened: tuple[Leaves, TableSpec]  # only in a table that JAX has rebuilt

    @classmethod
    @cache  # JAX rejects a second registration
    def _register_pytree(cls) -> None:
        sys.modules["jax"].tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _init_pytree(self) -> None:
        """If JAX is imported, register the class and record the transformation in progress."""
        if "jax" in sys.modules and not is_compiling():
            self._register_pytree()
            self._trace_state = _get_trace_state()

    def _prepare_jax_update(self, backend: Backend) -> None:
        """Register the class, and raise if an update with arrays of `backend` would be lost."""
        self._register_pytree()  # JAX may have been imported after the table was created
        if backend.is_traced and self._trace_state != _get_trace_state():
            raise ValueError(
                "This Contingency comes from outside the function that JAX is tracing, so the "
                "update would be lost. Pass the table as an argument (the carry of lax.scan), "
                "and return it; or update it outside."
            )

    def _flatten(self) -> tuple[Leaves, TableSpec]:
        if "_accumulator" not in vars(self):
            return self._flattened
        accumulator, options = self._accumulator, self._options
        if accumulator.dense_table is None:
            if not accumulator.is_empty():
                raise TypeError(
                    "A Contingency without declared sizes changes shape as labels appear, so it is "
                    "not a JAX pytree. Create it with n_classes and n_clusters (and n_groups, for "
                    "groups)."
                )
            accumulator = TableAccumulator()
            accumulator.is_grouped = options.n_groups is not None
            accumulator.set_table(_make_zero_table(options), None, is_declared=True)
        context = accumulator.get_current_context()
        with context.scope():
            table = accumulator.get_table(context)
        if table is None:
            return (), TableSpec(repr(options), options)
        if context.input_backend.library != "jax":
            table = table.to(HOST).map(np.array, HOST)
        categories = tuple(tuple(labels) if labels else None for labels in table.categories)
        return _encode_leaves(table), TableSpec(
            repr(options),
            options,
            table.bounds.key,
            table.batch_shape,
            categories,
            accumulator.is_grouped,
        )

    @classmethod
    def _unflatten(cls, spec: TableSpec, leaves: Leaves) -> Self:
        table = cls.__new__(cls)
        table._flattened, table._options = (tuple(leaves), spec), spec.options
        table._init_pytree()
        # Tracers must be read in their own trace. Other leaves are read when the table is used.
        if _has_table_shapes(leaves, spec) and is_instance(leaves[0], "jax.core", "Tracer"):
            _ = table._accumulator
        return table

    @cached_property
    def _accumulator(self) -> TableAccumulator:
        """The counts of a table that JAX has rebuilt. Any other table assigns this attribute."""
        (leaves, spec), accumulator = self._flattened, TableAccumulator()
        if leaves:
            context = get_context(get_array_backend(leaves[0]))
            is_traced = context.input_backend.is_traced
            table = _decode_leaves(leaves, spec, context.input_backend if is_traced else HOST)
            with nullcontext() if is_traced else sys.modules["jax"].ensure_compile_time_eval():
                accumulator.set_table(
                    table, None if context is HOST_CONTEXT else context, is_declared=True
                )
            accumulator.is_grouped = spec.is_grouped
            # The options of an update are not among the leaves.
            accumulator.provenance = Provenance(lacks_dropped=True, is_decoded=True)
        return accumulator


def _get_trace_state() -> Any:
    """Return a value that identifies the JAX transformation in progress."""
    from jax.extend.core import get_opaque_trace_state

    return get_opaque_trace_state()


def _make_zero_table(options: ResolvedOptions) -> Table | None:
    """Return a host table without samples; None unless `options` fix its shape."""
    group_count = options.n_groups
    bounds = get_fixed_bounds((group_count or 1, *get_declared_ranges(options)))
    if bounds is None or options.axis is not None:
        return None
    table = make_empty_table((group_count,) if group_count else (), HOST)
    table.bounds = bounds
    return table


def _encode_leaves(table: Table) -> Leaves:
    """Return the three leaves of a dense `table`, which is in NumPy or in JAX."""
    backend, xp = table.backend, table.backend.xp
    float_info = np.finfo(get_user_float())
    with backend.scope():
        counts = backend.as_float64(table.counts)
        integers = xp.floor(xp.minimum(counts, MAX_INTEGER))
        remainder = counts - integers
        rounded = xp.astype(remainder, float_info.dtype)
        if backend is not HOST:  # XLA may skip the rounding of a conversion that is reversed
            rounded = sys.modules["jax"].lax.reduce_precision(
                remainder, float_info.nexp, float_info.nmant
            )
        leaves = (
            _split_limbs(integers, backend),
            xp.astype(xp.stack([rounded, remainder - rounded]), float_info.dtype),
            _split_limbs(table.error_counts, backend),
        )
        if isinstance(backend, JaxBackend):
            return tuple(map(backend.restore_sharding, leaves))
        return leaves


def _split_limbs(integers: Array, backend: Backend) -> Array:
    """Return int32 limbs of shape (LIMB_COUNT, *integers.shape), least significant first."""
    xp, integers = backend.xp, backend.as_index(integers)
    limbs = [(integers >> LIMB_BITS * i) & ((1 << LIMB_BITS) - 1) for i in range(LIMB_COUNT)]
    return xp.astype(xp.stack(limbs), xp.int32)


def _join_limbs(limbs: Array, backend: Backend) -> Array:
    """Return the int64 values of shape `limbs.shape[1:]` that `_split_limbs` has split."""
    return sum(backend.as_index(limbs[i]) << LIMB_BITS * i for i in range(LIMB_COUNT))


def _has_table_shapes(leaves: Leaves, spec: TableSpec) -> bool:
    """Return whether `leaves` are those of one table. `jax.tree.map` may return any objects."""
    if spec.bounds_key is None:
        return False
    shape_and_dtype = getattr(leaves[0], "shape", None), getattr(leaves[0], "dtype", None)
    return shape_and_dtype == ((LIMB_COUNT, *TableBounds(*spec.bounds_key).shape), np.int32)


def _decode_leaves(leaves: Leaves, spec: TableSpec, backend: Backend) -> DenseTable:
    """Return the table on `backend`. Its counts are float64 if they are traced or weighted."""
    if spec.bounds_key is None or not _has_table_shapes(leaves, spec):
        raise ValueError(
            "The leaves of this Contingency are not those of one table. If lax.scan or vmap has "
            "stacked several, select one with jax.tree.map(lambda leaf: leaf[i], table)."
        )
    with backend.scope():
        limbs, remainders, error_limbs = map(backend.view, leaves)
        counts, errors = _join_limbs(limbs, backend), _join_limbs(error_limbs, backend)
        if backend.is_traced or remainders.any() or errors[:, FRACTIONAL].any():
            counts = counts + backend.xp.sum(backend.as_float64(remainders), axis=0)
    categories = tuple(list(labels) if labels else None for labels in spec.categories)
    bounds = TableBounds(*spec.bounds_key)
    return DenseTable(backend, bounds, counts, errors, spec.batch_shape, categories)
