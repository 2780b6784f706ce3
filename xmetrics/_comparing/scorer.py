"""Scores in the form that scikit-learn's model selection calls."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends import is_instance
from .._core import USAGE, Score, find_score
from .._inputs.conversion import is_scipy_sparse
from .._report import orient_score
from .._runtime.torch_compile import break_graph
from .compare import compare, make_ranking_requests

# The estimator parameters that declare X a matrix of distances, and of similarities.
DISTANCE_PARAMETERS = {
    "metric": "precomputed",
    "dissimilarity": "precomputed",
    "affinity": "precomputed_nearest_neighbors",
}
SIMILARITY_PARAMETERS = {"affinity": "precomputed", "kernel": "precomputed"}


@dataclass
class Scorer:
    """The callable that `scorer` returns. Its module path and field names are pickled."""

    name: str
    options: dict[str, Any]

    @break_graph()
    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        score = find_score(self.name)
        if y is None and score.kind == "label" and score.required_statistics != USAGE:
            raise ValueError(
                f"{self.name!r} needs the true classes. Pass y, or use an internal index such as "
                "'silhouette'."
            )
        clusterer, features = _resolve_clusterer(estimator, X)
        options = self.options | ({} if sample_weight is None else {"sample_weight": sample_weight})
        if score.kind == "internal" and _is_pairwise(clusterer):
            _check_distance_support(score, options.get("metric"), clusterer)
            _check_self_distances(features)
            options["metric"] = "precomputed"
        labels = _predict_labels(clusterer, features, sample_weight)
        report = compare([labels], [self.name], X=features, labels_true=y, **options)
        return float(orient_score(self.name, report[self.name])[0])

    def _accept_sample_weight(self) -> bool:
        """Tell scikit-learn's multi-metric scorer that `sample_weight` is accepted."""
        return True


def scorer(name: str, **options: Any) -> Scorer:
    """A score for the `scoring=` of scikit-learn's `GridSearchCV` and `cross_validate`.

    Greater is better, so scores such as Davies-Bouldin are negated. An undefined score is NaN,
    which a search ranks last. Label scores need `y`; internal indices do not, and in a pipeline
    they measure the features that its last step receives. If that step has
    `metric="precomputed"`, so has the index.

    The clusters come from `predict`. For an estimator without it, such as DBSCAN, a clone clusters
    the rows that are being scored, since `labels_` belongs to the training rows.

    Parameters
    ----------
    name : str
        Any name of a label score or an internal index.
    **options
        Options of that score, such as `metric` or `noise_label`.

    Examples
    --------
    >>> from sklearn.cluster import DBSCAN
    >>> X = [[0], [1], [4], [5]]
    >>> xm.scorer("DB", noise_label=-1)(DBSCAN(eps=2, min_samples=2).fit(X), X)
    -0.25
    """
    make_ranking_requests([name], options)  # a search would turn these errors into warnings
    return Scorer(name, options)


def _resolve_clusterer(estimator: Any, X: Any) -> tuple[Any, Any]:
    """Return the clustering step of a search or a pipeline, and the input that it receives."""
    if hasattr(estimator, "best_estimator_"):
        return _resolve_clusterer(estimator.best_estimator_, X)
    if is_instance(estimator, "sklearn.frozen", "FrozenEstimator"):
        return _resolve_clusterer(estimator.estimator, X)
    if is_instance(estimator, "sklearn.pipeline", "Pipeline"):
        features = estimator[:-1].transform(X) if len(estimator) > 1 else X
        return _resolve_clusterer(estimator[-1], features)
    return estimator, X


def _has_any_parameter(estimator: Any, parameters: dict[str, str]) -> bool:
    """Return whether an attribute of `estimator` has the string value listed in `parameters`."""
    return any(
        isinstance(value := getattr(estimator, name, None), str) and value == expected
        for name, expected in parameters.items()
    )


def _is_pairwise(estimator: Any) -> bool:
    """Return whether the estimator's input has a column for each training sample."""
    return (
        _has_any_parameter(estimator, DISTANCE_PARAMETERS)
        or _has_any_parameter(estimator, SIMILARITY_PARAMETERS)
        or (
            is_instance(estimator, "sklearn.base", "BaseEstimator")
            and estimator.__sklearn_tags__().input_tags.pairwise
        )
    )


def _check_distance_support(index: Score, metric: Any, estimator: Any) -> None:
    """Raise unless the input of a pairwise estimator is distances, which `index` can score."""
    prefix = f"estimator is a {type(estimator).__name__} whose X holds"
    if _has_any_parameter(estimator, SIMILARITY_PARAMETERS):
        raise ValueError(
            f"{prefix} precomputed similarities, but {index.name} needs features or distances. "
            "Use a label score, or pass the features and the labels to xmetrics.compare."
        )
    if "metric" not in index.options:
        raise ValueError(
            f"{prefix} precomputed distances, but {index.name} needs features. "
            "Use an index of distances, such as 'silhouette' or 'dunn'."
        )
    if metric not in (None, "precomputed"):
        raise ValueError(
            f"{prefix} precomputed distances, but the scorer has metric={metric!r}. "
            "Leave metric out."
        )
    if metric is None and not _has_any_parameter(estimator, DISTANCE_PARAMETERS):
        raise ValueError(
            f"{prefix} pairwise values of an unknown kind. If they are distances, pass "
            "metric='precomputed' to the scorer; otherwise use a label score."
        )


def _predict_labels(estimator: Any, X: Any, weights: Any) -> Any:
    """Return the cluster of each row of `X`, by `predict`, or else by fitting a clone to `X`."""
    # AffinityPropagation has a `predict` that raises for precomputed affinities.
    has_affinities = _has_any_parameter(estimator, {"affinity": "precomputed"})
    if hasattr(estimator, "predict") and not has_affinities:
        return estimator.predict(X)
    if not hasattr(estimator, "fit_predict"):
        raise TypeError(
            f"estimator is a {type(estimator).__name__}, which has neither predict nor "
            "fit_predict. Pass a clusterer, or a pipeline that ends in one."
        )
    if _is_pairwise(estimator):
        _check_self_distances(X)
    from sklearn.base import clone
    from sklearn.utils.validation import has_fit_parameter

    is_weighted = weights is not None and has_fit_parameter(estimator, "sample_weight")
    return clone(estimator).fit_predict(X, **({"sample_weight": weights} if is_weighted else {}))


def _check_self_distances(X: Any) -> None:
    """Raise unless the precomputed `X` holds pairwise values among its own rows.

    A cross-validation fold does not: its rows are test samples, and its columns training samples.
    """
    X = X if is_scipy_sparse(X) else np.asarray(X)
    is_square = X.shape[0] == X.shape[1]
    # A graph of nearest neighbours need not be symmetric.
    if not is_square or (not is_scipy_sparse(X) and not np.allclose(X, X.T, rtol=1e-4)):
        raise ValueError(
            "X is precomputed, and this fold lacks the distances among its own rows. Score all "
            "rows, with cv=[(rows, rows)]."
        )
