"""Compare a record with all those in the ring, and smooth each lag's distance over time.

The least of those is a left matrix profile, and its lag points at the stretch that the last records resemble most.
Smoothed for long, the least is at the stream's period.
"""

import math
from typing import Any

import numpy as np

from fomostream.block.layout import RING_STEP, Record, Status
from fomostream.compiled.compiler import inlined, step
from fomostream.compiled.lanes import (
    LANES,
    TAG_BITS,
    Lanes,
    fma,
    if_less,
    least,
    load,
    load64,
    minimum,
    splat,
    splat64,
    store,
    tagged,
)

# A stretch always resembles its own immediate past, so shorter lags do not count.
NEAREST_LAG = 32
# The records that "a few", "a few dozen" and "a thousand" average over.
FEW, DOZENS, THOUSAND = 6, 48, 1024
# The mean squared difference of two unrelated records, and the most that any counts for, so that a wild one is soon
# forgotten.
UNRELATED, FARTHEST = 2.0, 16.0
LEAST_SQUARE, BARRED = 1e-8, 1e30
_HELD, _ADMITTED = Status.HELD.value, Status.ADMITTED.value


@step
def match(head: Record, columns: np.ndarray, pending: Record, cells: np.ndarray) -> None:
    """Fill in the record's squares, its matches and their lags."""
    squares, newest, capacity, share = pending.squares, _newest(head), head.capacity, 1 / len(columns)
    first = newest - newest % RING_STEP if head.written < capacity and not head.is_pinned else 0
    # Four columns at a time, so that each ring is read in order and the sums are seldom stored.
    for j in range(0, len(columns), 4):
        last = len(columns) - 1
        a, b = _term(columns, cells, j, share), _term(columns, cells, min(j + 1, last), share * (j + 1 <= last))
        c = _term(columns, cells, min(j + 2, last), share * (j + 2 <= last))
        d = _term(columns, cells, min(j + 3, last), share * (j + 3 <= last))
        for start in range(first, capacity, RING_STEP):
            sums = _add_square(columns, a, start, load64(squares, (start,)) if j else splat64(LEAST_SQUARE))
            if j < last:
                sums = _add_square(columns, c, start, _add_square(columns, b, start, sums))
                sums = _add_square(columns, d, start, sums)
            store(squares, (start,), sums)
    store(squares, (capacity,), load(squares, (0,)))

    few = dozens = any_few = any_dozens = splat(BARRED)
    for index in range(NEAREST_LAG, _lags(head), LANES):
        place = _place(newest + index, capacity)
        square, status = load(squares, (place,)), load(head.status, (place,))
        quick, slow = _smoothed(head, index, square)
        empty, outside = if_less(status, _HELD, BARRED, 0), if_less(status, _ADMITTED, BARRED, 0)
        few, dozens = minimum(few, tagged(quick + outside, index)), minimum(dozens, tagged(slow + outside, index))
        any_few, any_dozens = minimum(any_few, quick + empty), minimum(any_dozens, slow + empty)
    for slot, found in enumerate((least(few), least(dozens), least(any_few), least(any_dozens))):
        pending.matches[slot] = math.sqrt(found if found < BARRED / 2 else UNRELATED)
    pending.few_lag, pending.dozens_lag = _lag(least(few)), _lag(least(dozens))


@step
def learn_matches(head: Record, pending: Record) -> None:
    """Before the record joins the ring."""
    head.few_lag, head.dozens_lag = pending.few_lag, pending.dozens_lag
    newest, capacity, periods = _newest(head), head.capacity, head.context_size // 2 - LANES
    for index in range(NEAREST_LAG, _lags(head), LANES):
        place = _place(newest + index, capacity)
        square, status = load(pending.squares, (place,)), load(head.status, (place,))
        quick, slow = _smoothed(head, index, square)
        store(head.few, (index,), if_less(status, _HELD, UNRELATED, quick))
        store(head.dozens, (index,), if_less(status, _HELD, UNRELATED, slow))
        if index < periods:
            long = load(head.thousand, (index,))
            long = fma(minimum(square, 2 * UNRELATED) - long, 1 / THOUSAND, long)
            store(head.thousand, (index,), if_less(status, _HELD, UNRELATED, long))


@inlined
def find_period(head: Record) -> None:
    """It is 0 if the best lag is the shortest, as in a series that only wanders."""
    best = splat(BARRED)
    for index in range(NEAREST_LAG, min(head.written, head.context_size) // 2 - LANES, LANES):
        best = minimum(best, tagged(load(head.thousand, (index,)), index))
    lag = _lag(least(best))
    head.period = lag if lag > NEAREST_LAG + 2 else 0


@inlined
def earlier(head: Record, column: Record, lag: int) -> float:
    """The column's value that many records ago, or its last one if the ring has none there."""
    place = _place(_newest(head) + lag - 1, head.capacity)
    return np.float64(column.ring[place]) if head.status[place] else column.filters.last


@inlined
def _newest(head: Record) -> int:
    return _place(head.newest + head.capacity - head.turned, head.capacity)


@inlined
def _lags(head: Record) -> int:
    # One more than there are records, so that each lag has been set before it is first used.
    return min(head.capacity if head.is_pinned else head.written + 1, head.context_size - LANES + 1)


@inlined
def _place(unwrapped: int, capacity: int) -> int:
    return unwrapped - capacity if unwrapped >= capacity else unwrapped


@inlined
def _term(columns: np.ndarray, cells: np.ndarray, j: int, share: float) -> tuple[int, Any, Any]:
    """A column's place, and the scale and the shift that turn a value in its ring into its part of a distance."""
    scale = math.sqrt(share) / columns[j].spread * (not cells[j].is_missing)
    return j, np.float32(scale), np.float32(-scale * cells[j].value)


@inlined
def _add_square(columns: np.ndarray, term: tuple[int, float, float], start: int, sums: Lanes) -> Lanes:
    difference = fma(load64(columns[term[0]].ring, (start,)), term[1], term[2])
    return fma(difference, difference, sums)


@inlined
def _smoothed(head: Record, index: int, square: Lanes) -> tuple[Lanes, Lanes]:
    quick, slow, capped = load(head.few, (index,)), load(head.dozens, (index,)), minimum(square, FARTHEST)
    quick = fma(capped - quick, 1 / FEW, quick)
    # The long average falls with the short one, so that it does not outlast a fault.
    return quick, minimum(fma(capped - slow, 1 / DOZENS, slow), 3 * quick)


@inlined
def _lag(found: float) -> int:
    return np.float32(found).view(np.int32) % 2**TAG_BITS + 1 if found < BARRED / 2 else 1
