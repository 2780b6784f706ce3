"""The kernels that reduce a kNN graph: label counts, perplexity weights and components."""

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import connected_components
from support.helpers import bind_implementations
from support.neighbor_definitions import compute_lisi_weights

from xmetrics._backends import HOST, get_array_backend
from xmetrics._kernels.neighbors.connected_components import (
    find_strong_components,
    find_weak_components,
)
from xmetrics._kernels.neighbors.graph_summary import summarize_graph
from xmetrics._kernels.neighbors.neighbor_label_counts import count_neighbor_labels
from xmetrics._kernels.neighbors.perplexity_calibration import calibrate_weights


@pytest.mark.parametrize("count_labels", bind_implementations(count_neighbor_labels))
@pytest.mark.parametrize("n_labels", [1, 7, 8, 30])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_label_counts_match_a_dense_table(count_labels, n_labels, is_weighted):
    rng = np.random.default_rng(0)
    indices, codes = rng.integers(50, size=(70, 7)), rng.integers(n_labels, size=50)
    weights = rng.random((70, 7)) if is_weighted else None
    expected, actual = np.zeros((2, 70, n_labels))
    np.add.at(expected, (np.arange(70)[:, None], codes[indices]), weights if is_weighted else 1)
    labels, totals = count_labels(indices, weights, codes, n_labels, HOST)
    np.maximum.at(actual, (np.arange(70), labels), totals)
    np.testing.assert_allclose(actual, expected, rtol=1e-14)


@pytest.mark.parametrize("calibrate", bind_implementations(calibrate_weights))
@pytest.mark.parametrize("perplexity", [1.01, 3, 6.5, 19.99])
def test_weights_match_the_exact_root(calibrate, perplexity):
    uniform = np.sort(np.random.default_rng(0).random(20))
    distances = np.stack(
        [
            uniform,
            1e6 + uniform,
            1e-90 * uniform,
            np.exp(60 * uniform),
            np.floor(5 * uniform),
            np.zeros(20),
            np.r_[0, 0, 1 + 1e-9 * uniform[2:]],
            np.r_[uniform[:10], 1e12 + uniform[10:]],
        ]
    )
    expected = [compute_lisi_weights(row, perplexity) for row in distances]
    np.testing.assert_allclose(calibrate(distances, perplexity, HOST), expected, atol=1e-9)


@pytest.mark.parametrize("summarize", bind_implementations(summarize_graph))
@pytest.mark.parametrize(
    ("column", "value", "is_ordered"),
    [(1, 0, True), (1, 3, False), (1, np.nan, False), (0, -np.inf, False), (2, np.inf, False)],
)
def test_a_graph_summary_finds_each_defect(summarize, column, value, is_ordered):
    indices, distances = np.array([[4, 1, 2], [-3, 5, 9], [6, 6, 0]]), np.tile([0.0, 1, 2], (3, 1))
    distances[1, column] = value
    summary = summarize(indices, distances, np.array([4, 5, 6]), HOST)
    assert summary.tolist() == [-3, 9, is_ordered, 4, 2]


def find_on_device(find_components):
    def call(indices, codes, _):
        tensors = torch.tensor(indices), torch.tensor(codes)
        return find_components(*tensors, get_array_backend(tensors[0])).numpy()

    return call


@pytest.mark.parametrize(
    ("find_components", "connection"),
    [
        *((x.values[0], "weak") for x in bind_implementations(find_weak_components)),
        (find_on_device(find_weak_components), "weak"),
        *((x.values[0], "strong") for x in bind_implementations(find_strong_components)),
        (find_on_device(find_strong_components), "strong"),
    ],
)
@pytest.mark.parametrize("n_neighbors", [1, 2, 4])
def test_components_match_scipy(find_components, connection, n_neighbors):
    rng = np.random.default_rng(n_neighbors)
    indices, codes = rng.integers(300, size=(300, n_neighbors)), rng.integers(2, size=300)
    adjacency = np.zeros((300, 300))
    np.put_along_axis(adjacency, indices, codes[indices] == codes[:, None], 1)
    expected = connected_components(adjacency, connection=connection)[1]
    actual = find_components(indices, codes, HOST)
    np.testing.assert_array_equal(actual[:, None] == actual, expected[:, None] == expected)
