"""The options that scores share: the one source of their signatures, docstrings and checks.

Each `TypedDict` is a set of options that some functions accept. A check takes the name and value of
an option, and returns the normalised value or raises.
"""

import inspect
import math
import operator
from collections.abc import Callable, Collection, Sequence
from inspect import Parameter
from numbers import Integral, Real
from typing import Annotated, Any, Literal, NamedTuple, TypeAliasType, TypedDict, get_args

import numpy as np

type Axis = int | Sequence[int] | None


def resolve_alias(annotation: Any) -> Any:
    """Return the value of a `type` alias, which `get_origin` and `get_args` do not see through."""
    return annotation.__value__ if isinstance(annotation, TypeAliasType) else annotation


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_size(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | Integral) or value < 1:
        raise ValueError(f"{name} must be a positive integer or None, not {value!r}.")
    return int(value)


def _check_axes(name: str, axis: Any) -> int | tuple[int, ...]:
    """Return `axis` as an int or a tuple of ints, or raise TypeError."""
    if isinstance(axis, int | Integral):
        return int(axis)
    if isinstance(axis, tuple | list) and all(isinstance(a, int | Integral) for a in axis):
        return tuple([int(a) for a in axis])
    raise TypeError(f"{name} must be an integer or a tuple of integers, not {axis!r}.")


def _check_number(name: str, value: Any) -> float:
    if not isinstance(value, float | Real):
        raise TypeError(f"{name} must be a number or None, not {value!r}.")
    return float(value)


def _check_beta(name: str, beta: Any) -> float:
    if not isinstance(beta, float | Real) or not 0 <= float(beta) < math.inf:
        raise ValueError(f"{name} must be a finite, non-negative number, not {beta!r}.")
    return float(beta)


def is_array_type(cls: type) -> bool:
    """Return whether `cls` is the array class of some library. NumPy's scalar types are not."""
    return hasattr(cls, "ndim") and not issubclass(cls, np.generic)


def unwrap_arrays(label: Any) -> Any:
    """Return `label` with arrays of one element replaced by their values, also inside tuples."""
    if isinstance(label, tuple):
        elements = tuple(map(unwrap_arrays, label))
        return label if all(map(operator.is_, elements, label)) else elements
    if not is_array_type(type(label)):
        return label
    if isinstance(label, np.ndarray) and label.size == 1:
        # item() would turn nanoseconds into an integer, and a masked entry into its data.
        scalar = label.flat[0]
        return None if scalar is np.ma.masked else unwrap_arrays(scalar)
    return label.item() if hasattr(label, "item") else label


def to_python_label(value: Any) -> Any:
    """Return one label as a Python value, unwrapping a 0-d array or NumPy scalar (not a date)."""
    value = value if type(value) is int else unwrap_arrays(value)
    is_date = type(value).__name__ == "datetime64"  # nanoseconds would become an integer
    return value.item() if hasattr(value, "item") and not is_date else value


def _is_collection(value: Any) -> bool:
    """Return whether `value` holds several labels. A tuple or a string is a single label."""
    return isinstance(value, list | set | frozenset | range) or getattr(value, "ndim", 0) > 0


def _check_label(name: str, label: Any) -> Any:
    if _is_collection(label):
        raise TypeError(f"{name} must be one label, not {label!r}.")
    return to_python_label(label)


def _check_labels(name: str, labels: Any) -> Any:
    """Return one label as a Python value, or a collection of labels as a list of such values."""
    if _is_collection(labels):
        return [_check_label(name, label) for label in labels]
    return to_python_label(labels)


def _check_single_axis(name: str, axis: Any) -> int:
    if isinstance(axis, bool) or not isinstance(axis, int | Integral):
        raise TypeError(f"{name} must be an integer, not {axis!r}.")
    return int(axis)


type Beta = Annotated[float, _check_beta]
type Resolution = Annotated[float, _check_beta]
type Noise = Literal["singletons", "drop"]


class Option(NamedTuple):
    """The docstring entry, check and default value of a shared option."""

    description: str
    check: Callable[[str, Any], Any] = lambda name, value: value  # returns the value to use
    default: Any = None


class FallbackOptions(TypedDict, total=False):
    """Options for cases in which a score is undefined."""

    force_finite: Annotated[
        bool,
        Option(
            "Where the score is undefined, return a fallback (True) or raise ValueError.",
            lambda name, value: bool(value),
            default=True,
        ),
    ]
    finite_value: Annotated[
        float | None, Option("Overrides the score's default fallback.", _check_number)
    ]


class SampleOptions(TypedDict, total=False):
    """Options that are arrays with one value per sample."""

    sample_weight: Annotated[Any, Option("Finite, non-negative frequencies; 0 drops the sample.")]
    mask: Annotated[Any, Option("Booleans that broadcast to the labels; False drops the sample.")]
    groups: Annotated[
        Any,
        Option(
            "An id from 0, or a name, for each sample. Returns one score per group, in sorted "
            "order."
        ),
    ]


class BatchOptions(TypedDict, total=False):
    """Options that split the samples into items, each with its own score."""

    axis: Annotated[
        Axis,
        Option(
            "The axes that hold samples; the others shape the result. None pools all.", _check_axes
        ),
    ]
    n_groups: Annotated[
        int | None, Option("The number of groups; by default the largest id plus 1.", check_size)
    ]


