"""Logits and one-hot masks in place of labels."""

import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import torch
from support.backends import to_numpy
from support.helpers import DATA, assert_same_scores, make_labels
from support.label_encodings import make_encoded_labels
from support.label_probes import measure_peak_bytes

import xmetrics as xm
from xmetrics.torchmetrics import MeanScore, PooledScore

NAMES = ["ari", "mbo", "miou", "nmi", "perplexity"]


@pytest.mark.parametrize(
    ("shape", "channel_axis", "axis"),
    [
        ((500,), -1, None),
        ((3, 40, 40), 1, (-2, -1)),
        ((2, 3, 30, 30), 2, (1, 2, 3)),
        ((3, 9), 0, None),
    ],
)
@pytest.mark.also_on("triton")
def test_masks_and_logits_equal_the_labels_that_they_encode(backend, shape, channel_axis, axis):
    masks, logits, true, pred = make_encoded_labels(shape)
    masks, logits = (backend(np.moveaxis(x, -1, channel_axis).copy()) for x in (masks, logits))
    expected = xm.evaluate(true, pred, NAMES, axis=axis, ignore_label=99, background_label=-1)
    options = {"class_axis": channel_axis, "cluster_axis": channel_axis, "axis": axis}
    assert_same_scores(backend, xm.evaluate(masks, logits, NAMES, **options), expected)
    table = xm.Contingency().update(masks, logits, **options)
    assert_same_scores(backend, table.scores(NAMES), expected)
    initial_counts = to_numpy(table.counts)
    assert np.array_equal(
        to_numpy(table.update(masks, logits, **options).counts), 2 * initial_counts
    )
    assert (to_numpy(table.classes).tolist(), to_numpy(table.clusters).tolist()) == (
        [-1, 0, 1, 2],
        [0, 1, 2, 3],
    )
    labels_and_logits_scores = xm.evaluate(
        backend(true),
        logits,
        NAMES,
        axis=axis,
        cluster_axis=channel_axis,
        ignore_label=99,
        background_label=-1,
    )
    assert_same_scores(backend, labels_and_logits_scores, expected)


def test_samples_in_no_mask_get_background_label():
    masks, _, true, pred = make_encoded_labels((300,))
    actual = xm.evaluate(
        masks, pred * 10**6, NAMES, class_axis=1, background_label=0, ignore_label=2
    )
    expected = xm.evaluate(
        np.maximum(true, 0), pred, NAMES, background_label=0, ignore_label=[2, 99]
    )
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("backend_name", ["numpy", "numpy-portable", "torch-device"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.bool, torch.uint8])
def test_narrow_dtypes_are_decoded(select_backend, backend_name, dtype):
    select_backend(backend_name)
    masks, logits, true, _ = make_encoded_labels((2000,))
    logits = torch.tensor(
        np.maximum(logits, 0) if dtype in (torch.bool, torch.uint8) else logits
    ).to(dtype)
    if dtype.is_floating_point:
        logits[::3, 0], logits[::5, 1], logits[::7, 2] = -torch.inf, torch.finfo(dtype).min, -0.0
    actual = xm.contingency_matrix(
        torch.tensor(masks).to(dtype), logits, class_axis=1, cluster_axis=1
    )
    pred = torch.where(
        logits.bool().any(1) | dtype.is_floating_point, logits.double().argmax(1), -1
    )
    assert actual.tolist() == xm.contingency_matrix(true, pred, ignore_label=99).tolist()


