"""Sixteen float32 values as one Numba value.

Numba's own vectoriser does not keep a tile of a matrix product in registers. These operations are plain LLVM vector
instructions, which LLVM splits to fit whatever the processor has (AVX-512, AVX2, NEON).
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.extending import models, overload, register_model

LANES = 16
TAG_BITS = 13

# A vector, in the annotations of compiled code.
Lanes = Any
# Untyped, since callers leave out the first argument of what it decorates.
intrinsic: Any = extending.intrinsic

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)
_LOG_2 = math.log(2)


class _Lanes(types.Type):
    """Numba's type for a vector."""


_lanes = _Lanes("lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    """How LLVM holds it."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def padded(count: int) -> int:
    """`count`, rounded up to whole vectors."""
    return -(-count // LANES) * LANES


def aligned(*shape: int) -> np.ndarray:
    """Zeros that begin on a cache line. A vector may be loaded from any cell, since there is room after the last."""
    size = math.prod(shape)
    room = np.zeros(size + 2 * LANES, np.float32)
    return room[-(room.ctypes.data // 4) % LANES :][:size].reshape(shape)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, arguments)


def _widened(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    """A vector as it is; a number in every lane."""
    if numba_type == _lanes:
        return value
    single = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(ir.Constant(_VECTOR, None), single, _INT(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _lanewise(emit: Callable[..., Any], result: Any, *operands: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_widened(context, builder, *pair) for pair in zip(values, operands, strict=True)))

    return result(*operands), generate


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    index = [
        context.cast(builder, value, numba_type, types.intp)
        for value, numba_type in zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True)
    ]
    return builder.bitcast(cgutils.get_item_pointer(context, builder, array_type, array, index), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The sixteen values that start at `array[index]`, where `index` is a tuple. Bounds are not checked."""
    return _lanes(array, index), lambda *site: site[1].load(_address(*site), align=4)


@intrinsic
def number(_: Any, array: Any, index: Any) -> Any:
    """The one value at `array[index]`. Unlike indexing, it spends nothing on negative indices."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.bitcast(_address(context, builder, signature, values), ir.FloatType().as_pointer()))

    return types.float32(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.none(array, index, vector), generate


@intrinsic
def splat(_: Any, single: Any) -> Any:
    return _lanewise(lambda builder, vector: vector, _lanes, single)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`."""
    return _lanewise(lambda builder, *vectors: _call(builder, "fmuladd", _VECTOR, *vectors), _lanes, a, b, c)


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return _lanewise(lambda builder, vector: _call(builder, "sqrt", _VECTOR, vector), _lanes, a)


@intrinsic
def magnitude(_: Any, a: Any) -> Any:
    return _lanewise(lambda builder, vector: _call(builder, "fabs", _VECTOR, vector), _lanes, a)


@intrinsic
def log(_: Any, a: Any) -> Any:
    """The natural logarithm of positive numbers, to about six digits. LLVM's own would call libm for each lane."""

    def emit(builder: Any, vector: Any) -> Any:
        # a = 2 ** exponent * m, with m within a factor of sqrt(2) of 1, and log(m) = 2 atanh((m - 1) / (m + 1)).
        bits = builder.bitcast(vector, _INTS)
        exponent = builder.ashr(builder.sub(bits, _INTS(0x3F3504F3)), _INTS(23))
        m = builder.bitcast(builder.sub(bits, builder.shl(exponent, _INTS(23))), _VECTOR)
        s = builder.fdiv(builder.fsub(m, _VECTOR(1.0)), builder.fadd(m, _VECTOR(1.0)))
        square, series = builder.fmul(s, s), _VECTOR(2 / 5)
        for term in (2 / 3, 2.0):
            series = _call(builder, "fmuladd", _VECTOR, series, square, _VECTOR(term))
        return builder.fadd(builder.fmul(s, series), builder.fmul(builder.sitofp(exponent, _VECTOR), _VECTOR(_LOG_2)))

    return _lanewise(emit, _lanes, a)


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `a < b`, and `otherwise` in the rest."""

    def emit(builder: Any, left: Any, right: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), *choices)

    return _lanewise(emit, _lanes, a, b, then, otherwise)


@intrinsic
def first_lanes(_: Any, a: Any, count: Any) -> Any:
    """`a` in its first `count` lanes, and 0 in the rest."""

    def emit(builder: Any, vector: Any, counts: Any) -> Any:
        kept = builder.fcmp_ordered("<", _VECTOR([float(lane) for lane in range(LANES)]), counts)
        return builder.select(kept, vector, _VECTOR(0.0))

    return _lanewise(emit, _lanes, a, count)


@intrinsic
def tagged(_: Any, a: Any, tags: Any) -> Any:
    """`a` with its last TAG_BITS bits replaced by the whole numbers `tags`, so that a minimum says where it was."""

    def emit(builder: Any, vector: Any, numbers: Any) -> Any:
        kept = builder.and_(builder.bitcast(vector, _INTS), _INTS(-(2**TAG_BITS)))
        return builder.bitcast(builder.or_(kept, builder.fptosi(numbers, _INTS)), _VECTOR)

    return _lanewise(emit, _lanes, a, tags)


@intrinsic
def at_most(_: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i is set where lane i of `a` is at most that of `b`."""

    def emit(builder: Any, left: Any, right: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<=", left, right), ir.IntType(LANES)), ir.IntType(64))

    return _lanewise(emit, types.int64, a, b)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: _lanewise(emit, _lanes, a, b))


def _reduction(emit: Callable[..., Any]) -> Any:
    def fold(builder: Any, vector: Any) -> Any:
        for half in (8, 4, 2, 1):
            rotation = _INTS([(lane + half) % LANES for lane in range(LANES)])
            vector = emit(builder, vector, builder.shuffle_vector(vector, vector, rotation))
        return builder.extract_element(vector, _INT(0))

    return intrinsic(lambda _, a: _lanewise(fold, types.float32, a))


def _define_operator(symbol: Callable[..., Any], emit: Callable[..., Any]) -> None:
    operation = _binary(emit)
    overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if _lanes in (a, b) else None)


minimum, maximum = _binary(_smaller), _binary(_larger)
total, least, largest = _reduction(ir.IRBuilder.fadd), _reduction(_smaller), _reduction(_larger)
_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
