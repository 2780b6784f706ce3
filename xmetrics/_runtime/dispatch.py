"""Selection between a kernel's portable body and its tuned implementations.

A provider is a source of tuned implementations: "numba", "triton", or "torch_custom_ops" under
torch.compile. XMETRICS_KERNELS=portable disables numba and Triton. XMETRICS_KERNELS=tuned loads
numba at the first call, and raises where the default, auto, would fall back to the portable body.
"""

import functools
import importlib.util
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from types import ModuleType
from typing import Any

from .thread_pool import map_ordered

REQUIRED_PACKAGES = {"numba": ("numba", "threadpoolctl"), "triton": ("triton",)}
RUNTIME_MODULES = {"numba": "numba_jit", "triton": "triton_launch"}
CUSTOM_OPS = "torch_custom_ops"
NUMBA_LOAD_SECONDS = 0.5
MODE = os.environ.get("XMETRICS_KERNELS") or "auto"
if MODE not in ("auto", "portable", "tuned"):
    raise ValueError(f"XMETRICS_KERNELS must be one of 'auto', 'portable', 'tuned', not {MODE!r}.")

logger = logging.getLogger("xmetrics")

# numba is loaded once the time measured in portable bodies reaches the time to load it.
_seconds_without_numba = 0.0
_is_numba_requested = MODE == "tuned"


def load_numba() -> None:
    """Use numba from the next call on, instead of waiting until loading it would have paid off."""
    global _is_numba_requested
    _is_numba_requested = True


def _should_load_numba(seconds: float) -> bool:
    """Return whether to load numba for a call whose portable body is estimated at `seconds`."""
    if _seconds_without_numba + seconds >= NUMBA_LOAD_SECONDS:
        load_numba()
    return _is_numba_requested


