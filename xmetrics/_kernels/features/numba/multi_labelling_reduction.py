"""numba implementations of `features.multi_labelling_reduction`, which documents the shapes.

Every inner loop runs along a row, and so vectorises.
"""

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit, jit_finite, make_readonly_view
from ..multi_labelling_reduction import CommonRefinement

NO_DISTANCE = np.finfo(np.float64).max  # minima vectorise only without infinity


@jit
def _fold_sums(totals: Array, sums: Array, clusters: Array) -> None:
    """Add each atom's row of `sums` to the row of `totals` for its cluster in every labelling."""
    for labelling in clusters:
        for atom in range(len(sums)):
            total, row = totals[labelling[atom]], sums[atom]
            for j in range(len(row)):
                total[j] += row[j]


def fold_sums(totals: Array, sums: Array, clusters: Array, backend: Backend) -> Array:
    _fold_sums(totals, np.ascontiguousarray(sums), np.ascontiguousarray(clusters))
    return totals


@jit
def _reduce_by_labelling(
    totals: Array, point_clusters: Array, sizes: Array, cluster_starts: Array
) -> Array:
    """Return the `PointSums` of each labelling, of shape (n_labellings, 3, n_rows)."""
    sums = np.zeros((len(point_clusters), 3, point_clusters.shape[1]))
    for i in range(len(point_clusters)):
        intra_sum, inter_sum, nearest_mean, labels = (
            sums[i, 0],
            sums[i, 1],
            sums[i, 2],
            point_clusters[i],
        )
        nearest_mean[:] = np.inf
        for cluster in range(cluster_starts[i], cluster_starts[i + 1]):
            total, size = totals[cluster], sizes[cluster]
            for j in range(len(total)):
                is_member = labels[j] == cluster
                intra_sum[j] += total[j] if is_member else 0.0
                inter_sum[j] += 0.0 if is_member else total[j]
                nearest_mean[j] = min(nearest_mean[j], np.inf if is_member else total[j] / size)
    return sums


def reduce_by_labelling(
    totals: Array, point_clusters: Array, sizes: Array, cluster_starts: list[int], backend: Backend
) -> Array:
    return _reduce_by_labelling(
        totals, np.ascontiguousarray(point_clusters), sizes, np.array(cluster_starts)
    )


@jit_finite
def _fold_extremes(
    extremes: Array,
    distances: Array,
    codes: Array,
    point_clusters: Array,
    clusters: Array,
    noise: int,
) -> None:
    """Update `extremes` in place, reducing the rows of `distances` over each atom first.

    `clusters` is `CommonRefinement.clusters`, and `noise` is its cluster number for noise.
    """
    minima, maxima = distances[0].copy(), distances[0].copy()
    for i in range(len(distances)):
        row = distances[i]
        for j in range(len(row)):
            minima[j], maxima[j] = min(minima[j], row[j]), max(maxima[j], row[j])
        if i + 1 < len(distances) and codes[i + 1] == codes[i]:
            continue
        for k in range(len(point_clusters)):
            cluster, labels = clusters[k, codes[i]], point_clusters[k]
            min_inter_distance, max_intra_distance = extremes[k, 0], extremes[k, 1]
            for j in range(0 if cluster == noise else len(row)):
                is_member = labels[j] == cluster
                min_inter_distance[j] = min(
                    min_inter_distance[j], NO_DISTANCE if is_member else minima[j]
                )
                max_intra_distance[j] = max(max_intra_distance[j], maxima[j] if is_member else 0.0)
        minima[:], maxima[:] = NO_DISTANCE, 0.0


def fold_extremes(
    extremes: Array,
    distances: Array,
    codes: Array,
    point_clusters: Array,
    atoms: CommonRefinement,
    backend: Backend,
) -> Array:
    np.minimum(extremes, NO_DISTANCE, out=extremes)
    point_clusters = np.ascontiguousarray(point_clusters)
    _fold_extremes(
        extremes,
        distances,
        make_readonly_view(codes),
        point_clusters,
        atoms.clusters,
        atoms.cluster_starts[-1],
    )
    return extremes
