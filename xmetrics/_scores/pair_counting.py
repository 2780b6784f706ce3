"""Scores that count pairs of samples."""

import math
from functools import partial
from typing import Unpack

from .._backends import Array
from .._core import Beta, LabelOptions, LabelStatistics, MaybeUndefined, compute_ratio
from .._structures import Statistics
from .decorators import label_score

NOTATION = """Of the M pairs of samples, yy share both their class and their cluster, yn only their
class, ny only their cluster, and nn neither."""
pair_score = partial(label_score, requires=LabelStatistics.PAIRS, notation=NOTATION)

NO_PAIRS = "there is one sample"
ALL_SINGLETONS = "all classes and all clusters are singletons"
ONE_SIDE_SINGLETONS = "all classes or all clusters are singletons"
CONSTANT_SIDE = "a labelling is one group, or all singletons"


def _count_pairs(table: Statistics) -> tuple[Array, Array, Array, Array]:
    """Count the ordered pairs that share both labels, the class only, the cluster only, neither.

    These are yy, yn, ny and nn. They are twice the usual counts, which saves a division when they
    are integers.
    """
    yn, ny = table.split_pairs, table.merged_pairs
    # The only subtraction: use the form with the smaller terms, to limit cancellation.
    nn = table.xp.where(ny <= yn, table.cross_class_pairs - ny, table.cross_cluster_pairs - yn)
    return table.shared_pairs, yn, ny, table.xp.where(nn < 0, nn - nn, nn)


def _compute_precision(table: Statistics) -> MaybeUndefined:
    return compute_ratio(table.shared_pairs, table.shared_pairs + table.merged_pairs, table.xp)


def _compute_recall(table: Statistics) -> MaybeUndefined:
    return compute_ratio(table.shared_pairs, table.shared_pairs + table.split_pairs, table.xp)


def _compute_f_measure(table: Statistics, beta: float) -> MaybeUndefined:
    """Return the F-beta score of the pairs that share a cluster, against those sharing a class."""
    yy, yn, ny, _ = _count_pairs(table)
    numerator = (1 + beta * beta) * yy
    return compute_ratio(numerator, numerator + beta * beta * yn + ny, table.xp)


def _compute_correlation(table: Statistics) -> MaybeUndefined:
    """Return the correlation, over pairs of samples, of sharing a class and sharing a cluster.

    It is the phi coefficient of the 2 x 2 table of pairs, and undefined if a marginal of that is 0.
    """
    yy, yn, ny, nn = _count_pairs(table)
    denominator = table.xp.sqrt(((yy + yn) * (nn + ny)) * ((yy + ny) * (nn + yn)))
    return compute_ratio(yy * nn - yn * ny, denominator, table.xp)


@pair_score(None, high=math.inf, best=None)
def pair_confusion_matrix(table: Statistics, **shared: Unpack[LabelOptions]) -> tuple[Array, ...]:
    """Counts of ordered pairs, 2 [[nn, ny], [yn, yy]], in the last two axes.

    The function gives int64 and raises OverflowError from 3,037,000,501 samples on. Where an
    invalid sample cannot raise, its entries are -1. `Contingency.score` gives float64.

    Examples
    --------
    >>> xm.pair_confusion_matrix([0, 0, 1, 2], [0, 0, 1, 1]).tolist()
    [[8, 2], [0, 2]]
    """
    yy, yn, ny, nn = _count_pairs(table)
    return nn, ny, yn, yy


@pair_score("RaS", "ri", dual="RaS", undefined=NO_PAIRS, fallback=1)
def rand_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Fraction of pairs on which the labellings agree: (yy + nn) / M.

    Examples
    --------
    >>> round(xm.rand_score([0, 0, 1, 2], [0, 0, 1, 1]), 4)
    0.8333
    """
    yy, yn, ny, nn = _count_pairs(table)
    return compute_ratio(yy + nn, (yy + nn) + (yn + ny), table.xp)


@pair_score(
    "ARS",
    "ari",
    low=-0.5,
    dual="ARS",
    undefined="both labellings are one group, or both all singletons",
    fallback=1,
)
def adjusted_rand_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Agreement on pairs of samples, corrected for chance.

    Near 0 for unrelated labellings and 1 for equal ones. From Hubert and Arabie (1985).

    Examples
    --------
    >>> xm.adjusted_rand_score([0, 0, 1, 1], [1, 1, 0, 0])
    1.0
    """
    yy, yn, ny, nn = _count_pairs(table)
    denominator = (yy + yn) * (yn + nn) + (yy + ny) * (ny + nn)
    return compute_ratio(2 * (yy * nn - yn * ny), denominator, table.xp)


