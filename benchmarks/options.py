"""The options of internal indices, beside scikit-learn on the equivalent subset."""

from functools import partial

import numpy as np
import scipy.sparse
import sklearn.metrics
from data import make_blobs, to_device
from measure import Case
from scipy.spatial.distance import pdist, squareform

import xmetrics as xm

SAMPLE_COUNTS = {
    "calinski_harabasz_score": 100_000,
    "davies_bouldin_score": 100_000,
    "silhouette_score": 5000,
}


def score_subsets(peer, subsets):
    values = [peer(*subset) for subset in subsets]
    return values if len(values) > 1 else values[0]


def make_case(name, xmetrics_call, peer):
    return Case(name, xmetrics_call, {"scikit-learn": peer}, 2, tolerance=1e-4)


def generate_option_cases(library, device):
    """scikit-learn gets prepared rows: selecting or repeating them is not timed."""
    convert = partial(to_device, library=library, device=device)
    for name, n in SAMPLE_COUNTS.items():
        X, y = make_blobs(n, 32, 10)
        row = np.arange(n)
        options = {
            "mask": (convert(row % 5 > 0), [row % 5 > 0]),
            "noise_label": (0, [y != 0]),
            "sample_weight": (convert(row % 3), [np.repeat(row, row % 3)]),
            "groups": (convert(row % 8), [row % 8 == group for group in range(8)]),
        }
        for option, (value, subsets) in options.items():
            yield make_case(
                f"{name}, {option}, {n:,} x 32",
                partial(getattr(xm, name), convert(X), convert(y), **{option: value}),
                partial(
                    score_subsets, getattr(sklearn.metrics, name), [(X[s], y[s]) for s in subsets]
                ),
            )

    X, y = make_blobs(5000, 32, 10)
    yield Case(
        "silhouette_score, between='mean', 5,000 x 32",
        partial(xm.silhouette_score, convert(X), convert(y), between="mean"),
        {"scikit-learn's usual one": lambda: sklearn.metrics.silhouette_score(X, y) and None},
        2,
    )
    condensed = pdist(X)
    yield make_case(
        "silhouette_score, condensed distances, n = 5,000",
        partial(xm.silhouette_score, convert(condensed), convert(y), metric="precomputed"),
        lambda: sklearn.metrics.silhouette_score(squareform(condensed), y, metric="precomputed"),
    )

    points, labels = make_blobs(200_000, 128, 10)
    batches = [
        (convert(points[i : i + 4096]), convert(labels[i : i + 4096]))
        for i in range(0, 200_000, 4096)
    ]

    def score_in_batches(n_clusters):
        moments = xm.Moments(n_clusters)
        for batch in batches:
            moments.update(*batch)
        return moments.score("CH")

    for n_clusters in (None, 10):
        yield make_case(
            f"Moments({n_clusters}), 200,000 x 128 in batches of 4,096",
            partial(score_in_batches, n_clusters),
            partial(sklearn.metrics.calinski_harabasz_score, points, labels),
        )

    if library == "numpy":
        sparse = scipy.sparse.random_array(
            (20_000, 2000), density=0.02, format="csr", random_state=0
        )
        dense, clusters = sparse.toarray(), np.arange(20_000) % 10
        for name in list(SAMPLE_COUNTS)[:2]:
            yield make_case(
                f"{name}, sparse, 20,000 x 2,000 with 2% stored",
                partial(getattr(xm, name), sparse, clusters),
                partial(getattr(sklearn.metrics, name), dense, clusters),
            )
