"""The per-sample terms that table statistics sum.

`size` is the sample count of a subset and `total` that of its superset: a cell within its class or
cluster, or a class or cluster within all samples. Arguments are scalars or arrays that broadcast.
The terms are elementwise, so NumPy, numba and Triton share this source.
"""

from typing import Any

from ..._backends import Array


def compute_self_information(size: Array, total: Array, xp: Any) -> Array:
    """Return ln(total / size), whose mean over the samples is an entropy."""
    # An empty or negligible subset contributes 0 for any divisor.
    odds = (total - size) / xp.where(size > 1e-300 * total, size, 1.0)
    # log1p avoids cancellation when size is close to total.
    return xp.log1p(odds)


def count_others_inside(size: Array, total: Array, xp: Any) -> Array:
    """Return the number of other samples in a sample's subset: max(size - 1, 0)."""
    return xp.where(size > 1, size - 1, 0)


def count_others_outside(size: Array, total: Array, xp: Any) -> Array:
    """Return the number of samples of the superset that are outside the subset."""
    return total - size


def compute_fraction_outside(size: Array, total: Array, xp: Any) -> Array:
    """Return the fraction of the superset that is outside the subset; 0 if both are empty."""
    return (total - size) / xp.where(total > 0, total, 1.0)


def compute_iou(intersection: Array, first_size: Array, second_size: Array, xp: Any) -> Array:
    """Return the intersection over union of two sets, from sizes; 0 if both are empty."""
    union = (first_size - intersection) + second_size
    return intersection / xp.where(union > 0, union, 1.0)


def is_dependent(
    size: Array, class_size: Array, cluster_size: Array, total: Array, xp: Any
) -> Array:
    """Return whether a cell of count `size` differs from its value under independence.

    Rounding error hides a small dependence in the mutual information. Fractions are compared here
    because equal fractions round identically and, unlike products, cannot overflow.
    """
    class_fraction = size / xp.where(class_size > 0, class_size, 1.0)
    return (class_fraction != cluster_size / xp.where(total > 0, total, 1.0)) & (class_size > 0)
