"""The worst groups of incidents in a file, in a bounded space."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from fomostream.incident import Incident, Severity

KEPT_GROUPS, KEPT_MEMBERS = 2000, 50


@dataclass
class Outage:
    """One group: its worst incidents, worst first, and how many it has in all."""

    incidents: list[Incident] = field(default_factory=list)
    size: int = 0


class Worst:
    """The worst outages so far, by their worst incidents, and the count and the keys of all incidents."""

    def __init__(self, rank: Callable[[Incident], tuple[bool, float]]) -> None:
        self.rank, self.counts, self.keys = rank, Counter[Severity](), set[str]()
        self.outages: dict[str, Outage] = {}

    def keep(self, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            outage = self.outages.setdefault(incident.group, Outage())
            outage.incidents.append(incident)
            outage.size += 1
            self.counts[incident.severity] += 1
            self.keys.add(incident.key)
        for outage in self.outages.values():
            outage.incidents = sorted(outage.incidents, key=self.rank, reverse=True)[:KEPT_MEMBERS]
        ranked = sorted(self.outages.items(), key=lambda each: self.rank(each[1].incidents[0]), reverse=True)
        self.outages = dict(ranked[:KEPT_GROUPS])
