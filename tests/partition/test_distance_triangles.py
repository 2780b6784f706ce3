"""A distance matrix with one triangle gives an error or the right value."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_samples
from support.helpers import make_blobs

import xmetrics as xm

X, Y = make_blobs(70, 3, 3)
DISTANCES, ORDER = cdist(X, X), np.random.default_rng(0).permutation(70)
TRIANGULAR_MATRICES = {
    "upper": np.triu(DISTANCES),
    "lower": np.tril(DISTANCES),
    "permuted": np.triu(DISTANCES)[ORDER][:, ORDER],
}
NAMES = ["SI", "silhouette_samples", "dunn", "DHI", "dbcv"]


def score_distances(distances, name, **options):
    options |= {"n_features": 3} if name == "dbcv" else {}
    return xm.evaluate_internal(distances, Y, name, metric="precomputed", **options)[name]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("triangle", TRIANGULAR_MATRICES)
@pytest.mark.parametrize("options", [{}, {"mask": ORDER > 9}])
def test_a_triangular_matrix_raises_unless_the_index_needs_only_that_triangle(
    backend, name, triangle, options
):
    distances = backend(TRIANGULAR_MATRICES[triangle])
    if (name, triangle) == ("dbcv", "upper"):
        expected = xm.evaluate_internal(X, Y, name, **options)[name]
        backend.assert_close(score_distances(distances, name, **options), expected, rtol=1e-6)
        return
    with pytest.raises(ValueError, match=r"X \+ X\.T"):
        score_distances(distances, name, **options)


def store_all_entries(matrix):
    stored = scipy.sparse.csr_array(np.ones_like(matrix))
    stored.data[:] = matrix.ravel()
    return stored


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "convert", [scipy.sparse.coo_array, store_all_entries, da.from_array, np.int32]
)
def test_a_triangular_matrix_raises_in_any_container(name, convert):
    with pytest.raises(ValueError, match=r"X \+ X\.T"):
        score_distances(convert(TRIANGULAR_MATRICES["lower"]), name)


def test_a_triangular_matrix_raises_in_reports():
    with pytest.raises(ValueError, match=r"X \+ X\.T"):
        xm.cluster_report(TRIANGULAR_MATRICES["upper"], Y, metric="precomputed")
    with pytest.raises(ValueError, match=r"X \+ X\.T"):
        xm.compare([Y], X=TRIANGULAR_MATRICES["upper"], metric="precomputed")


@pytest.mark.parametrize("name", NAMES)
def test_rounding_asymmetry_is_accepted(name):
    points = np.r_[X[:1], X[:-1]]  # a duplicate, whose distance rounds to 0 in one direction
    exact = cdist(points, points)
    rounded = exact + 1e-7 * np.tri(70, k=-1)
    assert score_distances(rounded, name) == pytest.approx(score_distances(exact, name), abs=1e-5)


def test_asymmetric_dissimilarities_are_read_by_row():
    asymmetric = DISTANCES * (1 + np.tri(70))
    expected = silhouette_samples(asymmetric, Y, metric="precomputed")
    assert score_distances(asymmetric, "silhouette_samples") == pytest.approx(expected)
    with pytest.raises(ValueError, match="not symmetric"):
        score_distances(asymmetric, "dbcv")
