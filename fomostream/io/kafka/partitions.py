"""The partitions that a worker holds: the state of each, and where in it to read."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kafka import KafkaConsumer, TopicPartition, errors

from fomostream.io.kafka.state_log import StateLog
from fomostream.io.kafka.transactions import Blocked
from fomostream.io.tally import Tally

log = logging.getLogger(__name__)

# The longest wait for records, when idle and when there is state to write.
POLL_MS, BUSY_POLL_MS = 500, 10
BATCH_RECORDS = 8192


class Partitions:
    """Of one session. The client never picks an offset by itself, since it would skip records in silence."""

    def __init__(
        self, consumer: KafkaConsumer, restored: Callable[[int], StateLog], tally: Tally, patience_ms: int
    ) -> None:
        self.consumer, self.restored, self.tally, self.patience_ms = consumer, restored, tally, patience_ms
        self.logs: dict[TopicPartition, StateLog] = {}
        # Where the last transaction left each, or where reading began.
        self.offsets: dict[TopicPartition, int] = {}
        # Offsets that a partition did not have, and where reading went on.
        self._jumps: list[tuple[TopicPartition, int, int]] = []

    def poll(self) -> dict[TopicPartition, list[Any]]:
        """A partition whose state is frozen gives no records."""
        for place, state in self.logs.items():
            # It may have been taken away.
            with suppress(KeyError):
                (self.consumer.pause if state.is_frozen else self.consumer.resume)(place)
        is_busy = any(state.needs_upkeep for state in self.logs.values())
        try:
            return self.consumer.poll(BUSY_POLL_MS if is_busy else POLL_MS, BATCH_RECORDS)
        except errors.NoOffsetForPartitionError:
            # It has just been assigned, and `adopt` comes next.
            pass
        except errors.OffsetOutOfRangeError as error:
            for place, offset in error.args[0].items():
                self._go_to(place, offset, self._beginning(place))
        except errors.LogTruncationError as error:
            for place, kept in error.divergent_offsets.items():
                self._go_to(place, self.offsets.get(place, 0), kept.offset if kept else self._beginning(place))
        return {}

    def put_back(self, place: TopicPartition, offset: int) -> None:
        """Have the messages from `offset` on polled again."""
        try:
            self.consumer.seek(place, offset)
        except (ValueError, KeyError):
            raise errors.CommitFailedError("the partitions were taken away") from None

    def moved(self, polled: dict[TopicPartition, list[Any]]) -> dict[TopicPartition, int]:
        """The next offsets that have changed. They are past any transaction markers, aborted records and gaps."""
        try:
            positions = {place: self.consumer.position(place, 30_000) for place in self.logs}
        except (errors.IllegalStateError, errors.NoOffsetForPartitionError):
            positions = {}
        if None in positions.values() or any(positions.get(at, -1) <= polled[at][-1].offset for at in polled):
            raise errors.CommitFailedError("the partitions were taken away")
        return {place: offset for place, offset in positions.items() if offset != self.offsets[place]}

    def advance(self, offsets: dict[TopicPartition, int]) -> None:
        """They have been committed, so any jump on the way to them is told once."""
        self.offsets |= offsets
        for place, wanted, found in self._jumps:
            where = f"partition {place.partition} of {place.topic}"
            if wanted < found:
                self.tally.skipped += found - wanted
                log.warning(f"offsets {wanted} to {found - 1} of {where} were deleted before they could be scored")
            else:
                log.warning(f"{where} ends before offset {wanted}, so it is read again from offset {found}")
        self._jumps = []

    def adopt(self) -> None:
        """Restore any state that we lack for the present assignment, and seek to where it ends."""
        logs, offsets = {}, {}
        for place in sorted(self.consumer.assignment()):
            committed, stamp = self._committed(place)
            state = self.logs.get(place)
            if state is None or (state.offset, state.stamp) != (committed, stamp):
                state = self.restored(place.partition)
            logs[place], offsets[place] = state, self._start(place, state, committed)
            self.consumer.seek(place, offsets[place])
        if logs.keys() != self.logs.keys():
            log.info(f"holding partitions: {', '.join(str(place.partition) for place in logs) or 'none'}")
        self.logs, self.offsets, self._jumps = logs, offsets, []

    def _start(self, place: TopicPartition, state: StateLog, committed: int | None) -> int:
        if state.is_of_deleted_topic:
            log.warning(f"{place.topic} has been made again, so partition {place.partition} is read from its start")
            return self._beginning(place)
        if None not in (committed, state.offset) and committed != state.offset:
            if self._committed(place)[0] != committed:
                raise errors.CommitFailedError("the partition moved on to another worker")
            raise state.refusal(f"it ends at offset {state.offset}, but the group's offset is {committed}")
        start = committed if state.offset is None else state.offset
        return self._beginning(place) if start is None else start

    def _committed(self, place: TopicPartition) -> tuple[int | None, str]:
        """The offset and its stamp. This waits until the last owner's transaction has ended, one way or the other."""
        try:
            found = self.consumer.committed(place, metadata=True, timeout_ms=self.patience_ms)
            return (found.offset, found.metadata or "") if found else (None, "")
        except errors.KafkaTimeoutError:
            raise Blocked(f"the group's offset in partition {place.partition}") from None

    def _go_to(self, place: TopicPartition, wanted: int, found: int) -> None:
        self.consumer.seek(place, found)
        self._jumps.append((place, wanted, found))

    def _beginning(self, place: TopicPartition) -> int:
        return self.consumer.beginning_offsets([place])[place]
