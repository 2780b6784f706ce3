"""The adapters with lists of IoU thresholds, the aggregated Jaccard index and matched F1."""

import json
import pickle

import numpy as np
import pytest
import torch
from support.helpers import make_labels

import xmetrics as xm
from xmetrics.torchmetrics import MeanScore, PooledScore

TARGET, PREDS = map(torch.tensor, make_labels((4, 30), 4))
NAMES = ["iap", "aji", "pq", "ari"]
OPTIONS = {"iou_threshold": [0.2, 0.5, 0.6], "strict_threshold": False}


def compute_expected(metric_class, rows=slice(None), **options):
    true, pred = TARGET[rows], PREDS[rows]
    if metric_class is MeanScore:
        scores = xm.evaluate(true, pred, NAMES, axis=1, **options)
        return {name: values.mean(0) for name, values in scores.items()}
    offset = 4 * torch.arange(len(true))[:, None]  # the ids of each image are its own
    scores = xm.evaluate(true + offset, pred + offset, NAMES, **options)
    return scores | {"ari": xm.adjusted_rand_score(true, pred)}


def make_metric(metric_class, names=NAMES, **options):
    metric = metric_class(names, **options)
    metric.persistent(True)
    return metric


def update_images(metric, rows):
    for index in rows:
        metric.update(PREDS[index : index + 1], TARGET[index : index + 1])
    return metric


@pytest.mark.parametrize("metric_class", [PooledScore, MeanScore])
@pytest.mark.parametrize("backend_name", ["torch", "torch-device"])
def test_each_threshold_has_the_score_of_the_data_set(select_backend, backend_name, metric_class):
    select_backend(backend_name)
    metric = metric_class(NAMES[:3], axis=1, **OPTIONS)
    for rows in (slice(3), slice(3, 4), slice(None)):
        actual = metric.compute() if rows == slice(None) else metric(PREDS[rows], TARGET[rows])
        expected = compute_expected(metric_class, rows, **OPTIONS)
        torch.testing.assert_close(actual, {name: expected[name] for name in NAMES[:3]})


@pytest.mark.parametrize("metric_class", [PooledScore, MeanScore])
@pytest.mark.parametrize("method", ["state_dict", "pickle"])
def test_saved_states_resume(metric_class, method):
    metric = update_images(make_metric(metric_class, **OPTIONS), range(2))
    if method == "pickle":
        restored = pickle.loads(pickle.dumps(metric))
    else:
        thresholds = np.array(OPTIONS["iou_threshold"])
        restored = make_metric(metric_class, **OPTIONS | {"iou_threshold": thresholds})
        restored.load_state_dict(metric.state_dict())
    actual = update_images(restored, range(2, 4)).compute()
    torch.testing.assert_close(actual, compute_expected(metric_class, **OPTIONS))


@pytest.mark.parametrize("metric_class", [PooledScore, MeanScore])
@pytest.mark.filterwarnings("ignore:The ``compute`` method")
def test_a_metric_without_updates_is_nan_at_each_threshold(metric_class):
    scores = metric_class(["pq", "aji"], **OPTIONS).compute()
    assert {name: x.isnan().tolist() for name, x in scores.items()} == {
        "pq": [True] * 3,
        "aji": True,
    }


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pq", {"iou_threshold": [0.5]}, r"iou_threshold=\[0.5\]"),
        ("pq", {"strict_threshold": False}, "strict_threshold=False"),
        ("aji", {}, "aggregated Jaccard index"),
    ],
)
def test_a_state_that_lacks_the_counts_raises(name, options, message):
    state = update_images(make_metric(PooledScore, "pq"), [0]).state_dict()
    with pytest.raises(ValueError, match=message):
        PooledScore(name, **options).load_state_dict(state)


def test_a_state_with_more_sums_loads():
    metric = PooledScore("pq")
    metric.load_state_dict(update_images(make_metric(PooledScore), range(2)).state_dict())
    actual = update_images(metric, range(2, 4)).compute()
    torch.testing.assert_close(actual, compute_expected(PooledScore)["pq"])


def test_default_options_add_nothing_to_the_header():
    header = json.loads(bytes(PooledScore("pq").header.tolist()))
    assert header["scores"] == "name=['panoptic_quality']"
    assert header["layout"] == {"table": None, "has_table": False, "iou_threshold": 0.5}


@pytest.mark.parametrize("metric_class", [PooledScore, MeanScore])
def test_thresholds_from_one_half_compile_as_one_graph(metric_class):
    torch._dynamo.reset()
    options = {"iou_threshold": [0.5, 0.6], "strict_threshold": False}
    metric = metric_class(["iap", "aji"], axis=1, n_classes=4, n_clusters=4, **options)
    run_step = torch.compile(lambda *batch: metric(*batch), fullgraph=True, backend="eager")
    expected = compute_expected(metric_class, **options)
    torch.testing.assert_close(run_step(PREDS, TARGET), {x: expected[x] for x in ("iap", "aji")})


def test_pooled_matched_f1_has_a_value_for_each_class():
    metric = update_images(PooledScore("matched_f1", average=None), range(4))
    torch.testing.assert_close(metric.compute(), xm.matched_f1_score(TARGET, PREDS, average=None))


@pytest.mark.parametrize(
    ("make_invalid_metric", "message"),
    [
        (lambda: MeanScore("matched_f1", average=None), "items differ in their classes"),
        (lambda: PooledScore("pq", iou_threshold=[0.5, 1]), "must be below 1"),
    ],
)
def test_invalid_options_raise_in_the_constructor(make_invalid_metric, message):
    with pytest.raises(ValueError, match=message):
        make_invalid_metric()
