"""Detecting a special label that wrapped around in a cast, as -1 becomes 255 in uint8."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._backends import HOST, Array, Backend
from .._core import ResolvedOptions
from .._primitives import combine_masks
from .conversion import LabelColumn
from .label_lookup import mask_other_labels

INVALID_ID = -(1 << 31)  # outside every declared range, so that counting records an error
# The options that name a label of each argument.
SENTINEL_OPTIONS = {
    "labels_true": ("ignore_label", "background_label"),
    "labels_pred": ("noise_label",),
}
# int64 is omitted, so that the most common labels skip the check.
_DTYPE_RANGES: dict[Any, tuple[int, int]] = {
    key: (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    for dtype in map(np.dtype, ("i1", "i2", "i4", "u1", "u2", "u4", "u8"))
    for key in (dtype.name, f"{dtype.kind}{dtype.itemsize}")
}


def list_sentinels(options: ResolvedOptions, names: Iterable[str]) -> list[tuple[str, int]]:
    """Return (option, label) for each integer label that the options with these `names` hold."""
    return [
        (option, int(label))
        for option, value in options.select(names).items()
        for label in (value if isinstance(value, list | tuple) else (value,))
        if type(label) is int or (type(label) is float and label.is_integer())
    ]


def _get_integer_range(source: Any) -> tuple[int, int] | None:
    """Return the minimum and maximum of `source`'s dtype; None if not in `_DTYPE_RANGES`."""
    dtype = source.dtype if hasattr(source, "dtype") else getattr(source, "type", None)
    if isinstance(dtype, np.dtype):  # its name takes microseconds to build
        return _DTYPE_RANGES.get(f"{dtype.kind}{dtype.itemsize}")
    return _DTYPE_RANGES.get(str(dtype).rpartition(".")[2].lower().removesuffix("[pyarrow]"))


def _wrap_label(label: int, low: int, high: int) -> int:
    """Return the value of `label` after a cast to a dtype with the range [low, high].

    That covers a change of sign, and the maximum of a wider type. Any other label is returned as it
    is: 1000 would become 232 in uint8, which is far more likely to be a class.
    """
    modulus = high - low + 1
    is_maximum = label < 1 << 64 and label & (label + 1) == 0
    can_wrap = -modulus // 2 <= label < modulus or is_maximum
    return (label - low) % modulus + low if can_wrap else label


def check_sentinels(
    source: Any,
    column: LabelColumn,
    options: ResolvedOptions,
    option_names: Iterable[str],
    argument: str,
    backend: Backend,
    get_keep: Callable[[], Array | None] = lambda: None,
    size: int | None = None,
) -> Array:
    """Raise if a kept sample holds the wrapped value of a label that `source`'s dtype cannot hold.

    `column` holds the ids that were read from `source`, and `get_keep` returns a boolean mask of
    the same shape, or None for all samples. Returns the ids. With a declared `size` on a device,
    where raising would synchronise, wrapped values are outside [0, size) in the result.
    """
    ids, limits = column.values, _get_integer_range(source)
    if limits is None:
        return ids
    xp, sentinels = backend.xp, list_sentinels(options, option_names)
    sentinel_labels = [label for _, label in sentinels]
    can_raise = backend.can_validate_eagerly or size is None
    for option, label in sentinels:
        wrapped = _wrap_label(label, *limits)
        if wrapped in sentinel_labels or not (can_raise or 0 <= wrapped < (size or 0)):
            continue
        if backend is HOST and column.categories is None:  # without a copy in 64 bits
            is_wrapped = ids == wrapped
        else:
            is_wrapped = ~mask_other_labels(wrapped, column, option, backend)
        if not can_raise:
            ids = xp.where(is_wrapped, INVALID_ID, backend.as_index(ids))
            continue
        backend.check_values_readable(f"Checking {option}", "Pass n_classes and n_clusters.")
        if xp.any(is_wrapped) and xp.any(combine_masks(get_keep(), is_wrapped)):
            raise ValueError(
                f"{option}={label} is outside the range {list(limits)} of the dtype of {argument}, "
                f"which holds {wrapped}: the value that a cast makes of {label}. If that is the "
                f"label you mean, pass {option}={wrapped}. If {wrapped} is an ordinary label, "
                f"convert {argument} to int64."
            )
    return ids


def check_noise_label(
    source: Any,
    column: LabelColumn,
    keep: Array | None,
    noise_label: Any,
    backend: Backend,
    n_clusters: int | None = None,
) -> Array:
    """Apply `check_sentinels` to the `labels` of an internal index, and return its result."""
    options = ResolvedOptions(noise_label=noise_label)
    return check_sentinels(
        source, column, options, ["noise_label"], "labels", backend, lambda: keep, n_clusters
    )
