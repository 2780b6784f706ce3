"""Evaluation of label scores, from labels or from a table."""

from functools import partial
from typing import Any, NoReturn

import numpy as np

from .._backends import (
    HOST,
    HOST_CONTEXT,
    Array,
    Backend,
    ExecutionContext,
    has_torch_float64,
    is_instance,
    resolve_context,
)
from .._core import (
    CHANCE,
    INSTANCES,
    MATCHING,
    NO_OPTIONS,
    USAGE,
    NoSamplesError,
    Query,
    Request,
    ResolvedOptions,
    SampleOptions,
    SpecialLabelOptions,
    needs_assignment,
)
from .._inputs.label_pairs import (
    UNLABELLED,
    collect_label_inputs,
    read_host_vectors,
    read_label_pair,
)
from .._inputs.label_plans import PlannedBatch, plan_label_pair
from .._kernels.labels.formula_evaluation import (
    evaluate_formulas,
    evaluate_table_formulas,
    find_invalid_items,
    get_integer_count_statistics,
)
from .._kernels.labels.planned_counting import score_planned_batch
from .._kernels.labels.statistics import compute_statistics
from .._primitives import scalar_namespace
from .._runtime.torch_compile import break_graph
from .._structures import (
    CLASS_AXIS,
    DenseTable,
    Statistics,
    Table,
    TableBounds,
    add_in_window,
    compact_table,
)
from .construction import count_label_pair
from .dask_construction import count_blocks, has_dask
from .dropped_samples import DroppedSamples, count_dropped_samples
from .empty_groups import has_mostly_empty_groups, score_occupied_groups
from .error_counts import check_error_counts
from .lazy_statistics import LazyStatistics
from .matrix_construction import read_count_matrix
from .result_conversion import convert_result
from .special_labels import find_predicted_background, separate_special_labels
from .vector_scores import has_vector_query, score_vector_queries

DEFAULT_SCORES = (
    "adjusted_rand_score",
    "normalized_mutual_info_score",
    "homogeneity_score",
    "completeness_score",
    "v_measure_score",
)
# With any of these options, an empty table does not imply empty input.
_FILTER_OPTIONS = (
    "mask",
    "ignore_label",
    "axis",
    "groups",
    "class_axis",
    "background_label",
    "noise_label",
)
_SPECIAL_LABEL_OPTIONS = tuple(SpecialLabelOptions.__annotations__)


def count_labels(
    labels_true: Any, labels_pred: Any, options: ResolvedOptions
) -> tuple[Table, ResolvedOptions, ExecutionContext]:
    """Return the table of the labels, `options` with the implied ones added, and the context."""
    return count_for_scores(labels_true, labels_pred, options, required_statistics=0)[:3]


def count_for_scores(
    labels_true: Any, labels_pred: Any, options: ResolvedOptions, required_statistics: int
) -> tuple[Table, ResolvedOptions, ExecutionContext, DroppedSamples | None]:
    """Return the three results of `count_labels`, followed by the dropped samples.

    Those are None unless `required_statistics` includes `INSTANCES`.
    """
    if options.contingency is not None:
        return (*_read_contingency_option(options), None)
    if not required_statistics & INSTANCES and (
        vectors := read_host_vectors(labels_true, labels_pred, options)
    ):
        return count_label_pair(*vectors), options, vectors[1], None
    inputs = collect_label_inputs(labels_true, labels_pred, options)
    if has_dask(inputs):
        table, implied, dropped = count_blocks(
            inputs, options, bool(required_statistics & INSTANCES)
        )
        return table, implied, HOST_CONTEXT, dropped
    context = resolve_context(inputs)
    with context.scope():
        label_pair = read_label_pair(inputs, options, context)
        table, dropped = count_label_pair(label_pair, context), None
        if required_statistics & INSTANCES:
            dropped = count_dropped_samples(inputs, label_pair, table.bounds, context)
        return table, label_pair.options, context, dropped


