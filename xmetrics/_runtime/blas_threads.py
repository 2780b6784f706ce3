"""Limits BLAS to one thread, so that the thread pool can run small matrix products in parallel."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from typing import Any

from .._backends import HOST, Backend

# In elements. Below this, setting the limit costs more than it saves. A higher threshold would let
# more products stall on BLAS threads after an estimator has run in OpenMP.
MIN_PARALLEL_WORK = 1 << 18

_is_limited = ContextVar("blas_is_limited", default=False)
_lock = threading.Lock()


@cache
def _get_blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _use_one_blas_thread() -> Iterator[None]:
    """Limit every loaded BLAS library to one thread within the context.

    The limit is per process in some builds, and per thread under MKL and OpenMP. So each thread
    lowers, and later restores, only the libraries that it sees with more than one thread.
    """
    libraries = _get_blas_controller()
    with ExitStack() as stack:
        with _lock:
            if paths := [
                blas.filepath for blas in libraries.lib_controllers if blas.num_threads != 1
            ]:
                stack.enter_context(libraries.select(filepath=paths).limit(limits=1))
        yield


@contextmanager
def limit_blas_threads(backend: Backend, element_count: int) -> Iterator[bool]:
    """Limit BLAS to one thread if `element_count` elements on `backend` justify the thread pool.

    Yields whether it did, and so whether tasks in the pool may call BLAS concurrently.
    """
    if element_count < MIN_PARALLEL_WORK or backend is not HOST or not find_spec("threadpoolctl"):
        yield False
        return
    token = _is_limited.set(True)
    try:
        with _use_one_blas_thread():
            yield True
    finally:
        _is_limited.reset(token)


def inherit_blas_limit[Function: Callable[..., Any]](function: Function) -> Function:
    """Return `function`, wrapped to apply the calling thread's BLAS limit in another thread."""
    return _use_one_blas_thread()(function) if _is_limited.get() else function
