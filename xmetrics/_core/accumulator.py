"""The protocol of objects that accumulate samples: locking, addition, moving and saving."""

import functools
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Self, cast, override

import numpy as np

from .._backends import HOST_CONTEXT, Array, ExecutionContext, get_context, resolve_target_context
from .._backends.stream_order import StreamOrder
from .._runtime.distributed import gather_objects, get_communication_backend, is_distributed
from .._runtime.torch_compile import break_graph, copy_code_object, is_compiling
from .serialization import ArraySerializer, get_array_serializer, make_device_marker


def synchronized[Method: Callable[..., Any]](
    can_trace: Callable[..., bool] | bool = False,
) -> Callable[[Method], Method]:
    """Return a decorator that runs a method under `self._lock`, after the previous call's GPU work.

    The method runs in the scope of `self._stored_context`. An object that is not an `Accumulator`
    sets that to `HOST_CONTEXT`, and gets only the lock. `can_trace` says whether torch.compile may
    trace the method; it is a constant, or a predicate of the method's arguments.
    """

    def decorate(method: Method) -> Method:
        @functools.wraps(method)
        def call_locked(self: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():  # the compiler cannot trace a lock
                return method(self, *args, **kwargs)
            with self._lock:
                context = self._stored_context
                if context is HOST_CONTEXT:
                    return method(self, *args, **kwargs)
                if context is None:  # this call may store the first arrays
                    try:
                        return method(self, *args, **kwargs)
                    finally:
                        self._record_stream()
                with context.scope():
                    self._wait_for_last_stream(context)
                    return method(self, *args, **kwargs)

        wrapper = cast(Method, copy_code_object(call_locked, method.__name__))
        return wrapper if can_trace is True else break_graph(unless=can_trace or None)(wrapper)

    return decorate


class Accumulator:
    """The base class of objects that store sums or samples on one device.

    A subclass reads and changes its arrays only in `synchronized` methods, and calls
    `_record_stream` after it has replaced them all.
    """

    @property
    @abstractmethod
    def _stored_context(self) -> ExecutionContext | None:
        """The context of the stored arrays; None until an array has determined it."""

    @abstractmethod
    def _list_arrays(self) -> Iterable[Array]:
        """Return the stored arrays. It is called only if they are on a device with streams."""

    @abstractmethod
    def _move(self, context: ExecutionContext | None) -> Self:
        """Move the stored arrays to `context` (None: the host), and return `self`."""

    @abstractmethod
    def _write_state(self, serialize_array: ArraySerializer) -> dict[str, Any]:
        """Return the saved form, in which `serialize_array` has converted each NumPy array."""

    @abstractmethod
    def __add__(self, other: Any) -> Self:
        """Return a new accumulator of the samples of both."""

    @functools.cached_property
    def _lock(self) -> Any:
        """Created on first use, since compiled code may create an accumulator but not a lock."""
        return vars(self).setdefault("_lock", threading.RLock())  # atomic, unlike the decorator

    @functools.cached_property
    def _stream_order(self) -> StreamOrder:
        return StreamOrder()

    def _wait_for_last_stream(self, context: ExecutionContext) -> None:
        """Order the current GPU stream after that of the previous call."""
        if not context.input_backend.is_numpy_viewable:
            backend = context.input_backend.get_current()
            self._stream_order.wait_for_last_call(backend, self._list_arrays)

    def _record_stream(self) -> Self:
        """Make later calls wait for the current GPU stream, which has produced all the arrays."""
        context = None if is_compiling() else self._stored_context
        if context is not None and not context.input_backend.is_numpy_viewable:
            self._stream_order = StreamOrder()
            with context.scope():
                self._wait_for_last_stream(context)
        return self

    def _create_empty(self) -> Self:
        """Return an accumulator without samples that can be added to this one."""
        return type(self)()

    def _copy(self) -> Self:
        return self + self._create_empty()

    def __radd__(self, zero: int) -> Self:
        """Return a copy for `0 + self`, so that `sum` needs no start value."""
        return self._copy() if isinstance(zero, int) and zero == 0 else NotImplemented

    @synchronized()
    def to(self, target: Any) -> Self:
        """Move the accumulated state, and return this object.

        Parameters
        ----------
        target : array, torch.device or str
            An array of the library and device to move to, or a torch device. "cpu" moves a state
            that is not in torch to NumPy.
        """
        return self._move(resolve_target_context(target, self._stored_context))

    @break_graph()
    def all_reduce(self, group: Any = None) -> Self:
        """Return a new object with the samples of all processes. Every rank must call it.

        Only the accumulated states are sent. Ranks may have seen different labels, or no samples.
        Outside a distributed run the result is a copy.

        Parameters
        ----------
        group : torch.distributed.ProcessGroup, optional
        """
        return self._sum_over_ranks(group) if is_distributed() else self._copy()

    def _sum_over_ranks(self, group: Any) -> Self:
        # Every rank adds the same numbers in the same order on the host, so they agree, even on
        # errors.
        copies, context = gather_from_ranks(self._copy()._move(None), self._stored_context, group)
        return sum(copies[1:], copies[0])._move(context)

    @synchronized()
    def state_dict(self) -> dict[str, Any]:
        """Return the options and the state, in a form that `torch.load(weights_only=True)` accepts.

        It holds plain Python values and, if the state is in torch, CPU tensors. Labels other than
        integers and strings, such as dates, stay as they are, and torch must be told to allow them.
        """
        return self._write_state(get_array_serializer(self._stored_context))

    @synchronized()
    @override
    def __getstate__(self) -> dict[str, Any]:
        context = self._stored_context
        marker = make_device_marker(context and context.get_current())
        return self._write_state(np.asarray) | {"place": marker}


def gather_from_ranks(
    value: Any, context: ExecutionContext | None, group: Any
) -> tuple[tuple[Any, ...], ExecutionContext | None]:
    """Return the `value` of every rank in rank order, and the context for their sum on this rank.

    That is `context`. A rank without one uses the group's device if another rank is in torch.
    """
    backend = get_communication_backend(context or HOST_CONTEXT, group)
    contribution = value, context and context.input_backend.library
    values, libraries = zip(*gather_objects(contribution, backend, group), strict=True)
    return values, context or (get_context(backend) if "torch" in libraries else None)
