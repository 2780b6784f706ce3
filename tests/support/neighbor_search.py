"""A plain nearest-neighbour search, and point sets that are hard for a fast one."""

import numpy as np
from scipy.spatial.distance import cdist

from support.backends import to_numpy
from support.helpers import make_blobs


def compute_distance_matrix(X, queries, metric):
    points = [np.asarray(x, np.float64) for x in (X if queries is None else queries, X)]
    if metric == "cosine":  # SciPy's 1 - cosine loses the digits of small distances
        points = [x / np.linalg.norm(x, axis=1, keepdims=True) for x in points]
        return cdist(*points, "sqeuclidean") / 2
    return cdist(*points, "cityblock" if metric == "manhattan" else metric)


def sort_distances(distances, n_neighbors, excludes_self):
    """Return the indices and values of the smallest entries in each row of `distances`."""
    if excludes_self:
        distances = np.where(np.eye(len(distances), dtype=bool), np.inf, distances)
    indices = np.argsort(distances, axis=1, kind="stable")[:, :n_neighbors]
    return indices, np.take_along_axis(distances, indices, axis=1)


def search_by_sorting(X, n_neighbors, metric="euclidean", queries=None):
    distances = compute_distance_matrix(X, queries, metric)
    return sort_distances(distances, n_neighbors, queries is None)


def assert_same_neighbors(backend, actual, expected):
    np.testing.assert_array_equal(to_numpy(actual.indices), expected[0])
    backend.assert_close(actual.distances, expected[1], rtol=1e-7, atol=0)


def make_hard_points(case, n):
    """Return `n` points of one of the `HARD_CASES`."""
    rng, blobs = np.random.default_rng(0), make_blobs(n, 6, 3)[0]
    match case:
        case "duplicates":
            return blobs[rng.integers(0, n // 3, n)].astype(np.float32)
        case "mostly equal":
            return np.where(rng.random((n, 1)) < 0.8, blobs[0], blobs)
        case "all equal":
            return np.ones((n, 3), np.float32)
        case "lattice":
            return rng.integers(0, 12, (n, 2)).astype(np.float32)
        case "far from the origin":
            return blobs + 1e10
        case "tight clusters":
            return make_blobs(n, 6, 2, spread=1e-6)[0]
        case "outlier":
            return np.vstack([blobs[1:], np.full(6, 1e12)])
        case "sorted":
            return np.cumsum(rng.random((n, 1)), axis=0)[::-1]
        case "thin shell":  # seen from point 0, float32 cannot order the others
            shell = blobs / np.linalg.norm(blobs, axis=1, keepdims=True)
            return np.vstack(
                [np.zeros(6), shell[1:] * (1 + 1e-9 * rng.permutation(n - 1))[:, None]]
            )
    raise ValueError(case)


HARD_CASES = [
    "duplicates", "mostly equal", "all equal", "lattice", "far from the origin", "tight clusters",
    "outlier", "sorted", "thin shell",
]  # fmt: skip
