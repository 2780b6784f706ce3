"""Objects saved by release 0.2 (`data/release_0_2/write.py`) load, score and accumulate."""

import pickle

import numpy as np
import pytest
import torch
from sklearn import metrics
from support.helpers import ARI, DATA, PRED, TRUE

import xmetrics as xm
from xmetrics.torchmetrics import InternalScore, MeanScore, PooledScore

DIRECTORY = DATA / "release_0_2"
X = np.array([[0.0, 1], [1, 1], [2, 0], [6, 3], [7, 2], [9, 4]])
COUNTS = [[2, 0, 0], [0, 1, 1], [0, 0, 2]]
SKLEARN_CH = metrics.calinski_harabasz_score(X, PRED)
METRICS = {
    "pooled": (
        lambda: PooledScore(["ari", "nmi"]),
        {"ari": ARI, "nmi": metrics.normalized_mutual_info_score(TRUE, PRED)},
    ),
    "declared": (lambda: PooledScore("acc", n_classes=3, n_clusters=3), 5 / 6),
    "instances": (lambda: PooledScore("pq"), (1 + 2 / 3) / 3),
    "mean": (lambda: MeanScore("purity"), 5 / 6),
    "moments": (lambda: InternalScore("CH", n_clusters=3), SKLEARN_CH),
    "points": (
        lambda: InternalScore(["silhouette", "DB"]),
        {
            "silhouette": metrics.silhouette_score(X, PRED),
            "DB": metrics.davies_bouldin_score(X, PRED),
        },
    ),
}


def unpickle(kind, name):
    return pickle.loads(pickle.loads((DIRECTORY / f"{kind}.pkl").read_bytes())[name])


def load_state(kind, name):
    return torch.load(DIRECTORY / f"{kind}.pt", weights_only=True)[name]


@pytest.fixture(params=["pickle", "state_dict"])
def load_released(request):
    def load_object(kind, name, empty):
        if request.param == "pickle":
            return unpickle(kind, name)
        empty.load_state_dict(load_state(kind, name))
        return empty

    return load_object


@pytest.mark.parametrize(
    ("name", "counts", "accuracy"),
    [
        ("undeclared", COUNTS, 5 / 6),
        ("declared", [[*row, 0] for row in COUNTS], 5 / 6),
        ("named", COUNTS, 5 / 6),
        ("weighted", [[1.5, 0, 0], [0, 1, 2], [0, 0, 2]], 4.5 / 6.5),
        ("grouped", [np.eye(3), [[1, 0, 0], [0, 0, 1], [0, 0, 1]]], [1, 2 / 3]),
        ("batched", [np.diag([2, 1, 0]), [[0, 0, 0], [0, 0, 1], [0, 0, 2]]], [1, 2 / 3]),
        ("roles", COUNTS, 2 / 4),
        ("encoded", COUNTS, 5 / 6),
    ],
)
def test_released_tables_keep_their_counts(load_released, name, counts, accuracy):
    table = load_released("tables", name, xm.Contingency())
    np.testing.assert_array_equal(table.counts, counts)
    np.testing.assert_array_equal((table + table).counts, 2 * np.array(counts))
    np.testing.assert_allclose(table.score("acc"), accuracy)


@pytest.mark.parametrize(
    ("name", "labels", "expected"),
    [
        ("undeclared", list("aabbbc"), metrics.calinski_harabasz_score(X[:5], list("aabbb"))),
        ("declared", PRED, SKLEARN_CH),
    ],
)
def test_released_moments_resume(load_released, name, labels, expected):
    moments = load_released("moments", name, xm.Moments())
    inertia = float(moments.score("inertia"))
    assert float(moments.score("CH")) == pytest.approx(expected)
    assert float(moments.update(X, labels).score("inertia")) == pytest.approx(2 * inertia)


@pytest.mark.parametrize("name", METRICS)
def test_released_metrics_keep_their_scores(load_released, name):
    make_metric, expected = METRICS[name]
    value = load_released("metrics", name, make_metric()).compute()
    actual = {k: x.item() for k, x in value.items()} if isinstance(value, dict) else value.item()
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "get_actual", "expected"),
    [
        ("matching", lambda x: (x.mapping, x.accuracy()), ({0: "a", 1: "b", 2: "c"}, 5 / 6)),
        ("matching", lambda x: x.iou(), {"a": 1, "b": 1 / 2, "c": 2 / 3}),
        ("matching", lambda x: x.relabel([2, 0]).tolist(), ["c", "a"]),
        ("report", lambda x: (type(x), x["recall"].tolist()), (xm.Report, [1, 0.5, 1])),
        ("comparison", lambda x: x.best("ari"), "a"),
        ("interval", lambda x: (type(x), x.value), (xm.Interval, 5 / 6)),
        ("instance_counts", lambda x: (x + x)[:3], (4, 2, 2)),
        ("split_merge", lambda x: round(x.split / np.log(2), 12), round(1 / 3, 12)),
        ("scorer", lambda x: (x.name, x.options), ("DB", {"noise_label": -1})),
        ("clustering_metric", lambda x: round(x.ARS(), 12), round(ARI, 12)),
        ("functions", list, [xm.evaluate, xm.compare, xm.evaluate_internal, xm.v_measure_score]),
    ],
)
def test_released_results_keep_their_values(name, get_actual, expected):
    assert get_actual(unpickle("results", name)) == expected
