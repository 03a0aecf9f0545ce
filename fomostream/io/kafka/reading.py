"""From the messages of a poll to JSON texts and keys, before any of them is scored."""

import base64
import struct
from typing import Any, NamedTuple, Protocol

from kafka import TopicPartition

from fomostream.io.lines import Fragment, decode, within_limit

# Confluent's wire format: a zero byte and the id of a schema, before the data.
MAGIC, FRAME = b"\0", struct.Struct(">xI")


class Read(NamedTuple):
    """The first of a partition's messages, or all of them. There are `keys` only if the run has a key."""

    messages: list[Any]
    texts: list[bytes]
    keys: list[str]


class Undecodable(Fragment):
    """A binary message in base64, and why it is not a record."""

    @classmethod
    def of(cls, value: bytes, cause: str) -> "Undecodable":
        fragment = cls(base64.b64encode(value))
        fragment.cause = cause
        return fragment


class Reader(Protocol):
    """Of one format. A worker owns one."""

    @property
    def is_waiting(self) -> bool:
        """For a server that it needs, and that does not answer."""

    def read(self, polled: dict[TopicPartition, list[Any]], key: str | None) -> dict[TopicPartition, Read]:
        """`key` names the columns for which a message's key stands in."""


class JsonReader:
    """For a topic with no Schema Registry."""

    is_waiting = False

    def read(self, polled: dict[TopicPartition, list[Any]], key: str | None) -> dict[TopicPartition, Read]:
        return {place: self._read(messages, key) for place, messages in polled.items()}

    def _read(self, messages: list[Any], key: str | None) -> Read:
        values = within_limit([message.value or b"" for message in messages])
        cause = "it is not JSON, and looks like Avro: give --schema-registry"
        texts = [Undecodable.of(value, cause) if _is_framed(value) else value for value in values]
        return Read(messages, texts, [decode(message.key or b"") for message in messages] if key else [])


def _is_framed(value: bytes) -> bool:
    """Not if it is the start of an oversized message, which has its own cause."""
    return value[:1] == MAGIC and len(value) >= FRAME.size and not isinstance(value, Fragment)
