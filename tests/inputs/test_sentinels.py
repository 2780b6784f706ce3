"""How `ignore_label`, `background_label` and `noise_label` match labels of another type."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.backends import to_numpy
from support.helpers import POINTS

import xmetrics as xm

OTHER_LABELS = np.array([0, 0, 1, 1])
OPTIONS = ["ignore_label", "background_label", "noise_label"]


def order_arguments(option, labels, other):
    """Return (labels_true, labels_pred), with `labels` as the one that `option` applies to."""
    return (other, labels) if option == "noise_label" else (labels, other)


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize(
    ("dtype", "label"),
    [
        ("uint8", -1),
        ("uint8", -100),
        ("uint8", 65535),
        ("uint16", -1),
        ("uint32", -1),
        ("uint64", -1),
        ("int8", 255),
        ("int16", 65535),
    ],
)
def test_a_wrapped_sentinel_raises(backend, option, dtype, label):
    labels = np.array([0, 0, 1, label]).astype(dtype)
    if not backend.supports_64_bit and dtype == "uint64":
        pytest.skip("The backend has no uint64.")
    arguments = order_arguments(option, backend(labels), backend(OTHER_LABELS))
    with pytest.raises(ValueError, match=f"pass {option}={labels[-1]}"):
        xm.purity_score(*arguments, **{option: label})
    expected = xm.purity_score(*order_arguments(option, [0, 0, 1, 9], OTHER_LABELS), **{option: 9})
    backend.assert_close(xm.purity_score(*arguments, **{option: labels[-1]}), expected)
    mask = backend([True, True, True, False])
    backend.assert_close(xm.purity_score(*arguments, mask=mask, **{option: label}), 1)


@pytest.mark.also_on("triton")
@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("size", [2, 256])
def test_a_wrapped_sentinel_is_never_counted_with_declared_sizes(backend, option, size):
    labels = backend([[0, 0, 1, 1], [0, 0, 1, 255]], np.uint8)
    arguments = order_arguments(option, labels, backend(OTHER_LABELS))
    table = xm.Contingency(*order_arguments(option, size, 2), axis=-1, **{option: -1})
    if not backend.validates_eagerly:
        assert np.isnan(to_numpy(table.update(*arguments).score("ari"))).tolist() == [False, True]
    with pytest.raises(ValueError, match=f"{option}=-1"):
        table.update(*arguments).validate()


@pytest.mark.parametrize(
    "options", [{"ignore_label": [-1, 255]}, {"ignore_label": -1, "background_label": 255}]
)
def test_a_wrapped_value_that_is_also_a_special_label_is_accepted(options):
    assert xm.rand_score(np.uint8([0, 0, 1, 255]), OTHER_LABELS, **options) == 1


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([0, None, 1, 255], dtype="UInt8"),
        pd.Series([0, None, 1, 255], dtype="uint8[pyarrow]"),
        pd.DataFrame(np.uint8([0, 0, 1, 255])),
        pl.Series([0, None, 1, 255], dtype=pl.UInt8),
        pa.array([0, None, 1, 255], pa.uint8()),
        da.from_array(np.uint8([0, 0, 1, 255]), 2),
        list(np.uint8([0, 0, 1, 255])),
    ],
)
def test_a_wrapped_sentinel_raises_in_any_container(labels):
    with pytest.raises(ValueError, match="pass ignore_label=255"):
        xm.rand_score(labels, OTHER_LABELS, ignore_label=-1, mask=[True, False, True, True])


@pytest.mark.parametrize(
    "score",
    [
        lambda labels: xm.coverage(labels, noise_label=-1),
        lambda labels: xm.agreement([OTHER_LABELS, labels], "ari", noise_label=-1),
        lambda labels: xm.compare([labels], labels_true=OTHER_LABELS, noise_label=-1),
        lambda labels: xm.evaluate_soft(labels, np.eye(4), ignore_label=-1),
    ],
)
def test_a_wrapped_sentinel_raises_in_every_interface(score):
    with pytest.raises(ValueError, match="_label=255"):
        score(np.uint8([0, 0, 1, 255]))


def test_codes_of_string_labels_are_not_wrapped_sentinels():
    assert xm.coverage([str(i) for i in range(255)] + ["-1"], noise_label=-1) == 255 / 256


@pytest.mark.parametrize(
    ("labels", "noise_label", "noise_count"),
    [
        (["-1.0", "-1.0", "0.0", "1.0"], -1, 2),
        (["-1", "-1", "0", "1"], -1.0, 2),
        ([b"-1", b"-1", b"0", b"1"], -1, 2),
        (["-1", "-1", "+a", "b"], -1, 2),
        (["a", "a", "b", "c"], -1, 0),
        (["0_0", "0_0", "0_1", "1_0"], 0, 0),
        (pd.to_datetime(["2020", "2020", "2021", "2022"]), pd.Timestamp("2020"), 2),
    ],
)
def test_label_scores_and_indices_find_the_same_noise(labels, noise_label, noise_count):
    assert xm.coverage(labels, noise_label=noise_label) == 1 - noise_count / 4
    silhouettes = xm.silhouette_samples(POINTS, labels, noise_label=noise_label)
    assert np.isnan(silhouettes).sum() == noise_count


@pytest.mark.parametrize(
    "score",
    [
        lambda X, y: xm.silhouette_score(X, y, noise_label=-1),
        lambda X, y: xm.silhouette_score(X, y[None, :], axis=-1, noise_label=-1),
        lambda X, y: xm.evaluate_internal(X, y, ["dbcv"]),
        lambda X, y: xm.cluster_report(X, y, noise_label=-1),
        lambda X, y: xm.Moments(noise_label=-1).update(X, y),
    ],
)
def test_wrapped_noise_raises_in_internal_indices(backend, score):
    with pytest.raises(ValueError, match="pass noise_label=255"):
        score(backend(POINTS), backend([0, 0, 1, 255], np.uint8))


def test_wrapped_noise_is_never_a_declared_cluster(backend):
    data = backend(POINTS), backend([0, 0, 1, 255], np.uint8)
    with pytest.raises(ValueError, match="noise_label"):
        xm.Moments(256, noise_label=-1).update(*data).validate()


def test_noise_label_matches_every_string_form_of_its_value():
    assert xm.coverage(["-1", "-1.0", "0", "1"], noise_label=-1) == 0.5


def test_masks_without_noise_take_fractional_weights():
    masks, weights = np.eye(2, dtype=bool)[OTHER_LABELS], [0.5] * 4
    assert xm.v_measure_score(OTHER_LABELS, masks, cluster_axis=1, sample_weight=weights) == 1
