"""Cluster handwritten digits, score the result on every backend here, and time a large job."""

import time
from importlib.util import find_spec

import numpy as np
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

import xmetrics as xm


def backends():
    yield "numpy", np.asarray
    if find_spec("torch"):
        import torch

        devices = ["cpu", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
        for device in devices + ["mps"] * torch.backends.mps.is_available():
            yield f"torch {device}", lambda x, device=device: torch.tensor(x, device=device)
    if find_spec("cupy"):
        import cupy

        if cupy.is_available():
            yield "cupy", cupy.asarray
    if find_spec("jax"):
        import jax

        yield f"jax {jax.default_backend()}", jax.numpy.asarray


X, digits = load_digits(return_X_y=True)
X = X.astype(np.float32)
clusters = KMeans(10, n_init=3, random_state=0).fit_predict(X)

names = ["homogeneity", "completeness", "v_measure", "ari", "ami", "accuracy"]
print(f"k-means on {len(X):,} digits\n{'':12}", *(f"{name:>12}" for name in [*names, "silhouette"]))
for backend, convert in backends():
    scores = xm.evaluate(convert(digits), convert(clusters), names)
    scores["silhouette"] = xm.silhouette_score(convert(X), convert(clusters))
    print(f"{backend:12}", *(f"{float(value):12.6f}" for value in scores.values()))

picks = np.random.default_rng(0).integers(0, len(X), 10_000_000)
true, pred = digits[picks], clusters[picks]


def timed(score, *labels):
    start = time.perf_counter()
    return float(score(*labels)), 1000 * (time.perf_counter() - start)


print(f"\nV-measure of {len(true):,} labels")
print(f"{'value':>25} {'first, ms':>12} {'tuned, ms':>12}")
for backend, convert in backends():
    labels = convert(true), convert(pred)
    # A process loads its tuned kernels once it has scored enough to repay that.
    values, times = zip(*(timed(xm.v_measure_score, *labels) for _ in range(40)), strict=True)
    print(f"{backend:12} {values[-1]:12.6f} {times[0]:12.1f} {min(times[-5:]):12.1f}")
print("{:12} {:12.6f} {:12.1f}".format("scikit-learn", *timed(metrics.v_measure_score, true, pred)))
