"""Sixteen float32 values, or a multiple of that, as one Numba value.

Numba's own vectoriser does not keep a tile of a matrix product in registers. These operations are plain LLVM vector
instructions, which LLVM splits to fit whatever the processor has (AVX-512, AVX2, NEON). Where an operation is given a
number beside a vector, the number is in every lane.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.extending import models, register_model

LANES = 16
TAG_BITS = 13
# A vector, in the annotations of compiled code.
Lanes = Any
# Untyped, since callers leave out the first argument of what it decorates.
intrinsic: Any = extending.intrinsic

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_LOG_2 = math.log(2)


class _Lanes(types.Type):
    """Numba's type for a vector."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"lanes{width}")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    """How LLVM holds it."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.VectorType(_FLOAT, numba_type.width))


def padded(count: int) -> int:
    """`count`, rounded up to whole vectors."""
    return -(-count // LANES) * LANES


def aligned(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    """Zeros that begin on a cache line. A vector may be loaded from any cell, since there is room after the last."""
    size, line = math.prod(shape) * np.dtype(dtype).itemsize, 4 * LANES
    room = np.zeros(size + 2 * line, np.uint8)
    return room[-room.ctypes.data % line :][:size].view(dtype).reshape(shape)


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}f32")
    return builder.call(function, vectors)


def _integers(vector: Any) -> Any:
    return ir.VectorType(_INT, vector.type.count)


def _widened(context: Any, builder: Any, value: Any, numba_type: Any, width: int) -> Any:
    if isinstance(numba_type, _Lanes):
        return value
    single = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(ir.VectorType(_FLOAT, width)(None), single, _INT(0))
    return builder.shuffle_vector(first, first, _integers(first)(None))


def _lanewise(emit: Callable[..., Any], *operands: Any, result: Any = None, width: int = LANES) -> Any:
    width = next((each.width for each in operands if isinstance(each, _Lanes)), width)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_widened(context, builder, *pair, width) for pair in zip(values, operands, strict=True)))

    return (result or _Lanes(width))(*operands), generate


def _address(context: Any, builder: Any, signature: Any, values: Any, kind: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    index = [
        context.cast(builder, value, numba_type, types.intp)
        for value, numba_type in zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True)
    ]
    return builder.bitcast(cgutils.get_item_pointer(context, builder, array_type, array, index), kind.as_pointer())


