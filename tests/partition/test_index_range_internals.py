"""The formulas of internal indices stay in their declared ranges before they are clamped."""

import math

import numpy as np
import pytest
from support.helpers import INTERNAL_INDICES, make_blobs

import xmetrics as xm
from xmetrics._core import undefined_values
from xmetrics._core.registry import SCORES
from xmetrics._scores import dispersion


def check_range_without_clamp(monkeypatch, name):
    clamped, score, defined_count = [], SCORES[name], 0
    monkeypatch.setattr(
        undefined_values, "clamp_to_range", lambda value, *_: clamped.append(name) or value
    )
    for seed, (k, spread) in enumerate([(2, 1e-3), (2, 30), (5, 1), (9, 1e-9), (18, 3), (1, 1)]):
        X, y = make_blobs(24, 1 + seed % 3, k, seed=seed, spread=spread)
        for points, labels in ((X, y), (np.round(X), y), (X, np.sort(y))):
            try:
                value = np.ravel(getattr(xm, name)(points, labels, force_finite=False))
            except ValueError as error:
                if "is undefined when" not in str(error):
                    raise
                continue
            defined_count += 1
            assert np.all((value >= score.low - 1e-12) & (value <= score.high + 1e-12)), "range"
    assert defined_count >= 9, "undefined"
    assert clamped


@pytest.mark.parametrize("name", INTERNAL_INDICES)
def test_formulas_stay_in_their_range_without_the_clamp(monkeypatch, name):
    check_range_without_clamp(monkeypatch, name)


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        (math.nan, "range"),
        (1.5, "range"),
        (undefined_values.MaybeUndefined(0.0, undefined=True), "undefined"),
    ],
)
def test_the_range_check_detects_an_injected_fault(monkeypatch, outcome, message):
    monkeypatch.setattr(dispersion, "compute_ratio", lambda *_: outcome)
    with pytest.raises(AssertionError, match=message):
        check_range_without_clamp(monkeypatch, "r_squared_index")
