"""Neighbour scores of features: their values, degenerate cases and interfaces."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import KMeans
from support.helpers import DATA, NEIGHBOR_SCORES, assert_same_scores, make_blobs
from support.neighbor_definitions import (
    ALL_SCORES,
    OPTIONS,
    QUERY_OPTIONS,
    QUERY_SCORES,
    compute_all_scores,
    compute_query_scores,
)
from support.registry import SCORES, find_score

import xmetrics as xm

RECORDS = json.loads((DATA / "neighbor_reference.json").read_text("utf-8"))
X, Y = make_blobs(48, 3, 3, np.float32, spread=3)
QUERIES, QUERY_LABELS = X[:20] + np.float32(1), np.r_[Y[:18], 7, 7]  # no reference has the label 7
SCALAR_SCORES = [name for name in ALL_SCORES if name != "lisi_samples"]


def make_reference_points(first_index=0):
    """Return the input of the peers: 120 x 6 points, their labels and their batches."""
    i, j = np.arange(first_index, first_index + 120), np.arange(6)
    labels, batches = (i * i + i // 7) % 11 % 4, (i + i // 5) % 7 % 3
    labels[-3:] = 4, 4, 5
    points = np.sin(np.outer((i + 1) ** 1.5, np.sqrt(j + 2)) + 243)
    points += 0.6 * np.cos(1.3 * np.outer(labels, j + 1)) + 0.5 * np.sin(np.outer(batches, j + 2))
    return points, {"labels": labels, "batches": batches}


def test_the_definitions_cover_every_neighbor_score():
    assert {find_score(name).name for name in ALL_SCORES} == set(NEIGHBOR_SCORES)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["name"])
def test_scores_match_the_peers(record):
    (points, columns), options = make_reference_points(), dict(record["options"])
    if record["held_out"]:
        queries, query_columns = make_reference_points(120)
        options |= {"queries": queries, "query_labels": query_columns["labels"]}
    function = getattr(xm, find_score(record["name"]).name)
    actual = function(points[:, : record["n_features"]], columns[record["labels"]], **options)
    np.testing.assert_allclose(actual, record["value"], rtol=0, atol=record["tolerance"])


@pytest.mark.parametrize(("n_labels", "connection"), [(3, "weak"), (11, "strong")])
def test_scores_match_the_definitions_with_ties_and_duplicates(backend, n_labels, connection):
    points, labels = make_blobs(48, 2, n_labels, np.float32)
    points, labels = np.round(points), 100 - 7 * np.r_[labels[:-1], n_labels]
    actual = xm.evaluate_internal(
        backend(points), backend(labels), ALL_SCORES, connection=connection, **OPTIONS
    )
    assert_same_scores(backend, actual, compute_all_scores(points, labels, connection))


@pytest.mark.parametrize("average", ["samples", "classes"])
def test_held_out_queries_match_the_definitions(backend, average):
    mask, is_query = np.arange(48) % 5 > 0, QUERY_LABELS != 0
    actual = xm.evaluate_internal(
        backend(X), backend(Y), QUERY_SCORES, queries=backend(QUERIES), mask=backend(mask),
        query_labels=backend(QUERY_LABELS), noise_label=0, average=average, **QUERY_OPTIONS,
    )  # fmt: skip
    mask &= Y != 0
    expected = compute_query_scores(
        X[mask], Y[mask], QUERIES[is_query], QUERY_LABELS[is_query], average
    )
    assert_same_scores(backend, actual, expected)


def test_query_labels_are_matched_by_name():
    names = np.array(list("zyxabcde"))
    query_labels = pd.Series(pd.Categorical(names[QUERY_LABELS], list("exyz")))
    actual = xm.evaluate_internal(
        X, names[Y], QUERY_SCORES, queries=QUERIES, query_labels=query_labels, **QUERY_OPTIONS
    )
    assert actual == pytest.approx(compute_query_scores(X, Y, QUERIES, QUERY_LABELS))


@pytest.mark.parametrize(("labels", "expected"), [(["b", "a"], 1), ([2, 1], 1), ([1, 2], 0)])
def test_a_tied_vote_goes_to_the_least_label(labels, expected):
    held_out = {"queries": [[1, 0]], "query_labels": labels[1:]}
    options = {"n_neighbors": 2, "temperature": None}
    assert xm.knn_accuracy_score([[1, 0], [0, 1]], labels, **held_out, **options) == expected


def test_a_low_temperature_leaves_the_nearest_vote():
    actual = xm.knn_accuracy_score(X * 1e4, Y, temperature=1e-9, metric="euclidean")
    assert actual == xm.recall_at_k_score(X, Y)


@pytest.mark.parametrize("scale", [2.0**-80, 1, 2.0**80])
def test_lisi_of_wide_float32_features_is_exact_in_any_unit(scale):
    points, labels = make_blobs(40, 768, 2, np.float32, spread=30)
    actual = xm.lisi_samples(points * np.float32(scale), labels, n_neighbors=6, perplexity=2.5)
    np.testing.assert_allclose(actual, compute_all_scores(points, labels)["lisi_samples"], 1e-9)


def test_lisi_defaults_to_three_times_the_perplexity_less_one():
    expected = xm.lisi_samples(X, Y, perplexity=5, n_neighbors=14)
    np.testing.assert_array_equal(xm.lisi_samples(X, Y, perplexity=5), expected)


def test_dropped_samples_are_neither_queries_nor_neighbors(backend):
    mask, groups = np.arange(48) % 8 > 0, np.arange(48) % 2
    points = backend(np.where(mask[:, None], X, np.float32("nan")))
    actual = xm.evaluate_internal(
        points, backend(Y), ALL_SCORES, mask=backend(mask), groups=backend(groups), **OPTIONS
    )
    selections = [mask & (groups == group) for group in range(2)]
    items = [compute_all_scores(X[rows], Y[rows]) for rows in selections]
    expected = {name: [item[name] for item in items] for name in SCALAR_SCORES}
    expected["lisi_samples"] = np.full(48, np.nan)
    for rows, item in zip(selections, items, strict=True):
        expected["lisi_samples"][rows] = item["lisi_samples"]
    assert_same_scores(backend, actual, expected)


def test_a_stack_equals_its_labellings_with_their_own_noise():
    stack = np.stack([Y, np.arange(48) % 2, np.arange(48) % 4 - 1, np.arange(48) // 12 - 1, Y])
    actual = xm.evaluate_internal(X, stack, SCALAR_SCORES, axis=-1, noise_label=-1, **OPTIONS)
    for i, labels in enumerate(stack):
        expected = compute_all_scores(X[labels >= 0], labels[labels >= 0])
        for name in SCALAR_SCORES:
            assert actual[name][i] == pytest.approx(expected[name]), name


@pytest.mark.parametrize("distances", [cdist(X, X), pdist(X)], ids=["square", "condensed"])
def test_precomputed_distances_equal_features(distances):
    mask, precomputed = np.arange(48) % 5 > 0, {"metric": "precomputed"}
    names = [*SCALAR_SCORES, "silhouette"]
    actual = xm.evaluate_internal(distances, Y, names, mask=mask, **OPTIONS | precomputed)
    assert actual == pytest.approx(xm.evaluate_internal(X[mask], Y[mask], names, **OPTIONS))
    actual = xm.evaluate_internal(
        distances, Y, QUERY_SCORES, mask=mask, queries=cdist(QUERIES, X),
        query_labels=QUERY_LABELS, **QUERY_OPTIONS | precomputed,
    )  # fmt: skip
    assert actual == pytest.approx(compute_query_scores(X[mask], Y[mask], QUERIES, QUERY_LABELS))


@pytest.mark.parametrize("name", [*SCALAR_SCORES, "chaos"])
@pytest.mark.parametrize("labels", [Y * 0, np.arange(48)], ids=["one label", "singletons"])
def test_degenerate_labels_never_beat_real_ones(name, labels):
    score = find_score(name)
    options = {key: value for key, value in OPTIONS.items() if key in score.options}
    function, sign = getattr(xm, score.name), 1 if score.best == "max" else -1
    assert sign * function(X, labels, **options) < sign * function(X, Y, **options)
    if labels.max() == 0:
        assert function(X, labels, **options) == score.fallback
        with pytest.raises(ValueError, match="undefined when there is one"):
            function(X, labels, force_finite=False, **options)


def test_a_group_with_too_few_points_is_undefined(backend):
    points, labels, groups = backend(X), backend(Y), backend(np.arange(48) // 44)
    scores = xm.evaluate_internal(
        points, labels, ["kbet", "pas", "lisi_samples"], groups=groups, n_neighbors=6
    )
    expected = xm.evaluate_internal(X[:44], Y[:44], list(scores), n_neighbors=6)
    tails = {"kbet": 0, "pas": 1, "lisi_samples": [np.nan] * 4}
    assert_same_scores(backend, scores, {k: np.r_[x, tails[k]] for k, x in expected.items()})


def test_queries_that_are_all_noise_are_undefined():
    held_out = {"queries": QUERIES[:2], "query_labels": [-1, -1]}
    assert np.isnan(xm.map_at_r_score(X, Y, noise_label=-1, finite_value=np.nan, **held_out))


def test_chaos_matches_the_definition(backend):
    labels = np.r_[Y[:-3], 5, 5, 6]
    distances = cdist(*[X / X.std(0, np.float64)] * 2) + np.diag([np.inf] * 48)
    expected = np.where(labels[:, None] == labels, distances, np.inf).min(1)[:-3].sum() / 48
    with_constant = np.c_[X, np.full(48, 0.1, np.float32)]
    backend.assert_close(xm.chaos_score(backend(with_constant), backend(labels)), expected)


def test_ranked_scores_do_not_hold_all_ranks():
    # With two interleaved labels on a line, the ranks alternate in pairs: other, other, own, own.
    n = 6000
    tracemalloc.start()
    actual = xm.r_precision_score(np.arange(n, dtype=np.float32)[:, None], np.arange(n) % 2)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert actual == pytest.approx(0.5, abs=1e-3)
    assert peak_bytes < 16 * n * (n // 2)


def test_compare_and_scorer_rank_by_neighbor_scores():
    report = xm.compare({"one": Y * 0, "real": Y}, ["pas", "map_at_r", "CH"], X=X, n_neighbors=6)
    assert np.isnan(report["pas"][0])
    assert report["map_at_r"][1] == pytest.approx(compute_all_scores(X, Y)["map_at_r"])
    model = KMeans(3, n_init=1, random_state=0).fit(X)
    expected = compute_all_scores(X, model.labels_)["pas"]
    assert xm.scorer("pas", n_neighbors=6)(model, X) == pytest.approx(-expected)


@pytest.mark.parametrize("name", [*NEIGHBOR_SCORES, "chaos_score"])
def test_weights_and_nan_raise(name):
    function = getattr(xm, name)
    options = {key: value for key, value in OPTIONS.items() if key in SCORES[name].options}
    with pytest.raises(ValueError, match="takes no sample_weight"):
        function(X, Y, sample_weight=1 + Y, **options)
    with pytest.raises(ValueError, match="X has NaN"):
        function(np.r_[X[1:], [[np.nan] * 3]], Y * 0, **options)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pas", {"n_neighbors": 48}, "needs n_neighbors=48, but X has 48"),
        ("ilisi", {}, "needs n_neighbors=89"),
        ("pas", {"n_neighbors": 0}, "positive integer"),
        ("pas", {"metric": "chebyshev"}, "metric must be one of"),
        ("ilisi", {"perplexity": 1}, "perplexity must"),
        ("kbet", {"alpha": 5}, "alpha must"),
        ("knn_accuracy", {"temperature": 0}, "temperature must"),
        ("map_at_r", {"average": "macro"}, "average must"),
        ("map_at_r", {"queries": X}, "query_labels is missing"),
        ("map_at_r", {"query_labels": Y}, "queries is missing"),
        ("map_at_r", {"queries": X, "query_labels": Y[1:]}, "there are 48 queries"),
        ("map_at_r", {"queries": X[:, :2], "query_labels": Y}, "queries has 2 columns"),
        ("map_at_r", {"queries": X * np.nan, "query_labels": Y}, "queries has NaN"),
        ("map_at_r", {"queries": X, "query_labels": Y, "groups": Y}, "which group"),
        ("map_at_r", {"queries": X, "query_labels": Y.astype(str)}, "of type str"),
    ],
)
def test_invalid_options_raise(name, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        xm.evaluate_internal(X, Y, [name], **options)
