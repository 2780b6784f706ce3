"""Instance scores at any IoU threshold and at lists of them, and the scores of summed counts."""

import copy
import json
import pickle

import jax
import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from support.backends import to_numpy
from support.helpers import DATA, make_labels
from support.probes import TO_HOST, record_launches

import xmetrics as xm

SPECIAL_LABELS = {"background_label": 0, "noise_label": 0}
THRESHOLDS = [0.6, 0.1, 0.25, 0.5]
STARDIST = json.loads((DATA / "stardist_matching.json").read_text("utf-8"))
# The property of `InstanceCounts` for each of StarDist's fields.
PROPERTIES = {"accuracy": "average_precision"} | {
    name: name for name in ("tp", "fp", "fn", "precision", "recall", "f1", "panoptic_quality")
}


def generate_images():
    """Return 8 images of label runs. Objects and detections have several partners, and ties."""
    rng = np.random.default_rng(0)
    true, pred = np.sort(rng.integers(0, 9, (2, 8, 30)))
    return np.where(rng.random(true.shape) < 0.15, 255, true), pred


def count_instances(true, pred, threshold, is_strict):
    """Return tp, fp, fn and the IoU sum of one image with void 255, from the definition."""
    objects = np.array([true == i for i in set(true) - {0, 255}], int)
    detections = np.array([pred == j for j in set(pred) - {0}], int)
    is_void = 2 * detections @ (true == 255) > detections.sum(1)
    detections = detections * (true != 255)
    common = objects @ detections.T
    iou = common / (objects.sum(1)[:, None] + detections.sum(1) - common)
    may_match = iou > threshold if is_strict else iou >= threshold
    pairs = linear_sum_assignment(may_match * (100 + iou - 1e-9 * is_void), maximize=True)
    rows, columns = (index[may_match[pairs]] for index in pairs)
    fp = np.sum(~np.delete(is_void, columns))
    return len(rows), fp, len(objects) - len(rows), iou[rows, columns].sum()


def stack_fields(counts):
    return np.stack([to_numpy(field) for field in counts], axis=-1)


@pytest.mark.parametrize("layout", ["dense", "declared", "sparse"])
@pytest.mark.parametrize("is_strict", [True, False])
def test_counts_follow_their_definition_at_each_threshold(backend, layout, is_strict):
    true, pred = generate_images()
    expected = [
        [count_instances(t, p, threshold, is_strict) for threshold in THRESHOLDS]
        for t, p in zip(true, pred, strict=True)
    ]
    counts = xm.instance_counts(
        backend(true),
        backend(pred * 10**7 if layout == "sparse" else pred),
        axis=1,
        ignore_label=255,
        iou_threshold=THRESHOLDS,
        strict_threshold=is_strict,
        **SPECIAL_LABELS,
        **({"n_classes": 9, "n_clusters": 9} if layout == "declared" else {}),
    )
    backend.assert_close(stack_fields(counts), expected)
    backend.assert_close(stack_fields(counts.sum_items()), np.sum(expected, axis=0))


def test_a_data_set_has_the_scores_that_stardist_gives(backend):
    true, pred = (
        backend([[[int(digit, 36) for digit in row] for row in image] for image in STARDIST[key]])
        for key in ("true", "pred")
    )
    options = {"iou_threshold": STARDIST["thresholds"], "strict_threshold": False}
    counts = xm.instance_counts(true, pred, axis=(-2, -1), **options, **SPECIAL_LABELS)
    for key, actual in (("images", counts), ("data_set", counts.sum_items())):
        for field, name in PROPERTIES.items():
            backend.assert_close(getattr(actual, name), STARDIST[key][field], 1e-6, message=name)
    names = {"iap": "accuracy", "instance_f1": "f1", "pq": "panoptic_quality"}
    scores = xm.evaluate(true, pred, names, axis=(-2, -1), **options, **SPECIAL_LABELS)
    for name, field in names.items():
        backend.assert_close(scores[name], STARDIST["images"][field], 1e-6, message=name)


