"""Each recipe of the manual against its protocol's definition in plain NumPy."""

import doctest
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from support.helpers import (
    ROOT,
    compute_crosstab,
    compute_reference_indices,
    make_blobs,
    make_labels,
)

import xmetrics as xm

TRUE, PRED = make_labels(400, 5, 7)


def load_definitions(page_name):
    """Return the namespace of a page's imports, functions and tables, without its other calls."""
    namespace, text = {}, (ROOT / "docs" / page_name).read_text("utf-8")
    for example in doctest.DocTestParser().get_examples(text):
        if example.source.startswith(("import ", "def ")) or "= xm.Contingency(" in example.source:
            exec(example.source, namespace)
    return SimpleNamespace(**namespace)


def compute_entropies(true, pred, base=None):
    """Return the entropy of the classes, that of the clusters, and their joint entropy."""
    counts = compute_crosstab(true, pred)
    return [entropy(p, base=base) for p in (counts.sum(1), counts.sum(0), counts.ravel())]


def find_same_cluster_pairs(labels):
    return (labels[:, None] == labels)[np.triu_indices(len(labels), 1)]


def compute_nmi(true, pred):
    classes, clusters, joint_entropy = compute_entropies(true, pred)
    return 2 * (classes + clusters - joint_entropy) / (classes + clusters)


def compute_ari(true, pred):
    a, b = find_same_cluster_pairs(true), find_same_cluster_pairs(pred)
    chance = a.mean() * b.mean()
    return ((a & b).mean() - chance) / ((a.mean() + b.mean()) / 2 - chance)


def compute_pairwise_f(true, pred):
    a, b = find_same_cluster_pairs(true), find_same_cluster_pairs(pred)
    return compute_harmonic_mean(a[b].mean(), b[a].mean())


def compute_harmonic_mean(a, b):
    return 2 / (1 / a + 1 / b)


def find_correct_samples(true, pred):
    counts = compute_crosstab(true, pred)
    _, cluster_of_class = linear_sum_assignment(counts, maximize=True)
    return np.unique(pred)[cluster_of_class[true]] == pred


def compute_iou(a, b):
    return (a & b).sum() / (a | b).sum()


def assert_score_values(scores, expected):
    assert list(scores.values()) == pytest.approx(expected)


def test_deep_clustering_recipe_follows_its_protocol():
    scores = xm.evaluate(TRUE, np.eye(7)[PRED], ["acc", "nmi", "ari"], cluster_axis=-1)
    assert_score_values(
        scores,
        [find_correct_samples(TRUE, PRED).mean(), compute_nmi(TRUE, PRED), compute_ari(TRUE, PRED)],
    )


def test_category_discovery_recipe_follows_its_protocol():
    matching, is_correct, is_old_class = (
        xm.Contingency().update(TRUE, PRED).matching(),
        find_correct_samples(TRUE, PRED),
        TRUE < 2,
    )
    actual = [matching.accuracy(), matching.accuracy([0, 1]), matching.accuracy([2, 3, 4])]
    assert actual == pytest.approx(
        [is_correct.mean(), is_correct[is_old_class].mean(), is_correct[~is_old_class].mean()]
    )
    old_class_accuracy = find_correct_samples(TRUE[is_old_class], PRED[is_old_class]).mean()
    assert xm.clustering_accuracy(TRUE, PRED, mask=is_old_class) == pytest.approx(
        old_class_accuracy
    )


def test_unsupervised_segmentation_recipe_follows_its_protocol():
    table = xm.Contingency(n_classes=7, n_clusters=7, ignore_label=255)
    table.update(TRUE[:99], PRED[:99]).update(np.r_[TRUE[99:], 255], np.r_[PRED[99:], 0])
    counts = np.pad(compute_crosstab(TRUE, PRED), [(0, 2), (0, 0)])  # two classes are absent
    pairs = zip(*linear_sum_assignment(counts, maximize=True), strict=True)
    iou = [compute_iou(np.equal(TRUE, i), np.equal(PRED, j)) for i, j in pairs]
    assert table.score("miou") == pytest.approx(np.mean(iou[:5]))
    assert sum(table.matching().iou().values()) / 7 == pytest.approx(np.mean(iou))


