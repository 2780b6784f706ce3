"""The kernels of the rank indices, their shared pass, and its memory."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support.helpers import bind_implementations, make_blobs

import xmetrics as xm
from xmetrics._backends import HOST
from xmetrics._kernels.features import distance_quantiles, distance_ranks, pair_sets
from xmetrics._kernels.features.distance_quantiles import Bracket, split_by_bracket
from xmetrics._kernels.features.distance_ranks import SortedDistances, make_rank_counter
from xmetrics._kernels.features.pair_sets import DistanceBlock, PairTile, make_tile_function
from xmetrics._runtime import thread_pool

X, Y = make_blobs(300, 5, 4, spread=3)


@pytest.mark.parametrize("make_function", bind_implementations(make_tile_function))
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"])
def test_a_tile_holds_the_distances_of_its_ranges(make_function, metric):
    starts, stops = np.array([0, 3, 9, 9]), np.array([9, 9, 9, 40])
    actual = make_function(X, metric, HOST)(PairTile(slice(2, 6), slice(10, 50), starts, stops))
    matrix = cdist(X[2:6], X[10:50], "cityblock" if metric == "manhattan" else metric)
    expected = [row[start:stop] for row, start, stop in zip(matrix, starts, stops, strict=True)]
    np.testing.assert_allclose(actual, np.concatenate(expected), rtol=1e-14)


DISTRIBUTIONS = {
    "smooth": lambda rng, size: rng.chisquare(5, size),
    "tied": lambda rng, size: np.sqrt(rng.integers(0, 9, size)),
    "zeros": lambda rng, size: np.float64(rng.random(size) < 0.001),
    "adjacent floats": lambda rng, size: 1 + rng.integers(0, 900, size) * 2.0**-52,
    "any exponent": lambda rng, size: 10 ** rng.uniform(-320, 290, size),
    "outliers": lambda rng, size: np.where(rng.random(size) < 0.01, 1e200, 1 + rng.random(size)),
}


@pytest.mark.parametrize("make_counter", bind_implementations(make_rank_counter))
@pytest.mark.parametrize("size", [16, 9000])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_ranks_are_exact_for_any_distribution(make_counter, size, name):
    rng = np.random.default_rng(0)
    stored = np.sort(DISTRIBUTIONS[name](rng, size))
    queries = np.r_[DISTRIBUTIONS[name](rng, 1500), stored[[0, 7, -1]], 0, 1e295]
    count_ranks = make_counter(SortedDistances(stored, None), len(queries), HOST)
    expected = (np.count_nonzero(f(stored, queries[:, None])) for f in (np.less, np.greater))
    assert count_ranks(DistanceBlock(queries)) == tuple(expected)


@pytest.mark.parametrize("split", bind_implementations(split_by_bracket))
@pytest.mark.parametrize(
    ("bracket", "expected_tails", "expected_inside"),
    [
        (Bracket(1.0, 5.0), (1, 3, 2, 1, 1, 4), [3, 2]),
        (Bracket(1.0, 1.0), (1, 3, 6, 4, 1, 15), []),
        (distance_quantiles.FULL_RANGE, (0,) * 6, [3, 1, 9, 0, 5, 1, 2]),
    ],
)
def test_a_bracket_keeps_only_its_interior(split, bracket, expected_tails, expected_inside):
    tails, inside = split(DistanceBlock(np.array([3.0, 1, 9, 0, 5, 1, 2])), bracket, HOST)
    assert (tails, inside.values.tolist()) == (expected_tails, expected_inside)


def test_a_parallel_sort_equals_a_serial_one(monkeypatch):
    monkeypatch.setattr(distance_ranks, "get_thread_count", lambda: 3)
    values = np.random.default_rng(0).random(600_001)
    blocks = map(DistanceBlock, np.array_split(values, 7))
    actual = distance_ranks.sort_distances(blocks, len(values), False, HOST)
    np.testing.assert_array_equal(actual.values, np.sort(values))


@pytest.fixture
def scanned_lengths(monkeypatch):
    """The length of each set of pairs whose distances are computed."""
    lengths, original = [], pair_sets.PairSet.map

    def record_scan(pair_set, *arguments):
        lengths.append(pair_set.length)
        return original(pair_set, *arguments)

    monkeypatch.setattr(pair_sets.PairSet, "map", record_scan)
    return lengths


@pytest.mark.parametrize("names", [["CI", "GAI", "GPI", "TauI"], ["TauI", "CI"], ["CI"]])
@pytest.mark.parametrize(
    ("options", "point_count"),
    [({}, 300), ({"sample_size": 250}, 250), ({"mask": np.arange(300) < 280}, 280)],
)
def test_rank_indices_compute_each_distance_once(scanned_lengths, names, options, point_count):
    generator = np.random.default_rng(0)
    xm.evaluate_internal(X, Y, names, random_state=generator, **options)
    assert sum(scanned_lengths) == point_count * (point_count - 1) // 2


@pytest.mark.parametrize("offset", [-0.1, 0.1])
@pytest.mark.parametrize("points", [X, np.round(X / 4)], ids=["blobs", "grid"])
def test_a_bracket_that_misses_is_replaced(monkeypatch, scanned_lengths, points, offset):
    expected, get_bracket = xm.c_index(points, Y), distance_quantiles._get_bracket

    def estimate_wrongly(sample, fraction):
        index = int((fraction + offset) * len(sample))
        return get_bracket(sample, index, index)

    monkeypatch.setattr("xmetrics._partition.distance_ranks.estimate_bracket", estimate_wrongly)
    scanned_lengths.clear()
    assert xm.c_index(points, Y) == pytest.approx(expected, rel=1e-12)
    assert len(scanned_lengths) == 6


@pytest.mark.parametrize("majority_size", [0, 3700], ids=["within", "between"])
def test_only_the_smaller_set_is_in_memory(monkeypatch, majority_size):
    monkeypatch.setattr(thread_pool, "get_thread_count", lambda: 1)  # bounds the pending blocks
    points, labels = make_blobs(4000, 2, 8)
    labels[:majority_size] = 0
    xm.evaluate_internal(X, Y, ["CI", "GAI"])  # compiles the kernels
    tracemalloc.start()
    xm.evaluate_internal(points, labels, ["CI", "GAI"], progress=False)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20e6  # the smaller set takes 8 MB, and all distances 64 MB
