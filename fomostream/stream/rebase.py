"""After a planned change, move a key's past to where the change has put each column.

Adopting what follows as an episode would take hundreds of records, leave the tails wide enough for both normals, and
teach the calendar nothing. A step in level and in noise shows in a few records, and keeps all else that the key knows.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fomostream.block.layout import Record, Status
from fomostream.schema.cells import is_number
from fomostream.schema.inference import measured
from fomostream.schema.roles import Role
from fomostream.signals.matches import NEAREST_LAG
from fomostream.stream.key import Key

# A change is first measured on this many records, and again after each as many more, up to the second.
SETTLING, FOLLOWED = 8, 128
# A step counts if it is larger than this share of the steps between stretches as long in the key's past.
USUAL_SHARE = 0.98
# That takes a past of this many stretches.
FEWEST_STRETCHES = 16
# It must be the first times that while the key's CUSUM is under the second, as for a step within the day's range.
UNSURPRISING, SURPRISED = 1.5, 2.0
# What the first records can have missed is at most this many times what would have counted then. More is a fault.
MISSED = 2.0
# And it is put right from this share of a usual step on.
REFINED = 0.5
# Noise grows with the level if they are correlated by the first. A level is flat within the second, in units of noise.
PROPORTIONAL, FLAT = 0.3, 4.0
# A cycle is taken out if the past has had it this many times.
FEWEST_CYCLES = 6
# Records a cycle apart are at most this share as far from each other as others are.
CYCLIC = 0.5


class Stretches(NamedTuple):
    """Of each of some runs of a column's values. They end SETTLING apart."""

    levels: np.ndarray
    noises: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, length: int) -> "Stretches":
        runs = sliding_window_view(values, length)[::-SETTLING][::-1]
        # Without the two changes that one wild value makes.
        return cls(np.median(runs, axis=1), np.sort(np.abs(np.diff(runs)))[:, :-2].mean(axis=1))


class Look(NamedTuple):
    """One look at a change. The margins are in usual steps."""

    is_first: bool
    margin: float
    # For stretches that are no less steady than the first, and so know better than those did.
    steady_margin: float

    def sees_step(self, past: np.ndarray, new: np.ndarray, first: np.ndarray, length: int) -> bool:
        """`past` is a statistic of stretches of that `length`, and `first` of those of the first look."""
        step, usual, at_first = abs(new - past[-1]), _usual_step(past, length), _usual_step(first, SETTLING)
        if self.is_first:
            return bool(self.margin * usual < step)
        return bool((self.steady_margin if usual <= at_first else self.margin) * usual < step < MISSED * at_first)


def rebase(key: Key, start: float, end: float, is_first: bool) -> bool:
    """For the change between these times. If the key has to learn it, it is left stale. Say if it has moved."""
    block, schema, episode = key.block, key.schema, key.block.head["episode"]
    is_surprised = episode["held"] or episode["cusum"] > SURPRISED
    if not (is_first or is_surprised or episode["cusum"]) or block.head["is_pinned"]:
        return False
    (rows, status), places = block.rows(), block.places()
    instants = schema.clock.stamps(rows)[0]
    instants = instants[np.maximum.accumulate(np.arange(len(rows)) * ~np.isnan(instants))]
    before, after = (instants < start) & (status != Status.HELD.value), instants >= end
    if not 0 < np.count_nonzero(after) <= 2 * FOLLOWED:
        return False
    # Its first record after the change is held out if it has moved before.
    has_moved, is_refined = False, not is_first and status[after][0] == Status.HELD.value
    look = Look(is_first, 1 if is_surprised else UNSURPRISING, REFINED if is_refined else 1)
    for column, name, values, usual in zip(block.columns, schema.numeric, *_numbers(key, rows, before), strict=True):
        own, source = values - usual, schema.sources[name]
        past, new = (own[part & ~np.isnan(own)] for part in (before, after))
        if len(past) and not is_first:
            # A fault that has come since must not pull the level along.
            new = new[np.abs(new - np.median(past[-SETTLING:])) <= np.ptp(past)]
        if (
            len(new) < SETTLING // 2
            or len(past) < FEWEST_STRETCHES * max(len(new), SETTLING)
            or schema.roles[name] is Role.ANGLE
        ):
            continue
        base, explained = np.nanmedian(usual[after]), usual[before & ~np.isnan(own)]
        with np.errstate(all="ignore"):
            gain, shift = _step(past + base, new + base, explained, look, is_total=name in schema.counters)
        if (gain, shift) != (1, 0):
            has_moved, old = True, places[~after & is_number(rows[:, source])]
            block.cells[old, source] = gain * block.cells[old, source] + shift
            if not key.curves:
                # The calendar is kept in these.
                column["origin"], column["unit"] = gain * column["origin"] + shift, gain * column["unit"]
    if has_moved or (is_first and episode["held"]):
        # What is no step, such as a new category or a column that has gone, is learned from these records alone.
        block.head["status"][places[after & is_first]] = Status.ADMITTED.value
        # A counter jumps in the first. And a window that was written down late has been in the ring.
        block.head["status"][places[(instants >= start) & (np.cumsum(after) <= 1)]] = Status.HELD.value
        episode["verdict"], key.is_stale = 0, True
    return has_moved


