"""Tell a totals row, or a footer, from a record.

A live stream cannot wait to see whether a row is its last, so each is judged by the records before it alone.
"""

import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fomostream.io.comments import COMMENT, is_marked
from fomostream.pivot.times import is_time
from fomostream.schema.cells import LARGEST, Records, is_text

log = logging.getLogger(__name__)

# A sum this many times its largest term is no coincidence.
LEAP = 3
# How near a cell must be to a sum whose terms have been rounded. With no label to speak for it, it must be nearer.
TOLERANCE, UNLABELLED_TOLERANCE = 5e-3, 1e-4
BLOCK_CELLS = 2**15

_SUM = (
    "totals?|totale|totales|totaux|totaal|totalt|total general|total général|total geral|totale complessivo|eindtotaal|"
    "sum|summe|summa|somme|somma|suma|soma|som|gesamt|gesamtsumme|gesamtergebnis|ergebnis|insgesamt|zwischensumme|"
    "razem|celkem|yhteensä|i alt|összesen|toplam|итого|всего|合計|合计|总计|総計|합계|all"
)
_STATISTIC = (
    "average|avg|mean|median|min|minimum|max|maximum|count|std|stdev|stddev|mittelwert|durchschnitt|moyenne|media|"
    "média|promedio|gemiddelde|medel|średnia|среднее|平均|평균"
)
_LABEL = re.compile(rf"(?i)(?:grand |overall |sub-? ?)?(?:({_SUM})|{_STATISTIC}) ?:?")


