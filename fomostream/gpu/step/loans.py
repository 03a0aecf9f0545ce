"""Lend keys' blocks to a slab, so that no failure of its device loses a record.

1. A block that is lent stays at home as it was, and its key gets a `Lent` in its place.
2. The ticks of a pass go into a journal once all of them have succeeded.
3. Whatever uses the `Lent` calls the block back first.
4. If the device fails, the kernels take the blocks at home through the journal.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast
from weakref import WeakValueDictionary

import numpy as np

from fomostream.block.slab import Block
from fomostream.errors import InputError
from fomostream.gpu.step.slab import Slab
from fomostream.gpu.step.tick import COUNTS
from fomostream.model.scorer import Model
from fomostream.schema.schema import Schema
from fomostream.stream.key import Key
from fomostream.stream.passes import Pass
from fomostream.stream.step import Do

# After this many ticks, the blocks at home are brought up to date, and the journal starts afresh.
LONGEST_JOURNAL = 512
# A save calls back one block after the other, so this many neighbours are fetched together.
FETCHED_TOGETHER = 32
# In a slab's first ticks the kernels score some of its keys too. Their median gap must be under the last of these.
AUDITED_TICKS, AUDITED_KEYS, WIDEST_GAP = 64, 8, 0.02


class Entry(NamedTuple):
    """One tick."""

    number: int
    schema: Schema
    slots: np.ndarray
    rows: np.ndarray
    given: np.ndarray | None
    hints: np.ndarray
    rules: np.ndarray


class Lent:
    """Stands for a block. Once that is back, `loans` is None."""

    __slots__ = ("__weakref__", "home", "loans", "slot")

    def __init__(self, home: Block, loans: "Loans | None", slot: int) -> None:
        self.home, self.loans, self.slot = home, loans, slot

    @property
    def counts(self) -> np.void:
        return loans.counts[self.slot] if (loans := self.loans) else self.home.counts

    def __getattr__(self, name: str) -> Any:
        if loans := self.loans:
            loans.call_back(self)
        return getattr(self.home, name)


class Loans:
    """Those of one slab. A slot is free once its block is back, or its key is gone."""

    def __init__(self, slab: Slab, model: Model, lock: threading.RLock) -> None:
        self.slab, self.model, self._lock, self.is_lost = slab, model, lock, False
        self._lent, self._journal, self._ticks = WeakValueDictionary[int, Lent](), list[Entry](), 0
        # For each slot: the last tick that it has had, and the last that its block at home has.
        self._latest, self._at_home = np.zeros((2, slab.size), int)
        self._audited, self._gaps = dict[int, Block](), list[float]()
        self.counts = np.zeros(slab.size, COUNTS)

    def lend(self, keys: Sequence[Key]) -> Sequence[Key]:
        """Return those that there is no room for. The others must be in the next tick, which tells their counts."""
        if not (count := min(len(keys), self.slab.size - len(self._lent))):
            return keys
        slots = np.setdiff1d(np.arange(self.slab.size), list(self._lent))[:count]
        homes = [key.block.home if isinstance(key.block, Lent) else key.block for key in keys[:count]]
        self.slab.write(slots, homes)
        self._latest[slots] = self._at_home[slots] = self._ticks
        for key, home, slot in zip(keys, homes, slots.tolist(), strict=False):
            self._lent[slot] = lent = Lent(home, self, slot)
            key.block = cast(Block, lent)
            self._audited.pop(slot, None)
            if self._ticks < AUDITED_TICKS and len(self._audited) < AUDITED_KEYS:
                self._audited[slot] = home.copy()
        return keys[count:]

    def take(self, done: Pass, turns: np.ndarray, slots: np.ndarray, do: Do, rules: np.ndarray) -> list[Entry]:
        """These turns of the pass, a record of each at a time. As in the kernels, a turn ends where a review is due."""
        entries, rows = [], done.turns[turns, 1]
        while len(turns):
            self._ticks += 1
            given = None if done.given is None else done.given[rows]
            entry = Entry(self._ticks, done.schema, slots, done.rows[rows], given, done.hints[rows], rules)
            entries.append(entry)
            down = self.slab.tick(slots, entry.rows, given, entry.hints, rules)
            self.counts, own = down["counts"][:, 0], down[slots]
            done.outcomes[rows], done.reports[rows] = own["outcome"][:, 0], own["reports"]
            self._audit(entry, own["outcome"]["score"][:, 0])
            if not do & Do.UNREVIEWED:
                is_due = self._are_due(slots)
                done.turns[turns[is_due], 2] = rows[is_due] + 1
            goes_on = rows + 1 < done.turns[turns, 2]
            turns, slots, rows = turns[goes_on], slots[goes_on], rows[goes_on] + 1
        return entries

    def note(self, entries: list[Entry]) -> None:
        self._journal += entries
        for entry in entries:
            self._latest[entry.slots] = entry.number

    def catch_up(self) -> None:
        """Fetch together the blocks that a review is about to call back, or all if the journal is full."""
        slots, is_full = np.arange(self.slab.size), len(self._journal) >= LONGEST_JOURNAL
        self._fetch(slots if is_full else slots[self._are_due(slots)])
        if is_full:
            self._journal = []

    def call_back(self, lent: Lent) -> None:
        with self._lock:
            if lent.loans and self._latest[lent.slot] > self._at_home[lent.slot]:
                first = lent.slot - lent.slot % FETCHED_TOGETHER
                self._fetch(np.arange(first, min(first + FETCHED_TOGETHER, self.slab.size)))
            if lent.loans:
                lent.loans = None
                del self._lent[lent.slot]

    def write_off(self) -> None:
        """All the blocks come back without the device."""
        lent, self.is_lost = dict(self._lent), True
        homes, is_lent = {slot: each.home for slot, each in lent.items()}, np.zeros(self.slab.size, bool)
        is_lent[list(lent)] = True
        for entry in self._journal:
            if len(missed := np.flatnonzero(is_lent[entry.slots] & (self._at_home[entry.slots] < entry.number))):
                self._in_kernels(entry, missed, homes)
                self._at_home[entry.slots[missed]] = entry.number
        for each in lent.values():
            each.loans = None
        self._lent.clear()
        self._journal = []

    def _are_due(self, slots: np.ndarray) -> np.ndarray:
        return self.counts["records"][slots] >= self.counts["next_review"][slots]

    def _fetch(self, slots: np.ndarray) -> None:
        behind = slots[self._latest[slots] > self._at_home[slots]].tolist()
        homes = {slot: lent.home for slot in behind if (lent := self._lent.get(slot))}
        try:
            for some, memory in self.slab.read(np.array(list(homes), int)):
                for slot, own in zip(some.tolist(), memory, strict=True):
                    _update(homes[slot], own)
                    self._at_home[slot] = self._latest[slot]
        except Exception as error:
            self.write_off()
            # This may be a save, which must go on. If the GPU is a must, the next pass finds out.
            with suppress(InputError):
                self.model.give_up_gpu(error)

    def _audit(self, entry: Entry, scores: np.ndarray) -> None:
        """A GPU may also fail by giving wrong numbers."""
        if entry.number > AUDITED_TICKS:
            self._audited.clear()
        elif len(chosen := np.flatnonzero(np.isin(entry.slots, list(self._audited)))):
            # A score in warm-up is NaN, and any other is at least 0.
            right, given = np.nan_to_num([self._in_kernels(entry, chosen, self._audited), scores[chosen]], nan=-1)
            self._gaps += (np.abs(given - right) / (1 + np.abs(right))).tolist()
            if np.quantile(self._gaps[-4 * AUDITED_KEYS :], 0.5, method="lower") > WIDEST_GAP:
                raise RuntimeError("its scores are not those of the CPU")

    def _in_kernels(self, entry: Entry, chosen: np.ndarray, blocks: dict[int, Block]) -> np.ndarray:
        """Take some of a tick's records into these blocks, and return their scores."""
        keys = [Key(entry.schema, blocks[slot]) for slot in entry.slots[chosen].tolist()]
        done = Pass(keys, [1] * len(keys), entry.rows[chosen])
        # These keys have no tables or curves, whose work the entry has kept.
        done.hints[:], done.given = entry.hints[chosen], None if entry.given is None else entry.given[chosen]
        done.run(Do.BOTH | Do.UNREVIEWED, entry.rules, self.model)
        return done.outcomes["score"]


def _update(block: Block, memory: np.ndarray) -> None:
    """Only what has changed is written, so that pages of zeros still cost no memory."""
    parts = np.split(memory.view(np.int64), [block.lines.size])
    for old, new in zip((block.lines.ravel(), block.cells.ravel().view(np.int64)), parts, strict=True):
        changed = old != new
        old[changed] = new[changed]
