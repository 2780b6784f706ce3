"""Logits, masks, noise, adapters and reports, each beside the user code that it replaces."""

from functools import partial

import numpy as np
import scipy.stats
import sklearn.metrics
import torch
import torchmetrics
from corners import run_epoch
from data import (
    ARI_PEER,
    compute_peer_ari,
    discard_result,
    make_blobs,
    make_disc_images,
    make_labels,
    make_peer_calls,
    to_device,
)
from measure import Case
from sklearn.cluster import KMeans
from torchmetrics import clustering

import xmetrics as xm
from xmetrics.torchmetrics import InternalScore, MeanScore, PooledScore

K = 23
SIZES = ((700, None), (130_000, 2))


def generate_model_output_cases(library, device):
    convert = partial(to_device, library=library, device=device)
    for n, target in SIZES:
        yield from _generate_model_output_cases(n, target, convert)


def _generate_model_output_cases(n, target, convert):
    true, pred = make_labels(n, K, "agreeing")
    logits = np.random.default_rng(0).random((n, K), np.float32)
    masks = np.arange(K)[:, None] == pred
    probabilities = torch.from_numpy(logits).softmax(1)
    one_hot = torch.eye(K)[true]
    a, b = convert(true), convert(pred)

    def compute_soft_mutual_info(pred=probabilities):
        joint = one_hot.T @ pred / n
        return torch.xlogy(joint, joint / joint.sum(0) / joint.sum(1, keepdim=True)).sum()

    leaf, classes = probabilities.clone().requires_grad_(), torch.from_numpy(true)

    def score_noise_as_singletons():
        singleton_labels = np.where(pred == 0, K + np.arange(n), pred)
        return sklearn.metrics.adjusted_rand_score(true, singleton_labels)

    score = partial(xm.adjusted_rand_score, a)
    cases = {
        "ARI of logits": (
            partial(score, convert(logits), cluster_axis=1),
            {ARI_PEER: lambda: compute_peer_ari(true, logits.argmax(1))},
        ),
        "ARI of boolean masks": (
            partial(score, convert(masks), cluster_axis=0),
            {ARI_PEER: lambda: compute_peer_ari(true, masks.argmax(0))},
        ),
        "foreground ARI": (
            partial(score, b, background_label=0),
            {ARI_PEER: lambda: compute_peer_ari(true[true > 0], pred[true > 0])},
        ),
        "ARI, two labels ignored": (
            partial(score, b, ignore_label=[0, 1]),
            {ARI_PEER: lambda: compute_peer_ari(true[true > 1], pred[true > 1])},
        ),
        "ARI, noise as singletons": (
            partial(score, b, noise_label=0, noise="singletons"),
            {"scikit-learn": score_noise_as_singletons},
        ),
        "cluster entropy": (
            partial(xm.cluster_entropy, b),
            {"SciPy": lambda: scipy.stats.entropy(np.bincount(pred))},
        ),
        "soft MI": (
            partial(xm.evaluate_soft, a, convert(probabilities.numpy())),
            {"torch by hand": discard_result(compute_soft_mutual_info)},
        ),
        "soft MI with its gradient": (
            lambda: xm.evaluate_soft(classes, leaf, ["mi"])["mi"].backward(),
            {"torch by hand": lambda: compute_soft_mutual_info(leaf).backward()},
        ),
    }
    for name, (xmetrics_call, peer_calls) in cases.items():
        is_manual = name.startswith(("cluster entropy", "soft MI"))
        yield Case(f"{name}, n = {n:,}", xmetrics_call, peer_calls, None if is_manual else target)


def generate_segmentation_cases(library, device):
    """Images whose objects have small numbers, or 64-bit ids as in connectomics."""
    true, pred = make_disc_images(1500, 1100)
    ids = np.random.default_rng(0).integers(0, 2**62, true.max() + 1)
    for kind, images in (("numbered", (true, pred)), ("64-bit ids", (ids[true], ids[pred]))):
        device_images, flat = (
            [to_device(x, library, device) for x in images],
            [x.ravel() for x in images],
        )
        for name in ("ari", "nmi"):
            yield Case(
                f"{name} of 800 objects, 1,500 x 1,100, {kind}",
                partial(xm.evaluate, *device_images, name),
                make_peer_calls(name, *flat, device),
                2,
            )


def generate_adapter_cases(library, device):
    convert = partial(to_device, library="torch", device=device)
    score_image = torchmetrics.functional.clustering.adjusted_rand_score
    for n, target in SIZES:
        true, pred = map(convert, make_labels(n, K, "agreeing"))
        X, y = map(convert, make_blobs(n, 24, K))
        collection = torchmetrics.MetricCollection(
            [clustering.NormalizedMutualInfoScore(), clustering.AdjustedRandScore()]
        )
        images = [x.reshape(20, -1) for x in (pred, true)]
        cases = {
            "PooledScore of NMI and ARI": (
                partial(run_epoch, PooledScore(["nmi", "ari"]).to(device), pred, true),
                discard_result(run_epoch, collection, pred, true),
            ),
            "MeanScore of ARI, 20 images": (
                partial(run_epoch, MeanScore("ari").to(device), *images),
                discard_result(lambda images=images: list(map(score_image, *images))),
            ),
            "InternalScore of CH": (
                partial(run_epoch, InternalScore("CH").to(device), X, y),
                partial(run_epoch, clustering.CalinskiHarabaszScore(), X, y),
            ),
        }
        for name, (xmetrics_call, peer_call) in cases.items():
            yield Case(
                f"{name}, n = {n:,}",
                xmetrics_call,
                {"torchmetrics": peer_call},
                target,
                tolerance=1e-4,
            )


def generate_report_cases(library, device):
    convert = partial(to_device, library=library, device=device)
    for n, target in ((700, None), (6000, 2)):
        yield from _generate_report_cases(n, target, convert)


def _generate_report_cases(n, target, convert):
    X, true = make_blobs(n, 24, K)
    fits = {k: KMeans(k, n_init=1, random_state=0).fit(X) for k in range(3, 10)}
    rows = {k: fit.labels_ for k, fit in fits.items()}
    features, classes, device_rows = (
        convert(X),
        convert(true),
        {k: convert(x) for k, x in rows.items()},
    )
    metrics = sklearn.metrics

    def score_in_a_loop():
        for row in rows.values():
            metrics.silhouette_score(X, row)
            metrics.davies_bouldin_score(X, row)
            metrics.adjusted_rand_score(true, row)

    names = ["silhouette", "DB", "ari"]
    cases = {
        "compare 7 labellings": (
            partial(xm.compare, device_rows, names, X=features, labels_true=classes),
            score_in_a_loop,
        ),
        "cluster_report": (
            partial(xm.cluster_report, features, classes),
            discard_result(metrics.silhouette_samples, X, true),
        ),
        "report by class": (
            lambda: xm.Contingency().update(classes, device_rows[9]).report(),
            discard_result(metrics.classification_report, true, rows[9], zero_division=0),
        ),
        "scorer of the silhouette": (
            partial(xm.scorer("silhouette"), fits[9], X),
            lambda: metrics.silhouette_score(X, fits[9].predict(X)),
        ),
    }
    for name, (xmetrics_call, peer_call) in cases.items():
        yield Case(
            f"{name}, n = {n:,}", xmetrics_call, {"scikit-learn": peer_call}, target, tolerance=1e-4
        )
