"""The checks that each of two gloo processes runs. `test_distributed` starts the processes.

Cases are loops, not pytest parameters, because starting the process group is expensive.
"""

import os
import warnings
from unittest import mock

import lightning
import numpy as np
import pytest
import torch
import torch.distributed as dist
from support.helpers import ARI, PRED, TRUE, make_blobs, make_labels
from support.label_training import check_metrics_in_trainer
from torchmetrics.wrappers import Running

import xmetrics as xm
from xmetrics._partition import neighbor_search
from xmetrics.torchmetrics import InternalScore, MeanScore, PooledScore

dist.init_process_group("gloo")
RANK = dist.get_rank()
LOCAL_ROWS = slice(3 * RANK, 3 * RANK + 3)
true, pred = torch.tensor(TRUE), torch.tensor(PRED)


def check_table_reduction(sizes):
    table = xm.Contingency(*sizes).update(true, pred) if RANK == 0 else xm.Contingency(*sizes)
    assert table.all_reduce().score("ari").item() == pytest.approx(ARI)
    for convert in (torch.tensor, np.array):
        for weights in (None, [1.0] * 3 if RANK else None):
            local_table = xm.Contingency(*sizes).update(
                convert(TRUE[LOCAL_ROWS]), convert(PRED[LOCAL_ROWS]), sample_weight=weights
            )
            assert float(local_table.all_reduce().score("ari")) == pytest.approx(ARI)
            assert local_table.counts.sum() == 3
    with pytest.raises(ValueError, match="no samples"):
        xm.Contingency(*sizes).all_reduce().score("ari")
    grouped = xm.Contingency(*sizes).update(true, true if RANK else pred, groups=true * 0 + RANK)
    assert grouped.all_reduce().score("ari").tolist() == pytest.approx([ARI, 1])


def check_string_label_reduction():
    local_table = xm.Contingency().update(list("aabbcc")[LOCAL_ROWS], PRED[LOCAL_ROWS] * 2**60)
    table = local_table.all_reduce()
    assert (table.classes.tolist(), table.score("ari")) == (["a", "b", "c"], pytest.approx(ARI))


def check_incompatible_tables_raise():
    with pytest.raises(TypeError, match="would mix"):
        xm.Contingency().update(["a"] if RANK else [0], [0]).all_reduce()
    with pytest.raises(ValueError, match="Ranks differ"):
        xm.Contingency(3 + RANK, 3).all_reduce()


def check_internal_index_reduction():
    points = torch.arange(6.0)[:, None] ** 2
    for n_clusters in (None, 3):
        expected = pytest.approx(xm.calinski_harabasz_score(points, pred).item())
        moments = xm.Moments(n_clusters).update(points[LOCAL_ROWS], pred[LOCAL_ROWS])
        assert moments.all_reduce().score("CH").item() == expected
        moments = xm.Moments(n_clusters).update(points, pred) if RANK else xm.Moments(n_clusters)
        assert moments.all_reduce().score("CH").item() == expected
    for name in ("CH", "silhouette"):
        metric = InternalScore(name)
        metric.update(points[LOCAL_ROWS], pred[LOCAL_ROWS])
        expected = xm.evaluate_internal(points, pred, name)[name].item()
        assert metric.compute().item() == pytest.approx(expected)
    with pytest.raises(ValueError, match="n_clusters"):
        xm.Moments(3 + RANK).all_reduce()


def check_unequal_batch_sizes():
    target, preds = map(torch.tensor, make_labels((4, 30), 4))
    rows = slice(1, 4) if RANK else slice(1)
    for metric, axis in ((PooledScore("nmi"), None), (MeanScore("nmi"), 1)):
        metric.update(preds[rows], target[rows])
        expected = xm.normalized_mutual_info_score(target, preds, axis=axis)
        assert metric.compute().item() == pytest.approx(expected.mean().item())


