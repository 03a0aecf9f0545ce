"""One stream of records, from warm-up on. Every way in uses this.

A record is scored against the context and then waits in the history. Every so many records a review admits or holds
back those that waited, and now and then a refresh makes a new context from the admitted ones. Both happen at record
counts, so results do not depend on how records are batched.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fomostream.model.scorer import load_model
from fomostream.model.threads import single_threaded_blas
from fomostream.settings import Settings
from fomostream.stream import admission
from fomostream.stream.cells import Records
from fomostream.stream.context import Assessment, Context
from fomostream.stream.history import History, Standing
from fomostream.stream.reasons import Blame, blame
from fomostream.stream.verdicts import Verdicts

# The most records between reviews, and so the largest batch that is scored at once.
REVIEW_EVERY = 1024
# A context is stale once this share of the records since its refresh have a p-value under STALE_LEVEL.
STALE_LEVEL, STALE_SHARE = 0.05, 0.1


@dataclass
class Clock:
    """Positions in the history."""

    fitted: int = 0  # the context was made from the rows before this; 0 in warm-up
    reviewed: int = 0  # the rows before this have their p-values
    next_review: int = 0
    regime_start: int = 0


class Results(NamedTuple):
    """Scores and p-values are NaN in warm-up. Only flagged records have a reason."""

    scores: np.ndarray
    p_values: np.ndarray
    reasons: dict[int, str]
    rejected: dict[int, str]
    # The length of each episode that became the new normal.
    promotions: list[int]

    @classmethod
    def blank(cls, size: int) -> "Results":
        return cls(np.full(size, np.nan), np.full(size, np.nan), {}, {}, [])


class Engine:
    def __init__(
        self,
        settings: Settings,
        history: History | None = None,
        clock: Clock | None = None,
        verdicts: Verdicts | None = None,
    ) -> None:
        self.settings, self.model = settings, load_model(settings.model, settings.device)
        self.history = history or History()
        self.clock = clock or Clock(next_review=max(settings.warmup, 2))
        self.verdicts = verdicts or Verdicts()
        self.context: Context | None = None
        self._promotions: list[int] = []
        self.filter_state = np.empty((0, 0))
        if self.clock.fitted:
            self._fit()

    def process(self, records: Records, verdicts: np.ndarray | None = None, with_reasons: bool = True) -> Results:
        """Score each record, then learn from it."""
        results = Results.blank(len(records.values))
        self._promotions, start = results.promotions, 0
        while start < len(records.values):
            span = slice(start, start + self.clock.next_review - self.history.size)
            segment = records.take(span)
            assessment = self.assess(segment)
            if self.context and assessment:
                results.scores[span] = assessment.scores
                results.p_values[span] = p_values = self.context.calibration.p_values(assessment.scores)
                flagged = np.flatnonzero(p_values <= self.settings.alpha)
                if with_reasons and len(flagged):
                    reasons = self.blame(segment, flagged).reasons(segment.labels | self.history.labels)
                    results.reasons.update(zip((start + flagged).tolist(), reasons, strict=True))
            self.learn(segment, assessment)
            start = span.stop
        return results

    def assess(self, records: Records) -> Assessment | None:
        """Score records as the next in the stream, and change nothing. None in warm-up."""
        history = self.history
        if self.context is None:
            return None
        return self.context.assess(history.align(records), self.filter_state, history.values[: history.size])

    def blame(self, records: Records, chosen: np.ndarray) -> Blame:
        """For the `chosen` of these records, as the next in the stream."""
        assert self.context is not None
        history = self.history
        return blame(self.context, history.align(records), self.filter_state, history.values[: history.size], chosen)

    def learn(self, records: Records, assessment: Assessment | None) -> None:
        """Take in what was just assessed. The records must not run past the next review; one never does."""
        self.history.append(records, assessment.scores if assessment else 0.0)
        if assessment:
            self.filter_state = assessment.derived.state
        if self.history.size == self.clock.next_review:
            self._review() if self.context else self._start(screen=True)

    def start_from(self, records: Records) -> None:
        """Skip the warm-up: these records are known to be good."""
        self.history.append(records, 0.0)
        self._start(screen=False)

    def _start(self, screen: bool) -> None:
        self.history.standing[: self.history.size] = Standing.ADMITTED
        self._refresh(screen)

    def _review(self) -> None:
        assert self.context is not None
        history, clock = self.history, self.clock
        new = slice(clock.reviewed, history.size)
        history.p_values[new] = self.context.calibration.p_values(history.scores[new])
        promoted = admission.review(history, self.context.fences, self.settings.adapt_after)
        if promoted is not None:
            clock.regime_start = promoted
            self._promotions.append(history.size - promoted)
            # They are normal now, and must not drag the records after them into another episode.
            history.p_values[promoted : history.size] = 1
            self._refresh(screen=True)
        elif history.size >= self._next_refresh() or self._is_stale():
            self._refresh()
        else:
            self._schedule_review()

    def _is_stale(self) -> bool:
        p_values = self.history.p_values[self.history.where(Standing.ADMITTED)][-REVIEW_EVERY:]
        return np.count_nonzero(p_values < STALE_LEVEL) > STALE_SHARE * max(len(p_values), REVIEW_EVERY / 4)

    def _next_refresh(self) -> int:
        """A refresh costs as much as a thousand records: a growing context gets one per half, a full one per turnover."""
        assert self.context is not None
        size = len(self.context.members)
        return self.clock.fitted + max(
            size if size >= 0.98 * self.settings.context_size else size // 2, 2 * admission.WAIT
        )

    def _refresh(self, screen: bool = False) -> None:
        """`screen` if the newest rows were admitted without being judged, so that gross outliers may be among them."""
        history = self.history
        history.standing[history.where(Standing.ADMITTED)] = Standing.CONTEXT
        history.standing[history.where(Standing.CONTEXT)[: -self.settings.context_size]] = Standing.EXCLUDED
        self._forget()
        self.clock.fitted = history.size
        self._fit()
        assert self.context is not None
        if screen and len(gross := self.context.gross_members()):
            history.standing[gross] = Standing.EXCLUDED
            self._fit()
        self._schedule_review()

    def _forget(self) -> None:
        """Drop the rows before the context. Excluded rows within it keep time true, so as many stay as there is room for."""
        history = self.history
        keep = np.arange(history.size) >= history.where(Standing.CONTEXT)[0]
        keep[history.where(Standing.QUARANTINED)] = True
        keep[history.where(Standing.EXCLUDED)[: -self.settings.context_size]] = False
        self.clock.regime_start = int(keep[: self.clock.regime_start].sum())
        history.keep(np.flatnonzero(keep))

    def _fit(self) -> None:
        history, fitted = self.history, self.clock.fitted
        with single_threaded_blas():
            self.context = Context(history, fitted, self.clock.regime_start, self.settings, self.model)
        features = self.context.features
        since = history.values[fitted : history.size]
        self.filter_state = features.derive(since, features.fitted.state, history.values[:fitted]).state

    def _schedule_review(self) -> None:
        size = self.clock.reviewed = self.history.size
        wait = min(REVIEW_EVERY, admission.until_promotion(self.history, self.settings.adapt_after))
        self.clock.next_review = min(size + wait, self._next_refresh())
