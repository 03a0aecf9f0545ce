"""What a stream has shown of its time: which column tells it, which are counters, and which follow a calendar."""

import re
from dataclasses import dataclass, field
from datetime import timedelta

import numpy as np

from fomostream.schema import stamps
from fomostream.schema.cells import is_number
from fomostream.schema.clock import Clock, instants_of
from fomostream.schema.counters import is_counter
from fomostream.schema.roles import EPOCH_RANGE, JUDGED_ROWS, Role, is_epoch_clock, is_listed, is_wanted
from fomostream.settings import NONE, Settings
from fomostream.signals.calendar import HABIT, SHORTEST_PAST, Calendar
from fomostream.signals.profile import Profile

# A column's calendar is used from the first of these skills on, and until it falls under the second.
PROVED, DISPROVED = 0.6, 0.4

_PLAIN_TIME_NAME = re.compile(r"(?i)[@_]*((date|event)?_?time_?(stamp)?|date|ts)")


@dataclass
class Timing:
    """Decided at each refresh, and saved with the reservoir. All times are in seconds since 1970."""

    column: str | None = None
    zone: str | None = None
    # None until a stamp has shown which comes first.
    day_first: bool | None = None
    counters: list[str] = field(default_factory=list)
    seasonal: list[str] = field(default_factory=list)
    # The profile's latest time when its calendar was last tried.
    tried: float = 0
    # A warm-up of some duration is on. It began with the stream's first stamp.
    warming: bool = False
    began: float | None = None
    profile: Profile = field(default_factory=Profile)

    @property
    def roles(self) -> dict[str, Role]:
        return dict.fromkeys(self.counters, Role.RATE) | ({} if self.column is None else {self.column: Role.TIME})

    def clock(self, names: dict[str, int], rows: np.ndarray) -> Clock | None:
        return Clock(names[self.column], rows, self.zone, bool(self.day_first)) if self.column in names else None

    def doubt(self, names: dict[str, int], rows: np.ndarray) -> str | None:
        """What to tell the user, if the order of day and month is open."""
        if self.column in names and self.day_first is None and stamps.could_swap(rows[:, names[self.column]]).any():
            return (
                f"the dates in {self.column} could have the day or the month first. Until one shows, it is the month."
            )
        return None

    def in_warm_up(self, now: np.ndarray, warmup: timedelta) -> np.ndarray:
        return np.abs(now - (now if self.began is None else self.began)) < warmup.total_seconds() - 1e-4

    def find_clock(self, names: dict[str, int], rows: np.ndarray, settings: Settings) -> None:
        column = _time_column(names, rows[-JUDGED_ROWS:], settings)
        # A stream whose stamps stop for a while keeps its clock.
        if column is None and self.column in names and settings.time in (None, self.column):
            column = self.column
        if (column, settings.timezone) != (self.column, self.zone):
            self.column, self.zone, self.day_first, self.profile = column, settings.timezone, None, Profile()
        before = bool(self.day_first)
        if settings.date_order != "auto":
            self.day_first = settings.date_order == "dmy"
        elif column is not None and self.day_first is None:
            self.day_first = _is_day_first(rows[:, names[column]])
        if bool(self.day_first) != before:
            self.profile, self.began = Profile(), None

    def find_counters(self, names: dict[str, int], rows: np.ndarray, settings: Settings) -> None:
        before, clock = self.counters, self.clock(names, rows)
        wanted = sorted(name for name in names if is_wanted(name, settings) and name != self.column)
        if settings.counters or clock is None or settings.temporal == "off":
            listed = () if settings.counters == (NONE,) else settings.counters
            self.counters = [name for name in wanted if is_listed(name, listed)]
        else:
            instants = clock.read(rows).instant[-JUDGED_ROWS:]
            order = np.argsort(instants, kind="stable")
            latest = rows[-JUDGED_ROWS:][order]
            seldom_fall = np.mean(latest[1:] < latest[:-1], axis=0) < 0.2
            self.counters = [
                name
                for name in wanted
                if seldom_fall[names[name]]
                and (
                    is_counter(name, latest[:, names[name]], instants[order])
                    # One that stands still has not stopped being a counter.
                    or (name in before and not np.any(np.diff(latest[:, names[name]]) < 0))
                )
            ]
        changed = set(before) ^ set(self.counters)
        self.profile.keep_columns([name for name in self.profile.names if name not in changed])

    @property
    def knows_weeks(self) -> bool:
        return bool(self.seasonal and np.ptp(self.profile.times) >= HABIT)

    def learn(self, names: dict[str, int], walls: np.ndarray, rows: np.ndarray, settings: Settings) -> None:
        """Take new `rows`, with rates for their counters, into the profile. Once a day, try its calendar."""
        profile, numeric, held = self.profile, np.count_nonzero(is_number(rows), axis=0), set(self.profile.names)
        wanted = (name for name, source in names.items() if numeric[source] or name in held)
        profile.keep_columns(sorted(name for name in wanted if is_wanted(name, settings) and name != self.column))
        numbers = rows[:, [names[name] for name in profile.names]]
        if not profile.names:
            self.profile, self.seasonal = Profile(), []
            return
        profile.add(walls, np.where(is_number(numbers), numbers, np.nan))
        seasonal = set(self.seasonal)
        if not (profile.means.size and np.ptp(profile.times) >= SHORTEST_PAST):
            self.seasonal = []
        elif abs(profile.times[-1] - self.tried) < stamps.DAY:
            self.seasonal = [name for name in profile.names if name in seasonal]
        else:
            self.tried, skills = float(profile.times[-1]), Calendar(profile, list(range(len(profile.names)))).skill()
            self.seasonal = [
                name
                for name, skill in zip(profile.names, skills, strict=True)
                if skill >= (DISPROVED if name in seasonal else PROVED)
            ]


