"""What is usual at a time of the day and of the week, by the same time on other days.

It is the median of the last seven days, plus the median of how the last four such weekdays differed from theirs. So one
fault or holiday changes nothing. A record's own day never counts, so context rows are expected as new ones are.

Shapes: n slots of the profile, d columns, p columns padded to whole vectors.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fomostream.compiled.bisect import count_below
from fomostream.compiled.compiler import compiled, inlined
from fomostream.compiled.lanes import LANES, Lanes, aligned, fma, load, magnitude, maximum, minimum, splat, store
from fomostream.schema.stamps import DAY, HOUR, WEEK
from fomostream.signals.profile import SLOT, Profile

DAYS, WEEKS = 7, 4
# Where a day has nothing at that time, others are tried: up to this many times as many as are wanted.
PATIENCE = 3
# Each day is measured by the level and the amplitude of this many around it, so that slow change is followed.
SETTLED_DAYS = 15
# A calendar is tried on its latest week, and on at least this many slots. It needs this long a past.
TRIED_SLOTS, SHORTEST_PAST = 200, 3 * DAY
# It takes this long a past to show a weekly habit: two faults can be a week apart by chance.
HABIT = 3 * WEEK
# A weekday that differs from the other days is known to about this share of the difference.
WEEKLY_DOUBT = 0.05
# In amplitudes of the day.
LEAST_SPREAD = 0.001


class Slots(NamedTuple):
    """The profile, in units of each day's level and amplitude."""

    times: np.ndarray  # (n,)
    values: np.ndarray  # (n, d)
    spreads: np.ndarray  # (n, d)
    reach: float  # the seconds from one to the next


class Almanac(NamedTuple):
    """A calendar as kernels take it."""

    origins: np.ndarray  # (d,)
    days: np.ndarray  # the middle of each
    scales: np.ndarray  # (2, days, d): their levels and amplitudes
    daily: Slots
    weekly: Slots  # what the other days leave unexplained


class Calendar:
    """Of the profile's columns `chosen`, as the profile is now."""

    def __init__(self, profile: Profile, chosen: list[int]) -> None:
        times, means = profile.times, profile.means.take(chosen, axis=1)
        days, scales = _day_scales(times, means)
        level, amplitude = _interpolated(days, scales, times)
        values, spreads, left = (aligned(*means.shape) for _ in range(3))
        values[:], spreads[:] = (means - level) / amplitude, profile.spreads[:, chosen] / amplitude
        for array in (values, spreads):
            array[np.isnan(array)] = 0
        reach = float(min(max(np.median(np.diff(times[-TRIED_SLOTS:])), SLOT), DAY / 2))
        daily = Slots(times, values, spreads, reach)
        left[:] = values - _expect(daily, times, DAY, DAYS, False)[0, :, : len(chosen)]
        self.almanac = Almanac(profile.origins[chosen], days, scales, daily, daily._replace(values=left))

    def skill(self) -> np.ndarray:
        """For each column, the share of its error at the wrong time of day that the right time saves.

        It is near 0 for noise and for a column that only wanders, however well yesterday predicts today.
        """
        times, values = self.almanac.daily[:2]
        first = min(times.searchsorted(times[-1] - WEEK), max(len(times) - TRIED_SLOTS, 0))
        times, values, expected = times[first:], values[first:], _shape(self.almanac, times[first:])[0]
        # No fault counts for more than the calendar's own swing.
        swing = np.ptp(expected, axis=0)

        def loss(guess: np.ndarray) -> np.ndarray:
            return np.square((values - guess).clip(-swing, swing)).mean(axis=0)

        wrong = [np.roll(expected, max(int(times.searchsorted(times[0] + hours * HOUR)), 1), 0) for hours in (7, 13)]
        return 1 - (loss(expected) + 1e-9) / (np.mean([loss(each) for each in wrong], axis=0) + 1e-9)


@compiled
def usual(almanac: Almanac, walls: np.ndarray) -> np.ndarray:
    """(2, records, d): the value at each time, and how far other days have been from it."""
    scales, out = _interpolated(almanac.days, almanac.scales, walls), _shape(almanac, walls)
    for row in range(len(walls)):
        for j, origin in enumerate(almanac.origins):
            level, amplitude = scales[0, row, j], scales[1, row, j]
            out[0, row, j] = origin + level + amplitude * out[0, row, j]
            out[1, row, j] = amplitude * (out[1, row, j] + LEAST_SPREAD)
    return out


@compiled
def _shape(almanac: Almanac, walls: np.ndarray) -> np.ndarray:
    """The same in units of the day's level and amplitude."""
    daily, weekly = _expect(almanac.daily, walls, DAY, DAYS, False), _expect(almanac.weekly, walls, WEEK, WEEKS, True)
    times, out = almanac.daily.times, np.empty((2, len(walls), len(almanac.origins)))
    for row, wall in enumerate(walls):
        habitual = max(wall, times[-1]) - times[0] >= HABIT
        for j in range(out.shape[2]):
            habit = habitual * weekly[0, row, j]
            out[0, row, j] = daily[0, row, j] + habit
            out[1, row, j] = max(daily[1, row, j], habitual * weekly[1, row, j]) + WEEKLY_DOUBT * abs(habit)
    return out


