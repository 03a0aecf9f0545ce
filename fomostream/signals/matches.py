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
    at_most,
    fma,
    if_less,
    least,
    load,
    minimum,
    splat,
    store,
    tagged,
)
from fomostream.signals.distances import measure

# A stretch always resembles its own immediate past, so shorter lags do not count.
NEAREST_LAG = 32
# The records that "a few", "a few dozen" and "a thousand" average over.
FEW, DOZENS, THOUSAND = 6, 48, 1024
# The mean squared difference of two unrelated records, and the most that any counts for, so that a wild one is soon
# forgotten.
UNRELATED, FARTHEST = 2.0, 16.0
BARRED = 1e30
# A tag changes a number by less than this factor.
_TAGS = np.float32(1 + 2.0 ** (TAG_BITS - 22))
_EMPTY, _HELD, _ADMITTED = Status.EMPTY.value, Status.HELD.value, Status.ADMITTED.value


@step
def match(head: Record, columns: np.ndarray, pending: Record, cells: np.ndarray) -> None:
    """Fill in the record's matches and their lags."""
    measure(head, columns, pending, cells)
    squares, row, newest, capacity, lags = pending.squares, pending.row, _newest(head), head.capacity, _lags(head)
    # Most stretches of lags have nothing to beat the last record's matches with, which is quick to tell.
    few_bound, dozens_bound = _bounds(head, pending, head.few_lag)[0], _bounds(head, pending, head.dozens_lag)[1]
    few = dozens = any_few = any_dozens = splat(BARRED)
    for first in range(NEAREST_LAG, lags, RING_STEP):
        start, least_quick, least_slow = _place(newest + first, capacity), splat(BARRED), splat(BARRED)
        for offset in range(0, RING_STEP, LANES):
            quick, slow = _smoothed(head, first + offset, load(squares, (row, start + offset)))
            least_quick, least_slow = minimum(quick, least_quick), minimum(slow, least_slow)
        if not at_most(least_quick, few_bound) | at_most(least_slow, dozens_bound):
            continue
        for index in range(first, min(first + RING_STEP, lags), LANES):
            place = start + index - first
            quick, slow = _smoothed(head, index, load(squares, (row, place)))
            status = load(head.status, (place,))
            empty, outside = if_less(status, _HELD, BARRED, 0), if_less(status, _ADMITTED, BARRED, 0)
            few, dozens = minimum(few, tagged(quick + outside, index)), minimum(dozens, tagged(slow + outside, index))
            any_few, any_dozens = minimum(any_few, quick + empty), minimum(any_dozens, slow + empty)
        few_bound, dozens_bound = min(few_bound, _TAGS * least(few)), min(dozens_bound, _TAGS * least(dozens))
    for slot, found in enumerate((least(few), least(dozens), least(any_few), least(any_dozens))):
        pending.matches[slot] = math.sqrt(found if found < BARRED / 2 else UNRELATED)
    pending.few_lag, pending.dozens_lag = _lag(least(few)), _lag(least(dozens))


@step
def learn_matches(head: Record, pending: Record) -> None:
    """Before the record joins the ring."""
    head.few_lag, head.dozens_lag = pending.few_lag, pending.dozens_lag
    newest, capacity, periods = _newest(head), head.capacity, head.context_size // 2 - LANES
    row, has_empty_places = pending.row, head.written < capacity
    for index in range(NEAREST_LAG, _lags(head), LANES):
        place = _place(newest + index, capacity)
        square, status = load(pending.squares, (row, place)), load(head.status, (place,))
        quick, slow = _smoothed(head, index, square)
        store(head.few, (index,), quick)
        store(head.dozens, (index,), slow)
        if index < periods:
            long = load(head.thousand, (index,))
            store(head.thousand, (index,), fma(minimum(square, 2 * UNRELATED) - long, 1 / THOUSAND, long))
        if has_empty_places and at_most(status, _EMPTY):
            _forget(head.few, index, status)
            _forget(head.dozens, index, status)
            if index < periods:
                _forget(head.thousand, index, status)


@inlined
def _forget(averages: np.ndarray, index: int, status: Lanes) -> None:
    store(averages, (index,), if_less(status, _HELD, UNRELATED, load(averages, (index,))) + 0)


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
def _bounds(head: Record, pending: Record, lag: int) -> tuple[Any, Any]:
    """What the best matches in the context are at most, by the vector of lags that this one is in."""
    index = lag - 1 - (lag - 1) % LANES
    if not NEAREST_LAG <= index < _lags(head):
        return np.float32(BARRED), np.float32(BARRED)
    place = _place(_newest(head) + index, head.capacity)
    quick, slow = _smoothed(head, index, load(pending.squares, (pending.row, place)))
    outside = if_less(load(head.status, (place,)), _ADMITTED, BARRED, 0)
    return _TAGS * least(quick + outside), _TAGS * least(slow + outside)


@inlined
def _smoothed(head: Record, index: int, square: Lanes) -> tuple[Lanes, Lanes]:
    quick, slow, capped = load(head.few, (index,)), load(head.dozens, (index,)), minimum(square, FARTHEST)
    quick = fma(capped - quick, 1 / FEW, quick)
    # The long average falls with the short one, so that it does not outlast a fault.
    return quick, minimum(fma(capped - slow, 1 / DOZENS, slow), 3 * quick)


@inlined
def _lag(found: float) -> int:
    return np.float32(found).view(np.int32) % 2**TAG_BITS + 1 if found < BARRED / 2 else 1
