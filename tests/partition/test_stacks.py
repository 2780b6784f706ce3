"""Many labellings of one X, against plain distance matrices and against one call for each."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist
from support.backends import to_numpy
from support.helpers import INTERNAL_INDICES, compute_reference_indices, make_blobs
from support.overrides import forbid_single_labelling_pass, limit_clusters_per_pass

import xmetrics as xm

SHARED_PASS_INDICES = ["silhouette_samples", "dunn", "duda_hart"]


def make_labellings(y, count=8):
    """Coarser and finer labellings than `y`, and unrelated ones."""
    rng = np.random.default_rng(0)
    related = [y, y // 2, 7 * y - 3, 2 * y + (np.arange(len(y)) % 3 == 0)]
    return np.array([*related, *(rng.integers(0, 2 + k, len(y)) for k in range(count - 4))])


def assert_stack_matches_loop(backend, X, stack, names, **options):
    actual = xm.evaluate_internal(backend(X), backend(stack), names, axis=-1, **options)
    separate_scores = [xm.evaluate_internal(X, labels, names, **options) for labels in stack]
    for name in names:
        assert type(actual[name]) is type(backend(X))
        backend.assert_close(
            actual[name],
            [scores[name] for scores in separate_scores],
            rtol=1e-6,
            atol=1e-6,
            message=name,
        )


@pytest.fixture
def shared_pass_only(monkeypatch):
    forbid_single_labelling_pass(monkeypatch)


@pytest.mark.usefixtures("shared_pass_only")
@pytest.mark.parametrize("with_noise", [False, True])
def test_one_pass_serves_all_labellings(backend, with_noise):
    X, y = make_blobs(70, 3, 4, np.float32)
    stack = make_labellings(y)
    stack[1:, :] = np.where(np.random.default_rng(1).random((7, 70)) < 0.2, -1, stack[1:])
    options = {"noise_label": -1} if with_noise else {}
    actual = xm.evaluate_internal(
        backend(X), backend(stack), SHARED_PASS_INDICES, axis=-1, **options
    )
    for i, labels in enumerate(stack):
        is_kept = (labels != -1) | (not with_noise)
        expected = compute_reference_indices(X[is_kept], labels[is_kept])
        silhouettes = np.full(len(X), np.nan)
        silhouettes[is_kept] = expected["silhouette_samples"]
        for name, value in (expected | {"silhouette_samples": silhouettes}).items():
            backend.assert_close(
                to_numpy(actual[name])[i], value, rtol=1e-6, atol=1e-6, message=name
            )


@pytest.mark.usefixtures("shared_pass_only")
@pytest.mark.parametrize(
    ("backend_name", "dtype", "metric"),
    [
        ("numpy", np.float32, "euclidean"),
        ("numpy", np.float64, "euclidean"),
        ("numpy", np.float32, "manhattan"),
        ("numpy-portable", np.float32, "euclidean"),
    ],
)
def test_stacks_stay_accurate_with_duplicates_far_from_the_origin(
    select_backend, backend_name, dtype, metric
):
    select_backend(backend_name)
    X, y = make_blobs(1100, 20, 2, spread=0.01)
    X, stack = (X + 1000).astype(dtype), make_labellings(y, 6)
    X[5:9] = X[0]
    names = SHARED_PASS_INDICES if metric == "euclidean" else SHARED_PASS_INDICES[::2]
    for labellings in (stack, stack[:3]):  # joint clusters smaller, then larger than a tile
        actual = xm.evaluate_internal(X, labellings, names, axis=1, metric=metric)
        expected = compute_reference_indices(
            X, labellings[-1], metric.replace("manhattan", "cityblock")
        )
        for name in names:
            np.testing.assert_allclose(actual[name][-1], expected[name], rtol=1e-6, atol=1e-6)


def test_degenerate_labellings_score_as_in_separate_calls():
    X, y = make_blobs(40, 2, 3)
    stack = np.array([y, 0 * y, np.arange(40), np.arange(40) // 39, y // 2])
    actual = xm.evaluate_internal(X, stack, INTERNAL_INDICES, axis=-1)
    for i, labels in enumerate(stack):
        for name, value in xm.evaluate_internal(X, labels, INTERNAL_INDICES).items():
            np.testing.assert_allclose(actual[name][i], value, atol=1e-12, err_msg=name)
    with pytest.raises(ValueError, match="undefined when there is one cluster"):
        xm.silhouette_score(X, stack, axis=-1, force_finite=False)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("silhouette", {"metric": "cosine"}),
        ("silhouette", {"metric": "chebyshev"}),
        ("silhouette", {"metric": "l1", "multi_output": True}),
        ("silhouette", {"sample_size": 30, "random_state": 0}),
        ("silhouette", {"between": "mean"}),
        ("silhouette_samples", {"mask": np.arange(60) > 5, "sample_weight": np.arange(60) % 3}),
        ("dunn", {"use_modified": True}),
        ("dunn", {"metric": "sqeuclidean"}),
        ("dunn", {"metric": "manhattan"}),
    ],
)
def test_options_apply_to_every_labelling(select_backend, name, options):
    X, y = make_blobs(60, 3, 4)
    assert_stack_matches_loop(select_backend("numpy"), X, make_labellings(y), [name], **options)


@pytest.mark.parametrize(
    ("convert", "options"), [(csr_array, {}), (pdist, {"metric": "precomputed"})]
)
def test_stacks_accept_sparse_features_and_precomputed_distances(convert, options):
    X, y = make_blobs(30, 3, 4)
    stack = make_labellings(y, 4)
    actual = xm.silhouette_score(convert(X), stack, axis=-1, **options)
    np.testing.assert_allclose(actual, xm.silhouette_score(X, stack, axis=-1))


def test_each_labelling_may_have_a_separate_mask(backend):
    X, y = make_blobs(30, 3, 4)
    stack = make_labellings(y, 4)
    masks = np.random.default_rng(0).random(stack.shape) < 0.8
    actual = xm.dunn_index(backend(X), backend(stack.T), axis=0, mask=backend(masks.T))
    separate_scores = [
        xm.dunn_index(X[mask], row[mask]) for row, mask in zip(stack, masks, strict=True)
    ]
    backend.assert_close(actual, separate_scores, rtol=1e-6)


def test_labellings_with_too_many_clusters_take_several_passes(select_backend, monkeypatch):
    limit_clusters_per_pass(monkeypatch, 12)
    X, y = make_blobs(60, 3, 4)
    assert_stack_matches_loop(
        select_backend("numpy"), X, make_labellings(y, 12), SHARED_PASS_INDICES
    )


@pytest.mark.parametrize(("scale", "outlier"), [(1e-200, 0), (1e200, 0), (1e-200, 1), (1, np.nan)])
def test_extreme_scales_and_distant_noise_score_as_in_separate_calls(
    select_backend, scale, outlier
):
    X, y = make_blobs(60, 3, 4)
    X, stack = X * scale, make_labellings(y)
    X[0], stack[:, 0] = outlier, -1
    assert_stack_matches_loop(
        select_backend("numpy"), X, stack, SHARED_PASS_INDICES, noise_label=-1
    )


def test_a_labelling_of_only_noise_is_nan(backend):
    X, y = make_blobs(30, 2, 3)
    names, stack = ["silhouette_samples", "CHI", "dbcv"], backend([y, 0 * y - 1])
    actual = xm.evaluate_internal(backend(X), stack, names, axis=-1, noise_label=-1)
    backend.assert_close(actual["CHI"], [xm.calinski_harabasz_score(X, y), np.nan], rtol=1e-6)
    assert np.isnan(to_numpy(actual["silhouette_samples"])).sum(1).tolist() == [0, 30]
    assert to_numpy(actual["dbcv"])[1] == -1


def to_mixed_columns(stack):
    return {str(i): labels.astype(str) if i % 2 else labels for i, labels in enumerate(stack)}


@pytest.mark.parametrize(
    ("convert", "axis", "shape"),
    [
        (lambda stack: stack.T, 0, (6, 24)),
        (lambda stack: stack.T.tolist(), 0, (6, 24)),
        (lambda stack: stack.reshape(2, 3, 24).transpose(0, 2, 1), 1, (2, 3, 24)),
        (lambda stack: stack.reshape(6, 4, 6).astype(str), (-2, -1), (6, 24)),
        (lambda stack: list(to_mixed_columns(stack).values()), -1, (6, 24)),
        (lambda stack: pd.DataFrame(to_mixed_columns(stack)), 0, (6, 24)),
        (lambda stack: pl.DataFrame(to_mixed_columns(stack)), 0, (6, 24)),
    ],
)
def test_a_stack_may_have_any_shape_and_container(convert, axis, shape):
    X, y = make_blobs(24, 2, 4)
    stack = make_labellings(y, 6)
    expected = np.array([xm.silhouette_samples(X, labels) for labels in stack])
    actual = xm.silhouette_samples(X, convert(stack), axis=axis)
    np.testing.assert_allclose(actual, expected.reshape(shape), atol=1e-12)


def test_axis_with_a_single_labelling_gives_a_scalar():
    X, y = make_blobs(24, 2, 4)
    assert xm.silhouette_score(X, y.tolist(), axis=0) == xm.silhouette_score(X, y)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (np.zeros((3, 5), int), {}, r"X has shape \(4, 1\) and labels \(5,\)"),
        (np.zeros((0, 4), int), {}, "at least one labelling"),
        (np.zeros((3, 4), int), {"axis": 2}, "axis=2 must name"),
        ([[0, 0, 1, 1], [0, 1]], {}, "0 has 4 but 1 has 2 labels"),
        (np.zeros((3, 4), int), {"groups": [0, 0, 1, 1]}, "groups and axis"),
        (np.zeros((3, 4), int), {"mask": [True] * 3}, r"mask has shape \(3,\)"),
        (np.zeros((3, 4), int), {"noise_label": 0}, "Every sample"),
        (np.zeros((3, 4), int), {"return_type": "both"}, "return_type"),
    ],
)
def test_invalid_stacks_raise(labels, options, message):
    names = ["silhouette", "dbcv"]
    with pytest.raises(ValueError, match=message):
        xm.evaluate_internal(np.c_[[0.0, 1, 4, 5]], labels, names, **{"axis": -1} | options)


def test_memory_is_far_below_that_of_the_distances():
    X, y = make_blobs(8000, 4, 5, np.float32)
    stack = make_labellings(y, 4)
    xm.silhouette_score(X[:600], stack[:, :600], axis=-1)
    tracemalloc.start()
    xm.silhouette_score(X, stack, axis=-1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) ** 2


def test_an_empty_labelling_does_not_affect_the_others():
    X, y = make_blobs(60, 3, 3)
    actual = xm.silhouette_score(X, [y, 0 * y - 1], axis=-1, noise_label=-1, mask=y < 2)
    assert actual == pytest.approx([xm.silhouette_score(X, y, mask=y < 2), np.nan], nan_ok=True)
