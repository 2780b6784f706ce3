"""Selection of the rows that are scored together, by mask, weights, noise and groups."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

from .._backends import Array, Backend
from .._core import NoSamplesError, ResolvedOptions, check_noise_label_is_set
from .._inputs.features import INVALID_WEIGHTS_MESSAGE, PointBatch, find_invalid_weights
from .._inputs.label_lookup import match_noise_label
from .._kernels.features.segment_reductions import argsort_codes, attach_weights, find_clusters
from .._primitives import combine_masks, factorize, scatter_sum, take_rows
from .partition import Partition


def make_partition(points: PointBatch, progress: bool) -> Partition:
    """Return the partition of all rows, dropped ones included. Raises for invalid weights."""
    backend = points.rows.backend
    clusters = find_clusters(points.ids, backend)
    if points.weights is not None:
        if invalid_count := int(backend.xp.count_nonzero(find_invalid_weights(points))):
            raise ValueError(INVALID_WEIGHTS_MESSAGE.format(invalid_count))
        weights = backend.xp.where(points.keep, points.weights, 0.0)
        clusters = attach_weights(clusters, weights, backend)
    return Partition(points.rows, clusters, points.categories, progress)


def check_noise(options: ResolvedOptions) -> None:
    """Raise ValueError if the noise options are invalid for an internal index."""
    if options.noise == "singletons":
        raise ValueError(
            "Internal indices drop noise, so noise='singletons' is not supported. Omit noise, "
            "or give each noise sample a unique label."
        )
    check_noise_label_is_set(options)


def check_unweighted(partition: Partition, name: str) -> None:
    """Raise ValueError naming the neighbour score `name` if a row has a weight other than 1."""
    if partition.weights is not None and partition.xp.any(partition.weights != 1):
        raise ValueError(
            f"{name!r} takes no sample_weight other than 0 and 1, since the copies of a point "
            "would be its nearest neighbours. To drop samples, pass mask=."
        )


def mask_out_noise(partition: Partition, keep: Array | None, noise_label: Any) -> Array | None:
    """Return the boolean row mask `keep` with noise rows set to False. None means all rows."""
    if (
        noise_label is None
        or not (is_noise := match_noise_label(partition.labels, noise_label)).any()
    ):
        return keep
    is_clustered = take_rows(
        partition.backend.from_numpy(~is_noise), partition.codes, partition.backend
    )
    return combine_masks(keep, is_clustered)


def split_partition(
    partition: Partition, keep: Array | None, group_ids: Array | None, *, is_precomputed: bool
) -> Iterator[tuple[int, Array | None, Partition]]:
    """Yield the id, kept row indices (None: all) and partition of each group with a kept row.

    Without `group_ids`, all rows are in group 0.
    """
    backend = partition.backend
    kept_rows = None if keep is None else backend.as_index(backend.xp.nonzero(keep)[0])
    if kept_rows is not None and not kept_rows.shape[0]:
        return
    for group, rows in (
        [(0, kept_rows)] if group_ids is None else _split_by_group(kept_rows, group_ids, backend)
    ):
        if rows is None or rows.shape[0] == partition.n_rows:
            yield group, None, partition
        else:
            yield group, rows, partition.select_rows(rows, is_precomputed=is_precomputed)


def select_clustered_rows(
    partition: Partition, keep: Array | None, noise_label: Any, *, is_precomputed: bool
) -> Partition | None:
    """Return the partition of the rows in `keep` that are not noise; None if there are none."""
    keep = mask_out_noise(partition, keep, noise_label)
    subsets = split_partition(partition, keep, group_ids=None, is_precomputed=is_precomputed)
    return next((subset for _, _, subset in subsets), None)


def make_no_samples_error(has_mask: bool, noise_label: Any) -> ValueError:
    causes = ["is dropped by mask or sample_weight"] if has_mask else []
    causes += [] if noise_label is None else [f"has noise_label={noise_label!r}"]
    return NoSamplesError(f"Every sample {' or '.join(causes)}, so there is no cluster to score.")


def _split_by_group(
    kept_rows: Array | None, ids: Array, backend: Backend
) -> list[tuple[int, Array]]:
    """Return the id and the row indices of each group that occurs among `kept_rows`."""
    unique_ids, codes = factorize(
        ids if kept_rows is None else take_rows(ids, kept_rows, backend), backend
    )
    group_count = unique_ids.shape[0]
    order = backend.as_index(argsort_codes(codes, group_count, backend))
    rows = order if kept_rows is None else take_rows(kept_rows, order, backend)
    counts = scatter_sum(codes, None, group_count, backend)
    groups, counts = backend.to_numpy(backend.xp.stack([unique_ids, counts])).tolist()
    bounds = pairwise(accumulate(counts, initial=0))
    return [(group, rows[start:stop]) for group, (start, stop) in zip(groups, bounds, strict=True)]
