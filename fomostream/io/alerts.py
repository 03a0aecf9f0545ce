"""Which incidents Prometheus is shown: the open ones, and those that it could otherwise miss."""

import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from fomostream.incident import Incident, Line

MOST_SERIES = 200
# However short, an incident is shown for this many scrapes and seconds. That outlasts Alertmanager's usual group_wait.
LEAST_SCRAPES, LEAST_SECONDS = 2, 60
# With nobody scraping, it is dropped after this long, or once this many have come since.
MOST_SECONDS, MOST_FRESH = 600, 10_000


class Fresh(NamedTuple):
    """An incident, and the monotonic time and the count of scrapes when it opened."""

    incident: Incident
    opened: float
    scrapes: int


class Alerts:
    """Written by the main loop, and read by the metrics server."""

    def __init__(self) -> None:
        self._open: list[Incident] = []
        self._fresh: dict[str, Fresh] = {}
        self._scrapes, self._lock = 0, threading.Lock()

    def note(self, lines: list[Line]) -> None:
        with self._lock:
            for line in lines:
                if line.event == "opened":
                    self._fresh[line.incident.id] = Fresh(line.incident, time.monotonic(), self._scrapes)
            while len(self._fresh) > MOST_FRESH:
                del self._fresh[next(iter(self._fresh))]

    def set_open(self, incidents: Iterable[Incident]) -> None:
        self._open = list(incidents)

    def scrape(self) -> tuple[list[Incident], int]:
        """Those to show, and how many more there are. Open ones come first, and the oldest keep their places."""
        with self._lock:
            now = time.monotonic()
            self._fresh = {
                id: each
                for id, each in self._fresh.items()
                if now - each.opened < (MOST_SECONDS if self._scrapes - each.scrapes < LEAST_SCRAPES else LEAST_SECONDS)
            }
            self._scrapes += 1
            shown = {each.id: each for each in (*self._open, *(fresh.incident for fresh in self._fresh.values()))}
        return list(shown.values())[:MOST_SERIES], max(len(shown) - MOST_SERIES, 0)
