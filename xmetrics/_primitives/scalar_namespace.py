"""The elementwise functions of the array API, for Python floats. numba compiles them too."""

from math import exp, log, log1p, sqrt
from operator import not_ as logical_not

__all__ = ["abs", "exp", "log", "log1p", "logical_not", "maximum", "minimum", "sqrt", "where"]

abs = abs


def where(condition: bool, x: float, y: float) -> float:
    return x if condition else y


def minimum(x: float, y: float) -> float:
    return x if x < y else y


def maximum(x: float, y: float) -> float:
    return x if x > y else y
