"""The decorators that register a formula and make it a public function of the user's data.

A formula's first parameter is its statistics, and the others are its own options. It ends with
`**shared`, which it never reads: that tells type checkers which shared options the function takes.
"""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any, Concatenate, Protocol

from .._contingency.scoring import score_labels
from .._core import (
    INTEGER_COUNTS,
    NEIGHBORS,
    GraphOptions,
    InternalOptions,
    Kind,
    LabelOptions,
    LabelStatistics,
    Request,
    Score,
    add_shared_options,
    make_request,
    register_score,
)
from .._kernels.labels.formula_evaluation import SINGLETON_STATISTICS
from .._partition.graph_scoring import score_graph
from .._partition.scoring import score_partition
from .._runtime.torch_compile import copy_code_object

SHARED_OPTIONS = {"label": LabelOptions, "internal": InternalOptions, "graph": GraphOptions}
CLASS_OPTIONS = "ignore_label", "background_label", "class_axis", "n_classes"
DATA_DESCRIPTIONS = {
    "labels_true": "The class of each sample: integers, strings or any other names.",
    "labels_pred": "The cluster of each sample. Renaming labels changes nothing.",
    "X": "Features, of shape (n_samples, n_features).",
    "adjacency": "A square matrix of edge weights, dense or sparse; an `EdgeList`; or `Neighbors`.",
    "labels": "The cluster of each sample.",
}
NEIGHBOR_DESCRIPTIONS = {
    "X": "Features, of shape (n_samples, n_features), or a `Neighbors`. With\n"
    "    metric='precomputed', all distances, or a SciPy matrix of those to the nearest points.",
    "labels": "The label of each sample.",
    "n_neighbors": "The number of neighbours, not counting the point itself.",
    "metric": "As for `find_neighbors`. It does not apply to a `Neighbors`.",
    "queries": "Held-out points, as for `find_neighbors`. By default each point of X is a query\n"
    "    against all others.",
    "query_labels": "The label of each query. Without `queries`, X holds the queries' neighbours.",
}


class LabelFunction[**Options](Protocol):
    __name__: str

    def __call__(
        self, labels_true: Any, labels_pred: Any, *args: Options.args, **kwargs: Options.kwargs
    ) -> Any: ...


class UsageFunction[**Options](Protocol):
    def __call__(self, labels_pred: Any, *args: Options.args, **kwargs: Options.kwargs) -> Any: ...


class InternalFunction[**Options](Protocol):
    __name__: str

    def __call__(
        self, X: Any, labels: Any, *args: Options.args, **kwargs: Options.kwargs
    ) -> Any: ...


class GraphFunction[**Options](Protocol):
    def __call__(
        self, adjacency: Any, labels: Any, *args: Options.args, **kwargs: Options.kwargs
    ) -> Any: ...


class _Decorator:
    """Base of the decorators that register a formula as a `Score`."""

    def __init__(self, code: str | None, *aliases: str, **metadata: Any) -> None:
        """The arguments are those of `Score`."""
        self.metadata = {"code": code, "aliases": aliases, **metadata}

    def _register(self, formula: Callable[..., Any], kind: Kind) -> tuple[Score, Request]:
        """Register `formula`; return its score and the request for calls without options."""
        score = Score(formula, kind, **self.metadata)
        if kind == "label" and score.is_scalar:
            score.needs_cluster = bool(score.required_statistics & SINGLETON_STATISTICS)
        register_score(score)
        return score, _make_score_request(score, {})


def _make_score_request(score: Score, options: dict[str, Any]) -> Request:
    return make_request(score.name, score.kind, options, SHARED_OPTIONS[score.kind])


class label_score(_Decorator):
    """Turn a formula of label statistics into `function(labels_true, labels_pred, **options)`."""

    def __call__[**Options](
        self, formula: Callable[Concatenate[Any, Options], Any]
    ) -> LabelFunction[Options]:
        score, default_request = self._register(formula, "label")

        def function(labels_true: Any, labels_pred: Any, **options: Any) -> Any:
            request = _make_score_request(score, options) if options else default_request
            return score_labels(labels_true, labels_pred, request)[score.name]

        return _attach_metadata(function, score)


