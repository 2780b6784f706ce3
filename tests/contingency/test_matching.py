"""Pairing clusters with classes."""

import itertools

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from support.backends import to_numpy
from support.helpers import compute_crosstab, make_labels

import xmetrics as xm

TRUE = np.repeat([10, 10, 20, 20, 30], [5, 4, 4, 1, 2])
PRED = np.repeat([0, 1, 0, 2, 0], [5, 4, 4, 1, 2])


@pytest.mark.parametrize(
    ("sample_count", "n_classes", "n_clusters"),
    [(3000, 40, 70), (1500, 700, 500), (4000, 900, 1000)],
)
@pytest.mark.parametrize("is_related", [True, False])
def test_sparse_solutions_are_optimal(sample_count, n_classes, n_clusters, is_related):
    true, pred = make_labels(sample_count, n_classes, n_clusters)
    pred = pred if is_related else np.random.default_rng(1).permutation(pred)
    counts = compute_crosstab(true, pred)
    iou = counts / (counts.sum(0) + counts.sum(1, keepdims=True) - counts)
    max_overlap, max_iou = (
        weights[linear_sum_assignment(weights, maximize=True)].sum() for weights in (counts, iou)
    )
    table = xm.Contingency().update(true, pred)
    assert [table.score("acc"), table.matching().accuracy()] == pytest.approx(
        [max_overlap / sample_count] * 2
    )
    assert table.score("miou", on="iou") == pytest.approx(max_iou / len(counts))
    assert table.score("mbo") == pytest.approx(iou.max(1).mean())
    assert np.mean(table.matching().relabel(pred) == true) == pytest.approx(
        max_overlap / sample_count
    )
    shuffled = xm.Contingency().update(true[::-1] * 10**9, pred[::-1]).matching().mapping
    assert shuffled == {k: v * 10**9 for k, v in table.matching().mapping.items()}


@pytest.mark.also_on("triton", "jax-device")
def test_a_one_to_one_matching_maximises_accuracy(backend):
    matching = xm.Contingency().update(backend(TRUE), backend(PRED)).matching()
    assert matching.mapping == {0: 20, 1: 10}
    backend.assert_close(matching.accuracy(), 8 / 16)
    backend.assert_close(matching.accuracy(backend([20, 30])), 4 / 7)
    assert matching.iou() == pytest.approx({10: 4 / 9, 20: 4 / 12, 30: 0})
    backend.assert_close(matching.mean_iou(), (4 / 9 + 4 / 12) / 3)
    backend.assert_close(matching.mean_iou([10]), 4 / 9)
    relabelled = matching.relabel(backend([[0, 1], [2, 9]]))
    assert type(relabelled) is type(backend(TRUE))
    assert to_numpy(relabelled).tolist() == [[20, 10], [-1, -1]]


@pytest.mark.also_on("triton", "jax-device")
def test_a_many_to_one_matching_gives_the_purity(backend):
    table = xm.Contingency().update(backend(TRUE), backend(PRED))
    matching = table.matching(many_to_one=True)
    assert matching.mapping == {0: 10, 1: 10, 2: 20}
    backend.assert_close(matching.accuracy(), to_numpy(table.score("purity")))
    assert matching.iou() == pytest.approx({10: 9 / 15, 20: 1 / 5, 30: 0})
    assert table.matching(many_to_one=True, on="iou").mapping == {0: 10, 1: 10, 2: 20}


@pytest.mark.parametrize("many_to_one", [False, True])
def test_ties_are_broken_by_iou(many_to_one):
    table = xm.Contingency().update(list("aaaaaaabb"), [0, 0, 1, 1, 1, 1, 1, 0, 0])
    assert table.matching(many_to_one=many_to_one).mapping == {0: "b", 1: "a"}
    tied_table = xm.Contingency().update(list("ba"), [0, 0])
    assert tied_table.matching(many_to_one=True).mapping == {0: "a"}


def test_the_unmatched_label_must_differ_from_every_class():
    matching = xm.Contingency().update([-1, -1, -1], [4, 4, 5]).matching()
    with pytest.raises(ValueError, match="also a class"):
        matching.relabel([4, 5])
    assert matching.relabel([4, 5], unmatched=-2).tolist() == [-1, -2]
    with pytest.raises(ValueError, match="classes names none"):
        matching.accuracy([3])
    with pytest.raises(ValueError, match="no single matching"):
        xm.Contingency(axis=1).update([[0]], [[0]]).matching()


def test_variation_of_information_separates_split_from_merge():
    assert xm.variation_of_information_parts([0, 0], [0, 1]) == pytest.approx((np.log(2), 0))
    assert xm.variation_of_information_parts([0, 1], [0, 0]).merge == pytest.approx(np.log(2))


@pytest.mark.parametrize("weights", [[1] * 9 + [1e-9], [2.0**60] * 10, [0.1] * 10])
def test_mean_iou_is_invariant_to_relabelling_under_any_weights(weights):
    true, pred = [0, 0, 0, 1, 1, 0, 2, 0, 1, 5], np.array([0, 2, 1, 2, 0, 0, 0, 2, 2, 3])
    permutations = np.array(list(itertools.permutations(range(4))))
    scores = [xm.mean_iou(true, labels, sample_weight=weights) for labels in permutations[:, pred]]
    assert scores == pytest.approx([xm.mean_iou(true, pred)] * 24)


@pytest.mark.parametrize("mask", [TRUE >= 20, [True]], ids=["array", "list"])
def test_a_sample_mask_in_place_of_classes_raises(mask):
    matching = xm.Contingency().update(TRUE // 10 - 1, PRED).matching()
    with pytest.raises(TypeError, match="like a mask of samples"):
        matching.accuracy(mask)


def test_boolean_classes_can_be_selected():
    assert xm.Contingency().update([True, False], [0, 1]).matching().accuracy([True]) == 1


def test_relabelled_samples_share_one_dtype():
    relabelled = xm.Contingency().update(["a", "a", "a"], [4, 4, 5]).matching().relabel([4, 5])
    assert np.unique(relabelled).tolist() == ["-1", "a"]
    date_matching = xm.Contingency().update(np.array([1, 1, 1], "M8[D]"), [4, 4, 5]).matching()
    with pytest.raises(TypeError, match="unmatched is -1"):
        date_matching.relabel([4, 5])
    assert np.isnat(date_matching.relabel([4, 5], np.datetime64("NaT", "D"))).tolist() == [
        False,
        True,
    ]
