"""Take keys through their planned windows.

1. A record in a window is scored, but not committed, so nothing learns it. It is not paged.
2. The first few after it are committed, but not paged: filters and counters have a gap to get over.
3. After a change, a key that is surprised has its past moved to where the change has put it. That is looked at again
   every few records, since a faint change takes longer to show.
"""

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from fomostream.block.layout import Status
from fomostream.block.slab import Block
from fomostream.isolation import rejecting
from fomostream.schema.cells import Records, in_columns
from fomostream.schema.clock import Clock
from fomostream.schema.schema import Schema
from fomostream.schema.timing import find_time
from fomostream.stream.engine import Engine
from fomostream.stream.key import Key
from fomostream.stream.passes import Pass
from fomostream.stream.plans import Plans, Timeline
from fomostream.stream.rebase import FOLLOWED, SETTLING, cycle_of, rebase
from fomostream.stream.results import Results
from fomostream.stream.step import Do


class Stamps(NamedTuple):
    """Of a batch, as one schema reads them."""

    instants: np.ndarray
    offsets: np.ndarray
    # The first and the last instant, and the offset, if all rows have a stamp and that offset.
    extent: tuple[float, float, float] | None


class Planner:
    """For one batch. All that it keeps between batches is each key's `planned`."""

    def __init__(
        self, plans: Plans, names: Mapping[Key, str], records: Records, results: Results, engine: Engine
    ) -> None:
        self.plans, self.names, self.records, self.results = plans, names, records, results
        self.engine, self.settings = engine, engine.settings
        self._stamps = cache(self._read)
        # For each key that is being followed: its rows in this turn, and its timeline.
        self._followed: dict[Key, tuple[np.ndarray, Timeline]] = {}

    def ahead(self, key: Key, rows: np.ndarray) -> tuple[int, bool]:
        """How many of these rows the key may take in one turn, and whether they are in a window."""
        if key.schema.time is None:
            return len(rows), False
        instants, offsets, extent = self._stamps(key.schema)
        if extent and self._is_clear(key, *extent):
            return len(rows), False
        time, offset = float(instants[rows[0]]), float(offsets[rows[0]])
        if math.isnan(time):
            # The step would guess the same.
            clock, rows = key.block.head["clock"], rows[:1]
            time, offset = float(clock["reached"] + clock["pace"]), float(clock["offset"])
        line = self.plans.timeline(self.names[key], offset)
        low, high = line.stretch(time)
        alike = (instants[rows[1:]] >= low) & (instants[rows[1:]] < high) & (offsets[rows[1:]] == offset)
        count = 1 + int(np.r_[alike, False].argmin())
        if line.holds(time):
            # Rates for a table or a curve are taken along a turn, so they would depend on where that began.
            count = 1 if key.schema.counters and (key.table or key.curves) else count
            self.results.planned[rows[:count]] = True
            return count, True
        if low > -math.inf:
            with rejecting(int(rows[0]), self.results.rejected.setdefault):
                self._enter(key, low, time)
        if (since := key.planned[1]) < FOLLOWED:
            count = min(count, SETTLING - since % SETTLING)
            self.results.planned[rows[:count]] = since < SETTLING
            self._followed[key] = rows, line
        return count, False

    def follow(self, taken: Mapping[Key, int]) -> None:
        """Each key has taken so many of the rows that it was allowed."""
        while self._followed:
            key, (rows, line) = self._followed.popitem()
            end, since = key.planned[0], key.planned[1] + taken[key]
            place = line.latest(end)
            change = line.changes[place] if place >= 0 else -1
            key.planned = end, FOLLOWED if change < 0 and since >= SETTLING else since
            if change >= 0 and taken[key] and not since % SETTLING:
                with rejecting(row := int(rows[taken[key] - 1]), self.results.rejected.setdefault):
                    is_first = since == SETTLING
                    if rebase(key, line.starts[change], line.ends[change], is_first) and is_first:
                        self.results.promotions[row] = since

    def weed(self, key: Key) -> None:
        """Before its first review a key has no clock. So only now can it drop the records that were in a window."""
        if key.judged or key.is_stale:
            return
        (rows, status), old, sources = key.block.rows(), key.block.head, key.schema.sources
        stamps = find_time(sources, rows, self.settings).clock(sources, self.settings.timezone).stamps(rows)
        name = self.names[key]
        kept = np.array([math.isnan(at) or not self.plans.timeline(name, by).holds(at) for at, by in stamps.T.tolist()])
        if not kept.all():
            block = Block(rows.shape[1], 0, self.settings.context_size)
            block.fill(rows[kept], status[kept])
            block.head["records"], block.head["next_review"] = np.count_nonzero(kept), old["next_review"]
            key.block = block

    def _is_clear(self, key: Key, first: float, last: float, offset: float) -> bool:
        """Most keys, in most batches, need no closer look."""
        line, (end, since) = self.plans.timeline(self.names[key], offset), key.planned
        return since >= FOLLOWED and ((place := line.latest(last)) < 0 or line.ends[place] == end <= first)

    def _enter(self, key: Key, end: float, time: float) -> None:
        """The latest window before a record at this `time` has that `end`."""
        if end == (known := key.planned[0]):
            return
        clock = key.block.head["clock"]
        # A late record brings no window back, but one with a wild stamp must not have used any up.
        if end > known or known > max(time, clock["reached"]):
            # A window may be written down once it is over.
            key.planned = end, 0 if end > clock["reached"] - FOLLOWED * clock["pace"] else FOLLOWED
            if clock["reached"] < end:
                self._keep_phase(key, round((time - clock["reached"]) / clock["pace"]) - 1)

    def _keep_phase(self, key: Key, missed: int) -> None:
        """A cycle is counted in records, and has gone on meanwhile. So that part of the last one is taken again."""
        head, schema = key.block.head, key.schema
        period, records = cycle_of(head), head["records"]
        if (
            missed <= 0
            or not period
            or not missed % period
            or key.block.columns["calendar"]["is_proved"].any()
            or head["is_pinned"]
        ):
            return
        (rows, status), counters = key.block.rows(), schema.places(schema.counters)
        cycle = rows[-period:][: missed % period].copy()
        cycle[:, counters] += rows[-1, counters] - rows[-period - 1, counters]
        # With no stamps, they follow on from the last.
        cycle[:, schema.clock.source] = np.nan
        again = Pass([key], [len(cycle)], cycle)
        again.hints["status"] = np.minimum(status[-period:][: len(cycle)], Status.ADMITTED.value)
        again.run(Do.BOTH | Do.UNREVIEWED, self.engine.rules, self.engine.model)
        head["records"] = records

    def _read(self, schema: Schema) -> Stamps:
        cells = schema.clock.cells(in_columns(self.records.values, self.records.names, schema.names))
        # With a blank after each, or a stamp in the hour that comes twice would be read by the row before it.
        apart = np.c_[cells, np.full(len(self.records.values), np.nan)].reshape(-1, 1)
        instants, offsets = Clock(0, schema.zone).stamps(apart)[:, ::2]
        is_plain = not np.isnan(instants).any() and (offsets == offsets[0]).all()
        extent = float(instants.min()), float(instants.max()), float(offsets[0])
        return Stamps(instants, offsets, extent if is_plain else None)
