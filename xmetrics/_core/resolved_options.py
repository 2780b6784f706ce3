"""The validated values of the options that scores share."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

from .options import OPTIONS, Noise, SampleOptions


@dataclass(frozen=True, init=False, eq=False, repr=False)
class ResolvedOptions:
    """The values of the options in `OPTIONS`. None means that an option is not set."""

    sample_weight: Any = None
    mask: Any = None
    groups: Any = None
    contingency: Any = None
    axis: int | tuple[int, ...] | None = None
    class_axis: int | None = None
    cluster_axis: int | None = None
    n_classes: int | None = None
    n_clusters: int | None = None
    n_groups: int | None = None
    ignore_label: Any = None
    background_label: Any = None
    noise_label: Any = None
    noise: Noise | None = None
    force_finite: bool | None = None
    finite_value: float | None = None
    progress: bool | None = None

    def __init__(self, **values: Any) -> None:
        # The generated constructor would set every field, which takes as long as a small score.
        values = {name: value for name, value in values.items() if value is not None}
        object.__setattr__(self, "_values", values)
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def to_dict(self) -> dict[str, Any]:
        """Return the options that are set. The dict must not be changed."""
        return self._values  # type: ignore[attr-defined]

    def replace(self, **changes: Any) -> ResolvedOptions:
        """Return a copy with `changes`, in which None unsets an option."""
        return ResolvedOptions(**(self.to_dict() | changes))

    def merge(self, other: ResolvedOptions) -> ResolvedOptions:
        """Return these options, overridden by those that are set in `other`."""
        if self is NO_OPTIONS or other is NO_OPTIONS:
            return other if self is NO_OPTIONS else self
        return self.replace(**other.to_dict())

    def select(self, names: Iterable[str]) -> dict[str, Any]:
        """Return those of the options in `names` that are set."""
        values = self.to_dict()
        return {name: values[name] for name in names if name in values}

    @cached_property
    def scalar_signature(self) -> str:
        """The options other than `SampleOptions`, as a cache key that tells 1 from 1.0."""
        arrays = SampleOptions.__annotations__
        return repr([item for item in self.to_dict().items() if item[0] not in arrays])

    @property
    def shows_progress(self) -> bool:
        return self.progress is not False

    @override
    def __repr__(self) -> str:
        return repr(sorted(self.to_dict().items()))


NO_OPTIONS = ResolvedOptions()


def make_options(values: dict[str, Any]) -> ResolvedOptions:
    """Return `values` as options; if empty, the `NO_OPTIONS` singleton that fast paths test for."""
    return ResolvedOptions(**values) if values else NO_OPTIONS


def select_shared_options(keywords: dict[str, Any]) -> ResolvedOptions:
    """Return the shared options among the `keywords` of a call, without validating them."""
    return make_options({name: value for name, value in keywords.items() if name in OPTIONS})


def check_noise_label_is_set(options: ResolvedOptions) -> None:
    if options.noise is not None and options.noise_label is None:
        raise ValueError(
            "noise is set but noise_label is missing. Pass noise_label too, such as -1."
        )
