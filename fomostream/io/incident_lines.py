"""An incident's lines as the JSON that users get."""

import json
import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from fomostream.cause import Cause
from fomostream.incident import Line, partition_of
from fomostream.io.appending import open_to_append
from fomostream.io.reasons import UNITS, direction, rounded
from fomostream.io.sink import write_all
from fomostream.isolation import rejecting
from fomostream.schema.keys import key_parts
from fomostream.stream.batch import Batch
from fomostream.stream.results import Results

log = logging.getLogger(__name__)

# Takes each batch once its scores are out.
Deliver = Callable[[Batch, Results], None]


def fields(line: Line, key_column: str | None) -> dict[str, Any]:
    """Somebody must be paged all the same if what the records gave it cannot be written."""
    with rejecting(line.record, lambda record, cause: log.warning(f"the line at record {record} is bare: {cause}")):
        return _fields(line, key_column)
    bare = replace(line.incident, start=math.nan, end=math.nan, peak_score=None, causes=[])
    return _fields(line._replace(incident=bare), key_column)


def _fields(line: Line, key_column: str | None) -> dict[str, Any]:
    record, incident, _ = line
    partition = partition_of(incident.id)
    return {
        "id": incident.id,
        "event": line.event,
        "kind": incident.kind.published,
        "key": None if key_column is None else key_parts(key_column, incident.key),
        "record": record,
        **({} if partition is None else {"partition": partition}),
        "first_record": incident.first_record,
        "last_record": incident.last_record,
        "start": rfc_3339(incident.start),
        "end": rfc_3339(incident.end),
        "peak_score": incident.peak_score and float(f"{incident.peak_score:.6g}"),
        "columns": [_column(cause) for cause in incident.causes],
        "resolution": incident.resolution and incident.resolution.value,
        "severity": incident.severity.value,
        "group": incident.group,
    }


def render(line: Line, key_column: str | None) -> bytes:
    return json.dumps(fields(line, key_column), separators=(",", ":")).encode()


@contextmanager
def incident_file(path: Path | None, key_column: str | None) -> Iterator[Deliver]:
    """Gives a way to append a batch's lines. With no `path` that does nothing."""
    with open_to_append(path or Path(os.devnull)) as file:

        def append(batch: Batch, results: Results) -> None:
            write_all(file, b"".join(render(line, key_column) + b"\n" for line in results.lines), str(path))

        yield append


def rfc_3339(seconds: float) -> str | None:
    if math.isnan(seconds):
        return None
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=round(seconds, 5))).isoformat().replace("+00:00", "Z")


def _column(cause: Cause) -> dict[str, Any]:
    unit, value, expected = UNITS[cause.measure], cause.value, cause.expected
    return {
        "name": cause.column,
        "value": _cell(rounded(value, expected) if unit else value),
        "expected": _cell(rounded(expected, value)),
        "direction": direction(cause),
        "unit": unit or None,
    }


def _cell(value: float | str) -> float | str | None:
    return value if isinstance(value, str) or math.isfinite(value) else None
