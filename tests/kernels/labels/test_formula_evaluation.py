"""The Triton statistics and recorded formulas, against portable bodies and reference values."""

import json
import math

import numpy as np
import pytest
from support.backends import to_numpy
from support.helpers import DATA, LABEL_SCORES, assert_same_scores, call_tuned, make_labels
from support.probes import record_launches

import xmetrics as xm
from xmetrics._backends import HOST, get_array_backend
from xmetrics._core.options import LabelOptions
from xmetrics._core.registry import SCORES
from xmetrics._core.request import make_request
from xmetrics._core.requirements import ENTROPIES, INSTANCES
from xmetrics._kernels.labels import formula_evaluation, statistics
from xmetrics._structures.count_table import DenseTable
from xmetrics._structures.label_batch import (
    ERROR_KIND_COUNT,
    FRACTIONAL,
    INVALID_GROUP,
    INVALID_PRED,
    TableBounds,
)
from xmetrics._structures.label_statistics import STATISTIC_NAMES

ALL_STATISTICS = INSTANCES - 1
FUSED_SCORES = [name for name in LABEL_SCORES if SCORES[name].required_statistics <= ALL_STATISTICS]
REFERENCE = json.loads((DATA / "reference_values.json").read_text())
CASES = [case for case in REFERENCE["external"] if case["y_true"]] + REFERENCE["tables"]


@pytest.fixture
def device(select_backend):
    select_backend("numpy-portable")
    return select_backend("triton")


def make_tables(device, counts, **fields):
    """Return the same table on the device and on the host."""
    n_items, n_rows, n_columns = counts.shape
    table = DenseTable(HOST, TableBounds(n_items, 0, n_rows, 0, n_columns), counts, **fields)
    return table.map(device, get_array_backend(device(counts))), table


def evaluate_fused(table, names, **options):
    request = make_request(names, "label", options, LabelOptions)
    return call_tuned(formula_evaluation.evaluate_table_formulas, table, request, table.backend)


def evaluate_portable(table, names, **options):
    request = make_request(names, "label", options, LabelOptions)
    return formula_evaluation.evaluate_table_formulas.__wrapped__(table, request, HOST)


@pytest.mark.parametrize(
    ("shape", "scale", "requirements"),
    [
        ((1, 1, 1), 1, ALL_STATISTICS),
        ((3, 19, 7), 0.37, ALL_STATISTICS),
        ((3, 35, 20), 1, ALL_STATISTICS),
        ((1, 3, 1100), 0.37, ALL_STATISTICS),
        ((1, 270, 2), 1, ENTROPIES),
        *[((1, 4, 5), 1, 1 << bit) for bit in range(ALL_STATISTICS.bit_length())],
    ],
)
def test_triton_statistics_match_portable(device, shape, scale, requirements):
    rng = np.random.default_rng(0)
    counts = rng.poisson(1.5, shape) * scale
    counts[1:2] = 0
    counts[2:3] = np.outer(np.arange(shape[1]), np.arange(shape[2]))  # independent
    background = rng.poisson(1, shape) * scale if scale != 1 else None
    on_device, table = make_tables(device, counts, background=background)
    actual = to_numpy(
        call_tuned(statistics.compute_statistics, on_device, requirements, on_device.backend)
    )
    expected = statistics.compute_statistics.__wrapped__(table, requirements, HOST)
    for name, a, b in zip(STATISTIC_NAMES, actual, expected, strict=True):
        a, b = (a > 0, b > 0) if name == "dependence" else (a, b)
        np.testing.assert_allclose(a, b, rtol=1e-12, err_msg=name)


def test_a_slight_dependence_in_the_last_rows_is_detected(device):
    counts = np.full((1, 40, 2), 10**12)
    counts[0, -2:] += [[1, -1], [-1, 1]]
    on_device, _ = make_tables(device, counts)
    results = call_tuned(statistics.compute_statistics, on_device, ENTROPIES, on_device.backend)
    assert results[STATISTIC_NAMES.index("dependence")] > 0


