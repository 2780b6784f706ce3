"""Label containers, dtypes and memory layouts, and inputs that other libraries get wrong."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.stats
import torch
import xarray as xr
from numpy import arange
from support.backends import to_numpy
from support.helpers import ARI, PRED, TRUE, TWO_CLUSTER_LABELS, compute_crosstab, make_labels

import xmetrics as xm
from xmetrics.torchmetrics import PooledScore

INTERFACES = {
    "function": xm.adjusted_rand_score,
    "evaluate": lambda a, b, **options: xm.evaluate(a, b, ["ari"], **options)["ari"],
    "table": lambda a, b, **options: xm.Contingency().update(a, b, **options).score("ari"),
    "class": lambda a, b, **options: xm.ClusteringMetric(a, b).ARS(**options),
    "adapter": lambda a, b, **options: PooledScore(
        "ari", ignore_label=options.pop("ignore_label", None)
    )(b, a, **options).item(),
}
parametrize_interfaces = pytest.mark.parametrize("compute_ari", INTERFACES.values(), ids=INTERFACES)
LETTERS = list("aabbcc")


@pytest.mark.parametrize(
    ("true", "pred", "name", "expected"),
    [
        (arange(200_000) % 2, arange(200_000) % 4, "ari", 199996 / 399995),
        (
            np.int32(arange(150_000) // 50_000),
            np.int32(arange(150_000) // 75_000),
            "HS",
            0.42061983571430496,
        ),
        (arange(200_000) % 4000, arange(200_000) // 50, "ami", -0.002126540877096922),
        (arange(120_000) // 2, arange(120_000) // 3, "ari", 479984 / 1079979),
        (arange(6) // 3, arange(6) % 3, "v_measure", 0),
        (arange(5), arange(5) + 9, "fmi", 0),
        (arange(2), arange(2) + 9, "ami", 1),
        (np.int8([-128, -128, 0, 0, 127, 127]), np.uint8([0, 0, 128, 255, 255, 255]), "ari", ARI),
        (TRUE > 0, PRED > 0, "ari", 1),
        (TRUE - 1, PRED - 1, "ari", ARI),
        (np.array([0.0, -0.0, 1, 1, 2, 2]), PRED, "ari", ARI),
        (TRUE[:, None], PRED, "ari", ARI),
    ],
)
def test_edge_cases_give_their_known_values(backend, true, pred, name, expected):
    backend.assert_close(xm.evaluate(backend(true), backend(pred), name)[name], expected)


@pytest.mark.parametrize("average_method", ["min", "geometric", "arithmetic", "max"])
@pytest.mark.parametrize(
    ("true", "pred", "name", "expected"),
    [
        (np.zeros(1000, int), (arange(1000) == 0) * 1, "nmi", 0),
        (arange(60), arange(60) // 2, "ami", 0),
        (np.full(165, 7), np.full(165, 2), "nmi", 1),
        (np.full(165, 7), np.full(165, 2), "ami", 1),
    ],
)
def test_degenerate_averages_are_exact(backend, average_method, true, pred, name, expected):
    scores = xm.evaluate(backend(true), backend(pred), name, average_method=average_method)
    assert to_numpy(scores[name]) == expected


@parametrize_interfaces
@pytest.mark.parametrize(
    "true",
    [
        pd.Series(TRUE, index=arange(6)[::-1]),
        pd.Series(pd.Categorical(LETTERS, list("zcba"))),
        pd.Series(pd.Categorical(TRUE * 7, [14, 0.5, 7, 0])),
        pd.Series(LETTERS),
        pd.Index(LETTERS),
        pd.DataFrame({"label": LETTERS}),
        pd.Series(TRUE + 2**60, dtype="Int64"),
        pd.Series(TRUE + 2**60, dtype="int64[pyarrow]"),
        pd.Series(np.uint64(TRUE) + np.uint64(2**63), dtype="UInt64"),
        pd.Series(pd.to_datetime(TRUE, unit="D")),
        pd.Series(TRUE, dtype="Sparse[int]"),
        pl.Series(TRUE).cast(pl.UInt128),
        TRUE.astype("M8[ns]"),
        pl.Series(LETTERS),
        pl.Series(LETTERS, dtype=pl.Categorical),
        pl.Series(LETTERS, dtype=pl.Enum(list("zcba"))),
        pl.Series(TRUE + 2**60),
        pa.array(LETTERS),
        np.array(LETTERS),
        np.array(LETTERS, object),
        np.array(LETTERS, "S"),
        np.array(LETTERS, np.dtypes.StringDType()),
        np.uint64(TRUE) + np.uint64(2**63 - 1),
        np.float16(TRUE),
        TRUE * 1e300,
        TRUE.astype(">i4"),
        np.repeat(TRUE[::-1], 2)[::-2],
        np.ma.masked_equal(TRUE, 9),
        [-1, -1, 2**63, 2**63, 2**63 + 1, 2**63 + 1],
        [2**70, 2**70, 1.0, True, 2**70 + 1, 2**70 + 1],
        [0.0, 0, 2**60, 2**60, 2**60 + 1, 2**60 + 1],
        [-(2**63), -(2**63), 0, 0, 2**63 - 1, 2**63 - 1],
        ["a", "a", "a\0", "a\0", "", ""],
        tuple(TRUE),
    ],
    ids=lambda true: f"{type(true).__name__}-{getattr(true, 'dtype', '')}",
)
def test_every_container_gives_the_same_score(compute_ari, true):
    assert compute_ari(true, PRED) == pytest.approx(ARI)
    assert compute_ari(PRED.tolist(), true) == pytest.approx(ARI)


LABELS_WITH_MISSING_VALUES = [
    np.array([0, 0, 1, 1, np.nan, np.nan]),
    pd.Series([2**60, 2**60, 2**60 + 1, 2**60 + 1, None, None], dtype="Int64"),
    pd.Series(["a", "a", "b", "b", None, None], dtype="string"),
    pd.Series(["a", "a", "b", "b", None, None], dtype="category"),
    pl.Series([0, 0, 1, 1, None, None]),
    pl.Series(["a", "a", "b", "b", None, None]),
    ["a", "a", "b", "b", np.nan, np.nan],
    ["a", "a", "b", "b", None, None],
    [0, 0, 1, 1, pd.NA, pd.NA],
    np.ma.masked_equal(TRUE, 2),
]


@parametrize_interfaces
@pytest.mark.parametrize("true", LABELS_WITH_MISSING_VALUES)
def test_missing_labels_raise_unless_dropped(compute_ari, true):
    with pytest.raises(ValueError, match="labels_true has missing values"):
        compute_ari(true, PRED)
    with pytest.raises(ValueError, match="labels_pred has missing values"):
        compute_ari(PRED, true)
    assert compute_ari(true, PRED, mask=TRUE < 2) == pytest.approx(4 / 7)
    assert compute_ari(true, PRED, ignore_label=np.nan) == pytest.approx(4 / 7)
    assert compute_ari(TRUE, true, ignore_label=2) == 1


@parametrize_interfaces
@pytest.mark.parametrize(
    ("true", "pred", "error", "message"),
    [
        (
            [0.1, 0.25, 0.7, 0.9],
            TWO_CLUSTER_LABELS,
            ValueError,
            "labels_true holds 0.1.*look like scores",
        ),
        (np.array([0, 0, 1, 1, np.inf, np.inf]), PRED, ValueError, "labels_true holds inf"),
        ([1, 1, "1", "1", 2, 2], PRED, TypeError, "labels_true mixes int and str"),
        (["1", "1", 1, 1, 2, 2], PRED, TypeError, "labels_true mixes int and str"),
        (TRUE.reshape(2, 3), PRED.reshape(3, 2), ValueError, r"\(2, 3\) but labels_pred \(3, 2\)"),
        (TRUE, PRED[:1], ValueError, r"\(6,\) but labels_pred \(1,\)"),
        (TRUE, np.zeros((6, 3)), ValueError, "pass cluster_axis=-1"),
        (TRUE * 1j, PRED, TypeError, "labels_true holds complex"),
        ([[0], [1, 2]], [0, 1], ValueError, "labels_true is not one regular array"),
        (3, 3, ValueError, "labels_true is a single value"),
        ("aab", [0, 0, 1], TypeError, "labels_true must be an array or a list"),
        (
            torch.tensor(TRUE),
            torch.tensor(PRED, device="meta"),
            ValueError,
            "on cpu but .* on meta",
        ),
    ],
)
def test_invalid_labels_raise(compute_ari, true, pred, error, message):
    with pytest.raises(error, match=message):
        compute_ari(true, pred)


# A Thue-Morse string and its complement collide under every polynomial hash modulo 2**64.
THUE_MORSE_STRINGS = [
    "".join(alphabet[i.bit_count() % 2] for i in range(2048)) for alphabet in ("ab", "ba")
]


@pytest.mark.parametrize("dtype", ["U", "S"])
@pytest.mark.parametrize(
    "names", [["", "x", "xy"], [*THUE_MORSE_STRINGS, "c"]], ids=["prefixes", "hash collision"]
)
def test_similar_strings_stay_distinct(dtype, names):
    true, pred = make_labels(2000, 3)
    actual = xm.contingency_matrix(np.array(names, dtype)[true], pred)
    assert actual.tolist() == compute_crosstab(true, pred).tolist()


@pytest.mark.also_on("triton", "jax-device")
def test_nan_and_fractional_labels_raise_on_every_backend(backend):
    with pytest.raises(ValueError, match="labels_pred has missing"):
        xm.rand_score(backend(TWO_CLUSTER_LABELS), backend([0, 0, np.nan, np.nan]))
    with pytest.raises(ValueError, match="look like scores"):
        xm.rand_score(backend([0, 0.5, 1, 1]), backend(TWO_CLUSTER_LABELS))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"names": ["v_mesure"]}, ValueError, "closest are 'v_measure'"),
        ({"names": ["silhouette"]}, ValueError, "evaluate_internal"),
        ({"names": ["ari"], "beta": 2}, TypeError, "'beta' is not an option of ari"),
        ({"average_method": "mean"}, ValueError, "'min', 'geometric', 'arithmetic', 'max'"),
        ({"beta": -1}, ValueError, "beta must be"),
        ({"finite_value": "0"}, TypeError, "finite_value must be a number"),
        ({"n_classes": 0}, ValueError, "n_classes must be a positive integer"),
        ({"axis": 1}, ValueError, "axis=1"),
        ({"axis": 0, "groups": TRUE}, ValueError, "groups and axis"),
        ({"n_groups": 2}, ValueError, "groups is missing"),
        ({"groups": TRUE / 2}, TypeError, "groups must be integers"),
        ({"groups": TRUE - 1}, ValueError, "groups is outside"),
        ({"mask": TRUE}, TypeError, "mask must be boolean"),
        ({"mask": [True, False]}, ValueError, r"mask has shape \(2,\)"),
        ({"mask": TRUE < 0}, ValueError, "no samples to score"),
        ({"ignore_label": "0"}, TypeError, "ignore_label is '0'"),
        ({"sample_weight": TRUE - 1}, ValueError, "sample_weight is negative"),
        ({"sample_weight": TRUE + 0.5}, ValueError, "must be integers"),
        ({"n_classes": 10**6, "n_clusters": 10**6}, MemoryError, "7,450.6 GiB.*Leave out"),
    ],
)
def test_invalid_options_raise(options, error, message):
    with pytest.raises(error, match=message):
        xm.evaluate(TRUE, PRED, **options)


INTEGER_DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize("sample_count", [200, 33_000, 300_000])
@pytest.mark.parametrize("dtype", [*INTEGER_DTYPES, "bool", "float32"])
def test_labels_at_the_maximum_of_their_dtype_are_counted(backend, dtype, sample_count):
    true, pred = make_labels(sample_count, 2 if dtype == "bool" else 20)
    offset = np.iinfo(dtype).max - 19 if dtype in INTEGER_DTYPES else 0
    shifted = true.astype(dtype) + np.dtype(dtype).type(offset)
    if not backend.supports_64_bit and dtype.endswith("64"):
        shifted = true.astype(dtype)
    table = xm.Contingency().update(backend(shifted), backend(pred))
    assert to_numpy(table.counts).tolist() == compute_crosstab(true, pred).tolist()
    if backend.supports_64_bit:
        assert to_numpy(table.classes).tolist() == np.unique(shifted).tolist()
    is_kept = shifted != shifted.max()
    expected = compute_crosstab(true[is_kept], pred[is_kept]).tolist()
    labels, options = (backend(shifted), backend(pred)), {"ignore_label": shifted.max()}
    assert to_numpy(xm.contingency_matrix(*labels, **options)).tolist() == expected
    assert to_numpy(xm.Contingency().update(*labels, **options).counts).tolist() == expected


@pytest.mark.parametrize("row_count", [2, 70, 900])
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize(
    "change_layout",
    [np.asfortranarray, lambda x: np.repeat(x, 2, 1)[:, ::2], lambda x: np.pad(x, 1)[1:-1, 1:-1]],
    ids=["fortran", "strided", "padded"],
)
@pytest.mark.parametrize("is_pred_contiguous", [False, True])
def test_any_memory_layout_is_counted_and_not_modified(
    row_count, convert, change_layout, is_pred_contiguous
):
    true, pred = make_labels((row_count, 500), 9)
    mask = np.arange(500) % 3 > 0
    inputs = change_layout(true), pred.copy() if is_pred_contiguous else change_layout(pred)
    actual = xm.contingency_matrix(*map(convert, inputs), mask=convert(mask))
    assert actual.tolist() == compute_crosstab(true[:, mask], pred[:, mask]).tolist()
    assert np.array_equal(inputs, [true, pred])


@pytest.mark.parametrize("outlier", [-3, 25, 5000, 2**62, -(2**63)])
@pytest.mark.parametrize("backend_name", ["numpy", "numpy-portable"])
def test_a_rare_label_outside_the_estimated_range_is_counted(select_backend, backend_name, outlier):
    select_backend(backend_name)
    true, pred = make_labels(300_001, 20)
    true[77], pred[-2] = outlier, outlier
    assert xm.contingency_matrix(true, pred).tolist() == compute_crosstab(true, pred).tolist()


@pytest.mark.parametrize(
    "compute_score",
    [
        lambda backend: xm.rand_score(backend(TRUE), PRED.tolist()),
        lambda backend: xm.clustering_accuracy(backend(TRUE), LETTERS),
        lambda backend: xm.Contingency().update(backend(TRUE), backend(PRED)).score("ami"),
        lambda backend: xm.silhouette_score(backend(np.c_[arange(6.0)]), LETTERS),
    ],
    ids=["rand", "accuracy", "ami", "silhouette"],
)
@pytest.mark.also_on("triton", "jax-device")
def test_results_have_the_library_and_device_of_the_inputs(backend, compute_score):
    true, result = backend(TRUE), compute_score(backend)
    if isinstance(true, np.ndarray):
        assert type(result) is float
    else:
        assert (type(result), result.device, result.shape) == (type(true), true.device, ())
        assert to_numpy(result).dtype == (np.float64 if backend.returns_float64 else np.float32)


def test_weights_that_require_gradients_are_detached():
    weights = torch.ones(6, requires_grad=True)
    score = xm.adjusted_rand_score(torch.tensor(TRUE), PRED.tolist(), sample_weight=weights)
    assert (score.item(), score.requires_grad) == (pytest.approx(ARI), False)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_scores_are_invariant_to_extreme_weight_scales(scale):
    names = ["nmi", "BCF", "acc", "psi", "VMS"]
    actual = xm.evaluate(TRUE, PRED, names, sample_weight=np.full(6, scale))
    assert actual == pytest.approx(xm.evaluate(TRUE, PRED, names))


def test_a_subnormal_weight_is_negligible():
    scores = xm.evaluate(TRUE, PRED, ["nmi", "vi"], sample_weight=[1, 1, 1, 1e-310, 1, 1])
    assert scores == pytest.approx({"nmi": 1, "vi": 0})


@parametrize_interfaces
@pytest.mark.parametrize(
    ("true", "ignored"),
    [
        (TRUE, [2, 7]),
        (TRUE * 1.0, (2, np.nan)),
        (LETTERS, {"c", "z"}),
        (np.uint64(TRUE) + np.uint64(2**63), np.uint64([2**63 + 2])),
        (pd.Series([0, 0, 1, 1, None, None], dtype="Int64"), pd.NA),
        (pd.Series(["a", "a", "b", "b", None, None], dtype="string"), pd.NA),
        (pd.Series(pd.to_datetime(TRUE, unit="D")), pd.Timestamp("1970-01-03")),
        (pd.Series(pd.to_timedelta(TRUE, unit="D")), pd.Timedelta(days=2)),
        (pd.Series(pd.to_datetime(TRUE, unit="D", utc=True)), pd.Timestamp("1970-01-03", tz="UTC")),
        (pd.Series(pd.to_datetime(TRUE, unit="D"), dtype="category"), np.datetime64("1970-01-03")),
        (["a", "a", "b", "b", -1, -1], -1),
    ],
)
def test_ignore_label_accepts_any_type_and_several_values(compute_ari, true, ignored):
    assert compute_ari(true, PRED, ignore_label=ignored) == pytest.approx(4 / 7)


@parametrize_interfaces
@pytest.mark.parametrize("container", [list, np.array, pd.Categorical])
def test_a_sentinel_of_another_type_raises(compute_ari, container):
    with pytest.raises(TypeError, match=r"ignore_label is -1.*such as '-1'"):
        compute_ari(container(["0", "0", "1", "1", "-1", "-1"]), PRED, ignore_label=-1)


TRUE_SERIES, PRED_SERIES = (pd.Series(x, index=list("uvwxyz")) for x in (TRUE, PRED))
TRUE_IMAGE, PRED_IMAGE = (xr.DataArray(x.reshape(2, 3), dims=["y", "x"]) for x in (TRUE, PRED))


@parametrize_interfaces
def test_equal_or_unrelated_indexes_pair_by_position(compute_ari):
    expected = pytest.approx(ARI)
    assert (
        compute_ari(TRUE_SERIES, PRED_SERIES)
        == compute_ari(TRUE_SERIES, pd.Series(PRED))
        == expected
    )
    true, pred = TRUE_SERIES.to_xarray(), PRED_SERIES.to_xarray().chunk(2)
    assert compute_ari(TRUE_IMAGE, PRED_IMAGE) == compute_ari(true, pred) == expected


@parametrize_interfaces
@pytest.mark.parametrize(
    ("true", "pred", "options"),
    [
        (TRUE_SERIES, PRED_SERIES[::-1], {}),
        (TRUE_SERIES.to_frame(), PRED_SERIES.sample(frac=1, random_state=0), {}),
        (TRUE_SERIES, PRED_SERIES, {"mask": TRUE_SERIES[::-1] > 0}),
        (TRUE_SERIES.to_xarray(), PRED_SERIES[::-1].to_xarray(), {}),
        (TRUE_IMAGE, PRED_IMAGE.T, {}),
    ],
    ids=["series", "frame", "mask", "coordinates", "dimensions"],
)
def test_labels_in_another_index_order_raise(compute_ari, true, pred, options):
    with pytest.raises(ValueError, match="in different orders"):
        compute_ari(true, pred, **options)


def test_features_in_another_index_order_raise():
    with pytest.raises(ValueError, match="in different orders"):
        xm.silhouette_score(TRUE_SERIES.to_frame(), PRED_SERIES[::-1])


@pytest.mark.also_on("triton", "jax-device")
def test_numpy_labels_move_to_the_backend_of_the_other_array(backend):
    backend.assert_close(xm.adjusted_rand_score(TRUE, backend(PRED), mask=TRUE >= 0), ARI)
    assert type(xm.rand_score(backend(TRUE), PRED)) is type(
        xm.rand_score(*map(backend, (TRUE, PRED)))
    )


def test_ignore_index_raises_and_suggests_ignore_label():
    with pytest.raises(TypeError, match="Pass ignore_label instead"):
        xm.adjusted_rand_score(TRUE, PRED, ignore_index=2)


def test_scores_work_as_the_statistic_of_a_scipy_permutation_test():
    result = scipy.stats.permutation_test(
        make_labels(40, 3), xm.adjusted_rand_score, permutation_type="pairings", n_resamples=99
    )
    assert result.statistic == xm.adjusted_rand_score(*make_labels(40, 3))
    assert abs(result.null_distribution.mean()) < 0.02 < result.statistic
