"""An incident, and the lines that open and close it."""

import hashlib
import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    """What is wrong with a key."""

    OUTLIER = "outlier"
    SILENT = "silent"


class Resolution(StrEnum):
    """Why an incident closed."""

    ENDED = "ended"
    NEW_NORMAL = "new normal"
    DISMISSED = "dismissed"
    FORGOTTEN = "forgotten"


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
    peak_score: float | None = None
    # The name, the value and the expected value of each column that is to blame at the peak.
    columns: list[tuple[str, float | str, float | str]] = field(default_factory=list)
    # The most to blame when it opened. An alert goes by this, since one whose labels change fires anew.
    first_column: str = ""
    # A few of its records, for a verdict to be given on.
    rows: list[dict[str, float]] = field(default_factory=list)
    is_fault: bool | None = None
    resolution: Resolution | None = None


class Line(NamedTuple):
    """An incident opened at this record, or closed if it has a resolution."""

    record: int
    incident: Incident


def incident_id(partition: int | None, key: str, kind: Kind, record: int, start: float) -> str:
    """It begins with a letter, so that nothing takes it for a number."""
    digest = hashlib.blake2b(json.dumps([key, kind, record, start]).encode(), digest_size=6).hexdigest()
    return f"i{digest}" if partition is None else f"p{partition}-{digest}"


def partition_of(id: str) -> int | None:
    number = id[1:].partition("-")[0]
    return int(number) if id.startswith("p") and number.isdecimal() else None
