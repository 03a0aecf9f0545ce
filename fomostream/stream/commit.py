"""Take a scored record into its block. Closing a pane is the only work that is not done at every record."""

import math

import numpy as np

from fomostream.block.layout import PANES, RING_STEP, Pattern, Record, Status
from fomostream.compiled.compiler import inlined, step
from fomostream.compiled.lanes import fma, load32, load64, store
from fomostream.compiled.scalars import clip
from fomostream.model.kernels.gating import set_gates, set_pooling
from fomostream.schema.stamps import DAY
from fomostream.signals import calendar, panes
from fomostream.signals.bands import learn_band
from fomostream.signals.filters import fit_forecast, learn_forecast
from fomostream.signals.gaps import note_gap
from fomostream.signals.matches import UNRELATED, find_period, learn_matches
from fomostream.signals.noise import learn_noise
from fomostream.signals.relations import fit_relations, learn_relations
from fomostream.stream.admission import COUNTED, NEUTRAL, admit, latest_span
from fomostream.stream.conformal import calibrate, fit_tail
from fomostream.stream.exchange import Like
from fomostream.stream.score import sense

# The filters take about this many records to settle. Until then, logits say little of those to come.
SETTLING = 16
# A first reading is wild from this many usual errors on. Later ones must be gross, since a faint fault needs its
# averages. After so many in a row, the filters follow them all the same.
WILD, STILL_WILD, LONGEST_TAMED = 5.0, 25.0, 64
# Up to this many records that led up to an episode are taken back out of the context.
LONGEST_ONSET = 8
# A new category is known to the table layers within this many records.
SOON = 512
# The usual evidence is the mean over this many inliers.
USUAL_RECORDS = 1024
_HELD, _ADMITTED, _ADOPTED, _ADOPTING = map(np.int64, list(Status)[1:])
_FAULT, _JOB = Like.FAULT.value, Pattern.JOB.value


@inlined
def commit(
    head: Record,
    columns: np.ndarray,
    hint: Record,
    rules: Record,
    weights: Record,
    pending: Record,
    cells: np.ndarray,
) -> tuple[int, int]:
    """Return the record's status, and the length of the episode that it makes the new normal, or 0."""
    episode, calibrator = head.episode, head.calibrator
    head.is_pinned = rules.is_pinned and head.is_warm and not hint.status
    status, is_odd = admit(head, columns, hint, rules, pending)
    is_held, is_adopted, is_learned = (
        status != _ADMITTED,
        status == _ADOPTING,
        not (hint.like == _FAULT or head.is_pinned),
    )

    if is_learned and not (pending.is_dismissed or pending.is_blank) and (head.learned >= SETTLING or head.table_leads):
        if not is_held:
            calibrate(calibrator, pending.logit - pending.bias)
        calibrator.censored += is_held and episode.held <= COUNTED
    _summarise(head, columns, cells, is_held, is_odd, is_learned)
    # Distances that have grown this far have nothing more to tell, and would be slow to come down.
    pending.is_lost = is_held and pending.matches[0] ** 2 > UNRELATED
    is_surprising = is_held or (pending.is_unfamiliar and pending.p_value <= NEUTRAL)
    if is_surprising and _tame(columns, cells, episode.surprises, episode.held):
        sense(head, columns, hint, pending, cells)
    if is_held and episode.held == 1 and not (hint.status or head.is_pinned):
        # The records that led up to an episode were admitted on trust.
        for index in range(min(episode.surprises, LONGEST_ONSET)):
            _mark(head, (head.newest + index) % head.capacity, _HELD)
    episode.surprises = (episode.surprises + 1) * is_surprising
    _move_on(head, columns, rules, pending, cells, status == _HELD, is_adopted or hint.status != 0)
    if head.is_pinned:
        head.turned = (head.turned + 1) % head.capacity
        return status, 0

    if is_adopted or hint.is_novel:
        head.next_review = min(head.next_review, head.records + (1 if is_adopted else SOON))
    adopted = episode.length if is_adopted else 0
    if is_adopted:
        _adopt(head, columns)
    # A pane stays open through an episode, so that one fault is one occasion.
    if not episode.held:
        _close_panes(head, columns, rules, weights, pending)
    return status, adopted


@inlined
def _tame(columns: np.ndarray, cells: np.ndarray, surprises: int, held: int) -> bool:
    """So that wild readings leave no echo, the filters get what was expected. Return whether any was wild.

    A familiar level is wild only once in an episode, or the filters would forget it and find it ever wilder.
    """
    has_wild, wild = False, STILL_WILD if surprises else WILD
    for j in range(len(columns)):
        column, cell = columns[j], cells[j]
        is_early = surprises <= LONGEST_TAMED if cell.is_far_out else not surprises and held <= 1
        if (
            is_early
            and cell.is_unfamiliar
            and abs(cell.filters.forecast_error) > wild * column.filters.forecast_miss_64
        ):
            # A forecast that is fed itself may run away, so it goes no further out than the column has been.
            last = column.filters.last
            cell.value, has_wild = clip(cell.filters.forecast, min(column.low, last), max(column.high, last)), True
    return has_wild


@step
def keep(head: Record, columns: np.ndarray, ring: np.ndarray, row: np.ndarray, cells: np.ndarray, status: int) -> None:
    """Write the record to the ring, in place of the oldest."""
    place = head.newest = (head.newest - 1) % head.capacity
    _mark(head, place, status)
    for index in range(len(row)):
        ring[place, index] = row[index]
    for j in range(len(columns)):
        columns[j].ring[place] = cells[j].value
    head.written += 1
    head.episode.written += head.episode.held > 0


