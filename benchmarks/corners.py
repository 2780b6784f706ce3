"""A search for slow edge cases: every score, interface and kind of input, at untuned sizes."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse
import sklearn.metrics
import torchmetrics.clustering
from data import make_blobs, make_labels, make_peer_calls, to_device
from measure import Case

import xmetrics as xm
from xmetrics._core.registry import SCORES
from xmetrics._core.requirements import USAGE
from xmetrics.torchmetrics import PooledScore

N, K = 100_000, 37


def generate_score_cases(library, device):
    data = {
        "label": make_labels(N, K, "agreeing"),
        "internal": make_blobs(5000, 24, 12, np.float64),
    }
    for score in (score for score in SCORES.values() if score.kind in data):
        arrays = [to_device(x, library, device) for x in data[score.kind]]
        peer_calls = make_peer_calls(score.name, *data[score.kind], device)
        arrays = (
            arrays[1:] if score.required_statistics == USAGE and score.kind == "label" else arrays
        )
        yield Case(
            score.name,
            partial(getattr(xm, score.name), *arrays),
            peer_calls,
            2 if peer_calls else None,
        )


def generate_interface_cases(library, device):
    for n, target in ((300, None), (N, 2), (3 * 10**6, 2)):
        true, pred = make_labels(n, K, "agreeing")
        a, b = to_device(true, library, device), to_device(pred, library, device)
        tensors = to_device(pred, "torch", device), to_device(true, "torch", device)
        calls = {
            "function": partial(xm.v_measure_score, a, b),
            "Contingency": lambda a=a, b=b: xm.Contingency().update(a, b).score("v_measure"),
            "ClusteringMetric": lambda a=a, b=b: xm.ClusteringMetric(a, b).VMS(),
            "PooledScore": partial(run_epoch, PooledScore("v_measure"), *tensors),
        }
        for name, call in calls.items():
            peer_calls = make_peer_calls("v_measure", true, pred, device)
            if name == "PooledScore":
                peer_calls = {
                    "torchmetrics": partial(
                        run_epoch, torchmetrics.clustering.VMeasureScore(), *tensors
                    )
                }
            yield Case(f"{name}, n = {n:,}", call, peer_calls, target, tolerance=1e-4)
    true, pred = make_labels(N, K, "agreeing")
    yield Case(
        "contingency_matrix",
        partial(xm.contingency_matrix, true, pred),
        {"scikit-learn": partial(sklearn.metrics.cluster.contingency_matrix, true, pred)},
        2,
    )
    program = "import numpy, {0}; {0}.v_measure_score(*numpy.arange({1}).reshape(2, -1) % 7)"
    for n in (1000, N):
        xmetrics_call, peer_call = (
            partial(run_in_new_process, program.format(module, 2 * n))
            for module in ("xmetrics", "sklearn.metrics")
        )
        yield Case(
            f"start Python, import, first call, n = {n:,}",
            xmetrics_call,
            {"scikit-learn": peer_call},
        )


def run_epoch(metric, preds, target):
    metric.reset()
    for batch in zip(preds.chunk(4), target.chunk(4), strict=True):
        metric.update(*batch)
    return metric.compute()


def run_in_new_process(program):
    subprocess.run([sys.executable, "-c", program], check=True)


def generate_label_input_cases(library, device):
    names = np.array([f"class {i}" for i in range(K)])
    ids = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, K)
    numeric_converters = {
        "int32": lambda x: x.astype(np.int32),
        "uint8": lambda x: x.astype(np.uint8),
        "float": lambda x: x.astype(np.float64),
        "strided": lambda x: np.repeat(x, 3)[::3],
        "gappy": lambda x: x * 1000,
        "64-bit ids": lambda x: ids[x],
    }
    host_converters = {
        "list": np.ndarray.tolist,
        "strings": lambda x: names[x],
        "list of strings": lambda x: names[x].tolist(),
        "pandas strings": lambda x: pd.Series(names[x]),
        "categorical": lambda x: pd.Series(names[x], dtype="category"),
    }
    ari, peer_call = xm.adjusted_rand_score, sklearn.metrics.adjusted_rand_score
    for n in (N, 10**6):
        true, pred = make_labels(n, K, "agreeing")
        for name, convert in (numeric_converters | host_converters).items():
            a, b = convert(true), convert(pred)
            peer_calls = {"scikit-learn": partial(peer_call, a, b)}
            if name in numeric_converters:
                peer_calls = make_peer_calls("ari", a, b, device) if name != "float" else peer_calls
                a, b = to_device(a, library, device), to_device(b, library, device)
            yield Case(f"{name}, n = {n:,}", partial(ari, a, b), peer_calls, 2)
        is_kept = np.random.default_rng(1).random(n) < 0.6
        a, b, mask, weights = (
            to_device(x, library, device) for x in (true, pred, is_kept, is_kept * 1.0)
        )
        masked_peers = {
            "scikit-learn": lambda t=true, p=pred, is_kept=is_kept: peer_call(
                t[is_kept], p[is_kept]
            )
        }
        yield Case(f"mask, n = {n:,}", partial(ari, a, b, mask=mask), masked_peers, 2)
        yield Case(
            f"weights, n = {n:,}", partial(ari, a, b, sample_weight=weights), masked_peers, 2
        )
        for k, pattern in (
            (2, "agreeing"),
            (700, "skewed"),
            (n // 30, "skewed"),
            (n // 3, "random"),
        ):
            t, p = make_labels(n, k, pattern)
            a, b = to_device(t, library, device), to_device(p, library, device)
            peer_calls = make_peer_calls("nmi", t, p, device, k * k)
            call = partial(xm.normalized_mutual_info_score, a, b)
            yield Case(f"k = {k:,}, {pattern}, n = {n:,}", call, peer_calls, 2)


def generate_feature_input_cases(library, device):
    shapes = [(2, 5, np.float64), (6, 500, np.float32), (100, 8, np.float64), (1000, 8, np.float32)]
    for d, k, dtype in shapes:
        for name, n in (("silhouette", 5000), ("CH", 5000), ("DB", 5000), ("CH", N), ("DB", N)):
            X, y = make_blobs(n, d, k, dtype)
            call = partial(
                xm.evaluate_internal,
                to_device(X, library, device),
                to_device(y, library, device),
                name,
            )
            title = f"{name}, {n:,} x {d} {dtype.__name__}, k = {k}"
            yield Case(title, call, make_peer_calls(name, X, y, device), 2, tolerance=1e-4)
    X, y = make_blobs(5000, 24, 12)
    sparse = scipy.sparse.random_array((5000, 3000), density=0.01, format="csr", random_state=0)
    inputs = [(X, metric) for metric in ("manhattan", "cosine", "sqeuclidean", "chebyshev")]
    inputs += [(sklearn.metrics.pairwise_distances(X), "precomputed")]
    inputs += [(sparse, metric) for metric in ("euclidean", "cosine", "manhattan")]
    for features, metric in inputs:
        xmetrics_call, peer_call = (
            partial(module.silhouette_score, features, y, metric=metric)
            for module in (xm, sklearn.metrics)
        )
        title = f"{metric} silhouette, 5,000 points{', sparse' if features is sparse else ''}"
        yield Case(title, xmetrics_call, {"scikit-learn": peer_call}, 2, tolerance=1e-4)
    frame, y = make_blobs(N, 24, 12)
    xmetrics_call, peer_call = (
        partial(module.calinski_harabasz_score, pd.DataFrame(frame), y)
        for module in (xm, sklearn.metrics)
    )
    yield Case(
        f"CH, DataFrame of {N:,} x 24",
        xmetrics_call,
        {"scikit-learn": peer_call},
        2,
        tolerance=1e-4,
    )