@pytest.mark.parametrize(
    ("encoding", "options", "message"),
    [
        ("logits", {"cluster_axis": 2}, "labels_pred is NaN in 1 sample"),
        ("masks", {"class_axis": 2}, "neither 0 nor 1"),
    ],
)
@pytest.mark.also_on("triton")
def test_nan_logits_and_soft_masks_raise_or_score_nan(backend, encoding, options, message):
    masks, logits, true, pred = make_encoded_labels((2, 30))
    logits[1, 3, 2], soft_masks = np.nan, masks * np.float32([[[1]], [[0.5]]])
    inputs = [backend(x) for x in ((true, logits) if encoding == "logits" else (soft_masks, pred))]
    if backend.validates_eagerly:
        with pytest.raises(ValueError, match=message):
            xm.rand_score(*inputs, axis=1, **options)
    else:
        scores = xm.rand_score(*inputs, axis=1, **options)
        assert np.isnan(to_numpy(scores)).tolist() == [False, True]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_videos_are_read_in_place(dtype):
    logits = torch.rand(2, 3, 16, 128, 128).to(dtype)
    masks = logits > 0.9

    def compute_score():
        return xm.adjusted_rand_score(masks, logits, class_axis=2, cluster_axis=2, axis=(1, 2, 3))

    assert measure_peak_bytes(compute_score) < masks.numel() / 2


@pytest.mark.parametrize("options", [{}, {"axis": (1, 2)}, {"n_classes": 2, "n_clusters": 2}])
@pytest.mark.parametrize("channel_axis", [1, 2])
@pytest.mark.also_on("triton")
def test_one_hot_labels_without_their_axis_raise(backend, options, channel_axis):
    true, pred = (
        backend(np.moveaxis(np.eye(5, dtype=int)[x], 2, channel_axis))
        for x in make_labels((3, 8), 5)
    )
    if (
        backend.validates_eagerly or "n_classes" not in options
    ):  # otherwise detection would synchronise
        with pytest.raises(
            ValueError, match=f"class_axis={channel_axis} and cluster_axis={channel_axis}"
        ):
            xm.clustering_accuracy(true, pred, **options)
    images = make_labels((3, 8, 8), 2)
    actual = xm.rand_score(*map(backend, images), **options)
    backend.assert_close(
        actual,
        xm.rand_score(*(x.reshape(3, -1) for x in images), axis=1 if "axis" in options else None),
    )


@pytest.mark.parametrize(
    "count_labels",
    [
        xm.adjusted_rand_score,
        lambda *labels: xm.Contingency().update(*labels),
        lambda *labels: xm.Contingency(2, 2).update([0], [0]).update(*labels),
    ],
    ids=["function", "undeclared table", "declared table"],
)
def test_one_hot_rows_need_their_axis_in_every_interface(count_labels):
    one_hot = np.eye(3)[[[0, 0, 1, 1, 2, 2], [1, 1, 2, 2, 0, 0]]]
    with pytest.raises(ValueError, match="one-hot along axis 1"):
        count_labels(*one_hot)
    assert xm.adjusted_rand_score(*one_hot, class_axis=1, cluster_axis=1) == 1


@pytest.mark.parametrize(
    ("true", "pred", "error"),
    [
        ([[0, 1, 2], [3, 4, 5]], [[0, 3, 4], [1, 2, 5]], ValueError),
        ([["a", "b"], ["c", "d"]], [["a", "c"], ["b", "d"]], ValueError),
        ([frozenset({0}), frozenset({1})], [0, 1], TypeError),
    ],
)
def test_lists_of_cluster_members_raise(true, pred, error):
    with pytest.raises(error, match="one label per sample"):
        xm.adjusted_rand_score(true, pred)


@pytest.mark.parametrize("options", [{}, {"axis": (1, 2, 3)}])
def test_masks_with_a_background_are_detected_as_one_hot(backend, options):
    images = np.random.default_rng(0).integers(0, 4, (3, 1, 9, 9))
    images[..., 0, :] = 0
    masks = images == np.arange(1, 4)[:, None, None]
    with pytest.raises(ValueError, match="one-hot along axis 1"):
        xm.adjusted_rand_score(backend(masks), backend(np.roll(masks, 1, 1)), **options)


def test_binary_labels_that_resemble_masks_are_scored():
    rare, common = np.eye(40)[:5], np.random.default_rng(0).integers(0, 2, (5, 40))
    expected = list(map(xm.adjusted_rand_score, rare, common))
    assert xm.adjusted_rand_score(rare, common, axis=1) == pytest.approx(expected)
    small_objects = np.zeros((2, 8, 8), int)
    small_objects[0, :2, :2] = small_objects[1, 5:, 5:] = 1
    assert xm.adjusted_rand_score(small_objects, small_objects) == 1


