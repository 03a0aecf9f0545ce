"""What is usual at a time of the day and of the week, by the same time on earlier days."""

import math

import torch
from torch import Tensor, where

from fomostream.block.layout import DAYS, SAMPLED_SLOTS, SLOTS, Pattern
from fomostream.gpu.step.fields import Fields, gather, indices, pick, put, scatter
from fomostream.gpu.step.jobs import add_monthly, job_spread, remember_month_ends
from fomostream.gpu.step.scalars import descending, divided, ewma, median, ranked
from fomostream.gpu.step.setup import Pending
from fomostream.schema.stamps import DAY, WEEK
from fomostream.signals.calendar import (
    BRIDGED_STEPS,
    CREEP,
    DISPROVED,
    FEWEST_DAYS,
    FEWEST_TRIALS,
    FEWEST_WEEKS,
    FIRST_DAY,
    PROVED,
    RARE,
    ROOM,
    SAMPLE_EVERY,
    SLOT,
    WEEKLY_DOUBT,
    WEEKS,
)
from fomostream.signals.jobs import STANDS_OUT


def slot_of(wall: Tensor) -> Tensor:
    return (divided(wall, SLOT) + 0.5).floor().long() + FIRST_DAY * SLOTS


def longest_bridge(step: float) -> int:
    """The most slots that one record fills, if this is the usual time between records."""
    return max(int(min(BRIDGED_STEPS * step, WEEK) / SLOT), 1)


def usual_at(calendar: Fields, slot: Tensor, is_pinned: Tensor, is_timed: Tensor) -> Pending:
    """A slot is looked up once, at its first record. A pinned calendar goes by the last week that it has had."""
    own = where(is_pinned, calendar.slot - (calendar.slot - slot) % (7 * SLOTS), slot)
    latest = where(is_pinned, calendar.slot, slot.maximum(calendar.replayed_slot))
    is_new, found = is_timed & (calendar.usual.slot != own), _look_up(calendar, own, latest)
    return Pending(**{name: where(is_new, new, getattr(calendar.usual, name)) for name, new in vars(found).items()})


def adjust(calendar: Fields, cell: Pending) -> None:
    """Set the season and the value of cells on the calendar. At a time when days differ more, a change counts less."""
    usual, season = cell.usual, cell.usual.value.clamp(calendar.common_low, calendar.common_high)
    is_known, near = (calendar.common_spread > 0) & ~usual.value.isnan(), STANDS_OUT * calendar.common_spread
    is_high = cell.raw.maximum(usual.value) > calendar.common_high + near
    is_rare = is_high | (cell.raw.minimum(usual.value) < calendar.common_low - near)
    spread = where(is_rare, job_spread(calendar, usual.slot, is_high), math.nan)
    cell.is_in_job = is_known & ((usual.monthly != 0) | ~spread.isnan())
    cell.is_on_calendar, spread = (is_known & calendar.is_proved) | cell.is_in_job, spread.fmax(usual.spread)
    cell.room = where(spread > calendar.common_spread, (spread / calendar.common_spread) ** ROOM, 1)
    cell.season = where(cell.is_on_calendar, season, cell.season)
    cell.value = where(cell.is_on_calendar, season + (cell.raw - usual.value) / cell.room, cell.raw)