def check_instance_score_reduction():
    target, preds = map(torch.tensor, make_labels((4, 30), 4))
    options = {"axis": 1, "iou_threshold": [0.2, 0.4, 0.6]}
    expected = xm.instance_counts(target, preds, **options).sum_items().average_precision
    offset = 4 * torch.arange(4)[:, None]
    for rows in (slice(1, 4) if RANK else slice(1), slice(4) if RANK else None):
        metric = PooledScore(["iap", "aji"], **options)
        if rows is not None:
            metric.update(preds[rows], target[rows])
        with warnings.catch_warnings(action="ignore"):  # torchmetrics warns on the idle rank
            scores = metric.compute()
        torch.testing.assert_close(scores["iap"], expected)
        torch.testing.assert_close(
            scores["aji"], xm.aggregated_jaccard_index(target + offset, preds + offset)
        )


def gather_equal_shapes(tensor, group=None):
    tensors = [torch.empty_like(tensor) for _ in range(2)]
    dist.all_gather(tensors, tensor, group)
    return tensors


def check_metric_synchronisation(gather):
    for metric_class, sizes in (
        (PooledScore, {}),
        (PooledScore, {"n_classes": 3, "n_clusters": 3}),
        (MeanScore, {}),
    ):
        metric = metric_class("ari", dist_sync_fn=gather, **sizes)
        if RANK:
            metric.update(pred[None], true[None])
        with warnings.catch_warnings(action="ignore"):  # torchmetrics warns on the idle rank
            assert metric.compute().item() == pytest.approx(ARI)
    metric = PooledScore("ari", dist_sync_fn=gather, dist_sync_on_step=True)
    assert metric(pred[LOCAL_ROWS], list("aabbcc")[LOCAL_ROWS]).item() == pytest.approx(ARI)
    assert (metric.compute().item(), metric.running.counts.sum()) == (pytest.approx(ARI), 3)
    window = Running(PooledScore("ari", dist_sync_fn=gather), window=1)
    window.update(true, pred)
    window.update(pred[LOCAL_ROWS], true[LOCAL_ROWS])
    assert window.compute().item() == pytest.approx(ARI)


def check_held_out_queries(gather):
    X, y = map(torch.tensor, make_blobs(100, 3, 4, spread=3))
    names, options = ["knn_accuracy", "map_at_r", "neighbor_purity", "DB"], {"average": "classes"}
    expected = xm.evaluate_internal(
        X[:60], y[:60], names, queries=X[60:], query_labels=y[60:], **options
    )
    expected = pytest.approx({name: value.item() for name, value in expected.items()})
    references = slice(25, 60) if RANK else slice(25)
    for queries in (slice(70, 100) if RANK else slice(60, 70), slice(60, 60 if RANK else 100)):
        metric = InternalScore(names, dist_sync_fn=gather, **options)
        metric.update(X[references], y[references])
        metric.update(X[queries], y[queries], is_query=True)
        search = mock.Mock(wraps=neighbor_search.search_neighbors)
        with mock.patch.object(neighbor_search, "search_neighbors", search):
            assert {name: value.item() for name, value in metric.compute().items()} == expected
        shapes = {tuple(map(len, x.args[:2])) for x in search.mock_calls if x.args[1] is not None}
        assert shapes == ({(60, len(X[queries]))} if len(X[queries]) else set())
    metric = InternalScore(names, dist_sync_fn=gather, dist_sync_on_step=True, **options)
    metric.update(X[references], y[references])
    step = metric(X[60 + RANK :: 2], y[60 + RANK :: 2], is_query=True)
    assert {name: value.item() for name, value in step.items()} == expected
    metric.update(X[:1] * (np.nan if RANK else 1), y[:1], is_query=True)
    with pytest.raises(ValueError if RANK else RuntimeError, match="queries has NaN"):
        metric.compute()


check_table_reduction(sizes=())
check_table_reduction(sizes=(3, 3))
check_string_label_reduction()
check_incompatible_tables_raise()
check_internal_index_reduction()
check_unequal_batch_sizes()
check_instance_score_reduction()
check_metric_synchronisation(gather=None)
check_metric_synchronisation(gather=gather_equal_shapes)
check_held_out_queries(gather=None)
check_held_out_queries(gather=gather_equal_shapes)
check_metrics_in_trainer(
    devices=2, strategy=lightning.pytorch.strategies.DDPStrategy(process_group_backend="gloo")
)
print(f"rank {RANK} passed", flush=True)
# Lightning still holds the group, and gloo threads that outlive Python abort the process.
dist.barrier()
os._exit(0)
