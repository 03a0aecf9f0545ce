"""Rare levels that a calendar knows to come back: at about the same time each day, or at one end of each month."""

import math

import numpy as np

from fomostream.block.layout import DAYS, MONTHS, SLOTS, Record
from fomostream.compiled.compiler import inlined, step
from fomostream.compiled.lanes import LANES, at_most, count_bits, fma, if_less, largest, load, splat
from fomostream.compiled.scalars import median

# A level is rare from this many of the calendar's common spreads on.
STANDS_OUT = 4.0
# A daily job is looked for within this many slots either way, on this many days, of which it needs the third.
LEEWAY, JOB_DAYS, FEWEST_DAYS = 24, 14, 4
# It runs on at least the first share of days. At other times, at most the second go a third as far.
RUNS_ON, STRAYS_ON, CONTRAST = 0.66, 0.15, 3.0
# Its timing is loose if it has missed a slot on this many days that it ran. Its spread is then this share of its size.
MISSED_DAYS, LOOSE_SHARE = 2, 0.25
# What a day of the month adds is known to about this share of it.
MONTHLY_DOUBT = 0.1


@step
def job_spread(calendar: Record, slot: int, sign: int, room: np.ndarray) -> float:
    """NaN if most days have no rare level on that side near this time, and 0 if it keeps to its time."""
    edge = sign * (calendar.common_high if sign > 0 else calendar.common_low)
    days = _extremes(calendar, slot, np.int64(0), sign, room)
    size = median(room, np.int64(0), days) - edge if days >= FEWEST_DAYS else 0.0
    if size <= STANDS_OUT * calendar.common_spread:
        return np.nan
    runs = _runs(room, np.int64(0), days, edge + size / 2)
    if runs < RUNS_ON * days:
        return np.nan
    missed, loud = runs - _runs(room, np.int64(1), days, edge + size / 2), 0
    # Bursts that come at any time are no job. One other quarter of the day may have its own.
    for quarter in range(1, 4):
        days = _extremes(calendar, slot, quarter * SLOTS // 4, sign, room)
        loud += _runs(room, np.int64(0), days, edge + size / CONTRAST) > STRAYS_ON * days
    return np.nan if loud > 1 else LOOSE_SHARE * size * (missed >= MISSED_DAYS)


@inlined
def _runs(room: np.ndarray, row: int, days: int, least: float) -> int:
    return count_bits(at_most(least, load(room, (row, 0))) & ((1 << days) - 1))


@step
def _extremes(calendar: Record, slot: int, later: int, sign: int, room: np.ndarray) -> int:
    """Fill in how far other days went near that time, and what they had at it. Return how many days have shown it."""
    at, days = (slot + later) % SLOTS, 0
    for day in range(calendar.slot // SLOTS - JOB_DAYS, calendar.slot // SLOTS + 1):
        row = day % DAYS
        if calendar.days[row] == day and day != slot // SLOTS and not math.isnan(calendar.means[row, at]):
            most = splat(sign * calendar.means[row, at])
            for start in range(at - LEEWAY, at + LEEWAY, LANES):
                # A vector that would pass midnight is the day's last and its first.
                for part in range(1 + (start % SLOTS > SLOTS - LANES)):
                    first = 0 if part else min(start % SLOTS, SLOTS - LANES)
                    far = fma(load(calendar.means, (row, first)), sign, load(calendar.spreads, (row, first)))
                    most = if_less(most, far, far, most)
            room[0, days], room[1, days] = largest(most), sign * calendar.means[row, at]
            days += 1
    return days


@inlined
def add_monthly(calendar: Record, usual: Record, room: np.ndarray) -> None:
    """What the same day of other months added at this time, if that stands out."""
    day, at, months = usual.slot // SLOTS, usual.slot % SLOTS, 0
    end, _ = month_row(day)
    for month in range(MONTHS if end >= 0 else 0):
        other = calendar.month_days[end, month]
        if other and other != day and not math.isnan(calendar.month_excess[end, month, at]):
            room[0, months] = calendar.month_excess[end, month, at]
            months += 1
    if months < 2:
        return
    # With a vote for 0, it needs a clear majority.
    room[0, months] = 0
    excess = median(room, np.int64(0), months + 1)
    if abs(excess) > STANDS_OUT * max(calendar.common_spread, usual.spread, math.sqrt(calendar.loss)):
        for month in range(months):
            room[0, month] = abs(room[0, month] - excess)
        usual.value, usual.monthly = usual.value + excess, excess
        usual.spread = max(usual.spread, median(room, np.int64(0), months)) + MONTHLY_DOUBT * abs(excess)


@inlined
def month_row(day: int) -> tuple[int, int]:
    """0 for a month's first day, 1 for its last and -1 for the others, and the row of that month."""
    month, date = _month_and_date(day)
    return 0 if date == 0 else 1 if _month_and_date(day + 1)[1] == 0 else -1, month % MONTHS


@step
def _month_and_date(day: int) -> tuple[int, int]:
    """Both from 0. Years begin in March here, so that a leap day is a year's last."""
    in_century = (4 * (day + 305) + 3) % 146_097 // 4
    in_year = (4 * in_century + 3) % 1461 // 4
    return (5 * in_year + 2) // 153, (5 * in_year + 2) % 153 // 5
