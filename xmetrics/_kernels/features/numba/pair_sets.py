"""numba implementation of `make_tile_function`."""

from typing import Any

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit
from ..distance_tiles import AnyMetric
from ..pair_sets import PairTile
from .spanning_tree import METRICS, fill_distances


@jit
def _fill_tile(
    a: Array, by_feature: Array, starts: Array, stops: Array, metric: int, out: Array
) -> None:
    """Fill `out` with the distances from each `a[i]` to `by_feature[:, starts[i]:stops[i]]`."""
    offset = 0
    for i in range(len(a)):
        length = stops[i] - starts[i]
        fill_distances(a[i], by_feature, starts[i], metric, out[offset : offset + length])
        offset += length


def make_tile_function(x: Array, metric: AnyMetric, backend: Backend) -> Any:
    if callable(metric):
        return NotImplemented
    metric_index = METRICS.index(metric)

    def compute_tile(tile: PairTile) -> Array:
        a, by_feature = (
            np.array(block, np.float64, order="C") for block in (x[tile.rows], x[tile.columns].T)
        )
        distances = np.empty((tile.stops - tile.starts).sum())
        _fill_tile(a, by_feature, tile.starts, tile.stops, metric_index, distances)
        return distances

    no_rows = np.empty(0, np.int64)
    compute_tile(PairTile(slice(0), slice(0), no_rows, no_rows))  # dispatch handles compile errors
    return compute_tile
