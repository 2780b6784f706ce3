"""Graph breaks: under torch.compile, a call that must read array values runs eagerly."""

import functools
import sys
from collections.abc import Callable
from typing import Any, cast

import numpy as np


def is_compiling() -> bool:
    """Return whether torch.compile is tracing the caller, without importing torch."""
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def break_graph[Function: Callable[..., Any]](
    unless: Callable[..., bool] | None = None,
) -> Callable[[Function], Function]:
    """Return a decorator that makes a function run eagerly under torch.compile.

    `unless` takes the function's arguments, and returns True if that call reads no array values and
    so can be traced.
    """

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def wrapper(*arguments: Any, **options: Any) -> Any:
            # Without `np`, Dynamo would skip this frame (no array library) but trace its callees.
            if is_compiling() and np:
                from .torch_graph_break import call_outside_graph

                if not (unless and unless(*arguments, **options)):
                    return call_outside_graph(function, *arguments, **options)
            return function(*arguments, **options)

        return cast(Function, copy_code_object(wrapper, function.__name__))

    return decorate


def copy_code_object[Function: Callable[..., Any]](function: Function, name: str) -> Function:
    """Give `function` its own copy of its code object, named `name`, and return `function`.

    torch.compile caches only a few graphs per code object, which all wrappers from one decorator
    would otherwise share.
    """
    function.__code__ = function.__code__.replace(co_name=name)
    return function
