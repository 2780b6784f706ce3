"""Write this directory's files. They come from commit b41428b and are never rewritten.

PYTHONPATH=<a checkout of b41428b> python tests/data/release_0_2/write.py
"""

import pickle
from pathlib import Path

import numpy as np
import torch

import xmetrics as xm
from xmetrics.torchmetrics import InternalScore, MeanScore, PooledScore

TRUE, PRED = np.array([0, 0, 1, 1, 2, 2]), np.array([0, 0, 1, 2, 2, 2])
X = np.array([[0.0, 1], [1, 1], [2, 0], [6, 3], [7, 2], [9, 4]])


def make_tables():
    true, pred = torch.tensor(TRUE), torch.tensor(PRED)
    masks, logits = torch.eye(3)[true], torch.eye(3)[pred]
    return {
        "undeclared": xm.Contingency().update(TRUE, PRED),
        "declared": xm.Contingency(3, 4).update(true, pred),
        "named": xm.Contingency(ignore_label="z").update(list("aabbcc"), PRED * 10**9),
        "weighted": xm.Contingency().update(TRUE, PRED, sample_weight=[0.5, 1, 1, 2, 1, 1]),
        "grouped": xm.Contingency().update(TRUE, PRED, groups=list("xyxyxy")),
        "batched": xm.Contingency(3, 3, axis=-1).update(true.view(2, 3), pred.view(2, 3)),
        "roles": xm.Contingency(background_label=0, noise_label=1).update(TRUE, PRED),
        "encoded": xm.Contingency(class_axis=1, cluster_axis=1).update(masks, logits),
    }


def make_moments():
    return {
        "undeclared": xm.Moments(noise_label="c").update(X, list("aabbbc")),
        "declared": xm.Moments(4).update(torch.tensor(X), torch.tensor(PRED)),
    }


def make_metrics():
    true, pred, features = torch.tensor(TRUE), torch.tensor(PRED), torch.tensor(X)
    batches = {
        "pooled": (PooledScore(["ari", "nmi"]), pred, true),
        "declared": (PooledScore("acc", n_classes=3, n_clusters=3), pred, true),
        "instances": (PooledScore("pq"), pred, true),
        "mean": (MeanScore("purity"), pred.view(2, 3), true.view(2, 3)),
        "moments": (InternalScore("CH", n_clusters=3), features, pred),
        "points": (InternalScore(["silhouette", "DB"]), features, pred),
    }
    for metric, *batch in batches.values():
        metric.persistent(True)
        metric.update(*batch)
    return {name: metric for name, (metric, *_) in batches.items()}


def make_results():
    table = xm.Contingency().update(list("aabbcc"), PRED)
    return {
        "matching": table.matching(),
        "report": table.report(),
        "comparison": xm.compare({"a": TRUE, "b": PRED}, ["ari", "CH"], X=X, labels_true=TRUE),
        "interval": xm.interval(TRUE, PRED, "accuracy"),
        "instance_counts": xm.instance_counts(TRUE, PRED),
        "split_merge": xm.variation_of_information_parts(TRUE, PRED),
        "scorer": xm.scorer("DB", noise_label=-1),
        "clustering_metric": xm.ClusteringMetric(TRUE, PRED, X),
        "functions": [xm.evaluate, xm.compare, xm.evaluate_internal, xm.v_measure_score],
    }


if __name__ == "__main__":
    directory = Path(__file__).parent
    accumulators = {"tables": make_tables(), "moments": make_moments(), "metrics": make_metrics()}
    for kind, objects in accumulators.items():
        torch.save({name: x.state_dict() for name, x in objects.items()}, directory / f"{kind}.pt")
    for kind, objects in (accumulators | {"results": make_results()}).items():
        pickles = {name: pickle.dumps(x) for name, x in objects.items()}
        (directory / f"{kind}.pkl").write_bytes(pickle.dumps(pickles))
