"""Incidents as the API lists them, and in words."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from fomostream.incident import Incident, Kind, Line, Severity
from fomostream.io.incident_lines import fields
from fomostream.io.reasons import AGAINST_PEERS
from fomostream.schema.cells import show

Entry = dict[str, Any]

_VERBS = {"up": "rose to", "down": "fell to", "stuck": "was stuck at", "noisy": "was noisier than usual, at"}


def entry(incident: Incident, key_column: str | None) -> Entry:
    """The fields of its line as it stands, and its verdict."""
    verdict = incident.verdict and incident.verdict.value
    return fields(Line(incident.last_record, incident), key_column) | {"verdict": verdict}


def in_order(incidents: Iterable[Incident]) -> list[Incident]:
    """The open ones by severity, and then the closed. Within each, the latest come first."""

    def rank(each: Incident) -> tuple[int, float]:
        if each.resolution:
            return 0, each.end if each.end == each.end else each.last_record
        return 1 + (each.severity is Severity.CRITICAL), each.start if each.start == each.start else each.first_record

    return sorted(incidents, key=rank, reverse=True)


def folded(incidents: list[Incident]) -> list[list[Incident]]:
    """A group's open incidents together, and its closed ones. Each stands where its first did."""
    groups = defaultdict(list)
    for each in incidents:
        groups[each.group, each.resolution is None].append(each)
    return list(groups.values())


def what_happened(entry: Entry) -> str:
    """At its peak."""
    if entry["kind"] == Kind.SILENT:
        return "its records stopped coming"
    return "; ".join(map(_phrase, entry["columns"])) or "its records were unusual, though no one column stood out"


def _phrase(column: dict[str, Any]) -> str:
    value, expected = (
        "nothing" if cell is None else show(cell) + (column["unit"] or "")
        for cell in (column["value"], column["expected"])
    )
    if column["direction"] in AGAINST_PEERS.values():
        return f"{column['name']} was {column['direction']}: {value}, where they had {expected}"
    seen = "was missing" if column["value"] is None else f"{_VERBS.get(column['direction'], 'was')} {value}"
    return f"{column['name']} {seen}, where {expected} was expected"
