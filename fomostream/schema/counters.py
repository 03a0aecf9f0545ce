"""Running totals: which columns they are, and their rates."""

import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from fomostream.compiled.compiler import in_place, inlined
from fomostream.compiled.pinned import Pins
from fomostream.schema.cells import LARGEST, is_number
from fomostream.schema.roles import ID_NAME, TIME_NAME, are_even
from fomostream.schema.stamps import HOUR

# It takes this many rises to tell a total from a level that has happened to go up. One will do under a total's name.
FEWEST_RISES = 8
# For each rise, a total may have this many restarts, and this many other falls.
RESTARTS, DIPS = 0.1, 0.005
# A total has restarted if it falls to this share of what it was, or to what this many of its larger gains add up to.
RESTART_SHARE, RESTART_GAINS = 0.01, 2

_TOTAL_NAME = re.compile(r"(?i)[._ ]total$")
_ROW_NAME = re.compile(r"(?i)(^|[._ ])(n|no|nr|num|number|row|rowid|line|record|sample|sequence|offset)$")


class Kept(IntEnum):
    """What is kept of each total from one record to the next."""

    VALUE, TIME = 0, 1
    PEAK, PEAK_TIME = 2, 3  # from before its last fall, until it has risen once
    RATE = 4
    ABSENT = 5  # the last record lacked it


def is_counter(name: str, cells: np.ndarray, instants: np.ndarray) -> bool:
    """The cells are in the order of their `instants`."""
    present = is_number(cells)
    values, instants = cells[present], instants[present]
    gains = np.diff(values)
    rises, falls, named = gains[gains > 0], np.flatnonzero(gains < 0), bool(_TOTAL_NAME.search(name))
    if len(rises) < (1 if named else FEWEST_RISES) or len(falls) > 1 + RESTARTS * len(rises) or values.min() < 0:
        return False
    dips = np.count_nonzero(values[falls + 1] > np.maximum(RESTART_SHARE * values[falls], RESTART_GAINS * rises.max()))
    if dips > DIPS * len(rises) + (len(rises) >= 4 * FEWEST_RISES):
        return False
    if named:
        return True
    numbers_rows = ID_NAME.search(name) or _ROW_NAME.search(name) or (len(rises) > 0.9 * len(gains) and are_even(gains))
    # Another clock gains a second, or a thousand milliseconds, for each that passes.
    rate = rises.sum() / max(np.diff(instants)[gains >= 0].sum(), 1e-9)
    tells_time = np.isclose(rate, 1000.0 ** np.arange(4), rtol=0.02).any() and len(rises) > 0.9 * len(gains)
    return not (numbers_rows or (TIME_NAME.search(name) and tells_time) or (tells_time and values[0] > 1e9 * rate))


class Counters(NamedTuple):
    """Turns the columns `sources` into rates by the second."""

    sources: np.ndarray
    large_gains: np.ndarray
    step: float
    kept: np.ndarray  # (sources, Kept)
    records: np.ndarray  # (1,): how many have come, which is the time of a stream that has no other


def fit_counters(sources: np.ndarray, rows: np.ndarray, step: float) -> Counters:
    """`rows` are the stream's so far, and they stand before the first."""
    large_gains, kept = np.zeros(len(sources)), np.full((len(sources), len(Kept)), np.nan)
    kept[:, [Kept.RATE, Kept.ABSENT]] = 0, 1
    for j, source in enumerate(sources):
        gains = np.diff(rows[is_number(rows[:, source]), source])
        if len(gains := gains[gains >= 0]) and gains.any():
            large_gains[j], kept[j, Kept.RATE] = np.quantile(gains[gains > 0], 0.95), np.median(gains[:16]) / step
    return Counters(sources, large_gains, step, kept, np.zeros(1))


@in_place
def to_rates(counters: Pins, owners: np.ndarray, rows: np.ndarray, instants: np.ndarray) -> None:
    """In place. There may be no `instants`. Where a rate cannot be known, the last one stands, and so is no news."""
    for row in range(len(rows)):
        sources, large_gains, step, kept, records = counters[owners[row]]
        for j, source in enumerate(sources):
            own, value = kept[j], rows[row, source]
            absent = not value <= LARGEST
            if not absent:
                _take(own, value, instants[row] if len(instants) else records[0], large_gains[j], step)
            if not (absent and own[Kept.ABSENT.value]):
                rows[row, source] = min(max(own[Kept.RATE.value], -LARGEST), LARGEST)
            own[Kept.ABSENT.value] = absent
        records[0] += 1


@inlined
def _take(kept: np.ndarray, value: float, instant: float, large_gain: float, step: float) -> None:
    last, then, peak, peak_time, rate, _ = kept
    if value >= peak:
        # The fall was a glitch, and it is over.
        last, then = peak, peak_time
    gain, elapsed = value - last, instant - then
    if elapsed == 0 or (elapsed < 0 and gain < 0 and elapsed > -HOUR):
        # A repeated stamp or a late record. The next one in order takes in its gain.
        return
    restarted = gain < 0 and value <= max(RESTART_SHARE * last, RESTART_GAINS * large_gain * max(elapsed / step, 1))
    if elapsed > 0 and not restarted:
        # Clocks get set forward, so a long gap may have been a single step.
        shortest = step if elapsed >= max(HOUR, 1.5 * step) else elapsed
        kept[Kept.RATE.value] = min(max(rate, gain / elapsed), gain / shortest)
    kept[Kept.PEAK.value], kept[Kept.PEAK_TIME.value] = last if gain < 0 else np.nan, then
    kept[Kept.VALUE.value], kept[Kept.TIME.value] = value, instant
