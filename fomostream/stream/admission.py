"""Decide which records join the context.

Admitting every record lets a fault teach itself as normal. Admitting only unflagged ones shaves the tails off, so false
alarms creep up. So a record is held out only if it is unusual, a CUSUM of such records is high, and it is beyond what
keeps coming back. Nothing here depends on alpha, so neither do scores.
"""

import math
from typing import Any

import numpy as np

from fomostream.block.layout import Record, Status, Summary, Verdict
from fomostream.compiled.compiler import inlined, step
from fomostream.compiled.scalars import clip
from fomostream.evidence import Statistic
from fomostream.stream.exchange import Like

UNUSUAL = 0.05
# The CUSUM gains the log of by how much a p-value is under the first, or the logit if that is more, as it is where past
# faults have stretched the p-values. It is high from the second, and stops at the third.
NEUTRAL, HIGH, MOST = 0.02, 5.0, 15.0
# In an open episode, this p-value needs no CUSUM.
RELAPSE = 0.01
# A statistic is unfamiliar from this many times the reach of its habit.
UNFAMILIAR = 1.15
# An episode is over after this many records that were not held out. Repeats that come sooner are the same occasion.
CALM = 40
# However long an episode is, only this many of its records count towards calibration.
COUNTED = 300
# A column is getting worse if it has moved away by this many of its long average's tails, and standard errors.
WORSE_TAILS, WORSE_ERRORS = 1.5, 3.0
LONGEST_SPAN = 256.0
_HELD, _ADMITTED, _ADOPTED, _ADOPTING = map(np.int64, list(Status)[1:])
_FAULT, _CONFIRMED, _ACCEPTED = Like.FAULT.value, Verdict.CONFIRMED.value, Verdict.ACCEPTED.value
_MEAN, _VARIANCE = Summary.MEAN.value, Summary.VARIANCE.value
_LEVEL, _LEVEL_64 = Statistic.LEVEL.value, Statistic.LEVEL_64.value


@step
def admit(head: Record, columns: np.ndarray, hint: Record, rules: Record, pending: Record) -> tuple[Any, bool]:
    """Take the record into the episode. Return its status, and whether its scores call for holding it out."""
    episode, p_value, now, is_fault = head.episode, pending.p_value, pending.clock.reached, hint.like == _FAULT
    episode.cusum = clip(episode.cusum + max(math.log(NEUTRAL / p_value), pending.logit), 0.0, MOST)
    # An episode's own first records raise its p-values, so the logit may speak for it too.
    is_unusual = p_value <= UNUSUAL or (pending.logit > 0 and episode.held > 0)
    is_relapse = p_value <= RELAPSE and episode.held > 0
    is_odd = pending.is_unfamiliar and (is_unusual if episode.cusum > HIGH else is_relapse)
    is_held = is_fault or (hint.status != _ADMITTED if hint.status else is_odd and head.is_warm)

    # A record that cannot be normal makes the episode wait afresh.
    is_accepted = episode.verdict == _ACCEPTED or hint.status >= _ADOPTED
    is_outage = pending.is_blank and not (head.is_renamed or is_accepted)
    can_be_normal = not (is_fault or is_outage or episode.verdict == _CONFIRMED or head.is_pinned)
    if not (episode.held and can_be_normal):
        episode.length, episode.written, episode.halves, episode.start = 0, 0, 0, now
    episode.calm = 0 if is_held else episode.calm + 1
    episode.held = episode.held + is_held if episode.calm < CALM else 0
    episode.length += can_be_normal
    episode.verdict *= episode.held > 0

    if not (is_held and can_be_normal):
        return _HELD if is_held else _ADMITTED, is_odd
    has_settled = _has_settled(head, columns, rules, now)
    is_adopted = hint.status == _ADOPTING if hint.status else has_settled or is_accepted
    return _ADOPTING if is_adopted else _HELD, is_odd


@inlined
def latest_span(column: Record) -> float:
    """The records that a column's summary of the episode averages over."""
    return clip(column.episode_rows / 4, 1.0, LONGEST_SPAN)


@inlined
def _has_settled(head: Record, columns: np.ndarray, rules: Record, now: float) -> bool:
    """It is judged after each half of `adapt_after`. What has got worse in the last half is no new normal."""
    episode, by_time = head.episode, rules.adapt_seconds > 0 and head.has_clock
    lasted = (now - episode.start) / rules.adapt_seconds if by_time else (episode.length - 1) / rules.adapt_records
    if 2 * lasted < episode.halves + 1:
        return False
    is_worse = False
    for j in range(len(columns)):
        column = columns[j]
        off = np.float64(column.episode[_MEAN, _LEVEL]) - column.centre
        error = math.sqrt(column.episode[_VARIANCE, _LEVEL] / latest_span(column))
        least = WORSE_TAILS / column.per_tail[1 if off > 0 else 0, _LEVEL_64] + WORSE_ERRORS * error
        is_worse |= episode.halves > 0 and column.band.is_troubled and abs(off) - column.episode_distance > least
        column.episode_distance = abs(off)
    episode.halves = int(2 * lasted)
    return lasted >= 1 and not is_worse
