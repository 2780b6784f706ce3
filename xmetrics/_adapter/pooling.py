"""The sums of `PooledScore`: a table by label, and the instance counts of the images.

Instance ids mean nothing across images, so those scores cannot use the table. In the header, the
layout is a dict of

table           the layout that `contingency_state.write_table` returns
has_table       whether the metric counts the table
iou_threshold   that of its instance counts, a record in `cells`; None if it has no instance score

and, only where they differ from these defaults, of

strict_threshold   True
has_jaccard_sums   False; whether the `JaccardSums` follow the instance counts

Earlier states have the table's layout alone, and their table stands for one batch of images.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, Self

import array_api_compat.torch as torch_namespace
import numpy as np
import torch

from .._backends import HOST_CONTEXT, ExecutionContext, has_torch_float64
from .._contingency.contingency import Contingency
from .._contingency.dropped_samples import DroppedSamples
from .._contingency.lazy_statistics import LazyStatistics
from .._contingency.scoring import score_table
from .._core import (
    INSTANCES,
    NO_OPTIONS,
    LabelStatistics,
    Query,
    Request,
    ResolvedOptions,
    Score,
    find_score,
    list_thresholds,
)
from .._scores.instances import (
    InstanceCounts,
    JaccardSums,
    compute_aggregated_jaccard,
    instance_counts,
)
from .._structures import Table
from .base_metric import States
from .byte_tensors import read_records, write_record
from .contingency_state import read_table, write_table
from .item_mean import Mean, convert_to_tensor

_COUNTS_KEY = instance_counts.__name__
_THRESHOLD_OPTIONS = "iou_threshold", "strict_threshold"
_FIELD_COUNT = len(InstanceCounts._fields)


def _sum_best_overlaps(table: LazyStatistics) -> JaccardSums:
    return JaccardSums(*table.sum_best_overlaps())


# Not registered, since only pooling needs the two sums apart.
_JACCARD_SUMS = Score(
    _sum_best_overlaps,
    "label",
    None,
    (),
    best=None,
    requires=LabelStatistics.INSTANCES,
    count_subjects=find_score(_COUNTS_KEY).count_subjects,
    make_result=JaccardSums,
)


@dataclass
class PooledCounts:
    """The running sums of a `PooledScore`."""

    table: Contingency
    # Its total holds each field of `InstanceCounts` at each threshold, and then any `JaccardSums`.
    # Its n_items counts updates.
    instances: Mean

    def __add__(self, other: PooledCounts) -> PooledCounts:
        return PooledCounts(self.table + other.table, self.instances + other.instances)

    def to(self, device: torch.device) -> Self:
        self.table.to(device)
        self.instances.to(device)
        return self


class Pooling:
    """The scores of a request, split into those of the pooled table and those of instances."""

    def __init__(self, request: Request, options: dict[str, Any]) -> None:
        """`options` are those of individual scores, such as `beta`."""
        self.counting = request.options.to_dict()
        self.instance_queries = {k: x for k, x in request.queries.items() if x.score.from_counts}
        table_queries = {k: x for k, x in request.queries.items() if k not in self.instance_queries}
        self.table_request = self.instance_request = None
        self.table_options = {k: x for k, x in options.items() if k not in _THRESHOLD_OPTIONS}
        for query in table_queries.values():
            self.table_options |= query.options  # `options` lacks those that are None
        if table_queries:
            required_statistics = reduce(
                or_, [query.score.required_statistics for query in table_queries.values()]
            )
            self.table_request = Request(table_queries, request.options, required_statistics)
        threshold_options: dict[str, Any] = {}
        self.has_jaccard_sums = False
        for query in self.instance_queries.values():
            threshold_options |= query.options
            self.has_jaccard_sums |= query.score.from_counts is compute_aggregated_jaccard
        counts_query = Query(find_score(_COUNTS_KEY), threshold_options)
        self.thresholds = list_thresholds(threshold_options)
        self.has_threshold_axis = counts_query.vector_option is not None
        self.is_strict = threshold_options.get("strict_threshold", True)
        if self.instance_queries:
            queries = {_COUNTS_KEY: counts_query}
            if self.has_jaccard_sums:
                queries["jaccard_sums"] = Query(_JACCARD_SUMS, {})
            self.instance_request = Request(queries, request.options, INSTANCES)

    @property
    def _count_size(self) -> int:
        """The number of entries that the `InstanceCounts` have in `PooledCounts.instances`."""
        return _FIELD_COUNT * len(self.thresholds)

    @property
    def _total_size(self) -> int:
        """The number of entries in `PooledCounts.instances`."""
        return self._count_size + len(JaccardSums._fields) * self.has_jaccard_sums

    @property
    def _saved_threshold(self) -> float | list[float] | None:
        """The "iou_threshold" of the layout, as JSON returns it."""
        if self.instance_request is None:
            return None
        return list(self.thresholds) if self.has_threshold_axis else self.thresholds[0]

    def count_instances(
        self,
        table: Table,
        options: ResolvedOptions,
        context: ExecutionContext,
        dropped: DroppedSamples | None,
        device: torch.device,
    ) -> Mean:
        """Return the instance counts of all items of `table`; host results on `device`."""
        if self.instance_request is None:
            return Mean()
        with context.scope():
            results = score_table(table, self.instance_request, options, context, dropped=dropped)
        return self._sum_items(results, device)

    def _sum_items(self, results: dict[str, Any], device: torch.device) -> Mean:
        """Return the sums over the items of the `results` of `instance_request`."""
        sums = [
            convert_to_tensor(field, device)
            .reshape(-1, len(self.thresholds) if key == _COUNTS_KEY else 1)
            .sum(0)
            for key, fields in results.items()
            for field in fields
        ]
        return _make_mean(torch.cat(sums))

    def convert_table(self, table: Contingency, device: torch.device) -> PooledCounts:
        """Return the sums of a metric whose only batch was `table`."""
        state = table._get_state() if self.instance_request else None
        if self.instance_request is None or state is None or state.table is None:
            return PooledCounts(table, Mean())
        request = Request(self.instance_request.queries, NO_OPTIONS, INSTANCES)
        context = state.context or HOST_CONTEXT
        try:
            # Earlier releases kept no dropped samples, and scored without them.
            with context.scope():
                results = score_table(state.table, request, state.options, context)
            instances = self._sum_items(results, device)
        except ValueError:  # it lacks a noise_label, which must not keep a model from loading
            instances = _make_mean(torch.full((self._total_size,), math.nan, device=device))
        return PooledCounts(
            table if self.table_request else Contingency(**self.counting),
            instances._record_stream(),
        )

    def score_pooled_table(self, table: Contingency) -> dict[str, Any]:
        """Return the scores other than instance scores, by name."""
        if self.table_request is None:
            return {}
        return table.scores(list(self.table_request.queries), **self.table_options)

    def score_instances(self, instances: Mean) -> dict[str, Any]:
        """Return each instance score of the pooled counts; NaN without objects and detections."""
        total, _ = instances.get_sums()
        shape = (len(self.thresholds),) if self.has_threshold_axis else ()
        if not isinstance(total, torch.Tensor):
            return {
                name: np.full(shape if query.vector_option else (), math.nan)
                for name, query in self.instance_queries.items()
            }
        counts = InstanceCounts(*total[: self._count_size].reshape(_FIELD_COUNT, *shape).unbind())
        is_empty, scores = counts.tp + counts.fp + counts.fn == 0, {}
        for name, query in self.instance_queries.items():
            formula: Any = query.score.from_counts
            if formula is compute_aggregated_jaccard:
                value = formula(JaccardSums(*total[self._count_size :].unbind()), torch_namespace)
                scores[name] = torch.where(is_empty.all(), math.nan, value)
            else:
                scores[name] = torch.where(is_empty, math.nan, formula(counts, torch_namespace))
        return scores

    def write_states(self, sums: PooledCounts, device: torch.device) -> tuple[Any, States]:
        """Return the layout, as in the module docstring, and the states other than the header."""
        table_layout, states = write_table(sums.table, self.counting, device)
        total, n_items = sums.instances.get_sums()
        if isinstance(total, torch.Tensor):
            saved = {_COUNTS_KEY: {"total": total.cpu(), "n_items": n_items.cpu()}}
            record = write_record(saved, states["cells"].device)
            states["cells"] = torch.cat([states["cells"], record])
        layout: dict[str, Any] = {
            "table": table_layout,
            "has_table": self.table_request is not None,
            "iou_threshold": self._saved_threshold,
        }
        if not self.is_strict:
            layout["strict_threshold"] = False
        if self.has_jaccard_sums:
            layout["has_jaccard_sums"] = True
        return layout, states

    def read_states(self, layouts: list[Any], states: States) -> PooledCounts:
        """Return the total `PooledCounts` of one or more metrics, from their reduced `states`.

        `layouts` holds each metric's layout from its header. `states["cells"]` holds serialised
        records: tables, and under `_COUNTS_KEY` summed instance counts. Release 0.2 saved only a
        table, from which the instance counts are then computed.
        """
        device, records = states["cells"].device, list(read_records(states["cells"]))
        table_layouts = [
            self._check_layout(layout)["table"] if _is_pooled_layout(layout) else layout
            for layout in layouts
        ]
        table_records = [record for record in records if _COUNTS_KEY not in record]
        table = read_table(table_layouts, table_records, states, self.counting)
        is_current = all(map(_is_pooled_layout, layouts))
        sums = PooledCounts(table, Mean()) if is_current else self.convert_table(table, device)
        if self.instance_request and (is_current or self.table_request is None):
            for saved in filter(None, (record.get(_COUNTS_KEY) for record in records)):
                # The state may end with `JaccardSums` that this metric does not keep.
                needed = {key: values[: self._total_size] for key, values in saved.items()}
                sums.instances.add(Mean(**needed).to(device))
        return sums

    def _check_layout(self, layout: dict[str, Any]) -> dict[str, Any]:
        """Return `layout`, or raise if its states lack counts that the scores need."""
        if self.table_request and not layout["has_table"]:
            missing = "a table, which the scores other than instance scores need"
        elif self.instance_request and layout["iou_threshold"] != self._saved_threshold:
            missing = f"instance counts with iou_threshold={self._saved_threshold}"
        elif self.instance_request and layout.get("strict_threshold", True) != self.is_strict:
            missing = f"instance counts with strict_threshold={self.is_strict}"
        elif self.has_jaccard_sums and not layout.get("has_jaccard_sums"):
            missing = "the sums of the aggregated Jaccard index"
        else:
            return layout
        raise ValueError(
            f"This metric was given a state without {missing}. Use the same scores and options, "
            "or keep the metrics in separate compute_groups."
        )


def _is_pooled_layout(layout: Any) -> bool:
    """Return whether `layout` is that of `Pooling`, and not an earlier one of a table alone."""
    return layout is not None and "table" in layout


def _make_mean(total: torch.Tensor) -> Mean:
    """Return the `PooledCounts.instances` of one update, in the widest float dtype."""
    total = total.double() if has_torch_float64(total.device) else total.float()
    return Mean(total, torch.ones_like(total, dtype=torch.int64))
