"""Exact nearest neighbours, beside scikit-learn, FAISS, and on a GPU chunked products in torch."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from data import make_blobs, to_device
from measure import Case
from sklearn.neighbors import NearestNeighbors

import xmetrics as xm

# n_samples, n_features, n_neighbors, metric, target
CPU_SEARCHES = [
    (50_000, 50, 15, "euclidean", 4),
    (50_000, 50, 90, "euclidean", 2.5),
    (20_000, 384, 10, "euclidean", 4),
    (20_000, 128, 200, "cosine", None),
    (10_000, 50, 15, "manhattan", None),
    (500_000, 2, 10, "euclidean", None),
]
GPU_SEARCHES = [(100_000, 128, 15, "euclidean", None), (1_000_000, 128, 15, "euclidean", 3)]
MIN_FAISS_FEATURES = 16  # with fewer, scikit-learn uses a k-d tree and FAISS would take minutes
TORCH_CHUNK_ELEMENTS = 1 << 30


def search_xmetrics(X, n_neighbors, metric):
    """Return the distance to the last neighbour, as every search here does."""
    return xm.find_neighbors(X, n_neighbors, metric, progress=False).distances[:, -1]


def search_sklearn(X, n_neighbors, metric):
    search = NearestNeighbors(n_neighbors=n_neighbors, metric=metric, n_jobs=-1)
    return search.fit(X).kneighbors()[0][:, -1]


def search_faiss(X, n_neighbors, metric):
    import faiss

    if metric == "cosine":
        X = X / np.linalg.norm(X, axis=1, keepdims=True)
    faiss_metric = faiss.METRIC_L1 if metric == "manhattan" else faiss.METRIC_L2
    distances = faiss.knn(X, X, n_neighbors + 1, faiss_metric)[0][:, -1]
    return {"euclidean": np.sqrt(distances), "cosine": distances / 2}.get(metric, distances)


def search_torch(X, n_neighbors):
    norms, last_squares = (X * X).sum(1), []
    for rows in X.split(TORCH_CHUNK_ELEMENTS // len(X)):
        tile = torch.addmm(norms, rows, X.T, alpha=-2)
        last_squares.append(tile.topk(n_neighbors + 1, largest=False).values[:, -1])
    return (torch.cat(last_squares) + norms).sqrt()


def generate_search_cases(library, device):
    for n, d, n_neighbors, metric, target in CPU_SEARCHES if device == "cpu" else GPU_SEARCHES:
        X = make_blobs(n, d, 20)[0]
        if device == "cpu":
            peers = {"scikit-learn": partial(search_sklearn, X, n_neighbors, metric)}
            if find_spec("faiss") and d >= MIN_FAISS_FEATURES:
                peers["FAISS"] = partial(search_faiss, X, n_neighbors, metric)
        else:
            tensor = to_device(X, "torch", device)
            peers = {"addmm and topk": partial(search_torch, tensor, n_neighbors)}
        yield Case(
            f"find_neighbors, {metric}, {n:,} x {d}, k = {n_neighbors}",
            partial(search_xmetrics, to_device(X, library, device), n_neighbors, metric),
            peers,
            target,
            tolerance=1e-4,
        )
