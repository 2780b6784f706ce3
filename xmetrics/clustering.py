"""A class with the interface of permetrics 2.1's `ClusteringMetric`."""

import functools
import math
from collections.abc import Mapping, Sequence
from inspect import Parameter
from typing import Any, ClassVar, Protocol, overload

from ._contingency.scoring import score_labels
from ._core import SCORES, Request, Score, add_shared_options, find_score, make_request
from ._partition.scoring import score_partition
from ._scores import (
    assignment,
    density,
    determinants,
    dispersion,
    distance_based,
    information,
    instances,
    pair_counting,
    set_overlap,
)
from ._scores.decorators import (
    SHARED_OPTIONS,
    InternalFunction,
    LabelFunction,
    describe_score,
    get_formula_options,
)

__all__ = ["ClusteringMetric"]

_DATA_ARGUMENTS = {"label": ("y_true", "y_pred"), "internal": ("X", "y_pred")}
_FALLBACK_OPTIONS = ("force_finite", "finite_value")
# permetrics' positional order, where it is not the score's options, then `_FALLBACK_OPTIONS`.
_POSITIONAL_OPTIONS = {
    "NMIS": _FALLBACK_OPTIONS,
    "SI": ("multi_output", *_FALLBACK_OPTIONS, "chunk_size"),
    "DI": ("use_modified", *_FALLBACK_OPTIONS),
    "DHI": ("chunk_size", *_FALLBACK_OPTIONS),
    "DBCVI": (*_FALLBACK_OPTIONS, "return_type"),
}


class _LabelMethod[**Options](Protocol):
    @overload
    def __call__(
        self, y_true: Any = None, y_pred: Any = None, *args: Options.args, **kwargs: Options.kwargs
    ) -> Any: ...
    @overload
    def __call__(
        self, y_true: Any, y_pred: Any, option: Any, /, *args: Any, **kwargs: Any
    ) -> Any: ...


class _InternalMethod[**Options](Protocol):
    @overload
    def __call__(
        self, X: Any = None, y_pred: Any = None, *args: Options.args, **kwargs: Options.kwargs
    ) -> Any: ...
    @overload
    def __call__(self, X: Any, y_pred: Any, option: Any, /, *args: Any, **kwargs: Any) -> Any: ...


@overload
def _make_method[**Options](function: LabelFunction[Options]) -> _LabelMethod[Options]: ...
@overload
def _make_method[**Options](function: InternalFunction[Options]) -> _InternalMethod[Options]: ...
def _make_method(function: Any) -> Any:
    """Return a score function as a method, with optional data and permetrics' positional order."""
    score = SCORES[function.__name__]
    signature, _ = add_shared_options(get_formula_options(score), SHARED_OPTIONS[score.kind])
    positional_names = (
        *_DATA_ARGUMENTS[score.kind],
        *_POSITIONAL_OPTIONS.get(score.code or "", (*score.options, *_FALLBACK_OPTIONS)),
    )
    options = {
        name: parameter
        for name, parameter in signature.parameters.items()
        if name != "force_finite"
    }
    positional = [
        options.pop(name).replace(kind=Parameter.POSITIONAL_OR_KEYWORD)
        if name in options
        else Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=None)
        for name in positional_names
    ]
    instance = Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)
    signature = signature.replace(parameters=[instance, *positional, *options.values()])

    @functools.wraps(function, ("__name__",), ())
    def method(self: "ClusteringMetric", *arguments: Any, **keywords: Any) -> Any:
        by_position = dict(zip(positional_names, arguments, strict=False))
        if len(by_position) < len(arguments) or by_position.keys() & keywords.keys():
            signature.bind(self, *arguments, **keywords)  # raises Python's own message
        return self.get_metrics_by_dict({score.name: by_position | keywords})[score.name]

    summary = function.__doc__.split("\n")[0]
    method.__doc__ = f"{summary}\n\n{describe_score(score)} See `xmetrics.{score.name}`."
    method.__qualname__ = f"ClusteringMetric.{score.name}"
    method.__signature__ = signature  # type: ignore[attr-defined]
    return method


def _describe_support(score: Score) -> dict[str, str]:
    """Return the entry of `ClusteringMetric.SUPPORT` for `score`: direction, range, best value."""
    best = score.high if score.best == "max" else score.low
    return {
        "type": str(score.best),
        "range": score.range,
        "best": f"{best:g}" if math.isfinite(best) else "unknown",
    }


