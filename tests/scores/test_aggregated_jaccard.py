"""The aggregated Jaccard index, against its definition."""

import numpy as np
import pytest

import xmetrics as xm

OPTIONS = {"background_label": 0, "noise_label": 0, "ignore_label": 255}


def compute_aji(true, pred, weights):
    kept = weights * (true != 255)
    detections = [pred == j for j in set(pred) - {0}]
    intersection, union, paired = 0, 0, set()
    for mask in (true == i for i in set(true) - {0, 255}):
        ious = [kept[mask & x].sum() / kept[mask | x].sum() for x in detections]
        best = detections[np.argmax(ious)] if max(ious) else np.zeros_like(mask)
        paired |= {np.argmax(ious)} if max(ious) else set()
        intersection, union = (
            intersection + kept[mask & best].sum(),
            union + kept[mask | best].sum(),
        )
    unpaired = [x for j, x in enumerate(detections) if j not in paired]
    union += sum(kept[x].sum() for x in unpaired if 2 * kept[x].sum() >= weights[x].sum())
    return intersection / union


@pytest.mark.parametrize("spacing", [1, 10**7], ids=["dense", "sparse"])
def test_aji_follows_its_definition(backend, spacing):
    rng = np.random.default_rng(0)
    true = np.repeat([rng.permutation([0, 1, 2, 3, 4, 5, 255, 255]) for _ in range(6)], 6, axis=1)
    pred = np.sort(rng.integers(0, 9, true.shape))
    weights = rng.integers(1, 1000, 48) / 8  # these rule out ties
    actual = xm.aggregated_jaccard_index(
        backend(true), backend(pred * spacing), axis=1, sample_weight=backend(weights), **OPTIONS
    )
    backend.assert_close(actual, [compute_aji(*x, weights) for x in zip(true, pred, strict=True)])


@pytest.mark.parametrize(
    ("true", "pred", "expected"),
    [
        ([1, 1, 2, 2], [1, 1, 1, 1], 4 / 8),
        ([1, 1, 1, 1], [1, 1, 2, 2], 2 / 6),
        ([1, 1, 1, 0, 0, 0], [1, 2, 2, 2, 2, 2], 2 / 7),
        ([0, 1, 1, 2], [1, 1, 2, 2], 2 / 5),
        ([1, 1, 255, 255], [1, 2, 2, 2], 1 / 2),
        ([1, 1], [0, 0], 0),
        ([0, 0], [1, 1], 0),
        ([0, 0], [0, 0], np.nan),
    ],
    ids=["reuse", "halves", "equal IoU", "taken", "void", "missed", "spurious", "empty"],
)
def test_aji_does_not_depend_on_the_order_of_the_detections(true, pred, expected):
    for labels in (pred, np.array([0, 2, 1])[pred]):
        np.testing.assert_allclose(xm.aggregated_jaccard_index(true, labels, **OPTIONS), expected)


def test_aji_is_nan_for_a_predicted_background_on_a_device(select_backend):
    backend = select_backend("torch-device")
    true, pred = backend([[0, 1, 2]] * 2), backend([[0, 1, 2], [3, 1, 2]])
    options = {"axis": 1, "background_label": 0, "n_classes": 3, "n_clusters": 4}
    backend.assert_close(xm.aggregated_jaccard_index(true, pred, **options), [np.nan, 2 / 3])
