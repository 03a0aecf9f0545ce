"""Which incidents are one outage: those that start together.

Time is cut into fixed bins, and all that start in one bin are one group. A new bin carries on the group of a near one
that was busier than usual, so an outage can spread, but a fleet's steady background does not chain. A group is named
for its first bin, so Kafka's partitions agree on names without talking.
"""

import math
from bisect import bisect_right, insort
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from fomostream.incident import Incident, partition_of

BIN_SECONDS = 300
# Starts are near if they are within so many of the key's beats. With a clock, that is from a bin up to the last.
NEAR_BEATS, NEAR_RECORDS, FARTHEST_SECONDS = 3, 5, 3 * 86_400
# What is usual is the median of this many spans before. Busier is over it by this many Poisson standard deviations.
USUAL_SPANS, BUSY_DEVIATIONS = 12, 3
REMEMBERED_BINS = 1000


class Pace(NamedTuple):
    """From one of a key's records to its next: seconds, and positions in the input."""

    seconds: float = 0
    records: float = 1


@dataclass(slots=True)
class Bin:
    """Its incidents' group, their first and last start, and their count."""

    group: str
    first: float
    last: float
    count: int = 0

    def distance(self, start: float) -> float:
        return max(self.first - start, start - self.last)


class Timeline:
    """The latest bins that have had an incident, by their lower edges. Starts can come in any order."""

    def __init__(self, bins: dict[int, Bin] | None = None) -> None:
        self.bins = bins or {}
        self._edges = sorted(self.bins)

    def add(self, start: float, width: int, reach: float, prefix: str) -> Bin:
        if (edge := int(start // width) * width) not in self.bins:
            self.bins[edge] = Bin(self._carried_on(edge, start, reach) or f"{prefix}{edge}", start, start)
            insort(self._edges, edge)
            if len(self.bins) > REMEMBERED_BINS:
                self._edges.remove(oldest := next(iter(self.bins)))
                del self.bins[oldest]
        own = self.bins[edge]
        own.first, own.last, own.count = min(own.first, start), max(own.last, start), own.count + 1
        return own

    def _carried_on(self, edge: int, start: float, reach: float) -> str | None:
        index = bisect_right(self._edges, edge)
        for near in sorted(self._edges[max(index - 1, 0) : index + 1], key=lambda at: self.bins[at].distance(start)):
            if self.bins[near].distance(start) <= reach and self._is_busy(near, reach):
                return self.bins[near].group
        return None

    def _is_busy(self, edge: int, span: float) -> bool:
        latest, *earlier = (self._count(edge - span * back, span) for back in range(1 + USUAL_SPANS))
        usual = median(earlier)
        return latest > usual + BUSY_DEVIATIONS * math.sqrt(usual)

    def _count(self, end: float, span: float) -> int:
        edges = self._edges[bisect_right(self._edges, end - span) : bisect_right(self._edges, end)]
        return sum(self.bins[edge].count for edge in edges)


class Groups:
    """Owned by a ledger, and saved with it. An incident with no time goes by its position in the input."""

    def __init__(self) -> None:
        self.by_time, self.by_position = Timeline(), Timeline()

    def join(self, incident: Incident, pace: Pace) -> str:
        """Call once for each, in the order in which they open. One that has a group keeps it, and passes it on."""
        if math.isfinite(incident.start):
            reach = min(max(BIN_SECONDS, NEAR_BEATS * pace.seconds), FARTHEST_SECONDS)
            own = self.by_time.add(incident.start, BIN_SECONDS, reach, "t")
        else:
            # A bin is about one round of the keys. Offsets mean nothing in another partition.
            width, partition = 1 << int(pace.records).bit_length(), partition_of(incident.id)
            prefix = "r" if partition is None else f"p{partition}-r"
            own = self.by_position.add(incident.first_record, width, NEAR_RECORDS * pace.records, prefix)
        own.group = incident.group or own.group
        return own.group
