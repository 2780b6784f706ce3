"""A reference graph, and the graph scores from their definitions."""

from functools import partial

import numpy as np

import xmetrics as xm

# By their names in graph_reference.json.
GRAPH_SCORES = {
    "modularity": xm.modularity_score,
    "conductance_pooled": xm.conductance_score,
    "conductance_mean": partial(xm.conductance_score, average="mean"),
    "conductance_per_cluster": partial(xm.conductance_score, average=None),
    "normalized_cut": xm.normalized_cut_score,
}


def make_graph():
    """Return a directed, weighted 40 x 40 adjacency with self-loops, and labels.

    Node 39 is isolated. The values in graph_reference.json are of this graph.
    """
    i, j = np.indices((40, 40))
    labels = np.arange(40) ** 2 % 13 % 4
    threshold = np.where(labels[i] == labels[j], 0.5, 0.97)
    has_edge = (np.sin((i + 1) ** 1.5 * np.sqrt(j + 2)) > threshold) & (i < 39) & (j < 39)
    return has_edge * (1.5 + np.cos(i + np.sqrt(2) * j)), labels


def compute_graph_scores(adjacency, labels, resolution=1.0):
    """Return `GRAPH_SCORES` of a dense `adjacency`, leaving out clusters without volume."""
    membership = 1.0 * (labels[:, None] == np.unique(labels))
    table = membership.T @ adjacency @ membership
    total, volume = table.sum(), table.sum(axis=1)
    modularity = table.trace() / total - resolution * volume @ table.sum(axis=0) / total**2
    cut, volume = (volume - table.diagonal())[volume > 0], volume[volume > 0]
    return {
        "modularity": modularity,
        "conductance_pooled": cut.sum() / total,
        "conductance_mean": np.mean(cut / volume),
        "conductance_per_cluster": cut / np.minimum(volume, total - volume),
        "normalized_cut": np.sum(cut / volume),
    }