def test_more_matches_outweigh_a_greater_iou_sum():
    # Pairing 1 with 1 alone has an IoU of 0.8; the two other pairs have 0.11 each.
    counts = xm.instance_counts(None, None, contingency=[[8, 1], [1, 0]], iou_threshold=0.1)
    assert counts == pytest.approx((2, 0, 0, 2 / 9))


def test_a_long_chain_of_candidates_is_matched_completely():
    true = np.arange(30_000) // 10
    counts = xm.instance_counts(true[3:], true[:-3], iou_threshold=[0.1, 0.5, 0.6])
    assert counts.tp.tolist() == [3000, 3000, 2]


@pytest.mark.parametrize("pred", [[1, 2, 2, 2], [2, 1, 1, 1]])
@pytest.mark.parametrize("threshold", [0.3, 0.5])
def test_a_tie_leaves_the_void_detection_unmatched(pred, threshold):
    options = {"iou_threshold": threshold, "strict_threshold": False, "ignore_label": 255}
    assert xm.instance_counts([1, 1, 255, 255], pred, **options) == (1, 0, 0, 0.5)


@pytest.mark.parametrize(
    "thresholds",
    [np.arange(0.5, 0.7, 0.05), np.float32([0.5, 0.55, 0.6, 0.65]), torch.linspace(0.5, 0.65, 4)],
    ids=["arange", "float32", "tensor"],
)
@pytest.mark.parametrize(("is_strict", "expected"), [(True, [1, 1, 0, 0]), (False, [1, 1, 1, 0])])
def test_rounding_of_a_threshold_does_not_decide_a_tie(thresholds, is_strict, expected):
    options = {"iou_threshold": thresholds, "strict_threshold": is_strict, **SPECIAL_LABELS}
    assert xm.instance_f1_score([1] * 5, [1, 1, 1, 0, 0], **options).tolist() == expected


def test_thresholds_come_last_in_every_interface():
    true, pred = make_labels(60, 4)
    expected = [xm.panoptic_quality(true, pred, iou_threshold=x) for x in THRESHOLDS]
    assert len(set(expected)) > 1
    scores = xm.Contingency().update(true, pred).scores(["pq", "ari"], iou_threshold=THRESHOLDS)
    assert scores["pq"].tolist() == expected
    assert scores["ari"] == xm.adjusted_rand_score(true, pred)
    assert xm.ClusteringMetric(true, pred).PQ(iou_threshold=THRESHOLDS).tolist() == expected
    scattered = xm.instance_counts(true, pred, groups=[9000] * 60, iou_threshold=THRESHOLDS)
    assert scattered.panoptic_quality[9000].tolist() == expected
    assert xm.panoptic_quality(true, pred, iou_threshold=[0.5]).shape == (1,)


def test_positional_options_of_clustering_metric_keep_their_order():
    assert xm.ClusteringMetric().IF1([1, 1], [1, 2], 0.5, False) == 0


@pytest.mark.parametrize(
    "rebuild",
    [
        lambda x: pickle.loads(pickle.dumps(x)),
        copy.deepcopy,
        lambda x: jax.tree.map(np.copy, x),
        lambda x: x._replace(tp=x.tp),
        lambda x: sum([x]),
        lambda x: xm.InstanceCounts(0, 0, 0, 0) + x,
        lambda x: x.sum_items(),
    ],
    ids=["pickle", "deepcopy", "pytree", "replace", "sum", "zeros", "sum_items"],
)
def test_counts_keep_their_threshold_axis(rebuild):
    counts = rebuild(xm.instance_counts([1, 1, 1, 2], [5] * 4, iou_threshold=[0.5, 0.8]))
    assert isinstance(counts, xm.InstanceCounts)
    assert counts.sum_items().tp.tolist() == [1, 0]


