"""The records of `block.layout` as tensors, one for each field, and the masked reads and writes that the step makes."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

_TYPES = {"b1": torch.bool, "i1": torch.int8, "i4": torch.int32, "i8": torch.int64, "f4": torch.float32}
_TYPES["f8"] = torch.float64


class Fields:
    """An array of records of some numpy `kind`. Each attribute is a tensor, or more Fields, made at its first use."""

    def __init__(self, kind: np.dtype, make: Callable[[str], Any]) -> None:
        self._kind, self._make = kind, make

    def __getattr__(self, name: str) -> Any:
        if name not in (self._kind.names or ()):
            raise AttributeError(name)
        setattr(self, name, field := self._make(name))
        return field

    @classmethod
    def zeros(cls, kind: np.dtype, shape: tuple[int, ...], device: str) -> "Fields":
        """Each field is contiguous, so that neighbouring threads of a GPU read neighbouring bytes."""
        made: dict[str, Any] = {}
        for name in _names(kind):
            base, whole = kind[name].base, shape + kind[name].shape
            made[name] = (
                cls.zeros(base, whole, device)
                if base.names
                else torch.zeros(whole, dtype=_TYPES[base.str[1:]], device=device)
            )
        return cls(kind, made.__getitem__)

    @classmethod
    def over(cls, kind: np.dtype, memory: Tensor) -> "Fields":
        """Views of bytes (..., itemsize) that are laid out as numpy has them."""

        def view(name: str) -> Any:
            own, offset = kind[name], cast(Any, kind.fields)[name][1]
            part = memory[..., offset : offset + own.itemsize].unflatten(-1, (*own.shape, own.base.itemsize))
            return cls.over(own.base, part) if own.base.names else part.view(_TYPES[own.base.str[1:]])[..., 0]

        return cls(kind, view)

    def take(self, index: Tensor) -> "Fields":
        """Copies of these records. Only the fields that are used get copied."""

        def copy(name: str) -> Any:
            field = getattr(self, name)
            return field.take(index) if isinstance(field, Fields) else field.index_select(0, index)

        return Fields(self._kind, copy)

    def put_back(self, index: Tensor, taken: "Fields") -> None:
        """Write the fields that have been used."""
        for name in vars(taken).keys() & _names(self._kind):
            field, new = getattr(self, name), getattr(taken, name)
            field.put_back(index, new) if isinstance(field, Fields) else field.index_copy_(0, index, new)

    def beside(self, other: "Fields") -> Iterator[tuple[Tensor, Tensor]]:
        """Each tensor, with the one of the same name in `other`."""
        for name in _names(self._kind):
            field, theirs = getattr(self, name), getattr(other, name)
            yield from field.beside(theirs) if isinstance(field, Fields) else [(field, theirs)]

    def set(self, where: Tensor, **values: Tensor | float) -> None:
        """In place, and one after the other."""
        for name, value in values.items():
            assign(getattr(self, name), value, where)


@cache
def _names(kind: np.dtype) -> tuple[str, ...]:
    """Without those that only name a cell of another field."""
    names, end = [], 0
    for name, (own, offset, *_) in (kind.fields or {}).items():
        if offset >= end:
            names.append(name)
            end = offset + own.itemsize
    return tuple(names)


def assign(target: Tensor, value: Tensor | float, where: Tensor) -> None:
    """`where` has the first dimensions of the target."""
    if isinstance(value, Tensor):
        torch.where(_padded(where, target), value.to(target.dtype), target, out=target)
    else:
        target.masked_fill_(_padded(where, target), value)


def gather(array: Tensor, index: Tensor) -> Tensor:
    """From (k, d, places, ...), at (k, d, n) of the places. Either may have 1 for d."""
    index = _spread(index, array)
    return array.expand(-1, index.shape[1], *array.shape[2:]).gather(2, index)


def scatter(array: Tensor, index: Tensor, value: Tensor | float, where: Tensor) -> None:
    """The reverse of `gather`. The n places must differ."""
    index = _spread(index, array)
    assign(found := array.gather(2, index), value, where)
    array.scatter_(2, index, found)


def pick(array: Tensor, index: Tensor) -> Tensor:
    """`gather` at one place."""
    return gather(array, index[..., None])[:, :, 0]


def put(array: Tensor, index: Tensor, value: Tensor, where: Tensor) -> None:
    """`scatter` to one place."""
    scatter(array, index[..., None], value[:, :, None], where)


@cache
def constant(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A tuple or a range, sent to the device once, since a graph cannot capture that."""
    return torch.tensor(list(values), dtype=dtype, device=device)


def indices(count: int, like: Tensor) -> Tensor:
    return constant(range(count), like.device, torch.int64)


def _padded(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor.reshape(*tensor.shape, *[1] * (like.dim() - tensor.dim()))


def _spread(index: Tensor, array: Tensor) -> Tensor:
    return _padded(index, array).expand(-1, max(index.shape[1], array.shape[1]), -1, *array.shape[3:])
