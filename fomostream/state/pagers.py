"""A pager, and its lines, as header entries and back."""

import math
from dataclasses import asdict, astuple, replace
from typing import Any

import numpy as np

from fomostream.cause import Cause, Measure, Symptom
from fomostream.incident import Incident, Judgement, Kind, Line, Resolution, Severity
from fomostream.paging.beats import Beat, Fleet
from fomostream.paging.groups import Bin, Groups, Pace, Timeline
from fomostream.paging.levels import Level
from fomostream.paging.outliers import Watch
from fomostream.paging.pager import Pager


def dump_pager(pager: Pager) -> tuple[dict[str, Any], np.ndarray]:
    ledger, silence = pager.ledger, pager.silence
    entry = {
        "next_record": pager.next_record,
        "incidents": [vars(each) for each in (*ledger.closed.values(), *ledger.open.values())],
        "groups": [_timeline_entry(ledger.groups.by_time), _timeline_entry(ledger.groups.by_position)],
        "watches": [_watch_entry(each) for each in pager.watches.values()],
        "keys": silence.keys,
        "now": silence.fleet[Fleet.NOW],
    }
    return entry, silence.beats


def restore_pager(pager: Pager, entry: dict[str, Any], beats: np.ndarray) -> None:
    pager.next_record = entry["next_record"]
    groups = pager.ledger.groups
    groups.by_time, groups.by_position = map(_timeline, entry.get("groups", ([], [])))
    for incident in load_incidents(entry["incidents"], groups):
        pager.ledger.enter(incident)
    for watch in entry["watches"]:
        pager.watches[watch["key"]] = Watch(**watch | {"level": watch["level"] and _level(watch["level"])})
    # Format 2 kept less of each key.
    beats = np.pad(beats, [(0, 0), (0, len(Beat) - beats.shape[1])])
    pager.silence.restore(entry["keys"], beats, entry["now"])


def load_incidents(entries: list[Any], groups: Groups) -> list[Incident]:
    """Those of format 2 have no group yet, and join `groups`."""
    incidents = list(map(_incident, entries))
    ungrouped = sorted((each for each in incidents if not each.group), key=lambda each: each.first_record)
    joined = {each.id: groups.join(each, Pace()) for each in ungrouped}
    return [replace(each, group=joined[each.id]) if each.id in joined else each for each in incidents]


def dump_lines(lines: list[Line]) -> list[Any]:
    return [(record, vars(incident), is_update) for record, incident, is_update in lines]


def load_lines(entries: list[Any]) -> list[Line]:
    return [Line(record, _incident(incident), *rest) for record, incident, *rest in entries]


def load_verdict(stored: str | bool) -> Judgement:
    """Format 2 has whether it is a fault."""
    return Judgement(stored) if isinstance(stored, str) else Judgement.FAULT if stored else Judgement.NORMAL


def _timeline_entry(timeline: Timeline) -> list[Any]:
    return [(edge, *astuple(each)) for edge, each in timeline.bins.items()]


def _timeline(entry: list[Any]) -> Timeline:
    return Timeline({edge: Bin(*fields) for edge, *fields in entry})


def _watch_entry(watch: Watch) -> dict[str, Any]:
    return {name: getattr(watch, name) for name in Watch.__slots__} | {"level": watch.level and asdict(watch.level)}


def _level(entry: dict[str, Any]) -> Level:
    if "spread" in entry:
        return Level(**entry)
    # Format 2 has sums and counts of the values alone.
    changes = ((count, total - count * entry["before"]) for total, count in (entry["during"], entry["since"]))
    during, since = ([count, total, total * total / max(count, 1)] for count, total in changes)
    return Level(entry["column"], entry["direction"], entry["before"], math.nan, during, since)


def _incident(entry: dict[str, Any]) -> Incident:
    entry = dict(entry)
    if "columns" in entry:
        # Format 2 had no severity, and paged for all.
        entry["causes"] = [(*column, Symptom.VALUE, Measure.CELL, None, 0.0) for column in entry.pop("columns")]
        entry |= {"verdict": entry.pop("is_fault"), "severity": Severity.CRITICAL, "rows_have_rates": False}
    causes = [Cause(*each) for each in entry["causes"]]
    return replace(
        Incident(**entry),
        kind=Kind(entry["kind"]),
        severity=Severity(entry["severity"]),
        causes=[each._replace(symptom=Symptom(each.symptom), measure=Measure(each.measure)) for each in causes],
        verdict=None if entry["verdict"] is None else load_verdict(entry["verdict"]),
        resolution=entry["resolution"] and Resolution(entry["resolution"]),
    )
