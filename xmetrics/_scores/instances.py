"""Scores of detected objects."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Unpack, override

import numpy as np

from .._backends import Array, get_array_backend
from .._contingency.lazy_statistics import LazyStatistics
from .._core import IouThreshold, LabelOptions, LabelStatistics, check_strictness, divide_safely
from .._primitives import scalar_namespace
from .decorators import label_score

NOTATION = """The objects are the classes other than `background_label`, and the detections are the
clusters other than `noise_label`. IoU is intersection over union. An unmatched detection with more
than half of its samples on `ignore_label` is no false positive. A true mask that other masks cover
entirely is a missed object."""
instance_score = partial(label_score, requires=LabelStatistics.INSTANCES, notation=NOTATION)


class InstanceCounts(NamedTuple):
    """Matches and misses. Those of one shape add field by field, as in `sum`.

    The scores are properties in the shape of the fields. Each is NaN with neither objects nor
    detections, and otherwise 0 without a match.

    Examples
    --------
    >>> true, pred = [[1, 1, 1, 2], [1, 1, 2, 2]], [[5, 5, 5, 5], [5, 5, 6, 6]]
    >>> total = xm.instance_counts(true, pred, axis=-1, iou_threshold=[0.5, 0.8]).sum_items()
    >>> total.tp.tolist(), total.average_precision.tolist()
    ([3.0, 2.0], [0.75, 0.4])
    """

    tp: Any
    """Matched pairs."""
    fp: Any
    """Detections without a match."""
    fn: Any
    """Objects without a match."""
    iou_sum: Any
    """The sum of the IoU of the matched pairs."""

    @property
    def has_threshold_axis(self) -> bool:
        """Whether the last axis of the fields is that of a list of IoU thresholds."""
        return False

    @property
    def panoptic_quality(self) -> Any:
        """iou_sum / (tp + fp / 2 + fn / 2)."""
        return self._compute_score(compute_panoptic_quality)

    @property
    def f1(self) -> Any:
        """2 tp / (2 tp + fp + fn)."""
        return self._compute_score(compute_instance_f1)

    @property
    def precision(self) -> Any:
        """tp / (tp + fp)."""
        return self._compute_score(lambda x, xp: divide_safely(x.tp, x.tp + x.fp, xp))

    @property
    def recall(self) -> Any:
        """tp / (tp + fn)."""
        return self._compute_score(lambda x, xp: divide_safely(x.tp, x.tp + x.fn, xp))

    @property
    def average_precision(self) -> Any:
        """tp / (tp + fp + fn): Cellpose's AP and StarDist's accuracy, not COCO's AP."""
        return self._compute_score(compute_average_precision)

    def _compute_score(self, formula: Callable[["InstanceCounts", Any], Array]) -> Any:
        backend = get_array_backend(self.tp)
        xp = scalar_namespace if backend is None else backend.xp
        return xp.where(self.tp + self.fp + self.fn > 0, formula(self, xp), math.nan)

    @staticmethod
    def _from_threshold_arrays(*fields: Array) -> "InstanceCounts":
        return InstanceCountsByThreshold(*fields)

    @override
    def __add__(self, other: Any) -> "InstanceCounts":
        addends = [counts for counts in (self, other) if not _is_zero(counts)]
        types = {type(counts) for counts in addends if isinstance(counts, InstanceCounts)}
        if len({counts_type is InstanceCountsByThreshold for counts_type in types}) > 1:
            raise ValueError(
                "InstanceCounts with and without a threshold axis do not add. Pass the same "
                "iou_threshold for both."
            )
        shapes = {tuple(np.shape(counts[0])) for counts in addends}
        if len(shapes) > 1:
            remedy = "Call sum_items() on each first"
            if InstanceCountsByThreshold in types:
                remedy += ", and pass the same iou_threshold for both"
            raise ValueError(
                f"InstanceCounts of shapes {' and '.join(map(str, sorted(shapes)))} do not add "
                f"item by item. {remedy}."
            )
        result_type = types.pop() if types else InstanceCounts
        return result_type(*[a + b for a, b in zip(self, other, strict=True)])

    def __radd__(self, zero: int) -> "InstanceCounts":
        return self if zero == 0 else NotImplemented

    def sum_items(self) -> "InstanceCounts":
        """Return the counts of all batch items together. A threshold axis remains."""
        backend = get_array_backend(self.tp)
        if backend is None:
            return self
        xp, shape = backend.xp, (-1, self.tp.shape[-1]) if self.has_threshold_axis else (-1,)
        return type(self)(
            *[backend.convert_result(xp.sum(xp.reshape(field, shape), axis=0)) for field in self]
        )


