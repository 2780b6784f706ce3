"""Scores that pair classes with clusters one to one."""

import math
from typing import Annotated, Any, Literal, Unpack

from .._backends import Array
from .._contingency.lazy_statistics import LazyStatistics, MatchOn
from .._core import LabelOptions, LabelStatistics, MaybeUndefined, divide_safely
from .decorators import label_score
from .set_overlap import compute_correct_fraction


def _check_average(name: str, average: Any) -> Any:
    if average is not None and not (isinstance(average, str) and average in ("macro", "weighted")):
        raise ValueError(
            f"{name} must be 'macro', 'weighted' or None, not {average!r}. For the fraction of "
            "correct samples, use clustering_accuracy."
        )
    return average


type ClassAverage = Annotated[Literal["macro", "weighted"] | None, _check_average]


@label_score("ACC", "accuracy", dual="ACC", requires=LabelStatistics.MATCHING)
def clustering_accuracy(table: LazyStatistics, **shared: Unpack[LabelOptions]) -> Array:
    """Fraction of correct samples under the best one-to-one pairing (Hungarian accuracy).

    Examples
    --------
    >>> xm.clustering_accuracy([0, 0, 1, 1], ["b", "b", "b", "a"])
    0.75
    """
    return compute_correct_fraction(table.count_unmatched_samples(), table)


@label_score(
    "NCA",
    low=-math.inf,
    undefined="there is one class",
    alternate_fallback="1 if there is also one cluster",
    requires=LabelStatistics.MATCHING,
)
def normalized_clustering_accuracy(
    table: LazyStatistics, **shared: Unpack[LabelOptions]
) -> MaybeUndefined:
    """Mean recall of the classes under the best pairing, rescaled so that chance is 0.

    It can be negative unless there are as many clusters as classes.

    Examples
    --------
    >>> round(xm.normalized_clustering_accuracy([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.667
    """
    recall_sum = table.compute_matched_overlap(by_larger_set=False)
    value = divide_safely(recall_sum - 1, table.n_classes - 1, table.xp)
    return MaybeUndefined(
        value, table.n_classes == 1, table.xp.where(table.n_clusters == 1, 1.0, 0.0)
    )


@label_score(
    "PSI",
    low=-math.inf,
    dual="PSI",
    undefined="there is one class and one cluster",
    fallback=1,
    requires=LabelStatistics.MATCHING,
)
def pair_sets_index(
    table: LazyStatistics,
    *,
    simplified: bool = False,
    clipped: bool = True,
    **shared: Unpack[LabelOptions],
) -> MaybeUndefined:
    """Overlap of paired sets, each pair weighing the same, corrected for chance.

    Classes and clusters are paired one to one, and a pair's overlap is its common samples over the
    size of the larger set. It is negative only with `clipped=False`. From Rezaei and Fränti (2016).

    Parameters
    ----------
    simplified : bool
        Take the overlap expected by chance to be 1.
    clipped : bool
        Clip negative results to 0.

    Examples
    --------
    >>> round(xm.pair_sets_index([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.394
    """
    xp, max_set_count = table.xp, table.xp.maximum(table.n_classes, table.n_clusters)
    chance = (
        1.0 if simplified else divide_safely(table.compute_chance_overlap(), table.n_samples, xp)
    )
    value = divide_safely(
        table.compute_matched_overlap(by_larger_set=True) - chance, max_set_count - chance, xp
    )
    is_trivial = (table.n_classes == 1) & (table.n_clusters == 1)
    return MaybeUndefined(xp.maximum(value, 0.0) if clipped else value, is_trivial)


@label_score("MF1", requires=LabelStatistics.MATCHING)
def matched_f1_score(
    table: LazyStatistics, *, average: ClassAverage = "macro", **shared: Unpack[LabelOptions]
) -> Array:
    """Mean, over classes, of the F1 with the cluster paired to the class; 0 if it has none.

    This is the F1 of graph-clustering papers. The pairing is one to one and maximises the correct
    samples, as in `clustering_accuracy`. Among such pairings it has the greatest score.

    Parameters
    ----------
    average : {"macro", "weighted"} or None
        Weigh the classes equally, or by their sizes. None gives the terms of "macro" along a last
        axis: one for each declared class and each other true label, in sorted order. A term is NaN
        for the background, and for a class without samples.

    Examples
    --------
    >>> round(xm.matched_f1_score([0, 0, 1, 1], [1, 1, 1, 0]), 4)
    0.7333
    >>> xm.matched_f1_score([0, 0, 1, 1], [1, 1, 1, 0], average=None).round(2).tolist()
    [0.8, 0.67]
    """
    total = table.sum_matched_f1(by_class_size=average == "weighted")
    return total if average == "weighted" else divide_safely(total, table.n_classes, table.xp)


@label_score("MIOU", requires=LabelStatistics.MATCHING)
def mean_iou(
    table: LazyStatistics, *, on: MatchOn = "counts", **shared: Unpack[LabelOptions]
) -> Array:
    """Mean, over classes, of the IoU with the cluster paired to the class; 0 if it has none.

    Parameters
    ----------
    on : {"counts", "iou"}
        Maximise the correct samples, as in unsupervised segmentation, or the IoU, as in object
        discovery.

    Examples
    --------
    >>> round(xm.mean_iou([0, 0, 1, 1], [1, 1, 1, 0]), 4)
    0.5833
    """
    return divide_safely(table.compute_matched_iou(on), table.n_classes, table.xp)
