"""One input partition's state, in the same partition of a compacted topic.

The state is a snapshot followed by a journal of the batches since, in one of two banks of slots. The message `head`
says which bank, how many of its slots are in use, and which input offset comes next. Once the journal is larger than
the snapshot:

1. A new snapshot fills the other bank, over as many transactions as it takes. The streams stand still meanwhile.
2. The transaction with its last chunk turns the head to that bank. Until then the old bank is whole, and counts.
3. Slots that the head does not name are deleted, as are any that a restore finds.
"""

import json
import uuid
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any

from kafka.errors import CommitFailedError

from fomostream.errors import InputError
from fomostream.incident import Line
from fomostream.io.kafka.cluster import Cluster
from fomostream.io.kafka.slots import HEAD, LAST, Bank, SlotReader
from fomostream.io.kafka.transactions import Message
from fomostream.keyed import Streams
from fomostream.pivot.records import Pivot
from fomostream.state import streams as state
from fomostream.state.container import FORMAT
from fomostream.state.dialect import Dialect
from fomostream.stream.batch import Batch
from fomostream.stream.plans import NO_PLANS, Plans

# Well under the broker's default limit on a message.
CHUNK_BYTES = 2**19
# A journal may always grow this large, so that small state is not written whole for every batch.
LEAST_JOURNAL_BYTES = 2**20
# What one transaction may spend on snapshots and deletions, in all its partitions.
UPKEEP_BYTES = 2**23
# The client spends about as long on a deletion as on this many bytes.
DELETION_BYTES = 512


class Allowance:
    """The bytes of upkeep that a transaction has left. It may be overdrawn by one message."""

    def __init__(self) -> None:
        self.left = UPKEEP_BYTES


class Snapshot:
    """One that is being written. Keys are dumped as their chunks are taken, so `streams` must not change."""

    def __init__(self, streams: Streams, dialect: Dialect, bank: Bank, chunk_bytes: int) -> None:
        self.bank, self.size, self.is_whole = bank, 0, False
        self._chunks = bank.append(state.dump_parts(streams, Dialect(half_made=dialect.half_made)), chunk_bytes)

    def take(self, allowance: Allowance) -> Iterator[tuple[bytes, bytes]]:
        while allowance.left > 0 and not self.is_whole:
            if chunk := next(self._chunks, None):
                self.size += len(chunk[1])
                self.bank.parts += chunk[1].startswith(LAST)
                allowance.left -= len(chunk[1])
                yield chunk
            else:
                self.is_whole = True


