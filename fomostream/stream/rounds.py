"""Take a batch through its keys' engines.

In a round, each key takes its records up to its next refresh. Keys of one shape do so in the same calls of the kernels.
"""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from fomostream.compiled.pinned import alone
from fomostream.compiled.threads import in_parts
from fomostream.schema.cells import Records, is_text
from fomostream.stream.baseline import Assessment, assess
from fomostream.stream.blame import blame
from fomostream.stream.calibration import softplus
from fomostream.stream.newcomers import screen_columns
from fomostream.stream.reading import rows_per_pass
from fomostream.stream.reservoir import HUGE_UNIT
from fomostream.stream.results import Results
from fomostream.stream.verdicts import OUTLIER, UNKNOWN

if TYPE_CHECKING:
    from fomostream.stream.engine import Engine

# An engine, and some of its rows in the batch.
Turn = tuple["Engine", np.ndarray]
# Picks, by their scores and p-values, the records whose causes are wanted though they be not flagged.
Suspects = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Rounds:
    """Fills in the `results` of one batch."""

    def __init__(
        self,
        records: Records,
        verdicts: np.ndarray | None,
        results: Results,
        with_reasons: bool,
        suspects: Suspects | None = None,
    ) -> None:
        self.records, self.verdicts, self.results = records, verdicts, results
        self.with_reasons, self.suspects = with_reasons, suspects

    def run(self, turns: list[Turn]) -> None:
        """Each record is scored, then learned, and then its verdict is taken if it has one."""
        most = rows_per_pass(len(self.records.names))
        while turns:
            cohorts, later = defaultdict(list), []
            for engine, rows in turns:
                shape, room = engine.ready()
                if count := self._unjudged(rows, min(room, most)):
                    cohorts[shape].append((engine, rows[:count]))
                else:
                    self._take_judged(engine, rows[: (count := 1)])
                if count < len(rows):
                    later.append((engine, rows[count:]))
            for cohort in cohorts.values():
                for some in _in_passes(cohort, most):
                    self._take(some)
                self._refresh([turn for turn in cohort if turn[0].reservoir.size == turn[0].reservoir.next_refresh])
            turns = later

    def _unjudged(self, rows: np.ndarray, most: int) -> int:
        """How many of the first `most` come before one with a verdict."""
        if self.verdicts is not None and (judged := self.verdicts[rows[:most]] != UNKNOWN).any():
            return int(judged.argmax())
        return min(len(rows), most)

    def _take(self, turns: list[Turn]) -> None:
        engines, counts = [engine for engine, _ in turns], [len(rows) for _, rows in turns]
        rows, owners = np.concatenate([rows for _, rows in turns]), np.repeat(np.arange(len(turns)), counts)
        records, reservoir, arrivals = self.records.take(rows), engines[0].reservoir, None
        aligned = reservoir.align(records)
        if baselines := [engine.baseline for engine in engines if engine.baseline]:
            assessment = assess(baselines, owners, aligned)
            self._fill(engines, owners, rows, assessment, self.suspects)
            arrivals = assessment.arrivals
        unknown = [index for index, name in enumerate(records.names) if name not in reservoir.names]
        widened = set(owners[~np.isnan(records.values[:, unknown]).all(axis=1)].tolist()) if unknown else ()
        for owner, (start, stop) in enumerate(pairwise(accumulate(counts, initial=0))):
            reservoir, part = engines[owner].reservoir, slice(start, stop)
            if owner in widened:
                place = reservoir.append(screen_columns(records.take(part), reservoir, engines[owner].settings))
            else:
                place = reservoir.append_aligned(aligned[part])
            if arrivals:
                reservoir.note_arrivals(place, arrivals, part)
        if records.labels:
            texts = np.nonzero(is_text(aligned))
            for owner, code in zip(owners[texts[0]].tolist(), aligned[texts].tolist(), strict=True):
                engines[owner].reservoir.labels[code] = records.labels[code]

    def _take_judged(self, engine: "Engine", rows: np.ndarray) -> None:
        assert self.verdicts is not None
        record = self.records.take(rows)
        # One that is sent again for its verdict's sake is no part of the stream.
        live = not engine.reservoir.has_had(record)
        if assessment := engine.preview.assess(record) if engine.preview else None:
            self._fill([engine], alone(1), rows, assessment, self.suspects if live else None)
        adopted = engine.learn(record, assessment.arrivals if assessment else None) if live else 0
        self._promote(rows, adopted + engine.take_verdicts(record, self.verdicts[rows] == OUTLIER))

    def _refresh(self, due: list[Turn]) -> None:
        parts = in_parts(lambda part: [engine.refresh_if_due() for engine, _ in due[part]], len(due), least=1)
        for (_, rows), adopted in zip(due, (each for part in parts for each in part), strict=True):
            self._promote(rows, adopted)

    def _promote(self, rows: np.ndarray, adopted: int) -> None:
        if adopted:
            self.results.promotions[int(rows[-1])] = adopted

    def _fill(
        self,
        engines: list["Engine"],
        owners: np.ndarray,
        rows: np.ndarray,
        assessment: Assessment,
        suspects: Suspects | None,
    ) -> None:
        (scores, p_values, reading, dismissed, _), results = assessment, self.results
        flags = p_values <= engines[0].settings.alpha
        results.scores[rows], results.p_values[rows], results.flags[rows] = scores, p_values, flags
        results.plain_scores[rows] = plain = scores if dismissed is None else softplus(reading.logits)
        flagged, suspect = flags & self.with_reasons, suspects(plain, p_values) if suspects else np.zeros_like(flags)
        if suspects and reading.measured.times:
            results.instants[rows] = reading.measured.times.instant
        if suspects and dismissed is not None:
            results.dismissed[rows] = dismissed
        if not len(wanted := np.flatnonzero(flagged | suspect)):
            return
        involved, theirs = np.unique(owners[wanted], return_inverse=True)
        engines = [engines[owner] for owner in involved]
        labels = ChainMap(self.records.labels, *(engine.reservoir.labels for engine in engines))
        found = blame([engine.context for engine in engines if engine.context], theirs, reading, wanted)
        units = dict.fromkeys(engines[0].reservoir.huge, HUGE_UNIT)
        for index, row, causes in zip(wanted, rows[wanted].tolist(), found.causes(labels, units), strict=True):
            if flagged[index]:
                results.causes[row] = causes
            if suspect[index]:
                results.suspects[row] = causes


def _in_passes(turns: list[Turn], most: int) -> Iterator[list[Turn]]:
    """Of at most that many rows, which no one turn has more than."""
    start = total = 0
    for index, (_, rows) in enumerate(turns):
        if (total := total + len(rows)) > most:
            yield turns[start:index]
            start, total = index, len(rows)
    yield turns[start:]
