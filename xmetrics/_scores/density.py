"""DBCV: clusters of any shape, judged by density."""

from typing import Any, Literal, Unpack

from .._backends import Array, Backend
from .._core import InternalOptions, MaybeUndefined, check_choice, check_size
from .._inputs.label_lookup import match_noise_label
from .._kernels.features.distance_tiles import AnyMetric
from .._kernels.features.pairwise_reduction import ClusterSortedPoints
from .._kernels.features.precomputed_distances import DistanceLookup, get_dimension
from .._kernels.features.silhouette import compute_contrast
from .._kernels.features.spanning_tree import (
    build_spanning_trees,
    compute_separations,
    round_mantissa,
    select_splitter,
    sum_inverse_powers,
)
from .._partition.distance_lookup import make_distance_lookup
from .._partition.distance_sums import BUILTIN_METRICS, METRIC_ALIASES
from .._partition.partition import Partition, make_sorted_points
from .._partition.row_selection import mask_out_noise
from .._partition.scoring import PerCluster
from .._primitives import factorize, scatter_max, scatter_sum
from .._runtime.progress import ProgressCallback, open_progress_bar
from .._structures import FeatureMatrix
from .decorators import internal_index
from .dispersion import UNDEFINED

type ReturnType = Literal["global", "per-cluster", "both"]


def _argsort_by_keys(keys: list[Array], xp: Any) -> Array:
    """Return the indices that sort stably by `keys[0]`, then by `keys[1]` and so on."""
    order = xp.argsort(keys[-1], stable=True)
    for key in reversed(keys[:-1]):
        order = xp.take(order, xp.argsort(xp.take(key, order), stable=True))
    return order


def _sort_kept_points(
    partition: Partition, rows: FeatureMatrix, is_kept: Array
) -> ClusterSortedPoints:
    """Return the float64 points of the clusters where `is_kept`, of shape (n_clusters,), is True.

    They are sorted by cluster and then by coordinates, so the input order does not matter.
    """
    xp, backend = partition.xp, partition.backend
    index = xp.nonzero(xp.take(is_kept, partition.codes))[0]
    x = backend.as_float64(rows.take(index))
    _, codes = factorize(xp.take(partition.codes, index), backend)
    order = _argsort_by_keys([codes, x[:, 0]], xp)
    if xp.any(xp.diff(xp.take(x[:, 0], order)) == 0):
        order = _argsort_by_keys([codes, *xp.unstack(x, axis=1)], xp)
    x, codes = xp.take(x, order, axis=0), xp.take(codes, order)
    return make_sorted_points(x, codes, partition.sizes[is_kept], None, backend)


def _compute_core_distances(
    points: ClusterSortedPoints, metric: AnyMetric, advance: ProgressCallback, backend: Backend
) -> Array:
    """Return each point's all-points core distance within its cluster, of shape (n_points,).

    The values are rounded, so that mathematically equal distances tie exactly.
    """
    xp = backend.xp
    min_distance, power_sum = sum_inverse_powers(points, metric, advance, backend)
    mean = xp.where(power_sum > 0, power_sum, 1.0) / (xp.take(points.sizes, points.codes) - 1)
    core = xp.where(power_sum > 0, min_distance, 0.0) * mean ** (
        -1 / get_dimension(points.x, metric)
    )
    return round_mantissa(core, select_splitter(core, backend))


