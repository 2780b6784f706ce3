"""Formulas stay in their declared range without the final clamp."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import LABEL_SCORES
from support.registry import SCORES

import xmetrics as xm
from xmetrics._core.undefined_values import MaybeUndefined
from xmetrics._kernels.labels import formula_evaluation

SAMPLE_LISTS = st.lists(
    st.tuples(st.integers(0, 4), st.integers(0, 5), st.integers(1, 3)), min_size=1, max_size=30
)


LABELS_AND_WEIGHTS = SAMPLE_LISTS.map(lambda rows: tuple(np.array(rows).T))


def find_out_of_range_scores(monkeypatch, true, pred, **options):
    """Return the names of the scores that exceed their range by over 1e-12 before clamping."""
    checked_names, out_of_range_names = [], []

    def check_range(outcome, query, xp):
        is_guarded, score = type(outcome) is MaybeUndefined, query.score
        value, is_undefined = (outcome.value, outcome.undefined) if is_guarded else (outcome, False)
        checked_names.append(score.name)
        if not is_undefined and not score.low - 1e-12 <= value <= score.high + 1e-12:
            out_of_range_names.append(score.name)
        return 0.0

    monkeypatch.setattr(formula_evaluation, "apply_fallback", check_range)
    xm.evaluate(true, pred, LABEL_SCORES, **options)
    assert set(checked_names) == set(LABEL_SCORES)
    return out_of_range_names


@settings(max_examples=200)
@given(
    LABELS_AND_WEIGHTS,
    st.sampled_from([{}, {"noise_label": 0}, {"background_label": 9, "noise_label": 1}]),
)
def test_formulas_stay_in_range_before_clamping(monkeypatch, data, options):
    assert not find_out_of_range_scores(monkeypatch, *data[:2], sample_weight=data[2], **options)


def test_an_out_of_range_formula_is_detected(monkeypatch):
    monkeypatch.setattr(SCORES["jaccard_score"], "formula", lambda table: 7000.0)
    assert find_out_of_range_scores(monkeypatch, [0, 1], [0, 1]) == ["jaccard_score"]