def test_a_threshold_axis_does_not_add_to_an_item_axis():
    by_threshold = xm.instance_counts([1, 2], [1, 2], iou_threshold=[0.5, 0.8])
    by_item = xm.instance_counts([[1], [2]], [[1], [2]], axis=1)
    with pytest.raises(ValueError, match="with and without a threshold axis"):
        by_item + by_threshold
    with pytest.raises(ValueError, match="the same iou_threshold"):
        by_threshold + xm.instance_counts([1, 2], [1, 2], iou_threshold=[0.5])


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((2, 1, 3, 1.5), [0.375, 0.5, 2 / 3, 0.4, 1 / 3]),
        ((0, 0, 3, 0), [0] * 5),
        ((0, 3, 0, 0), [0] * 5),
        ((0, 0, 0, 0), [np.nan] * 5),
        ((1, np.nan, 0, 1), [np.nan] * 5),
    ],
    ids=str,
)
def test_counts_give_their_scores(counts, expected):
    x = xm.InstanceCounts(*counts)
    actual = [x.panoptic_quality, x.f1, x.precision, x.recall, x.average_precision]
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"iou_threshold": []}, "iou_threshold is empty"),
        ({"iou_threshold": [0.5, 75]}, r"in \[0, 1\].*holds 75"),
        ({"iou_threshold": -0.1}, r"in \[0, 1\]"),
        ({"iou_threshold": np.nan}, r"in \[0, 1\]"),
        ({"iou_threshold": "0.5"}, r"in \[0, 1\]"),
        ({"iou_threshold": [[0.5]]}, r"in \[0, 1\]"),
        ({"iou_threshold": [0.5, 1]}, "pass strict_threshold=False"),
        ({"iou_threshold": 0, "strict_threshold": False}, "pass strict_threshold=True"),
    ],
    ids=str,
)
def test_invalid_thresholds_raise(options, message):
    with pytest.raises(ValueError, match=message):
        xm.panoptic_quality([0, 1], [0, 1], **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda **options: xm.compare([[0, 1]], ["pq"], labels_true=[0, 1], **options),
        lambda **options: xm.agreement([[0, 1], [0, 1]], "pq", **options),
        lambda **options: xm.scorer("pq", **options),
    ],
    ids=["compare", "agreement", "scorer"],
)
def test_interfaces_that_need_one_number_reject_a_list(call):
    with pytest.raises(ValueError, match="Pass one threshold"):
        call(iou_threshold=[0.5, 0.75])


def test_thresholds_from_one_half_do_not_synchronise(select_backend):
    true, pred = map(select_backend("torch-device"), make_labels((2, 30), 4))
    options = {"iou_threshold": [0.5, 0.7], "strict_threshold": False, "axis": 1}
    with record_launches() as launches:
        xm.evaluate(true, pred, ["iap", "aji"], n_classes=4, n_clusters=4, **options)
    assert TO_HOST not in launches


@pytest.mark.parametrize("threshold", [0.5, 0.3])
def test_compiled_counts_equal_eager_ones(threshold):
    def count_images(true, pred):
        options = {"iou_threshold": [threshold, 0.7], "strict_threshold": False, "axis": 1}
        return xm.instance_counts(true, pred, n_classes=4, n_clusters=4, **options)

    torch._dynamo.reset()
    true, pred = map(torch.tensor, make_labels((2, 30), 4))
    compiled = torch.compile(count_images, fullgraph=threshold >= 0.5, backend="eager")
    torch.testing.assert_close(
        compiled(true, pred).sum_items(), count_images(true, pred).sum_items()
    )


def test_jax_traces_thresholds_from_one_half_only():
    def count_image(labels, thresholds):
        return xm.instance_counts(
            labels, labels, n_classes=2, n_clusters=2, iou_threshold=thresholds
        )

    jitted = jax.jit(count_image, static_argnums=1)
    assert jitted(np.arange(2), (0.5, 0.7)).sum_items().tp.tolist() == [2, 2]
    with pytest.raises(ValueError, match=r"iou_threshold below 0\.5 must read values"):
        jitted(np.arange(2), (0.5, 0.3))
