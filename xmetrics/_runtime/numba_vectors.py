"""Vectors of four float64 for numba loops over rows that are too short to vectorise automatically.

The functions are numba intrinsics: compiled code passes all their arguments but the first. Vectors
support `+`, `-` and `*`. An `index` is a flat element index into a C-ordered array.
"""

# mypy: allow-untyped-decorators

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

LANE_COUNT = 4
_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)


class VectorType(types.Type):
    """The numba type of a vector."""


VECTOR = VectorType("xmetrics.Vector")
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LLVM_VECTOR))


def _make_lanes(builder: Any, value: Any) -> Any:
    """Return an LLVM vector with the scalar `value` in every lane."""
    lanes = ir.VectorType(value.type, LANE_COUNT)(None)
    for lane in range(LANE_COUNT):
        lanes = builder.insert_element(lanes, value, cgutils.int32_t(lane))
    return lanes


def _get_pointer(builder: Any, array: Any, index: Any) -> Any:
    """Return a pointer to the LANE_COUNT elements from `index` in the LLVM structure `array`."""
    pointer = builder.gep(array.data, [index])
    return builder.bitcast(pointer, ir.VectorType(array.data.type.pointee, LANE_COUNT).as_pointer())


def _is_flat_float_array(array: Any) -> bool:
    return array.layout == "C" and isinstance(array.dtype, types.Float)


@intrinsic
def load_vector(typing_context: Any, array: Any, index: Any) -> Any:
    """Return the float32 or float64 elements from `index`, with 0 for those past the end."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, start = context.make_array(array)(context, builder, arguments[0]), arguments[1]
        pointer = _get_pointer(builder, source, start)
        result = cgutils.alloca_once(builder, pointer.type.pointee)
        last_start = builder.sub(source.nitems, start.type(LANE_COUNT))
        is_inside = builder.icmp_signed("<=", start, last_start)
        with builder.if_else(is_inside, likely=True) as (if_inside, if_at_end):
            with if_inside:
                builder.store(builder.load(pointer, align=1), result)
            with if_at_end:
                builder.store(pointer.type.pointee(None), result)
                for lane in range(LANE_COUNT - 1):
                    element = builder.add(start, start.type(lane))
                    with builder.if_then(builder.icmp_signed("<", element, source.nitems)):
                        value = builder.load(builder.gep(source.data, [element]))
                        lanes = builder.load(result)
                        lanes = builder.insert_element(lanes, value, cgutils.int32_t(lane))
                        builder.store(lanes, result)
        lanes = builder.load(result)
        return lanes if lanes.type == _LLVM_VECTOR else builder.fpext(lanes, _LLVM_VECTOR)

    return (VECTOR(array, types.intp), generate_code) if _is_flat_float_array(array) else None


@intrinsic
def add_vector_at(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Add `vector` to the LANE_COUNT float64 elements from `index`, which must all exist."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = context.make_array(array)(context, builder, arguments[0])
        pointer = _get_pointer(builder, target, arguments[1])
        builder.store(builder.fadd(builder.load(pointer, align=1), arguments[2]), pointer, align=1)

    signature = types.void(array, types.intp, VECTOR)
    return (signature, generate_code) if _is_flat_float_array(array) else None


@intrinsic
def fill_vector(typing_context: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    return VECTOR(types.float64), lambda _, builder, __, values: _make_lanes(builder, values[0])


@intrinsic
def keep_first_lanes(typing_context: Any, vector: Any, count: Any) -> Any:
    """Return `vector` with 0 in the lanes from `count` on, even where it has NaN."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counts = _make_lanes(builder, arguments[1])
        is_kept = builder.icmp_signed("<", counts.type(list(range(LANE_COUNT))), counts)
        return builder.select(is_kept, arguments[0], _LLVM_VECTOR(None))

    return VECTOR(VECTOR, types.intp), generate_code


@intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        low, high = (
            builder.shuffle_vector(*arguments * 2, ir.VectorType(cgutils.int32_t, 2)(lanes))
            for lanes in ([0, 1], [2, 3])
        )
        pair = builder.fadd(low, high)
        return builder.fadd(*[builder.extract_element(pair, cgutils.int32_t(i)) for i in range(2)])

    return types.float64(VECTOR), generate_code


@intrinsic
def select_minima(typing_context: Any, left: Any, right: Any) -> Any:
    """Return the smaller of `left` and `right` in each lane; `right` if either is NaN."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments), *arguments)

    return VECTOR(VECTOR, VECTOR), generate_code


@intrinsic
def are_lanes_above(typing_context: Any, vector: Any, limit: Any) -> Any:
    """Return whether every lane of `vector` is greater than `limit`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.fcmp_ordered(">", arguments[0], _make_lanes(builder, arguments[1]))
        bits = builder.bitcast(flags, ir.IntType(LANE_COUNT))
        return builder.icmp_unsigned("==", bits, bits.type(-1))

    return types.boolean(VECTOR, types.float64), generate_code


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    """Implement the binary operator `function` on vectors with the LLVM `instruction`."""

    @intrinsic
    def apply_instruction(typing_context: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments)

        return VECTOR(VECTOR, VECTOR), generate_code

    @overload(function)
    def select_implementation(left, right):  # type: ignore[no-untyped-def]
        if left == right == VECTOR:
            return lambda left, right: apply_instruction(left, right)
        return None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
