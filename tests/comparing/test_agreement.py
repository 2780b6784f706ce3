"""The matrix of all pairs, against one call for each pair."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.helpers import LABEL_SCORES, make_labels
from support.label_probes import measure_peak_bytes

import xmetrics as xm

STACK = np.array([*make_labels(120, 3, 5), make_labels(120, 4, seed=1)[0] - 1, np.zeros(120, int)])
SCATTERED = np.array([*make_labels(400, 300, 200), 1000 * make_labels(400, 3)[0] - 1])


def score_each_pair(rows, name, **options):
    return [[xm.evaluate(a, b, [name], **options)[name] for b in rows] for a in rows]


@pytest.mark.parametrize("stack", [STACK, SCATTERED], ids=["dense", "sparse"])
@pytest.mark.parametrize("name", LABEL_SCORES)
def test_the_matrix_equals_one_call_per_pair(stack, name):
    np.testing.assert_allclose(xm.agreement(stack, name), score_each_pair(stack, name), atol=1e-12)


@pytest.mark.parametrize("stack", [STACK, SCATTERED], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("purity", {}),
        ("v_measure", {"beta": 2.0}),
        ("ari", {"noise_label": -1}),
        ("mbo", {"noise_label": 1, "background_label": 1}),
        ("acc", {"noise_label": -1, "noise": "drop", "background_label": 2}),
        ("homogeneity", {"mask": lambda i: i % 3 > 0, "sample_weight": lambda i: i % 4 / 2}),
    ],
)
def test_options_apply_to_every_pair(backend, stack, name, options):
    index = np.arange(stack.shape[1])
    arrays = {key: make(index) for key, make in options.items() if callable(make)}
    converted = {key: backend(array) for key, array in arrays.items()}
    actual = xm.agreement(backend(stack), name, **options | converted)
    assert type(actual) is type(backend(stack))
    backend.assert_close(actual, score_each_pair(stack, name, **options | arrays))


@pytest.mark.parametrize("container", ["dict", "pandas", "polars", "lists", "mixed list"])
def test_every_container_gives_the_same_matrix(backend, container):
    columns = {f"k{i}": row.astype(str) if i % 2 else row for i, row in enumerate(STACK)}
    labellings = {
        "dict": columns,
        "pandas": pd.DataFrame(columns).astype({"k1": "category"}).set_axis(list("aabb"), axis=1),
        "polars": pl.DataFrame(columns),
        "lists": STACK.tolist(),
        "mixed list": [STACK[0].tolist(), STACK[1], backend(STACK[2]), columns["k3"]],
    }[container]
    expected = score_each_pair(STACK, "completeness")
    backend.assert_close(xm.agreement(labellings, "completeness"), expected)


def test_one_labelling_gives_a_matrix_of_one_entry():
    assert xm.agreement(STACK[:1], "ari").tolist() == [[1.0]]


def test_missing_labels_may_be_masked():
    actual = xm.agreement([["a", None, "b"], [1, 1, 2]], "ari", mask=[True, False, True])
    assert actual.tolist() == [[1, 1], [1, 1]]


def test_a_stack_that_resembles_one_hot_rows_is_scored():
    outliers = np.eye(6, 8, dtype=int)
    actual = xm.agreement(outliers, "ari", mask=np.ones(8, bool))
    np.testing.assert_allclose(actual, score_each_pair(outliers, "ari"), atol=1e-12)


def test_a_list_may_hold_many_labellings_of_few_samples():
    assert xm.agreement(list(STACK.T[:40, :2]), "ari").shape == (40, 40)


def test_noise_label_matches_every_string_form_of_its_value():
    actual = xm.agreement([["-1", "-1", "-1.0", "-1.0"], ["0"] * 4], "coverage", noise_label=-1)
    assert actual.tolist() == [[0, 1], [0, 1]]


def test_noise_label_may_be_a_string():
    actual = xm.agreement(STACK.astype(str), "ari", noise_label="-1")
    np.testing.assert_allclose(actual, score_each_pair(STACK, "ari", noise_label=-1), atol=1e-12)


@pytest.mark.parametrize(
    ("labellings", "name", "options", "message"),
    [
        (STACK, "pair_confusion_matrix", {}, "several numbers"),
        (STACK, "silhouette", {}, "needs X"),
        (STACK, "ari", {"axis": 0}, "'axis' is not an option"),
        (STACK, "ari", {"mask": np.ones((4, 120), bool)}, "one value for each"),
        (STACK.T[:40, :2], "ari", {}, r"samples are in rows, pass labellings\.T"),
        (STACK[0], "ari", {}, r"ndarray of shape \(120,\)"),
        ([0, 1], "ari", {}, r"labellings\[0\] is not a vector"),
        ({}, "ari", {}, "labellings is empty"),
        ([[], []], "ari", {}, "labellings are empty"),
        ({"a": [0, 1], "b": [0]}, "ari", {}, "'a' has 2 but 'b' has 1"),
        ({"a": [0, 1], "b": [0, None]}, "ari", {}, r"labellings\['b'\] has missing"),
        ([pd.Series([0, 1], [5, 6]), pd.Series([0, 1], [6, 5])], "ari", {}, "different orders"),
    ],
)
def test_invalid_input_raises(labellings, name, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xm.agreement(labellings, name, **options)


def test_memory_is_less_than_the_input():
    stack = np.random.default_rng(0).integers(0, 20, (30, 100_000))
    peak_bytes = measure_peak_bytes(
        lambda: xm.agreement(stack, "purity"), warm_up=lambda: xm.agreement(stack[:2], "purity")
    )
    assert peak_bytes < stack.nbytes
