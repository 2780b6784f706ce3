"""Segmentations with many objects are counted by their runs, without a dense table."""

from dataclasses import replace

import numpy as np
import pytest
from support.helpers import make_labels
from support.probes import record_tuned_calls

import xmetrics as xm
from xmetrics._backends import HOST
from xmetrics._kernels.labels import run_length
from xmetrics._structures.label_batch import LabelBatch

NAMES = ["ari", "vi", "acc", "mbo", "pq"]
SPECIAL_LABELS = {"background_label": 0, "noise_label": 0}


def make_segmentations(n_runs=30_000, k=3000):
    """Return two labellings of four images, with runs of random length, most in distinct cells."""
    lengths = np.random.default_rng(0).geometric(1 / 12, n_runs)
    size = lengths.sum() // 4 * 4
    return [np.repeat(x, lengths)[:size].reshape(4, -1) for x in make_labels(n_runs, k)]


def sum_by_cell(item, true, pred, counts):
    cells, index = np.unique([item, true, pred], axis=1, return_inverse=True)
    return np.vstack([cells, np.bincount(index.ravel(), counts)]).tolist()


@pytest.mark.parametrize("library", ["numpy", "numpy-portable"])
@pytest.mark.parametrize("drops_samples", [False, True])
def test_runs_add_up_to_the_samples(select_backend, library, drops_samples):
    select_backend(library)
    true, pred = (x[None] for x in make_segmentations())
    batch, is_kept = LabelBatch(true, pred, rows_per_item=2), np.ones(true.shape, bool)
    if drops_samples:
        mask = np.random.default_rng(1).random(true.shape) < 0.9
        batch, is_kept = replace(batch, mask=mask, ignore=(7,)), mask & (true != 7)
    item = np.broadcast_to(np.arange(4)[:, None] // 2, true.shape)
    expected = sum_by_cell(item[is_kept], true[is_kept], pred[is_kept], np.ones(is_kept.sum()))
    assert sum_by_cell(*run_length.count_runs(batch, HOST)) == expected


@pytest.mark.parametrize("options", [{}, {"axis": 1}, {"ignore_label": 5}])
@pytest.mark.parametrize("spacing", [1, -(2**50)])
def test_scores_do_not_depend_on_the_order_of_the_pixels(monkeypatch, options, spacing):
    true, pred = (spacing * x for x in make_segmentations())
    options = SPECIAL_LABELS | options
    shuffled = np.random.default_rng(0).permutation(true.shape[1])
    tuned_results = record_tuned_calls(run_length.count_runs, "numba", monkeypatch)
    expected = xm.evaluate(true.take(shuffled, 1), pred.take(shuffled, 1), NAMES, **options)
    assert not tuned_results
    for name, value in xm.evaluate(true, pred, NAMES, **options).items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-12)
    assert len(tuned_results) == 1


def test_a_run_length_table_accepts_further_updates():
    true, pred = make_segmentations()
    table = xm.Contingency().update(true, pred).update(true[0, :9], pred[0, :9])
    concatenated = [np.append(x, x[0, :9]) for x in (true, pred)]
    assert table.score("ari") == pytest.approx(
        xm.adjusted_rand_score(*concatenated, sample_weight=1)
    )
