"""xmetrics in place of sklearn.metrics, at real sizes."""

import functools
import inspect
import pickle

import numpy as np
import pytest
import scipy.sparse
from sklearn.cluster import KMeans
from sklearn.metrics import cluster as sk
from sklearn.metrics import make_scorer, pairwise_distances
from sklearn.model_selection import cross_val_score
from support.backends import to_numpy
from support.helpers import PRED, TRUE, make_blobs, make_labels

import xmetrics as xm

SHARED_FUNCTIONS = sorted(set(sk.__all__) & set(xm.__all__))
SCALAR_SCORES = [
    n for n in SHARED_FUNCTIONS if "labels_true" in inspect.signature(getattr(sk, n)).parameters
]
SCALAR_SCORES = [
    n for n in SCALAR_SCORES if n.endswith("_score") and n != "adjusted_mutual_info_score"
]
pytestmark = pytest.mark.filterwarnings("ignore:The number of unique classes")


@functools.cache
def make_labels_and_sklearn_scores(sample_count, n_classes, names):
    true, pred = make_labels(sample_count, n_classes, n_classes + 3)
    return true, pred, {name: getattr(sk, name)(true, pred) for name in names}


@pytest.mark.parametrize(
    ("sample_count", "n_classes"), [(1000, 10), (70_000, 100), (200_000, 9000), (10**6, 2)]
)
def test_label_scores_equal_sklearn(backend, sample_count, n_classes):
    true, pred, expected = make_labels_and_sklearn_scores(
        sample_count, n_classes, tuple(SCALAR_SCORES)
    )
    for name, value in xm.evaluate(backend(true), backend(pred), SCALAR_SCORES).items():
        backend.assert_close(value, expected[name], message=name)


@pytest.mark.parametrize("average_method", ["min", "geometric", "arithmetic", "max"])
def test_ami_of_skewed_cluster_sizes_equals_sklearn(backend, average_method):
    true, pred = (np.minimum(np.random.default_rng(s).zipf(1.4, 3000), 40) for s in (0, 1))
    pred[:1000] = true[:1000]
    expected = sk.adjusted_mutual_info_score(true, pred, average_method=average_method)
    actual = xm.adjusted_mutual_info_score(
        backend(true), backend(pred), average_method=average_method
    )
    backend.assert_close(actual, expected)


@pytest.mark.parametrize("name", SHARED_FUNCTIONS)
def test_signatures_extend_scikit_learns(name):
    sklearn_parameters, parameters = (
        inspect.signature(getattr(module, name)).parameters for module in (sk, xm)
    )
    assert list(parameters)[:2] == list(sklearn_parameters)[:2]
    for expected in sklearn_parameters.values():
        if expected.kind != expected.VAR_KEYWORD:
            actual = parameters[expected.name]
            assert (actual.kind, actual.default) == (expected.kind, expected.default)


def test_every_sklearn_clustering_score_is_provided():
    assert set(sk.__all__) - set(SHARED_FUNCTIONS) <= {
        "consensus_score",
        "entropy",
        "expected_mutual_information",
    }


@pytest.mark.parametrize(
    "options",
    [{}, {"eps": 0.5}, {"sparse": True}, {"dtype": np.float32}, {"sparse": True, "dtype": "i4"}],
)
def test_contingency_matrix_equals_sklearn(options):
    true, pred = make_labels(500, 5, 7)
    true = np.array(list("edcba"))[true]
    actual, expected = (
        module.contingency_matrix(true, 3 * pred - 5, **options) for module in (xm, sk)
    )
    assert (type(actual), actual.dtype, actual.shape) == (
        type(expected),
        expected.dtype,
        expected.shape,
    )
    assert abs(actual - expected).sum() == 0


@pytest.mark.parametrize("name", ["contingency_matrix", "pair_confusion_matrix"])
def test_matrices_equal_sklearn_on_every_backend(backend, name):
    actual = to_numpy(getattr(xm, name)(backend(TRUE), backend(PRED)))
    assert actual.dtype.kind == "i"
    assert actual.tolist() == getattr(sk, name)(TRUE, PRED).tolist()


def test_contingency_matrix_takes_a_numpy_dtype_on_every_backend(backend):
    counts = xm.contingency_matrix(backend(TRUE), backend(PRED), dtype=np.float32)
    assert to_numpy(counts).dtype == np.float32


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_matrix, np.ndarray.tolist])
def test_mutual_information_of_counts_equals_sklearn(container):
    counts = container(sk.contingency_matrix(TRUE, PRED))
    expected = sk.mutual_info_score(TRUE, PRED)
    assert xm.mutual_info_score(None, None, contingency=counts) == pytest.approx(expected)


def test_homogeneity_completeness_v_measure_equals_sklearn():
    expected = sk.homogeneity_completeness_v_measure(TRUE, PRED, beta=2)
    assert xm.homogeneity_completeness_v_measure(TRUE, PRED, beta=2) == pytest.approx(expected)


