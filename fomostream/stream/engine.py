"""One stream of records, from warm-up on. Every way in uses this.

A record is scored against the baseline, and then waits in the reservoir for the next refresh.
"""

import math
from collections.abc import Hashable
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fomostream.compiled.pinned import alone
from fomostream.errors import InputError
from fomostream.model.scorer import load_model
from fomostream.schema.cells import Records
from fomostream.schema.roles import Role
from fomostream.settings import NONE, Settings, Span
from fomostream.stream import steady
from fomostream.stream.baseline import Assessment, Baseline, assess
from fomostream.stream.blame import Blame, blame
from fomostream.stream.context import Context
from fomostream.stream.lone import Lone
from fomostream.stream.newcomers import screen_columns
from fomostream.stream.position import Position
from fomostream.stream.reading import rows_per_pass
from fomostream.stream.refresh import FEWEST_ROWS, Refresher
from fomostream.stream.reservoir import Arrivals, Reservoir
from fomostream.stream.results import Results
from fomostream.stream.rounds import Rounds
from fomostream.stream.verdicts import Verdicts

# A warm-up of some duration scores from this many records on, which show the clock, but keeps its scores to itself.
CLOCKED_ROWS = 4
# A stream that has shown no time in this many records has none.
PATIENCE_ROWS = 32


class Outcome(NamedTuple):
    """Of one record. Its score and p-value are NaN in a warm-up of some duration."""

    score: float
    p_value: float
    arrivals: Arrivals


