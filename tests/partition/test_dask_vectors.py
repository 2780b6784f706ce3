"""Labels, weights and groups in Dask collections, beside features in memory."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import torch
from support.helpers import POINTS, TWO_CLUSTER_LABELS

import xmetrics as xm


@pytest.mark.parametrize(
    "convert",
    [lambda x: da.from_array(x, 2), lambda x: dd.from_pandas(pd.Series(x), npartitions=2)],
)
def test_dask_vectors_follow_a_cpu_tensor(convert):
    points, labels, ones = (
        torch.tensor(POINTS),
        convert(TWO_CLUSTER_LABELS),
        convert(np.ones(4, int)),
    )
    scores = [
        xm.calinski_harabasz_score(points, labels),
        xm.calinski_harabasz_score(points, labels, sample_weight=ones, groups=ones)[1],
        xm.Moments().update(points, labels).score("CH"),
        xm.calinski_harabasz_score(da.from_array(POINTS, 2), torch.tensor(TWO_CLUSTER_LABELS)),
        xm.calinski_harabasz_score(points, da.from_array(TWO_CLUSTER_LABELS[None], 2), axis=1)[0],
    ]
    assert torch.stack(scores).tolist() == [32] * 5
    assert xm.cluster_report(points, labels)["size"].tolist() == [2, 2]


def test_a_dask_series_in_another_order_raises():
    frame = pd.DataFrame({"x": POINTS[:, 0], "label": TWO_CLUSTER_LABELS}, index=[7, 5, 8, 6])
    labels = dd.from_pandas(frame["label"], npartitions=2)  # which sorts by the index
    with pytest.raises(ValueError, match="different orders"):
        xm.calinski_harabasz_score(frame[["x"]], labels)