@pytest.mark.parametrize("is_one_hot", [False, True])
def test_object_discovery_recipe_follows_its_protocol(is_one_hot):
    objects, slots = make_labels((3, 9, 9), 4, 5)
    inputs, options = (objects, slots), {"axis": (-2, -1), "background_label": 0}
    if is_one_hot:
        inputs = [np.moveaxis(np.eye(5)[x], -1, 1) for x in inputs]
        options |= {"class_axis": 1, "cluster_axis": 1}
    scores = xm.evaluate(*inputs, ["ari", "mbo"], **options)
    for image, (true, pred) in enumerate(zip(objects, slots, strict=True)):
        best_ious = [max(compute_iou(true == i, pred == j) for j in range(5)) for i in (1, 2, 3)]
        assert scores["ari"][image] == pytest.approx(compute_ari(true[true > 0], pred[true > 0]))
        assert scores["mbo"][image] == pytest.approx(np.mean(best_ious))


def test_speech_unit_recipe_follows_its_protocol():
    (phones, units, joint_entropy), joint = (
        compute_entropies(TRUE, PRED),
        compute_crosstab(TRUE, PRED) / len(TRUE),
    )
    expected = [(phones + units - joint_entropy) / phones, joint.max(0).sum(), joint.max(1).sum()]
    assert_score_values(xm.evaluate(TRUE, PRED, ["pnmi", "purity", "inverse_purity"]), expected)


def test_connectomics_recipe_follows_its_protocol():
    scores = xm.evaluate(TRUE, PRED, ["f_measure", "vi_split", "vi_merge"], ignore_label=0)
    true, pred = TRUE[TRUE > 0], PRED[TRUE > 0]
    neurons, segments, joint_entropy = compute_entropies(true, pred, base=2)
    actual = [scores["f_measure"], scores["vi_split"] / np.log(2), scores["vi_merge"] / np.log(2)]
    assert actual == pytest.approx(
        [compute_pairwise_f(true, pred), joint_entropy - neurons, joint_entropy - segments]
    )


@pytest.mark.parametrize("noise_label", [None, -1])
def test_face_clustering_recipe_follows_its_protocol(noise_label):
    pred = np.where(PRED == 0, 100 + np.arange(400), PRED) if noise_label else PRED
    same_cluster_masks = [x[:, None] == x for x in (TRUE, pred)]
    recall, precision = (
        np.mean((same_cluster_masks[0] & same_cluster_masks[1]).sum(1) / x.sum(1))
        for x in same_cluster_masks
    )
    scores = xm.evaluate(TRUE, PRED - 1, ["f_measure", "bcubed_f", "nmi"], noise_label=noise_label)
    assert_score_values(
        scores,
        [
            compute_pairwise_f(TRUE, pred),
            compute_harmonic_mean(precision, recall),
            compute_nmi(TRUE, pred),
        ],
    )


