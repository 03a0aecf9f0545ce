"""Check the columns that a run expects against those that its input has."""

import logging
from collections.abc import Iterable
from difflib import get_close_matches

from fomostream.errors import InputError
from fomostream.keyed import Streams
from fomostream.schema.cells import is_number
from fomostream.schema.keys import key_columns
from fomostream.schema.roles import is_listed, listing
from fomostream.settings import KAFKA_TIME, NONE
from fomostream.stream.batch import Batch

log = logging.getLogger(__name__)

# JSON has no header, and a field may be optional. It gets this many records to turn up in.
PATIENCE_RECORDS = 200
# The key gets only this many if they have a field of nearly its name.
MISSPELT_RECORDS = 4


class NameCheck:
    """Watches the first records of a run for the columns that it was told of."""

    def __init__(self, streams: Streams) -> None:
        self.streams = streams
        self.names: dict[str, None] = {}
        self.records = 0
        self.done = False
        # Saved state has the same settings, so a field that is rare in JSON has had its chance.
        self._resumed = bool(streams.keys)
        self._keyed = self._resumed
        self._context, self._numeric = set() if self._resumed else streams.known_names(), set[str]()
        self._timed = self._resumed or not (streams.settings.durations or streams.settings.time not in (None, NONE))
        self._timed &= not streams.settings.planned

    def see(self, batch: Batch, is_header: bool = False) -> None:
        """Call it before the batch is processed."""
        if self.done or not batch.records.names:
            return
        self.names |= dict.fromkeys(batch.records.names)
        self.records += len(batch.records.values)
        if self._context:
            cells = zip(batch.records.names, batch.records.values.T, strict=True)
            self._numeric.update(name for name, own in cells if is_number(own).any())
        self._keyed = self._keyed or any(batch.keys or ())
        key = key_columns(self.streams.routing.key, self.names)
        if is_header:
            self._require("--feedback-column", [self.streams.routing.feedback_column])
            self._require("--key", key)
        elif not self._keyed and self.records >= MISSPELT_RECORDS:
            self._require("--key", [column for column in key if _is_misspelt(column, self.names)])
        if is_header or self.records >= PATIENCE_RECORDS:
            self.finish(is_header)

    def see_time(self, streams: Streams, ended: bool = False) -> None:
        """Call it after a batch is processed."""
        self._timed = self._timed or streams.require_time(ended)

    def finish(self, is_header: bool = False) -> None:
        if self.done or not self.names:
            return
        self.done = True
        if (known := self.streams.known_names()) and known.isdisjoint(self.names):
            mismatch = f"the input has none of the columns of its context or state: {listing(sorted(known))}"
            # JSON may have been resumed in an outage, which a run that had not stopped would go through.
            if is_header or not self._resumed:
                raise InputError(mismatch)
            log.warning(mismatch)
        if not self._keyed:
            self._require("--key", key_columns(self.streams.routing.key, self.names))
        # State does not bind them, so they may be new.
        if is_header or not self._resumed:
            self._require("--bands", self.streams.settings.bands, is_exact=True)
        else:
            for column in sorted(set(self.streams.settings.bands) - self.names.keys() - known):
                log.warning(f"--bands names {column!r}, which has not been a column so far")
        if not self._resumed:
            settings = self.streams.settings
            self._require("--columns", settings.columns)
            self._require("--ignore", settings.ignore)
            self._require("--inputs", settings.inputs)
            self._require("--labels", [self.streams.routing.labels])
            self._require("--direction", self.streams.pager.rules.directions)
            self._require("--min-change", self.streams.pager.rules.min_changes)
            self._require("--time", {settings.time} - {NONE, KAFKA_TIME})
            self._require("--counters", [name for name in settings.counters if name != NONE])
        if self._context:
            # Text mostly passes through, and JSON may not have shown all its fields yet.
            self._require_most("the context", "the input", self._numeric, self._context)
            self._require_most("the input", "the context", self._context if is_header else (), self.names)

    def _require_most(self, lacking: str, having: str, names: Iterable[str], own: Iterable[str]) -> None:
        settings, routing = self.streams.settings, self.streams.routing
        steering = [*key_columns(routing.key, self.names), settings.time, routing.labels, routing.feedback_column]
        unscored = (*settings.ignore, *filter(None, steering))
        scored = {name for name in names if not is_listed(name, unscored)}
        scored = {name for name in scored if not settings.columns or is_listed(name, settings.columns)}
        if 2 * len(missing := sorted(scored.difference(own))) > len(scored):
            raise InputError(
                f"{lacking} lacks most of the columns of {having}: {listing(missing)}. "
                "If that is meant, name those to score with --columns"
            )

    def _require(self, flag: str, columns: Iterable[str | None], is_exact: bool = False) -> None:
        """Unless it `is_exact`, a nested object's name will do."""
        for column in filter(None, columns):
            if column not in self.names and (is_exact or not any(is_listed(name, (column,)) for name in self.names)):
                columns_seen = listing(self.names, 60)
                raise InputError(f"{flag} names {column!r}, which is not a column. The columns are: {columns_seen}")


def _is_misspelt(key: str, names: Iterable[str]) -> bool:
    return bool(get_close_matches(key.lower(), [name.lower() for name in names], cutoff=0.7))
