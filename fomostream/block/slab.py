"""Blocks of one size are rows of a slab. It grows by a chunk at a time, so no block ever moves."""

import mmap
import threading
import weakref
from collections import defaultdict

import numpy as np

from fomostream.block.layout import COLUMN, HEAD, RING_STEP, Status

# The shortest ring. Columns are judged by the ring, however small the context.
FEWEST_PLACES = 256
LARGEST_CHUNK = 2**26


class _Chunk:
    """Its memory is the system's until it is written, and again once all of its blocks are gone."""

    def __init__(self, rows: int, size: int) -> None:
        memory = mmap.mmap(-1, rows * size, access=mmap.ACCESS_COPY)
        if hasattr(mmap, "MADV_NOHUGEPAGE"):
            memory.madvise(mmap.MADV_NOHUGEPAGE)
        self.rows = np.frombuffer(memory, np.uint8).reshape(rows, size)
        self.unused, self.freed = list(range(rows))[::-1], list[int]()


_slabs: dict[int, weakref.WeakSet[_Chunk]] = defaultdict(weakref.WeakSet)
_lock = threading.Lock()


def _take_row(size: int) -> tuple[_Chunk, int]:
    with _lock:
        slab = _slabs[size]
        # A row that was freed still has its pages, so it goes first.
        roomy = [each for each in slab if each.freed] or [each for each in slab if each.unused]
        if (chunk := next(iter(roomy), None)) is None:
            slab.add(chunk := _Chunk(max(min(sum(len(each.rows) for each in slab), LARGEST_CHUNK // size), 1), size))
        if not chunk.freed:
            return chunk, chunk.unused.pop()
        pages = chunk.rows[row := chunk.freed.pop()].reshape(-1, mmap.PAGESIZE)
    pages[pages.view(np.int64).any(axis=1)] = 0
    return chunk, row


class Block:
    """One key's numbers. Views of them must not outlive it, since its row then goes to another key."""

    __slots__ = ("_chunk", "_row", "address", "cells", "columns", "counts", "head", "lines")

    def __init__(self, width: int, columns: int, context_size: int) -> None:
        """For records of `width` cells, of which so many `columns` are numeric."""
        capacity = -(-max(context_size, FEWEST_PLACES) // RING_STEP) * RING_STEP
        ring = HEAD.itemsize + columns * COLUMN.itemsize
        size = ring + 8 * capacity * width
        self._chunk, self._row = _take_row(size + -size % mmap.PAGESIZE)
        own = self._chunk.rows[self._row, :size]
        self.address, self.head = own.ctypes.data, own[: HEAD.itemsize].view(HEAD)[0]
        # The head again, for reading its counts of records alone. That leaves a block that is on a GPU there.
        self.counts = self.head
        self.columns = own[HEAD.itemsize : ring].view(COLUMN)
        self.cells = own[ring:].view(np.float64).reshape(capacity, width)
        # The head and the columns again, as cache lines.
        self.lines = own[:ring].view(np.int64).reshape(-1, 8)
        self.head["columns"], self.head["capacity"], self.head["context_size"] = columns, capacity, context_size

    def __del__(self) -> None:
        if hasattr(self, "_row"):
            self._chunk.freed.append(self._row)

    def written_lines(self) -> np.ndarray:
        """Which are not all zeros."""
        return self.lines.astype(bool).view(np.int64)[:, 0] != 0

    def places(self) -> np.ndarray:
        """Of the ring's records, oldest first."""
        head, capacity = self.head, len(self.cells)
        return (head["newest"] + np.arange(min(head["written"], capacity))[::-1]) % capacity

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """A copy of the ring's records, oldest first, and the status of each."""
        places = self.places()
        return self.cells.take(places, axis=0), self.head["status"][places]

    def fill(self, rows: np.ndarray, status: np.ndarray) -> None:
        """Put the latest of these in an empty ring, without learning from them."""
        head, count = self.head, min(len(rows), len(self.cells))
        head["written"], head["newest"] = count, -count % len(self.cells)
        places, status = self.places(), status[len(rows) - count :]
        self.cells[places], head["status"][places] = rows[len(rows) - count :], status
        head["held"] = np.count_nonzero(status == Status.HELD.value)

    def rearranged(self, sources: np.ndarray) -> "Block":
        """A copy whose cells come from these places in its records, or are missing where that is -1."""
        copy, places = Block(len(sources), len(self.columns), int(self.head["context_size"])), self.places()
        written = self.written_lines()
        copy.lines[written] = self.lines[written]
        copy.cells[places] = np.c_[self.cells[places], np.full(len(places), np.nan)][:, sources]
        moved = {source: place for place, source in enumerate(sources.tolist())}
        copy.columns["source"] = [moved[source] for source in self.columns["source"].tolist()]
        return copy

    def copy(self) -> "Block":
        return self.rearranged(np.arange(self.cells.shape[1]))
