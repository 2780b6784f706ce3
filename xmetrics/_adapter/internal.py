"""Internal indices as a metric: from moments where they suffice, and otherwise from the points."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import product
from typing import Any, Self, override

import numpy as np
import torch

from .._backends import (
    HOST,
    HOST_CONTEXT,
    ExecutionContext,
    get_array_backend,
    get_torch_backend,
    get_torch_context,
)
from .._core import (
    MOMENTS,
    Accumulator,
    ArraySerializer,
    FallbackOptions,
    NoiseOptions,
    NoSamplesError,
    ResolvedOptions,
    Score,
    make_request,
    synchronized,
)
from .._evaluate import evaluate_internal
from .._inputs.conversion import is_scipy_sparse, read_numbers
from .._inputs.feature_names import FeatureNames, merge_feature_names, read_feature_names
from .._inputs.features import check_wrapped_noise, collect_feature_inputs, read_points
from .._inputs.label_encoding import make_label_array
from .._inputs.sample_options import read_filter_option
from .._partition.distance_sums import check_metrics
from .._partition.moments import Moments
from .._partition.moments_state import check_same_label_type
from .._partition.neighbor_search import TooFewPointsError
from .._partition.row_selection import check_noise
from .._runtime.torch_compile import break_graph
from .base_metric import Result, RunningMetric, State, States
from .byte_tensors import read_records, write_record
from .distributed_queries import gather_rank_values, score_local_queries, select_query_scores


class _SharedOptions(NoiseOptions, FallbackOptions, total=False):
    """The options of `InternalScore` that apply to every index."""


# The arguments of `evaluate_internal` that have a row per sample, as tensors. Labels that are not
# integers index the list under "label_names". A batch of held-out queries has the key "is_query".
type Batch = dict[str, Any]


def _is_host_data(values: Any) -> bool:
    return get_array_backend(values) in (None, HOST)


def _copy_to_tensor(values: Any, argument: str, device: torch.device | None) -> torch.Tensor:
    """Return a detached copy of `values` on `device` (None: theirs). Errors name `argument`."""
    if not _is_host_data(values):
        tensor = torch.as_tensor(values, device=device)
        return get_torch_backend(tensor.device).unwrap(tensor, argument).detach().clone()
    array = read_numbers(values, argument, HOST_CONTEXT)
    # torch cannot concatenate or index with most unsigned types, and lacks extended precision.
    is_supported = array.dtype.kind in "bi" or array.dtype.char in "efdB"
    return torch.as_tensor(
        np.array(array, None if is_supported else float, order="C"), device=device
    )


def _decode_labels(batch: Batch) -> Any:
    """Return the labels of a batch as an object array on the host."""
    labels = batch["labels"].numpy(force=True)
    if "label_names" in batch:
        labels = make_label_array(batch["label_names"]).astype(object)[labels]
    return labels.astype(object)


def _concat_batches(batches: list[Batch], noise_labels: Sequence[Any]) -> dict[str, Any]:
    """Return the arguments of `evaluate_internal` for a non-empty list of `batches`."""
    keys = {name for batch in batches for name in batch}
    # A batch without a mask or weights counts each of its samples once.
    arrays: dict[str, Any] = {
        name: torch.cat(
            [x[name] if name in x else torch.ones_like(x["labels"]).bool() for x in batches]
        )
        for name in keys - {"label_names", "is_query"}
    }
    # `evaluate_internal` sees only the promoted dtype, so it would miss a wrapped noise label.
    for batch, noise_label in product(batches, noise_labels):
        if batch["labels"].dtype != arrays["labels"].dtype:
            points = read_points(batch, get_torch_context(batch["X"].device), declared=True)
            check_wrapped_noise(points, batch["labels"], noise_label)
    if "label_names" in keys:
        arrays["labels"] = np.concatenate([_decode_labels(batch) for batch in batches])
    return arrays


class KeptPoints(Accumulator):
    """Copies of all batches, with as much of the interface of `Moments` as a metric needs."""

    feature_names: FeatureNames = None  # also the default for pickles that lack it

    def __init__(self) -> None:
        self.batches: list[Batch] = []

    @property
    @override
    def _stored_context(self) -> ExecutionContext | None:
        return get_torch_context(self.batches[0]["X"].device) if self.batches else None

    @override
    def _list_arrays(self) -> list[torch.Tensor]:
        return [x for batch in self.batches for x in batch.values() if torch.is_tensor(x)]

    def update(
        self,
        X: Any,
        labels: Any,
        noise_labels: Sequence[Any] = (),
        is_query: bool = False,
        **arrays: Any,
    ) -> Self:
        """Keep a copy of a batch. `arrays` are `mask` and `sample_weight`.

        Raises if host `labels` hold the wrapped value of one of `noise_labels`.
        """
        if is_scipy_sparse(X):
            raise TypeError(
                "X is sparse, but InternalScore keeps the points of this index as dense tensors. "
                "Pass X.toarray(), or pass all points to xmetrics.evaluate_internal."
            )
        inputs = collect_feature_inputs(X, labels, ResolvedOptions(**arrays))
        # Host data follows the first tensor.
        tensors = [*filter(torch.is_tensor, inputs.values()), *(b["X"] for b in self.batches[:1])]
        device = tensors[0].device if tensors and _is_host_data(inputs["X"]) else None
        batch: Batch = {"X": _copy_to_tensor(inputs.pop("X"), "X", device)}
        device, row_count = batch["X"].device, batch["X"].shape[:1]
        labels = inputs.pop("labels")
        if not _is_host_data(labels):
            inputs["labels"] = labels
        batch |= {name: _copy_to_tensor(x, name, device) for name, x in inputs.items()}
        if row_count == (0,) and np.shape(labels)[:1] == (0,):
            return self
        # Shapes and types are checked now, and the values of tensors when they are scored.
        points = read_points({"labels": labels} | batch, get_torch_context(device), declared=True)
        if "labels" not in batch:
            if isinstance(points.keep, np.ndarray) and not points.keep.any():
                return self  # the labels were not read, so their type is unknown
            for noise_label in noise_labels:  # now, since the ids do not keep the dtype of `labels`
                check_wrapped_noise(points, labels, noise_label)
            batch["labels"] = _copy_to_tensor(points.ids, "labels", device)
        batch |= {
            k: x.reshape(-1).expand(row_count).contiguous() for k, x in batch.items() if k != "X"
        }
        if points.categories is not None and "labels" not in inputs:
            batch["label_names"] = points.categories
        if is_query:
            batch["is_query"] = True
        return self._extend([batch], read_feature_names(X))

    @synchronized()
    def _extend(self, batches: list[Batch], feature_names: FeatureNames) -> Self:
        """Append `batches`, which are ready for use on the current GPU stream."""
        if self.batches and batches:
            first_batches = self.batches[0], batches[0]
            feature_counts = sorted({batch["X"].shape[1] for batch in first_batches})
            if len(feature_counts) > 1:
                raise ValueError(
                    f"Batches have {feature_counts[0]} and {feature_counts[1]} features. "
                    "Use the same number in all."
                )
            check_same_label_type(*(batch.get("label_names", [0])[0] for batch in first_batches))
        self.feature_names = merge_feature_names(self.feature_names, feature_names)
        self.batches += batches
        return self

    def select_batches(self, *, is_query: bool) -> Self:
        """Return a new object with only the held-out queries, or only the other points."""
        state = self.state_dict()
        batches = [batch for batch in state["batches"] if ("is_query" in batch) == is_query]
        return type(self)()._extend(batches, state["feature_names"])

    def concat_references(self, noise_labels: Sequence[Any] = ()) -> dict[str, Any]:
        """Return the arrays of `evaluate_internal` for all points but the held-out queries."""
        if not (batches := self.select_batches(is_query=False).batches):
            raise NoSamplesError
        return _concat_batches(batches, noise_labels)

    def concat_queries(self, noise_labels: Sequence[Any] = ()) -> dict[str, Any]:
        """Return the options `queries` and `query_labels`; neither if no query is kept."""
        if not (batches := self.select_batches(is_query=True).batches):
            return {}
        arrays = _concat_batches(batches, noise_labels)
        queries, labels = arrays["X"], arrays["labels"]
        if "mask" in arrays:
            keep = read_filter_option(arrays["mask"], "mask", get_torch_context(queries.device))
            keep = torch.as_tensor(keep) != 0
            queries = queries[keep]
            labels = labels[keep if torch.is_tensor(labels) else keep.numpy(force=True)]
        return {"queries": queries, "query_labels": labels} if len(queries) else {}

    @property
    def has_queries(self) -> bool:
        return any("is_query" in batch for batch in self.batches)

    def scores(
        self, names: list[str], noise_labels: Sequence[Any] = (), **options: Any
    ) -> dict[str, Any]:
        """Return `evaluate_internal` of all batches. `noise_labels` are as for `update`.

        If there are held-out queries but all are masked, the scores that take them are NaN.
        """
        arrays, queries = self.concat_references(noise_labels), self.concat_queries(noise_labels)
        query_names = select_query_scores(names)
        arrays |= queries if query_names else {}
        scores = evaluate_internal(names=names, **arrays, **options)
        is_masked = self.has_queries and not queries
        return scores | dict.fromkeys(query_names if is_masked else (), math.nan)

    @override
    def __add__(self, other: KeptPoints) -> Self:
        return type(self)()._extend(**self.state_dict())._extend(**other.state_dict())

    @override
    def _move(self, context: ExecutionContext | None) -> Self:
        device = (context or HOST_CONTEXT).input_backend.device
        self.batches = [
            {name: x.to(device) if torch.is_tensor(x) else x for name, x in batch.items()}
            for batch in self.batches
        ]
        return self._record_stream()

    @override
    def _write_state(self, serialize_array: ArraySerializer) -> dict[str, Any]:
        return {"batches": list(self.batches), "feature_names": self.feature_names}

    __getstate__ = Accumulator.state_dict  # the keys are the attribute names

    def load_state_dict(self, state: dict[str, Any]) -> Self:
        """Fill this new object with the batches that `state_dict` returned."""
        return self._extend(state["batches"], state.get("feature_names"))


class InternalScore(RunningMetric):
    """An internal index of all points together, as if they had come in one batch.

    The indices that `xmetrics.Moments` gives, such as Calinski-Harabasz, keep no point. Any other
    makes the metric keep a copy of them all, and every process gathers them for `compute`.

    Batches that are added with `is_query=True` are held-out queries for "knn_accuracy",
    "recall_at_k", "precision_at_1", "r_precision" and "map_at_r". The other batches are their
    references, and the only points that other indices see. Each process searches just the queries
    that it added, among the references of all. Without queries, each point is searched among the
    others. With fewer points than `n_neighbors`, the result is NaN, with a warning.

    Parameters
    ----------
    name : str or list of str
        An internal index, such as "CH" or "silhouette". A list shares its state, and gives a dict.
    n_clusters : int, optional
        As for `Moments`: `update` then never synchronises with a GPU. Kept points never do.
    **options
        `noise_label`, the options of the indices, and those of every `torchmetrics.Metric`.

    Examples
    --------
    >>> import torch
    >>> metric = InternalScore("CH")
    >>> metric.update(torch.tensor([[0.0], [4.0]]), torch.tensor([0, 1]))
    >>> metric.update(torch.tensor([[1.0], [5.0]]), torch.tensor([0, 1]))
    >>> metric.compute().item()
    32.0
    """

    records = State("cat")

    def __init__(
        self, name: str | Sequence[str], *, n_clusters: int | None = None, **options: Any
    ) -> None:
        super().__init__(name, n_clusters=n_clusters, **options)

    @override
    def _configure(self, options: dict[str, Any]) -> list[Score]:
        n_clusters = options.pop("n_clusters")
        request = make_request(self.name, "internal", options, _SharedOptions)
        check_noise(request.options)
        check_metrics(request)
        scores = [query.score for query in request.queries.values()]
        is_detailed = (
            options.get("multi_output") or options.get("return_type", "global") != "global"
        )
        if is_detailed or not all(score.is_scalar for score in scores):
            raise ValueError(f"{self.name!r} is not one number here. Use evaluate_internal for it.")
        if options.get("metric") == "precomputed":
            raise ValueError(
                "InternalScore does not support metric='precomputed': distances between batches "
                "are unavailable. Pass features with a metric such as 'euclidean'."
            )
        if options.get("queries") is not None or options.get("query_labels") is not None:
            raise ValueError(
                "InternalScore takes held-out queries in batches, not as options. Call "
                "update(queries, query_labels, is_query=True)."
            )
        self.keeps_points = any(score.required_statistics != MOMENTS for score in scores)
        self.counting, self.options = {}, options
        if not self.keeps_points:
            self.counting = {"n_clusters": n_clusters, "noise_label": options.get("noise_label")}
            self.options = {
                k: x for k, x in options.items() if k in FallbackOptions.__annotations__
            }
        return scores

    @cached_property
    def _noise_options(self) -> dict[str, Any]:
        """The `noise_labels` argument of `KeptPoints`. `Moments` has its own noise label."""
        if not self.keeps_points:
            return {}
        request = make_request(self.name, "internal", self.options, _SharedOptions)
        labels = [
            query.options.get("noise_label", -1)  # DBCV has a noise label of its own
            for query in request.queries.values()
            if "noise_label" in query.score.options
        ]
        return {
            "noise_labels": [x for x in (*labels, request.options.noise_label) if x is not None]
        }

    @override
    def _create_sums(self) -> Any:
        return KeptPoints() if self.keeps_points else Moments(**self.counting)

    @override
    def _write_states(self, sums: Moments | KeptPoints) -> tuple[Any, States]:
        return None, {"records": write_record(sums.state_dict(), self.device)}

    @override
    def _read_states(self, layouts: list[Any], states: States) -> Any:
        records = read_records(states["records"])
        summands = [self._create_sums().load_state_dict(saved) for saved in records]
        return sum(summands, self._create_sums()).to(states["records"].device)

    def _get_batch_options(self, mask: Any, sample_weight: Any, is_query: bool) -> dict[str, Any]:
        """Return the keyword arguments of the sums' `update`."""
        options = {"mask": mask, "sample_weight": sample_weight, **self._noise_options}
        if not is_query:
            return options
        if not select_query_scores(self._names):
            raise ValueError(
                f"is_query=True, but {self.name!r} takes no held-out queries. Omit it, or name a "
                "score such as 'knn_accuracy'."
            )
        if sample_weight is not None:
            raise ValueError("Held-out queries take no sample_weight. To drop some, pass mask=.")
        return options | {"is_query": True}

    @property
    def _names(self) -> list[str]:
        return [self.name] if isinstance(self.name, str) else self.name

    @break_graph()
    @override
    def update(
        self,
        data: Any,
        labels: Any,
        mask: Any = None,
        sample_weight: Any = None,
        *,
        is_query: bool = False,
    ) -> None:
        """Add a batch of points, of shape (n_samples, n_features), and their clusters.

        With `is_query`, they are held-out queries, which are searched among the other points.
        """
        self._sums.update(data, labels, **self._get_batch_options(mask, sample_weight, is_query))
        self._record_update()

    @break_graph()
    def _add_batch(
        self, data: Any, labels: Any, mask: Any, sample_weight: Any, is_query: bool
    ) -> Moments | KeptPoints:
        """Add a batch, and return its own sums; for queries, together with the references."""
        options = self._get_batch_options(mask, sample_weight, is_query)
        batch = self._sums._create_empty().update(data, labels, **options)
        self._sums += batch
        self._record_update()
        return self._sums.select_batches(is_query=False) + batch if is_query else batch

    @override
    def forward(
        self,
        data: Any,
        labels: Any,
        mask: Any = None,
        sample_weight: Any = None,
        *,
        is_query: bool = False,
    ) -> Any:
        """Add a batch, and return the index of that batch alone.

        With `is_query`, its points are searched among the references that this process has added.
        """
        self._check_unsynced()
        batch = self._add_batch(data, labels, mask, sample_weight, is_query)
        synced = self._sync_step(batch)
        result = self._compute_result(synced, None if synced is batch else batch, is_query)
        self._forward_cache = result  # type: ignore[assignment]  # Lightning logs it for the step
        return result

    @override
    def compute(self) -> Result:
        """Return the index since the last reset, over all processes; NaN without samples."""
        # After a manual `sync`, only some ranks may call this, so they cannot share the search.
        is_collective = self._local is not None and self._to_sync
        return self._compute_result(self._sums, self._local.sums if is_collective else None)

    @break_graph()
    def _compute_result(
        self, sums: Moments | KeptPoints, local_sums: Any, is_query: bool = False
    ) -> Result:
        """Return the result of `sums`. `local_sums`, if all ranks call this, are this rank's part.

        With `is_query`, the scores that take queries are NaN if `sums` has none.
        """
        scores = dict.fromkeys(self._names, math.nan)
        has_queries = isinstance(sums, KeptPoints) and sums.has_queries
        is_split = has_queries and local_sums is not None
        skipped = select_query_scores(self._names) if is_split or is_query > has_queries else []
        try:
            if is_split:
                scores |= self._score_local_queries(sums, local_sums)
            if names := [name for name in self._names if name not in skipped]:
                options = self._select_options(names)
                scores |= sums.scores(names, **options, **self._noise_options)
        except TooFewPointsError as error:  # such as the last batch of an epoch
            warnings.warn(f"InternalScore returns NaN: {error}", RuntimeWarning, stacklevel=2)
        except NoSamplesError:  # a batch that is all noise must not stop a run
            pass
        return self._convert_result(scores)

    def _select_options(self, names: list[str]) -> dict[str, Any]:
        """Return `options`, without those that only the scores outside `names` take."""
        if names == self._names:
            return self.options
        queries = make_request(self.name, "internal", self.options, _SharedOptions).queries
        accepted = {*_SharedOptions.__annotations__}.union(*(queries[x].options for x in names))
        return {key: value for key, value in self.options.items() if key in accepted}

    def _score_local_queries(self, sums: Any, local_sums: KeptPoints) -> dict[str, float]:
        """Return the scores that take queries, of which each rank searches those that it added."""
        names, noise_options = select_query_scores(self._names), self._noise_options
        return score_local_queries(
            names,
            lambda: (
                sums.concat_references(**noise_options),
                local_sums.concat_queries(**noise_options),
            ),
            self._select_options(names),
            partial(gather_rank_values, metric=self, context=sums._stored_context),
        )
