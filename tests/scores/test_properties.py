"""Properties that hold for every score in the registry, on every backend."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.backends import to_numpy
from support.helpers import (
    ANY_WEIGHT_SCORES,
    INTERNAL_INDICES,
    LABEL_SCORES,
    assert_same_scores,
    make_blobs,
)
from support.registry import SCORES, find_score

import xmetrics as xm

SAMPLE_LISTS = st.lists(
    st.tuples(st.integers(0, 4), st.integers(0, 5), st.integers(1, 3)), min_size=1, max_size=30
)
LABELS_AND_WEIGHTS = SAMPLE_LISTS.map(lambda rows: tuple(np.array(rows).T))
SEEDS = st.integers(0, 2**16)
few_examples = settings(max_examples=8)


def compute_scores(true, pred, **options):
    return xm.evaluate(true, pred, LABEL_SCORES, **options)


@few_examples
@given(LABELS_AND_WEIGHTS, SEEDS)
@pytest.mark.also_on("triton")
def test_scores_are_invariant_to_relabelling_order_storage_and_backend(backend, data, seed):
    true, pred, _ = data
    rng = np.random.default_rng(seed)
    # Scattered ids make the table sparse.
    ids = rng.permutation(6) * (2**60 if backend.supports_64_bit else 2**28) - 5
    order = rng.permutation(len(true))
    renamed = backend(ids[true][order]), backend(ids[::-1][pred][order])
    assert_same_scores(backend, compute_scores(*renamed), compute_scores(true, pred))


@settings(max_examples=100)
@given(LABELS_AND_WEIGHTS)
def test_swapping_the_labellings_gives_the_dual_score(data):
    forward, backward = compute_scores(*data[:2]), compute_scores(*data[1::-1])
    for name, value in forward.items():
        score = SCORES[name]
        if score.dual:
            assert value == pytest.approx(backward[find_score(score.dual).name], abs=1e-12), name


@given(LABELS_AND_WEIGHTS, SEEDS)
@pytest.mark.also_on("triton")
def test_equal_partitions_score_exactly(backend, data, seed):
    rng = np.random.default_rng(seed)
    true, pred = backend(data[0]), backend(rng.permutation(5)[data[0]])
    weights = backend(rng.random(len(data[0])) + 0.01)
    perfect = dict.fromkeys(["HS", "CS", "VMS", "nmi", "acc", "purity", "BCF", "mbo"], 1) | {
        "vi": 0
    }
    for expected, sample_weight in ((perfect | {"ami": 1, "ari": 1}, None), (perfect, weights)):
        actual = xm.evaluate(true, pred, list(expected), sample_weight=sample_weight)
        assert {name: to_numpy(value).item() for name, value in actual.items()} == expected


@few_examples
@given(LABELS_AND_WEIGHTS)
@pytest.mark.also_on("triton")
def test_weights_equal_repetition(backend, data):
    true, pred, weights = data
    weights = np.where(np.arange(len(true)) % 4 == 3, 0, weights)
    expected = compute_scores(np.repeat(true, weights), np.repeat(pred, weights))
    assert_same_scores(
        backend,
        compute_scores(backend(true), backend(pred), sample_weight=backend(weights)),
        expected,
    )
    scaled = xm.evaluate(
        backend(true), backend(pred), ANY_WEIGHT_SCORES, sample_weight=backend(weights / 8)
    )
    assert_same_scores(backend, scaled, {name: expected[name] for name in ANY_WEIGHT_SCORES})


@few_examples
@given(LABELS_AND_WEIGHTS, st.sampled_from([1, 10**6]), st.booleans())
@pytest.mark.also_on("triton")
def test_groups_equal_separate_calls(backend, data, spacing, is_declared):
    true, pred, groups = data
    sizes = {"n_classes": 5, "n_clusters": 6} if is_declared and spacing == 1 else {}
    actual = compute_scores(
        backend(true * spacing), backend(pred), groups=backend(groups), n_groups=5, **sizes
    )
    items = [
        compute_scores(true[groups == g], pred[groups == g]) if g in groups else None
        for g in range(5)
    ]
    expected = {name: [item[name] if item else np.nan for item in items] for name in LABEL_SCORES}
    assert_same_scores(backend, actual, expected)


@few_examples
@given(LABELS_AND_WEIGHTS, st.sampled_from([1, 10**6]), st.booleans())
@pytest.mark.also_on("triton")
def test_streamed_and_added_tables_equal_the_pooled_data(backend, data, spacing, is_declared):
    true, pred, batch_ids = data
    sizes = (5, 6) if is_declared and spacing == 1 else ()
    streamed, added = xm.Contingency(*sizes), xm.Contingency(*sizes)
    for i in range(4):
        batch_labels = backend(true[batch_ids == i] * spacing), backend(pred[batch_ids == i])
        streamed.update(*batch_labels)
        added = added + xm.Contingency(*sizes).update(*batch_labels)
    for table in (streamed, added):
        assert_same_scores(backend, table.scores(LABEL_SCORES), compute_scores(true, pred))


@settings(max_examples=4)
@given(SEEDS, st.integers(1, 4), st.integers(1, 6))
@pytest.mark.also_on("triton")
def test_internal_indices_are_invariant_to_relabelling_order_and_backend(
    backend, seed, n_features, n_clusters
):
    X, y = make_blobs(24, n_features, n_clusters, seed=seed)
    X, order = np.round(X), np.random.default_rng(seed).permutation(24)  # rounding makes ties
    expected = xm.evaluate_internal(X, y, INTERNAL_INDICES)
    expected["silhouette_samples"] = expected["silhouette_samples"][order]
    actual = xm.evaluate_internal(backend(X[order]), backend(1000 - 7 * y[order]), INTERNAL_INDICES)
    assert_same_scores(backend, actual, expected)


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("v_measure", {"beta": -3}),
        ("nmi", {"average_method": "mean"}),
        ("pq", {"iou_threshold": 2}),
    ],
)
def test_options_whose_type_is_an_alias_are_validated(name, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must"):
        xm.evaluate([0, 1], [0, 1], [name], **option)
