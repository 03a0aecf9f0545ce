"""Labelled faults, and how incidents meet them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fomostream.incident import Incident, Kind, Line
from fomostream.report.scored import as_read
from fomostream.report.survey import Extent
from fomostream.schema.cells import as_given, is_number, is_text
from fomostream.stream.batch import Batch
from fomostream.stream.results import Results

# An incident this many of its key's records after a fault is still that fault's.
AFTERMATH = 30
NORMAL_WORDS = {"normal", "no", "ok", "unknown"}


@dataclass
class Fault:
    """A run of one key's labelled records."""

    first: int
    last: int
    start: float


class Outcome(NamedTuple):
    """Delays are from the start of each fault that was caught to the opening of its incident."""

    false: int
    records_late: list[float]
    seconds_late: list[float]


class Faults:
    """Any number but 0 marks a fault, and so does any text but NORMAL_WORDS. Those in warm-up are left out."""

    def __init__(self, column: str) -> None:
        self.column, self.size = column, 0
        self.by_key: dict[str, list[Fault]] = defaultdict(list)
        self._ongoing: set[str] = set()

    def __len__(self) -> int:
        return sum(map(len, self.by_key.values()))

    def take(self, batch: Batch, results: Results) -> None:
        (names, values, texts), start = batch.records, self.size
        self.size += len(values)
        cells = values[:, names.index(self.column)] if self.column in names else np.zeros(len(values))
        codes = np.unique(cells[is_text(cells)]).tolist()
        faulty = [code for code in codes if str(as_given(code, texts)).lower() not in NORMAL_WORDS]
        marked = ((is_number(cells) & (cells != 0)) | np.isin(cells, faulty)) & ~np.isnan(results.scores)
        for key, rows in batch._replace(rejected=results.rejected).groups().items():
            for begin, stop in np.flatnonzero(np.diff(marked[rows], prepend=False, append=False)).reshape(-1, 2):
                if begin or key not in self._ongoing:
                    self.by_key[key].append(Fault(start + rows[begin], 0, results.instants[rows[begin]]))
                self.by_key[key][-1].last = start + rows[stop - 1]
            (self._ongoing.add if marked[rows[-1]] else self._ongoing.discard)(key)

    def meet(self, openings: Iterable[Line], latest: Mapping[str, Incident], extents: Mapping[str, Extent]) -> Outcome:
        false, late = 0, dict[int, tuple[float, float]]()
        for record, incident, _ in openings:
            spacing, last = extents[as_read(incident.key)].spacing, max(latest[incident.id].last_record, record)
            faults = self.by_key.get(incident.key, [])
            met = [
                each
                for each in faults
                if each.first <= last and incident.first_record <= each.last + AFTERMATH * spacing
            ]
            false += not met and incident.kind is not Kind.SILENT
            for fault in met:
                late.setdefault(
                    fault.first, (max(record - fault.first, 0) / spacing, max(incident.end - fault.start, 0))
                )
        return Outcome(false, [each[0] for each in late.values()], [each[1] for each in late.values()])
