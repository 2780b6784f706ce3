"""The tables of all pairs of labellings."""

import numpy as np
import pytest
from support.backends import use_numpy_portable
from support.helpers import compute_crosstab, make_labels
from support.probes import record_tuned_calls

from xmetrics._backends import HOST
from xmetrics._kernels.labels import pairwise_tables


@pytest.mark.parametrize("k", [1, 9, 100])
def test_numba_tables_match_portable(monkeypatch, k):
    codes = np.array([make_labels(70_001, k, seed=seed)[1] for seed in range(4)], np.int8)
    tuned_results = record_tuned_calls(pairwise_tables.count_pairwise_tables, "numba", monkeypatch)
    actual = pairwise_tables.count_pairwise_tables(codes, k, HOST)
    use_numpy_portable(monkeypatch)
    assert np.array_equal(actual, pairwise_tables.count_pairwise_tables(codes, k, HOST))
    assert np.array_equal(actual[-1], compute_crosstab(codes[0], codes[3]))
    assert len(tuned_results) == 1
