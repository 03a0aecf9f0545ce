"""Score a record. This only reads the block: all that it works out goes to `pending` and `cells`."""

import math

import numpy as np

from fomostream.block.layout import Record
from fomostream.block.pending import AHEAD
from fomostream.compiled.compiler import inlined, step
from fomostream.compiled.lanes import at_most, load32, splat64, store
from fomostream.compiled.scalars import clip, softplus
from fomostream.evidence import OF_THE_ROW, Statistic
from fomostream.model.kernels.gating import weigh_cell
from fomostream.schema.angles import TURN
from fomostream.schema.cells import LARGEST
from fomostream.schema.clock import tick
from fomostream.schema.counters import to_rate
from fomostream.signals.bands import expect
from fomostream.signals.calendar import adjust, in_last_week, look_up, slot_of
from fomostream.signals.distances import measure_ahead, note_terms
from fomostream.signals.filters import follow, median_of_3, unwind
from fomostream.signals.gaps import is_overlong
from fomostream.signals.matches import earlier, match
from fomostream.signals.noise import expect_noise
from fomostream.signals.panes import place, reach
from fomostream.signals.relations import relate
from fomostream.stream.admission import UNFAMILIAR, UNUSUAL
from fomostream.stream.conformal import p_value, score_at
from fomostream.stream.exchange import Like

# In a column's unit. The log of how far a value goes beyond this is added to the logit, which so has no ceiling.
REACH = 1e6
# Of the time layer and the table layers, one leads. The other counts once its logit nears the knee, and then steeply,
# since it is there for what the leader cannot tell apart.
KNEE, STEEPNESS = -2.0, 2.0
# A first-time category or gap, and a record like a confirmed fault, get at most the first two p-values. One like a
# dismissed alarm gets at least the third.
NOVEL_P_VALUE, FAULT_P_VALUE, DISMISSED_P_VALUE = 5e-4, 1e-6, 0.15
# A heavy tail reaches those p-values only at absurd logits.
HIGHEST_FLOOR = 40.0
# With fewer columns than this, looking ahead saves nothing.
FEWEST_AHEAD = 6
_OWN_STATISTICS = sum(1 << each for each in Statistic if each not in OF_THE_ROW)
_VALUE_STATISTICS = 1 << Statistic.LEVEL | 1 << Statistic.SEASON_ERROR
_TABLE_STATISTICS = 1 << Statistic.LEVEL | 1 << Statistic.TABLE_LOGIT
_FAULT, _NORMAL = Like.FAULT.value, Like.NORMAL.value


@inlined
def begin(head: Record, columns: np.ndarray, pending: Record, cells: np.ndarray) -> None:
    """Copy what reading a record moves on."""
    pending.clock = head.clock
    for j in range(len(columns)):
        cells[j].usual = columns[j].calendar.usual
        if columns[j].is_counter:
            cells[j].counter = columns[j].counter


