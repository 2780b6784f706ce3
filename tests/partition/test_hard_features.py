"""Features in common containers, and data on which float32 distances lose precision."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch
from support.helpers import (
    INTERNAL_INDICES,
    POINTS,
    TWO_CLUSTER_LABELS,
    assert_same_scores,
    compute_reference_indices,
    make_blobs,
)

import xmetrics as xm

COMMON_INDICES = ["SI", "CHI", "DBI", "DI"]


@pytest.mark.parametrize(
    ("X", "y", "expected"),
    [
        (POINTS + 1e9, TWO_CLUSTER_LABELS, {"DBI": 1 / 4, "SI": 47 / 63}),
        (np.float32(POINTS + 1e7), TWO_CLUSTER_LABELS, {"CHI": 32, "SI": 47 / 63}),
        (np.float16(POINTS * 200), TWO_CLUSTER_LABELS, {"CHI": 32}),
        (np.uint8(POINTS * 50), TWO_CLUSTER_LABELS > 0, {"CHI": 32, "DI": 3}),
        (POINTS * 1e-9, TWO_CLUSTER_LABELS[:, None], {"DBI": 1 / 4}),
        *[
            (POINTS * s, TWO_CLUSTER_LABELS, {"DBI": 1 / 4, "SI": 47 / 63, "DRI": 17})
            for s in (1e200, 2.0**-1070)
        ],
        (
            np.float32(np.tile(np.c_[[0, 1, 4, 5, 4096, 4097]], 64)),
            np.arange(6) // 2,
            {"SI": 0.8306063709277354},
        ),
        (POINTS, np.zeros(4, int), dict(zip(COMMON_INDICES, [-1, 0, 1e10, 0], strict=True))),
        (POINTS, np.arange(4), dict(zip(COMMON_INDICES, [0, 0, 1e10, 0], strict=True))),
        (np.c_[[-1.0, 1, -2, 2]], TWO_CLUSTER_LABELS, {"DBI": 1e10}),
        (np.c_[[0.0, 0, 1, 2, -1, 0]], np.arange(6) // 3, {"DBI": 1e10, "BI": 1e10}),
        (
            np.c_[POINTS * 1e-170, np.ones(4)],
            TWO_CLUSTER_LABELS,
            {"SI": 47 / 63, "CHI": 32, "DBI": 1 / 4},
        ),
        (np.c_[[0.0, 0, 3, 3]], TWO_CLUSTER_LABELS, {"CHI": 1, "DI": 0}),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.also_on("triton")
def test_extreme_and_degenerate_features_give_known_values(backend, X, y, expected):
    is_strict_half = X.dtype == np.float16 and "strict" in backend.name
    convert = backend if backend.can_represent(X) and not is_strict_half else np.asarray
    assert_same_scores(
        backend, xm.evaluate_internal(convert(X), convert(y), list(expected)), expected
    )


X, Y = make_blobs(600, 5, 4)
X = np.round(4 * (X + 15))  # exact in every type below


@pytest.mark.parametrize(
    "features",
    [
        X.astype(np.uint8),
        X.astype(np.float16),
        X.astype(">f8"),
        np.float32(X * 2.0**70),
        np.float32(X * 2.0**-90),
        np.float32(X * 2.0**120),
        np.asfortranarray(X),
        np.broadcast_to(X, X.shape),
        X.tolist(),
        pd.DataFrame(X),
        pd.DataFrame(X).astype({0: "Int64", 1: "Float32"}),
        pl.DataFrame(X),
        torch.tensor(X).bfloat16(),
        torch.tensor(X, requires_grad=True),
    ],
    ids=lambda x: f"{type(x).__name__}-{getattr(x, 'dtype', '')}",
)
def test_any_container_scores_as_float64_numpy(select_backend, features):
    values = features.detach().double() if torch.is_tensor(features) else features
    expected = xm.evaluate_internal(np.array(np.asarray(values), float), Y, INTERNAL_INDICES)
    actual = xm.evaluate_internal(features, pd.Series(list("abcd"))[Y], INTERNAL_INDICES)
    assert_same_scores(select_backend("numpy"), actual, expected, rtol=1e-6, atol=1e-6)


def make_difficult_blobs(name, n=1300):
    rng = np.random.default_rng(0)
    X, y = make_blobs(n, 2 if name == "plane" else 40, n // 4 if name == "many" else 3)
    if name == "far":
        X += 1e5
    if name == "tight beside far":
        X = X * 1e-3 + 4096 * (y == 2)[:, None]
    if name == "split clusters":
        X = X * 1e-3 + 100 * rng.integers(0, 2, (n, 1))
    if name == "pulled":  # a few far points pull the centres away from all the others
        X[:40] += 3000
    if name == "duplicates":
        X = X[np.arange(n) % 12]
        y = y[np.arange(n) % 12]
    if name == "outlier":
        X[0] = 1e20
    if name == "uneven":
        y = np.minimum(rng.zipf(1.7, n), 60)
    return X, y


DIFFICULT_CASES = [
    "far",
    "tight beside far",
    "split clusters",
    "duplicates",
    "outlier",
    "plane",
    "pulled",
]


def check_distances(backend, X, y):
    expected = compute_reference_indices(X, y)
    with torch.autocast("cpu"):
        actual = xm.evaluate_internal(backend(X), backend(y), list(expected))
    tolerance = 1e-6 if X.dtype == np.float32 else 1e-9
    name = "silhouette_samples"
    backend.assert_close(actual.pop(name), expected.pop(name), rtol=0, atol=tolerance)
    assert_same_scores(backend, actual, expected, rtol=tolerance, atol=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [*DIFFICULT_CASES, "many", "uneven"])
def test_distances_stay_accurate(backend, name, dtype):
    X, y = make_difficult_blobs(name)
    check_distances(backend, X.astype(dtype if backend.supports_64_bit else np.float32), y)


@pytest.mark.parametrize("name", DIFFICULT_CASES)
def test_triton_distances_stay_accurate(select_backend, name):
    X, y = make_difficult_blobs(name, 400)
    check_distances(select_backend("triton"), np.float32(X), y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_silhouette_stays_accurate_with_many_duplicates(dtype):
    score = xm.silhouette_score(
        np.tile(POINTS, (7500, 1)).astype(dtype), np.tile(TWO_CLUSTER_LABELS, 7500)
    )
    assert score == pytest.approx(0.8730074068429958, abs=1e-7)


@pytest.mark.parametrize("name", COMMON_INDICES)
def test_the_error_for_a_single_cluster_gives_the_cluster_count(name):
    assert np.isnan(xm.evaluate_internal(POINTS, [0] * 4, name, finite_value=np.nan)[name])
    with pytest.raises(ValueError, match=r"there are 1 cluster\(s\)"):
        xm.evaluate_internal(POINTS, [0] * 4, name, force_finite=False)


@pytest.mark.parametrize("name", INTERNAL_INDICES)
@pytest.mark.parametrize("y", [TWO_CLUSTER_LABELS, TWO_CLUSTER_LABELS * 0, np.arange(4)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_features_must_be_finite(name, y, value):
    with pytest.raises(ValueError, match="X has NaN or infinite"):
        getattr(xm, name)(np.c_[[0, 1, 4, value]], y)


@pytest.mark.also_on("triton")
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "sqeuclidean"])
def test_features_must_be_finite_at_any_size_and_metric(backend, metric):
    X, y = make_blobs(9000, 4, 3, np.float32)
    X[4321, 2] = np.nan
    with pytest.raises(ValueError, match="X has NaN or infinite"):
        xm.silhouette_score(backend(X), backend(y), metric=metric)


@pytest.mark.parametrize(
    ("X", "y", "options", "error", "message"),
    [
        (POINTS[:, 0], TWO_CLUSTER_LABELS, {}, ValueError, r"shape \(4,\).*X\[:, None\]"),
        (POINTS, TWO_CLUSTER_LABELS[:3], {}, ValueError, r"\(4, 1\) and labels \(3,\)"),
        (POINTS[:0], TWO_CLUSTER_LABELS[:0], {}, ValueError, r"\(0, 1\) and labels \(0,\)"),
        (POINTS, [0, 0, 1, None], {}, ValueError, "labels has missing"),
        (POINTS.astype(str), TWO_CLUSTER_LABELS, {}, TypeError, "X must hold real numbers"),
        (POINTS, TWO_CLUSTER_LABELS, {"metric": "precomputed"}, ValueError, "needs a square"),
        (
            abs(POINTS - POINTS.T) + np.eye(4),
            TWO_CLUSTER_LABELS,
            {"metric": "precomputed"},
            ValueError,
            "diagonal",
        ),
        (POINTS - POINTS.T, TWO_CLUSTER_LABELS, {"metric": "precomputed"}, ValueError, "negative"),
        (
            np.zeros((4, 4)),
            TWO_CLUSTER_LABELS,
            {"metric": "precomputed", "names": COMMON_INDICES},
            ValueError,
            "needs features",
        ),
        (POINTS, TWO_CLUSTER_LABELS, {"metrik": "cosine"}, TypeError, "'metrik' is not an option"),
        (POINTS, TWO_CLUSTER_LABELS, {"metric": "cosin"}, ValueError, "metric='cosin'"),
        (
            scipy.sparse.csr_array(POINTS),
            TWO_CLUSTER_LABELS,
            {"names": "dbcv"},
            TypeError,
            "X.toarray",
        ),
    ],
)
def test_invalid_input_raises(X, y, options, error, message):
    with pytest.raises(error, match=message):
        xm.evaluate_internal(X, y, **{"names": "SI", **options})


@pytest.mark.parametrize("step", [1, -1], ids=["last row", "first row"])
def test_an_outlier_in_any_row_costs_no_precision(backend, step):
    X = np.random.default_rng(0).normal(0.1, 1e-3, (400_000, 1)).astype(np.float32)
    X[-1] = 1234.567
    expected, y = X.var(dtype=float) * len(X), backend(np.zeros(len(X), int))
    backend.assert_close(xm.sum_squared_error_index(backend(X[::step]), y), expected, rtol=1e-11)


def test_noise_needs_no_cosine_distance():
    X, y = make_blobs(30, 3, 2)
    expected = xm.density_based_clustering_validation_index(X, y, metric="cosine") * 30 / 31
    actual = xm.evaluate_internal([*X, [0, 0, 0]], [*y, -1], "dbcv", metric="cosine")
    assert actual["dbcv"] == pytest.approx(expected)
