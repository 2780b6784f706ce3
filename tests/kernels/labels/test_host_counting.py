"""The host's fast paths for plain ids, against counts from the definition."""

from dataclasses import replace

import numpy as np
import pytest
from support.helpers import call_tuned, make_labels

from xmetrics._backends import HOST
from xmetrics._kernels.labels import histogram, table_builder
from xmetrics._structures import INVALID_PRED, INVALID_TRUE, LabelBatch, TableBounds


def count_by_definition(true, pred, bounds, keep=1):
    """Return the counts of `true` and `pred`, of shape (1, n_items, n_samples), within `bounds`."""
    counts = np.zeros(bounds.shape, np.int64)
    rows, columns = np.int64(true) - bounds.first_class, np.int64(pred) - bounds.first_cluster
    np.add.at(counts, (np.c_[: bounds.n_items], rows * keep, columns * keep), keep)
    return counts


@pytest.mark.parametrize(
    ("dtype", "low", "label_count"),
    [
        ("int64", 0, 9),
        ("int64", -1, 200),
        ("int64", 2**63 - 9, 9),
        ("int64", -(2**63), 9),
        ("int8", -100, 200),
        ("uint8", 3, 250),
        ("bool", 0, 2),
    ],
)
@pytest.mark.parametrize("shape", [(1, 1, 1000), (1, 3, 100_001)], ids=["one block", "threads"])
def test_portable_counts_equal_the_definition(dtype, low, label_count, shape):
    true, pred = ((x + low).astype(dtype) for x in make_labels(shape, label_count))
    bounds = TableBounds(1, low, label_count, low, label_count)
    table = histogram._count_unfiltered_ids(LabelBatch(true, pred, rows_per_item=shape[1]), bounds)
    expected = count_by_definition(true.reshape(1, 1, -1), pred.reshape(1, 1, -1), bounds)
    assert np.array_equal(table.counts, expected)


@pytest.mark.parametrize("label", [-1, 9, 2**62, -(2**63)])
@pytest.mark.parametrize(("side", "kind"), [(0, INVALID_TRUE), (1, INVALID_PRED)])
@pytest.mark.parametrize("is_tuned", [False, True])
def test_one_label_out_of_bounds_is_recorded(label, side, kind, is_tuned):
    labels = make_labels((1, 1, 300_000), 9)
    labels[side][0, 0, -70] = label
    kernel, arguments = (
        histogram.count_cooccurrences,
        (LabelBatch(*labels), TableBounds(1, 0, 9, 0, 9), HOST),
    )
    table = call_tuned(kernel, *arguments) if is_tuned else kernel.__wrapped__(*arguments)
    assert table.error_counts.sum() == table.error_counts[0, kind] == 1
    assert table.counts.sum() == 299_999


@pytest.mark.parametrize("pattern", ["random", "sorted", "late extremes", "masked prefix"])
@pytest.mark.parametrize("item_count", [1, 3])
def test_numba_enlarges_the_table_of_a_prefix(pattern, item_count):
    true, pred = make_labels((1, item_count, 2001), 7)
    batch = LabelBatch(true, pred)
    if pattern == "sorted":
        true[:], pred[:] = np.sort(true), -np.sort(pred)
    elif pattern == "late extremes":
        true[0, -1, 900], pred[0, -1, 1000], true[0, -1, -1], pred[0, -1, -2] = -3, 11, 8, -5
    elif pattern == "masked prefix":
        batch = replace(batch, mask=np.arange(true.size).reshape(true.shape) > 700)
        true[~batch.mask] = 10**9
    keep = np.ones(true.shape, bool) if batch.mask is None else batch.mask
    table = call_tuned(table_builder.build_table, batch, (item_count, None, None), HOST)
    assert table.bounds.ranges[1:] == tuple((x[keep].min(), x[keep].max()) for x in (true, pred))
    assert np.array_equal(table.counts, count_by_definition(true, pred, table.bounds, keep))
