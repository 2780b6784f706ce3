"""Scores built on entropy."""

import math
from functools import partial
from typing import Literal, Unpack

from .._backends import Array
from .._contingency.lazy_statistics import LazyStatistics
from .._core import (
    Beta,
    LabelOptions,
    LabelStatistics,
    MaybeUndefined,
    compute_ratio,
    divide_safely,
)
from .._structures import Statistics
from .decorators import label_score

type AverageMethod = Literal["min", "geometric", "arithmetic", "max"]
NOTATION = """Y is the class of a random one of the N samples, and P its cluster. H is entropy, I is
mutual information, and VI the variation of information, H(P|Y) + H(Y|P)."""
information_score = partial(
    label_score, requires=LabelStatistics.ENTROPIES, has_soft_form=True, notation=NOTATION
)


def _compute_mutual_info(table: Statistics) -> Array:
    """Return I(Y; P), subtracting from the smaller entropy, which loses fewer digits."""
    information = table.xp.where(
        table.class_entropy <= table.cluster_entropy,
        table.class_entropy - table.merge_entropy,
        table.cluster_entropy - table.split_entropy,
    )
    return table.xp.where((table.dependence == 0) | (information < 0), 0.0, information)


def _compute_explained_fraction(
    conditional_entropy: Array, entropy: Array, table: Statistics
) -> Array:
    """Return 1 - conditional_entropy / entropy, at least 0; exactly 1 if either of them is 0."""
    is_zero = ((table.dependence == 0) | (conditional_entropy > entropy)) & (entropy > 0)
    return table.xp.where(is_zero, 0.0, 1 - divide_safely(conditional_entropy, entropy, table.xp))


def _compute_variation(table: Statistics) -> Array:
    return table.split_entropy + table.merge_entropy


def _compute_mean_entropy(table: Statistics, average_method: AverageMethod) -> tuple[Array, Array]:
    """Return min(H(Y), H(P)), and the excess of the mean of H(Y) and H(P) over that minimum."""
    xp = table.xp
    min_entropy = xp.minimum(table.class_entropy, table.cluster_entropy)
    # |H(P) - H(Y)|, from smaller terms.
    difference = xp.abs(table.split_entropy - table.merge_entropy)
    if average_method == "geometric":
        # Avoid sqrt(0), which has no gradient.
        mean = xp.sqrt(xp.where(min_entropy > 0, table.class_entropy * table.cluster_entropy, 1.0))
        return min_entropy, min_entropy * difference / (mean + min_entropy)
    return min_entropy, difference * {"min": 0.0, "arithmetic": 0.5, "max": 1.0}[average_method]


@information_score("MIS", "mi", high=math.inf, dual="MIS")
def mutual_info_score(table: Statistics, **shared: Unpack[LabelOptions]) -> Array:
    """Mutual information I of classes and clusters, in nats.

    0 for independent labellings, and at most the lesser of their entropies.

    Examples
    --------
    >>> round(xm.mutual_info_score([0, 0, 1, 1], [1, 1, 0, 0]), 4)
    0.6931
    """
    return _compute_mutual_info(table)


@information_score(
    "NMIS",
    "nmi",
    dual="NMIS",
    undefined="the mean entropy is 0",
    alternate_fallback="1 if both labellings are one group",
)
def normalized_mutual_info_score(
    table: Statistics,
    *,
    average_method: AverageMethod = "arithmetic",
    **shared: Unpack[LabelOptions],
) -> MaybeUndefined:
    """Mutual information over a mean of the two entropies.

    It grows with the number of clusters even for random labels; AMI corrects that.

    Parameters
    ----------
    average_method : {"min", "geometric", "arithmetic", "max"}
        Which mean of H(Y) and H(P) to divide by.

    Examples
    --------
    >>> round(xm.normalized_mutual_info_score([0, 0, 1, 1], [0, 0, 1, 2]), 4)
    0.8
    """
    xp, (min_entropy, excess) = table.xp, _compute_mean_entropy(table, average_method)
    is_same_partition = _compute_variation(table) == 0  # the entropies may differ by rounding
    value = xp.where(
        is_same_partition, 1.0, divide_safely(_compute_mutual_info(table), min_entropy + excess, xp)
    )
    return MaybeUndefined(value, min_entropy + excess == 0, fallback=value)


@information_score("HS", "pnmi", dual="CS", undefined="there is one class", fallback=1)
def homogeneity_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Whether each cluster holds one class only: 1 - H(Y|P) / H(Y).

    Examples
    --------
    >>> xm.homogeneity_score([0, 0, 1, 1], [0, 1, 2, 3])
    1.0
    """
    value = _compute_explained_fraction(table.merge_entropy, table.class_entropy, table)
    return MaybeUndefined(value, table.class_entropy == 0)


@information_score("CS", dual="HS", undefined="there is one cluster", fallback=1)
def completeness_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Whether each class lies in one cluster only: 1 - H(P|Y) / H(P).

    Examples
    --------
    >>> xm.completeness_score([0, 0, 1, 1], [0, 1, 2, 3])
    0.5
    """
    value = _compute_explained_fraction(table.split_entropy, table.cluster_entropy, table)
    return MaybeUndefined(value, table.cluster_entropy == 0)


