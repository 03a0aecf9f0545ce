"""The context as of one refresh: its features, the model conditioned on it, and its calibration."""

from typing import NamedTuple

import numpy as np

from fomostream.model.scorer import Model, Scorer
from fomostream.settings import Settings
from fomostream.stream.calibration import Calibration, logit, optimism, softplus
from fomostream.stream.columns import assign_roles
from fomostream.stream.features import Derived, Features
from fomostream.stream.gross import Fences, gross_rows
from fomostream.stream.history import History, Standing
from fomostream.stream.likeness import Likeness
from fomostream.stream.verdicts import Verdicts

# Calibration scores up to this many of the latest context rows: enough to count down to a p-value of 0.002.
CALIBRATION_ROWS = 2048
# A series is calibrated on stretches of a third of it, each held out whole.
FOLDS = 3
# Held-out scores are trusted up to this many logits above nearly all of those that leave out one row.
HELD_OUT_LOGITS = 4.0
# After a regime change calibration scores the new regime alone, but no fewer rows than this.
REGIME_ROWS = 256
# A first-time category or gap gets at most this p-value: flagged at the usual alphas, yet admitted, and so learned.
NOVEL_P_VALUE = 5e-4
# A record like a confirmed fault gets at most the first p-value, and one like a dismissed alarm at least the second.
FAULT_P_VALUE, DISMISSED_P_VALUE = 1e-6, 0.15


class Assessment(NamedTuple):
    scores: np.ndarray
    derived: Derived


class Context:
    def __init__(self, history: History, verdicts: Verdicts, settings: Settings, model: Model) -> None:
        """From what `history` and `verdicts` held at the last refresh, so that saved state gives the same context."""
        self.members = members = history.where(Standing.CONTEXT)
        rows = history.values[: history.fitted]
        self.roles = assign_roles(history.names, rows[members], settings)
        temporal = settings.temporal == "auto"
        self.features = Features(self.roles, history.names, rows, members, temporal, history.regime_start)
        self.fences = Fences(*self.features.settled_columns())
        self.likeness, self.trusted = None, np.arange(len(members))
        if verdicts.fitted:
            plain = Features(self.roles, history.names, rows, members, temporal=False)
            judged = verdicts.widened(len(history.names))[: verdicts.fitted], verdicts.is_outlier[: verdicts.fitted]
            self.likeness = Likeness(plain, rows[members], *judged, settings.seed)
            # The model does not see the doubtful members. Calibration does, or it would lose the tail that they are.
            self.trusted = self.likeness.trusted
        self.model, self.seed = model, settings.seed
        self.scorer = self._scorer_of(self.trusted)
        first = min(int(np.searchsorted(members, history.regime_start)), len(members) - REGIME_ROWS)
        self.calibrated, scores = self._unseen_scores(np.arange(max(first, 0), len(members)))
        self.logit_spread = float(logit(scores).std()) + 0.05
        if self.likeness:
            scores = softplus(logit(scores) + self.logit_spread * self.likeness.member_tilt(self.calibrated))
        self.calibration = Calibration(scores, optimism(history.p_values[members[-CALIBRATION_ROWS:]]))

    def assess(
        self, rows: np.ndarray, state: np.ndarray, past: np.ndarray, own: np.ndarray | None = None
    ) -> Assessment:
        """`own` says which member each row is, or -1, where rows may be members."""
        derived = self.features.derive(rows, state, past)
        scores = self.scorer.score(derived.features)
        if own is not None:
            scores[own >= 0] = self._left_out(own[own >= 0])
        if np.count_nonzero(derived.alarms):
            scores = np.where(derived.alarms, softplus(logit(scores) + derived.alarms), scores)
        if self.likeness:
            scores = softplus(logit(scores) + self.logit_spread * self.likeness.tilt(rows))
        if np.count_nonzero(derived.novel):
            scores = np.where(derived.novel, self._at_least(NOVEL_P_VALUE, scores), scores)
        if self.likeness:
            fault, normal = self.likeness.match(rows)
            ceiling = self.calibration.score_at(DISMISSED_P_VALUE)
            scores = np.where(fault, self._at_least(FAULT_P_VALUE, scores), scores)
            # Squeezed just under the ceiling rather than cut off at it, so that these records keep their order.
            scores = np.where(normal, np.minimum(scores, ceiling * (0.8 + 0.1 * scores / (scores + ceiling))), scores)
        return Assessment(scores, derived)

    def gross_members(self) -> np.ndarray:
        """The rows of the history that are in the context, but should not be."""
        latest, slots = np.sort(self.calibrated), self.features.tracks["level_slot"]
        # Levels only: the edges of an on-off cycle are rare and large too, but normal.
        levels = self._member_features(latest)[:, slots[slots >= 0]]
        return self.members[latest[gross_rows(levels, logit(self._left_out(latest)))]]

    def _at_least(self, p_value: float, scores: np.ndarray) -> np.ndarray:
        return np.maximum(scores, self.calibration.score_at(p_value) + scores / 100)

    def _unseen_scores(self, regime: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Some of the latest members of `regime`, and what they would have scored as new records."""
        if not self.features.gap:
            return regime[-CALIBRATION_ROWS:], self._left_out(regime[-CALIBRATION_ROWS:])
        # In a series, nearby rows share their luck, so leaving out one at a time would flatter them all.
        folds = np.array_split(regime, FOLDS)[::-1][: max(1, round(CALIBRATION_ROWS * FOLDS / len(regime)))]
        others = (np.setdiff1d(self.trusted, fold, assume_unique=True) for fold in folds)
        scores = [
            self._scorer_of(rest).score(self._member_features(fold)) for rest, fold in zip(others, folds, strict=True)
        ]
        # But a stretch that is unlike all the rest would set the bar so high that nothing could reach it.
        logits, sample = logit(np.concatenate(scores)), self.scorer.geometry.neighbourhood.sample
        ceiling = np.quantile(logit(self.scorer.score_members(sample)), 0.99) + HELD_OUT_LOGITS
        return np.concatenate(folds), softplus(np.minimum(logits, ceiling + (logits - ceiling) / 8))

    def _left_out(self, members: np.ndarray) -> np.ndarray:
        scores, trusted = np.empty(len(members)), np.isin(members, self.trusted)
        scores[trusted] = self.scorer.score_members(self.trusted.searchsorted(members[trusted]))
        scores[~trusted] = self.scorer.score(self._member_features(members[~trusted]))
        return scores

    def _scorer_of(self, members: np.ndarray) -> Scorer:
        return Scorer(self.model, self._member_features(members), self.features.gap, self.seed, self.features.searched)

    def _member_features(self, members: np.ndarray) -> np.ndarray:
        return self.features.fitted.features[self.members[members]]
