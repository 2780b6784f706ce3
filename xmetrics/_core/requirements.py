"""Flags for the statistics that a score reads. A request computes their union once."""

from enum import IntFlag, auto


class LabelStatistics(IntFlag):
    """Groups of statistics of a contingency table."""

    # These are summed over the cells in one pass.
    ENTROPIES = auto()
    PAIRS = auto()
    BCUBED = auto()
    PURITIES = auto()
    BEST_IOU = auto()
    USAGE = auto()
    # These are computed on first access. All but INSTANCES synchronise with the device.
    INSTANCES = auto()
    CHANCE = auto()
    MATCHING = auto()


class FeatureStatistics(IntFlag):
    """Work on the features that internal indices share. The bits differ from the label flags'."""

    MOMENTS = 1 << 16  # alone, it means that the formula takes `CentroidStatistics`
    POINTS = auto()
    DISTANCE_SUMS = auto()
    DISTANCE_EXTREMES = auto()
    # These come from one pass that ranks the distances.
    CONCORDANCE = auto()
    SUM_GAPS = auto()
    NEIGHBORS = auto()  # the formula takes a `Neighborhood`
    RANKED_NEIGHBORS = auto()  # with as many neighbours as there are points of the same label


# Requests and kernels hold plain integers: numba, Triton and torch.compile cannot read an IntFlag,
# and its operators take ten times as long.
ENTROPIES, PAIRS, BCUBED, PURITIES, BEST_IOU, USAGE, INSTANCES, CHANCE, MATCHING = map(
    int, LabelStatistics
)
(
    MOMENTS, POINTS, DISTANCE_SUMS, DISTANCE_EXTREMES, CONCORDANCE, SUM_GAPS, NEIGHBORS,
    RANKED_NEIGHBORS,
) = map(int, FeatureStatistics)  # fmt: skip
INTEGER_COUNTS = PAIRS | CHANCE  # meaningless under fractional weights
