"""Per-cluster statistics of the features, as a `Report`."""

import math
from typing import Any

import numpy as np

from .._backends import Array, resolve_context
from .._core import InternalOptions, Query, make_request
from .._inputs.features import check_wrapped_noise, collect_feature_inputs, read_points
from .._inputs.label_encoding import make_label_array
from .._inputs.natural_sort import argsort_naturally, get_category_order
from .._kernels.features.chunked_moments import sum_radii
from .._kernels.features.distance_tiles import compute_squared_distances
from .._partition.partition import Partition
from .._partition.row_selection import (
    check_noise,
    make_no_samples_error,
    make_partition,
    select_clustered_rows,
)
from .._partition.scoring import evaluate_index
from .._primitives import apply_weights, concat_blocks, scatter_sum
from .._report import Report
from .._runtime.torch_compile import break_graph
from .._structures import FeatureMatrix

SCORE_NAME = "silhouette_samples"


@break_graph()
def cluster_report(X: Any, labels: Any, **options: Any) -> Report:
    """A row for each cluster: its size, compactness and separation.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    labels : array-like
        The cluster of each sample.
    **options
        As for `silhouette_samples`: `metric`, `noise_label`, `mask`, `sample_weight` and so on.

    Returns
    -------
    Report
        `cluster`, `size`, the mean `silhouette` of its points (NaN if it is the only cluster) and
        the `negative_share` of them whose silhouette is below 0. Then, Euclidean whatever the
        metric, the cluster with the `nearest` centroid and the mean `centroid_distance` of its
        points to its own; sparse or precomputed `X` gives no such columns. Noise gets no row.

    Examples
    --------
    >>> xm.cluster_report([[0], [1], [4], [5], [9]], ["a", "a", "b", "b", "b"])
    cluster  size  silhouette  negative_share  nearest  centroid_distance
    a           2       0.817           0.000        b              0.500
    b           3       0.353           0.000        a              2.000
    """
    if batch_options := options.keys() & {"axis", "groups", "n_groups"}:
        raise ValueError(
            f"A report describes one clustering, so {min(batch_options)} cannot apply. "
            "Leave it out."
        )
    request = make_request(SCORE_NAME, "internal", options, InternalOptions)
    shared_options, query = request.options, request.queries[SCORE_NAME]
    check_noise(shared_options)
    inputs = collect_feature_inputs(X, labels, shared_options)
    precomputed = query.options.get("metric") == "precomputed"
    context = resolve_context(inputs)
    with context.scope():
        points = read_points(inputs, context, precomputed=precomputed)
        check_wrapped_noise(points, inputs["labels"], shared_options.noise_label)
        full_partition = make_partition(points, shared_options.shows_progress)
        partition = select_clustered_rows(
            full_partition, points.keep, shared_options.noise_label, is_precomputed=precomputed
        )
        if partition is None:
            raise make_no_samples_error(points.keep is not None, shared_options.noise_label)
        columns = _compute_columns(partition, query)
    order = argsort_naturally(list(columns["cluster"]), get_category_order(labels))
    return Report({name: column[order] for name, column in columns.items()})


def _compute_columns(partition: Partition, query: Query) -> dict[str, Array]:
    """Return the report's columns as NumPy arrays of shape (n_clusters,), in sorted label order.

    `query` requests `silhouette_samples`.
    """
    backend, labels, is_single_cluster = (
        partition.backend,
        partition.labels,
        partition.n_clusters == 1,
    )
    sizes = backend.to_numpy(partition.sizes)

    def average_by_cluster(values: Array) -> Array:
        terms = apply_weights(backend.as_float64(values), partition.weights)
        return backend.to_numpy(scatter_sum(partition.codes, terms, len(labels), backend)) / sizes

    silhouettes = evaluate_index(partition, query)[0]
    nan_if_undefined = math.nan if is_single_cluster else 0.0
    columns = {
        "cluster": make_label_array(labels),
        "size": sizes.astype(np.int64),
        "silhouette": average_by_cluster(silhouettes) + nan_if_undefined,
        "negative_share": average_by_cluster(silhouettes < 0) + nan_if_undefined,
    }
    if query.options.get("metric") != "precomputed" and not partition.features.is_sparse:
        distance_sums = sum_radii(partition.rows, partition.clusters, partition.centroids)
        nearest = (
            [None] if is_single_cluster else [labels[i] for i in _find_nearest_centroids(partition)]
        )
        columns["nearest"] = make_label_array(nearest)
        columns["centroid_distance"] = (
            backend.to_numpy(distance_sums) / sizes * partition.statistics.unit
        )
    return columns


def _find_nearest_centroids(partition: Partition) -> Array:
    """Return the index of each centroid's nearest other centroid, as NumPy (n_clusters,)."""
    xp, backend, n_clusters = partition.xp, partition.backend, partition.n_clusters
    references, offsets = partition.centroids.reference_points, partition.centroids.offsets
    rows, cluster_index = FeatureMatrix(references, backend), backend.arange(0, n_clusters)

    def find_nearest(block: Array, row_slice: slice) -> Array:
        squared_distances = compute_squared_distances(
            block, references, backend, offsets[row_slice, :], offsets
        )
        is_diagonal = cluster_index[row_slice, None] == cluster_index
        return xp.argmin(xp.where(is_diagonal, math.inf, squared_distances), axis=1)

    blocks = rows.map_products(find_nearest, rows.get_rows_per_block(n_clusters), n_clusters)
    return backend.to_numpy(concat_blocks(list(blocks), backend))
