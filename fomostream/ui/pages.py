"""The routes under /ui."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice
from typing import Any
from urllib.parse import parse_qsl, urlencode

from flask import Blueprint, redirect, render_template, request
from werkzeug import Response
from werkzeug.exceptions import BadRequest, NotFound

from fomostream.incident import Incident, Judgement, Kind, Resolution, Severity, partition_of
from fomostream.io.reasons import readable
from fomostream.settings import NEVER, Settings
from fomostream.ui.census import Place
from fomostream.ui.entries import entry, folded, in_order, what_happened
from fomostream.ui.history import plottable
from fomostream.ui.site import READ_ONLY, Site

# Of rows on one page, of those of other open incidents beside one, of plots, and of the keys that a group's row names.
LISTED, BESIDE, PLOTTED, NAMED = 25, 5, 3, 5


def link(path: str, **query: object) -> str:
    """Relative to the present page, so that it holds behind any proxy. A key need not be valid Unicode."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    up = "../" * (request.path.count("/") - 1)
    return f"{up}ui{path}" + ("?" + urlencode(given, errors="surrogatepass") if given else "")


class Pages:
    """Each public method is a route."""

    def __init__(self, site: Site) -> None:
        self.site, self.live = site, site.live
        self.routes = routes = Blueprint("pages", __name__, url_prefix="/ui")
        routes.get("", strict_slashes=False)(self.incidents)
        routes.get("/incidents/<id>")(self.incident)
        routes.post("/incidents/<id>/verdict")(self.verdict)
        routes.get("/keys")(self.keys)
        routes.get("/key")(self.key)

    def incidents(self) -> str:
        query, opened = _query(), self.live.open_incidents()
        filters = {name: query.get(name, "") for name in ("key", "column", "severity", "group")}
        found, first = in_order(_matching(opened + self.live.closed_incidents(), **filters)), _number("first") or 0
        rows = [[each] for each in found] if filters["group"] else folded(found)
        return render_template(
            "incidents.html",
            incidents=[self._row(each) for each in rows[first : first + LISTED]],
            filters=filters,
            open_count=len(opened),
            critical_count=sum(each.severity is Severity.CRITICAL for each in opened),
            first=first,
            following=first + LISTED if first + LISTED < len(rows) else None,
        )

    def incident(self, id: str) -> str:
        incident = self.site.incident(id)
        place = Place(incident.key, partition_of(id))
        numeric = self._columns(place)
        columns = tuple(cause.column for cause in incident.causes if cause.column in numeric) or numeric
        span = (incident.start, incident.end) if incident.start <= incident.end else None
        others = [each for each in self.live.open_incidents() if each.id != id]
        beside = folded(in_order(others))[:BESIDE]
        mates = _matching(others + self.live.closed_incidents(), group=incident.group)
        return render_template(
            "incident.html",
            incident=self._told(incident),
            plots=self.site.gallery.plots(place, columns[:PLOTTED], id, span),
            mate_count=sum(each.id != id for each in mates),
            others=list(map(self._row, beside)),
            more_count=len(others) - sum(map(len, beside)),
            effects=_effects(incident, self.live.settings),
            read_only=None if self.site.takes_verdicts else READ_ONLY,
        )

    def verdict(self, id: str) -> Response:
        self.site.authorise(request.form.get("token"))
        self.site.judge(id, request.form.get("verdict"))
        return redirect(link(f"/incidents/{id}") + "#verdict", 303)

    def keys(self) -> str:
        query, census = _query(), self.live.census
        text, state, first = query.get("search", ""), query.get("state", ""), _number("first") or 0
        found: Iterator[tuple[int, Place]]
        if state == "silent":
            silent = (each for each in _matching(self.live.open_incidents(), text) if each.kind is Kind.SILENT)
            places = (Place(each.key, partition_of(each.id)) for each in sorted(silent, key=lambda each: each.key))
            found = islice(enumerate(places), first, None)
        else:
            found = (census.warming if state == "warming" else census.keys).containing(text, first)
        listed = list(islice(found, LISTED + 1))
        return render_template(
            "keys.html",
            keys=[self._standing(place) for _, place in listed[:LISTED]],
            filters={"search": text, "state": state},
            first=first,
            following=listed[LISTED][0] if len(listed) > LISTED else None,
        )

    def key(self) -> str:
        query = _query()
        place = Place(query.get("name", ""), _number("partition"))
        if (streams := self.live.held.get(place.partition)) is None or place.name not in streams.keys:
            where = "" if place.partition is None else f" Ask the worker that holds partition {place.partition}."
            raise NotFound("This worker has no such key." + where * (streams is None))
        columns = self._columns(place)
        if "column" in query and query["column"] not in columns:
            raise NotFound("This key has no such column of numbers.")
        own = [each for each in self.live.open_incidents() + self.live.closed_incidents() if each.key == place.name]
        return render_template(
            "key.html",
            key=self._standing(place),
            columns=columns,
            chosen=query.get("column"),
            plots=self.site.gallery.plots(place, (query["column"],) if "column" in query else columns[:PLOTTED]),
            incidents=[self._told(each) for each in in_order(own)[:LISTED]],
        )

    def _columns(self, place: Place) -> tuple[str, ...]:
        key = (streams := self.live.held.get(place.partition)) and streams.keys.get(place.name)
        return plottable(key.schema) if key else ()

    def _standing(self, place: Place) -> dict[str, Any]:
        streams = self.live.held.get(place.partition)
        found = [streams.pager.ledger.open.get((place.name, kind)) for kind in Kind] if streams else []
        return {
            "place": place,
            "records": self.live.count(place),
            "progress": self.live.census.progress(place),
            "incidents": list(filter(None, found)),
        }

    def _row(self, incidents: list[Incident]) -> dict[str, Any]:
        """Those of one group read as the worst of them, since the first began."""
        if len(incidents) == 1:
            return self._told(incidents[0])
        worst = max(incidents, key=lambda each: (each.severity is Severity.CRITICAL, each.peak_score or 0))
        first, keys = min(incidents, key=lambda each: each.first_record), sorted({each.key for each in incidents})
        told = self._told(replace(worst, start=first.start, first_record=first.first_record))
        together = {"size": len(incidents), "named": keys[:NAMED], "unnamed": len(keys[NAMED:])}
        return told | together | {"resolution": worst.resolution and "closed"}

    def _told(self, incident: Incident) -> dict[str, Any]:
        fields = entry(replace(incident, causes=list(map(readable, incident.causes))), None)
        if fields["start"] and fields["end"]:
            since = f"{datetime.fromisoformat(fields['start']).astimezone(self.site.zone):%Y-%m-%d %H:%M:%S}"
            length = str(timedelta(seconds=round(max(incident.end - incident.start, 0))))
        else:
            since, length = (
                f"record {incident.first_record:,}",
                f"{incident.last_record - incident.first_record + 1:,} records",
            )
        place = Place(incident.key, partition_of(incident.id))
        return fields | {"place": place, "what": what_happened(fields), "since": since, "length": length}


