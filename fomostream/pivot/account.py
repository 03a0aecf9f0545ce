"""What has become of a run's readings: counts, warnings, and errors for flags that cannot be right."""

import logging
import time
from collections import Counter

from fomostream.errors import InputError
from fomostream.pivot.readings import IN_DOUBT, Found, unlisted
from fomostream.pivot.records import LATE, Made
from fomostream.schema.keys import key_columns
from fomostream.schema.roles import listing
from fomostream.settings import Routing, Settings

log = logging.getLogger(__name__)

# JSON has no header, so its fields get this many readings to turn up in.
PATIENCE_READINGS = 200
# A warning of one kind comes so many times, and then at most once in so many seconds.
WARNINGS, REMINDER_SECONDS = 3, 300


class Account:
    """Of the readings whose batches have been delivered. Each is read, and some of those are late or rejected."""

    def __init__(self) -> None:
        self.counts = {"read": 0, "late": 0, "rejected": 0}
        self._warnings, self._warned = Counter[str](), dict[str, float]()

    def count(self, made: Made, unit: str) -> None:
        """`unit` is what its places are."""
        self.counts["read"] += made.read
        for cause, count in made.causes.items():
            self.counts[kind := "late" if cause == LATE else "rejected"] += count
            if self._is_news(kind):
                where = f"{unit} {place}: " if (place := made.first_places[cause]) >= 0 else ""
                log.warning(f"{where}a reading is {kind}: {cause}")

    def summary(self) -> str:
        return "{read:,} readings: {late:,} late, {rejected:,} rejected".format_map(self.counts)

    def _is_news(self, kind: str) -> bool:
        self._warnings[kind] += 1
        if self._warnings[kind] > WARNINGS and time.monotonic() - self._warned[kind] < REMINDER_SECONDS:
            return False
        self._warned[kind] = time.monotonic()
        return True


class ColumnCheck:
    """Watches the first rows of a stream for what a pivot needs."""

    def __init__(self, routing: Routing, settings: Settings) -> None:
        self.routing, self.time, self.done = routing, settings.time, False
        self._names: dict[str, None] = {}
        self._seen, self._has_reading, self._rejection = 0, False, ""

    def see(self, found: Found, unit: str, is_header: bool = False) -> None:
        if self.done:
            return
        self._names |= dict.fromkeys(found.names)
        self._seen += len(found.readings) + len(found.rejected)
        self._has_reading |= bool(found.readings)
        for place, cause in found.rejected[:1] if not self._rejection else ():
            self._rejection = f"{unit} {place}: {cause}"
        if is_header:
            self._require_columns()
        if self._seen >= PATIENCE_READINGS:
            self.finish()

    def finish(self) -> None:
        if not self.done:
            self._require_columns()
            if self._rejection and not self._has_reading:
                raise InputError(f"no row holds a reading. At {self._rejection}")
        self.done = True

    def _require_columns(self) -> None:
        wanted = [("--pivot", name) for name in self.routing.pivot_columns]
        wanted += [("--key", name) for name in key_columns(self.routing.key, self._names)]
        for flag, name in [*wanted, ("--time", self.time and unlisted(self.time)[0])] if self._names else ():
            if name and name not in self._names:
                raise InputError(
                    f"{flag} names {name!r}, which is not a column. The columns are: {listing(self._names, 60)}"
                )


def refuse_dates_in_doubt(found: Found, unit: str) -> None:
    """To leave them out would lose twelve days of each month."""
    for place, cause in found.rejected:
        if cause == IN_DOUBT:
            raise InputError(f"{unit} {place}: {cause}")
