"""Moments of batches give the indices of the concatenated data."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import torch
from support.helpers import DATA, POINTS, TWO_CLUSTER_LABELS, assert_same_scores, make_blobs
from support.probes import TO_HOST, record_launches

import xmetrics as xm

MOMENT_INDICES = ["SSEI", "MSEI", "BHI", "RSI", "CHI", "BI", "LSRI", "BRI", "XBI", "HI"]
X, Y = make_blobs(120, 3, 7, np.float32)
ROW_INDEX = np.arange(120)
BATCHES = np.array_split(ROW_INDEX, 30)  # each lacks some clusters
declared_and_undeclared = pytest.mark.parametrize("n_clusters", [None, 9])


def update_in_batches(moments, X, y, convert=np.asarray, batches=BATCHES, **per_row):
    for rows in batches:
        options = {name: convert(values[rows]) for name, values in per_row.items()}
        moments.update(convert(X[rows]), convert(y[rows]), **options)
    return moments


@declared_and_undeclared
def test_batches_equal_one_call(backend, n_clusters):
    per_row = {"mask": (ROW_INDEX % 5 > 0) & (ROW_INDEX > 39), "sample_weight": ROW_INDEX % 4}
    labels = np.where(ROW_INDEX % 11 == 0, -1, Y)
    is_dropped = ~per_row["mask"] | (per_row["sample_weight"] == 0) | (labels < 0)
    points = np.where(is_dropped[:, None], np.float32("nan"), X)
    batches = [*np.array_split(ROW_INDEX, 3), ROW_INDEX[:0]]
    moments = update_in_batches(
        xm.Moments(n_clusters, noise_label=-1), points, labels, backend, batches, **per_row
    )
    expected = xm.evaluate_internal(X, labels, MOMENT_INDICES, noise_label=-1, **per_row)
    assert_same_scores(backend, moments.validate().scores(MOMENT_INDICES), expected)
    if backend.name in ("numpy", "torch-device", "jax"):
        assert_same_scores(
            backend, pickle.loads(pickle.dumps(moments)).scores(MOMENT_INDICES), expected
        )
    assert type(moments.score("CH")) is type(xm.calinski_harabasz_score(backend(X), backend(Y)))


@declared_and_undeclared
@pytest.mark.parametrize("name", ["numpy", "torch-device"])
def test_scores_stay_accurate_far_from_the_origin(select_backend, name, n_clusters):
    backend = select_backend(name)
    centered = np.round(np.float64(X) * 1024) / 1024  # adding 1e12 is exact
    actual = update_in_batches(xm.Moments(n_clusters), centered + 1e12, Y, backend).scores(
        MOMENT_INDICES
    )
    assert_same_scores(
        backend, actual, xm.evaluate_internal(centered, Y, MOMENT_INDICES), rtol=1e-12
    )
    assert (
        update_in_batches(xm.Moments(n_clusters), np.c_[0.1 * Y + 1 / 3], Y, backend).score("sse")
        == 0
    )
    column = np.r_[np.random.default_rng(0).normal(0.1, 1e-3, 400_000), 1234.567]
    moments = xm.Moments(n_clusters).update(backend(column[:, None]), np.zeros(400_001, int))
    backend.assert_close(moments.score("mse"), column.var(), rtol=1e-11)


@pytest.mark.parametrize("labels", [np.array(list("gfedcba"))[Y], Y * 2**60 - 5])
def test_labels_may_be_strings_or_large_integers(labels):
    expected = pytest.approx(xm.calinski_harabasz_score(X, Y))
    assert update_in_batches(xm.Moments(), X, labels).score("CH") == expected


@pytest.mark.parametrize("n_clusters", [None, 7])
def test_sparse_and_dask_batches_can_be_mixed(n_clusters):
    moments = xm.Moments(n_clusters).update(scipy.sparse.csr_array(X[:50]), Y[:50])
    moments.update(da.from_array(X[50:], 20), Y[50:].tolist())
    assert moments.score("CH") == pytest.approx(xm.calinski_harabasz_score(X, Y))
    assert repr(moments) == "Moments(7 clusters x 3 features, 120 samples, numpy on cpu)"


@declared_and_undeclared
def test_addition_leaves_the_operands_unchanged(n_clusters):
    addends = [
        xm.Moments(n_clusters).update(X[rows], Y[rows]) for rows in np.array_split(ROW_INDEX, 2)
    ]
    before, total = addends[0].scores(), sum([*addends, xm.Moments(n_clusters)])
    assert total.scores() == pytest.approx(xm.evaluate_internal(X, Y, total.scores()))
    for duplicate in (sum(addends[:1]), addends[0].all_reduce(), copy.copy(addends[0])):
        duplicate.update(X, Y)
    assert addends[0].scores() == before
    with pytest.raises(ValueError, match="n_clusters"):
        total + xm.Moments(8)
    with pytest.raises(ValueError, match=r"Use \.to"):
        total + xm.Moments(n_clusters).to(torch.device("cpu"))
    assert torch.is_tensor(total.to(torch.device("cpu")).score("CH"))
    with pytest.raises(ValueError, match="no samples"):
        total.reset().score("CH")


def test_concurrent_updates_all_count_and_do_not_alias_the_input():
    moments, points = xm.Moments(), np.float64(X)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: update_in_batches(moments, points, Y), range(4)))
    points[:] = 0
    assert moments.score("sse") == pytest.approx(4 * xm.sum_squared_error_index(X, Y))


INVALID_BATCHES = [
    ({"labels": [0, 0, 1, 2]}, r"outside \[0, n_clusters=2\) in 1 sample"),
    ({"labels": [0, 0, 1, -1]}, "outside"),
    ({"sample_weight": [1, np.nan, -1, 1]}, "NaN in 2 sample"),
    ({"X": np.c_[[0, np.inf, 4, 5]]}, "X has NaN or infinite"),
]


@pytest.mark.parametrize(
    ("invalid", "message"),
    [
        *INVALID_BATCHES,
        ({"X": np.eye(4)}, "4 features"),
        ({"labels": list("aabb")}, "Leave n_clusters out"),
    ],
)
def test_an_invalid_batch_changes_nothing(invalid, message):
    moments = xm.Moments(2).update(POINTS, TWO_CLUSTER_LABELS)
    with pytest.raises(ValueError, match=message):
        moments.update(**{"X": POINTS, "labels": TWO_CLUSTER_LABELS} | invalid)
    assert moments.score("CH") == 32


@pytest.mark.parametrize(("invalid", "message"), INVALID_BATCHES)
def test_invalid_input_on_a_device_gives_nan(select_backend, invalid, message):
    device = select_backend("torch-device")
    batch = {
        name: device(x)
        for name, x in ({"X": POINTS, "labels": TWO_CLUSTER_LABELS} | invalid).items()
    }
    moments = xm.Moments(2).update(**batch).update(device(POINTS), device(TWO_CLUSTER_LABELS))
    assert moments.score("CH").isnan()
    with pytest.raises(ValueError, match=message):
        xm.Moments().load_state_dict(moments.state_dict()).validate()
    assert moments.reset().update(POINTS, TWO_CLUSTER_LABELS).score("CH") == 32


@pytest.mark.parametrize("name", ["torch-device", "triton"])
def test_a_declared_update_copies_nothing_to_the_host(select_backend, name):
    device, moments = select_backend(name), xm.Moments(9, noise_label=3)
    points, labels, mask, weights = map(device, (X, Y, ROW_INDEX > 9, ROW_INDEX % 3))
    moments.update(points, labels)
    with record_launches() as launches:
        moments.update(points, labels, mask=mask).update(points, labels, sample_weight=weights)
    assert launches
    assert TO_HOST not in launches
    expected = xm.calinski_harabasz_score(
        X, Y, noise_label=3, sample_weight=1 + (ROW_INDEX > 9) + ROW_INDEX % 3
    )
    device.assert_close(moments.score("CH"), expected)


@declared_and_undeclared
def test_unsupported_scores_and_mixed_label_types_raise(n_clusters):
    moments = xm.Moments(n_clusters).update(POINTS, TWO_CLUSTER_LABELS, sample_weight=0.5)
    assert moments.score("sse") == 0.5
    with pytest.raises(ValueError, match="sample_weight has fractions"):
        moments.score("CH")
    with pytest.raises(ValueError, match=r"'DB' needs the points.*CHI"):
        moments.score("DB")
    with pytest.raises(ValueError, match="is undefined"):
        moments.reset().update(POINTS, TWO_CLUSTER_LABELS * 0).score("CH", force_finite=False)
    with pytest.raises(TypeError, match="would mix int and str"):
        xm.Moments().update(POINTS, TWO_CLUSTER_LABELS).update(POINTS, list("aabb"))


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_the_state_dict_loads_with_weights_only(convert):
    moments, file = xm.Moments(noise_label=3).update(convert(X), Y), io.BytesIO()
    torch.save(moments.state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    loaded = xm.Moments().load_state_dict(state).update(X, Y)
    assert loaded.score("sse") == pytest.approx(2 * float(moments.score("sse")))
    with pytest.raises(ValueError, match="not that of a Moments"):
        moments.load_state_dict(xm.Contingency().state_dict())


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "Upgrade"),
        ({"sizes": [1.0]}, "damaged"),
        ({"noise_label": 4}, "noise_label"),
    ],
)
def test_an_incompatible_state_dict_raises(convert, change, message):
    moments = xm.Moments(noise_label=3).update(convert(X), Y)
    with pytest.raises(ValueError, match=message):
        moments.load_state_dict(moments.state_dict() | change)


def test_format_1_still_loads():
    moments = pickle.loads((DATA / "moments_format_1.pkl").read_bytes())
    assert moments.score("CH") == 32
    assert moments.update([[9], [0.5]], ["noise", "a"]).score("sse") == 1
