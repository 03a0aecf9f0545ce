"""The Python face for a whole frame."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from tqdm import tqdm

from fomostream.errors import InputError
from fomostream.frames import as_frame, flat_rows, names_of, to_batch
from fomostream.incident import Line
from fomostream.io.fields import added_columns, band_fields, free_prefix
from fomostream.io.incident_lines import fields
from fomostream.io.names import NameCheck
from fomostream.io.plan_file import PlanFile, read_plans
from fomostream.keyed import Streams
from fomostream.pivot.frames import as_library_of, pivoted
from fomostream.pivot.readings import has_tags
from fomostream.schema.cells import show
from fomostream.schema.keys import key_columns
from fomostream.settings import Routing, Settings, read_span
from fomostream.stream.plans import Plans
from fomostream.stream.results import Results

Key = str | Sequence[str] | None

# In one batch.
MOST_ROWS, MOST_CELLS = 20_000, 2**21
# Of each added field, in pandas and elsewhere.
TYPES: dict[str, tuple[Any, Any]] = {
    "status": (str, nw.String),
    "score": (float, nw.Float64),
    "p_value": (float, nw.Float64),
    "is_outlier": ("boolean", nw.Boolean),
    "reason": (str, nw.String),
}
# The column of a Series that has no name.
UNNAMED = "value"
NUMBERS = ("score", "p_value")
COLUMNS = ["id", "event", "kind", "key", "record", "first_record", "last_record", "start", "end", "peak_score"]
COLUMNS += ["columns", "resolution", "severity", "group"]


def score(frame: Any, key: Key = None, **options: Any) -> Any:
    """The frame with the five fields that `fomostream run` would add: status, score, p_value, is_outlier and reason.

    Parameters
    ----------
    frame
        The records, in the order of their arrival: a pandas or polars frame, or an Arrow table. It is not changed.
        A Series counts as a frame of one column, which is called `value` if it has no name.
    key
        The column, or the columns, that tell one device from another.
    options
        Those of `fomostream run` that shape scores, such as `time="ts"`, `warmup="2h"` or `alpha=0.001`. A `context`
        is a frame of known-good records. `bands=["heat"]` adds heat_expected, heat_low and heat_high.
        `planned` is the path of a CSV of maintenance and changes, or a frame with its columns.
        With `pivot="tag:value"` and `step="10m"` each row is one reading, and the frame that comes back has a row for
        each key and step.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import fomostream

    >>> frame = pd.DataFrame({"pump": ["a", "b"] * 1000, "heat": np.random.default_rng(0).normal(55, 1, 2000)})
    >>> frame.loc[1501, "heat"] = 70
    >>> fomostream.score(frame, key="pump").loc[[0, 1500, 1501], ["pump", "status", "is_outlier"]]
         pump  status  is_outlier
    0       a  warmup        <NA>
    1500    a  scored       False
    1501    b  scored        True

    """
    frame, streams = _framed(frame), _streams(key, options)
    scored = _score(_records(frame, streams.routing, streams.settings), streams)
    return as_library_of(frame, scored, streams.settings) if streams.routing.pivot else scored


def incidents(frame: Any, key: Key = None, **options: Any) -> Any:
    """The incidents that `fomostream run` would announce for these records: a row for each, in order of opening.

    Its columns are the fields of the incident's last line, but that `record` is the one that opened it.

    Parameters
    ----------
    frame, key
        As for `score`.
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
    frame, streams, found = _framed(frame), _streams(key, options), dict[str, Line]()
    for results in _process(_records(frame, streams.routing, streams.settings), streams, with_reasons=False):
        for line in results.lines:
            found[line.incident.id] = line._replace(record=found.get(line.incident.id, line).record)
    for incident in streams.pager.ledger.open.values():
        found[incident.id] = found[incident.id]._replace(incident=incident, is_update=False)
    table = pd.DataFrame([fields(line, streams.routing.key) for line in found.values()], columns=COLUMNS)
    table = table.assign(**{name: pd.to_datetime(table[name], format="ISO8601", utc=True) for name in ("start", "end")})
    if (library := as_frame(frame).implementation).is_pandas_like():
        return table
    columns = table.astype(object).where(table.notna(), None).to_dict("list")
    columns["columns"] = [[_in_one_type(cause) for cause in causes] for causes in columns["columns"]]
    return nw.from_dict(columns, backend=library).to_native()