def _compute_validities(
    points: ClusterSortedPoints, metric: AnyMetric, progress: bool, backend: Backend
) -> Array:
    """Return each cluster's validity, in [-1, 1], of shape (n_clusters,).

    It contrasts the density separation from other clusters with the density sparseness, the longest
    edge between inner nodes of the cluster's minimum spanning tree.
    """
    xp, codes, n_points = backend.xp, points.codes, points.x.shape[0]
    n_clusters = points.sizes.shape[0]
    with open_progress_bar(2 * int(xp.sum(points.sizes**2)), "spanning trees", progress) as advance:
        core = _compute_core_distances(points, metric, advance, backend)
        # With points in the order of their ranks, the tree is unique.
        order = _argsort_by_keys([codes, core], xp)
        points, core = points._replace(x=xp.take(points.x, order, axis=0)), xp.take(core, order)
        parent, mutual_reachability = build_spanning_trees(points, core, metric, advance, backend)
    has_edge = parent != backend.arange(0, n_points)
    degree = backend.as_index(has_edge) + scatter_sum(
        parent, backend.as_index(has_edge), n_points, backend
    )
    is_inner = (degree >= 2) | (xp.take(points.sizes, codes) == 2)
    is_inner_edge = has_edge & is_inner & xp.take(is_inner, parent)
    has_inner_edge = scatter_sum(codes, backend.as_index(is_inner_edge), n_clusters, backend) > 0
    is_counted_edge = is_inner_edge | ~xp.take(has_inner_edge, codes)
    sparseness = scatter_max(
        codes, xp.where(is_counted_edge, mutual_reachability, 0.0), n_clusters, backend
    )

    index = xp.nonzero(is_inner)[0]
    sizes = scatter_sum(codes, backend.as_float64(is_inner), n_clusters, backend)
    inner = make_sorted_points(
        xp.take(points.x, index, axis=0), xp.take(codes, index), sizes, None, backend
    )
    with open_progress_bar(index.shape[0] ** 2 // 2, "separations", progress) as advance:
        separation = compute_separations(inner, xp.take(core, index), metric, advance, backend)
    return compute_contrast(sparseness, separation, xp)


def _read_precomputed_distances(
    partition: Partition, n_features: int | None
) -> tuple[FeatureMatrix, DistanceLookup]:
    """Validate a distance matrix; return row indices as points, and a metric that looks them up."""
    if n_features is None:
        raise ValueError(
            "metric='precomputed' needs n_features, which DBCV's densities depend on. "
            "Pass the number of features that the distances came from."
        )
    return make_distance_lookup(partition, check_size("n_features", n_features))


@internal_index(
    "DBCVI",
    "dbcv",
    low=-1,
    undefined="fewer than two clusters are neither noise nor singletons",
    fallback=-1,
    unsupported_options=("sample_weight",),
)
def density_based_clustering_validation_index(  # type: ignore[misc]  # its own noise_label
    partition: Partition,
    /,
    *,
    metric: str = "euclidean",
    n_features: int | None = None,
    noise_label: Any = -1,
    return_type: ReturnType = "global",
    **shared: Unpack[InternalOptions],
) -> MaybeUndefined | PerCluster:
    """Whether the density is higher within clusters than between them, whatever their shape.

    From Moulavi et al. (2014). Noise and singletons score 0. Ties in the spanning trees are broken
    by core distance, then by coordinates, so the order of the rows does not matter.
    Precomputed distances have no coordinates: there, equal core distances are ordered by row.
    It takes no `sample_weight`.

    Parameters
    ----------
    metric : {"euclidean", "sqeuclidean", "manhattan", "cosine", "precomputed"}
        The authors' code uses "sqeuclidean". Precomputed distances are square or condensed.
    n_features : int, optional
        With "precomputed", the number of features that the distances came from.
    noise_label : label or None
        The label of points that are in no cluster. A number also matches its text, as in "-1".
    return_type : {"global", "per-cluster", "both"}
        The score, a dict from cluster label to its validity, or the pair of these.
        With `groups` there is a list of such dicts.

    Examples
    --------
    >>> round(xm.density_based_clustering_validation_index([[0], [1], [5], [6]], [0, 0, 1, 1]), 4)
    0.75
    """
    xp, backend = partition.xp, partition.backend
    check_choice("metric", metric, (*BUILTIN_METRICS, *METRIC_ALIASES, "precomputed"))
    if partition.weights is not None:
        raise ValueError(
            "DBCV takes no sample_weight, since copies of a point have no density. "
            "To drop samples, pass mask=."
        )
    distance: Any = METRIC_ALIASES.get(metric, metric)
    n_samples, is_clustered = partition.n_samples, mask_out_noise(partition, None, noise_label)
    if is_clustered is not None and distance != "precomputed" and xp.any(is_clustered):
        # Noise counts only in the number of samples, so its rows may hold anything.
        partition = partition.select_rows(
            backend.as_index(xp.nonzero(is_clustered)[0]), is_precomputed=False
        )
    if distance == "precomputed":
        rows, distance = _read_precomputed_distances(partition, n_features)
    elif n_features not in (None, partition.n_features):
        raise ValueError(
            f"n_features={n_features!r}, but X has {partition.n_features}. It is only needed "
            "with metric='precomputed'; omit it."
        )
    else:
        partition.check_dense()
        rows = partition.rows
    is_kept = (backend.to_numpy(partition.sizes) > 1) & ~match_noise_label(
        partition.labels, noise_label
    )
    labels = [label for label, keep in zip(partition.labels, is_kept, strict=True) if keep]
    if distance == "cosine":
        rows, distance = partition.normalized.rows, "sqeuclidean"
        partition.normalized.check_no_zero_rows(among=backend.from_numpy(is_kept))
    outcome, values = UNDEFINED, {}
    if len(labels) > 1:
        points = _sort_kept_points(partition, rows, backend.from_numpy(is_kept))
        validity = _compute_validities(points, distance, partition.progress, backend)
        mean = float(xp.sum(points.sizes * validity)) / n_samples
        outcome = MaybeUndefined(mean, undefined=False)
        values = dict(zip(labels, backend.to_numpy(validity).tolist(), strict=True))
    if return_type == "global":
        return outcome
    return PerCluster(outcome, values, includes_overall=return_type == "both")
