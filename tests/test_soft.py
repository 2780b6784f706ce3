"""Scores of probabilities, and their gradients."""

import jax
import numpy as np
import pytest
import torch
from scipy.special import softmax, xlogy
from support.helpers import assert_same_scores, make_labels
from support.label_probes import measure_peak_bytes

import xmetrics as xm

NAMES = [
    "mi",
    "nmi",
    "HS",
    "CS",
    "VMS",
    "EnS",
    "vi",
    "VIS",
    "VIM",
    "NVI",
    "cluster_entropy",
    "perplexity",
]
RNG = np.random.default_rng(0)
TRUE = RNG.integers(0, 3, (2, 12))
LOGITS, TRUE_PROBABILITIES = RNG.normal(size=(2, 12, 4)), softmax(RNG.normal(size=(2, 12, 3)), -1)
PROBABILITIES = softmax(LOGITS, -1)


def compute_mutual_information(true, pred, weights=1):
    joint = (true * np.c_[weights * np.ones(len(true))]).T @ pred
    joint /= joint.sum()
    return xlogy(joint, joint / np.outer(joint.sum(1), joint.sum(0))).sum()


@pytest.fixture
def soft_backend(backend):
    if backend.name == "strict-32":
        with pytest.raises(ValueError, match="lacks float64"):
            xm.evaluate_soft(backend(TRUE), backend(PROBABILITIES))
        return backend.__class__("numpy", np.asarray)
    return backend


@pytest.mark.parametrize(
    "true", [TRUE, TRUE * 10**8 - 5, TRUE_PROBABILITIES], ids=["labels", "ids", "rows"]
)
@pytest.mark.parametrize("batching", ["axis", "groups"])
def test_soft_mutual_information_equals_the_definition(soft_backend, true, batching):
    rows = TRUE_PROBABILITIES if true is TRUE_PROBABILITIES else np.eye(3)[TRUE]
    weights, groups = np.arange(12.0), np.repeat([[0], [1]], 12, axis=1)
    expected = [
        compute_mutual_information(t, p, weights) for t, p in zip(rows, PROBABILITIES, strict=True)
    ]
    options = {"axis": -1} if batching == "axis" else {"groups": soft_backend(groups)}
    options["sample_weight"] = soft_backend(weights)
    actual = xm.evaluate_soft(soft_backend(true), soft_backend(PROBABILITIES), ["mi"], **options)
    soft_backend.assert_close(
        actual["mi"], expected, rtol=1e-9 if soft_backend.supports_64_bit else 1e-5
    )


def test_products_that_are_summed_in_chunks_equal_the_definition():
    first, second = softmax(np.random.default_rng(1).normal(size=(2, 2, 1200, 3)), -1)
    actual = xm.evaluate_soft(torch.tensor(first), torch.tensor(second), ["mi"], axis=1)["mi"]
    np.testing.assert_allclose(
        actual, list(map(compute_mutual_information, first, second)), rtol=1e-8
    )


def make_grouped_rows(sample_count, width):
    """Return two probability matrices, and groups of unequal size, of which group 2 is empty."""
    rng = np.random.default_rng(0)
    first, second = softmax(3 * rng.normal(size=(2, sample_count, width)), -1)
    return first, second, rng.choice([0, 1, 3], sample_count, p=[0.8, 0.15, 0.05])


@pytest.mark.parametrize("sample_count", [60, 301])
def test_groups_of_wide_rows_equal_separate_calls(soft_backend, sample_count):
    first, second, groups = make_grouped_rows(sample_count, 9)
    mask = np.arange(sample_count) > 0
    first[0] = np.nan
    expected = [
        compute_mutual_information(first[rows], second[rows]) if rows.any() else np.nan
        for rows in mask & (groups == np.c_[:4])
    ]
    first, second, groups, mask = map(soft_backend, (first, second, groups, mask))
    actual = xm.evaluate_soft(first, second, ["mi"], groups=groups, mask=mask)["mi"]
    soft_backend.assert_close(actual, expected, rtol=1e-9 if soft_backend.supports_64_bit else 1e-5)


