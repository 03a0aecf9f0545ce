"""Blocks of one shape on a device, each in a slot. They stay there from one tick to the next."""

import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, lru_cache
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from fomostream.block.slab import Block
from fomostream.gpu.devices import open_device
from fomostream.gpu.step import matches
from fomostream.gpu.step.calendar import longest_bridge
from fomostream.gpu.step.closing import close
from fomostream.gpu.step.fields import Fields
from fomostream.gpu.step.setup import Setup, Weights
from fomostream.gpu.step.tick import layouts, tell_counts, tick
from fomostream.model.kernels.time_weights import TIME_WEIGHTS
from fomostream.model.scorer import Model
from fomostream.schema.schema import Schema
from fomostream.stream.exchange import Like

log = logging.getLogger(__name__)

# The blocks of one slab. A tick's temporaries grow with it, and are several times as large without the fused matches.
MOST_BYTES, MOST_BYTES_UNFUSED = 2**33, 2**30
# Blocks are moved, and have their panes closed, this many bytes of them at a time.
BYTES_AT_ONCE = 2**28


class Slab:
    """For blocks like this one, of the `schema`. It has the `wanted` slots, or as many as a slab may."""

    def __init__(self, like: Block, wanted: int, schema: Schema, model: Model) -> None:
        self._device, (self._capacity, width) = model.torch_device, like.cells.shape
        self._context_size, self._bridge = int(like.head["context_size"]), 1
        self._has_inputs = bool(schema.inputs)
        self.layouts = layouts(width, len(like.columns), self._capacity, self._has_inputs)
        self._kind, self._up_kind, self._down_kind = self.layouts
        self._ticks: dict[Hashable, Callable[[], None]] = {}
        with open_device(self._device) as device:
            self._search = fastest_search(self._device)
            most = MOST_BYTES_UNFUSED if self._search is matches.search else MOST_BYTES
            self.size = size = max(min(wanted, most // self._kind.itemsize), 1)
            try:
                self._blocks = Fields.zeros(self._kind, (size,), self._device)
            except torch.OutOfMemoryError as error:
                needed = f"{size:,} more keys, which take {size * self._kind.itemsize / 1e6:,.0f} MB"
                raise MemoryError(f"it has no room for {needed}") from error
            self._up, self._down = self._bytes(size, self._up_kind), self._bytes(size, self._down_kind)
            self._zone, self._weights = device.upload(schema.clock.zone), _weights(model, self._device)

    def write(self, slots: np.ndarray, blocks: Sequence[Block]) -> None:
        longest = longest_bridge(max(block.head["clock"]["step"] for block in blocks))
        # A power of two, since each takes a graph of its own.
        self._bridge = max(self._bridge, 1 << (longest - 1).bit_length())
        with open_device(self._device) as device:
            for part in self._parts(len(slots)):
                words = [each.ravel().view(np.int64) for block in blocks[part] for each in (block.lines, block.cells)]
                memory = device.upload(np.concatenate(words).view(np.uint8).reshape(-1, self._kind.itemsize))
                index = device.upload(slots[part])
                for own, given in self._blocks.beside(Fields.over(self._kind, memory)):
                    own.index_copy_(0, index, given)

    def read(self, slots: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of the slots at a time, and the bytes of their blocks."""
        for part in self._parts(len(slots)):
            with open_device(self._device) as device:
                index, memory = device.upload(slots[part]), self._bytes(len(slots[part]), self._kind)
                for own, wanted in self._blocks.beside(Fields.over(self._kind, memory)):
                    wanted.copy_(own.index_select(0, index))
                found = _download(memory)
            yield slots[part], found

    def tick(
        self, slots: np.ndarray, rows: np.ndarray, given: np.ndarray | None, hints: np.ndarray, rules: np.ndarray
    ) -> np.ndarray:
        """Take a record into each of these slots. Return what comes down, for all the slots."""
        up, may_dismiss = np.zeros(self.size, self._up_kind), bool((hints["like"] == Like.NORMAL).any())
        up["row"][slots, 0], up["hint"][slots, 0], up["has_record"][slots] = rows, hints, True
        if self._has_inputs:
            up["given"][slots] = given
        setup = self.setup(rules, may_dismiss)
        with open_device(self._device) as device:
            if (variant := (rules.item(), self._bridge, may_dismiss)) not in self._ticks:
                # Capturing runs it, which does no harm while no key has a record.
                self._up.zero_()
                fields = self._blocks, Fields.over(self._up_kind, self._up), Fields.over(self._down_kind, self._down)
                self._ticks[variant] = device.repeatable(lambda: tick(*fields, setup))
            self._up.copy_(torch.from_numpy(up.view(np.uint8).reshape(self.size, -1)))
            self._ticks[variant]()
            down = _download(self._down)
            closing = np.flatnonzero(down.view(self._down_kind)["closes"])
            for part in self._parts(len(closing)):
                down[closing[part]] = self._close(device.upload(closing[part]), setup)
        return down.view(self._down_kind)[:, 0]

    def _close(self, index: Tensor, setup: Setup) -> np.ndarray:
        """Return what comes down for these slots after it."""
        blocks, down = self._blocks.take(index), Fields.over(self._down_kind, memory := self._down[index])
        close(blocks.head, blocks.columns, setup, down.outcome.adopted > 0)
        tell_counts(blocks.head, down)
        self._blocks.put_back(index, blocks)
        return _download(memory)

    def setup(self, rules: np.ndarray, may_dismiss: bool) -> Setup:
        plain = SimpleNamespace(**dict(zip(rules.dtype.names or (), rules.item(), strict=True)))
        sizes = self._capacity, self._context_size
        return Setup(
            plain, *sizes, self._zone, self._weights, self._search, self._bridge, may_dismiss, self._has_inputs
        )

    def _bytes(self, count: int, kind: np.dtype) -> Tensor:
        return torch.zeros(count, kind.itemsize, dtype=torch.uint8, device=self._device)

    def _parts(self, count: int) -> list[slice]:
        step = max(BYTES_AT_ONCE // self._kind.itemsize, 1)
        return [slice(start, start + step) for start in range(0, count, step)]


@cache
def fastest_search(device: str) -> Callable[..., Tensor]:
    """Triton may be missing, or lack the C compiler that it needs."""
    if device != "cuda":
        return matches.search
    try:
        from fomostream.gpu.step import fused

        fused.try_out(device)
    except Exception as error:
        log.warning(f"the GPU goes on without Triton, and so is slower ({type(error).__name__}: {error})"[:200])
        return matches.search
    return fused.search


@lru_cache(maxsize=8)
def _weights(model: Model, device: str) -> Weights:
    arrays = Fields.over(TIME_WEIGHTS, torch.from_numpy(model.time_weights.view(np.uint8)).to(device))
    return Weights(arrays, *(int(model.time_weights[name][0]) for name in Weights._fields[1:]))


def _download(memory: Tensor) -> np.ndarray:
    return memory.to("cpu", copy=True).numpy()
