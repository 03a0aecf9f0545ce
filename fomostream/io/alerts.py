"""Which incidents Prometheus is shown: the open ones, and those that it could otherwise miss."""

import threading
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from fomostream.cause import Cause
from fomostream.incident import Incident, Line, Severity
from fomostream.io.reasons import UNITS, direction

MOST_SERIES = 200
# However short, each severity of an incident is shown for this many scrapes and seconds. That outlasts Alertmanager's
# usual group_wait.
LEAST_SCRAPES, LEAST_SECONDS = 2, 60
# With nobody scraping, it is dropped after this long, or once this many more are held than are open.
MOST_SECONDS, MOST_FRESH = 600, 10_000


class Alert(NamedTuple):
    """An incident as of reaching its severity, and the monotonic time and the count of scrapes then."""

    incident: Incident
    # The most to blame at that time. Only its numbers follow later peaks, so that no label changes.
    cause: Cause | None
    raised: float
    scrapes: int

    @property
    def is_critical(self) -> bool:
        return self.incident.severity is Severity.CRITICAL


class Alerts:
    """Written by the main loop, and read by the metrics server."""

    def __init__(self) -> None:
        self._open: dict[str, Incident] = {}
        self._held: dict[str, Alert] = {}
        self._scrapes, self._lock = 0, threading.Lock()

    def note(self, lines: list[Line]) -> None:
        """Without --updates, only its closing line may show that an incident became critical."""
        with self._lock:
            for line in lines:
                self._take(line.incident)
            if len(self._held) > len(self._open) + MOST_FRESH:
                kept = self._ranked()[: len(self._open) + MOST_FRESH // 2]
                self._held = {each.incident.id: each for each in kept}

    def set_open(self, incidents: Iterable[Incident]) -> None:
        self._open = {each.id: each for each in incidents}

    def scrape(self) -> tuple[list[Alert], Counter[Severity]]:
        """Those to show, and how many more there are."""
        with self._lock:
            for incident in self._open.values():
                self._take(incident)
            self._held = {id: each for id, each in self._held.items() if id in self._open or self._is_fresh(each)}
            self._scrapes += 1
            ranked = self._ranked()
        return ranked[:MOST_SERIES], Counter(each.incident.severity for each in ranked[MOST_SERIES:])

    def _take(self, incident: Incident) -> None:
        held = self._held.get(incident.id)
        if held is None or (incident.severity is Severity.CRITICAL and not held.is_critical):
            self._held.pop(incident.id, None)
            self._held[incident.id] = Alert(
                incident, next(iter(incident.causes), None), time.monotonic(), self._scrapes
            )
        elif (cause := held.cause) and incident.severity is held.incident.severity:
            alike = (each for each in incident.causes if _words(each) == _words(cause))
            self._held[incident.id] = held._replace(cause=next(alike, cause))

    def _is_fresh(self, alert: Alert) -> bool:
        is_seen = self._scrapes - alert.scrapes >= LEAST_SCRAPES
        return time.monotonic() - alert.raised < (LEAST_SECONDS if is_seen else MOST_SECONDS)

    def _ranked(self) -> list[Alert]:
        """Critical ones come first, then open ones, and the oldest keep their places."""
        return sorted(self._held.values(), key=lambda each: (not each.is_critical, each.incident.id not in self._open))


def _words(cause: Cause) -> list[str]:
    """All of it that goes into labels."""
    texts = (cell for cell in (cause.value, cause.expected) if isinstance(cell, str))
    return [cause.column, direction(cause), UNITS[cause.measure], *texts]
