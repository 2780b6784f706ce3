"""Reading one-hot masks and logits, and detecting them where they were passed as labels."""

import math
from typing import Any

from .._backends import Array, Backend, ExecutionContext, is_instance
from .._kernels.labels.label_decoding import BFLOAT16
from .._kernels.labels.one_hot_detection import are_member_lists, find_one_hot_axis
from .._structures import TableBounds
from .broadcasting import squeeze_shape
from .conversion import read_numbers

# With `axis`, smaller binary arrays may be one-hot by chance, and the user cannot flatten them.
MIN_BATCHED_SIZE = 32


def read_one_hot_or_logits(
    values: Any, argument: str, option: str, axis: int, context: ExecutionContext
) -> Array:
    """Return one-hot masks or logits on the kernel backend, with `axis` moved last and no copy.

    `option` is the name of the option that gave `axis`. A bfloat16 tensor on the CPU is viewed with
    the dtype `BFLOAT16`.
    """
    backend = context.input_backend
    if (
        backend.is_numpy_viewable
        and is_instance(values, "torch", "Tensor")
        and values.dtype == backend.xp.bfloat16
    ):
        bits = backend.unwrap(values).detach().view(backend.xp.int16)
        array = backend.to_numpy(bits).view(BFLOAT16)
    else:
        array = read_numbers(values, argument, context)
    if array.ndim < 2 or not -array.ndim <= axis < array.ndim or not array.shape[axis]:
        raise ValueError(
            f"{option}={axis} must name an axis of {argument} beside those of the samples, but "
            f"its shape is {tuple(array.shape)}. For plain labels, leave {option} out."
        )
    if axis % array.ndim == array.ndim - 1:
        return array
    sample_axes = [i for i in range(array.ndim) if i != axis % array.ndim]
    return context.kernel_backend.xp.permute_dims(array, (*sample_axes, axis % array.ndim))


def check_not_one_hot(
    true: Array | None, pred: Array, axes: list[int], bounds: TableBounds, backend: Backend
) -> None:
    """Raise if the labels look like one-hot masks or lists of group members.

    `true` and `pred` have one shape, with the sample axes `axes`, and `bounds` are those of their
    table. `true` is None for usage scores.
    """
    shape = tuple(pred.shape)
    size, is_unbatched = math.prod(shape), len(axes) == len(shape)
    if not size or not (backend.can_validate_eagerly or bounds.is_measured):
        return
    may_be_lists = is_unbatched and len(squeeze_shape(shape)) == 2 and min(bounds.shape[1:]) >= size
    if may_be_lists and true is not None and are_member_lists(true, pred, backend):
        raise ValueError(
            "labels_true and labels_pred hold the same values once each, like lists of the "
            "members of each group. Give one label per sample. If these are labels, flatten them."
        )
    may_be_binary = not bounds.is_measured or all(
        0 <= id_range.low <= id_range.high <= 1 for id_range in bounds.ranges[1:]
    )
    if not may_be_binary or not (is_unbatched or size >= MIN_BATCHED_SIZE):
        return
    axis = find_one_hot_axis([pred] if true is None else [true, pred], axes, is_unbatched, backend)
    if axis is not None:
        hint = (
            f"cluster_axis={axis}" if true is None else f"class_axis={axis} and cluster_axis={axis}"
        )
        raise ValueError(
            f"The labels, of shape {shape}, are one-hot along axis {axis}. To score the groups "
            f"that they encode, pass {hint}. If 0 and 1 are the labels, "
            "flatten them (with groups= for batch items)."
        )
