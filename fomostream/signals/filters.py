"""Causal filters that follow each column from record to record, sixteen columns at a time.

Their state is the last record's statistics, and their `Memory`. Shapes: p columns, padded to whole vectors.
"""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from fomostream.compiled.compiler import in_place, inlined
from fomostream.compiled.lanes import (
    LANES,
    Lanes,
    fma,
    if_less,
    load,
    magnitude,
    maximum,
    minimum,
    number,
    splat,
    store,
)
from fomostream.evidence import BLOCK, STATISTICS
from fomostream.evidence import Statistic as S
from fomostream.signals.matching import DISTANCES, DOZENS_LAG, FEW_LAG

PREDICTORS = 6
# One record without a change counts for this much, so that it takes ten to make the least spread of a statistic. The
# count stops at the second, so that a constant column is not more and more stuck.
STUCK_UNIT, MOST_STUCK = 0.003, 0.2
# The least local spread of a value, and of a forecast, in standard deviations of the column.
LEAST_DEVIATION, LEAST_MISS = 0.05, 0.02
# A value counts for at most this many local spreads in the next ones, so that a fault does not hide itself at once.
LOCAL_REACH = 6
# Keeps averages from decaying into denormal numbers, which some processors are very slow at.
TINY = 1e-9


class Memory(IntEnum):
    """What the filters keep beside the statistics. It follows those in their state."""

    FORECAST = STATISTICS
    BASE = auto()  # the average that the last forecast corrected
    MEAN_128 = auto()
    DEVIATION_128 = auto()
    FORECAST_MISS_64 = auto()
    ROUGHNESS_2 = auto()
    FORECAST_MISS_2 = auto()
    ANALOGUE_MISS_2 = auto()
    SEASON_ERROR_2 = auto()
    RELATION_ERROR_3 = auto()
    FEW_LAG = auto()  # of the last record's matches
    DOZENS_LAG = auto()
    FIRST_PREDICTOR = auto()  # of the last forecast


STATE = Memory.FIRST_PREDICTOR + PREDICTORS


class Filters(NamedTuple):
    """What the filters have taken from the context."""

    period: int
    seasonality: np.ndarray  # (p,): from 0 to 1, how far a column repeats with the period
    extent: np.ndarray  # (2, p): its lowest and its highest value
    forecast: np.ndarray  # (PREDICTORS, p): weights
    relation: np.ndarray  # (p or 0, min(p, BLOCK)): each row holds its column's weight in the errors of its block
    bands: np.ndarray  # (3, 2, p): the usual low and high of LEVEL_4, LEVEL_16 and LEVEL_64


class Series(NamedTuple):
    """A stream's records in order, in standard deviations of the context."""

    z: np.ndarray  # (time, d): a vector runs on into the next record, and those lanes mean nothing
    usual: np.ndarray  # (records, p): what the calendar expects, or NaN. It has no columns if there is no calendar
    matches: np.ndarray  # (records, MATCHES)
    first: int  # the time of the first of those records


@in_place
def follow(filters: Filters, series: Series, start: int, state: np.ndarray, slots: np.ndarray, out: np.ndarray) -> None:
    """Bring `state` (STATE, p) through a record for each of `slots`, and copy it to `out[slot]` unless that is -1."""
    # A block at a time, so that its state and its relations stay in the cache.
    for first in range(0, state.shape[1], BLOCK):
        last = min(first + BLOCK, state.shape[1])
        for row, slot in enumerate(slots):
            _advance(filters, series, start + row, first, last, state)
            for kind in range(out.shape[1] if slot >= 0 else 0):
                for j in range(first, last, LANES):
                    store(out, (slot, kind, j), load(state, (kind, j)))


