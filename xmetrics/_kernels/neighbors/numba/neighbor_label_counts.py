"""numba implementation of `count_neighbor_labels`."""

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit, make_readonly_view
from ..neighbor_label_counts import LabelCounts


@jit
def _count_all_labels(indices: Array, weights: Array, codes: Array, n_labels: int) -> Array:
    """Return totals of shape (n_labels, n_queries). Empty `weights` stand for ones."""
    totals, counts = np.zeros((n_labels, len(indices))), np.zeros(n_labels, np.int64)
    for i in range(len(indices)):
        if len(weights):
            for j in range(indices.shape[1]):
                totals[np.uint64(codes[np.uint64(indices[i, j])]), i] += weights[i, j]
            continue
        # Integer increments of one address follow each other faster than float additions.
        for j in range(indices.shape[1]):
            counts[np.uint64(codes[np.uint64(indices[i, j])])] += 1
        for label in range(n_labels):
            totals[label, i], counts[label] = counts[label], 0
    return totals


@jit
def _count_present_labels(
    indices: Array, weights: Array, codes: Array, n_labels: int
) -> tuple[Array, Array]:
    """Return labels and totals of the shape of `indices`. Empty `weights` stand for ones."""
    labels, totals = np.zeros(indices.shape, np.int64), np.zeros(indices.shape)
    entry_by_label = np.full(n_labels, -1)
    for i in range(len(indices)):
        entry_count = 0
        for j in range(indices.shape[1]):
            label = codes[indices[i, j]]
            if entry_by_label[label] < 0:
                entry_by_label[label], labels[i, entry_count] = entry_count, label
                entry_count += 1
            totals[i, entry_by_label[label]] += weights[i, j] if len(weights) else 1.0
        for entry in range(entry_count):
            entry_by_label[labels[i, entry]] = -1
    return labels, totals


def count_neighbor_labels(
    indices: Array, weights: Array | None, codes: Array, n_labels: int, backend: Backend
) -> LabelCounts:
    weights = np.empty((0, 0)) if weights is None else weights
    arrays = [make_readonly_view(x) for x in (indices, np.ascontiguousarray(weights), codes)]
    if n_labels <= indices.shape[1]:
        return LabelCounts(np.arange(n_labels)[:, None], _count_all_labels(*arrays, n_labels))
    labels, totals = _count_present_labels(*arrays, n_labels)
    return LabelCounts(labels.T, totals.T)
