"""The merges inside Moments are atomic, and their cost is proportional to the batch."""

import numpy as np
import pytest
from support.helpers import POINTS, TWO_CLUSTER_LABELS, make_blobs
from support.probes import TO_HOST, record_launches

import xmetrics as xm
from xmetrics._partition import moments_state


def test_an_interrupted_update_changes_nothing(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    moments = xm.Moments().update(POINTS, TWO_CLUSTER_LABELS)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(moments_state, "merge_moments", interrupt)
        patch.setattr(moments_state, "MIN_BUFFER_SIZE", 0)
        moments.update(POINTS, TWO_CLUSTER_LABELS + 1)
    assert moments.update(POINTS, TWO_CLUSTER_LABELS).score("sse") == 2


@pytest.fixture
def merged_row_counts(monkeypatch):
    """The number of rows read and written by each merge."""
    counts, merge_moments = [], moments_state.merge_moments

    def count_rows(moments, codes, cluster_count, backend):
        counts.append(len(codes) + cluster_count)
        return merge_moments(moments, codes, cluster_count, backend)

    monkeypatch.setattr(moments_state, "merge_moments", count_rows)
    return counts


@pytest.mark.parametrize("n_clusters", [None, 20_000])
def test_update_work_is_proportional_to_the_batch(merged_row_counts, n_clusters):
    X, y = make_blobs(32_800, 32, 20_000)
    moments = xm.Moments(n_clusters).update(X[:20_000], y[:20_000])
    for start in range(20_000, len(X), 64):
        moments.update(X[start : start + 64], y[start : start + 64])
    assert moments.score("CH") == pytest.approx(xm.calinski_harabasz_score(X, y))
    assert 0 < sum(merged_row_counts) < 4 * len(X)


def test_scoring_one_small_batch_skips_empty_clusters(backend, merged_row_counts):
    moments = xm.Moments(20_000).update(backend(POINTS), backend(TWO_CLUSTER_LABELS * 999))
    backend.assert_close(moments.score("CH"), 32)
    assert merged_row_counts == [6]


def test_small_declared_updates_never_synchronise(select_backend, merged_row_counts):
    device, moments = select_backend("torch-device"), xm.Moments(100)
    points, labels = device(POINTS), device(TWO_CLUSTER_LABELS)
    with record_launches() as launches:
        for _ in range(40):
            moments.update(points, labels)
    assert merged_row_counts
    assert TO_HOST not in launches
    device.assert_close(moments.score("sse"), 40)


def test_sum_of_many_moments_takes_linear_work(merged_row_counts):
    points, labels = np.random.default_rng(0).normal(size=(200, 8)), np.arange(200) // 2
    total = sum(xm.Moments().update(points, labels + 100 * i) for i in range(200))
    assert total.score("sse") == pytest.approx(200 * xm.sum_squared_error_index(points, labels))
    assert 0 < sum(merged_row_counts) < 8 * 200 * 100
