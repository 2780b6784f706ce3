"""The registry of scores: the names, range, direction, fallback and options of each formula."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal, get_args, get_origin

from .options import check_choice, resolve_alias
from .requirements import FeatureStatistics, LabelStatistics

type Kind = Literal["label", "internal", "graph"]
NO_CLUSTER_CASE = "all samples are noise"
UNBOUNDED_FALLBACK = 1e10  # the worst finite value of a score without an upper bound


@dataclass(eq=False)
class Score:
    """A formula and its metadata.

    Parameters
    ----------
    formula
        The function that computes the score. Its parameters after the first are its options.
    kind
        "label" if it compares two labellings, "internal" if it takes features and one labelling,
        "graph" if it takes an adjacency and one labelling.
    code, aliases
        Short names. The code also names a method of `ClusteringMetric`.
    has_stem_alias
        Whether the function name without "_score" or "_index" names it too.
    low, high, best
        Range and direction. `best` is None if the result is not a scalar.
    undefined, fallback
        A clause that says when the formula is undefined, and the value returned in that case.
    alternate_fallback
        A phrase with a second fallback and its case, if the formula chooses between two.
    needs_cluster
        Whether it treats noise samples as singletons, and so is undefined if all samples are noise.
    unsupported_options
        The shared options that it rejects.
    sklearn_name
        scikit-learn's name for the function, if that differs.
    dual
        The code of the score that has the same value when the labellings are swapped.
    requires
        The statistics that the formula reads.
    has_soft_form
        Whether `evaluate_soft` supports it.
    count_subjects
        Takes the statistics, and returns the number of samples or objects that are scored in each
        item. An item with none has no score.
    make_result
        Builds the result from the values of a formula that returns several.
    from_counts
        For an instance score, its formula on `xp` and the counts that add over images.
    notation
        The definitions of the symbols in its docstring.
    ambiguous
        Whether the literature has other formulas under this name. xmetrics follows the
        documentation of permetrics.
    """

    formula: Callable[..., Any]
    kind: Kind
    code: str | None
    aliases: tuple[str, ...]
    low: float = 0.0
    high: float = 1.0
    best: Literal["max", "min"] | None = "max"
    undefined: str = ""
    fallback: float = 0.0
    alternate_fallback: str = ""
    needs_cluster: bool = False
    unsupported_options: tuple[str, ...] = ()
    sklearn_name: str | None = None
    dual: str | None = None
    requires: LabelStatistics | FeatureStatistics = FeatureStatistics.POINTS
    has_soft_form: bool = False
    count_subjects: Callable[[Any], Any] = lambda table: table.n_samples
    make_result: Callable[..., Any] | None = None
    from_counts: Callable[..., Any] | None = None
    notation: str = ""
    ambiguous: bool = False
    has_stem_alias: bool = True
    name: str = field(init=False)
    required_statistics: int = field(init=False)  # `requires` as a plain integer
    options: dict[str, Callable[[str, Any], Any]] = field(init=False)  # the formula's, with checks

    def __post_init__(self) -> None:
        self.name, self.required_statistics = self.formula.__name__, int(self.requires)
        self.low, self.high, self.fallback = float(self.low), float(self.high), float(self.fallback)
        _, *parameters = inspect.signature(self.formula, eval_str=True).parameters.values()
        self.options = {
            p.name: _get_option_check(p.annotation) for p in parameters if p.name != "shared"
        }

    @property
    def is_scalar(self) -> bool:
        return self.best is not None

    @property
    def no_cluster_fallback(self) -> float:
        """The fallback when all samples are noise: 0 if higher is better, else the worst value."""
        return 0.0 if self.best == "max" else min(self.high, UNBOUNDED_FALLBACK)

    @property
    def undefined_cases(self) -> str:
        """A clause that lists every case in which the score is undefined."""
        no_cluster = NO_CLUSTER_CASE if self.needs_cluster else ""
        return ", or ".join(filter(None, [self.undefined, no_cluster]))

    @property
    def fallbacks(self) -> str:
        """A phrase that lists each fallback value with its case."""
        phrase = f"{self.fallback:g} when {self.undefined}" if self.undefined else ""
        phrase = f"{phrase}; but {self.alternate_fallback}" if self.alternate_fallback else phrase
        no_cluster = (
            f"{self.no_cluster_fallback:g} when {NO_CLUSTER_CASE}" if self.needs_cluster else ""
        )
        return "; ".join(filter(None, [phrase, no_cluster]))

    @property
    def range(self) -> str:
        """The range in interval notation, such as "[0, +inf)"."""
        low = "(-inf" if self.low == -math.inf else f"[{self.low:g}"
        high = "+inf)" if self.high == math.inf else f"{self.high:g}]"
        return f"{low}, {high}"


def _get_option_check(annotation: Any) -> Callable[[str, Any], Any]:
    """Return the `check(name, value)` that the `annotation` of a formula's parameter implies."""
    annotation = resolve_alias(annotation)
    if get_origin(annotation) is Literal:
        return partial(check_choice, choices=get_args(annotation))
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    return lambda name, value: bool(value) if annotation is bool else value


