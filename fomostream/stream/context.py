"""The context as of one refresh: its features, the model conditioned on it, and its calibration. It never changes."""

from typing import NamedTuple

import numpy as np

from fomostream.model.scorer import Model, Scorer
from fomostream.settings import Settings
from fomostream.stream.calibration import Calibration, logit, softplus
from fomostream.stream.columns import assign_roles
from fomostream.stream.features import Derived, Features
from fomostream.stream.gross import Fences, gross_rows
from fomostream.stream.history import History, Standing

# Calibration scores this many of the latest context rows: enough to count down to a p-value of 0.002.
CALIBRATION_ROWS = 2048
FOLDS = 3
# After a regime change it scores the new regime alone, if that has this many rows.
REGIME_ROWS = 256
# A first-time category or gap scores at least this p-value: flagged at any usual alpha, yet admitted, so learned.
NOVEL_P_VALUE = 5e-4
# Optimism is measured by how often context rows had a p-value under this when they arrived.
OPTIMISM_LEVEL = 0.02


class Assessment(NamedTuple):
    scores: np.ndarray
    derived: Derived


class Context:
    def __init__(self, history: History, size: int, regime_start: int, settings: Settings, model: Model) -> None:
        """From the first `size` rows of `history`, and nothing else, so that saved state gives the same context."""
        self.members = members = history.where(Standing.CONTEXT)
        rows = history.values[:size]
        self.roles = assign_roles(history.names, rows[members], settings)
        self.features = Features(self.roles, history.names, rows, members, settings.temporal == "auto", regime_start)
        rhythm = self.features.rhythm
        settled = ~rhythm.wandering
        self.fences = Fences(self.features.tracks["source"][settled], self.features.ordered[settled])
        # A row's neighbours in time are too like it to stand in for the rows that a new record will find.
        memory = rhythm.memory[settled].max(initial=1)
        gap = int(min(max(2 * memory, 20), len(members) / 8)) if rhythm.ordered.any() else 0
        self.scorer = Scorer(model, self.features.fitted.features[members], gap, settings.seed)
        first = min(int(np.searchsorted(members, regime_start)), len(members) - REGIME_ROWS)
        regime = np.arange(max(first, 0), len(members))
        self.calibrated = regime[-CALIBRATION_ROWS:]
        scores = self._held_out_scores(regime, gap) if gap else self.scorer.score_members(self.calibrated)
        optimism = _optimism(history.p_values[members[self.calibrated]])
        self.calibration = Calibration(scores, optimism)
        self.novel_score = self.calibration.score_at(NOVEL_P_VALUE)

    def assess(self, rows: np.ndarray, state: np.ndarray, past: np.ndarray) -> Assessment:
        derived = self.features.derive(rows, state, past)
        scores = self.scorer.score(derived.features)
        if np.count_nonzero(derived.alarms):
            scores = np.where(derived.alarms, softplus(logit(scores) + derived.alarms), scores)
        if np.count_nonzero(derived.novel):
            scores = np.where(derived.novel, np.maximum(scores, self.novel_score + scores / 100), scores)
        return Assessment(scores, derived)

    def gross_members(self) -> np.ndarray:
        """The rows of the history that are in the context, but should not be."""
        features = self.scorer.context[self.calibrated]
        return self.members[self.calibrated[gross_rows(features, logit(self.scorer.score_members(self.calibrated)))]]

    def _held_out_scores(self, regime: np.ndarray, gap: int) -> np.ndarray:
        """In a series, a stretch of rows shares its luck. So whole stretches are left out, the latest first."""
        scorer, scores = self.scorer, []
        for fold in np.array_split(regime, FOLDS)[::-1]:
            rest = Scorer(scorer.model, np.delete(scorer.context, fold, axis=0), gap, scorer.seed)
            scores.append(rest.score(scorer.context[fold]))
            if sum(map(len, scores)) > 0.7 * CALIBRATION_ROWS:
                break
        return np.concatenate(scores)


def _optimism(p_values: np.ndarray) -> float:
    """What chance could explain is not counted."""
    expected = OPTIMISM_LEVEL * np.count_nonzero(p_values < 1) + 1
    return max(1.0, (np.count_nonzero(p_values < OPTIMISM_LEVEL) - 1.5 * expected**0.5) / expected)
