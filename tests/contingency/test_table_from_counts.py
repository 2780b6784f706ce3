"""`Contingency.from_counts`."""

import numpy as np
import pytest
import scipy.sparse
from array_api_compat import array_namespace
from support.backends import to_numpy
from support.helpers import ARI, PRED, TRUE, compute_crosstab

import xmetrics as xm

COUNTS = compute_crosstab(TRUE, PRED)


def test_sparse_counts_are_scored():
    table = xm.Contingency.from_counts(scipy.sparse.coo_array(COUNTS))
    assert table.score("ari") == pytest.approx(ARI)


def test_a_stack_of_counts_is_scored_per_item():
    table = xm.Contingency.from_counts([COUNTS, 0 * COUNTS])
    assert table.score("ari") == pytest.approx([ARI, np.nan], nan_ok=True)


def test_counts_in_fortran_order_can_be_updated():
    assert xm.Contingency.from_counts(np.asfortranarray(COUNTS)).update([0], [2]).counts[0, 2] == 1


@pytest.mark.parametrize("sample_count", [1, 100])
@pytest.mark.also_on("triton")
def test_counts_in_any_memory_order_can_be_updated(backend, sample_count):
    counts = backend(np.ones((4, 4, 2), int))
    xp = array_namespace(counts)
    table = xm.Contingency.from_counts(xp.permute_dims(counts, (2, 0, 1)), axis=-1)
    ids = backend(np.repeat([[0], [1]], sample_count, axis=1))
    assert to_numpy(table.update(ids, ids).counts)[:, [0, 1], [0, 1]].tolist() == [
        [sample_count + 1, 1],
        [1, sample_count + 1],
    ]


@pytest.mark.parametrize("counts", [[1, 2], [[1, -1]], [[np.nan]]], ids=["1-d", "negative", "nan"])
def test_invalid_counts_raise(counts):
    with pytest.raises(ValueError, match="matrix has"):
        xm.Contingency.from_counts(counts)
