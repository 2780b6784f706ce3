"""Intervals: their coverage in seeded simulations, and their agreement across inputs."""

import numpy as np
import pytest
from support.backends import to_numpy
from support.helpers import LABEL_SCORES, compute_crosstab, make_labels
from support.registry import SCORES

import xmetrics as xm

TRUE, PRED = make_labels(600, 4, 5)
BASELINE = np.where(np.arange(600) % 5 == 0, -1, PRED)
TRIAL_COUNT = 100


def add_label_noise(true, n_classes, copy_probability, rng):
    return np.where(
        rng.random(true.shape) < copy_probability, true, rng.integers(0, n_classes, true.shape)
    )


def compute_coverage(intervals, mean):
    return np.mean([low <= mean <= high for _, low, high in intervals])


@pytest.mark.parametrize(
    "copy_probability", [0, 0.6, 0.997], ids=["none", "partial", "near-perfect"]
)
@pytest.mark.parametrize(
    ("sample_count", "n_classes", "names"),
    [(500, 3, ["ari", "nmi", "acc"]), (600, 20, ["ari", "nmi"])],
)
def test_intervals_cover_the_mean_score(sample_count, n_classes, names, copy_probability):
    """The mean comes from 2,000 other samples. Near-perfect tables are often perfect."""
    rng = np.random.default_rng(0)
    true = rng.integers(0, n_classes, (2000 + TRIAL_COUNT, sample_count))
    pred = add_label_noise(true, n_classes, copy_probability, rng)
    for name, values in xm.evaluate(true[TRIAL_COUNT:], pred[TRIAL_COUNT:], names, axis=1).items():
        intervals = [
            xm.interval(true[i], pred[i], name, random_state=i) for i in range(TRIAL_COUNT)
        ]
        assert compute_coverage(intervals, values.mean()) >= 0.88, name
        assert np.mean([high - low for _, low, high in intervals]) < 2.5 * 3.92 * values.std(), name


@pytest.mark.parametrize("copy_probability", [0.8, 0.997])
def test_intervals_cover_the_difference_between_similar_clusterings(copy_probability):
    rng = np.random.default_rng(0)
    true = rng.integers(0, 4, (2000 + TRIAL_COUNT, 500))
    pred = add_label_noise(true, 4, 0.7, rng)
    baseline = add_label_noise(pred, 4, copy_probability, rng)
    scores, baseline_scores = (
        xm.adjusted_rand_score(true, x, axis=1)[TRIAL_COUNT:] for x in (pred, baseline)
    )
    intervals = [
        xm.interval(true[i], pred[i], "ari", baseline=baseline[i]) for i in range(TRIAL_COUNT)
    ]
    assert compute_coverage(intervals, np.mean(scores - baseline_scores)) >= 0.88
    assert np.mean([high - low for _, low, high in intervals]) < 3 * 3.92 * np.std(
        scores - baseline_scores
    )


@pytest.mark.parametrize(("level", "z"), [(0.5, 0.674), (0.99, 2.576)])
def test_accuracy_of_a_trillion_samples_has_the_binomial_width(level, z):
    table = xm.Contingency.from_counts(np.array([[4, 1], [1, 4]]) * 10**11)
    value, low, high = table.interval("acc", level=level)
    assert [value - low, high - value] == pytest.approx([z * 0.4e-6] * 2, rel=0.15)


@pytest.mark.parametrize("name", [name for name in LABEL_SCORES if not SCORES[name].from_counts])
@pytest.mark.parametrize("pred", [PRED, TRUE], ids=["partial", "perfect"])
def test_the_interval_contains_the_score_and_stays_in_its_range(name, pred):
    value, low, high = xm.interval(TRUE, pred, name)
    assert value == pytest.approx(xm.evaluate(TRUE, pred, name)[name], abs=1e-12)
    assert SCORES[name].low <= low <= value <= high <= SCORES[name].high


def test_a_perfect_accuracy_has_an_interval_of_positive_width():
    assert 0.99 < xm.interval(TRUE, TRUE, "acc").low < 0.996  # the rule of three gives 0.995


