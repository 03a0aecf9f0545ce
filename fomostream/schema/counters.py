"""Running totals: which columns they are, and their rates."""

import math
import re

import numpy as np

from fomostream.block.layout import COUNTER, Record
from fomostream.compiled.compiler import in_place, step
from fomostream.schema.cells import LARGEST, is_number
from fomostream.schema.clock import tick
from fomostream.schema.interpolation import is_interpolated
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
    if len(falls) == dips and is_interpolated(name, values):
        return False
    numbers_rows = ID_NAME.search(name) or _ROW_NAME.search(name) or (len(rises) > 0.9 * len(gains) and are_even(gains))
    # Another clock gains a second, or a thousand milliseconds, for each that passes.
    rate = rises.sum() / max(np.diff(instants)[gains >= 0].sum(), 1e-9)
    tells_time = np.isclose(rate, 1000.0 ** np.arange(4), rtol=0.02).any() and len(rises) > 0.9 * len(gains)
    return not (numbers_rows or (TIME_NAME.search(name) and tells_time) or (tells_time and values[0] > 1e9 * rate))


def fit_counters(columns: np.ndarray, step: float) -> np.ndarray:
    """A COUNTER for each of these (records, columns), which stands before the first record."""
    counters = np.zeros(columns.shape[1], COUNTER)
    counters["value"] = counters["time"] = counters["peak"] = math.nan
    counters["is_absent"] = True
    for counter, cells in zip(counters, columns.T, strict=True):
        gains = np.diff(cells[is_number(cells)])
        if len(gains := gains[gains >= 0]) and gains.any():
            counter["large_gain"], counter["rate"] = np.quantile(gains[gains > 0], 0.95), np.median(gains[:16]) / step
    return counters


@step
def to_rate(counter: Record, value: float, clock: Record) -> float:
    """By the second. Where a rate cannot be known, as in a first missing cell, the last one stands and is no news."""
    was_absent, counter.is_absent = counter.is_absent, not abs(value) <= LARGEST
    if counter.is_absent:
        return math.nan if was_absent else counter.rate
    last, then = counter.value, counter.time
    if value >= counter.peak:
        # The fall was a glitch, and it is over.
        last, then = counter.peak, counter.peak_time
    gain, elapsed = value - last, clock.instant - then
    if elapsed == 0 or (elapsed < 0 and gain < 0 and elapsed > -HOUR):
        # A repeated stamp or a late record. The next one in order takes in its gain.
        return counter.rate
    near_zero = max(RESTART_SHARE * last, RESTART_GAINS * counter.large_gain * max(elapsed / clock.step, 1.0))
    if elapsed > 0 and not (gain < 0 and value <= near_zero):
        # Clocks get set forward, so a long gap may have been a single step.
        shortest = clock.step if elapsed >= max(HOUR, 1.5 * clock.step) else elapsed
        counter.rate = min(max(counter.rate, gain / elapsed, -LARGEST), max(gain / shortest, -LARGEST), LARGEST)
    counter.peak, counter.peak_time = last if gain < 0 else math.nan, then
    counter.value, counter.time = value, clock.instant
    return counter.rate


@in_place
def to_rates(clocks: np.ndarray, counters: np.ndarray, stamps: np.ndarray, zone: np.ndarray, cells: np.ndarray) -> None:
    """Take a clock and its counters through some records. `cells` is (records, counters), and gets their rates."""
    for row in range(len(cells)):
        tick(clocks[0], stamps[row], zone)
        for j in range(len(counters)):
            cells[row, j] = to_rate(counters[j], cells[row, j], clocks[0])
