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
from fomostream.compiled.lanes import splat32, store
from fomostream.compiled.scalars import clip, ewma, highest, median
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


@inlined
def slot_of(wall: float) -> int:
    # Rounded, so that stamps on the five minutes stay in one slot however they jitter.
    return math.floor(wall / SLOT + 0.5) + FIRST_DAY * SLOTS


@inlined
def in_last_week(calendar: Record, slot: int) -> int:
    """The same time of the last week that it has had."""
    return calendar.slot - (calendar.slot - slot) % (7 * SLOTS)


@step
def look_up(calendar: Record, slot: int, latest: int, usual: Record, room: np.ndarray) -> None:
    """Fill in `usual`, from the days before that of the `latest` slot. `room` is to work in."""
    # A record that is replayed has later days to go by too. Its own never counts, so it is expected as a new one is.
    day, at = slot // SLOTS, slot % SLOTS
    usual.slot, usual.value, usual.spread, usual.weekly, usual.monthly = slot, np.nan, np.nan, 0, 0
    weeks, habits = WEEKS if latest - calendar.first_slot >= FEWEST_WEEKS * 7 * SLOTS else 1, 0
    own_week = min((latest // SLOTS - day) // 7, weeks - 1)
    for week in range(weeks):
        found, same_weekday = 0, np.nan
        for other in range(latest // SLOTS - 7 * week - 7, latest // SLOTS - 7 * week):
            row = other % DAYS
            if calendar.days[row] == other and other != day and not math.isnan(calendar.means[row, at]):
                room[0, found], room[0, 16 + found] = calendar.means[row, at], calendar.spreads[row, at]
                found, same_weekday = found + 1, same_weekday if (other - day) % 7 else calendar.means[row, at]
        if not found:
            continue
        middle = median(room, np.int64(0), found)
        if math.isnan(usual.value) or (week == own_week and found > 3):
            for index in range(found):
                room[0, index] = abs(room[0, index] - middle) + room[0, 16 + index]
            usual.value, usual.spread = middle, median(room, np.int64(0), found)
        if not math.isnan(same_weekday):
            room[1, habits] = same_weekday - middle
            habits += 1
    if weeks > 1 and habits:
        # With a vote for 0, a habit needs a clear majority.
        room[1, habits] = 0
        habit = median(room, np.int64(1), habits + 1)
        for index in range(habits):
            room[1, index] = abs(room[1, index] - habit)
        usual.value, usual.weekly = usual.value + habit, habit
        usual.spread = max(usual.spread, median(room, np.int64(1), habits)) + WEEKLY_DOUBT * abs(habit)
    add_monthly(calendar, usual, room)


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
def remember(calendar: Record, usual: Record, value: float, step: float) -> None:
    """Take a value into its slot. `step` is the usual time between records."""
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
