"""The torchmetrics adapter, alone, in collections and in Lightning."""

import io
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from support.helpers import LABEL_SCORES
from support.label_training import (
    EXPECTED,
    PREDS,
    TARGET,
    assert_collection_scores,
    check_metrics_in_trainer,
    make_collection,
)
from support.registry import SCORES

import xmetrics as xm
from xmetrics.torchmetrics import MeanScore, PooledScore


@pytest.mark.parametrize("name", LABEL_SCORES)
def test_pooled_and_mean_scores_equal_the_function(name):
    def compute_score(true, pred, **options):
        return xm.evaluate(true, pred, name, **options)[name]

    pooled, mean = PooledScore(name), MeanScore(name)
    for rows in (slice(3), slice(3, 8)):
        assert pooled(PREDS[rows], TARGET[rows]) == compute_score(TARGET[rows], PREDS[rows])
        mean.update(PREDS[rows], TARGET[rows])
    # Instance scores take each update as an image, whose ids differ from those of the others.
    offset = 10 * (torch.arange(8)[:, None] >= 3) * bool(SCORES[name].from_counts)
    assert pooled.compute().item() == pytest.approx(
        compute_score(TARGET + offset, PREDS + offset).item()
    )
    assert mean.compute().item() == pytest.approx(
        compute_score(TARGET, PREDS, axis=1).mean().item()
    )


@pytest.mark.parametrize("method", ["state_dict", "clone", "pickle"])
def test_members_with_different_options_keep_separate_states_when_copied(method):
    metrics, file = make_collection(), io.BytesIO()
    metrics.update(PREDS[:2], TARGET[:2])
    assert not metrics.state_dict()
    metrics.persistent(True)
    if method == "state_dict":
        torch.save(metrics.state_dict(), file)
        copied = make_collection()
        copied.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    else:
        copied = metrics.clone() if method == "clone" else pickle.loads(pickle.dumps(metrics))
    cast = metrics.half()
    copied.update(PREDS[2:], TARGET[2:])
    cast.update(PREDS[2:], TARGET[2:])
    assert_collection_scores(copied.compute())
    assert_collection_scores(cast.compute())


@pytest.mark.parametrize("metric_class", [PooledScore, MeanScore])
def test_a_batch_of_only_ignored_samples_scores_nan(metric_class):
    assert metric_class("ari", ignore_label=0)(PREDS[5:6], TARGET[5:6]).isnan()


def test_the_mean_does_not_skip_items_with_invalid_samples(select_backend):
    select_backend("torch-device")
    invalid_target = TARGET.clone()
    invalid_target[0] = 9
    assert MeanScore("ari", n_classes=5, n_clusters=7)(PREDS, invalid_target).isnan()
    weights = torch.ones(8, 50)
    weights[0] = 0.5
    actual = MeanScore(["ari", "nmi"], n_classes=5, n_clusters=7)(PREDS, TARGET, None, weights)
    assert [value.isnan() for value in actual.values()] == [True, False]


