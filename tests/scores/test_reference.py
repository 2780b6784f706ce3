"""Values computed with exact counts and 60-digit arithmetic."""

import json

import numpy as np
import pytest
import scipy.sparse
from support.backends import to_numpy
from support.helpers import DATA
from support.label_probes import force_count_frequencies, force_sparse_tables, is_counted_sparsely

import xmetrics as xm

CASES = json.loads((DATA / "reference_values.json").read_text())


def parametrize_cases(kind):
    return pytest.mark.parametrize("case", CASES[kind], ids=lambda case: case["name"])


def check_reference_values(case, backend, compute_score, atol=1e-12):
    rows = [
        [name, {}, value, name in case["undefined"]] for name, value in case["expected"].items()
    ]
    for name, options, value, is_undefined in rows + case["variants"]:
        note = name, options
        backend.assert_close(compute_score(name, **options), value, atol=atol, message=note)
        if is_undefined:
            with pytest.raises(ValueError, match=f"{name} is undefined when"):
                compute_score(name, force_finite=False, **options)
            assert (to_numpy(compute_score(name, finite_value=-7, **options)) == -7).all(), note
        else:
            backend.assert_close(
                compute_score(name, force_finite=False, **options), value, atol=atol, message=note
            )


@pytest.fixture(params=["dense", "sparse", "frequencies"])
def storage(request, monkeypatch):
    if request.param != "dense":
        force_sparse_tables(monkeypatch)
    if request.param == "frequencies":
        force_count_frequencies(monkeypatch)
    return request.param


@parametrize_cases("external")
def test_label_scores_equal_the_reference(case, backend, storage):
    convert = backend if backend.can_represent(case["y_true"]) else list
    true, pred = convert(case["y_true"]), convert(case["y_pred"])
    weights = backend(case["sample_weight"]) if "sample_weight" in case else None
    assert is_counted_sparsely(true, pred) or storage == "dense"
    check_reference_values(
        case,
        backend,
        lambda name, **options: getattr(xm, name)(true, pred, sample_weight=weights, **options),
    )


@parametrize_cases("tables")
def test_scores_of_counts_equal_the_reference(case, backend, storage):
    convert = backend if backend.can_represent(case["table"]) else list
    table = xm.Contingency.from_counts(convert(case["table"]))
    if storage != "dense":  # declared sizes would keep it dense
        table = xm.Contingency.from_counts(scipy.sparse.coo_array(np.array(case["table"])))
        table.to(backend([0]))
    assert ("sparse" in repr(table)) == (storage != "dense")
    check_reference_values(case, backend, table.score)


@parametrize_cases("internal")
def test_internal_indices_equal_the_reference(case, backend):
    convert = backend if backend.can_represent(case["X"]) else list
    X, labels = convert(case["X"]), convert(case["labels"])
    check_reference_values(
        case,
        backend,
        lambda name, **options: getattr(xm, name)(X, labels, **options),
        atol=0 if case["name"] == "tiny_scale" else 1e-12,
    )
