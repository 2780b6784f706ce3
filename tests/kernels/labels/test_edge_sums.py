"""`sum_edge_weights` across the boundaries of blocks and threads."""

from importlib import import_module

import numpy as np
import pytest
from scipy.sparse import coo_array
from support.helpers import bind_implementations

from xmetrics._backends import HOST
from xmetrics._kernels.labels import edge_sums
from xmetrics._structures import Edges

NODE_COUNT = 400


@pytest.mark.parametrize("implementation", bind_implementations(edge_sums.sum_edge_weights))
@pytest.mark.parametrize("layout", ["coo", "csr", "dense"])
def test_sums_match_the_table_of_clusters(monkeypatch, implementation, layout):
    tuned = import_module("xmetrics._kernels.labels.numba.edge_sums")
    monkeypatch.setattr(tuned, "BLOCK_SIZE", 311)
    monkeypatch.setattr(tuned, "EDGES_PER_THREAD", 100)
    monkeypatch.setattr(edge_sums, "get_block_size", lambda _: 311)
    rng, shape = np.random.default_rng(0), (NODE_COUNT, NODE_COUNT)
    # Rows are empty, short, or longer than a block.
    density = rng.choice([0, 0.02, 1], (NODE_COUNT, 1), p=[0.5, 0.45, 0.05])
    matrix = rng.random(shape) * (rng.random(shape) < density)
    coo = coo_array(matrix)
    csr, dense_starts = coo.tocsr(), np.arange(NODE_COUNT + 1) * NODE_COUNT
    edges = {
        "coo": Edges(NODE_COUNT, coo.nnz, coo.row, None, coo.col, coo.data),
        "csr": Edges(NODE_COUNT, csr.nnz, None, np.int64(csr.indptr), csr.indices, csr.data),
        "dense": Edges(NODE_COUNT, matrix.size, None, dense_starts, None, matrix.ravel()),
    }[layout]
    labellings = [edge_sums.NodeCodes(rng.integers(-1, k, NODE_COUNT), k) for k in (3, 300)]
    result = implementation(edges, labellings, None, HOST)
    assert not result.has_invalid_node
    assert not result.has_invalid_weight
    for (codes, n_clusters), sums in zip(labellings, result.sums, strict=True):
        membership = 1.0 * (codes[:, None] == np.arange(n_clusters))
        table = membership.T @ matrix @ membership
        between = table - np.diag(table.diagonal())
        np.testing.assert_allclose(sums.T, [table.diagonal(), between.sum(1), between.sum(0)])
