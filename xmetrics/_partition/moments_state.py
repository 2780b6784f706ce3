"""The immutable state of a `Moments`: computing it from a batch, adding it, and saving it.

Whatever a release saved must load in every later one. Format 1 is a dict of:

format_version   1
n_clusters,      the constructor's options, or None
noise_label
labels           the sorted label of each cluster; None before the first sample
sizes, anchors,  float64, a row for each cluster: its weight, a point near its centroid, and the
sums, squares    sums of the differences from that point and of their squared norms
faults           float64: samples with an invalid label, an invalid weight and a fractional weight
feature_names    the column names of X; None or absent if no batch had any
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, Array, Backend, get_array_backend
from .._core import ArraySerializer, check_version, report_corrupt_state
from .._inputs.feature_names import FeatureNames, merge_feature_names
from .._inputs.features import INVALID_WEIGHTS_MESSAGE, PointBatch, find_invalid_weights
from .._inputs.label_encoding import get_type_name
from .._inputs.label_lookup import find_label_id
from .._inputs.sample_options import check_declared_labels
from .._kernels.features.centroids import FAR_REFERENCE_RATIO, compute_centroids
from .._kernels.features.chunked_moments import sum_moments
from .._kernels.features.segment_reductions import ClusterMoments, Clusters, attach_weights
from .._primitives import factorize, scatter_max, scatter_sum
from .._structures import FeatureMatrix
from .centroid_statistics import CentroidStatistics, merge_moments
from .partition import NOT_FINITE_MESSAGE
from .row_selection import make_partition, select_clustered_rows

FORMAT_VERSION = 1
_ARRAY_KEYS = "sizes", "anchors", "sums", "squares", "faults"
# In float64 elements: a buffered state's cost beside its rows, and the least size worth a merge.
STATE_OVERHEAD, MIN_BUFFER_SIZE = 1 << 10, 1 << 14
MIN_SQUARES, MAX_SQUARES = 1e-300, 1e305
TINY_VALUE = 1e-120  # distinct float64 values above it are too far apart for squares to underflow
OUT_OF_RANGE_MESSAGE = (
    "The squared distances in X {} float64: Moments needs a spread between 1e-150 and 1e150. "
    "Rescale X, or use xmetrics.evaluate_internal, which rescales it."
)


class MomentsState(NamedTuple):
    """The moments of some samples by cluster, in float64 arrays of `backend`."""

    labels: Sequence[Any]  # sorted; a range if `n_clusters` is declared
    moments: ClusterMoments
    error_counts: Array  # shape (3,): invalid labels, invalid weights, fractional weights
    backend: Backend
    feature_names: FeatureNames = None
    codes: Array | None = None  # the cluster of each row of `moments`; None for a row per label

    def to(self, backend: Backend) -> MomentsState:
        if backend.is_same_device(self.backend):
            return self

        def move_array(x: Array) -> Array:
            return backend.from_numpy(self.backend.to_numpy(x))

        with self.backend.scope(), backend.scope():
            return self._replace(
                moments=ClusterMoments(*map(move_array, self.moments)),
                error_counts=move_array(self.error_counts),
                backend=backend,
                codes=None if self.codes is None else move_array(self.codes),
            )

    def describe_error(self) -> str | None:
        """Return the error message for invalid samples, or None. This synchronises."""
        label_error_count, weight_error_count, _ = map(
            int, self.backend.to_numpy(self.error_counts)
        )
        if label_error_count:
            return (
                f"labels is outside [0, n_clusters={len(self.labels)}) in {label_error_count} "
                "sample(s). Raise n_clusters, leave it out, or drop those samples with mask= or "
                "noise_label=."
            )
        if weight_error_count:
            return INVALID_WEIGHTS_MESSAGE.format(weight_error_count)
        if not self.is_finite():
            return f"{NOT_FINITE_MESSAGE} Values beyond 1e150 must be scaled down."
        return None

    def is_finite(self) -> bool:
        """Return whether all sums of squares are finite. This synchronises."""
        return bool(np.isfinite(self.backend.to_numpy(self.moments.squares)).all())

    def compute_statistics(self) -> CentroidStatistics | None:
        """Return host statistics of a state with a row per label; None without samples."""
        host_state = self.to(HOST)
        if not (used := host_state.moments.sizes > 0).any():
            return None
        moments = ClusterMoments(*(x[used] for x in host_state.moments))
        statistics = CentroidStatistics.from_moments(moments, 1.0, HOST)
        _check_range(statistics, moments)
        statistics.has_fractional_weights = bool(host_state.error_counts[2])
        return statistics


def _check_range(statistics: CentroidStatistics, moments: ClusterMoments) -> None:
    """Raise if sums of squares are outside the range of float64, for all batches together."""
    total = statistics.wgss + statistics.bgss
    if not total < MAX_SQUARES:
        raise ValueError(OUT_OF_RANGE_MESSAGE.format("overflow"))
    if statistics.wgss < MIN_SQUARES and total < TINY_VALUE**2:
        magnitudes = np.abs([moments.reference_points, moments.sums])
        if np.any((magnitudes > 0) & (magnitudes < TINY_VALUE)):  # else all points are equal
            raise ValueError(OUT_OF_RANGE_MESSAGE.format("underflow"))


class MomentsBuffer(NamedTuple):
    """States on one backend, merged once they are twice the size of the largest.

    So adding a state takes amortised time in proportion to its own size.
    """

    states: tuple[MomentsState, ...]
    feature_names: FeatureNames
    total_size: int
    max_size: int

    @classmethod
    def from_state(cls, state: MomentsState) -> MomentsBuffer:
        row_count, feature_count = state.moments.reference_points.shape
        size = row_count * (feature_count + 1) + STATE_OVERHEAD
        return cls((state,), state.feature_names, size, size)

    def to(self, backend: Backend) -> MomentsBuffer:
        """Return the buffer on `backend`. It is merged before a move, which then copies less."""
        if backend.is_same_device(self.states[0].backend):
            return self
        return MomentsBuffer.from_state(self.merge_states().to(backend))

    def add(self, other: MomentsBuffer) -> MomentsBuffer:
        """Return a buffer of the states of both, on the backend of this one."""
        first, other_first = self.states[0], other.states[0]
        feature_counts = [state.moments.reference_points.shape[1] for state in (first, other_first)]
        if feature_counts[0] != feature_counts[1]:
            raise ValueError(
                f"X has {feature_counts[1]} features, but earlier samples have "
                f"{feature_counts[0]}. Call reset() first, or use another Moments."
            )
        check_same_label_type(first.labels[0], other_first.labels[0])
        total = MomentsBuffer(
            self.states + other.to(first.backend).states,
            merge_feature_names(self.feature_names, other.feature_names),
            self.total_size + other.total_size,
            max(self.max_size, other.max_size),
        )
        # Rows that have codes merge into a row for every declared cluster.
        declared_size = (
            len(first.labels) * (feature_counts[0] + 1) if type(first.labels) is range else 0
        )
        if total.total_size < max(2 * total.max_size, 2 * declared_size, MIN_BUFFER_SIZE):
            return total
        return MomentsBuffer.from_state(total.merge_states())

    def merge_small_batch(self) -> MomentsState | None:
        """Return a host state of the clusters that occur in a single batch with codes, or None."""
        if len(self.states) > 1 or self.states[0].codes is None:
            return None
        state = self.states[0].to(HOST)
        labels, codes = factorize(state.codes, HOST)
        moments = merge_moments(state.moments, codes, len(labels), HOST)
        return state._replace(labels=labels.tolist(), moments=moments, codes=None)

    def merge_states(self) -> MomentsState:
        """Return one state with a row per label. With declared clusters it never synchronises."""
        states, first = self.states, self.states[0]
        if len(states) == 1 and first.codes is None:
            return first
        backend, xp, labels = first.backend, first.backend.xp, first.labels
        with backend.scope():
            if all(state.labels == labels for state in states):
                all_codes = backend.arange(0, len(labels))
                codes = xp.concat([all_codes if x.codes is None else x.codes for x in states])
            else:
                row_labels = list(chain.from_iterable(state.labels for state in states))
                labels = sorted(dict.fromkeys(row_labels))
                codes_by_label = {label: code for code, label in enumerate(labels)}
                codes = backend.from_numpy(
                    np.array([codes_by_label[label] for label in row_labels])
                )
            columns = zip(*(state.moments for state in states), strict=True)
            moments = merge_moments(
                ClusterMoments(*map(xp.concat, columns)), codes, len(labels), backend
            )
            error_counts = xp.sum(xp.stack([state.error_counts for state in states]), axis=0)
        return MomentsState(labels, moments, error_counts, backend, self.feature_names)


def check_same_label_type(first: Any, second: Any) -> None:
    """Raise TypeError unless the labels `first` and `second` have the same type."""
    type_names = sorted({get_type_name(first), get_type_name(second)})
    if len(type_names) > 1:
        raise TypeError(f"labels would mix {' and '.join(type_names)}. Convert to one type.")


@np.errstate(all="ignore")
def _compute_centered_moments(
    rows: FeatureMatrix, clusters: Clusters, n_clusters: int
) -> ClusterMoments:
    """Return the moments of the first `n_clusters`, about reference points near the centroids.

    A second pass is needed if a reference point is far from its centroid. A GPU always makes it,
    since testing for that would synchronise.
    """
    backend, xp = rows.backend, rows.backend.xp
    moments = sum_moments(rows, clusters)
    centroids = compute_centroids(moments, backend)
    is_far = (moments.squares > FAR_REFERENCE_RATIO * centroids.within_squares)[:n_clusters]
    if not backend.can_validate_eagerly or xp.any(is_far):
        moments = sum_moments(rows, clusters, centroids.reference_points + centroids.offsets)
    # The reference point of an empty cluster is any row, perhaps a dropped one.
    reference_points = xp.where(moments.sizes[:, None] > 0, moments.reference_points, 0.0)
    return ClusterMoments(
        *(x[:n_clusters, ...] for x in moments._replace(reference_points=reference_points))
    )


def sum_undeclared_batch(points: PointBatch, noise_label: Any) -> MomentsState | None:
    """Return the state of `points`, with a row per label; None if all samples are dropped."""
    all_rows = make_partition(points, progress=False)
    if points.keep is not None and not all_rows.xp.any(points.keep):
        return None  # the labels were not read, and may be of any type
    kept = select_clustered_rows(all_rows, points.keep, noise_label, is_precomputed=False)
    if kept is None:
        return None
    error_counts = np.array([0, 0, kept.has_fractional_weights], np.float64)
    moments = _compute_centered_moments(kept.features, kept.clusters, kept.n_clusters)
    return MomentsState(kept.labels, moments, kept.backend.from_numpy(error_counts), kept.backend)


def sum_declared_batch(points: PointBatch, n_clusters: int, noise_label: Any) -> MomentsState:
    """Return the state of `points` with labels in [0, n_clusters), without synchronising.

    Dropped and invalid samples go to one extra cluster, which is then removed.
    """
    rows, ids, keep, weights = points.rows, points.ids, points.keep, points.weights
    backend, xp = rows.backend, rows.backend.xp
    check_declared_labels(points.categories, "labels", "n_clusters", n_clusters)
    keep = xp.ones_like(ids, dtype=xp.bool) if keep is None else keep
    noise_id = None if noise_label is None else find_label_id(noise_label, None, "noise_label")
    if noise_id is not None:
        keep = keep & (ids != noise_id)
    is_invalid_label = keep & ((ids < 0) | (ids >= n_clusters))
    is_invalid_weight = is_fractional = xp.zeros_like(keep)
    if weights is not None:
        is_invalid_weight = find_invalid_weights(points)
        is_fractional = keep & (weights != xp.floor(weights))
    error_flags = xp.stack([is_invalid_label, is_invalid_weight, is_fractional])
    error_counts = xp.sum(backend.as_float64(error_flags), axis=1)
    keep = keep & ~is_invalid_label & ~is_invalid_weight
    if 4 * ids.shape[0] <= n_clusters:  # a row for each cluster would cost more than the batch
        moments, codes = _compute_row_moments(rows, keep, weights), xp.where(keep, ids, 0)
        return MomentsState(range(n_clusters), moments, error_counts, backend, codes=codes)
    codes, code_count = xp.where(keep, ids, n_clusters), n_clusters + 1
    row_indices = backend.as_float64(backend.arange(0, ids.shape[0]))
    clusters = Clusters(
        codes,
        backend.arange(0, code_count),
        backend.as_float64(scatter_sum(codes, None, code_count, backend)),
        backend.as_index(scatter_max(codes, row_indices, code_count, backend)),
    )
    with np.errstate(invalid="ignore"):
        clusters = attach_weights(clusters, weights, backend)
    moments = _compute_centered_moments(rows, clusters, n_clusters)
    return MomentsState(range(n_clusters), moments, error_counts, backend)


@np.errstate(all="ignore")
def _compute_row_moments(rows: FeatureMatrix, keep: Array, weights: Array | None) -> ClusterMoments:
    """Return moments with a cluster for each row, of size 0 where the boolean `keep` is False."""
    backend, xp = rows.backend, rows.backend.xp
    reference_points = xp.where(
        keep[:, None], backend.as_float64(rows.gather().read_block(slice(None))), 0.0
    )
    sizes = backend.as_float64(keep) if weights is None else xp.where(keep, weights, 0.0)
    sums = reference_points - reference_points  # 0, or NaN where X is not finite
    return ClusterMoments(sizes, reference_points, sums, xp.sum(sums, axis=1))


def write_state(
    state: MomentsState | None, options: dict[str, Any], serialize_array: ArraySerializer
) -> dict[str, Any]:
    """Return `state` (None: no samples), which has a row per label, and `options` in format 1."""
    saved = {"format_version": FORMAT_VERSION, **options, **dict.fromkeys(("labels", *_ARRAY_KEYS))}
    if state is None:
        return saved
    state, names = state.to(HOST), state.feature_names
    for key, array in zip(_ARRAY_KEYS, (*state.moments, state.error_counts), strict=True):
        saved[key] = serialize_array(np.array(array))
    return saved | {"labels": list(state.labels), "feature_names": names and list(names)}


def read_state(saved: Any) -> tuple[MomentsBuffer | None, dict[str, Any]]:
    """Return the sums that `write_state` saved (on the host, or None), and the options."""
    if not isinstance(saved, Mapping) or not {"format_version", "anchors"} <= saved.keys():
        raise ValueError("state is not that of a Moments. Pass what Moments.state_dict returned.")
    check_version(saved["format_version"], 1, FORMAT_VERSION)
    with report_corrupt_state():
        options = {name: saved[name] for name in ("n_clusters", "noise_label")}
        if saved["labels"] is None:
            return None, options
        arrays = [
            np.array((get_array_backend(saved[key]) or HOST).to_numpy(saved[key]), np.float64)
            for key in _ARRAY_KEYS
        ]
        moments, error_counts = ClusterMoments(*arrays[:-1]), arrays[-1]
        n_clusters = options["n_clusters"] or len(saved["labels"])
        _, n_features = moments.reference_points.shape
        matrix_shape = n_clusters, n_features
        expected_shapes = [(len(saved["labels"]),), matrix_shape, matrix_shape, (n_clusters,), (3,)]
        if [array.shape for array in arrays] != expected_shapes:
            raise ValueError("an array has the wrong shape")
        names = tuple(saved.get("feature_names") or ()) or None
        if names and len(names) != n_features:
            raise ValueError("feature_names has the wrong length")
        labels = list(saved["labels"]) if options["n_clusters"] is None else range(n_clusters)
        state = MomentsState(labels, moments, error_counts, HOST, names)
        return MomentsBuffer.from_state(state), options
