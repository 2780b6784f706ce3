"""Broadcasting of sample arrays, and reshaping to rows without copies where strides allow.

An array of one-hot masks or logits has one more axis than the samples: its last.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

from .._backends import Array, Backend
from .._core import Axis

type Shape = tuple[int, ...]

# Below these lengths, a copy costs less than running the kernels on short strided chunks.
MIN_ROW_LENGTH = 256
MIN_BLOCK_SIZE = 4096


def squeeze_shape(shape: Shape) -> Shape:
    """Return `shape` without its axes of length 1."""
    return tuple([length for length in shape if length != 1])


def _make_shape_error(true: Shape, pred: Shape, message: str) -> ValueError:
    """Return the error for label shapes that do not match. An extra axis adds a hint."""
    for longer, shorter, hint in (
        (pred, true, "logits, pass cluster_axis"),
        (true, pred, "masks, pass class_axis"),
    ):
        extra_axes = [i for i in range(len(longer)) if longer[:i] + longer[i + 1 :] == shorter]
        if extra_axes and longer[extra_axes[-1]] > 1:
            message += f" For {hint}={-1 if extra_axes[-1] == len(shorter) else extra_axes[0]}."
    return ValueError(f"labels_true has shape {true} but labels_pred {pred}. {message}")


def _pad_shape(shape: Shape, ndim: int) -> Shape:
    """Return `shape` with leading axes of length 1, up to `ndim` axes."""
    return (1,) * (ndim - len(shape)) + shape


def can_broadcast(shape: Shape, target: Shape) -> bool:
    """Return whether `shape` broadcasts to `target` without changing `target`."""
    return len(shape) <= len(target) and all(
        length in (1, target_length)
        for length, target_length in zip(_pad_shape(shape, len(target)), target, strict=True)
    )


def _broadcast_samples(
    array: Array, shape: Shape, name: str, targets: list[Shape], xp: Any
) -> Array:
    """Broadcast the argument `name`, whose samples have `shape`, to `targets[0]`.

    `targets` differ only in axes of length 1, and `shape` may broadcast to any of them. A trailing
    one-hot or logit axis of `array` is kept.
    """
    if shape == targets[0]:
        return array
    trailing_shape = tuple(array.shape[len(shape) :])
    for target in targets:
        if can_broadcast(shape, target):
            return xp.reshape(
                xp.broadcast_to(array, target + trailing_shape), targets[0] + trailing_shape
            )
    if squeeze_shape(shape) == squeeze_shape(targets[0]):
        return xp.reshape(array, targets[0] + trailing_shape)
    raise ValueError(
        f"{name} has shape {shape}, which does not broadcast to the labels' {targets[0]}. "
        "Give one value per sample."
    )


def broadcast_batch_shape(
    true: Shape, pred: Shape, axis: int | Sequence[int]
) -> tuple[Shape, list[int]]:
    """Return the broadcast shape of two label shapes, and `axis` as sorted non-negative axes.

    Only batch axes, those not in `axis`, may broadcast.
    """
    ndim = max(len(true), len(pred))
    requested_axes = [axis] if isinstance(axis, int) else axis
    axes = sorted({i % ndim for i in requested_axes if -ndim <= i < ndim})
    if len(axes) != len(requested_axes):
        raise ValueError(f"axis={axis!r} must name distinct axes of labels with {ndim} dimensions.")
    padded, lengths = (_pad_shape(true, ndim), _pad_shape(pred, ndim)), []
    for i, (true_length, pred_length) in enumerate(zip(*padded, strict=True)):
        if true_length != pred_length and (i in axes or 1 not in (true_length, pred_length)):
            raise _make_shape_error(true, pred, "Sample axes must match, and batch axes broadcast.")
        lengths.append(pred_length if true_length == 1 else true_length)
    if len(true) != len(pred) and tuple(lengths) not in padded:
        raise _make_shape_error(
            true, pred,
            "That would score every item of one against every item of the other. If you mean to, "
            "give both the same number of axes; if not, drop the axis of length 1.",
        )  # fmt: skip
    return tuple(lengths), axes


def align_arrays(
    arrays: dict[str, Array], axis: Axis, encoded: Collection[str], xp: Any
) -> tuple[dict[str, Array], Shape, list[int]]:
    """Return `arrays` broadcast to one sample shape, that shape, and its sample axes.

    `arrays` is keyed by argument name, and includes labels_true and labels_pred. Those named in
    `encoded` keep their trailing one-hot or logit axis. With `axis=None` all axes are sample axes.
    """
    shapes = {
        name: tuple(x.shape[:-1] if name in encoded else x.shape) for name, x in arrays.items()
    }
    true, pred = shapes["labels_true"], shapes["labels_pred"]
    if not true or not pred:
        name = "labels_pred" if true else "labels_true"
        raise ValueError(f"{name} is a single value. Pass an array or a list of labels.")
    if axis is not None:
        shape, axes = broadcast_batch_shape(true, pred, axis)
        targets = [shape]
    elif true == pred or squeeze_shape(true) == squeeze_shape(pred):
        targets, axes = [true, pred], list(range(len(true)))
    else:
        raise _make_shape_error(true, pred, "Give one label per sample in each, or pass axis=.")
    aligned = {
        name: _broadcast_samples(x, shapes[name], name, targets, xp) for name, x in arrays.items()
    }
    return aligned, targets[0], axes


def _get_mergeable_length(axes: list[int], shape: Shape, strides: list[Any]) -> int:
    """Return the element count of the longest suffix of `axes` that reshapes to one without a copy.

    `strides` has a tuple of strides for each array, and the suffix must be mergeable in all.
    """
    axes = [i for i in axes if shape[i] != 1]
    length = 1
    for outer_axis, inner_axis in reversed(list(zip([-1, *axes], axes, strict=False))):
        length *= shape[inner_axis]
        if outer_axis < 0 or any(
            s[outer_axis] != s[inner_axis] * shape[inner_axis] for s in strides
        ):
            break
    return length


def reshape_to_rows(
    arrays: dict[str, Array], shape: Shape, axes: list[int], backend: Backend
) -> tuple[dict[str, Array], int]:
    """Return aligned arrays reshaped to (outer, inner, columns), and the rows per batch item.

    `shape` is the sample shape of all `arrays`, and `axes` its sample axes. Each row lies within
    one batch item. A trailing one-hot or logit axis is kept.
    """
    xp, size = backend.xp, math.prod(shape)
    batch_axes = [i for i in range(len(shape)) if i not in axes]
    samples_per_item = math.prod([shape[i] for i in axes])
    row_shape, axis_order = (
        (1, math.prod([shape[i] for i in batch_axes]), samples_per_item),
        batch_axes + axes,
    )
    strides: list[Any] = (
        [backend.get_strides(array) for array in arrays.values()] if len(shape) > 1 else [None]
    )
    if strides[0] is not None and size >= MIN_BLOCK_SIZE:
        pred_strides = strides[1]
        axis_order = batch_axes + sorted(axes, key=lambda i: -abs(pred_strides[i]))
        n_columns = _get_mergeable_length(axis_order[len(batch_axes) :], shape, strides)
        n_columns = n_columns if n_columns >= MIN_ROW_LENGTH else samples_per_item
        row_axes = list(axis_order)
        while math.prod([shape[i] for i in row_axes]) * n_columns > size:
            row_axes.pop()
        n_inner = _get_mergeable_length(row_axes, shape, strides)
        n_inner = n_inner if n_inner * n_columns >= MIN_BLOCK_SIZE else size // n_columns
        row_shape = size // (n_inner * n_columns), n_inner, n_columns
    reshaped = {}
    for name, array in arrays.items():
        if axis_order != sorted(axis_order):
            array = xp.permute_dims(array, (*axis_order, *range(len(shape), array.ndim)))
        reshaped[name] = xp.reshape(array, (*row_shape, *array.shape[len(shape) :]))
    return reshaped, samples_per_item // row_shape[2] if samples_per_item else 1