class Totals:
    """The running sums of one table's records. Its reader owns it, and saves what `saved` gives."""

    def __init__(self, width: int, saved: dict[str, Any]) -> None:
        # Of all records, and of those since the last totals row.
        self._sums = np.array(saved.get("sums", np.zeros((2, width))))
        self._counts = np.array(saved.get("counts", np.zeros((2, width))))
        self._peaks = np.array(saved.get("peaks", np.zeros(width)))
        # The column that holds the time in the first record.
        self._clock: int | None = saved.get("clock")
        # Whether every record so far does.
        self._begins_with_number: bool = saved.get("begins_with_number", True)
        # Labels such as Total that have turned out to be somebody's name.
        self._names: list[str] = saved.get("names", [])

    def saved(self) -> dict[str, Any]:
        arrays = {"sums": self._sums.tolist(), "counts": self._counts.tolist(), "peaks": self._peaks.tolist()}
        return arrays | {
            "clock": self._clock,
            "begins_with_number": self._begins_with_number,
            "names": self._names.copy(),
        }

    def reject(
        self, records: Records, line_numbers: Sequence[int], after_gaps: list[int], rejected: dict[int, str]
    ) -> None:
        """Adds the rows that sum up or remark on the records to those `rejected`, and takes in the others."""
        rows, is_apart = np.arange(len(records.values)), np.zeros(len(records.values), bool)
        is_apart[after_gaps] = True
        if rejected:
            rows = np.delete(rows, list(rejected))
            records, is_apart = records.take(rows), is_apart[rows]
        values, labels = records.values, records.labels
        words = {code: text for code, text in labels.items() if _LABEL.fullmatch(text) and text not in self._names}
        marked = [code for code, text in labels.items() if is_marked(text)] if self._begins_with_number else []
        start, length = 0, (most := BLOCK_CELLS // len(self._peaks))
        while start < len(values):
            block = slice(start, start + length)
            ordinary = self._take_ordinary(values[block], is_apart[block], [*words, *marked])
            # Doubtful rows come in runs.
            start, is_done, length = start + ordinary, ordinary == len(values[block]), min(4 * ordinary + 1, most)
            if is_done:
                continue
            row, index, start = values[start], int(rows[start]), start + 1
            code = next((cell for cell in row.tolist() if cell in words), np.nan)
            if cause := self._cause(row, words.get(code), labels, is_apart[start - 1]):
                rejected[index] = cause
                if cause != COMMENT:
                    self._sums[1] = self._counts[1] = 0
            else:
                self._take_doubtful(row, words.pop(code, None), line_numbers[index])

    def _take_ordinary(self, block: np.ndarray, is_apart: np.ndarray, codes: list[float]) -> int:
        """Takes in the rows up to the first that needs a closer look, and says how many those are."""
        if not self._counts.any():
            # Rows with no number have nothing to be summed up.
            return int(np.append((np.abs(block) <= LARGEST).any(axis=1), True).argmax())
        if not self._counts[1].any():
            return 0
        # Sums down a column are the quicker for its cells being side by side.
        columns = np.ascontiguousarray(block.T)
        sizes = np.abs(columns)
        doubtful = ((sizes > LEAP * self._peaks[:, None]) & (sizes <= LARGEST)).any(axis=0)
        if self._clock is not None:
            doubtful = doubtful & ~is_time(columns[self._clock]) | is_text(columns[self._clock])
        elif self._begins_with_number:
            doubtful |= is_apart & is_text(columns[0])
        if codes:
            doubtful |= np.isin(columns, codes).any(axis=0)
        count = int(doubtful.argmax()) if doubtful.any() else len(block)
        self._add(columns[:, :count], sizes[:, :count])
        return count

    def _take_doubtful(self, row: np.ndarray, word: str | None, line: int) -> None:
        if not self._counts.any():
            self._clock = next(iter(np.flatnonzero(is_time(row)).tolist()), None)
        if word:
            self._names.append(word)
            if self._clock is None and self._counts.max() > LEAP:
                log.info(f"line {line}: {word!r} does not sum up the rows above it, so it is taken for a name")
        self._add(row[:, None], np.abs(row[:, None]))

    def _add(self, columns: np.ndarray, sizes: np.ndarray) -> None:
        numeric = sizes <= LARGEST
        self._begins_with_number &= bool(numeric[0].all())
        self._sums += columns.sum(axis=1, where=numeric)
        self._counts += np.count_nonzero(numeric, axis=1)
        self._peaks = np.maximum(self._peaks, sizes.max(axis=1, where=numeric, initial=0))

    def _cause(self, row: np.ndarray, word: str | None, labels: dict[float, str], is_apart: bool) -> str | None:
        if not self._counts.any() or (self._clock is not None and is_time(row[self._clock])):
            return None
        follows_totals = not self._counts[1].any()
        if (word and (self._clock is not None or follows_totals)) or self._adds_up(row, word):
            return "it reads as a totals row"
        text = labels.get(row[self._clock or 0])
        if text is None or (self._clock is None and not self._begins_with_number):
            return None
        if is_marked(text):
            return COMMENT
        # Text where a time or a number should be is a record's if it comes with measurements, or is an outage's.
        filled = row[~np.isnan(row)]
        is_outage = (filled == filled[0]).all() and (len(filled) > 1 or not (" " in text or follows_totals))
        is_short = self._clock is not None and len(filled) <= np.count_nonzero(self._counts[0])
        return "it reads as a footer" if not is_outage and (follows_totals or is_apart or is_short) else None

    def _adds_up(self, row: np.ndarray, word: str | None) -> bool:
        """Whether its numbers are the sums, or the means, of all records or of those since the last totals row."""
        numeric = np.abs(row) <= LARGEST
        cells, peaks = row[numeric], self._peaks[numeric]
        sums, counts = self._sums[:, numeric], self._counts[:, numeric]
        tolerance = TOLERANCE if word or not numeric[0] else UNLABELLED_TOLERANCE
        is_sum = (np.abs(cells - sums) <= tolerance * (np.abs(sums) + peaks)) & (counts >= LEAP)
        is_mean = (np.abs(cells - sums / counts.clip(1)) <= tolerance * peaks) & (counts >= LEAP)
        # A name that comes after a step's number is one of those that report at each step.
        if not len(cells) or (numeric[0] and is_text(row).any() and abs(cells[0]) <= peaks[0]):
            return False
        is_row_number = cells == peaks + 1
        agreeing = np.mean(is_sum | is_mean | is_row_number, axis=1)
        if word and (found := _LABEL.fullmatch(word)):
            return bool(((agreeing >= 0.5) & (is_sum & (cells != 0) if found[1] else is_mean).any(axis=1)).any())
        if self._clock is not None and is_text(row[self._clock]) and is_mean.all(axis=1).any():
            return True
        return bool(((agreeing > 0.5) & (is_sum & (np.abs(cells) > LEAP * peaks)).any(axis=1)).any())
