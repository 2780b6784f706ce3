"""Modularity, conductance and normalized cut: values, options and undefined cases."""

import json
import tracemalloc

import numpy as np
import pytest
from support.graphs import GRAPH_SCORES, compute_graph_scores, make_graph
from support.helpers import DATA

import xmetrics as xm

REFERENCE = json.loads((DATA / "graph_reference.json").read_text("utf-8"))
RECORDS = [record for record in REFERENCE["records"] if record["metric"] in GRAPH_SCORES]
ADJACENCY, LABELS = make_graph()
PATH = np.array([[0.0, 1, 0, 0], [1, 0, 2, 0], [0, 2, 0, 1], [0, 0, 1, 0]])
SCALAR_SCORES = [name for name in GRAPH_SCORES if name != "conductance_per_cluster"]


def compute_on_subgraph(name, labels, keep):
    if not keep.any():
        return np.nan
    return compute_graph_scores(ADJACENCY[keep][:, keep], labels[keep])[name]


@pytest.mark.parametrize("record", RECORDS, ids=lambda r: f"{r['metric']}-{r['peer']}")
def test_scores_match_the_peers(backend, record):
    assert ADJACENCY.sum() == pytest.approx(REFERENCE["inputs"]["graph_sum"])
    parameters = record["parameters"]
    adjacency = ADJACENCY if parameters["directed"] else ADJACENCY + ADJACENCY.T
    adjacency = adjacency if parameters.get("weighted", True) else 1.0 * (adjacency > 0)
    adjacency = adjacency + np.diag(adjacency.diagonal()) * parameters["double_loops"]
    options = {key: parameters[key] for key in parameters.keys() & {"resolution"}}
    actual = GRAPH_SCORES[record["metric"]](backend(adjacency), backend(LABELS), **options)
    backend.assert_close(actual, record["peer_value"], rtol=1e-12)


@pytest.mark.also_on("triton")
@pytest.mark.parametrize("name", GRAPH_SCORES)
def test_masked_and_noise_nodes_are_dropped_with_their_edges(backend, name):
    mask, adjacency = np.arange(40) % 5 > 0, ADJACENCY.copy()
    adjacency[5], adjacency[:, 10] = np.nan, -1
    labels = np.where(mask, 7 * LABELS - 1, 1000)
    actual = GRAPH_SCORES[name](
        backend(adjacency), backend(labels), mask=backend(mask), noise_label=-1
    )
    backend.assert_close(actual, compute_on_subgraph(name, labels, mask & (labels != -1)))


@pytest.mark.parametrize(
    ("labels", "noise_label"),
    [
        (np.array(["-1", "b", "c", "d"])[LABELS], -1),
        ([None if i == 0 else "abcd"[label] for i, label in enumerate(LABELS)], "a"),
        (np.where(np.arange(40) == 0, np.nan, LABELS), 0),
        (LABELS * 2**60 - 5, -5),
        (LABELS.astype(np.uint8)[:, None], 0),
    ],
    ids=["strings", "missing strings", "missing floats", "large", "column"],
)
def test_labels_are_names(labels, noise_label):
    mask = np.arange(40) > 0
    actual = xm.conductance_score(
        ADJACENCY, labels, average=None, mask=mask, noise_label=noise_label
    )
    expected = compute_on_subgraph("conductance_per_cluster", LABELS, mask & (LABELS > 0))
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("name", SCALAR_SCORES)
def test_a_stack_gives_one_score_per_labelling(backend, name):
    stack = np.stack([LABELS, np.full(40, -1), np.arange(40) // 3, LABELS % 2])
    mask = np.arange(40) != np.arange(4)[:, None]
    actual = GRAPH_SCORES[name](
        backend(ADJACENCY),
        backend(stack.reshape(2, 2, 40)),
        axis=-1,
        mask=backend(mask.reshape(2, 2, 40)),
        noise_label=-1,
    )
    expected = [
        compute_on_subgraph(name, y, m & (y >= 0)) for y, m in zip(stack, mask, strict=True)
    ]
    backend.assert_close(actual, np.reshape(expected, (2, 2)))


@pytest.mark.parametrize("name", SCALAR_SCORES)
def test_groups_are_scored_as_separate_graphs(backend, name):
    groups, mask = np.arange(40) % 2 * 2, np.arange(40) != 3
    actual = GRAPH_SCORES[name](
        backend(ADJACENCY), backend(LABELS), groups=backend(groups), n_groups=4, mask=backend(mask)
    )
    expected = [compute_on_subgraph(name, LABELS, mask & (groups == group)) for group in range(4)]
    backend.assert_close(actual, expected)


def test_groups_without_a_kept_node_are_nan(backend):
    actual = xm.modularity_score(
        backend(PATH), [-1] * 4, groups=list("aabb"), noise_label=-1, force_finite=False
    )
    backend.assert_close(actual, [np.nan, np.nan])


@pytest.mark.parametrize("name", SCALAR_SCORES)
def test_an_isolated_node_in_its_own_cluster_changes_nothing(name):
    labels = np.where(np.arange(40) == 39, 9, LABELS)
    expected = compute_on_subgraph(name, LABELS, np.arange(40) < 39)
    assert GRAPH_SCORES[name](ADJACENCY, labels) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "adjacency", "labels", "options", "fallback"),
    [
        ("modularity", 0 * PATH, [0, 0, 1, 1], {}, -1),
        ("modularity", xm.EdgeList([[], []]), [0, 1], {"resolution": 3}, -3),
        ("conductance_pooled", PATH, [0, 0, 0, 0], {}, 1),
        ("conductance_pooled", np.pad(PATH, (0, 1)), [0, 0, 0, 0, 1], {}, 1),
        ("conductance_mean", PATH, [0, 0, 0, -1], {"noise_label": -1}, 1),
        ("conductance_per_cluster", PATH, [0, 0, 0, 0], {}, [1]),
        ("normalized_cut", PATH, [0, 0, 0, 0], {}, 1e10),
        ("normalized_cut", 0 * PATH, [0, 0, 1, 1], {}, 1e10),
    ],
)
def test_an_undefined_score_is_the_worst_value(backend, name, adjacency, labels, options, fallback):
    score, labels = GRAPH_SCORES[name], backend(labels)
    backend.assert_close(score(adjacency, labels, **options), fallback)
    actual = score(adjacency, labels, finite_value=7, **options)
    backend.assert_close(actual, np.full(np.shape(fallback), 7))
    with pytest.raises(ValueError, match=r"is undefined when .* force_finite=True"):
        score(adjacency, labels, force_finite=False, **options)


