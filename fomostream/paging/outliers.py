"""One key's CUSUM, and the incidents that it opens and closes. Only suspect records take any work."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fomostream.cause import Cause, Measure, Symptom
from fomostream.incident import Incident, Kind, Resolution, Severity, incident_id
from fomostream.isolation import rejecting
from fomostream.paging.groups import Pace
from fomostream.paging.ledger import Ledger
from fomostream.paging.levels import Level
from fomostream.paging.rules import CRITICAL, LEAK, ONGOING, WARNING, Rules
from fomostream.schema.cells import Records
from fomostream.stream.plans import NO_PLANS, Plans
from fomostream.stream.results import Results

# After a record like a dismissed alarm, this many count for nothing.
AFTERMATH = 24
# After a gross fault, long averages can stay high for this many records.
ECHO = 64
# A column is back once it is within this share of how far it went, and is not plainly off.
BACK_SHARE = 0.2
# A column is plainly off with the first blame if it is also beyond the second of its spreads, and else with the third.
PLAIN_BLAME, PLAIN_SPREADS, GROSS_BLAME = 100.0, 4.0, 400.0
# That is news if it is this many times as far off as it has been lately, which fades by the second with each record.
NEWS, FADING = 4.0, 0.96
# So many in a row open an incident of their own, once the open one has had this many records to show what it is.
NEWS_RECORDS, ONSET_RECORDS = 3, 16
# An incident is worse once its column is this many times as far off as at its last line.
WORSE = 2.0
# One that opens within this many times the calm that closed the last is flapping, and needs as many times the calm.
FLAPPING = 3
# What a column was first expected to be is kept for this many records after it was last to blame.
TROUBLE_RECORDS = 60


class Scored(NamedTuple):
    """A batch as a pager sees it."""

    records: Records
    positions: np.ndarray
    results: Results
    plans: Plans = NO_PLANS


@dataclass(slots=True)
class Watch:
    """Saved with a pager. Counts are of the key's own records."""

    key: str
    count: int = 0
    # The count and the time of the first record that had one.
    origin: tuple[int, float] | None = None
    # The count and the position of the first that it has followed.
    entrance: tuple[int, int] | None = None
    evidence: float = 0
    # The counts at which the evidence last grew, an incident was last borne out, and the last aftermath ends.
    weighed: int = -1
    borne_out: int = 0
    muted_until: int = 0
    # The position and the time of the record at which the evidence, or the news, began.
    onset: tuple[int, float] = (0, math.nan)
    # For each column that was lately to blame, what it was first expected to be, and the count when it last was.
    troubled: dict[str, tuple[float, int]] = field(default_factory=dict)
    # The calm records that closed the last incident.
    closed_after: int = 0
    # Of the open one: the count when it opened, its factor on the calm, how far off each column has lately been, how
    # far its first was at its last line, and the latest records in a row that were news.
    opened: int = 0
    patience: int = 1
    farthest: dict[str, float] = field(default_factory=dict)
    told: float = math.inf
    news: int = 0
    level: Level | None = None

    def follow(self, scored: Scored, rows: np.ndarray, notable: list[int], rules: Rules, ledger: Ledger) -> None:
        """Take the key's next `rows`. The `notable` ones are suspects, dismissed, or end in a new normal."""
        results, first = scored.results, self.count
        self.entrance = self.entrance or (first, int(scored.positions[rows[0]]))
        if self.origin is None and not math.isnan(results.instants[rows[-1]]):
            timed = int(np.argmin(np.isnan(results.instants[rows])))
            self.origin = first + timed, float(results.instants[rows[timed]])
        for row, index in zip(notable, rows.searchsorted(notable).tolist() if notable else (), strict=True):
            self._pass(scored, rows[self.count - first : index], rules, ledger)
            if results.dismissed[row]:
                self.muted_until = self.count + AFTERMATH
            elif row in results.suspects and self.count >= self.muted_until:
                with rejecting(row, results.rejected.setdefault):
                    self._weigh(scored, row, rules, ledger)
            self._pass(scored, rows[index : index + 1], rules, ledger)
            if row in results.promotions:
                ledger.close(self.key, Kind.OUTLIER, Resolution.NEW_NORMAL, row, int(scored.positions[row]))
                self.evidence = 0
        self._pass(scored, rows[self.count - first :], rules, ledger)

    def mute(self) -> None:
        """An operator has closed its incident. The next record, which the verdict may not have reached, opens none."""
        self.evidence, self.muted_until = 0, self.count + 1

    def _pass(self, scored: Scored, rows: np.ndarray, rules: Rules, ledger: Ledger) -> None:
        """Count these rows, which add no evidence."""
        count, self.count = self.count, self.count + len(rows)
        if not len(rows) or (incident := ledger.open.get((self.key, Kind.OUTLIER))) is None:
            return
        calm = count - self.borne_out + np.arange(len(rows))
        is_over = rules.is_over(calm / self.patience, (scored.results.instants[rows] - incident.end) / self.patience)
        left, (names, values, _) = int(is_over.argmax()) if is_over.any() else len(rows), scored.records
        if self.level and self.level.column in names:
            self.level.take_calm(values[rows[int(count == self.borne_out) : left + 1], names.index(self.level.column)])
        if left < len(rows):
            self.closed_after, self.evidence = int(calm[left]), 0
            resolution = Resolution.NEW_NORMAL if self.level and self.level.has_stayed() else Resolution.ENDED
            ledger.close(self.key, Kind.OUTLIER, resolution, int(rows[left]), int(scored.positions[rows[left]]))

    def _weigh(self, scored: Scored, row: int, rules: Rules, ledger: Ledger) -> None:
        results, incident = scored.results, ledger.open.get((self.key, Kind.OUTLIER))
        score, record, time = float(results.plain_scores[row]), int(scored.positions[row]), float(results.instants[row])
        pace = (time - self.origin[1]) / max(self.count - self.origin[0], 1) if self.origin else math.nan
        if (gain := rules.gain(score, float(results.p_values[row]), pace)) <= 0:
            return
        causes = rules.allowed(results.suspects[row], self._note_trouble(results.suspects[row]))
        if results.suspects[row] and (not causes or self._are_back(causes)):
            return
        missed, self.weighed = self.count - self.weighed - 1, self.count
        self.evidence, news = max(self.evidence - LEAK * missed, 0), self._news(causes) if incident else []
        self.news = (1 if missed else self.news + 1) if news else 0
        if self.news == 1 or not self.evidence:
            self.onset = record, time
        is_slight = bool(causes) and all(cause.symptom is Symptom.SLIGHT for cause in causes)
        self.evidence = min(self.evidence + gain, WARNING if is_slight else CRITICAL)
        if self.evidence < (ONGOING if incident else WARNING):
            return
        if incident is None:
            self.patience = FLAPPING if self.count - self.borne_out <= FLAPPING * self.closed_after else 1
        self.borne_out = self.count
        if self.news >= NEWS_RECORDS:
            ledger.close(self.key, Kind.OUTLIER, Resolution.SUPERSEDED, row, record)
            incident, causes, self.news = None, news + [cause for cause in causes if cause not in news], 0
        if incident is None:
            incident = self._extended(self._opened(causes, ledger), scored, row, causes)
            ledger.begin(incident, Pace(pace if pace > 0 else 0, self._spacing(record)), row, record)
        elif self.news:
            ledger.enter(replace(incident, last_record=record, end=time))
        else:
            latest, is_new = self._extended(incident, scored, row, causes), self.count - self.opened < ONSET_RECORDS
            change = self.farthest.get(incident.first_column, 0)
            is_worse = latest.severity is not incident.severity or (change > WORSE * self.told and not is_new)
            self.told = change if is_worse or is_new else self.told
            if is_worse and rules.updates:
                ledger.announce(latest, row, record, is_update=True)
            else:
                ledger.enter(latest)

    def _spacing(self, record: int) -> float:
        count, position = self.entrance or (0, 0)
        return max((record - position) / max(self.count - count, 1), 1)

    def _are_back(self, causes: list[Cause]) -> bool:
        """Just after a gross fault its columns still score high, though their values are normal again."""
        is_recent = self.count - self.borne_out <= ECHO and self.level is not None and self.level.is_one_sided
        return is_recent and all(
            abs(each.offset) < BACK_SHARE * self.farthest.get(each.column, 0)
            and not abs(each.offset) > PLAIN_SPREADS * each.spread
            for each in causes
        )

    def _news(self, causes: list[Cause]) -> list[Cause]:
        """Those that are another column's fault, or a much worse one."""
        if self.count - self.opened < ONSET_RECORDS or not self.farthest:
            return []
        return [
            each
            for each in causes
            if each.blame >= (PLAIN_BLAME if abs(each.offset) > PLAIN_SPREADS * each.spread else GROSS_BLAME)
            and _distance(each) > NEWS * self.farthest.get(each.column, 0)
        ]

    def _note_trouble(self, causes: list[Cause]) -> dict[str, float]:
        """Return what was first expected of the columns that were in trouble already."""
        before = {name: first for name, (first, last) in self.troubled.items() if self.count - last < TROUBLE_RECORDS}
        self.troubled = {name: self.troubled[name] for name in before}
        for cause in causes:
            if not isinstance(cause.expected, str):
                self.troubled[cause.column] = before.get(cause.column, cause.expected), self.count
        return before

    def _opened(self, causes: list[Cause], ledger: Ledger) -> Incident:
        (record, time), self.level, self.opened = self.onset, None, self.count
        self.farthest = {}
        if causes:
            first = causes[0]
            is_plain = first.measure is Measure.CELL and first.wall is None and first.column in self.troubled
            before = self.troubled[first.column][0] if is_plain else math.nan
            self.level, self.told = (
                Level(first.column, 1 if first.offset > 0 else -1, before, first.spread),
                _distance(first),
            )
        id = incident_id(ledger.partition, self.key, Kind.OUTLIER, record, time)
        column = causes[0].column if causes else ""
        return Incident(id, Kind.OUTLIER, self.key, record, record, time, time, Severity.WARNING, first_column=column)

    def _extended(self, incident: Incident, scored: Scored, row: int, causes: list[Cause]) -> Incident:
        (names, values, _), results, level = scored.records, scored.results, self.level
        severity = Severity.CRITICAL if self.evidence >= CRITICAL else incident.severity
        record, time = int(scored.positions[row]), float(results.instants[row])
        incident = replace(incident, last_record=record, end=time, severity=severity)
        if incident.peak_score is None or results.scores[row] > incident.peak_score:
            incident = replace(incident, peak_score=float(results.scores[row]), causes=causes or incident.causes)
        for cause in causes:
            self.farthest[cause.column] = max(FADING * self.farthest.get(cause.column, 0), _distance(cause))
        if level and level.take_fault(causes) and level.during[0] == 2 ** len(incident.rows):
            cells = dict(zip(names, values[row].tolist(), strict=True)) | results.rates.get(row, {})
            cells = {name: cell for name, cell in cells.items() if cell == cell}
            incident = replace(incident, rows=[*incident.rows, cells])
        return incident


def _distance(cause: Cause) -> float:
    """Text and a missing cell are as far off as can be."""
    return math.inf if math.isnan(cause.offset) else abs(cause.offset)
