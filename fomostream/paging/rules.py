"""How much a record counts towards an incident, and which changes may open one.

Weights add up, and an incident opens at 1. A record weighs by how rare it is, which sets the rate of false incidents.
But a real stream's past faults stretch its p-values. So a record also weighs by its score, a little at a time.
"""

import math
from datetime import timedelta

import numpy as np

from fomostream.schema.roles import is_listed
from fomostream.settings import Settings, read_direction, read_min_change
from fomostream.stream.results import Cause, Symptom
from fomostream.stream.score import NOVEL_P_VALUE

# For one false incident in N records, a record counts from a p-value of ONSET / N, and is enough alone at 1.2 / N.
ONSET, SPAN = 25.0, 3.0
# By default that N is this, and scores count as they do for any N up to the second.
DEFAULT_EVERY, SCORES_EVERY = 300_000, 8_000
# A score counts from the first, at a p-value of at most the second. It takes two such records to open an incident.
SEVERE, UNUSUAL, MOST_SEVERITY = 1.1, 0.05, 0.5
# What a record weighs for a first-time gap or category, and for keeping an incident open at a p-value of LINGERING.
NOVEL_WEIGHT, LINGERING_WEIGHT, LINGERING = 0.1, 0.2, 0.005
# A column is to blame by its own evidence from this many squared standard deviations on.
OWN_BLAME = 9.0


class Rules:
    """Read from the settings. They hold no state."""

    def __init__(self, settings: Settings) -> None:
        self.every = settings.false_incident_every
        rare = 0 if isinstance(self.every, timedelta) else max(ONSET / (self.every or DEFAULT_EVERY), LINGERING)
        # Any record up to the first p-value can have weight, and none beyond the second.
        self.rare, self.highest_p_value = rare or UNUSUAL, max(rare, UNUSUAL)
        self.directions = dict(map(read_direction, settings.direction))
        self.min_changes = dict(map(read_min_change, settings.min_change))

    def suspects(self, scores: np.ndarray, p_values: np.ndarray) -> np.ndarray:
        """The records that can have any weight. Only these need their causes."""
        return (p_values <= self.rare) | ((p_values <= UNUSUAL) & (scores > SEVERE))

    def weight(self, score: float, p_value: float, pace: float, is_open: bool) -> float:
        """`pace` is the key's seconds for each record."""
        every = self.every
        records = (every.total_seconds() / pace if pace > 0 else None) if isinstance(every, timedelta) else every
        strictness = math.log(max((records or 0) / SCORES_EVERY, 1))
        # A p-value past the context's size is extrapolated, and for heavy tails too small. So more is asked of it.
        rarity = (math.log(ONSET / (records or DEFAULT_EVERY) / p_value) - strictness / 2) / SPAN
        severity = min(score - SEVERE * (1 + 3 * strictness), MOST_SEVERITY) * (p_value <= UNUSUAL)
        novelty = NOVEL_WEIGHT * math.exp(-strictness) * (p_value <= NOVEL_P_VALUE)
        return max(rarity, severity, novelty, LINGERING_WEIGHT * (is_open and p_value <= LINGERING))

    def allowed(self, causes: list[Cause], before: dict[str, float]) -> list[Cause]:
        """Those that can open an incident. `before` is what each column was expected to be when its trouble began."""
        if not (self.directions or self.min_changes):
            return causes
        return [each for each in causes if each.blame >= OWN_BLAME and self._allows(each, before.get(each.column))]

    def _allows(self, cause: Cause, before: float | None) -> bool:
        if isinstance(cause.value, str) or isinstance(cause.expected, str) or math.isnan(cause.value - cause.expected):
            return True
        change = cause.value - cause.expected
        for name, (size, is_share) in self.min_changes.items():
            if is_listed(cause.column, (name,)) and abs(change) < size * (abs(cause.expected) if is_share else 1):
                return False
        # Coming back from a change the other way is no change.
        coming_back = before is not None and (cause.value - before) * change < change * change / 2
        wanted = (sign for name, sign in self.directions.items() if is_listed(cause.column, (name,)))
        return all(sign == direction(cause) and not coming_back for sign in wanted)


def direction(cause: Cause) -> int:
    """1 for up, -1 for down, and 0 for neither."""
    if cause.symptom is not Symptom.VALUE or isinstance(cause.value, str) or isinstance(cause.expected, str):
        return {Symptom.HIGH: 1, Symptom.LOW: -1}.get(cause.symptom, 0)
    return (cause.value > cause.expected) - (cause.value < cause.expected)
