"""Hand a kernel the arrays of a thousand keys as cheaply as one number.

Numba unpacks each array of an argument at every call, which costs more than scoring a record does. So a tuple of arrays
is laid out once, as Numba holds it, and a kernel gets its address. Such a kernel takes rows of several keys, each key's
together and in order, and `owners`, which has each row's key: `pins[owners[row]]` is that key's tuple.
"""

from collections.abc import Hashable
from operator import getitem
from typing import Any

import numba
import numpy as np
from numba.core import cgutils, types
from numba.extending import NativeValue, models, overload, register_model, unbox

from fomostream.compiled.compiler import inlined
from fomostream.compiled.lanes import intrinsic

_TYPES: dict[Hashable, Any] = {}


class Pins:
    """The addresses of some tuples of one type. It keeps them alive."""

    __slots__ = ("_held", "_numba_type_", "address", "first")

    def __init__(self, addresses: list[int], numba_type: Any, held: Any) -> None:
        table = np.array(addresses, np.int64)
        self.address, self.first = table.ctypes.data, addresses[0]
        self._numba_type_, self._held = numba_type, (table, held)

    def __getitem__(self, key: int) -> Any:
        raise TypeError("only a kernel can open pins")

    def __reduce__(self) -> Any:
        raise TypeError("a copy of these addresses would still point at the original's arrays")


def pin(value: tuple[Any, ...]) -> Pins:
    """`value` holds arrays, ints, floats, pins and more such tuples. A kernel sees later changes to their cells."""
    words: list[int] = []
    if (numba_type := _TYPES.get(form := _lay_out(value, words))) is None:
        numba_type = _TYPES[form] = _PinsType(numba.typeof(value))
    held = np.array(words, np.int64)
    return Pins([held.ctypes.data], numba_type, (held, value))


def joined(each: list[Pins]) -> Pins:
    first = each[0]
    if len(each) == 1:
        return first
    assert all(pins._numba_type_ is first._numba_type_ for pins in each)
    return Pins([pins.first for pins in each], first._numba_type_, each)


def alone(rows: int) -> np.ndarray:
    """The owners of rows that are all one key's."""
    return np.zeros(rows, np.int64)


@inlined
def run_end(owners: np.ndarray, start: int, most: int) -> int:
    """Where the rows of the key at `start` end, but at most that many rows on."""
    stop = start + 1
    while stop < min(len(owners), start + most) and owners[stop] == owners[start]:
        stop += 1
    return stop


def _lay_out(value: Any, words: list[int]) -> Hashable:
    """Add its words. Return all that decides its type, which Numba is slow to work out."""
    if isinstance(value, np.ndarray):
        # It has no owner that Numba would count references to, and no Python object.
        words += 0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides
        return value.dtype, value.ndim, value.flags.c_contiguous, value.flags.f_contiguous, value.flags.writeable
    if isinstance(value, tuple):
        return type(value), *(_lay_out(part, words) for part in value)
    if isinstance(value, Pins):
        words.append(value.address)
        return value._numba_type_
    words.append({int: np.int64, float: np.float64}[type(value)](value).view(np.int64).item())
    return type(value).__name__


class _PinsType(types.Type):
    """Numba's type for the pins of a `pinned` type."""

    def __init__(self, pinned: Any) -> None:
        self.pinned = pinned
        super().__init__(f"pins({pinned})")


@register_model(_PinsType)
class _PinsModel(models.OpaqueModel):
    """LLVM holds the address of the table."""


@unbox(_PinsType)
def _unbox(numba_type: Any, pins: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(pins, "address")
    table = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(table)


@intrinsic
def _opened(_: Any, pins: Any, key: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        table = builder.bitcast(values[0], context.get_data_type(pins.pinned).as_pointer().as_pointer())
        return context.unpack_value(builder, pins.pinned, builder.load(cgutils.gep(builder, table, values[1])))

    return pins.pinned(pins, types.intp), generate


overload(getitem)(lambda pins, key: (lambda pins, key: _opened(pins, key)) if isinstance(pins, _PinsType) else None)
