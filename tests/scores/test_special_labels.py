"""Background, noise, instance and usage scores, against references from the definitions."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from support.backends import to_numpy
from support.helpers import LABEL_SCORES, assert_same_scores, make_labels
from support.registry import SCORES, SINGLETON_NOISE_SCORES

import xmetrics as xm

IOU_SCORES = [
    "mean_best_overlap",
    "mean_iou",
    *[name for name in SCORES if SCORES[name].from_counts],
]
parametrize_storage = pytest.mark.parametrize("spacing", [1, 10**6], ids=["dense", "sparse"])


def compute_overlap_scores(true, pred, background, noise):
    objects = np.array([true == i for i in np.unique(true) if i != background], int)
    detections = np.array([pred == j for j in np.unique(pred) if j != noise], int)
    intersections = objects @ detections.T
    iou = intersections / (objects.sum(1)[:, None] + detections.sum(1) - intersections)
    matches = iou[iou > 0.5]
    instance_count = len(objects) + len(detections)
    return {
        "mean_best_overlap": iou.max(1).mean(),
        "mean_iou": iou[linear_sum_assignment(intersections + iou / 100, maximize=True)].sum()
        / len(iou),
        "panoptic_quality": matches.sum() / (instance_count / 2),
        "instance_f1_score": 2 * len(matches) / instance_count,
        "clustering_accuracy": intersections[
            linear_sum_assignment(intersections, maximize=True)
        ].sum()
        / objects.sum(),
        "purity_score": intersections.max(0).sum() / objects.sum(),
        "inverse_purity_score": intersections.max(1).sum() / objects.sum(),
    }


def make_images():
    true, pred = make_labels((3, 300), 6, 8)
    return true, np.where(np.arange(300) % 2, true, pred)


@parametrize_storage
@pytest.mark.parametrize("noise", [-1, 0, 2])
@pytest.mark.also_on("triton")
def test_overlaps_keep_background_and_noise_in_their_unions(backend, spacing, noise):
    true, pred = make_images()
    items = [compute_overlap_scores(t, p, 0, noise) for t, p in zip(true, pred, strict=True)]
    expected = {name: [item[name] for item in items] for name in items[0]}
    options = {"axis": 1, "background_label": 0, "noise_label": noise}
    assert_same_scores(
        backend,
        xm.evaluate(backend(true * spacing), backend(pred), list(expected), **options),
        expected,
    )
    assert 0 < expected["panoptic_quality"][0] < 1


@parametrize_storage
@pytest.mark.also_on("triton")
def test_other_scores_drop_the_background(backend, spacing):
    true, pred = make_images()
    names = [name for name in LABEL_SCORES if name not in IOU_SCORES]
    actual = xm.evaluate(
        backend(true * spacing), backend(pred), names, axis=1, background_label=spacing
    )
    assert_same_scores(backend, actual, xm.evaluate(true, pred, names, axis=1, ignore_label=1))


@parametrize_storage
def test_noise_is_singletons_or_dropped(backend, spacing):
    true, pred = make_images()
    pred = np.where(np.arange(3)[:, None] == 2, -1, pred - 1)  # the last image is all noise
    data, names = (
        (backend(true * spacing), backend(pred)),
        [*SINGLETON_NOISE_SCORES, "pair_confusion_matrix"],
    )
    singletons = np.where(pred < 0, 100 + np.arange(300), pred)
    expected = xm.evaluate(true, singletons, names, axis=1)
    for name in SINGLETON_NOISE_SCORES:
        expected[name][2] = SCORES[name].no_cluster_fallback
    assert_same_scores(backend, xm.evaluate(*data, names, axis=1, noise_label=-1), expected)
    expected = xm.evaluate(true, pred, LABEL_SCORES, axis=1, mask=pred >= 0)
    expected["coverage"] = (pred >= 0).mean(1)
    actual = xm.evaluate(*data, LABEL_SCORES, axis=1, noise_label=-1, noise="drop")
    assert_same_scores(
        backend,
        *({name: to_numpy(x)[:2] for name, x in scores.items()} for scores in (actual, expected)),
    )
    assert (to_numpy(actual["coverage"])[2], np.isnan(to_numpy(actual["rand_score"])[2])) == (
        0,
        True,
    )


@pytest.mark.parametrize("sizes", [(), (2, 2)])
@pytest.mark.also_on("triton", "jax-device")
def test_noise_and_background_give_their_known_values(backend, sizes):
    true, pred = backend([0, 0, 0, 1, 1, 1]), backend([0, 0, -1, 1, -1, -1])
    table = xm.Contingency(*sizes).update(true, pred, noise_label=-1)
    assert_same_scores(
        backend,
        table.scores(["ari", "acc", "coverage"]),
        {"ari": 6 / 31, "acc": 0.5, "coverage": 0.5},
    )
    assert_same_scores(backend, table.scores(["ari", "acc"], noise="drop"), {"ari": 1, "acc": 1})
    assert table.matching().mapping == {0: 0, 1: 1}
    backend.assert_close(table.matching().accuracy(), 0.5)
    assert xm.Contingency().load_state_dict(table.state_dict()).score("acc") == 0.5
    true, pred = backend([0] * 99 + [1]), backend([0] * 100)
    backend.assert_close(xm.mean_best_overlap(true, pred, background_label=0), 0.01)
    backend.assert_close(xm.mean_best_overlap(true, pred, ignore_label=0), 1)


def test_special_labels_may_be_strings():
    true, pred = ["bg", "a", "a", "b"], ["x", "x", "x", "none"]
    table = xm.Contingency(background_label="bg", noise_label="none").update(true, pred)
    assert table.scores(["mbo", "coverage"]) == pytest.approx({"mbo": 1 / 3, "coverage": 2 / 3})
    assert table.matching().iou() == pytest.approx({"a": 2 / 3, "b": 0})
    with pytest.raises(TypeError, match="background_label is -1, but the labels are of type str"):
        xm.rand_score(true, pred, background_label=-1)
    with pytest.raises(ValueError, match="the table has 'bg'"):
        table.update(true, pred, background_label="a")
    with pytest.raises(ValueError, match="differ in noise_label"):
        table + xm.Contingency(noise_label="x").update(true, pred)
    with pytest.raises(ValueError, match="Pass noise_label too"):
        xm.rand_score(true, pred, noise="drop")
    with pytest.raises(ValueError, match="must be integers"):
        xm.v_measure_score(true, pred, noise_label="none", sample_weight=[0.5] * 4)


@pytest.mark.also_on("triton", "jax-device")
def test_instance_counts_add_up_over_images(backend):
    true = backend([[0, 1, 1, 1, 2], [0, 0, 0, 0, 0], [0, 0, 0, 0, 0]])
    pred = backend([[0, 4, 4, 0, 0], [0, 0, 7, 7, 0], [0, 0, 0, 0, 0]])
    options = {"background_label": 0, "noise_label": 0}
    counts = xm.instance_counts(true, pred, axis=1, **options)
    for actual, expected in zip(
        counts, ([1, 0, 0], [0, 1, 0], [1, 0, 0], [2 / 3, 0, 0]), strict=True
    ):
        backend.assert_close(actual, expected)
    backend.assert_close(xm.panoptic_quality(true, pred, axis=1, **options), [4 / 9, 0, np.nan])
    backend.assert_close(
        xm.instance_f1_score(true, pred, axis=1, iou_threshold=0.7, **options), [0, 0, np.nan]
    )
    total = sum(xm.instance_counts(true[i, :], pred[i, :], **options) for i in range(3))
    backend.assert_close([to_numpy(x) for x in total], [1, 1, 1, 2 / 3])


def test_thousands_of_objects_are_matched():
    true = np.arange(300_000) // 100
    counts = xm.instance_counts(true, np.roll(true, 10), background_label=0, noise_label=0)
    assert counts == pytest.approx((2999, 0, 0, 2999 * 90 / 110))


@pytest.mark.parametrize("n_clusters", [None, 65_536])
def test_usage_scores_follow_their_definitions(backend, n_clusters):
    codes = np.random.default_rng(0).zipf(1.5, 1000) % 65_536
    fractions = np.unique(codes, return_counts=True)[1] / 1000
    entropy = -(fractions * np.log(fractions)).sum()
    expected = {
        "cluster_entropy": entropy,
        "perplexity": np.exp(entropy),
        "used_clusters": len(fractions),
        "largest_cluster_share": fractions.max(),
    }
    table = (
        xm.Contingency(n_clusters=n_clusters)
        .update(None, backend(codes[:600]))
        .update(None, backend(codes[600:]))
    )
    assert_same_scores(backend, table.scores(list(expected)), expected)
    noisy = backend(np.append(codes, [-1] * 50).reshape(-1, 2))
    assert_same_scores(
        backend,
        xm.evaluate(None, noisy, list(expected), noise_label=-1, n_clusters=n_clusters),
        expected,
    )
    backend.assert_close(xm.cluster_perplexity(backend(np.eye(5)), cluster_axis=1), 5)
    assert xm.Contingency().load_state_dict(table.state_dict()).score("used_clusters") == len(
        fractions
    )
    with pytest.raises(ValueError, match="'ari' needs labels_true"):
        table.score("ari")
    with pytest.raises(TypeError, match="would mix absent and int"):
        table.update(backend([0]), backend([0]))