def _read_contingency_option(
    options: ResolvedOptions,
) -> tuple[Table, ResolvedOptions, ExecutionContext]:
    """Return the table of the matrix `options.contingency`, `options`, and the context."""
    for name in options.to_dict():
        if name not in ("contingency", *_SPECIAL_LABEL_OPTIONS):
            raise ValueError(f"contingency is already counted, so {name} cannot apply. Omit it.")
    context = resolve_context({"contingency": options.contingency})
    with context.scope():
        return read_count_matrix(options.contingency, "contingency", context), options, context


def can_trace_counting(labels_true: Any, labels_pred: Any, options: ResolvedOptions) -> bool:
    """Return whether all inputs are torch tensors and all sizes are declared.

    Counting then reads no value on the host, so torch.compile can trace it.
    """
    arrays = [labels_true, *[getattr(options, name) for name in SampleOptions.__annotations__]]
    return (
        all(
            is_instance(x, "torch", "Tensor")
            for x in [labels_pred, *[x for x in arrays if x is not None]]
        )
        and has_torch_float64(labels_pred.device)
        and (labels_true is None or options.n_classes is not None or options.class_axis is not None)
        and (options.n_clusters is not None or options.cluster_axis is not None)
        and (options.groups is None or options.n_groups is not None)
    )


def find_synchronising_query(request: Request) -> Query | None:
    """Return the first query that needs a device-to-host copy, or None."""
    for query in request.queries.values():
        if query.score.required_statistics & (CHANCE | MATCHING) or not query.force_finite:
            return query
        if query.options and needs_assignment(query.options):
            return query
    return None


def _can_trace(labels_true: Any, labels_pred: Any, request: Request) -> bool:
    """Return whether torch.compile can trace `score_labels` without a graph break."""
    return (
        is_instance(request.options.contingency, "torch", "Tensor")
        or can_trace_counting(labels_true, labels_pred, request.options)
    ) and not find_synchronising_query(request)


def plan_scoring(
    labels_true: Any, labels_pred: Any, request: Request, options: ResolvedOptions
) -> PlannedBatch | None:
    """Return `plan_label_pair` if `score_table` would be just `evaluate_table_formulas`, or None.

    `options` are those of the batch, including its per-sample arrays.
    """
    required_statistics = request.required_statistics
    if required_statistics >= INSTANCES or (labels_true is None and required_statistics != USAGE):
        return None
    batch = plan_label_pair(labels_true, labels_pred, options)
    if batch is None or not batch.options.to_dict().keys().isdisjoint(_SPECIAL_LABEL_OPTIONS):
        return None
    for query in request.queries.values():
        if not (query.force_finite and query.score.best):
            return None
    return batch


@break_graph(unless=_can_trace)
def score_labels(labels_true: Any, labels_pred: Any, request: Request) -> dict[str, Any]:
    """Count the labels, and return the result of each query of `request`, by name."""
    if request.options is not NO_OPTIONS and (
        batch := plan_scoring(labels_true, labels_pred, request, request.options)
    ):
        plan, arrays, _ = batch
        with plan.backend.scope():
            if scores := score_planned_batch(plan, arrays, request, None, plan.backend):
                return scores
    table, options, context, dropped = count_for_scores(
        labels_true, labels_pred, request.options, request.required_statistics
    )
    with context.scope():
        if (
            options.sample_weight is not None
            or options.contingency is not None
            or 0 in table.counts.shape
        ):
            table = _add_sample_if_empty(table, options)
        return score_table(table, request, options, context, dropped=dropped)