def _run_timed[Result](portable: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    """Return `portable(*arguments)`, and add its wall time to `_seconds_without_numba`."""
    global _seconds_without_numba
    seconds_before, module_count, start = _seconds_without_numba, len(sys.modules), perf_counter()
    result = portable(*arguments)
    if len(sys.modules) == module_count:  # the time of an import, such as SciPy's, does not recur
        # With a maximum, nested and concurrent calls count their common time once.
        seconds_after = seconds_before + perf_counter() - start
        _seconds_without_numba = max(_seconds_without_numba, seconds_after)
    return result


def _report_unusable(name: str, error: BaseException) -> None:
    """Warn that the provider or kernel `name` failed with `error`; in tuned mode, raise."""
    if MODE == "tuned":
        raise RuntimeError(
            f"XMETRICS_KERNELS=tuned, but {name} is unusable: {error}. Unset it to use the "
            "portable kernels."
        ) from error
    message = f"xmetrics cannot use {name} and takes a slower path with the same results: {error}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


@functools.cache
def import_provider(provider: str) -> ModuleType | None:
    """Return the provider's runtime module, or None if a required package is missing or broken."""
    if MODE == "auto" and not all(map(importlib.util.find_spec, REQUIRED_PACKAGES[provider])):
        return None
    # An interrupted import leaves numba partly initialised. Only the main thread receives signals,
    # so it delegates the import to the thread pool.
    is_main_thread = threading.current_thread() is threading.main_thread()
    module_name = f"{__package__}.{RUNTIME_MODULES[provider]}"
    try:
        return next(map_ordered(importlib.import_module, [module_name], parallel=is_main_thread))
    except ImportError as error:
        _report_unusable(provider, error)
        return None


@dataclass(eq=False)
class Kernel:
    """A portable body, and its implementation (None: unavailable) for each provider seen so far."""

    portable: Callable[..., Any]
    providers: tuple[str, ...]
    module_name: str  # of the implementations, within each provider's package
    implementations: dict[str | None, Any] = field(default_factory=dict)
    dispatch: Any = None  # the function that callers import

    def load_implementation(self, provider: str) -> Any:
        """Import, cache and return the implementation by `provider`; None if that is unavailable.

        For a kernel `name` in `package`, it is the function `package.provider.module_name.name`.
        """
        name, package = self.portable.__name__, self.portable.__module__.rpartition(".")[0]
        path = f"{package}.{provider}.{self.module_name}"
        module = import_provider(provider) and importlib.import_module(path)
        self.implementations[provider] = module and getattr(module, name)
        logger.debug("kernel %s: %s", name, provider if module else f"portable, lacking {provider}")
        return self.implementations[provider]


KERNELS: dict[str, Kernel] = {}


def kernel[**Arguments, Result](
    *providers: str,
    seconds: Callable[..., float] = lambda *_: 0.0,
    module_name: str | None = None,
    import_custom_ops: Callable[[], Any] | None = None,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Return a decorator that registers a portable body, which `providers` implement too.

    A kernel takes positional arguments. The last is the backend, whose `kernel_provider` selects
    the implementation. An implementation returns NotImplemented for input that it does not support,
    and the portable body then runs.

    `seconds` takes the kernel's arguments and estimates the time of the portable body in NumPy, so
    that a single long call loads numba before it starts.
    `module_name` names the module of the implementations, if it differs from the kernel's.
    `import_custom_ops` returns the module with the kernel's `torch.library` operator, using an
    import statement, which torch.compile can trace.
    """

    def decorate(portable: Callable[..., Result]) -> Any:
        name = portable.__name__
        entry = KERNELS[name] = Kernel(
            portable, providers, module_name or portable.__module__.rpartition(".")[2]
        )
        implementations = entry.implementations
        for provider in (None, *REQUIRED_PACKAGES):
            if provider not in providers or MODE == "portable":
                implementations[provider] = None

        @functools.wraps(portable)
        def dispatch(*arguments: Any) -> Any:
            provider = arguments[-1].kernel_provider
            if provider in implementations:
                implementation = implementations[provider]
            elif provider == CUSTOM_OPS:
                implementation = import_custom_ops and getattr(import_custom_ops(), name)
            elif provider != "numba" or _should_load_numba(seconds(*arguments)):
                implementation = entry.load_implementation(provider)
            else:
                return _run_timed(portable, arguments)
            if implementation is not None:
                try:
                    result = implementation(*arguments)
                    if result is not NotImplemented:
                        return result
                except BaseException as error:
                    _handle_error(error, entry, provider)
            return portable(*arguments)

        entry.dispatch = dispatch
        return dispatch

    return decorate


def _handle_error(error: BaseException, entry: Kernel, provider: str) -> None:
    """Disable the implementation by `provider` if `error` is a compile error; otherwise raise.

    A kernel that failed to compile has written nothing, so the portable body can run instead.
    """
    cause = error
    # numba wraps what a signal handler raises while a kernel converts its result.
    while isinstance(cause, SystemError) and cause.__cause__:
        cause = cause.__cause__
    if cause is not error:
        raise cause from None
    runtime = provider in REQUIRED_PACKAGES and import_provider(provider)
    if not runtime or not isinstance(error, runtime.CompileError):
        raise error
    _report_unusable(f"its {provider} kernel {entry.portable.__name__}", error)
    entry.implementations[provider] = None


@contextmanager
def trace_kernels(provider: str | None, enabled: Collection[str]) -> Iterator[set[str]]:
    """Use only the `enabled` kernels of `provider`, in all threads, for diagnostics and tests.

    Yields a set that receives the name of each kernel whose implementation accepts a call.
    """
    used_kernels: set[str] = set()

    def call_and_record(name: str, implementation: Callable[..., Any], *arguments: Any) -> Any:
        result = implementation(*arguments)
        if result is not NotImplemented:
            used_kernels.add(name)
        return result

    with ExitStack() as stack:
        for name, entry in KERNELS.items():
            if provider is None or provider not in entry.providers:
                continue
            if provider not in entry.implementations:
                entry.load_implementation(provider)
            if original := entry.implementations[provider]:
                stack.callback(entry.implementations.update, {provider: original})
                recording = functools.partial(call_and_record, name, original)
                entry.implementations[provider] = recording if name in enabled else None
        yield used_kernels
