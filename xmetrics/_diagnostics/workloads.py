"""Public calls on seeded data that together reach every tuned kernel.

Each workload takes `convert`, which copies a NumPy array to a device, and returns a list of
results.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from .._comparing.agreement import agreement
from .._contingency.contingency import Contingency
from .._contingency.scoring import plan_scoring
from .._core import LabelOptions, make_request
from .._evaluate import evaluate, evaluate_internal
from .._kernels.labels.planned_counting import sum_planned_scores
from .._neighbors import find_neighbors
from .._scores.graph_structure import modularity_score
from .._soft import evaluate_soft
from .._structures import EdgeList

type Convert = Callable[[Array], Array]

LABEL_TOLERANCE, FEATURE_TOLERANCE = 1e-9, 1e-6
# Scores whose statistics are summed in one pass over the table.
SINGLE_PASS_SCORES = "ari", "v_measure", "purity", "bcubed_f", "mbo", "perplexity"


class Workload(NamedTuple):
    run: Callable[[Convert], list[Any]]
    tolerance: float  # relative, or absolute for values below 1
    host_only: bool = False  # its tuned kernels exist only on the host


def make_labels(sample_count: int, label_count: int, seed: int = 0) -> tuple[Array, Array]:
    """Return two int64 vectors of labels that agree on about half of the samples."""
    rng = np.random.default_rng(seed)
    true, unrelated = rng.integers(label_count, size=(2, sample_count))
    return true, np.where(rng.random(sample_count) < 0.5, true, unrelated)


def make_blobs(
    sample_count: int, feature_count: int, cluster_count: int = 5
) -> tuple[Array, Array]:
    """Return float32 features in overlapping clusters, and their labels."""
    rng = np.random.default_rng(0)
    labels = rng.permutation(sample_count) % cluster_count
    centroids = 2 * rng.normal(size=(cluster_count, feature_count))
    features = 10 + centroids[labels] + rng.normal(size=(sample_count, feature_count))
    return features.astype(np.float32), labels


def _evaluate_labels(convert: Convert, true: Array, pred: Array, *names: str) -> list[Any]:
    return [*evaluate(convert(true), convert(pred), names).values()]


def score_labels(convert: Convert) -> list[Any]:
    labels = make_labels(5000, 10)
    return [
        *_evaluate_labels(convert, *labels, *SINGLE_PASS_SCORES),
        *_evaluate_labels(convert, *labels, "accuracy", "ami"),
    ]


def score_many_labels(convert: Convert) -> list[Any]:
    return _evaluate_labels(convert, *make_labels(1 << 18, 300), "ari", "v_measure", "accuracy")


def accumulate_table(convert: Convert) -> list[Any]:
    true, pred = map(convert, make_labels(5000, 10))
    table = Contingency(10, 10).update(true, pred).update(pred, true)
    weights = convert(np.arange(5000, dtype=np.float32) % 7 / 4)
    weighted = evaluate(true, pred, ["nmi"], sample_weight=weights, ignore_label=3)
    return [table.counts, *weighted.values()]


def score_declared_batches(convert: Convert) -> list[Any]:
    true, pred = (convert(labels.reshape(2, -1)) for labels in make_labels(2200, 10))
    options = {"axis": -1, "n_classes": 10, "n_clusters": 10}
    scores = evaluate(true, pred, ["ari", "v_measure"], **options)
    # The sum that `MeanScore` takes, without importing torchmetrics.
    request, sums = make_request("ari", "label", options, LabelOptions), None
    if batch := plan_scoring(true, pred, request, request.options):
        with batch.plan.backend.scope():
            sums = sum_planned_scores(batch.plan, batch.arrays, request, batch.plan.backend)
    total = sums[0] if sums else scores["ari"][0] + scores["ari"][1]
    weights = convert(np.arange(1100, dtype=np.float32) % 7)
    table = Contingency(10, 10).update(true, pred).update(pred, true, sample_weight=weights)
    return [*scores.values(), total, table.counts]


def score_masks_and_logits(convert: Convert) -> list[Any]:
    true, pred = make_labels(4096, 6)
    masks = np.eye(6, dtype=bool)[true]
    logits = np.random.default_rng(0).random((4096, 6), np.float32) + np.eye(6, dtype="f")[pred]
    table = Contingency(class_axis=1, cluster_axis=1).update(convert(masks), convert(logits))
    return [table.counts]


def score_sparse_tables(convert: Convert) -> list[Any]:
    true, pred = make_labels(1 << 17, 5000)
    unrelated = make_labels(12_000, 3000)[0], make_labels(12_000, 3000, seed=1)[0]
    segments = np.arange(1 << 17) // 40 * 1000
    return [
        *_evaluate_labels(convert, true, pred, "v_measure"),
        *_evaluate_labels(convert, true * 100_003, pred, "ari"),
        *_evaluate_labels(convert, *unrelated, "accuracy"),
        *_evaluate_labels(convert, segments, np.roll(segments, 5), "vi"),
    ]


def score_all_pairs(convert: Convert) -> list[Any]:
    return [agreement(convert(np.stack([*make_labels(2000, 4), *make_labels(2000, 6)])), "ari")]


def score_blobs(shape: tuple[int, ...], names: list[str], convert: Convert, **options: Any) -> Any:
    """Return the internal indices `names` of features of `shape` from `make_blobs`."""
    features, labels = map(convert, make_blobs(*shape))
    return [*evaluate_internal(features, labels, names, progress=False, **options).values()]


def score_stacks(convert: Convert) -> list[Any]:
    features, labels = make_blobs(300, 8)
    stack = np.stack([(labels + np.arange(300) // size) % 5 for size in range(40, 360, 40)])
    names = "silhouette", "dunn"
    return [*evaluate_internal(convert(features), convert(stack), names, axis=-1).values()]


def score_neighborhoods(convert: Convert) -> list[Any]:
    names = ["knn_accuracy", "lisi_samples", "graph_connectivity"]
    features, labels = map(convert, make_blobs(300, 8))
    graph, options = find_neighbors(features, 3), {"n_neighbors": 3, "connection": "strong"}
    return [
        *evaluate_internal(features, labels, names).values(),
        *evaluate_internal(graph, labels, "graph_connectivity", **options).values(),
    ]


def score_host_containers(convert: Convert) -> list[Any]:
    from scipy.sparse import csr_array
    from scipy.spatial.distance import pdist

    features, labels = make_blobs(300, 8)
    condensed, weights = convert(pdist(features).astype(np.float32)), 1 + np.arange(300) % 3
    probabilities = np.random.default_rng(0).dirichlet([1] * 6, 300)
    return [
        *evaluate_soft(labels, convert(probabilities), ["nmi"]).values(),
        *evaluate(labels, convert(weights), ["accuracy"], sample_weight=weights / 2).values(),
        *score_blobs((300, 8), ["DB"], convert),
        *evaluate_internal(csr_array(features), labels, "silhouette").values(),
        *evaluate_internal(condensed, labels, "silhouette", metric="precomputed").values(),
        *score_blobs((300, 8), ["DB"], convert, sample_weight=weights),
    ]


def search_blobs(convert: Convert) -> list[Any]:
    return [*find_neighbors(convert(make_blobs(200, 40)[0]), 5, progress=False)]


def score_graphs(convert: Convert) -> list[Any]:
    edges = EdgeList(convert(np.stack(make_labels(5000, 300))), convert(np.arange(5000.0) % 7))
    return [modularity_score(edges, convert(np.arange(300) % 5))]


WORKLOADS = {
    "labels": Workload(score_labels, LABEL_TOLERANCE),
    "table updates": Workload(accumulate_table, LABEL_TOLERANCE),
    "centroids": Workload(
        partial(score_blobs, (2000, 8), ["CH", "DB", "det_ratio"]), FEATURE_TOLERANCE
    ),
    "many labels": Workload(score_many_labels, LABEL_TOLERANCE),
    "declared batches": Workload(score_declared_batches, LABEL_TOLERANCE),
    "masks and logits": Workload(score_masks_and_logits, LABEL_TOLERANCE),
    "sparse tables": Workload(score_sparse_tables, LABEL_TOLERANCE, host_only=True),
    "all pairs": Workload(score_all_pairs, LABEL_TOLERANCE, host_only=True),
    "distances": Workload(
        partial(score_blobs, (1200, 40), ["silhouette_samples", "dunn"]), FEATURE_TOLERANCE
    ),
    "pruned distances": Workload(
        partial(score_blobs, (50_000, 40, 100), ["silhouette_samples"]), FEATURE_TOLERANCE
    ),
    "cosine distances": Workload(
        partial(score_blobs, (1200, 40), ["silhouette"], metric="cosine"), FEATURE_TOLERANCE
    ),
    "neighbour scores": Workload(score_neighborhoods, FEATURE_TOLERANCE, host_only=True),
    "density": Workload(partial(score_blobs, (300, 3), ["dbcv"]), FEATURE_TOLERANCE),
    "neighbors": Workload(search_blobs, FEATURE_TOLERANCE),
    "distance ranks": Workload(
        partial(score_blobs, (400, 3), ["CI", "GAI"]), FEATURE_TOLERANCE, host_only=True
    ),
    "stacks": Workload(score_stacks, FEATURE_TOLERANCE),
    "graphs": Workload(score_graphs, LABEL_TOLERANCE),
    "other inputs": Workload(score_host_containers, FEATURE_TOLERANCE, host_only=True),
}
BASIC_WORKLOADS = "labels", "table updates", "centroids"  # for devices without tuned kernels