def test_merged_means_equal_the_mean_of_all_items():
    first, second = MeanScore("ari"), MeanScore("ari")
    first.update(PREDS[:3], TARGET[:3])
    second.update(PREDS[3:].ravel(), TARGET[3:].ravel(), groups=torch.arange(250) // 50)
    first.merge_state(second)
    assert first.compute().item() == pytest.approx(EXPECTED["mean"].item())


@pytest.mark.parametrize(
    ("metric_class", "names", "expected"),
    [(MeanScore, "ari", True), (PooledScore, "vi", False), (PooledScore, ["ari", "vi"], None)],
)
def test_higher_is_better_is_the_direction_of_the_scores(metric_class, names, expected):
    assert metric_class(names).higher_is_better is expected


def test_an_option_of_another_score_raises():
    with pytest.raises(TypeError, match="'beta' is not an option"):
        PooledScore("ari", beta=2)


def test_a_mean_without_an_item_axis_raises():
    metric = MeanScore("ari")
    metric.update(PREDS[:3], TARGET[:3])
    with pytest.raises(ValueError, match="no axis of items"):
        metric.update(PREDS[0], TARGET[0])


def test_several_scores_accept_masks_and_logits():
    rng, names = torch.Generator().manual_seed(0), ["ari", "mbo", "pq"]
    options = {"class_axis": 1, "cluster_axis": 1}
    masks = [torch.rand(2, k, 6, 5, generator=rng) < 0.3 for k in (3, 4)]
    logits = torch.randn(2, 2, 5, 6, 5, generator=rng)
    mean, pooled = MeanScore(names, **options), PooledScore(names, **options)
    batch_scores = []
    for true, pred in zip(masks, logits, strict=True):
        batch_scores.append(xm.evaluate(true, pred, names, axis=(1, 2), **options))
        torch.testing.assert_close(
            mean(pred, true), {k: x.mean() for k, x in batch_scores[-1].items()}
        )
    expected = {name: torch.cat([scores[name] for scores in batch_scores]).mean() for name in names}
    torch.testing.assert_close(mean.compute(), expected)
    ragged = MeanScore(names, **options)(logits.flatten(0, 1), [*masks[0], *masks[1]])
    torch.testing.assert_close(ragged, expected)
    for i in range(2):
        pooled(logits[0, i : i + 1], masks[0][i : i + 1])
    torch.testing.assert_close(pooled.compute(), xm.evaluate(masks[0], logits[0], names, **options))
    with pytest.raises(ValueError, match="n_classes is 3"):
        pooled.update(logits[1], masks[1])
    with pytest.raises(ValueError, match="n_classes=4"):
        pooled(logits[1], masks[1])


def test_the_mean_accepts_ragged_items_string_labels_and_no_target():
    preds, target = ([x[i, : 10 * (i + 1)] for i in range(3)] for x in (PREDS, TARGET))
    expected = np.mean([xm.adjusted_rand_score(t, p) for t, p in zip(target, preds, strict=True)])
    assert MeanScore("ari")(preds, target).item() == pytest.approx(expected)
    names = [[f"c{i}" for i in item.tolist()] for item in target]
    assert MeanScore("ari")([x.tolist() for x in preds], names).item() == pytest.approx(expected)
    assert MeanScore("ari")(list(PREDS), list(TARGET)) == pytest.approx(EXPECTED["mean"])
    assert MeanScore("perplexity")(PREDS) == xm.cluster_perplexity(PREDS, axis=1).mean()
    with pytest.raises(ValueError, match="preds lists 3 items, but target has 2"):
        MeanScore("ari")(preds, target[:2])
    with pytest.raises(ValueError, match="every item of one against"):
        MeanScore("ari", axis=-1)(PREDS, TARGET[:, None])


@pytest.mark.parametrize("method", ["update", "forward"])
def test_declared_counts_are_added_in_place_without_reading(method):
    metric = PooledScore("ari", n_classes=5, n_clusters=7).to("meta")
    getattr(metric, method)(PREDS.to("meta"), TARGET.to("meta"))
    counts = metric.counts
    getattr(metric, method)(PREDS.to("meta"), TARGET.to("meta"))
    assert metric.counts is counts
    assert metric.compute().is_meta


def test_forward_allocates_for_its_batch_and_not_for_the_table():
    metric = PooledScore("ari", n_classes=500, n_clusters=8000)
    metric(PREDS, TARGET)
    tracemalloc.start()
    value = metric(PREDS[:2], TARGET[:2])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert value.item() == pytest.approx(xm.adjusted_rand_score(TARGET[:2], PREDS[:2]).item())
    assert metric.counts.sum() == 500
    assert peak_bytes < metric.counts.nbytes / 20


@pytest.mark.parametrize("is_declared", [True, False])
def test_compiled_steps_do_not_recompile_between_updates(is_declared):
    torch._dynamo.reset()
    options = {"cluster_axis": -1, "n_classes": 5 if is_declared else None}
    metrics = [
        metric_class("ari", **options) for metric_class in (PooledScore, PooledScore, MeanScore)
    ]

    @torch.compile(fullgraph=is_declared, backend="aot_eager")
    def run_step(logits, target):
        metrics[0].update(logits, target)
        return metrics[1](logits, target), metrics[2](logits, target)

    for epoch in range(2):
        for i, (preds, target) in enumerate(zip(PREDS.split(2), TARGET.split(2), strict=True)):
            # The first step allocates the counts, so there are two graphs in all.
            with torch._dynamo.config.patch(
                error_on_recompile=is_declared and (epoch > 0 or i > 1)
            ):
                value, _ = run_step(torch.eye(7)[preds], target)
            assert value.item() == pytest.approx(xm.adjusted_rand_score(target, preds).item())
        expected = [*[xm.adjusted_rand_score(TARGET, PREDS)] * 2, EXPECTED["mean"]]
        torch.testing.assert_close([metric.compute() for metric in metrics], expected)
        for metric in metrics:
            metric.reset()


@pytest.mark.filterwarnings("ignore:::lightning")
def test_lightning_logs_every_metric():
    check_metrics_in_trainer()