@information_score("VMS", dual="VMS", undefined="the labellings are independent")
def v_measure_score(
    table: Statistics, *, beta: Beta = 1.0, **shared: Unpack[LabelOptions]
) -> MaybeUndefined:
    """Harmonic mean of homogeneity h and completeness c: (1 + beta) h c / (beta h + c).

    From Rosenberg and Hirschberg (2007). An undefined h or c counts as 1.

    Parameters
    ----------
    beta : float
        Above 1 completeness weighs more, below 1 homogeneity. It is not squared.

    Examples
    --------
    >>> round(xm.v_measure_score([0, 0, 1, 1], [0, 0, 1, 2]), 4)
    0.8
    """
    homogeneity = _compute_explained_fraction(table.merge_entropy, table.class_entropy, table)
    completeness = _compute_explained_fraction(table.split_entropy, table.cluster_entropy, table)
    value = divide_safely(
        (1 + beta) * homogeneity * completeness, beta * homogeneity + completeness, table.xp
    )
    return MaybeUndefined(value, (beta * homogeneity + completeness == 0) & (table.dependence == 0))


@information_score("EnS", high=math.inf, best="min", ambiguous=True)
def entropy_score(table: Statistics, **shared: Unpack[LabelOptions]) -> Array:
    """Entropy of the classes within a cluster, H(Y|P), in bits.

    Examples
    --------
    >>> round(xm.entropy_score([0, 0, 1, 2, 2], [0, 0, 0, 1, 1]), 3)
    0.551
    """
    return table.merge_entropy / math.log(2)


@information_score("VIS", "vi_split", high=math.inf, best="min", dual="VIM")
def variation_of_information_split(table: Statistics, **shared: Unpack[LabelOptions]) -> Array:
    """The part of VI that comes from splitting classes: H(P|Y), in nats.

    Examples
    --------
    >>> round(xm.variation_of_information_split([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.382
    """
    return table.split_entropy


@information_score("VIM", "vi_merge", high=math.inf, best="min", dual="VIS")
def variation_of_information_merge(table: Statistics, **shared: Unpack[LabelOptions]) -> Array:
    """The part of VI that comes from merging classes: H(Y|P), in nats.

    Examples
    --------
    >>> round(xm.variation_of_information_merge([0, 0, 1, 2, 2], [0, 0, 0, 1, 1]), 3)
    0.382
    """
    return table.merge_entropy


@information_score("VI", high=math.inf, best="min", dual="VI")
def variation_of_information(table: Statistics, **shared: Unpack[LabelOptions]) -> Array:
    """A distance between partitions: H(P|Y) + H(Y|P), in nats, at most ln N.

    Examples
    --------
    >>> xm.variation_of_information([0, 0, 1], [5, 5, 2])
    0.0
    """
    return _compute_variation(table)


@information_score("NVI", best="min", dual="NVI", undefined="there is one class and one cluster")
def normalized_variation_of_information(
    table: Statistics, **shared: Unpack[LabelOptions]
) -> MaybeUndefined:
    """Variation of information over the joint entropy H(Y, P).

    Examples
    --------
    >>> round(xm.normalized_variation_of_information([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.362
    """
    return compute_ratio(
        _compute_variation(table), table.class_entropy + table.split_entropy, table.xp
    )


@information_score(
    "AMIS",
    "ami",
    low=-math.inf,
    dual="AMIS",
    undefined="every shuffle of the labels scores the same",
    alternate_fallback="1 if the partitions are equal",
    requires=LabelStatistics.ENTROPIES | LabelStatistics.CHANCE,
    has_soft_form=False,
)
def adjusted_mutual_info_score(
    table: LazyStatistics,
    *,
    average_method: AverageMethod = "arithmetic",
    **shared: Unpack[LabelOptions],
) -> MaybeUndefined:
    """Mutual information corrected for chance: (I - E[I]) / (mean entropy - E[I]).

    Near 0 for unrelated labellings and 1 for equal ones. E[I] is exact, not sampled. From Vinh,
    Epps and Bailey (2010).

    Parameters
    ----------
    average_method : {"min", "geometric", "arithmetic", "max"}
        Which mean of H(Y) and H(P) to use.

    Examples
    --------
    >>> round(xm.adjusted_mutual_info_score([0, 0, 1, 1], [0, 1, 0, 1]), 4)
    -0.5
    """
    xp, (_, excess) = table.xp, _compute_mean_entropy(table, average_method)
    # With I = min(H) - conditional_entropy, all terms are small and >= 0, even near singletons.
    conditional_entropy = xp.minimum(table.merge_entropy, table.split_entropy)
    expected = table.compute_expected_entropy()
    set_counts = table.n_classes, table.n_clusters + table.n_singletons
    is_permutation_invariant = (xp.minimum(*set_counts) == 1) | (
        xp.maximum(*set_counts) == table.n_samples
    )
    value = xp.where(
        is_permutation_invariant,
        0.0,
        divide_safely(expected - conditional_entropy, expected + excess, xp),
    )
    return MaybeUndefined(
        value,
        is_permutation_invariant & (excess == 0),
        xp.where(_compute_variation(table) == 0, 1.0, 0.0),
    )
