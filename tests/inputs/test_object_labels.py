"""Labels that are Python objects, and containers other than arrays."""

from dataclasses import dataclass

import dask.array as da
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import xmetrics as xm

X = np.c_[[0.0, 1, 2, 6, 7, 9]]
TRUE, PRED, ARI = [0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 2, 2], 8 / 33


class IdentityLabel:
    """Sortable, but equal only to itself."""

    def __init__(self, value):
        self.value = value

    def __lt__(self, other):
        return self.value < other.value


@dataclass(frozen=True, order=True)
class Record:
    value: torch.Tensor


def make_objects(values):
    return np.fromiter(values, object)


CONVERSIONS = {
    "frame of tensors": lambda x: pd.DataFrame({"x": list(torch.tensor(x))})["x"],
    "polars objects": lambda x: pl.Series(list(torch.tensor(x)), dtype=pl.Object),
    "list of bfloat16": lambda x: list(torch.tensor(x, dtype=torch.bfloat16, requires_grad=True)),
    "0-d arrays": lambda x: make_objects(map(np.array, x)),
    "0-d dates": lambda x: make_objects(np.array(i, "M8[ns]") for i in x),
    "0-d jax arrays": lambda x: make_objects(jnp.array(x)),
    "tensors among integers": lambda x: make_objects([*x[:1], *torch.tensor(x[1:])]),
    "tuples with tensors": lambda x: make_objects(("a", i) for i in torch.tensor(x)),
    "dict values": lambda x: dict(enumerate(x)).values(),
    "dict values of strings": lambda x: dict(enumerate(map(str, x))).values(),
    "arrow": lambda x: pa.chunked_array([x[:2], x[2:]]),
}


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_labels_are_compared_by_value(convert):
    assert xm.adjusted_rand_score(convert(TRUE), convert(PRED)) == pytest.approx(ARI)
    assert xm.used_clusters(PRED, groups=convert(TRUE)).tolist() == [2, 2]
    assert xm.silhouette_score(X, convert(TRUE)) == xm.silhouette_score(X, TRUE)
    table = xm.Contingency().update(convert(TRUE), PRED).update(convert(TRUE), PRED)
    assert table.counts.tolist() == [[4, 2, 0], [0, 2, 4]]


@pytest.mark.parametrize(
    "make_label",
    [IdentityLabel, lambda i: (0, IdentityLabel(i)), lambda i: Record(torch.tensor(i))],
)
@pytest.mark.parametrize(
    "score",
    [
        lambda labels: xm.adjusted_rand_score(labels, PRED),
        lambda labels: xm.used_clusters(PRED, groups=labels),
        lambda labels: xm.silhouette_score(X, labels),
    ],
)
def test_labels_without_equality_by_value_raise(make_label, score):
    with pytest.raises(TypeError, match="no equality by value"):
        score(make_objects(map(make_label, TRUE)))


def test_a_column_of_batches_raises():
    batches = make_objects([torch.tensor([0, 1]), torch.tensor([1, 1])])
    with pytest.raises(TypeError, match="labels_true must hold one label per sample"):
        xm.adjusted_rand_score(batches, [0, 1])


def test_ignore_label_may_be_a_tuple_of_tensors():
    ignored = tuple(torch.tensor([0, 1]))
    assert xm.contingency_matrix(PRED, TRUE, ignore_label=ignored).tolist() == [[2]]


def test_arrow_integers_with_nulls_stay_exact():
    labels = pa.array([2**60, 2**60 + 1, None])
    assert xm.used_clusters(labels, mask=[True, True, False]) == 2


@pytest.mark.parametrize("convert", [pa.table, pa.record_batch, dict.values])
def test_arrow_tables_and_dict_values_may_hold_labellings(convert):
    labellings = convert({"same": list("aaabbb"), "other": PRED})
    report = xm.compare(labellings, ["ari", "silhouette"], X=X, labels_true=TRUE)
    assert report["ari"].tolist() == pytest.approx([1, ARI])
    assert report["silhouette"].tolist() == pytest.approx(
        [xm.silhouette_score(X, TRUE), xm.silhouette_score(X, PRED)]
    )
    assert xm.agreement(labellings, "ari")[0, 1] == pytest.approx(ARI)


@pytest.mark.parametrize("convert", [torch.tensor, jnp.array])
def test_dask_labels_combine_with_a_cpu_array(convert):
    actual = xm.adjusted_rand_score(
        da.from_array(np.array(TRUE), 2), convert(PRED), sample_weight=convert([1.0] * 6)
    )
    assert actual == pytest.approx(ARI)


def test_dask_labels_with_a_device_array_raise():
    with pytest.raises(ValueError, match="Move labels_pred to the CPU"):
        xm.adjusted_rand_score(da.from_array(np.array(TRUE)), torch.tensor(PRED, device="meta"))
