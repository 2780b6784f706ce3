"""The storage of a `Contingency`: where its counts are, and how batches are added to them.

Every change is one assignment or one kernel call, so an interrupted update is atomic.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._backends import HOST, HOST_CONTEXT, ExecutionContext
from .._core import Request, ResolvedOptions
from .._inputs.broadcasting import Shape
from .._inputs.label_pairs import LabelPair
from .._inputs.one_hot import check_not_one_hot
from .._kernels.labels.histogram import accumulate_cooccurrences
from .._kernels.labels.planned_counting import (
    BatchPlan,
    SampleArrays,
    accumulate_planned_batch,
    score_planned_batch,
)
from .._kernels.labels.table_builder import get_fixed_bounds
from .._structures import (
    ERROR_KIND_COUNT,
    GROUP_AXIS,
    DenseTable,
    Table,
    TableBounds,
    add_table_inplace,
    make_empty_table,
    to_dense,
)
from .construction import count_label_pair
from .dropped_samples import DroppedSamples
from .error_counts import check_error_counts
from .merging import check_mergeable, merge_tables
from .option_merging import has_declared_bounds, merge_table_options
from .provenance import Provenance, drops_samples, merge_provenances


class TableState(NamedTuple):
    """Everything that defines a `Contingency` at one time."""

    table: Table | None  # None without samples
    options: ResolvedOptions
    is_grouped: bool  # the batch axis came from `groups`, and so may grow
    context: ExecutionContext | None
    provenance: Provenance | None = None  # None: infer it from `options`
    unmerged_parts: Sequence[Table] = ()  # counts that are still to be added to `table`


class TableAccumulator:
    """Counts that grow batch by batch.

    With declared sizes they are one `dense_table`, which is updated in place. Otherwise they are a
    list, `partial_tables`, each at most half the size of the one before, so that the amortised
    cost of an update is proportional to its batch.
    """

    def __init__(self) -> None:
        self.context: ExecutionContext | None = None  # None: no array yet; the host meanwhile
        self.dense_table: DenseTable | None = None  # in arrays of the input backend
        self.partial_tables: list[Table] = []
        self.is_grouped = False
        self.was_reset = False
        self.is_captured = False  # a CUDA graph adds to `dense_table` whenever it is replayed
        self.provenance = Provenance()

    @classmethod
    def from_state(cls, state: TableState) -> TableAccumulator:
        """Return an accumulator that owns `state.table`. `state` has no `unmerged_parts`."""
        accumulator, table, is_declared = cls(), state.table, False
        if table is not None:
            accumulator.provenance = state.provenance or Provenance.from_options(state.options)
            is_declared = has_declared_bounds(state.options, table, state.is_grouped)
        accumulator.is_grouped = state.is_grouped
        accumulator.set_table(table, state.context, is_declared)
        return accumulator

    def get_current_context(self) -> ExecutionContext:
        return HOST_CONTEXT if self.context is None else self.context.get_current()

    def get_table(self, context: ExecutionContext) -> Table | None:
        """Return all counts on `context.accumulator_backend`. The next update may change them."""
        if self.dense_table is not None:
            return _view_table(self.dense_table, context)
        self.merge_parts()
        return (
            self.partial_tables[0].to(context.accumulator_backend) if self.partial_tables else None
        )

    def merge_parts(self) -> None:
        if len(self.partial_tables) > 1:
            self.partial_tables = [merge_tables(self.partial_tables, self.is_grouped)]

    def copy_parts(self, context: ExecutionContext) -> list[Table]:
        """Return immutable tables on `context.accumulator_backend` whose sum is the counts."""
        backend = context.accumulator_backend
        if self.dense_table is None:
            return [table.to(backend) for table in self.partial_tables]
        return [_view_table(self.dense_table, context).map(lambda x: x + 0, backend)]

    def is_empty(self) -> bool:
        """Return whether no batch came since the last reset, so that any batch shape may follow."""
        table = self.dense_table
        if self.was_reset and self.is_captured and table:  # a replay does not clear `was_reset`
            backend = self.get_current_context().input_backend
            if not backend.is_traced:
                xp = backend.xp
                return not (xp.any(table.counts > 0) or xp.any(table.error_counts > 0))
        return self.was_reset or (table is None and not self.partial_tables)

    def set_table(
        self, table: Table | None, context: ExecutionContext | None, is_declared: bool
    ) -> None:
        """Replace the counts by `table`, of any backend. It is made dense if `is_declared`."""
        target, dense = context or HOST_CONTEXT, None
        backend = target.accumulator_backend
        with target.scope():
            partial_tables = [] if table is None else [table.to(backend)]
            if partial_tables and is_declared:
                dense = to_dense(partial_tables.pop(), "Leave out n_classes and n_clusters.")
                zeros = backend.zeros((dense.bounds.n_items, ERROR_KIND_COUNT), backend.xp.int64)
                errors = dense.error_counts
                dense.error_counts = zeros if errors is None else zeros + errors
                dense = dense.map(target.input_backend.make_persistent_buffer, target.input_backend)
        self.context, self.dense_table, self.partial_tables, self.was_reset = (
            context,
            dense,
            partial_tables,
            False,
        )

    def add_with_provenance(
        self,
        add: Callable[..., None],
        arguments: tuple[Any, ...],
        options: ResolvedOptions,
        dropped: DroppedSamples | None,
    ) -> None:
        """Call `add(*arguments)`, which is `add_samples` or `add_table`, and update `provenance`.

        The batch was read with `options`. `dropped` counts its dropped samples, or is None.
        """
        previous = self.provenance
        if dropped is None and previous.dropped.masks is None:  # there are no tables to merge
            add(*arguments)
            self._update_provenance_flags(options)
            return
        is_decoded = previous.is_decoded or options.cluster_axis is not None
        batch, was_empty = Provenance.from_options(options, dropped), self.is_empty()
        # This remains after a KeyboardInterrupt, when it is unknown whether the batch was added.
        self.provenance = Provenance(lacks_dropped=True, is_decoded=is_decoded)
        try:
            add(*arguments)
        except (TypeError, ValueError):  # nothing was added
            self.provenance = previous
            raise
        self.provenance = batch if was_empty else previous.merge(batch)

    def _update_provenance_flags(self, options: ResolvedOptions) -> None:
        """Record a batch that was read with `options`, and whose dropped samples are uncounted."""
        dropped, lacked_dropped, was_decoded = self.provenance
        lacks_dropped = lacked_dropped or drops_samples(options)
        is_decoded = was_decoded or options.cluster_axis is not None
        if lacks_dropped != lacked_dropped or is_decoded != was_decoded:
            self.provenance = Provenance(dropped, lacks_dropped, is_decoded)

    def add_planned_batch(
        self,
        plan: BatchPlan,
        arrays: SampleArrays,
        options: ResolvedOptions,
        request: Request | None,
    ) -> Any:
        """Add `arrays` to `dense_table` in one launch. Returns None if nothing was added.

        Otherwise it returns True, or with a `request` the batch's own scores by name. The batch's
        `options` must not call for counting its dropped samples.
        """
        table, backend = self.dense_table, plan.backend
        if (
            table is None
            or not (table.backend is backend or table.backend.is_same_device(backend))
            or plan.table_layout != (table.bounds.key, table.batch_shape, table.categories)
            or self.provenance.dropped.masks is not None
        ):
            return None
        self.is_captured = self.is_captured or backend.is_capturing()
        was_reset, self.was_reset = self.was_reset, False
        result: Any
        if request is None:
            result = accumulate_planned_batch(plan, arrays, table, backend)
        else:
            result = score_planned_batch(plan, arrays, request, table, backend)
        if result is None:
            self.was_reset = was_reset
        else:
            self._update_provenance_flags(options)
        return result

    def add_samples(self, labels: LabelPair, context: ExecutionContext | None) -> None:
        """Count `labels` and add them. Call it within the scope of `context`."""
        target, bounds = context or HOST_CONTEXT, get_fixed_bounds(labels.declared_bounds)
        if labels.categories[GROUP_AXIS]:
            bounds = None
        table, shape = self.dense_table, labels.batch_shape
        if bounds and table and self._can_add_inplace(bounds, shape, labels.categories, context):
            self._add_samples_inplace(table, labels, target)
        else:
            is_grouped, is_declared = shape is None, bounds is not None
            self.add_table(count_label_pair(labels, target), is_grouped, context, is_declared)

    def _can_add_inplace(
        self,
        bounds: TableBounds,
        batch_shape: Shape | None,
        categories: Any,
        context: ExecutionContext | None,
    ) -> bool:
        """Return whether counts with this layout can be added to the arrays of `dense_table`."""
        table = self.dense_table
        if table is None or self.context is None or context is None:
            return False
        backend = context.input_backend
        is_writable = backend.has_float64 and (
            backend.is_numpy_viewable or backend.library != "jax"
        )
        layout = bounds.key, (bounds.n_items,) if batch_shape is None else batch_shape, categories
        return is_writable and layout == (table.bounds.key, table.batch_shape, table.categories)

    def _add_samples_inplace(
        self, stored: DenseTable, labels: LabelPair, context: ExecutionContext
    ) -> None:
        """Add `labels` to `stored`, which is `dense_table`. Weights convert it to float64."""
        backend, input_backend = context.kernel_backend, context.input_backend
        view = _view_table(stored, context)
        if labels.one_hot_candidates is not None:
            check_not_one_hot(*labels.one_hot_candidates, stored.bounds, backend)
        self.is_captured = self.is_captured or (
            not input_backend.is_traced and input_backend.is_capturing()
        )
        if labels.samples.weights is not None and not view.is_weighted:
            if self.is_captured:
                raise ValueError(
                    "sample_weight would replace the integer table that a CUDA graph writes to. "
                    "Make one weighted update before the capture."
                )
            counts = input_backend.make_persistent_buffer(backend.as_float64(view.counts))
            self.dense_table = replace(stored, counts=counts)
            view = _view_table(self.dense_table, context)
        was_reset, self.was_reset = self.was_reset, False
        error_counts = accumulate_cooccurrences(labels.samples, view, backend)
        if error_counts is not None:  # the kernel rejected the batch
            self.dense_table, self.was_reset = stored, was_reset
            check_error_counts(replace(view, error_counts=error_counts), labels.options)

    def add_table(
        self, batch: Table, is_grouped: bool, context: ExecutionContext | None, is_declared: bool
    ) -> None:
        """Add the counts of `batch`. `is_declared` says that the options fix its bounds."""
        dense, layout = self.dense_table, (batch.bounds, batch.batch_shape, batch.categories)
        if context and dense and self._can_add_inplace(*layout, context):
            view = _view_table(dense, context)
            if view.is_weighted or not batch.is_weighted:
                self.is_captured = self.is_captured or (
                    not context.input_backend.is_traced and context.input_backend.is_capturing()
                )
                self.was_reset = False
                add_table_inplace(batch.to(view.backend), view)
                return
        if self.is_empty():
            self.is_grouped, self.is_captured = is_grouped, False
            self.set_table(batch, context, is_declared)
            return
        backend = (context or HOST_CONTEXT).accumulator_backend
        stored = (
            self.partial_tables
            if dense is None
            else [_view_table(dense, self.get_current_context())]
        )
        partial_tables = [table.to(backend) for table in (*stored, batch)]
        check_mergeable(partial_tables, is_grouped and self.is_grouped)
        if is_declared:
            self.set_table(merge_tables(partial_tables, self.is_grouped), context, is_declared)
            return
        while len(partial_tables) > 1 and 2 * partial_tables[-1].size >= partial_tables[-2].size:
            partial_tables[-2:] = [merge_tables(partial_tables[-2:], self.is_grouped)]
        self.context, self.dense_table, self.partial_tables, self.was_reset = (
            context,
            None,
            partial_tables,
            False,
        )

    def reset(self) -> None:
        context, dense = self.get_current_context(), self.dense_table
        backend = context.input_backend
        if dense is not None and not backend.can_validate_eagerly and backend.library != "jax":
            # In place, since a CUDA graph holds these addresses.
            dense.counts[...] = 0
            dense.error_counts[...] = 0
        elif stored := dense or (self.partial_tables and self.partial_tables[-1]):
            empty = make_empty_table(stored.batch_shape, HOST)
            if dense is not None:
                empty.bounds, empty.categories = dense.bounds, dense.categories
            self.set_table(empty, self.context and context, is_declared=dense is not None)
        self.was_reset = True
        if not self.is_captured:  # replays count their samples as the captured update did
            self.provenance = Provenance()


def add_states(first: TableState, second: TableState) -> tuple[TableAccumulator, ResolvedOptions]:
    """Return an accumulator of the counts of both states, and the options that hold for it."""
    if first.context and second.context and not first.context.is_same_device(second.context):
        raise ValueError(
            f"One table holds {first.context} but the other {second.context}. Move one with .to()."
        )
    options = merge_table_options([(state.table, state.options) for state in (first, second)])
    context, is_grouped = first.context or second.context, first.is_grouped or second.is_grouped
    states = [state for state in (first, second) if state.table]
    partial_tables = [
        table for state in states for table in (state.table, *state.unmerged_parts) if table
    ]
    check_mergeable(partial_tables, is_grouped and all(state.is_grouped for state in states))
    total = TableAccumulator.from_state(TableState(None, options, is_grouped, context))
    with (context or HOST_CONTEXT).scope():
        # One at a time, so that a `sum` of many tables does not merge all labels in each step.
        for table in partial_tables:
            total.add_table(
                table, is_grouped, context, has_declared_bounds(options, table, is_grouped)
            )
        total.provenance = merge_provenances(state.provenance for state in states)
    return total, options


def _view_table(table: DenseTable, context: ExecutionContext) -> DenseTable:
    """Return a table of the input backend as one of the accumulator backend, without a copy."""
    return DenseTable(
        context.accumulator_backend,
        table.bounds,
        context.view(table.counts),
        context.view(table.error_counts),
        table.batch_shape,
        table.categories,
    )
