"""The neighbour scores from their definitions, on the full distance matrix."""

import numpy as np
from scipy.optimize import brentq
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import chisquare, entropy

QUERY_SCORES = ["knn_accuracy", "recall_at_k", "precision_at_1", "r_precision", "map_at_r"]
FIXED_COUNT_SCORES = [
    "knn_accuracy", "recall_at_k", "precision_at_1", "neighbor_purity", "pas", "lisi_samples",
    "ilisi", "clisi", "kbet", "graph_connectivity",
]  # fmt: skip
ALL_SCORES = [*FIXED_COUNT_SCORES, "r_precision", "map_at_r"]
OPTIONS = {"n_neighbors": 6, "perplexity": 2.5, "temperature": 0.7, "metric": "euclidean"}
QUERY_OPTIONS = {name: value for name, value in OPTIONS.items() if name != "perplexity"}


def rank_neighbors(X, queries=None, metric="euclidean"):
    """Return all neighbours of each query by (distance, index), and their distances."""
    distances = cdist(X if queries is None else queries, X, metric)
    if queries is None:
        np.fill_diagonal(distances, np.inf)
    order = np.argsort(distances, axis=1, kind="stable")[:, : len(X) - (queries is None)]
    return order, np.take_along_axis(distances, order, 1)


def compute_lisi_weights(distances, perplexity):
    offsets = distances - distances[0]
    if (offsets == 0).sum() >= perplexity:
        return (offsets == 0) / (offsets == 0).sum()
    log_beta = brentq(
        lambda t: entropy(softmax(-np.exp(t) * offsets)) - np.log(perplexity), -300, 300, xtol=1e-14
    )
    return softmax(-np.exp(log_beta) * offsets)


def compute_query_scores(X, y, queries=None, query_labels=None, average="samples"):
    """Return the `QUERY_SCORES` under `OPTIONS`."""
    k, (order, distances) = OPTIONS["n_neighbors"], rank_neighbors(X, queries)
    own, classes = y if queries is None else query_labels, np.unique(y)
    matches, weights = y[order] == own[:, None], np.exp(-distances[:, :k] / OPTIONS["temperature"])
    votes = (weights[:, :, None] * (y[order[:, :k], None] == classes)).sum(1)
    relevant, ranks = matches.sum(1), np.arange(1, order.shape[1] + 1)
    top_matches = matches & (ranks <= relevant[:, None])

    def compute_mean(values):
        if average == "samples":
            return values[relevant > 0].mean()
        return np.mean([values[own == label].mean() for label in np.unique(own[relevant > 0])])

    precision_sums = (top_matches * matches.cumsum(1) / ranks).sum(1)
    return {
        "knn_accuracy": (classes[votes.argmax(1)] == own).mean(),
        "recall_at_k": matches[:, :k].any(1).mean(),
        "precision_at_1": compute_mean(matches[:, 0]),
        "r_precision": compute_mean(top_matches.sum(1) / np.maximum(relevant, 1)),
        "map_at_r": compute_mean(precision_sums / np.maximum(relevant, 1)),
    }


def compute_all_scores(X, y, connection="weak"):
    """Return `ALL_SCORES` under `OPTIONS`."""
    k, (classes, sizes) = OPTIONS["n_neighbors"], np.unique(y, return_counts=True)
    order, distances = (x[:, :k] for x in rank_neighbors(X))
    one_hot, matches = y[:, None] == classes, y[order] == y[:, None]
    weights = np.array([compute_lisi_weights(row, OPTIONS["perplexity"]) for row in distances])
    lisi = 1 / ((weights[:, :, None] * one_hot[order]).sum(1) ** 2).sum(1)
    p_values = chisquare(one_hot[order].sum(1) + one_hot, (k + 1) * sizes / len(y), axis=1).pvalue
    adjacency = np.zeros((len(y), len(y)))
    np.put_along_axis(adjacency, order, matches, 1)
    components = connected_components(adjacency, connection=connection)[1]
    largest = [np.bincount(components[y == label]).max() for label in classes]
    return compute_query_scores(X, y) | {
        "neighbor_purity": matches.mean(),
        "pas": ((~matches).sum(1) > k / 2).mean(),
        "lisi_samples": lisi,
        "ilisi": (np.median(lisi) - 1) / (len(classes) - 1),
        "clisi": (len(classes) - np.median(lisi)) / (len(classes) - 1),
        "kbet": (p_values >= 0.05).mean(),
        "graph_connectivity": np.mean(largest / sizes),
    }
