"""Seeded inputs, and the peers' calls on them."""

from importlib.util import find_spec

import numpy as np
import permetrics
import sklearn.metrics
import torch
import torchmetrics.functional.clustering as torchmetrics

from xmetrics._core.registry import find_score

# permetrics loops in Python; beyond these sizes it takes too long to ever be the fastest.
PERMETRICS_MAX_SAMPLES = 100_000
MAX_DENSE_CELLS = 1 << 26  # torchmetrics and genieclust build the whole table
# By our code for the score. genieclust has no build for Python 3.15, so its rows run under 3.14.
GENIECLUST, GENIECLUST_SMALL = {}, {}
if find_spec("genieclust"):
    from genieclust import cluster_validity, compare_partitions

    GENIECLUST = {
        "ARS": compare_partitions.adjusted_rand_score,
        "RaS": compare_partitions.rand_score,
        "FMS": compare_partitions.fm_score,
        "ACC": compare_partitions.normalized_pivoted_accuracy,  # the same work, rescaled
        "NCA": compare_partitions.normalized_clustering_accuracy,
        "PSI": compare_partitions.pair_sets_index,
        "CHI": cluster_validity.calinski_harabasz_index,
        "DBI": cluster_validity.negated_davies_bouldin_index,
        "SSEI": cluster_validity.negated_wcss_index,
        "BHI": cluster_validity.negated_ball_hall_index,
    }
    # These take seconds beyond a few thousand samples, and are never the fastest there.
    GENIECLUST_SMALL = {
        "MIS": compare_partitions.mi_score,
        "NMIS": compare_partitions.normalized_mi_score,
        "VMS": compare_partitions.normalized_mi_score,
        "AMIS": compare_partitions.adjusted_mi_score,
        "SI": cluster_validity.silhouette_index,
        "DI": lambda X, y: cluster_validity.generalised_dunn_index(X, y, 1, 1),
    }
ARI_PEER = "genieclust" if GENIECLUST else "scikit-learn"
compute_peer_ari = GENIECLUST.get("ARS", sklearn.metrics.adjusted_rand_score)


def make_labels(n, k, pattern="random", seed=0):
    """Return two labellings: unrelated, or for the other patterns 70% in agreement."""
    rng = np.random.default_rng(seed)
    if pattern == "equal":
        return np.full(n, k - 1), np.full(n, k - 1)
    frequencies = 1 / np.arange(1, k + 1) ** (1.2 if pattern == "skewed" else 0)
    run_length = 64 if pattern == "runs" else 1
    run_labels = rng.choice(k, (2, -(-n // run_length)), p=frequencies / frequencies.sum())
    true, random_labels = np.repeat(run_labels, run_length, axis=1)[:, :n]
    if pattern in ("random", "runs"):
        return true.copy(), random_labels.copy()
    pred = np.where(rng.random(n) < 0.7, true, random_labels)
    order = np.lexsort((pred, true)) if pattern == "sorted" else slice(None)
    return true[order].copy(), pred[order]


def make_disc_images(height, width):
    """Return an int32 image of numbered discs on a background of 0, and it shifted by 3 pixels."""
    y, x = np.ogrid[:height, :width]
    object_ids = y // 46 * (width // 46 + 1) + x // 46 + 1
    true = np.int32(np.where((y % 46 - 23) ** 2 + (x % 46 - 23) ** 2 < 400, object_ids, 0))
    return true, np.roll(true, 3, axis=1)


def make_blobs(n, d, k, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, k, n)
    return rng.standard_normal((n, d), dtype) + 2 * rng.standard_normal((k, d), dtype)[y], y


def to_device(array, library, device):
    if library == "cupy":
        import cupy

        return cupy.asarray(array)
    return array if library == "numpy" else torch.from_numpy(array).to(device)


def discard_result(function, *arguments, **options):
    """Return a call that yields None, for a peer whose value differs by design."""

    def call():
        function(*arguments, **options)

    return call


def make_peer_calls(name, first, second, device, cell_count=0, **options):
    """Return a call for each library that has this score; on a GPU, only for torchmetrics."""
    score = find_score(name)
    function = score.sklearn_name or score.name
    calls = {}
    if device == "cpu" and hasattr(sklearn.metrics.cluster, function):
        calls["scikit-learn"] = lambda: getattr(sklearn.metrics, function)(first, second, **options)
    if options or cell_count >= MAX_DENSE_CELLS:
        return calls
    torchmetrics_function = getattr(
        torchmetrics, function.replace("mallows_score", "mallows_index"), None
    )
    # Its AMI loops in Python over every term, and its Dunn index has another definition.
    if torchmetrics_function and score.code not in ("AMIS", "DI"):
        tensors = [to_device(np.ascontiguousarray(x), "torch", device) for x in (first, second)]
        tensors = tensors[::-1] if score.kind == "label" else tensors
        call = lambda: torchmetrics_function(*tensors)  # noqa: E731
        # Without scikit-learn as the reference, a value that overflows must not stop the run.
        calls["torchmetrics"] = call if calls else discard_result(call)
    if device != "cpu":
        return calls
    genieclust_functions = GENIECLUST | (GENIECLUST_SMALL if len(first) <= 5000 else {})
    is_compact = all(x.ndim == 2 or 0 <= x.min() <= x.max() < 1 << 13 for x in (first, second))
    if score.code in genieclust_functions and is_compact:
        calls["genieclust"] = discard_result(genieclust_functions[score.code], first, second)
    is_small = len(first) <= PERMETRICS_MAX_SAMPLES and not calls
    # Its TauS overflows and raises at these sizes.
    if is_small and score.code in permetrics.ClusteringMetric.SUPPORT.keys() - {"TauS"}:
        matching_options = {"use_modified": False} if score.code == "DI" else {}
        method = getattr(permetrics.ClusteringMetric(), score.code)
        calls["permetrics"] = discard_result(method, first, second, **matching_options)
    return calls
