"""Take a scored record into each block that `mask` marks. What is not done at every record is left to `closing`."""

from torch import Tensor, where

from fomostream.block.layout import RING_STEP, Pattern, Status
from fomostream.gpu.step import calendar, filters, panes
from fomostream.gpu.step.admission import admit, latest_span
from fomostream.gpu.step.bands import learn_band
from fomostream.gpu.step.conformal import calibrate
from fomostream.gpu.step.fields import Fields, gather, indices, pick, put, scatter
from fomostream.gpu.step.gaps import note_gap
from fomostream.gpu.step.noise import learn_noise
from fomostream.gpu.step.relations import learn_relations
from fomostream.gpu.step.score import sense
from fomostream.gpu.step.setup import Pending, Setup
from fomostream.schema.stamps import DAY
from fomostream.signals.matches import UNRELATED
from fomostream.stream.admission import COUNTED, NEUTRAL
from fomostream.stream.commit import LONGEST_ONSET, LONGEST_TAMED, SETTLING, SOON, STILL_WILD, USUAL_RECORDS, WILD
from fomostream.stream.exchange import Like


def commit(block: Fields, row: Tensor, hint: Fields, setup: Setup, pending: Pending, mask: Tensor) -> Tensor:
    """Return the length of the episode that the record makes the new normal, or 0."""
    head, column, cell = block.head, block.columns, pending.cell
    episode, calibrator, is_given = head.episode, head.calibrator, hint.status != 0
    head.set(mask, is_pinned=head.is_warm & ~is_given & setup.rules.is_pinned)
    status, is_odd = admit(head, column, hint, setup, pending, mask)
    is_out, is_held, is_adopted = status != Status.ADMITTED, status == Status.HELD, status == Status.ADOPTING
    is_free = mask & ~head.is_pinned
    is_learned = is_free & (hint.like != Like.FAULT)

    calibrates = (
        is_learned & ~(pending.is_dismissed | pending.is_blank) & ((head.learned >= SETTLING) | head.table_leads)
    )
    calibrate(calibrator, pending.logit - pending.bias, calibrates & ~is_out)
    calibrator.censored.add_(calibrates & is_out & (episode.held <= COUNTED))
    _summarise(head, column, cell, is_out, is_odd, is_learned, mask)

    # The records that led up to an episode were admitted on trust.
    begins, back = is_free & is_out & (episode.held == 1) & ~is_given, indices(LONGEST_ONSET, mask)
    mark(head, back, Status.HELD.value, begins[..., None] & (back < episode.surprises[..., None]), setup)
    # Half of the ring stays as it was. What cannot become normal takes only a quarter, to leave room for what can.
    has_room = ~is_held | (where(episode.length > 0, 2, 4) * head.held < setup.capacity)

    # So that wild readings leave no echo, the filters get what was expected. A step to a familiar level is wild once.
    is_surprising = is_out | (pending.is_unfamiliar & (pending.p_value <= NEUTRAL))
    wild = where(episode.surprises > 0, STILL_WILD, WILD)
    is_wild = cell.is_unfamiliar & (cell.filters.forecast_error.abs() > wild * column.filters.forecast_miss_64)
    is_first = (episode.surprises == 0) & (episode.held <= 1)
    is_early = where(cell.is_far_out, episode.surprises <= LONGEST_TAMED, is_first)
    tame = cell.filters.forecast.clamp(
        column.low.minimum(column.filters.last), column.high.maximum(column.filters.last)
    )
    cell.value = where(is_wild & is_surprising & is_early, tame, cell.value)
    # Distances that have grown this far have nothing more to tell, and would be slow to come down.
    is_lost = is_out & (cell.filters.context_match_few[:, :1].square() > UNRELATED)
    learns = mask & ~head.table_leads & ~is_lost & (head.is_pinned | has_room)
    sense(head, column, hint, setup, cell, mask, learns)
    episode.set(mask, surprises=(episode.surprises + 1) * is_surprising)
    _move_on(head, column, setup, pending, is_held, is_adopted | is_given, mask)

    head.set(mask & head.is_pinned, turned=(head.turned + 1) % setup.capacity)
    soonest = head.next_review.minimum(head.records + where(is_adopted, 1, SOON))
    head.set(is_free & (is_adopted | hint.is_novel), next_review=soonest)
    _keep(block, row, cell, status, setup, is_free & has_room)
    head.records.add_(mask)
    return episode.length * is_adopted


