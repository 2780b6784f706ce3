"""The options `iou_threshold` and `strict_threshold` of the instance scores."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Annotated, Any

DEFAULT_IOU_THRESHOLD = 0.5
# Above this IoU, no object or detection has two partners. At it, the partners are equal halves.
UNIQUE_MATCH_IOU = 0.5
# An IoU this close to a threshold, relatively, equals it: np.arange gives 0.6000000000000001.
THRESHOLD_TOLERANCE = 1e-14


def _check_one_threshold(name: str, threshold: Any) -> float:
    is_number = isinstance(threshold, float | Real) or getattr(threshold, "shape", None) == ()
    if not is_number or not 0 <= float(threshold) <= 1 + THRESHOLD_TOLERANCE / 2:
        raise ValueError(
            f"{name} must be a number in [0, 1] or a list of such numbers, but holds {threshold!r}."
        )
    return float(threshold)


def _check_thresholds(name: str, thresholds: Any) -> float | tuple[float, ...]:
    """Return one threshold as a float, and a list or a vector of them as a tuple of floats."""
    if isinstance(thresholds, float) or not (
        isinstance(thresholds, list | tuple | range) or getattr(thresholds, "ndim", 0) == 1
    ):
        return _check_one_threshold(name, thresholds)
    values = [_check_one_threshold(name, threshold) for threshold in thresholds]
    if not values:
        raise ValueError(f"{name} is empty. Pass at least one threshold, such as [0.5].")
    if "float32" in str(getattr(thresholds, "dtype", "")):  # its 0.6 is above an IoU of 3 / 5
        values = [round(value, 6) for value in values]
    return tuple(values)


type IouThreshold = Annotated[float | Sequence[float], _check_thresholds]


def list_thresholds(options: Mapping[str, Any]) -> tuple[float, ...]:
    """Return the thresholds in the validated `options` of a formula, even if there is only one."""
    thresholds = options.get("iou_threshold", DEFAULT_IOU_THRESHOLD)
    return thresholds if type(thresholds) is tuple else (thresholds,)


def needs_assignment(options: Mapping[str, Any]) -> bool:
    """Return whether a threshold in `options` is so low that the matches need the host's solver."""
    return "iou_threshold" in options and min(list_thresholds(options)) < UNIQUE_MATCH_IOU


def check_strictness(threshold: float, is_strict: bool) -> None:
    """Raise ValueError if no pair could match at `threshold`, or if disjoint pairs would."""
    if is_strict and threshold >= 1:
        raise ValueError(
            "iou_threshold must be below 1, since no IoU is above 1. To match only identical "
            "masks, pass strict_threshold=False."
        )
    if not is_strict and threshold == 0:
        raise ValueError(
            "iou_threshold=0 with strict_threshold=False would match pairs without a common "
            "sample. To match any overlap, pass strict_threshold=True."
        )
