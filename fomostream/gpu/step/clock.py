"""The records' own time, and the rates of running totals."""

import math

import torch
from torch import Tensor, where

from fomostream.gpu.step.fields import Fields
from fomostream.gpu.step.scalars import divided
from fomostream.gpu.step.setup import Pending
from fomostream.schema import stamps
from fomostream.schema.cells import LARGEST
from fomostream.schema.clock import ABSURD, EARLIEST, JUMP_STEPS, MOST_SECONDS
from fomostream.schema.counters import RESTART_GAINS, RESTART_SHARE
from fomostream.schema.stamps import DAY, HOUR


def tick(clock: Fields, cell: Tensor, zone: Tensor) -> Pending:
    """The clock after a record with this time cell. For a missing or absurd stamp, its own guess stands in."""
    stamp, offset = _read_stamp(cell, zone, clock.now + clock.pace)
    off, new = (stamp - clock.now).abs(), Pending()
    in_step = off <= JUMP_STEPS * clock.step + clock.missed * clock.pace
    is_believed = in_step | ((stamp - clock.doubted).abs() < off)
    new.now = where(in_step, clock.now.maximum(stamp), where(is_believed, stamp, clock.now))
    new.offset = where(is_believed, offset, clock.offset)
    new.missed = where(is_believed, 0, clock.missed + 1)
    new.doubted = where(is_believed, math.nan, where(stamp.isnan(), clock.doubted, stamp))
    new.reached = new.now + new.missed * clock.pace
    is_own = is_believed | (off < ABSURD)
    new.instant = where(is_own, stamp, new.reached)
    new.wall = new.instant + where(is_own, offset, new.offset)
    return new


def to_rate(counter: Fields, value: Tensor, instant: Tensor, step: Tensor) -> tuple[Tensor, Pending]:
    """The rate by the second, and the counter after it. Where a rate cannot be known, the last one stands."""
    new = Pending(is_absent=~(value.abs() <= LARGEST))
    was_glitch = value >= counter.peak
    last, then = where(was_glitch, counter.peak, counter.value), where(was_glitch, counter.peak_time, counter.time)
    gain, elapsed = value - last, instant - then
    # The next record in order takes in the gain of a repeated stamp or a late record.
    moves = ~(new.is_absent | (elapsed == 0) | ((elapsed < 0) & (gain < 0) & (elapsed > -HOUR)))
    near_zero = (RESTART_SHARE * last).maximum(RESTART_GAINS * counter.large_gain * (elapsed / step).clamp(min=1))
    has_restarted = (gain < 0) & (value <= near_zero)
    # Clocks get set forward, so a long gap may have been a single step.
    shortest = where(elapsed >= (1.5 * step).clamp(min=HOUR), step, elapsed)
    rate = counter.rate.clamp(gain / elapsed, gain / shortest).clamp(-LARGEST, LARGEST)
    new.rate = where(moves & (elapsed > 0) & ~has_restarted, rate, counter.rate)
    new.peak = where(moves, where(gain < 0, last, math.nan), counter.peak)
    new.peak_time = where(moves, then, counter.peak_time)
    new.value, new.time = where(moves, value, counter.value), where(moves, instant, counter.time)
    return where(new.is_absent & counter.is_absent, math.nan, new.rate), new


def _read_stamp(cell: Tensor, zone: Tensor, near: Tensor) -> tuple[Tensor, Tensor]:
    """The instant, and how far the wall clock is ahead of it."""
    # A date is coded in a float's bits: its wall time in the fraction, and its kind of offset in the exponent.
    is_date, bits = (cell >= stamps.FIRST_CODE) & (cell < stamps.MIDNIGHT), cell.view(torch.int64)
    wall = divided((bits & (2**52 - 1)) - stamps.ORIGIN * stamps.TICKS_PER_SECOND, stamps.TICKS_PER_SECOND)
    kind = ((bits >> 52) - (1023 + 52 + stamps.FIRST_EXPONENT)) % stamps.SWAPPABLE
    is_local = kind == stamps.NO_OFFSET
    offset = where(is_date & ~is_local, (kind - stamps.ZERO_OFFSET).double() * 900, 0)
    instant = where(is_date, wall - offset, _in_seconds(cell))
    if not zone.numel():
        return instant, offset

    def offset_at(instant: Tensor) -> Tensor:
        return zone[1][torch.searchsorted(zone[0], instant, right=True) - 1]

    # When summer time ends, the wall clock shows an hour twice. The instant that is nearer to `near` is then taken.
    summer, winter = offset_at(wall - DAY), offset_at(wall + DAY)
    is_twice = (offset_at(wall - summer) == summer) & (summer > winter) & (offset_at(wall - winter) == winter)
    nearer = where(near > wall - (summer + winter) / 2, winter, summer)
    local = where(is_twice, nearer, offset_at(wall - offset_at(wall)))
    return where(is_date & is_local, wall - local, instant), where(is_date & is_local, local, offset_at(instant))


def _in_seconds(cell: Tensor) -> Tensor:
    """An epoch number of any unit, or NaN."""
    instant = where(cell.abs() <= LARGEST, cell, math.nan)
    # As far as nanoseconds it rounds as the kernels do.
    for _ in range(3):
        instant = where(instant.abs() > MOST_SECONDS, divided(instant, 1000), instant)
    instant = instant / 1000 ** ((instant.abs() / MOST_SECONDS).log10() / 3).ceil().clamp(min=0)
    return where(instant < EARLIEST, math.nan, instant)
