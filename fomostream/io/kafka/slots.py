"""Entries of any size in a partition of a compacted topic, cut into chunks under numbered message keys."""

import re
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from kafka import TopicPartition
from kafka.errors import KafkaTimeoutError

from fomostream.errors import InputError
from fomostream.io.kafka.cluster import Cluster
from fomostream.io.kafka.transactions import Blocked

HEAD = b"head"
FETCH_BYTES = 2**24
# A chunk's first byte.
MORE, LAST = b"+", b"."
_SLOT = re.compile(rb"b?\d+")


@dataclass
class Bank:
    """Slots that are filled in order, with a snapshot in `parts` entries and then a journal. There are two."""

    # What its keys start with.
    name: str
    slots: int = 0
    parts: int = 0

    def other(self) -> "Bank":
        return Bank("" if self.name else "b")

    def slot_keys(self) -> Iterator[bytes]:
        return map(self._key, range(self.slots))

    def append(self, entries: Iterable[bytes], size: int) -> Iterator[tuple[bytes, bytes]]:
        """The keys and values to write. A slot counts as filled once it has been taken from here."""
        for entry in entries:
            for start in range(0, len(entry), size):
                self.slots += 1
                mark = MORE if start + size < len(entry) else LAST
                yield self._key(self.slots - 1), mark + entry[start : start + size]

    def _key(self, slot: int) -> bytes:
        return f"{self.name}{slot}".encode()


class SlotReader:
    """For one restore. It reads twice, so as to hold one entry at a time: only the end says which values count."""

    def __init__(self, cluster: Cluster, partition: int, keep_waiting: Callable[[], bool]) -> None:
        self.cluster, self.keep_waiting = cluster, keep_waiting
        self.place = TopicPartition(cluster.state_topic, partition)
        self.end = self._end()
        self.is_empty, self.head = True, b""
        # Of the last value of each slot that has one.
        self.offsets: dict[bytes, int] = {}
        for message in self._messages(0) if self.end else ():
            self.is_empty = False
            if message.key == HEAD:
                self.head = message.value or b""
            elif not message.value:
                self.offsets.pop(message.key, None)
            elif _SLOT.fullmatch(message.key or b""):
                self.offsets[message.key] = message.offset

    def entries(self, bank: Bank) -> Iterator[bytes]:
        chunks = []
        for slot, value in enumerate(self._values(bank)):
            chunks.append(value[1:])
            if value[:1] == LAST or slot == bank.slots - 1:
                entry, chunks = b"".join(chunks), []
                yield entry

    def has_grown(self) -> bool:
        return self._end() != self.end

    def _values(self, bank: Bank) -> Iterator[bytes]:
        """Slots are written in order, so none has to wait in memory unless the topic was copied in another."""
        wanted = {self.offsets[key] for key in bank.slot_keys() if key in self.offsets}
        waiting: dict[bytes, bytes] = {}
        with closing(self._messages(min(wanted, default=self.end))) as messages:
            for key in bank.slot_keys():
                while key not in waiting:
                    if key not in self.offsets or (message := next(messages, None)) is None:
                        raise InputError(f"its slot {key.decode()} is missing")
                    if message.offset in wanted:
                        waiting[message.key] = message.value
                yield waiting.pop(key)

    def _end(self) -> int:
        with closing(self.cluster.consumer(isolation_level="read_uncommitted")) as consumer:
            return consumer.end_offsets([self.place])[self.place]

    def _messages(self, start: int) -> Generator[Any, None, None]:
        """Those that are committed. It waits out open transactions: committed ones may lie behind."""
        place = self.place
        with closing(self.cluster.consumer(max_partition_fetch_bytes=FETCH_BYTES, fetch_max_wait_ms=100)) as consumer:
            consumer.assign([place])
            consumer.seek(place, start)
            moved = time.monotonic()
            while (consumer.position(place, timeout_ms=1000) or 0) < self.end:
                if not self.keep_waiting():
                    raise KafkaTimeoutError("stopped while restoring")
                if polled := consumer.poll(100).get(place):
                    yield from polled
                    moved = time.monotonic()
                elif time.monotonic() - moved > self.cluster.patience_ms / 1000:
                    raise Blocked(f"partition {place.partition} of {place.topic}")
