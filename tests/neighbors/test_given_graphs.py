"""Neighbour scores of a graph from `find_neighbors`, scikit-learn, scanpy or FAISS."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.neighbors import kneighbors_graph
from support.helpers import assert_same_scores, make_blobs
from support.neighbor_definitions import (
    ALL_SCORES,
    FIXED_COUNT_SCORES,
    OPTIONS,
    QUERY_OPTIONS,
    QUERY_SCORES,
    compute_all_scores,
    compute_query_scores,
    rank_neighbors,
)

import xmetrics as xm

PRECOMPUTED = {"metric": "precomputed"}
X, Y = make_blobs(48, 3, 3, spread=3)
X[40:] = X[:8]  # each of these has a duplicate before it
EXPECTED = compute_all_scores(X, Y)
INDICES, DISTANCES = rank_neighbors(X)
MASK = np.arange(48) % 6 > 0
TOLERANCE = {"rtol": 1e-5}  # some backends round the distances to float32


def make_neighbors(n_columns, queries=None, points=X):
    return xm.Neighbors(*(x[:, :n_columns] for x in rank_neighbors(points, queries)))


def make_sparse_graph(neighbors, n_columns=48):
    indices, distances = neighbors
    row_starts = np.arange(len(indices) + 1) * indices.shape[1]
    return csr_array((distances.ravel(), indices.ravel(), row_starts), (len(indices), n_columns))


def select_expected(expected, names=FIXED_COUNT_SCORES):
    return {name: expected[name] for name in names}


@pytest.mark.parametrize(
    ("neighbors", "points"),
    [
        (make_neighbors(6), X),
        (make_neighbors(7, X), X),
        (make_neighbors(7, X[:40], X[:40]), X[:40]),
    ],
    ids=["without self", "self after a duplicate", "self first"],
)
def test_a_points_own_entry_is_removed_by_index(backend, neighbors, points):
    labels = Y[: len(points)]
    graph = xm.Neighbors(backend(neighbors.indices, np.int32), backend(neighbors.distances))
    actual = xm.evaluate_internal(
        graph, backend(labels), FIXED_COUNT_SCORES, **OPTIONS | PRECOMPUTED
    )
    expected = select_expected(compute_all_scores(points, labels))
    assert_same_scores(backend, actual, expected, **TOLERANCE)


def test_dropped_samples_are_removed_from_a_graph(backend):
    graph = xm.Neighbors(backend(np.where(MASK[:, None], INDICES, -1)), backend(DISTANCES))
    names = [name for name in ALL_SCORES if name != "lisi_samples"]
    actual = xm.evaluate_internal(
        graph, np.stack([Y, Y]), names, mask=MASK, axis=-1, **OPTIONS | PRECOMPUTED
    )
    expected = compute_all_scores(X[MASK], Y[MASK])
    assert_same_scores(backend, actual, {x: [expected[x]] * 2 for x in names}, **TOLERANCE)
    assert type(actual["pas"]) is type(graph.indices)


def make_ragged_graph():
    graph = make_sparse_graph(make_neighbors(9)).tocoo()
    is_kept = np.arange(graph.nnz) % 9 < 6 + graph.row % 4
    return csr_array((graph.data[is_kept], (graph.row[is_kept], graph.col[is_kept])), (48, 48))


@pytest.mark.parametrize(
    "graph",
    [
        make_sparse_graph(make_neighbors(6)),
        make_sparse_graph(make_neighbors(8, X)).sorted_indices(),
        make_sparse_graph(make_neighbors(8)).tocsc(),
        make_ragged_graph(),
    ],
    ids=["by distance", "by index with self", "csc", "ragged"],
)
def test_a_sparse_graph_keeps_its_explicit_zeros_and_is_not_changed(select_backend, graph):
    data, options = graph.data.copy(), OPTIONS | PRECOMPUTED
    actual = xm.evaluate_internal(graph, Y, FIXED_COUNT_SCORES, **options)
    assert_same_scores(select_backend("numpy"), actual, select_expected(EXPECTED))
    np.testing.assert_array_equal(graph.data, data)


@pytest.mark.parametrize("include_self", [False, True])
def test_scikit_learns_graph_equals_the_features(include_self):
    graph = kneighbors_graph(X[:40], 11, mode="distance", include_self=include_self)
    expected = xm.neighbor_purity_score(X[:40], Y[:40])
    assert xm.neighbor_purity_score(graph, Y[:40], metric="precomputed") == expected


@pytest.mark.parametrize("argument", ["X", "queries"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_graph_of_held_out_queries_has_no_own_entries(argument, is_sparse):
    queries, query_labels = X[:20] + 0.1, Y[:20]
    options = QUERY_OPTIONS | PRECOMPUTED | {"query_labels": query_labels}
    graph = make_neighbors(30, queries)
    if is_sparse:
        graph = make_sparse_graph(graph)
    first, options["queries"] = (graph, None) if argument == "X" else (make_neighbors(6), graph)
    actual = xm.evaluate_internal(first, Y, QUERY_SCORES, mask=MASK, **options)
    assert actual == pytest.approx(compute_query_scores(X[MASK], Y[MASK], queries, query_labels))


def test_counts_are_right_for_100_000_points():
    n, offsets = 120_000, np.array([1, 2, 3, 4])
    graph = xm.Neighbors((np.arange(n)[:, None] + offsets) % n, np.tile(offsets, (n, 1)))
    names = ["neighbor_purity", "kbet", "ilisi", "graph_connectivity"]
    actual = xm.evaluate_internal(graph, np.arange(n) % 2, names, n_neighbors=4)
    assert actual == dict(zip(names, [0.5, 1, 1, 1], strict=True))


SIX = make_neighbors(6)


@pytest.mark.parametrize(
    ("graph", "name", "options", "message"),
    [
        (make_neighbors(10, X), "pas", {}, "needs 10 but has 9, not counting itself"),
        (SIX, "pas", {"n_neighbors": 6, "mask": MASK}, "and the dropped samples"),
        (SIX, "map_at_r", {}, "needs 15 but has 6"),
        (make_ragged_graph(), "pas", {"metric": "precomputed"}, "needs 10 but has 6"),
        (SIX._replace(indices=SIX.indices - 1), "recall_at_k", {}, "entry -1.*FAISS"),
        (SIX._replace(indices=SIX.indices + 1), "recall_at_k", {}, "entry 48"),
        (SIX._replace(distances=-SIX.distances), "recall_at_k", {}, "ascending"),
        (SIX._replace(distances=SIX.distances * np.nan), "recall_at_k", {}, "finite"),
        (SIX._replace(distances=SIX.distances[1:]), "recall_at_k", {}, "both must be"),
        (xm.Neighbors(*SIX[::-1]), "recall_at_k", {}, "FAISS returns the distances first"),
        (SIX[::-1], "recall_at_k", {}, "tuple of two matrices"),
        (make_neighbors(6, X[:9]), "recall_at_k", {}, "pass query_labels"),
        (SIX, "recall_at_k", {"queries": X, "query_labels": Y}, "no features to search"),
        (SIX, ["recall_at_k", "pas"], {"query_labels": Y}, "'pas' does not take"),
        (SIX, "silhouette", {}, "needs features"),
        (SIX, ["pas", "chaos"], {}, "'chaos' needs features"),
        (kneighbors_graph(X, 12), "pas", {"metric": "precomputed"}, "mode='distance'"),
        (-make_sparse_graph(SIX), "pas", {"metric": "precomputed"}, "negative"),
        (make_sparse_graph(SIX, 50), "pas", {"metric": "precomputed"}, "a column for each"),
    ],
)
def test_an_invalid_graph_raises(graph, name, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        xm.evaluate_internal(graph, Y, name, **options)


def test_a_square_sparse_matrix_needs_a_metric():
    graph = kneighbors_graph(X, 12, mode="distance")
    with pytest.raises(ValueError, match="metric='precomputed' for a graph"):
        xm.neighbor_purity_score(graph, Y)
    expected = xm.neighbor_purity_score(graph.toarray(), Y)
    assert xm.neighbor_purity_score(graph, Y, metric="euclidean") == expected


def test_a_metric_is_not_ignored_for_given_neighbors():
    with pytest.raises(ValueError, match="Pass metric to find_neighbors"):
        xm.knn_accuracy_score(xm.find_neighbors(X, 20), Y, metric="cosine")


def test_a_report_of_neighbors_asks_for_features():
    with pytest.raises(TypeError, match="X is a Neighbors, but this call needs features"):
        xm.cluster_report(xm.find_neighbors(X, 5), Y)
