"""What is usual at a time of the day and of the week, by the same time on earlier days.

It is the median of the last seven days, plus the median of how the last four such weekdays differed from their weeks.
So one fault or holiday changes nothing.

What it expects of a column is that column's season. But a context only vouches for what is common in it, and a nightly
job or a weekend may not be. So what it expects beyond that is taken off the value. Taking all of it off does worse on
real streams: each day's own level then looks like a fault.
"""

import math

import numpy as np

from fomostream.block.layout import DAYS, SAMPLED_SLOTS, SLOTS, Pattern, Record
from fomostream.compiled.compiler import inlined, step
from fomostream.compiled.lanes import (
    LANES,
    Lanes,
    at_most,
    if_less,
    load,
    magnitude,
    maximum,
    minimum,
    splat,
    splat32,
    store,
)
from fomostream.compiled.scalars import clip, ewma, highest
from fomostream.schema.stamps import DAY, WEEK
from fomostream.signals.jobs import STANDS_OUT, add_monthly, job_spread, month_row

SLOT = DAY // SLOTS
# Days are counted from the year 1, so that 0 is none.
FIRST_DAY = 719_163
WEEKS = 4
# It takes this many days to show a daily pattern, and this many weeks a weekly one: two faults can be a week apart.
FEWEST_DAYS, FEWEST_WEEKS = 3, 3
# A weekday that differs from the other days is known to about this share of the difference.
WEEKLY_DOUBT = 0.05
# A calendar is used from the first of these skills on, and until it falls under the second. It is tried on the last
# week, and on at least this many records.
PROVED, DISPROVED, FEWEST_TRIALS = 0.6, 0.4, 200
# What it expects of fewer than this share of the context, on either side, is not common.
RARE = 0.1
# The context has learned values less what was rare then. So what is common moves by this share a pane at most.
# It must still keep up with a weekend, or a weekday's peak counts as common in a context that has hardly any.
CREEP = 0.1
# A sample of one inlier in this many spans a full context.
SAMPLE_EVERY = 10
# A time's spread is known from a few days only, so a wide one gets more than its share of room: this power of it.
ROOM = 1.25
# Slots between two records are filled in if those are at most this many steps apart.
BRIDGED_STEPS = 3.5
_DAILY, _WEEKLY = Pattern.DAILY.value, Pattern.WEEKLY.value
_MEANS, _SPREADS, _HABITS, _ORDERED = np.arange(4)


@inlined
def slot_of(wall: float) -> int:
    # Rounded, so that stamps on the five minutes stay in one slot however they jitter.
    return math.floor(wall / SLOT + 0.5) + FIRST_DAY * SLOTS


@inlined
def in_last_week(calendar: Record, slot: int) -> int:
    """The same time of the last week that it has had."""
    return calendar.slot - (calendar.slot - slot) % (7 * SLOTS)


@step
def look_up(calendar: Record, slot: int, latest: int, cell: Record, pending: Record) -> None:
    """Fill in what is usual for the cell, from the days before that of the `latest` slot."""
    usual, outlook, lane = cell.usual, cell.outlook, slot % LANES
    weeks = WEEKS if latest - calendar.first_slot >= FEWEST_WEEKS * 7 * SLOTS else 1
    if outlook.first != slot - lane or outlook.latest != latest // SLOTS or outlook.weeks != weeks:
        outlook.first, outlook.latest, outlook.weeks = slot - lane, latest // SLOTS, weeks
        _fill_outlook(calendar, outlook, pending.days)
    usual.slot, usual.value, usual.spread = slot, outlook.values[lane], outlook.spreads[lane]
    usual.weekly, usual.monthly = outlook.weekly[lane], 0
    add_monthly(calendar, usual, pending.lanes)


