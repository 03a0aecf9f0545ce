"""The incidents that are open, and the latest closed ones."""

from dataclasses import replace

from fomostream.incident import Incident, Kind, Line, Resolution

# A verdict can be given on this many closed incidents.
REMEMBERED = 1000


class Ledger:
    """Owned by a pager. `lines` are those of the present batch, each after the row that brought it about."""

    def __init__(self, partition: int | None = None) -> None:
        self.partition = partition
        self.open: dict[tuple[str, Kind], Incident] = {}
        self.closed: dict[str, Incident] = {}
        self.lines: list[tuple[int, Line]] = []

    def find(self, id: str) -> Incident | None:
        return self.closed.get(id) or next((each for each in self.open.values() if each.id == id), None)

    def enter(self, incident: Incident) -> None:
        """Make this the incident's present state, with no line."""
        place = incident.key, incident.kind
        if incident.resolution is None:
            self.open[place] = incident
            self.closed.pop(incident.id, None)
            return
        self.strike(incident)
        self.closed[incident.id] = incident

    def strike(self, incident: Incident) -> None:
        """It is not open."""
        if (held := self.open.get(place := (incident.key, incident.kind))) and held.id == incident.id:
            del self.open[place]

    def announce(self, incident: Incident, row: int, record: int, is_update: bool = False) -> None:
        self.enter(incident)
        self.lines.append((row, Line(record, incident, is_update)))

    def close(self, key: str, kind: Kind, resolution: Resolution, row: int, record: int) -> None:
        if incident := self.open.get((key, kind)):
            self.announce(replace(incident, resolution=resolution), row, record)

    def take_lines(self) -> list[Line]:
        """In an order that does not depend on batches."""
        ordered = sorted(self.lines, key=lambda each: (each[0], each[1].incident.key))
        lines, self.lines = [line for _, line in ordered], []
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
        for line in delivered:
            if (line.incident.id, line.event) not in ours or line.incident.resolution:
                self.enter(line.incident)
