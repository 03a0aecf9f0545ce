"""One stream of records, from warm-up on. Every way in uses this.

A record is scored against the baseline, and then waits in the reservoir for the next refresh.
"""

from collections import ChainMap
from collections.abc import Callable
from datetime import timedelta

import numpy as np

from fomostream.errors import InputError
from fomostream.model.scorer import load_model
from fomostream.schema.cells import Records
from fomostream.schema.roles import Role
from fomostream.settings import NONE, Settings, Span
from fomostream.signals.timeline import REFRESH_EVERY
from fomostream.stream.baseline import Assessment, Baseline
from fomostream.stream.blame import Blame, blame
from fomostream.stream.calibration import softplus
from fomostream.stream.context import Context, Position
from fomostream.stream.newcomers import screen_columns
from fomostream.stream.refresh import FEWEST_ROWS, Refresher
from fomostream.stream.reservoir import HUGE_UNIT, Reservoir
from fomostream.stream.results import Results
from fomostream.stream.verdicts import OUTLIER, UNKNOWN, Verdicts

# A warm-up of some duration scores from this many records on, which show the clock, but keeps its scores to itself.
CLOCKED_ROWS = 4
# A stream that has shown no time in this many records has none.
PATIENCE_ROWS = 32


class Engine:
    """Scores one key's records and learns from them. Its state is `reservoir` and `verdicts`: the rest follows."""

    def __init__(
        self, settings: Settings, reservoir: Reservoir | None = None, verdicts: Verdicts | None = None
    ) -> None:
        self.settings, self.model = settings, load_model(settings.model, settings.device)
        self.reservoir = reservoir = reservoir or _empty_reservoir(settings.warmup)
        self.verdicts = verdicts or Verdicts()
        # None in warm-up, which lasts until there is a column to score. The roles then say why there is none.
        self.baseline: Baseline | None = None
        self.roles: dict[str, Role] | None = None
        self._refresher = Refresher(reservoir, self.verdicts, settings, self.model)
        self._position: Position
        self._adopted = 0
        if reservoir.fitted:
            self._resume()

    @property
    def context(self) -> Context | None:
        """None in warm-up."""
        return self.baseline.context if self.baseline else None

    @property
    def warming(self) -> bool:
        return self.baseline is None or self.reservoir.timing.warming

    def require_time(self, ended: bool = False) -> None:
        """Raise if the settings need a time column, and the stream has shown that it has none."""
        time, durations, reservoir = self.settings.time, self.settings.durations, self.reservoir
        if reservoir.timing.column is None and reservoir.fitted >= (1 if ended else PATIENCE_ROWS):
            if time not in (None, NONE):
                raise InputError(f"time names {time!r}, which holds no dates with a year and no epoch numbers")
            if durations:
                raise InputError(
                    f"{durations[0]} is a duration, but no one column is plainly the time. "
                    "Name it with --time, or give a count of records"
                )

    def process(
        self,
        records: Records,
        verdicts: np.ndarray | None = None,
        with_reasons: bool = True,
        suspects: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
    ) -> Results:
        """Score each record, then learn from it, and then from its verdict if it has one.

        `suspects` picks, by their scores and p-values, the records whose causes are wanted though they be not flagged.
        """
        size = len(records.values)
        results, start, self._adopted = Results.blank(size), 0, 0
        judged = [] if verdicts is None else np.flatnonzero(verdicts != UNKNOWN)[::-1].tolist()
        while start < size:
            # A record with a verdict goes alone.
            limit = max(judged[-1], start + 1) if judged else size
            part = slice(start, min(start + self.reservoir.next_refresh - self.reservoir.size, limit))
            segment, has_verdict = records.take(part), bool(judged) and judged[-1] == start
            # One that is sent again for its verdict's sake is no part of the stream.
            live = not (has_verdict and self.reservoir.has_had(segment))
            if assessment := self.assess(segment):
                self._fill(results, part, segment, assessment, with_reasons, suspects if live else None)
            if live:
                self.learn(segment, assessment)
            if verdicts is not None and has_verdict:
                self.take_verdicts(segment, verdicts[[judged.pop()]] == OUTLIER)
            if self._adopted:
                results.promotions[part.stop - 1], self._adopted = self._adopted, 0
            start = part.stop
        return results

    def assess(self, records: Records) -> Assessment | None:
        """Score records as the next in the stream, and change nothing. None in warm-up."""
        return self.baseline.assess(self.reservoir.align(records), self._position) if self.baseline else None

    def scores(self, records: Records) -> np.ndarray:
        """The same for any number of records, in passes that bound the memory. They are 0 in warm-up."""
        scores, rows = np.zeros(len(records.values)), self.reservoir.align(records)
        if self.baseline is None:
            return scores
        position = self._position
        for start in range(0, len(rows), REFRESH_EVERY):
            part = slice(start, start + REFRESH_EVERY)
            scores[part], _, reading, _ = self.baseline.assess(rows[part], position)
            position = reading.after
        return np.fmax(scores, 0)

    def blame(self, assessment: Assessment, chosen: np.ndarray) -> Blame:
        """For the `chosen` of the records that `assessment` is of."""
        assert self.context is not None
        return blame(self.context, assessment.reading, chosen)

    def learn(self, records: Records, assessment: Assessment | None) -> None:
        """Take in what was last assessed. The records must not run past the next refresh; one never does."""
        place = self.reservoir.append(screen_columns(records, self.reservoir, self.settings))
        if assessment:
            self.reservoir.p_values[place] = np.fmin(assessment.p_values, 1)
            self._keep(place, assessment)
        if self.reservoir.size == self.reservoir.next_refresh:
            if self.baseline is None:
                self._use(self._refresher.first(screen=True))
            elif not self._refresher.postpone(self.baseline):
                self._refresh(self.baseline)

    def start_from(self, records: Records) -> None:
        """Skip the warm-up, if there are enough of these records. They are known to be good."""
        self.reservoir.append(records)
        if self.reservoir.size >= FEWEST_ROWS:
            self.reservoir.timing.warming = False
            self._use(self._refresher.first(screen=False))

    def take_verdicts(self, records: Records, is_outlier: np.ndarray) -> None:
        self.reservoir.add_columns(records)
        rows = self._measured(self.reservoir.align(records))
        self.verdicts.add(rows, is_outlier)
        if self.baseline and self.baseline.feedback:
            self.baseline.feedback.add(rows, is_outlier)
        if self.baseline and self.verdicts.need_refresh():
            self._refresh(self.baseline)

    def _fill(
        self,
        results: Results,
        part: slice,
        segment: Records,
        assessment: Assessment,
        with_reasons: bool,
        suspects: Callable[[np.ndarray, np.ndarray], np.ndarray] | None,
    ) -> None:
        scores, p_values, reading, dismissed = assessment
        flags = p_values <= self.settings.alpha
        results.scores[part], results.p_values[part], results.flags[part] = scores, p_values, flags
        results.plain_scores[part] = plain = scores if dismissed is None else softplus(reading.logits)
        flagged, suspect = flags & with_reasons, suspects(plain, p_values) if suspects else np.zeros_like(flags)
        if suspects and reading.measured.times:
            results.instants[part] = reading.measured.times.instant
        if suspects and dismissed is not None:
            results.dismissed[part] = dismissed
        if len(wanted := np.flatnonzero(flagged | suspect)):
            labels = ChainMap(segment.labels, self.reservoir.labels)
            found = self.blame(assessment, wanted).causes(labels, dict.fromkeys(self.reservoir.huge, HUGE_UNIT))
            for row, causes in zip(wanted.tolist(), found, strict=True):
                if flagged[row]:
                    results.causes[part.start + row] = causes
                if suspect[row]:
                    results.suspects[part.start + row] = causes

    def _resume(self) -> None:
        """Make the last baseline again, and follow the records since. What they scored on arrival stands."""
        self._use(baseline := self._refresher.current())
        reservoir, since = self.reservoir, slice(self.reservoir.fitted, self.reservoir.size)
        self._refresher.hasten(baseline)
        if self.baseline and reservoir.size > reservoir.fitted:
            logits, p_values = reservoir.logits[since].copy(), reservoir.p_values[since]
            self._keep(since, assessment := baseline.assess(reservoir.values[since], self._position))
            np.copyto(reservoir.logits[since], logits, where=~np.isnan(logits))
            np.copyto(p_values, np.fmin(assessment.p_values, 1), where=np.isnan(p_values))

    def _measured(self, rows: np.ndarray) -> np.ndarray:
        """With the rates that they had in the stream. One that is not in the reservoir is taken to come next."""
        if self.context is None or (meter := self.context.meter).counters is None:
            return rows
        past, measured = self.reservoir.rows, []
        rates = meter.replay(past).rows
        for row in rows:
            same = np.flatnonzero(((past == row) | np.isnan(row)).all(axis=1))
            measured.append(rates[same[-1]] if len(same) else meter.measure(row[None], self._position.place).rows[0])
        return np.reshape(measured, rows.shape)

    def _refresh(self, baseline: Baseline) -> None:
        baseline, adopted = self._refresher.next(baseline)
        self._use(baseline)
        self._adopted += adopted

    def _use(self, baseline: Baseline) -> None:
        context = baseline.context
        self.baseline, self.roles, self._position = (
            baseline if context.is_usable else None,
            context.roles,
            context.start,
        )

    def _keep(self, place: slice, assessment: Assessment) -> None:
        reading, dismissed = assessment.reading, assessment.dismissed
        self.reservoir.logits[place], self._position = reading.logits, reading.after
        if dismissed is not None and self.context:
            # Their high logits would make every other fault look ordinary.
            self.reservoir.logits[place][dismissed] = self.context.usual_logit
        if reading.trace:
            self.reservoir.matches[place] = reading.trace.matches


def _empty_reservoir(warmup: Span) -> Reservoir:
    reservoir = Reservoir(CLOCKED_ROWS if isinstance(warmup, timedelta) else max(warmup, FEWEST_ROWS))
    reservoir.timing.warming = isinstance(warmup, timedelta)
    return reservoir
