"""The context as of one refresh, and the network conditioned on it: raw rows in, logits out."""

from typing import NamedTuple

import numpy as np

from fomostream.compiled.threads import beside, in_parts
from fomostream.model.kernels.copies import resent
from fomostream.model.kernels.gating import weigh
from fomostream.model.scorer import Model, Scorer
from fomostream.schema.features import Features
from fomostream.schema.roles import assign_roles
from fomostream.settings import Settings
from fomostream.signals.fitting import evenly
from fomostream.signals.scales import place
from fomostream.signals.timeline import FEWEST_ROWS, REFRESH_EVERY, Cursor, Timeline, Trace
from fomostream.stream.adjustment import Adjusted, Adjustment
from fomostream.stream.measuring import Measured, Meter, Place
from fomostream.stream.outages import Outages
from fomostream.stream.reservoir import Reservoir

# The table logits of this many members show what is usual.
SAMPLED_LOGITS = 64
# The matches compare a record with the whole context. Beside them, the table layers search this many of its rows.
TABLE_ROWS = 1280
# Rows that are weighed together. Their evidence stays in the cache.
ROWS_PER_PASS = 64


class Position(NamedTuple):
    """All that carries over from one record to the next, between refreshes."""

    place: Place
    cursor: Cursor | None
    blanks: int  # records in a row that have had no measurement


class Reading(NamedTuple):
    """What the network makes of some consecutive rows."""

    logits: np.ndarray
    table_logits: np.ndarray
    novel: np.ndarray  # it has a first-time category or gap, or is in an outage
    trace: Trace | None  # None where the order of rows is not used
    measured: Measured
    adjusted: Adjusted
    blanks: int

    @property
    def after(self) -> Position:
        return Position(self.measured.after, self.trace.cursor if self.trace else None, self.blanks)


class Context:
    """Made from the reservoir's rows before `stop` alone, so that saved state gives the same context."""

    def __init__(
        self, reservoir: Reservoir, stop: int, settings: Settings, model: Model, trusted: np.ndarray | None = None
    ) -> None:
        """The table layers see only the `trusted` of the members, if that is given."""
        self.members = members = reservoir.members(settings.context_size, stop)
        raw, names = reservoir.values[:stop], reservoir.names
        self.roles = assign_roles(names, raw[members], settings, reservoir.timing.roles)
        self.meter = Meter(reservoir, stop)
        measured = self.meter.replay(raw)
        self.features = Features(self.roles, names, measured.rows[members])
        self.outages = Outages(self.features, self.roles, raw, members)
        self.adjustment = None
        if measured.times and not set(reservoir.timing.seasonal).isdisjoint(self.features.numeric):
            self.adjustment = Adjustment(reservoir, self.features.numeric, measured.times.wall[members])
        rows, _, seasons = self._adjusted(measured)
        self.rows = rows
        self.tabled = members if trusted is None else members[trusted]
        fitting, gap = None, 0
        if settings.temporal == "auto" and len(members) >= FEWEST_ROWS and self.features.numeric:
            reach, matches = min(settings.context_size, stop + REFRESH_EVERY), reservoir.matches[:stop]
            fitting = beside(lambda: Timeline(self.features.numbers(rows), members, matches, reach, seasons))
            # A new record is hundreds of records from the newest member, so a member must not lean on those near it.
            gap = min(len(self.tabled) // 8, REFRESH_EVERY // 2) * min(len(self.tabled), TABLE_ROWS) // len(self.tabled)
            self.tabled = evenly(self.tabled, TABLE_ROWS)
        elif len(self.tabled) >= FEWEST_ROWS:
            # Rows that came twice are each other's neighbours, and would make all the others look lonely.
            self.tabled = np.delete(self.tabled, resent(self.features.table(rows[self.tabled]).features))
        self.scorer = Scorer(model, self.features.table(rows[self.tabled]).features, gap, settings.seed)
        sample = evenly(np.arange(len(self.tabled)), SAMPLED_LOGITS)
        logits = self.scorer.member_logits(sample)
        self.timeline = timeline = fitting.result() if fitting else None
        if timeline:
            median, high = _median_and_high(logits)
            self.table_traits = np.array([median, high - median], np.float32)
            self.weighing = model.gates.encode(timeline.traits, self.table_traits)
            logits = self._weigh(timeline, timeline.replay(self.tabled[sample]), logits)
        self.start = Position(measured.after, timeline.start if timeline else None, self.outages.start)
        self.median_logit, self.usual_logit = _median_and_high(logits)

    @property
    def is_usable(self) -> bool:
        """Whether it has a column to score."""
        return self.features.width > 0

    def read(self, rows: np.ndarray, position: Position) -> Reading:
        """For raw `rows`, as the records that come at `position`."""
        measured = self.meter.measure(rows, position.place)
        adjusted = self._adjusted(measured)
        features, numbers, novel = self.features.table(adjusted.rows)
        outage, blanks = self.outages.follow(rows, position.blanks)
        novel |= outage
        if self.timeline is None or position.cursor is None:
            logits = self.scorer.logits(features)
            return Reading(logits, logits, novel, None, measured, adjusted, blanks)
        trace = self.timeline.follow(numbers, position.cursor, adjusted.seasons)
        self.timeline.discount_drift(features, trace.statistics)
        table_logits = self.scorer.logits(features)
        logits = self._weigh(self.timeline, trace.statistics, table_logits)
        return Reading(logits, table_logits, novel, trace, measured, adjusted, blanks)

    def reread(self, places: np.ndarray) -> np.ndarray:
        """The logits that the members at `places`, which are in order, would get as new records."""
        features = self.features.table(self.rows[places]).features
        own = np.isin(places, self.tabled)
        logits = np.empty(len(places))
        logits[own] = self.scorer.member_logits(self.tabled.searchsorted(places[own]))
        logits[~own] = self.scorer.logits(features[~own])
        return self._weigh(self.timeline, self.timeline.replay(places), logits) if self.timeline else logits

    def _adjusted(self, measured: Measured) -> Adjusted:
        if self.adjustment and measured.times:
            return self.adjustment.apply(measured.rows, measured.times.wall)
        return Adjusted(measured.rows)

    def _weigh(self, timeline: Timeline, statistics: np.ndarray, table_logits: np.ndarray) -> np.ndarray:
        if len(statistics) <= ROWS_PER_PASS:
            return weigh(self.weighing, place(timeline.scales, statistics), table_logits)

        def passes(part: slice) -> list[np.ndarray]:
            cuts = (
                slice(start, min(start + ROWS_PER_PASS, part.stop))
                for start in range(part.start, part.stop, ROWS_PER_PASS)
            )
            return [self._weigh(timeline, statistics[cut], table_logits[cut]) for cut in cuts]

        return np.concatenate([logits for part in in_parts(passes, len(statistics)) for logits in part])


def _median_and_high(logits: np.ndarray) -> tuple[float, float]:
    ordered = np.sort(logits)
    return float(ordered[len(logits) // 2]), float(ordered[-1 - len(logits) // 10])
