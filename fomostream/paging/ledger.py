"""The incidents that are open, and the latest closed ones."""

from dataclasses import replace

from fomostream.incident import Incident, Kind, Line, Resolution
from fomostream.paging.groups import Groups, Pace

# A verdict can be given on this many closed incidents.
REMEMBERED = 1000


class Ledger:
    """Owned by a pager. `lines` are those of the present batch, each after the row that brought it about."""

    def __init__(self, partition: int | None = None) -> None:
        self.partition = partition
        self.open: dict[tuple[str, Kind], Incident] = {}
        self.closed: dict[str, Incident] = {}
        self.lines: list[tuple[int, Line]] = []
        self.groups = Groups()
        # Of the keys of the incidents that have opened in the present batch, by id.
        self._paces: dict[str, Pace] = {}

    def find(self, id: str) -> Incident | None:
        return self.closed.get(id) or next((each for each in self.open.values() if each.id == id), None)

    def enter(self, incident: Incident) -> None:
        """Make this the incident's present state, with no line."""
        place = incident.key, incident.kind
        if incident.resolution is None:
            if place not in self.open:
                self.strike(incident)
            self.open[place] = incident
            self.closed.pop(incident.id, None)
            return
        self.strike(incident)
        self.closed[incident.id] = incident

    def strike(self, incident: Incident) -> None:
        """It is not open."""
        if held := self._open_as(incident):
            del self.open[held.key, held.kind]

    def begin(self, incident: Incident, pace: Pace, row: int, record: int) -> None:
        self._paces[incident.id] = pace
        self.announce(incident, row, record)

    def announce(self, incident: Incident, row: int, record: int, is_update: bool = False) -> None:
        self.enter(incident)
        self.lines.append((row, Line(record, incident, is_update)))

    def close(self, key: str, kind: Kind, resolution: Resolution, row: int, record: int) -> None:
        if incident := self.open.get((key, kind)):
            self.announce(replace(incident, resolution=resolution), row, record)

    def take_lines(self) -> list[Line]:
        """In an order that does not depend on batches."""
        ordered = sorted(self.lines, key=lambda each: (each[0], each[1].incident.key))
        lines, self.lines = self._grouped([line for _, line in ordered]), []
        for line in lines:
            if line.incident.id in self.closed:
                self.closed[line.incident.id] = self.closed.pop(line.incident.id)
        while len(self.closed) > REMEMBERED:
            del self.closed[next(iter(self.closed))]
        return lines

    def settle(self, replayed: list[Line], delivered: list[Line]) -> None:
        """Another model or sensitivity replays a batch differently. What was delivered stands."""
        ours, theirs = ({(line.incident.id, line.event) for line in each} for each in (replayed, delivered))
        for line in reversed(replayed):
            if line.is_update or (line.incident.id, line.event) in theirs:
                continue
            if line.incident.resolution:
                self.enter(replace(line.incident, resolution=None))
            else:
                self.strike(line.incident)
        groups = {line.incident.id: line.incident.group for line in replayed}
        for line in delivered:
            incident = line.incident
            # A journal of format 2 has no groups.
            group = incident.group or groups.get(incident.id) or self._group_of(incident)
            if line.event == "opened" and group != groups.get(incident.id):
                groups[incident.id] = group = self.groups.join(incident, Pace())
                self._set_group(incident, group)
            if (incident.id, line.event) not in ours or incident.resolution:
                self.enter(replace(incident, group=group))

    def _grouped(self, lines: list[Line]) -> list[Line]:
        """Keys are followed one after another, so only now is it known in which order incidents opened."""
        groups: dict[str, str] = {}
        for _, incident, _ in lines:
            if (pace := self._paces.pop(incident.id, None)) is not None:
                groups[incident.id] = self.groups.join(incident, pace)
                self._set_group(incident, groups[incident.id])
        return [
            line._replace(incident=replace(line.incident, group=group))
            if (group := groups.get(line.incident.id))
            else line
            for line in lines
        ]

    def _held(self, incident: Incident) -> Incident | None:
        """Its present state."""
        return self._open_as(incident) or self.closed.get(incident.id)

    def _open_as(self, incident: Incident) -> Incident | None:
        """Its kind may have changed, since a new key's outliers can turn out to be how it differs from its peers."""
        held = (self.open.get((incident.key, kind)) for kind in Kind)
        return next((each for each in held if each and each.id == incident.id), None)

    def _group_of(self, incident: Incident) -> str:
        return held.group if (held := self._held(incident)) else ""

    def _set_group(self, incident: Incident, group: str) -> None:
        if held := self._held(incident):
            self.enter(replace(held, group=group))
