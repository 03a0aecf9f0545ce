"""Follow the scored records of many keys, and say when an incident opens or closes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fomostream.incident import Incident, Judgement, Kind, Line, Resolution
from fomostream.paging.ledger import Ledger
from fomostream.paging.outliers import Scored, Watch
from fomostream.paging.rules import Rules
from fomostream.paging.silence import Silence
from fomostream.settings import Settings
from fomostream.stream.batch import Batch
from fomostream.stream.plans import NO_PLANS
from fomostream.stream.results import Results


class Pager:
    """Of one input or one Kafka partition. All but its rules is saved state."""

    def __init__(self, settings: Settings) -> None:
        self.rules, self.ledger, self.silence = Rules(settings), Ledger(), Silence(settings.forget_after)
        self.watches: dict[str, Watch] = {}
        self.next_record = 0

    def positions(self, size: int, offsets: np.ndarray | None) -> np.ndarray:
        """Of the next records."""
        positions = self.next_record + np.arange(size) if offsets is None else offsets
        self.next_record = int(positions[-1]) + 1 if size else self.next_record
        return positions

    def follow(self, scored: Scored, groups: Mapping[str, np.ndarray], start: int = 0) -> tuple[int, list[str]]:
        """Take the rows from `start` on, but stop after one at which keys are forgotten. Return where, and those.

        A row that has a time but is in no group only shows that time moves on.
        """
        results, notable = scored.results, defaultdict(list)
        stop, gone = self.silence.follow(scored, groups, start, self.ledger)
        marked = results.dismissed.copy()
        marked[[*results.suspects, *results.promotions]] = True
        owners = np.full(len(marked), -1)
        for index, rows in enumerate(groups.values() if marked.any() else ()):
            owners[rows] = index
        for row in (start + np.flatnonzero(marked[start:stop])).tolist():
            notable[owners[row]].append(row)
        for index, (key, rows) in enumerate(groups.items()):
            if len(rows := rows[(rows >= start) & (rows < stop)] if start or gone else rows):
                watch = self.watches.get(key) or self.watches.setdefault(key, Watch(key))
                watch.follow(scored, rows, notable.get(index, []), self.rules, self.ledger)
        for key in gone:
            self.watches.pop(key, None)
            for kind in Kind:
                self.ledger.close(key, kind, Resolution.FORGOTTEN, stop - 1, int(scored.positions[stop - 1]))
        return stop, gone

    def follow_all(self, batch: Batch, results: Results) -> list[Line]:
        """For a pager that only looks on, and so has no keys to forget."""
        size, groups, start = len(results.scores), batch._replace(rejected=results.rejected).groups(), 0
        scored = Scored(batch.records, self.positions(size, batch.offsets), results, batch.plans or NO_PLANS)
        while start < size:
            start, _ = self.follow(scored, groups, start)
        return self.ledger.take_lines()

    def new_verdicts(self, verdicts: Mapping[str, Judgement]) -> list[tuple[str, Judgement]]:
        """Those on our incidents that have not been taken."""
        held = (*self.ledger.closed.values(), *self.ledger.open.values()) if verdicts else ()
        return [(each.id, verdicts[each.id]) for each in held if verdicts.get(each.id, each.verdict) != each.verdict]

    def judge(self, id: str, verdict: Judgement) -> Incident | None:
        """Take a verdict. Return its incident as it was, unless that is unknown or has that verdict already."""
        incident = self.ledger.find(id)
        if incident is None or incident.verdict is verdict:
            return None
        self.ledger.enter(replace(incident, verdict=verdict))
        if not (verdict is Judgement.FAULT or incident.resolution):
            resolution = Resolution.DISMISSED if verdict is Judgement.NORMAL else Resolution.NEW_NORMAL
            self.ledger.close(incident.key, incident.kind, resolution, -1, self.next_record - 1)
            if incident.kind is Kind.OUTLIER:
                self.watches[incident.key].mute()
        return incident
