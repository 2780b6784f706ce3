"""The tuned soft table against its portable body."""

import numpy as np
import pytest
from support.helpers import call_tuned, import_implementation

from xmetrics._backends import HOST
from xmetrics._kernels.labels.soft_histogram import build_soft_table
from xmetrics._primitives import IdRange
from xmetrics._structures import LabelBatch


def make_batch(sample_count, cluster_count, is_filtered=False):
    rng, shape = np.random.default_rng(0), (1, 2, sample_count)
    rows = rng.random((*shape, cluster_count), np.float32)
    batch = LabelBatch(rng.integers(-1, 5, shape), rows / rows.sum(-1, keepdims=True))
    if is_filtered:
        batch.mask, batch.ignore = rng.random(shape) < 0.7, (2,)
        batch.weights, batch.groups = rng.choice([0, 1, 2.5], shape), rng.integers(0, 2, shape)
        batch.pred[~batch.mask] = np.nan
    return batch


@pytest.mark.parametrize("shape", [(1, 1), (50, 3), (50, 8), (13_000, 23)])
@pytest.mark.parametrize("is_filtered", [False, True])
def test_numba_sums_match_portable(shape, is_filtered):
    arguments = make_batch(*shape, is_filtered), (2, IdRange(-1, 4), IdRange(0, shape[1] - 1)), HOST
    actual, expected = (
        call_tuned(build_soft_table, *arguments),
        build_soft_table.__wrapped__(*arguments),
    )
    assert actual.bounds == expected.bounds
    np.testing.assert_allclose(actual.counts, expected.counts, rtol=1e-12)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("pred", [0.5, 0, 0, 0, 0]),
        ("pred", [-0.1, 0, 0, 0, 1.1]),
        ("pred", [1.1, 0, 0, 0, -0.1]),
        ("pred", [1, 0, 0, 0, np.nan]),
        ("true", 5),
        ("true", -2),
        ("groups", 2),
        ("groups", -1),
        ("weights", -1),
        ("weights", np.nan),
    ],
)
def test_numba_declines_an_invalid_sample(field, value):
    batch = make_batch(50, 5, is_filtered=True)
    is_kept = batch.mask & (batch.weights > 0) & (batch.true != 2)
    getattr(batch, field)[tuple(np.argwhere(is_kept)[-1])] = value
    tuned = import_implementation(build_soft_table, "numba")
    assert tuned(batch, (2, IdRange(-1, 4), IdRange(0, 4)), HOST) is NotImplemented
