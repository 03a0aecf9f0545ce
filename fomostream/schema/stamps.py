"""A date and time as one cell's code. Its mantissa is the wall clock, and its exponent how the stamp was written.

Codes lie between numbers and text. They are stored in state, so this encoding is part of the state format.
"""

import math
import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import Any

import numpy as np
from dateutil import parser

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86400, 7 * 86400
# A stamp that cannot be read. State of format 1 has this for every stamp.
UNDATED = 1e200
# The mantissa counts ticks from this many seconds before 1970, which reaches from the year 1653 to 3080.
TICKS_PER_SECOND, ORIGIN = 100_000, 10**10
# The exponent is the first of these, plus the offset from UTC in quarters of an hour or else NO_OFFSET, plus SWAPPABLE
# if the day and the month could be the other way round.
FIRST_EXPONENT, ZERO_OFFSET, NO_OFFSET, SWAPPABLE = 300, 64, 128, 129
FIRST_CODE = math.ldexp(2**52, FIRST_EXPONENT)
# Above all dates come the times of day that have none. Their mantissa counts ticks from midnight.
TIME_OF_DAY_EXPONENT = FIRST_EXPONENT + 2 * SWAPPABLE
MIDNIGHT = math.ldexp(2**52, TIME_OF_DAY_EXPONENT)
LONGEST_TEXT = 80

_EPOCH_DAY, _TICK_MICROSECONDS = date(1970, 1, 1).toordinal(), 10**6 // TICKS_PER_SECOND
_WALL = r"[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,9})?"
_WHOLE_ISO = re.compile(_WALL + r"(Z|[+-][0-9]{2}:[0-9]{2}|)")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_OR_TIME = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?(?:$|[t _,])|\d\d?[-/.]\d\d?[-/.]\d{4}(?:$|[t _,])|\d{8}t\d{4}|\d{4}-\d\d$"
    r"|(?:\d\d? \d\d? (?:19|20)\d\d|(?:19|20)\d\d \d\d? \d\d?)$"
    # With a short year, points make a date only of a padded day and month. The rest are versions, such as 2.1.10.
    r"|(?:\d\d?[-/]\d\d?[-/]|(?:0[1-9]|[12]\d|3[01])\.(?:0[1-9]|1[0-2])\.)\d\d(?:$|[t _,])"
    r"|(?:.{0,20}[ ,])?\d\d?:\d\d(?::\d\d)?(?:$|[ .,z+-]|[ap]m)"
    rf"|(?:[a-z]{{3,9}},? )?(?:{_MONTH} +\d\d?,? \d\d|\d\d?[-/ ]{_MONTH}[-/ ,]+\d\d)"
)
_DURATION = re.compile(r"(-?\d+) days?,? \+?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
_TIME_OF_DAY = re.compile(r"[:_]?(?<!\d)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?")
_TIME_ALONE = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)?(?:z|[+-]\d\d(?::?\d\d)?)?")
# Spaces may part them too, so a neighbouring hour or second must not pass for a day or a year.
_DAY_AND_MONTH = re.compile(r"(?<![-/.:\d])(\d\d?)([-/.]| +)(\d\d?)(?:\2| +)\d\d(?:\d\d)?(?![:\d])")
# Beside an offset, a zone's name adds nothing. The parser refuses it, or takes GMT+1 to be west of Greenwich.
_NAMED_OFFSET = re.compile(r"(?:GMT|UTC)?([+-]\d\d:?\d\d)(?: [A-Z]{3,5}| \(.*\)|\[.*\])?$")


def is_stamp(values: np.ndarray) -> np.ndarray:
    return (values >= FIRST_CODE) & (values <= UNDATED)


def from_object(cell: date | time | timedelta) -> float:
    """A duration is its seconds, which are scored like any number."""
    if type(cell) is datetime:
        return _code(*_parts(cell))
    if cell != cell:
        return math.nan
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if isinstance(cell, time):
        return _time_of_day(cell.hour * HOUR + cell.minute * MINUTE + cell.second + cell.microsecond / 1e6)
    return _code(*_parts(cell if isinstance(cell, datetime) else datetime.combine(cell, time())))


def from_iso(text: str) -> float | None:
    """The quick way, for the commonest spelling."""
    try:
        return _code(*_parts(datetime.fromisoformat(text))) if text[4:5] == text[7:8] == "-" else None
    except ValueError:
        return None


def from_iso_column(cells: Sequence[Any]) -> np.ndarray | None:
    """The same for many at once. None unless all are whole stamps with one offset."""
    if set(map(type, cells)) != {str} or not (first := _WHOLE_ISO.fullmatch(cells[0])):
        return None
    ending, lines = first[1] + "\n", "\n".join([*cells, ""])
    if not re.fullmatch(f"(?:{_WALL}{re.escape(ending)})++", lines):
        return None
    try:
        walls = np.array(lines.replace(ending, "\n").splitlines(), "datetime64[us]")
        kind = _parts(datetime.fromisoformat(cells[0]))[1]
    except ValueError:
        return None
    return _codes(walls.astype(np.int64), kind) if len(walls) == len(cells) else None


def from_instants(microseconds: np.ndarray, offsets: np.ndarray | None) -> np.ndarray:
    """Since 1970. With no `offsets`, which are in seconds, they are what a clock on the wall showed."""
    if offsets is None:
        return _codes(microseconds, NO_OFFSET)
    quarters = ZERO_OFFSET + np.rint(offsets / 900).astype(int)
    return _codes(microseconds + offsets * 10**6, np.where(quarters < 0, NO_OFFSET, quarters.clip(max=NO_OFFSET)))


