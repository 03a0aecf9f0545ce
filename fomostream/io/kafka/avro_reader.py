"""Read Avro messages in Confluent's wire format as JSON, so that they are scored as the same records in JSON are."""

import json
import threading
import time
from contextlib import suppress
from typing import Any
from uuid import UUID

import orjson
from kafka import TopicPartition

from fomostream.errors import InputError
from fomostream.io.http import Endpoint
from fomostream.io.kafka.reading import FRAME, MAGIC, Read, Undecodable
from fomostream.io.kafka.registry import Pending, Registry, Unreadable, Wanted
from fomostream.io.lines import MAX_RECORD_BYTES, decode
from fomostream.schema.cells import flatten
from fomostream.schema.keys import key_columns, read_keys

# For lookups and decoding, after which the rest of a poll is left to the next. No partition gets less than the least.
POLL_SECONDS, LEAST_SECONDS = 1.0, 0.1
_TOO_LARGE = f"the record is over the limit of {MAX_RECORD_BYTES:,} bytes"
# In such a header, a schema's id is as it would be before the data, or is a GUID after this byte.
_HEADERS, _GUID = {"key": "__key_schema_id", "value": "__value_schema_id"}, b"\1"


class AvroReader:
    """Owned by a worker. The schemas that it has looked up outlast a session."""

    def __init__(self, endpoint: Endpoint, stopping: threading.Event) -> None:
        self.registry = Registry(endpoint, stopping)
        self._deadline = 0.0

    @property
    def is_waiting(self) -> bool:
        return self.registry.is_down

    def read(self, polled: dict[TopicPartition, list[Any]], key: str | None) -> dict[TopicPartition, Read]:
        """Each partition is read up to the first message whose schema has not come, or until time is up."""
        self.registry.raise_error()
        self._deadline = time.monotonic() + POLL_SECONDS
        return {place: self._read(messages, key) for place, messages in polled.items()}

    def _read(self, messages: list[Any], key: str | None) -> Read:
        read, until = Read([], [], []), max(self._deadline, time.monotonic() + LEAST_SECONDS)
        with suppress(Pending):
            for message in messages:
                record, text = self._value(message)
                if key:
                    # A message key that is not needed must not cost a lookup.
                    read.keys.append(self._key(message, key) if record.get(key) is None else "")
                read.messages.append(message if isinstance(text, Undecodable) else _as_json(message))
                read.texts.append(text)
                if time.monotonic() > until:
                    break
        return read

    def _value(self, message: Any) -> tuple[dict[str, Any], bytes]:
        """The record, if it is one, and its text. A tombstone stays empty, and is rejected as it is in JSON."""
        if not (value := message.value or b""):
            return {}, value
        try:
            return self._decode(message, "value")
        except Unreadable as cause:
            return {}, Undecodable.of(value, str(cause))

    def _key(self, message: Any, key: str) -> str:
        """Keys are often plain text on an Avro topic, so one that cannot be decoded stands as it is."""
        try:
            value = json.loads(self._decode(message, "key")[1])
            fields = flatten(value if isinstance(value, dict) else {key: value})
        except (Unreadable, InputError):
            return decode(message.key or b"")
        # A record is spelt as the same columns of a value would be, so that both lead to one context.
        columns = key_columns(key, fields)
        columns = columns if set(columns) <= fields.keys() else list(fields)
        cells = {name: ["" if fields[name] is None else fields[name]] for name in columns}
        return read_keys(cells, {})[0] if cells else ""

    def _decode(self, message: Any, part: str) -> tuple[Any, bytes]:
        """Its "key" or its "value"."""
        data = getattr(message, part) or b""
        id, start = _schema_id(data, dict(message.headers).get(_HEADERS[part]))
        if len(data) > MAX_RECORD_BYTES:
            raise Unreadable(_TOO_LARGE)
        decoder = self.registry.decoder(Wanted(id, f"{message.topic}-{part}"), self._deadline)
        try:
            value = decoder.decode(data[start:])
            text = orjson.dumps(value)
        except (InputError, orjson.JSONEncodeError) as error:
            raise Unreadable(f"it cannot be read by the schema {id}: {error}") from None
        if part == "value" and (decoder.is_map or not isinstance(value, dict)):
            raise Unreadable(f"by the schema {id}, it is not a record")
        if len(text) > MAX_RECORD_BYTES:
            raise Unreadable(f"as JSON, {_TOO_LARGE}")
        return value, text


def _schema_id(data: bytes, header: bytes | None) -> tuple[int | UUID, int]:
    """And where the data starts. As in Confluent's clients, a header comes first."""
    if header:
        if header[:1] == _GUID and len(header) == 17:
            return UUID(bytes=header[1:]), 0
        if header[:1] == MAGIC and len(header) == FRAME.size:
            return FRAME.unpack(header)[0], 0
        raise Unreadable("the header that should name its schema holds neither an id nor a GUID")
    if data[:1] != MAGIC:
        raise Unreadable("it is not in the registry's wire format, whose first byte is 0")
    if len(data) < FRAME.size:
        raise Unreadable("it is cut short within its schema's id")
    return FRAME.unpack_from(data)[0], FRAME.size


def _as_json(message: Any) -> Any:
    """Its answer keeps its headers, and must not claim to be Avro."""
    kept = [header for header in message.headers if header[0] != _HEADERS["value"]]
    return message if len(kept) == len(message.headers) else message._replace(headers=kept)
