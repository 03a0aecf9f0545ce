"""One key's half-made records, and when each is whole. Only the key's own stamps decide, never the machine's clock."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from fomostream.pivot.readings import Reading, Value

MOST_TAGS = 1000
# A tag leaves its key's records once it has been missing for this many steps, which makes room for others.
MISSING_STEPS = 1000
# Only wild stamps, or the wrong order, open more steps than this at once.
MOST_OPEN = 8
# A key's first stamps may have been the wild ones, until it has gone this many steps.
TRIAL_STEPS = 10

# As in a `Reading`: the time, the offset and the value.
Cell = tuple[int, float, Value]


class Pace(NamedTuple):
    """How time is cut up."""

    step_ms: int
    # In steps: how long a value is carried, and a leap that may be a wild stamp's.
    carry: int
    leap: int


class Row(NamedTuple):
    """A whole record."""

    step: int
    offset: float
    values: dict[str, Value]


@dataclass
class Steps:
    """Steps are counted from 1970. All of it is saved state."""

    # The latest reading of each tag, and the greatest of each mark, in each step that has had a reading.
    open: dict[int, dict[str, Cell]] = field(default_factory=dict)
    marks: dict[int, dict[str, float]] = field(default_factory=dict)
    # Of every tag, the value to carry.
    last: dict[str, Cell] = field(default_factory=dict)
    # The tags that reported in both of the last two steps that were closed. The next step waits for them.
    awaited: set[str] = field(default_factory=set)
    closed: int | None = None
    # Whether its first step has been closed, or given up for a wild stamp's.
    has_begun: bool = False
    offset: float = 0.0
    # The stamp of the last reading that was in time, the last before it that differed, and that of any late one since.
    stamp: int | None = None
    other_stamp: int | None = None
    late_stamp: int | None = None
    # The steps on either side of the last leap. The key's start is a leap from nowhere.
    left: int | None = None
    landed: int = 0

    def saved(self) -> dict[str, Any]:
        """A copy that JSON can hold."""
        steps = {name: [(step, dict(own)) for step, own in vars(self)[name].items()] for name in ("open", "marks")}
        return vars(self) | steps | {"last": dict(self.last), "awaited": sorted(self.awaited)}

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> Self:
        own: dict[str, Any] = {name: {step: dict(each) for step, each in saved[name]} for name in ("open", "marks")}
        own |= {"last": dict(saved["last"]), "awaited": set(saved["awaited"])}
        return cls(**saved | own)

    def has_room_for(self, tag: str) -> bool:
        return tag in self.last or len(self.last) < MOST_TAGS

    def put(self, reading: Reading, tag: str, pace: Pace) -> bool:
        """False if it is late: its step has been closed. It is still the value to carry, if none is newer."""
        ms, step, cell = reading.ms, reading.ms // pace.step_ms, (reading.ms, reading.offset, reading.value)
        if self.closed is not None and step <= self.closed and not self._go_back(ms, self.closed, pace):
            self.late_stamp = ms
            if tag not in self.last or ms >= self.last[tag][0]:
                self.last[tag] = cell
            if step == self.closed:
                self.awaited.add(tag)
            return False
        self.late_stamp = None
        if ms != self.stamp:
            self.stamp, self.other_stamp = ms, self.stamp
        if tag not in self.last:
            self.last[tag] = ms, reading.offset, None
        cells = self.open.setdefault(step, {})
        if tag not in cells or ms >= cells[tag][0]:
            cells[tag] = cell
        for name, mark in reading.marks.items() if reading.marks else ():
            marks = self.marks.setdefault(step, {})
            marks[name] = max(mark, marks.get(name, mark))
        return True

    def close_due(self, pace: Pace, wild: Counter[str]) -> list[Row]:
        """Call it after a `put` that was in time. The tags of readings that are given up are counted in `wild`.

        A step is closed by a reading of the next one if it has all the tags awaited, and otherwise a step later.
        """
        assert self.stamp is not None
        reached, rows = self.stamp // pace.step_ms, list[Row]()
        if self.closed is not None and reached == self.closed + 1:
            return rows
        # One stamp may be wild. It takes two to move on by more than a step.
        if self.other_stamp is not None and reached > (before := self.other_stamp // pace.step_ms) + 1:
            reached = before
        while self.open and (step := self._next(pace)) < reached:
            if step + 1 == reached and (self.closed is None or not self.awaited <= self.open.get(step, {}).keys()):
                break
            if not self.has_begun and self._is_alone(step, pace):
                self._give_up(step, wild)
            else:
                rows.append(self._close(step, pace))
            self.has_begun = True
        if len(self.open) > MOST_OPEN:
            self._give_up(max(self.open), wild)
        return rows

    def close_all(self, pace: Pace, wild: Counter[str]) -> Iterator[Row]:
        """At the end of the input, where no stamp will bear out a leap."""
        while self.open:
            step = self._next(pace)
            if self.closed is not None and step - self.closed > pace.leap and self._is_alone(step, pace):
                self._give_up(step, wild)
            else:
                yield self._close(step, pace)

    def _next(self, pace: Pace) -> int:
        """A gap is filled only if values can be carried right across it. A longer one is a silence."""
        first = min(self.open)
        return first if self.closed is None or first - self.closed - 1 > pace.carry else self.closed + 1

    def _is_alone(self, step: int, pace: Pace) -> bool:
        return not any(0 < other - step <= pace.leap for other in self.open)

    def _close(self, step: int, pace: Pace) -> Row:
        if self.closed is None or step - self.closed > pace.leap:
            self.left, self.landed = self.closed, step
        cells, self.closed = self.open.pop(step, {}), step
        self.awaited = {tag for tag, cell in cells.items() if self.last.get(tag, cell)[0] // pace.step_ms >= step - 1}
        self.offset = next(iter(cells.values()))[1] if cells else self.offset
        self.last.update(cells)
        values: dict[str, Value] = {}
        for tag, (ms, _, value) in sorted(self.last.items()):
            age = step - ms // pace.step_ms
            values[tag] = value if 0 <= age <= pace.carry else None
            if abs(age) > pace.carry + MISSING_STEPS:
                del self.last[tag]
        return Row(step, self.offset, values | self.marks.pop(step, {}))

    def _give_up(self, step: int, wild: Counter[str]) -> None:
        wild.update(self.open.pop(step).keys())
        self.marks.pop(step, None)

    def _go_back(self, ms: int, closed: int, pace: Pace) -> bool:
        """To where it was before a leap, if the clock was wrong for a while. Otherwise all would be late for ever."""
        step, since = ms // pace.step_ms, closed - self.landed
        # With no earlier place to bear it out, a second stamp must.
        is_second = self.late_stamp is not None and ms > self.late_stamp
        could_be = since < TRIAL_STEPS and is_second if self.left is None else step > self.left
        if is_back := could_be and self.landed - step > max(pace.leap, since):
            self.closed, self.landed, self.awaited = self.left, step, set()
        return is_back
