"""All that reads across keys. That happens only at a census, after a fixed count of records, where a batch is cut."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from fomostream.incident import Incident, Judgement, Kind
from fomostream.isolation import rejecting
from fomostream.paging.outliers import Scored
from fomostream.paging.pager import Pager
from fomostream.peers.donors import FEWEST_DONORS, MOST_DONORS, own_context, pooled_context, pooled_curves
from fomostream.peers.spread import FEWEST_KEYS, LEAST_WANDERS, LEVEL, deviations, median, tolerance
from fomostream.peers.unlike import Finding, follow, is_unlike
from fomostream.peers.window import Summaries, Window, compared
from fomostream.schema.cells import Records
from fomostream.schema.schema import Schema
from fomostream.settings import NEVER, WARMUP
from fomostream.signals.curves import Curves
from fomostream.stream.engine import Engine
from fomostream.stream.key import Key
from fomostream.stream.results import Results
from fomostream.stream.verdicts import Verdicts

log = logging.getLogger(__name__)

# From one census to the next there are this many records for each key, so its cost for a key stays the same.
ROUNDS = 32
# A key is judged on this many of its latest comparisons. The curves last for the second of these censuses.
COMPARISONS, CURVE_CENSUSES = 3, 8
# A healthy new key's records may be off by this many times its peers' noise.
OWN_NOISES = 8.0


class Peers:
    """Owned by a `Streams`, and saved with it."""

    def __init__(self, engine: Engine, pager: Pager) -> None:
        self.engine, self.pager = engine, pager
        self.censuses, self.until_census, self.window = 0, ROUNDS, Window()
        self.curves: Curves | None = None
        # What a new key starts from, and the keys that still go by that, with the count of the rows that each got.
        self.context: Records | None = None
        self.borrowers: dict[str, int] = {}
        # Those of them that have not been plainly off, by the usual noise of each column.
        self.excused: set[str] = set()
        self.noises: dict[str, float] = {}
        # A key's last few comparisons: (COMPARISONS, 2, 1 + columns). Its first position and time precede deviations.
        self.history: dict[str, np.ndarray] = {}
        # The deviations that a verdict has allowed a key. They are NaN until they have been measured.
        self.allowed: dict[str, np.ndarray] = {}
        self._model_key: Key | None = None
        self._has_warned = False

    def stretches(self, scored: Scored, keys: dict[str, Key]) -> Iterator[tuple[int, int]]:
        """The start and the stop of each part of a batch. Take each through the keys and the pager before the next."""
        start, size = 0, len(scored.positions)
        while start < size:
            yield start, (stop := min(start + self.until_census, size))
            self.until_census, start = self.until_census - (stop - start), stop
            if not self.until_census:
                closed, self.window, self.until_census = self.window, Window(), ROUNDS * max(len(keys), FEWEST_KEYS)
                with rejecting(stop, lambda _, cause: log.warning(f"the keys were not compared, since {cause}")):
                    self._census(closed, keys, stop - 1, int(scored.positions[stop - 1]))

    def new_key(self, name: str) -> Key:
        if self.context is None:
            return self.engine.new_key()
        if (key := self._model_key) is None:
            key = self._model_key = self.engine.new_key(self.context)
            # A new key's first record does not follow on from its donors' last.
            key.block.columns["counter"]["value"], key.block.columns["filters"]["seen"] = np.nan, 0
        self.borrowers[name] = len(self.context.values)
        self.excused.add(name)
        return replace(key, block=key.block.copy(), labels=dict(key.labels), newcomers={}, verdicts=Verdicts())

    def excuse(self, results: Results, groups: Mapping[str, np.ndarray]) -> None:
        """Each machine differs a little. So a new one's records add up to no incident, until one is plainly off."""
        owners = {row: name for name in self.excused & groups.keys() for row in groups[name].tolist()}
        for row in sorted(owners.keys() & results.suspects.keys()):
            if owners[row] not in self.excused:
                continue
            if all(abs(each.offset) < OWN_NOISES * self.noises.get(each.column, 0) for each in results.suspects[row]):
                del results.suspects[row]
            else:
                self.excused.remove(owners[row])

    def forget(self, names: list[str]) -> None:
        self.window.drop(names)
        self.excused.difference_update(names)
        for name in names:
            for held in self.borrowers, self.history, self.allowed:
                held.pop(name, None)

    def judge(self, incident: Incident, verdict: Judgement) -> None:
        """A key may differ as it does when its open incident is called normal, unless one about that stays open."""
        if verdict is Judgement.FAULT:
            if incident.verdict:
                self.allowed.pop(incident.key, None)
        elif not (incident.resolution or incident.kind is Kind.SILENT or self._is_open(incident.key, Kind.UNLIKE)):
            self.allowed[incident.key] = np.full((2, 1), np.nan)

    def _census(self, window: Window, keys: dict[str, Key], row: int, record: int) -> None:
        self.censuses, healthy = self.censuses + 1, sorted(keys)
        if window.schema and (summaries := window.summarise(self.curves)):
            healthy = self._compare(summaries, window.schema, keys, row, record)
            if len(summaries.names) < FEWEST_KEYS <= len(keys) and not self._has_warned:
                self._has_warned = True
                log.warning(f"--peers needs {FEWEST_KEYS} keys that report side by side. A file must be sorted by time")
        warmup = self.engine.settings.warmup
        for name, count in list(self.borrowers.items()):
            is_ready = keys[name].block.counts["records"] - count >= (warmup if isinstance(warmup, int) else WARMUP)
            if is_ready and not self._is_open(name, Kind.OUTLIER):
                self._wean(name, keys)
        self._renew(window.schema, keys, healthy)

    def _compare(self, now: Summaries, schema: Schema, keys: dict[str, Key], row: int, record: int) -> list[str]:
        """Return the keys that are like their peers at present."""
        (found, least), names, noise = deviations(now), now.names, median(now.noises[0])
        self.noises |= {name: each for name, each in zip(compared(schema), noise.tolist(), strict=True) if each >= 0}
        blank = np.full((COMPARISONS, 2, 1 + found.shape[2]), np.nan)
        history = np.roll([self.history.get(name, blank) for name in names], -1, axis=1)
        history[:, -1] = np.dstack([now.first, found])
        # A key that has changed has an incident that says so. It is compared afresh once that is over.
        history[[self._has_changed(name) for name in names]] = np.nan
        self.history.update(zip(names, map(np.copy, history), strict=True))
        past = history[..., 1:]
        least = np.fmax(least, LEAST_WANDERS * median(past.std(axis=1, ddof=1)))
        limit = tolerance(past.mean(axis=1), least)
        distances, values = past / limit, np.stack([now.means, now.noises[0]], axis=1)
        for index, name in enumerate(names) if self.allowed else ():
            if (allowed := self.allowed.get(name)) is not None:
                allowed = self.allowed[name] = np.where(np.isnan(allowed), past[index].mean(axis=0), allowed)
                # Anywhere between its peers and that is well.
                distances[index] -= past[index].clip(np.fmin(allowed, 0), np.fmax(allowed, 0)) / limit
        off = set(np.nonzero(is_unlike(distances))[0].tolist())
        for index, name in enumerate(names):
            if index in off or self._is_open(name, Kind.UNLIKE):
                own, expected = values[index], np.array([now.means[index] - found[index, LEVEL], noise])
                finding = Finding(distances[index], own, expected, history[index, 0, :, 0], now.last[index])
                if follow(name, finding, schema, self.pager, row, record) and name in self.borrowers:
                    self._wean(name, keys)
        is_odd = (np.abs(found) > tolerance(found, least)).any(axis=(1, 2))
        return [name for name, odd in zip(names, is_odd.tolist(), strict=True) if not odd]

    def _renew(self, before: Schema | None, keys: dict[str, Key], healthy: list[str]) -> None:
        """The fleet is read as most of its healthy keys are. A few of those, evenly spread, are the donors."""
        own = [name for name in healthy if name not in self.borrowers and keys[name].schema.used and keys[name].is_warm]
        schemas = Counter(keys[name].schema for name in own)
        schema = self.window.schema = max(schemas, key=schemas.__getitem__, default=before)
        if schema is None:
            return
        if not before or (before.used, before.inputs) != (schema.used, schema.inputs):
            self.curves = None
            if not before or compared(before) != compared(schema):
                self.history, self.allowed = {}, dict.fromkeys(self.allowed, np.full((2, 1), np.nan))
        sound = [name for name in own if not (self._is_open(name, Kind.OUTLIER) or self._is_open(name, Kind.UNLIKE))]
        donors = [keys[name] for name in sound[:: len(sound) // MOST_DONORS or 1][:MOST_DONORS]]
        if schema.inputs and own and (self.curves is None or (donors and not self.censuses % CURVE_CENSUSES)):
            self.curves = pooled_curves(schema, donors or [keys[own[0]]])
        # A context that is pinned would never become the key's own.
        can_lend = before and len(donors) >= FEWEST_DONORS and self.engine.settings.adapt_after != NEVER
        self.context, self._model_key = pooled_context(schema, donors) if can_lend else None, None

    def _wean(self, name: str, keys: dict[str, Key]) -> None:
        """From here on it goes by its own records alone."""
        key = keys[name]
        fresh = replace(self.engine.new_key(), verdicts=key.verdicts)
        self.engine.start_from(fresh, own_context(key, int(key.block.head["records"]) - self.borrowers.pop(name)))
        keys[name] = fresh
        self.excused.discard(name)

    def _has_changed(self, name: str) -> bool:
        return self._is_open(name, Kind.OUTLIER) and not (name in self.borrowers or self._is_open(name, Kind.UNLIKE))

    def _is_open(self, name: str, kind: Kind) -> bool:
        return (name, kind) in self.pager.ledger.open
