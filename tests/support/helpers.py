"""Data, and plain references that share no code with the package."""

import os
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from xmetrics._core.registry import SCORES
from xmetrics._core.requirements import CHANCE, INTEGER_COUNTS, NEIGHBORS
from xmetrics._runtime.dispatch import KERNELS

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
LABEL_SCORES = [name for name, score in SCORES.items() if score.kind == "label" and score.is_scalar]
NEIGHBOR_SCORES = [name for name, score in SCORES.items() if score.required_statistics & NEIGHBORS]
# Neighbour scores and CHAOS take no weights, and need more points. tests/neighbors checks them.
INTERNAL_INDICES = [
    name
    for name, score in SCORES.items()
    if score.kind == "internal" and name not in (*NEIGHBOR_SCORES, "chaos_score")
]
ANY_WEIGHT_SCORES = [
    name for name in LABEL_SCORES if not SCORES[name].required_statistics & INTEGER_COUNTS
]
TRACEABLE_SCORES = [name for name in LABEL_SCORES if SCORES[name].required_statistics < CHANCE]

TRUE, PRED, ARI = np.array([0, 0, 1, 1, 2, 2]), np.array([0, 0, 1, 2, 2, 2]), 4 / 9
POINTS, TWO_CLUSTER_LABELS = np.c_[[0.0, 1, 4, 5]], np.array([0, 0, 1, 1])


def make_labels(shape, n_classes, n_clusters=None, seed=0):
    """Return two labellings that agree on about half of the samples."""
    rng = np.random.default_rng(seed)
    true, n_clusters = rng.integers(0, n_classes, shape), n_clusters or n_classes
    random_labels = rng.integers(0, n_clusters, shape)
    return true, np.where(rng.random(shape) < 0.5, true % n_clusters, random_labels)


def make_blobs(n, d, k, dtype=np.float64, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) % k)
    return (3 * rng.normal(size=(k, d))[y] + spread * rng.normal(size=(n, d))).astype(dtype), y


def compute_crosstab(true, pred, weights=1):
    rows, columns = (np.unique(np.ravel(x), return_inverse=True)[1] for x in (true, pred))
    table = np.zeros((rows.max() + 1, columns.max() + 1), np.asarray(weights).dtype)
    np.add.at(table, (rows, columns), weights)
    return table


def compute_reference_indices(X, y, metric="euclidean"):
    """Return silhouettes, Dunn and Duda-Hart from the full float64 distance matrix."""
    distances = cdist(*[np.asarray(X, np.float64)] * 2, metric)
    membership = y[:, None] == np.unique(y)
    sizes, totals, is_same_cluster = membership.sum(0), distances @ membership, y[:, None] == y
    cluster_size = membership @ sizes
    a = totals[membership] / np.maximum(cluster_size - 1, 1)
    b = np.where(membership, np.inf, totals / sizes).min(1)
    inter_cluster_means = np.where(membership, 0, totals).sum(1) / (
        cluster_size * (len(y) - cluster_size)
    )
    return {
        "silhouette_samples": np.where(cluster_size > 1, (b - a) / np.maximum(a, b), 0),
        "dunn": distances[~is_same_cluster].min() / distances[is_same_cluster].max(),
        "duda_hart": (totals[membership] / cluster_size**2).sum() / inter_cluster_means.sum(),
    }


def assert_same_scores(backend, actual, expected, **tolerance):
    from support.backends import to_numpy

    assert actual.keys() == expected.keys()
    for name in expected:
        backend.assert_close(actual[name], to_numpy(expected[name]), message=name, **tolerance)


def import_implementation(kernel, provider):
    """Return the tuned implementation of `kernel`, without changing what dispatch uses."""
    package, entry = kernel.__module__.rpartition(".")[0], KERNELS[kernel.__name__]
    return getattr(import_module(f"{package}.{provider}.{entry.module_name}"), kernel.__name__)


def call_tuned(kernel, *arguments):
    """Call the tuned implementation for the backend (the last argument). Fail if it declines."""
    result = import_implementation(kernel, arguments[-1].kernel_provider)(*arguments)
    assert result is not NotImplemented
    return result


def bind_implementations(kernel):
    """Return the tuned and the portable implementation of `kernel` as pytest parameters."""
    return [
        pytest.param(partial(call_tuned, kernel), id="tuned"),
        pytest.param(kernel.__wrapped__, id="portable"),
    ]


def run_python(code, **environment):
    """Run `code` in a new process in which warnings are errors, and return what it printed."""
    paths = os.pathsep.join([str(ROOT), str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-P", "-W", "error", "-c", code]
    environment = {**os.environ, "PYTHONPATH": paths, **environment}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout
