"""The tuned sums over cells against their portable bodies."""

import numpy as np
import pytest
from support.helpers import bind_implementations, call_tuned

from xmetrics._backends import HOST
from xmetrics._core.requirements import INSTANCES, PAIRS
from xmetrics._kernels.labels import count_frequencies, statistics
from xmetrics._structures.count_table import DenseTable
from xmetrics._structures.label_batch import TableBounds
from xmetrics._structures.label_statistics import STATISTIC_NAMES

ALL_STATISTICS = INSTANCES - 1


@pytest.mark.parametrize("shape", [(1, 1, 1), (4, 3, 7), (3, 100, 120)])
@pytest.mark.parametrize("scale", [1, 0.37])
def test_numba_statistics_match_portable(shape, scale):
    counts = (np.random.default_rng(0).zipf(2.5, shape) - 1) * scale
    counts[1:2] = 0
    counts[2:3] = np.outer(np.arange(shape[1]), np.arange(shape[2]))  # independent
    arguments = (
        DenseTable(HOST, TableBounds(shape[0], 0, shape[1], 0, shape[2]), counts),
        ALL_STATISTICS,
        HOST,
    )
    actual, expected = (
        call_tuned(statistics.compute_statistics, *arguments),
        statistics.compute_statistics.__wrapped__(*arguments),
    )
    for name, a, b in zip(STATISTIC_NAMES, actual, expected, strict=True):
        a, b = (a > 0, b > 0) if name == "dependence" else (a, b)
        np.testing.assert_allclose(a, b, rtol=1e-12, err_msg=name)


@pytest.mark.parametrize(
    ("dtype", "largest_count"), [("int32", 9), ("int32", 70_000), ("int64", 10**9)]
)
@pytest.mark.parametrize("compute", bind_implementations(statistics.compute_statistics))
def test_pair_counts_from_squares_equal_integer_sums(compute, dtype, largest_count):
    counts = np.random.default_rng(0).integers(0, 3, (2, 5, 6), dtype)
    counts[0, 0, 0], counts[1, 1] = largest_count, 0
    table = DenseTable(HOST, TableBounds(2, 0, 5, 0, 6), counts)
    expected = statistics.sum_statistics(table, PAIRS, np.int64)
    np.testing.assert_allclose(compute(table, PAIRS, HOST), expected, rtol=1e-15)


@pytest.mark.parametrize(
    "count_cells", bind_implementations(count_frequencies.count_cell_frequencies)
)
def test_cell_frequencies_preserve_the_total_of_each_count(count_cells):
    rng = np.random.default_rng(0)
    counts, rows = rng.zipf(2.5, 30_000), rng.integers(0, 100, 30_000)
    expected = np.bincount(counts * 100 + rows, counts)
    distinct_rows, distinct_counts, totals = count_cells(counts, rows, 100, HOST)
    assert len(distinct_rows) < 3000
    keys = np.int64(distinct_counts) * 100 + distinct_rows
    assert np.array_equal(np.bincount(keys, totals), expected)
