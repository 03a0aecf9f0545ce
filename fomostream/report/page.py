"""Put the report together."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from fomostream.errors import InputError
from fomostream.incident import Incident, Kind
from fomostream.io.incident_lines import rfc_3339
from fomostream.io.reasons import readable, reason
from fomostream.report.plot import NUMBERED, draw_incident, draw_overview, printable
from fomostream.report.survey import Survey
from fomostream.report.traces import Trace, fill
from fomostream.schema.roles import listing

LANES, LISTED, OVERVIEW_COLUMNS = 30, 50, 3
# An incident is drawn with at least this many of its key's records before it, and a third as many after.
LEAD = 300
OVERVIEW_BINS, INCIDENT_BINS = 1200, 600
ESTIMATED = (
    "These incidents are estimated, and may differ from the run's: scoring its records again gave other scores. "
    "For the run's own, give report the same options. Saved state and verdicts cannot be made up for."
)

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("fomostream.report", "."), autoescape=True)


class Section(NamedTuple):
    """One scored file's part of a page. `table` is rows of text, with a header."""

    title: str
    survey: Survey
    note: str = ""
    table: Sequence[Sequence[str]] = ()


def write_report(output: Path, title: str, sections: Sequence[Section]) -> None:
    page = _TEMPLATES.get_template("page.html").render(title=title, sections=[_drawn(each) for each in sections])
    output.write_text(page, encoding="utf-8", errors="replace")


def describe(survey: Survey, incident: Incident) -> dict[str, Any]:
    """In words."""
    start, end = survey.bounds(incident)
    # Causes that are read from a reason do not know their time of week.
    causes = [cause._replace(wall=None) if survey.is_estimated else cause for cause in incident.causes]
    told = reason([readable(cause) for cause in causes]) or "unusual records, though no one column stands out"
    return {
        "id": incident.id,
        "severity": incident.severity,
        "key": incident.key,
        "what": "no records" if incident.kind is Kind.SILENT else told,
        "start": (rfc_3339(round(start)) or "").replace("T", " ")[:-1] if survey.clock else f"record {start:,.0f}",
        "length": str(timedelta(seconds=round(end - start))) if survey.clock else f"{end - start + 1:,.0f} records",
        "peak": "" if incident.peak_score is None else f"{incident.peak_score:.1f}",
        "outcome": incident.resolution or "still open",
    }


def as_text(survey: Survey) -> list[str]:
    """The worst incidents, for a terminal."""
    fields = ("id", "severity", "start", "key", "what", "outcome")
    worst = (describe(survey, incident) for incident in survey.incidents[:NUMBERED])
    return [printable("  ".join(told[name] for name in fields if told[name])) for told in worst]


def _drawn(section: Section) -> dict[str, Any]:
    survey = section.survey
    if not survey.size:
        raise InputError(f"{survey.path} holds no records")
    if survey.only is not None and survey.only not in survey.extents:
        raise InputError(
            f"--key {survey.only!r} is no column and no key. The keys are: {listing(survey.extents) or 'none'}"
        )
    keys = list(dict.fromkeys(incident.key for incident in survey.incidents))
    firsts = (cause for incident in survey.incidents for cause in incident.causes[:1])
    blamed = Counter(cause.column for cause in firsts if not isinstance(cause.value, str))
    one = "" if survey.key is None else survey.only
    columns = [name for name, _ in blamed.most_common(OVERVIEW_COLUMNS)] if one is not None else []
    overview = [Trace(one, column, *_whole(survey, one), OVERVIEW_BINS) for column in (*columns, None)]
    close_ups = [_close_up(survey, incident) for incident in survey.incidents[:NUMBERED]]
    fill([*overview, *(trace for traces in close_ups for trace in traces)], survey)
    incidents = [describe(survey, incident) for incident in survey.incidents[:LISTED]]
    for told, incident, traces in zip(incidents, survey.incidents, close_ups, strict=False):
        told["figure"] = draw_incident(survey, incident, traces)
    figure = draw_overview(survey, keys[:LANES], overview) if survey.extents else ""
    return section._asdict() | {"incidents": incidents, "figure": figure, "troubled": len(keys), "lanes": LANES}


def _whole(survey: Survey, key: str | None) -> tuple[int, int]:
    extent = None if key is None else survey.extents.get(key)
    return (extent.first, extent.last) if extent else (0, survey.size)


def _close_up(survey: Survey, incident: Incident) -> list[Trace]:
    lead = max(LEAD * survey.extents[incident.key].spacing, incident.last_record - incident.first_record)
    columns = [name for name, value, *_ in incident.causes if not isinstance(value, str)]
    span = incident.first_record - lead, incident.last_record + lead / 3
    traces = [Trace(incident.key, column, *span, INCIDENT_BINS) for column in columns]
    return traces or [Trace(incident.key, None, *span, INCIDENT_BINS)]