class ClusteringMetric:
    """Every score as a method, under its short code and its function name.

    Data goes to the constructor or to the call, and is read anew by each call. To count
    once for several scores, use `get_metrics_by_list_names`.

    Parameters
    ----------
    y_true, y_pred : array-like, optional
        The class and the cluster of each sample.
    X : array-like of shape (n_samples, n_features), optional
        Features, for internal indices.
    force_finite, finite_value : optional
        As for the score functions. Those passed to a call take precedence.
    chunk_size : int, optional
        Accepted for compatibility with permetrics, and ignored: memory is always bounded.

    Examples
    --------
    >>> metric = xm.ClusteringMetric(y_true=[0, 1, 2, 3], y_pred=[0, 0, 0, 0])
    >>> metric.CS(), metric.HS(), metric.CS(finite_value=0.25)
    (1.0, 0.0, 0.25)
    """

    SUPPORT: ClassVar[dict[str, dict[str, str]]] = {
        score.code: _describe_support(score) for score in SCORES.values() if score.code
    }

    PuS = purity_score = _make_method(set_overlap.purity_score)
    IPuS = inverse_purity_score = _make_method(set_overlap.inverse_purity_score)
    BCP = bcubed_precision_score = _make_method(set_overlap.bcubed_precision_score)
    BCR = bcubed_recall_score = _make_method(set_overlap.bcubed_recall_score)
    BCF = bcubed_f_score = _make_method(set_overlap.bcubed_f_score)
    PQ = panoptic_quality = _make_method(instances.panoptic_quality)
    IF1 = instance_f1_score = _make_method(instances.instance_f1_score)
    MBO = mean_best_overlap = _make_method(set_overlap.mean_best_overlap)
    ACC = clustering_accuracy = _make_method(assignment.clustering_accuracy)
    NCA = normalized_clustering_accuracy = _make_method(assignment.normalized_clustering_accuracy)
    PSI = pair_sets_index = _make_method(assignment.pair_sets_index)
    MIOU = mean_iou = _make_method(assignment.mean_iou)
    MIS = mutual_info_score = _make_method(information.mutual_info_score)
    NMIS = normalized_mutual_info_score = _make_method(information.normalized_mutual_info_score)
    HS = homogeneity_score = _make_method(information.homogeneity_score)
    CS = completeness_score = _make_method(information.completeness_score)
    VMS = v_measure_score = _make_method(information.v_measure_score)
    EnS = entropy_score = _make_method(information.entropy_score)
    VIS = variation_of_information_split = _make_method(information.variation_of_information_split)
    VIM = variation_of_information_merge = _make_method(information.variation_of_information_merge)
    VI = variation_of_information = _make_method(information.variation_of_information)
    NVI = normalized_variation_of_information = _make_method(
        information.normalized_variation_of_information
    )
    AMIS = adjusted_mutual_info_score = _make_method(information.adjusted_mutual_info_score)
    RaS = rand_score = _make_method(pair_counting.rand_score)
    ARS = adjusted_rand_score = _make_method(pair_counting.adjusted_rand_score)
    FMS = fowlkes_mallows_score = _make_method(pair_counting.fowlkes_mallows_score)
    PrS = precision_score = _make_method(pair_counting.precision_score)
    ReS = recall_score = _make_method(pair_counting.recall_score)
    FS = f_measure_score = _make_method(pair_counting.f_measure_score)
    CDS = czekanowski_dice_score = _make_method(pair_counting.czekanowski_dice_score)
    JS = jaccard_score = _make_method(pair_counting.jaccard_score)
    KS = kulczynski_score = _make_method(pair_counting.kulczynski_score)
    PhS = phi_score = _make_method(pair_counting.phi_score)
    HGS = hubert_gamma_score = _make_method(pair_counting.hubert_gamma_score)
    MNS = mc_nemar_score = _make_method(pair_counting.mc_nemar_score)
    RTS = rogers_tanimoto_score = _make_method(pair_counting.rogers_tanimoto_score)
    RRS = russel_rao_score = _make_method(pair_counting.russel_rao_score)
    SS1S = sokal_sneath1_score = _make_method(pair_counting.sokal_sneath1_score)
    SS2S = sokal_sneath2_score = _make_method(pair_counting.sokal_sneath2_score)
    TauS = tau_score = _make_method(pair_counting.tau_score)
    GAS = gamma_score = _make_method(pair_counting.gamma_score)
    GPS = gplus_score = _make_method(pair_counting.gplus_score)
    SSEI = sum_squared_error_index = _make_method(dispersion.sum_squared_error_index)
    MSEI = mean_squared_error_index = _make_method(dispersion.mean_squared_error_index)
    BHI = ball_hall_index = _make_method(dispersion.ball_hall_index)
    RSI = r_squared_index = _make_method(dispersion.r_squared_index)
    CHI = calinski_harabasz_index = _make_method(dispersion.calinski_harabasz_index)
    BI = beale_index = _make_method(dispersion.beale_index)
    LSRI = log_ss_ratio_index = _make_method(dispersion.log_ss_ratio_index)
    BRI = banfeld_raftery_index = _make_method(dispersion.banfeld_raftery_index)
    XBI = xie_beni_index = _make_method(dispersion.xie_beni_index)
    DBI = davies_bouldin_index = _make_method(dispersion.davies_bouldin_index)
    HI = hartigan_index = _make_method(dispersion.hartigan_index)
    SI = silhouette_index = _make_method(distance_based.silhouette_index)
    SSI = simplified_silhouette_index = _make_method(distance_based.simplified_silhouette_index)
    DI = dunn_index = _make_method(distance_based.dunn_index)
    DHI = duda_hart_index = _make_method(distance_based.duda_hart_index)
    DRI = det_ratio_index = _make_method(determinants.det_ratio_index)
    LDRI = log_det_ratio_index = _make_method(determinants.log_det_ratio_index)
    KDI = ksq_detw_index = _make_method(determinants.ksq_detw_index)
    DBCVI = density_based_clustering_validation_index = _make_method(
        density.density_based_clustering_validation_index
    )

    def __init__(
        self,
        y_true: Any = None,
        y_pred: Any = None,
        X: Any = None,
        force_finite: bool = True,
        finite_value: float | None = None,
        *,
        chunk_size: int | None = None,
    ) -> None:
        self.y_true, self.y_pred, self.X = y_true, y_pred, X
        self.force_finite, self.finite_value = force_finite, finite_value

    def _read_call(self, name: str, arguments: Mapping[str, Any]) -> tuple[list[Any], Request]:
        """Return the two data arguments and the request for the score `name`.

        Data and fallback options that `arguments` lacks default to the constructor's.
        """
        score, options = find_score(name), dict(arguments)
        options.pop("chunk_size", None)
        for key in (*_DATA_ARGUMENTS[score.kind], *_FALLBACK_OPTIONS):
            if options.get(key) is None:
                options[key] = getattr(self, key)
        for key in _DATA_ARGUMENTS[score.kind]:
            if options[key] is None and options.get("contingency") is None:
                raise ValueError(
                    f"{score.code} needs {key}. Give it to the constructor or the call."
                )
        data = [options.pop(key) for key in _DATA_ARGUMENTS[score.kind]]
        return data, make_request(name, score.kind, options, SHARED_OPTIONS[score.kind])

    def get_metric_by_name(
        self, metric_name: str, paras: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """One score with the keyword arguments `paras`, as `{metric_name: value}`."""
        return self.get_metrics_by_dict({metric_name: paras})

    def get_metrics_by_list_names(
        self,
        list_metric_names: Sequence[str],
        list_paras: Sequence[Mapping[str, Any] | None] | None = None,
    ) -> dict[str, Any]:
        """Several scores by name, each with the keyword arguments at its index in `list_paras`."""
        paras = [None] * len(list_metric_names) if list_paras is None else list_paras
        if len(paras) != len(list_metric_names):
            raise ValueError(
                f"list_paras has {len(paras)} entries for {len(list_metric_names)} names. "
                "Give one for each name, None where there are no options."
            )
        return self.get_metrics_by_dict(dict(zip(list_metric_names, paras, strict=True)))

    def get_metrics_by_dict(
        self, metrics_dict: Mapping[str, Mapping[str, Any] | None]
    ) -> dict[str, Any]:
        """Several scores, from a dict of names and keyword arguments.

        Scores of the same data share their work.
        """
        calls: dict[Any, tuple[Any, list[Any], Request]] = {}
        for name, arguments in metrics_dict.items():
            data, request = self._read_call(name, arguments or {})
            compute = score_labels if find_score(name).kind == "label" else score_partition
            data_key = (
                compute,
                *map(id, data),
                *((option, id(value)) for option, value in request.options.to_dict().items()),
            )
            _, _, merged_request = calls.setdefault(data_key, (compute, data, request))
            merged_request.queries.update(request.queries)
            merged_request.required_statistics |= request.required_statistics
        values = {}
        for compute, data, request in calls.values():
            values.update(compute(*data, request))
        return {name: values[name] for name in metrics_dict}

    @staticmethod
    def get_support(name: str | None = None, verbose: bool = True) -> dict[str, Any]:
        """Direction, range and best value of one score, or of each for "all" or None."""
        score = None if name is None or name == "all" else find_score(name)
        support_by_code = (
            {score.code or score.name: _describe_support(score)}
            if score
            else ClusteringMetric.SUPPORT
        )
        if verbose:
            for code, support in support_by_code.items():
                print(f"Metric {code}: {support}")
        return _describe_support(score) if score else dict(support_by_code)