class usage_score(_Decorator):
    """Turn a formula of cluster sizes into `function(labels_pred, **options)`."""

    def __init__(self, *aliases: str, **metadata: Any) -> None:
        super().__init__(
            None,
            *aliases,
            requires=LabelStatistics.USAGE,
            unsupported_options=CLASS_OPTIONS,
            **metadata,
        )

    def __call__[**Options](
        self, formula: Callable[Concatenate[Any, Options], Any]
    ) -> UsageFunction[Options]:
        score, default_request = self._register(formula, "label")

        def function(labels_pred: Any, **options: Any) -> Any:
            request = _make_score_request(score, options) if options else default_request
            return score_labels(None, labels_pred, request)[score.name]

        return _attach_metadata(function, score)


class internal_index(_Decorator):
    """Turn a formula of a partition into `function(X, labels, **options)`."""

    def __call__[**Options](
        self, formula: Callable[Concatenate[Any, Options], Any]
    ) -> InternalFunction[Options]:
        score, default_request = self._register(formula, "internal")

        def function(X: Any, labels: Any, **options: Any) -> Any:
            request = _make_score_request(score, options) if options else default_request
            return score_partition(X, labels, request)[score.name]

        return _attach_metadata(function, score)


class graph_score(_Decorator):
    """Turn a formula of `GraphCuts` into `function(adjacency, labels, **options)`."""

    def __init__(self, *aliases: str, **metadata: Any) -> None:
        super().__init__(None, *aliases, **metadata)

    def __call__[**Options](
        self, formula: Callable[Concatenate[Any, Options], Any]
    ) -> GraphFunction[Options]:
        score, default_request = self._register(formula, "graph")

        def function(adjacency: Any, labels: Any, **options: Any) -> Any:
            request = _make_score_request(score, options) if options else default_request
            return score_graph(adjacency, labels, request)[score.name]

        return _attach_metadata(function, score)


def get_formula_options(score: Score) -> list[Parameter]:
    """Return the parameters of the score's formula, without the first (its statistics)."""
    return list(inspect.signature(score.formula, eval_str=True).parameters.values())[1:]


def describe_score(score: Score) -> str:
    """Return the score's range, direction and undefined case, in a few sentences."""
    direction = {"max": "; higher is better", "min": "; lower is better", None: ""}[score.best]
    sentences = [f"In {score.range}{direction}."]
    if score.fallbacks:
        sentences.append(f"Where it is undefined, the fallback is {score.fallbacks}.")
    if score.required_statistics & INTEGER_COUNTS:
        sentences.append("Weights must be integers.")
    if score.ambiguous:
        sentences.append(
            "The name has other meanings; this is the formula that permetrics documents."
        )
    return " ".join(sentences)


def _attach_metadata(function: Any, score: Score) -> Any:
    """Give the function its formula's name and source, and a full signature and docstring."""
    *data_parameters, _ = inspect.signature(function).parameters.values()
    functools.update_wrapper(function, score.formula, ("__name__", "__qualname__"))
    function.__module__ = "xmetrics"  # pickles name the public path, which survives module moves
    copy_code_object(function, score.name)
    function.__signature__, shared_options = add_shared_options(
        [*data_parameters, *get_formula_options(score)],
        SHARED_OPTIONS[score.kind],
        score.unsupported_options,
    )
    text, _, examples = (inspect.getdoc(score.formula) or "").partition("\n\nExamples\n")
    text, _, formula_options = text.partition("\n\nParameters\n----------\n")
    descriptions = (
        NEIGHBOR_DESCRIPTIONS if score.required_statistics & NEIGHBORS else DATA_DESCRIPTIONS
    )
    entries = [
        f"{parameter.name} : array-like\n    {descriptions[parameter.name]}"
        for parameter in data_parameters
    ]
    entries += [
        f"{name} : optional\n    {descriptions[name]}"
        for name in score.options
        if name in descriptions and f"{name} : " not in formula_options
    ]
    result_type = "float or array"
    result_note = "A float for data on the host, otherwise an array on the input's device."
    if not score.is_scalar:
        result_type, result_note = score.make_result.__name__ if score.make_result else "array", ""
    sections = [
        text,
        score.notation,
        "Parameters\n----------\n"
        + "\n".join(filter(None, [*entries, formula_options, shared_options])),
        f"Returns\n-------\n{result_type}\n    {describe_score(score)}\n    {result_note}".rstrip(),
        f"Examples\n{examples}" if examples else "",
    ]
    function.__doc__ = "\n\n".join(filter(None, sections))
    return function