class InstanceCountsByThreshold(InstanceCounts):
    """`InstanceCounts` whose fields have a last axis of thresholds.

    The type records that axis, so it survives where pickle, JAX or torch rebuilds the tuple.
    """

    __slots__ = ()

    @property
    @override
    def has_threshold_axis(self) -> bool:
        return True


class JaccardSums(NamedTuple):
    """The numerator and the denominator of the aggregated Jaccard index, which add over images."""

    intersection: Any
    union: Any


def _is_zero(counts: Any) -> bool:
    """Return whether all fields are Python zeros, which may start a sum of any shape."""
    return all(isinstance(field, int | float) and field == 0 for field in counts)


def compute_panoptic_quality(counts: InstanceCounts, xp: Any) -> Array:
    return divide_safely(2 * counts.iou_sum, 2 * counts.tp + counts.fp + counts.fn, xp)


def compute_instance_f1(counts: InstanceCounts, xp: Any) -> Array:
    return divide_safely(2 * counts.tp, 2 * counts.tp + counts.fp + counts.fn, xp)


def compute_average_precision(counts: InstanceCounts, xp: Any) -> Array:
    return divide_safely(counts.tp, counts.tp + counts.fp + counts.fn, xp)


def compute_aggregated_jaccard(sums: JaccardSums, xp: Any) -> Array:
    return divide_safely(sums.intersection, sums.union, xp)


def _count_instances(table: LazyStatistics, threshold: Any, is_strict: bool) -> InstanceCounts:
    """`threshold` is a float: `split_vector_queries` has made a query for each entry of a list."""
    check_strictness(threshold, is_strict)
    return InstanceCounts(*table.count_instances(threshold, is_strict))


def _count_objects_and_detections(table: LazyStatistics) -> Array:
    return table.n_objects + table.n_detections


@instance_score(
    None,
    high=math.inf,
    best=None,
    count_subjects=lambda table: table.n_samples + 1,
    make_result=InstanceCounts,
)
def instance_counts(
    table: LazyStatistics,
    *,
    iou_threshold: IouThreshold = 0.5,
    strict_threshold: bool = True,
    **shared: Unpack[LabelOptions],
) -> InstanceCounts:
    """Matched pairs, false detections, missed objects and the matches' IoU, as `InstanceCounts`.

    Parameters
    ----------
    iou_threshold : float or list of float
        A pair may match if its IoU is above this. A list adds a last axis to the result. Where
        there is a choice, the one-to-one matches maximise their number, then their IoU sum.
    strict_threshold : bool
        If False, an IoU equal to `iou_threshold` matches too, as in StarDist and Cellpose.

    Examples
    --------
    >>> xm.instance_counts([0, 1, 1, 2], [0, 5, 5, 0], background_label=0, noise_label=0)
    InstanceCounts(tp=1.0, fp=0.0, fn=1.0, iou_sum=1.0)
    """
    return _count_instances(table, iou_threshold, strict_threshold)


