"""Decide which records join the context. One is held out if it is unusual, a CUSUM is high, and it is unfamiliar."""

from torch import Tensor, where

from fomostream.block.layout import Status, Summary, Verdict
from fomostream.evidence import Statistic
from fomostream.gpu.step.fields import Fields
from fomostream.gpu.step.scalars import divided
from fomostream.gpu.step.setup import Pending, Setup
from fomostream.stream.admission import (
    CALM,
    HIGH,
    LONGEST_SPAN,
    MOST,
    NEUTRAL,
    RELAPSE,
    UNUSUAL,
    WORSE_ERRORS,
    WORSE_TAILS,
)
from fomostream.stream.exchange import Like


def admit(
    head: Fields, column: Fields, hint: Fields, setup: Setup, pending: Pending, mask: Tensor
) -> tuple[Tensor, Tensor]:
    """Take the record into the episode. Return its status, and whether its scores call for holding it out."""
    episode, p_value, now, is_fault = head.episode, pending.p_value, pending.clock.reached, hint.like == Like.FAULT
    episode.set(mask, cusum=(episode.cusum + (NEUTRAL / p_value).log().maximum(pending.logit)).clamp(0, MOST))
    is_open, is_given = episode.held > 0, hint.status != 0
    # An episode's own first records raise its p-values, so the logit may speak for it too.
    is_unusual, is_relapse = (p_value <= UNUSUAL) | ((pending.logit > 0) & is_open), is_open & (p_value <= RELAPSE)
    is_odd = pending.is_unfamiliar & where(episode.cusum > HIGH, is_unusual, is_relapse)
    is_held = is_fault | where(is_given, hint.status != Status.ADMITTED, is_odd & head.is_warm)

    # A record that cannot be normal makes the episode wait afresh.
    is_accepted = (episode.verdict == Verdict.ACCEPTED) | (hint.status >= Status.ADOPTED)
    is_outage = pending.is_blank & ~(head.is_renamed | is_accepted)
    can_be_normal = ~(is_fault | is_outage | (episode.verdict == Verdict.CONFIRMED) | head.is_pinned)
    episode.set(mask & ~(is_open & can_be_normal), length=0, written=0, halves=0, start=now)
    calm = (episode.calm + 1) * ~is_held
    held = (episode.held + is_held) * (calm < CALM)
    episode.set(mask, calm=calm, held=held, length=episode.length + can_be_normal, verdict=episode.verdict * (held > 0))

    may_adopt = mask & is_held & can_be_normal
    has_settled = _has_settled(head, column, setup, now, may_adopt)
    is_adopted = may_adopt & where(is_given, hint.status == Status.ADOPTING, has_settled | is_accepted)
    return where(is_adopted, Status.ADOPTING.value, where(is_held, Status.HELD.value, Status.ADMITTED.value)), is_odd


def latest_span(column: Fields) -> Tensor:
    """The records that a column's summary of the episode averages over."""
    return (column.episode_rows / 4).clamp(1, LONGEST_SPAN)


def _has_settled(head: Fields, column: Fields, setup: Setup, now: Tensor, mask: Tensor) -> Tensor:
    """It is judged after each half of `adapt_after`. What has got worse in the last half is no new normal."""
    episode, rules = head.episode, setup.rules
    lasted = divided(episode.length - 1, rules.adapt_records)
    if rules.adapt_seconds > 0:
        lasted = where(head.has_clock, divided(now - episode.start, rules.adapt_seconds), lasted)
    is_judged, level = mask & (2 * lasted >= episode.halves + 1), column.episode[..., Statistic.LEVEL].double()
    off, per_tail = level[..., Summary.MEAN] - column.centre, column.per_tail[..., Statistic.LEVEL_64]
    error = (level[..., Summary.VARIANCE] / latest_span(column)).sqrt()
    least = WORSE_TAILS / where(off > 0, per_tail[..., 1], per_tail[..., 0]) + WORSE_ERRORS * error
    is_worse = (episode.halves > 0) & column.band.is_troubled & (off.abs() - column.episode_distance > least)
    column.set(is_judged, episode_distance=off.abs())
    episode.set(is_judged, halves=2 * lasted)
    return is_judged & (lasted >= 1) & ~is_worse.any(1, keepdim=True)