def _effects(incident: Incident, settings: Settings) -> dict[Judgement, str]:
    """What each verdict does, in words."""
    if incident.kind is Kind.SILENT:
        return dict.fromkeys([Judgement.FAULT, Judgement.NORMAL], "Nothing is learned from a silence.")
    if incident.kind is Kind.UNLIKE:
        kept = "While it is open: the key may go on differing from its peers as it does now."
        fault = "It stays open until the key is like its peers."
        return {Judgement.FAULT: fault, Judgement.NORMAL: kept, Judgement.NEW_NORMAL: kept}
    quiet = "What is like it opens no more incidents for this key."
    is_adopted = incident.verdict is Judgement.NEW_NORMAL and incident.resolution is Resolution.NEW_NORMAL
    can_adopt = settings.adapt_after != NEVER and (is_adopted or not (incident.resolution or incident.verdict))
    return {
        Judgement.FAULT: "What is like it is never learned as normal, however long it lasts.",
        Judgement.NORMAL: quiet,
        Judgement.NEW_NORMAL: "The key goes by its present values from now on." if can_adopt else quiet,
    }


def _matching(
    incidents: list[Incident], key: str = "", column: str = "", severity: str = "", group: str = ""
) -> list[Incident]:
    """A key and a column need only contain the text, in either case."""
    if group:
        incidents = [each for each in incidents if each.group == group]
    if key := key.casefold():
        incidents = [each for each in incidents if key in each.key.casefold()]
    if column := column.casefold():
        incidents = [each for each in incidents if any(column in cause.column.casefold() for cause in each.causes)]
    return [each for each in incidents if each.severity == severity] if severity else incidents


def _query() -> dict[str, str]:
    """As `link` spells it."""
    try:
        return dict(parse_qsl(request.query_string.decode(), errors="surrogatepass"))
    except ValueError:
        raise BadRequest("The query is not UTF-8.") from None


def _number(name: str) -> int | None:
    if (text := _query().get(name)) is None:
        return None
    if not (text.isdecimal() and len(text) < 10):
        raise BadRequest(f"{name} must be a whole number.")
    return int(text)
