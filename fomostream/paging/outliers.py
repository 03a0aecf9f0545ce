"""One key's evidence of a fault, as it builds up and fades. Only suspect records take any work."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fomostream.incident import Incident, Kind, Resolution, incident_id
from fomostream.isolation import rejecting
from fomostream.paging.ledger import Ledger
from fomostream.paging.rules import Rules, direction
from fomostream.schema.cells import LARGEST, Records
from fomostream.stream.results import Cause, Measure, Results

# Each record with no weight takes this much off the evidence. An open incident goes on while half of it is there.
LEAK, ONGOING = 0.12, 0.5
# An incident closes after this many records without, so a fault that flaps faster is one incident.
QUIET = 60
# After a record like a dismissed alarm, this many are its aftermath, and count for nothing.
AFTERMATH = 24
# A level is known from this many records.
LEVEL_RECORDS = 16


class Scored(NamedTuple):
    """A batch as a pager sees it."""

    records: Records
    positions: np.ndarray
    results: Results


@dataclass
class Level:
    """The column that opened an incident, during it and since."""

    column: str
    direction: int
    before: float  # NaN if it has no plain level
    # Sums and counts.
    during: list[float] = field(default_factory=lambda: [0.0, 0])
    since: list[float] = field(default_factory=lambda: [0.0, 0])

    def has_stayed(self) -> bool:
        """A slight shift is learned bit by bit, so its scores fall though it has not ended."""
        if min(self.during[1], self.since[1]) < LEVEL_RECORDS:
            return False
        during, since = (total / count for total, count in (self.during, self.since))
        return abs(since - during) < abs(since - self.before)


@dataclass
class Watch:
    """Saved with a pager. Counts are of the key's own records."""

    key: str
    count: int = 0
    # The count and the time of the first record that had one.
    origin: tuple[int, float] | None = None
    evidence: float = 0
    # The counts at which the evidence last grew, an incident was last borne out, and the last aftermath ends.
    weighed: int = 0
    borne_out: int = 0
    muted_until: int = 0
    # The position and the time of the record at which the evidence began to grow.
    onset: tuple[int, float] = (0, math.nan)
    # For each column that was lately to blame, what it was first expected to be, and the count when it last was.
    troubled: dict[str, tuple[float, int]] = field(default_factory=dict)
    level: Level | None = None

    def follow(self, scored: Scored, rows: np.ndarray, notable: list[int], rules: Rules, ledger: Ledger) -> None:
        """Take the key's next `rows`. The `notable` ones are suspects, dismissed, or end in a new normal."""
        results, first = scored.results, self.count
        if self.origin is None and not math.isnan(results.instants[rows[-1]]):
            timed = int(np.argmin(np.isnan(results.instants[rows])))
            self.origin = first + timed, float(results.instants[rows[timed]])
        for row, index in zip(notable, rows.searchsorted(notable).tolist() if notable else (), strict=True):
            self._pass(scored, rows[self.count - first : index], ledger)
            if results.dismissed[row]:
                self.muted_until = self.count + AFTERMATH
            elif row in results.suspects and self.count >= self.muted_until:
                with rejecting(row, results.rejected.setdefault):
                    self._weigh(scored, row, rules, ledger)
            self._pass(scored, rows[index : index + 1], ledger)
            if row in results.promotions:
                ledger.close(self.key, Kind.OUTLIER, Resolution.NEW_NORMAL, row, int(scored.positions[row]))
                self.evidence = 0
        self._pass(scored, rows[self.count - first :], ledger)

    def _pass(self, scored: Scored, rows: np.ndarray, ledger: Ledger) -> None:
        """Count these rows, which add no evidence."""
        count, self.count = self.count, self.count + len(rows)
        if not len(rows) or (self.key, Kind.OUTLIER) not in ledger.open:
            return
        left, (names, values, _) = max(self.borne_out + QUIET - count, 0), scored.records
        if self.level and self.level.column in names:
            cells = values[rows[int(count == self.borne_out) : left + 1], names.index(self.level.column)]
            numbers = cells[np.abs(cells) <= LARGEST]
            self.level.since[0] += float(numbers.sum())
            self.level.since[1] += len(numbers)
        if left < len(rows):
            resolution = Resolution.NEW_NORMAL if self.level and self.level.has_stayed() else Resolution.ENDED
            ledger.close(self.key, Kind.OUTLIER, resolution, int(rows[left]), int(scored.positions[rows[left]]))

    def _weigh(self, scored: Scored, row: int, rules: Rules, ledger: Ledger) -> None:
        results, incident = scored.results, ledger.open.get((self.key, Kind.OUTLIER))
        score, record, time = float(results.plain_scores[row]), int(scored.positions[row]), float(results.instants[row])
        pace = (time - self.origin[1]) / max(self.count - self.origin[0], 1) if self.origin else math.nan
        weight = rules.weight(score, float(results.p_values[row]), pace, incident is not None)
        if weight <= 0:
            return
        causes = rules.allowed(results.suspects[row], self._note_trouble(results.suspects[row]))
        if results.suspects[row] and not causes:
            return
        self.evidence = max(self.evidence - LEAK * (self.count - self.weighed - 1), 0)
        self.onset = self.onset if self.evidence else (record, time)
        self.evidence, self.weighed = min(self.evidence + weight, 1), self.count
        if self.evidence < (ONGOING if incident else 1):
            return
        latest = self._extended(incident or self._opened(causes, ledger), scored, row, causes)
        if incident:
            ledger.enter(latest)
        else:
            ledger.announce(latest, row, record)
        self.borne_out = self.count

    def _note_trouble(self, causes: list[Cause]) -> dict[str, float]:
        """Return what was first expected of the columns that were in trouble already."""
        before = {name: first for name, (first, last) in self.troubled.items() if self.count - last < QUIET}
        self.troubled = {name: self.troubled[name] for name in before}
        for cause in causes:
            if not isinstance(cause.expected, str):
                self.troubled[cause.column] = before.get(cause.column, cause.expected), self.count
        return before

    def _opened(self, causes: list[Cause], ledger: Ledger) -> Incident:
        (record, time), self.level = self.onset, None
        if causes:
            plain = causes[0].measure is Measure.CELL and causes[0].wall is None and direction(causes[0])
            before = self.troubled[causes[0].column][0] if plain else math.nan
            self.level = Level(causes[0].column, direction(causes[0]), before)
        id, column = (
            incident_id(ledger.partition, self.key, Kind.OUTLIER, record, time),
            causes[0].column if causes else "",
        )
        return Incident(id, Kind.OUTLIER, self.key, record, record, time, time, first_column=column)

    def _extended(self, incident: Incident, scored: Scored, row: int, causes: list[Cause]) -> Incident:
        (names, values, _), results, level = scored.records, scored.results, self.level
        incident = replace(incident, last_record=int(scored.positions[row]), end=float(results.instants[row]))
        if incident.peak_score is None or results.scores[row] > incident.peak_score:
            columns = [(cause.column, cause.value, cause.expected) for cause in causes] or incident.columns
            incident = replace(incident, peak_score=float(results.scores[row]), columns=columns)
        if level:
            level.since = [0.0, 0]
        # The records just after a fault score high too, but are not like it.
        if level and causes and (causes[0].column, direction(causes[0])) == (level.column, level.direction):
            level.during[0] += math.nan if isinstance(causes[0].value, str) else causes[0].value
            level.during[1] += 1
            if level.during[1] == 2 ** len(incident.rows):
                cells = {name: cell for name, cell in zip(names, values[row].tolist(), strict=True) if cell == cell}
                incident = replace(incident, rows=[*incident.rows, cells])
        return incident
