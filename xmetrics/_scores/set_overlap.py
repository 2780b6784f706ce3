"""Scores of how far each class or cluster is covered by those of the other side."""

from typing import Unpack

from .._backends import Array
from .._core import Beta, LabelOptions, LabelStatistics, divide_safely
from .._structures import Statistics
from .decorators import label_score


def compute_correct_fraction(error_count: Array, table: Statistics) -> Array:
    """Return 1 - error_count / n_samples, or 0 if there are no samples."""
    return divide_safely(table.n_samples - error_count, table.n_samples, table.xp)


@label_score("PuS", dual="IPuS", requires=LabelStatistics.PURITIES)
def purity_score(table: Statistics, **shared: Unpack[LabelOptions]) -> Array:
    """Fraction of samples in the largest class of their cluster: many-to-one accuracy.

    Examples
    --------
    >>> xm.purity_score([0, 0, 1, 1], [0, 0, 0, 1])
    0.75
    """
    return compute_correct_fraction(table.non_majority_count_by_cluster, table)


@label_score("IPuS", dual="PuS", requires=LabelStatistics.PURITIES)
def inverse_purity_score(table: Statistics, **shared: Unpack[LabelOptions]) -> Array:
    """Fraction of samples in the cluster that holds most of their class.

    Examples
    --------
    >>> round(xm.inverse_purity_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.8
    """
    return compute_correct_fraction(table.non_majority_count_by_class, table)


@label_score("BCP", dual="BCR", requires=LabelStatistics.BCUBED)
def bcubed_precision_score(table: Statistics, **shared: Unpack[LabelOptions]) -> Array:
    """Mean, over samples, of the fraction of a sample's cluster that has its class.

    Examples
    --------
    >>> round(xm.bcubed_precision_score([0, 0, 1, 2, 2], [0, 0, 0, 1, 1]), 3)
    0.733
    """
    return compute_correct_fraction(table.precision_error_sum, table)


@label_score("BCR", dual="BCP", requires=LabelStatistics.BCUBED)
def bcubed_recall_score(table: Statistics, **shared: Unpack[LabelOptions]) -> Array:
    """Mean, over samples, of the fraction of a sample's class that is in its cluster.

    Examples
    --------
    >>> round(xm.bcubed_recall_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.733
    """
    return compute_correct_fraction(table.recall_error_sum, table)


@label_score("BCF", dual="BCF", requires=LabelStatistics.BCUBED)
def bcubed_f_score(table: Statistics, *, beta: Beta = 1.0, **shared: Unpack[LabelOptions]) -> Array:
    """Weighted harmonic mean of BCubed precision and recall.

    Parameters
    ----------
    beta : float
        Recall weighs beta squared times as much as precision.

    Examples
    --------
    >>> round(xm.bcubed_f_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.846
    """
    precision, recall = (
        compute_correct_fraction(table.precision_error_sum, table),
        compute_correct_fraction(table.recall_error_sum, table),
    )
    weight = beta * beta
    return divide_safely((1 + weight) * precision * recall, weight * precision + recall, table.xp)


@label_score("MBO", requires=LabelStatistics.BEST_IOU)
def mean_best_overlap(table: Statistics, **shared: Unpack[LabelOptions]) -> Array:
    """Mean, over classes, of the maximum IoU that any cluster has with the class.

    The mBO of object discovery. Several classes may choose one cluster. Name the background with
    `background_label`, so that a cluster that includes background is penalised.

    Examples
    --------
    >>> xm.mean_best_overlap([0, 0, 1, 1], [0, 0, 0, 0])
    0.5
    """
    return divide_safely(table.best_iou, table.n_classes, table.xp)
