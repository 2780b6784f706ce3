"""The held-out queries of neighbour scores, and their labels."""

from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, Backend, ExecutionContext
from .._primitives import take_rows
from .conversion import LabelColumn
from .label_encoding import decode_labels, get_type_name
from .label_lookup import match_noise_label
from .sample_vectors import get_vector_length, read_codes
from .sentinels import check_noise_label


class QueryLabels(NamedTuple):
    """The labels of the queries that are not noise."""

    codes: Array  # (n_kept,) int64, indices into `labels`
    labels: list[Any]
    rows: Array | None  # (n_kept,): the indices of those queries; None for all


def read_query_labels(
    query_labels: Any, n_queries: int, noise_label: Any, context: ExecutionContext
) -> QueryLabels:
    """Return the `n_queries` labels `query_labels`, without those that equal `noise_label`."""
    backend, xp = context.accumulator_backend, context.accumulator_backend.xp
    codes, ids, categories = read_codes(query_labels, "query_labels", context)
    if get_vector_length(codes) != n_queries:
        raise ValueError(
            f"query_labels has shape {tuple(codes.shape)}, but there are {n_queries} queries. "
            "Pass one label for each."
        )
    codes, labels = xp.reshape(codes, (-1,)), decode_labels(ids, categories, backend)
    if noise_label is not None:
        check_noise_label(query_labels, LabelColumn(ids, categories), None, noise_label, backend)
    if not (is_noise := match_noise_label(labels, noise_label)).any():
        return QueryLabels(codes, labels, None)
    is_kept = take_rows(backend.from_numpy(~is_noise), codes, backend)
    rows = backend.as_index(xp.nonzero(is_kept)[0])
    return QueryLabels(take_rows(codes, rows, backend), labels, rows)


def match_query_labels(queries: QueryLabels, labels: list[Any], backend: Backend) -> Array:
    """Return the index in `labels` of each query's label, or `len(labels)` if it is not there."""
    query_type, reference_type = get_type_name(queries.labels[0]), get_type_name(labels[0])
    if query_type != reference_type:
        raise TypeError(
            f"query_labels are of type {query_type} but labels of type {reference_type}, so none "
            "would match. Convert them to one type."
        )
    code_by_label = {label: code for code, label in enumerate(labels)}
    codes = np.array([code_by_label.get(label, len(labels)) for label in queries.labels], np.int64)
    return take_rows(backend.from_numpy(codes), queries.codes, backend)
