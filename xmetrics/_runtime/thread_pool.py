"""The thread pool for kernels that release the GIL. A task must not submit tasks."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise

from .blas_threads import inherit_blas_limit


@cache
def get_thread_count() -> int:
    """Return the number of cores available to this process, at most OMP_NUM_THREADS (or 64)."""
    core_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    )
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(core_count or 1, int(limit) if limit.isdigit() else 64))


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(get_thread_count(), "xmetrics")


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


def split_range(length: int, max_count: int) -> list[slice]:
    """Return near-equal slices of `range(length)`: one per thread, but at most `max_count`."""
    if max_count <= 1:
        return [slice(0, length)]
    count = max(1, min(get_thread_count(), max_count, length))
    return [slice(*bounds) for bounds in pairwise(length * i // count for i in range(count + 1))]


def _submit_task[Task, Result](function: Callable[[Task], Result], task: Task) -> Future[Result]:
    """Return a future of `function(task)`, which runs in the caller if the pool is shut down."""
    try:
        return _get_pool().submit(inherit_blas_limit(function), task)
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
    # Python closes all pools when the main thread ends, though other threads may still be running.
    future: Future[Result] = Future()
    future.set_result(function(task))
    return future


def run_tasks[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task]
) -> list[Result]:
    """Return `function(task)` for each of a few short `tasks` (at least one), run concurrently.

    The calling thread runs the first task, which saves waking one thread.
    """
    if len(tasks) == 1:
        return [function(tasks[0])]
    futures = [_submit_task(function, task) for task in tasks[1:]]
    return [function(tasks[0]), *(future.result() for future in futures)]


def _wait_for_result[Result](future: Future[Result]) -> Result:
    """Return the result of `future`, polling so that Ctrl-C can interrupt the wait."""
    # A wait without a timeout ignores Ctrl-C on Windows, or under the signal handler of polars.
    while not future.done():
        wait([future], timeout=0.02)
    return future.result()


def map_ordered[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], parallel: bool = True
) -> Iterator[Result]:
    """Yield `function(task)` for each of `tasks` in order, computed in the pool if `parallel`.

    About two tasks per thread are pending at a time, which bounds memory and the latency of Ctrl-C.
    """
    if not parallel:
        yield from map(function, tasks)
        return
    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            pending.append(_submit_task(function, task))
            if len(pending) > 2 * get_thread_count():
                yield _wait_for_result(pending.popleft())
        while pending:
            yield _wait_for_result(pending.popleft())
    finally:
        for future in pending:
            future.cancel()
