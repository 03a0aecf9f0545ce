"""Score a record of each key. This only reads the blocks."""

import math

import torch
from torch import Tensor, where

from fomostream.evidence import STATISTICS
from fomostream.gpu.step import calendar, filters, panes
from fomostream.gpu.step.bands import expect
from fomostream.gpu.step.clock import tick, to_rate
from fomostream.gpu.step.conformal import p_value, score_at
from fomostream.gpu.step.fields import Fields, constant, pick
from fomostream.gpu.step.gaps import is_overlong
from fomostream.gpu.step.gating import weigh_cells
from fomostream.gpu.step.matches import earlier, match
from fomostream.gpu.step.noise import expect_noise
from fomostream.gpu.step.relations import relate
from fomostream.gpu.step.scalars import divided, median_of_3, softplus
from fomostream.gpu.step.setup import Pending, Setup
from fomostream.schema.angles import TURN
from fomostream.schema.cells import LARGEST
from fomostream.stream.admission import UNFAMILIAR, UNUSUAL
from fomostream.stream.exchange import Like
from fomostream.stream.score import (
    _OWN_STATISTICS,
    _TABLE_STATISTICS,
    _VALUE_STATISTICS,
    DISMISSED_P_VALUE,
    FAULT_P_VALUE,
    HIGHEST_FLOOR,
    KNEE,
    NOVEL_P_VALUE,
    REACH,
    STEEPNESS,
)

_MATCHES = "context_match_few", "context_match_dozens", "any_match_few", "any_match_dozens"


def score(
    head: Fields, column: Fields, row: Tensor, given: Tensor | None, hint: Fields, setup: Setup, mask: Tensor
) -> Pending:
    pending = Pending(clock=tick(head.clock, hint.stamp, setup.zone), cell=(cell := Pending()))
    logit = read(head, column, row, given, setup, pending)
    sense(head, column, hint, setup, cell, mask)
    logit = logit + weigh(head, column, setup, pending) + head.bias
    by_time = STEEPNESS * softplus(logit - KNEE) if setup.rules.uses_order else 0
    by_table = hint.has_table * STEEPNESS * softplus(hint.table_logit - KNEE)
    logit, bias = where(head.table_leads, hint.table_logit + by_time, logit + by_table), head.bias * ~head.table_leads
    pending.logit, pending.bias = logit + hint.boost, bias

    # What no pretrained network can know: an operator's verdicts, and that a category or a gap is new.
    calibrator, is_fault, is_normal = head.calibrator, hint.like == Like.FAULT, hint.like == Like.NORMAL
    is_raised = hint.is_novel | cell.is_novel.any(1, keepdim=True) | is_fault
    pending.is_unfamiliar = pending.is_unfamiliar | is_raised
    most = torch.full_like(logit, NOVEL_P_VALUE).masked_fill(is_fault, FAULT_P_VALUE)
    floor = score_at(calibrator, most, max(NOVEL_P_VALUE, FAULT_P_VALUE)).clamp(max=HIGHEST_FLOOR)
    # The records that are squeezed up against a bound keep their order.
    final = pending.logit - bias
    final = where(is_raised, final.maximum(floor + softplus(logit) / 100), final)
    plain, pending.is_dismissed = where(is_raised & ~is_fault, logit.maximum(final + bias), logit), is_normal
    if setup.may_dismiss:
        ceiling = score_at(calibrator, DISMISSED_P_VALUE, DISMISSED_P_VALUE) - 0.1 - 0.1 / (1 + softplus(logit))
        final = where(is_normal, final.minimum(ceiling), final)
        pending.is_dismissed = is_normal & (p_value(calibrator, plain - bias) <= UNUSUAL)
    pending.p_value = p_value(calibrator, final).minimum(where(is_raised & ~is_normal, most, 1))
    pending.score, pending.plain_score = softplus(final + bias), softplus(plain)
    return pending


