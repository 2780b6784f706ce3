"""The public table of counts."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, Unpack, override

import numpy as np

from .._backends import HOST, HOST_CONTEXT, Array, ExecutionContext, find_context
from .._core import (
    INSTANCES,
    Accumulator,
    AllTableOptions,
    ArraySerializer,
    Request,
    ResolvedOptions,
    ScoringOptions,
    TableOptions,
    UpdateOptions,
    check_choice,
    check_options,
    expand_options,
    make_request,
    read_device_marker,
    synchronized,
)
from .._inputs.label_encoding import make_label_array
from .._inputs.label_pairs import (
    UNLABELLED,
    collect_label_inputs,
    read_host_vectors,
    read_label_pair,
)
from .._inputs.label_plans import PlannedBatch, plan_label_pair
from .._inputs.natural_sort import get_category_order
from .._report import Report
from .._runtime.torch_compile import break_graph, is_compiling
from .._structures import (
    CLASS_AXIS,
    CLUSTER_AXIS,
    GROUP_AXIS,
    DenseTable,
    SparseTable,
    Table,
    make_empty_table,
)
from .accumulator import TableAccumulator, TableState, add_states
from .all_reduce import sum_states_over_ranks
from .compact_table import CompactTable, render_html
from .dask_construction import count_blocks, has_dask
from .dropped_samples import DroppedSamples, count_dropped_samples
from .error_counts import check_error_counts
from .half_samples import Interval, compute_table_interval
from .lazy_statistics import MatchOn
from .match_report import build_match_report
from .matching import Matching
from .matrix_construction import read_count_matrix
from .option_merging import (
    FALLBACK_OPTIONS,
    SIZE_OPTIONS,
    SPECIAL_LABEL_OPTIONS,
    check_table_options,
    has_declared_bounds,
    update_table_options,
)
from .provenance import drops_samples, read_provenance, write_provenance
from .pytree import PytreeMixin
from .scoring import DEFAULT_SCORES, score_table
from .serialization import read_state, write_state
from .special_labels import separate_special_labels
from .tracing import can_trace_scores, can_trace_update, has_dense_torch_table


class Contingency(Accumulator, PytreeMixin):
    """Counts of samples by class and cluster, from which every label score follows.

    Update it batch by batch, from any thread, and score it once: the result is that of the pooled
    samples. The counts are stored on the device of the first arrays that the table is given.

    Examples
    --------
    >>> table = xm.Contingency()
    >>> table.update([0, 0, 1], [5, 5, 5]).update([1, 1], [8, 8]).counts.tolist()
    [[2, 0], [1, 2]]
    >>> table.scores(["acc", "purity"])
    {'acc': 0.8, 'purity': 0.8}
    """

    _categories: Mapping[str, list[Any]] = {}  # the order of a report's rows, for each `by`

    @expand_options
    def __init__(
        self,
        n_classes: int | None = None,
        n_clusters: int | None = None,
        **options: Unpack[TableOptions],
    ) -> None:
        """The options hold for every `update` and every `score`.

        Parameters
        ----------
        n_classes, n_clusters : int, optional
            Labels must lie in `[0, n)`. With both, the table is dense and `update` never
            synchronises with a GPU. Without, it grows as labels appear.
        {options}
        """
        sizes = {"n_classes": n_classes, "n_clusters": n_clusters}
        self._options, self._accumulator = check_table_options(sizes | options), TableAccumulator()
        self._init_pytree()

    @property
    @override
    def _stored_context(self) -> ExecutionContext | None:
        return self._accumulator.context

    @override
    def _list_arrays(self) -> list[Array]:
        accumulator, arrays = self._accumulator, list[Array]()
        for table in (
            accumulator.partial_tables
            if accumulator.dense_table is None
            else [accumulator.dense_table]
        ):
            if table.backend is not HOST:
                table.map(arrays.append, table.backend)
        return arrays

    def _set_state(self, state: TableState) -> Self:
        self._accumulator, self._options = TableAccumulator.from_state(state), state.options
        return self._record_stream()

    @synchronized()
    def _get_state(self, *, merge: bool = True, copy: bool = True) -> TableState:
        """Return the current state, which later updates do not change.

        Without `merge`, it may have `unmerged_parts`. Without `copy`, a dense table is the stored
        one, in arrays of the input backend, and later updates do change it.
        """
        accumulator, context = self._accumulator, self._accumulator.get_current_context()
        if merge:
            accumulator.merge_parts()
        partial_tables: list[Table] = []
        if not accumulator.is_empty():
            shared = None if copy else accumulator.dense_table
            partial_tables = [shared] if shared else accumulator.copy_parts(context)
        return TableState(
            partial_tables[0] if partial_tables else None,
            self._options,
            accumulator.is_grouped and bool(partial_tables),
            accumulator.context and context,
            accumulator.provenance,
            unmerged_parts=partial_tables[1:],
        )

    @synchronized()
    def _transfer_buffers(self, recipient: "Contingency", with_options: bool) -> None:
        """Give this table's arrays to `recipient`, zeroed, and continue with a copy of them."""
        recipient._accumulator = self._accumulator
        if with_options:
            recipient._options = self._options
        self._set_state(self._get_state())
        recipient.reset()

    @classmethod
    @break_graph()
    def from_counts(cls, matrix: Any, **options: Unpack[AllTableOptions]) -> Self:
        """Return a table with these counts: classes 0, 1, ... in rows and clusters in columns.

        Parameters
        ----------
        matrix : array of shape (..., n_classes, n_clusters), or SciPy sparse matrix
            Leading axes are batch axes. A dense matrix declares both sizes.
        **options
            Other options of the constructor.
        """
        context, result = find_context({"matrix": matrix}), cls(**options)
        with (context or HOST_CONTEXT).scope():
            table = read_count_matrix(matrix, "matrix", context or HOST_CONTEXT)
        for name, size in zip(SIZE_OPTIONS, table.bounds.shape[1:], strict=True):
            if (declared_size := getattr(result._options, name)) not in (None, size):
                raise ValueError(f"{name}={declared_size}, but matrix has {size}. Leave it out.")
            if isinstance(table, DenseTable):
                result._options = result._options.replace(**{name: size})
        return result._set_state(TableState(table, result._options, False, context))

    @synchronized(can_trace_update)
    @expand_options
    def update(self, labels_true: Any, labels_pred: Any, **options: Unpack[UpdateOptions]) -> Self:
        """Add samples, and return the table. If this raises, the table is unchanged.

        Options replace the table's own for this call. But the table keeps those for background and
        noise, and the sizes that masks and logits declare; these must not change later.

        Parameters
        ----------
        labels_true, labels_pred : array-like
            The class and the cluster of each sample. For usage scores, `labels_true` may be None.
        {options}
        """
        accumulator, resolved = self._accumulator, self._options
        if options:
            resolved = resolved.merge(check_options(options, UpdateOptions))
        batch = plan_label_pair(labels_true, labels_pred, resolved)
        if batch is not None and self._add_planned_batch(batch):
            return self
        vectors = read_host_vectors(labels_true, labels_pred, resolved)
        if vectors is not None and vectors[1] is accumulator.context:  # only the counts change
            accumulator.add_with_provenance(accumulator.add_samples, vectors, resolved, None)
            return self
        inputs = collect_label_inputs(labels_true, labels_pred, resolved)
        if has_dask(inputs):
            table, implied, dropped = count_blocks(
                inputs, resolved, _should_count_dropped(resolved)
            )
            self._add_counts(table, implied, HOST_CONTEXT, dropped)
        else:
            context = find_context(
                inputs, accumulator.context and accumulator.get_current_context()
            )
            batch_context, dropped = context or HOST_CONTEXT, None
            backend = batch_context.input_backend
            if backend.library == "jax":
                self._prepare_jax_update(backend)
            with batch_context.scope():
                pair = read_label_pair(inputs, resolved, batch_context)
                table_options = update_table_options(
                    self._options, pair.options, accumulator.is_empty
                )
                if _should_count_dropped(pair.options) and not (
                    backend.is_traced or backend.is_capturing()
                ):
                    dropped = count_dropped_samples(inputs, pair, None, batch_context)
                accumulator.add_with_provenance(
                    accumulator.add_samples, (pair, context), resolved, dropped
                )
            if table_options is not self._options:
                self._options = table_options
        if not is_compiling():
            for by, labels in (("class", labels_true), ("cluster", labels_pred)):
                if type(labels) is not np.ndarray and (order := get_category_order(labels)):
                    self._categories = {**self._categories, by: order}
        return self

    def _add_planned_batch(self, batch: PlannedBatch, request: Request | None = None) -> Any:
        """Add `batch` as `update` would, and return as `TableAccumulator.add_planned_batch`."""
        (plan, arrays, options), accumulator = batch, self._accumulator
        if _should_count_dropped(options):
            return None
        table_options = update_table_options(self._options, options, accumulator.is_empty)
        result = accumulator.add_planned_batch(plan, arrays, options, request)
        if result is not None:
            self._options = table_options
        return result

    @synchronized(can_trace=True)  # traced calls have no plan
    def _add_and_score(self, batch: PlannedBatch, request: Request) -> dict[str, Any] | None:
        """Add `batch` and return its own scores by name, in one launch; or do nothing: None."""
        return self._add_planned_batch(batch, request)

    @synchronized(can_trace=True)  # the torchmetrics adapter has decided whether to trace
    def _add_counts(
        self,
        batch: Table,
        options: ResolvedOptions,
        context: ExecutionContext,
        dropped: DroppedSamples | None = None,
    ) -> None:
        """Add a `batch` that was counted with `options` in `context`, as `update` would."""
        accumulator, is_grouped = self._accumulator, options.groups is not None
        table_options = update_table_options(self._options, options, accumulator.is_empty)
        target = accumulator.context and accumulator.get_current_context()
        # Host data follows the table.
        if context is not HOST_CONTEXT and not (target or HOST_CONTEXT).is_same_device(context):
            if target is not None:
                raise ValueError(
                    f"The table is {target} but the batch is {context}. Move one of them."
                )
            target = context
        arguments = batch, is_grouped, target, has_declared_bounds(table_options, batch, is_grouped)
        accumulator.add_with_provenance(accumulator.add_table, arguments, options, dropped)
        if table_options is not self._options:
            self._options = table_options

    @synchronized(has_dense_torch_table)
    def reset(self) -> Self:
        """Discard all samples, valid and invalid. The options and the device are unchanged."""
        self._accumulator.reset()
        return self

    def _get_table(self, context: ExecutionContext | None = None) -> Table:
        """Return the counts, even if empty, without a copy. `context` is the current one."""
        context, n_groups = (
            context or self._accumulator.get_current_context(),
            self._options.n_groups,
        )
        return self._accumulator.get_table(context) or make_empty_table(
            (n_groups,) if n_groups else (), context.accumulator_backend
        )

    def _make_request(self, names: Iterable[str] | None, options: dict[str, Any]) -> Request:
        fallbacks = self._options.select(FALLBACK_OPTIONS)
        names = DEFAULT_SCORES if names is None else names
        request = make_request(names, "label", fallbacks | options, ScoringOptions)
        self._accumulator.provenance.check_noise_label(self._options, request.options)
        return request

    def score(self, name: str, **options: Any) -> Any:
        """Return one score, by function name, short code or abbreviation, with its options."""
        return self.scores([name], **options)[name]

    @synchronized(can_trace_scores)
    def scores(self, names: Iterable[str] | None = None, **options: Any) -> dict[str, Any]:
        """Return several scores by name. Names and options are as for `evaluate`."""
        request, context = (
            self._make_request(names, options),
            self._accumulator.get_current_context(),
        )
        dropped = None
        if request.required_statistics & INSTANCES:
            dropped = self._accumulator.provenance.get_dropped_samples()
        resolved = self._options.merge(request.options)
        return score_table(self._get_table(context), request, resolved, context, float, dropped)

    @synchronized()
    def interval(
        self, name: str, *, level: float = 0.95, random_state: Any = 0, **options: Any
    ) -> Interval:
        """Return a score with its confidence interval, as `xmetrics.interval` does for labels.

        It assumes independent samples, which the pixels of an image are not.

        Examples
        --------
        >>> table = xm.Contingency.from_counts([[400, 100], [0, 500]])
        >>> [round(x, 2) for x in table.interval("accuracy")]
        [0.9, 0.88, 0.92]
        """
        request, context = (
            self._make_request([name], options),
            self._accumulator.get_current_context(),
        )
        resolved = self._options.merge(request.options)
        return compute_table_interval(
            self._get_table(context), request, resolved, context, level, random_state
        )

    @synchronized()
    def matching(self, *, many_to_one: bool = False, on: MatchOn = "counts") -> Matching:
        """Map clusters to classes. A cluster never maps to a class with which it shares no sample.

        Noise maps to no class, and background is none. Ties in counts go to the greater IoU.
        Remaining ties go to the lowest class when `many_to_one`; otherwise the solver breaks them
        on the table sorted by label, the same way on every backend and for any sample order.

        Parameters
        ----------
        many_to_one : bool
            Give each cluster its best class, so that classes may have several clusters.
        on : {"counts", "iou"}
            Maximise the number of correct samples, or the sum of the pairs' IoU.
        """
        check_choice("on", on, ("counts", "iou"))
        cells, context = self._get_matching_table(), self._accumulator.get_current_context()
        return Matching(cells, context, many_to_one, on, self._options)

    @synchronized()
    def report(
        self, by: Literal["class", "cluster"] = "class", *, on: MatchOn = "counts"
    ) -> Report:
        """Return a row for each class or cluster with samples, under the one-to-one `matching`.

        `precision` is the fraction of the cluster that is in the class, and `recall` the fraction
        of the class that is in the cluster. Without a `match` (None), these, `f1` and `iou` are 0.
        `confused_with` holds most of the row's other samples, and `confused_share` is their
        fraction of its `size`. Background and noise get no row, but count in sizes and as
        confusions.

        Parameters
        ----------
        by : {"class", "cluster"}
        on : {"counts", "iou"}
            Maximise the number of correct samples, or the sum of the pairs' IoU.

        Examples
        --------
        >>> xm.Contingency().update(["cat", "cat", "dog", "dog"], [7, 7, 7, 3]).report()
        class  size  match  precision  recall     f1    iou  confused_with  confused_share
        cat       2      7      0.667   1.000  0.800  0.667              -           0.000
        dog       2      3      1.000   0.500  0.667  0.500              7           0.500
        """
        check_choice("by", by, ("class", "cluster"))
        check_choice("on", on, ("counts", "iou"))
        return build_match_report(self._get_matching_table(), by, on, self._categories.get(by))

    def _get_matching_table(self) -> SparseTable:
        """Return the validated, unbatched counts on the host, with special labels separated."""
        table = self.validate()._get_table()
        if table.batch_shape:
            raise ValueError(
                "A batched table has no single matching. Pool the samples, or ask for the "
                "scores 'acc', 'miou' or 'mbo', which match within each item."
            )
        if table.categories[CLASS_AXIS] == UNLABELLED:
            raise ValueError("The table has no classes to match. Update it with labels_true.")
        return separate_special_labels(table.to_sparse().to(HOST), self._options).to_sparse()

    @synchronized()
    def validate(self) -> Self:
        """Raise ValueError with the cause if a sample could not be counted. This synchronises."""
        check_error_counts(self._get_table(), self._options)
        return self

    def _make_compact_table(self) -> CompactTable:
        return CompactTable(self._get_table(), self._options)

    @property
    @synchronized()
    def counts(self) -> Array:
        """A copy of the counts, shaped (*batch, len(classes), len(clusters)).

        int64, or float64 once weighted. Raises MemoryError beyond 8 GiB.
        """
        hint = "Use sparse_counts(); scores and matchings need no dense table."
        backend = self._accumulator.get_current_context().input_backend
        return backend.convert_counts(self._make_compact_table().to_dense(hint))

    @synchronized()
    def sparse_counts(self) -> Any:
        """Return the counts of an unbatched table as a SciPy CSR matrix, on the host."""
        return self._make_compact_table().to_csr()

    @synchronized()
    def _get_labels(self, axis: int) -> Array:
        """Return the sorted labels of `axis`, which is `CLASS_AXIS` or `CLUSTER_AXIS`."""
        compact = self._make_compact_table()
        if compact.table.categories[axis] is None:
            return self._accumulator.get_current_context().convert_result(compact.ids[axis])
        return make_label_array(compact.get_labels(axis))

    @property
    def classes(self) -> Array:
        """The sorted labels of the rows: all declared ones, and any others that have samples."""
        return self._get_labels(CLASS_AXIS)

    @property
    def clusters(self) -> Array:
        """The sorted labels of the columns: all declared ones, and any others with samples."""
        return self._get_labels(CLUSTER_AXIS)

    @property
    @synchronized()
    def groups(self) -> Array:
        """The label of each group, in the order of the scores, as a NumPy array."""
        table = self._get_table()
        return make_label_array(table.categories[GROUP_AXIS] or list(range(table.bounds.n_items)))

    @break_graph()
    @override
    def __add__(self, other: "Contingency") -> Self:
        """Return a new table of the samples of both, matched by label, with the first's options."""
        if not isinstance(other, Contingency):
            return NotImplemented
        total = self._create_empty()
        total._accumulator, total._options = add_states(
            self._get_state(merge=False), other._get_state(merge=False)
        )
        total._categories = {**other._categories, **self._categories}
        return total._record_stream()

    @override
    def _sum_over_ranks(self, group: Any) -> Self:
        return self._create_empty()._set_state(sum_states_over_ranks(self._get_state(), group))

    @override
    def _move(self, context: ExecutionContext | None) -> Self:
        source = self._accumulator.context
        if context is source or (context and source and context.is_same_device(source)):
            return self  # keeps the arrays, which a CUDA graph may hold
        return self._set_state(self._get_state()._replace(context=context))

    @override
    def _write_state(self, serialize_array: ArraySerializer) -> dict[str, Any]:
        state = self._get_state()
        saved = write_state(state.table, state.options, state.is_grouped, serialize_array)
        return saved | write_provenance(self._accumulator.provenance, serialize_array)

    @synchronized()
    def load_state_dict(self, state: Mapping[str, Any]) -> Self:
        """Replace the counts by saved ones, and return the table.

        The table stays on its device. It adopts the saved options that it does not set
        itself. If this raises, the table is unchanged.
        """
        table, saved_options, is_grouped = read_state(state)
        for name, value in self._options.to_dict().items():
            saved_value = getattr(saved_options, name)
            may_differ = name in FALLBACK_OPTIONS or (
                name in SPECIAL_LABEL_OPTIONS and saved_value is None
            )
            if not may_differ and repr(value) != repr(saved_value):
                raise ValueError(
                    f"state was saved with {name}={saved_value!r}, but this table has "
                    f"{name}={value!r}. Load it into a table with the same options, or with none."
                )
        options = saved_options.merge(self._options)
        context = self._accumulator.context and self._accumulator.get_current_context()
        return self._set_state(
            TableState(table, options, is_grouped, context, read_provenance(state))
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._init_pytree()
        context = read_device_marker(state["place"])
        self._set_state(TableState(*read_state(state), context, read_provenance(state)))

    @synchronized()
    @override
    def __repr__(self) -> str:
        backend = self._accumulator.get_current_context().input_backend
        if backend.is_traced:
            return f"Contingency({backend.library} on {backend.device})"
        table = self._make_compact_table().table
        details = [
            f"{table.bounds.n_rows:,} classes x {table.bounds.n_columns:,} clusters",
            f"{float(table.backend.xp.sum(table.counts)):,.15g} samples",
            f"batch shape {table.batch_shape}" if table.batch_shape else "",
            "dense" if isinstance(table, DenseTable) else f"sparse with {table.size:,} cells",
            f"{backend.library} on {backend.device}",
        ]
        return f"Contingency({', '.join(filter(None, details))})"

    @synchronized()
    def _repr_html_(self) -> str:
        return render_html(repr(self), self._make_compact_table())


def _should_count_dropped(options: ResolvedOptions) -> bool:
    """Return whether to count the dropped samples, which takes a second pass.

    Only instance scores read those counts. They take their predicted background as `noise_label`,
    which other tables seldom have.
    """
    return options.noise_label is not None and drops_samples(options)
