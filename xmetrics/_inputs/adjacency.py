"""Reading the adjacency of a graph from a matrix, an `EdgeList` or `Neighbors`, as `Edges`."""

import math
from typing import Any, Literal, NamedTuple

from .._backends import Array, Backend, ExecutionContext, is_array, is_instance
from .._structures import EdgeList, Edges, Neighbors
from .conversion import get_dtype_kind, is_scipy_sparse, read_numbers, to_numpy
from .labelling_stacks import is_vector
from .sample_vectors import get_reader_context, get_vector_length

# NumPy would read the graph objects of these as lists of nodes, or densify them.
UNSUPPORTED_LIBRARIES = ("networkx", "igraph", "sparse", "torch_geometric", "torch_sparse")
ACCEPTED_FORMS = (
    "Pass a square matrix (dense, or a sparse one of SciPy, torch or CuPy), "
    "xmetrics.EdgeList(edge_index, weights) or xmetrics.Neighbors(indices, distances)."
)


class Adjacency(NamedTuple):
    """The user's adjacency, as dense arrays or lists that are not yet converted or validated."""

    layout: Literal["dense", "coo", "csr", "csc", "neighbors"]
    n_nodes: int | None  # None if only the labels determine it
    sources: Any = None  # for "csr" and "csc", the index of each row's or column's first entry
    targets: Any = None
    weights: Any = None

    @property
    def arrays(self) -> dict[str, Any]:
        """The arrays, keyed by their names in error messages."""
        if self.layout == "dense":
            return {"adjacency": self.weights}
        return {
            "adjacency": self.targets,
            "adjacency's sources": self.sources,
            "adjacency's weights": self.weights,
        }


def unpack_adjacency(adjacency: Any) -> Adjacency:
    """Return the arrays of `adjacency`. Sparse formats but COO, CSR and CSC are copied."""
    if isinstance(adjacency, EdgeList):
        return Adjacency("coo", None, *_split_edge_index(adjacency.edge_index), adjacency.weights)
    if isinstance(adjacency, Neighbors):
        indices = _as_array(adjacency.indices, "adjacency.indices")
        if indices.ndim != 2:
            raise ValueError(
                f"adjacency.indices has shape {tuple(indices.shape)}, but must have shape "
                "(n_nodes, n_neighbors)."
            )
        return Adjacency("neighbors", indices.shape[0], targets=indices)
    if is_scipy_sparse(adjacency) or _is_cupy_sparse(adjacency):
        n_nodes = _get_node_count(adjacency.shape)
        if adjacency.format == "coo":
            return Adjacency("coo", n_nodes, adjacency.row, adjacency.col, adjacency.data)
        matrix = adjacency if adjacency.format == "csc" else adjacency.tocsr()
        return Adjacency(matrix.format, n_nodes, matrix.indptr, matrix.indices, matrix.data)
    if is_instance(adjacency, "torch", "Tensor") and "sparse" in str(adjacency.layout):
        return _unpack_sparse_tensor(adjacency.detach())
    library, *modules = type(adjacency).__module__.split(".")
    if library in UNSUPPORTED_LIBRARIES or "sparse" in modules:
        raise TypeError(f"adjacency is a {library} {type(adjacency).__name__}. {ACCEPTED_FORMS}")
    matrix = adjacency if hasattr(adjacency, "shape") else to_numpy(adjacency, "adjacency")
    return Adjacency("dense", _get_node_count(matrix.shape), weights=matrix)


def _is_cupy_sparse(matrix: Any) -> bool:
    return any(is_instance(matrix, "cupyx.scipy.sparse", name) for name in ("sparray", "spmatrix"))


def _as_array(values: Any, argument: str) -> Array:
    return values if is_array(values) else to_numpy(values, argument)


def _get_node_count(shape: tuple[int, ...]) -> int:
    """Return the number of rows of a matrix of `shape`. Raise ValueError unless it is square."""
    if len(shape) != 2 or shape[0] != shape[1]:
        hint = " The adjacency comes before the labels." if len(shape) == 1 else ""
        raise ValueError(
            f"adjacency has shape {tuple(shape)}, which is not square. {ACCEPTED_FORMS}{hint}"
        )
    return shape[0]


def _split_edge_index(edge_index: Any) -> tuple[Any, Any]:
    """Return the sources and the targets of a (2, n_edges) array or a pair of vectors."""
    is_pair = isinstance(edge_index, list | tuple) and len(edge_index) == 2
    if is_pair and all(map(is_vector, edge_index)):
        return edge_index[0], edge_index[1]
    array = _as_array(edge_index, "edge_index")
    if array.ndim != 2 or array.shape[0] != 2:
        is_transposed = array.ndim == 2 and array.shape[1] == 2
        raise ValueError(
            f"edge_index has shape {tuple(array.shape)}, but must have shape (2, n_edges). "
            + ("Pass its transpose." if is_transposed else "Put the sources above the targets.")
        )
    return array[0, :], array[1, :]


