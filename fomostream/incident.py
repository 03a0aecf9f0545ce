"""An incident, and the lines that open, update and close it."""

import hashlib
import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from fomostream.cause import Cause


class Kind(StrEnum):
    """What is wrong with a key."""

    OUTLIER = "outlier"
    SILENT = "silent"
    UNLIKE = "unlike its peers"

    @property
    def published(self) -> str:
        """Users' programs and alert rules know two kinds. A column's direction tells the third apart."""
        return (Kind.OUTLIER if self is Kind.UNLIKE else self).value


class Resolution(StrEnum):
    """Why an incident closed."""

    ENDED = "ended"
    NEW_NORMAL = "new normal"
    DISMISSED = "dismissed"
    FORGOTTEN = "forgotten"
    SUPERSEDED = "superseded"


class Severity(StrEnum):
    """A warning is for a ticket, and a critical one for the pager."""

    WARNING = "warning"
    CRITICAL = "critical"


class Judgement(StrEnum):
    """An operator's verdict on an incident."""

    FAULT = "fault"
    NORMAL = "normal"
    NEW_NORMAL = "new-normal"


@dataclass(frozen=True)
class Incident:
    """As it stands at one record. Times are in seconds since 1970, and NaN with no clock."""

    id: str
    kind: Kind
    key: str
    first_record: int
    last_record: int
    start: float
    end: float
    severity: Severity = Severity.CRITICAL
    peak_score: float | None = None
    # At the peak, most to blame first.
    causes: list[Cause] = field(default_factory=list)
    # The most to blame when it opened. An alert goes by this, since one whose labels change fires anew.
    first_column: str = ""
    # A few of its records, for a verdict to be given on. Counters hold their rates, but in state of format 2.
    rows: list[dict[str, float]] = field(default_factory=list)
    rows_have_rates: bool = True
    verdict: Judgement | None = None
    resolution: Resolution | None = None
    # The outage that it is part of. It is given at the end of the batch in which it opens, and never changes.
    group: str = ""


class Line(NamedTuple):
    """What this record has done to an incident."""

    record: int
    incident: Incident
    is_update: bool = False

    @property
    def event(self) -> str:
        return "closed" if self.incident.resolution else "updated" if self.is_update else "opened"


def incident_id(partition: int | None, key: str, kind: Kind, record: int, start: float) -> str:
    """It begins with a letter, so that nothing takes it for a number."""
    digest = hashlib.blake2b(json.dumps([key, kind, record, start]).encode(), digest_size=6).hexdigest()
    return f"i{digest}" if partition is None else f"p{partition}-{digest}"


def partition_of(id: str) -> int | None:
    number = id[1:].partition("-")[0]
    return int(number) if id.startswith("p") and number.isdecimal() else None
