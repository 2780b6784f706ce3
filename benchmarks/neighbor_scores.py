"""Neighbour scores beside pytorch-metric-learning (with FAISS) and scib-metrics, if installed."""

from importlib.util import find_spec

import numpy as np
import torch
from data import make_blobs, to_device
from measure import Case

import xmetrics as xm


def make_retrieval_case(library, device):
    rng = np.random.default_rng(0)
    labels = rng.integers(100, size=20_000)
    centers = rng.standard_normal((100, 128), np.float32)
    features = 0.6 * centers[labels] + rng.standard_normal((20_000, 128), np.float32)
    X, y, peers = to_device(features, library, device), to_device(labels, library, device), {}
    if find_spec("pytorch_metric_learning") and find_spec("faiss"):
        from pytorch_metric_learning.evaluation import AccuracyCalculator

        name = "mean_average_precision_at_r"
        calculator = AccuracyCalculator((name,), k="max_bin_count", device=device)
        tensors = [torch.from_numpy(x).to(device) for x in (features, labels)]
        peers["pytorch-metric-learning"] = lambda: calculator.get_accuracy(*tensors)[name]
    return Case(
        "MAP@R, 20,000 x 128, 100 classes",
        lambda: xm.map_at_r_score(X, y, progress=False),
        peers,
        4 if device == "cpu" else None,
        tolerance=1e-5,
    )


def generate_given_graph_cases(library, device):
    features, cell_types = make_blobs(50_000, 10, 20)
    batches = np.random.default_rng(1).integers(5, size=len(features))
    # As scib-metrics holds them: float32 distances, with each point in its own list.
    found = xm.find_neighbors(features, 90, queries=features, progress=False)
    for name, peer_name, labels, width, options in (
        ("ilisi_score", "ilisi_knn", batches, 90, {}),
        ("kbet_score", "kbet", batches, 50, {}),
        ("graph_connectivity_score", "graph_connectivity", cell_types, 15, {}),
        (
            "graph_connectivity_score",
            "graph_connectivity",
            cell_types,
            15,
            {"connection": "strong"},
        ),
    ):
        arrays = found.indices[:, :width].copy(), found.distances[:, :width].astype(np.float32)
        graph = xm.Neighbors(*(to_device(x, library, device) for x in arrays))
        y, function, peers = to_device(labels, library, device), getattr(xm, name), {}
        if find_spec("scib_metrics"):
            peers["scib-metrics"] = make_scib_call(peer_name, arrays, labels)
        yield Case(
            f"{name}{', strong' * bool(options)}, 50,000 points with {width - 1} given neighbours",
            lambda f=function, graph=graph, y=y, options=options: f(graph, y, **options),
            peers,
            3 if device == "cpu" else None,
            # Its releases differ in whether components are weak or strong.
            tolerance=0.1 if peer_name == "graph_connectivity" else 1e-4,
        )


def make_scib_call(name, arrays, labels):
    import scib_metrics

    def call():
        graph = scib_metrics.nearest_neighbors.NeighborsResults(*arrays)
        result = getattr(scib_metrics, name)(graph, labels)
        return float(result[0] if name == "kbet" else result)

    call()  # JAX compiles it; a first call of over a second would be timed only once
    return call


def generate_neighbor_score_cases(library, device):
    yield from generate_given_graph_cases(library, device)
    yield make_retrieval_case(library, device)
