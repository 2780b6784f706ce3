"""Tree reduction of Dask tasks."""

from collections.abc import Callable
from typing import Any

FAN_IN = 8


def reduce_tasks[Result](tasks: list[Any], merge: Callable[[list[Result]], Result]) -> Result:
    """Compute one or more `dask.delayed` tasks on the current scheduler, and merge their results.

    Each call of `merge` runs on a worker and gets up to `FAN_IN` consecutive results, in order.
    """
    from dask import delayed

    # A graph node of its own, so that its closure is sent once and not with every task.
    merge_task = delayed(merge, traverse=False)
    while len(tasks) > 1:
        tasks = [merge_task(tasks[i : i + FAN_IN]) for i in range(0, len(tasks), FAN_IN)]
    return tasks[0].compute()
