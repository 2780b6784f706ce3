"""Graph scores beside igraph, which is timed on a graph that it has already built."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from data import to_device
from measure import Case
from scipy.sparse import csr_array

import xmetrics as xm

NODE_COUNT, EDGE_COUNT = 500_000, 5_000_000


def make_communities(cluster_count):
    """Return edges of shape (2, EDGE_COUNT), 70% of them within a cluster, and shuffled labels."""
    rng = np.random.default_rng(0)
    sources, unrelated = rng.integers(NODE_COUNT, size=(2, EDGE_COUNT))
    related = unrelated - unrelated % cluster_count + sources % cluster_count
    targets = np.where(rng.random(EDGE_COUNT) < 0.7, related, unrelated)
    order = rng.permutation(NODE_COUNT)
    return order[np.stack([sources, targets])], np.argsort(order) % cluster_count


def make_peer_calls(edge_index, labels, weights, *, directed):
    if not find_spec("igraph"):
        return {}
    import igraph

    graph = igraph.Graph(NODE_COUNT, edge_index.T, directed=directed)
    weights = None if weights is None else weights.tolist()  # it reads lists fastest
    return {"igraph": partial(graph.modularity, labels.tolist(), weights)}


def generate_graph_score_cases(library, device):
    convert = partial(to_device, library=library, device=device)
    target = 3 if device == "cpu" else None
    for cluster_count, is_weighted in ((20, False), (50_000, True)):
        edge_index, labels = make_communities(cluster_count)
        weights = np.random.default_rng(1).random(EDGE_COUNT) if is_weighted else None
        edges = xm.EdgeList(convert(edge_index), None if weights is None else convert(weights))
        name = f"modularity, 5,000,000 {'weighted ' * is_weighted}edges, k = {cluster_count:,}"
        yield Case(
            f"{name}, directed EdgeList",
            partial(xm.modularity_score, edges, convert(labels)),
            make_peer_calls(edge_index, labels, weights, directed=True),
            target,
        )
        if device == "cpu":
            data = np.ones(EDGE_COUNT) if weights is None else weights
            matrix = csr_array((data, edge_index.astype(np.int32)), (NODE_COUNT, NODE_COUNT))
            yield Case(
                f"{name}, symmetric CSR",
                partial(xm.modularity_score, matrix + matrix.T, convert(labels)),
                make_peer_calls(edge_index, labels, weights, directed=False),
                target,
            )
