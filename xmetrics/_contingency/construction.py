"""Construction of a table from validated labels."""

from dataclasses import replace

from .._backends import ExecutionContext
from .._inputs.label_pairs import SINGLE_CLASS_RANGE, LabelPair
from .._inputs.one_hot import check_not_one_hot
from .._kernels.labels.table_builder import build_table
from .._structures import Table
from .error_counts import check_error_counts


def count_label_pair(label_pair: LabelPair, context: ExecutionContext) -> Table:
    """Return the table of `label_pair`, on `context.accumulator_backend`.

    Invalid samples raise ValueError if the kernel backend can validate eagerly. Otherwise they are
    only recorded in `table.error_counts`.
    """
    backend = context.kernel_backend
    table = build_table(label_pair.samples, label_pair.declared_bounds, backend)
    shape = label_pair.batch_shape
    table.batch_shape = (table.bounds.n_items,) if shape is None else shape
    table.categories = label_pair.categories
    if label_pair.one_hot_candidates is not None:
        bounds = table.bounds
        if not backend.can_validate_eagerly and label_pair.declared_bounds[1:] == (
            SINGLE_CLASS_RANGE,
            None,
        ):
            bounds = replace(bounds, is_measured=True)  # the call has synchronised for the clusters
        check_not_one_hot(*label_pair.one_hot_candidates, bounds, backend)
    if table.error_counts is not None and backend.can_validate_eagerly:
        check_error_counts(table, label_pair.options)
    return table