@inlined
def _fill_outlook(calendar: Record, outlook: Record, room: np.ndarray) -> None:
    """A lane is a slot, and NaN is a day that has not shown it."""
    # A record that is replayed has later days to go by too. Its own never counts, so it is expected as a new one is.
    day, at, nothing = outlook.first // SLOTS, outlook.first % SLOTS, splat(np.nan)
    own_week, value, spread = min((outlook.latest - day) // 7, outlook.weeks - 1), nothing, nothing
    for week in range(outlook.weeks):
        first = outlook.latest - 7 * week - 7
        for index in range(7):
            row = (first + index) % DAYS
            is_known = calendar.days[row] == first + index != day
            store(room, (_MEANS, index, 0), load(calendar.means, (row, at)) if is_known else nothing)
            store(room, (_SPREADS, index, 0), load(calendar.spreads, (row, at)) if is_known else nothing)
        middle, found = _medians(room, _MEANS, np.int64(7))
        store(room, (_HABITS, week, 0), load(room, (_MEANS, (day - first) % 7, 0)) - middle)
        # The first week that has shown it counts, or else the slot's own if that has most days.
        keeps = if_less(value, np.inf, if_less(3, found, week != own_week, 1), 0)
        if at_most(keeps, 0):
            for index in range(7):
                off = magnitude(load(room, (_MEANS, index, 0)) - middle)
                store(room, (_SPREADS, index, 0), off + load(room, (_SPREADS, index, 0)))
            value = if_less(0, keeps, value, middle)
            spread = if_less(0, keeps, spread, _medians(room, _SPREADS, np.int64(7))[0])
    habit = splat(0)
    if outlook.weeks > 1:
        # With a vote for 0, a habit needs a clear majority.
        store(room, (_HABITS, WEEKS, 0), habit)
        habit = _medians(room, _HABITS, np.int64(WEEKS + 1))[0]
        for week in range(WEEKS):
            store(room, (_HABITS, week, 0), magnitude(load(room, (_HABITS, week, 0)) - habit))
        spread = maximum(_medians(room, _HABITS, np.int64(WEEKS))[0], spread) + WEEKLY_DOUBT * magnitude(habit)
    store(outlook.values, (0,), value + habit)
    store(outlook.spreads, (0,), spread)
    store(outlook.weekly, (0,), habit)


@step
def _medians(room: np.ndarray, kind: int, count: int) -> tuple[Lanes, Lanes]:
    """For each lane: the median of the first `count` vectors, without NaN, and how many that leaves."""
    found = splat(0)
    for index in range(count):
        value = load(room, (kind, index, 0))
        found, carried = found + if_less(value, np.inf, 1, 0), minimum(value, np.inf)
        for rank in range(index):
            other = load(room, (_ORDERED, rank, 0))
            store(room, (_ORDERED, rank, 0), minimum(other, carried) + 0)
            carried = maximum(other, carried)
        store(room, (_ORDERED, index, 0), carried)
    lower = upper = splat(np.nan)
    for rank in range(count // 2 + 1):
        value = load(room, (_ORDERED, rank, 0))
        lower, upper = if_less(2 * rank, found, value, lower), if_less(2 * rank - 1, found, value, upper)
    return (lower + upper) * 0.5, found


@inlined
def adjust(calendar: Record, cell: Record, room: np.ndarray) -> None:
    """Set the cell's season, and its value from its raw one. At a time when days differ more, a change counts less."""
    usual, near, spread = cell.usual, STANDS_OUT * calendar.common_spread, np.nan
    if max(cell.raw, usual.value) > calendar.common_high + near:
        spread = job_spread(calendar, usual.slot, np.int64(1), room)
    elif min(cell.raw, usual.value) < calendar.common_low - near:
        spread = job_spread(calendar, usual.slot, np.int64(-1), room)
    cell.is_in_job = usual.monthly != 0 or not math.isnan(spread)
    cell.is_on_calendar = calendar.is_proved or cell.is_in_job
    if cell.is_on_calendar:
        spread = spread if spread > usual.spread else usual.spread
        cell.season = clip(usual.value, calendar.common_low, calendar.common_high)
        cell.room = (spread / calendar.common_spread) ** ROOM if spread > calendar.common_spread else 1
        cell.value = cell.season + (cell.raw - usual.value) / cell.room


@step
def remember(calendar: Record, cell: Record, step: float) -> None:
    """Take its raw value into its slot. `step` is the usual time between records."""
    usual, value = cell.usual, cell.raw
    slot, last, before = usual.slot, calendar.slot, calendar.mean
    if slot != last:
        calendar.slot, calendar.count = slot, 0
        calendar.first_slot = min(calendar.first_slot, slot) if calendar.first_slot else slot
    calendar.count += 1
    off, rate = value - calendar.mean, 1 / calendar.count
    calendar.mean, calendar.variance = calendar.mean + off * rate, (calendar.variance + off * off * rate) * (1 - rate)
    is_bridged = 1 < slot - last <= min(BRIDGED_STEPS * step, WEEK) / SLOT
    for each in range(last + 1 if is_bridged else slot, slot + 1):
        day, at = each // SLOTS, each % SLOTS
        row = day % DAYS
        # An outlook goes by the other days.
        cell.outlook.weeks *= day == cell.outlook.first // SLOTS
        if calendar.days[row] != day:
            calendar.days[row] = day
            for start in range(0, SLOTS, 32):
                store(calendar.means, (row, start), splat32(np.nan))
        if each == slot:
            calendar.means[row, at], calendar.spreads[row, at] = calendar.mean, math.sqrt(calendar.variance)
        elif math.isnan(calendar.means[row, at]):
            # Between two records, the change may have come at any moment.
            share = (each - last) / (slot - last)
            calendar.means[row, at] = before + share * (value - before)
            calendar.spreads[row, at] = abs(value - before) * min(share, 1 - share)
        end, month = month_row(day)
        if end >= 0:
            if calendar.month_days[end, month] != day:
                calendar.month_days[end, month] = day
                for start in range(0, SLOTS, 32):
                    store(calendar.month_excess, (end, month, start), splat32(np.nan))
            calendar.month_excess[end, month, at] = calendar.means[row, at] - (usual.value - usual.monthly)


@inlined
def sample(calendar: Record, usual: Record, count: int) -> None:
    """What it has expected of a record that is in the context, as that inlier of the stream."""
    if calendar.samples >= SAMPLED_SLOTS and count % SAMPLE_EVERY:
        return
    place, calendar.samples = calendar.samples % SAMPLED_SLOTS, calendar.samples + 1
    calendar.sampled_values[place], calendar.sampled_spreads[place] = usual.value, usual.spread


@step
def try_out(calendar: Record, usual: Record, value: float, pace: float) -> None:
    """Keep account of what it expected, and of how much worse it would have done at the wrong time of day."""
    calendar.trials += 1
    day, week = min(calendar.trials, max(DAY / pace, 4.0)), min(calendar.trials, max(WEEK / 2 / pace, FEWEST_TRIALS))
    calendar.mean_expected = ewma(calendar.mean_expected, usual.value, day)
    swing = usual.value - calendar.mean_expected
    # No fault counts for more than the calendar's own swing.
    calendar.swing = max(calendar.swing * (1 - 1 / max(week, FEWEST_TRIALS)), 2 * abs(swing))
    error = clip(value - usual.value, -calendar.swing, calendar.swing)
    calendar.mean_error = ewma(calendar.mean_error, error, day)
    calendar.weekly_gain = ewma(calendar.weekly_gain, usual.weekly * (usual.weekly + 2 * error), week)
    calendar.loss = ewma(calendar.loss, error * error, week)
    calendar.gain = ewma(calendar.gain, 2 * swing * (swing + error - calendar.mean_error), week)


@step
def judge(calendar: Record, spread: float) -> None:
    """Its skill is the share of the error at the wrong time of day that the right time saves.

    That is near 0 for noise and for a column that only wanders, however well yesterday predicts today.
    """
    skill, size = calendar.gain / (abs(calendar.gain) + calendar.loss + 1e-9), min(calendar.samples, SAMPLED_SLOTS)
    was_proved, is_old = calendar.is_proved, calendar.slot - calendar.first_slot >= FEWEST_DAYS * SLOTS
    calendar.is_proved = is_old and skill >= (DISPROVED if calendar.is_proved else PROVED)
    if is_old and size:
        calendar.patterns |= calendar.is_proved * (_DAILY + _WEEKLY * (calendar.weekly_gain > calendar.loss / 2))
        rank = int(RARE * size) + 1
        low = np.float64(highest(calendar.sampled_values, size, size + 1 - rank))
        high = np.float64(highest(calendar.sampled_values, size, rank))
        common_spread = highest(calendar.sampled_spreads, size, rank) + 0.002 * spread
        if calendar.common_spread and was_proved:
            low = clip(low, calendar.common_low - CREEP * spread, calendar.common_low + CREEP * spread)
            high = clip(high, calendar.common_high - CREEP * spread, calendar.common_high + CREEP * spread)
            common_spread = calendar.common_spread * clip(common_spread / calendar.common_spread, 1 - CREEP, 1 + CREEP)
        calendar.common_low, calendar.common_high, calendar.common_spread = min(low, high), high, common_spread