def test_groups_of_wide_rows_have_the_gradients_of_separate_calls():
    first, second, groups = make_grouped_rows(100, 9)
    rows = torch.tensor(second, requires_grad=True)
    xm.evaluate_soft(first[groups == 1], rows[groups == 1], ["mi"])["mi"].backward()

    def compute_score(rows):
        return xm.evaluate_soft(first, rows, ["mi"], groups=groups, n_groups=4)["mi"][1]

    np.testing.assert_allclose(torch.autograd.grad(compute_score(rows), rows)[0], rows.grad)
    with jax.enable_x64(True):
        np.testing.assert_allclose(jax.jit(jax.grad(compute_score))(second), rows.grad, atol=1e-12)


def test_memory_with_groups_is_proportional_to_the_input():
    first, second, groups = make_grouped_rows(10_000, 100)
    peak_bytes = measure_peak_bytes(
        lambda: xm.evaluate_soft(first, second, groups=groups),
        warm_up=lambda: xm.evaluate_soft(first[:999], second[:999], groups=groups[:999]),
    )
    assert peak_bytes < 3 * (first.nbytes + second.nbytes)


def test_one_hot_rows_give_the_hard_scores(soft_backend):
    true, pred = make_labels(200, 4, 5)
    expected = xm.evaluate(true, pred, NAMES, ignore_label=0)
    rows = np.where(true[:, None] == 0, np.nan, np.eye(6)[pred])  # dropped rows may hold anything
    actual = xm.evaluate_soft(soft_backend(true), soft_backend(rows), NAMES, ignore_label=0)
    assert_same_scores(soft_backend, actual, expected)
    assert xm.evaluate_soft(None, np.eye(4), ["perplexity"]) == pytest.approx({"perplexity": 4})


@pytest.mark.parametrize("average_method", ["arithmetic", "geometric"])
def test_gradients_equal_finite_differences(average_method):
    def compute_scores(true, logits):
        scores = xm.evaluate_soft(
            true, logits.softmax(-1), NAMES, axis=1, average_method=average_method
        )
        return torch.stack(list(scores.values()))

    logits, soft_true = (
        torch.tensor(x[:, :5], requires_grad=True) for x in (LOGITS, TRUE_PROBABILITIES)
    )
    assert torch.autograd.gradcheck(
        compute_scores, (torch.tensor(TRUE[:, :5]), logits), fast_mode=True
    )
    assert torch.autograd.gradcheck(compute_scores, (soft_true, logits), fast_mode=True)


