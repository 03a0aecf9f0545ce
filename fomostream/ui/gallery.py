"""The plots that were drawn last, so that many readers of one page cost one replay."""

import threading
import time
from datetime import tzinfo
from typing import NamedTuple

from fomostream.ui.budget import Budget
from fomostream.ui.census import Place
from fomostream.ui.history import history
from fomostream.ui.live import Live
from fomostream.ui.plot import Plot, Span, plot

MOST_PAGES = 64
# A page's plots are drawn again after the first of these if there is time to spare, and otherwise after the second.
FRESH_SECONDS, STALE_SECONDS = 1.0, 30.0


class Drawn(NamedTuple):
    """When it was, and what it was drawn from: the key's count of records, and the span."""

    plots: list[Plot]
    time: float
    source: tuple[int, Span | None]


class Gallery:
    """One replay runs at a time."""

    def __init__(self, live: Live, budget: Budget, zone: tzinfo) -> None:
        self._live, self._budget, self._zone = live, budget, zone
        self._drawn: dict[tuple[Place, tuple[str, ...], str], Drawn] = {}
        self._lock = threading.Lock()

    def plots(self, place: Place, columns: tuple[str, ...], id: str = "", span: Span | None = None) -> list[Plot]:
        """For a key's page, or that of the incident `id`. Only columns that have numbers get one."""
        page, source = (place, columns, id), (self._live.count(place), span)
        # Nobody waits for a turn who can be shown a plot that is not yet stale.
        if (drawn := self._drawn.get(page)) and self._will_do(drawn, source, not self._lock.locked()):
            return drawn.plots
        with self._lock:
            if (drawn := self._drawn.get(page)) and self._will_do(drawn, source, True):
                return drawn.plots
            past = history(self._live, place, columns)
            plots = [each for name in past.columns if (each := plot(past, name, span, self._zone))] if past else []
            self._drawn.pop(page, None)
            self._drawn[page] = Drawn(plots, time.monotonic(), source)
            if len(self._drawn) > MOST_PAGES:
                del self._drawn[next(iter(self._drawn))]
            return plots

    def _will_do(self, drawn: Drawn, source: tuple[int, Span | None], is_free: bool) -> bool:
        is_wanted = is_free and drawn.source != source and self._budget.is_ample
        return time.monotonic() - drawn.time < (FRESH_SECONDS if is_wanted else STALE_SECONDS)