def cycle_of(head: Record) -> int:
    """In records, or 0. Plain noise has a best lag too, which means nothing."""
    period, lags = int(head["period"]), head["thousand"][NEAREST_LAG : min(head["written"], head["context_size"]) // 2]
    return period if period and head["thousand"][period] < CYCLIC * np.median(lags) else 0


def _numbers(key: Key, rows: np.ndarray, before: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each is (columns, rows): the numbers, and what the inputs or else the cycle explain of them."""
    schema, period, rows = key.schema, cycle_of(key.block.head), measured(key.schema, rows)
    numbers = np.where(is_number(rows), rows, np.nan)[:, schema.places(schema.numeric)].T
    if key.curves:
        return numbers, key.curves.given(rows[:, schema.places(tuple(schema.used))], len(numbers))[:, :, 0].T
    if not 0 < FEWEST_CYCLES * period <= np.count_nonzero(before):
        return numbers, np.zeros_like(numbers)
    phases, known = np.arange(len(rows)) % period, before & ~np.isnan(numbers)
    means = [
        np.bincount(phases, np.where(at, own, 0)) / np.bincount(phases, at).clip(1)
        for own, at in zip(numbers, known, strict=True)
    ]
    return numbers, np.reshape(means, (-1, period))[:, phases]


def _step(past: np.ndarray, new: np.ndarray, explained: np.ndarray, look: Look, is_total: bool) -> tuple[float, float]:
    """The gain and the shift that take the `past` to the `new` values. The rate of a total can only have a gain."""
    (levels, noises), first = Stretches.of(past, length := len(new)), Stretches.of(past, SETTLING)
    ((level,), (noise,)), was, gain = Stretches.of(new, length), levels[-1], 1.0
    is_positive = min(was, level) > 0 <= past.min()
    is_flat = max(first.levels.std(), explained.std()) < FLAT * first.noises.mean()
    if not is_flat:
        # A level that moves makes large steps by itself, as a sawtooth does, and a wrong one would page.
        look = look._replace(margin=UNSURPRISING, steady_margin=UNSURPRISING)
    pairs = first, (explained, np.abs(past - np.median(past)))
    grows = is_positive and first.levels.min() > 0 and any(np.corrcoef(pair)[0, 1] > PROPORTIONAL for pair in pairs)
    scale = np.log if grows else np.asarray
    noisier, ratio = np.log(noise / (noises.mean() if is_flat else noises[-1])), np.log(level / was)
    # A few records tell only a large factor from a shift. In doubt, wider noise does the less harm.
    is_factor = abs(noisier - ratio) < abs(noisier) and not np.log(0.5) < ratio < np.log(1 if is_flat else 1.25)
    if not look.sees_step(scale(levels), scale(level), scale(first.levels), length):
        level = was
    elif is_positive and (grows or is_total or is_factor):
        gain = level / was
    if is_total:
        return float(gain), 0.0
    # A few records often look calmer than they are, and noise that is taken for less than it is pages.
    margin = look.margin if noisier > np.log(gain) else UNSURPRISING
    look = look._replace(margin=margin, steady_margin=margin)
    # Where the level moves, a gain for the noise alone would stretch those moves too.
    if is_flat and noise > 0 and look.sees_step(np.log(noises), np.log(noise / gain), np.log(first.noises), length):
        gain = np.exp(noisier)
    return float(gain), float(level - gain * was)


def _usual_step(statistics: np.ndarray, length: int) -> float:
    """Between stretches that follow each other."""
    apart = -(-length // SETTLING)
    return float(np.quantile(np.abs(statistics[apart:] - statistics[:-apart]), USUAL_SHARE))
