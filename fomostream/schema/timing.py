"""Which column tells a stream's time, and which are running totals."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import product

import numpy as np

from fomostream.schema import stamps
from fomostream.schema.cells import is_number
from fomostream.schema.clock import Clock, Timing, instants_of
from fomostream.schema.counters import is_counter
from fomostream.schema.roles import CLOCK, EPOCH_RANGE, JUDGED_ROWS, TIME_NAME, is_epoch_clock, is_listed, is_wanted
from fomostream.schema.schema import Schema
from fomostream.settings import NONE, Settings

# As a spreadsheet counts them, from 2008 to 2050.
SERIAL_DAYS = (39_448, 54_789)

_PLAIN_TIME_NAME = re.compile(r"(?i)[@_]*((date|event)?_?time_?(stamp)?|date|ts)")


def find_time(names: dict[str, int], rows: np.ndarray, settings: Settings, before: Timing | None = None) -> Timing:
    before, latest = before or Timing(), rows[-JUDGED_ROWS:]
    if pairs := _times_of_day(names, latest):
        # A date alone may stand still for all of these rows.
        latest = latest.copy()
        for date, time_of_day in pairs.items():
            latest[:, names[date]] = stamps.joined(latest[:, names[date]], latest[:, names[time_of_day]])
    column = _time_column(names, latest, settings)
    apart = None if column is None else pairs.get(column)
    # A stream whose stamps stop for a while keeps its clock.
    if column is None and before.column in names and settings.time in (None, before.column):
        column, apart = before.column, before.time_of_day if before.time_of_day in names else None
    if settings.date_order != "auto":
        return Timing(column, settings.date_order == "dmy", apart)
    if column == before.column and before.day_first is not None:
        return Timing(column, before.day_first, apart)
    return Timing(column, None if column is None else _is_day_first(rows[:, names[column]]), apart)


def advice_on_time(schema: Schema, rows: np.ndarray, settings: Settings) -> str | None:
    """What to tell the user, if the rows have times that cannot be used as they are."""
    unnamed = replace(settings, time=None)
    names = schema.sources if schema.time is None else {name: schema.sources[name] for name in schema.named(*CLOCK)}
    if settings.time == NONE or settings.temporal == "off" or find_time(names, rows, unnamed).column is not None:
        return None
    if (column := find_time(names, rows[::-1], unnamed).column) is not None:
        return f"the times in {column} run backwards, newest first. Sort the input, oldest first"
    for name in filter(TIME_NAME.search, names):
        cells = rows[is_number(rows[:, names[name]]), names[name]]
        if _mostly_rise(np.diff(cells)) and SERIAL_DAYS[0] < cells.min() < cells.max() < SERIAL_DAYS[1]:
            return f"if {name} holds a spreadsheet's serial days, they are not read as dates. Save them as dates"
    return None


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


def _times_of_day(names: dict[str, int], rows: np.ndarray) -> dict[str, str]:
    """For a column of dates that has several records a day, the column of times that goes forward within its days."""
    most = np.count_nonzero(~np.isnan(rows), axis=0) / 2
    if not (are_times := np.count_nonzero(stamps.is_time_of_day(rows), axis=0) > most).any():
        return {}
    are_dates, pairs = np.count_nonzero(stamps.is_date(rows), axis=0) > most, dict[str, str]()
    times = sorted(
        (name for name in names if are_times[names[name]]), key=lambda at: not _PLAIN_TIME_NAME.fullmatch(at)
    )
    for date, time in product((name for name in names if are_dates[names[name]]), times):
        dates, cells = rows[stamps.is_time_of_day(rows[:, names[time]])][:, [names[date], names[time]]].T
        if _mostly_rise(np.diff(cells)[dates[1:] == dates[:-1]]):
            pairs.setdefault(date, time)
    return pairs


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
    return _mostly_rise(instants[apart:] - instants[:-apart])


def _mostly_rise(steps: np.ndarray) -> bool:
    return bool(np.count_nonzero(steps > 0) > 4 * np.count_nonzero(steps < 0))


def _is_day_first(cells: np.ndarray) -> bool | None:
    """By the reading under which time jumps about less. None if both do as well."""
    if not stamps.could_swap(cells).any():
        return None
    cells = cells[stamps.is_stamp(cells)]
    month, day = (np.nansum(np.abs(np.diff(instants_of(each)))) for each in (cells, stamps.day_first(cells)))
    return None if abs(month - day) < stamps.DAY else bool(day < month)
