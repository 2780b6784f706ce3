"""NumPy as an array namespace, with faster versions of the functions that dominate small calls.

Each of the originals spends more time in NumPy's Python layer than on a table of 100 cells.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np


def _where(condition: Any, x: Any, y: Any) -> Any:
    # Arithmetic on scalars is ten times faster than on the 0-d arrays that np.where returns.
    if type(condition) is np.bool_ and isinstance(x, float) and isinstance(y, float):
        return np.float64(x if condition else y)
    return np.where(condition, x, y)[()]


def _sum(x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    return np.add.reduce(x, axis, dtype, keepdims=keepdims)  # type: ignore[call-overload]


def _any(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return x if type(x) is np.bool_ else x.any(axis, keepdims=keepdims)


def _astype(x: Any, dtype: Any, copy: bool = True) -> Any:
    return x.astype(dtype, copy=copy)


def _reshape(x: Any, shape: Any) -> Any:
    return x.reshape(shape)


def _permute_dims(x: Any, axes: Any) -> Any:
    return x.transpose(axes)


def _min(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return np.minimum.reduce(x, axis, keepdims=keepdims)  # type: ignore[call-overload]


def _max(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return np.maximum.reduce(x, axis, keepdims=keepdims)  # type: ignore[call-overload]


_OVERRIDES = _where, _sum, _any, _astype, _reshape, _permute_dims, _min, _max
xp: Any = SimpleNamespace(**vars(np) | {function.__name__[1:]: function for function in _OVERRIDES})
