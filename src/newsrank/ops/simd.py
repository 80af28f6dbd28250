"""A vector of floats as a Numba type, for kernels that must keep their sums in registers.

Arrays are flat, contiguous float32, and nothing is bounds-checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16  # one register with AVX-512, two with AVX2
# Sums in flight: enough to hide the latency of two FMA units, and few enough to stay in registers.
BLOCK = 9 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 6
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_FOUR_BYTES = ir.Constant(ir.IntType(32), 4)


class _Vector(types.Type):
    pass


vector = _Vector("vector")
_block = types.UniTuple(vector, BLOCK)
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes a Numba function of `emit(builder, *values)`. Arrays arrive as pointers, and integers as int64."""

    def wrap(emit: Callable[..., Any]) -> Any:
        def typed(_: Any, *kinds: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
                values = []
                for kind, value in zip(
                    kinds, cgutils.unpack_tuple(builder, arguments[0]), strict=True
                ):
                    if isinstance(kind, types.Array):
                        value = context.make_array(kind)(context, builder, value).data
                    elif isinstance(kind, types.Integer | types.Float):
                        wide = types.int64 if isinstance(kind, types.Integer) else types.float32
                        value = context.cast(builder, value, kind, wide)
                    values.append(value)
                emitted = emit(builder, *values)
                return context.get_dummy_value() if result == types.none else emitted

            return result(types.StarArgTuple.from_types(kinds)), generate

        return intrinsic(typed)

    return wrap


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _repeat(builder: Any, value: Any) -> Any:
    one = builder.insert_element(
        ir.Constant(ir.VectorType(value.type, LANES), None), value, _INTS.element(0)
    )
    return builder.shuffle_vector(one, one, ir.Constant(_INTS, None))


def _address(builder: Any, array: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(array, [at]), _FLOATS.as_pointer())


def _first_lanes(builder: Any, count: Any) -> Any:
    limit = _repeat(builder, builder.trunc(count, _INTS.element))
    return builder.icmp_signed("<", ir.Constant(_INTS, list(range(LANES))), limit)


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, a, b, c)


splat = _instruction(vector)(_repeat)
fma = _instruction(vector)(_fma)


@_instruction(vector)
def load(builder: Any, array: Any, at: Any) -> Any:
    return builder.load(_address(builder, array, at), align=4)


@_instruction(types.none)
def store(builder: Any, array: Any, at: Any, value: Any) -> None:
    builder.store(value, _address(builder, array, at), align=4)


@_instruction(vector)
def load_first(builder: Any, array: Any, at: Any, count: Any) -> Any:
    """Reads only `count` floats; the other lanes are zero."""
    arguments = (
        _address(builder, array, at),
        _FOUR_BYTES,
        _first_lanes(builder, count),
        ir.Constant(_FLOATS, None),
    )
    return _call(builder, f"llvm.masked.load.v{LANES}f32.p0", _FLOATS, *arguments)


@_instruction(types.none)
def store_first(builder: Any, array: Any, at: Any, value: Any, count: Any) -> None:
    arguments = value, _address(builder, array, at), _FOUR_BYTES, _first_lanes(builder, count)
    _call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *arguments)


@_instruction(vector)
def where_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


@_instruction(vector)
def _truncate(builder: Any, x: Any) -> Any:
    return builder.sitofp(builder.fptosi(x, _INTS), _FLOATS)


@_instruction(vector)
def _power_of_two(builder: Any, exponent: Any) -> Any:
    biased = builder.add(builder.fptosi(exponent, _INTS), ir.Constant(_INTS, [127] * LANES))
    return builder.bitcast(builder.shl(biased, ir.Constant(_INTS, [23] * LANES)), _FLOATS)


@_instruction(_block)
def zero_block(builder: Any) -> Any:
    return ir.Constant(ir.ArrayType(_FLOATS, BLOCK), None)


@_instruction(types.UniTuple(types.int64, BLOCK))
def block_of(builder: Any, array: Any, at: Any) -> Any:
    """`BLOCK` items of an int64 array, as a tuple."""
    first = builder.gep(array, [at])
    return cgutils.pack_array(
        builder, [builder.load(builder.gep(first, [at.type(n)])) for n in range(BLOCK)]
    )


@_instruction(_block)
def _fma_block(builder: Any, sums: Any, array: Any, rows: Any, at: Any, factor: Any) -> Any:
    pairs = zip(
        cgutils.unpack_tuple(builder, rows), cgutils.unpack_tuple(builder, sums), strict=True
    )
    items = (
        (builder.load(builder.gep(builder.gep(array, [row]), [at])), total) for row, total in pairs
    )
    return cgutils.pack_array(
        builder, [_fma(builder, _repeat(builder, x), factor, total) for x, total in items]
    )


def _define(operation: Any, name: str) -> None:
    apply = _instruction(vector)(lambda builder, a, b: getattr(builder, name)(a, b))
    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == vector else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
_SERIES = tuple(1 / math.factorial(n) for n in range(7, -1, -1))
_LN2 = math.log(2)


@njit(inline="always")
def exp_negative(x: Any) -> Any:
    """e to the x, for x <= 0."""
    x = where_greater(
        splat(-60.0), x, splat(-60.0), x
    )  # smaller results would lead to slow denormal numbers
    twos = _truncate(fma(x, splat(1 / _LN2), splat(-0.5)))
    rest, total = fma(twos, splat(-_LN2), x), splat(0.0)
    for coefficient in _SERIES:
        total = fma(total, rest, splat(coefficient))
    return total * _power_of_two(twos)


@njit(inline="always")
def multiply_block(
    sums: Any, a: Any, rows: Any, a_at: int, a_step: int, b: Any, b_at: int, b_step: int, n: int
) -> Any:
    """The core of a matrix product: sums[r] += a[rows[r] + a_at + t * a_step] * b[b_at + t * b_step :], for t < n."""
    for t in range(n):
        sums = _fma_block(sums, a, rows, a_at + t * a_step, load(b, b_at + t * b_step))
    return sums