SCORES: dict[str, Score] = {}
_SCORES_BY_ALIAS: dict[str, Score] = {}
_F1_CHOICES = (
    "Pass 'matched_f1' for the mean F1 of the classes under the one-to-one matching, as in "
    "graph-clustering papers; 'f_measure' for that of pairs of samples; 'bcubed_f' for BCubed's; "
    "or 'instance_f1' for that of detected objects."
)
# Names that the literature gives to several scores, and the choices that their error lists.
_AMBIGUOUS_NAMES = {"f1": _F1_CHOICES, "f1_score": _F1_CHOICES}


def register_score(score: Score) -> None:
    """Add `score` to the registry under all its names. Raises ValueError if one is taken."""
    stem = score.name.removesuffix("_score").removesuffix("_index")
    names = (
        score.name,
        stem if score.has_stem_alias else None,
        score.code,
        score.sklearn_name,
        *score.aliases,
    )
    for key in {name.lower() for name in names if name}:
        if key in _SCORES_BY_ALIAS:
            raise ValueError(f"{key!r} already names {_SCORES_BY_ALIAS[key].name}.")
        _SCORES_BY_ALIAS[key] = score
    SCORES[score.name] = score


def is_registered(name: str) -> bool:
    return name.lower() in _SCORES_BY_ALIAS


def find_score(name: str, kind: Kind | None = None) -> Score:
    """Return the score with the function name, code or alias `name`, ignoring case.

    Raises ValueError if there is none, or if `kind` is given and the score is of another kind.
    """
    if not isinstance(name, str):
        raise TypeError(f"A score name must be a string such as 'ari', not {name!r}.")
    score = _SCORES_BY_ALIAS.get(name.lower())
    if score is None:
        if name.lower() in _AMBIGUOUS_NAMES:
            raise ValueError(f"{name!r} names several scores. {_AMBIGUOUS_NAMES[name.lower()]}")
        from difflib import get_close_matches

        known_names = [key for key, entry in _SCORES_BY_ALIAS.items() if kind in (None, entry.kind)]
        suggestions = ", ".join(map(repr, get_close_matches(name.lower(), known_names, cutoff=0)))
        raise ValueError(f"There is no score named {name!r}. The closest are {suggestions}.")
    if kind not in (None, score.kind):
        if score.kind == "graph":
            raise ValueError(
                f"{name!r} needs the adjacency of a graph. Compute it with "
                f"xmetrics.{score.name}(adjacency, labels), or xmetrics.compare(adjacency=)."
            )
        inputs, function_name = (
            ("two labellings", "evaluate") if score.kind == "label" else ("X", "evaluate_internal")
        )
        index = _SCORES_BY_ALIAS.get(f"{name.lower()}_index") if kind == "internal" else None
        hint = f" The internal index is {index.name!r}." if index else ""
        raise ValueError(
            f"{name!r} needs {inputs}. Compute it with xmetrics.{function_name}.{hint}"
        )
    return score
