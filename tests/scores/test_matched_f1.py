"""Matched F1, against scikit-learn's F1 of the relabelled clusters."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import f1_score
from support.helpers import compute_crosstab, make_labels

import xmetrics as xm


def compute_f1(true, pred, average, weights=1):
    rows, columns = linear_sum_assignment(compute_crosstab(true, pred, weights), maximize=True)
    mapping = dict(zip(np.unique(pred)[columns], np.unique(true)[rows], strict=True))
    relabelled, weights = [mapping.get(x, -1) for x in pred], np.broadcast_to(weights, len(true))
    return f1_score(
        true, relabelled, labels=np.unique(true), average=average, sample_weight=weights
    )


@pytest.mark.parametrize("average", ["macro", "weighted", None])
@pytest.mark.parametrize(("n_clusters", "spacing"), [(3, 1), (7, 10**7)])
def test_matched_f1_follows_its_definition(backend, average, n_clusters, spacing):
    true, pred = make_labels((2, 200), 5, n_clusters)
    weights = np.random.default_rng(0).integers(1, 1000, 200) / 8  # these rule out ties
    expected = [compute_f1(t, p, average, weights) for t, p in zip(true, pred, strict=True)]
    options = {"average": average, "axis": 1, "sample_weight": backend(weights)}
    actual = xm.matched_f1_score(backend(true * spacing), backend(-pred), **options)
    backend.assert_close(actual, expected)


def test_large_counts_do_not_overflow():
    counts = np.array([[3, 1], [0, 4]]) * 2**40
    assert xm.Contingency.from_counts(counts).score("mf1") == pytest.approx((6 / 7 + 8 / 9) / 2)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_a_tie_goes_to_the_greater_score(order):
    table = xm.Contingency.from_counts(np.array([[3, 2], [1, 0]])[:, order])
    assert table.score("matched_f1") == pytest.approx((4 / 7 + 2 / 5) / 2)
    assert table.score("matched_f1", average="weighted") == pytest.approx(5 / 6 * 6 / 9)


@pytest.mark.parametrize(
    ("true", "options", "expected"),
    [
        (["b", "b", "a", "c"], {}, [0, 0.8, 1]),
        ([2, 2, 0, 3], {"n_classes": 5}, [0, np.nan, 0.8, 1, np.nan]),
        ([2, 2, 0, 3], {"background_label": 0}, [np.nan, 1, 1]),
        ([2, 2, 0, 3], {"noise_label": 1}, [0, 0.8, 0]),
        ([2, 2, 0, 3], {"noise_label": 1, "noise": "drop"}, [0, 0.8, np.nan]),
        (
            [2, 2, 0, 3],
            {"groups": [0, 0, 0, 2]},
            [[0, 0.8, np.nan], [np.nan] * 3, [np.nan, np.nan, 1]],
        ),
    ],
    ids=["strings", "declared", "background", "noise", "dropped noise", "groups"],
)
def test_class_values_are_in_the_order_of_the_classes(true, options, expected):
    actual = xm.matched_f1_score(true, [0, 0, 0, 1], average=None, **options)
    np.testing.assert_allclose(actual, expected)


def test_class_values_of_an_invalid_item_are_nan(select_backend):
    backend = select_backend("torch-device")
    options = {"average": None, "axis": 1, "n_classes": 2, "n_clusters": 2}
    actual = xm.matched_f1_score(backend([[0, 1]] * 2), backend([[0, 1], [0, 9]]), **options)
    backend.assert_close(actual, [[1, 1], [np.nan, np.nan]])


@pytest.mark.parametrize("name", ["f1", "F1", "f1_score"])
def test_the_name_f1_raises_with_the_choices(name):
    with pytest.raises(ValueError, match="names several scores") as error:
        xm.evaluate([0, 1], [0, 1], [name])
    choices = ["matched_f1", "f_measure", "bcubed_f", "instance_f1"]
    assert all(repr(choice) in str(error.value) for choice in choices)
    assert xm.evaluate([0, 0, 1], [0, 0, 1], choices) == dict.fromkeys(choices, 1)


def test_invalid_averages_raise():
    with pytest.raises(ValueError, match="average must be 'macro', 'weighted' or None"):
        xm.matched_f1_score([0, 1], [0, 1], average="micro")
    with pytest.raises(ValueError, match="several numbers with average=None"):
        xm.interval([0, 1], [0, 1], "matched_f1", average=None)
