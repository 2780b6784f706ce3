"""`contingency_matrix` with declared sizes reads no value."""

import jax
import numpy as np
import pytest
import torch
from support.helpers import PRED, TRUE, compute_crosstab

import xmetrics as xm


def compile_in_torch(function):
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    return lambda *arrays: compiled(*map(torch.tensor, arrays))


def scan_in_jax(function):
    def run_scan(*arrays):
        stacked = [array[None] for array in arrays]
        return jax.lax.scan(lambda _, batch: (None, function(*batch)), None, stacked)[1][0]

    return run_scan


@pytest.mark.parametrize("transform", [jax.jit, scan_in_jax, compile_in_torch])
def test_an_out_of_range_label_sets_all_counts_to_minus_one(transform):
    count_labels = transform(lambda a, b: xm.contingency_matrix(a, b, n_classes=3, n_clusters=3))
    assert count_labels(TRUE, PRED).tolist() == compute_crosstab(TRUE, PRED).tolist()
    assert "int" in str(count_labels(TRUE, PRED).dtype)
    assert count_labels(TRUE + 1, PRED).tolist() == [[-1] * 3] * 3


@pytest.mark.parametrize("transform", [jax.jit, compile_in_torch])
@pytest.mark.parametrize("options", [{}, {"eps": 2.0}, {"dtype": np.float32}])
def test_only_the_item_with_an_invalid_label_scores_nan(transform, options):
    def score_items(true, pred):
        counts = xm.contingency_matrix(true, pred, n_classes=3, n_clusters=3, axis=1, **options)
        return xm.mutual_info_score(None, None, contingency=counts)

    scores = np.asarray(transform(score_items)(np.stack([TRUE, TRUE - 1]), np.stack([PRED, PRED])))
    counts = compute_crosstab(TRUE, PRED) + options.get("eps", 0)
    expected = xm.mutual_info_score(None, None, contingency=counts)
    np.testing.assert_allclose(scores, [expected, np.nan], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"dtype": np.uint32}, "cannot hold the -1"), ({"sparse": True}, "sparse")],
)
def test_result_types_that_cannot_mark_an_invalid_label_raise(options, message):
    with pytest.raises(ValueError, match=message):
        jax.jit(lambda a: xm.contingency_matrix(a, a, n_classes=3, n_clusters=3, **options))(TRUE)
