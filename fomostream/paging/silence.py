"""Keys that have stopped reporting, and holes in a key's own record."""

import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta

import numpy as np

from fomostream.incident import Incident, Kind, Resolution, Severity, incident_id
from fomostream.isolation import rejecting
from fomostream.paging.beats import Beat, Fleet, News, listen
from fomostream.paging.groups import Pace
from fomostream.paging.ledger import Ledger
from fomostream.paging.outliers import Scored

# Stands for all the keys that were refused. It is not valid text.
REFUSED = "\ud800"


class Silence:
    """Owned by a pager. Each of `keys` has that row of `beats`."""

    def __init__(self, forget_after: timedelta | None) -> None:
        self.forget_after = forget_after.total_seconds() if forget_after else math.inf
        self.restore([], np.zeros((0, len(Beat))), math.nan)

    def restore(self, keys: list[str], beats: np.ndarray, now: float) -> None:
        self.keys, self.beats, self.fleet = keys, beats, np.array([now, -math.inf])
        self._slots = {key: slot for slot, key in enumerate(keys)}

    def adopt(self, keys: list[str]) -> None:
        """Start from keys whose beats are not known, so that they can be forgotten too."""
        beats = np.zeros((len(keys), len(Beat)))
        beats[:, [Beat.RECORDS, Beat.TIME, Beat.DOUBTED, Beat.SEEN, Beat.DUE]] = 1, np.nan, np.nan, np.nan, np.inf
        self.restore(keys, beats, math.nan)

    def follow(
        self, scored: Scored, groups: Mapping[str, np.ndarray], start: int, ledger: Ledger
    ) -> tuple[int, list[str]]:
        """Take the rows from `start` on, but stop after one at which keys are forgotten. Return where, and those."""
        instants, positions, on_change = scored.results.instants, scored.positions, scored.results.on_change
        slots = self._slots_of(groups, instants)
        given = slots, instants, positions, on_change, self._slots.get(REFUSED, -1)
        while True:
            row, news, hole = listen(self.beats, self.fleet, *given, start, self.forget_after)
            if not news:
                return len(slots), []
            key, record, time, start = self.keys[slots[row]], int(positions[row]), float(instants[row]), row + 1
            with rejecting(row, scored.results.rejected.setdefault):
                if news & News.HOLE and self._was_planned(scored, row, slots[row], hole[1], hole[3]):
                    news &= ~News.HOLE
                if news & News.OVERDUE and scored.plans.windows:
                    self._postpone(scored, row)
                if news & News.HOLE and (key, Kind.SILENT) not in ledger.open:
                    warning = replace(_silent(ledger, key, *hole), severity=Severity.WARNING)
                    ledger.begin(warning, self._pace(slots[row]), row, int(hole[2]))
                elif news & News.BACK and (incident := ledger.open.get((key, Kind.SILENT))):
                    ledger.enter(replace(incident, last_record=record, end=incident.end if math.isnan(time) else time))
                if news & (News.HOLE | News.BACK):
                    ledger.close(key, Kind.SILENT, Resolution.ENDED, row, record)
                if news & News.OVERDUE and (gone := self._overdue(row, record, time, ledger)):
                    return start, gone

    def _was_planned(self, scored: Scored, row: int, slot: int, start: float, end: float) -> bool:
        """Whether what the windows leave of this hole is too short to be one."""
        covered = scored.plans.timeline(self.keys[slot], float(scored.results.offsets[row])).covered(start, end)
        return covered > 0 and end - start - covered <= self.beats[slot, Beat.DUE] - self.beats[slot, Beat.SEEN]

    def _postpone(self, scored: Scored, row: int) -> None:
        """A key counts as seen for as long as it has been in a window."""
        beats, now, offset = self.beats, self.fleet[Fleet.NOW], float(scored.results.offsets[row])
        is_late = np.fmin(beats[:, Beat.DUE], beats[:, Beat.SEEN] + self.forget_after) < now
        for slot in np.flatnonzero(is_late).tolist():
            line, own = scored.plans.timeline(self.keys[slot], offset), beats[slot]
            if (place := line.latest(now + own[Beat.AHEAD])) >= 0:
                excused = min(line.ends[place] - own[Beat.AHEAD], now) - own[Beat.SEEN]
                own[[Beat.SEEN, Beat.DUE]] += max(excused, 0)

    def _overdue(self, row: int, record: int, time: float, ledger: Ledger) -> list[str]:
        beats, now = self.beats, self.fleet[Fleet.NOW]
        known = beats[:, Beat.RECORDS] > 0
        for slot in np.flatnonzero(known & (beats[:, Beat.DUE] < now)).tolist():
            beats[slot, [Beat.SILENT, Beat.DUE]] = 1, math.inf
            last, since = beats[slot, [Beat.RECORD, Beat.TIME]].tolist()
            if (self.keys[slot], Kind.SILENT) not in ledger.open:
                incident = _silent(ledger, self.keys[slot], last, since, last, max(since, time))
                ledger.begin(incident, self._pace(slot), row, record)
        gone = known & (beats[:, Beat.SEEN] + self.forget_after < now)
        keys = [self.keys[slot] for slot in np.flatnonzero(gone)]
        if keys:
            self.restore([key for key, lost in zip(self.keys, gone, strict=True) if not lost], beats[~gone], now)
        return keys

    def _pace(self, slot: int) -> Pace:
        return Pace(math.exp(self.beats[slot, Beat.LOG_GAP]))

    def _slots_of(self, groups: Mapping[str, np.ndarray], instants: np.ndarray) -> np.ndarray:
        refused = ~np.isnan(instants)
        refused[np.concatenate([np.zeros(0, int), *groups.values()])] = False
        groups = {**groups, REFUSED: np.flatnonzero(refused)} if refused.any() else groups
        if new := [key for key in groups if key not in self._slots]:
            beats = np.r_[self.beats, np.zeros((len(new), len(Beat)))]
            self.restore([*self.keys, *new], beats, self.fleet[Fleet.NOW])
        slots = np.full(len(instants), -1)
        for key, rows in groups.items():
            slots[rows] = self._slots[key]
        return slots


def _silent(ledger: Ledger, key: str, first: float, start: float, last: float, end: float) -> Incident:
    id = incident_id(ledger.partition, key, Kind.SILENT, int(first), start)
    return Incident(id, Kind.SILENT, key, int(first), int(last), start, end)
