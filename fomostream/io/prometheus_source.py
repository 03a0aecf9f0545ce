"""The series of some queries from Prometheus: their history a page at a time, and then each new step."""

import logging
import threading
import time
from collections.abc import Generator, Iterator, Mapping, Set
from concurrent.futures import Future, wait
from datetime import timedelta
from pathlib import Path
from typing import Any

from fomostream.errors import InputError
from fomostream.io.fields import Parsed
from fomostream.io.http import Endpoint, Unavailable
from fomostream.io.lines import PATIENCE_SECONDS
from fomostream.io.promql import Answer, BadSamples, QueryError, Refused, query_range
from fomostream.io.protocols import Format, Source
from fomostream.io.series_join import Matching, schema_of
from fomostream.io.sink import names_json
from fomostream.io.table_format import TableFormat
from fomostream.settings import show_span
from fomostream.state.dialect import Dialect

log = logging.getLogger(__name__)

# Of one page. Prometheus allows 11,000 steps, but series may come in numbers after a stretch with none.
FIRST_STEPS, MOST_STEPS, MOST_SAMPLES = 16, 2048, 100_000
# A step is read once it is one step old, or this old, so that the scrapes under way at the time are in.
# A server that hides its latest samples makes that longer.
SETTLING_MS = 30_000
# For a partial answer to become whole, and for a server that may not be there at all.
TRIES = 4
LONGEST_PAUSE_SECONDS, REMINDER_SECONDS = 10, 300


