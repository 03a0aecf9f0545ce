"""Take a batch through its keys. Those of one schema go through the step together, each up to its next review."""

from collections import ChainMap, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Protocol

import numpy as np

from fomostream.compiled.threads import in_parts
from fomostream.schema.cells import Records
from fomostream.schema.schema import Schema
from fomostream.stream.admission import UNUSUAL
from fomostream.stream.causes import Blame
from fomostream.stream.engine import Engine
from fomostream.stream.exchange import rules_of
from fomostream.stream.key import Key, note_labels
from fomostream.stream.passes import Pass, rows_per_pass
from fomostream.stream.planner import Planner
from fomostream.stream.results import Results
from fomostream.stream.step import Do
from fomostream.stream.verdicts import OUTLIER, UNKNOWN

# A key, and some of its rows in the batch.
Turn = tuple[Key, np.ndarray]


class Suspects(Protocol):
    """Picks the records whose causes are wanted though they be not flagged. None has a p-value over UNUSUAL."""

    def suspects(self, scores: np.ndarray, p_values: np.ndarray) -> np.ndarray: ...


def process(
    engine: Engine, key: Key, records: Records, verdicts: np.ndarray | None = None, with_reasons: bool = True
) -> Results:
    """For records that are all one key's."""
    results = Results.blank(size := len(records.values), engine.settings.bands)
    BatchRun(engine, records, verdicts, results, with_reasons).run([(key, np.arange(size))] if size else [])
    return results


