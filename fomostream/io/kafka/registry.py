"""Schemas by their ids, from a Schema Registry with Confluent's HTTP API.

A thread looks them up in turn, each until the registry answers. So an outage keeps the worker neither from its group,
nor from other partitions, nor from a signal.
"""

import logging
import math
import re
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple
from urllib.parse import quote
from uuid import UUID

from requests import Response

from fomostream.errors import InputError
from fomostream.io.http import Endpoint, Unavailable
from fomostream.io.kafka.avro_decoder import Decoder

log = logging.getLogger(__name__)

RETRY_SECONDS, WARNING_SECONDS = 1.0, 60.0
# An id that the registry does not have is asked about again after this long.
MISS_SECONDS = 10.0
# After a burst of requests that find nothing, each waits its turn.
BURST_MISSES, MISSES_PER_SECOND = 100, 20
# Registries count up from 1, so an id past this is noise as a rule. It does not get a turn.
LAST_LIKELY_ID = 2**24
LAST_ID = 2**31 - 1
# No such subject, version or schema. A wrong path is a 404 too, without these.
NOT_FOUND_CODES = (40401, 40402, 40403)
# As in `:.plant:sensors-value`.
_CONTEXT = re.compile(r":\.[^:]*:|")


class Wanted(NamedTuple):
    """Each context of a registry has its own ids, and the subject leads to the right one. A GUID needs none."""

    id: int | UUID
    subject: str


class Unreadable(Exception):
    """Why a message cannot be decoded. Unlike an `InputError`, it does not end the run."""


class Pending(Exception):
    """The registry has not answered yet."""


class _Missing(Exception):
    """The registry says that it has no such thing."""


