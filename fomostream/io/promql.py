"""Range queries to Prometheus's HTTP API, and what their answers mean."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from fomostream.errors import InputError
from fomostream.io.http import Endpoint, Unavailable
from fomostream.io.series_join import joined, schema_of, without_metric_names
from fomostream.schema.keys import spell_labels

SCHEMA = schema_of(["value"])
# Prometheus gives a query two minutes.
ANSWER_SECONDS = 130
# VictoriaMetrics repeats an older value in place of its last 30 seconds. The rest allows for its clock, which is
# known only to the second.
HIDDEN_MS = 32_000
# What a step's own samples cause. Thanos and VictoriaMetrics give the same status when a store is merely away.
_OF_THE_SAMPLES = re.compile(
    r"duplicate|multiple matches|same labelset|too many samples|\bNaN\b|overflows"
    r"|exceeds|exceeded (the max|\w+ limit)"
)


class QueryError(Exception):
    """A shorter range may do better, whatever the status: servers differ in how they say that one is too much."""


class Refused(QueryError):
    """The server will not run the query."""


class BadSamples(QueryError):
    """Asking again will not help: the samples are too many, or match ambiguously."""


class Answer(NamedTuple):
    """A record for each sample, by time and then by series."""

    table: pa.Table
    # Those of each query, by its name.
    series: dict[str, list[str]]
    warnings: tuple[str, ...]
    # The server's own time, or a little more.
    now_ms: float
    # For this long before that, its values are not real.
    hidden_ms: int

    @property
    def is_partial(self) -> bool:
        """PromQL's own remarks are about the query. Other warnings are about stores that did not answer."""
        return any(not text.startswith("PromQL ") for text in self.warnings)

    def until(self, last_ms: int) -> pa.Table:
        return self.table[: np.searchsorted(self.table["time"].cast(pa.int64()).to_numpy(), last_ms, "right")]


def query_range(endpoint: Endpoint, queries: Mapping[str, str], first_ms: int, last_ms: int, step_ms: int) -> Answer:
    """Named queries are joined. One that has no name is alone."""
    answers = {name: _one(endpoint, name, query, first_ms, last_ms, step_ms) for name, query in queries.items()}
    if "" in answers:
        return answers[""]
    return Answer(
        joined({name: each.table for name, each in answers.items()}),
        {name: each.series[name] for name, each in answers.items()},
        tuple(dict.fromkeys(text for each in answers.values() for text in each.warnings)),
        min(each.now_ms for each in answers.values()),
        max(each.hidden_ms for each in answers.values()),
    )


def _one(endpoint: Endpoint, name: str, query: str, first_ms: int, last_ms: int, step_ms: int) -> Answer:
    subject = f"the query {name}".strip()
    span = {"start": f"{first_ms / 1000:.3f}", "end": f"{last_ms / 1000:.3f}", "step": f"{step_ms / 1000:.3f}"}
    response = endpoint.request("/api/v1/query_range", {"query": query, **span}, ANSWER_SECONDS)
    now_ms = math.inf
    with suppress(ValueError):
        now_ms = 1000 * (parsedate_to_datetime(response.headers.get("Date", "")).timestamp() + 1)
    try:
        body = orjson.loads(response.content)
        if body["status"] == "success":
            result = without_metric_names(name, body["data"]["result"]) if name else body["data"]["result"]
            if any(series.get("histograms") for series in result):
                raise InputError(f"{subject} gives native histograms. Make numbers of them, as histogram_quantile does")
            by_name = dict(sorted((spell_labels(series["metric"]), series["values"]) for series in result))
            warnings = (*map(str, body.get("warnings") or ()), *["it is partial"] * bool(body.get("isPartial")))
            # Every part of VictoriaMetrics sends this header.
            hidden_ms = HIDDEN_MS if "X-Server-Hostname" in response.headers else 0
            return Answer(_table(by_name, first_ms), {name: list(by_name)}, warnings, now_ms, hidden_ms)
        cause = str(body["error"])
    except InputError:
        raise
    except (ValueError, LookupError, TypeError):
        # A proxy in front of it may do this for a while.
        raise Unavailable(f"{endpoint} answers {response.status_code}, but not as its query API does") from None
    if response.status_code != HTTPStatus.UNPROCESSABLE_ENTITY:
        raise Refused(f"{endpoint} refuses {subject}: {cause}")
    raise (BadSamples if _OF_THE_SAMPLES.search(cause) else QueryError)(
        f"{endpoint} cannot evaluate {subject}: {cause}"
    )


def _table(by_name: dict[str, list[Any]], first_ms: int) -> pa.Table:
    times, values = np.array([sample for own in by_name.values() for sample in own], float).reshape(-1, 2).T
    owners = np.repeat(np.arange(len(by_name)), [len(own) for own in by_name.values()])
    times = (1000 * times).round().astype(np.int64)
    order = np.argsort(times, kind="stable")[np.count_nonzero(times < first_ms) :]
    names = pa.array(list(by_name), pa.string()).take(owners[order])
    return pa.table([times[order], names, pa.array(values[order], mask=np.isnan(values[order]))], schema=SCHEMA)