@instance_score(
    "PQ", count_subjects=_count_objects_and_detections, from_counts=compute_panoptic_quality
)
def panoptic_quality(
    table: LazyStatistics,
    *,
    iou_threshold: IouThreshold = 0.5,
    strict_threshold: bool = True,
    **shared: Unpack[LabelOptions],
) -> Array:
    """The summed IoU of matched objects, over the mean number of objects and detections.

    From Kirillov et al. (2019), without categories. NaN with neither objects nor detections.

    Parameters
    ----------
    iou_threshold : float or list of float
        A pair may match if its IoU is above this. A list adds a last axis to the result. Where
        there is a choice, the one-to-one matches maximise their number, then their IoU sum.
    strict_threshold : bool
        If False, an IoU equal to `iou_threshold` matches too, as in StarDist and Cellpose.

    Examples
    --------
    >>> xm.panoptic_quality([0, 1, 1, 1], [5, 5, 5, 5], background_label=0, noise_label=0)
    0.75
    """
    return compute_panoptic_quality(
        _count_instances(table, iou_threshold, strict_threshold), table.xp
    )


@instance_score(
    "IF1", count_subjects=_count_objects_and_detections, from_counts=compute_instance_f1
)
def instance_f1_score(
    table: LazyStatistics,
    *,
    iou_threshold: IouThreshold = 0.5,
    strict_threshold: bool = True,
    **shared: Unpack[LabelOptions],
) -> Array:
    """The F1 score of detection: matched objects over the mean number of objects and detections.

    NaN with neither objects nor detections.

    Parameters
    ----------
    iou_threshold : float or list of float
        A pair may match if its IoU is above this. A list adds a last axis to the result. Where
        there is a choice, the one-to-one matches maximise their number, then their IoU sum.
    strict_threshold : bool
        If False, an IoU equal to `iou_threshold` matches too, as in StarDist and Cellpose.

    Examples
    --------
    >>> xm.instance_f1_score([1, 1, 1, 2], [5, 5, 5, 5])
    0.6666666666666666
    """
    return compute_instance_f1(_count_instances(table, iou_threshold, strict_threshold), table.xp)


@instance_score(
    "IAP", count_subjects=_count_objects_and_detections, from_counts=compute_average_precision
)
def instance_average_precision_score(
    table: LazyStatistics,
    *,
    iou_threshold: IouThreshold = 0.5,
    strict_threshold: bool = True,
    **shared: Unpack[LabelOptions],
) -> Array:
    """Matches over the sum of matches, false detections and missed objects.

    This is Cellpose's average precision and StarDist's accuracy. It is not COCO's average
    precision, which ranks detections by confidence. NaN with neither objects nor detections.

    Parameters
    ----------
    iou_threshold : float or list of float
        A pair may match if its IoU is above this. A list adds a last axis to the result. Where
        there is a choice, the one-to-one matches maximise their number, then their IoU sum.
    strict_threshold : bool
        If False, an IoU equal to `iou_threshold` matches too, as in StarDist and Cellpose.

    Examples
    --------
    >>> true, pred = [1, 1, 1, 2], [5, 5, 5, 5]
    >>> xm.instance_average_precision_score(true, pred, iou_threshold=[0.5, 0.8]).tolist()
    [0.5, 0.0]
    """
    counts = _count_instances(table, iou_threshold, strict_threshold)
    return compute_average_precision(counts, table.xp)


@instance_score(
    "AJI", count_subjects=_count_objects_and_detections, from_counts=compute_aggregated_jaccard
)
def aggregated_jaccard_index(table: LazyStatistics, **shared: Unpack[LabelOptions]) -> Array:
    """Summed intersections over summed unions, where each object takes its detection of best IoU.

    Several objects may take the same detection. Objects and detections without a partner add their
    sizes to the unions. This is HoVer-Net's form; Cellpose's pairs them one to one. NaN with
    neither objects nor detections.

    Ties in IoU go to the greater intersection, and then to a detection that no other object takes.
    HoVer-Net takes the lowest label instead, so on such ties its value depends on the numbering.

    Examples
    --------
    >>> xm.aggregated_jaccard_index([0, 1, 1, 1, 0], [5, 5, 5, 5, 6], background_label=0)
    0.6
    """
    return compute_aggregated_jaccard(JaccardSums(*table.sum_best_overlaps()), table.xp)
