"""Rare levels that a calendar knows to come back: at about the same time each day, or at one end of each month."""

import math

import torch
from torch import Tensor, where

from fomostream.block.layout import DAYS, MONTHS, SLOTS
from fomostream.compiled.lanes import LANES
from fomostream.gpu.step.fields import Fields, constant, gather, indices, pick, scatter
from fomostream.gpu.step.scalars import median
from fomostream.gpu.step.setup import Pending
from fomostream.signals.jobs import (
    CONTRAST,
    FEWEST_DAYS,
    JOB_DAYS,
    LEEWAY,
    LOOSE_SHARE,
    MISSED_DAYS,
    MONTHLY_DOUBT,
    RUNS_ON,
    STANDS_OUT,
    STRAYS_ON,
)


def job_spread(calendar: Fields, slot: Tensor, is_high: Tensor) -> Tensor:
    """NaN if most days have no rare level on that side near this time, and 0 if it keeps to its time."""
    edge = where(is_high, calendar.common_high, -calendar.common_low)
    near, at = _extremes(calendar, slot, where(is_high, 1.0, -1.0))
    days, size = (~near.isnan()).sum(3).double(), median(near[:, :, 0].double()) - edge
    half, third = ((edge + size / share).float()[..., None] for share in (2, CONTRAST))
    runs = (near[:, :, 0] >= half).sum(2)
    missed = runs - (at[:, :, 0] >= half).sum(2)
    # Bursts that come at any time are no job. One other quarter of the day may have its own.
    loud = ((near[:, :, 1:] >= third[..., None]).sum(3) > STRAYS_ON * days[..., 1:]).sum(2)
    stands_out = (days[..., 0] >= FEWEST_DAYS) & (size > STANDS_OUT * calendar.common_spread)
    is_job = stands_out & (runs >= RUNS_ON * days[..., 0]) & (loud <= 1)
    return where(is_job, LOOSE_SHARE * size * (missed >= MISSED_DAYS), math.nan)


def _extremes(calendar: Fields, slot: Tensor, sign: Tensor) -> tuple[Tensor, Tensor]:
    """(k, d, quarters, days): how far other days went near this time and each six hours on, and what they had at it.

    Both are NaN for a day that has not shown that time.
    """
    days = (calendar.slot // SLOTS)[..., None] - indices(JOB_DAYS + 1, slot)
    counts = (gather(calendar.days, days % DAYS) == days) & (days != (slot // SLOTS)[..., None])
    rows, times = (days % DAYS * SLOTS)[:, :, None], (slot[..., None] + _steps(0, SLOTS, SLOTS // 4, slot)) % SLOTS
    means, spreads, places = calendar.means.flatten(2), calendar.spreads.flatten(2), rows + times[..., None]
    at = where(counts[:, :, None], sign[..., None, None] * gather(means, places.flatten(2)).view_as(places), math.nan)

    # The kernels take slots a vector at a time. One that would pass midnight is the day's last and its first.
    starts = (times[..., None] + _steps(-LEEWAY, LEEWAY, LANES, slot)) % SLOTS
    latest = starts.amax(3, keepdim=True)
    firsts = torch.cat([starts.clamp(max=SLOTS - LANES), latest * (latest <= SLOTS - LANES)], 3)
    vectors = (rows[..., None] + firsts[:, :, :, None]).flatten(2)
    means, spreads = (gather(each.unfold(2, LANES, 1), vectors).view(*at.shape, -1) for each in (means, spreads))
    return spreads.addcmul(means, sign[..., None, None, None]).nan_to_num(-math.inf).amax(4).maximum(at), at


def add_monthly(calendar: Fields, usual: Pending) -> None:
    """What the same day of other months added at this time, if that stands out."""
    day = usual.slot // SLOTS
    _, next_date = _month_and_date(day + 1)
    end = (next_date == 0).long()
    others = pick(calendar.month_days, end)
    places = (end[..., None] * MONTHS + indices(MONTHS, day)) * SLOTS + (usual.slot % SLOTS)[..., None]
    counts = (next_date <= 1)[..., None] & (others != 0) & (others != day[..., None])
    months = where(counts, gather(calendar.month_excess.flatten(2), places), math.nan).double()
    # With a vote for 0, it needs a clear majority.
    excess = median(torch.nn.functional.pad(months, (0, 1)))
    least = STANDS_OUT * calendar.common_spread.fmax(usual.spread).maximum(calendar.loss.sqrt())
    adds = ((~months.isnan()).sum(2) >= 2) & (excess.abs() > least)
    spread = usual.spread.maximum(median((months - excess[..., None]).abs())) + MONTHLY_DOUBT * excess.abs()
    usual.monthly = where(adds, excess, 0)
    usual.value, usual.spread = usual.value + usual.monthly, where(adds, spread, usual.spread)


def remember_month_ends(calendar: Fields, usual: Pending, filled: Tensor, bridge: int, mask: Tensor) -> None:
    """Once the calendar has filled so many slots, up to that of `usual`. They span at most one turn of the month."""
    tomorrow, ends = usual.slot // SLOTS + 1, indices(2, mask)
    month, date = _month_and_date(tomorrow)
    # (k, d, ends): the first day of tomorrow's month, and the day before that.
    days, rows = (tomorrow - date)[..., None] - ends, ends * MONTHS + (month[..., None] - ends) % MONTHS
    first = (days * SLOTS).maximum((usual.slot - filled + 1)[..., None])
    last = (days * SLOTS + SLOTS - 1).minimum(usual.slot[..., None])
    mask, month_days = mask[..., None] & (first <= last), calendar.month_days.flatten(2)
    scatter(calendar.month_excess.flatten(2, 3), rows, math.nan, mask & (gather(month_days, rows) != days))
    scatter(month_days, rows, days, mask)

    slots = last[..., None] - indices(min(bridge, SLOTS), mask)
    means = gather(calendar.means.flatten(2), slots.flatten(2) % (DAYS * SLOTS))
    places, mask = rows[..., None] * SLOTS + slots % SLOTS, mask[..., None] & (slots >= first[..., None])
    excess = means - (usual.value - usual.monthly)[..., None]
    scatter(calendar.month_excess.flatten(2), places.flatten(2), excess, mask.flatten(2))


def _month_and_date(day: Tensor) -> tuple[Tensor, Tensor]:
    """Both from 0. Years begin in March here, so that a leap day is a year's last."""
    in_century = (4 * (day + 305) + 3) % 146_097 // 4
    fifths = 5 * ((4 * in_century + 3) % 1461 // 4) + 2
    return fifths // 153, fifths % 153 // 5


def _steps(start: int, stop: int, step: int, like: Tensor) -> Tensor:
    return constant(range(start, stop, step), like.device, torch.int64)
