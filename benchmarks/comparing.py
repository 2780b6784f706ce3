"""Many labellings at once, and error bars."""

import itertools

import numpy as np
import scipy.stats
from data import ARI_PEER, compute_peer_ari, make_blobs, make_labels, to_device
from measure import Case
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score

import xmetrics as xm
from xmetrics._contingency.half_samples import HALF_SAMPLE_COUNT
from xmetrics._runtime.dispatch import load_numba

SCIPY_RESAMPLE_COUNT = 10


def make_silhouette_stack_case(library, device):
    features, _ = make_blobs(20_000, 50, 20)
    fits = [KMeans(k, n_init=1, random_state=0).fit_predict(features) for k in range(2, 32)]
    X, stack = to_device(features, library, device), to_device(np.array(fits), library, device)
    return Case(
        "30 silhouettes, 20,000 x 50, k-means with k = 2..31",
        lambda: xm.silhouette_score(X, stack, axis=-1, progress=False),
        {"our loop": lambda: [xm.silhouette_score(X, row, progress=False) for row in stack]},
        None,
    )


def make_agreement_case(library, device):
    rows = np.array([make_labels(100_000, k, seed=k)[0] for k in range(2, 32)])
    stack = to_device(rows, library, device)

    def loop_over_pairs():
        matrix = np.eye(len(rows))
        for i, j in itertools.combinations(range(len(rows)), 2):
            matrix[i, j] = matrix[j, i] = compute_peer_ari(rows[i], rows[j])
        return matrix

    return Case(
        "ARI of all pairs of 30 labellings of 100,000",
        lambda: xm.agreement(stack, "ari"),
        {ARI_PEER: loop_over_pairs},
        8 if device == "cpu" else None,
    )


def make_interval_case(library, device):
    """SciPy would take 20 s, so it draws a twentieth of the resamples, and the target scales."""
    true, pred = make_labels(10**6, 100)
    a, b = to_device(true, library, device), to_device(pred, library, device)

    def run_scipy_bootstrap():
        # Its interval differs by design, so it is not compared.
        scipy.stats.bootstrap(
            (true, pred), normalized_mutual_info_score, n_resamples=SCIPY_RESAMPLE_COUNT,
            paired=True, vectorized=False, method="percentile", batch=1,
        )  # fmt: skip

    return Case(
        f"interval of NMI, n = 1,000,000, k = 100: "
        f"{HALF_SAMPLE_COUNT} resamples against {SCIPY_RESAMPLE_COUNT}",
        lambda: xm.interval(a, b, "nmi").value,
        {"scipy.stats.bootstrap": run_scipy_bootstrap},
        100 * SCIPY_RESAMPLE_COUNT / HALF_SAMPLE_COUNT,
    )


def generate_comparison_cases(library, device):
    load_numba()
    for make_case in (make_silhouette_stack_case, make_agreement_case, make_interval_case):
        yield make_case(library, device)
