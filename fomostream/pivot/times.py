"""Tell a row's time from that row alone, since which step it is in cannot wait for a warm-up."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from fomostream.schema import stamps
from fomostream.schema.clock import instants_of
from fomostream.schema.roles import EPOCH_RANGE, TIME_NAME
from fomostream.schema.stamps import is_stamp

# The likeliest names of a reading's time come first.
_NAMES = (
    re.compile(r"(?i)(^|\.)[@_]*((date|event|source)?[_ ]?time_?(stamp)?|date|ts|last_changed)$"),
    TIME_NAME,
    re.compile(r"(?i)time|stamp"),
)


def find_times(
    names: Iterable[str], column: Callable[[str], np.ndarray], chosen: str | None, date_order: str
) -> np.ndarray:
    """Each row's cell in the `chosen` column, or else in the likeliest that holds a time. NaN if there is none."""
    times = column(chosen or "")
    of_day = np.full(len(times), np.nan)
    if chosen is None:
        times = of_day
    for name in sorted(names, key=_rank):
        cells, is_named = column(name), _rank(name) < len(_NAMES)
        is_of_day = stamps.is_time_of_day(cells)
        of_day = np.where(np.isnan(of_day) & is_of_day & is_named, cells, of_day)
        if chosen is None:
            could_be = is_time(cells) if is_named else is_stamp(cells)
            times = np.where(np.isnan(times) & could_be & ~is_of_day, cells, times)
    times = stamps.day_first(times) if date_order == "dmy" else times
    times = np.where(np.isnan(whole := stamps.joined(times, of_day)), times, whole)
    return np.where(np.isnan(instants_of(times)), np.nan, times)


def is_time(cells: np.ndarray) -> np.ndarray:
    """A stamp, or seconds to nanoseconds since 1970."""
    low, high = EPOCH_RANGE
    found = is_stamp(cells)
    for second in (1, 1e3, 1e6, 1e9) if not found.all() else ():
        found |= (cells > low * second) & (cells < high * second)
    return found


def _rank(name: str) -> int:
    return next((rank for rank, pattern in enumerate(_NAMES) if pattern.search(name)), len(_NAMES))
