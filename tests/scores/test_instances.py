"""Void samples, predicted background and overlapping masks in the instance scores."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch
from support.backends import to_numpy
from support.probes import TO_HOST, record_launches
from torchmetrics.functional.detection import panoptic_quality

import xmetrics as xm
from xmetrics.torchmetrics import MeanScore, PooledScore

TRUE = np.array([1, 1, 1, 1, 0, 0, 0, 255, 255, 255])
PRED = np.array([1, 1, 1, 1, 0, 0, 2, 2, 2, 2])
SPECIAL_LABELS = {"background_label": 0, "noise_label": 0}
VOID_OPTIONS = {"ignore_label": 255, **SPECIAL_LABELS}
NESTED_MASKS = np.array([[1, 1, 1, 1, 1, 1, 0, 0], [0, 0, 1, 1, 0, 0, 0, 0], [0] * 8])
SIZES = {"n_classes": 6, "n_clusters": 9}


def generate_images():
    """Return 6 images of label runs, with matched, unmatched and mostly void detections."""
    rng = np.random.default_rng(0)
    true = np.repeat([rng.permutation([0, 1, 2, 3, 4, 5, 255, 255]) for _ in range(6)], 6, axis=1)
    pred = np.sort(rng.integers(0, 9, true.shape))
    return true, pred


def count_instances(true, pred, weights=1):
    """Return tp, fp, fn and the IoU sum of one image, computed from the definition."""
    weights, is_void = np.broadcast_to(weights, true.shape), true == 255
    objects = [true == i for i in set(true) - {0, 255}]
    ious, false_positive_count = [], 0
    for detection in (pred == j for j in set(pred) - {0}):
        non_void = detection & ~is_void
        iou = max(weights[non_void & x].sum() / weights[non_void | x].sum() for x in objects)
        if iou > 0.5:
            ious.append(iou)
        elif 2 * weights[detection & is_void].sum() <= weights[detection].sum():
            false_positive_count += 1
    return len(ious), false_positive_count, len(objects) - len(ious), sum(ious)


@pytest.mark.parametrize(
    "layout", ["dense", "declared", "sparse", "groups", "weights", "floats", "masks", "logits"]
)
@pytest.mark.also_on("triton")
def test_void_rule_follows_its_definition(backend, layout):
    true, pred = generate_images()
    weights = np.arange(48) % 4 / 2 + 0.5 if layout == "weights" else 1
    expected = np.array([count_instances(t, p, weights) for t, p in zip(true, pred, strict=True)])
    without_rule = xm.instance_counts(true, pred, axis=1, mask=true != 255, **SPECIAL_LABELS)
    assert without_rule.fp.sum() > expected[:, 1].sum()
    options = {"axis": 1, **VOID_OPTIONS}
    match layout:
        case "declared":
            options |= SIZES
        case "sparse":
            pred = pred * 10**7
        case "groups":
            options |= {"axis": None, "groups": backend(np.indices(true.shape)[0])}
        case "weights":
            options["sample_weight"] = backend(weights)
        case "floats":
            true, options["ignore_label"] = np.where(true == 255, np.nan, true), np.nan
        case "masks":
            true = np.minimum(true, 6)[..., None] == np.arange(7)
            options |= {"class_axis": -1, "ignore_label": 6}
        case "logits":
            pred, options["cluster_axis"] = np.eye(9)[pred], -1
    counts = xm.instance_counts(backend(true), backend(pred), **options)
    backend.assert_close([to_numpy(field) for field in counts], expected.T)


@pytest.mark.parametrize("image_index", range(6))
def test_void_rule_agrees_with_torchmetrics(image_index):
    true, pred = (images[image_index] for images in generate_images())
    # Category 1 is the "thing" class, 2 is the background, and the undeclared 9 is void.
    target = np.stack([np.select([true == 255, true == 0], [9, 2], 1), true], -1)
    preds = np.stack([np.where(pred == 0, 2, 1), pred], -1)
    expected = panoptic_quality(
        torch.tensor(preds[None]), torch.tensor(target[None]), {1}, {2}, return_per_class=True
    )[0, 0]
    assert xm.panoptic_quality(true, pred, **VOID_OPTIONS) == pytest.approx(
        expected.item(), abs=1e-6
    )


@pytest.mark.parametrize(
    "compute_pq",
    [
        lambda: xm.panoptic_quality(TRUE, PRED, **VOID_OPTIONS),
        lambda: xm.panoptic_quality(
            TRUE.astype(np.uint8), PRED, **VOID_OPTIONS | {"ignore_label": [255, 300]}
        ),
        lambda: xm.evaluate(TRUE, PRED, ["pq", "coverage"], noise="drop", **VOID_OPTIONS)["pq"],
        lambda: xm.compare([PRED], ["pq"], labels_true=TRUE, **VOID_OPTIONS)["pq"][0],
        lambda: xm.panoptic_quality(da.from_array(TRUE, 4), da.from_array(PRED, 4), **VOID_OPTIONS),
        lambda: PooledScore("pq", **VOID_OPTIONS)(PRED, TRUE),
        lambda: MeanScore("pq", **VOID_OPTIONS)(PRED[None], TRUE[None]),
    ],
    ids=["function", "uint8", "evaluate", "compare", "dask", "PooledScore", "MeanScore"],
)
def test_every_interface_applies_the_void_rule(compute_pq):
    assert compute_pq() == 1


@pytest.mark.parametrize(
    ("true", "pred", "expected"),
    [
        ([1, 1, 0, 255], [1, 1, 2, 2], (1, 1, 0, 1)),
        ([1, 1, 255, 255, 255], [1, 1, 1, 1, 1], (1, 0, 0, 1)),
        ([1, 1, 255, 255], [1, 1, 77, -5], (1, 0, 0, 1)),
        ([255, 255], [1, 2], (0, 0, 0, 0)),
    ],
    ids=["exactly half", "matched", "out of range", "all void"],
)
@pytest.mark.parametrize("sizes", [{}, SIZES])
def test_void_rule_holds_in_boundary_cases(backend, true, pred, expected, sizes):
    counts = xm.instance_counts(backend(true), backend(pred), **VOID_OPTIONS, **sizes)
    backend.assert_close([to_numpy(field) for field in counts], expected)


def test_void_rule_matches_string_and_missing_labels():
    true = pd.Series(["a", "a", "bg", "bg", None, None, None, None] * 2)
    pred = pd.Series(["x", "x", "y", "z", "z", "z", "b", None] * 2)
    groups = ["second"] * 8 + ["first"] * 5 + [None] * 3
    options = {"ignore_label": np.nan, "background_label": "bg", "groups": groups}
    assert xm.instance_counts(true, pred, **options).fp.tolist() == [2, 1]


@pytest.mark.parametrize(("sizes", "expected"), [({}, 1), (SIZES, 0)])
def test_void_rule_adds_no_synchronisation(select_backend, sizes, expected):
    true, pred = map(select_backend("torch-device"), generate_images())
    with record_launches() as launches:
        xm.panoptic_quality(true, pred, axis=1, **VOID_OPTIONS, **sizes)
    assert launches.count(TO_HOST) == expected


def test_void_rule_and_masks_compile_as_one_graph():
    def compute_score(masks, pred):
        options = {"class_axis": 0, "n_clusters": 3, "ignore_label": 3, "noise_label": 0}
        return xm.instance_f1_score(masks, pred, **options)

    masks = torch.tensor(np.pad(NESTED_MASKS, ((0, 1), (0, 2))))
    masks[3, 8:] = 1
    compiled = torch.compile(compute_score, fullgraph=True, backend="aot_eager")
    assert compiled(masks, torch.tensor([1] * 6 + [0, 2, 2, 2])).item() == pytest.approx(2 / 3)


@pytest.mark.parametrize("name", ["pq", "instance_f1", "instance_counts"])
def test_predicted_background_needs_noise_label(backend, name):
    labels = backend([0, 1, 2])
    with pytest.raises(ValueError, match="pass noise_label=0"):
        xm.evaluate(labels, labels, [name], background_label=0)


@pytest.mark.parametrize(
    "compute_pq",
    [
        lambda: xm.Contingency(background_label=0).update([0, 1], [0, 1]).score("pq"),
        lambda: xm.panoptic_quality(["bg", "a"], ["bg", "a"], background_label="bg"),
        lambda: xm.panoptic_quality([[0, 1]], [-1, 0], class_axis=0),
        lambda: xm.panoptic_quality(
            [0, 1], np.eye(2, dtype=bool), cluster_axis=1, background_label=0
        ),
        lambda: PooledScore("pq", background_label=0).update([0, 1], [0, 1]),
    ],
    ids=["Contingency", "names", "true masks", "predicted masks", "PooledScore"],
)
def test_predicted_background_raises_in_every_interface(compute_pq):
    with pytest.raises(ValueError, match="pass noise_label="):
        compute_pq()


@pytest.mark.parametrize(
    ("pred", "options", "expected"),
    [
        ([0, 1, 2], {"noise_label": 0}, 1),
        ([0, 1, 2], {"noise_label": -1}, 0.8),
        ([-1, 1, 2], {}, 0.8),
        (["0", "1", "2"], {}, 0.8),
    ],
)
def test_unambiguous_background_is_scored(pred, options, expected):
    assert xm.panoptic_quality([0, 1, 2], pred, background_label=0, **options) == expected


@pytest.mark.parametrize("metric_class", [MeanScore, PooledScore])
def test_predicted_background_is_nan_where_raising_would_synchronise(select_backend, metric_class):
    backend = select_backend("torch-device")
    true, pred = backend([[0, 1, 2]] * 2), backend([[0, 1, 2], [3, 1, 2]])
    options = {"axis": 1, "background_label": 0, **SIZES}
    backend.assert_close(xm.panoptic_quality(true, pred, **options), [np.nan, 0.8])
    scores = metric_class(["pq", "ari"], **options)(pred, true)
    assert scores["pq"].isnan()
    assert scores["ari"].mean() == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 2 / 3),
        ({"groups": [0] * 8}, [2 / 3]),
        ({"mask": np.arange(8) // 2 != 1}, 1),
        ({"sample_weight": [1, 1, 0, 0, 1, 1, 1, 1]}, 1),
        ({"background_label": 1}, 1),
        ({"ignore_label": 1}, 1),
        ({"ignore_label": 0}, np.nan),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_a_mask_inside_another_is_a_false_negative(backend, dtype, options, expected):
    options = {k: backend(x) if np.ndim(x) else x for k, x in options.items()}
    masks, pred = backend(NESTED_MASKS, dtype), backend(NESTED_MASKS[0])
    backend.assert_close(
        xm.instance_f1_score(masks, pred, class_axis=0, noise_label=0, **options), expected
    )


def test_masks_are_counted_for_each_item():
    masks = torch.tensor(
        np.stack([NESTED_MASKS, NESTED_MASKS[[0, 0, 0]], NESTED_MASKS[[0, 2, 2]]])
    ).bfloat16()
    counts = xm.instance_counts(masks, NESTED_MASKS[0], class_axis=1, axis=-1, noise_label=0)
    assert counts.fn.tolist() == [1, 3, 0]


def test_counts_of_unequal_batches_do_not_broadcast(backend):
    batches = [xm.instance_counts(*[backend(np.ones((n, 3), int))] * 2, axis=-1) for n in (4, 1)]
    with pytest.raises(ValueError, match=r"shapes \(1,\) and \(4,\).*sum_items"):
        sum(batches)
    total = sum(counts.sum_items() for counts in batches)
    backend.assert_close([to_numpy(field) for field in total], [5, 0, 0, 5])
    backend.assert_close((xm.InstanceCounts(0, 0, 0, 0) + batches[0]).tp, [1] * 4)


@pytest.mark.parametrize("name", ["pq", "instance_f1"])
def test_thresholded_scores_have_no_interval(name):
    with pytest.raises(ValueError, match="Score each image"):
        xm.interval(TRUE, PRED, name)
    with pytest.raises(ValueError, match="Score each image"):
        xm.Contingency().update(TRUE, PRED).interval(name)
