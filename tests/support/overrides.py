"""Overrides of internal limits, so that small inputs reach the paths for large ones."""

import math

import pytest

from xmetrics._kernels.features import (
    multi_labelling_reduction,
    pairwise_reduction,
    pruned_reduction,
)
from xmetrics._partition import moments_state
from xmetrics._runtime import thread_pool
from xmetrics._structures import dask_feature_matrix


def limit_dask_gathering(monkeypatch, byte_count):
    """Allow at most `byte_count` bytes of Dask features to be gathered into memory."""
    memory_limit = dask_feature_matrix.GATHER_COPY_COUNT * byte_count
    monkeypatch.setattr(dask_feature_matrix, "_get_memory_limit", lambda: memory_limit)


def set_moments_buffer_size(monkeypatch, size):
    """Set the minimum size of the buffer in which Moments collects batches before a merge."""
    monkeypatch.setattr(moments_state, "MIN_BUFFER_SIZE", size)


def limit_clusters_per_pass(monkeypatch, cluster_count):
    """Let labellings share a pass over the distances only up to `cluster_count` clusters."""
    monkeypatch.setattr(multi_labelling_reduction, "MAX_CLUSTERS", cluster_count)


def forbid_single_labelling_pass(monkeypatch):
    """Fail the test if a labelling takes a separate pass over all pairs of points."""
    monkeypatch.setattr(
        pairwise_reduction, "reduce_all_pairs", lambda *_: pytest.fail("a second pass")
    )


def limit_thread_count(monkeypatch, thread_count):
    monkeypatch.setattr(thread_pool, "get_thread_count", lambda: thread_count)


def force_pruning(monkeypatch):
    """Prune every Euclidean silhouette, even where all pairs are cheaper."""
    for name in ("MIN_SAVED_PAIRS_ON_HOST", "MIN_SAVED_PAIRS_ON_DEVICE"):
        monkeypatch.setattr(pruned_reduction, name, 0)
    monkeypatch.setattr(pruned_reduction, "MAX_COST_FRACTION", math.inf)
