"""Put the report together."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from fomostream.errors import InputError
from fomostream.incident import Incident, Kind
from fomostream.io.incident_lines import rfc_3339
from fomostream.io.reasons import readable, reason
from fomostream.report.outages import Outage
from fomostream.report.plot import NUMBERED, draw_incident, draw_overview, printable
from fomostream.report.survey import Survey
from fomostream.report.traces import Trace, fill
from fomostream.schema.roles import listing

LANES, LISTED, OVERVIEW_COLUMNS = 30, 50, 3
# A terminal gets this many incidents of one group, so that it does not crowd out the rest.
TOLD_MEMBERS = 4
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
    # Causes that are read from a reason do not know their time of week.
    causes = [cause._replace(wall=None) if survey.is_estimated else cause for cause in incident.causes]
    told = reason([readable(cause) for cause in causes]) or "unusual records, though no one column stands out"
    return {
        "id": incident.id,
        "severity": incident.severity,
        "key": incident.key,
        "what": "no records" if incident.kind is Kind.SILENT else told,
        **_span(survey, *survey.bounds(incident)),
        "peak": "" if incident.peak_score is None else f"{incident.peak_score:.1f}",
        "outcome": incident.resolution or "still open",
    }


def as_text(survey: Survey) -> list[str]:
    """The worst incidents, for a terminal."""
    fields = ("id", "severity", "start", "group", "key", "what", "outcome")
    worst = (
        describe(survey, incident) | {"group": f"1 of {outage.size:,} in {incident.group}" * (outage.size > 1)}
        for outage in survey.outages
        for incident in outage.incidents[:TOLD_MEMBERS]
    )
    return [printable("  ".join(told[name] for name in fields if told[name])) for told in islice(worst, NUMBERED)]


def _span(survey: Survey, start: float, end: float) -> dict[str, str]:
    if not survey.clock:
        return {"start": f"record {start:,.0f}", "length": f"{end - start + 1:,.0f} records"}
    since = (rfc_3339(round(start)) or "").replace("T", " ")[:-1]
    return {"start": since, "length": str(timedelta(seconds=round(end - start)))}


def _row(survey: Survey, outage: Outage) -> dict[str, Any]:
    """A group reads as its worst incident does, but for what they have together."""
    members = [describe(survey, incident) for incident in outage.incidents]
    starts, ends = zip(*map(survey.bounds, outage.incidents), strict=True)
    together = {
        "id": outage.incidents[0].group,
        "key": ", ".join(dict.fromkeys(each["key"] for each in members)),
        "outcome": ", ".join(dict.fromkeys(each["outcome"] for each in members)),
        **_span(survey, min(starts), max(ends)),
    }
    return members[0] | (together if outage.size > 1 else {}) | {"size": outage.size, "members": members}


def _drawn(section: Section) -> dict[str, Any]:
    survey = section.survey
    if not survey.size:
        raise InputError(f"{survey.path} holds no records")
    if survey.only is not None and survey.only not in survey.extents:
        raise InputError(
            f"--key {survey.only!r} is no column and no key. The keys are: {listing(survey.extents) or 'none'}"
        )
    firsts = (cause for incident in survey.incidents for cause in incident.causes[:1])
    blamed = Counter(cause.column for cause in firsts if not isinstance(cause.value, str))
    one = "" if survey.key is None else survey.only
    columns = [name for name, _ in blamed.most_common(OVERVIEW_COLUMNS)] if one is not None else []
    overview = [Trace(one, column, *_whole(survey, one), OVERVIEW_BINS) for column in (*columns, None)]
    worst = [outage.incidents[0] for outage in survey.outages[:NUMBERED]]
    close_ups = [_close_up(survey, incident) for incident in worst]
    fill([*overview, *(trace for traces in close_ups for trace in traces)], survey)
    rows = [_row(survey, outage) for outage in survey.outages[:LISTED]]
    for row, incident, traces in zip(rows, worst, close_ups, strict=False):
        row["figure"] = draw_incident(survey, incident, traces)
    figure = draw_overview(survey, _lanes(survey), overview) if survey.extents else ""
    return section._asdict() | {"rows": rows, "figure": figure, "lanes": LANES}


def _lanes(survey: Survey) -> list[str]:
    """In order of rank. Each group's worst key has a lane before any has a second, so that a wide one hides none."""
    ranked = dict.fromkeys(incident.key for incident in survey.incidents)
    drawn = set(islice(dict.fromkeys(outage.incidents[0].key for outage in survey.outages) | ranked, LANES))
    return [key for key in ranked if key in drawn]


def _whole(survey: Survey, key: str | None) -> tuple[int, int]:
    extent = None if key is None else survey.extents.get(key)
    return (extent.first, extent.last) if extent else (0, survey.size)


def _close_up(survey: Survey, incident: Incident) -> list[Trace]:
    lead = max(LEAD * survey.extents[incident.key].spacing, incident.last_record - incident.first_record)
    columns = [name for name, value, *_ in incident.causes if not isinstance(value, str)]
    span = incident.first_record - lead, incident.last_record + lead / 3
    traces = [Trace(incident.key, column, *span, INCIDENT_BINS) for column in columns]
    return traces or [Trace(incident.key, None, *span, INCIDENT_BINS)]
