"""One stream of records, from warm-up on. Every way in uses this.

A record is scored against the context and then waits in the history. Every so many records a review admits or holds
back those that waited, and now and then a refresh makes a new context from the admitted ones. Both happen at record
counts, so results do not depend on how records are batched.
"""

from collections import ChainMap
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
from fomostream.stream.verdicts import OUTLIER, UNKNOWN, Verdicts

# The most records between reviews, and so the largest batch that is scored at once.
REVIEW_EVERY = 1024
# A context counts as full at this share of its size, since screening takes a few rows out.
FULL = 0.9
FEWEST_ROWS = 2


class Results(NamedTuple):
    """Scores and p-values are NaN in warm-up and for rejected records. Only flagged records have a reason."""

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
    def __init__(self, settings: Settings, history: History | None = None, verdicts: Verdicts | None = None) -> None:
        self.settings, self.model = settings, load_model(settings.model, settings.device)
        self.history = history or History(next_review=max(settings.warmup, FEWEST_ROWS))
        self.verdicts = verdicts or Verdicts()
        self.context: Context | None = None
        self.filter_state = np.empty((0, 0))
        self._promotions: list[int] = []
        if self.history.fitted:
            self._fit()

    def process(self, records: Records, verdicts: np.ndarray | None = None, with_reasons: bool = True) -> Results:
        """Score each record, then learn from it, and then from its verdict if it has one."""
        size = len(records.values)
        results = Results.blank(size)
        self._promotions, start = results.promotions, 0
        judged = [] if verdicts is None else np.flatnonzero(verdicts != UNKNOWN)[::-1].tolist()
        while start < size:
            stop = min(start + self.history.next_review - self.history.size, judged[-1] + 1 if judged else size)
            segment = records.take(slice(start, stop))
            if assessment := self.assess(segment):
                results.scores[start:stop] = assessment.scores
                results.p_values[start:stop] = p_values = self.p_values(assessment)
                flagged = np.flatnonzero(p_values <= self.settings.alpha)
                if with_reasons and len(flagged):
                    reasons = self.blame(segment, flagged).reasons(ChainMap(segment.labels, self.history.labels))
                    results.reasons.update(zip((start + flagged).tolist(), reasons, strict=True))
            self.learn(segment, assessment)
            if verdicts is not None and judged and judged[-1] < stop:
                row = slice(judged.pop(), stop)
                self.take_verdicts(records.take(row), verdicts[row] == OUTLIER)
            start = stop
        return results

    def assess(self, records: Records) -> Assessment | None:
        """Score records as the next in the stream, and change nothing. None in warm-up."""
        if self.context is None:
            return None
        return self.context.assess(self.history.align(records), self.filter_state, self.history.rows)

    def p_values(self, assessment: Assessment) -> np.ndarray:
        assert self.context is not None
        return self.context.calibration.p_values(assessment.scores)

    def blame(self, records: Records, chosen: np.ndarray) -> Blame:
        """For the `chosen` of these records, as the next in the stream."""
        assert self.context is not None
        return blame(self.context, self.history.align(records), self.filter_state, self.history.rows, chosen)

    def learn(self, records: Records, assessment: Assessment | None) -> None:
        """Take in what was just assessed. The records must not run past the next review; one never does."""
        self.history.append(records, assessment.scores if assessment else 0.0)
        if assessment:
            self.filter_state = assessment.derived.state
        if self.history.size == self.history.next_review:
            if self.context:
                self._review()
            else:
                self._start(screen=True)

    def start_from(self, records: Records) -> None:
        """Skip the warm-up, if there are enough of these records. They are known to be good."""
        self.history.append(records, 0.0)
        if self.history.size >= FEWEST_ROWS:
            self._start(screen=False)

    def take_verdicts(self, records: Records, is_outlier: np.ndarray) -> None:
        self.history.add_columns(records)
        rows = self.history.align(records)
        self.verdicts.add(rows, is_outlier)
        if self.context and self.context.likeness:
            self.context.likeness.add(rows, is_outlier)
        if self.context and self.verdicts.need_refresh():
            self._review(refresh=True)

    def _start(self, screen: bool) -> None:
        self.history.standing[: self.history.size] = Standing.ADMITTED
        self._refresh(screen)

    def _review(self, refresh: bool = False) -> None:
        assert self.context is not None
        history = self.history
        new = slice(history.reviewed, history.size)
        history.p_values[new] = self.context.calibration.p_values(history.scores[new])
        history.standing[self._like_faults(Standing.WAITING, Standing.ADMITTED, Standing.QUARANTINED)] = (
            Standing.EXCLUDED
        )
        if admission.review(history, self.context.fences, self.settings.adapt_after):
            self._promotions.append(history.size - history.regime_start)
            self._refresh(screen=True)
        elif refresh or history.size >= self._next_refresh() or admission.has_drifted(history):
            self._refresh()
        else:
            self._schedule_review()

    def _next_refresh(self) -> int:
        """A refresh costs as much as thousands of records, so only a growing context is refreshed often."""
        assert self.context is not None
        size = len(self.context.members)
        interval = 2 * size if size >= FULL * self.settings.context_size else size // 2
        return self.history.fitted + max(interval, 2 * admission.WAIT)

    def _refresh(self, screen: bool = False) -> None:
        """`screen` if the newest rows were admitted without being judged, so that gross outliers may be among them."""
        self.history.slide(self.settings.context_size)
        self.verdicts.slide()
        self._fit()
        assert self.context is not None
        unfit = np.union1d(
            self._like_faults(Standing.CONTEXT), self.context.gross_members() if screen else np.arange(0)
        )
        if 0 < len(unfit) <= len(self.context.members) - FEWEST_ROWS:
            self.history.standing[unfit] = Standing.EXCLUDED
            self._fit()
        self._schedule_review()

    def _like_faults(self, *standings: Standing) -> np.ndarray:
        if not (self.context and self.context.likeness):
            return np.arange(0)
        rows = np.concatenate([self.history.where(standing) for standing in standings])
        return rows[self.context.likeness.match(self.history.values[rows]).fault]

    def _fit(self) -> None:
        """Make the context of the last refresh, and catch up with what has come since."""
        history, verdicts = self.history, self.verdicts
        with single_threaded_blas():
            self.context = context = Context(history, verdicts, self.settings, self.model)
        before, since = np.split(history.rows, [history.fitted])
        self.filter_state = context.features.derive(since, context.features.fitted.state, before).state
        if context.likeness:
            context.likeness.add(
                verdicts.widened(len(history.names))[verdicts.fitted :], verdicts.is_outlier[verdicts.fitted :]
            )

    def _schedule_review(self) -> None:
        history = self.history
        wait = min(REVIEW_EVERY, admission.until_promotion(history, self.settings.adapt_after))
        history.reviewed, history.next_review = history.size, min(history.size + wait, self._next_refresh())
