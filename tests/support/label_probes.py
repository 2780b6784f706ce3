"""Select and observe the code paths of label scores, for tests of public behaviour."""

import tracemalloc
from unittest import mock

from xmetrics._backends import TorchBackend
from xmetrics._contingency.scoring import count_labels
from xmetrics._core.resolved_options import NO_OPTIONS
from xmetrics._kernels.labels import statistics
from xmetrics._kernels.labels.numba import table_builder as numba_table_builder
from xmetrics._structures import count_table


def simulate_graph_capture():
    """Return a context manager in which torch backends report a CUDA graph capture."""
    return mock.patch.object(TorchBackend, "is_capturing", return_value=True)


def force_sparse_tables(monkeypatch):
    """Make labels of any range count into a sparse table."""
    for module in (count_table, numba_table_builder):
        monkeypatch.setattr(module, "get_max_dense_cells", lambda *_: 0)


def force_count_frequencies(monkeypatch):
    """Make tables of any size compute their statistics from the frequencies of cell counts."""
    monkeypatch.setattr(statistics, "FREQUENCY_THRESHOLD", 1)


def is_counted_sparsely(labels_true, labels_pred):
    """Return whether a score of these labels builds a sparse table."""
    table, _, _ = count_labels(labels_true, labels_pred, NO_OPTIONS)
    return isinstance(table, count_table.SparseTable)


def measure_peak_bytes(function, warm_up=None):
    """Return the peak memory that `function()` allocates.

    `warm_up`, by default `function` itself, runs first and unmeasured, so that kernels are loaded.
    """
    (warm_up or function)()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
