"""A `torchmetrics.Metric` around running sums, such as a `Contingency`.

Updates go directly to the sums. The registered states are the same sums as tensors. They are
built when they are read, and converted back to sums after they have been assigned. In format 2,
every metric has the state `header`, beside those of its class. It holds lines of JSON with

format_version   2
counting         the options that define the meaning of the states; they must be equal to add
scores           the other options, which keep a `MetricCollection` from merging members
layout           whatever else the class needs to read its states

In format 1, `state_dict` held the sums' own `state_dict` under "running", and pickles the sums.
"""

from __future__ import annotations

import functools
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import MethodType
from typing import Any, ClassVar, TypedDict, cast, override

import torch
import torchmetrics
from torchmetrics.utilities.distributed import gather_all_tensors
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from .._backends import HOST_CONTEXT, get_torch_backend
from .._core import Score, check_version, synchronized
from .._runtime.torch_compile import break_graph, is_compiling
from .byte_tensors import AnyShape, gather_records, read_lines, write_line
from .item_mean import convert_to_tensor
from .named_outputs import OutputView, select_class

FORMAT_VERSION = 2
type States = dict[str, torch.Tensor]
type Result = torch.Tensor | dict[str, torch.Tensor]


class MetricOptions(TypedDict, total=False):
    """The options of every `torchmetrics.Metric`."""

    compute_on_cpu: bool
    compute_with_cache: bool
    dist_sync_fn: Callable[..., Any] | None
    dist_sync_on_step: bool
    distributed_available_fn: Callable[[], bool] | None
    process_group: Any
    sync_on_compute: bool


class State:
    """A descriptor that declares a registered state, with its `dist_reduce_fx`."""

    def __init__(self, reduction: str) -> None:
        self.reduction = reduction

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        owner.reductions = {**getattr(owner, "reductions", {}), name: self.reduction}  # type: ignore[attr-defined]

    def __get__(self, metric: RunningMetric | None, owner: type) -> Any:
        return self if metric is None else metric._get_states()[self.name]

    def __set__(self, metric: RunningMetric, value: torch.Tensor) -> None:
        metric._storage = _Storage(states=metric._get_states() | {self.name: value})