def _unpack_sparse_tensor(tensor: Any) -> Adjacency:
    """Return the arrays of a sparse torch `tensor` that does not require gradients."""
    n_nodes, layout = _get_node_count(tensor.shape), str(tensor.layout).rpartition("_")[2]
    if tensor.dense_dim():
        raise TypeError("adjacency is a sparse tensor with a dense dimension. Make both sparse.")
    if layout == "csr":
        return Adjacency(
            "csr", n_nodes, tensor.crow_indices(), tensor.col_indices(), tensor.values()
        )
    if layout == "csc":
        return Adjacency(
            "csc", n_nodes, tensor.ccol_indices(), tensor.row_indices(), tensor.values()
        )
    tensor = tensor if layout == "coo" else tensor.to_sparse_coo()
    # The public accessors require a coalesced tensor, which costs a sort.
    sources, targets = tensor._indices()
    return Adjacency("coo", n_nodes, sources, targets, tensor._values())


def read_edges(adjacency: Adjacency, n_nodes: int, context: ExecutionContext) -> Edges:
    """Return `adjacency` on `context.accumulator_backend`, with its shapes and dtypes validated."""
    backend, layout = context.accumulator_backend, adjacency.layout
    xp = backend.xp
    if layout == "dense":
        matrix = _read_array(adjacency.weights, "adjacency", context)
        strides = backend.get_strides(matrix)
        is_transposed = strides is not None and strides[0] < strides[1]  # flattening would copy it
        weights = xp.reshape(xp.permute_dims(matrix, (1, 0)) if is_transposed else matrix, (-1,))
        row_starts = backend.arange(0, n_nodes + 1) * n_nodes
        return Edges(n_nodes, n_nodes**2, None, row_starts, None, weights, is_transposed)
    targets = _read_indices(adjacency.targets, context)
    n_edges = math.prod(targets.shape)
    if layout == "neighbors":
        row_starts = backend.arange(0, n_nodes + 1) * targets.shape[1]
        return Edges(n_nodes, n_edges, None, row_starts, xp.reshape(targets, (n_edges,)))
    sources, weights = _read_indices(adjacency.sources, context), None
    if adjacency.weights is not None:
        weights = _read_array(adjacency.weights, "adjacency's weights", context)
        if get_vector_length(weights) != n_edges or not weights.ndim:
            raise ValueError(
                f"adjacency has {n_edges} edges, but its weights have shape "
                f"{tuple(weights.shape)}. Pass one weight for each edge."
            )
        weights = xp.reshape(weights, (n_edges,))
    if layout != "coo":
        row_starts = backend.as_index(sources)
        n_edges = _count_compressed_edges(row_starts, n_nodes, n_edges, backend)
        return Edges(n_nodes, n_edges, None, row_starts, targets, weights, layout == "csc")
    if sources.shape != targets.shape:
        raise ValueError(
            f"edge_index has {sources.shape[0]} sources but {n_edges} targets. Pass one of each "
            "for every edge."
        )
    return Edges(n_nodes, n_edges, sources, None, targets, weights)


def _read_array(values: Any, argument: str, context: ExecutionContext) -> Array:
    """Return the real `values` on `context.accumulator_backend`, in their shape and dtype."""
    reader, backend = get_reader_context(values, context), context.accumulator_backend
    array, source_backend = read_numbers(values, argument, reader), reader.kernel_backend
    return (
        array if source_backend is backend else backend.from_numpy(source_backend.to_numpy(array))
    )


def _read_indices(values: Any, context: ExecutionContext) -> Array:
    """Return `_read_array` of node indices. Raise TypeError unless they are integers."""
    array = _read_array(values, "adjacency", context)
    is_empty = 0 in array.shape  # an empty list converts to float64
    if not is_empty and get_dtype_kind(array, context.accumulator_backend) not in "iu":
        raise TypeError(
            f"The node indices of adjacency must be integers, not {array.dtype}. Convert them to "
            "int64."
        )
    return array


def _count_compressed_edges(
    row_starts: Array, n_nodes: int, capacity: int, backend: Backend
) -> int:
    """Return the number of entries of a CSR or CSC matrix whose arrays hold `capacity` entries.

    Raises ValueError for invalid `row_starts`, which SciPy and torch do not check by default.
    """
    xp = backend.xp
    if row_starts.shape[0] == n_nodes + 1:
        is_valid = (row_starts[0] == 0) & xp.all(row_starts[1:] >= row_starts[:-1])
        n_edges = int(xp.where(is_valid, row_starts[-1], -1))
        if 0 <= n_edges <= capacity:
            return n_edges
    raise ValueError(
        "adjacency is a corrupt sparse matrix: its index pointers must be n_nodes + 1 values that "
        "ascend from 0 to the number of entries. Rebuild it from its rows and columns."
    )
