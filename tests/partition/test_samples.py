"""Masks, weights and groups give what subsetting and repeating give."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from support.helpers import (
    INTERNAL_INDICES,
    POINTS,
    TWO_CLUSTER_LABELS,
    assert_same_scores,
    make_blobs,
)

import xmetrics as xm

DBCV, PER_SAMPLE = "density_based_clustering_validation_index", "silhouette_samples"
WEIGHTED_INDICES = [name for name in INTERNAL_INDICES if name != DBCV]
INTEGER_WEIGHT_INDICES = [
    PER_SAMPLE,
    "silhouette_index",
    "simplified_silhouette_index",
    "calinski_harabasz_index",
]
INTEGER_WEIGHT_INDICES += ["beale_index"]
TOLERANCE = {"rtol": 1e-6, "atol": 1e-6}

X, Y = make_blobs(60, 3, 4, np.float32)
ROW_INDEX = np.arange(60)
MASK, WEIGHTS = ROW_INDEX % 5 != 1, ROW_INDEX * 7 % 4


def scatter_to_rows(values, rows, n=60):
    per_sample = np.full(n, np.nan)
    per_sample[rows] = values
    return per_sample


def score_repeated_rows(X, y, weights, names, **options):
    rows = np.repeat(np.arange(len(y)), weights)
    X = X[rows][:, rows] if options.get("metric") == "precomputed" else X[rows]
    scores = xm.evaluate_internal(X, y[rows], names, **options)
    return scores | {PER_SAMPLE: scatter_to_rows(scores[PER_SAMPLE], rows, len(y))}


def test_a_mask_is_a_subset_and_hides_nan(backend):
    points, labels = np.where(MASK[:, None], X, np.float32("nan")), np.where(MASK, Y, np.nan)
    actual = xm.evaluate_internal(
        backend(points), backend(labels), INTERNAL_INDICES, mask=backend(MASK)
    )
    assert_same_scores(
        backend, actual, score_repeated_rows(X, Y, MASK * 1, INTERNAL_INDICES), **TOLERANCE
    )


def test_a_weight_repeats_its_point(backend):
    points = np.where(WEIGHTS[:, None] > 0, X, np.float32("nan"))
    actual = xm.evaluate_internal(
        backend(points), backend(Y), WEIGHTED_INDICES, sample_weight=WEIGHTS
    )
    assert_same_scores(
        backend, actual, score_repeated_rows(X, Y, WEIGHTS, WEIGHTED_INDICES), **TOLERANCE
    )


@pytest.mark.parametrize("between", ["nearest", "mean"])
@pytest.mark.parametrize(
    "metric", ["cosine", "sqeuclidean", "manhattan", "precomputed", "mahalanobis", "seuclidean"]
)
def test_a_weight_repeats_its_point_under_every_metric(select_backend, metric, between):
    points = cdist(X, X) if metric == "precomputed" else np.float64(X)
    options = {"names": [PER_SAMPLE, "SI", "DHI", "dunn"], "metric": metric, "between": between}
    expected = score_repeated_rows(points, Y, WEIGHTS, **options)
    takes_sparse = metric not in ("mahalanobis", "seuclidean")
    for features in (points, scipy.sparse.csr_array(points)) if takes_sparse else (points,):
        actual = xm.evaluate_internal(features, Y, sample_weight=WEIGHTS, **options)
        assert_same_scores(select_backend("numpy"), actual, expected)


@pytest.mark.parametrize("name", ["numpy", "numpy-portable", "triton"])
def test_weights_apply_across_tiles_and_near_duplicates(select_backend, name):
    X, y = make_blobs(700, 6, 2, np.float32)
    X[::3] = 50 + X[::3] * 1e-4
    backend = select_backend(name)
    y, weights = np.where(y, y, np.arange(700) % 9), 1 + np.arange(700) % 3
    names = [PER_SAMPLE, "dunn", "DB", "CH"]
    actual = xm.evaluate_internal(backend(X), backend(y), names, sample_weight=backend(weights))
    assert_same_scores(
        backend, actual, score_repeated_rows(np.float64(X), y, weights, names), **TOLERANCE
    )


@pytest.mark.parametrize("name", ["numpy", "torch-device", "triton"])
def test_fractional_weights_scale_an_index_or_raise(select_backend, name):
    backend = select_backend(name)
    weight_scale = 4 / WEIGHTS.sum()  # the scaled weights sum to the number of clusters
    powers = dict.fromkeys(["MSEI", "RSI", "LSRI", "XBI", "DBI", "HI", "DRI", "DI", "DHI"], 0)
    powers |= {"SSEI": 1, "BHI": 1, "BRI": 1, "LDRI": 1, "KDI": 3}
    unscaled = score_repeated_rows(X, Y, WEIGHTS, [PER_SAMPLE, *powers])
    actual = xm.evaluate_internal(
        backend(X), backend(Y), powers, sample_weight=WEIGHTS * weight_scale
    )
    assert_same_scores(
        backend, actual, {key: unscaled[key] * weight_scale ** powers[key] for key in powers}
    )
    for index in INTEGER_WEIGHT_INDICES:
        with pytest.raises(ValueError, match="sample_weight has fractions"):
            getattr(xm, index)(backend(X), backend(Y), sample_weight=WEIGHTS / 2)
    assert xm.davies_bouldin_score(POINTS, range(4), sample_weight=[0.25] * 4) == 1e10


def test_each_group_is_scored_separately(backend):
    groups, noisy = np.array([3, 0, 1])[ROW_INDEX // 7 % 3], np.where(ROW_INDEX % 11 == 0, -1, Y)
    mask = MASK & (groups != 1)
    actual = xm.evaluate_internal(
        backend(X), backend(noisy), INTERNAL_INDICES,
        groups=backend(groups), n_groups=5, mask=mask, noise_label=-1,
    )  # fmt: skip
    expected = {name: np.full(60 if name == PER_SAMPLE else 5, np.nan) for name in INTERNAL_INDICES}
    for group in (0, 3):
        rows = mask & (groups == group)
        group_scores = xm.evaluate_internal(X[rows], noisy[rows], INTERNAL_INDICES, noise_label=-1)
        for name, value in group_scores.items():
            expected[name][rows if name == PER_SAMPLE else group] = value
    assert_same_scores(backend, actual, expected, **TOLERANCE)


@pytest.mark.parametrize("convert", [list, pd.Categorical])
def test_named_groups_are_sorted_and_dropped_rows_need_no_name(convert):
    groups = np.array(["b", "a"], object)[ROW_INDEX // 30]
    expected = [
        xm.calinski_harabasz_score(X[r], Y[r])
        for r in (MASK & (ROW_INDEX >= 30), MASK & (ROW_INDEX < 30))
    ]
    labels, groups = np.where(MASK, Y.astype(str), None), np.where(MASK, groups, None)
    actual = xm.calinski_harabasz_score(X, convert(labels), groups=convert(groups), mask=MASK)
    assert actual.tolist() == pytest.approx(expected)
    assert np.isnan(xm.silhouette_samples(X, Y, groups=Y, mask=False)).all()


def test_dbcv_gives_cluster_validities_for_each_group():
    scores, by_cluster = getattr(xm, DBCV)(X, Y, groups=ROW_INDEX // 30 * 2, return_type="both")
    group_scores = getattr(xm, DBCV)(X[30:], Y[30:], return_type="both")
    assert (scores[2], by_cluster[2], by_cluster[1]) == (*group_scores, {})


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_between_mean_averages_over_all_other_clusters(backend, metric):
    distances, is_same_cluster = cdist(X, X, metric), Y[:, None] == Y
    a = (distances * is_same_cluster).sum(1) / (is_same_cluster.sum(1) - 1)
    b = (distances * ~is_same_cluster).sum(1) / (~is_same_cluster).sum(1)
    actual = xm.evaluate_internal(
        backend(X), backend(Y), [PER_SAMPLE, "SI"], metric=metric, between="mean"
    )
    per_sample = (b - a) / np.maximum(a, b)
    assert_same_scores(
        backend, actual, {PER_SAMPLE: per_sample, "SI": per_sample.mean()}, **TOLERANCE
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 0.87535021533182), ({"metric": "cosine", "between": "mean"}, 0.716544435511738)],
)
def test_batch_asw_and_bras_match_scib_metrics(options, expected):
    """As `silhouette_batch` and `bras` of scib-metrics 0.5.10 gave them, in float64."""
    i = np.arange(1, 201)
    cell_type = i % 4
    batch = np.where(cell_type == 3, 0, i * i % 7 % 3)  # one type is in one batch, and is skipped
    X = np.sin(np.outer(i, [1, 2.3, 3.7, 5.1]) ** 1.1) + cell_type[:, None]
    X[:, 0] += batch
    per_sample = xm.silhouette_samples(X, batch, groups=cell_type, finite_value=np.nan, **options)
    assert pd.Series(1 - abs(per_sample)).groupby(cell_type).mean().mean() == pytest.approx(
        expected, 1e-9
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mask": [1, 1, 0, 1]}, TypeError, "mask must be boolean"),
        ({"mask": [True] * 3}, ValueError, r"mask has shape \(3,\), but there are 4"),
        ({"mask": False}, ValueError, "Every sample is dropped by mask"),
        ({"sample_weight": [1, -1, np.nan, 1]}, ValueError, "NaN in 2 sample"),
        ({"sample_weight": 2, "names": "dbcv"}, ValueError, "DBCV takes no sample_weight"),
        ({"sample_weight": 2, "sample_size": 4}, ValueError, "sample_size draws rows"),
        ({"groups": [0, 0, -1, 0]}, ValueError, "groups is outside"),
        ({"groups": TWO_CLUSTER_LABELS, "n_groups": 1}, ValueError, "groups is outside"),
        ({"groups": TWO_CLUSTER_LABELS / 1}, TypeError, "groups must be integers or names"),
        ({"groups": list("aabb"), "n_groups": 2}, ValueError, "Leave n_groups out"),
        ({"groups": 0, "multi_output": True, "sample_size": 4}, ValueError, "which group"),
        ({"n_groups": 2}, ValueError, "groups is missing"),
        ({"noise_label": -1, "noise": "singletons"}, ValueError, "Internal indices drop noise"),
        ({"noise": "drop"}, ValueError, "noise_label"),
        ({"between": "far"}, ValueError, "between must be one of"),
    ],
)
def test_invalid_options_raise(options, error, message):
    with pytest.raises(error, match=message):
        xm.evaluate_internal(POINTS, TWO_CLUSTER_LABELS, **{"names": "SI", **options})


def test_noise_rows_of_dbcv_may_hold_nan():
    points, y = [[0], [1], [5], [6], [np.nan]], [0, 0, 1, 1, -1]
    assert xm.density_based_clustering_validation_index(points, y) == pytest.approx(0.6)
