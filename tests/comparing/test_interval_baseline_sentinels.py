"""`interval` checks `baseline`, as it does `labels_pred`, for a `noise_label` that wrapped."""

import numpy as np
import pandas as pd
import pytest

import xmetrics as xm

TRUE = np.tile([0, 0, 1, 1, 2, 2], 10)
PRED = np.tile([0, 0, 1, 2, 2, 2], 10)
BASELINE = np.tile([0, 1, 1, 1, 2, -1], 10)
IS_CLUSTERED = BASELINE != -1


@pytest.mark.parametrize(("dtype", "noise_label"), [("uint8", -1), ("uint16", -1), ("int8", 255)])
def test_wrapped_noise_label_in_baseline_raises(backend, dtype, noise_label):
    baseline = BASELINE.astype(dtype)
    with pytest.raises(ValueError, match=f"dtype of baseline.*pass noise_label={baseline[-1]}"):
        xm.interval(
            backend(TRUE), backend(PRED), "ari", baseline=backend(baseline), noise_label=noise_label
        )


@pytest.mark.parametrize("dtype", ["uint8", "uint64", "UInt8"])
def test_wrapped_noise_label_in_baseline_series_raises(dtype):
    baseline = pd.Series(BASELINE.astype(dtype.lower()), dtype=dtype)
    with pytest.raises(ValueError, match="dtype of baseline"):
        xm.interval(TRUE, PRED, "ari", baseline=baseline, noise_label=-1)


def test_wrapped_value_is_valid_as_noise_label(backend):
    arguments = backend(TRUE), backend(PRED), "ari"
    baseline = backend(BASELINE.astype(np.uint8))
    actual = xm.interval(*arguments, baseline=baseline, noise_label=255)
    expected = xm.interval(TRUE, PRED, "ari", baseline=BASELINE, noise_label=-1)
    backend.assert_close(actual.value, expected.value)


@pytest.mark.parametrize("shape", [(60,), (6, 10)], ids=["vector", "image"])
@pytest.mark.parametrize("option", ["mask", "sample_weight", "ignore_label"])
def test_wrapped_value_in_dropped_samples_is_accepted(backend, option, shape):
    true = backend(np.where(IS_CLUSTERED, TRUE, 9).reshape(shape))
    pred = backend(PRED.reshape(shape))
    value = 9 if option == "ignore_label" else backend(IS_CLUSTERED.reshape(shape))
    options = {option: value, "noise_label": -1}
    baseline = BASELINE.reshape(shape)
    actual = xm.interval(true, pred, "ari", baseline=backend(baseline.astype(np.uint8)), **options)
    expected = xm.interval(true, pred, "ari", baseline=backend(baseline), **options)
    backend.assert_close(actual.value, float(expected.value))