def read(head: Fields, column: Fields, row: Tensor, given: Tensor | None, setup: Setup, pending: Pending) -> Tensor:
    """Cells to numbers, each with its season. Return the log of how far the farthest is beyond REACH."""
    cell, number = pending.cell, pick(row, column.source)
    # A huge one is folded, with its sign in its last bit.
    number = where(
        number > LARGEST, math.nan, where((number < -LARGEST) & (number.view(torch.int64) & 1 > 0), -number, number)
    )
    rate, cell.counter = to_rate(column.counter, number, pending.clock.instant, head.clock.step)
    cell.measured = where(column.is_counter, rate, number)
    if given is None:
        turns = divided(cell.measured - column.origin, TURN).round()
        cell.offset, cell.stretch = where(column.is_angle & (cell.measured.abs() <= TURN), TURN * turns, 0), 1
    else:
        # An input is expected to be NaN, so from here on it is as if missing.
        cell.offset, cell.stretch, doubts = given.unbind(2)
    number = (cell.measured - cell.offset) / cell.stretch
    raw, cell.is_missing = (number / 2 - column.origin / 2) / column.unit * 2, number.isnan()
    cell.raw, cell.season = raw.clamp(-REACH, REACH), _season(head, column, setup)

    is_timed = head.has_clock & setup.rules.uses_order
    cell.usual = calendar.usual_at(column.calendar, calendar.slot_of(pending.clock.wall), head.is_pinned, is_timed)
    calendar.adjust(column.calendar, cell)
    cell.is_known = ~cell.is_missing if given is None else ~cell.is_missing & (doubts == 0)
    cell.value = where(cell.is_missing, column.filters.last, cell.value)
    cell.is_novel = cell.is_missing & (column.panes > 0) & ~column.gaps.is_excused & is_overlong(column.gaps)
    varies = column.high > column.low
    pending.is_blank = varies.any(1, keepdim=True) & ~(varies & ~cell.is_missing).any(1, keepdim=True)
    return (raw.abs().nan_to_num(0).amax(1, keepdim=True).clamp(REACH, 1e308) / REACH).log()


def sense(
    head: Fields, column: Fields, hint: Fields, setup: Setup, cell: Pending, mask: Tensor, learns: Tensor | None = None
) -> None:
    """The cells' values to their statistics. Only `commit` gives `learns`, for the matches."""
    cell.filters = f = filters.opened(column.filters)
    relate(column, cell)
    expect_noise(column, cell)
    analogues = (earlier(head, column, lag.clamp(min=1), setup) for lag in (head.few_lag, head.dozens_lag))
    # What once came after a like stretch may have been a fault.
    analogues = (where(column.panes > 0, each.clamp(column.low, column.high), each) for each in analogues)
    filters.follow(column, cell, *filters.unwind(column, cell, *analogues))
    # Where rows have no order, the table layers find their neighbours.
    found = match(head, column, cell, setup, mask & ~head.table_leads, learns)
    for name, distance in zip(_MATCHES, found.unbind(2), strict=True):
        setattr(f, name, where(head.table_leads, getattr(f, name), distance))
    f.table_logit = hint.table_logit
    cell.statistics = filters.stacked(f)


def weigh(head: Fields, column: Fields, setup: Setup, pending: Pending) -> Tensor:
    """Statistics to evidence, and that to the time layer's logit, less its bias."""
    cell = pending.cell
    expect(column, cell, ~head.table_leads)
    is_judged = column.panes > 0
    counts = ~cell.is_missing & is_judged
    cell.evidence = where(counts[..., None, None], panes.place(column, cell.statistics), 0)
    logits = where(counts, weigh_cells(setup.weights, column, cell.evidence), 0)
    beyond = counts[..., None] & (panes.reach(column, column.per_habit, cell.statistics) >= UNFAMILIAR)
    if not setup.rules.uses_order:
        beyond &= _bits(_TABLE_STATISTICS, beyond)
    cell.is_unfamiliar = (beyond & _bits(_OWN_STATISTICS, beyond)).any(2)
    cell.is_far_out = (beyond & _bits(_VALUE_STATISTICS, beyond)).any(2)
    pending.is_unfamiliar = beyond.flatten(1).any(1, keepdim=True)
    mean = logits.sum(1) / is_judged.sum(1).clamp(min=1)
    pooled = torch.stack([logits.amax(1), mean, (logits.relu().square().sum(1) + 1e-6).sqrt()], 1)
    return (head.pooling * pooled[:, None]).sum(2)


def _season(head: Fields, column: Fields, setup: Setup) -> Tensor:
    """The median of the last three periods, without those that an open episode has spoilt."""
    period, longest = head.period, head.written.clamp(max=setup.context_size)
    first = period * (1 + head.episode.written // period.clamp(min=1))
    second = where(first + period <= longest, first + period, first)
    third = where(second + period <= longest, second + period, first)
    # A pinned ring does not move on with the stream, so its best match stands in.
    lags = (where(head.is_pinned, head.dozens_lag.clamp(min=1), lag) for lag in (first, second, third))
    periodic = median_of_3(*(earlier(head, column, lag, setup) for lag in lags)).clamp(column.low, column.high)
    return where((period > 0) & (head.is_pinned | (first <= longest)), periodic, column.centre)


def _bits(statistics: int, like: Tensor) -> Tensor:
    return constant(tuple(bool(statistics >> slot & 1) for slot in range(STATISTICS)), like.device, torch.bool)
