"""A vector of floats as a Numba type, for kernels that must keep their sums in registers.

A kernel loads `LANES` neighbouring floats as one `Vector`, works on it with `+ - * /` and the
functions here, and stores it again. Arrays are flat, contiguous float32, `at` is an index into
one, and nothing is bounds-checked.

Numba's cache notices edits to a kernel's own file only. After changing this file, delete the
`__pycache__` folders of those that import it.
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

from newsrank.core.ragged import Array

LANES = 16  # one register with AVX-512, two with AVX2
# Sums in flight: enough to hide the latency of two FMA units, and few enough to stay in registers.
BLOCK = 9 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 6
FLOAT_BYTES = 4

# Decorators for the parts of a kernel. Only compiled code may call these parts: they get no entry
# point for Python, which would take longer to compile than they do.
subroutine = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")
inlined = njit(
    no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy", forceinline=True
)


def whole_vectors(floats: Any) -> Any:
    """A count, or an array of counts, rounded up to a multiple of `LANES`."""
    return floats + -floats % LANES


# Teaching Numba the type

_INT32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(_INT32, LANES)
_ALIGNMENT = ir.Constant(_INT32, FLOAT_BYTES)


class Vector(types.Type):
    """`LANES` floats."""


Block = tuple[Vector, ...]  # `BLOCK` vectors

_VECTOR = Vector("vector")
_BLOCK_OF_VECTORS = types.UniTuple(_VECTOR, BLOCK)
_BLOCK_OF_INTEGERS = types.UniTuple(types.int64, BLOCK)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _operand(
    context: Any, builder: ir.IRBuilder, value: ir.Value, numba_type: types.Type
) -> ir.Value:
    """An array becomes a pointer to its data, an integer int64, and a float float32."""
    if isinstance(numba_type, types.Array):
        return context.make_array(numba_type)(context, builder, value).data
    if isinstance(numba_type, types.Integer):
        return context.cast(builder, value, numba_type, types.int64)
    if isinstance(numba_type, types.Float):
        return context.cast(builder, value, numba_type, types.float32)
    return value


def _instruction(result_type: types.Type) -> Callable[[Callable[..., Any]], Any]:
    """Turns `emit(builder, *operands)`, which writes LLVM code, into a function for kernels.

    Kernels call that function without `builder`.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def declare(_typing_context: Any, *operand_types: types.Type) -> Any:
            def generate(context: Any, builder: ir.IRBuilder, _signature: Any, packed: Any) -> Any:
                values = cgutils.unpack_tuple(builder, packed[0])
                operands = [
                    _operand(context, builder, value, numba_type)
                    for value, numba_type in zip(values, operand_types, strict=True)
                ]
                result = emit(builder, *operands)
                return context.get_dummy_value() if result_type == types.none else result

            signature = result_type(types.StarArgTuple.from_types(operand_types))
            return signature, generate

        return intrinsic(declare)

    return decorate


def _call(builder: ir.IRBuilder, name: str, result_type: ir.Type, *operands: ir.Value) -> ir.Value:
    """Calls one of LLVM's built-in functions."""
    function_type = ir.FunctionType(result_type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, operands)