@pair_score("FMS", "fmi", dual="FMS", undefined=ONE_SIDE_SINGLETONS)
def fowlkes_mallows_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Geometric mean of pair precision and recall: yy / sqrt((yy + yn) (yy + ny)).

    Two labellings of singletons score 0 although they are equal, as in scikit-learn: they
    have no pair to agree on.

    Examples
    --------
    >>> xm.fowlkes_mallows_score([0, 1, 2], [0, 1, 2])
    0.0
    """
    yy, yn, ny, _ = _count_pairs(table)
    return compute_ratio(yy, table.xp.sqrt((yy + yn) * (yy + ny)), table.xp)


@pair_score("PrS", dual="ReS", undefined="all clusters are singletons", fallback=1)
def precision_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Fraction of the pairs within clusters that share a class: yy / (yy + ny).

    Not scikit-learn's function of this name, which scores classifiers.

    Examples
    --------
    >>> round(xm.precision_score([0, 0, 1, 2, 2], [0, 0, 0, 1, 1]), 3)
    0.5
    """
    return _compute_precision(table)


@pair_score("ReS", dual="PrS", undefined="all classes are singletons", fallback=1)
def recall_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Fraction of the pairs within classes that share a cluster: yy / (yy + yn).

    Not scikit-learn's function of this name, which scores classifiers.

    Examples
    --------
    >>> round(xm.recall_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.5
    """
    return _compute_recall(table)


@pair_score("FS", dual="FS", undefined=ALL_SINGLETONS, ambiguous=True)
def f_measure_score(
    table: Statistics, *, beta: Beta = 1.0, **shared: Unpack[LabelOptions]
) -> MaybeUndefined:
    """Weighted harmonic mean of pair precision and recall.

    Parameters
    ----------
    beta : float
        Recall weighs beta squared times as much as precision.

    Examples
    --------
    >>> round(xm.f_measure_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.667
    """
    return _compute_f_measure(table, beta)


@pair_score("CDS", dual="CDS", undefined=ALL_SINGLETONS)
def czekanowski_dice_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Dice overlap of the two sets of pairs, 2 yy / (2 yy + yn + ny): the F-measure at beta 1.

    Examples
    --------
    >>> round(xm.czekanowski_dice_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.667
    """
    return _compute_f_measure(table, beta=1.0)


@pair_score("JS", dual="JS", undefined=ALL_SINGLETONS)
def jaccard_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Jaccard overlap of the two sets of pairs: yy / (yy + yn + ny).

    Not scikit-learn's function of this name, which scores classifiers.

    Examples
    --------
    >>> round(xm.jaccard_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.5
    """
    yy, yn, ny, _ = _count_pairs(table)
    return compute_ratio(yy, yy + (yn + ny), table.xp)


@pair_score("KS", dual="KS", undefined=ONE_SIDE_SINGLETONS)
def kulczynski_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Arithmetic mean of pair precision and recall.

    Examples
    --------
    >>> round(xm.kulczynski_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.75
    """
    precision, recall = _compute_precision(table), _compute_recall(table)
    return MaybeUndefined(
        (precision.value + recall.value) / 2, precision.undefined | recall.undefined
    )


@pair_score("PhS", low=-1, dual="PhS", undefined=CONSTANT_SIDE)
def phi_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Correlation, over pairs, between sharing a class and sharing a cluster.

    Examples
    --------
    >>> round(xm.phi_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.612
    """
    return _compute_correlation(table)


@pair_score("HGS", low=-1, dual="HGS", undefined=CONSTANT_SIDE, ambiguous=True)
def hubert_gamma_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Hubert's normalised Gamma, which for two partitions equals `phi_score`.

    Examples
    --------
    >>> round(xm.hubert_gamma_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.612
    """
    return _compute_correlation(table)


@pair_score("MNS", low=-math.inf, high=math.inf, undefined="there is one class", ambiguous=True)
def mc_nemar_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """(nn - ny) / sqrt(nn + ny) on unordered pairs, within sqrt(M) of 0. Not McNemar's test.

    Examples
    --------
    >>> round(xm.mc_nemar_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    2.449
    """
    _, _, ny, nn = _count_pairs(table)
    return compute_ratio(nn - ny, table.xp.sqrt(2 * (nn + ny)), table.xp)


@pair_score("RTS", dual="RTS", undefined=NO_PAIRS)
def rogers_tanimoto_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Agreement with disagreeing pairs counted twice: (yy + nn) / (M + yn + ny).

    Examples
    --------
    >>> round(xm.rogers_tanimoto_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.667
    """
    yy, yn, ny, nn = _count_pairs(table)
    return compute_ratio(yy + nn, (yy + nn) + 2 * (yn + ny), table.xp)


@pair_score("RRS", dual="RRS", undefined=NO_PAIRS)
def russel_rao_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Fraction of all pairs that are together in both labellings: yy / M.

    Examples
    --------
    >>> round(xm.russel_rao_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.2
    """
    yy, yn, ny, nn = _count_pairs(table)
    return compute_ratio(yy, (yy + nn) + (yn + ny), table.xp)


@pair_score("SS1S", dual="SS1S", undefined=ALL_SINGLETONS, ambiguous=True)
def sokal_sneath1_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Jaccard overlap with disagreeing pairs counted twice: yy / (yy + 2 (yn + ny)).

    Examples
    --------
    >>> round(xm.sokal_sneath1_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.333
    """
    yy, yn, ny, _ = _count_pairs(table)
    return compute_ratio(yy, yy + 2 * (yn + ny), table.xp)


@pair_score("SS2S", dual="SS2S", undefined=NO_PAIRS, ambiguous=True)
def sokal_sneath2_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Agreement with disagreeing pairs counted half: (yy + nn) / (yy + nn + (yn + ny) / 2).

    Examples
    --------
    >>> round(xm.sokal_sneath2_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.889
    """
    yy, yn, ny, nn = _count_pairs(table)
    return compute_ratio(yy + nn, (yy + nn) + (yn + ny) / 2, table.xp)


@pair_score(
    "TauS",
    low=-1,
    high=math.inf,
    dual="TauS",
    undefined="there is one class and one cluster",
    fallback=1,
    ambiguous=True,
)
def tau_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """(yy + nn - yn - ny) / sqrt(M (M - yy)), which can exceed 1.

    For Kendall's tau-b between the pair indicators, use `phi_score`.

    Examples
    --------
    >>> round(xm.tau_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.671
    """
    yy, yn, ny, nn = _count_pairs(table)
    agreeing, disagreeing = yy + nn, yn + ny
    denominator = table.xp.sqrt((agreeing + disagreeing) * (nn + disagreeing))
    return compute_ratio(agreeing - disagreeing, denominator, table.xp)


@pair_score("GAS", low=-1, dual="GAS", undefined=NO_PAIRS, fallback=1, ambiguous=True)
def gamma_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Agreeing minus disagreeing pairs, as a fraction of all: twice the Rand index, minus 1.

    Examples
    --------
    >>> round(xm.gamma_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.6
    """
    yy, yn, ny, nn = _count_pairs(table)
    return compute_ratio((yy + nn) - (yn + ny), (yy + nn) + (yn + ny), table.xp)


@pair_score("GPS", best="min", dual="GPS", undefined=NO_PAIRS, ambiguous=True)
def gplus_score(table: Statistics, **shared: Unpack[LabelOptions]) -> MaybeUndefined:
    """Fraction of pairs on which the labellings disagree: 1 minus the Rand index.

    Examples
    --------
    >>> round(xm.gplus_score([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]), 3)
    0.2
    """
    yy, yn, ny, nn = _count_pairs(table)
    return compute_ratio(yn + ny, (yy + nn) + (yn + ny), table.xp)
