"""The context as of one refresh, and the network conditioned on it."""

import sys

import numpy as np

from fomostream.compiled.pinned import alone
from fomostream.compiled.threads import beside
from fomostream.model.kernels.copies import resent
from fomostream.model.scorer import Model, Scorer
from fomostream.model.time_scorer import TimeScorer, time_logits
from fomostream.schema.features import Features
from fomostream.schema.roles import assign_roles
from fomostream.settings import Settings
from fomostream.signals.fitting import evenly
from fomostream.signals.matcher import REFRESH_EVERY
from fomostream.signals.timeline import FEWEST_ROWS, Timeline
from fomostream.stream.adjustment import Adjusted, Adjustment, adjust
from fomostream.stream.measuring import Measured, Meter
from fomostream.stream.outages import Outages, mark_outages
from fomostream.stream.reservoir import Reservoir

# The table logits of this many members show what is usual.
SAMPLED_LOGITS = 64
# The matches compare a record with the whole context. Beside them, the table layers search this many of its rows.
TABLE_ROWS = 1280


class Context:
    """Made from the reservoir's rows before `stop` alone, so that saved state gives the same context.

    It stands after those rows, and moves on as `reading` takes more.
    """

    def __init__(
        self, reservoir: Reservoir, stop: int, settings: Settings, model: Model, trusted: np.ndarray | None = None
    ) -> None:
        """The table layers see only the `trusted` of the members, if that is given."""
        self.members = members = reservoir.members(settings.context_size, stop)
        raw, names = reservoir.values[:stop], reservoir.names
        self.roles = assign_roles(names, raw[members], settings, reservoir.timing.roles)
        self.meter = Meter(reservoir, stop)
        measured = self.meter.measure(raw)
        self.features = features = Features(self.roles, names, measured.rows[members])
        self.outages = Outages(features, self.roles, raw, members)
        self.adjustment = None
        if measured.times and not set(reservoir.timing.seasonal).isdisjoint(features.numeric):
            self.adjustment = Adjustment(reservoir, features.numeric, measured.times.wall[members])
        rows, _, seasons = self._adjusted(measured)
        self.rows = rows
        self.tabled = members if trusted is None else members[trusted]
        fitting, gap = None, 0
        if settings.temporal == "auto" and len(members) >= FEWEST_ROWS and features.numeric:
            reach, matches = min(settings.context_size, stop + REFRESH_EVERY), reservoir.matches[:stop]
            fitting = beside(lambda: Timeline(features.numbers(rows), members, matches, reach, seasons), "timeline")
            # A new record is hundreds of records from the newest member, so a member must not lean on those near it.
            gap = min(len(self.tabled) // 8, REFRESH_EVERY // 2) * min(len(self.tabled), TABLE_ROWS) // len(self.tabled)
            self.tabled = evenly(self.tabled, TABLE_ROWS)
        elif len(self.tabled) >= FEWEST_ROWS:
            # Rows that came twice are each other's neighbours, and would make all the others look lonely.
            self.tabled = np.delete(self.tabled, resent(features.table(rows[self.tabled]).features))
        self.scorer = Scorer(model, features.table(rows[self.tabled]).features, gap, settings.seed)
        sample = evenly(np.arange(len(self.tabled)), SAMPLED_LOGITS)
        logits = self.scorer.member_logits(sample)
        self.timeline = timeline = fitting.result() if fitting else None
        if timeline:
            median, high = _median_and_high(logits)
            self.table_traits = np.array([median, high - median], np.float32)
            self.time_scorer = TimeScorer(model, timeline.scales, timeline.traits, self.table_traits)
            logits = self._weigh(timeline, self.tabled[sample], logits)
        self.median_logit, self.usual_logit = _median_and_high(logits)
        # All that carries over from one record to the next.
        self.moving = [*self.meter.moving, self.outages.run, *(timeline.moving if timeline else ())]
        self.shape = self._shape()

    @property
    def is_usable(self) -> bool:
        """Whether it has a column to score."""
        return self.features.width > 0

    def reread(self, places: np.ndarray) -> np.ndarray:
        """The logits that the members at `places`, which are in order, would get as new records."""
        features = self.features.table(self.rows[places]).features
        own = np.isin(places, self.tabled)
        logits = np.empty(len(places))
        logits[own] = self.scorer.member_logits(self.tabled.searchsorted(places[own]))
        logits[~own] = self.scorer.logits(features[~own])
        return self._weigh(self.timeline, places, logits) if self.timeline else logits

    def reserve(self, count: int) -> None:
        """Have room for that many more records."""
        if self.timeline:
            self.timeline.reserve(count)

    def skip(self, rows: np.ndarray, matches: np.ndarray, settle: bool) -> None:
        """Move past raw rows that had these matches when they arrived. See `Timeline.skip`."""
        adjusted = self._adjusted(self.meter.measure(rows))
        mark_outages(self.outages.pins, alone(len(rows)), rows, np.zeros(len(rows), bool))
        if self.timeline:
            self.timeline.reserve(len(rows))
            self.timeline.skip(self.features.numbers(adjusted.rows), adjusted.seasons, matches, settle)

    def forget(self, ahead: int) -> None:
        """Let go of what only a refresh needs, and have room for that many records."""
        self.rows = np.empty((0, 0))
        if self.timeline:
            self.timeline.forget(ahead)

    def _adjusted(self, measured: Measured) -> Adjusted:
        if self.adjustment and measured.times:
            return adjust([self.adjustment], alone(len(measured.rows)), measured.rows, measured.times.wall)
        return Adjusted(measured.rows)

    def _weigh(self, timeline: Timeline, places: np.ndarray, table_logits: np.ndarray) -> np.ndarray:
        return time_logits([self.time_scorer], alone(len(places)), timeline.replay(places), table_logits)

    def _shape(self) -> str:
        """Contexts of one shape read the same columns in the same way, and so can read their rows together."""
        clock, features = self.meter.clock, self.features
        stages = bool(clock and clock.day_first), bool(self.adjustment), bool(self.timeline)
        slots = features.missing_slots.tolist(), [category.slots for category in features.categories]
        return sys.intern(repr((self.roles, features.sources.tolist(), clock and clock.source, stages, slots)))


def _median_and_high(logits: np.ndarray) -> tuple[float, float]:
    ordered = np.sort(logits)
    return float(ordered[len(logits) // 2]), float(ordered[-1 - len(logits) // 10])