@inlined
def _advance(filters: Filters, series: Series, t: int, first: int, stop: int, state: np.ndarray) -> None:
    """Take in those columns of record `t`."""
    z, matches, last = series.z, series.matches[t - series.first], max(t - 1, 0)
    after_few = max(t - int(number(state, (Memory.FEW_LAG, first))), 0)
    after_dozens = max(t - int(number(state, (Memory.DOZENS_LAG, first))), 0)
    store(state, (Memory.FEW_LAG, first), splat(matches[FEW_LAG]))
    store(state, (Memory.DOZENS_LAG, first), splat(matches[DOZENS_LAG]))
    for j in range(first, stop, LANES):
        value, season = load(z, (t, j)), _season(filters, series, t, j)
        # The forecast comes first: it reads the last record's statistics.
        _forecast(filters, z, t, j, season, state)
        _levels(filters, z, t, j, state)
        _local_levels(j, state)

        step = magnitude(value - load(z, (last, j)))
        stuck = minimum(load(state, (S.STUCK, j)) + STUCK_UNIT, MOST_STUCK)
        store(state, (S.STUCK, j), if_less(0, step, 0, stuck))
        quick = _fading(state, S.ROUGHNESS_4, j, step, 4, 2 * _average(state, Memory.ROUGHNESS_2, j, step, 2))
        _fading(state, S.ROUGHNESS_32, j, step, 32, quick)

        store(state, (S.ANALOGUE_ERROR, j), value - load(z, (after_few, j)))
        miss = magnitude(value - load(z, (after_dozens, j)))
        _fading(state, S.ANALOGUE_MISS_8, j, miss, 8, 2 * _average(state, Memory.ANALOGUE_MISS_2, j, miss, 2))

        error = value - season
        store(state, (S.SEASON_ERROR, j), error)
        quick = _fading(state, S.SEASON_ERROR_8, j, error, 8, _average(state, Memory.SEASON_ERROR_2, j, error, 2))
        _fading(state, S.SEASON_ERROR_32, j, error, 32, quick)

        error = _relation_error(filters.relation, z, t, j)
        store(state, (S.RELATION_ERROR, j), error)
        _fading(state, S.RELATION_ERROR_16, j, error, 16, _average(state, Memory.RELATION_ERROR_3, j, error, 3))

        for slot in range(DISTANCES):
            store(state, (S.CONTEXT_MATCH_1 + slot, j), splat(matches[slot]))


@inlined
def _forecast(filters: Filters, z: np.ndarray, t: int, j: int, season: Lanes, state: np.ndarray) -> None:
    value, base = load(z, (t, j)), load(state, (S.LEVEL_4, j))
    # All are differences, so that the forecast holds wherever the column has wandered to.
    predictors = (
        load(z, (max(t - 1, 0), j)) - base,
        load(z, (max(t - 2, 0), j)) - base,
        load(state, (S.LEVEL_16, j)) - base,
        load(state, (S.LEVEL_64, j)) - base,
        season + load(state, (S.SEASON_ERROR, j)) - base,
        season + load(state, (S.SEASON_ERROR_8, j)) - base,
    )
    store(state, (Memory.BASE, j), base)
    forecast = base
    for index in range(PREDICTORS):
        store(state, (Memory.FIRST_PREDICTOR + index, j), predictors[index])
        forecast = fma(load(filters.forecast, (index, j)), predictors[index], forecast)
    # A value that the last forecast still fits is no surprise: it is the last value that was off.
    error, stale = value - forecast, value - load(state, (Memory.FORECAST, j))
    error = if_less(4 * magnitude(stale), magnitude(error), stale, error)
    store(state, (Memory.FORECAST, j), forecast)
    store(state, (S.FORECAST_ERROR, j), error)
    miss, usual = magnitude(error), load(state, (Memory.FORECAST_MISS_64, j)) + LEAST_MISS
    misses = _fading(state, S.FORECAST_MISS_8, j, miss, 8, 2 * _average(state, Memory.FORECAST_MISS_2, j, miss, 2))
    store(state, (S.LOCAL_ERROR, j), error / usual)
    store(state, (S.LOCAL_MISS_8, j), misses / usual)
    _average(state, Memory.FORECAST_MISS_64, j, minimum(miss, LOCAL_REACH * usual), 64)


