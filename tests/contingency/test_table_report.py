"""`Contingency.report`: one row per class or cluster."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics
from support.helpers import compute_crosstab, make_labels

import xmetrics as xm


def get_rows(report):
    return list(zip(*(column.tolist() for column in report.values()), strict=True))


@pytest.mark.parametrize("spacing", [1, 2**20], ids=["dense", "sparse"])
def test_classes_agree_with_scikit_learn_after_relabelling(backend, spacing):
    true, pred = make_labels(600, 6, 4)
    pred, weights = pred * spacing, np.random.default_rng(0).integers(1, 99, 600) / 8
    table = xm.Contingency().update(backend(true), backend(pred), sample_weight=backend(weights))
    report, relabelled = table.report(), table.matching().relabel(pred)
    options = {"labels": range(6), "average": None, "sample_weight": weights, "zero_division": 0}
    expected = metrics.precision_recall_fscore_support(true, relabelled, **options)
    for name, values in zip(["precision", "recall", "f1", "size"], expected, strict=True):
        np.testing.assert_allclose(report[name], values)
    np.testing.assert_allclose(report["iou"], metrics.jaccard_score(true, relabelled, **options))
    counts = compute_crosstab(true, pred, weights)
    confusions = np.where(report["match"][:, None] == np.unique(pred), 0, counts)
    assert report["match"].tolist().count(None) == 2
    assert report["confused_with"].tolist() == (confusions.argmax(1) * spacing).tolist()
    np.testing.assert_allclose(report["confused_share"], confusions.max(1) / counts.sum(1))


def test_clusters_are_the_classes_of_the_swapped_table():
    true, pred = make_labels(600, 4, 7)
    report = xm.Contingency().update(true, pred).report("cluster")
    swapped = xm.Contingency().update(pred, true).report("class")
    swapped["precision"], swapped["recall"] = swapped["recall"], swapped["precision"]
    assert get_rows(report) == get_rows(swapped)
    assert next(iter(report)) == "cluster"


def test_background_and_noise_are_counted_but_get_no_row():
    true, pred = ["bg"] * 4 + ["a"] * 4 + ["b"], [5, 6, 6, -1, 5, 5, 5, -1, -1]
    table = xm.Contingency(background_label="bg", noise_label=-1).update(true, pred)
    assert get_rows(table.report()) == [
        ("a", 4, 5, 0.75, 0.75, 0.75, 0.6, -1, 0.25),
        ("b", 1, None, 0, 0, 0, 0, -1, 1),
    ]
    assert get_rows(table.report("cluster")) == [
        (5, 4, "a", 0.75, 0.75, 0.75, 0.6, "bg", 0.25),
        (6, 2, None, 0, 0, 0, 0, "bg", 1),
    ]
    assert table.report()["iou"].mean() == table.score("miou")
    dropped = xm.Contingency(background_label="bg", noise_label=-1, noise="drop").update(true, pred)
    assert get_rows(dropped.report()) == [("a", 3, 5, 0.75, 1, 6 / 7, 0.75, None, 0)]


def test_a_table_of_only_noise_has_no_cluster_rows():
    table = xm.Contingency(noise_label=-1).update([0, 0], [-1, -1])
    assert get_rows(table.report()) == [(0, 2, None, 0, 0, 0, 0, -1, 1)]
    assert get_rows(table.report("cluster")) == []


LEVELS = ["low", "middle", "high"]
NUMBERS = ["-2", "-1", "0.25", "0.5", "2", "10", "a2", "A10", "b"]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (NUMBERS[::-1], NUMBERS),
        (pd.Series(NUMBERS, dtype="category"), NUMBERS),
        (pl.Series(NUMBERS[::-1], dtype=pl.Categorical), NUMBERS),
        (pd.Categorical(["2", "10"], ordered=True), ["10", "2"]),
        (pd.Series(pd.Categorical(LEVELS[::-1], ["unused", *LEVELS])), LEVELS),
        (pd.Categorical([1, 2, 3], [3, 1, 2]), [3, 1, 2]),
        (pl.Series(LEVELS[::-1], dtype=pl.Enum(LEVELS)), LEVELS),
    ],
)
@pytest.mark.parametrize("by", ["class", "cluster"])
def test_rows_are_in_category_or_natural_order(column, expected, by):
    table = xm.Contingency().update(column, column)
    report = sum([table, table]).report(by)
    assert report[by].tolist() == report["match"].tolist() == expected


def test_without_categories_for_all_labels_the_order_is_natural():
    table = xm.Contingency().update(pd.Categorical(LEVELS, LEVELS), [0, 1, 2])
    assert pickle.loads(pickle.dumps(table)).report()["class"].tolist() == sorted(LEVELS)
    assert table.update(["z"], [3]).report()["class"].tolist() == [*sorted(LEVELS), "z"]


def test_an_unknown_value_of_by_raises():
    with pytest.raises(ValueError, match="by must be one of 'class', 'cluster'"):
        xm.Contingency().update([0], [0]).report("row")


def test_an_empty_table_has_no_report():
    with pytest.raises(ValueError, match="no samples"):
        xm.Contingency().report()


def test_a_batched_table_has_no_report():
    with pytest.raises(ValueError, match="batched"):
        xm.Contingency().update([0, 1], [0, 1], groups=[0, 1]).report()
