"""Triton implementation of `sum_candidate_distances`: one program per cluster and block of rows."""

from typing import Any

import triton
import triton.language as tl

from ...._backends import Array, Backend
from ...._primitives import make_slices, take_rows
from ...._runtime.progress import ProgressCallback
from ...._runtime.triton_launch import launch_kernel
from .. import pruned_reduction
from ..pairwise_reduction import ClusterSortedPoints
from .pairwise_reduction import PAIRS_PER_LAUNCH, ROWS, TOLERANCE, reduce_cluster, split_points


@triton.jit(do_not_specialize=["first_run"])
def _sum_candidates_kernel(
    padded, bounds, centers, max_norms, high, low, norms, rows, run_clusters, run_bounds,
    out, needs_recomputation, first_run, width, scale, tolerance,
    RESIDENT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, FEATURES: tl.constexpr,
):  # fmt: skip
    """Write to `out` the summed distances from the points `rows` to the cluster of their run.

    One program handles one run of `split_by_cluster`, counted from `first_run`. `out` (float64)
    and `needs_recomputation` (int8) have the shape of `rows`. The latter flags the sums whose
    relative error may exceed `tolerance`.
    """
    run = first_run + tl.program_id(0)
    index = tl.load(run_bounds + run) + tl.arange(0, ROWS)
    index = tl.minimum(index, tl.load(run_bounds + run + 1) - 1)
    row, cluster = tl.load(rows + index).to(tl.int32), tl.load(run_clusters + run)
    feature = tl.arange(0, FEATURES)[None, :]
    total, error_sum, _, _ = reduce_cluster(
        padded + row.to(tl.int64)[:, None] * width + feature, centers + cluster * width + feature,
        row, tl.load(max_norms + cluster), high, low, norms,
        tl.load(bounds + cluster).to(tl.int32), tl.load(bounds + cluster + 1).to(tl.int32),
        width, scale, RESIDENT, EXTREMES=False, COLUMNS=COLUMNS, FEATURES=FEATURES,
    )  # fmt: skip
    tl.store(out + index, total / scale)
    is_inaccurate = error_sum > tolerance * total.to(tl.float32)
    tl.store(needs_recomputation + index, is_inaccurate.to(tl.int8))


def sum_candidate_distances(
    points: ClusterSortedPoints,
    rows: Array,
    clusters: Array,
    parallel: bool,
    advance: ProgressCallback,
    backend: Backend,
) -> Any:
    xp, split = backend.xp, split_points(points, backend)
    if split is None:
        return NotImplemented
    counts = points.bounds[1:] - points.bounds[:-1]
    runs = pruned_reduction.split_by_cluster(clusters, len(counts), ROWS, backend)
    run_arrays, run_pairs = [backend.from_numpy(x) for x in runs], ROWS * counts[runs[0]]
    sums = xp.empty(rows.shape, dtype=xp.float64, device=backend.device)
    needs_recomputation = xp.empty(rows.shape, dtype=xp.int8, device=backend.device)
    for chunk in make_slices(len(run_pairs), max(PAIRS_PER_LAUNCH // int(run_pairs.max()), 256)):
        launch_kernel(
            _sum_candidates_kernel, chunk.stop - chunk.start, backend,
            *split.arrays, rows, *run_arrays, sums, needs_recomputation,
            chunk.start, split.width, split.scale, TOLERANCE, **split.constants,
        )  # fmt: skip
        advance(int(run_pairs[chunk].sum()))
    flagged = xp.nonzero(needs_recomputation)[0]
    if flagged.shape[0]:  # without an extent, the portable body computes them in float64
        sums[flagged] = pruned_reduction.sum_candidate_distances(
            points._replace(extent=None),
            take_rows(rows, flagged, backend),
            take_rows(clusters, flagged, backend),
            parallel,
            lambda _: None,
            backend,
        )
    return sums