def mark(head: Fields, back: Tensor, status: Tensor | int, mask: Tensor, setup: Setup) -> None:
    """Give a status to the places that are so many records `back` from the newest."""
    places = (head.newest[..., None] + back) % setup.capacity
    were_held = (gather(head.status, places) == Status.HELD).sum(2)
    scatter(head.status, places, status, mask)
    head.held.add_((gather(head.status, places) == Status.HELD).sum(2) - were_held)
    # The kernels' vectors wrap.
    head.status[..., setup.capacity : setup.capacity + RING_STEP] = head.status[..., :RING_STEP].clone()


def _keep(block: Fields, row: Tensor, cell: Pending, status: Tensor, setup: Setup, mask: Tensor) -> None:
    """Write the record to the ring, in place of the oldest."""
    head = block.head
    head.set(mask, newest=(head.newest - 1) % setup.capacity)
    mark(head, indices(1, mask), status[..., None], mask, setup)
    put(block.cells, head.newest, row, mask)
    put(block.columns.ring, head.newest, cell.value, mask)
    head.written.add_(mask)
    head.episode.written.add_(mask & (head.episode.held > 0))


def _summarise(
    head: Fields, column: Fields, cell: Pending, is_out: Tensor, is_odd: Tensor, is_learned: Tensor, mask: Tensor
) -> None:
    band, episode, is_open = column.band, head.episode, head.episode.held > 0
    is_learned = is_learned & cell.is_known
    is_inlier = is_learned & ~is_out
    learn_band(band, cell, is_inlier & ~band.is_troubled)
    band.set(mask, is_troubled=(band.is_troubled & is_open) | ((episode.cusum > 0) & cell.is_unfamiliar))

    column.set(mask, episode_rows=column.episode_rows * (episode.length > 1) + (is_learned & is_open))
    panes.summarise(column.episode, cell.statistics, latest_span(column), is_learned & is_open)
    column.pane_rows.add_(is_inlier)
    column.learned.add_(is_inlier)
    panes.stretch(pane := pick(column.summaries, column.panes), cell.statistics, is_inlier, is_learned)
    panes.summarise(pane, cell.statistics, column.pane_rows, is_inlier)
    put(column.summaries, column.panes, pane, is_learned)
    rate = ~is_odd / (column.learned / 4 + 1).clamp(max=USUAL_RECORDS)
    column.set(is_inlier, usual=column.usual.addcmul(cell.evidence, rate[..., None, None]))
    filters.learn_forecast(column, cell, is_inlier)


def _move_on(
    head: Fields, column: Fields, setup: Setup, pending: Pending, is_held: Tensor, is_vouched: Tensor, mask: Tensor
) -> None:
    clock, cell, is_free = pending.clock, pending.cell, mask & ~head.is_pinned
    head.clock.set(mask, **vars(clock))
    head.learned.add_(is_inlier := is_free & ~is_held)
    head.pane_rows.add_(is_inlier)
    learn_relations(column, cell, head.learned, is_inlier)
    learn_noise(column, cell, is_inlier)
    column.calendar.usual.set(mask, **vars(cell.usual))
    column.counter.set(mask & column.is_counter, **vars(cell.counter))
    column.gaps.set(mask & head.is_pinned, run=(column.gaps.run + 1) * cell.is_missing)
    ends_stretch = (head.records + 1) % max(setup.context_size, 1000) == 0
    note_gap(column.gaps, cell.is_missing, is_vouched & ~is_held, ends_stretch, is_free & (column.filters.seen > 0))

    is_present, carried = mask & cell.is_known, {name: getattr(cell.filters, name) for name in filters.CARRIED}
    column.filters.set(is_present, statistics=cell.statistics, **carried)
    column.has_fractions.logical_or_(is_present & (cell.measured != cell.measured.floor()))
    column.has_negatives.logical_or_(is_present & (cell.measured < 0) & ~is_held)
    if setup.rules.uses_order:
        is_timed = is_present & is_free & head.has_clock & ((clock.instant - clock.reached).abs() < DAY)
        is_known, is_new = ~cell.usual.value.isnan(), is_timed & (cell.usual.slot > column.calendar.replayed_slot)
        calendar.sample(column.calendar, cell.usual, column.learned, is_timed & is_known & ~is_held)
        calendar.try_out(column.calendar, cell.usual, cell.raw, head.clock.pace, is_new & is_known)
        calendar.remember(column.calendar, cell.usual, cell.raw, head.clock.step, setup.bridge, is_new)
        column.calendar.patterns.bitwise_or_(Pattern.JOB.value * (is_new & cell.is_in_job))
