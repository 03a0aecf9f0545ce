"""How far each statistic of a column usually reaches, from mergeable summaries of the context's stretches.

The **bulk** is as far as most inliers go. The **tail** is as far as those of two panes reach, so one event cannot
stretch it. The **habit** is as far as any record of four panes does, of these and of those that have lately left: what
is within that keeps coming back.

A vector has a lane for each statistic.
"""

import math

import numpy as np

from fomostream.block.layout import HABIT_PANES, PANES, Record, Summary
from fomostream.compiled.compiler import inlined, step
from fomostream.compiled.lanes import (
    Lanes,
    clipped,
    fma,
    load32,
    log,
    magnitude,
    maximum,
    minimum,
    splat32,
    sqrt,
    store,
)
from fomostream.evidence import (
    BOUNDS,
    BY_MATCHING,
    LEVEL_BOUND,
    ONLY_HIGH,
    ONLY_LOW,
    STATISTICS,
    UNITLESS,
    Statistic,
    Trait,
)

TAIL_PANES = 2
# A young column's panes are this small, and are merged in pairs as they run out.
FIRST_SIZE = 4
# Once panes are full size, the latest few set no scale, or a creeping fault would vouch for itself.
LAGGING_PANES = 4
# A new normal takes the place of this many panes, which puts it in the bulk.
ADOPTED_PANES = 6 + LAGGING_PANES
# The least reach, in spreads of the column, and as a share of the statistic's range in a typical pane.
LEAST_REACH, LEAST_SHARE = 0.06, 0.05
# After this many rows a statistic gets one spread more, and a floor or a ceiling after the second. That falls with the
# square of the rows.
YOUNG_ROWS, YOUNG_BOUND_ROWS = 16.0, 175.0
# A column that sways slowly, and by no cycle, soon goes where nothing matches it. Matches get this share of that sway.
SWAY = 0.3
# A column's spread is at least this share of its range, or a rare flag would be a million deviations out.
RANGE_SHARE = 0.08
# Matches are measured in spreads, and would all look far if one fell at once as an event left the context.
SHRINKING = 0.96
LEAST_SPREAD = 1e-5
FAR = 1e30
MEAN, VARIANCE, LEAST, MOST, LEAST_OF_ALL, MOST_OF_ALL = (each.value for each in Summary)
_SQUARES, _SPARE = len(Summary) + np.arange(2)
_LEVEL, _SEASON_ERROR = Statistic.LEVEL.value, Statistic.SEASON_ERROR.value
_COUNTS = np.array([[each not in barred for each in Statistic] for barred in (ONLY_HIGH, ONLY_LOW)], np.float32)
_YOUNG_ROWS = np.array([YOUNG_BOUND_ROWS if each in BOUNDS else YOUNG_ROWS for each in Statistic], np.float32)
_IS_BOUND = np.array([each in BOUNDS for each in Statistic], np.float32)
_BY_MATCHING = np.array([each in BY_MATCHING for each in Statistic], np.float32)
_HAS_UNIT = np.array([each not in UNITLESS for each in Statistic], np.float32)
_LEVEL_BOUND = np.array([each in LEVEL_BOUND for each in Statistic], np.float32)


@inlined
def reach(column: Record, per_reach: np.ndarray, statistics: Lanes) -> Lanes:
    """How many of those reaches each statistic is from its centre."""
    off = statistics - load32(column.centres, (0,))
    return maximum(off, 0) * load32(per_reach, (1, 0)) - minimum(off, 0) * load32(per_reach, (0, 0))


@inlined
def place(column: Record, cell: Record) -> None:
    """Fill in the cell's evidence: how much further out than usual each statistic is, by the bulk and by the tail."""
    statistics = load32(cell.filters.statistics, (0,))
    store(cell.evidence, (0, 0), log(1 + reach(column, column.per_bulk, statistics)) - load32(column.usual, (0, 0)))
    store(cell.evidence, (1, 0), log(1 + reach(column, column.per_tail, statistics)) - load32(column.usual, (1, 0)))


@inlined
def summarise(summary: np.ndarray, statistics: Lanes, span: float) -> None:
    """Take a record into the mean and the variance, as the last of `span`."""
    mean, variance, rate = load32(summary, (MEAN, 0)), load32(summary, (VARIANCE, 0)), 1 / span
    off = statistics - mean
    store(summary, (MEAN, 0), fma(off, rate, mean))
    store(summary, (VARIANCE, 0), fma(off * off, rate, variance) * (1 - rate))


@inlined
def stretch(summary: np.ndarray, statistics: Lanes, is_inlier: bool) -> None:
    # Without the sums, LLVM would make masked stores of these, which some processors are very slow at.
    for least in range(LEAST if is_inlier else LEAST_OF_ALL, MOST_OF_ALL, 2):
        store(summary, (least, 0), minimum(load32(summary, (least, 0)), statistics) + 0)
        store(summary, (least + 1, 0), maximum(load32(summary, (least + 1, 0)), statistics) + 0)


