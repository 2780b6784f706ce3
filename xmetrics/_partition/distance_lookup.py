"""Precomputed distances as a metric on row indices, for indices that read each pair once."""

from typing import Any

from .._kernels.features.precomputed_distances import CondensedMatrix, DistanceLookup
from .._structures import FeatureMatrix
from .distance_strategies import make_precomputed_strategy
from .distance_sums import map_blocks
from .distance_symmetry import check_upper_triangle_suffices
from .partition import Partition


def make_distance_lookup(
    partition: Partition, n_features: int = 0
) -> tuple[FeatureMatrix, DistanceLookup]:
    """Validate a distance matrix; return row indices as points, and a metric that looks them up.

    `n_features` is that of the points that the distances came from, for indices that need it.
    """
    backend = partition.backend
    rows, validate_block = make_precomputed_strategy(partition, needs_both_triangles=False)
    map_blocks(
        lambda x, _, row_slice: validate_block(x, row_slice).shape,
        rows,
        partition,
        partition.n_rows,
    )
    row_indices = FeatureMatrix(backend.arange(0, partition.n_rows)[:, None], backend)
    matrix: Any = rows.prepare
    if not isinstance(matrix, CondensedMatrix):
        matrix = rows.read_block(slice(None))
        check_upper_triangle_suffices(matrix, backend)
    return row_indices, DistanceLookup(matrix, n_features, backend)
