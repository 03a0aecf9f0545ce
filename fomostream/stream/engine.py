"""One stream of records, from warm-up on. Every way in uses this.

A record is scored against the baseline, and then waits in the reservoir for the next refresh.
"""

from collections.abc import Hashable
from datetime import timedelta
from functools import cached_property

import numpy as np

from fomostream.compiled.pinned import alone
from fomostream.errors import InputError
from fomostream.model.scorer import load_model
from fomostream.schema.cells import Records
from fomostream.schema.roles import Role
from fomostream.settings import NONE, Settings, Span
from fomostream.stream import steady
from fomostream.stream.baseline import Assessment, Baseline
from fomostream.stream.blame import Blame, blame
from fomostream.stream.context import Context
from fomostream.stream.newcomers import screen_columns
from fomostream.stream.preview import Preview
from fomostream.stream.refresh import FEWEST_ROWS, Refresher
from fomostream.stream.reservoir import Arrivals, Reservoir
from fomostream.stream.results import Results
from fomostream.stream.rounds import Rounds
from fomostream.stream.verdicts import Verdicts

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
        self.reservoir, self.verdicts = reservoir or _empty_reservoir(settings.warmup), verdicts or Verdicts()
        self._roles: dict[str, Role] | None = None
        self._draft: steady.Draft | None = None
        self._preview: Preview | None = None

    @cached_property
    def baseline(self) -> Baseline | None:
        """None in warm-up, which lasts until there is a column to score. A restored key makes it when it is needed."""
        return self._resume() if self.reservoir.fitted else None

    @property
    def preview(self) -> Preview | None:
        """None in warm-up. Unless `learn` comes next, what it scores changes nothing."""
        return self._preview if self.baseline else None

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
        try:
            Rounds(records, verdicts, results, with_reasons).run([(self, np.arange(size))] if size else [])
        except KeyboardInterrupt:
            # The context may have moved past records that the reservoir lacks, so it is made again.
            vars(self).pop("baseline", None)
            raise
        return results

    def ready(self) -> tuple[Hashable, int]:
        """Its shape, which it shares with the engines that it can be scored beside, and the records until a refresh."""
        baseline, reservoir = self.baseline, self.reservoir
        if self._preview:
            self._preview.take_back()
        stages = baseline and (baseline.context.shape, bool(baseline.feedback), reservoir.timing.warming)
        shape = stages, reservoir.in_order, bool(reservoir.fitted), *reservoir.huge
        return shape, reservoir.next_refresh - reservoir.size

    def scores(self, records: Records) -> np.ndarray:
        """As the next records of the stream, which does not change. They are 0 in warm-up."""
        return np.fmax(self.preview.scores(records), 0) if self.preview else np.zeros(len(records.values))

    def blame(self, assessment: Assessment) -> Blame:
        """For the record that was last previewed."""
        assert self.context is not None
        return blame([self.context], alone(1), assessment.reading, np.arange(1))

    def learn(self, record: Records, arrivals: Arrivals | None) -> int:
        """Take in the record that was last previewed. Return what `refresh_if_due` does."""
        place = self.reservoir.append(screen_columns(record, self.reservoir, self.settings))
        if arrivals and self._preview:
            self._preview.keep()
            self.reservoir.note_arrivals(place, arrivals)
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

    @property
    def _refresher(self) -> Refresher:
        return Refresher(self.reservoir, self.verdicts, self.settings, self.model)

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
        context.forget(self.reservoir.next_refresh - self.reservoir.size)
        self.baseline, self._roles = baseline if context.is_usable else None, context.roles
        self._preview = Preview(baseline)


def _empty_reservoir(warmup: Span) -> Reservoir:
    reservoir = Reservoir(CLOCKED_ROWS if isinstance(warmup, timedelta) else max(warmup, FEWEST_ROWS))
    reservoir.timing.warming = isinstance(warmup, timedelta)
    return reservoir
