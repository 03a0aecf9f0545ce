"""Close panes, and adopt episodes. Few keys need that at any one record, so it follows the tick, for those alone."""

from torch import Tensor

from fomostream.block.layout import PANES, Status
from fomostream.gpu.step import calendar, panes
from fomostream.gpu.step.commit import mark
from fomostream.gpu.step.conformal import fit_tail
from fomostream.gpu.step.fields import Fields, gather, indices
from fomostream.gpu.step.filters import fit_forecast
from fomostream.gpu.step.gating import set_gates, set_pooling
from fomostream.gpu.step.matches import find_period
from fomostream.gpu.step.relations import fit_relations
from fomostream.gpu.step.setup import Setup
from fomostream.signals.panes import ADOPTED_PANES


def is_due(head: Fields, column: Fields, setup: Setup) -> Tensor:
    """A pane stays open through an episode, so that one fault is one occasion."""
    is_full = (column.pane_rows >= column.pane_size).any(1, keepdim=True) | _is_time_to_fit(head, setup)
    return is_full & (head.episode.held == 0) & ~head.is_pinned


def close(head: Fields, column: Fields, setup: Setup, adopts: Tensor) -> None:
    """For keys that are due or that adopt, once their record is in the ring. Unlike a tick, this reads values."""
    if adopts.any():
        _adopt(head, column, setup, adopts)
    # Each column has panes of its own, so that one that is new or often missing is as young as it is.
    if (is_full := column.pane_rows >= column.pane_size).any():
        panes.close_pane(column, setup.context_size, is_full)
        panes.set_scales(column, setup.context_size, is_full)
        fit_forecast(column, is_full)
        calendar.judge(column.calendar, column.spread, is_full)
        has_learned = (is_full & (column.calendar.patterns & ~head.patterns != 0)).any(1, keepdim=True)
        head.set(has_learned, next_review=head.next_review.minimum(head.records))
        if setup.rules.uses_order:
            set_gates(setup.weights, column, is_full)
        set_pooling(setup.weights, head, column, is_full.any(1, keepdim=True))
    if (fits := _is_time_to_fit(head, setup)).any():
        head.set(fits, pane_rows=0)
        fit_relations(column, head.learned, fits)
        # Among the records that the last one was compared with.
        find_period(head, (head.written - 1).clamp(max=setup.context_size), fits)
        fit_tail(head.calibrator, fits)


def _is_time_to_fit(head: Fields, setup: Setup) -> Tensor:
    return head.pane_rows >= (head.learned.double() / 16).clamp(2, max(setup.context_size / PANES, 4))


def _adopt(head: Fields, column: Fields, setup: Setup, mask: Tensor) -> None:
    """The episode is the new normal. The old one stays until it slides out."""
    back = indices(setup.capacity, mask)
    is_held = gather(head.status, (head.newest[..., None] + back) % setup.capacity) == Status.HELD
    mark(head, back, Status.ADOPTED.value, mask[..., None] & is_held & (back < head.episode.written[..., None]), setup)
    has_rows = mask & (column.episode_rows > 0)
    for _ in range(ADOPTED_PANES):
        panes.pane_of_episode(column, has_rows)
        panes.close_pane(column, setup.context_size, has_rows)
    panes.pane_of_episode(column, has_rows)
    column.set(has_rows, pane_rows=column.pane_size)
    column.band.set(has_rows, is_troubled=False)
    head.episode.set(mask, held=0, written=0, cusum=0, verdict=0)
    head.set(mask, pane_rows=setup.context_size + PANES)