def test_scorers_pickle_and_cross_validate():
    X, y = make_blobs(90, 2, 3, spread=2)
    unpickled = pickle.loads(pickle.dumps(make_scorer(xm.v_measure_score, beta=2)))
    fold_scores = [
        cross_val_score(KMeans(3, random_state=0), X, y, scoring=scorer, cv=3)
        for scorer in (unpickled, make_scorer(sk.v_measure_score, beta=2))
    ]
    assert fold_scores[0] == pytest.approx(fold_scores[1])
    assert all(
        pickle.loads(pickle.dumps(getattr(xm, name))) is getattr(xm, name) for name in xm.__all__
    )


@pytest.mark.parametrize("metric", ["euclidean", "l1", "cosine", "sqeuclidean", "precomputed"])
def test_silhouettes_equal_sklearn(backend, metric):
    X, y = make_blobs(700, 6, 5, np.float32)
    X[:3] = 0
    X = pairwise_distances(X) if metric == "precomputed" else X
    expected = sk.silhouette_samples(X.astype(float), y, metric=metric)
    backend.assert_close(
        xm.silhouette_samples(backend(X), backend(y), metric=metric), expected, atol=1e-6
    )
    options = {"metric": metric, "sample_size": 200, "random_state": 3}
    expected = sk.silhouette_score(X.astype(float), y, **options)
    backend.assert_close(
        xm.silhouette_score(backend(X), backend(y), **options), expected, atol=1e-6
    )


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "chebyshev"},
        {"metric": "minkowski", "p": 3},
        {"metric": "seuclidean"},
        {"metric": "mahalanobis"},
        {"metric": lambda a, b: abs(a - b).max() ** 0.5},
        {"n_jobs": 1},
    ],
)
def test_silhouette_with_scipy_metrics_equals_sklearn(options):
    X, y = make_blobs(120, 3, 4)
    assert xm.silhouette_score(X, y, **options) == pytest.approx(
        sk.silhouette_score(X, y, **options)
    )


@pytest.mark.parametrize("n_clusters", [2, 300])
@pytest.mark.parametrize("metric", ["chebyshev", "correlation", "russellrao"])
def test_scipy_metrics_over_many_tiles_equal_sklearn(metric, n_clusters):
    X, y = make_blobs(1500, 9, n_clusters)
    X = X > 0 if metric == "russellrao" else X  # russellrao has a nonzero self-distance
    expected = sk.silhouette_samples(X, y, metric=metric)
    assert xm.silhouette_samples(X, y, metric=metric) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("metric", ["correlation", lambda a, b: np.inf])
def test_distances_that_are_not_finite_raise(metric):
    with pytest.raises(ValueError, match="gives NaN or infinity"):
        xm.silhouette_score([[1, 1], [1, 2], [3, 1], [5, 2]], [0, 0, 1, 1], metric=metric)


def test_an_asymmetric_metric_is_evaluated_in_both_directions():
    X, y = make_blobs(40, 1, 3)
    distances = np.maximum(X - X.T, 0)
    actual = xm.silhouette_samples(X, y, metric=lambda a, b: max(a[0] - b[0], 0))
    assert actual == pytest.approx(sk.silhouette_samples(distances, y, metric="precomputed"))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"])
def test_sparse_features_far_from_the_origin_keep_their_precision(metric):
    X, y = make_blobs(1100, 4, 2)
    X += 1e7
    actual = xm.silhouette_samples(scipy.sparse.csr_array(X), y, metric=metric)
    assert actual == pytest.approx(sk.silhouette_samples(X - 1e7, y, metric=metric), abs=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "precomputed"])
def test_silhouettes_of_sparse_features_equal_sklearn(metric):
    X = scipy.sparse.random_array((1200, 300), density=0.01, format="csr", random_state=0)
    X.data -= 0.3
    X = scipy.sparse.csr_array(pairwise_distances(X)) if metric == "precomputed" else X
    y = np.arange(1200) % 7
    expected = sk.silhouette_samples(X, y, metric=metric)
    assert xm.silhouette_samples(X.tocsc(), y, metric=metric) == pytest.approx(expected, abs=1e-8)


def test_davies_bouldin_is_correct_over_several_centroid_blocks():
    X, y = make_blobs(6000, 3, 1200)
    assert xm.davies_bouldin_score(X, y) == pytest.approx(sk.davies_bouldin_score(X, y))
    with_duplicate_cluster = np.concatenate([X, X[y == y.max()]]), np.append(y, y[y == y.max()] + 1)
    assert xm.davies_bouldin_score(*with_duplicate_cluster) == 1e10


@pytest.mark.parametrize("name", ["calinski_harabasz_score", "davies_bouldin_score"])
def test_centroid_indices_equal_sklearn(backend, name):
    X, y = make_blobs(70_000, 33, 300, np.float32)
    expected = getattr(sk, name)(X.astype(float), y)
    backend.assert_close(getattr(xm, name)(backend(X), backend(y)), expected)
