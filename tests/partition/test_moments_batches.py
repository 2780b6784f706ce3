"""Moments checks the column names and the value range of each batch."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray
from support.helpers import DATA, POINTS, TWO_CLUSTER_LABELS, assert_same_scores, make_blobs
from support.overrides import set_moments_buffer_size

import xmetrics as xm

COLUMNS = {"a": [0.0, 1.0], "b": [100.0, 101.0]}
FRAMES = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "xarray": lambda columns: xarray.DataArray(pd.DataFrame(columns)),
}
NAMES = ["SSEI", "RSI", "CHI", "XBI"]


@pytest.mark.parametrize("n_clusters", [None, 1, 50])
@pytest.mark.parametrize("library", FRAMES)
@pytest.mark.parametrize("second_names", ["ba", "ca"])
def test_columns_are_never_paired_against_their_names(library, n_clusters, second_names):
    first = FRAMES[library](COLUMNS)
    second = FRAMES[library](dict(zip(second_names, reversed(COLUMNS.values()), strict=True)))
    moments = xm.Moments(n_clusters).update(np.asarray(first), [0, 0]).update(first, [0, 0])
    loaded = xm.Moments().load_state_dict(moments.state_dict())
    for target in (moments, loaded, pickle.loads(pickle.dumps(moments)), moments.all_reduce()):
        with pytest.raises(ValueError, match=r"Column 0 of X is '[bc]'.*it is 'a'"):
            target.update(second, [0, 0])
        with pytest.raises(ValueError, match="Column 0 of X"):
            target + xm.Moments(n_clusters).update(second, [0, 0])
        assert target.score("sse") == 2
    assert moments.reset().update(second, [0, 0]).score("sse") == 1


def test_default_column_numbers_pair_by_position_unless_reordered():
    unnamed = pd.DataFrame(np.transpose(list(COLUMNS.values())))
    moments = xm.Moments().update(unnamed, [0, 0])
    with pytest.raises(ValueError, match="Column 0 of X is '1'"):
        moments.update(unnamed[[1, 0]], [0, 0])
    assert moments.update(pd.DataFrame(COLUMNS), [0, 0]).score("sse") == 2


def score_in_batches(points, n_clusters, batch_size, convert=np.asarray):
    moments = xm.Moments(n_clusters)
    for start in range(0, 4, batch_size):
        rows = slice(start, start + batch_size)
        moments.update(convert(points[rows]), convert(TWO_CLUSTER_LABELS[rows]))
    return moments.score("CH")


@pytest.mark.parametrize("n_clusters", [None, 2, 50])
@pytest.mark.parametrize("batch_size", [1, 2, 4])
class TestRange:
    @pytest.mark.parametrize("scale", [1e-149, 1e149])
    def test_spread_within_the_limits_is_accurate(self, n_clusters, batch_size, scale):
        assert score_in_batches(POINTS * scale, n_clusters, batch_size) == pytest.approx(32)

    @pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e-160, 6e153, 1e170])
    def test_spread_beyond_the_limits_raises(self, n_clusters, batch_size, scale):
        with pytest.raises(ValueError, match="1e150"):
            score_in_batches(np.c_[POINTS * scale, np.ones(4)], n_clusters, batch_size)

    def test_underflow_raises_on_a_device(self, select_backend, n_clusters, batch_size):
        with pytest.raises(ValueError, match="underflow"):
            score_in_batches(
                POINTS * 1e-170, n_clusters, batch_size, select_backend("torch-device")
            )

    def test_equal_points_do_not_count_as_underflow(self, n_clusters, batch_size):
        assert score_in_batches(POINTS * 0 + 0.1, n_clusters, batch_size) == 1


def test_an_underflowing_batch_is_valid_after_a_normal_one_is_added():
    moments = xm.Moments().update(POINTS * 1e-170, TWO_CLUSTER_LABELS)
    with pytest.raises(ValueError, match="underflow"):
        moments.validate()
    assert moments.update(POINTS, TWO_CLUSTER_LABELS).score("sse") == pytest.approx(21.5)


def test_small_batches_of_many_declared_clusters_equal_one_call(backend, monkeypatch):
    set_moments_buffer_size(monkeypatch, 1 << 12)
    (X, y), row = make_blobs(120, 3, 40, np.float32), np.arange(120)
    per_row = {"mask": row % 5 > 0, "sample_weight": row % 3}
    X[~per_row["mask"]] = np.nan
    moments = xm.Moments(100, noise_label=7)
    for rows in np.array_split(row, 10):
        options = {name: backend(values[rows]) for name, values in per_row.items()}
        moments.update(backend(X[rows]), backend(y[rows]), **options)
    expected = xm.evaluate_internal(X, y, NAMES, noise_label=7, **per_row)
    assert_same_scores(backend, moments.validate().scores(NAMES), expected)


@pytest.mark.parametrize(
    ("points", "labels", "message"),
    [
        (POINTS + np.inf, TWO_CLUSTER_LABELS, "X has NaN or infinite"),
        (POINTS, TWO_CLUSTER_LABELS + 99, "outside"),
    ],
)
def test_an_invalid_small_batch_is_reported(select_backend, points, labels, message):
    with pytest.raises(ValueError, match=message):
        xm.Moments(100).update(points, labels)
    device = select_backend("torch-device")
    moments = xm.Moments(100).update(device(points), device(labels))
    assert moments.score("sse").isnan()
    with pytest.raises(ValueError, match=message):
        moments.validate()


def test_released_declared_moments_still_load():
    saved = pickle.loads((DATA / "internal_states_format_1.pkl").read_bytes())["declared"]
    for moments in (saved["moments"], xm.Moments().load_state_dict(saved["state_dict"])):
        assert moments.update([[0.5]], [0]).update(POINTS, TWO_CLUSTER_LABELS).score("sse") == 2
