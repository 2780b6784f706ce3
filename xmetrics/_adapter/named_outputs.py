"""What Lightning and `MetricTracker` need from a metric whose result is a dict of scores."""

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any, override

import torch
import torchmetrics
from torchmetrics.wrappers import ClasswiseWrapper


class OutputView(torchmetrics.Metric):
    """One score of a metric with several, for Lightning to log, compute and reset."""

    _source: torchmetrics.Metric

    def __init__(self, source: torchmetrics.Metric, name: str) -> None:
        super().__init__()
        vars(self)["_source"] = source  # not a submodule, since the source holds this view
        self.name = name

    @override
    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        return compute  # the source caches and synchronises

    @property  # type: ignore[explicit-override]
    def _forward_cache(self) -> Any:
        scores: Any = self._source._forward_cache
        return None if scores is None else scores[self.name]

    @_forward_cache.setter
    def _forward_cache(self, value: Any) -> None:
        """Ignore torchmetrics' assignments: the source clears and moves its own cache."""

    @override
    def update(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(
            f"This is a view of the score {self.name!r}, for logging. Update the metric whose "
            "items() returned it."
        )

    @override
    def forward(self, *args: Any, **kwargs: Any) -> None:
        self.update(*args, **kwargs)

    @override
    def compute(self) -> torch.Tensor:
        return self._source.compute()[self.name]

    @override
    def reset(self) -> None:
        self._source.reset()

    @override
    def extra_repr(self) -> str:
        return repr(self.name)


def select_class(metric_class: type, has_several_scores: bool) -> Any:
    """Return the class for an instance of `metric_class` with one score, or with a dict of them."""
    base = vars(metric_class).get("_single_score_class", metric_class)
    return _derive_dict_class(base) if has_several_scores else base


@cache
def _derive_dict_class(base: Any) -> type:
    """Return a subclass of `base` that is also a virtual subclass of `ClasswiseWrapper`.

    `MetricTracker` expects one result from each metric, but `metric.num_classes` results from a
    `ClasswiseWrapper`, and has no other hook.
    """

    def reduce_as_base(self: Any, protocol: int) -> tuple[Any, ...]:
        return object.__new__, (base,), self.__getstate__()

    namespace = {
        **{key: getattr(base, key) for key in ("__module__", "__qualname__", "__doc__")},
        "_single_score_class": base,
        "metric": property(lambda self: SimpleNamespace(num_classes=len(self.items()))),
        "__reduce_ex__": reduce_as_base,
    }
    return ClasswiseWrapper.register(type(base)(base.__name__, (base,), namespace))
