"""A label score between all pairs of labellings."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._backends import Array, ExecutionContext, get_context, resolve_context
from .._contingency.construction import count_label_pair
from .._contingency.scoring import score_table
from .._core import Request, ResolvedOptions, ScoringOptions, check_scalar, make_request
from .._inputs.conversion import LabelColumn, unwrap_containers
from .._inputs.label_lookup import find_label_ids
from .._inputs.label_pairs import collect_label_inputs, read_label_pair
from .._inputs.labelling_stacks import get_length, is_data_frame, read_named_labellings
from .._inputs.sample_options import FILTER_OPTIONS
from .._inputs.sample_vectors import read_ids, read_mask_and_weights, read_sample_vector
from .._inputs.sentinels import check_sentinels
from .._kernels.features.segment_reductions import find_clusters
from .._kernels.labels.pairwise_tables import (
    count_pairwise_tables,
    fits_one_dense_table,
    list_pairs_by_diagonal,
    slice_diagonals,
)
from .._primitives import take_rows
from .._runtime.torch_compile import break_graph
from .._structures import DenseTable, SparseTable, Table, TableBounds

SPECIAL_LABEL_OPTIONS = ("background_label", "noise_label")


class PairOptions(ScoringOptions, total=False):
    mask: Any
    sample_weight: Any


@break_graph()
def agreement(labellings: Any, name: str, **options: Any) -> Any:
    """A label score between all pairs of labellings of the same samples.

    Entry [i, j] takes labelling i as the classes and labelling j as the clusters. Each pair is
    counted once, also for a score that is not symmetric.

    Parameters
    ----------
    labellings : dict, data frame, list or 2-D array
        The values of a dict, the columns of a data frame, or the rows of a list or an array.
    name : str
        Any label score that gives one number, such as "ari" or "nmi".
    **options
        The score's own options, and `mask`, `sample_weight`, `noise_label`, `noise`,
        `background_label`, `force_finite` and `finite_value`.

    Returns
    -------
    array of shape (n_labellings, n_labellings)
        In the order of the labellings, and in their library and on their device.

    Examples
    --------
    >>> xm.agreement({"coarse": [0, 0, 1, 1], "fine": ["a", "b", "c", "d"]}, "purity").tolist()
    [[1.0, 1.0], [0.5, 1.0]]
    """
    request = make_request([name], "label", options, PairOptions)
    check_scalar(request)
    _check_orientation(labellings)
    keys, vectors = read_named_labellings(labellings)
    by_argument = {
        f"labellings[{key!r}]": vector for key, vector in zip(keys, vectors, strict=True)
    }
    if len(by_argument) < len(keys):  # a data frame may repeat a column's name
        by_argument = {f"labellings[{i}]": vector for i, vector in enumerate(vectors)}
    inputs = unwrap_containers(by_argument | request.options.to_dict())
    context = resolve_context(inputs)
    context.input_backend.check_values_readable(
        "agreement", "Compute it outside the traced function."
    )
    with context.scope():
        codes, resolved, n_codes = _encode_labellings(
            {key: inputs[key] for key in by_argument}, request, context
        )
        backend = context.accumulator_backend
        table_context = get_context(backend)
        upper, lower = [], []  # the scores of each triangle, in batches
        for table in _count_pair_tables(codes, n_codes, resolved, table_context):
            upper.append(score_table(table, request, resolved, table_context)[name])
            if not _is_symmetric(request, name):
                lower.append(
                    score_table(_transpose_table(table), request, resolved, table_context)[name]
                )
        rows, columns = list_pairs_by_diagonal(len(keys))
        score_index = np.empty((len(keys), len(keys)), int)
        score_index[columns, rows] = np.arange(len(rows)) + (len(rows) if lower else 0)
        score_index[rows, columns] = np.arange(len(rows))
        scores = backend.xp.concat([backend.view(batch) for batch in upper + lower])
        matrix = take_rows(scores, backend.from_numpy(score_index.ravel()), backend)
        return context.convert_result(backend.xp.reshape(matrix, score_index.shape))


def _check_orientation(labellings: Any) -> None:
    """Raise for an array so tall that its rows are more likely samples than labellings."""
    shape = tuple(getattr(labellings, "shape", ()))
    if len(shape) == 2 and not is_data_frame(labellings) and shape[0] > shape[1] ** 2 > 0:
        raise ValueError(
            f"labellings has shape {shape}, which means {shape[0]} labellings of {shape[1]} "
            "sample(s) each. If the samples are in rows, pass labellings.T. If the labellings "
            "are, pass list(labellings)."
        )


def _count_pair_tables(
    codes: Array, n_codes: int, options: ResolvedOptions, context: ExecutionContext
) -> Iterator[Table]:
    """Yield batched tables of all pairs of labellings, in the order of `list_pairs_by_diagonal`.

    `codes` has shape (n_labellings, n_samples), and integer values in [0, n_codes).
    """
    n_labellings, n_samples = codes.shape
    if not options.select(FILTER_OPTIONS) and fits_one_dense_table(
        n_labellings, n_samples, n_codes
    ):
        counts = count_pairwise_tables(codes, n_codes, context.accumulator_backend)
        bounds = TableBounds(counts.shape[0], 0, n_codes, 0, n_codes)
        yield DenseTable(context.accumulator_backend, bounds, counts, batch_shape=(bounds.n_items,))
        return
    for true, pred in slice_diagonals(codes):
        pair = read_label_pair(collect_label_inputs(true, pred, options), options, context)
        pair.one_hot_candidates = None  # each row is a labelling, even if the stack looks one-hot
        yield count_label_pair(pair, context)


def _encode_labellings(
    labellings: dict[str, Any], request: Request, context: ExecutionContext
) -> tuple[Array, ResolvedOptions, int]:
    """Return the labellings as codes, the options that apply to the codes, and the code count.

    `labellings` is keyed by the name to use in errors. The codes have shape (n_labellings,
    n_samples) and the narrowest of int8, int16 and int64. Background and noise get the first codes,
    so these are the same in every labelling.
    """
    backend, xp = context.accumulator_backend, context.accumulator_backend.xp
    special_labels = request.options.select(SPECIAL_LABEL_OPTIONS)
    option_by_label = {label: option for option, label in special_labels.items()}
    changes: dict[str, Any] = {
        option: list(option_by_label).index(label) for option, label in special_labels.items()
    }
    n_samples = get_length(next(iter(labellings.values())))
    if not n_samples:
        raise ValueError("The labellings are empty. Pass at least one sample.")
    filters = request.options.select(FILTER_OPTIONS)
    changes |= {name: read_sample_vector(filters, name, n_samples, context) for name in filters}
    options = request.options.replace(axis=-1, **changes)
    keep, _ = read_mask_and_weights(filters, n_samples, context)
    rows, n_codes = [], 1
    for argument, labels in labellings.items():
        ids, categories = read_ids(labels, argument, context, keep)
        codes, distinct_ids, *_ = find_clusters(ids, backend)
        n_codes = max(n_codes, len(option_by_label) + distinct_ids.shape[0])
        if option_by_label:
            check_sentinels(
                labels, LabelColumn(ids, categories), request.options, SPECIAL_LABEL_OPTIONS,
                argument, backend, lambda: keep,
            )  # fmt: skip
            code_map = len(option_by_label) + np.arange(distinct_ids.shape[0])
            host_ids = backend.to_numpy(distinct_ids)
            for code, (label, option) in enumerate(option_by_label.items()):
                code_map[np.isin(host_ids, find_label_ids(label, categories, option))] = code
            codes = take_rows(backend.from_numpy(code_map), codes, backend)
        code_dtype = xp.int8 if n_codes <= 1 << 7 else xp.int16 if n_codes <= 1 << 15 else xp.int64
        rows.append(xp.astype(codes, code_dtype))
    return xp.stack([xp.astype(row, code_dtype, copy=False) for row in rows]), options, n_codes


def _is_symmetric(request: Request, name: str) -> bool:
    """Return whether the score `name`, with these options, is unchanged by swapping labellings."""
    query = request.queries[name]
    has_asymmetric_option = "beta" in query.options or request.options.select(SPECIAL_LABEL_OPTIONS)
    return query.score.dual == query.score.code is not None and not has_asymmetric_option


def _transpose_table(table: Table) -> Table:
    """Return `table` with classes and clusters swapped in each batch item."""
    _, class_range, cluster_range = table.bounds.ranges
    bounds = TableBounds.from_ranges(table.bounds.n_items, cluster_range, class_range)
    if isinstance(table, SparseTable):
        return replace(table, bounds=bounds, true=table.pred, pred=table.true)
    xp = table.backend.xp
    flat = xp.reshape(xp.permute_dims(table.counts, (0, 2, 1)), (-1,))  # in C order again
    return replace(table, bounds=bounds, counts=xp.reshape(flat, bounds.shape))