class Registry:
    """Owned by a reader. It first checks the URL and the credentials, and waits a moment for that."""

    def __init__(self, endpoint: Endpoint, stopping: threading.Event) -> None:
        self.endpoint, self.stopping = endpoint, stopping
        self.is_down = False
        # By id, a decoder or why there is none. A schema never changes, but one that is missing may yet come.
        self._found: dict[Wanted, Decoder | str] = {}
        self._missed: dict[Wanted, tuple[float, str]] = {}
        # When the misses so far would have ended, at their allowed rate.
        self._paced_until = self._warned = -math.inf
        self._queue: SimpleQueue[Wanted] = SimpleQueue()
        self._lookups: dict[Wanted, threading.Event] = {}
        self._error: Exception | None = None
        threading.Thread(target=self._serve, args=(checked := threading.Event(),), daemon=True).start()
        checked.wait(RETRY_SECONDS)
        self.raise_error()

    def raise_error(self) -> None:
        """If the lookups have ended in one, which is then the user's to put right."""
        if isinstance(self._error, OSError):
            # The worker would take it for the broker's, and join again for ever.
            raise InputError(f"cannot ask {self.endpoint}: {self._error}")
        if self._error:
            raise self._error

    def decoder(self, wanted: Wanted, deadline: float) -> Decoder:
        """It waits for a lookup until this monotonic time. The lookup goes on after it."""
        found = self._cached(wanted) or self._await(wanted, deadline)
        if isinstance(found, str):
            raise Unreadable(found)
        return found

    def _cached(self, wanted: Wanted) -> Decoder | str | None:
        if wanted in self._found:
            return self._found[wanted]
        expiry, cause = self._missed.get(wanted, (-math.inf, ""))
        return cause if time.monotonic() < expiry else None

    def _await(self, wanted: Wanted, deadline: float) -> Decoder | str:
        if isinstance(id := wanted.id, int) and not 0 < id <= LAST_ID:
            return f"{id} cannot be the id of a schema"
        if isinstance(id, int) and id > LAST_LIKELY_ID and self._delay() > 0:
            return f"the schema {id} was not looked up: its id is unlikely, and many have just been unknown"
        if (ended := self._lookups.get(wanted)) is None:
            self._lookups[wanted] = ended = threading.Event()
            self._queue.put(wanted)
        ended.wait(max(deadline - time.monotonic(), 0))
        if (found := self._cached(wanted)) is None:
            raise Pending
        return found

    def _delay(self) -> float:
        return self._paced_until - time.monotonic() - BURST_MISSES / MISSES_PER_SECOND

    def _serve(self, checked: threading.Event) -> None:
        try:
            self._check()
            checked.set()
            while not self.stopping.is_set():
                self._look_up(wanted := self._queue.get())
                self._lookups.pop(wanted).set()
        except Pending:
            # The worker is stopping.
            pass
        except Exception as error:
            self._error = error
            checked.set()

    def _look_up(self, wanted: Wanted) -> None:
        self.stopping.wait(self._delay())
        try:
            self._found[wanted] = self._fetch(wanted)
        except _Missing as missing:
            now = time.monotonic()
            recent = {other: miss for other, miss in self._missed.items() if now < miss[0]}
            self._missed = recent | {wanted: (now + MISS_SECONDS, f"the registry does not have {missing}")}

    def _fetch(self, wanted: Wanted) -> Decoder | str:
        id, entry = wanted.id, self._entry_of(wanted)
        if (kind := entry.get("schemaType") or "AVRO") != "AVRO":
            return f"the schema {id} is {kind}, not Avro"
        references = self._references(entry, set())
        try:
            return Decoder(entry["schema"], references)
        except InputError as error:
            return f"the schema {id} cannot be used: {error}"

    def _entry_of(self, wanted: Wanted) -> dict[str, Any]:
        what = f"the schema {wanted.id}"
        if isinstance(wanted.id, UUID):
            return self._entry(f"/schemas/guids/{wanted.id}", what)
        # Producers may name their subjects otherwise. A registry can then find nothing under ours, or forbid it.
        with suppress(_Missing, InputError):
            return self._entry(f"/schemas/ids/{wanted.id}?subject={quote(wanted.subject, safe='')}", what)
        return self._entry(f"/schemas/ids/{wanted.id}", what)

    def _references(self, entry: dict[str, Any], seen: set[str]) -> list[str]:
        """The schemas that it refers to, each once, and after those that it refers to in turn."""
        schemas, context = [], _CONTEXT.findall(entry.get("subject") or "")[0]
        for reference in entry.get("references") or ():
            subject, version = reference["subject"], reference["version"]
            subject = subject if subject.startswith(":.") else context + subject
            # Messages outlive the soft deletion of their schemas.
            if (path := f"/subjects/{quote(subject, safe='')}/versions/{version}?deleted=true") not in seen:
                seen.add(path)
                referred = self._entry(path, f"version {version} of {subject!r}, to which the schema refers")
                schemas += [*self._references(referred, seen), referred["schema"]]
        return schemas

    def _entry(self, path: str, what: str) -> dict[str, Any]:
        response = self._request(path)
        body = _json(response)
        if isinstance(body, dict) and "schema" in body:
            return body
        # Older registries have no path for GUIDs, and one such message must not end the run.
        has_no_guids = path.startswith("/schemas/guids/") and response.status_code == 404
        if has_no_guids or (isinstance(body, dict) and body.get("error_code") in NOT_FOUND_CODES):
            self._paced_until = max(self._paced_until, time.monotonic()) + 1 / MISSES_PER_SECOND
            raise _Missing(what)
        raise self._wrong_url(path, response)

    def _check(self) -> None:
        response = self._request(path := "/schemas/types")
        if not isinstance(_json(response), list):
            raise self._wrong_url(path, response)

    def _request(self, path: str) -> Response:
        """It waits out an outage."""
        warned_before = self._warned
        while not self.stopping.is_set():
            try:
                response = self.endpoint.request(path)
            except Unavailable as error:
                self.is_down = True
                if (now := time.monotonic()) - self._warned > WARNING_SECONDS:
                    log.warning(f"{error}; messages whose schema is not yet known are waiting for it")
                    self._warned = now
                self.stopping.wait(RETRY_SECONDS)
            else:
                if self._warned != warned_before:
                    log.info(f"{self.endpoint} answers again")
                self.is_down = False
                return response
        raise Pending

    def _wrong_url(self, path: str, response: Response) -> InputError:
        return InputError(
            f"{self.endpoint} does not answer {path} as a registry would (status {response.status_code}): "
            "check --schema-registry. Apicurio's URL ends in /apis/ccompat/v7"
        )


def _json(response: Response) -> Any:
    try:
        return response.json()
    except ValueError:
        return None
