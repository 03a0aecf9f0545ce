"""Which column tells a stream's time, and which are running totals."""

import re
from collections.abc import Collection

import numpy as np

from fomostream.schema import stamps
from fomostream.schema.cells import is_number
from fomostream.schema.clock import Clock, instants_of
from fomostream.schema.counters import is_counter
from fomostream.schema.roles import EPOCH_RANGE, JUDGED_ROWS, is_epoch_clock, is_listed, is_wanted
from fomostream.settings import NONE, Settings

_PLAIN_TIME_NAME = re.compile(r"(?i)[@_]*((date|event)?_?time_?(stamp)?|date|ts)")


def find_time(
    names: dict[str, int], rows: np.ndarray, settings: Settings, before: tuple[str | None, bool | None] = (None, None)
) -> tuple[str | None, bool | None]:
    """The column, and whether its dates have the day first, which is None until a stamp has shown it."""
    column = _time_column(names, rows[-JUDGED_ROWS:], settings)
    # A stream whose stamps stop for a while keeps its clock.
    if column is None and before[0] in names and settings.time in (None, before[0]):
        column = before[0]
    if settings.date_order != "auto":
        return column, settings.date_order == "dmy"
    if column == before[0] and before[1] is not None:
        return before
    return column, None if column is None else _is_day_first(rows[:, names[column]])


def find_counters(
    names: dict[str, int], rows: np.ndarray, settings: Settings, clock: Clock, before: Collection[str]
) -> list[str]:
    wanted = [name for name, source in names.items() if is_wanted(name, settings) and source != clock.source]
    if settings.counters or clock.source is None or settings.temporal == "off":
        listed = () if settings.counters == (NONE,) else settings.counters
        return [name for name in wanted if is_listed(name, listed)]
    instants = clock.stamps(latest := rows[-JUDGED_ROWS:])[0]
    order = np.argsort(instants, kind="stable")[: np.count_nonzero(~np.isnan(instants))]
    latest, instants = latest[order], instants[order]
    falls = np.count_nonzero(latest[1:] < latest[:-1], axis=0)
    return [
        name
        for name in wanted
        # One that stands still has not stopped being a counter.
        if (name in before and not falls[names[name]])
        or (falls[names[name]] < 0.2 * len(latest) and is_counter(name, latest[:, names[name]], instants))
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
