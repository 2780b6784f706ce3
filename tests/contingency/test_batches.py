"""The options `axis`, `groups` and `mask`, with and without declared sizes."""

import numpy as np
import pytest
from support.backends import to_numpy
from support.helpers import ARI, LABEL_SCORES, PRED, TRUE, assert_same_scores, make_labels

import xmetrics as xm

SIZES = {"n_classes": 3, "n_clusters": 3}


@pytest.mark.parametrize("sizes", [{}, {"n_classes": 12, "n_clusters": 14}, {"n_clusters": 14}])
@pytest.mark.parametrize("image_size", [3, 50])
def test_batched_foreground_scores_equal_those_of_each_image(backend, sizes, image_size):
    true, pred = make_labels((20, image_size, image_size), 12, 14)
    true[4] = 0
    mask = np.random.default_rng(0).random((image_size, image_size)) < 0.9
    actual = xm.evaluate(
        backend(true),
        backend(pred),
        LABEL_SCORES,
        axis=(-2, -1),
        ignore_label=0,
        mask=backend(mask),
        **sizes,
    )
    is_foreground = mask & (true > 0)
    items = [
        xm.evaluate(t[k], p[k], LABEL_SCORES)
        # The void rule of this score reads the ignored samples.
        | xm.evaluate(t[mask], p[mask], ["aggregated_jaccard_index"], ignore_label=0)
        for t, p, k in zip(true, pred, is_foreground, strict=True)
    ]
    expected = {
        name: [np.nan if i == 4 else item[name] for i, item in enumerate(items)] for name in actual
    }
    assert_same_scores(backend, actual, expected)


@pytest.mark.also_on("triton", "jax-device")
def test_batch_axes_broadcast(backend):
    heads = np.stack([PRED, TRUE, 0 * TRUE])
    backend.assert_close(
        xm.adjusted_rand_score(backend(TRUE), backend(heads), axis=-1), [ARI, 1, 0]
    )
    backend.assert_close(
        xm.adjusted_rand_score(backend(TRUE[:, None]), backend(heads.T), axis=0), [ARI, 1, 0]
    )
    pairwise_scores = xm.adjusted_rand_score(backend(heads[:2, None]), backend(heads[None]), axis=2)
    backend.assert_close(pairwise_scores, [[1, ARI, 0], [ARI, 1, 0]])
    assert xm.pair_confusion_matrix(backend(TRUE), backend(heads), axis=-1).shape == (3, 2, 2)
    with pytest.raises(ValueError, match="Sample axes must match"):
        xm.rand_score(backend(TRUE[:1]), backend(heads), axis=-1)


@pytest.mark.parametrize("shape", [(0, 5), (3, 0)])
@pytest.mark.parametrize("sizes", [{}, SIZES])
@pytest.mark.also_on("triton")
def test_items_without_samples_score_nan(backend, shape, sizes):
    empty = backend(np.zeros(shape, int))
    for value in xm.evaluate(empty, empty, LABEL_SCORES, axis=1, **sizes).values():
        backend.assert_close(value, np.full(shape[0], np.nan))


@pytest.mark.also_on("triton", "jax-device")
def test_all_zero_weights_score_one(backend):
    weights = backend(0.0 * TRUE)
    backend.assert_close(
        xm.adjusted_rand_score(backend(TRUE), backend(PRED), sample_weight=weights), 1
    )


@pytest.mark.parametrize("name", ["ari", "ami", "acc"])
@pytest.mark.also_on("triton", "jax-device")
def test_a_mask_that_drops_all_samples_raises_or_scores_nan(backend, name):
    true, pred, mask = backend(TRUE), backend(PRED), backend(TRUE < 0)
    if backend.validates_eagerly:
        with pytest.raises(ValueError, match="no samples to score"):
            xm.evaluate(true, pred, name, mask=mask)
    else:
        backend.assert_close(xm.evaluate(true, pred, name, mask=mask)[name], np.nan)


@pytest.mark.also_on("triton", "jax-device")
def test_dropped_samples_are_never_validated(backend):
    true, pred = np.append(TRUE, [255, 7, -9]), np.append(PRED, [-1, 99, 99])
    weights, mask = np.array([1.0] * 6 + [-1, np.nan, 0]), true != 7
    options = {"ignore_label": 255, "mask": backend(mask), "sample_weight": backend(weights)}
    backend.assert_close(
        xm.adjusted_rand_score(backend(true), backend(pred), **options, **SIZES), ARI
    )


