"""Conversion and checks of `mask`, `sample_weight`, `groups` and declared label counts.

Label scores and internal indices share these. Each then broadcasts the arrays to its own layout.
"""

from typing import Any

import numpy as np

from .._backends import HOST, Array, ExecutionContext
from .conversion import LabelColumn, get_dtype_kind, read_column, read_numbers

FILTER_OPTIONS = ("mask", "sample_weight")  # the arrays that can drop samples


def read_filter_option(values: Any, option: str, context: ExecutionContext) -> Array:
    """Return the value of one of the `FILTER_OPTIONS` as an array of `context.kernel_backend`.

    The shape is unchanged. A mask is boolean. Weights are real, and their values are not checked.
    """
    backend, array = context.kernel_backend, read_numbers(values, option, context)
    kind = get_dtype_kind(array, backend)
    if option == "sample_weight":
        # Host kernels read neither half nor extended precision.
        is_unsupported = backend is HOST and kind == "f" and array.dtype.itemsize not in (4, 8)
        return array.astype(np.float64) if is_unsupported else array
    if kind != "b" and 0 not in array.shape:  # an empty list converts to float64
        raise TypeError(f"mask must be boolean, not {array.dtype}. Pass mask != 0.")
    return backend.xp.astype(array, backend.xp.bool, copy=False)


def read_group_column(groups: Any, context: ExecutionContext) -> LabelColumn:
    """Return `groups` as a column of `context.kernel_backend`. Raise TypeError for floats."""
    column = read_column(groups, "groups", context)
    values = column.values
    if 0 not in values.shape and get_dtype_kind(values, context.kernel_backend) == "f":
        raise TypeError(
            f"groups must be integers or names, not {values.dtype}. Pass integer ids from 0."
        )
    return column


def check_declared_labels(
    categories: list[Any] | None, argument: str, size_option: str, size: int | None
) -> None:
    """Raise if `size_option`, such as n_groups, is set although `argument` is not integer ids.

    `categories` comes from `encode_labels`, and `size` is the option's value.
    """
    if size is not None and categories is not None:
        raise ValueError(
            f"{size_option}={size} declares integers in [0, {size}), but {argument} holds "
            f"{categories[-1]!r}. Leave {size_option} out."
        )