class _Storage:
    """The data of a metric: its sums, its states, or both while they are equivalent."""

    def __init__(self, sums: Any = None, states: States | None = None) -> None:
        self.sums, self.states = sums, states
        # For each state that shares memory with the sums: their tensor, and the callers' alias.
        self.aliases: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}

    def get_alias(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        """Return the tensor for the state `name`, which shares the memory of `tensor`."""
        if name not in self.aliases or self.aliases[name][0] is not tensor:
            with torch.inference_mode(False):
                self.aliases[name] = tensor, tensor.detach()
        return self.aliases[name][1]

    def detach_aliases(self) -> None:
        """Give each alias its own memory: wrappers keep a metric's states, and then reset it."""
        for _, alias in self.aliases.values():
            # Only on a GPU does a reset reuse the memory of the sums.
            if not get_torch_backend(alias.device).can_validate_eagerly:
                with torch.inference_mode(alias.is_inference()):
                    alias.data = alias.clone()


class RunningMetric(torchmetrics.Metric):
    """A metric for one score or a list of them, whose data is one object: the running sums.

    The sums have `+`, `to(device)` and `all_reduce(group)`. The defaults of the states are
    integers or bytes, so that no cast of a model changes them.
    """

    is_differentiable = False
    full_state_update = False
    reductions: ClassVar[dict[str, str]]  # the `dist_reduce_fx` of each state
    header = State("cat")
    counting: dict[str, Any]  # the options that the sums depend on
    options: dict[str, Any]  # the options that only scoring depends on
    _local: Any  # the `_Storage` of this process, while the metric is synced
    _stored_context = HOST_CONTEXT  # for `synchronized`: the sums order their own GPU streams

    def __init__(self, name: str | Sequence[str], **options: Any) -> None:
        keys = options.keys() & MetricOptions.__annotations__.keys()
        super().__init__(**{key: options.pop(key) for key in keys})
        self._lock, self._local = threading.RLock(), None
        self.name = name if isinstance(name, str) else list(name)
        scores = self._configure(options)
        if not scores:
            raise ValueError("name is empty. Name a score, such as 'ari' or 'CH', or list several.")
        best = {score.best for score in scores}
        # torchmetrics does not allow setting this attribute on an instance.
        vars(self)["higher_is_better"] = best == {"max"} if len(best) == 1 else None
        self._identity = {
            key: ", ".join(f"{option}={value!r}" for option, value in sorted(values.items()))
            for key, values in self._get_identity([score.name for score in scores]).items()
        }
        self._sums = self._create_sums()
        for state_name, default in self._get_states().items():
            self.add_state(state_name, default, self.reductions[state_name])
        self._sums = self._create_sums()
        self._finish_init()

    @override
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in {"update", "forward"} & vars(cls).keys():
            setattr(cls, name, synchronized(can_trace=True)(vars(cls)[name]))
        # A `forward` that counts a batch only once would bypass a subclass's own methods.
        if {"update", "compute"} & vars(cls).keys() and "forward" not in vars(cls):
            cls.forward = RunningMetric.forward  # type: ignore[method-assign]

    @synchronized(can_trace=True)
    @override
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Add a batch, and return the result of that batch alone."""
        result = super().forward(*args, **kwargs)
        self._sums, self._local = self._sums, None  # adds the states that were concatenated
        return result

    @abstractmethod
    def _configure(self, options: dict[str, Any]) -> list[Score]:
        """Validate `options`, set `counting` and `options`, and return the scores in `name`."""

    def _get_identity(self, names: list[str]) -> dict[str, dict[str, Any]]:
        """Return the header's "counting" and "scores", given the function names of the scores."""
        return {"counting": self.counting, "scores": {"name": names, **self.options}}

    @abstractmethod
    def _create_sums(self) -> Any:
        """Return sums without samples."""

    def _clear_sums(self, sums: Any) -> Any:
        """Return sums without samples, which may reuse the memory of `sums`."""
        return self._create_sums()

    def _read_format_1(self, state: Any) -> Any:
        """Return the sums that a `state_dict` of format 1 holds under "running"."""
        return self._create_sums().load_state_dict(state)

    def _reduce_sums(self, sums: Any, group: Any) -> Any:
        """Return the sum of the `sums` of all ranks in the process `group`."""
        return sums.all_reduce(group)

    @abstractmethod
    def _write_states(self, sums: Any) -> tuple[Any, States]:
        """Return the layout, as plain values, and all states but the header, on one device."""

    @abstractmethod
    def _read_states(self, layouts: list[Any], states: States) -> Any:
        """Return new sums from the reduced states of any number of metrics, and their layouts."""

    def _convert_result(self, scores: dict[str, Any]) -> Result:
        """Return `scores` as tensors: one tensor if `name` is a string, and otherwise a dict."""
        if isinstance(self.name, str):
            return convert_to_tensor(scores[self.name], self.device)
        return {name: convert_to_tensor(value, self.device) for name, value in scores.items()}

    def _finish_init(self) -> None:
        """Set up what a pickle does not hold: the unwrapped `update`, and the output views."""
        # torchmetrics' wrapper reads the number of updates, so each would compile a new graph.
        del self.update
        has_several_scores = not isinstance(self.name, str)
        self.__class__ = select_class(type(self), has_several_scores)
        if has_several_scores:  # Lightning logs only metrics that are submodules of the model
            views = [OutputView(self, name) for name in dict.fromkeys(self.name)]
            self._outputs = torch.nn.ModuleList(views).to(self.device)

    def items(self) -> list[tuple[str, torchmetrics.Metric]]:
        """Return each name with a metric for that score, as Lightning's `log_dict` expects."""
        if isinstance(self.name, str):
            return [(self.name, self)]
        return [(view.name, view) for view in cast(list[OutputView], self._outputs)]

    @override
    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        cached_compute = super()._wrap_compute(compute)
        method = functools.wraps(type(self).compute)(
            lambda _, *args, **kwargs: cached_compute(*args, **kwargs)
        )
        return MethodType(synchronized(can_trace=True)(method), self)

    @property
    def _sums(self) -> Any:
        """The sums since the last reset."""
        storage = self._storage
        if storage.sums is None:
            storage.sums = self._convert_to_sums(storage.states)
        storage.states = None  # the caller may add to the sums
        return storage.sums

    @_sums.setter
    def _sums(self, sums: Any) -> None:
        self._storage = _Storage(sums)

    running = _sums

    @synchronized()
    def _get_states(self) -> States:
        """Return the states, which are cached until the sums are next accessed."""
        storage = self._storage
        if storage.states is None:
            storage.states = {
                name: storage.get_alias(name, state) if self.reductions[name] == "sum" else state
                for name, state in self._convert_to_states(storage.sums).items()
            }
        return storage.states

    @break_graph()
    def _convert_to_states(self, sums: Any) -> States:
        layout, states = self._write_states(sums)
        header = {"format_version": FORMAT_VERSION, **self._identity, "layout": layout}
        return {"header": write_line(header, next(iter(states.values())).device), **states}

    @break_graph()
    def _convert_to_sums(self, states: Any) -> Any:
        """Return new sums from `states`, after checking that their headers match this metric."""
        if missing := [name for name in self.reductions if name not in states]:
            raise ValueError(f"The state lacks {missing}. Use that of a {type(self).__name__}.")
        headers = read_lines(states["header"])
        for header in headers:
            check_version(header["format_version"], FORMAT_VERSION, FORMAT_VERSION)
            actual, expected = header["counting"], self._identity["counting"]
            if actual != expected:
                raise ValueError(
                    f"This metric counts with ({expected}), but was given the state of one with "
                    f"({actual}). Use the same options, or keep them in separate compute_groups."
                )
        return self._read_states([header["layout"] for header in headers], states)

    def _record_update(self) -> None:
        if is_compiling():
            self._computed, self._update_count = None, 1
        else:  # as in `_set_plain_attribute`
            attributes = vars(self)
            attributes["_computed"], attributes["_update_count"] = None, self._update_count + 1

    def _set_plain_attribute(self, name: str, value: Any) -> None:
        """Set an attribute that is no parameter, buffer or module. `__setattr__` is far slower."""
        if is_compiling():
            setattr(self, name, value)
        else:
            vars(self)[name] = value

    @contextmanager
    def _use_empty_sums(self) -> Iterator[None]:
        """Substitute empty sums, so that torchmetrics' bookkeeping copies or casts no data."""
        storage, self._storage = self._storage, _Storage(self._create_sums())
        try:
            yield
        finally:
            self._storage = storage

    @synchronized(can_trace=True)
    @override
    def reset(self) -> None:
        storage = self._local or self._storage
        storage.detach_aliases()
        self._sums = self._create_sums() if storage.sums is None else self._clear_sums(storage.sums)
        self._local = None
        with self._use_empty_sums():
            super().reset()

    @synchronized(can_trace=True)
    @override
    def merge_state(self, incoming_state: dict[str, Any] | torchmetrics.Metric) -> None:
        """Add what another metric with the same options has seen, or its `metric_state`."""
        if isinstance(incoming_state, torchmetrics.Metric):
            incoming_state = incoming_state.metric_state
        device = self.header.device
        with torch.inference_mode(False):  # later updates add in place
            self._sums = self._sums.to(device) + self._convert_to_sums(incoming_state).to(device)
        self._record_update()

    @break_graph()
    def _sum_over_ranks(self, sums: Any, gather: Callable[..., Any] | None, group: Any) -> Any:
        """Return the sum of the `sums` of all ranks, through the `dist_sync_fn` `gather`."""
        if gather is None or gather is gather_all_tensors:
            return self._reduce_sums(sums, group)
        states = self._convert_to_states(sums)
        device = states["header"].device
        first, *others = (
            self._convert_to_sums({name: x.to(device) for name, x in rank_states.items()})
            for rank_states in gather_records(states, gather, group, device)
        )
        return sum(others, first)

    def _sync_step(self, batch: Any) -> Any:
        """Return the sums that `forward` scores: `batch`, over all ranks if `dist_sync_on_step`."""
        if self.dist_sync_on_step and self.distributed_available_fn():
            return self._sum_over_ranks(batch, self.dist_sync_fn, self.process_group)
        return batch

    def _check_unsynced(self) -> None:
        if self._local is not None:
            raise TorchMetricsUserError(
                "The metric is synced, so this batch would be lost. Call unsync() first."
            )

    @synchronized(can_trace=True)
    @override
    def sync(
        self,
        dist_sync_fn: Callable[..., Any] | None = None,
        process_group: Any = None,
        should_sync: bool = True,
        distributed_available: Callable[..., Any] | None = None,
    ) -> None:
        # torchmetrics decides whether to synchronise, but cannot stack states of unequal shapes.
        requested_groups = []

        def record_request(state: torch.Tensor, group: Any) -> list[torch.Tensor]:
            requested_groups.append(group)
            return [state]

        with self._use_empty_sums():
            super().sync(record_request, process_group, should_sync, distributed_available)
        if requested_groups:
            self._local = self._storage
            try:
                gather = dist_sync_fn or self.dist_sync_fn
                self._sums = self._sum_over_ranks(self._sums, gather, requested_groups[0])
            except BaseException:
                self.unsync()
                raise

    @synchronized(can_trace=True)
    @override
    def unsync(self, should_unsync: bool = True) -> None:
        with self._use_empty_sums():
            super().unsync(should_unsync)
        if should_unsync:
            self._storage, self._local = self._local, None

    @synchronized(can_trace=True)
    @override
    def _apply(self, *args: Any, **kwargs: Any) -> torch.nn.Module:
        previous_device = self.device
        with self._use_empty_sums():
            super()._apply(*args, **kwargs)
        if self.device != previous_device:
            self._sums.to(self.device)
        return self

    @synchronized(can_trace=True)
    @override
    def state_dict(  # type: ignore[override]
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        saved = super().state_dict(destination, prefix, keep_vars)
        for key in {prefix + name for name in self.reductions} & saved.keys():
            saved[key] = saved[key].as_subclass(AnyShape)
        return saved

    @synchronized(can_trace=True)
    @override
    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        states = {
            name: state_dict.pop(prefix + name).as_subclass(torch.Tensor).to(self.device)
            for name in self.reductions
            if prefix + name in state_dict
        }
        if states:
            self._sums = self._convert_to_sums(states)
            self._record_update()
        elif prefix + "running" in state_dict:
            self._sums = self._read_format_1(state_dict.pop(prefix + "running")).to(self.device)
            self._record_update()
        super()._load_from_state_dict(state_dict, prefix, *args)

    @synchronized(can_trace=True)
    @override
    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["_storage"], state["_lock"]
        state["_modules"] = {k: x for k, x in state["_modules"].items() if k != "_outputs"}
        local = self._local and self._local.sums
        return state | {"format_version": FORMAT_VERSION, "running": self._sums, "_local": local}

    @override
    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        check_version(state.pop("format_version"), FORMAT_VERSION, FORMAT_VERSION)
        storage = _Storage(state.pop("running"))
        local = None if state["_local"] is None else _Storage(state["_local"])
        super().__setstate__(
            state | {"_storage": storage, "_local": local, "_lock": threading.RLock()}
        )
        self._finish_init()

    @override
    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plot a result, or a list of them; by default that of `compute`."""
        return self._plot(val, ax)

    @override
    def extra_repr(self) -> str:
        return repr(self.name)

    @override
    def __hash__(self) -> int:
        # torch hashes modules whenever it walks a model, which must not write out the states.
        return id(self)


def make_cast_error(state: torch.Tensor) -> ValueError:
    """Return the error for a `state` that has been cast to a dtype of lower precision."""
    return ValueError(
        f"A wrapper has cast this metric's state to {state.dtype}, which rounds it. Cast the model "
        "before its metrics are updated, and do not call set_dtype on the wrapper."
    )
