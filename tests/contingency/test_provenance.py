"""Instance scores of a table use its dropped samples, and raise if those were not counted."""

import pickle

import dask.array as da
import numpy as np
import pytest

import xmetrics as xm

TRUE = np.array([1, 1, 1, 1, 0, 0, 0, 255, 255, 255])
PRED = np.array([1, 1, 1, 1, 0, 0, 2, 2, 2, 2])
OPTIONS = {"ignore_label": 255, "background_label": 0, "noise_label": 0}
MASKS = np.array([[1, 1, 1, 1, 1, 1, 0, 0], [0, 0, 1, 1, 0, 0, 0, 0]])
TILES = slice(7), slice(7, 9), slice(9, None)


@pytest.mark.parametrize(
    "transform",
    [
        lambda table: table,
        lambda table: pickle.loads(pickle.dumps(table)),
        lambda table: xm.Contingency().load_state_dict(table.state_dict()),
        lambda table: table.all_reduce(),
        lambda table: table.to(np.zeros(1)),
    ],
    ids=["itself", "pickle", "state_dict", "all_reduce", "to"],
)
def test_the_void_rule_holds_for_the_tiles_of_an_image(backend, transform):
    table = xm.Contingency(**OPTIONS)
    for tile in TILES:
        table.update(backend(TRUE[tile]), backend(PRED[tile]))
    backend.assert_close(transform(table + xm.Contingency()).score("pq"), 1)
    backend.assert_close(
        table.reset().update(backend(TRUE[:7]), backend(PRED[:7])).score("pq"), 2 / 3
    )


@pytest.mark.parametrize(
    "convert", [np.asarray, lambda x: da.from_array(x, 2)], ids=["numpy", "dask"]
)
@pytest.mark.parametrize("sizes", [(), (2, 3)])
def test_the_void_rule_holds_for_a_sum_of_tables(convert, sizes):
    tables = [
        xm.Contingency(*sizes).update(convert(TRUE[tile]), convert(PRED[tile]), **OPTIONS)
        for tile in TILES
    ]
    assert sum(tables).score("pq") == 1


@pytest.mark.parametrize(
    "convert", [np.asarray, lambda x: da.from_array(x, 3)], ids=["numpy", "dask"]
)
def test_a_fully_overlapped_mask_is_a_false_negative(convert):
    options = {"class_axis": 0, "noise_label": 0}
    table = xm.Contingency(**options)
    for tile in (slice(3), slice(3, None)):
        table.update(convert(MASKS[:, tile]), convert(MASKS[0, tile]))
    restored = pickle.loads(pickle.dumps(table))
    assert table.score("instance_f1") == restored.score("instance_f1") == pytest.approx(2 / 3)
    assert xm.instance_f1_score(convert(MASKS), MASKS[0], **options) == pytest.approx(2 / 3)


def test_a_failed_update_keeps_the_void_counts():
    table = xm.Contingency(2, 3, **OPTIONS).update(TRUE, PRED)
    with pytest.raises(ValueError, match="labels_pred is outside"):
        table.update(TRUE, PRED + 5)
    assert table.score("pq") == 1


def test_a_declared_table_keeps_its_void_counts_on_the_device(backend):
    table = xm.Contingency(2, 3, **OPTIONS)
    for tile in TILES:
        table.update(backend(TRUE[tile]), backend(PRED[tile]))
    backend.assert_close(table.score("pq"), 1)


@pytest.mark.parametrize(
    "transform",
    [
        lambda table: table,
        lambda table: table + table,
        lambda table: pickle.loads(pickle.dumps(table)),
    ],
    ids=["itself", "sum", "pickle"],
)
def test_instance_scores_raise_if_dropped_samples_were_not_counted(transform):
    table = xm.Contingency().update(TRUE, PRED, ignore_label=255)
    assert table.score("purity") == 1
    with pytest.raises(ValueError, match=r"has not counted them\. Create it with noise_label"):
        transform(table).score("pq")


@pytest.mark.parametrize(("dtype", "noise_label"), [(float, -1), (float, 2), (bool, 1)])
@pytest.mark.parametrize("is_reloaded", [False, True])
def test_a_noise_label_after_masks_were_decoded_raises(dtype, noise_label, is_reloaded):
    masks = np.array([[0, 0], [0, 0], [0, 1], [0, 1]], dtype)
    table = xm.Contingency().update([0, 0, 1, 1], masks, cluster_axis=1)
    if is_reloaded:
        table = xm.Contingency().load_state_dict(table.state_dict())
    with pytest.raises(ValueError, match="comes too late"):
        table.score("accuracy", noise_label=noise_label)


def test_a_table_of_labels_accepts_noise_label_when_scoring():
    assert xm.Contingency(2, 2).update([0, 1], [0, 1]).score("acc", noise_label=-1) == 1
