"""Updating, adding and resetting a `Contingency`."""

import copy

import numpy as np
import pytest
import torch
from support.backends import to_numpy
from support.helpers import ARI, PRED, TRUE, compute_crosstab, make_labels

import xmetrics as xm


@pytest.mark.parametrize("relabel", [lambda x: x, lambda x: x * 10**6 - 7, lambda x: x.astype(str)])
def test_small_batches_equal_the_pooled_data(backend, relabel):
    true, pred = make_labels(6000, 300)
    table = xm.Contingency()
    for rows in np.array_split(np.argsort(true + pred), 40):
        table.update(backend(relabel(true[rows])), backend(pred[rows]))
    assert to_numpy(table.classes).tolist() == np.unique(relabel(true)).tolist()
    assert np.array_equal(to_numpy(table.counts), compute_crosstab(relabel(true), pred))
    assert np.array_equal(table.sparse_counts().toarray(), compute_crosstab(relabel(true), pred))


def test_the_table_keeps_no_view_of_its_input():
    true, counts = TRUE * 10**6, np.eye(2, dtype=int)
    tables = xm.Contingency().update(true, PRED), xm.Contingency.from_counts(counts)
    true[:], counts[:], tables[1].counts[:] = 0, 7, 7
    assert [table.score("ari") for table in tables] == pytest.approx([ARI, 1])


def test_labels_of_several_integer_types_merge_by_value():
    table = xm.Contingency().update(np.int8([-1, 1]), [0, 0]).update([True], [0])
    table.update(np.uint64([2**64 - 1, 1]), [0, 0]).update([2**70, 1.0], [0, 0])
    assert table.classes.tolist() == [-1, 1, 2**64 - 1, 2**70]
    assert table.counts.ravel().tolist() == [1, 4, 1, 1]


@pytest.mark.parametrize("sizes", [(), (3, 3)])
@pytest.mark.parametrize("is_reset", [False, True], ids=["new", "reset"])
def test_a_table_without_samples_has_no_score(sizes, is_reset):
    table = xm.Contingency(*sizes)
    if is_reset:
        table = table.update(TRUE, PRED).reset()
    with pytest.raises(ValueError, match="no samples"):
        table.score("ari")
    with pytest.raises(ValueError, match="no samples"):
        table.matching()
    assert table.counts.shape == (sizes or (0, 0))


@pytest.mark.parametrize("sizes", [(), (3, 3)])
@pytest.mark.also_on("triton", "jax-device")
def test_updates_must_share_a_batch_shape_until_reset(backend, sizes):
    true, pred = backend(np.stack([TRUE, PRED])), backend(PRED)
    table = xm.Contingency(*sizes, axis=-1).update(true, pred).update(true, pred)
    assert to_numpy(table.counts).tolist() == [
        (2 * compute_crosstab(x, PRED)).tolist() for x in (TRUE, PRED)
    ]
    with pytest.raises(ValueError, match="do not add item by item"):
        table.update(pred, pred)
    backend.assert_close(table.reset().score("acc"), [np.nan, np.nan])
    backend.assert_close(table.update(pred, pred).score("acc"), 1)
    grouped = xm.Contingency(*sizes).update(backend(TRUE), pred, groups=backend(0 * TRUE))
    backend.assert_close(
        grouped.update(pred, pred, groups=backend(0 * TRUE + 2)).score("ari"), [ARI, np.nan, 1]
    )


@pytest.mark.also_on("triton", "jax-device")
def test_declared_rows_are_listed_even_if_empty(backend):
    table = xm.Contingency(n_classes=4).update(backend(TRUE), backend(PRED * 5))
    assert (to_numpy(table.classes).tolist(), to_numpy(table.clusters).tolist()) == (
        [0, 1, 2, 3],
        [0, 5, 10],
    )
    assert to_numpy(table.counts)[3].tolist() == [0, 0, 0]
    total = table + xm.Contingency.from_counts(backend([[1, 2]]))
    assert to_numpy(total.counts).tolist() == [[3, 2, 0, 0], [0, 0, 1, 1], [0, 0, 0, 2]]


@pytest.mark.parametrize("sizes", [(), (3, 3)])
@pytest.mark.also_on("triton", "jax-device")
def test_to_moves_the_counts_to_another_backend(backend, sizes):
    table = xm.Contingency(*sizes).update(TRUE[:3], PRED[:3]).to(backend(TRUE))
    backend.assert_close(table.update(backend(TRUE[3:]), backend(PRED[3:])).score("ari"), ARI)
    assert table.to(torch.device("cpu")).score("ari").item() == pytest.approx(ARI)
    assert "torch on meta" in repr(table.to("meta"))


def test_a_table_from_inference_mode_can_be_updated_outside_it(select_backend):
    device = select_backend("torch-device")
    with torch.inference_mode():
        table = xm.Contingency(3, 3).update(device(PRED), device(PRED))
    device.assert_close(table.reset().update(device(TRUE), device(PRED)).score("ari"), ARI)


@pytest.mark.parametrize("sizes", [(), (3, 3)])
@pytest.mark.also_on("triton")
def test_empty_batches_accept_groups_and_ignore_label(backend, sizes):
    empty = backend(np.zeros(0, int))
    table = xm.Contingency(*sizes).update(empty, empty, groups=empty)
    backend.assert_close(
        table.update(backend(TRUE), backend(PRED), groups=backend(0 * TRUE)).score("ari"), [ARI]
    )
    assert xm.Contingency(ignore_label="x").update([], []).counts.size == 0


@pytest.mark.parametrize("sizes", [(), (3, 3)])
@pytest.mark.also_on("triton")
def test_a_reset_table_accepts_any_batch_shape(backend, sizes):
    true, pred = backend(TRUE), backend(PRED)
    empty_table = xm.Contingency(*sizes).update(true, pred, groups=true).reset()
    backend.assert_close(
        (empty_table + xm.Contingency(*sizes).update(true, pred)).score("ari"), ARI
    )
    backend.assert_close(copy.deepcopy(empty_table).update(true, pred).score("ari"), ARI)


def test_dates_merge_across_units():
    days = np.array(["2020-01-01", "2021-01-01"], "M8[s]")
    table = xm.Contingency().update(days, [0, 1]).update(days.astype("M8[ns]"), [0, 1])
    assert (table.classes == days).all()
    assert table.counts.tolist() == [[2, 0], [0, 2]]


def test_builtin_sum_returns_an_independent_table():
    tables = [xm.Contingency().update(TRUE[rows], PRED[rows]) for rows in (slice(3), slice(3, 6))]
    assert sum(tables).score("ari") == pytest.approx(ARI)
    assert sum(tables[:1]).update(TRUE, PRED).counts.sum() == 3 * tables[0].counts.sum()