def remember(calendar: Fields, usual: Pending, value: Tensor, step: Tensor, bridge: int, mask: Tensor) -> None:
    """Take a value into its slot, and fill in those since the last record, which are at most `bridge`."""
    slot, gap, before = usual.slot, usual.slot - calendar.slot, calendar.mean.clone()
    first_slot = where(calendar.first_slot != 0, calendar.first_slot.minimum(slot), slot)
    calendar.set(mask & (gap != 0), slot=slot, count=0, first_slot=first_slot)
    off, count = value - before, calendar.count + 1
    rate = 1 / count.double()
    variance = (calendar.variance + off * off * rate) * (1 - rate)
    calendar.set(mask, count=count, mean=before + off * rate, variance=variance)
    filled = where((gap > 1) & (gap * SLOT <= (BRIDGED_STEPS * step).clamp(max=WEEK)), gap, 1)[..., None]

    slot = slot[..., None]
    days = slot // SLOTS - indices((bridge + SLOTS - 2) // SLOTS + 1, slot)
    is_new = mask[..., None] & (days >= (slot - filled + 1) // SLOTS) & (gather(calendar.days, days % DAYS) != days)
    scatter(calendar.days, days % DAYS, days, is_new)
    scatter(calendar.means, days % DAYS, math.nan, is_new)

    # Between two records, the change may have come at any moment.
    back, means, spreads = indices(bridge, slot), calendar.means.flatten(2), calendar.spreads.flatten(2)
    places, share, off = (slot - back) % (DAYS * SLOTS), (filled - back) / filled.double(), off[..., None]
    is_own = back == 0
    fills = mask[..., None] & (back < filled) & (is_own | gather(means, places).isnan())
    scatter(means, places, where(is_own, calendar.mean[..., None], before[..., None] + share * off), fills)
    scatter(spreads, places, where(is_own, variance.sqrt()[..., None], off.abs() * share.minimum(1 - share)), fills)
    remember_month_ends(calendar, usual, filled[..., 0], bridge, mask)


def sample(calendar: Fields, usual: Pending, count: Tensor, mask: Tensor) -> None:
    """What it has expected of a record that is in the context, as that inlier of the stream."""
    mask = mask & ((calendar.samples < SAMPLED_SLOTS) | (count % SAMPLE_EVERY == 0))
    put(calendar.sampled_values, place := calendar.samples % SAMPLED_SLOTS, usual.value, mask)
    put(calendar.sampled_spreads, place, usual.spread, mask)
    calendar.samples.add_(mask)


def try_out(calendar: Fields, usual: Pending, value: Tensor, pace: Tensor, mask: Tensor) -> None:
    """Keep account of what it expected, and of how much worse it would have done at the wrong time of day."""
    trials = calendar.trials.add_(mask).double()
    day, week = trials.minimum((DAY / pace).clamp(min=4)), trials.minimum((WEEK / 2 / pace).clamp(min=FEWEST_TRIALS))
    mean_expected = ewma(calendar.mean_expected, usual.value, day)
    swing = usual.value - mean_expected
    # No fault counts for more than the calendar's own swing.
    most = (calendar.swing * (1 - 1 / week.clamp(min=FEWEST_TRIALS))).maximum(2 * swing.abs())
    error = (value - usual.value).clamp(-most, most)
    mean_error = ewma(calendar.mean_error, error, day)
    calendar.set(
        mask,
        mean_expected=mean_expected,
        swing=most,
        mean_error=mean_error,
        weekly_gain=ewma(calendar.weekly_gain, usual.weekly * (usual.weekly + 2 * error), week),
        loss=ewma(calendar.loss, error * error, week),
        gain=ewma(calendar.gain, 2 * swing * (swing + error - mean_error), week),
    )


def judge(calendar: Fields, spread: Tensor, mask: Tensor) -> None:
    """Its skill is the share of the error at the wrong time of day that the right time saves."""
    skill, size = (
        calendar.gain / (calendar.gain.abs() + calendar.loss + 1e-9),
        calendar.samples.clamp(max=SAMPLED_SLOTS),
    )
    is_old = calendar.slot - calendar.first_slot >= FEWEST_DAYS * SLOTS
    is_first = (calendar.common_spread == 0) | ~calendar.is_proved
    calendar.set(mask, is_proved=is_old & where(calendar.is_proved, skill >= DISPROVED, skill >= PROVED))
    shown = Pattern.DAILY.value + Pattern.WEEKLY.value * (calendar.weekly_gain > calendar.loss / 2)
    rank, values = (RARE * size.double()).long() + 1, descending(calendar.sampled_values, size)
    low, high, common_spread = ranked(values, size + 1 - rank), ranked(values, rank), calendar.common_spread
    new_spread = ranked(descending(calendar.sampled_spreads, size), rank) + 0.002 * spread
    # The context has learned values less what was rare then, so what is common may only creep.
    creep = where(is_first, math.inf, CREEP * spread)
    high = high.clamp(calendar.common_high - creep, calendar.common_high + creep)
    crept_spread = new_spread.clamp(common_spread * (1 - CREEP), common_spread * (1 + CREEP))
    calendar.set(
        mask & is_old & (size > 0),
        patterns=calendar.patterns | calendar.is_proved * shown,
        common_low=low.clamp(calendar.common_low - creep, calendar.common_low + creep).minimum(high),
        common_high=high,
        common_spread=where(is_first, new_spread, crept_spread),
    )


def _look_up(calendar: Fields, slot: Tensor, latest: Tensor) -> Pending:
    """The median of a week, plus that of how this weekday differed from its weeks. The slot's own day is left out."""
    day, today, week = (slot // SLOTS)[..., None], (latest // SLOTS)[..., None], indices(WEEKS, slot)
    has_weeks, others = latest - calendar.first_slot >= FEWEST_WEEKS * 7 * SLOTS, today - 1 - indices(7 * WEEKS, slot)
    places = others % DAYS * SLOTS + (slot % SLOTS)[..., None]
    counts = (gather(calendar.days, others % DAYS) == others) & (others != day)
    counts &= has_weeks[..., None] | (others >= today - 7)
    means = where(counts, gather(calendar.means.flatten(2), places), math.nan).double().unflatten(2, (WEEKS, 7))
    spreads = gather(calendar.spreads.flatten(2), places).unflatten(2, (WEEKS, 7))
    middles, is_known = median(means), ~means.isnan()
    found = is_known.sum(3)

    # Its own week if most of that is known, and otherwise the latest of which any is.
    is_own = (week == ((today - day) // 7).clamp(max=WEEKS - 1)) & (found > 3)
    chosen = (is_own * WEEKS + (found > 0) * (WEEKS - week)).argmax(2)
    value = pick(middles, chosen)
    spread = median((pick(means, chosen) - value[..., None]).abs() + pick(spreads, chosen))

    same_weekday = ((today - 1 - day) % 7)[..., None].expand(-1, -1, WEEKS, 1)
    habits = where(has_weeks[..., None], means.gather(3, same_weekday)[..., 0] - middles, math.nan)
    # With a vote for 0, a habit needs a clear majority.
    habit = median(torch.nn.functional.pad(habits, (0, 1)))
    spread = spread.fmax(median((habits - habit[..., None]).abs())) + WEEKLY_DOUBT * habit.abs()
    add_monthly(calendar, usual := Pending(slot=slot, value=value + habit, spread=spread, weekly=habit))
    return usual
