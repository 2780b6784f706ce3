"""`InternalScore` with held-out queries. tests/contingency/ranks.py runs it in two processes."""

import pickle

import numpy as np
import pytest
import torch
import torchmetrics
from support.helpers import make_blobs
from support.neighbor_definitions import QUERY_OPTIONS, QUERY_SCORES, compute_query_scores

import xmetrics as xm
from xmetrics.torchmetrics import InternalScore

X, Y = make_blobs(90, 3, 4, spread=3)
POINTS, LABELS = torch.tensor(X), torch.tensor(Y)


def to_floats(scores):
    return {name: value.item() for name, value in scores.items()}


def compute_expected(queries, references=slice(60)):
    return pytest.approx(compute_query_scores(X[references], Y[references], X[queries], Y[queries]))


@pytest.mark.parametrize("device", ["torch", "torch-device"])
@pytest.mark.parametrize("labels", [LABELS, np.array(list("abcd"))[Y]], ids=["tensor", "strings"])
def test_queries_are_searched_among_all_references(select_backend, device, labels):
    select_backend(device)
    metric, mask = InternalScore(QUERY_SCORES, **QUERY_OPTIONS), np.arange(90) % 3 > 0
    metric.update(POINTS[:40], labels[:40])
    assert to_floats(metric.compute()) == pytest.approx(compute_query_scores(X[:40], Y[:40]))
    step = metric(POINTS[60:70], labels[60:70], is_query=True)
    assert to_floats(step) == compute_expected(slice(60, 70), slice(40))
    metric.update(POINTS[70:], labels[70:], mask[70:], is_query=True)
    metric.update(POINTS[40:60], labels[40:60])
    assert to_floats(metric.compute()) == compute_expected(np.r_[60:70, np.r_[70:90][mask[70:]]])


def test_queries_stay_apart_when_saved_merged_and_collected():
    first, second, loaded, member = (InternalScore(QUERY_SCORES, **QUERY_OPTIONS) for _ in range(4))
    collection = torchmetrics.MetricCollection([member])
    for references, queries in (first, second), (collection, collection):
        references.update(POINTS[:60], LABELS[:60])
        queries.update(POINTS[60:], LABELS[60:], is_query=True)
    assert second.compute()["map_at_r"].isnan()
    first.merge_state(second)
    first.persistent(True)
    loaded.load_state_dict(first.state_dict(), strict=False)
    for metric in (first, loaded, pickle.loads(pickle.dumps(first)), collection):
        assert to_floats(metric.compute()) == compute_expected(slice(60, None))


def test_other_indices_see_only_the_references():
    metric = InternalScore(["knn_accuracy", "silhouette"], n_neighbors=3)
    metric.update(POINTS[:60], LABELS[:60])
    for rows, mask in (slice(0), None), (slice(60, None), [False] * 30):
        scores = metric(POINTS[rows], LABELS[rows], mask, is_query=True)
        assert scores["knn_accuracy"].isnan()
        assert scores["silhouette"].item() == pytest.approx(xm.silhouette_score(X[:60], Y[:60]))
    assert metric.compute()["knn_accuracy"].isnan()


def test_a_batch_with_too_few_points_is_nan_and_is_kept():
    metric = InternalScore("pas")
    with pytest.warns(RuntimeWarning, match="needs n_neighbors=10"):
        assert metric(POINTS[:5], LABELS[:5]).isnan()
    metric.update(POINTS[5:], LABELS[5:])
    assert metric.compute().item() == xm.abnormal_spot_score(X, Y)


def test_queries_that_would_be_misread_raise():
    with pytest.raises(ValueError, match="is_query=True"):
        InternalScore("knn_accuracy", queries=POINTS, query_labels=LABELS)
    with pytest.raises(ValueError, match="takes no held-out queries"):
        InternalScore("CH").update(POINTS, LABELS, is_query=True)
    with pytest.raises(ValueError, match="no sample_weight"):
        InternalScore("map_at_r").update(POINTS, LABELS, sample_weight=LABELS, is_query=True)
