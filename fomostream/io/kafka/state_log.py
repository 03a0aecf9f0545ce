"""One input partition's state, in the same partition of a compacted topic.

The state is a snapshot followed by a journal of the batches since. Each is cut into chunks that fill numbered slots,
which are the message keys. The message `head` says how many slots are in use, and which input offset comes next. Once
the journal is larger than the snapshot, a new snapshot starts again at slot 0, and compaction drops the old slots.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from kafka import TopicPartition
from kafka.errors import KafkaTimeoutError

from fomostream.errors import InputError
from fomostream.io.dialect import Dialect
from fomostream.io.kafka.cluster import Cluster
from fomostream.io.kafka.transactions import Blocked, Message
from fomostream.paging.incident import Line
from fomostream.state import streams as state
from fomostream.state.container import FORMAT
from fomostream.stream.batch import Batch
from fomostream.stream.keyed import Streams

HEAD = b"head"
# Well under the broker's default limit on a message.
CHUNK_BYTES = 2**19
# A journal may always grow this large, so that small state is not written whole for every batch.
LEAST_JOURNAL_BYTES = 2**20
# A chunk's first byte.
MORE, LAST = b"+", b"."


class StateLog:
    """Restores and records one partition's streams. A worker owns one for each."""

    def __init__(self, cluster: Cluster, topic_id: str | None, partition: int, streams: Streams) -> None:
        self.cluster, self.topic_id, self.partition, self.streams = cluster, topic_id, partition, streams
        streams.pager.ledger.partition = partition
        self.dialect = Dialect()
        # The next input offset, once a record has been scored. It means nothing if its topic has been deleted.
        self.offset: int | None = None
        self.is_of_deleted_topic = False
        self._slots = 0
        self._journal_room = 0

    def restore(self, keep_waiting: Callable[[], bool]) -> None:
        messages = self._read(keep_waiting)
        if not messages:
            return
        try:
            snapshot, *journal = self._entries(messages)
            state.restore_streams(self.streams, snapshot)
            for entry in journal:
                self.streams.replay(*state.load_batch(entry))
        except InputError as error:
            raise self.refusal(str(error)) from None

    def refusal(self, cause: str) -> InputError:
        return InputError(
            f"cannot resume partition {self.partition} from the topic {self.cluster.state_topic!r}: {cause}. "
            "It has been left as it is; to start afresh, delete it or use another --group"
        )

    def record(self, batch: Batch, lines: list[Line], message_bytes: int) -> Iterator[Message]:
        """Bring the log up to date with `streams`, which has just processed `batch`. `end_at` must follow."""
        entry, slots_before = state.dump_batch(batch, lines), self._slots
        self._journal_room -= len(entry)
        if self._journal_room < 0:
            entry, self._slots = state.dump_streams(self.streams), 0
            # A snapshot with no stream does not bind the settings, so no journal may lean on it.
            self._journal_room = max(len(entry), LEAST_JOURNAL_BYTES) if self.streams.engines else 0
        size = min(CHUNK_BYTES, message_bytes // 2)
        for start in range(0, len(entry), size):
            mark = MORE if start + size < len(entry) else LAST
            yield self._message(b"%d" % self._slots, mark + entry[start : start + size])
            self._slots += 1
        for unused in range(self._slots, slots_before):
            yield self._message(b"%d" % unused, None)

    def end_at(self, offset: int) -> Iterator[Message]:
        """The head, once there is any state."""
        if self._slots:
            self.offset, self.is_of_deleted_topic = offset, False
            source = {"topic": self.cluster.topic, "topic_id": self.topic_id, "offset": offset}
            head = {"format": FORMAT, **source, "slots": self._slots, "prefix": self.dialect.prefix}
            yield self._message(HEAD, json.dumps(head).encode())

    def _message(self, key: bytes, value: bytes | None) -> Message:
        return Message(self.cluster.state_topic, value, key, [], self.partition)

    def _read(self, keep_waiting: Callable[[], bool]) -> dict[bytes, bytes | None]:
        """The last committed value of each key. It waits out open transactions: committed ones may lie behind."""
        place = TopicPartition(self.cluster.state_topic, self.partition)
        with closing(self.cluster.consumer(isolation_level="read_uncommitted")) as consumer:
            end = consumer.end_offsets([place])[place]
        messages: dict[bytes, bytes | None] = {}
        if not end:
            return messages
        with closing(self.cluster.consumer(max_partition_fetch_bytes=2**24, fetch_max_wait_ms=100)) as consumer:
            consumer.assign([place])
            moved = time.monotonic()
            while (consumer.position(place, timeout_ms=1000) or 0) < end:
                if not keep_waiting():
                    raise KafkaTimeoutError("stopped while restoring")
                if polled := consumer.poll(100).get(place):
                    messages |= {message.key: message.value for message in polled}
                    moved = time.monotonic()
                elif time.monotonic() - moved > self.cluster.patience_ms / 1000:
                    raise Blocked(f"partition {self.partition} of {place.topic}")
        return messages

    def _entries(self, messages: dict[bytes, bytes | None]) -> list[bytes]:
        try:
            head = json.loads(messages.get(HEAD) or b"")
            version, topic, self.offset, self._slots = (head[name] for name in ("format", "topic", "offset", "slots"))
        except (ValueError, KeyError, TypeError):
            raise InputError("its head is missing or damaged") from None
        if version > FORMAT:
            raise InputError(f"it has format {version}, which needs a newer fomostream")
        if topic != self.cluster.topic:
            raise InputError(f"it belongs to the input topic {topic!r}")
        self.is_of_deleted_topic = (
            None not in (head.get("topic_id"), self.topic_id) and head["topic_id"] != self.topic_id
        )
        self.dialect.prefix = head.get("prefix", "")
        entries, chunks = [], []
        for slot in range(self._slots):
            if not (value := messages.get(b"%d" % slot)):
                raise InputError(f"its slot {slot} is missing")
            chunks.append(value[1:])
            if value[:1] == LAST or slot == self._slots - 1:
                entries.append(b"".join(chunks))
                chunks = []
        return entries
