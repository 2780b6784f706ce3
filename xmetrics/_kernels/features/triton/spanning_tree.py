"""Triton implementations of `features.spanning_tree`.

A program compares a block of rows with all points of their clusters. `by_feature` holds the float64
points, transposed to shape (d, n).
"""

from typing import Any

import triton
import triton.language as tl

from ...._backends import Array, Backend
from ...._runtime.progress import ProgressCallback
from ...._runtime.triton_launch import launch_kernel, make_contiguous
from .. import spanning_tree
from ..distance_tiles import AnyMetric, Metric
from ..pairwise_reduction import ClusterSortedPoints

ROWS, COLUMNS = 16, 64  # few rows, so that a small data set still occupies the GPU
NO_DISTANCE = tl.constexpr(spanning_tree.NO_DISTANCE)


@triton.jit
def _locate_rows(codes, bounds, n, ROWS: tl.constexpr):
    """Return this program's rows, and the start and stop of each one's cluster: all (ROWS,)."""
    row = tl.minimum(tl.program_id(0) * ROWS + tl.arange(0, ROWS), n - 1)
    pointers = bounds + tl.load(codes + row)
    return row, tl.load(pointers).to(tl.int32), tl.load(pointers + 1).to(tl.int32)


@triton.jit
def _compute_distances(by_feature, row, column, n, d, METRIC: tl.constexpr):
    """Return the float64 tile of distances between the points `row` and the points `column`."""
    total = tl.zeros([row.shape[0], column.shape[0]], tl.float64)
    for _ in range(d):
        differences = tl.load(by_feature + row[:, None]) - tl.load(by_feature + column[None, :])
        if METRIC == "manhattan":
            total += tl.abs(differences)
        else:
            total += differences * differences
        by_feature += n
    if METRIC == "euclidean":
        total = tl.sqrt(total)
    return total


@triton.jit
def _compute_power(base, exponent):
    """Return `base ** exponent` for a non-negative integer `exponent`, by repeated squaring."""
    power = tl.full(base.shape, 1.0, tl.float64)
    while exponent > 0:
        power = tl.where(exponent % 2 == 1, power * base, power)
        base *= base
        exponent = exponent // 2
    return power


@triton.jit(do_not_specialize=["n", "d"])
def _inverse_powers_kernel(
    by_feature, codes, bounds, n, d, minimum_out, total_out,
    METRIC: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Write the results of `sum_inverse_powers` to `minimum_out` and `total_out`: (n,)."""
    row, start, stop = _locate_rows(codes, bounds, n, ROWS)
    minimum, total = tl.full([ROWS], NO_DISTANCE, tl.float64), tl.zeros([ROWS], tl.float64)
    for first in range(tl.min(start, 0), tl.max(stop, 0), COLUMNS):
        column = first + tl.arange(0, COLUMNS)
        distances = _compute_distances(by_feature, row, tl.minimum(column, n - 1), n, d, METRIC)
        is_same_cluster = (column[None, :] >= start[:, None]) & (column[None, :] < stop[:, None])
        distances = tl.where(is_same_cluster & (distances > 0), distances, float("inf"))
        new_minimum = tl.minimum(minimum, tl.min(distances, 1))
        total = total * _compute_power(new_minimum / minimum, d) + tl.sum(
            _compute_power(new_minimum[:, None] / distances, d), 1
        )
        minimum = new_minimum
    tl.store(minimum_out + row, minimum)
    tl.store(total_out + row, total)


@triton.jit(do_not_specialize=["n", "d"])
def _nearest_outside_kernel(
    by_feature, codes, bounds, n, d, core_distances, component, minimum_out, neighbor_out, splitter,
    METRIC: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Write the results of `find_nearest_other_component` to `minimum_out` and `neighbor_out`."""
    row, start, stop = _locate_rows(codes, bounds, n, ROWS)
    row_core, row_component = tl.load(core_distances + row), tl.load(component + row).to(tl.int32)
    # Each lane keeps its own minimum, so that the loop needs no exchange between threads.
    minimum = tl.full([ROWS, COLUMNS], NO_DISTANCE, tl.float64)
    neighbor = tl.zeros([ROWS, COLUMNS], tl.int32)
    for first in range(tl.min(start, 0), tl.max(stop, 0), COLUMNS):
        column = tl.minimum(first + tl.arange(0, COLUMNS), n - 1)
        distances = _compute_distances(by_feature, row, column, n, d, METRIC)
        column = column[None, :]
        shifted = distances * splitter  # as in `round_mantissa`
        reachability = tl.maximum(shifted - (shifted - distances), tl.load(core_distances + column))
        reachability = tl.maximum(reachability, row_core[:, None])
        is_outside = tl.load(component + column).to(tl.int32) != row_component[:, None]
        is_better = is_outside & (column >= start[:, None]) & (column < stop[:, None])
        is_better = is_better & (reachability < minimum)
        minimum, neighbor = (
            tl.where(is_better, reachability, minimum),
            tl.where(is_better, column, neighbor),
        )
    row_minimum = tl.min(minimum, 1)
    tl.store(minimum_out + row, row_minimum)
    tl.store(neighbor_out + row, tl.min(tl.where(minimum == row_minimum[:, None], neighbor, n), 1))


def _launch_on_points(
    kernel: Any, points: ClusterSortedPoints, metric: Metric, backend: Backend, *arguments: Any
) -> None:
    """Launch `kernel` with (by_feature, codes, bounds, n, d) of `points`, then `arguments`."""
    n, d = points.x.shape
    # Fused multiply-adds would round, and so break ties, differently from the portable body.
    launch_kernel(
        kernel, triton.cdiv(n, ROWS), backend,
        make_contiguous(points.x.T, backend), make_contiguous(points.codes, backend),
        backend.from_numpy(points.bounds), n, d, *arguments,
        METRIC=metric, ROWS=ROWS, COLUMNS=COLUMNS, num_warps=8, num_stages=1,
        enable_fp_fusion=False,
    )  # fmt: skip


def sum_inverse_powers(
    points: ClusterSortedPoints, metric: AnyMetric, advance: ProgressCallback, backend: Backend
) -> Any:
    if callable(metric):
        return NotImplemented
    minimum, total = backend.zeros((2, points.x.shape[0]), backend.xp.float64)
    _launch_on_points(_inverse_powers_kernel, points, metric, backend, minimum, total)
    advance(spanning_tree.count_intra_cluster_pairs(points))
    return minimum, total


def find_nearest_other_component(
    points: ClusterSortedPoints,
    core_distances: Array,
    component: Array,
    metric: AnyMetric,
    splitter: float,
    backend: Backend,
) -> Any:
    if callable(metric):
        return NotImplemented
    core_distances, component = (
        make_contiguous(core_distances, backend),
        make_contiguous(component, backend),
    )
    minimum, neighbor = backend.xp.empty_like(core_distances), backend.xp.empty_like(component)
    _launch_on_points(
        _nearest_outside_kernel,
        points,
        metric,
        backend,
        core_distances,
        component,
        minimum,
        neighbor,
        splitter,
    )
    return minimum, neighbor
