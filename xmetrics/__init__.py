"""Clustering metrics, written once for NumPy, PyTorch, CuPy and JAX arrays."""

from ._comparing.agreement import agreement
from ._comparing.cluster_report import cluster_report
from ._comparing.compare import compare
from ._comparing.interval import interval
from ._comparing.scorer import scorer
from ._contingency.contingency import Contingency
from ._contingency.half_samples import Interval
from ._contingency.matching import Matching
from ._contingency.matrix import contingency_matrix
from ._evaluate import (
    SplitMerge,
    evaluate,
    evaluate_internal,
    homogeneity_completeness_v_measure,
    variation_of_information_parts,
)
from ._neighbors import find_neighbors
from ._partition.moments import Moments
from ._report import Report
from ._scores.assignment import (
    clustering_accuracy,
    matched_f1_score,
    mean_iou,
    normalized_clustering_accuracy,
    pair_sets_index,
)
from ._scores.batch_mixing import (
    clisi_score,
    graph_connectivity_score,
    ilisi_score,
    kbet_score,
    lisi_samples,
)
from ._scores.cluster_usage import (
    cluster_entropy,
    cluster_perplexity,
    coverage,
    largest_cluster_share,
    used_clusters,
)
from ._scores.density import density_based_clustering_validation_index
from ._scores.determinants import det_ratio_index, ksq_detw_index, log_det_ratio_index
from ._scores.dispersion import (
    ball_hall_index,
    banfeld_raftery_index,
    beale_index,
    calinski_harabasz_index,
    davies_bouldin_index,
    hartigan_index,
    log_ss_ratio_index,
    mean_squared_error_index,
    r_squared_index,
    sum_squared_error_index,
    xie_beni_index,
)
from ._scores.distance_based import (
    duda_hart_index,
    dunn_index,
    silhouette_index,
    silhouette_samples,
    simplified_silhouette_index,
)
from ._scores.distance_ranks import c_index, gamma_index, gplus_index, mcclain_rao_index, tau_index
from ._scores.graph_structure import conductance_score, modularity_score, normalized_cut_score
from ._scores.information import (
    adjusted_mutual_info_score,
    completeness_score,
    entropy_score,
    homogeneity_score,
    mutual_info_score,
    normalized_mutual_info_score,
    normalized_variation_of_information,
    v_measure_score,
    variation_of_information,
    variation_of_information_merge,
    variation_of_information_split,
)
from ._scores.instances import (
    InstanceCounts,
    aggregated_jaccard_index,
    instance_average_precision_score,
    instance_counts,
    instance_f1_score,
    panoptic_quality,
)
from ._scores.pair_counting import (
    adjusted_rand_score,
    czekanowski_dice_score,
    f_measure_score,
    fowlkes_mallows_score,
    gamma_score,
    gplus_score,
    hubert_gamma_score,
    jaccard_score,
    kulczynski_score,
    mc_nemar_score,
    pair_confusion_matrix,
    phi_score,
    precision_score,
    rand_score,
    recall_score,
    rogers_tanimoto_score,
    russel_rao_score,
    sokal_sneath1_score,
    sokal_sneath2_score,
    tau_score,
)
from ._scores.retrieval import (
    knn_accuracy_score,
    map_at_r_score,
    neighbor_purity_score,
    precision_at_1_score,
    r_precision_score,
    recall_at_k_score,
)
from ._scores.set_overlap import (
    bcubed_f_score,
    bcubed_precision_score,
    bcubed_recall_score,
    inverse_purity_score,
    mean_best_overlap,
    purity_score,
)
from ._scores.spatial import abnormal_spot_score, chaos_score
from ._soft import evaluate_soft
from ._structures import EdgeList, Neighbors
from .clustering import ClusteringMetric

__version__ = "0.3.0"

# scikit-learn's names.
calinski_harabasz_score = calinski_harabasz_index
davies_bouldin_score = davies_bouldin_index
silhouette_score = silhouette_index

__all__ = [
    "ClusteringMetric",
    "Contingency",
    "EdgeList",
    "InstanceCounts",
    "Interval",
    "Matching",
    "Moments",
    "Neighbors",
    "Report",
    "SplitMerge",
    "abnormal_spot_score",
    "adjusted_mutual_info_score",
    "adjusted_rand_score",
    "aggregated_jaccard_index",
    "agreement",
    "ball_hall_index",
    "banfeld_raftery_index",
    "bcubed_f_score",
    "bcubed_precision_score",
    "bcubed_recall_score",
    "beale_index",
    "c_index",
    "calinski_harabasz_index",
    "calinski_harabasz_score",
    "chaos_score",
    "clisi_score",
    "cluster_entropy",
    "cluster_perplexity",
    "cluster_report",
    "clustering_accuracy",
    "compare",
    "completeness_score",
    "conductance_score",
    "contingency_matrix",
    "coverage",
    "czekanowski_dice_score",
    "davies_bouldin_index",
    "davies_bouldin_score",
    "density_based_clustering_validation_index",
    "det_ratio_index",
    "duda_hart_index",
    "dunn_index",
    "entropy_score",
    "evaluate",
    "evaluate_internal",
    "evaluate_soft",
    "f_measure_score",
    "find_neighbors",
    "fowlkes_mallows_score",
    "gamma_index",
    "gamma_score",
    "gplus_index",
    "gplus_score",
    "graph_connectivity_score",
    "hartigan_index",
    "homogeneity_completeness_v_measure",
    "homogeneity_score",
    "hubert_gamma_score",
    "ilisi_score",
    "instance_average_precision_score",
    "instance_counts",
    "instance_f1_score",
    "interval",
    "inverse_purity_score",
    "jaccard_score",
    "kbet_score",
    "knn_accuracy_score",
    "ksq_detw_index",
    "kulczynski_score",
    "largest_cluster_share",
    "lisi_samples",
    "log_det_ratio_index",
    "log_ss_ratio_index",
    "map_at_r_score",
    "matched_f1_score",
    "mc_nemar_score",
    "mcclain_rao_index",
    "mean_best_overlap",
    "mean_iou",
    "mean_squared_error_index",
    "modularity_score",
    "mutual_info_score",
    "neighbor_purity_score",
    "normalized_clustering_accuracy",
    "normalized_cut_score",
    "normalized_mutual_info_score",
    "normalized_variation_of_information",
    "pair_confusion_matrix",
    "pair_sets_index",
    "panoptic_quality",
    "phi_score",
    "precision_at_1_score",
    "precision_score",
    "purity_score",
    "r_precision_score",
    "r_squared_index",
    "rand_score",
    "recall_at_k_score",
    "recall_score",
    "rogers_tanimoto_score",
    "russel_rao_score",
    "scorer",
    "silhouette_index",
    "silhouette_samples",
    "silhouette_score",
    "simplified_silhouette_index",
    "sokal_sneath1_score",
    "sokal_sneath2_score",
    "sum_squared_error_index",
    "tau_index",
    "tau_score",
    "used_clusters",
    "v_measure_score",
    "variation_of_information",
    "variation_of_information_merge",
    "variation_of_information_parts",
    "variation_of_information_split",
    "xie_beni_index",
]
