"""Memory follows the stored input, not the greatest id or the dense shape."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import pdist
from support.helpers import POINTS, TWO_CLUSTER_LABELS, make_blobs
from support.overrides import limit_thread_count

import xmetrics as xm

CENTROID_INDICES = ["SSEI", "RSI", "CHI", "BI", "LSRI", "BRI", "XBI", "HI", "DBI", "SSI", "DRI"]


def measure_peak_bytes(function):
    function()  # loads kernels
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_distant_group_ids_cost_only_the_result():
    points, labels = np.tile(POINTS, (2, 1)), np.tile(TWO_CLUSTER_LABELS, 2)
    groups = np.repeat([0, 5_000_000], 4)
    scores = xm.calinski_harabasz_score(points, labels, groups=groups)
    assert scores[[0, -1]].tolist() == [32, 32]
    assert np.isnan(scores[1:-1]).all()
    peak = measure_peak_bytes(lambda: xm.calinski_harabasz_score(points, labels, groups=groups))
    assert peak < 1.1 * scores.nbytes
    with pytest.raises(MemoryError, match="Number the groups from 0"):
        xm.calinski_harabasz_score(points, labels, groups=groups << 20)
    samples = xm.silhouette_samples(points, labels, groups=groups << 20)
    assert samples == pytest.approx(np.tile(xm.silhouette_samples(POINTS, TWO_CLUSTER_LABELS), 2))


@pytest.mark.parametrize("name", CENTROID_INDICES)
def test_wide_sparse_features_need_no_dense_centroids(name):
    X = scipy.sparse.random_array((2000, 100_000), density=2e-4, format="csr", rng=0)
    assert measure_peak_bytes(lambda: xm.evaluate_internal(X, np.arange(2000) % 200, name)) < 15e6


def insert_empty_columns(points, feature_count=10**6):
    """Return `points` as a CSR matrix, with empty columns between theirs."""
    stored = scipy.sparse.coo_array(points)
    columns = stored.col * (feature_count // points.shape[1])
    return scipy.sparse.csr_array(
        (stored.data, (stored.row, columns)), (len(points), feature_count)
    )


DENSE, LABELS = make_blobs(90, 6, 9)
SPARSE = np.maximum(DENSE, 0)
FEATURES = {
    "plain": SPARSE,
    "float32": np.float32(SPARSE),
    "integers": np.int8(SPARSE),
    "offset": np.c_[SPARSE, DENSE[:, 0] + 1e12],
    "tiny": np.c_[SPARSE * 1e-170, np.ones(90)],
    "huge": SPARSE * 1e150,
    "equal within clusters": SPARSE[LABELS],
    "all equal": SPARSE[LABELS * 0],
    "zeros": SPARSE * 0,
}


@pytest.mark.parametrize("case", FEATURES)
@pytest.mark.parametrize(
    "options", [{}, {"sample_weight": np.arange(90) % 4, "noise_label": 2}, {"mask": LABELS == 0}]
)
def test_wide_sparse_features_score_as_dense(case, options):
    names = CENTROID_INDICES[:-1]
    expected = xm.evaluate_internal(FEATURES[case], LABELS, names, **options)
    scores = xm.evaluate_internal(insert_empty_columns(FEATURES[case]), LABELS, names, **options)
    assert scores == pytest.approx(expected, rel=1e-9, abs=0)


def test_wide_sparse_centroids_that_coincide_are_undefined():
    points, labels = np.r_[SPARSE, SPARSE[::-1]], np.repeat([0, 1], 90)
    scores = xm.evaluate_internal(insert_empty_columns(points), labels, ["DB", "XBI", "BI"])
    assert set(scores.values()) == {1e10}


def test_wide_sparse_features_are_checked():
    with pytest.raises(ValueError, match="NaN or infinite"):
        xm.calinski_harabasz_score(insert_empty_columns(SPARSE * np.nan), LABELS)
    with pytest.raises(MemoryError, match="scatter matrix"):
        xm.ksq_detw_index(insert_empty_columns(SPARSE), LABELS, use_normalized=True)
    with pytest.raises(MemoryError, match="dense centroids"):
        xm.Moments().update(insert_empty_columns(SPARSE, 2**30), LABELS)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SI", {"mask": np.arange(2900) > 0}),
        ("dunn", {"noise_label": 3}),
        ("dbcv", {"n_features": 3, "mask": np.arange(2900) > 0}),
    ],
)
def test_condensed_distances_are_never_expanded(monkeypatch, name, options):
    X, y = make_blobs(2900, 3, 20)
    distances = pdist(X)

    def compute_score():
        return xm.evaluate_internal(distances, y, name, metric="precomputed", **options)

    assert compute_score() == pytest.approx(xm.evaluate_internal(X, y, name, **options))
    limit_thread_count(monkeypatch, 1)  # each thread holds a block of distances
    assert measure_peak_bytes(compute_score) < distances.nbytes
