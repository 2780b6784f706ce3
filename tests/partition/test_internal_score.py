"""Internal indices as a torchmetrics.Metric."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
import torchmetrics
import xarray
from support.helpers import DATA, make_blobs

import xmetrics as xm
from xmetrics.torchmetrics import InternalScore

X, Y = map(torch.tensor, make_blobs(60, 3, 4))
TWO_CLUSTER_LABELS = slice(30), slice(30, None)
for_each_state_type = pytest.mark.parametrize("name", ["CH", "silhouette"])


def compute_expected(name, rows=slice(None), **options):
    return pytest.approx(xm.evaluate_internal(X[rows], Y[rows], name, **options)[name].item())


@for_each_state_type
def test_forward_scores_the_batch_and_compute_scores_the_epoch(name):
    metric, weights = InternalScore(name, n_clusters=4, noise_label=3), torch.arange(60) % 3
    points = X.clone().requires_grad_()
    assert metric(points[:30], Y[:30]).item() == compute_expected(name, slice(30), noise_label=3)
    metric.update(points[30:], Y[30:], Y[30:] != 1, weights[30:])
    assert metric(X[:4], Y[:4] * 0 + 3).isnan()
    metric.update(X[:0], Y[:0])
    points.data.zero_()
    weights = torch.where(torch.arange(60) < 30, 1, weights * (Y != 1))
    assert metric.compute().item() == compute_expected(name, noise_label=3, sample_weight=weights)
    with pytest.raises(ValueError, match="features"):
        metric.update(X[:, :2], Y)
    with pytest.raises(ValueError, match="shape"):
        metric.update(X, Y[1:])
    metric.reset()
    assert metric(X, Y).item() == metric.compute().item() == compute_expected(name, noise_label=3)


def test_points_are_stored_only_when_needed():
    def measure_state_growth(names):
        metric, sizes = InternalScore(names), []
        for _ in range(2):
            metric.update(X, Y)
            sizes.append(len(pickle.dumps(metric.running)))
        return sizes[1] - sizes[0]

    assert measure_state_growth(["CH", "XBI"]) < X.numpy().nbytes / 8
    assert measure_state_growth(["CH", "DB"]) > X.numpy().nbytes


@for_each_state_type
def test_states_can_be_saved_merged_and_wrapped(name):
    first, second, loaded = (InternalScore(name) for _ in range(3))
    first.update(X[:30], Y[:30])
    second.update(X[30:], Y[30:])
    for metric in (first, loaded):
        metric.persistent(True)
    loaded.load_state_dict(first.state_dict())
    for metric in (loaded, pickle.loads(pickle.dumps(first)), first.clone().half()):
        metric.merge_state(second)
        assert metric.compute().item() == compute_expected(name)
    window = torchmetrics.wrappers.Running(InternalScore(name), window=2)
    collection = torchmetrics.MetricCollection({"a": InternalScore(name), "b": InternalScore(name)})
    window.update(X * 9, Y)
    for rows in TWO_CLUSTER_LABELS:
        window.update(X[rows], Y[rows])
        collection.update(X[rows], Y[rows])
    assert window.compute().item() == compute_expected(name)
    assert collection.compute()["b"].item() == compute_expected(name)


def test_options_apply_to_a_list_of_indices():
    metric = InternalScore(["SI", "dunn"], metric="cosine")
    assert metric(X, Y)["dunn"].item() == compute_expected("dunn", metric="cosine")
    assert (metric.higher_is_better, InternalScore("DB").higher_is_better) == (True, False)
    assert InternalScore("CH", finite_value=np.nan)(X, Y * 0).isnan()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ari", {}, "two labellings"),
        ([], {}, "name is empty"),
        ("silhouette_samples", {}, "not one number"),
        ("SI", {"metric": "precomputed"}, "Pass features"),
        ("CH", {"n_clusters": 0}, "positive integer"),
    ],
)
def test_invalid_options_raise_in_the_constructor(name, options, message):
    with pytest.raises(ValueError, match=message):
        InternalScore(name, **options)


def test_stored_lists_keep_float64_precision():
    distant_points = [[1e7 + x] for x in (0, 0.1, 0.4, 0.5)]
    assert InternalScore(["CH", "SI"])(distant_points, [0, 0, 1, 1])["CH"].item() == pytest.approx(
        32
    )


def reverse_strides(array):
    return array[::-1].copy()[::-1]


CONTAINERS = {
    "pandas": lambda x: pd.Series(x) if x.ndim == 1 else pd.DataFrame(x),
    "polars": lambda x: pl.Series(x) if x.ndim == 1 else pl.DataFrame(x),
    "arrow": lambda x: pa.array(x) if x.ndim == 1 else pa.table(list(x.T), list("abc")),
    "reversed": reverse_strides,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "dask": lambda x: da.from_array(x, 7),
    "xarray": xarray.DataArray,
    "list": np.ndarray.tolist,
}


@for_each_state_type
@pytest.mark.parametrize("container", CONTAINERS)
def test_update_accepts_any_container(name, container):
    metric, mask, weights = InternalScore(name), np.arange(60) % 7 > 0, np.arange(60) % 3
    for rows, method in zip(TWO_CLUSTER_LABELS, (metric.update, metric), strict=True):
        method(*(CONTAINERS[container](x[rows]) for x in (X.numpy(), Y.numpy(), mask, weights)))
    assert metric.compute().item() == compute_expected(name, mask=mask, sample_weight=weights)


@for_each_state_type
@pytest.mark.parametrize("names", [list("dcba"), [2**70, 5, 6, 7], [3.0, 2.0, 1.0, 0.0]])
def test_labels_of_any_type_survive_saving(name, names):
    metric, loaded = (InternalScore(name, noise_label=names[3]) for _ in range(2))
    metric.update(X[:2], [None, None], mask=[False, False])
    for rows in (Y == 0, Y != 0):
        metric.update(X[rows], [names[label] for label in Y[rows]])
    metric.persistent(True)
    loaded.load_state_dict(metric.state_dict(), strict=False)
    assert (
        metric.compute().item() == loaded.compute().item() == compute_expected(name, noise_label=3)
    )


@for_each_state_type
def test_a_batch_with_another_label_type_raises(name):
    metric = InternalScore(name)
    metric.update(X, Y)
    with pytest.raises(TypeError, match="would mix int and str"):
        metric.update(X[:2], ["a", "b"])
    assert metric.compute().item() == compute_expected(name)


@for_each_state_type
def test_host_data_follows_earlier_tensors(name):
    metric = InternalScore(name)
    metric.update(X[:30], Y[:30])
    assert metric(X[30:].numpy(), Y[30:].numpy()).item() == compute_expected(name, slice(30, None))
    assert metric.compute().item() == compute_expected(name)


def test_an_index_that_stores_points_rejects_sparse_features():
    with pytest.raises(TypeError, match=r"X\.toarray"):
        InternalScore("DB").update(scipy.sparse.csr_array(X.numpy()), Y)


@for_each_state_type
def test_reordered_columns_raise(name):
    frame = pd.DataFrame(X.numpy(), columns=list("abc"))
    metric, loaded, other = (InternalScore(name) for _ in range(3))
    metric.update(frame, Y)
    other.update(frame[list("bac")], Y)
    metric.persistent(True)
    loaded.load_state_dict(metric.state_dict(), strict=False)
    for target in (metric, loaded, metric.clone()):
        for method in (target.update, target):
            with pytest.raises(ValueError, match="Column 0 of X is 'b'"):
                method(frame[list("bac")], Y)
        with pytest.raises(ValueError, match="Column 0 of X is 'b'"):
            target.merge_state(other)
        assert target.compute().item() == compute_expected(name)


@pytest.mark.parametrize("names", [["sse"], ["sse", "DB"]])
def test_concurrent_updates_lose_no_batch(names):
    metric, switch_interval = InternalScore(names), sys.getswitchinterval()
    methods = metric.update, metric, metric, lambda *batch: (metric(*batch), metric.metric_state)
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda method: [method(X, Y) for _ in range(25)], methods))
    finally:
        sys.setswitchinterval(switch_interval)
    assert metric.compute()["sse"].item() / 100 == compute_expected("sse")


@pytest.mark.parametrize(("name", "expected"), [("CH", 32), ("DB", 0.25)])
def test_released_states_still_load(name, expected):
    saved = pickle.loads((DATA / "internal_states_format_1.pkl").read_bytes())[name]
    loaded = InternalScore(name)
    loaded.load_state_dict(saved["state_dict"], strict=False)
    for metric in (saved["metric"], loaded):
        metric.update(pd.DataFrame({"a": [9.0]}), torch.tensor([0]), mask=[False])
        assert metric.compute().item() == expected