@inlined
def _mark(head: Record, place: int, status: int) -> None:
    head.held += np.int64(status == _HELD) - (head.status[place] == _HELD)
    head.status[place] = status
    if place < RING_STEP:
        head.status[head.capacity + place] = status


@inlined
def has_room(head: Record, is_held: bool) -> bool:
    """Half of the ring stays as it was. What cannot become normal takes only a quarter, to leave room for what can."""
    return not is_held or (2 if head.episode.length else 4) * head.held < head.capacity


@step
def _summarise(
    head: Record, columns: np.ndarray, cells: np.ndarray, is_held: bool, is_odd: bool, is_learned: bool
) -> None:
    for j in range(len(columns)):
        column, cell = columns[j], cells[j]
        band, statistics = column.band, load32(cell.filters.statistics, (0,))
        was_troubled, is_tense = band.is_troubled, head.episode.cusum > 0
        band.is_troubled = (was_troubled and head.episode.held > 0) or (is_tense and cell.is_unfamiliar)
        column.episode_rows *= head.episode.length > 1
        if cell.is_missing or cell.is_in_doubt or not is_learned:
            continue
        pane = column.summaries[column.panes]
        panes.stretch(pane, statistics, not is_held)
        if head.episode.held:
            column.episode_rows += 1
            panes.summarise(column.episode, statistics, latest_span(column))
        if is_held:
            continue
        column.pane_rows += 1
        column.learned += 1
        panes.summarise(pane, statistics, np.float64(column.pane_rows))
        rate = (not is_odd) / min(column.learned / 4 + 1, USUAL_RECORDS)
        store(column.usual, (0, 0), fma(load64(cell.evidence, (0, 0)), rate, load64(column.usual, (0, 0))))
        learn_forecast(column, cell)
        if not was_troubled:
            learn_band(band, cell)


@step
def _move_on(
    head: Record,
    columns: np.ndarray,
    rules: Record,
    pending: Record,
    cells: np.ndarray,
    is_held: bool,
    is_vouched: bool,
) -> None:
    clock = pending.clock
    head.clock, ends_stretch = clock, (head.records + 1) % max(head.context_size, 1000) == 0
    is_timed = head.has_clock and rules.uses_order and abs(clock.instant - clock.reached) < DAY and not head.is_pinned
    if not (head.table_leads or pending.is_lost) and (head.is_pinned or has_room(head, is_held)):
        learn_matches(head, pending)
    if not (is_held or head.is_pinned):
        head.learned, head.pane_rows = head.learned + 1, head.pane_rows + 1
        learn_relations(columns, cells, pending.lanes, head.learned)
        learn_noise(columns, cells, pending.lanes)
    for j in range(len(columns)):
        column, cell = columns[j], cells[j]
        column.calendar.usual = cell.usual
        if column.is_counter:
            column.counter = cell.counter
        if head.is_pinned:
            column.gaps.run = (column.gaps.run + 1) * cell.is_missing
        elif column.filters.seen:
            note_gap(column.gaps, cell.is_missing, is_vouched and not is_held, ends_stretch)
        if cell.is_missing or cell.is_in_doubt:
            continue
        column.filters = cell.filters
        column.has_fractions |= cell.measured != np.floor(cell.measured)
        column.has_negatives |= cell.measured < 0 and not is_held
        is_known = is_timed and not math.isnan(cell.usual.value)
        if is_known and not is_held:
            calendar.sample(column.calendar, cell.usual, column.learned)
        if is_timed and cell.usual.slot > column.calendar.replayed_slot:
            if is_known:
                calendar.try_out(column.calendar, cell.usual, cell.raw, clock.pace)
            calendar.remember(column.calendar, cell, clock.step)
            column.calendar.patterns |= _JOB * cell.is_in_job


@step
def _adopt(head: Record, columns: np.ndarray) -> None:
    """The episode is the new normal. The old one stays until it slides out."""
    episode = head.episode
    for index in range(min(episode.written, head.capacity)):
        place = (head.newest + index) % head.capacity
        if head.status[place] == _HELD:
            _mark(head, place, _ADOPTED)
    for j in range(len(columns)):
        column = columns[j]
        if column.episode_rows:
            for _ in range(panes.ADOPTED_PANES):
                panes.pane_of_episode(column)
                panes.close_pane(column, head.context_size)
            panes.pane_of_episode(column)
            column.pane_rows, column.band.is_troubled = column.pane_size, False
    episode.held, episode.written, episode.cusum, episode.verdict = 0, 0, 0, 0
    head.pane_rows = head.context_size + PANES


@step
def _close_panes(head: Record, columns: np.ndarray, rules: Record, weights: Record, pending: Record) -> None:
    """Each column has panes of its own, so that one that is new or often missing is as young as it is."""
    has_closed = False
    for j in range(len(columns)):
        column = columns[j]
        if column.pane_rows >= column.pane_size:
            panes.close_pane(column, head.context_size)
            has_closed = True
            panes.set_scales(column, pending.ordered, len(columns), head.context_size)
            fit_forecast(column, pending.matrix)
            calendar.judge(column.calendar, column.spread)
            if column.calendar.patterns & ~head.patterns:
                head.next_review = min(head.next_review, head.records + 1)
            if rules.uses_order:
                set_gates(weights, column, pending.tokens)
    if head.pane_rows >= clip(head.learned / 16, 2.0, max(head.context_size / PANES, 4.0)):
        head.pane_rows = 0
        fit_relations(columns, pending.matrix, head.learned)
        find_period(head)
        fit_tail(head.calibrator)
    if has_closed:
        set_pooling(weights, head, columns, pending.lanes)
