"""One call searches once for each metric and query set, and reduces long rankings in blocks."""

from unittest import mock

import numpy as np
import pytest
from support.helpers import assert_same_scores, make_blobs
from support.neighbor_definitions import ALL_SCORES, OPTIONS, compute_all_scores

import xmetrics as xm
from xmetrics._kernels.neighbors import knn_search
from xmetrics._partition import neighbor_search

X, Y = make_blobs(100, 3, 4, np.float32, spread=3)


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (Y, {}, [(20, "cosine"), (89, "euclidean")]),
        (Y, {"metric": "l2", "n_neighbors": 5}, [(24, "euclidean")]),
        (
            np.stack([Y, Y[::-1], Y]),
            {"metric": "l1", "axis": -1, "mask": np.arange(100) > 3},
            [(89, "manhattan")],
        ),
        (
            Y,
            {"metric": "cosine", "queries": X, "query_labels": Y},
            [(25, "cosine"), (89, "cosine")],
        ),
    ],
)
def test_scores_share_their_searches(monkeypatch, labels, options, expected):
    search = mock.Mock(wraps=neighbor_search.search_neighbors)
    monkeypatch.setattr(neighbor_search, "search_neighbors", search)
    xm.evaluate_internal(X, labels, ALL_SCORES, **options)
    assert [call.args[2:4] for call in search.mock_calls] == expected


def test_scores_of_blocks_match_the_definitions(backend, monkeypatch):
    monkeypatch.setattr(neighbor_search, "MAX_CACHED_RANKS", 0)
    monkeypatch.setattr(neighbor_search, "search_neighbors", None)
    monkeypatch.setattr(knn_search, "ITERATOR_BLOCK_NEIGHBORS", 200)
    actual = xm.evaluate_internal(backend(X[:40]), backend(Y[:40]), ALL_SCORES, **OPTIONS)
    assert_same_scores(backend, actual, compute_all_scores(X[:40], Y[:40]))
