"""A stream's recent records, raw and in order, each with its status. The context is the latest admitted ones."""

import copy
from enum import IntEnum
from typing import ClassVar, NamedTuple, Self

import numpy as np

from fomostream.schema.cells import LARGEST, MAX_COLUMNS, Records, is_text, unfolded
from fomostream.schema.roles import ENOUGH_VALUES
from fomostream.signals.matching import MATCHES
from fomostream.stream.timing import Timing

# A stream's records repeat by themselves if some of this many of its latest do.
DISTINCT_ROWS = 256
# Up to this many columns are given time to gather enough values. More than that are a stray record's.
SPARE_COLUMNS = 64
# In this unit the largest float is under LARGEST, and no digit of an ordinary number is lost.
HUGE_UNIT = 2.0**700


class Status(IntEnum):
    """Stored in state: never renumber."""

    WAITING = 0  # too recent to tell whether it begins an episode
    ADMITTED = 1
    QUARANTINED = 3  # in an open episode, which may yet prove to be the new normal
    EXCLUDED = 4  # in an episode that has ended, which may yet prove to be one that keeps coming back


class Arrivals(NamedTuple):
    """What some records scored when they arrived."""

    logits: np.ndarray
    p_values: np.ndarray
    matches: np.ndarray | None


class Reservoir:
    """Owned by an engine. With its verdicts, this is all of that engine's state."""

    # The arrays that have an entry for each record, and what a new entry holds. A logit is the network's when the
    # record arrived. It is NaN, as the matches are, where the record has none that speaks for today's context.
    BLANKS: ClassVar = {"values": np.nan, "logits": np.nan, "p_values": 1, "matches": np.nan, "status": Status.WAITING}
    MARKS: ClassVar = ("next_refresh", "fitted", "served", "vouched", "drafted")

    def __init__(self, next_refresh: int, fitted: int = 0, served: int = 0, vouched: int = 0, drafted: int = 0) -> None:
        # The context was made from the rows before `fitted`, which is 0 in warm-up, and took over at `served`.
        self.next_refresh, self.fitted, self.served, self.size = next_refresh, fitted, max(served, fitted), 0
        # The stream has been steady up to `vouched`. Unless it is 0, a draft is made of the rows before `drafted`.
        self.vouched, self.drafted = vouched, drafted
        self.names: dict[str, int] = {}
        self.labels: dict[float, str] = {}
        # How many values each column has had that is not held yet.
        self.newcomers: dict[str, int] = {}
        # The columns whose numbers are held in HUGE_UNIT, from the end of the warm-up on.
        self.huge: list[str] = []
        self.timing = Timing()
        # These have room for more than `size` rows.
        self.values = np.empty((0, 0))
        self.logits, self.p_values = np.empty((2, 0))
        self.matches = np.empty((0, MATCHES), np.float32)
        self.status = np.empty(0, np.int8)
        self.in_order: tuple[str, ...] = ()

    @property
    def rows(self) -> np.ndarray:
        return self.values[: self.size]

    def where(self, *statuses: Status) -> np.ndarray:
        return np.flatnonzero(np.logical_or.reduce([self.status[: self.size] == status.value for status in statuses]))

    def members(self, context_size: int, stop: int | None = None) -> np.ndarray:
        """Where the rows of the context are, or of one made from the rows before `stop`."""
        return np.flatnonzero(self.status[: self.size][:stop] == Status.ADMITTED.value)[-context_size:]

    def align(self, records: Records) -> np.ndarray:
        """The records' values in this reservoir's columns. Columns that it lacks are left out."""
        aligned = records.values
        if records.names != self.in_order:
            aligned = np.full((len(records.values), len(self.names)), np.nan)
            sources = [index for index, name in enumerate(records.names) if name in self.names]
            aligned[:, [self.names[records.names[index]] for index in sources]] = records.values[:, sources]
        in_units = self.fitted and (self.huge or np.count_nonzero(aligned < -LARGEST))
        return unfolded(aligned, self.units) if in_units else aligned

    @property
    def units(self) -> np.ndarray:
        return np.where(np.isin(self.in_order, self.huge), HUGE_UNIT, 1)

    def settle_units(self) -> None:
        """At the end of the warm-up, whose numbers are held as they came."""
        beyond = np.count_nonzero(self.rows < -LARGEST, axis=0) > np.count_nonzero(np.abs(self.rows) <= LARGEST, axis=0)
        self.huge = [name for name, index in self.names.items() if beyond[index]]
        self.rows[:] = unfolded(self.rows, self.units)

    def has_had(self, record: Records) -> bool:
        """Whether this record is a copy of an earlier one, in a stream whose records do not repeat by themselves."""
        row = self.align(record)[0]
        if np.isnan(row).all():
            return False
        first = np.isnan(row).argmin()
        alike = self.rows[self.rows[:, first] == row[first]]
        if not ((alike == row) | (np.isnan(alike) & np.isnan(row))).all(axis=1).any():
            return False
        latest = self.rows[-DISTINCT_ROWS:]
        return len(np.unique(np.nan_to_num(latest), axis=0)) > 0.95 * max(len(latest), DISTINCT_ROWS // 8)

    def append(self, records: Records) -> slice:
        """Return where they went."""
        if records.names != self.in_order:
            self.add_columns(records)
        place = self.append_aligned(self.align(records))
        self._label(self.values[place], records.labels)
        return place

    def append_aligned(self, rows: np.ndarray) -> slice:
        """The same for rows in this reservoir's columns. The labels of any text are left to the caller."""
        place = slice(self.size, self.size + len(rows))
        if place.stop > len(self.status):
            self._rearrange(np.arange(self.size), place.stop + place.stop // 8)
        self.values[place], self.size = rows, place.stop
        return place

    def note_arrivals(self, place: slice, arrivals: Arrivals, part: slice = slice(None)) -> None:
        """The rows at `place` had that `part` of these."""
        logits, p_values, matches = arrivals
        self.logits[place], self.p_values[place] = logits[part], p_values[part]
        if matches is not None:
            self.matches[place] = matches[part]

    def head(self, size: int) -> Self:
        """A copy of it as it was at that size, which must be since the last refresh."""
        head = copy.copy(self)
        head.size, head.labels, head.timing = size, dict(self.labels), copy.deepcopy(self.timing)
        for name in self.BLANKS:
            setattr(head, name, getattr(self, name)[:size].copy())
        return head

    def extend(self, other: Self, start: int) -> None:
        """Take over from `other`, whose rows from `start` on came after ours. It must have the same columns."""
        later = slice(start, other.size)
        place = self.append_aligned(other.values[later])
        self.note_arrivals(place, Arrivals(other.logits, other.p_values, other.matches), later)
        self._label(self.values[place], other.labels)
        self.served, self.newcomers = self.size, other.newcomers if len(other.newcomers) <= SPARE_COLUMNS else {}

    def forget_arrivals(self, rows: np.ndarray | slice) -> None:
        """What these rows scored on arrival no longer holds, so the next context scores them again."""
        self.logits[rows], self.matches[rows], self.p_values[rows] = np.nan, np.nan, 1

    def slide(self, context_size: int, most_held: int) -> None:
        """Drop the rows that the next context has no use for. An open episode keeps its first, and `most_held` more."""
        members, keep = self.members(context_size), np.ones(self.size, bool)
        # Members were matched with the rows before them, and excluded rows keep time true, so both stay, up to a limit.
        keep[: max(members[0] - context_size, 0)] = False
        keep[self.where(Status.EXCLUDED)[:-context_size]] = False
        keep[self.where(Status.QUARANTINED)[1:-most_held]] = False
        if np.count_nonzero(~keep) > self.size // 8:
            self._rearrange(np.flatnonzero(keep), self.size)
        self.fitted = self.served = self.vouched = self.size
        self.drafted = 0

    def keep_latest(self, count: int) -> None:
        dropped = max(self.size - count, 0)
        self._rearrange(np.arange(dropped, self.size), count)
        self.fitted = max(self.fitted - dropped, 1)

    def drop_unused_columns(self, context_size: int) -> np.ndarray:
        """Forget those that have held no value since the context began, and any crowd of rare ones.

        Return which columns are left.
        """
        used = ~np.isnan(self.rows[-1])
        counts = np.count_nonzero(~np.isnan(self.rows[self.members(context_size)[0] :, ~used]), axis=0)
        rare = counts < min(ENOUGH_VALUES, self.size / 10)
        used[~used] = ~rare if np.count_nonzero(rare) > SPARE_COLUMNS else counts > 0
        if len(self.newcomers) > SPARE_COLUMNS:
            self.newcomers = {}
        if not used.all():
            self.name_columns([name for name, index in self.names.items() if used[index]])
            self.values = self.values[:, used].copy("C")
        return used

    def name_columns(self, names: list[str]) -> None:
        self.names = {name: index for index, name in enumerate(names)}
        self.in_order = tuple(names)

    def add_columns(self, records: Records) -> None:
        """In the order in which they first hold a value, which does not depend on how the records were batched."""
        new = [index for index, name in enumerate(records.names) if name not in self.names]
        if not new:
            return
        present = ~np.isnan(records.values[:, new])
        first = [
            (rows.argmax(), records.names[index]) for index, rows in zip(new, present.T, strict=True) if rows.any()
        ]
        # The first batch sets the order, so that batches like it need no rearranging.
        added = [name for _, name in (sorted(first) if self.names else first)][: MAX_COLUMNS - len(self.names)]
        if added:
            self.name_columns([*self.names, *added])
            self.values = np.pad(self.values, ((0, 0), (0, len(added))), constant_values=np.nan)

    def _label(self, rows: np.ndarray, labels: dict[float, str]) -> None:
        if labels:
            self.labels |= {code: labels[code] for code in np.unique(rows[is_text(rows)]).tolist()}

    def _rearrange(self, rows: np.ndarray, room: int) -> None:
        for name, blank in self.BLANKS.items():
            array = getattr(self, name)
            moved = np.empty((room, *array.shape[1:]), array.dtype)
            array.take(rows, axis=0, out=moved[: len(rows)], mode="clip")
            moved[len(rows) :] = blank
            setattr(self, name, moved)
        dropped, self.size = self.size - len(rows), len(rows)
        if dropped and self.labels:
            self.labels = {code: self.labels[code] for code in np.unique(self.rows[is_text(self.rows)]).tolist()}