@pytest.mark.parametrize(
    "options",
    [{}, {"axis": 0}, {"axis": 1, "ignore_label": 5}, {"mask": TRUE_PROBABILITIES[..., 0] > 0.2}],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_reverse_and_forward_mode_equal_finite_differences(options):
    def compute_score(logits):
        return xm.evaluate_soft(TRUE + 4, logits.softmax(-1), ["vi"], **options)["vi"]

    logits = torch.tensor(LOGITS, requires_grad=True)
    assert torch.autograd.gradcheck(compute_score, logits, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(compute_score, logits, fast_mode=True)


def test_weights_have_a_gradient_where_the_probabilities_need_none():
    def compute_score(weights):
        return xm.evaluate_soft(TRUE, PROBABILITIES, ["mi"], sample_weight=weights)["mi"]

    weights = torch.tensor(1 + PROBABILITIES[..., 0], requires_grad=True)
    assert torch.autograd.gradcheck(compute_score, weights, fast_mode=True)


@pytest.mark.parametrize("rows", [np.eye(4)[TRUE], np.eye(4)[0 * TRUE], softmax(900 * LOGITS, -1)])
def test_gradients_are_finite_at_zero(rows):
    rows = torch.tensor(rows, requires_grad=True)
    scores = xm.evaluate_soft(TRUE, rows, NAMES, average_method="geometric")
    sum(scores.values()).backward()
    assert rows.grad.isfinite().all()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("compiler", ["torch", "jax"])
def test_compiled_gradients_equal_eager_torch(compiler):
    def compute_loss(true, probabilities, **options):
        return xm.evaluate_soft(true, probabilities, ["nmi"], n_classes=3, **options)["nmi"]

    rows, true = torch.tensor(np.float32(PROBABILITIES), requires_grad=True), torch.tensor(TRUE)
    (expected,) = torch.autograd.grad(compute_loss(true, rows, force_finite=False), rows)
    if compiler == "torch":
        compiled = torch.compile(compute_loss, fullgraph=True, backend="aot_eager")
        (gradient,) = torch.autograd.grad(compiled(true, rows), rows)
    else:
        gradient = jax.jit(jax.grad(compute_loss, 1))(TRUE, np.float32(PROBABILITIES))
    assert expected.abs().max() > 1e-3
    np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(
    "rows", [LOGITS, 0.9 * PROBABILITIES, np.where(PROBABILITIES > 0.5, np.nan, PROBABILITIES)]
)
def test_rows_that_are_not_probabilities_raise_or_score_nan(select_backend, rows):
    with pytest.raises(ValueError, match=r"probabilities has \d+ row.*softmax"):
        xm.evaluate_soft(TRUE, torch.tensor(rows))
    with pytest.raises(ValueError, match=r"true has \d+ row"):
        xm.evaluate_soft(rows, PROBABILITIES)
    assert xm.evaluate_soft(TRUE, select_backend("torch-device")(rows), ["mi"])["mi"].isnan()


def test_scores_without_a_soft_form_raise():
    with pytest.raises(
        ValueError, match=r"'ari' has no soft form.* from cluster_entropy, .*mutual_info"
    ):
        xm.evaluate_soft(TRUE, PROBABILITIES, ["ari"])


def test_a_bfloat16_softmax_cast_to_float32_is_accepted():
    rows = torch.tensor(LOGITS).bfloat16().softmax(-1).float()
    expected = xm.evaluate_soft(TRUE, PROBABILITIES, ["mi"])["mi"]
    assert xm.evaluate_soft(TRUE, rows, ["mi"])["mi"].item() == pytest.approx(expected, rel=0.02)


def test_torch_func_gives_autograds_gradient():
    def compute_loss(rows):
        options = {"sample_weight": torch.full(TRUE.shape, 0.5)}
        return xm.evaluate_soft(torch.tensor(TRUE), rows, ["mi"], **options)["mi"]

    rows = torch.tensor(PROBABILITIES, requires_grad=True)
    torch.testing.assert_close(
        torch.func.grad(compute_loss)(rows), *torch.autograd.grad(compute_loss(rows), rows)
    )
    with pytest.raises(ValueError, match="probabilities has 24 row"):
        torch.func.grad(compute_loss)(2 * rows)


@pytest.mark.parametrize(
    ("true", "options"),
    [
        (["a", "b", None, "b"], {"ignore_label": np.nan}),
        (np.uint64([1, 2**63, 1, 2**63]), {}),
        ([0, 1, 0, 1], {"force_finite": False}),
    ],
)
def test_torch_func_supports_labels_and_options_that_read_values(true, options):
    def compute_loss(rows):
        return xm.evaluate_soft(true, rows, ["mi"], **options)["mi"]

    rows = torch.tensor(PROBABILITIES[0, :4], requires_grad=True)
    torch.testing.assert_close(
        torch.func.grad(compute_loss)(rows), *torch.autograd.grad(compute_loss(rows), rows)
    )


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_no_samples_raise_as_for_labels(convert):
    with pytest.raises(ValueError, match="no samples to score"):
        xm.evaluate_soft(TRUE, convert(PROBABILITIES), mask=TRUE < 0)


def test_the_jax_gradient_of_two_views_warns_of_no_truncation():
    first, second = np.float32(np.random.default_rng(0).dirichlet([1, 1, 1], (2, 20)))
    gradient = jax.grad(lambda x: xm.evaluate_soft(x, second, ["mi"])["mi"])(first)
    leaf = torch.tensor(first, requires_grad=True)
    xm.evaluate_soft(leaf, second, ["mi"])["mi"].backward()
    np.testing.assert_allclose(gradient, leaf.grad, rtol=1e-5, atol=1e-8)