class BatchRun:
    """Fills in the `results` of one batch."""

    def __init__(
        self,
        engine: Engine,
        records: Records,
        verdicts: np.ndarray | None,
        results: Results,
        with_reasons: bool,
        suspects: Suspects | None = None,
        planner: Planner | None = None,
    ) -> None:
        self.engine, self.records, self.verdicts, self.results = engine, records, verdicts, results
        self.with_reasons, self.suspects, settings = with_reasons, suspects, engine.settings
        self.planner = planner
        self.rules = rules_of(
            settings,
            max(settings.alpha * with_reasons, UNUSUAL if suspects else 0),
            bool(results.bands),
        )

    def run(self, turns: list[Turn]) -> None:
        """Each record is scored, then learned, and then its verdict is taken if it has one."""
        strangers = cache(self._strangers)
        self._review([key for key, _ in turns if key.is_stale])
        while turns:
            cohorts, taken = defaultdict[tuple[Schema, Do], list[Turn]](list), dict[Key, int]()
            for key, rows in turns:
                # The step stops at a review by itself. This saves a fit from being applied to rows beyond it.
                count = min(len(rows), key.until_review) if key.table or key.curves else len(rows)
                if self.planner:
                    count, is_in_window = self.planner.ahead(key, rows[:count])
                    if is_in_window:
                        cohorts[key.schema, Do.SCORE].append((key, rows[:count]))
                        continue
                if self.verdicts is not None and not (count := _before(self.verdicts[rows[:count]] != UNKNOWN)):
                    taken[key] = self._take_judged(key, rows[:1])
                    continue
                if (marked := strangers(key.schema)) is not None:
                    if marked[rows[0]]:
                        key.meet_columns(self.records.take(rows[:1]))
                    if (marked := strangers(key.schema)) is not None:
                        count = 1 + _before(marked[rows[1:count]])
                cohorts[key.schema, Do.BOTH].append((key, rows[:count]))
            for (schema, do), cohort in cohorts.items():
                for some in _in_passes(cohort, rows_per_pass(max(len(schema.names), len(self.records.names)))):
                    taken |= self._take(some, do, self.suspects)
            if self.planner:
                self.planner.follow(taken)
            self._review([key for key in taken if key.is_due])
            turns = [(key, rows[taken[key] :]) for key, rows in turns if taken[key] < len(rows)]

    def _strangers(self, schema: Schema) -> np.ndarray | None:
        """Which rows have a value in a column that the schema lacks. None if no row has."""
        unknown = [index for index, name in enumerate(self.records.names) if name not in schema.roles]
        marked = ~np.isnan(self.records.values[:, unknown]).all(axis=1)
        return marked if marked.any() else None

    def _review(self, keys: list[Key]) -> None:
        if self.planner:
            for key in keys:
                self.planner.weed(key)
        in_parts(lambda part: [self.engine.ready(key) for key in keys[part]], len(keys), least=1)

    def _take_judged(self, key: Key, rows: np.ndarray) -> int:
        assert self.verdicts is not None
        # One that is sent again for its verdict's sake is no part of the stream.
        if key.has_had(record := self.records.take(rows)):
            self._take([(key, rows)], Do.SCORE, None)
        else:
            key.meet_columns(record)
            self._take([(key, rows)], Do.BOTH, self.suspects)
        self.engine.take_verdicts(key, record, self.verdicts[rows] == OUTLIER)
        return 1

    def _take(self, turns: list[Turn], do: Do, suspects: Suspects | None) -> dict[Key, int]:
        """Return how many of its rows each key has taken."""
        keys, counts = [key for key, _ in turns], [len(rows) for _, rows in turns]
        rows, owners = np.concatenate([rows for _, rows in turns]), np.repeat(np.arange(len(turns)), counts)
        done = self._pass(keys, counts, keys[0].align(self.records.take(rows)))
        done.run(do, self.rules, self.engine.model)
        taken = np.flatnonzero(np.arange(len(rows)) < done.turns[owners, 2])
        if self.records.labels and do & Do.COMMIT:
            note_labels(keys, owners[taken], done.rows[taken], self.records.labels)
        self._fill(done, taken, rows[taken], owners, suspects)
        return dict(zip(keys, (done.turns[:, 2] - done.turns[:, 1]).tolist(), strict=True))

    def _pass(self, keys: list[Key], counts: list[int], rows: np.ndarray) -> Pass:
        return Pass(keys, counts, rows)

    def _fill(
        self, done: Pass, taken: np.ndarray, rows: np.ndarray, owners: np.ndarray, suspects: Suspects | None
    ) -> None:
        outcomes, results = done.outcomes.take(taken), self.results
        scores, p_values, plain = outcomes["score"], outcomes["p_value"], outcomes["plain_score"]
        flags, adopting = p_values <= self.engine.settings.alpha, np.flatnonzero(outcomes["adopted"])
        results.scores[rows], results.p_values[rows], results.flags[rows] = scores, p_values, flags
        results.plain_scores[rows] = plain
        results.promotions.update(zip(rows[adopting].tolist(), outcomes["adopted"][adopting].tolist(), strict=True))
        if suspects:
            results.instants[rows], results.dismissed[rows] = outcomes["instant"], outcomes["is_dismissed"]
            results.on_change[rows] = outcomes["is_on_change"]
            if self.planner:
                results.offsets[rows] = np.nan_to_num(np.round(outcomes["wall"] - outcomes["instant"]))
        for name in results.bands.keys() & done.schema.numeric:
            reports = done.reports[taken[scored := ~np.isnan(scores)], done.schema.numeric.index(name)]
            results.bands[name][rows[scored]] = np.c_[reports["expected"], reports["low"], reports["high"]]
            results.measured[name][rows[scored]] = reports["measured"]
        flagged, suspect = (
            flags & self.with_reasons,
            suspects.suspects(plain, p_values) & ~results.planned[rows] if suspects else np.zeros_like(flags),
        )
        if not len(wanted := np.flatnonzero(flagged | suspect)):
            return
        if counters := done.schema.counters:
            rates = done.reports["measured"][taken[suspect]][:, np.isin(done.schema.numeric, counters)].tolist()
            results.rates.update(
                zip(rows[suspect].tolist(), (dict(zip(counters, each, strict=True)) for each in rates), strict=True)
            )
        involved = np.unique(owners[taken[wanted]]).tolist() if done.measured else ()
        labels = ChainMap(self.records.labels, *(done.keys[owner].labels for owner in involved))
        found = Blame(done, taken[wanted]).causes(labels)
        for row, causes, is_flagged, is_suspect in zip(
            rows[wanted].tolist(), found, flagged[wanted], suspect[wanted], strict=True
        ):
            if is_flagged:
                results.causes[row] = causes
            if is_suspect:
                results.suspects[row] = causes


def _before(marked: np.ndarray) -> int:
    """How many come before the first that is marked."""
    return int(marked.argmax()) if marked.any() else len(marked)


def _in_passes(turns: list[Turn], most: int) -> Iterator[list[Turn]]:
    """Of at most that many rows. A turn that has more is cut short."""
    start = total = 0
    turns = [turn if len(turn[1]) <= most else (turn[0], turn[1][:most]) for turn in turns]
    for index, (_, rows) in enumerate(turns):
        if (total := total + len(rows)) > most:
            yield turns[start:index]
            start, total = index, len(rows)
    yield turns[start:]