def _day_scales(times: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middle of each day, counted back from the latest slot, and the levels and amplitudes (2, days, d)."""
    # The oldest day is not whole, so it joins the next.
    day = np.maximum(np.ceil((times - times[-1]) / DAY), np.ceil((times[0] - times[-1]) / DAY) + 1)
    starts, present = np.flatnonzero(np.diff(day, prepend=-np.inf)), ~np.isnan(means)
    values, counts = np.where(present, means, 0).astype(float), np.add.reduceat(present, starts, dtype=float)
    level, square = (np.add.reduceat(each, starts) / counts.clip(1) for each in (values, values**2))
    scales = np.array([level, np.sqrt((square - level**2).clip(0))])
    # A day on which a column had no number takes after the nearest later one, or else the last that had.
    known = np.where(counts > 0, np.arange(len(starts))[:, None], len(starts))
    nearest = np.minimum(np.minimum.accumulate(known[::-1])[::-1], len(starts) - 1 - (counts[::-1] > 0).argmax(axis=0))
    scales, width = np.take_along_axis(scales, nearest[None], 1), min(SETTLED_DAYS, len(starts))
    settled = np.sort(sliding_window_view(scales, width, axis=1))[..., width // 2]
    settled = np.pad(settled, ((0, 0), (width // 2, (width - 1) // 2), (0, 0)), "edge")
    settled[1] += 0.1 * values.std(axis=0) + 1e-30
    return times[-1] + (day[starts] - 0.5) * DAY, settled.copy("C")


@compiled
def _interpolated(days: np.ndarray, scales: np.ndarray, walls: np.ndarray) -> np.ndarray:
    """(2, records, d)."""
    out = np.empty((2, len(walls), scales.shape[2]))
    for row, wall in enumerate(walls):
        after = min(count_below(days, wall, False), len(days) - 1)
        before = max(after - 1, 0)
        share = min((wall - days[before]) / (days[after] - days[before]), 1) if after else 0
        for kind in range(2):
            for j in range(scales.shape[2]):
                out[kind, row, j] = scales[kind, before, j] * (1 - share) + scales[kind, after, j] * share
    return out


@compiled
def _expect(slots: Slots, walls: np.ndarray, period: int, wanted: int, with_zero: bool) -> np.ndarray:
    """(2, records, p): the median of the values at whole periods from each time, and their usual distance from it.

    `with_zero` adds a vote for 0, so that a habit needs a clear majority.
    """
    p = -(-slots.values.shape[1] // LANES) * LANES
    out = np.zeros((2, len(walls), p), np.float32)
    places, shares = np.empty(wanted, np.int64), np.empty(wanted, np.float32)
    values, spreads, scratch = np.empty((3, wanted + 1, LANES), np.float32)
    for row, wall in enumerate(walls):
        found = _find(slots, wall, period, places, shares)
        for j in range(0, p if found else 0, LANES):
            for index in range(found):
                before, after, share = places[index], min(places[index] + 1, len(slots.times) - 1), shares[index]
                change = load(slots.values, (after, j)) - load(slots.values, (before, j))
                value, spread = fma(change, share, load(slots.values, (before, j))), load(slots.spreads, (before, j))
                spread = fma(load(slots.spreads, (after, j)) - spread, share, spread)
                # Between two slots, the change may have come at any moment.
                store(spreads, (index, 0), fma(magnitude(change), min(share, 1 - share), spread))
                store(values, (index, 0), value)
                store(scratch, (index, 0), value)
            store(scratch, (found, 0), splat(0))
            middle = _median(scratch, found + with_zero)
            for index in range(found):
                store(scratch, (index, 0), magnitude(load(values, (index, 0)) - middle) + load(spreads, (index, 0)))
            store(out, (0, row, j), middle)
            store(out, (1, row, j), _median(scratch, found))
        if not (found or with_zero):
            # A time that no other day has shown may hold anything.
            out[1, row] = 1
    return out


@inlined
def _find(slots: Slots, wall: float, period: int, places: np.ndarray, shares: np.ndarray) -> int:
    """Fill in the slot before each of those times, and how far on it is to the next. Later periods fill up."""
    times, found, margin = slots.times, 0, slots.reach / 2
    for sign in (-1, 1):
        beyond = wall - times[-1] if sign < 0 else times[0] - wall
        first = max(int(np.ceil((beyond - margin) / period)), 1)
        for periods in range(first, first + PATIENCE * len(places)):
            time = wall + sign * periods * period
            if found == len(places) or not times[0] - margin <= time <= times[-1] + margin:
                break
            before = _slot_before(times, time)
            after = min(before + 1, len(times) - 1)
            since, until = time - times[before], times[after] - time
            if since > 0 and until > 0 and since + until <= 1.6 * slots.reach:
                places[found], shares[found] = before, since / (since + until)
            elif min(abs(since), abs(until)) <= margin:
                places[found], shares[found] = before if abs(since) <= abs(until) else after, 0
            else:
                continue
            found += 1
    return found


@inlined
def _slot_before(times: np.ndarray, time: float) -> int:
    # Slots are nearly always evenly spaced, so a guess mostly saves the search.
    guess = int((time - times[0]) / (times[-1] - times[0]) * (len(times) - 1) + 0.5)
    for low in range(min(guess, len(times) - 2), max(guess - 2, -1), -1):
        if times[low] <= time < times[low + 1]:
            return low
    return max(count_below(times, time, True) - 1, 0)


@inlined
def _median(vectors: np.ndarray, count: int) -> Lanes:
    """Of the first `count`, lane by lane. It sorts them."""
    for end in range(1, count):
        carried = load(vectors, (end, 0))
        for index in range(end, 0, -1):
            other = load(vectors, (index - 1, 0))
            store(vectors, (index, 0), maximum(other, carried))
            carried = minimum(other, carried)
        store(vectors, (0, 0), carried)
    return (load(vectors, (count // 2, 0)) + load(vectors, ((count - 1) // 2, 0))) * 0.5
