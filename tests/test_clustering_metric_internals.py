"""`ClusteringMetric` counts each distinct input of a call once."""

from support.helpers import PRED, TRUE

import xmetrics as xm
from xmetrics import clustering
from xmetrics.clustering import ClusteringMetric


def test_scores_of_the_same_inputs_share_one_table(monkeypatch):
    calls, score_labels = [], clustering.score_labels
    monkeypatch.setattr(
        clustering,
        "score_labels",
        lambda *arguments: calls.append(arguments) or score_labels(*arguments),
    )
    actual = ClusteringMetric(TRUE, PRED).get_metrics_by_dict(
        {"ARS": None, "ari": {"y_pred": TRUE}, "VMS": {"beta": 2}, "RaS": {"ignore_label": 1}}
    )
    assert actual == {
        "ARS": xm.adjusted_rand_score(TRUE, PRED),
        "ari": 1,
        "VMS": xm.v_measure_score(TRUE, PRED, beta=2),
        "RaS": 1,
    }
    assert len(calls) == 3
