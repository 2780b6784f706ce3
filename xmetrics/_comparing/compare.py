"""Label scores, internal indices and graph scores of many labellings, side by side."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, Array, get_array_backend
from .._contingency.scoring import score_labels
from .._core import (
    USAGE,
    GraphOptions,
    InternalOptions,
    Kind,
    LabelOptions,
    NoSamplesError,
    Request,
    check_scalar,
    find_score,
    make_request,
)
from .._inputs.labelling_stacks import read_named_labellings
from .._partition.distance_sums import check_metrics
from .._partition.graph_scoring import score_graph
from .._partition.scoring import score_partition
from .._report import Report, make_key_array
from .._runtime.torch_compile import break_graph

# With any of these options, a score would not be one scalar per labelling.
NON_SCALAR_OPTIONS = ("axis", "groups", "n_groups", "contingency", "multi_output", "return_type")
COUNTING_OPTIONS = ("mask", "sample_weight", "noise_label")  # these affect the cluster count


class RankingRequests(NamedTuple):
    """The requests of one comparison, by kind of score."""

    label: Request
    internal: Request
    graph: Request


@break_graph()
def compare(
    labellings: Any,
    names: Iterable[str] | None = None,
    *,
    X: Any = None,
    labels_true: Any = None,
    adjacency: Any = None,
    **options: Any,
) -> Report:
    """Score several clusterings of the same samples, to choose among them.

    Parameters
    ----------
    labellings : dict, data frame or array of shape (n_labellings, n_samples)
        A dict's keys, a frame's column names or the row numbers name them in the report.
    names : list of str, optional
        Label scores, internal indices and graph scores, by any of their names. By default
        "silhouette", "CH" and "DB" if there is `X` (the first alone for distances), "modularity"
        and "conductance" if there is `adjacency`, and "ari" and "nmi" if there is `labels_true`.
    X : array-like of shape (n_samples, n_features), optional
        For internal indices. Several labellings share their Euclidean or Manhattan distances.
    labels_true : array-like, optional
        For label scores.
    adjacency : square matrix, EdgeList or Neighbors, optional
        For graph scores, with one node per sample. It is read once for all labellings.
    **options
        Options of the score functions. Each is passed to the scores that accept it.

    Returns
    -------
    Report
        The columns `labelling`, `n_clusters` (without noise) and one for each name; with
        `noise_label`, also `coverage`. An undefined score is NaN here, not its fallback, and
        `Report.best` skips it.

    Examples
    --------
    >>> candidates = {"one": [0, 0, 0, 0], "two": [0, 0, 1, 1], "three": [0, 0, 1, 2]}
    >>> X, classes = [[0], [1], [4], [5]], [3, 3, 7, 7]
    >>> report = xm.compare(candidates, ["DB", "ari"], X=X, labels_true=classes)
    >>> report
    labelling  n_clusters     DB    ari
    one                 1    nan  0.000
    two                 2  0.250  1.000
    three               3  0.132  0.571
    >>> report.best("davies_bouldin_score"), report.best("ari")
    ('three', 'two')
    """
    if names is None and X is None and labels_true is None and adjacency is None:
        raise ValueError(
            "There is nothing to score labellings against. Pass X= or labels_true=, or a graph as "
            "adjacency=."
        )
    if names is None:
        names = () if X is None else ("silhouette", "CH", "DB")
        names = names[:1] if options.get("metric") == "precomputed" else names
        names = names if adjacency is None else (*names, "modularity", "conductance")
        names = names if labels_true is None else (*names, "ari", "nmi")
    names = [names] if isinstance(names, str) else list(names)
    label_request, index_request, graph_request = make_ranking_requests(
        names, options, has_adjacency=adjacency is not None
    )
    if index_request.queries and X is None:
        raise ValueError(
            f"{next(iter(index_request.queries))!r} needs the features. Pass them as X=."
        )
    keys, labellings = read_named_labellings(labellings)
    counting_options = {name: options[name] for name in options.keys() & COUNTING_OPTIONS}
    has_only_label_scores = len(label_request.queries) == len(set(names)) > 0
    ignore_label = options.get("ignore_label") if has_only_label_scores else None
    classes = None if ignore_label is None else labels_true
    usage_request = make_request(
        ["used_clusters", "coverage"],
        "label",
        counting_options | {"ignore_label": ignore_label},
        LabelOptions,
    )
    usage = [score_labels(classes, labels, usage_request) for labels in labellings]
    n_clusters = np.array([int(scores["used_clusters"]) for scores in usage])
    columns = {name: np.full(len(keys), math.nan) for name in names}
    has_coverage = find_score("coverage") in map(find_score, names)
    if options.get("noise_label") is not None and not has_coverage:
        columns["coverage"] = np.array([float(scores["coverage"]) for scores in usage])
    for row, labels in enumerate(labellings if label_request.queries else ()):
        for name, value in _score_labelling(labels_true, labels, label_request).items():
            columns[name][row] = float(value)
    rows = np.flatnonzero(n_clusters)  # in the other labellings, every sample is noise
    stack = [labellings[i] for i in rows]
    stack_scores: dict[str, Array] = {}
    if graph_request.queries and stack:
        stack_scores |= score_graph(adjacency, stack, graph_request)
    if index_request.queries and stack:
        stack_scores |= score_partition(X, stack, index_request)
    for name, values in stack_scores.items():
        columns[name][rows] = (get_array_backend(values) or HOST).to_numpy(values)
    return Report({"labelling": make_key_array(keys), "n_clusters": n_clusters, **columns})


def make_ranking_requests(
    names: list[str], options: dict[str, Any], *, has_adjacency: bool = False
) -> RankingRequests:
    """Split `names` and `options` into one request for each kind of score.

    Each score gives one scalar per labelling, and NaN if it is undefined. The requests for internal
    indices and graph scores take a stack of labellings (`axis=-1`). Names and options that prevent
    ranking raise ValueError, and so does a graph score unless `has_adjacency`.
    """
    scores = {name: find_score(name) for name in names}
    non_scalar = [name for name, score in scores.items() if not score.is_scalar]
    non_scalar += [name for name in NON_SCALAR_OPTIONS if options.get(name) is not None]
    if non_scalar:
        raise ValueError(
            f"{non_scalar[0]!r} does not give one number to rank each clustering by. Leave it out."
        )
    if options.get("finite_value") is not None:
        raise ValueError(
            "finite_value could let an undefined score win, so here that is always NaN. "
            "Leave it out."
        )
    label_names, index_names, graph_names = (
        [name for name in names if scores[name].kind == kind]
        for kind in ("label", "internal", "graph")
    )
    if graph_names and not has_adjacency:
        raise ValueError(
            f"{graph_names[0]!r} needs the adjacency of a graph. Pass it to xmetrics.compare as "
            "adjacency=."
        )
    graph_request, options = _make_graph_request(graph_names, label_names + index_names, options)
    label_options = {*LabelOptions.__annotations__}.union(
        *(scores[name].options for name in label_names)
    )
    index_options = {*InternalOptions.__annotations__} - {"noise"}  # indices always drop it

    def make_kind_request(
        kind: Kind, score_names: list[str], shared_options: type, excluded: set[str]
    ) -> Request:
        selected = {name: value for name, value in options.items() if name not in excluded}
        return make_request(
            score_names, kind, selected | {"finite_value": math.nan}, shared_options
        )

    # An option that no score takes must raise, unless it is a parameter of a distance.
    label_exclusions = (set(options) if index_names else index_options) - label_options
    index_exclusions = label_options - index_options if label_names else set()
    index_request = make_kind_request("internal", index_names, InternalOptions, index_exclusions)
    check_metrics(index_request)
    index_request.options = index_request.options.replace(axis=-1)
    label_request = make_kind_request("label", label_names, LabelOptions, label_exclusions)
    check_scalar(label_request)
    return RankingRequests(label_request, index_request, graph_request)


def _make_graph_request(
    names: list[str], other_names: list[str], options: dict[str, Any]
) -> tuple[Request, dict[str, Any]]:
    """Return the request for the graph scores `names`, and the options left for `other_names`."""
    if not names:
        return make_request([], "graph", {}, GraphOptions), options
    if options.get("sample_weight") is not None:
        raise ValueError(
            f"{names[0]!r} does not support sample_weight. Put the weights on the edges of "
            "adjacency, or drop samples with mask=."
        )
    own_options, other_options = (
        {option for name in group for option in find_score(name).options}
        for group in (names, other_names)
    )
    if "average" in own_options and options.get("average", "") is None:
        raise ValueError(
            "average=None does not give one number to rank each clustering by. Leave it out."
        )
    # Graph scores always drop noise. If they are alone, an option that they do not take must raise.
    accepted = own_options | GraphOptions.__annotations__.keys() - {"noise"}
    accepted = accepted if other_names else options.keys() - {"progress", "sample_weight"}
    selected = {name: value for name, value in options.items() if name in accepted}
    request = make_request(
        names, "graph", selected | {"finite_value": math.nan, "axis": -1}, GraphOptions
    )
    consumed = own_options - other_options
    return request, {name: value for name, value in options.items() if name not in consumed}


def _score_labelling(labels_true: Any, labels: Array, request: Request) -> dict[str, Any]:
    """Return the label scores of one labelling; only the usage scores if all samples are noise."""
    try:
        return score_labels(labels_true, labels, request)
    except NoSamplesError:
        if request.options.noise != "drop":
            raise
    # Every sample was dropped as noise, so only usage scores, such as coverage, are defined.
    usage_queries = {
        name: query
        for name, query in request.queries.items()
        if query.score.required_statistics == USAGE
    }
    return score_labels(labels_true, labels, Request(usage_queries, request.options, USAGE))