def _time_column(names: dict[str, int], rows: np.ndarray, settings: Settings) -> str | None:
    if settings.time is not None:
        named = settings.time != NONE and settings.time in names
        return settings.time if named and not np.isnan(instants_of(rows[:, names[settings.time]])).all() else None
    large = np.count_nonzero(rows > EPOCH_RANGE[0], axis=0)
    found = [name for name, source in names.items() if large[source] and _moves_on(name, rows[:, source], settings)]
    # A total of bytes can pass for epoch seconds, so a stamp comes first.
    found = [name for name in found if stamps.is_stamp(rows[:, names[name]]).any()] or found
    if len(found) > 1:
        found = [name for name in found if _PLAIN_TIME_NAME.fullmatch(name)]
    return found[0] if len(found) == 1 else None


def _moves_on(name: str, cells: np.ndarray, settings: Settings) -> bool:
    if np.count_nonzero(dated := stamps.is_stamp(cells)) > np.count_nonzero(~np.isnan(cells)) / 2:
        instants = instants_of(stamps.day_first(cells[dated]) if _is_day_first(cells) else cells[dated])
    elif is_epoch_clock(name, cells[is_number(cells)]) and not is_listed(name, settings.columns + settings.counters):
        instants = instants_of(cells)
    else:
        return False
    instants = instants[~np.isnan(instants)]
    # Over a quarter of the rows, late records make no difference.
    apart = max(len(instants) // 4, 1)
    steps = instants[apart:] - instants[:-apart]
    return bool(np.count_nonzero(steps > 0) > 4 * np.count_nonzero(steps < 0))


def _is_day_first(cells: np.ndarray) -> bool | None:
    """By the reading under which time jumps about less. None if both do as well."""
    if not stamps.could_swap(cells).any():
        return None
    cells = cells[stamps.is_stamp(cells)]
    month, day = (np.nansum(np.abs(np.diff(instants_of(each)))) for each in (cells, stamps.day_first(cells)))
    return None if abs(month - day) < stamps.DAY else bool(day < month)