class PrometheusSource(Source):
    """Steps are whole multiples of `step` since 1970, so that every run reads the same samples."""

    unit = " steps"

    def __init__(
        self,
        endpoint: Endpoint,
        queries: Mapping[str, str],
        step: timedelta,
        since: timedelta,
        follow: bool,
        output: Path | None,
    ) -> None:
        self.endpoint, self.queries, self.follow, self.is_current = endpoint, queries, follow, False
        self.step, self.since = step // timedelta(milliseconds=1), since // timedelta(milliseconds=1)
        self._subject = {"query": show_queries(queries), "step": show_span(step)}
        self._schema, self._matching = schema_of([name or "value" for name in queries]), Matching(list(queries))
        self._as_json, self._steps = names_json(output) is not False, FIRST_STEPS
        self._stopping = self._has_answered = False
        self._settling_ms = min(self.step, SETTLING_MS)
        self._tolerated: tuple[str, ...] = ()
        self._warned: dict[str, float] = {}

    def stop(self) -> None:
        self._stopping = True

    def batches(self, key: str | None, dialect: Dialect, known: Set[str]) -> Iterator[tuple[Format, Parsed] | None]:
        form, present = TableFormat(self._schema, key, self._as_json), self._settled(1000 * time.time())
        bookmark, caught_up = dialect.bookmark or self._first_bookmark(present), False
        for name, given in self._subject.items():
            if bookmark[name] != given:
                raise InputError(f"the state was saved with --{name} {bookmark[name]}, and this run has {given}")
        first, self._has_answered = bookmark["next_ms"], bool(dialect.bookmark)
        self.total = max((present - first) // self.step + 1, 0)
        while not self._stopping and (self.follow or first <= present):
            # What has happened since the very first start is news, even if the run was down at the time.
            self.is_current = first > bookmark["started_ms"]
            if first > present and not caught_up:
                caught_up, self.total = True, None
                log.info("the history has been read, and new steps follow")
            if first > (end := self._settled(1000 * time.time()) if self.follow else present):
                yield from self._pause(PATIENCE_SECONDS)
                continue
            answer, last = yield from self._page(first, end)
            if answer and (reached := self._settled(min(answer.now_ms, last + self._settling_ms))) < last:
                # The server is behind our clock, and has made up what is yet to come from its last samples.
                last, present = max(reached, first - self.step), min(present, reached)
                yield from self._pause(1)
            if answer:
                self._matching.see(answer.series)
                self._check_labels(is_final=last >= present and not known)
            if answer and len(table := answer.until(last)):
                yield form, form.parse(table)._replace(bookmark=bookmark | {"next_ms": last + self.step})
            self.position, first = self.position + (last - first) // self.step + 1, last + self.step
            for name in self._matching.empty if first > present and not known else ():
                self._warn(f"empty {name}", f"the query {name}".strip() + " has given no series so far")
            yield None

    def _check_labels(self, is_final: bool) -> None:
        """Once the history is read, somebody relies on the run, and no change of labels may end it."""
        if trouble := self._matching.trouble(is_final):
            if not self.is_current:
                raise InputError(trouble)
            self._warn("labels", trouble)

    def _first_bookmark(self, present: int) -> dict[str, Any]:
        return self._subject | {"started_ms": present, "next_ms": max(present - self.since // self.step * self.step, 0)}

    def _settled(self, now_ms: float) -> int:
        return int(now_ms - self._settling_ms) // self.step * self.step

    def _page(self, first: int, end: int) -> Generator[None, None, tuple[Answer | None, int]]:
        """The samples from `first` on, and the last step that they are of."""
        failures = doubts = 0
        while not self._stopping:
            steps = min(self._steps, (end - first) // self.step + 1)
            last, self._steps = first + (steps - 1) * self.step, max(steps // 2, 1)
            try:
                if (answer := (yield from self._ask(first, last))) is None:
                    break
            except (QueryError, Unavailable) as error:
                if isinstance(error, QueryError) and steps > 1:
                    continue
                if isinstance(error, BadSamples) and self._has_answered:
                    self._warn("evaluation", f"{error}. Such steps are left out")
                    return None, last
                if isinstance(error, Refused | BadSamples):
                    raise InputError(str(error)) from None
                self.connected, failures = False, failures + 1
                if failures >= TRIES and not (self._has_answered and self.follow):
                    raise InputError(str(error)) from None
                self._warn("outage", f"{error}. Waiting for it")
                yield from self._pause(_backoff(failures))
                continue
            self.connected = self._has_answered = True
            self._settling_ms = max(self._settling_ms, answer.hidden_ms)
            if self._warned.pop("outage", None):
                log.info(f"{self.endpoint} answers again")
            if answer.is_partial and answer.warnings != self._tolerated and (doubts := doubts + 1) < TRIES:
                yield from self._pause(_backoff(doubts))
                continue
            if answer.warnings:
                self._warn("warnings", f"using an answer of which {self.endpoint} warns: {'; '.join(answer.warnings)}")
            self._tolerated = answer.warnings
            series = sum(map(len, answer.series.values()))
            self._steps = max(min(4 * steps, MOST_STEPS, MOST_SAMPLES // max(series, 1)), 1)
            return answer, last
        return None, first - self.step

    def _ask(self, first: int, last: int) -> Generator[None, None, Answer | None]:
        """From a thread that nothing waits for, so that a slow server does not hold up a stop."""
        future = Future[Answer]()

        def ask() -> None:
            try:
                future.set_result(query_range(self.endpoint, self.queries, first, last, self.step))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=ask, daemon=True).start()
        while not wait([future], PATIENCE_SECONDS).done:
            if self._stopping:
                return None
            yield None
        return future.result()

    def _pause(self, seconds: float) -> Iterator[None]:
        deadline = time.monotonic() + seconds
        while not self._stopping and time.monotonic() < deadline:
            time.sleep(PATIENCE_SECONDS)
            yield None

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._warned or time.monotonic() - self._warned[kind] > REMINDER_SECONDS:
            self._warned[kind] = time.monotonic()
            log.warning(message)


def show_queries(queries: Mapping[str, str]) -> str:
    """As `--query` takes them. Their order and their spacing make no difference."""
    return "; ".join(f"{name}=" * bool(name) + " ".join(query.split()) for name, query in sorted(queries.items()))


def _backoff(tries: int) -> float:
    return min(2 ** (tries - 1), LONGEST_PAUSE_SECONDS)
