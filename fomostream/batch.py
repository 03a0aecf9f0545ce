"""The Python face for a whole frame."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
from tqdm import tqdm

from fomostream.errors import InputError
from fomostream.frames import from_table, names_of
from fomostream.io.incident_lines import fields
from fomostream.io.names import NameCheck
from fomostream.paging.incident import Line
from fomostream.schema.keys import read_keys
from fomostream.settings import Routing, Settings, read_span
from fomostream.stream.batch import Batch
from fomostream.stream.keyed import Streams

ROWS_PER_BATCH = 20_000
COLUMNS = ["id", "event", "kind", "key", "record", "first_record", "last_record", "start", "end", "peak_score"]
COLUMNS += ["columns", "resolution"]


def incidents(frame: pd.DataFrame, key: str | None = None, **options: Any) -> pd.DataFrame:
    """The incidents that `fomostream run` would announce for these records: a row for each, in order of opening.

    Its columns are the fields of the incident's last line, but that `record` is the one that opened it.

    Parameters
    ----------
    frame
        The records, in the order of their arrival.
    key
        The column that tells one device from another.
    options
        Those of `fomostream run` that shape scores and incidents, such as `time="ts"`, `warmup="2h"`,
        `false_incident_every="30d"`, `direction={"latency": "up"}` or `min_change={"connections": "5%"}`.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import fomostream

    >>> frame = pd.DataFrame({"pump": ["a", "b"] * 1000, "heat": np.random.default_rng(0).normal(55, 1, 2000)})
    >>> frame.loc[1501:1600:2, "heat"] += 15
    >>> found = fomostream.incidents(frame, key="pump")
    >>> found[["key", "first_record", "resolution"]]
                 key  first_record resolution
    0  {'pump': 'b'}          1501      ended

    """
    steering = {name: options.pop(name) for name in ("feedback_column", "max_keys") if name in options}
    routing = Routing(None if key is None else str(key), **steering)
    streams, found = Streams(_settings(options), routing, quiet=True), dict[str, Line]()
    names = NameCheck(streams)
    with tqdm(total=len(frame), unit=" records", leave=False, delay=2, disable=None) as bar:
        for start in range(0, len(frame), ROWS_PER_BATCH):
            part = frame.iloc[start : start + ROWS_PER_BATCH]
            names.see(batch := _batch(part, key), is_header=True)
            for line in streams.process(batch, with_reasons=False).lines:
                opened = found.get(line.incident.id, line)
                found[line.incident.id] = line._replace(record=opened.record)
            names.see_time(streams, ended=start + len(part) == len(frame))
            bar.update(len(part))
    streams.require_a_usable_column()
    for incident in streams.pager.ledger.open.values():
        found[incident.id] = found[incident.id]._replace(incident=incident)
    table = pd.DataFrame([fields(line, routing.key) for line in found.values()], columns=COLUMNS)
    return table.assign(**{name: pd.to_datetime(table[name], format="ISO8601", utc=True) for name in ("start", "end")})


def _batch(frame: pd.DataFrame, key: str | None) -> Batch:
    if key is None or key not in frame:
        return Batch(from_table(frame), None, {})
    rejected: dict[int, str] = {}
    keys = read_keys({str(key): frame[key].astype(object).where(frame[key].notna(), "")}, rejected)
    return Batch(from_table(frame), keys, rejected)


def _settings(options: dict[str, Any]) -> Settings:
    for name in options.keys() - Settings.__dataclass_fields__.keys():
        raise InputError(f"{name!r} is not one of the options: {', '.join(Settings.__dataclass_fields__)}")
    readers = dict.fromkeys(["warmup", "adapt_after", "false_incident_every", "forget_after"], read_span)
    readers |= dict.fromkeys(["columns", "ignore", "counters"], names_of)
    readers |= dict.fromkeys(["direction", "min_change"], _assignments)
    return Settings(**{name: readers[name](value) if name in readers else value for name, value in options.items()})


def _assignments(given: str | Mapping[str, Any] | Iterable[str] | None) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        return tuple(f"{name}={value}" for name, value in given.items())
    return (given,) if isinstance(given, str) else tuple(given or ())