@step
def read(
    head: Record,
    columns: np.ndarray,
    row: np.ndarray,
    given: np.ndarray,
    rules: Record,
    pending: Record,
    cells: np.ndarray,
) -> float:
    """Cells to numbers, each with its season. Return the log of how far the farthest is beyond REACH."""
    slot, farthest, varying, present = slot_of(pending.clock.wall), REACH, 0, 0
    # The periods that an open episode has spoilt are passed over.
    first = head.period * (1 + head.episode.written // max(head.period, 1))
    longest = min(head.written, head.context_size)
    for j in range(len(columns)):
        column, cell = columns[j], cells[j]
        number = row[column.source]
        if number < -LARGEST:
            # It is folded, with its sign in its last bit.
            number = -number if np.float64(number).view(np.int64) & 1 else number
        elif number > LARGEST:
            number = np.nan
        if column.is_counter:
            number = to_rate(cell.counter, number, pending.clock)
        cell.measured, cell.offset, cell.stretch, cell.is_in_doubt = number, 0, 1, False
        if len(given):
            # An input is expected to be NaN, so from here on it is as if missing.
            cell.offset, cell.stretch, cell.is_in_doubt = given[j, 0], given[j, 1], given[j, 2] > 0
            number = (number - cell.offset) / cell.stretch
        elif column.is_angle and abs(number) <= TURN:
            cell.offset = TURN * np.rint((number - column.origin) / TURN)
            number -= cell.offset
        cell.is_missing = math.isnan(number)
        raw = (number / 2 - column.origin / 2) / column.unit * 2
        farthest, cell.raw = abs(raw) if abs(raw) > farthest else farthest, clip(raw, -REACH, REACH)
        varying += column.high > column.low
        present += column.high > column.low and not cell.is_missing

        cell.value, cell.season = cell.raw, column.centre
        if head.is_pinned and head.period:
            cell.season = clip(earlier(head, column, max(head.dozens_lag, 1)), column.low, column.high)
        elif 0 < first <= longest:
            second = first + head.period if first + head.period <= longest else first
            third = second + head.period if second + head.period <= longest else first
            periodic = median_of_3(
                earlier(head, column, first), earlier(head, column, second), earlier(head, column, third)
            )
            cell.season = clip(periodic, column.low, column.high)

        own = in_last_week(column.calendar, slot) if head.is_pinned else slot
        if head.has_clock and rules.uses_order and cell.usual.slot != own:
            latest = column.calendar.slot if head.is_pinned else max(slot, column.calendar.replayed_slot)
            look_up(column.calendar, own, latest, cell, pending)
        cell.is_on_calendar = cell.is_in_job = False
        if column.calendar.common_spread > 0 and not math.isnan(cell.usual.value):
            adjust(column.calendar, cell, pending.lanes)
        if cell.is_missing:
            cell.value = column.filters.last
        pending.is_novel |= (
            cell.is_missing and column.panes > 0 and not column.gaps.is_excused and is_overlong(column.gaps)
        )
    pending.is_blank = varying > 0 and not present
    return math.log(min(farthest, 1e308) / REACH)


@step
def look_ahead(
    head: Record,
    columns: np.ndarray,
    rows: np.ndarray,
    given: np.ndarray,
    hints: np.ndarray,
    rules: Record,
    zone: np.ndarray,
    pending: Record,
    cells: np.ndarray,
) -> None:
    """Measure the distances of the first rows together, as they would be read if no pane closed meanwhile."""
    if len(columns) < FEWEST_AHEAD or head.table_leads:
        return
    begin(head, columns, pending, cells)
    for index in range(AHEAD):
        tick(pending.clock, hints[index].stamp, zone)
        read(head, columns, rows[index], given[index], rules, pending, cells)
        note_terms(columns, cells, AHEAD - index)
    measure_ahead(head, columns, pending, cells)
    pending.ahead = AHEAD


@step
def sense(head: Record, columns: np.ndarray, hint: Record, pending: Record, cells: np.ndarray) -> None:
    """The cells' values to their statistics. Where rows have no order, the table layers find their neighbours."""
    for j in range(len(columns)):
        cells[j].filters = columns[j].filters
    if not head.table_leads:
        match(head, columns, pending, cells)
    relate(columns, cells, pending.lanes)
    expect_noise(columns, cells, pending.lanes)
    for j in range(len(columns)):
        column, cell, found = columns[j], cells[j], pending.matches
        few, dozens = earlier(head, column, max(head.few_lag, 1)), earlier(head, column, max(head.dozens_lag, 1))
        if column.panes:
            # What once came after a like stretch may have been a fault.
            few, dozens = clip(few, column.low, column.high), clip(dozens, column.low, column.high)
        if column.is_angle:
            few, dozens = unwind(cell, TURN / column.unit, few, dozens)
        follow(column, cell, few, dozens)
        f = cell.filters
        if not head.table_leads:
            f.context_match_few, f.context_match_dozens = found[0], found[1]
            f.any_match_few, f.any_match_dozens = found[2], found[3]
        f.table_logit = hint.table_logit


@step
def weigh(
    head: Record, columns: np.ndarray, rules: Record, weights: Record, pending: Record, cells: np.ndarray
) -> float:
    """Statistics to evidence, and that to the time layer's logit, less its bias."""
    worst, mean, squares, judged = -np.inf, 0.0, 1e-6, 0
    for j in range(len(columns)):
        column, cell, logit, beyond = columns[j], cells[j], 0.0, 0
        expect(column, cell, not head.table_leads)
        if cell.is_missing or not column.panes:
            store(cell.evidence, (0, 0), splat64(0))
        else:
            place(column, cell)
            logit = weigh_cell(weights, column, cell, pending.lanes)
            beyond = at_most(UNFAMILIAR, reach(column, column.per_habit, load32(cell.filters.statistics, (0,))))
            beyond &= -1 if rules.uses_order else _TABLE_STATISTICS
        cell.is_unfamiliar, cell.is_far_out = beyond & _OWN_STATISTICS != 0, beyond & _VALUE_STATISTICS != 0
        pending.is_unfamiliar |= beyond != 0
        worst, mean, squares = max(worst, logit), mean + logit, squares + max(logit, 0.0) ** 2
        judged += column.panes > 0
    return head.pooling[0] * worst + head.pooling[1] * mean / max(judged, 1) + head.pooling[2] * math.sqrt(squares)


@inlined
def score(
    head: Record,
    columns: np.ndarray,
    row: np.ndarray,
    given: np.ndarray,
    hint: Record,
    rules: Record,
    zone: np.ndarray,
    weights: Record,
    pending: Record,
    cells: np.ndarray,
    outcome: Record,
) -> None:
    pending.is_novel, pending.is_unfamiliar = hint.is_novel, not len(columns)
    begin(head, columns, pending, cells)
    tick(pending.clock, hint.stamp, zone)
    logit = read(head, columns, row, given, rules, pending, cells)
    if len(columns):
        sense(head, columns, hint, pending, cells)
        logit += weigh(head, columns, rules, weights, pending, cells) + head.bias
    pending.bias = head.bias
    if head.table_leads:
        by_time = STEEPNESS * softplus(logit - KNEE) if rules.uses_order and len(columns) else 0.0
        logit, pending.bias = hint.table_logit + by_time, 0
    elif hint.has_table:
        logit += STEEPNESS * softplus(hint.table_logit - KNEE)

    # What no pretrained network can know: an operator's verdicts, and that a category or a gap is new.
    plain, calibrator = logit, head.calibrator
    pending.logit = logit + hint.boost
    final, most = pending.logit - pending.bias, 1.0
    # The records that are squeezed up against a bound keep their order.
    if pending.is_novel or hint.like == _FAULT:
        most = FAULT_P_VALUE if hint.like == _FAULT else NOVEL_P_VALUE
        floor = min(score_at(calibrator, most), HIGHEST_FLOOR)
        final, pending.is_unfamiliar = max(final, floor + softplus(logit) / 100), True
        plain = plain if hint.like == _FAULT else max(plain, final + pending.bias)
    if hint.like == _NORMAL:
        final, most = min(final, score_at(calibrator, DISMISSED_P_VALUE) - 0.1 - 0.1 / (1 + softplus(logit))), 1.0
    pending.p_value = min(p_value(calibrator, final), most)
    pending.is_dismissed = hint.like == _NORMAL and p_value(calibrator, plain - pending.bias) <= UNUSUAL

    outcome.score, outcome.plain_score = softplus(final + pending.bias), softplus(plain)
    outcome.p_value, outcome.is_dismissed, outcome.is_on_change = (
        pending.p_value,
        pending.is_dismissed,
        head.is_on_change,
    )
    outcome.instant, outcome.wall = pending.clock.instant if head.has_clock else np.nan, pending.clock.wall
