"""Calls that run from a cached plan, against the same calls in NumPy."""

import gc
import weakref

import numpy as np
import pytest
import torch
from support.backends import to_numpy
from support.helpers import assert_same_scores, make_labels
from support.label_probes import simulate_graph_capture
from support.probes import record_launches

import xmetrics as xm
from xmetrics._backends import TorchBackend
from xmetrics._inputs import label_plans
from xmetrics._kernels.labels.triton import planned_counting
from xmetrics.torchmetrics import MeanScore, PooledScore

SIZES = {"n_classes": 4, "n_clusters": 4}
TRUE, PRED = make_labels((3, 20), 4)
MASK = np.random.default_rng(1).random(TRUE.shape) < 0.7
LOGITS = np.random.default_rng(2).random((3, 4, 20), np.float32)
ONE_HOT = TRUE[..., None] == np.arange(4)


@pytest.fixture
def device(select_backend):
    select_backend("numpy-portable")
    return select_backend("triton")


def convert_options(device, options):
    return {name: device(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}


def count_pairs(true, pred):
    return np.bincount((4 * to_numpy(true) + to_numpy(pred)).ravel(), minlength=16).reshape(4, 4)


@pytest.mark.parametrize(
    ("true", "pred", "options"),
    [
        (TRUE.astype(np.uint8), PRED, {"ignore_label": [1, 3]}),
        (TRUE[0], PRED, {"axis": -1, "mask": MASK[0]}),
        (TRUE, LOGITS, {"cluster_axis": 1, "axis": -1}),
        (ONE_HOT, PRED, {"class_axis": -1, "background_label": 3}),
        (TRUE, PRED, {"sample_weight": MASK * 0.5}),
        (TRUE, PRED, {"groups": MASK.astype(int), "n_groups": 2}),
        (None, PRED, {}),
    ],
)
def test_planned_updates_match_numpy(device, true, pred, options):
    sizes = (None if true is None else 4), 4
    actual, expected = xm.Contingency(*sizes), xm.Contingency(*sizes)
    for shift in range(3):
        shifted = np.roll(pred, shift, axis=-1)
        arguments = None if true is None else device(true), device(shifted)
        with record_launches(torch_operations=False) as launches:
            actual.update(*arguments, **convert_options(device, options))
        expected.update(true, shifted, **options)
    assert launches.triton[0].arguments[1] is arguments[1]  # no view was made
    assert np.array_equal(to_numpy(actual.counts), expected.counts)


@pytest.mark.parametrize("backend_name", ["triton", "cupy-triton"])
@pytest.mark.parametrize(
    ("true", "pred", "names", "options"),
    [
        (TRUE, PRED, ["vms", "ari", "mbo"], {"mask": MASK, "ignore_label": 0, **SIZES}),
        (TRUE[:2], LOGITS[:2], ["ari"], {"cluster_axis": 1, "axis": -1, "n_classes": 4}),
        (None, PRED[:1], ["perplexity"], {"axis": -1, "n_clusters": 32}),
    ],
)
def test_scores_from_one_launch_match_numpy(
    select_backend, backend_name, true, pred, names, options
):
    select_backend("numpy-portable")
    device = select_backend(backend_name)
    arguments = None if true is None else device(true), device(pred), names
    with record_launches(torch_operations=False) as launches:
        actual = xm.evaluate(*arguments, **convert_options(device, options))
    assert launches == ["_score_kernel"]
    assert_same_scores(device, actual, xm.evaluate(true, pred, names, **options))


def test_one_program_reads_all_rows_of_a_strided_item(device):
    true, pred = make_labels((2, 8, 300), 4)
    actual = xm.adjusted_rand_score(
        device(true)[..., :256], device(pred)[..., :256], axis=(1, 2), **SIZES
    )
    device.assert_close(
        actual, xm.adjusted_rand_score(true[..., :256], pred[..., :256], axis=(1, 2))
    )


def test_an_item_of_many_blocks_is_spread_over_programs(device, monkeypatch):
    monkeypatch.setattr(planned_counting, "MAX_BLOCKS_PER_ITEM", 1)
    monkeypatch.setattr(label_plans, "_plans", {})
    with record_launches(torch_operations=False) as launches:
        xm.adjusted_rand_score(*map(device, make_labels(1025, 4)), **SIZES)
    assert launches == ["_count_kernel", "_statistics_kernel"]


def test_a_plan_does_not_serve_other_options(device):
    true, pred = device(TRUE), device(PRED)
    for options in ({}, {"beta": 3.0}, {"beta": 0.5}, {"ignore_label": 1}, {"noise_label": 1}):
        actual = xm.v_measure_score(true, pred, **options, **SIZES)
        device.assert_close(actual, xm.v_measure_score(TRUE, PRED, **options))


def test_a_plan_does_not_serve_other_arrays_of_the_same_shape(device):
    true, pred = map(device, make_labels((8, 8), 4))
    table, expected = xm.Contingency(4, 4), 0
    lazily_negated = torch._neg_view(-pred)
    for other in (pred, pred, pred.T, pred.short(), pred.double(), pred[:1].expand(8, 8)):
        table.update(true, other)
        expected += count_pairs(true, other.long())
    table.update(true, lazily_negated)
    assert np.array_equal(to_numpy(table.counts), expected + count_pairs(true, pred))


def test_a_planned_update_checks_values(device):
    table = xm.Contingency(4, 4).update(device(TRUE), device(PRED))
    table.update(device(TRUE), device(PRED)).validate().update(device(TRUE), device(PRED + 1))
    with pytest.raises(ValueError, match="labels_pred is outside"):
        table.validate()


def test_a_planned_update_rejects_a_conflicting_option_and_batch_shape(device):
    true, pred = device(TRUE), device(PRED)
    table = xm.Contingency(4, 4, background_label=0).update(true, pred).update(true, pred)
    with pytest.raises(ValueError, match="background_label=1"):
        table.update(true, pred, background_label=1)
    with pytest.raises(ValueError, match="batch"):
        table.update(true, pred, axis=-1)
    assert table.counts.sum() == 2 * TRUE.size


def test_a_planned_update_waits_for_the_last_stream_and_records_a_capture(device, monkeypatch):
    true, pred, waits = device(TRUE), device(PRED), []
    monkeypatch.setattr(TorchBackend, "wait_for_stream", lambda _, stream, __: waits.append(stream))
    table = xm.Contingency(4, 4)
    for stream in ("first", "first", "second"):
        monkeypatch.setattr(TorchBackend, "get_current_stream", lambda _, stream=stream: stream)
        table.update(true, pred)
    assert waits == ["first"]
    with simulate_graph_capture():
        table.update(true, pred)
    with pytest.raises(ValueError, match="CUDA graph"):
        table.update(true, pred, sample_weight=true)


def test_the_cache_is_bounded_and_keeps_no_array(device, monkeypatch):
    monkeypatch.setattr(label_plans, "MAX_PLAN_COUNT", 2)
    monkeypatch.setattr(label_plans, "_plans", {})
    table, references = xm.Contingency(4, 4), []
    for length in range(1, 5):
        labels, mask = device(TRUE[0, :length]), device(MASK[0, :length])
        table.update(labels, labels, mask=mask)
        references += weakref.ref(labels), weakref.ref(mask)
    xm.rand_score(labels, labels, mask=mask, **SIZES)
    del labels, mask
    gc.collect()
    assert 0 < len(label_plans._plans) <= 2
    assert all(reference() is None for reference in references)


@pytest.mark.parametrize("first_weights", [None, MASK * 2.0])
def test_forward_scores_the_batch_and_adds_it(device, first_weights):
    metric = PooledScore(["ari", "purity"], **SIZES)
    weights = None if first_weights is None else device(first_weights)
    metric.update(device(TRUE), device(TRUE), sample_weight=weights)
    batch_scores = metric(device(PRED), device(TRUE))
    assert_same_scores(device, batch_scores, xm.evaluate(TRUE, PRED, ["ari", "purity"]))
    expected = xm.Contingency(4, 4).update(TRUE, TRUE, sample_weight=first_weights)
    assert np.array_equal(to_numpy(metric.running.counts), expected.update(TRUE, PRED).counts)
    assert metric(device(PRED + 1), device(TRUE))["ari"].isnan()
    with pytest.raises(ValueError, match="labels_pred is outside"):
        metric.running.validate()


def test_a_mean_skips_an_empty_item_but_not_an_invalid_one(device, monkeypatch):
    monkeypatch.setattr(planned_counting, "ITEM_BLOCK", 2)
    monkeypatch.setattr(label_plans, "_plans", {})
    metric, true = MeanScore(["ari", "purity"], ignore_label=9, **SIZES), TRUE.copy()
    true[1] = 9
    expected = xm.evaluate(TRUE[::2], PRED[::2], ["ari", "purity"], axis=-1)
    means = {name: values.mean() for name, values in expected.items()}
    assert_same_scores(device, metric(device(PRED), device(true)), means)
    true[1, 0] = 5
    assert metric(device(PRED), device(true))["purity"].isnan()
