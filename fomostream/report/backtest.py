"""Score a file once, and page it at three sensitivities."""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

import numpy as np

from fomostream.errors import InputError
from fomostream.incident import Incident, Kind, Line, Severity
from fomostream.io.incident_lines import Deliver, rfc_3339
from fomostream.io.pipe import Pipe
from fomostream.io.plan_file import PlanFile
from fomostream.io.protocols import Source
from fomostream.io.sink import TextSink
from fomostream.io.tally import Tally
from fomostream.keyed import Streams
from fomostream.paging.pager import Pager
from fomostream.report.faults import Faults
from fomostream.report.survey import Survey
from fomostream.report.weeks import FIRST_MONDAY
from fomostream.schema.stamps import WEEK
from fomostream.settings import Span, show_span
from fomostream.stream.batch import Batch
from fomostream.stream.results import Results

# On either side of the default. Any other sensitivity gets a tenth of itself, and ten times.
KEEN, STRICT, KEENEST = 1000, 1_000_000, 100
# With no time, incidents are counted in this many parts of the file.
PARTS = 5


@dataclass
class Trial:
    """One sensitivity."""

    every: Span | None
    pager: Pager
    openings: list[Line] = field(default_factory=list)
    latest: dict[str, Incident] = field(default_factory=dict)

    def take(self, lines: list[Line]) -> None:
        for record, incident, is_update in lines:
            self.latest[incident.id] = incident = replace(incident, rows=[])
            if not (incident.resolution or is_update):
                self.openings.append(Line(record, incident))


class Backtest:
    """The middle one of its `trials` is the run's own. `deliver` gets that one's lines."""

    def __init__(self, streams: Streams, deliver: Deliver | None = None) -> None:
        self.streams, self.deliver, self.tally = streams, deliver, Tally()
        self.faults = Faults(streams.routing.labels) if streams.routing.labels else None
        own = streams.settings.false_incident_every
        keen = KEEN if own is None else own / 10 if isinstance(own, timedelta) else max(own // 10, KEENEST)
        others = [
            (every, replace(streams.settings, false_incident_every=every))
            for every in (keen, 10 * own if own else STRICT)
        ]
        self.trials = [Trial(every, Pager(settings)) for every, settings in others]
        self.trials.insert(1, Trial(own, streams.pager))
        streams.suspects = self.trials[0].pager.rules

    def run(self, source: Source, scored: Path, planned: PlanFile | None = None) -> Survey:
        with scored.open("wb") as sink:
            Pipe(self.streams, self.tally, None, self._take, planned=planned).run(source, TextSink(sink))
        if not self.tally.records["scored"]:
            raise InputError("no record was scored, so there is nothing to test")
        for trial in self.trials:
            trial.latest |= {each.id: each for each in trial.pager.ledger.open.values()}
        # The report goes by the clock that the run has found.
        schemas = (key.schema for key in self.streams.keys.values())
        settings, timed = self.streams.settings, next((each for each in schemas if each.time is not None), None)
        if timed:
            settings = replace(settings, time=timed.time, date_order="dmy" if timed.day_first else "mdy")
        return Survey(scored, settings, self.streams.routing.key, None, self.trials[1].latest.values())

    def table(self, survey: Survey) -> list[list[str]]:
        """Incidents by the week in which they began, and then what the labels say of them."""
        flags = (
            "the default" if each.every is None else f"--false-incident-every {show_span(each.every)}"
            for each in self.trials
        )
        origin, length = (FIRST_MONDAY, WEEK) if survey.clock else (0, survey.size // PARTS + 1)
        counts = [
            Counter(int((survey.bounds(incident)[0] - origin) // length) for _, incident, _ in trial.openings)
            for trial in self.trials
        ]
        rows = [["incidents", *flags]]
        held = survey.weeks if survey.clock else range((survey.size - 1) // length + 1)
        for part in sorted(set(held).union(*counts)):
            start = origin + part * length
            name = f"week of {(rfc_3339(start) or '')[:10]}" if survey.clock else f"from record {start:,}"
            rows.append([name, *(f"{each[part]:,}" for each in counts)])
        rows.append(["in all", *(f"{len(each.openings):,}" for each in self.trials)])
        severities = [Counter(incident.severity for incident in each.latest.values()) for each in self.trials]
        rows.append(["of those, critical", *(f"{each[Severity.CRITICAL]:,}" for each in severities)])
        groups = [{incident.group for incident in each.latest.values()} for each in self.trials]
        rows.append(["groups", *(f"{len(each):,}" for each in groups)])
        if self.faults is not None:
            outcomes = [self.faults.meet(each.openings, each.latest, survey.extents) for each in self.trials]
            rows.append(
                ["faults caught", *(f"{len(each.records_late):,} of {len(self.faults):,}" for each in outcomes)]
            )
            rows.append(["false incidents", *(f"{each.false:,}" for each in outcomes)])
            rows.append(["median delay", *(_delay(each.records_late, each.seconds_late) for each in outcomes)])
        return rows

    def _take(self, batch: Batch, results: Results) -> None:
        if self.deliver:
            self.deliver(batch, results)
        if self.faults is not None:
            self.faults.take(batch, results)
        # No sensitivity changes which keys are unlike their peers.
        unlike = [line for line in results.lines if line.incident.kind is Kind.UNLIKE]
        for trial in self.trials:
            is_own = trial.pager is self.streams.pager
            trial.take(results.lines if is_own else trial.pager.follow_all(batch, results) + unlike)


def _delay(records: list[float], seconds: list[float]) -> str:
    if not records:
        return ""
    time = np.median(seconds)
    return f"{np.median(records):,.0f} record(s)" + ("" if np.isnan(time) else f", {timedelta(seconds=round(time))}")