def score_table(
    table: Table,
    request: Request,
    options: ResolvedOptions,
    context: ExecutionContext,
    pair_count_type: type = int,
    dropped: DroppedSamples | None = None,
) -> dict[str, Any]:
    """Return the result of each query of `request` on `table`, by name, on the input backend.

    Call it within `context.scope()`. `pair_count_type`, int or float, is the element type of the
    pair confusion matrix. Only instance scores read `dropped`.
    """
    required_statistics = request.required_statistics
    if table.categories[CLASS_AXIS] == UNLABELLED and required_statistics != USAGE:
        name = next(
            name
            for name, query in request.queries.items()
            if query.score.required_statistics != USAGE
        )
        raise ValueError(
            f"{name!r} needs labels_true, which is None. Pass it, or ask for usage scores such as "
            "'perplexity' and 'used_clusters'."
        )
    if required_statistics >= INSTANCES and has_vector_query(request):
        return score_vector_queries(
            table,
            request,
            options,
            context,
            lambda scalars: score_table(table, scalars, options, context, pair_count_type, dropped),
        )
    if table.batch_shape and has_mostly_empty_groups(table) and not any(dropped or ()):
        return score_occupied_groups(
            table,
            request,
            lambda occupied: score_table(occupied, request, options, context, pair_count_type),
        )
    if required_statistics & USAGE and options.noise == "drop":
        return _score_usage_separately(table, request, options, context, pair_count_type, dropped)
    is_ambiguous = None
    if required_statistics & INSTANCES:
        table = compact_table(table)
        is_ambiguous = find_ambiguous_items(table, request, options)
    if options is not NO_OPTIONS:
        table = separate_special_labels(table, options)
    values = _evaluate_request(table, request, options, dropped, is_ambiguous)
    for name, value in values.items():
        if type(value) is not float or context is not HOST_CONTEXT:
            values[name] = convert_result(
                value, request.queries[name].score, table, context, pair_count_type
            )
        elif options.axis is not None:  # SciPy's resampling functions then expect NumPy scalars
            values[name] = np.float64(value)
    return values


def find_ambiguous_items(table: Table, request: Request, options: ResolvedOptions) -> Array | None:
    """Return `find_predicted_background` if the caller set a background but no `noise_label`.

    Otherwise no item is ambiguous, and the result is None.
    """
    # Predicted masks imply a noise_label, which does not say what the background's mask is.
    explicit_options = request.options if request.options.cluster_axis is not None else options
    if (
        options.background_label is None
        or options.background_label == options.noise_label
        or explicit_options.noise_label is not None
    ):
        return None
    return find_predicted_background(table, options.background_label)


def _score_usage_separately(
    table: Table,
    request: Request,
    options: ResolvedOptions,
    context: ExecutionContext,
    pair_count_type: type,
    dropped: DroppedSamples | None,
) -> dict[str, Any]:
    """Return `score_table` for `noise="drop"`, with the usage scores evaluated on their own.

    They exclude noise themselves, and `coverage` needs the noise that the other scores drop.
    """
    usage_queries = {
        name: query
        for name, query in request.queries.items()
        if query.score.required_statistics == USAGE
    }
    other_queries = {
        name: query for name, query in request.queries.items() if name not in usage_queries
    }
    values = score_table(
        table,
        Request(usage_queries, NO_OPTIONS, USAGE),
        options.replace(noise="singletons"),
        context,
    )
    if other_queries:
        other_request = Request(
            other_queries, request.options, request.required_statistics & ~USAGE
        )
        values.update(score_table(table, other_request, options, context, pair_count_type, dropped))
    return {name: values[name] for name in request.queries}