class StateLog:
    """Restores and records one partition's streams. A worker owns one for each."""

    def __init__(self, cluster: Cluster, topic_id: str | None, partition: int, streams: Streams) -> None:
        self.cluster, self.topic_id, self.partition, self.streams = cluster, topic_id, partition, streams
        streams.pager.ledger.partition = partition
        self.dialect = Dialect()
        # The next input offset, once a record has been scored. It means nothing if its topic has been deleted.
        self.offset: int | None = None
        self.is_of_deleted_topic = False
        # New with each head, and committed with the offset: upkeep and verdicts change the log, but not the offset.
        self.stamp = ""
        self._bank = Bank("b", parts=1)
        # What the first journal leans on, if the first snapshot takes several transactions.
        self._blank = state.dump_streams(streams)
        self._unwritten: list[bytes] = []
        self._journal_room = 0
        # A snapshot holds no plans, so the journal's first batch brings them again.
        self._has_plans = False
        self._snapshot: Snapshot | None = None
        self._unused: set[bytes] = set()

    @cached_property
    def pivot(self) -> Pivot:
        """Ask for it only after `restore`."""
        return Pivot(self.streams.routing, self.streams.settings, self.dialect.half_made)

    @property
    def is_frozen(self) -> bool:
        """A snapshot is under way, so `streams` may process nothing."""
        return self._snapshot is not None

    @property
    def needs_upkeep(self) -> bool:
        return self._journal_room < 0 or bool(self._unused)

    def restore(self, keep_waiting: Callable[[], bool]) -> None:
        reader = SlotReader(self.cluster, self.partition, keep_waiting)
        if reader.is_empty:
            return
        try:
            self._take_head(reader.head)
            entries = reader.entries(self._bank)
            first, second = next(entries), list(islice(entries, 1))
            self.dialect.half_made = state.restore_streams(self.streams, first, is_continued=bool(second)).half_made
            entries = chain(second, entries)
            for part in islice(entries, self._bank.parts - 1):
                self.streams.keys |= state.load_part(part, self.streams.engine)
            for entry in entries:
                state.replay_entry(self.streams, self.dialect, entry)
        except InputError as error:
            if reader.has_grown():
                raise CommitFailedError("the partition moved on to another worker") from None
            raise self.refusal(str(error)) from None
        self._unused = reader.offsets.keys() - self._bank.slot_keys()

    def refusal(self, cause: str) -> InputError:
        return InputError(
            f"cannot resume partition {self.partition} from the topic {self.cluster.state_topic!r}: {cause}. "
            "It has been left as it is; to start afresh, delete it or use another --group"
        )

    def news_of(self, plans: Plans) -> Plans | None:
        """For the next batch to carry, unless a replay would have them by then."""
        is_known = plans is self.streams.plans and (self._has_plans or plans is NO_PLANS)
        return None if is_known else plans

    def record(self, batch: Batch, lines: list[Line]) -> None:
        """`streams` has just processed `batch`. `write` must follow."""
        self._add(state.dump_batch(batch, lines))
        self._has_plans |= batch.plans is not None

    def record_half_made(self, changes: dict[str, Any]) -> None:
        """`pivot` has just made them. `write` must follow."""
        self.dialect.change_half_made(changes)
        self._add(state.dump_half_made(changes))

    def write(self, offset: int, allowance: Allowance, message_bytes: int) -> list[Message]:
        """One transaction's messages: the batches recorded, the upkeep that is allowed, and the head."""
        size, pairs = min(CHUNK_BYTES, message_bytes // 2), list[tuple[bytes, bytes | None]]()
        if self._journal_room < 0 and allowance.left > 0:
            self._snapshot = snapshot = self._snapshot or Snapshot(self.streams, self.dialect, self._bank.other(), size)
            pairs += snapshot.take(allowance)
            if snapshot.is_whole:
                self._turn_to(snapshot)
        if journal := self._unwritten:
            pairs += self._bank.append(journal if self._bank.slots else [self._blank, *journal], size)
            self._unwritten = []
        self._unused.difference_update(key for key, _ in pairs)
        while self._unused and allowance.left > 0:
            pairs.append((self._unused.pop(), None))
            allowance.left -= DELETION_BYTES
        if self._bank.slots:
            self.offset, self.is_of_deleted_topic, self.stamp = offset, False, uuid.uuid4().hex
            pairs.append((HEAD, self._head()))
        return [Message(self.cluster.state_topic, value, key, [], self.partition) for key, value in pairs]

    def _add(self, entry: bytes) -> None:
        self._unwritten.append(entry)
        self._journal_room -= len(entry)

    def _turn_to(self, snapshot: Snapshot) -> None:
        self._unused.update(self._bank.slot_keys())
        self._bank, self._snapshot, self._unwritten = snapshot.bank, None, []
        self._has_plans = False
        # With no journal, state that has no key does not bind the settings.
        self._journal_room = max(snapshot.size, LEAST_JOURNAL_BYTES) if self.streams.keys else 0

    def _head(self) -> bytes:
        source = {"topic": self.cluster.topic, "topic_id": self.topic_id, "offset": self.offset}
        bank = {"bank": self._bank.name, "slots": self._bank.slots, "parts": self._bank.parts}
        head = {"format": FORMAT, **source, **bank, "prefix": self.dialect.prefix, "stamp": self.stamp}
        return json.dumps(head).encode()

    def _take_head(self, text: bytes) -> None:
        try:
            head = json.loads(text)
            version, topic, self.offset = (head[name] for name in ("format", "topic", "offset"))
            self._bank = Bank(head.get("bank", ""), head["slots"], head.get("parts", 1))
            is_sound = 0 < self._bank.parts <= self._bank.slots
        except (ValueError, KeyError, TypeError):
            is_sound = False
        if not is_sound:
            raise InputError("its head is missing or damaged")
        if version > FORMAT:
            raise InputError(f"it has format {version}, which needs a newer fomostream")
        if topic != self.cluster.topic:
            raise InputError(f"it belongs to the input topic {topic!r}")
        self.is_of_deleted_topic = (
            None not in (head.get("topic_id"), self.topic_id) and head["topic_id"] != self.topic_id
        )
        self.dialect.prefix, self.stamp = head.get("prefix", ""), head.get("stamp", "")
