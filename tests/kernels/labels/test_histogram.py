"""The tuned counting kernels against their portable bodies."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.backends import to_numpy
from support.helpers import call_tuned, make_labels

import xmetrics as xm
from xmetrics._backends import HOST, get_array_backend
from xmetrics._kernels.labels import histogram
from xmetrics._kernels.labels.triton import histogram as triton_histogram
from xmetrics._structures.label_batch import LabelBatch, TableBounds


def make_batch(n, k, options, row_count=2):
    rng = np.random.default_rng(0)
    true, pred = make_labels((1, row_count, n), k)
    if "runs" in options:
        true, pred = np.sort(true), np.sort(pred)
    weights = rng.choice([0, 1, 2.5, 7], true.shape)
    if "invalid" in options:
        true[0, 0, 5], pred[0, -1, -1], true[0, -1, 9] = -4, k + 2, 2**40
        weights[0, 0, 1:4] = -1, np.nan, np.inf
    batch = LabelBatch(
        true, pred.astype(np.int16), rows_per_item=1 if "items" in options else row_count
    )
    if "mask" in options:
        batch.mask, batch.ignore = rng.random(true.shape) < 0.7, (1, 3)
    if "weights" in options:
        batch.weights = weights
    if "groups" in options:
        batch.groups = rng.integers(-1 if "invalid" in options else 0, row_count, true.shape)
    return batch


def assert_same_table(actual, expected):
    assert np.array_equal(to_numpy(actual.counts), expected.counts)
    error_counts = [
        0 if table.error_counts is None else to_numpy(table.error_counts)
        for table in (actual, expected)
    ]
    assert np.all(error_counts[0] == error_counts[1])


@pytest.mark.parametrize(("library", "n"), [("numpy", 150_000), ("triton", 4500)])
@pytest.mark.parametrize("k", [5, 70])
@pytest.mark.parametrize(
    "options",
    [
        "",
        "runs",
        "items mask",
        "invalid",
        "invalid items mask weights",
        "invalid groups",
        "groups weights",
    ],
)
def test_tuned_counts_and_ranges_match_portable(select_backend, library, n, k, options):
    batch = make_batch(n, k, options)
    bounds = TableBounds(2 if "items" in options or "groups" in options else 1, -1, k + 2, 0, k)
    on_device = batch.map(select_backend(library))
    backend = get_array_backend(on_device.true)
    expected = histogram.count_cooccurrences.__wrapped__(batch, bounds, HOST)
    assert_same_table(
        call_tuned(histogram.count_cooccurrences, on_device, bounds, backend), expected
    )
    expected_ranges = histogram.compute_label_ranges.__wrapped__(batch, HOST)
    assert (
        call_tuned(histogram.compute_label_ranges, on_device, backend)[: len(expected_ranges)]
        == expected_ranges
    )


@pytest.mark.parametrize("rows_per_item", [1, 2, 40])
def test_counts_match_when_threads_split_the_items(rows_per_item):
    batch = make_batch(8000, 9, "invalid", row_count=40).map(lambda x: x.reshape(5, 8, -1))
    arguments = (
        replace(batch, rows_per_item=rows_per_item),
        TableBounds(40 // rows_per_item, 0, 9, 0, 9),
        HOST,
    )
    expected = histogram.count_cooccurrences.__wrapped__(*arguments)
    assert_same_table(call_tuned(histogram.count_cooccurrences, *arguments), expected)


@pytest.mark.parametrize("option", [None, "ignore_label", "mask"])
def test_numba_counts_constant_blocks(select_backend, option):
    select_backend("numpy")
    true, pred = np.repeat(make_labels(40, 4), 150, axis=1)
    options = {option: {"ignore_label": 1, "mask": pred != 2}[option]} if option else {}
    is_kept = options.get("mask", True) & (true != options.get("ignore_label"))
    table = xm.Contingency(4, 4).update(true, pred, **options)
    expected = np.bincount(4 * true[is_kept] + pred[is_kept], minlength=16)
    assert table.counts.ravel().tolist() == expected.tolist()


def test_numba_adds_a_small_batch_in_place():
    batch, bounds = make_batch(500, 9, "mask"), TableBounds(1, 0, 9, 0, 9)
    actual, expected = (
        histogram.count_cooccurrences.__wrapped__(batch, bounds, HOST) for _ in range(2)
    )
    call_tuned(histogram.accumulate_cooccurrences, batch, actual, HOST)
    histogram.accumulate_cooccurrences.__wrapped__(batch, expected, HOST)
    assert_same_table(actual, expected)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "uint16", "uint32", "uint64"])
def test_triton_reads_any_integer_type_and_strides(select_backend, dtype):
    device = select_backend("triton")
    select_backend("numpy-portable")
    true, pred = make_labels((3, 2 * 1100), 2 if dtype == "bool" else 9)
    true = ~true.astype(dtype)
    actual = xm.adjusted_rand_score(device(true)[0, ::2], device(pred)[:, ::2], axis=-1)
    device.assert_close(actual, xm.adjusted_rand_score(true[0, ::2], pred[:, ::2], axis=-1))


@pytest.fixture
def check_counts(select_backend):
    """A function that counts `batch`, or its copy `on_device`, in Triton and checks the table."""
    device = select_backend("triton")
    select_backend("numpy-portable")

    def check_counts(batch, bounds, on_device=None):
        on_device = on_device or batch.map(device)
        actual = call_tuned(
            histogram.count_cooccurrences, on_device, bounds, get_array_backend(on_device.true)
        )
        assert_same_table(actual, histogram.count_cooccurrences.__wrapped__(batch, bounds, HOST))

    check_counts.device = device
    return check_counts


@pytest.mark.parametrize(
    ("k", "n", "fast_histogram", "options", "strategy"),
    [
        (5, 1100, True, "invalid items mask", "HISTOGRAM"),
        (50, 5000, True, "invalid", "HISTOGRAM"),
        (20, 1100, False, "invalid items mask", "ONE_HOT"),
        (200, 1100, True, "runs invalid mask", "RUNS"),
        (9, 2100, True, "invalid groups mask", "RUNS"),
        (9, 2100, True, "invalid weights", "FLOATS"),
    ],
)
def test_each_triton_strategy_counts_across_blocks_and_copies(
    check_counts, monkeypatch, k, n, fast_histogram, options, strategy
):
    monkeypatch.setattr(triton_histogram, "HAS_FAST_HISTOGRAM", fast_histogram)
    monkeypatch.setattr(triton_histogram, "has_tensor_cores", lambda _: True)
    monkeypatch.setattr(triton_histogram, "TARGET_PROGRAM_COUNT", 4)
    monkeypatch.setattr(triton_histogram, "MIN_BLOCKS", 1)
    monkeypatch.setattr(triton_histogram, "COPIES_THRESHOLD", 1000)
    batch = make_batch(n, k, options)
    bounds = TableBounds(2 if "items" in options or "groups" in options else 1, -1, k + 2, 0, k)
    selected, _ = triton_histogram.select_strategy(
        batch, bounds, is_weighted="weights" in options, backend=HOST
    )
    assert selected == getattr(triton_histogram, strategy).value
    check_counts(batch, bounds)


@pytest.mark.parametrize("low", [-(2**63), 2**31 + 5, 2**63 - 3])
def test_triton_counts_at_the_ends_of_int64(check_counts, low):
    ids = np.array([[[low, low + 2, low + 2, 0, -(2**63), 2**63 - 1]]])
    check_counts(LabelBatch(ids, ids[..., ::-1] // 2**62), TableBounds(1, low, 3, -2, 4))


def make_encoded_tensor(values, dtype, is_packed, device):
    """Return a tensor whose last axis is the fastest or the slowest, and its values in NumPy."""
    order = (0, 1, 2, 3) if is_packed else (3, 1, 2, 0)
    on_device = device(values.transpose(order)).to(getattr(torch, dtype)).permute(order)
    return on_device, to_numpy(on_device)


ENCODINGS = pytest.mark.parametrize(
    ("dtype", "k", "n", "is_packed"),
    [
        ("float32", 11, 1030, False),
        ("float32", 2100, 7, True),
        ("float16", 5, 300, True),
        ("bfloat16", 6, 40, False),
        ("float64", 1, 20, True),
        ("int64", 70, 20, True),
        ("uint8", 7, 40, False),
        ("bool", 3, 40, True),
    ],
)


@ENCODINGS
@pytest.mark.parametrize("noise", [0, -1])
def test_triton_decodes_the_first_maximum_logit(check_counts, dtype, k, n, is_packed, noise):
    rng = np.random.default_rng(0)
    logits = np.round(rng.normal(size=(1, 2, n, k)) * 3)  # with ties
    if "float" in dtype:
        logits[0, 0, 0], logits[0, 0, 1, k // 2 :] = -np.inf, np.inf
        logits[0, 0, 2, 0], logits[0, 0, 2, -1] = np.inf, np.nan
        logits[0, 1, 3, -1], logits[0, 1, 3, 0] = np.inf, np.nan
        logits[0, 1, 4, -1] = 99
    else:
        logits = logits.astype(np.int64) - (2**62 if dtype == "int64" else 0)
    logits[0, :, 5:7] = 0
    logits[0, 0, 6, -1], logits[0, 1, 6, -1] = -1, np.nan if "float" in dtype else 1
    on_device, logits = make_encoded_tensor(logits, dtype, is_packed, check_counts.device)
    true = np.arange(2 * n).reshape(1, 2, n) % 7
    bounds = TableBounds(2, 0, 7, -1, k + 1)
    check_counts(
        LabelBatch(true, logits, noise=noise),
        bounds,
        LabelBatch(check_counts.device(true), on_device, noise=noise),
    )


@ENCODINGS
@pytest.mark.parametrize(("background", "ignore"), [(-1, None), (0, (0, 2))])
def test_triton_decodes_masks(check_counts, dtype, k, n, is_packed, background, ignore):
    rng = np.random.default_rng(0)
    masks = (rng.random((1, 2, n, k)) < 1 / k).astype(float)
    masks[0, 0, 0, -1], masks[0, 1, 1, 0] = 2, 0.5 if "float" in dtype else 3
    masks[0, 1, 2, k // 2] = np.nan if "float" in dtype else 1
    masks[0, 1, 3] = np.isin(np.arange(k), [0, 1024])  # one lane of a tile meets both
    on_device, masks = make_encoded_tensor(masks, dtype, is_packed, check_counts.device)
    logits = rng.random((1, 2, n, 3))
    batch = LabelBatch(masks, logits, ignore=ignore, background=background)
    check_counts(
        batch,
        TableBounds(2, -1, k + 1, 0, 3),
        replace(batch, true=on_device, pred=check_counts.device(logits)),
    )


@pytest.fixture
def deterministic_mode():
    torch.use_deterministic_algorithms(mode=True)
    yield
    torch.use_deterministic_algorithms(mode=False)


@pytest.mark.usefixtures("deterministic_mode")
@pytest.mark.parametrize("options", ["invalid items mask weights", "invalid groups weights"])
def test_deterministic_counting_records_errors(check_counts, options):
    check_counts(make_batch(300, 5, options), TableBounds(2, -1, 7, 0, 5))


@pytest.mark.usefixtures("deterministic_mode")
def test_deterministic_sums_are_accurate_in_any_order(select_backend):
    device, rng = select_backend("triton"), np.random.default_rng(0)
    ids = np.arange(1500) % 5
    weights = rng.lognormal(0, 3, 1500) * np.array([1, 1e290, 1e-290, 0, 1e-315])[ids]
    weights[3] = 5e-324
    bounds, sums = TableBounds(1, 0, 5, 0, 5), []
    for order in (np.arange(1500), rng.permutation(1500)):
        device_ids, device_weights = (device(x[None, None, order]) for x in (ids, weights))
        batch = LabelBatch(device_ids, device_ids, weights=device_weights)
        backend = get_array_backend(batch.true)
        table = call_tuned(histogram.count_cooccurrences, batch, bounds, backend)
        call_tuned(histogram.accumulate_cooccurrences, batch, table, backend)
        sums.append(np.diag(to_numpy(table.counts)[0]))
    assert np.array_equal(*sums)
    expected = [2 * math.fsum(weights[ids == i]) for i in range(5)]
    np.testing.assert_allclose(sums[0], expected, rtol=1e-14)


def test_triton_adds_an_unweighted_batch_to_a_weighted_table(select_backend):
    batch, bounds = make_batch(500, 9, "invalid weights"), TableBounds(1, 0, 9, 0, 9)
    expected = histogram.count_cooccurrences.__wrapped__(batch, bounds, HOST)
    on_device = make_batch(1100, 9, "invalid").map(select_backend("triton"))
    actual = expected.map(select_backend("triton"), get_array_backend(on_device.true))
    call_tuned(histogram.accumulate_cooccurrences, on_device, actual, actual.backend)
    added = histogram.count_cooccurrences.__wrapped__(on_device.map(to_numpy), bounds, HOST)
    expected.counts, expected.error_counts = (
        expected.counts + added.counts,
        expected.error_counts + added.error_counts,
    )
    assert_same_table(actual, expected)