def get_counts(case):
    if "table" in case:
        return np.array(case["table"])
    true, pred = (np.unique(case[name], return_inverse=True)[1] for name in ("y_true", "y_pred"))
    weights = np.array(case.get("sample_weight", 1))
    counts = np.zeros((true.max() + 1, pred.max() + 1), weights.dtype)
    np.add.at(counts, (true, pred), weights)
    return counts


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_fused_formulas_give_the_reference_values(device, case):
    on_device, _ = make_tables(device, get_counts(case)[None])
    queries = [(name, {}, value) for name, value in case["expected"].items()]
    queries = [row[:3] for row in queries + case["variants"] if row[0] in FUSED_SCORES]
    request = make_request([], "label", {}, LabelOptions)
    for i, (name, options, _) in enumerate(queries):
        request.queries[i] = make_request(name, "label", options, LabelOptions).queries[name]
        request.required_statistics |= SCORES[name].required_statistics
    results = call_tuned(
        formula_evaluation.evaluate_table_formulas, on_device, request, on_device.backend
    )
    for i, (name, options, value) in enumerate(queries):
        device.assert_close(results[i], [value], message=(name, options))


@pytest.mark.parametrize("bad_group", [0, 1])
def test_fused_formulas_match_with_errors_fallbacks_and_float64_options(device, bad_group):
    counts = np.random.default_rng(0).poisson(3, (5, 3, 4))
    counts[3:] = 0
    counts[4, 0, 0] = 1
    error_counts = np.zeros((5, ERROR_KIND_COUNT), np.int64)
    error_counts[0, INVALID_GROUP], error_counts[1, INVALID_PRED], error_counts[2, FRACTIONAL] = (
        bad_group,
        1,
        1,
    )
    on_device, table = make_tables(device, counts, error_counts=error_counts)
    options = {"beta": 0.1, "finite_value": -math.pi * 1e-200, "average_method": "geometric"}
    expected = evaluate_portable(table, FUSED_SCORES, **options)
    assert_same_scores(
        device, evaluate_fused(on_device, FUSED_SCORES, **options), expected, rtol=1e-13, atol=0
    )


@pytest.mark.parametrize("k", [3, 37])
def test_equal_and_independent_partitions_score_exactly(device, k):
    rng = np.random.default_rng(0)
    equal = rng.permutation(np.diag(rng.random(k)))
    independent = np.outer(rng.integers(1, 99, k), rng.integers(1, 99, k)) / 64
    one_cluster = np.outer(rng.random(k), np.arange(k) == 1)
    on_device, _ = make_tables(device, np.stack([equal, independent, one_cluster]))
    for name, values in evaluate_fused(on_device, ["nmi", "vms", "hs"]).items():
        assert to_numpy(values).tolist() == [1, 0, 0], name


def test_entropy_stays_accurate_with_one_dominant_count(device):
    on_device, table = make_tables(device, np.array([[[1e18, 3]], [[1e12, 1e-290]], [[1, 1e-60]]]))
    names = ["vi", "cluster_entropy"]
    assert_same_scores(
        device,
        evaluate_fused(on_device, names),
        evaluate_portable(table, names),
        rtol=1e-13,
        atol=0,
    )


def test_new_float_options_cause_no_recompilation(device):
    true, pred = make_labels(50, 3, 5)
    on_device, _ = make_tables(device, xm.contingency_matrix(true, pred)[None])
    with record_launches(torch_operations=False) as launches:
        for beta, finite_value in ((1, 0), (0.1, math.nan), (2.5, -1e300)):
            results = evaluate_fused(on_device, "vms", beta=beta, finite_value=finite_value)["vms"]
            device.assert_close(results, [xm.v_measure_score(true, pred, beta=beta)], rtol=1e-13)
    assert len(set(map(get_specialisation_key, launches.triton))) == 1


def get_specialisation_key(launch):
    """Triton specialises integers on their width, on being 1, and on being multiples of 16."""
    integers = [x for argument in launch.arguments if type(argument) is tuple for x in argument]
    return (*launch.constants.values(), *[(x < 2**31, x == 1, x % 16 == 0) for x in integers])


def test_results_retain_no_scratch_memory(device):
    on_device, _ = make_tables(device, np.ones((1, 1, 600), np.int64))
    assert evaluate_fused(on_device, "perplexity")["perplexity"].untyped_storage().nbytes() == 8
