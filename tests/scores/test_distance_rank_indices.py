"""The C-index, McClain-Rao, Gamma, G-plus and Tau equal their definitions."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import KMeans
from support.helpers import assert_same_scores, make_blobs

import xmetrics as xm
from xmetrics.torchmetrics import InternalScore

CODES = ["CI", "MRI", "GAI", "GPI", "TauI"]
RANK_CODES = ["CI", "GAI", "GPI", "TauI"]
FALLBACKS = dict(zip(CODES, [1, 1e10, -1, 1, -1], strict=True))
X, Y = make_blobs(200, 3, 4, np.float32, spread=3)
GRID = np.round(X / 3)


def compute_definitions(X, labels, metric="euclidean"):
    distances = pdist(np.float64(X), metric)
    is_within = pdist(np.c_[labels]) == 0
    within, between, ordered = distances[is_within], distances[~is_within], np.sort(distances)
    minimum, maximum = ordered[: len(within)].sum(), ordered[-len(within) :].sum()
    concordant = int(np.searchsorted(np.sort(within), between).sum())
    discordant = int(np.searchsorted(np.sort(between), within).sum())
    total = len(distances) * (len(distances) - 1) / 2
    return {
        "CI": (within.sum() - minimum) / (maximum - minimum),
        "MRI": within.mean() / between.mean(),
        "GAI": (concordant - discordant) / (concordant + discordant),
        "GPI": discordant / total,
        "TauI": (concordant - discordant) / (len(within) * len(between) * total) ** 0.5,
    }


def test_four_points_give_the_known_values(backend):
    actual = xm.evaluate_internal(backend([[0], [1], [9], [10]]), backend([0, 1, 0, 1]), CODES)
    expected = dict(zip(CODES, [16 / 17, 1.8, -0.5, 0.4, -4 / 120**0.5], strict=True))
    assert_same_scores(backend, actual, expected)


DATA_SETS = {
    "blobs": (X, Y),
    "integer grid": (np.int16(GRID), Y),
    "float32 grid far from the origin": (GRID + np.float32(2**23), Y),
    "duplicates": (X[np.arange(200) % 7], Y),
    "outlier": (np.r_[X[:-1], np.full((1, 3), 1e20, np.float32)], Y),
    "fewer pairs between than within": (GRID, np.where(np.arange(200) < 20, Y, 0)),
    "one pair within": (GRID, np.r_[1, np.arange(1, 200)]),
}


@pytest.mark.parametrize("name", DATA_SETS)
def test_indices_equal_their_definitions(backend, name):
    points, labels = DATA_SETS[name]
    actual = xm.evaluate_internal(backend(points), backend(labels), CODES)
    assert_same_scores(backend, actual, compute_definitions(points, labels))


@pytest.mark.parametrize("name", ["numpy", "numpy-portable"])
@pytest.mark.parametrize("cluster_count", [2, 40])
def test_ties_hold_across_tiles(select_backend, name, cluster_count):
    labels = np.random.default_rng(0).integers(cluster_count, size=1100)
    points = 1e9 + make_blobs(90, 7, 3)[0][np.arange(1100) % 90]
    actual = xm.evaluate_internal(points, labels, CODES)
    assert_same_scores(select_backend(name), actual, compute_definitions(points, labels))


@pytest.mark.parametrize("scale", [2.0**600, 2.0**-600])
def test_extreme_scales_keep_ties(scale):
    actual = xm.evaluate_internal(np.float64(GRID) * scale, Y, CODES)
    assert actual == pytest.approx(compute_definitions(GRID, Y), rel=1e-9)


def test_separated_clusters_score_exactly():
    actual = xm.evaluate_internal(X + 1000 * np.eye(4, 3)[Y], Y, ["CI", "GAI", "GPI"])
    assert actual == {"CI": 0, "GAI": 1, "GPI": 0}


@pytest.mark.parametrize("name", ["numpy", "torch-device"])
@pytest.mark.parametrize("metric", ["sqeuclidean", "cityblock", "cosine"])
def test_metrics_and_precomputed_distances_equal_the_definitions(select_backend, name, metric):
    backend, points = select_backend(name), np.float64(X if metric == "cosine" else GRID)
    condensed, expected = pdist(points, metric), compute_definitions(points, Y, metric)
    condensed[condensed == 0] = -0.0
    for data in (points, condensed, squareform(condensed)):
        options = {"metric": metric if data is points else "precomputed"}
        actual = xm.evaluate_internal(backend(data), backend(Y), CODES, **options)
        assert_same_scores(backend, actual, expected)


@pytest.mark.parametrize("points", [X, GRID], ids=["blobs", "grid"])
def test_weights_equal_repetition(backend, points):
    weights = 1 + np.arange(200) % 3 + 40 * (np.arange(200) == 5)
    actual = xm.evaluate_internal(backend(points), backend(Y), CODES, sample_weight=weights)
    expected = compute_definitions(np.repeat(points, weights, axis=0), np.repeat(Y, weights))
    assert_same_scores(backend, actual, expected)


@pytest.mark.parametrize("copy_count", [10**5, 10**9])
def test_counts_beyond_int64_do_not_overflow(backend, copy_count):
    # In units of copy_count**2: within, 2 pairs at 9; between, 2 at 1, one at 8 and one at 10.
    unit, zero_count = copy_count**2, 2 * copy_count * (copy_count - 1)
    concordant, discordant = zero_count * 4 * unit + 2 * unit**2, 6 * unit**2
    pair_count = zero_count + 6 * unit
    minimum, maximum = 2 * unit, 28 * unit + 8 * (zero_count - unit)
    actual = xm.evaluate_internal(
        backend([[0], [1], [9], [10]]),
        backend([0, 1, 0, 1]),
        ["CI", "GAI", "GPI"],
        sample_weight=[copy_count] * 4,
    )
    expected = {
        "CI": Fraction(18 * unit - minimum, maximum - minimum),
        "GAI": Fraction(concordant - discordant, concordant + discordant),
        "GPI": Fraction(2 * discordant, pair_count * (pair_count - 1)),
    }
    assert_same_scores(backend, actual, {code: float(x) for code, x in expected.items()})


@pytest.mark.parametrize(
    ("points", "labels", "undefined_codes"),
    [
        (X[:9], np.zeros(9, int), CODES),
        (X[:9], np.arange(9), CODES),
        (X[:1], Y[:1], CODES),
        (np.ones_like(X), Y, ["CI", "MRI", "GAI"]),
        (np.eye(200), Y, ["CI", "GAI"]),
    ],
    ids=["one cluster", "singletons", "one point", "equal points", "equal distances"],
)
def test_undefined_indices_give_their_worst_value_or_raise(points, labels, undefined_codes):
    actual = xm.evaluate_internal(points, labels, CODES, finite_value=np.nan)
    assert [code for code in CODES if np.isnan(actual[code])] == undefined_codes
    for code in undefined_codes:
        assert xm.evaluate_internal(points, labels, code) == {code: FALLBACKS[code]}
        with pytest.raises(ValueError, match="is undefined when"):
            xm.evaluate_internal(points, labels, code, force_finite=False)


@pytest.mark.parametrize("make_seed", [int, np.random.RandomState])
def test_all_indices_score_the_sample_that_a_silhouette_draws(backend, make_seed):
    rows = np.random.RandomState(3).permutation(200)[:50]
    actual = xm.evaluate_internal(
        backend(X), backend(Y), CODES, sample_size=50, random_state=make_seed(3)
    )
    assert_same_scores(backend, actual, compute_definitions(X[rows], Y[rows]))


def test_every_interface_gives_the_same_values():
    expected = compute_definitions(X, Y)
    report = xm.compare({"real": Y, "one": 0 * Y, "random": np.sort(Y)}, CODES, X=X)
    metric, model = InternalScore(CODES), KMeans(3, n_init=1, random_state=0).fit(X)
    for rows in (slice(70), slice(70, None)):
        metric.update(torch.tensor(X[rows]), torch.tensor(Y[rows]))
    assert {code: float(x) for code, x in metric.compute().items()} == pytest.approx(expected)
    assert {code: report[code][0] for code in CODES} == pytest.approx(expected)
    assert {report.best(code) for code in CODES} == {"real"}
    fitted = compute_definitions(X, model.predict(X))
    for code, sign in zip(CODES, [-1, -1, 1, -1, 1], strict=True):
        assert xm.scorer(code)(model, X) == pytest.approx(sign * fitted[code])


def test_a_sample_of_one_index_does_not_affect_another():
    actual = xm.ClusteringMetric(X=X, y_pred=Y).get_metrics_by_dict(
        {"GAI": {"sample_size": 50, "random_state": 0}, "CI": None, "GPI": {"metric": "l1"}}
    )
    assert actual == {
        "GAI": xm.gamma_index(X, Y, sample_size=50, random_state=0),
        "CI": xm.c_index(X, Y),
        "GPI": xm.gplus_index(X, Y, metric="manhattan"),
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": np.full(200, 0.5)}, "sample_weight has fractions"),
        ({"sample_weight": 2, "sample_size": 9}, "sample_size draws rows"),
        ({"sample_size": 0}, "sample_size must be a positive integer"),
        ({"sample_size": 1}, "Pass a larger sample_size"),
    ],
)
@pytest.mark.parametrize("code", ["CI", "MRI", "GAI"])
def test_invalid_options_raise(code, options, message):
    with pytest.raises(ValueError, match=message):
        xm.evaluate_internal(X, Y, code, **options)


def test_an_unsupported_metric_raises_with_the_alternatives():
    with pytest.raises(ValueError, match=r"metric must be one of .*'precomputed', not 'chebyshev'"):
        xm.tau_index(X, Y, metric="chebyshev")


@pytest.mark.parametrize("stem", ["gamma", "gplus", "tau"])
def test_stems_still_name_the_label_scores(stem):
    assert xm.evaluate(Y, Y % 2, [stem])[stem] == getattr(xm, f"{stem}_score")(Y, Y % 2)
    with pytest.raises(ValueError, match=f"The internal index is '{stem}_index'"):
        xm.evaluate_internal(X, Y, stem)


@pytest.fixture
def get_peak_bytes():
    xm.evaluate_internal(X, Y, RANK_CODES)  # compiles the kernels
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "shape", "options", "message"),
    [
        ("gamma_index", (66_000, 1), {}, "1,088,967,000 distances within"),
        ("tau_index", (30_000, 1), {"sample_weight": 2}, "Sorting the smaller set"),
        ("c_index", (1_100_000, 1), {}, "selecting among them"),
    ],
)
def test_too_many_pairs_raise_before_allocating(get_peak_bytes, name, shape, options, message):
    points, labels = np.random.default_rng(0).random(shape), np.arange(shape[0]) % 2
    with pytest.raises(MemoryError, match=f"{message}.*limit is 8 GiB. Pass sample_size"):
        getattr(xm, name)(points, labels, **options)
    assert get_peak_bytes() < 200 * shape[0] + 1e7


def test_a_sparse_matrix_is_not_made_dense_beyond_the_limit():
    with pytest.raises(MemoryError, match="X is sparse"):
        xm.c_index(scipy.sparse.eye_array(40_000), np.arange(40_000) % 2)