def _evaluate_request(
    table: Table,
    request: Request,
    options: ResolvedOptions,
    dropped: DroppedSamples | None,
    is_ambiguous: Array | None,
) -> dict[str, Any]:
    """Return, by query name, a float or an array of shape (n_items,), or a list of either.

    Formulas run on the host if the backend can validate eagerly and has no gradients to keep, or if
    the request must synchronise anyway. `is_ambiguous` is from `find_ambiguous_items`.
    """
    backend, required_statistics = table.backend, request.required_statistics
    xp, convert = (
        (HOST.xp, _convert_to_numpy)
        if table.batch_shape
        else (scalar_namespace, _convert_to_floats)
    )
    prefers_backend = backend.is_differentiable or not backend.can_validate_eagerly
    if prefers_backend and not _needs_host_evaluation(request, backend):
        if not required_statistics & INSTANCES and all(
            query.score.best for query in request.queries.values()
        ):
            return evaluate_table_formulas(table, request, backend)
        xp, convert = backend.xp, _keep_on_backend
    summed = convert(compute_statistics(table, required_statistics, backend), backend)
    if required_statistics < INSTANCES:
        statistics = Statistics(xp, *summed)
    else:
        statistics = LazyStatistics(xp, *summed)
        statistics.attach(table, partial(convert, backend=backend))
        if required_statistics & INSTANCES:
            statistics.attach_instances(
                dropped or DroppedSamples(), options.background_label, is_ambiguous
            )
    invalid_items, has_noise = None, table.noise is not None
    if table.error_counts is not None:
        # On the host, one copy of the counters saves several launches.
        counter_backend = backend if convert is _keep_on_backend else HOST
        counters = (
            table.error_counts
            if counter_backend is backend
            else backend.to_numpy(table.error_counts)
        )
        is_invalid, is_fractional = find_invalid_items(counters, counter_backend.xp)
        invalid_items = (
            convert(is_invalid, counter_backend),
            convert(is_fractional, counter_backend),
        )
        if backend.can_validate_eagerly and is_fractional.any():
            _check_fractions_supported(request, get_integer_count_statistics(has_noise))
    if (
        xp is scalar_namespace
        and not statistics.n_samples
        and backend.can_validate_eagerly
        and required_statistics != INSTANCES
    ):
        raise_no_samples(table, options)
    return evaluate_formulas(statistics, request, invalid_items, has_noise)


def raise_no_samples(table: Table, options: ResolvedOptions) -> NoReturn:
    """Raise the error for an empty table: that of its invalid samples, or NoSamplesError."""
    check_error_counts(table, options)
    raise NoSamplesError(
        "There are no samples to score: the table was never updated, or mask, ignore_label, "
        "background_label, noise or zero weights dropped them all."
    )


def _keep_on_backend(values: Array, backend: Backend) -> Array:
    return values


def _convert_to_numpy(values: Array, backend: Backend) -> Array:
    return backend.to_numpy(values)


def _convert_to_floats(values: Array, backend: Backend) -> Any:
    """Return the values of a single item: a list for shape (n, 1), a float for shape (1,)."""
    values = values if backend is HOST else backend.to_numpy(values)
    return values.ravel().tolist() if values.ndim == 2 else values.item()


def _needs_host_evaluation(request: Request, backend: Backend) -> bool:
    """Return whether a query needs values on the host. Raises if so and `backend` is tracing."""
    query = find_synchronising_query(request)
    if query is not None and query.force_finite:
        task = "iou_threshold below 0.5" if needs_assignment(query.options) else query.score.name
        backend.check_values_readable(task, "Compute it outside the traced function.")
    elif query is not None:
        backend.check_values_readable(
            "force_finite=False", "Pass finite_value=float('nan') instead."
        )
    return query is not None


def _check_fractions_supported(request: Request, integer_statistics: int) -> None:
    """Raise if a query needs any of `integer_statistics`. Call it for fractional weights."""
    for query in request.queries.values():
        if query.score.required_statistics & integer_statistics:
            raise ValueError(
                f"{query.score.name} counts pairs, draws or noise singletons, so sample_weight "
                "(or the given counts) must be integers. Round them, or use a score that "
                "takes any weights, such as 'nmi' (with noise='drop', if there is noise)."
            )


def _add_sample_if_empty(table: Table, options: ResolvedOptions) -> Table:
    """Return `table`, with one sample if the input was empty, to score it as scikit-learn does."""
    backend, xp = table.backend, table.backend.xp
    if table.batch_shape or options.select(_FILTER_OPTIONS):
        return table
    if table.size == 0:
        one = backend.zeros((1, 1, 1), xp.int64) + 1
        return DenseTable(
            backend,
            TableBounds(1, 0, 1, 0, 1),
            one,
            table.error_counts,
            categories=table.categories,
        )
    if isinstance(table, DenseTable) and not table.bounds.is_measured:
        is_empty = ~xp.any(table.counts, keepdims=True)
        table.counts = add_in_window(table.counts, (0, 0, 0), is_empty, backend)
    return table
