"""Dask arrays and columns give the same results as the same labels in memory."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray
from distributed import Client, LocalCluster
from support.helpers import ARI, LABEL_SCORES, PRED, TRUE, assert_same_scores, make_labels

import xmetrics as xm

NAMES = ["ari", "nmi", "acc", "mbo", "pq", "perplexity"]


def make_shuffled_frame(operation):
    y = np.random.default_rng(0).integers(0, 9, 2000)
    columns = {"key": np.arange(2000) * 7 % 500, "a": y, "b": y, "w": y % 3, "even": y % 2 == 0}
    frame = dd.from_pandas(pd.DataFrame(columns), 5)
    if operation == "merge":
        keys = dd.from_pandas(pd.DataFrame({"key": np.arange(500), "other": 1}), 3)
        return y, frame.merge(keys, on="key", broadcast=False)
    return y, frame.set_index("key") if operation == "set_index" else frame.shuffle("key")


@pytest.mark.parametrize("operation", ["shuffle", "merge", "set_index"])
def test_columns_of_one_frame_stay_paired(operation):
    y, frame = make_shuffled_frame(operation)
    options = {"mask": frame.even, "sample_weight": frame.w, "groups": (frame.a // 5).astype(str)}
    table = xm.Contingency().update(frame.a, frame.b, **options)
    expected = xm.Contingency().update(y, y, mask=y % 2 == 0, sample_weight=y % 3, groups=y // 5)
    assert table.groups.tolist() == ["0", "1"]
    assert table.counts.tolist() == expected.counts.tolist()


@pytest.mark.parametrize(
    "select_columns",
    [
        lambda frame: (frame.a, frame.b.repartition(npartitions=3)),
        lambda frame: (frame.a.reset_index(drop=True), frame[["b"]]),
        lambda frame: (frame.a[frame.w > 0], frame[frame.w > 0].b.map_partitions(np.negative)),
        lambda frame: (frame.a.astype("category"), frame.assign(c=frame.b + frame.w * 0).c),
    ],
)
def test_columns_derived_from_one_frame_stay_paired(select_columns):
    assert xm.adjusted_rand_score(*select_columns(make_shuffled_frame("shuffle")[1])) == 1


def test_arrays_from_separate_runs_of_a_shuffle_raise():
    frame = make_shuffled_frame("shuffle")[1]
    with pytest.raises(ValueError, match="separate runs of a shuffle"):
        xm.adjusted_rand_score(frame.a.to_dask_array(), frame.b)
    stacked, frame = frame[["a", "b"]].to_dask_array(lengths=True), frame.persist()
    assert xm.adjusted_rand_score(stacked[:, 0], stacked[:, 1]) == 1
    assert xm.adjusted_rand_score(frame.a.to_dask_array(), frame.b.to_dask_array()) == 1


TRUE_SERIES, PRED_SERIES = (pd.Series(x, index=list("uvwxyz")) for x in (TRUE, PRED))


@pytest.mark.parametrize(
    "convert", [pd.Series, lambda x: dd.from_pandas(x, 3, sort=False)], ids=["pandas", "dask"]
)
def test_the_same_index_in_another_order_raises(convert):
    with pytest.raises(ValueError, match="same index in different orders"):
        xm.adjusted_rand_score(dd.from_pandas(TRUE_SERIES, 2), convert(PRED_SERIES[::-1]))


@pytest.mark.parametrize("index", [TRUE_SERIES.index, list("abcdef"), range(6)])
def test_an_equal_or_unrelated_index_pairs_by_position(index):
    true, pred = dd.from_pandas(TRUE_SERIES, 2), dd.from_pandas(PRED_SERIES.set_axis(index), 3)
    assert xm.adjusted_rand_score(true, pred) == pytest.approx(ARI)


@pytest.mark.parametrize("axis", [None, (1, 2)])
@pytest.mark.parametrize("lazy_masks", [True, False])
def test_dask_masks_and_logits_equal_numpy(select_backend, axis, lazy_masks):
    rng = np.random.default_rng(0)
    masks, logits = rng.random((3, 4, 6, 5)) < 0.3, rng.normal(size=(3, 6, 5, 7))
    options = {"class_axis": 1, "cluster_axis": -1, "axis": axis, "noise_label": 2}
    options["mask"] = rng.random((6, 5)) < 0.9
    true = da.from_array(masks, (2, 3, 4, 5)) if lazy_masks else masks
    pred = da.from_array(logits, (1, 6, 3, 7 if lazy_masks else 2))
    expected = xm.evaluate(masks, logits, NAMES, **options)
    assert_same_scores(select_backend("numpy"), xm.evaluate(true, pred, NAMES, **options), expected)
    table = xm.Contingency(class_axis=1, cluster_axis=-1, axis=axis, noise_label=2)
    table.update(true, pred, mask=options["mask"]).update(masks, logits, mask=options["mask"])
    assert table.score("mbo") == pytest.approx(expected["mbo"])
    with pytest.raises(ValueError, match="cluster_axis=4 must name an axis"):
        xm.evaluate(true, pred, "ari", class_axis=1, cluster_axis=4)


def test_usage_scores_need_no_true_labels():
    lazy, logits = da.from_array(PRED, 4), da.from_array(np.eye(3)[PRED], 2)
    expected = xm.cluster_perplexity(PRED)
    assert xm.cluster_perplexity(lazy) == pytest.approx(expected)
    table = xm.Contingency(cluster_axis=1).update(None, logits).update(None, np.eye(3)[PRED])
    assert table.score("perplexity") == pytest.approx(expected)
    assert xm.used_clusters(lazy.reshape(2, 3), axis=1).tolist() == [2, 1]
    with pytest.raises(ValueError, match="needs labels_true"):
        xm.evaluate(None, lazy, "ari")


def test_chunked_xarray_supports_string_groups_background_and_noise(select_backend):
    true, pred = make_labels(90, 5)
    options = {"groups": list("cab" * 30), "background_label": 0, "noise_label": 4}
    lazy = [xarray.DataArray(x).chunk(size) for x, size in ((true, 2), (pred, 40))]
    expected = xm.evaluate(true, pred, NAMES, **options)
    assert_same_scores(select_backend("numpy"), xm.evaluate(*lazy, NAMES, **options), expected)


def test_one_hot_detection_considers_all_blocks():
    true, pred = np.eye(3)[TRUE], np.eye(3)[PRED]
    with pytest.raises(ValueError, match="one-hot along axis 1"):
        xm.adjusted_rand_score(da.from_array(true, 2), da.from_array(pred, 2))
    members = np.array([[0, 1, 2], [3, 4, 5]]), np.array([[0, 3, 4], [1, 2, 5]])
    with pytest.raises(ValueError, match="lists of the members"):
        xm.adjusted_rand_score(*(da.from_array(x, 2) for x in members))
    true[-1] = pred[-1] = 1  # now only the first blocks are one-hot
    actual = xm.adjusted_rand_score(da.from_array(true, (2, 3)), da.from_array(pred, (2, 3)))
    assert actual == pytest.approx(xm.adjusted_rand_score(true.ravel(), pred.ravel()))


def test_label_images_are_read_once():
    block_reads = []
    lazy = da.from_array(make_labels((4, 9), 3)[0], (2, 9))
    lazy = lazy.map_blocks(lambda x: block_reads.append(1) or x, meta=np.zeros((0, 0), int))
    with dask.config.set(scheduler="synchronous"):
        assert xm.adjusted_rand_score(lazy, lazy) == 1
    assert len(block_reads) == 2


@pytest.mark.parametrize("options", ["", "axis", "axis declared", "groups", "mask weights ignore"])
def test_dask_blocks_equal_the_array_in_memory(select_backend, options):
    true, pred = make_labels((6, 90), 7)
    option_sets = {
        "axis": {"axis": -1},
        "declared": {"n_classes": 7, "n_clusters": 9},
        "groups": {"groups": np.arange(90) // 20},
        "mask": {"mask": pred != 2},
        "weights": {"sample_weight": true + 1},
        "ignore": {"ignore_label": 3},
    }
    options = {key: value for name in options.split() for key, value in option_sets[name].items()}
    lazy = da.from_array(true, (4, 7)), da.from_array(pred, (5, 50))
    actual = xm.evaluate(*lazy, LABEL_SCORES, **options)
    assert_same_scores(
        select_backend("numpy"), actual, xm.evaluate(true, pred, LABEL_SCORES, **options)
    )


def test_series_and_unknown_chunk_sizes_are_supported():
    names = dd.from_pandas(pd.Series(list("aabbcc")), 3)
    large = dd.from_pandas(pd.Series(TRUE + 2**60, dtype="Int64"), 2)
    padded = da.from_array(np.append(PRED, -1), 2)
    assert xm.adjusted_rand_score(names, padded[padded >= 0]) == pytest.approx(ARI)
    assert xm.Contingency().update(large, PRED.tolist()).score("ari") == pytest.approx(ARI)
    with pytest.raises(ValueError, match="labels_pred is outside"):
        xm.rand_score(padded + 1, padded, n_classes=4, n_clusters=3)


@pytest.mark.slow
def test_labels_may_exceed_the_memory_of_the_workers():
    sample_count = 160_000_000
    index = da.arange(sample_count, chunks=2_000_000)
    true, pred = index & 1, index & 3
    assert true.nbytes > 2 * 600e6
    settings = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": 600e6}
    with (
        LocalCluster(host="127.0.0.1", dashboard_address=None, **settings) as cluster,
        Client(cluster),
    ):
        counts = xm.contingency_matrix(true, pred)
    assert counts.tolist() == [
        [sample_count // 4, 0, sample_count // 4, 0],
        [0, sample_count // 4, 0, sample_count // 4],
    ]