def test_masks_do_not_turn_earlier_samples_into_background():
    table = xm.Contingency().update([-1, -1, 0], [0, 1, 2])
    with pytest.raises(ValueError, match="earlier samples had none"):
        table.update(np.eye(3), [0, 1, 2], class_axis=1)
    assert table.counts.sum() == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster_axis": 2}, "cluster_axis=2 must name an axis"),
        ({"cluster_axis": 1, "n_clusters": 5}, "4 entries along cluster_axis, but n_clusters is 5"),
        ({"cluster_axis": 1, "noise_label": 9}, r"noise_label must lie in \[-1, 4\]"),
    ],
)
def test_options_that_contradict_the_logits_raise(options, message):
    _, logits, true, _ = make_encoded_labels((10,))
    with pytest.raises(ValueError, match=message):
        xm.rand_score(true, logits, **options)


def test_ignore_label_applies_to_masks_with_string_clusters():
    masks, _, true, pred = make_encoded_labels((300,))
    actual = xm.evaluate(masks, pred.astype(str), NAMES, class_axis=1, ignore_label=2)
    expected = xm.evaluate(true, pred, NAMES, background_label=-1, ignore_label=[2, 99])
    assert actual == pytest.approx(expected)


@pytest.mark.also_on("triton")
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
@pytest.mark.parametrize("noise_label", [-1, 2])
def test_samples_in_no_predicted_mask_are_noise(backend, dtype, noise_label):
    masks = backend(np.array([0, 0, 1, 1, 9, 9, 9, 9]) == np.c_[[0, 1]], dtype)
    options = {"class_axis": 0, "cluster_axis": 0, "noise_label": noise_label}
    expected = {"pq": 1, "mbo": 1}
    assert_same_scores(backend, xm.evaluate(masks, masks, list(expected), **options), expected)
    table = xm.Contingency(**options).update(masks, masks).update(masks, masks)
    assert_same_scores(backend, table.scores(list(expected)), expected)
    backend.assert_close(xm.coverage(masks, cluster_axis=0, noise_label=noise_label), 0.5)


UNCOVERED = np.array([[0, 0], [0, 0], [0, 1], [0, 1]])  # the first two samples are in no mask


@pytest.mark.also_on("triton")
@pytest.mark.parametrize(
    ("dtype", "options", "expected"),
    [
        (bool, {}, 0.5),
        (np.uint8, {}, 0.5),
        (np.int32, {}, 0.5),
        (bool, {"noise": "drop"}, 1),
        (bool, {"noise_label": 1}, 0),
        (np.float32, {}, 1),
        (np.float32, {"noise_label": 1}, 0),
    ],
)
def test_uncovered_samples_need_no_option_in_integer_masks(backend, dtype, options, expected):
    true, masks = backend([0, 0, 1, 1]), backend(UNCOVERED, dtype)
    backend.assert_close(xm.clustering_accuracy(true, masks, cluster_axis=1, **options), expected)
    table = xm.Contingency(2, cluster_axis=1, **options).update(true, masks).update(true, masks)
    backend.assert_close(table.score("accuracy"), expected)


def compute_compiled_purity(true, masks):
    return torch.compile(xm.evaluate, fullgraph=True, backend="aot_eager")(
        true, masks, ["purity"], n_classes=2, cluster_axis=1, ignore_label=-1
    )["purity"]


@pytest.mark.parametrize(
    "score",
    [
        lambda true, masks: PooledScore("acc", cluster_axis=1)(masks, true),
        lambda true, masks: MeanScore("acc", cluster_axis=2)(masks[None], true[None]),
        lambda true, masks: xm.clustering_accuracy(
            true, da.from_array(masks.numpy(), 2), cluster_axis=1
        ),
        compute_compiled_purity,
    ],
    ids=["pooled", "mean", "dask", "compiled"],
)
def test_uncovered_samples_are_noise_in_every_interface(score):
    assert score(torch.tensor([0, 0, 1, 1]).byte(), torch.tensor(UNCOVERED).bool()) == 0.5