class ReadingOptions(BatchOptions, total=False):
    """Options that determine how a batch of labels is read."""

    ignore_label: Annotated[
        Any,
        Option("Drops the samples that have this true label, or one of this list.", _check_labels),
    ]
    class_axis: Annotated[
        int | None,
        Option(
            "labels_true holds a mask of 0 and 1 for each class along this axis. A sample in "
            "several is dropped; one in none is background.",
            _check_single_axis,
        ),
    ]
    cluster_axis: Annotated[
        int | None,
        Option(
            "labels_pred holds logits, probabilities or masks along this axis. The first maximum "
            "selects the cluster. A sample whose entries are all 0 is noise in boolean and integer "
            "masks, and in floats if noise_label is given.",
            _check_single_axis,
        ),
    ]


class NoiseOptions(TypedDict, total=False):
    """Options for samples that are in no cluster."""

    noise_label: Annotated[
        Any, Option("A predicted label that means 'in no cluster'.", _check_label)
    ]
    noise: Annotated[
        Noise | None,
        Option(
            "Internal indices always 'drop' noise samples. Label scores by default keep them as "
            "'singletons': each is a cluster of its own, which matches no class.",
            lambda name, value: check_choice(name, value, get_args(resolve_alias(Noise))),
        ),
    ]


class SpecialLabelOptions(NoiseOptions, total=False):
    """Options that name labels which are counted like any other, but scored differently."""

    background_label: Annotated[
        Any,
        Option(
            "A true label that marks no object. It stays in the unions of overlap scores, and is "
            "dropped from the others.",
            _check_label,
        ),
    ]


class SizeOptions(TypedDict, total=False):
    """Options that declare the shape of the contingency table."""

    n_classes: Annotated[int | None, Option("True labels must lie in [0, n_classes).", check_size)]
    n_clusters: Annotated[
        int | None,
        Option(
            "Predicted labels must lie in [0, n_clusters). Giving n_classes too avoids a GPU "
            "synchronisation.",
            check_size,
        ),
    ]


class UpdateOptions(SampleOptions, ReadingOptions, SpecialLabelOptions, total=False):
    """Options of one update of an accumulated table."""


class ScoringOptions(SpecialLabelOptions, FallbackOptions, total=False):
    """Options for scoring a table that is already counted."""


class TableOptions(ReadingOptions, ScoringOptions, total=False):
    """Options that a table stores, other than its declared sizes."""


class AllTableOptions(SizeOptions, TableOptions, total=False):
    """All options that a table stores."""


class CountingOptions(UpdateOptions, SizeOptions, total=False):
    """Options of functions that build a contingency table from labels, or take one."""

    contingency: Annotated[
        Any, Option("Counts of classes by clusters, to score in place of labels.")
    ]


class LabelOptions(CountingOptions, FallbackOptions, total=False):
    """Options of label scores."""


class SoftOptions(SampleOptions, BatchOptions, FallbackOptions, total=False):
    """Options of scores on cluster probabilities."""

    ignore_label: Any
    n_classes: int | None


class InternalOptions(SampleOptions, BatchOptions, NoiseOptions, FallbackOptions, total=False):
    """Options of internal indices."""

    progress: Annotated[
        bool,
        Option("Show a progress bar for long runs, on a terminal or in a notebook.", default=True),
    ]


OPTIONS: dict[str, Option] = {
    name: get_args(annotation)[1]
    for name, annotation in (LabelOptions.__annotations__ | InternalOptions.__annotations__).items()
}


class GraphOptions(BatchOptions, NoiseOptions, FallbackOptions, total=False):
    """Options of graph scores. The weights are on the edges, so there is no `sample_weight`."""

    mask: Annotated[Any, OPTIONS["mask"]]
    groups: Annotated[Any, OPTIONS["groups"]]


def add_shared_options(
    parameters: Sequence[Parameter], shared: type, excluded: Collection[str] = ()
) -> tuple[inspect.Signature, str]:
    """Return a signature of `parameters` and the options in `shared`, and docstring entries.

    `shared` is a `TypedDict` of this module. Its options are added as keyword-only parameters,
    except those in `excluded` or already in `parameters`. The numpydoc entries describe the added
    ones. `**options: Unpack[...]` is removed; any other `**` parameter stays.
    """
    named = [
        parameter.replace(annotation=resolve_alias(parameter.annotation))
        for parameter in parameters
        if parameter.kind != Parameter.VAR_KEYWORD
    ]
    added = [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            default=OPTIONS[name].default,
            annotation=resolve_alias(get_args(hint)[0]),
        )
        for name, hint in shared.__annotations__.items()
        if name not in excluded and all(parameter.name != name for parameter in named)
    ]
    variadic = [
        parameter
        for parameter in parameters
        if parameter.kind == Parameter.VAR_KEYWORD and not get_args(parameter.annotation)
    ]
    entries = [
        f"{option.name} : optional\n    {OPTIONS[option.name].description}" for option in added
    ]
    return inspect.Signature([*named, *added, *variadic]), "\n".join(entries)


def expand_options[Function: Callable[..., Any]](function: Function) -> Function:
    """List the `**options: Unpack[...]` of `function` individually, and return `function`.

    They appear in its signature, and replace "{options}" in its docstring.
    """
    parameters = list(inspect.signature(function, eval_str=True).parameters.values())
    signature, entries = add_shared_options(parameters, get_args(parameters[-1].annotation)[0])
    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__doc__ = (inspect.getdoc(function) or "").replace("{options}", entries)
    return function
