"""A labelling in which every sample is noise has no information, pair or BCubed score."""

import math

import numpy as np
import pytest
import torch
from support.helpers import assert_same_scores

import xmetrics as xm
from xmetrics.clustering import ClusteringMetric
from xmetrics.torchmetrics import MeanScore, PooledScore

TRUE, NOISE = np.arange(560) % 8, np.full(560, -1)
FALLBACKS = {
    **dict.fromkeys(["mi", "nmi", "HS", "CS", "VMS", "ri", "ari", "PrS", "MNS", "BCP", "BCF"], 0),
    **dict.fromkeys(["NVI", "GPS"], 1),
    **dict.fromkeys(["vi", "vi_split", "vi_merge", "EnS"], 1e10),
}


@pytest.mark.parametrize("sizes", [{}, {"n_classes": 8, "n_clusters": 8}])
@pytest.mark.parametrize("finite_value", [None, 0.1])
@pytest.mark.also_on("triton")
def test_only_the_item_without_a_cluster_gets_the_fallback(backend, sizes, finite_value):
    pred = np.where(np.arange(560) % 3, TRUE // 2, -1)
    singletons = xm.evaluate(TRUE, np.where(pred < 0, 100 + np.arange(560), pred), FALLBACKS)
    options = {"axis": -1, "noise_label": -1, "finite_value": finite_value, **sizes}
    scores = xm.evaluate(backend(TRUE), backend([NOISE, pred]), FALLBACKS, **options)
    expected = {name: [finite_value or x, singletons[name]] for name, x in FALLBACKS.items()}
    assert_same_scores(backend, scores, expected)


@pytest.mark.parametrize("name", [*FALLBACKS, "ami"])
def test_force_finite_false_raises(name):
    with pytest.raises(ValueError, match="all samples are noise"):
        xm.evaluate(TRUE, NOISE, [name], noise_label=-1, force_finite=False)


@pytest.mark.parametrize(
    "compute_nmi",
    [
        lambda: xm.Contingency(noise_label=-1).update(TRUE, NOISE).score("nmi"),
        lambda: xm.agreement([TRUE, NOISE], "nmi", noise_label=-1)[0, 1],
        lambda: xm.interval(TRUE, NOISE, "nmi", noise_label=-1).high,
        lambda: ClusteringMetric(TRUE, NOISE).NMIS(noise_label=-1),
        lambda: PooledScore("nmi", noise_label=-1)(torch.tensor(NOISE), torch.tensor(TRUE)),
        lambda: MeanScore("nmi", noise_label=-1)(NOISE[None], TRUE[None]),
    ],
    ids=["Contingency", "agreement", "interval", "ClusteringMetric", "PooledScore", "MeanScore"],
)
def test_every_interface_gives_the_fallback(compute_nmi):
    assert compute_nmi() == 0


def test_singleton_classes_do_not_agree_with_noise():
    scores = xm.evaluate([0, 1, 2], [-1, -1, -1], ["ari", "ami", "nmi"], noise_label=-1)
    assert scores == {"ari": 0, "ami": 0, "nmi": 0}


@pytest.mark.parametrize("noise", ["singletons", "drop"])
@pytest.mark.parametrize("names", [["nmi"], ["nmi", "coverage"]])
def test_compare_skips_a_labelling_of_only_noise_and_reports_coverage(names, noise):
    candidates = {"none": NOISE, "some": np.where(np.arange(560) < 420, np.arange(560) % 3, -1)}
    report = xm.compare(candidates, names, labels_true=TRUE, noise_label=-1, noise=noise)
    assert list(report) == ["labelling", "n_clusters", "nmi", "coverage"]
    assert math.isnan(report["nmi"][0])
    assert report.best("nmi") == "some"
    assert report["coverage"].tolist() == [0, 0.75]
