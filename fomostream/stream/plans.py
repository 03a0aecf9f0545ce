"""Planned maintenance and changes, and which of them concern a key."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from fomostream.schema.keys import key_parts

# The values that some of a key's columns must have. Names are in lower case.
Selector = tuple[tuple[str, str], ...]


class Window(NamedTuple):
    """From `start` up to `end`, in seconds since 1970."""

    start: float
    end: float
    is_change: bool
    # Its times have no zone, and so are on the wall clock of each record.
    is_local: bool
    selector: Selector


class Timeline:
    """The windows of some keys, in order. Those that overlap are one."""

    def __init__(self, windows: Iterable[Window], offset: float) -> None:
        """`offset` is how far the records' wall clock is ahead of UTC."""
        self.starts, self.ends = list[float](), list[float]()
        # For each, the place of the latest that is or holds a change, or -1.
        self.changes = list[int]()
        spans = ((start - offset * local, end - offset * local, change) for start, end, change, local, _ in windows)
        for start, end, is_change in sorted(spans):
            if not self.ends or start > self.ends[-1]:
                self.starts.append(start)
                self.ends.append(end)
                self.changes.append(self.changes[-1] if self.changes else -1)
            self.ends[-1] = max(self.ends[-1], end)
            self.changes[-1] = len(self.ends) - 1 if is_change else self.changes[-1]

    def latest(self, time: float) -> int:
        """The place of the last that has begun by then, or -1."""
        return bisect_right(self.starts, time) - 1

    def holds(self, time: float) -> bool:
        return (place := self.latest(time)) >= 0 and time < self.ends[place]

    def stretch(self, time: float) -> tuple[float, float]:
        """The window that holds this time, or else the gap between windows that does."""
        if (place := self.latest(time)) >= 0 and time < self.ends[place]:
            return self.starts[place], self.ends[place]
        following = self.starts[place + 1] if place + 1 < len(self.starts) else math.inf
        return self.ends[place] if place >= 0 else -math.inf, following

    def covered(self, start: float, end: float) -> float:
        """The seconds between these that are in a window."""
        places = range(bisect_right(self.ends, start), self.latest(end) + 1)
        return sum(min(self.ends[place], end) - max(self.starts[place], start) for place in places)


class Plans:
    """One version of `--planned`, for the keys of `--key`. It never changes."""

    def __init__(self, windows: Iterable[Window] = (), key: str | None = None) -> None:
        self.windows, self.key = tuple(windows), key
        self._selected = defaultdict[Selector, list[Window]](list)
        for window in self.windows:
            self._selected[window.selector].append(window)
        self._shapes = sorted({tuple(name for name, _ in selector) for selector in self._selected})
        self._is_local = any(window.is_local for window in self.windows)
        # Keys come and go, so these are bounded. Keys with the same selectors share a timeline.
        self._selectors, self._timeline = lru_cache(2**18)(self._selectors_of), lru_cache(2**15)(self._timeline_of)

    def timeline(self, name: str, offset: float) -> Timeline:
        """Of the key with this name, while its wall clock is `offset` ahead of UTC."""
        return self._timeline(self._selectors(name), offset if self._is_local else 0.0)

    def _selectors_of(self, name: str) -> tuple[Selector, ...]:
        parts = {column.strip().lower(): value for column, value in key_parts(self.key or "", name).items()}
        own = (tuple((column, parts.get(column, "")) for column in shape) for shape in self._shapes)
        return tuple(selector for selector in own if selector in self._selected)

    def _timeline_of(self, selectors: tuple[Selector, ...], offset: float) -> Timeline:
        return Timeline((window for selector in selectors for window in self._selected[selector]), offset)


NO_PLANS = Plans()