@pytest.mark.parametrize(("key", "expected"), [("table", 8 / 12), ("state", 8 / 12), ("sum", 0.75)])
def test_released_tables_of_masks_resume(backend, key, expected):
    """Each saved update had four samples, all in the right mask."""
    saved = pickle.loads((DATA / "mask_tables_format_2.pkl").read_bytes())[key]
    table = xm.Contingency().load_state_dict(saved) if key == "state" else saved
    assert table.score("accuracy") == 1
    true, masks = backend([0, 0, 1, 1]), backend(UNCOVERED, bool)
    table.to(true).update(true, masks, cluster_axis=1).update(true, masks, cluster_axis=1)
    backend.assert_close(table.score("accuracy"), expected)
    assert xm.Contingency().load_state_dict(table.state_dict()).score("accuracy") == expected


def test_a_released_checkpoint_of_masks_resumes():
    metric = PooledScore("acc", n_classes=2, cluster_axis=1)
    metric.persistent(True)
    metric.load_state_dict(torch.load(DATA / "mask_metric_format_2.pt"))
    metric.update(torch.tensor(UNCOVERED).bool(), torch.tensor([0, 0, 1, 1]))
    resumed = PooledScore("acc", n_classes=2, cluster_axis=1)
    resumed.load_state_dict(metric.state_dict())
    assert metric.compute() == resumed.compute() == 0.75


@pytest.mark.parametrize("dtype", [bool, int, float])
@pytest.mark.parametrize("options", [{}, {"axis": -1}])
def test_one_hot_rows_raise_without_true_labels(backend, dtype, options):
    one_hot = backend(np.eye(4)[np.arange(40) % 4], dtype)
    with pytest.raises(ValueError, match=r"pass cluster_axis=1\."):
        xm.cluster_perplexity(one_hot, **options)
    with pytest.raises(ValueError, match=r"pass cluster_axis=1\."):
        xm.Contingency().update(None, one_hot, **options)
    backend.assert_close(xm.cluster_perplexity(one_hot, cluster_axis=1), 4)


def test_one_hot_dask_rows_raise_without_true_labels():
    with pytest.raises(ValueError, match=r"pass cluster_axis=1\."):
        xm.cluster_perplexity(da.from_array(np.eye(4)[np.arange(40) % 4], (10, 2)))


@pytest.mark.parametrize("codes", [np.arange(40).reshape(4, 10), make_labels((8, 8), 2)[0]])
def test_grids_of_codes_are_scored_without_true_labels(backend, codes):
    backend.assert_close(
        xm.cluster_perplexity(backend(codes)), xm.cluster_perplexity(codes.ravel())
    )


def test_only_zeros_are_in_no_mask():
    logits = torch.tensor([[0, -0.0], [0, -1], [-2, -1], [1, 1]]).bfloat16()
    table = xm.Contingency(noise_label=-1).update(None, logits, cluster_axis=1)
    assert (table.clusters.tolist(), table.counts.tolist()) == ([-1, 0, 1], [[1, 2, 1]])
    with pytest.raises(ValueError, match="labels_pred is NaN"):
        xm.coverage([[np.nan, 0], [1, 0]], cluster_axis=1, noise_label=-1)


def test_errors_for_sparse_and_ragged_labels_name_the_remedy():
    with pytest.raises(TypeError, match=r"labels_pred.toarray\(\)"):
        xm.adjusted_rand_score([0, 1], scipy.sparse.eye_array(2), cluster_axis=1)
    with pytest.raises(ValueError, match="concatenate them and pass groups"):
        xm.adjusted_rand_score([[0, 1], [0]], [[0, 1], [0]], axis=-1)


@pytest.mark.parametrize(
    ("labels", "remedy"),
    [
        ([[0, 1, 2], [3, 4]], "Give one label per sample"),
        ([["a", "b"], ["c"]], "Give one label per sample"),
        ([torch.tensor([0, 0, 1]), torch.tensor([1, 1])], "batches of one data set, concatenate"),
    ],
)
def test_errors_for_lists_of_unequal_length_name_the_remedy(labels, remedy):
    with pytest.raises(ValueError, match=remedy):
        xm.adjusted_rand_score(labels, labels)