@step
def close_pane(column: Record, context_size: int) -> None:
    """Once there are too many, they are merged in pairs until they span the context. From then on the oldest goes."""
    panes, full_size = column.summaries, max(context_size // PANES, FIRST_SIZE)
    column.panes += 1
    if column.panes > PANES:
        is_growing = column.pane_size < full_size
        if not is_growing:
            _retire_oldest(column)
        column.panes = PANES // 2 if is_growing else PANES
        for index in range(column.panes):
            a, b = (2 * index + 1, 2 * index + 2) if is_growing else (index + 1, index + 1)
            half = (load32(panes, (b, MEAN, 0)) - load32(panes, (a, MEAN, 0))) * 0.5
            variance = (load32(panes, (a, VARIANCE, 0)) + load32(panes, (b, VARIANCE, 0))) * 0.5
            store(panes, (index, MEAN, 0), load32(panes, (a, MEAN, 0)) + half)
            store(panes, (index, VARIANCE, 0), fma(half, half, variance))
            for kind in range(LEAST, MOST_OF_ALL + 1):
                older, newer = load32(panes, (a, kind, 0)), load32(panes, (b, kind, 0))
                store(panes, (index, kind, 0), maximum(older, newer) if kind % 2 else minimum(older, newer))
        column.pane_size = 2 * column.pane_size if 3 * column.pane_size < full_size else full_size
    for kind in range(LEAST, MOST_OF_ALL + 1):
        store(panes, (column.panes, kind, 0), splat32(-FAR if kind % 2 else FAR))
    column.pane_rows = 0


@inlined
def _retire_oldest(column: Record) -> None:
    """Its extremes still count towards the habit, for one or two more turns of the panes."""
    turn, is_new = column.panes_left // PANES % 2, column.panes_left % PANES == 0
    for side in range(2):
        carried = load32(column.summaries, (0, LEAST_OF_ALL + side, 0)) * (2 * side - 1)
        for rank in range(HABIT_PANES):
            other = splat32(-FAR) if is_new else load32(column.left, (turn, side, rank, 0))
            store(column.left, (turn, side, rank, 0), maximum(other, carried))
            carried = minimum(other, carried)
    column.panes_left += 1


@inlined
def pane_of_episode(column: Record) -> None:
    """Make the open pane that of the episode's latest records, without what its onset did to them."""
    panes, at = column.summaries, column.panes
    mean, variance = load32(column.episode, (MEAN, 0)), load32(column.episode, (VARIANCE, 0))
    store(panes, (at, MEAN, 0), mean)
    store(panes, (at, VARIANCE, 0), variance)
    for kind in range(LEAST, MOST_OF_ALL + 1):
        store(panes, (at, kind, 0), fma(sqrt(variance), 2.7 if kind % 2 else -2.7, mean))


@step
def set_scales(column: Record, ordered: np.ndarray, columns: int, context_size: int) -> None:
    """From the closed panes: the column's spread, and each statistic's centre, reaches and traits."""
    panes, rows = column.summaries, column.panes * column.pane_size
    n = column.panes - column.panes * LAGGING_PANES // PANES * (column.pane_size >= context_size // PANES)
    middle, last = n // 2, n - 1
    for kind in range(MOST_OF_ALL + 1):
        for index in range(n):
            _insert(ordered, kind, index, load32(panes, (index, kind, 0)))
    centre = load32(ordered, (MEAN, middle, 0))
    inner_low, inner_high = load32(ordered, (MEAN, min(1, middle), 0)), load32(ordered, (MEAN, max(n - 2, middle), 0))

    # Without the extreme panes, so that one event does not look like a trend.
    between = steps = widest_step = within = newer = previous = square = splat32(0)
    most_variance = load32(ordered, (VARIANCE, max(n - 2, 0), 0))
    for index in range(n):
        off = clipped(load32(panes, (index, MEAN, 0)), inner_low, inner_high) - centre
        variance = load32(panes, (index, VARIANCE, 0))
        _insert(ordered, _SQUARES, index, fma(off, off, variance))
        between, within = fma(off * off, 1 / n, between), fma(minimum(variance, most_variance), 1 / n, within)
        before, square = square, (off - previous) * (off - previous) * ((index > 0) / n)
        steps, widest_step = steps + square, maximum(widest_step, before + square)
        newer, previous = fma(off, (2 if index >= middle else -2) / n, newer), off
    # A statistic has shown its range once its panes differ no more than neighbouring ones do. Until then it gets room.
    # One shift is no such wandering, though the pane that it falls in makes two steps of it.
    gradual = maximum(1 - widest_step / (steps + 1e-30), 0)
    further = clipped(between / (steps + 1e-30) - 1, 0, 8) * sqrt(between * gradual * (1000 / rows))
    store(ordered, (_SPARE, 0, 0), further)
    store(ordered, (_SPARE, 1, 0), sqrt(between + within))
    store(ordered, (_SPARE, 2, 0), sqrt(between))
    further = maximum(further, load32(_LEVEL_BOUND, (0,)) * ordered[_SPARE, 0, _LEVEL])

    tail_rank, habit_rank = min(TAIL_PANES - 1, middle), min(HABIT_PANES - 1, middle)
    column.centre = ordered[MEAN, middle, _LEVEL]
    column.low, column.high = ordered[LEAST, tail_rank, _LEVEL], ordered[MOST, last - tail_rank, _LEVEL]
    spread = max(ordered[_SPARE, 1, _LEVEL], RANGE_SHARE * (column.high - column.low))
    if spread < LEAST_SPREAD:
        spread = RANGE_SHARE * (ordered[MOST_OF_ALL, last, _LEVEL] - ordered[LEAST_OF_ALL, 0, _LEVEL])
    if spread >= LEAST_SPREAD:
        column.spread = max(spread, SHRINKING * column.spread * (column.panes_left > 0))

    unit = fma(load32(_HAS_UNIT, (0,)), column.spread - 1, 1)
    typical_width = maximum(load32(ordered, (MOST, middle, 0)) - load32(ordered, (LEAST, last - middle, 0)), 0)
    least = LEAST_REACH * unit
    # A floor or a ceiling has had few occasions to move, so it also gets its own deviation.
    floor = least + LEAST_SHARE * typical_width + further + load32(_IS_BOUND, (0,)) * sqrt(between + within)
    floor = fma(load32(_YOUNG_ROWS, (0,)) * load32(_YOUNG_ROWS, (0,)), unit / rows**2, floor)
    floor = fma(load32(_BY_MATCHING, (0,)) * unit, SWAY * ordered[_SPARE, 2, _SEASON_ERROR] / column.spread, floor)
    deviation = sqrt(load32(ordered, (_SQUARES, middle, 0)))
    bulk_width = tail_width = skew = splat32(0)
    retired = HABIT_PANES * min(-(-column.panes_left // PANES), 2)
    store(column.centres, (0,), centre)
    for side in range(2):
        kind, sign, end = (MOST, 1, last) if side else (LEAST, -1, 0)
        typical = maximum((load32(ordered, (kind, end - sign * (last - middle), 0)) - centre) * sign, 0)
        tail = maximum((load32(ordered, (kind, end - sign * tail_rank, 0)) - centre) * sign, 0)
        for rank in range(habit_rank + 1):
            _insert(ordered, _SPARE, rank, load32(ordered, (kind + 2, end - sign * rank, 0)) * sign)
        for index in range(retired):
            _insert(
                ordered,
                _SPARE,
                HABIT_PANES + index,
                load32(column.left, (index // HABIT_PANES, side, index % HABIT_PANES, 0)),
            )
        habit = maximum(load32(ordered, (_SPARE, retired, 0)) - centre * sign, 0)
        bulk = maximum(1.28 * deviation, (load32(ordered, (MEAN, end - sign * (n // 8), 0)) - centre) * sign)
        counts = load32(_COUNTS, (side, 0))
        store(column.per_bulk, (side, 0), counts / (bulk + 0.2 * typical + floor))
        store(column.per_tail, (side, 0), counts / (tail + floor))
        store(column.per_habit, (side, 0), counts / (habit + floor))
        bulk_width, tail_width, skew = bulk_width + bulk, tail_width + tail, fma(tail, sign, skew)

    traits = column.traits
    bulk_width, tail_width, overall = bulk_width + least, tail_width + least, sqrt(between + within) + least
    store(traits, (Trait.SPREAD, 0), log(bulk_width / unit) * 0.5)
    store(traits, (Trait.TAIL_WEIGHT, 0), log(tail_width / bulk_width) * 0.5)
    store(traits, (Trait.TAIL_EVENNESS, 0), maximum(log((typical_width + least) / tail_width), -2))
    store(traits, (Trait.SKEW, 0), magnitude(skew) / tail_width)
    store(traits, (Trait.DRIFT, 0), magnitude(newer) / overall)
    store(traits, (Trait.LATE_DRIFT, 0), magnitude(previous) / overall)
    store(traits, (Trait.WANDER, 0), log(1 + further / overall))
    store(traits, (Trait.MEMORY, 0), log(sqrt(2 * within) / overall + 0.05))
    store(traits, (Trait.ROWS, 0), splat32(math.log(max(rows, 100) / 1000) / 2))
    store(traits, (Trait.COLUMNS, 0), splat32(math.log(min(columns, 64)) / 2))


@step
def _insert(ordered: np.ndarray, kind: int, count: int, carried: Lanes) -> None:
    """Among the first `count`, which are in order in each lane."""
    for index in range(count, 0, -1):
        other = load32(ordered, (kind, index - 1, 0))
        store(ordered, (kind, index, 0), maximum(other, carried))
        carried = minimum(other, carried)
    store(ordered, (kind, 0, 0), carried)


assert STATISTICS == 32, "a vector has a lane for each statistic"