@pytest.mark.parametrize(
    "options", [{}, {"noise_label": -1, "background_label": 0}, {"ignore_label": 1}]
)
@pytest.mark.parametrize("interface", ["function", "table", "baseline"])
def test_backends_draw_the_same_half_samples(backend, options, interface):
    true, pred = backend(TRUE), backend(PRED)
    expected = xm.interval(TRUE, PRED, "mbo", **options)
    if interface == "function":
        actual = xm.interval(true, pred, "mbo", **options)
    elif interface == "table":
        actual = xm.Contingency(**options).update(true, pred).interval("mbo")
    else:
        actual = xm.interval(true, pred, "mbo", baseline=backend(BASELINE), **options)
        score, baseline_score = (xm.mean_best_overlap(TRUE, x, **options) for x in (PRED, BASELINE))
        _, low, high = xm.interval(TRUE, PRED, "mbo", baseline=BASELINE, **options)
        expected = score - baseline_score, low, high
    assert type(actual.low) is type(xm.rand_score(true, pred))
    backend.assert_close(np.array([to_numpy(x) for x in actual]), expected)


WEIGHTS = np.arange(600) % 3
REPEATED_TRUE, REPEATED_PRED = np.repeat(TRUE, WEIGHTS), np.repeat(PRED, WEIGHTS)


@pytest.mark.parametrize(
    ("true", "pred", "options"),
    [
        (TRUE, PRED, {"sample_weight": WEIGHTS * 1.0}),
        (np.r_[REPEATED_TRUE, 9], np.r_[REPEATED_PRED, 9], {"mask": np.r_[REPEATED_TRUE, -1] >= 0}),
        (REPEATED_TRUE * 10**12, REPEATED_PRED.astype(str), {}),
        (None, None, {"contingency": compute_crosstab(REPEATED_TRUE, REPEATED_PRED)}),
    ],
    ids=["weights", "mask", "relabelled", "counts"],
)
def test_the_same_samples_in_any_form_give_the_same_interval(true, pred, options):
    expected = xm.interval(REPEATED_TRUE, REPEATED_PRED, "nmi")
    assert xm.interval(true, pred, "nmi", **options) == pytest.approx(expected, abs=1e-12)


def test_random_state_changes_the_interval():
    labels = REPEATED_TRUE, REPEATED_PRED
    assert xm.interval(*labels, "nmi", random_state=1).low != xm.interval(*labels, "nmi").low


def test_weighted_logits_with_a_baseline_equal_repeated_labels():
    options = {"cluster_axis": 1, "sample_weight": WEIGHTS, "baseline": BASELINE * 1.0}
    baseline = np.repeat(BASELINE, WEIGHTS)
    expected = xm.interval(REPEATED_TRUE * 10**12, REPEATED_PRED, "nmi", baseline=baseline)
    actual = xm.interval(TRUE, np.eye(5)[PRED], "nmi", **options)
    assert actual == pytest.approx(expected, abs=1e-12)


def test_a_baseline_may_lack_labels_under_the_mask():
    is_kept = BASELINE >= 0
    actual = xm.interval(TRUE, PRED, "ari", baseline=np.where(is_kept, TRUE, np.nan), mask=is_kept)
    assert actual == xm.interval(TRUE[is_kept], PRED[is_kept], "ari", baseline=TRUE[is_kept])


def test_empty_or_undefined_half_samples_do_not_raise():
    assert xm.interval([0, 1], [0, 1], "nmi", force_finite=False).low < 0.5


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("instance_counts", {}, "several numbers"),
        ("nmi", {"level": 95}, "level must lie between 0 and 1"),
        ("nmi", {"sample_weight": np.full(600, 0.5)}, "must be integers"),
        ("nmi", {"axis": 0}, "make batches"),
        ("nmi", {"baseline": [0]}, r"baseline has shape \(1,\)"),
        ("nmi", {"mask": TRUE < 0}, "no samples"),
        ("nmi", {"mask": TRUE < 0, "baseline": PRED}, "no samples"),
        ("nmi", {"n_clusters": 2}, "labels_pred is outside"),
        ("homogeneity", {"mask": TRUE == 0, "force_finite": False}, "is undefined"),
    ],
)
def test_invalid_input_raises(select_backend, name, options, message):
    device = select_backend("torch-device")
    with pytest.raises(ValueError, match=message):
        xm.interval(device(TRUE), device(PRED), name, **options)


def test_a_batched_table_has_no_interval():
    with pytest.raises(ValueError, match="the table is batched"):
        xm.Contingency().update(TRUE, PRED, groups=TRUE % 2).interval("ari")
