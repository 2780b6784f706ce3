"""`scorer` in scikit-learn's searches, pipelines and cross-validation."""

import pickle

import numpy as np
import pytest
from sklearn import metrics
from sklearn.cluster import (
    DBSCAN,
    OPTICS,
    AffinityPropagation,
    AgglomerativeClustering,
    KMeans,
    SpectralClustering,
)
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from support.helpers import make_blobs

import xmetrics as xm

X, Y = make_blobs(90, 4, 3, spread=0.3)
ALL_ROWS = [(np.arange(90), np.arange(90))]


@pytest.mark.parametrize(
    ("name", "y"), [("silhouette", None), ("DB", None), ("vi", Y), ("completeness", Y)]
)
def test_a_search_finds_the_clusters_and_ranks_the_undefined_last(name, y):
    grid = {"n_clusters": [1, 3, 5]}
    search = GridSearchCV(KMeans(random_state=0), grid, scoring=xm.scorer(name), cv=2)
    if name == "vi":
        search.fit(X, y)
    else:
        with pytest.warns(UserWarning, match="non-finite"):
            search.fit(X, y)
    assert search.best_params_ == {"n_clusters": 3}
    assert pickle.loads(pickle.dumps(search)).score(X, y) == search.score(X, y)


def test_a_pipeline_is_scored_in_the_space_that_it_clusters():
    inner = make_pipeline(PCA(2), "passthrough", make_pipeline(KMeans(3, random_state=0)))
    model, scoring = make_pipeline(StandardScaler(), inner), xm.scorer("SI", metric="manhattan")
    search = GridSearchCV(model, {}, scoring=scoring, cv=ALL_ROWS).fit(X)
    reduced = PCA(2).fit_transform(StandardScaler().fit_transform(X))
    expected = metrics.silhouette_score(reduced, search.predict(X), metric="manhattan")
    assert [search.best_score_, scoring(search, X)] == pytest.approx([expected] * 2)


@pytest.mark.parametrize("model", [DBSCAN(1.5, min_samples=3), AgglomerativeClustering(3)])
def test_without_predict_the_scored_rows_are_clustered(model):
    # The folds have equal sizes, so wrongly reusing the training labels would not raise.
    scoring = {"ari": xm.scorer("ari"), "CH": xm.scorer("CH")}
    results = cross_validate(model, X, Y, scoring=scoring, cv=2, return_estimator=True)
    assert results["test_ari"].tolist() == [1, 1]
    assert results["test_CH"][0] == pytest.approx(metrics.calinski_harabasz_score(X[:45], Y[:45]))
    assert xm.adjusted_rand_score(Y[45:], results["estimator"][0].labels_) == 1


def test_only_noise_is_undefined():
    model = DBSCAN(1e-9).fit(X)
    assert np.isnan(xm.scorer("silhouette", noise_label=-1)(model, X))
    assert xm.scorer("coverage", noise_label=-1)(model, X) == 0


def test_a_search_forwards_its_sample_weights():
    weights = 1.0 + 4 * (Y == 0)
    search = GridSearchCV(KMeans(1), {}, scoring=xm.scorer("acc"), cv=ALL_ROWS)
    assert search.fit(X, Y, sample_weight=weights).best_score_ == pytest.approx(5 / 7)


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("silhuette", {}, ValueError, "no score named"),
        ("VMS", {"betta": 2}, TypeError, "'betta' is not an option"),
        ("silhouette", {"metirc": "cosine"}, TypeError, "'metirc' is not an option"),
    ],
)
def test_misspelt_scores_and_options_raise(name, options, error, message):
    with pytest.raises(error, match=message):
        xm.scorer(name, **options)


def test_a_label_score_without_y_raises():
    with pytest.raises(ValueError, match="Pass y"):
        xm.scorer("ari")(DBSCAN(), X)


def test_an_estimator_that_does_not_cluster_raises():
    with pytest.raises(TypeError, match="neither predict nor fit_predict"):
        xm.scorer("DB")(PCA(), X)


def test_weights_reach_several_scorers_and_the_clone():
    points, weights = np.c_[[0.0, 1, 10, 11]], np.full(4, 3)
    scoring, rows = {"ari": xm.scorer("ari")}, np.arange(4)
    search = GridSearchCV(
        DBSCAN(eps=2), {"min_samples": [5]}, scoring=scoring, refit="ari", cv=[(rows, rows)]
    )
    assert search.fit(points, rows // 2, sample_weight=weights).best_score_ == 1


def test_a_fold_of_precomputed_distances_raises():
    distances = metrics.pairwise_distances(make_blobs(20, 2, 2)[0])
    estimator = DBSCAN(metric="precomputed").fit(distances[:10, :10])
    with pytest.raises(ValueError, match="lacks the distances among its own rows"):
        xm.scorer("ari")(estimator, distances[10:, :10], np.arange(10) % 2)


LINE, LINE_LABELS = np.c_[[0.0, 1, 2, 6, 7, 9]], np.repeat([0, 1], 3)
DISTANCES = abs(LINE - LINE.T)
PRECOMPUTED_DBSCAN = DBSCAN(2.5, min_samples=2, metric="precomputed")


@pytest.mark.parametrize("name", ["silhouette", "dunn"])
@pytest.mark.parametrize(
    ("estimator", "data"),
    [
        (PRECOMPUTED_DBSCAN, DISTANCES),
        (PRECOMPUTED_DBSCAN, DISTANCES.tolist()),
        (FrozenEstimator(PRECOMPUTED_DBSCAN), DISTANCES),
        (OPTICS(min_samples=2, metric="precomputed", cluster_method="dbscan", eps=2.5), DISTANCES),
        (AgglomerativeClustering(metric="precomputed", linkage="average"), DISTANCES),
        (make_pipeline(FunctionTransformer(metrics.pairwise_distances), PRECOMPUTED_DBSCAN), LINE),
    ],
)
def test_precomputed_distances_are_scored_as_distances(estimator, data, name):
    expected = xm.evaluate_internal(LINE, LINE_LABELS, name)[name]
    assert xm.scorer(name)(estimator, data) == pytest.approx(expected)


class PairwiseClusterer(KMeans):
    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = True
        return tags


@pytest.mark.parametrize(
    ("estimator", "name", "options", "message"),
    [
        (PRECOMPUTED_DBSCAN, "CH", {}, "needs features"),
        (PRECOMPUTED_DBSCAN, "SI", {"metric": "cosine"}, "Leave metric out"),
        (SpectralClustering(2, affinity="precomputed"), "SI", {}, "similarities"),
        (AffinityPropagation(affinity="precomputed"), "SI", {}, "similarities"),
        (SpectralClustering(affinity="precomputed_nearest_neighbors"), "DB", {}, "needs features"),
        (PairwiseClusterer(), "SI", {}, "unknown kind"),
    ],
)
def test_pairwise_input_is_never_scored_as_features(estimator, name, options, message):
    with pytest.raises(ValueError, match=message):
        xm.scorer(name, **options)(estimator, DISTANCES)


def test_label_scores_accept_precomputed_affinities():
    estimator = AffinityPropagation(affinity="precomputed", random_state=0).fit(-(DISTANCES**2))
    assert xm.scorer("ari")(estimator, -(DISTANCES**2), LINE_LABELS) == 1
