"""Counts and pair counts at the limits of their integer types."""

import jax
import pytest
from support.helpers import PRED, TRUE, compute_crosstab, make_labels

import xmetrics as xm


@pytest.mark.also_on("triton")
def test_counts_stay_exact_beyond_32_bits(backend):
    table = xm.Contingency(3, 3).update(backend(TRUE), backend(PRED))
    for _ in range(33):
        table = table + table
    table.update(backend([0]), backend([1]))
    expected = compute_crosstab(TRUE, PRED) * 2**33 + [[0, 1, 0], [0] * 3, [0] * 3]
    assert table.sparse_counts().toarray().tolist() == expected.tolist()
    backend.assert_close(table.score("ari"), xm.Contingency.from_counts(expected).score("ari"))


def test_pair_counts_raise_only_beyond_int64():
    max_count = 3_037_000_500
    with pytest.raises(OverflowError, match="do not fit int64"):
        xm.pair_confusion_matrix([0, 1], [0, 1], sample_weight=[max_count, 1])
    pair_counts = xm.pair_confusion_matrix([0], [0], sample_weight=[max_count])
    assert pair_counts[1, 1] == max_count * (max_count - 1)


def test_pair_counts_do_not_overflow_in_32_bit_jax(select_backend):
    true, pred = map(select_backend("jax"), make_labels(100_000, 3))
    assert xm.pair_confusion_matrix(true, pred).sum() == 9_999_900_000
    assert jax.jit(lambda a, b: xm.pair_confusion_matrix(a, b, n_classes=3, n_clusters=3).sum())(
        true, pred
    ) == pytest.approx(9_999_900_000)