def _emit_splat(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    zeros = ir.Constant(ir.VectorType(value.type, LANES), None)
    in_first_lane = builder.insert_element(zeros, value, _INT32(0))
    all_from_first_lane = ir.Constant(_INTS, None)
    return builder.shuffle_vector(in_first_lane, in_first_lane, all_from_first_lane)


def _emit_fma(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, a, b, c)


def _address(builder: ir.IRBuilder, array: ir.Value, at: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(array, [at]), _FLOATS.as_pointer())


def _first_lanes(builder: ir.IRBuilder, count: ir.Value) -> ir.Value:
    """The mask of the first `count` lanes."""
    lane_numbers = ir.Constant(_INTS, list(range(LANES)))
    limit = _emit_splat(builder, builder.trunc(count, _INT32))
    return builder.icmp_signed("<", lane_numbers, limit)


# Loading and storing


@_instruction(_VECTOR)
def load(builder: ir.IRBuilder, array: ir.Value, at: ir.Value) -> ir.Value:
    return builder.load(_address(builder, array, at), align=FLOAT_BYTES)


@_instruction(types.none)
def store(builder: ir.IRBuilder, array: ir.Value, at: ir.Value, vector: ir.Value) -> None:
    builder.store(vector, _address(builder, array, at), align=FLOAT_BYTES)


@_instruction(_VECTOR)
def load_first(builder: ir.IRBuilder, array: ir.Value, at: ir.Value, count: ir.Value) -> ir.Value:
    """Reads at most `count` floats; the other lanes are zero."""
    address = _address(builder, array, at)
    mask = _first_lanes(builder, count)
    zeros = ir.Constant(_FLOATS, None)
    name = f"llvm.masked.load.v{LANES}f32.p0"
    return _call(builder, name, _FLOATS, address, _ALIGNMENT, mask, zeros)


@_instruction(types.none)
def store_first(
    builder: ir.IRBuilder, array: ir.Value, at: ir.Value, vector: ir.Value, count: ir.Value
) -> None:
    """Writes at most `count` floats."""
    address = _address(builder, array, at)
    mask = _first_lanes(builder, count)
    name = f"llvm.masked.store.v{LANES}f32.p0"
    _call(builder, name, ir.VoidType(), vector, address, _ALIGNMENT, mask)


# Arithmetic, lane by lane

splat = _instruction(_VECTOR)(_emit_splat)  # splat(x) has x in every lane
fma = _instruction(_VECTOR)(_emit_fma)  # fma(a, b, c) is a * b + c


def _define_operator(python_operator: Callable[..., Any], llvm_name: str) -> None:
    @_instruction(_VECTOR)
    def apply(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        return getattr(builder, llvm_name)(a, b)

    @overload(python_operator, strict=False)
    def for_vectors(a: types.Type, b: types.Type) -> Callable[..., Any] | None:
        if a == b == _VECTOR:
            return lambda a, b: apply(a, b)
        return None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@_instruction(_VECTOR)
def where_greater(
    builder: ir.IRBuilder, a: ir.Value, b: ir.Value, then: ir.Value, otherwise: ir.Value
) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


@_instruction(_VECTOR)
def maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


# The exponential

_EXPONENT_BIAS = 127  # of float32
_MANTISSA_BITS = 23
_LN2 = math.log(2)
_LOWEST_POWER = -60.0  # smaller results would lead to slow denormal numbers
_TAYLOR_SERIES = tuple(1 / math.factorial(power) for power in range(7, -1, -1))


@_instruction(_VECTOR)
def _truncate(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    return builder.sitofp(builder.fptosi(x, _INTS), _FLOATS)


@_instruction(_VECTOR)
def _power_of_two(builder: ir.IRBuilder, exponent: ir.Value) -> ir.Value:
    """Writes a whole number straight into the exponent bits of a float."""
    bias = ir.Constant(_INTS, [_EXPONENT_BIAS] * LANES)
    shift = ir.Constant(_INTS, [_MANTISSA_BITS] * LANES)
    biased = builder.add(builder.fptosi(exponent, _INTS), bias)
    return builder.bitcast(builder.shl(biased, shift), _FLOATS)


@inlined
def exp_negative(x: Vector) -> Vector:
    """e^x for x <= 0, as 2^n * e^rest, where `rest` is small enough for a short series."""
    x = maximum(splat(_LOWEST_POWER), x)
    n = _truncate(fma(x, splat(1 / _LN2), splat(-0.5)))  # the whole number nearest to x / ln 2
    rest = fma(n, splat(-_LN2), x)
    series = splat(0.0)
    for coefficient in _TAYLOR_SERIES:
        series = fma(series, rest, splat(coefficient))
    return series * _power_of_two(n)


# Matrix products, `BLOCK` rows by `LANES` columns at a time


@_instruction(_BLOCK_OF_VECTORS)
def zero_block(builder: ir.IRBuilder) -> ir.Value:
    return ir.Constant(ir.ArrayType(_FLOATS, BLOCK), None)


@_instruction(_BLOCK_OF_INTEGERS)
def block_of(builder: ir.IRBuilder, array: ir.Value, at: ir.Value) -> ir.Value:
    """`BLOCK` items of an int64 array, as a tuple, which can stay in registers."""
    first = builder.gep(array, [at])
    items = [builder.load(builder.gep(first, [at.type(row)])) for row in range(BLOCK)]
    return cgutils.pack_array(builder, items)


@_instruction(_BLOCK_OF_VECTORS)
def _fma_block(
    builder: ir.IRBuilder,
    sums: ir.Value,
    array: ir.Value,
    row_starts: ir.Value,
    at: ir.Value,
    vector: ir.Value,
) -> ir.Value:
    """sums[row] + array[row_starts[row] + at] * vector, for each row of the block."""
    starts = cgutils.unpack_tuple(builder, row_starts)
    totals = cgutils.unpack_tuple(builder, sums)
    results = []
    for start, total in zip(starts, totals, strict=True):
        row = builder.gep(array, [start])
        factor = _emit_splat(builder, builder.load(builder.gep(row, [at])))
        results.append(_emit_fma(builder, factor, vector, total))
    return cgutils.pack_array(builder, results)


@njit(inline="always")
def multiply_block(
    sums: Block,
    left: Array,
    left_rows: tuple[int, ...],
    left_start: int,
    left_step: int,
    right: Array,
    right_start: int,
    right_step: int,
    terms: int,
) -> Block:
    """`sums`, plus the product of a [BLOCK, terms] matrix and a [terms, LANES] matrix.

    Item [row, t] of the first is `left[left_rows[row] + left_start + t * left_step]`, so its rows
    may lie anywhere. Row t of the second is the vector at `right[right_start + t * right_step]`.
    """
    for t in range(terms):
        vector = load(right, right_start + t * right_step)
        sums = _fma_block(sums, left, left_rows, left_start + t * left_step, vector)
    return sums