def test_single_cell_recipe_follows_its_protocol():
    cell_types = np.arange(120) % 4
    candidates = {0.2: cell_types // 2, 1.0: np.where(np.arange(120) < 9, 4, cell_types)}
    report = xm.compare(candidates, ["nmi", "ari"], labels_true=cell_types)
    assert report["nmi"] == pytest.approx([compute_nmi(cell_types, x) for x in candidates.values()])
    assert report["ari"] == pytest.approx([compute_ari(cell_types, x) for x in candidates.values()])


def test_label_width_recipe_follows_scib():
    X, cell_types = make_blobs(121, 3, 4)
    batches = np.where(cell_types < 2, 0, np.arange(121) % 3)  # types 0 and 1 are isolated
    widths = (compute_reference_indices(X, cell_types)["silhouette_samples"] + 1) / 2
    isolated_width = np.mean([widths[cell_types == label].mean() for label in (0, 1)])
    scores = load_definitions("single_cell.md").compute_label_widths(X, cell_types, batches)
    assert_score_values(scores, [widths.mean(), isolated_width])


def test_principal_component_recipe_follows_scib():
    X, batches = make_blobs(120, 5, 3)
    corrected = X - 0.7 * np.stack([X[batches == batch].mean(0) for batch in range(3)])[batches]

    def regress_components(X):
        components, singular_values, _ = np.linalg.svd(X - X.mean(0), full_matrices=False)
        residuals = np.linalg.lstsq(np.eye(3)[batches], components)[1]  # of unit-norm components
        return np.average(1 - residuals, weights=singular_values**2)

    compare_variance = load_definitions("single_cell.md").compare_batch_variance
    expected = 1 - regress_components(corrected) / regress_components(X)
    assert compare_variance(X, corrected, batches) == pytest.approx(expected)
    assert compare_variance(corrected, X, batches) == 0


def test_mteb_recipe_follows_its_protocol():
    draws = np.random.default_rng(0).integers(400, size=(3, 500))
    expected = [compute_nmi(TRUE[rows], PRED[rows]) for rows in draws]  # V-measure at beta = 1
    assert xm.v_measure_score(TRUE[draws], PRED[draws], axis=-1) == pytest.approx(expected)


def test_dino_recipe_follows_its_protocol():
    X, labels = make_blobs(300, 6, 5, spread=4)
    unit_rows = X / np.linalg.norm(X, axis=1, keepdims=True)
    cosines = unit_rows[200:] @ unit_rows[:200].T
    is_neighbor = cosines >= np.sort(cosines)[:, [-20]]
    votes = (is_neighbor * np.exp(cosines / 0.07)) @ np.eye(5)[labels[:200]]
    actual = xm.knn_accuracy_score(
        X[:200], labels[:200], queries=X[200:], query_labels=labels[200:]
    )
    assert actual == pytest.approx(np.mean(votes.argmax(1) == labels[200:]))


def test_metric_learning_recipe_follows_its_protocol():
    X, labels = make_blobs(100, 6, 5, spread=4)
    matches = labels[cdist(X, X).argsort(1)[:, 1:20]] == labels[:, None]  # R = 19
    precisions = matches.cumsum(1) / np.arange(1, 20)
    scores = xm.evaluate_internal(X, labels, ["precision_at_1", "r_precision", "map_at_r"])
    assert_score_values(
        scores, [matches[:, 0].mean(), matches.mean(), np.mean(matches * precisions)]
    )
    recall = xm.recall_at_k_score(xm.find_neighbors(X, 4), labels, n_neighbors=2)
    assert recall == pytest.approx(matches[:, :2].any(1).mean())


def test_graph_clustering_recipe_follows_dmon():
    upper = np.triu(
        np.random.default_rng(0).random((400, 400)) < 0.02 + 0.1 * np.eye(5)[TRUE].T[TRUE]
    )
    adjacency, is_within = upper | upper.T, PRED[:, None] == PRED
    degrees, edges = adjacency.sum(0), xm.EdgeList(np.stack(np.nonzero(adjacency)))
    excess = (adjacency - np.outer(degrees, degrees) / degrees.sum()) / degrees.sum()
    report = xm.compare({"model": PRED}, ["modularity", "conductance"], adjacency=edges)
    assert report["modularity"] == pytest.approx([excess[is_within].sum()])
    assert report["conductance"] == pytest.approx([adjacency[~is_within].sum() / degrees.sum()])


def test_threshold_sweep_recipe_follows_stardist():
    (cells, detected), thresholds = make_labels((6, 12), 4), [0.25, 0.5, 0.75]
    match_counts, object_count = np.zeros(3), 0
    for true, pred in zip(cells, detected, strict=True):
        objects, detections = np.unique(true[true > 0]), np.unique(pred[pred > 0])
        ious = np.array([[compute_iou(true == i, pred == j) for j in detections] for i in objects])
        object_count += len(objects) + len(detections)
        for index, threshold in enumerate(thresholds):
            is_match = ious >= threshold
            match_counts[index] += is_match[linear_sum_assignment(is_match, maximize=True)].sum()
    options = {"axis": -1, "background_label": 0, "noise_label": 0, "strict_threshold": False}
    total = xm.instance_counts(cells, detected, iou_threshold=thresholds, **options).sum_items()
    assert total.average_precision == pytest.approx(match_counts / (object_count - match_counts))
    assert total.f1 == pytest.approx(2 * match_counts / object_count)


def run_trainer_epoch(page, batches):
    for index, (true, logits) in enumerate(batches):
        padded = SimpleNamespace(label_ids=np.r_[true, -100], predictions=np.r_[logits, logits[:1]])
        scores = page.compute_metrics(padded, compute_result=index == len(batches) - 1)
    return scores


def run_ignite_epoch(page, batches):
    engine = SimpleNamespace(state=SimpleNamespace(metrics={}))
    page.reset_table(engine)
    for true, logits in batches:
        engine.state.output = logits, true
        page.count_batch(engine)
    page.write_scores(engine)
    return engine.state.metrics


@pytest.mark.parametrize("run_epoch", [run_trainer_epoch, run_ignite_epoch])
def test_framework_callbacks_score_each_epoch_separately(run_epoch):
    page = load_definitions("frameworks.md")
    for pred in PRED[::-1], PRED:
        scores = run_epoch(page, [(TRUE[rows], np.eye(7)[pred[rows]]) for rows in np.s_[:99, 99:]])
    assert_score_values(
        scores,
        [find_correct_samples(TRUE, PRED).mean(), compute_nmi(TRUE, PRED), compute_ari(TRUE, PRED)],
    )
