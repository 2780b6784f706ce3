"""The data types that kernels read and write.

Label kernels count a `LabelBatch` into a `Table` (`count_table`), and reduce that, through its
`table_axes`, to `Statistics` (`label_statistics`). Feature kernels read a `FeatureMatrix`.
"""

from .count_table import (
    CLASS_AXIS,
    CLUSTER_AXIS,
    GROUP_AXIS,
    DenseTable,
    SparseTable,
    Table,
    add_in_window,
    add_table_inplace,
    check_dense_fits,
    compact_table,
    get_max_dense_cells,
    make_empty_table,
    should_use_dense_table,
    sum_cells,
    to_dense,
)
from .dask_feature_matrix import wrap_dask_matrix
from .edges import EdgeList, Edges
from .feature_matrix import FeatureMatrix, wrap_numpy_matrix, wrap_sparse_matrix
from .label_batch import (
    ERROR_KIND_COUNT,
    FRACTIONAL,
    INVALID_GROUP,
    INVALID_PRED,
    INVALID_TRUE,
    INVALID_WEIGHT,
    LabelBatch,
    TableBounds,
)
from .label_statistics import STATISTIC_NAMES, Statistics
from .neighbors import Neighbors
from .table_axes import (
    DenseTableAxis,
    SparseTableAxis,
    TableAxis,
    compute_marginal_sizes,
    get_table_axes,
)

__all__ = [
    "CLASS_AXIS",
    "CLUSTER_AXIS",
    "ERROR_KIND_COUNT",
    "FRACTIONAL",
    "GROUP_AXIS",
    "INVALID_GROUP",
    "INVALID_PRED",
    "INVALID_TRUE",
    "INVALID_WEIGHT",
    "STATISTIC_NAMES",
    "DenseTable",
    "DenseTableAxis",
    "EdgeList",
    "Edges",
    "FeatureMatrix",
    "LabelBatch",
    "Neighbors",
    "SparseTable",
    "SparseTableAxis",
    "Statistics",
    "Table",
    "TableAxis",
    "TableBounds",
    "add_in_window",
    "add_table_inplace",
    "check_dense_fits",
    "compact_table",
    "compute_marginal_sizes",
    "get_max_dense_cells",
    "get_table_axes",
    "make_empty_table",
    "should_use_dense_table",
    "sum_cells",
    "to_dense",
    "wrap_dask_matrix",
    "wrap_numpy_matrix",
    "wrap_sparse_matrix",
]