def from_text(text: str) -> float | None:
    """None if it is not a date, a time or a duration."""
    if (code := from_iso(text)) is not None:
        return code
    if duration := _DURATION.fullmatch(text):
        return sum(float(part) * unit for part, unit in zip(duration.groups(), (DAY, HOUR, MINUTE, 1), strict=True))
    if not _DATE_OR_TIME.match(text.lower()):
        return None
    if len(text) > LONGEST_TEXT:
        return UNDATED
    if alone := _TIME_ALONE.fullmatch(text.lower()):
        hours = int(alone[1]) % 12 + 12 * (alone[4] == "p") if alone[4] else int(alone[1])
        return _time_of_day(hours * HOUR + _past_the_hour(alone))
    seconds = 0.0
    # The parser is slow, so it sees each hour once.
    if found := _TIME_OF_DAY.search(text):
        seconds = _past_the_hour(found)
        text = f"{text[: found.start()]} {found[1]}:00:00{text[found.end() :]}"
    hour = _parsed(text)
    return _code(hour[0] + round(seconds * TICKS_PER_SECOND), hour[1]) if hour else UNDATED


def could_swap(codes: np.ndarray) -> np.ndarray:
    return (codes >= math.ldexp(FIRST_CODE, SWAPPABLE)) & (codes < MIDNIGHT)


def is_time_of_day(codes: np.ndarray) -> np.ndarray:
    return (codes >= MIDNIGHT) & (codes < UNDATED)


def is_date(codes: np.ndarray) -> np.ndarray:
    """With no time of day, or at midnight."""
    dated = (codes >= FIRST_CODE) & (codes < MIDNIGHT)
    return dated & (_ticks(np.where(dated, codes, FIRST_CODE)) % (DAY * TICKS_PER_SECOND) == 0)


def joined(dates: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Each date at its time of day. A row that lacks either has no stamp."""
    codes, whole = np.full(len(dates), math.nan), is_date(dates) & is_time_of_day(times)
    ticks = np.ldexp(times[whole] - MIDNIGHT, -TIME_OF_DAY_EXPONENT)
    codes[whole] = dates[whole] + ticks * np.spacing(dates[whole])
    return codes


def day_first(codes: np.ndarray) -> np.ndarray:
    """Codes hold the month first where there is doubt. These hold the day first."""
    if not (doubtful := could_swap(codes)).any():
        return codes
    ticks = _ticks(codes[doubtful])
    days, months, years = (ticks.astype("datetime64[10us]").astype(f"datetime64[{unit}]") for unit in "DMY")
    swapped = (years.astype(months.dtype) + (days - months).astype(int)).astype(days.dtype) + (months - years).astype(
        int
    )
    codes = codes.copy()
    codes[doubtful] += (swapped - days).astype(float) * DAY * TICKS_PER_SECOND * np.spacing(codes[doubtful])
    return codes


def _ticks(codes: np.ndarray) -> np.ndarray:
    """Since 1970."""
    return np.ldexp(np.frexp(codes)[0] - 0.5, 53).astype(np.int64) - ORIGIN * TICKS_PER_SECOND


def _past_the_hour(found: re.Match[str]) -> float:
    return int(found[2]) * MINUTE + float((found[3] or "0").replace(",", "."))


def _time_of_day(seconds: float) -> float:
    """Loggers end a day at 24:00."""
    return math.ldexp(2**52 + round(seconds * TICKS_PER_SECOND), TIME_OF_DAY_EXPONENT) if seconds <= DAY else UNDATED


@lru_cache(4096)
def _parsed(text: str) -> tuple[int, int] | None:
    numeric = _DAY_AND_MONTH.search(text)
    # Nobody writes points with the month first.
    points = bool(numeric and numeric[2] == ".")
    try:
        # A stamp with no year gets one that is out of range, and a zone's name never means this machine's zone.
        parsed = parser.parse(
            _NAMED_OFFSET.sub(r"\1", text), default=datetime.min, dayfirst=points, tzinfos=_offset_only
        )
        ticks, kind = _parts(parsed)
    except (ValueError, OverflowError):
        return None
    doubtful = numeric and not points and parsed.day <= 12 and parsed.day != parsed.month
    return ticks, kind + SWAPPABLE * bool(doubtful)


def _offset_only(name: str | None, offset: int | None) -> int | None:
    return offset


def _parts(stamp: datetime) -> tuple[int, int]:
    seconds = (stamp.toordinal() - _EPOCH_DAY) * DAY + stamp.hour * HOUR + stamp.minute * MINUTE + stamp.second
    offset = stamp.utcoffset()
    quarters = NO_OFFSET if offset is None else ZERO_OFFSET + round(offset.total_seconds() / 900)
    ticks = seconds * TICKS_PER_SECOND + stamp.microsecond // _TICK_MICROSECONDS
    return ticks, quarters if 0 <= quarters < NO_OFFSET else NO_OFFSET


def _code(ticks: int, kind: int) -> float:
    ticks += ORIGIN * TICKS_PER_SECOND
    return math.ldexp(2**52 + ticks, FIRST_EXPONENT + kind) if 0 <= ticks < 2**52 else UNDATED


def _codes(walls: np.ndarray, kinds: np.ndarray | int) -> np.ndarray:
    """The same for many, in microseconds."""
    ticks = walls // _TICK_MICROSECONDS + ORIGIN * TICKS_PER_SECOND
    return np.where((ticks >= 0) & (ticks < 2**52), np.ldexp(2.0**52 + ticks, FIRST_EXPONENT + kinds), UNDATED)
