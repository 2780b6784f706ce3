"""The statistics of each batch item from which the label scores are computed."""

from dataclasses import dataclass, fields
from typing import Any

from .._backends import Array


@dataclass(slots=True)
class Statistics:
    """Floats, or arrays of `xp` with shape (n_items,). Statistics that were not requested are 0.

    The sums measure disagreement rather than agreement, so that equal partitions give exactly 0.
    The capitalised names below are the flags of `LabelStatistics`.
    """

    xp: Any
    n_samples: Array
    n_classes: Array
    n_clusters: Array  # other than noise
    n_singletons: Array  # noise samples that count as clusters of one sample
    # ENTROPIES, in nats, of the class Y and the cluster P of a random sample.
    class_entropy: Array  # H(Y)
    cluster_entropy: Array  # H(P)
    split_entropy: Array  # H(P|Y)
    merge_entropy: Array  # H(Y|P)
    dependence: Array  # exactly 0 if, and only if, Y and P are independent
    # PAIRS of samples, each counted in both orders.
    shared_pairs: Array  # of one class and one cluster
    split_pairs: Array  # of one class but two clusters
    merged_pairs: Array  # of one cluster but two classes
    cross_class_pairs: Array  # of two classes
    cross_cluster_pairs: Array  # of two clusters
    # BCUBED: sums over the samples of the fraction of the sample's class that is in other clusters,
    # and of the fraction of its cluster that is in other classes.
    recall_error_sum: Array
    precision_error_sum: Array
    # PURITIES: the number of samples outside the largest cell of their class, or of their cluster.
    non_majority_count_by_class: Array
    non_majority_count_by_cluster: Array
    # BEST_IOU: the sum over the classes of the maximum IoU with any cluster.
    best_iou: Array
    # USAGE, of the clusters other than noise.
    usage_entropy: Array
    largest_cluster: Array
    n_clustered: Array


STATISTIC_NAMES = tuple(field.name for field in fields(Statistics)[1:])
