"""Indices that compare within-cluster and between-cluster distances, beside their definitions."""

from functools import partial

import numpy as np
from data import make_blobs, to_device
from measure import Case
from scipy.spatial.distance import pdist

import xmetrics as xm


def split_distances(X, labels):
    distances = pdist(X)
    is_within = np.concatenate([labels[i + 1 :] == label for i, label in enumerate(labels)])
    return distances, distances[is_within], distances[~is_within]


def compute_c_index(X, labels):
    distances, within, _ = split_distances(X, labels)
    distances.sort()
    minimum, maximum = distances[: len(within)].sum(), distances[-len(within) :].sum()
    return (within.sum() - minimum) / (maximum - minimum)


def compute_mcclain_rao(X, labels):
    _, within, between = split_distances(X, labels)
    return within.mean() / between.mean()


def compute_concordance_index(name, X, labels):
    distances, within, between = split_distances(X, labels)
    within.sort()
    between.sort()
    combination_count = len(within) * len(between)
    discordant = int(np.searchsorted(between, within, "left").sum())
    concordant = combination_count - int(np.searchsorted(between, within, "right").sum())
    total = len(distances) * (len(distances) - 1) / 2
    return {
        "gamma_index": (concordant - discordant) / (concordant + discordant),
        "gplus_index": discordant / total,
        "tau_index": (concordant - discordant) / (combination_count * total) ** 0.5,
    }[name]


DEFINITIONS = {"c_index": compute_c_index, "mcclain_rao_index": compute_mcclain_rao} | {
    name: partial(compute_concordance_index, name)
    for name in ("gamma_index", "gplus_index", "tau_index")
}


def generate_distance_rank_cases(library, device):
    features, labels = make_blobs(5000, 10, 10, np.float64)
    shuffled = np.random.default_rng(1).permutation(labels)
    X = to_device(features, library, device)
    for description, y, names in (
        ("k = 10", labels, DEFINITIONS),
        ("k = 10, random labels", shuffled, ["c_index", "gamma_index"]),
        ("k = 2", labels % 2, ["c_index", "gamma_index"]),
    ):
        for name in names:
            yield Case(
                f"{name}, 5,000 x 10, {description}",
                partial(getattr(xm, name), X, to_device(y, library, device), progress=False),
                {"SciPy and NumPy": partial(DEFINITIONS[name], features, y)},
                10 if name == "mcclain_rao_index" else 3,
            )