def test_the_modularity_of_one_cluster_is_defined():
    assert xm.modularity_score(PATH, [0] * 4, resolution=0.25, force_finite=False) == 0.75


def test_the_conductance_of_a_directed_cluster_is_not_clamped():
    assert xm.conductance_score([[0, 3], [1, 0]], [0, 1], average=None).tolist() == [3, 1]


def test_a_small_cut_beside_a_large_volume_keeps_its_digits():
    actual = xm.conductance_score([[1e20, 1], [1, 3]], [0, 1], average=None)
    assert actual.tolist() == [0.25, 0.25]


@pytest.mark.parametrize("scale", [1e-300, 1e300])
@pytest.mark.parametrize("name", GRAPH_SCORES)
def test_the_scale_of_the_weights_changes_nothing(name, scale):
    actual = GRAPH_SCORES[name](scale * ADJACENCY, LABELS)
    np.testing.assert_allclose(actual, compute_graph_scores(ADJACENCY, LABELS)[name])


@pytest.mark.parametrize("backend_name", ["numpy", "numpy-portable"])
def test_memory_follows_the_edges_and_the_clusters(select_backend, backend_name):
    select_backend(backend_name)
    nodes = np.arange(200_000)
    ring = xm.EdgeList(np.stack([nodes, np.roll(nodes, 1)]))
    xm.modularity_score(ring, nodes // 2)  # compiles
    tracemalloc.start()
    value = xm.modularity_score(ring, nodes // 2)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert value == pytest.approx(0.5 - 1e-5, rel=1e-9)
    assert peak_bytes < 200 * len(nodes)


@pytest.mark.parametrize(
    ("labels", "options", "error", "message"),
    [
        ([0, 1, 1], {}, ValueError, r"4 nodes and labels has shape \(3,\)"),
        ([[0, 0, 1, 1]] * 2, {}, ValueError, "pass axis=1"),
        ([0, 0, 1, None], {}, ValueError, "missing values"),
        ([0, 0, 1, 1], {"mask": [False] * 4}, ValueError, "Every sample is dropped"),
        ([None] * 4, {"mask": [False] * 4, "noise_label": "a"}, ValueError, "Every sample"),
        ([0] * 4, {"noise_label": 0}, ValueError, "has noise_label=0"),
        (np.uint8([0, 0, 1, 255]), {"noise_label": -1}, ValueError, "noise_label=255"),
        ([0, 0, 1, 1], {"noise_label": 0, "noise": "singletons"}, ValueError, "drop noise"),
        ([0, 0, 1, 1], {"sample_weight": [1] * 4}, TypeError, "'sample_weight' is not an option"),
        ([0, 0, 1, 1], {"average": "macro"}, ValueError, "'pooled', 'mean', None"),
        ([[0, 0, 1, 1]], {"average": None, "axis": 1}, ValueError, "cannot be stacked"),
        ([0, 0, 1, 1], {"groups": [0, 0, 0, 2**40]}, MemoryError, "Number the groups"),
    ],
)
def test_bad_labels_and_options_raise(labels, options, error, message):
    with pytest.raises(error, match=message):
        xm.conductance_score(PATH, labels, **options)


@pytest.mark.parametrize("resolution", [-1, np.nan, np.inf, "1", None])
def test_a_bad_resolution_raises(resolution):
    with pytest.raises(ValueError, match="resolution must be a finite, non-negative number"):
        xm.modularity_score(PATH, [0, 0, 1, 1], resolution=resolution)


@pytest.mark.parametrize(
    "call",
    [
        lambda name: xm.evaluate(LABELS, LABELS, [name]),
        lambda name: xm.evaluate_internal(ADJACENCY, LABELS, [name]),
        lambda name: xm.compare([LABELS], [name], X=ADJACENCY),
        lambda name: xm.ClusteringMetric(LABELS, LABELS, ADJACENCY).get_metric_by_name(name),
        xm.scorer,
    ],
    ids=["evaluate", "evaluate_internal", "compare", "ClusteringMetric", "scorer"],
)
def test_a_graph_score_without_an_adjacency_raises(call):
    with pytest.raises(ValueError, match=r"'ncut' needs the adjacency.*adjacency="):
        call("ncut")
