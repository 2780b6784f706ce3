"""Triton implementations of `features.multi_labelling_reduction`.

A program holds a block of points and iterates over the atoms. Distances are computed from
differences, which suffer no cancellation, so no pair is recomputed.
"""

import math

import triton
import triton.language as tl

from ...._backends import Array, Backend
from ...._runtime.triton_launch import launch_kernel, make_contiguous
from ..distance_tiles import Metric
from ..multi_labelling_reduction import CommonRefinement
from ..pairwise_reduction import Tile

# The number of features summed in the points' precision before accumulation in float64.
PARTIAL_SUM_LENGTH = tl.constexpr(32)
# Differences are scaled to this binary exponent, at which a partial sum of squares is still finite.
FLOAT32_TARGET_EXPONENT = 55
BOUND_MARGIN = tl.constexpr(1e-5)  # relative; widens the extremes to cover rounding errors


@triton.jit(do_not_specialize=["first_point", "n_points", "n", "n_atoms", "n_labellings", "noise"])
def _fold_atoms_kernel(
    by_feature, codes, bounds, clusters, out,
    first_point, n_points, n, d, n_atoms, n_labellings, noise, scale,
    SQUARED: tl.constexpr, EXTREMES: tl.constexpr,
    POINTS: tl.constexpr, MEMBERS: tl.constexpr, LABELLINGS: tl.constexpr,
):  # fmt: skip
    """Reduce the distances from `n_points` points, starting at `first_point`, to all `n` points.

    `by_feature` has shape (d, n), and `clusters` has shape (n_labellings, n_atoms). `codes` and
    `bounds` delimit the atoms. The metric is Euclidean if `SQUARED`, else Manhattan. The float64
    `out` receives the result of `compute_block_extremes` if `EXTREMES`, else of
    `compute_block_totals`.
    """
    column = tl.program_id(0) * POINTS + tl.arange(0, POINTS)
    point = first_point + tl.minimum(column, n_points - 1)
    labelling = tl.minimum(tl.arange(0, LABELLINGS), n_labellings - 1).to(tl.int64)
    mask = (tl.arange(0, LABELLINGS) < n_labellings)[:, None] & (column < n_points)[None, :]
    clusters += labelling * n_atoms
    point_clusters = tl.load(clusters[:, None] + tl.load(codes + point)[None, :]).to(tl.int32)
    max_intra_distance = tl.zeros([LABELLINGS, POINTS], tl.float64)
    min_inter_distance = max_intra_distance + float("inf")
    for atom in range(n_atoms):
        start, stop = tl.load(bounds + atom).to(tl.int32), tl.load(bounds + atom + 1).to(tl.int32)
        total = tl.zeros([POINTS], tl.float64)
        minimum, maximum = total + float("inf"), total
        for first_member in range(start, stop, MEMBERS):
            member = first_member + tl.arange(0, MEMBERS)
            distances, feature = tl.zeros([MEMBERS, POINTS], tl.float64), by_feature
            for first in range(0, d, PARTIAL_SUM_LENGTH):
                partial_sum = tl.zeros([MEMBERS, POINTS], by_feature.dtype.element_ty)
                for _ in range(first, tl.minimum(first + PARTIAL_SUM_LENGTH, d)):
                    members = tl.load(feature + tl.minimum(member, stop - 1))
                    difference = (members[:, None] - tl.load(feature + point)[None, :]) * scale
                    partial_sum += difference * difference if SQUARED else tl.abs(difference)
                    feature += n
                distances += partial_sum.to(tl.float64)
            distances = tl.sqrt(distances) if SQUARED else distances
            total += tl.sum(tl.where((member < stop)[:, None], distances, 0.0), 0)
            minimum = tl.minimum(minimum, tl.min(distances, 0))
            maximum = tl.maximum(maximum, tl.max(distances, 0))
        cluster = tl.load(clusters + atom)[:, None]
        if EXTREMES:
            is_member, is_clustered = cluster.to(tl.int32) == point_clusters, cluster != noise
            min_inter_distance = tl.where(
                is_clustered & ~is_member,
                tl.minimum(min_inter_distance, minimum[None, :]),
                min_inter_distance,
            )
            max_intra_distance = tl.where(
                is_clustered & is_member,
                tl.maximum(max_intra_distance, maximum[None, :]),
                max_intra_distance,
            )
        else:
            # A single thread adds to each total, so the order of the sum is fixed.
            amount = tl.broadcast_to((total / scale)[None, :], [LABELLINGS, POINTS])
            pointers = out + cluster * n_points + column[None, :]
            tl.atomic_add(pointers, amount, mask & (cluster != noise), sem="relaxed")
    if EXTREMES:
        pointers = out + 2 * labelling[:, None] * n_points + column[None, :]
        tl.store(pointers, min_inter_distance / scale * (1 - BOUND_MARGIN), mask)
        tl.store(pointers + n_points, max_intra_distance / scale * (1 + BOUND_MARGIN), mask)


def _launch_fold(
    atoms: CommonRefinement,
    rows: slice,
    shape: tuple[int, ...],
    backend: Backend,
    **constants: bool,
) -> Array:
    """Run `_fold_atoms_kernel` for the points `rows`, and return its (*shape, n_rows) output."""
    xp, points = backend.xp, atoms.points
    (n, d), (n_labellings, n_atoms) = points.x.shape, atoms.clusters.shape
    dtype, scale, n_points = xp.float64, 1.0, rows.stop - rows.start
    if points.extent is not None:
        dtype, scale = (
            xp.float32,
            2.0 ** min(FLOAT32_TARGET_EXPONENT - math.frexp(points.extent)[1], 126),
        )
    points_per_program = 32 if n_labellings <= 16 else 16  # limited by the registers
    out = backend.zeros((*shape, n_points), xp.float64)
    launch_kernel(
        _fold_atoms_kernel, triton.cdiv(n_points, points_per_program), backend,
        make_contiguous(xp.astype(points.x.T, dtype, copy=False), backend),
        make_contiguous(points.codes, backend), backend.from_numpy(points.bounds),
        make_contiguous(atoms.clusters, backend), out,
        rows.start, n_points, n, d, n_atoms, n_labellings, atoms.cluster_starts[-1], scale,
        POINTS=points_per_program, MEMBERS=16 if n >= 16 * n_atoms else 4,
        LABELLINGS=triton.next_power_of_2(n_labellings), **constants,
        num_warps=8, maxnreg=128,  # by default, ptxas uses fewer and spills
    )  # fmt: skip
    return out


def compute_block_totals(
    atoms: CommonRefinement, tiles: list[Tile], rows: slice, metric: Metric, backend: Backend
) -> Array:
    """Return the summed distances from each cluster of every labelling to the points `rows`.

    The result is float64, of shape (n_clusters + 1, n_rows); its last row, for noise, is 0. The
    kernel reads `atoms.points` directly, so only the portable body uses `tiles`.
    """
    shape = (atoms.cluster_starts[-1] + 1,)
    return _launch_fold(atoms, rows, shape, backend, SQUARED=metric == "euclidean", EXTREMES=False)


def compute_block_extremes(
    atoms: CommonRefinement, tiles: list[Tile], rows: slice, backend: Backend
) -> Array:
    """Return bounds on the minimum inter-cluster and maximum intra-cluster distance of `rows`.

    The result is float64, of shape (n_labellings, 2, n_rows). Only the portable body uses `tiles`.
    """
    return _launch_fold(
        atoms, rows, (atoms.clusters.shape[0], 2), backend, SQUARED=True, EXTREMES=True
    )
