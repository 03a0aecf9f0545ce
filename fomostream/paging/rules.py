"""What a record adds to its key's CUSUM, which changes may open an incident, and how much calm closes one.

A record adds a share of its logit. But on a quiet stream a rare record may have a low logit, so it adds its
rarity where that is more. Rarity is also what gives `--false-incident-every` its meaning.
"""

import math
from datetime import timedelta

import numpy as np

from fomostream.cause import Cause
from fomostream.schema.roles import is_listed
from fomostream.settings import Settings, read_direction, read_min_change
from fomostream.stream.admission import UNUSUAL

# Levels of the CUSUM. It stops at the last.
ONGOING, WARNING, CRITICAL = 3.0, 6.0, 15.0
# A record adds at most the first, so that a blip is never critical. One that adds nothing takes the second off.
MOST_GAIN, LEAK = 7.0, 1.5
# Many statistics see the same blip, and each record of a fault, so a logit counts for this share of itself.
LOGIT_SHARE = 0.5
# By default, rarity counts as for one false incident in the first of these many records. Logits count as they do for
# any up to the second. Beyond that, they lose the third for each factor of e.
DEFAULT_EVERY, LOGITS_EVERY, STRICTER = 300_000, 8_000, 3.3
# By default an incident closes after this many seconds of calm, but between these many records.
CALM_SECONDS, FEWEST_CALM, MOST_CALM = 1500.0, 10, 60
# A column is to blame by its own evidence from this many squared standard deviations on.
OWN_BLAME = 9.0


class Rules:
    """Read from the settings. They hold no state."""

    def __init__(self, settings: Settings) -> None:
        self.every, self.close_after = settings.false_incident_every, settings.close_after
        self.updates = settings.updates
        # Any record up to this p-value can add to the CUSUM.
        self.rare = UNUSUAL if isinstance(self.every, timedelta) else _onset(self.every or DEFAULT_EVERY)
        self.directions = dict(map(read_direction, settings.direction))
        self.min_changes = dict(map(read_min_change, settings.min_change))

    def suspects(self, scores: np.ndarray, p_values: np.ndarray) -> np.ndarray:
        """The records that can add anything. Only these need their causes. A logit of 0 scores log 2."""
        return (p_values <= self.rare) | ((p_values <= UNUSUAL) & (scores > math.log(2)))

    def gain(self, score: float, p_value: float, pace: float) -> float:
        """`pace` is the key's seconds for each record."""
        every = self.every
        records = (every.total_seconds() / pace if pace > 0 else None) if isinstance(every, timedelta) else every
        strictness, onset = math.log(max((records or 0) / LOGITS_EVERY, 1)), _onset(records or DEFAULT_EVERY)
        # A p-value past the context's size is extrapolated, and for heavy tails too small. So more is asked of it.
        rarity = (math.log(onset / p_value) - strictness / 2) / math.log(onset * max(records or DEFAULT_EVERY, 100))
        logit = score + math.log(-math.expm1(-score)) if score > 0 else -math.inf
        return min(max(WARNING * rarity, LOGIT_SHARE * logit - STRICTER * strictness), MOST_GAIN)

    def is_over(self, records: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """After so much calm. Seconds are NaN with no clock."""
        if isinstance(self.close_after, timedelta):
            return np.where(np.isnan(seconds), records >= MOST_CALM, seconds >= self.close_after.total_seconds())
        if self.close_after:
            return records >= self.close_after
        return (records >= MOST_CALM) | ((records >= FEWEST_CALM) & (seconds >= CALM_SECONDS))

    def allowed(self, causes: list[Cause], before: dict[str, float]) -> list[Cause]:
        """Those that can open an incident. `before` is what each column was expected to be when its trouble began."""
        if not (self.directions or self.min_changes):
            return causes
        return [each for each in causes if each.blame >= OWN_BLAME and self._allows(each, before.get(each.column))]

    def _allows(self, cause: Cause, before: float | None) -> bool:
        if math.isnan(change := cause.offset):
            return True
        value, expected = float(cause.value), float(cause.expected)
        for name, (size, is_share) in self.min_changes.items():
            if is_listed(cause.column, (name,)) and abs(change) < size * (abs(expected) if is_share else 1):
                return False
        # Coming back from a change the other way is no change.
        coming_back = before is not None and (value - before) * change < change * change / 2
        wanted = (sign for name, sign in self.directions.items() if is_listed(cause.column, (name,)))
        return all(sign == cause.direction and not coming_back for sign in wanted)


def _onset(records: float) -> float:
    """The p-value from which rarity counts. One record is enough alone at one over `records`."""
    return min(records**-0.5, UNUSUAL)
