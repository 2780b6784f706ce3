"""The scores and options that a call requests, resolved and validated once."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from .options import OPTIONS, FallbackOptions
from .registry import Kind, Score, find_score
from .resolved_options import ResolvedOptions, make_options

# Other libraries' option names, and the equivalents that error messages suggest.
_OPTION_SYNONYMS = {
    "ignore_index": "ignore_label",
    "num_classes": "n_classes",
    "weights": "sample_weight",
}


@dataclass(slots=True)
class Query:
    """One requested score, with the options of its formula and its fallback options."""

    score: Score
    options: dict[str, Any]
    force_finite: bool = True
    finite_value: float | None = None

    @property
    def vector_option(self) -> str | None:
        """The option that adds a last axis to the result, or None if there is none."""
        if type(self.options.get("iou_threshold")) is tuple:
            return "iou_threshold"
        return "average" if self.options.get("average", "") is None else None


@dataclass(slots=True)
class Request:
    """The `queries` on one input, by requested name, and the `options` that they share."""

    queries: dict[str, Query]
    options: ResolvedOptions
    required_statistics: int  # the union of the flags of all scores


def check_options(options: Mapping[str, Any], shared: type) -> ResolvedOptions:
    """Return the validated `options` that are not None.

    Raises TypeError for an option that is not a key of the `TypedDict` `shared`.
    """
    accepted = shared.__annotations__
    for name in options:
        if name not in accepted:
            raise _make_unknown_option_error(name, "this call", accepted)
    return make_options(
        {
            name: OPTIONS[name].check(name, value)
            for name, value in options.items()
            if value is not None
        }
    )


def make_request(
    names: str | Iterable[str], kind: Kind, options: Mapping[str, Any], shared: type
) -> Request:
    """Return the request for the scores `names`, all of `kind`, with validated `options`.

    Each option goes to the scores whose formula takes it. One that is a key of the `TypedDict`
    `shared` applies to all scores. An option that nothing accepts raises TypeError.
    """
    queries, required_statistics = {}, 0
    for name in [names] if isinstance(names, str) else names:
        score = find_score(name, kind)
        queries[name] = Query(score, {})
        required_statistics |= score.required_statistics
    shared_values = {}
    for name, value in options.items():
        recipients = [query for query in queries.values() if name in query.score.options]
        for query in recipients:
            query.options[name] = query.score.options[name](name, value)
        if name not in shared.__annotations__:
            if not recipients:
                _set_metric_parameter(name, value, queries, shared)
        elif value is not None:
            value = OPTIONS[name].check(name, value)
            if name not in FallbackOptions.__annotations__:
                shared_values[name] = value
                continue
            for query in queries.values():
                setattr(query, name, value)
    return Request(queries, make_options(shared_values), required_statistics)


def _set_metric_parameter(name: str, value: Any, queries: dict[str, Query], shared: type) -> None:
    """Add the unknown option `name` to the queries that take `metric_params`, or raise TypeError.

    As in scikit-learn, a distance metric may take parameters of any name.
    """
    recipients = [query for query in queries.values() if "metric_params" in query.score.options]
    for query in recipients:
        query.options[name] = value
    if not recipients:
        score_options = [option for query in queries.values() for option in query.score.options]
        owner = ", ".join(queries) or "any requested score"
        raise _make_unknown_option_error(name, owner, {*score_options, *shared.__annotations__})


def _make_unknown_option_error(name: str, owner: str, accepted: Collection[str]) -> TypeError:
    """Return the error for passing option `name` to `owner`, which takes only `accepted`."""
    hint = f"The options are {', '.join(sorted(accepted))}."
    if _OPTION_SYNONYMS.get(name) in accepted:
        hint = f"Pass {_OPTION_SYNONYMS[name]} instead."
    return TypeError(f"{name!r} is not an option of {owner}. {hint}")


def check_scalar(request: Request) -> None:
    """Raise ValueError if a requested score does not return a scalar."""
    for name, query in request.queries.items():
        if not query.score.is_scalar:
            raise ValueError(
                f"{name!r} returns several numbers. Pass a scalar score such as 'ari'."
            )
        if (option := query.vector_option) is not None:
            raise ValueError(
                f"{name!r} returns several numbers with {option}={query.options[option]!r}. "
                f"Pass {'one threshold' if option == 'iou_threshold' else 'an average'}."
            )
