"""A refresh judges the records that have waited, and makes the next baseline. It comes at a record count, so results do
not depend on how records are batched.
"""

from datetime import timedelta

import numpy as np

from fomostream.model.scorer import Model
from fomostream.schema.cells import unfolded
from fomostream.settings import ADAPT_AFTER, WARMUP, Settings
from fomostream.signals.matcher import REFRESH_EVERY, refresh_interval
from fomostream.stream import admission
from fomostream.stream.baseline import Baseline
from fomostream.stream.outages import LONGEST_GAP
from fomostream.stream.recurrence import recurring
from fomostream.stream.reservoir import Reservoir, Status
from fomostream.stream.timekeeping import records_in, review_timing
from fomostream.stream.verdicts import Verdicts

FEWEST_ROWS = 2


class Refresher:
    """The one writer of the statuses in an engine's reservoir, and of when its next refresh is due."""

    def __init__(self, reservoir: Reservoir, verdicts: Verdicts, settings: Settings, model: Model) -> None:
        self.reservoir, self.verdicts, self.settings, self.model = reservoir, verdicts, settings, model

    def first(self, screen: bool) -> Baseline:
        """From all the records so far. `screen` them unless they are known to be good."""
        reservoir = self.reservoir
        if reservoir.fitted:
            # The warm-up has had nothing to score, and goes on over its latest records.
            reservoir.keep_latest(WARMUP)
            reservoir.forget_arrivals(slice(None))
        else:
            reservoir.settle_units()
            self.verdicts.rows = unfolded(self.verdicts.widened(len(reservoir.names)), reservoir.units)
        reservoir.status[: reservoir.size] = Status.ADMITTED
        review_timing(reservoir, self.verdicts, self.settings)
        baseline = self._renewed()
        if LONGEST_GAP < (begun := baseline.context.outages.blank(reservoir.rows).argmin()) < reservoir.size - 1:
            reservoir.status[:begun] = Status.EXCLUDED
            reservoir.forget_arrivals(slice(None))
            baseline = self._renewed()
        if screen and len(faults := admission.screen(reservoir)):
            reservoir.status[faults] = Status.EXCLUDED
            reservoir.forget_arrivals(reservoir.where(Status.ADMITTED))
            baseline = self._renewed()
        baseline.hold_out_latest()
        return baseline

    def next(self, baseline: Baseline) -> tuple[Baseline, int]:
        """The baseline after this one, and how many records have just become the new normal."""
        reservoir = self.reservoir
        outage = baseline.context.outages.held(reservoir, self.settings)
        ended = admission.review(reservoir, outage)
        adapt_after = self._adapt_after()
        self._exclude_faults(baseline, reservoir.where(Status.WAITING, Status.QUARANTINED))
        adopted = admission.new_normal(reservoir, adapt_after)
        if outage[adopted].any():
            reservoir.status[adopted[outage[adopted]]], adopted = Status.EXCLUDED, adopted[:0]
        self._admit(baseline, np.r_[adopted, baseline.context.outages.recurring(reservoir)])
        if rescore := review_timing(reservoir, self.verdicts, self.settings):
            reservoir.logits[:] = reservoir.matches[:] = np.nan
        baseline = self._renewed()
        if ended:
            excluded = admission.episodes(reservoir, Status.EXCLUDED)
            if self._admit(baseline, recurring(baseline.context, excluded, len(ended), adapt_after)):
                baseline = self._renewed()
        if rescore:
            baseline.hold_out_latest()
        return baseline, len(adopted)

    def steadily(self) -> Baseline | None:
        """The next baseline of a steady stream, which has nothing to hold back. None if a column is read a new way."""
        admission.review(self.reservoir, np.zeros(self.reservoir.size, bool))
        return None if review_timing(self.reservoir, self.verdicts, self.settings) else self._renewed()

    def schedule(self, most: int) -> None:
        """Set the next refresh that many records on, unless an episode could become the new normal sooner."""
        wait = min(most, admission.until_promotion(self.reservoir, self._adapt_after()))
        self.reservoir.next_refresh = self.reservoir.size + wait

    def hasten(self, baseline: Baseline) -> None:
        """A context with no column to score is soon tried again."""
        reservoir = self.reservoir
        if not baseline.context.is_usable:
            soon = max(reservoir.fitted + refresh_interval(WARMUP), reservoir.size + 1)
            reservoir.next_refresh = min(reservoir.next_refresh, soon)

    def current(self) -> Baseline:
        """That of the last refresh."""
        return Baseline(self.reservoir, self.verdicts, self.settings, self.model)

    def _renewed(self) -> Baseline:
        span, size = self.settings.adapt_after, self.settings.context_size
        self.reservoir.slide(size, most_held=size + (0 if isinstance(span, timedelta) else span))
        self.verdicts.slide(self.reservoir.drop_unused_columns(self.settings.context_size))
        baseline = self.current()
        if self._exclude_faults(baseline, baseline.context.members):
            baseline = self.current()
        self.schedule(self._interval(len(baseline.context.members)))
        self.hasten(baseline)
        return baseline

    def _admit(self, baseline: Baseline, places: np.ndarray) -> bool:
        """Take records that were held back as normal after all, unless a verdict says otherwise. Return if any was."""
        places = places[~baseline.like_faults(places)]
        self.reservoir.status[places] = Status.ADMITTED
        self.reservoir.forget_arrivals(places)
        return bool(len(places))

    def _exclude_faults(self, baseline: Baseline, places: np.ndarray) -> bool:
        """Those of `places` that are like a confirmed fault, as long as a context is left. Return if any was."""
        faults = places[baseline.like_faults(places)]
        if not len(faults) or len(np.setdiff1d(self.reservoir.where(Status.ADMITTED), faults)) < FEWEST_ROWS:
            return False
        self.reservoir.status[faults] = Status.EXCLUDED
        return True

    def _adapt_after(self) -> int:
        """In records, from the start of the episode that is open or could be next."""
        span = self.settings.adapt_after
        if not isinstance(span, timedelta):
            return span
        return records_in(span, self.reservoir, admission.next_episode(self.reservoir)) or ADAPT_AFTER

    def _interval(self, members: int) -> int:
        # A small context costs nearly as much to make as a large one, so a full one of any size serves as long.
        return refresh_interval(members) if members < self.settings.context_size else REFRESH_EVERY