def _loader(width: int) -> Any:
    """The values that start at `array[index]`, where `index` is a tuple. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(signature.args[0].dtype), width)
        vector = builder.load(_address(context, builder, signature, values, stored), align=1)
        return vector if stored.element == _FLOAT else builder.sitofp(vector, ir.VectorType(_FLOAT, width))

    return intrinsic(lambda _, array, index: (_Lanes(width)(array, index), generate))


def _splatter(width: int) -> Any:
    return intrinsic(lambda _, single: _lanewise(lambda builder, vector: vector, single, width=width))


load, load32, load64 = map(_loader, (LANES, 32, 64))
splat, splat32, splat64 = map(_splatter, (LANES, 32, 64))


@intrinsic
def number(_: Any, array: Any, index: Any) -> Any:
    """The one value at `array[index]`. Unlike indexing, it spends nothing on negative indices."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, _FLOAT))

    return types.float32(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, values[2].type), align=4)

    return types.none(array, index, vector), generate


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`."""
    return _lanewise(lambda builder, *vectors: _call(builder, "fmuladd", *vectors), a, b, c)


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return _lanewise(lambda builder, vector: _call(builder, "sqrt", vector), a)


@intrinsic
def magnitude(_: Any, a: Any) -> Any:
    return _lanewise(lambda builder, vector: _call(builder, "fabs", vector), a)


@intrinsic
def log(_: Any, a: Any) -> Any:
    """The natural logarithm of positive numbers, to about six digits. LLVM's own would call libm for each lane."""

    def emit(builder: Any, vector: Any) -> Any:
        # a = 2 ** exponent * m, with m within a factor of sqrt(2) of 1, and log(m) = 2 atanh((m - 1) / (m + 1)).
        floats, integers = vector.type, _integers(vector)
        bits = builder.bitcast(vector, integers)
        exponent = builder.ashr(builder.sub(bits, integers(0x3F3504F3)), integers(23))
        m = builder.bitcast(builder.sub(bits, builder.shl(exponent, integers(23))), floats)
        s = builder.fdiv(builder.fsub(m, floats(1.0)), builder.fadd(m, floats(1.0)))
        square, series = builder.fmul(s, s), floats(2 / 5)
        for term in (2 / 3, 2.0):
            series = _call(builder, "fmuladd", series, square, floats(term))
        return builder.fadd(builder.fmul(s, series), builder.fmul(builder.sitofp(exponent, floats), floats(_LOG_2)))

    return _lanewise(emit, a)


@intrinsic
def exp(_: Any, a: Any) -> Any:
    """To about five digits, from -24 to 24. Beyond those it goes no further."""

    def emit(builder: Any, vector: Any) -> Any:
        # exp(x) = exp(x / 32) ** 32, and six terms of the series are enough that close to 0.
        floats = vector.type
        small, value = _smaller(builder, _larger(builder, vector, floats(-24.0)), floats(24.0)), floats(1.0)
        for term in range(6, 0, -1):
            value = _call(builder, "fmuladd", value, builder.fmul(small, floats(1 / 32 / term)), floats(1.0))
        for _ in range(5):
            value = builder.fmul(value, value)
        return value

    return _lanewise(emit, a)


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `a < b`, and `otherwise` in the rest."""

    def emit(builder: Any, left: Any, right: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), *choices)

    return _lanewise(emit, a, b, then, otherwise)


@intrinsic
def first_lanes(_: Any, a: Any, count: Any) -> Any:
    """`a` in its first `count` lanes, and 0 in the rest."""

    def emit(builder: Any, vector: Any, counts: Any) -> Any:
        kept = builder.fcmp_ordered("<", vector.type([float(lane) for lane in range(vector.type.count)]), counts)
        return builder.select(kept, vector, vector.type(0.0))

    return _lanewise(emit, a, count)


@intrinsic
def tagged(_: Any, a: Any, first: Any) -> Any:
    """`a` with `first`, `first + 1` and so on for its last TAG_BITS bits, so that a minimum says where it was."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = _integers(vector := values[0])
        start = builder.insert_element(integers(None), context.cast(builder, values[1], first, types.int32), _INT(0))
        tags = builder.add(builder.shuffle_vector(start, start, integers(None)), integers(list(range(integers.count))))
        kept = builder.and_(builder.bitcast(vector, integers), integers(-(2**TAG_BITS)))
        return builder.bitcast(builder.or_(kept, tags), vector.type)

    return a(a, first), generate


@intrinsic
def at_most(_: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i is set where lane i of `a` is at most that of `b`."""

    def emit(builder: Any, left: Any, right: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<=", left, right), ir.IntType(left.type.count))
        return builder.zext(bits, ir.IntType(64))

    return _lanewise(emit, a, b, result=types.int64)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def clipped(_: Any, a: Any, low: Any, high: Any) -> Any:
    return _lanewise(lambda builder, x, *ends: _smaller(builder, _larger(builder, x, ends[0]), ends[1]), a, low, high)


@intrinsic
def pointer(_: Any, address: Any) -> Any:
    """For `numba.carray`."""
    return types.voidptr(address), lambda context, builder, _, values: builder.inttoptr(values[0], cgutils.voidptr_t)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: _lanewise(emit, a, b))


def _reduction(emit: Callable[..., Any]) -> Any:
    def fold(builder: Any, vector: Any) -> Any:
        while half := vector.type.count // 2:
            halves = (ir.VectorType(_INT, half)(list(range(start, start + half))) for start in (0, half))
            vector = emit(builder, *(builder.shuffle_vector(vector, vector, lanes) for lanes in halves))
        return builder.extract_element(vector, _INT(0))

    return intrinsic(lambda _, a: _lanewise(fold, a, result=types.float32))


def _define_operator(symbol: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Lowered in place: an overload would be compiled as a function of its own for each pair of types."""

    def typer(a: Any, b: Any) -> Any:
        return next((each for each in (a, b) if isinstance(each, _Lanes)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _lanewise(emit, *signature.args)[1](context, builder, signature, values)

    extending.type_callable(symbol)(lambda _: typer)
    for operands in (_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes):
        extending.lower_builtin(symbol, *operands)(lower)


minimum, maximum = _binary(_smaller), _binary(_larger)
total, least, largest = _reduction(ir.IRBuilder.fadd), _reduction(_smaller), _reduction(_larger)
_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
