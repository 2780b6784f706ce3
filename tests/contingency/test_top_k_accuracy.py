"""`Matching.compute_top_k_accuracy`, against a stable sort of the logits."""

import pickle

import numpy as np
import pytest
import torch
from support.helpers import DATA
from support.probes import TO_HOST, record_launches

import xmetrics as xm


def generate_logits(shape=(120,), n_classes=5, n_clusters=7):
    """Return classes, and float32 logits with many ties."""
    rng = np.random.default_rng(0)
    true, logits = rng.integers(0, n_classes, shape), rng.integers(1, 5, (*shape, n_clusters))
    return true, np.float32(
        logits + 2 * (np.arange(n_clusters) == (true[..., None] + 1) % n_clusters)
    )


def find_hits(true, logits, mapping, k):
    classes = np.array([mapping.get(j, -1) for j in range(logits.shape[-1])])
    top_clusters = np.argsort(-logits, axis=-1, kind="stable")[..., :k]
    return (classes[top_clusters] == true[..., None]).any(-1)


def match_logits(true, logits, many_to_one=False, **options):
    table = xm.Contingency(**{"cluster_axis": -1} | options).update(true, logits)
    return table.matching(many_to_one=many_to_one)


@pytest.mark.parametrize(("n_clusters", "many_to_one"), [(4, False), (7, False), (7, True)])
def test_top_k_accuracy_follows_its_definition(backend, n_clusters, many_to_one):
    true, logits = generate_logits(n_clusters=n_clusters)
    arrays = backend(true), backend(logits)
    matching = match_logits(*arrays, many_to_one)
    backend.assert_close(matching.compute_top_k_accuracy(*arrays, k=1), float(matching.accuracy()))
    actual = matching.compute_top_k_accuracy(*arrays, k=3)
    assert type(actual) is type(matching.accuracy())
    backend.assert_close(actual, find_hits(true, logits, matching.mapping, 3).mean())


def test_table_options_masks_and_weights_select_the_samples(backend):
    true, logits = generate_logits((2, 6, 10))
    weights, mask = np.arange(10) / 4, np.arange(6)[:, None] > 0
    arrays = backend(true), backend(np.moveaxis(logits, -1, 1))
    matching = match_logits(*arrays, cluster_axis=1, ignore_label=4, background_label=0)
    actual = matching.compute_top_k_accuracy(
        *arrays, k=2, mask=backend(mask), sample_weight=backend(weights)
    )
    hits = find_hits(true, logits, matching.mapping, 2)
    backend.assert_close(actual, np.average(hits, weights=weights * mask * (true % 4 > 0)))


def test_blocks_of_a_large_input_add_up():
    true, logits = generate_logits((3, 50_000))
    matching = match_logits(true, logits)
    expected = find_hits(true, logits, matching.mapping, 2).mean()
    assert matching.compute_top_k_accuracy(true, logits, 2) == pytest.approx(expected)


def test_unmatched_clusters_are_paired_in_order_with_unmatched_classes():
    true, logits = ["a", "a", "b", "c"], [[9, 0, 0, 0], [9, 0, 0, 0], [9, 5, 0, 0], [9, 0, 5, 0]]
    matching = match_logits(true, logits)
    assert matching.mapping == {0: "a"}
    assert matching.compute_top_k_accuracy(true, logits, 2) == 1
    assert matching.compute_top_k_accuracy(["a", "a", "c", "b"], logits, 2) == 0.5
    # The noise cluster gets no class, so "b" has cluster 2.
    matching = match_logits(true, logits, noise_label=1)
    assert matching.compute_top_k_accuracy(["b", "b"], logits[2:], 2) == 0.5


@pytest.mark.parametrize(("noise", "expected"), [("singletons", 2 / 3), ("drop", 1)])
def test_noise_is_wrong_or_dropped(noise, expected):
    true, logits = [0, 1, 0], [[1.0, 0], [0, 1], [0, 0]]
    matching = match_logits(true, logits, noise_label=-1, noise=noise)
    assert matching.compute_top_k_accuracy(true, logits, 2) == expected


@pytest.mark.parametrize(("known", "unseen"), [([3, 5], [4, 9]), (["a", "b"], ["x", "y"])])
def test_unseen_classes_are_wrong(known, unseen):
    matching = xm.Contingency().update(known, [0, 1]).matching()
    assert matching.compute_top_k_accuracy(unseen, np.eye(2), 2) == 0
    assert matching.compute_top_k_accuracy([known[0], unseen[1]], np.eye(2), 2) == 0.5


def test_bfloat16_logits_and_true_masks_give_the_same_accuracy():
    true, logits = generate_logits()
    matching, masks = match_logits(true, logits), true[:, None] == np.arange(5)
    actual = matching.compute_top_k_accuracy(
        masks, torch.tensor(logits).bfloat16(), 2, class_axis=1
    )
    assert actual.item() == matching.compute_top_k_accuracy(true, logits, 2)


def test_logits_stay_on_their_device(select_backend):
    true, logits = map(select_backend("torch-device"), generate_logits())
    matching = match_logits(true, logits)
    logits[0, 0] = np.nan
    with record_launches() as launches:
        accuracy = matching.compute_top_k_accuracy(true, logits)
    assert TO_HOST not in launches
    assert accuracy.isnan()


def test_pickled_matchings_give_top_k_accuracy():
    released = pickle.loads((DATA / "release_0_2" / "results.pkl").read_bytes())["matching"]
    assert pickle.loads(released).compute_top_k_accuracy(["a", "b", "a"], np.eye(3), 1) == 2 / 3
    matching = pickle.loads(pickle.dumps(match_logits([0, 1, 9], np.eye(3), ignore_label=9)))
    assert matching.compute_top_k_accuracy([0, 1, 9], np.eye(3), 1) == 1


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"k": 0}, ValueError, "k must be a positive integer"),
        ({"k": 4}, ValueError, "k=4, but logits has 3 entries"),
        ({"logits": np.ones((3, 2))}, ValueError, "cluster 2, which is not an index"),
        ({"logits": np.arange(3)}, ValueError, "must name an axis of logits"),
        ({"logits": np.full((3, 3), np.nan)}, ValueError, "logits is NaN in 3 sample"),
        ({"labels_true": [0, 1]}, ValueError, r"shape \(2,\) but logits"),
        ({"labels_true": ["0", "1", "2"]}, TypeError, "labels of type str"),
        ({"sample_weight": [1, -1, 1]}, ValueError, "sample_weight is negative"),
        ({"mask": [False] * 3}, ValueError, "no samples"),
        ({"labels_true": [], "logits": np.ones((0, 3))}, ValueError, "no samples"),
        ({"axis": 0}, TypeError, "'axis' is not an option"),
    ],
)
def test_invalid_input_raises(arguments, error, message):
    valid = {"labels_true": [0, 1, 2], "logits": np.eye(3), "k": 1}
    with pytest.raises(error, match=message):
        match_logits([0, 1, 2], np.eye(3)).compute_top_k_accuracy(**valid | arguments)
