"""A first pass over a scored file: what it holds, and its worst incidents."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fomostream.cause import Measure
from fomostream.incident import Incident, Kind, Line, Severity
from fomostream.io.reasons import read_reason
from fomostream.keyed import Streams
from fomostream.paging.pager import Pager
from fomostream.report.outages import Worst
from fomostream.report.replay import replayed
from fomostream.report.scored import Chunk, as_read, read_scored
from fomostream.report.weeks import Weeks
from fomostream.schema.cells import MAX_COLUMNS, Records
from fomostream.schema.clock import Clock
from fomostream.schema.roles import JUDGED_ROWS
from fomostream.schema.timing import find_time
from fomostream.settings import Settings
from fomostream.stream.batch import Batch
from fomostream.stream.results import Results

# A silence ranks with an outlier of this score.
SILENT_SCORE = 5.0


@dataclass
class Extent:
    """Where a key's records are in the file."""

    first: int
    last: int = 0
    count: int = 0

    @property
    def spacing(self) -> float:
        return max((self.last - self.first) / max(self.count - 1, 1), 1)


class Survey:
    """Of the whole file, or of the key `only`.

    `source` is its incidents, or blank streams to find them with. If those do not give the file's scores, the incidents
    are estimated from its scores and reasons alone.
    """

    def __init__(
        self, path: Path, settings: Settings, key: str | None, only: str | None, source: Iterable[Incident] | Streams
    ) -> None:
        self.path, self.settings, self.key, self.only = path, settings, key, only
        self.statuses, self.flagged, self.size = Counter[str](), 0, 0
        self.extents: dict[str, Extent] = {}
        self.rates: set[str] = set()
        self.time_columns: list[str] = []
        self.clock: Clock | None = None
        self.has_offsets, self._weeks = False, Weeks()
        self._pager = pager = Pager(settings)
        streams = source if isinstance(source, Streams) else None
        exact, estimated = Worst(self._rank), Worst(self._rank)
        for chunk in read_scored(path):
            batch, results = self._take(chunk)
            if isinstance(source, Streams):
                self._keep(estimated, _closed(pager.follow_all(batch, results)))
            if streams and (lines := replayed(streams, chunk, batch)) is not None:
                self._keep(exact, _closed(lines))
            else:
                streams = None
        self.is_estimated = isinstance(source, Streams) and streams is None
        if isinstance(source, Streams):
            source = (streams.pager if streams else pager).ledger.open.values()
        self._keep(worst := estimated if self.is_estimated else exact, source)
        self.outages, self.counts, self.troubled = list(worst.outages.values()), worst.counts, len(worst.keys)
        self.incidents = [incident for outage in self.outages for incident in outage.incidents]
        self.weeks, held = self._weeks.main(), self._weeks.held
        # Of the times, or with none, of the positions.
        self.span = (held[self.weeks[0]][1], held[self.weeks[-1]][2]) if self.weeks else (0.0, self.size - 1.0)

    def instants(self, chunk: Chunk, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Or positions, where there is no time."""
        if self.clock is None:
            return chunk.fields.index.to_numpy(float)[rows]
        instants, offsets = self.clock.stamps(chunk.cells(self.time_columns, rows))
        self.has_offsets |= bool(offsets.any())
        return instants

    def bounds(self, incident: Incident) -> tuple[float, float]:
        """On the same axis. A silence that is open lasts to the end."""
        start, end = (incident.start, incident.end) if self.clock else (incident.first_record, incident.last_record)
        endless = incident.kind is Kind.SILENT and incident.resolution is None
        start, end = np.clip(np.nan_to_num([start, end], nan=self.span[0]), *self.span).tolist()
        return start, self.span[1] if endless else max(start, end)

    def _rank(self, incident: Incident) -> tuple[bool, float]:
        """Within a severity, a long incident can outrank a high one."""
        last = self.size if incident.kind is Kind.SILENT and not incident.resolution else incident.last_record
        records = (last - incident.first_record) / self.extents.get(incident.key, Extent(0)).spacing
        return incident.severity is Severity.CRITICAL, (incident.peak_score or SILENT_SCORE) * math.log2(2 + records)

    def _keep(self, worst: Worst, incidents: Iterable[Incident]) -> None:
        worst.keep(each for each in map(_as_read, incidents) if self.only in (None, each.key))

    def _take(self, chunk: Chunk) -> tuple[Batch, Results]:
        fields, keys, start = chunk.fields, chunk.texts(self.key), self.size
        rejected = dict.fromkeys(np.flatnonzero(fields["status"] == "rejected").tolist(), "")
        batch = Batch(Records((), np.empty((len(fields), 0)), {}), keys.tolist(), rejected)
        groups, self.size = batch.groups(), start + len(fields)
        if not start and groups:
            self._find_clock(chunk, max(groups.values(), key=len)[:JUDGED_ROWS])
        for key, rows in groups.items():
            extent = self.extents.setdefault(key, Extent(start + int(rows[0])))
            extent.last, extent.count = start + int(rows[-1]), extent.count + len(rows)
        own = fields if self.only is None else fields[keys == self.only]
        self.statuses.update(own["status"].value_counts().to_dict())
        self.flagged += int(own["is_outlier"].sum())
        instants = self.instants(chunk)
        if self.clock:
            # One absurd stamp must not set the axis.
            self._weeks.take(pd.Series(instants).dropna().rolling(min(5, len(instants)), center=True).median())
        results = Results.blank(len(fields))._replace(rejected=rejected)
        results.scores[:] = results.plain_scores[:] = fields["score"]
        results.p_values[:] = fields["p_value"]
        if self.clock:
            results.instants[:] = np.where(np.isnan(results.scores), np.nan, instants)
        reasons, names = fields["reason"].fillna("").to_numpy(), set(chunk.columns)
        for row in np.flatnonzero(self._pager.rules.suspects(results.scores, results.p_values)).tolist():
            results.suspects[row] = causes = read_reason(str(reasons[row]), names)
            self.rates.update(cause.column for cause in causes if cause.measure is not Measure.CELL)
        # The pager follows the level of these, to tell how an incident ended.
        troubled = {incident.first_column for incident in self._pager.ledger.open.values()}
        blamed = sorted(
            troubled.union(cause.column for causes in results.suspects.values() for cause in causes) & names
        )
        return batch._replace(records=Records(tuple(blamed), chunk.cells(blamed), {})), results

    def _find_clock(self, chunk: Chunk, rows: np.ndarray) -> None:
        names = [name for name in chunk.columns if name != self.key][:MAX_COLUMNS]
        sources = {name: index for index, name in enumerate(names)}
        timing = find_time(sources, chunk.cells(names, rows), self.settings)
        self.time_columns = [name for name in (timing.column, timing.time_of_day) if name is not None]
        if self.time_columns:
            places = {name: index for index, name in enumerate(self.time_columns)}
            self.clock = timing.clock(places, self.settings.timezone)


def _closed(lines: list[Line]) -> list[Incident]:
    return [line.incident for line in lines if line.incident.resolution]


def _as_read(incident: Incident) -> Incident:
    columns = [cause._replace(column=as_read(cause.column)) for cause in incident.causes]
    return replace(incident, key=as_read(incident.key), causes=columns, rows=[])