class Engine:
    """Scores one key's records and learns from them. Its state is `reservoir` and `verdicts`: the rest follows."""

    def __init__(
        self, settings: Settings, reservoir: Reservoir | None = None, verdicts: Verdicts | None = None
    ) -> None:
        self.settings, self.model = settings, load_model(settings.model, settings.device)
        self.reservoir, self.verdicts = reservoir or _empty_reservoir(settings.warmup), verdicts or Verdicts()
        self._roles: dict[str, Role] | None = None
        self._draft: steady.Draft | None = None
        # Where the context stood before records that have been assessed, and may never be learned.
        self._before: Position | None = None

    @cached_property
    def baseline(self) -> Baseline | None:
        """None in warm-up, which lasts until there is a column to score. A restored key makes it when it is needed."""
        return self._resume() if self.reservoir.fitted else None

    @property
    def roles(self) -> dict[str, Role] | None:
        """As of the last refresh. With no baseline, they say why there is none."""
        return self.baseline.context.roles if self.baseline else self._roles

    @property
    def context(self) -> Context | None:
        """None in warm-up."""
        return self.baseline.context if self.baseline else None

    @property
    def context_rows(self) -> int:
        """0 in warm-up. Asking does not wake a restored key."""
        if "baseline" in vars(self):
            return len(self.context.members) if self.context else 0
        return len(self.reservoir.members(self.settings.context_size, self.reservoir.fitted))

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

    def process(self, records: Records, verdicts: np.ndarray | None = None, with_reasons: bool = True) -> Results:
        """Score each record, then learn from it, and then from its verdict if it has one."""
        results = Results.blank(size := len(records.values))
        Rounds(records, verdicts, results, with_reasons).run([(self, np.arange(size))] if size else [])
        return results

    def ready(self) -> tuple[Hashable, int]:
        """Its shape, which it shares with the engines that it can be scored beside, and the records until a refresh."""
        baseline, reservoir = self.baseline, self.reservoir
        if self._before:
            self._before.restore()
            self._before = None
        stages = baseline and (baseline.context.shape, bool(baseline.feedback), reservoir.timing.warming)
        shape = stages, reservoir.in_order, bool(reservoir.fitted), *reservoir.huge
        return shape, reservoir.next_refresh - reservoir.size

    def assess(self, records: Records) -> Assessment | None:
        """Score records as the next in the stream. Unless `learn` comes next, that changes nothing. None in warm-up."""
        if (baseline := self._tentative(len(records.values))) is None:
            return None
        return assess([baseline], alone(len(records.values)), self.reservoir.align(records))

    def assess_one(self, record: Records) -> Outcome | None:
        """The same for a record alone, more quickly. Its arrivals hold until the next is assessed."""
        if lone := self._lone:
            if self._before:
                self._before.restore()
            row = record.values if record.names == self.reservoir.in_order else self.reservoir.align(record)
            self._before = lone.before
            if not math.isnan(score := lone.score(row)):
                return Outcome(score, lone.arrivals.p_values.item(), lone.arrivals)
        assessment = self.assess(record)
        return assessment and Outcome(assessment.scores.item(), assessment.p_values.item(), assessment.arrivals)

    def scores(self, records: Records) -> np.ndarray:
        """The same for any number of records, in passes that bound the memory. They are 0 in warm-up."""
        scores = np.zeros(len(records.values))
        if baseline := self._tentative(len(scores)):
            rows = self.reservoir.align(records)
            for start in range(0, len(rows), count := rows_per_pass(rows.shape[1])):
                part = rows[start : start + count]
                scores[start : start + count] = assess([baseline], alone(len(part)), part).scores
        return np.fmax(scores, 0)

    def blame(self, assessment: Assessment, chosen: np.ndarray) -> Blame:
        """For the `chosen` of the records that `assessment` is of."""
        assert self.context is not None
        return blame([self.context], alone(len(chosen)), assessment.reading, chosen)

    def learn(self, record: Records, arrivals: Arrivals | None) -> int:
        """Take in the record that was last assessed. Return what `refresh_if_due` does."""
        reservoir, self._before = self.reservoir, None
        is_plain = (lone := vars(self).get("_lone")) and arrivals is lone.arrivals
        if is_plain and record.names == reservoir.in_order and not record.labels:
            place = reservoir.append_aligned(record.values)
        else:
            place = reservoir.append(screen_columns(record, reservoir, self.settings))
        if arrivals:
            reservoir.note_arrivals(place, arrivals)
        return self.refresh_if_due()

    def refresh_if_due(self) -> int:
        """Return how many records have just become the new normal."""
        if self.reservoir.size < self.reservoir.next_refresh:
            return 0
        if self.baseline is None:
            self._use(self._refresher.first(screen=True))
        elif not (steady.is_steady(self.baseline, self.verdicts) and self._carry_on(self.baseline)):
            return self._refresh(self.baseline)
        return 0

    def start_from(self, records: Records) -> None:
        """Skip the warm-up, if there are enough of these records. They are known to be good."""
        self.reservoir.append(records)
        if self.reservoir.size >= FEWEST_ROWS:
            self.reservoir.timing.warming = False
            self._use(self._refresher.first(screen=False))

    def take_verdicts(self, records: Records, is_outlier: np.ndarray) -> int:
        """Return what `refresh_if_due` does."""
        self.ready()
        self.reservoir.add_columns(records)
        rows = self._measured(self.reservoir.align(records))
        self.verdicts.add(rows, is_outlier)
        if self.baseline and self.baseline.feedback:
            self.baseline.feedback.add(rows, is_outlier)
        return self._refresh(self.baseline) if self.baseline and self.verdicts.need_refresh() else 0

    @cached_property
    def _lone(self) -> Lone | None:
        return Lone.of(self.baseline) if self.baseline else None

    @property
    def _refresher(self) -> Refresher:
        return Refresher(self.reservoir, self.verdicts, self.settings, self.model)

    def _tentative(self, count: int) -> Baseline | None:
        """Prepare for that many records, which can be taken back."""
        if baseline := self.baseline:
            if self._before:
                self._before.restore()
            else:
                self._before = Position(baseline.context.moving)
            if count > 1:
                baseline.context.reserve(count)
                vars(self).pop("_lone", None)
        return baseline

    def _carry_on(self, baseline: Baseline) -> bool:
        """Update the context in place, or take over from its draft. Return False if the draft will not do."""
        reservoir = self.reservoir
        if steady.is_draft_due(reservoir):
            if self._draft is None or self._draft.is_orphaned:
                self._draft = steady.Draft(self._refresher)
            if not (drafted := self._draft.take_over(reservoir)):
                return False
            baseline, self.reservoir, self._draft = drafted, drafted.reservoir, None
        elif steady.needs_draft(baseline):
            reservoir.drafted = reservoir.size
            self._draft = steady.Draft.in_background(self._refresher)
        self.reservoir.vouched = self.reservoir.size
        self._refresher.schedule(steady.CHECK_EVERY)
        steady.admit_vouched(baseline)
        self._use(baseline)
        return True

    def _resume(self) -> Baseline | None:
        """Make the last baseline again, and follow the records since."""
        refresher = self._refresher
        refresher.hasten(baseline := refresher.current())
        if baseline.context.is_usable:
            baseline.catch_up()
            steady.admit_vouched(baseline)
        self._use(baseline)
        return self.baseline

    def _measured(self, rows: np.ndarray) -> np.ndarray:
        """With the rates that they had in the stream. One that is not in the reservoir is taken to come next."""
        if self.context is None or not (meter := self.context.meter).has_counters:
            return rows
        past, measured = self.reservoir.rows, []
        rates = meter.replay(past).rows
        for row in rows:
            same = np.flatnonzero(((past == row) | np.isnan(row)).all(axis=1))
            measured.append(rates[same[-1]] if len(same) else meter.preview(row[None]).rows[0])
        return np.reshape(measured, rows.shape)

    def _refresh(self, baseline: Baseline) -> int:
        (baseline, adopted), self._draft = self._refresher.next(baseline), None
        self._use(baseline)
        return adopted

    def _use(self, baseline: Baseline) -> None:
        context = baseline.context
        vars(self).pop("_lone", None)
        context.forget(self.reservoir.next_refresh - self.reservoir.size)
        self.baseline, self._roles = baseline if context.is_usable else None, context.roles


def _empty_reservoir(warmup: Span) -> Reservoir:
    reservoir = Reservoir(CLOCKED_ROWS if isinstance(warmup, timedelta) else max(warmup, FEWEST_ROWS))
    reservoir.timing.warming = isinstance(warmup, timedelta)
    return reservoir
