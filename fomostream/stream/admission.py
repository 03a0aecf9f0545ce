"""Decide which records join the context.

Admitting every record lets a fault teach itself as normal. Admitting only unflagged ones shaves the tails off, so false
alarms creep up. So a record is held out only if it is unusual, a CUSUM of such records is high, and it is beyond what
keeps coming back. Nothing here depends on alpha, so neither do scores.
"""

import math

from fomostream.block.layout import Record
from fomostream.compiled.compiler import inlined
from fomostream.compiled.scalars import clip

UNUSUAL = 0.05
# The CUSUM gains the log of by how much a p-value is under the first, or the logit if that is more, as it is where past
# faults have stretched the p-values. It is high from the second, and stops at the third.
NEUTRAL, HIGH, MOST = 0.02, 5.0, 15.0
# In an open episode, this p-value needs no CUSUM.
RELAPSE = 0.01
# A statistic is unfamiliar from this many times the reach of its habit.
UNFAMILIAR = 1.15
# An episode is over after this many records that were not held out. Repeats that come sooner are the same occasion.
CALM = 48
# However long an episode is, this many of its records count towards calibration.
COUNTED = 48


@inlined
def is_suspect(episode: Record, logit: float, p_value: float, is_unfamiliar: bool) -> bool:
    """It takes the record into the CUSUM."""
    episode.cusum = clip(episode.cusum + max(math.log(NEUTRAL / p_value), logit), 0.0, MOST)
    return is_unfamiliar and p_value <= (UNUSUAL if episode.cusum > HIGH else RELAPSE * (episode.held > 0))


@inlined
def follow_episode(episode: Record, is_held: bool, can_be_normal: bool, now: float) -> None:
    """One record that cannot be normal, as in an outage or a confirmed fault, makes it wait afresh to be adopted."""
    if not (episode.held and can_be_normal):
        episode.length, episode.written, episode.start = 0, 0, now
    episode.calm = 0 if is_held else episode.calm + 1
    episode.held = episode.held + is_held if episode.calm < CALM else 0
    episode.length += can_be_normal
