"""`compare`: one row of scores per candidate labelling."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from support.helpers import make_blobs

import xmetrics as xm

X, Y = make_blobs(60, 3, 4, spread=0.3)
CANDIDATES = {"two": Y // 2, "four": Y, "eight": 2 * Y + np.arange(60) % 2}


def test_columns_are_the_single_scores_with_their_options(backend):
    candidates = {key: backend(labels) for key, labels in CANDIDATES.items()}
    options = {"metric": "cosine", "beta": 2, "ignore_label": 0, "progress": False}
    names = ["VMS", "silhouette", "DB"]
    report = xm.compare(candidates, names, X=backend(X), labels_true=backend(Y), **options)
    assert list(report) == ["labelling", "n_clusters", *names]
    assert {type(column) for column in report.values()} == {np.ndarray}
    assert report["n_clusters"].tolist() == [2, 4, 8]
    for row, labels in enumerate(CANDIDATES.values()):
        expected = [
            xm.v_measure_score(Y, labels, beta=2, ignore_label=0),
            xm.silhouette_score(X, labels, metric="cosine"),
            xm.davies_bouldin_score(X, labels),
        ]
        assert [report[name][row] for name in names] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("labellings", "best"),
    [
        (pd.DataFrame(CANDIDATES).astype(str).astype("category"), "four"),
        (pl.DataFrame(CANDIDATES), "four"),
        (np.stack(list(CANDIDATES.values())), 1),
    ],
)
@pytest.mark.parametrize(
    "name", ["davies_bouldin_score", "silhouette", "VI", "adjusted_rand_score"]
)
def test_best_uses_the_direction_of_a_score_under_any_alias(labellings, best, name):
    report = xm.compare(labellings, ["DB", "SI", "vi", "ari"], X=X, labels_true=Y)
    assert report.best(name) == best


def test_best_skips_undefined_values_but_not_values_equal_to_the_fallback():
    report = xm.compare({"one": 0 * Y, **CANDIDATES}, ["completeness", "CH"], X=X, labels_true=Y)
    assert np.isnan([report["completeness"][0], report["CH"][0]]).all()
    assert (report.best("completeness"), report["completeness"][1]) == ("two", 1)
    with pytest.raises(ValueError, match=r"undefined in every row.*one cluster"):
        xm.compare([0 * Y], X=X).best("CH")
    with pytest.raises(ValueError, match=r"no column for 'ari'.*\['completeness', 'CH'\]"):
        report.best("ari")


@pytest.mark.parametrize("noise", ["singletons", "drop"])
def test_noise_is_not_a_cluster_and_may_cover_all_samples(noise):
    options = {"noise_label": -1, "noise": noise}
    names = ["silhouette", "ari", "coverage"]
    report = xm.compare([0 * Y - 1, Y - 1], names, X=X, labels_true=Y, **options)
    assert (report["n_clusters"].tolist(), report["coverage"].tolist()) == ([0, 3], [0, 0.75])
    silhouette = xm.silhouette_score(X[Y > 0], Y[Y > 0])
    np.testing.assert_allclose(report["silhouette"], [np.nan, silhouette])
    ari = xm.adjusted_rand_score(Y, Y - 1, **options)
    np.testing.assert_allclose(report["ari"], [np.nan, ari])


def test_metric_parameters_equal_precomputed_distances():
    names, distances = ["silhouette", "ari"], cdist(X, X, "minkowski", p=3)
    precomputed = xm.compare(CANDIDATES, names, X=distances, labels_true=Y, metric="precomputed")
    computed = xm.compare(CANDIDATES, names, X=X, labels_true=Y, metric="minkowski", p=3)
    np.testing.assert_allclose(precomputed["silhouette"], computed["silhouette"])


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (None, {}, "Pass X= or labels_true="),
        (["DB"], {"X": X, "ignore_label": 0}, "'ignore_label' is not an option"),
        (["DB"], {}, "'DB' needs the features. Pass them as X"),
        (["ari"], {"X": X}, "'ari' needs labels_true"),
        (["silhouette_samples"], {"X": X}, "one number"),
        (["ari"], {"labels_true": Y, "groups": Y}, "'groups' does not give one number"),
        (["DB"], {"X": X, "finite_value": 0}, "finite_value could let"),
        (["DB"], {"X": X, "betta": 2}, "'betta' is not an option"),
        (["ari"], {"labels_true": Y, "metric": "cosine"}, "'metric' is not an option"),
    ],
)
def test_invalid_scores_and_options_raise(names, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        xm.compare(CANDIDATES, names, **options)


def test_all_labellings_are_scored_on_the_same_sample():
    points, y = make_blobs(200, 3, 3)
    assert np.ptp(xm.compare([y, y, y], ["SI"], X=points, sample_size=30)["SI"]) == 0


def test_noise_label_matches_string_labels():
    points, y = make_blobs(60, 3, 4)
    report = xm.compare([y - 1, (y - 1).astype(str)], ["SI", "coverage"], X=points, noise_label=-1)
    assert [np.ptp(report[name]) for name in ("n_clusters", "SI", "coverage")] == [0, 0, 0]


def test_dropped_samples_may_have_missing_labels():
    _, y = make_blobs(60, 3, 4)
    with_missing, weights = np.where(y == 0, np.nan, y), 1 * (y > 0)
    assert xm.compare([with_missing], ["ari"], labels_true=y, ignore_label=0)["ari"] == [1]
    assert (xm.agreement([with_missing, y], "ari", sample_weight=weights) == 1).all()
    assert xm.interval(y, y, "ari", baseline=with_missing, sample_weight=weights).value == 0


def test_precomputed_distances_default_to_the_silhouette():
    report = xm.compare([[0, 0, 1, 1]], X=[1.0, 4, 5, 3, 4, 1], metric="precomputed")
    assert list(report) == ["labelling", "n_clusters", "silhouette"]
