"""Evaluation of several scores from one pass over the data."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Unpack

from ._contingency.scoring import DEFAULT_SCORES, score_labels
from ._core import InternalOptions, LabelOptions, expand_options, make_request
from ._partition.scoring import score_partition

DEFAULT_INDICES = ("silhouette_score", "calinski_harabasz_score", "davies_bouldin_score")


def evaluate(
    labels_true: Any, labels_pred: Any, names: Iterable[str] | None = None, **options: Any
) -> dict[str, Any]:
    """Several label scores from one contingency table.

    Parameters
    ----------
    labels_true, labels_pred : array-like
        The class and the cluster of each sample. For usage scores, `labels_true` may be None.
    names : list of str, optional
        Function names, short codes or abbreviations, in any letter case. By default ARI, NMI,
        homogeneity, completeness and V-measure, under their function names.
    **options
        Options of the score functions. Each is passed to the scores that accept it.

    Returns
    -------
    dict
        The scores, keyed by the entries of `names`.

    Examples
    --------
    >>> xm.evaluate([0, 0, 1, 1], [0, 1, 2, 3], ["HS", "completeness"])
    {'HS': 1.0, 'completeness': 0.5}
    """
    names = DEFAULT_SCORES if names is None else names
    return score_labels(
        labels_true, labels_pred, make_request(names, "label", options, LabelOptions)
    )


def evaluate_internal(
    X: Any,
    labels: Any,
    names: Iterable[str] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Several internal indices, which share their centroids, distances and neighbour searches.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        If all the indices are neighbour scores, it may be a `Neighbors`.
    labels : array-like
        The cluster of each sample.
    names : list of str, optional
        As for `evaluate`. By default scikit-learn's three, under its names.
    **options
        Options of the index functions. Each is passed to the indices that accept it.

    Examples
    --------
    >>> xm.evaluate_internal([[0], [1], [4], [5]], [0, 0, 1, 1], ["CHI", "DBI", "dunn"])
    {'CHI': 32.0, 'DBI': 0.25, 'dunn': 3.0}
    """
    names = DEFAULT_INDICES if names is None else names
    return score_partition(X, labels, make_request(names, "internal", options, InternalOptions))


@expand_options
def homogeneity_completeness_v_measure(
    labels_true: Any, labels_pred: Any, *, beta: float = 1.0, **options: Unpack[LabelOptions]
) -> tuple[Any, Any, Any]:
    """Homogeneity, completeness and V-measure at once. Options are those of `v_measure_score`.

    Examples
    --------
    >>> xm.homogeneity_completeness_v_measure([0, 0, 1, 1], [1, 1, 0, 0])
    (1.0, 1.0, 1.0)
    """
    scores = evaluate(labels_true, labels_pred, ["HS", "CS", "VMS"], beta=beta, **options)
    return scores["HS"], scores["CS"], scores["VMS"]


class SplitMerge(NamedTuple):
    """The two parts of the variation of information, in nats."""

    split: Any
    """H(P|Y), from classes that are spread over several clusters."""
    merge: Any
    """H(Y|P), from clusters that hold several classes."""


@expand_options
def variation_of_information_parts(
    labels_true: Any, labels_pred: Any, **options: Unpack[LabelOptions]
) -> SplitMerge:
    """Variation of information as its split and merge parts. Options are those of any score.

    Examples
    --------
    >>> xm.variation_of_information_parts([0, 0], [0, 1]).merge
    0.0
    """
    return SplitMerge(*evaluate(labels_true, labels_pred, ["VIS", "VIM"], **options).values())
