"""Array operations that the array API standard lacks, for every backend.

They know nothing of tables, features or scores: slicing and gathering (`indexing`), reductions by
index (`scatter`), distinct values (`unique`), and a namespace for floats (`scalar_namespace`).
"""

from .id_range import INT64_MAX, INT64_MIN, IdRange
from .indexing import (
    apply_weights,
    combine_masks,
    concat_blocks,
    get_block_size,
    make_slices,
    slice_optional,
    take_rows,
)
from .scatter import scatter_add, scatter_max, scatter_min, scatter_sum
from .unique import compute_id_range, factorize, factorize_wide_range, is_compact, sum_by_tuple

__all__ = [
    "INT64_MAX",
    "INT64_MIN",
    "IdRange",
    "apply_weights",
    "combine_masks",
    "compute_id_range",
    "concat_blocks",
    "factorize",
    "factorize_wide_range",
    "get_block_size",
    "is_compact",
    "make_slices",
    "scatter_add",
    "scatter_max",
    "scatter_min",
    "scatter_sum",
    "slice_optional",
    "sum_by_tuple",
    "take_rows",
]