@inlined
def _levels(filters: Filters, z: np.ndarray, t: int, j: int, state: np.ndarray) -> None:
    value, last, older = load(z, (t, j)), load(z, (max(t - 1, 0), j)), load(z, (max(t - 2, 0), j))
    store(state, (S.LEVEL, j), value)
    store(state, (S.CHANGE_1, j), value - _median(last, older, load(z, (max(t - 3, 0), j))))
    store(state, (S.CHANGE_1_16, j), value - load(state, (S.LEVEL_16, j)))
    # A lone spike does not get past the median, and so leaves no echo.
    steady = quick = _median(value, last, older)
    for band, (slot, span) in enumerate(((S.LEVEL_4, 4), (S.LEVEL_16, 16), (S.LEVEL_64, 64))):
        # An average stays out of its band only while the shortest does, so that it comes back when a fault ends.
        low, high = minimum(load(filters.bands, (band, 0, j)), quick), maximum(load(filters.bands, (band, 1, j)), quick)
        store(state, (slot, j), _clipped(_average(state, slot, j, steady, span), low, high))
        quick = load(state, (S.LEVEL_4, j))
    store(state, (S.CHANGE_4_16, j), quick - load(state, (S.LEVEL_16, j)))
    store(state, (S.CHANGE_16_64, j), load(state, (S.LEVEL_16, j)) - load(state, (S.LEVEL_64, j)))


@inlined
def _local_levels(j: int, state: np.ndarray) -> None:
    mean, deviation = load(state, (Memory.MEAN_128, j)), load(state, (Memory.DEVIATION_128, j)) + LEAST_DEVIATION
    off = load(state, (S.LEVEL, j)) - mean
    store(state, (S.LOCAL_LEVEL, j), off / deviation)
    store(state, (S.LOCAL_LEVEL_4, j), (load(state, (S.LEVEL_4, j)) - mean) / deviation)
    off = _clipped(off, -LOCAL_REACH * deviation, LOCAL_REACH * deviation)
    _average(state, Memory.MEAN_128, j, mean + off, 128)
    _average(state, Memory.DEVIATION_128, j, magnitude(off), 128)


@inlined
def _season(filters: Filters, series: Series, t: int, j: int) -> Lanes:
    """What the calendar expects, or else the median of three periods.

    It is kept within the context's range, so that a fault does not come back as an echo.
    """
    z, period = series.z, filters.period
    # Only the stream's first records have no earlier period. They are never scored as new, so a later one serves.
    first = t - period if t >= period else t + period
    second = t - 2 * period if t >= 2 * period else first
    third = t - 3 * period if t >= 3 * period else first
    earlier = _median(load(z, (first, j)), load(z, (second, j)), load(z, (third, j)))
    if series.usual.shape[1]:
        usual = load(series.usual, (t - series.first, j))
        earlier = if_less(usual, np.inf, usual, earlier)
    low, high = load(filters.extent, (0, j)), load(filters.extent, (1, j))
    return load(filters.seasonality, (j,)) * _clipped(earlier, low, high)


@inlined
def _relation_error(relation: np.ndarray, z: np.ndarray, t: int, j: int) -> Lanes:
    first, even, odd = j - j % BLOCK, splat(0), splat(0)
    for other in range(first, min(first + BLOCK, len(relation), z.shape[1]), 2):
        even = fma(number(z, (t, other)), load(relation, (other, j - first)), even)
        odd = fma(number(z, (t, other + 1)), load(relation, (other + 1, j - first)), odd)
    return even + odd


@inlined
def _average(state: np.ndarray, slot: int, j: int, value: Lanes, span: int) -> Lanes:
    average = load(state, (slot, j))
    average = fma(value + TINY - average, 1 / span, average)
    store(state, (slot, j), average)
    return average


@inlined
def _fading(state: np.ndarray, slot: int, j: int, value: Lanes, span: int, quick: Lanes) -> Lanes:
    """An average that is never over twice a `quick` one, so that it builds up slowly but does not outlast a fault."""
    reach = 2 * magnitude(quick)
    average = _clipped(_average(state, slot, j, value, span), 0 - reach, reach)
    store(state, (slot, j), average)
    return average


@inlined
def _clipped(value: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return minimum(maximum(value, low), high)


@inlined
def _median(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return _clipped(c, minimum(a, b), maximum(a, b))