def _score(frame: Any, streams: Streams) -> Any:
    bands = band_fields(streams.settings.bands)
    types, numbers = TYPES | dict.fromkeys(bands, TYPES["score"]), NUMBERS + bands
    parts = [added_columns(results) for results in _process(frame, streams, with_reasons=True)]
    added: dict[str, Any] = {name: np.concatenate([[], *(part[name] for part in parts)]) for name in numbers}
    added |= {name: [cell for part in parts for cell in part[name]] for name in types.keys() - numbers}
    if "warmup" in added["status"] and "scored" not in added["status"]:
        warnings.warn("the frame ends within the warm-up: try a smaller warmup, or a context", stacklevel=3)
    table = as_frame(frame)
    prefix = free_prefix(table.columns, types)
    if table.implementation.is_pandas_like():
        typed = {prefix + name: pd.Series(added[name], dtype=kind).array for name, (kind, _) in types.items()}
        return pd.DataFrame(frame).assign(**typed)
    series = {
        name: nw.new_series(prefix + name, added[name], kind, backend=table.implementation)
        for name, (_, kind) in types.items()
    }
    return table.with_columns(
        each.fill_nan(None) if name in numbers else each for name, each in series.items()
    ).to_native()


def _in_one_type(cause: dict[str, Any]) -> dict[str, str | None]:
    """A value may be a number or text, and outside pandas a column cannot hold both."""
    return {name: None if cell is None else show(cell) for name, cell in cause.items()}


def _framed(given: Any) -> Any:
    if isinstance(given, pd.Series):
        return given.to_frame(UNNAMED if given.name is None else given.name)
    return given.to_frame(given.name or UNNAMED) if nw.dependencies.is_polars_series(given) else given


def _streams(key: Key, options: dict[str, Any]) -> Streams:
    options |= {name: read_span(options[name]) for name in options.keys() & {"step", "carry"}}
    steering = {name: options.pop(name) for name in options.keys() & Routing.__dataclass_fields__.keys() - {"labels"}}
    columns = key if isinstance(key, list | tuple) else [] if key is None else [key]
    routing = Routing(",".join(map(str, columns)) if columns else None, **steering)
    context, planned = _framed(options.pop("context", None)), options.pop("planned", None)
    settings = _settings(options | {"planned": planned is not None})
    if context is not None and routing.pivot:
        names = to_batch(as_frame(context, routing.key)[:MOST_ROWS], None).records.names
        own = routing if set(key_columns(routing.key, names)) <= set(names) else replace(routing, key=None)
        context = _records(context, own, settings) if has_tags(names, routing) else context
    streams = Streams(settings, routing, None if context is None else to_batch(context, routing.key), quiet=True)
    streams.plans = _plans(planned, routing.key, settings)
    return streams


def _plans(given: Any, key: str | None, settings: Settings) -> Plans:
    if given is None or isinstance(given, str | os.PathLike):
        return PlanFile(None if given is None else Path(given), key, settings).plans
    frame = as_frame(given)
    rows = enumerate(flat_rows(frame, frame.columns))
    return read_plans(frame.columns, ((f"row {index}", row) for index, row in rows), key, settings, "planned")


def _records(frame: Any, routing: Routing, settings: Settings) -> Any:
    return pivoted(frame, routing, settings) if routing.pivot else frame


def _process(table: Any, streams: Streams, with_reasons: bool) -> Iterator[Results]:
    frame, names = as_frame(table, streams.routing.key), NameCheck(streams)
    size = min(MOST_ROWS, MOST_CELLS // max(len(frame.columns), 1) + 1)
    # A notebook is no terminal, but shows the bar all the same.
    hidden = False if "ipykernel" in sys.modules else None
    with tqdm(total=len(frame), unit=" records", leave=False, delay=2, disable=hidden) as bar:
        for start in range(0, len(frame), size):
            part = frame[start : start + size]
            names.see(batch := to_batch(part, streams.routing.key), is_header=True)
            yield streams.process(batch, with_reasons)
            names.see_time(streams, ended=start + len(part) == len(frame))
            bar.update(len(part))
    streams.require_a_usable_column()


def _settings(options: dict[str, Any]) -> Settings:
    for name in options.keys() - Settings.__dataclass_fields__.keys():
        raise InputError(f"{name!r} is not one of the options: {', '.join(Settings.__dataclass_fields__)}")
    readers = dict.fromkeys(["warmup", "adapt_after", "false_incident_every", "forget_after", "close_after"], read_span)
    readers |= dict.fromkeys(["columns", "ignore", "counters", "bands", "inputs"], names_of)
    readers |= dict.fromkeys(["direction", "min_change"], _assignments)
    return Settings(**{name: readers[name](value) if name in readers else value for name, value in options.items()})


def _assignments(given: str | Mapping[str, Any] | Iterable[str] | None) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        return tuple(f"{name}={value}" for name, value in given.items())
    return (given,) if isinstance(given, str) else tuple(given or ())
