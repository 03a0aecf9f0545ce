"""Keep a context on a device as one block of bytes, so that a single copy gathers those of any set of keys."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# In bytes. Vector loads want their tensors aligned.
ALIGNMENT = 64


@dataclass(frozen=True)
class _Slot:
    """Where one tensor is in a block."""

    start: int
    shape: tuple[int, ...]
    dtype: torch.dtype

    def view(self, blocks: Tensor) -> Tensor:
        stop = self.start + math.prod(self.shape) * self.dtype.itemsize
        return blocks[:, self.start : stop].view(self.dtype).view(len(blocks), *self.shape)


class Resident:
    """Owned by a scorer. `context` is nested tuples and lists of None and of tensors, each a batch of one."""

    def __init__(self, context: Any, device: str) -> None:
        self.bytes, placed = 0, []

        def place(tensor: Tensor) -> _Slot:
            placed.append((slot := _Slot(self.bytes, tuple(tensor.shape[1:]), tensor.dtype), tensor))
            self.bytes += -(-tensor.numel() * tensor.element_size() // ALIGNMENT) * ALIGNMENT
            return slot

        self._slots = _mapped(place, context)
        # The blocks of one kind can be stacked.
        self.kind = sys.intern(repr(self._slots))
        self.block = torch.zeros(1, self.bytes, dtype=torch.uint8, device=device)
        for slot, tensor in placed:
            slot.view(self.block).copy_(tensor)

    def open(self, blocks: Tensor) -> Any:
        """View b stacked blocks of this kind as a context whose tensors are batches of b."""
        return _mapped(lambda slot: slot.view(blocks), self._slots)


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, tuple | list):
        return None if tree is None else function(tree)
    return getattr(tree, "_make", type(tree))(_mapped(function, part) for part in tree)