@pytest.mark.parametrize(
    ("argument", "invalid_value", "message"),
    [
        ("labels_true", 3, r"labels_true is outside \[0, n_classes=3\) in 1 sample"),
        ("labels_pred", -1, r"labels_pred is outside \[0, n_clusters=3\)"),
        ("sample_weight", -1, "sample_weight is negative"),
        ("sample_weight", np.nan, "sample_weight is negative, infinite or NaN"),
    ],
)
@pytest.mark.parametrize("size", [3, 300])  # a small batch updates a large table differently
def test_an_invalid_sample_raises_or_scores_nan(backend, argument, invalid_value, message, size):
    valid = {"labels_true": TRUE, "labels_pred": PRED, "sample_weight": np.ones(6)}
    valid = {name: np.stack([values] * 2) for name, values in valid.items()}
    invalid = {name: values.copy() for name, values in valid.items()}
    invalid[argument][1, 2] = size if invalid_value == 3 else invalid_value
    valid, invalid = ({name: backend(x) for name, x in data.items()} for data in (valid, invalid))
    table = xm.Contingency(size, size, axis=1).update(**valid)
    message = message.replace("3", str(size))
    if backend.validates_eagerly:
        with pytest.raises(ValueError, match=message):
            table.update(**invalid)
        backend.assert_close(table.validate().score("ari"), [ARI, ARI])
        return
    for value in table.update(**invalid).scores(["ari", "ami", "acc"]).values():
        assert np.isnan(to_numpy(value)).tolist() == [False, True]
    with pytest.raises(ValueError, match=message):
        table.validate()
    backend.assert_close(table.reset().update(**valid).validate().score("ari"), [ARI, ARI])


@pytest.mark.also_on("triton", "jax-device")
def test_fractional_weights_invalidate_only_pair_scores(backend):
    table = xm.Contingency(3, 3).update(
        backend(TRUE), backend(PRED), sample_weight=backend(TRUE * 0 + 0.5)
    )
    backend.assert_close(table.validate().score("acc"), 5 / 6)
    if backend.validates_eagerly:
        with pytest.raises(ValueError, match="must be integers"):
            table.score("ari")
    else:
        backend.assert_close(table.score("ari"), np.nan)


def test_an_out_of_range_group_makes_all_groups_nan(select_backend):
    device = select_backend("torch-device")
    actual = xm.rand_score(device(TRUE), device(PRED), groups=device(TRUE), n_groups=2, **SIZES)
    assert actual.isnan().tolist() == [True, True]


@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_channel_axis_that_would_broadcast_across_images_raises(is_swapped):
    images = make_labels((8, 16, 16), 4)[0]
    data = (images[:, None], images) if is_swapped else (images, images[:, None])
    with pytest.raises(ValueError, match="every item of one against every item of the other"):
        xm.adjusted_rand_score(*data, axis=(-2, -1))
    assert xm.adjusted_rand_score(*data) == 1


@pytest.mark.parametrize("sizes", [(), (3, 3)])
@pytest.mark.parametrize("is_reloaded", [False, True])
@pytest.mark.also_on("triton")
def test_string_groups_are_sorted(backend, sizes, is_reloaded):
    true, pred = backend(TRUE), backend(PRED)
    table = xm.Contingency(*sizes).update(true, pred, groups=["t"] * 6, sample_weight=[1] * 6)
    table.update(true, true, groups=list("aaazzz")).update(
        pred, pred, groups=["a"] * 6, mask=TRUE > 9
    )
    scored_table = xm.Contingency().load_state_dict(table.state_dict()) if is_reloaded else table
    assert scored_table.groups.tolist() == ["a", "t", "z"]
    backend.assert_close(scored_table.score("ari"), [1, ARI, 1])
    backend.assert_close(xm.purity_score(true, pred, groups=list("yyyxxx")), [2 / 3, 1])
    with pytest.raises(TypeError, match="groups would mix int and str"):
        table.update(true, pred, groups=true)
