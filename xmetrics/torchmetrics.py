"""Any label score as a `torchmetrics.Metric`, with that library's `(preds, target)` order."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Unpack, override

import numpy as np
import torch

from ._adapter.base_metric import (
    MetricOptions,
    Result,
    RunningMetric,
    State,
    States,
    make_cast_error,
)
from ._adapter.contingency_state import clear_table
from ._adapter.internal import InternalScore
from ._adapter.item_mean import Mean, compute_item_mean
from ._adapter.pooling import PooledCounts, Pooling
from ._backends import HOST, get_torch_backend
from ._contingency.contingency import Contingency
from ._contingency.scoring import (
    can_trace_counting,
    count_for_scores,
    find_synchronising_query,
    plan_scoring,
    score_table,
)
from ._contingency.special_labels import separate_special_labels
from ._contingency.tracing import can_trace_update
from ._contingency.vector_scores import split_vector_queries, stack_thresholds
from ._core import (
    AllTableOptions,
    Beta,
    IouThreshold,
    NoSamplesError,
    Score,
    check_strictness,
    list_thresholds,
    make_request,
)
from ._inputs.label_pairs import get_declared_ranges
from ._runtime.torch_compile import break_graph, is_compiling
from ._structures import make_empty_table

__all__ = ["InternalScore", "MeanScore", "PooledScore"]

# Pickles name these paths, so that they outlive any move of the classes.
_Mean, _PooledCounts = Mean, PooledCounts
Mean.__module__, Mean.__qualname__ = __name__, "_Mean"
PooledCounts.__module__, PooledCounts.__qualname__ = __name__, "_PooledCounts"


class Options(AllTableOptions, MetricOptions, total=False):
    """The options of the table, of `torchmetrics.Metric`, and of individual scores."""

    average: str | None
    average_method: str
    beta: Beta
    clipped: bool
    iou_threshold: IouThreshold
    on: str
    simplified: bool
    strict_threshold: bool


class _Score(RunningMetric):
    """One or several label scores, with their options."""

    _is_captured = False  # a CUDA graph updates the sums whenever it is replayed

    def __init__(self, name: str | Sequence[str], **options: Unpack[Options]) -> None:
        super().__init__(name, **options)
        scores = [query.score for query in self._request.queries.values()]
        low, high = min(score.low for score in scores), max(score.high for score in scores)
        vars(self).update(  # torchmetrics does not allow setting these attributes on an instance
            plot_lower_bound=low if math.isfinite(low) else None,
            plot_upper_bound=high if math.isfinite(high) else None,
        )

    @override
    def _configure(self, options: dict[str, Any]) -> list[Score]:
        self._options = options
        for query in make_request(self.name, "label", options, AllTableOptions).queries.values():
            for threshold in list_thresholds(query.options):
                check_strictness(threshold, query.options.get("strict_threshold", True))
            if query.vector_option == "iou_threshold":  # any container gives the same header
                self._options = options | {"iou_threshold": query.options["iou_threshold"]}
        self._resolve_options()
        for name, query in self._request.queries.items():
            if not query.score.is_scalar:
                raise ValueError(f"{name!r} is not one number. Use Contingency.score for it.")
        # Invalid options should fail now, not after an epoch.
        get_declared_ranges(self._request.options)
        separate_special_labels(make_empty_table((), HOST), self._request.options)
        return [query.score for query in self._request.queries.values()]

    def _resolve_options(self) -> None:
        """Set the attributes that follow from `name` and `_options`, also after unpickling."""
        self._request = make_request(self.name, "label", self._options, AllTableOptions)
        self.counting = self._request.options.to_dict()
        self.options = {
            key: x for key, x in self._options.items() if key not in self.counting and x is not None
        }

    @abstractmethod
    def _add_batch(
        self, preds: Any, target: Any, arrays: dict[str, Any], returns_scores: bool
    ) -> dict[str, Any]:
        """Add a batch. Return its scores by name if `returns_scores`, and otherwise an empty dict.

        `arrays` holds those of `mask`, `sample_weight` and `groups` that are not None.
        """

    @abstractmethod
    def _compute_scores(self, sums: Any) -> dict[str, Any]:
        """Return the scores of `sums` by name; NaN without samples."""

    def _detect_capture(self, preds: Any) -> None:
        """Record whether this update is being captured in a CUDA graph."""
        is_eager_tensor = not is_compiling() and isinstance(preds, torch.Tensor)
        if is_eager_tensor and get_torch_backend(preds.device).is_capturing():
            self._is_captured, self.compute_with_cache = True, False  # a replay clears no cache

    @override
    def reset(self) -> None:
        super().reset()
        self._update_count = int(self._is_captured)  # a replay does not increment it

    @override
    def update(
        self,
        preds: Any,
        target: Any = None,
        mask: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> None:
        """Add a batch of predicted clusters and true classes. Usage scores need no `target`."""
        self._detect_capture(preds)
        arrays = _drop_unset(mask, sample_weight, groups)
        self._add_batch(preds, target, arrays, returns_scores=False)
        self._record_update()

    @override
    def forward(
        self,
        preds: Any,
        target: Any = None,
        mask: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Any:
        """Add a batch, and return the score of that batch alone."""
        self._check_unsynced()
        self._detect_capture(preds)
        arrays = _drop_unset(mask, sample_weight, groups)
        result = self._convert_result(self._add_batch(preds, target, arrays, returns_scores=True))
        self._record_update()
        self._set_plain_attribute("_forward_cache", result)  # Lightning logs it for the step
        return result

    @override
    def compute(self) -> Result:
        """Return the score since the last reset, over all processes; NaN without samples."""
        return self._convert_result(self._compute_scores(self._sums))

    @override
    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["_request"]  # it holds the formulas
        state.pop("_pooling", None)
        return state

    @override
    def __setstate__(self, state: dict[str, Any]) -> None:
        if "format_version" in state:
            super().__setstate__(state)
            self._resolve_options()
            return
        # Format 1 registered no states.
        options = {key: state[key] for key in MetricOptions.__annotations__ if key in state}
        _Score.__init__(self, state["name"], **state["counting"], **state["options"], **options)
        self.to(state["_device"]).persistent(state["_is_saved"])
        vars(self).update(
            {key: x for key, x in state.items() if key not in (*vars(self), "running", "_is_saved")}
        )
        self.running, self._update_count = state["running"], state["_update_count"]


def _drop_unset(mask: Any, sample_weight: Any, groups: Any) -> dict[str, Any]:
    """Return the arguments that are not None, by name."""
    if mask is None and sample_weight is None and groups is None:
        return {}
    arrays = {"mask": mask, "sample_weight": sample_weight, "groups": groups}
    return {name: array for name, array in arrays.items() if array is not None}


class PooledScore(_Score):
    """The score of all samples together, as if they had come in one batch.

    Instance scores, such as "pq", match objects within each image and add the images' counts, so
    they give one number, or one for each entry of a list `iou_threshold`. The images are the items
    of `axis` or `groups`; without those, each update is one image.

    Parameters
    ----------
    name : str or list of str
        A label score, such as "ari" or "nmi". A list is counted once, and gives a dict.
    **options
        Options of `Contingency`, of the scores, and of every `torchmetrics.Metric`.

    Attributes
    ----------
    running : Contingency
        The counts of this process since the last reset, for all but the instance scores.

    Examples
    --------
    >>> import torch
    >>> metric = PooledScore("acc")
    >>> metric.update(torch.tensor([1, 1]), torch.tensor([0, 0]))
    >>> metric.update(torch.tensor([1, 0]), torch.tensor([1, 1]))
    >>> metric.compute().item()
    0.75
    """

    counts = State("sum")
    faults = State("sum")
    cells = State("cat")

    @override
    def _resolve_options(self) -> None:
        super()._resolve_options()
        self._pooling = Pooling(self._request, self.options)

    @property  # type: ignore[explicit-override]
    def running(self) -> Contingency:
        """The counts of this process since the last reset."""
        return self._sums.table

    @running.setter
    def running(self, table: Contingency) -> None:
        self._sums = self._pooling.convert_table(table, self.device)

    @override
    def _create_sums(self) -> PooledCounts:
        return PooledCounts(Contingency(**self.counting), Mean())

    @override
    def _clear_sums(self, sums: PooledCounts) -> PooledCounts:
        table = clear_table(sums.table, self.counting, self._is_captured)
        return PooledCounts(table, sums.instances.clear())

    @override
    def _reduce_sums(self, sums: PooledCounts, group: Any) -> PooledCounts:
        return PooledCounts(
            sums.table.all_reduce(group) if self._pooling.table_request else sums.table,
            sums.instances.all_reduce(group) if self._pooling.instance_request else sums.instances,
        )

    @override
    def _write_states(self, sums: PooledCounts) -> tuple[Any, States]:
        return self._pooling.write_states(sums, self.device)

    @override
    def _read_states(self, layouts: list[Any], states: States) -> PooledCounts:
        return self._pooling.read_states(layouts, states)

    @override
    def _read_format_1(self, state: Any) -> PooledCounts:
        table = Contingency(**self.counting).load_state_dict(state)
        return self._pooling.convert_table(table, self.device)

    @override
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for storage in filter(None, (self._storage, self._local)):
            if isinstance(storage.sums, Contingency):  # written before instance counts were kept
                storage.sums = self._pooling.convert_table(storage.sums, self.device)
                self._computed = None

    @override
    def _add_batch(
        self, preds: Any, target: Any, arrays: dict[str, Any], returns_scores: bool
    ) -> dict[str, Any]:
        if returns_scores or self._pooling.instance_request is not None:
            return self._count_batch(preds, target, arrays, returns_scores)
        self._sums.table.update(target, preds, **arrays)
        return {}

    def _can_trace_batch(
        self, preds: Any, target: Any, arrays: dict[str, Any], returns_scores: bool
    ) -> bool:
        """Return whether `_count_batch` with these arguments reads no array value."""
        if returns_scores and (self.dist_sync_on_step or find_synchronising_query(self._request)):
            return False
        if self._pooling.table_request is None:
            return can_trace_counting(target, preds, self._request.options.replace(**arrays))
        return can_trace_update(self._sums.table, target, preds, **arrays)

    @break_graph(unless=_can_trace_batch)
    def _count_batch(
        self, preds: Any, target: Any, arrays: dict[str, Any], returns_scores: bool
    ) -> dict[str, Any]:
        """Count a batch once, add it to the sums, and return its scores if `returns_scores`."""
        pooling, sums, request = self._pooling, self._sums, self._pooling.table_request
        # As in `Contingency.update`, an update is read with the sizes that earlier masks implied.
        counting = self._request.options if returns_scores else sums.table._options
        counting = counting.replace(**arrays) if arrays else counting
        if returns_scores and not self.dist_sync_on_step:
            planned = plan_scoring(target, preds, self._request, counting)
            if planned and (scores := sums.table._add_and_score(planned, self._request)):
                return scores
        table, options, context, dropped = count_for_scores(
            target, preds, counting, self._request.required_statistics
        )
        instances = pooling.count_instances(table, options, context, dropped, self.device)
        if request is not None:
            sums.table._add_counts(table, options, context)
        if pooling.instance_request is not None:
            sums.instances.add(instances)
        if not returns_scores:
            return {}
        if self.dist_sync_on_step:
            batch = PooledCounts(Contingency(**self.counting), instances)
            if request is not None:
                batch.table._add_counts(table, options, context)
            return self._compute_scores(self._sync_step(batch))
        try:
            with context.scope():
                scores = {} if request is None else score_table(table, request, options, context)
        except NoSamplesError:
            scores = {}
        return self._join_scores(scores, instances)

    @override
    def _compute_scores(self, sums: PooledCounts) -> dict[str, Any]:
        try:
            scores = self._pooling.score_pooled_table(sums.table)
        except NoSamplesError:  # a batch that is all ignored must not stop a run
            scores = {}
        return self._join_scores(scores, sums.instances)

    def _join_scores(self, table_scores: dict[str, Any], instances: Mean) -> dict[str, Any]:
        """Return all scores in the order of their names; NaN for those without samples."""
        scores = table_scores | self._pooling.score_instances(instances)
        return {name: scores.get(name, math.nan) for name in self._request.queries}


class MeanScore(_Score):
    """The mean of the scores of single items, such as images. Items without samples are skipped.

    `update` also takes lists of items of unequal shapes. Axes are numbered as if stacked.
    `groups` names the items of one update: the same group in a later update is another item.

    Parameters
    ----------
    name : str or list of str
        A label score, such as "ari" or "nmi". A list is counted once, and gives a dict.
    **options
        As for `PooledScore`. `axis` names the axes that hold an item's samples, not counting the
        class and cluster axes; by default all but the first, unless `update` is given `groups`.

    Examples
    --------
    >>> import torch
    >>> metric = MeanScore("acc", ignore_label=9)
    >>> target = torch.tensor([[0, 1], [0, 1], [9, 9]])
    >>> metric(torch.tensor([[0, 1], [0, 0], [0, 0]]), target).item()
    0.75
    """

    total = State("sum")
    n_items = State("sum")

    @override
    def _resolve_options(self) -> None:
        super()._resolve_options()
        if any(query.vector_option == "average" for query in self._request.queries.values()):
            raise ValueError(
                "average=None gives a value for each class, but items differ in their classes. "
                "Pass average='macro' or average='weighted', or use PooledScore."
            )
        self._request = split_vector_queries(self._request)  # each threshold has its own mean

    @override
    def _get_identity(self, names: list[str]) -> dict[str, dict[str, Any]]:
        # The states are sums of scores, so they depend on every option.
        return {"counting": {**self.counting, "name": names, **self.options}, "scores": {}}

    @override
    def _create_sums(self) -> Mean:
        return Mean()

    @override
    def _clear_sums(self, sums: Mean) -> Mean:
        return sums.clear()

    @override
    def _write_states(self, sums: Mean) -> tuple[Any, States]:
        convert = get_torch_backend(self.device).convert_result
        return None, {
            name: x if torch.is_tensor(x) else convert(np.array(x))
            for name, x in zip(("total", "n_items"), sums.get_sums(), strict=True)
        }

    @override
    def _read_states(self, layouts: list[Any], states: States) -> Mean:
        if not states["n_items"].any():
            return Mean()
        if states["total"].dtype not in (torch.float32, torch.float64):
            raise make_cast_error(states["total"])
        return Mean().load_state_dict(states)

    @override
    def _add_batch(
        self, preds: Any, target: Any, arrays: dict[str, Any], returns_scores: bool
    ) -> dict[str, Any]:
        batch = compute_item_mean(preds, target, arrays, self._request, self.device)
        self._sums.add(batch)
        return self._compute_scores(self._sync_step(batch)) if returns_scores else {}

    @override
    def _compute_scores(self, sums: Mean) -> dict[str, Any]:
        names, (total, n_items) = list(self._request.queries), sums.get_sums()
        if not isinstance(total, torch.Tensor):
            return stack_thresholds(dict.fromkeys(names, total / n_items if n_items else math.nan))
        means = (total / n_items).expand(len(names))
        return stack_thresholds({name: means[i] for i, name in enumerate(names)})
