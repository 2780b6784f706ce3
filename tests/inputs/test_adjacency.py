"""Every form of an adjacency gives the same scores, and a malformed one a clear error."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from support.graphs import compute_graph_scores, make_graph

import xmetrics as xm

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .*(beta state|invariant checks)")

ADJACENCY, LABELS = make_graph()
ADJACENCY = np.round(4 * ADJACENCY)  # exact in every dtype
EDGE_INDEX, WEIGHTS = np.stack(ADJACENCY.nonzero()), ADJACENCY[ADJACENCY > 0]
REPEATED_INDEX, HALVED_WEIGHTS = np.tile(EDGE_INDEX, 2), np.tile(WEIGHTS / 2, 2)


def assert_scores(backend, adjacency, expected_matrix=ADJACENCY, labels=LABELS):
    """The graph is directed, so the conductance detects a transposition."""
    expected = compute_graph_scores(expected_matrix, LABELS)
    backend.assert_close(xm.modularity_score(adjacency, labels), expected["modularity"])
    actual = xm.conductance_score(adjacency, labels, average=None)
    backend.assert_close(actual, expected["conductance_per_cluster"])


HOST_FORMS = {
    **{
        name: getattr(sparse, f"{name}_array")(ADJACENCY)
        for name in ("csr", "csc", "coo", "lil", "dok", "dia", "bsr")
    },
    "csr_matrix": sparse.csr_matrix(ADJACENCY.astype(np.uint8)),
    "repeated entries": sparse.coo_array((HALVED_WEIGHTS, REPEATED_INDEX), (40, 40)),
    "lists": ADJACENCY.tolist(),
    "Fortran order": np.asfortranarray(ADJACENCY),
    "strided": np.repeat(ADJACENCY, 2, axis=1)[:, ::2],
    "float16": ADJACENCY.astype(np.float16),
    "big-endian": ADJACENCY.astype(">f8"),
    "data frame": pd.DataFrame(ADJACENCY),
    "edge lists": xm.EdgeList(EDGE_INDEX.tolist(), WEIGHTS.tolist()),
    "edge vectors": xm.EdgeList(tuple(map(pd.Series, EDGE_INDEX)), WEIGHTS[:, None]),
    "narrow edges": xm.EdgeList(np.asfortranarray(EDGE_INDEX, np.uint8), WEIGHTS.astype(int)),
}


@pytest.mark.parametrize("backend_name", ["numpy", "numpy-portable", "torch-device"])
@pytest.mark.parametrize("form", HOST_FORMS)
def test_host_forms_agree_and_follow_the_labels(select_backend, backend_name, form):
    backend = select_backend(backend_name)
    assert_scores(backend, HOST_FORMS[form], labels=backend(LABELS))


@pytest.mark.also_on("triton")
@pytest.mark.parametrize("form", ["dense", "edges", "unweighted edges", "neighbors"])
def test_results_stay_on_the_backend_of_the_adjacency(backend, form):
    indices = np.random.default_rng(0).integers(40, size=(40, 3))
    adjacency, matrix = {
        "dense": (backend(ADJACENCY), ADJACENCY),
        "edges": (xm.EdgeList(backend(REPEATED_INDEX), backend(HALVED_WEIGHTS)), ADJACENCY),
        "unweighted edges": (xm.EdgeList(backend(EDGE_INDEX)), ADJACENCY > 0),
        "neighbors": (xm.Neighbors(backend(indices), None), np.eye(40)[indices].sum(axis=1)),
    }[form]
    assert_scores(backend, adjacency, matrix)
    if not backend.name.startswith("numpy"):
        assert type(xm.modularity_score(adjacency, LABELS)) is type(backend(LABELS))


@pytest.mark.parametrize("backend_name", ["torch", "torch-device"])
@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.T.contiguous().T,
        lambda x: x.bfloat16(),
        lambda x: x.to_sparse_coo().requires_grad_(),
        lambda x: x.to_sparse_csr(),
        lambda x: x.to_sparse_csc(),
        lambda x: x.to_sparse_bsr((2, 2)),
        lambda _: torch.sparse_coo_tensor(REPEATED_INDEX, HALVED_WEIGHTS, (40, 40)),
    ],
    ids=["transposed", "bfloat16", "coo", "csr", "csc", "bsr", "uncoalesced"],
)
def test_torch_layouts_agree(select_backend, backend_name, convert):
    assert_scores(select_backend(backend_name), convert(torch.tensor(ADJACENCY)))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_cupy_sparse_matrices_agree(select_backend, monkeypatch, layout):
    backend, host_matrix = select_backend("cupy-portable"), HOST_FORMS[layout]
    if hasattr(sys.modules["cupy"], "__path__"):
        from cupyx.scipy import sparse as cupy_sparse

        matrix = getattr(cupy_sparse, f"{layout}_matrix")(sparse.csr_matrix(host_matrix))
    else:
        matrix_type = type("spmatrix", (SimpleNamespace,), {"tocsr": lambda self: self})
        monkeypatch.setitem(
            sys.modules, "cupyx.scipy.sparse", SimpleNamespace(spmatrix=matrix_type)
        )
        names = ("row", "col", "data") if layout == "coo" else ("indptr", "indices", "data")
        arrays = {name: backend(getattr(host_matrix, name)) for name in names}
        matrix = matrix_type(format=layout, shape=(40, 40), **arrays)
    assert_scores(backend, matrix)


def test_a_sparse_matrix_is_not_made_dense():
    nodes = np.arange(500_000)  # a dense matrix would take 2 TB
    assert xm.conductance_score(sparse.eye_array(len(nodes), k=1), nodes // 2) == pytest.approx(
        249_999 / 499_999, rel=1e-12
    )


@pytest.mark.also_on("triton")
@pytest.mark.parametrize("weight", [-1.0, np.nan, np.inf])
def test_an_invalid_weight_raises(backend, weight):
    with pytest.raises(ValueError, match="negative, infinite or NaN weight"):
        xm.modularity_score(backend([[0, 1], [weight, 0]]), [0, 1])


@pytest.mark.parametrize("edge_index", [[[0, 2], [1, 0]], [[0, 1], [1, -1]]])
def test_a_node_index_out_of_range_raises(backend, edge_index):
    with pytest.raises(ValueError, match=r"node index outside \[0, 2\)"):
        xm.modularity_score(xm.EdgeList(backend(edge_index)), [0, 1])


def make_corrupt_matrix(attribute, values):
    matrix = sparse.csr_array(np.eye(3))
    setattr(matrix, attribute, np.int32(values))
    return matrix


@pytest.mark.parametrize(
    ("adjacency", "error", "message"),
    [
        (np.ones((2, 3), int), ValueError, r"shape \(2, 3\), which is not square.*EdgeList"),
        (sparse.csr_array((3, 4)), ValueError, "not square"),
        (torch.ones(2, 3, 3).to_sparse(), ValueError, "not square"),
        (torch.ones(3, 3).to_sparse(1), TypeError, "dense dimension"),
        ([0, 1, 1], ValueError, "comes before the labels"),
        (None, TypeError, "adjacency must be an array"),
        (type("Graph", (), {"__module__": "networkx"})(), TypeError, "a networkx Graph"),
        (1j * np.eye(3), TypeError, "real numbers"),
        (np.full((3, 3), 1e308), ValueError, "overflows"),
        (xm.EdgeList([[0, 1], [1, 2], [2, 0]]), ValueError, "Pass its transpose"),
        (xm.EdgeList([[0, 1], [1]]), ValueError, "2 sources but 1 targets"),
        (xm.EdgeList([[0.5], [1.0]]), TypeError, "must be integers"),
        (xm.EdgeList([[0, 1], [1, 0]], [1]), ValueError, "one weight for each edge"),
        (xm.Neighbors([[1], [-1], [0]], None), ValueError, "padding such as -1"),
        (xm.Neighbors([1, 2, 0], None), ValueError, r"\(n_nodes, n_neighbors\)"),
        (make_corrupt_matrix("indptr", [0, 2, 1, 3]), ValueError, "corrupt"),
        (make_corrupt_matrix("indptr", [0, 1, 2, 4]), ValueError, "corrupt"),
        (make_corrupt_matrix("indices", [0, 1, 3]), ValueError, "node index outside"),
    ],
)
def test_a_malformed_adjacency_raises(adjacency, error, message):
    with pytest.raises(error, match=message):
        xm.modularity_score(adjacency, [0, 1, 1])


def test_labels_in_another_order_than_a_data_frame_raise():
    frame = pd.DataFrame(np.eye(2), ["a", "b"], ["a", "b"])
    with pytest.raises(ValueError, match="different orders"):
        xm.modularity_score(frame, pd.Series([0, 1], ["b", "a"]))
