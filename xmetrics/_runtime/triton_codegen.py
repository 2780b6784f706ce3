"""Generation of Triton functions from elementwise array API code, run on symbolic values."""

from __future__ import annotations

import hashlib
import inspect
import linecache
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import triton
import triton.language as tl


def _make_operator(template: str) -> Callable[..., Value]:
    """Return a `Value` method that records `template`, formatted with its operands."""
    return lambda self, *other: self.xp.record(template, self, *other)


class Value:
    """A symbolic float64 or boolean: the variable `name` in the code that `xp` records."""

    def __init__(self, xp: Recorder, name: str) -> None:
        self.xp, self.name = xp, name

    def __bool__(self) -> bool:
        raise TypeError("A recorded formula cannot branch on a value. Use xp.where.")

    __add__, __radd__ = _make_operator("{0} + {1}"), _make_operator("{1} + {0}")
    __sub__, __rsub__ = _make_operator("{0} - {1}"), _make_operator("{1} - {0}")
    __mul__, __rmul__ = _make_operator("{0} * {1}"), _make_operator("{1} * {0}")
    __truediv__, __rtruediv__ = _make_operator("{0} / {1}"), _make_operator("{1} / {0}")
    __lt__, __le__ = _make_operator("{} < {}"), _make_operator("{} <= {}")
    __gt__, __ge__ = _make_operator("{} > {}"), _make_operator("{} >= {}")
    __eq__, __ne__ = _make_operator("{} == {}"), _make_operator("~({} == {})")  # type: ignore[assignment]
    __and__, __or__ = _make_operator("{} & {}"), _make_operator("{} | {}")
    __neg__, __invert__ = _make_operator("-{}"), _make_operator("~{}")


def _make_function(template: str) -> Callable[..., Value]:
    """Return a `Recorder` method that records `template`, formatted with its arguments."""
    return lambda self, *operands: self.record(template, *operands)


class Recorder:
    """An array namespace (`xp`) that records operations on `Value`s as lines of Triton code.

    In float64, Triton rounds division and square roots correctly.
    """

    def __init__(self) -> None:
        self._values: dict[str, Value] = {}  # by expression, so that each is computed once
        self._lines: list[str] = []

    def record(self, template: str, *operands: Value | float) -> Value:
        """Return the variable for `template` formatted with `operands`, recording it if new."""
        expression = template.format(*[self._to_value(x).name for x in operands])
        if expression not in self._values:
            value = self._values[expression] = Value(self, f"v{len(self._values)}")
            self.write(f"{value.name} = {expression}")
        return self._values[expression]

    def write(self, statement: str) -> None:
        """Append `statement` to the body of the recorded function."""
        self._lines.append(f"    {statement}\n")

    def _to_value(self, x: Value | float) -> Value:
        if isinstance(x, Value):
            return x
        # A bare literal would be float32.
        literal = repr(float(x)) if math.isfinite(x) else f"float('{x}')"
        return self.record(f"tl.full([], {literal}, tl.float64)")

    where = _make_function("tl.where({}, {}, {})")
    minimum, maximum = _make_function("tl.minimum({}, {})"), _make_function("tl.maximum({}, {})")
    abs, sqrt = _make_function("tl.abs({})"), _make_function("tl.sqrt({})")
    exp, log = _make_function("tl.exp({})"), _make_function("tl.log({})")
    logical_not = _make_function("~{}")

    def log1p(self, x: Value) -> Value:
        """Return log(1 + x) by Kahan's formula, since Triton's interpreter lacks libdevice.

        The rounding error of 1 + x cancels in the quotient.
        """
        rounded = 1 + x
        is_negligible = rounded == 1
        corrected = self.log(rounded) * (x / self.where(is_negligible, 1, rounded - 1))
        return self.where(is_negligible, x, corrected)

    def record_float_argument(self, name: str, position: int) -> Value:
        """Return float number `position` of the kernel argument `name`, made by `encode_floats`."""
        high, low = (f"(({name}[{2 * position + i}] >> 1) & 0xFFFFFFFF)" for i in range(2))
        return self.record(f"(({high} << 32) | {low}).to(tl.float64, bitcast=True)")

    def jit(self, name: str, parameters: Sequence[str]) -> Any:
        """Return the recorded code as the Triton function `name(*parameters)`."""
        lines = [f"def {name}({', '.join(parameters)}):\n", *self._lines]
        source = "".join(lines)
        filename = f"<recorded {name} {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
        # Triton reads the source through linecache, which never evicts an entry without an mtime.
        linecache.cache[filename] = len(source), None, lines, filename
        namespace: dict[str, Any] = {"tl": tl, "__name__": __name__}
        exec(compile(source, filename, "exec"), namespace)
        return triton.jit(namespace[name])


def record_term(term: Callable[..., Any]) -> Any:
    """Return the elementwise function `term(*values, xp)` as a Triton function of `values`."""
    xp, parameters = Recorder(), list(inspect.signature(term).parameters)[:-1]
    result = term(*[Value(xp, name) for name in parameters], xp)
    xp.write(f"return {result.name}")
    return xp.jit(term.__name__, parameters)


def encode_floats(values: Sequence[float]) -> tuple[int, ...]:
    """Return two integers per float64 in `values`, as a kernel argument that keeps all 64 bits.

    Triton rounds float arguments to float32. It also recompiles for integers of another width or
    divisibility, so each 32-bit half is encoded as an odd 41-bit integer.
    """
    halves = struct.unpack(f">{2 * len(values)}I", struct.pack(f">{len(values)}d", *values))
    return tuple([1 << 40 | half << 1 | 1 for half in halves])
