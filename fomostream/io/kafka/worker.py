"""Score a topic exactly once. Each turn of the loop:

1. Poll, and note the group generation under which the records were handed to us.
2. If partitions were reassigned, drop those records, restore any state that we lack, and seek to where it ends.
3. Take any new verdicts on incidents, and score the records.
4. Write the outputs, the incidents, the state and the offsets in one transaction. The broker refuses it if the
   generation has passed.

After any failure, memory is ahead of the broker. So all of it is dropped, and the worker joins again as if new.
"""

import logging
import os
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition, errors

from fomostream.errors import InputError
from fomostream.io.fields import ADDED
from fomostream.io.incident_lines import Deliver, render
from fomostream.io.json_format import FIELD_MEMORY, SOURCE, JsonFormat, render_open
from fomostream.io.kafka.cluster import Cluster
from fomostream.io.kafka.monitor import monitor
from fomostream.io.kafka.state_log import StateLog
from fomostream.io.kafka.transactions import FATAL, Message, close, commit
from fomostream.io.kafka.verdicts import VerdictReader
from fomostream.io.lines import decode, within_limit
from fomostream.io.names import NameCheck
from fomostream.io.signals import on_stop_signal
from fomostream.io.tally import Tally
from fomostream.settings import KAFKA_TIME
from fomostream.stream.batch import Batch
from fomostream.stream.keyed import Streams
from fomostream.stream.preload import preload_kernels
from fomostream.stream.results import Results

log = logging.getLogger(__name__)

POLL_MS = 500
BATCH_RECORDS = FIELD_MEMORY
RETRY_SECONDS = 1.0
# Inside Kubernetes's default grace period of 30 seconds.
STOP_SECONDS = 20.0


class Step(NamedTuple):
    """A partition's batch, with the next offset after it, and the messages that deliver and record it."""

    partition: int
    offset: int
    batch: Batch
    results: Results
    messages: list[Message]


class Worker(ConsumerRebalanceListener):
    """One member of a consumer group, with the state of the partitions that it holds."""

    def __init__(self, cluster: Cluster, new_streams: Callable[[], Streams], tally: Tally, deliver: Deliver) -> None:
        self.cluster, self.new_streams, self.tally, self.deliver = cluster, new_streams, tally, deliver
        blank = new_streams()
        self.settings, self.form = blank.settings, JsonFormat(blank.routing.key, ADDED + SOURCE)
        self.names: NameCheck | None = None
        self.transactional_id = f"{cluster.group}.{uuid.uuid4()}"
        self.logs: dict[int, StateLog] = {}
        self.positions: dict[int, int] = {}
        # Of the topics that we may use.
        self.partition_counts: dict[str, int] = {}
        self.refused: set[str] = set()
        self.reassigned, self.stopping = threading.Event(), threading.Event()
        self.verdicts = VerdictReader(cluster, self.stopping)

    def run(self) -> None:
        try:
            self.partition_counts = self.cluster.prepare_topics()
        except (errors.KafkaError, OSError, ValueError) as error:
            raise error if isinstance(error, InputError) else InputError(self.cluster.explain(error)) from None
        for topic in sorted({self.cluster.incident_topic, self.cluster.verdict_topic} - self.partition_counts.keys()):
            self._do_without(topic)
        if self.cluster.verdict_topic not in self.refused:
            threading.Thread(target=self.verdicts.follow, daemon=True).start()
            self.verdicts.caught_up.wait(STOP_SECONDS)
        preload_kernels(self.settings)
        self.tally.lag = {}
        watching = (self.cluster, self.tally, lambda: dict(self.positions), self.stopping)
        threading.Thread(target=monitor, args=watching, daemon=True).start()
        log.info(f"scoring {self.cluster.topic} into {self.cluster.output_topic}, in the group {self.cluster.group}")
        with on_stop_signal(self._stop):
            while not self.stopping.is_set():
                try:
                    self._session()
                except FATAL as error:
                    raise InputError(self.cluster.explain(error)) from None
                except (errors.KafkaError, OSError) as error:
                    if self.tally.connected and not self.stopping.is_set():
                        log.warning(f"joining again from the last commit, after: {self.cluster.explain(error)}")
                    self.tally.ready = False
                    self.tally.turn([])
                    self.stopping.wait(RETRY_SECONDS)

    # Listeners run on the client's I/O thread, where they may only leave a note.
    def on_partitions_assigned(self, assigned: Any) -> None:
        self.reassigned.set()

    def on_partitions_revoked(self, revoked: Any) -> None:
        self.reassigned.set()

    def _session(self) -> None:
        self.logs, self.positions, self.tally.ready = {}, {}, False
        with ExitStack() as clients:
            producer = self.cluster.producer(self.transactional_id)
            clients.callback(close, producer)
            # This also aborts whatever the last session left open.
            producer.init_transactions()
            consumer = self.cluster.consumer(group_id=self.cluster.group, auto_offset_reset=self.cluster.start)
            clients.callback(consumer.close, autocommit=False, timeout_ms=3000)
            consumer.subscribe([self.cluster.topic], listener=self)
            while not self.stopping.is_set():
                polled = consumer.poll(POLL_MS, BATCH_RECORDS)
                generation = consumer.group_metadata()
                if self.reassigned.is_set():
                    self._adopt_assignment(consumer, polled)
                else:
                    self._score_and_commit(producer, polled, generation)
                self.tally.turn([state.streams for state in self.logs.values()])

    def _adopt_assignment(self, consumer: KafkaConsumer, dropped: dict[TopicPartition, list[Any]]) -> None:
        self.reassigned.clear()
        logs, positions = {}, {}
        places = sorted(consumer.assignment())
        if any(place.partition not in self.logs for place in places):
            # The input may have gained partitions.
            self.partition_counts = self.cluster.prepare_topics()
        for place in places:
            # This waits until the last owner's transaction has ended, one way or the other.
            committed = consumer.committed(place, timeout_ms=120_000)
            state = self.logs.get(place.partition)
            if state is None or state.offset != committed:
                state = StateLog(self.cluster, place.partition, self.new_streams())
                state.restore(keep_waiting=lambda: not self.stopping.is_set())
            if None not in (committed, state.offset) and committed != state.offset:
                if consumer.committed(place, timeout_ms=120_000) != committed:
                    raise errors.CommitFailedError("the partition moved on to another worker")
                raise state.refusal(f"it ends at offset {state.offset}, but the group's offset is {committed}")
            first_dropped = dropped[place][0].offset if place in dropped else None
            known = (state.offset, committed, self.positions.get(place.partition), first_dropped)
            start = next((offset for offset in known if offset is not None), None)
            if start is not None:
                consumer.seek(place, start)
            logs[place.partition], positions[place.partition] = state, consumer.position(place, 30_000) or 0
        if logs.keys() != self.logs.keys():
            log.info(f"holding partitions: {', '.join(map(str, logs)) or 'none'}")
        self.logs, self.positions, self.tally.ready = logs, positions, True

    def _score_and_commit(
        self, producer: KafkaProducer, polled: dict[TopicPartition, list[Any]], generation: Any
    ) -> None:
        arrived, steps = time.monotonic(), []
        for state in self.logs.values():
            if state.offset is not None and (verdicts := state.streams.pager.new_verdicts(self.verdicts.latest)):
                batch = Batch.of_verdicts(verdicts)
                steps.append(self._step(state, batch, state.streams.process(batch), state.offset, []))
        steps += [self._score(self.logs[place.partition], messages) for place, messages in polled.items()]
        if not steps:
            return
        offsets = {
            TopicPartition(self.cluster.topic, step.partition): OffsetAndMetadata(step.offset, "", -1) for step in steps
        }
        outgoing = [message for step in steps for message in step.messages]
        try:
            commit(producer, outgoing, offsets, generation)
        except errors.TopicAuthorizationFailedError:
            if all(topic != self.cluster.incident_topic for topic, *_ in outgoing):
                raise
            self._do_without(self.cluster.incident_topic)
            raise errors.CommitFailedError("the incidents were refused") from None
        for step in steps:
            self.positions[step.partition] = step.offset
            self.deliver(step.batch, step.results)
            self.tally.count(step.results, arrived)

    def _score(self, state: StateLog, messages: list[Any]) -> Step:
        streams, partition = state.streams, state.partition
        message_keys = [decode(message.key or b"") for message in messages] if streams.routing.key else []
        parsed = self.form.parse_objects(within_limit([message.value or b"" for message in messages]), (), message_keys)
        # Only a topic's first records are checked. After them, no message may be able to stop its partition.
        if self.names or all(each.offset is None for each in self.logs.values()):
            self.names = self.names or NameCheck(streams)
            self.names.see(parsed.batch)
        batch = _with_timestamps(parsed.batch, messages) if self.settings.time == KAFKA_TIME else parsed.batch
        batch = batch._replace(offsets=np.array([message.offset for message in messages]))
        results = streams.process(batch)
        if self.names:
            self.names.see_time(streams)
        output_topic = self.cluster.output_topic
        output_partition = partition % self.partition_counts[output_topic]
        outgoing: list[Message] = []
        for message, text, (_, prefix) in zip(messages, render_open(parsed, results), parsed.originals, strict=True):
            source = f',"{prefix}{SOURCE[0]}":{partition},"{prefix}{SOURCE[1]}":{message.offset}}}'
            # kafka-python cannot write a header whose value is null.
            headers = [(name, value or b"") for name, value in message.headers]
            timestamp = message.timestamp if message.timestamp >= 0 else None
            outgoing.append((output_topic, text + source.encode(), message.key, headers, output_partition, timestamp))
        return self._step(state, batch, results, messages[-1].offset + 1, outgoing)

    def _step(self, state: StateLog, batch: Batch, results: Results, offset: int, outgoing: list[Message]) -> Step:
        """Add the incidents and the state to `outgoing`."""
        topic, partition = self.cluster.incident_topic, state.partition
        if topic in self.partition_counts and topic not in self.refused:
            for line in results.lines:
                value, key = render(line, state.streams.routing.key), line.incident.id.encode()
                outgoing.append((topic, value, key, None, partition % self.partition_counts[topic], None))
        for key, chunk in state.record(batch, results.lines, offset):
            outgoing.append((self.cluster.state_topic, chunk, key, None, partition, None))
        return Step(partition, offset, batch, results, outgoing)

    def _do_without(self, topic: str) -> None:
        self.refused.add(topic)
        log.warning(f"the broker's ACLs do not allow the topic {topic!r}. Scoring goes on without it, until a restart")

    def _stop(self) -> None:
        def give_up() -> None:
            log.error(f"could not finish within {STOP_SECONDS:.0f} s; the open batch will be scored again")
            os._exit(1)

        self.stopping.set()
        deadline = threading.Timer(STOP_SECONDS, give_up)
        deadline.daemon = True
        deadline.start()


def _with_timestamps(batch: Batch, messages: list[Any]) -> Batch:
    """As one more column, so that the journal has them too."""
    names, values, _ = batch.records
    seconds = [message.timestamp / 1000 if message.timestamp > 0 else np.nan for message in messages]
    kept = [index for index, name in enumerate(names) if name != KAFKA_TIME]
    names, values = (
        (*(names[index] for index in kept), KAFKA_TIME),
        np.column_stack([values[:, kept], seconds]).copy("C"),
    )
    return batch._replace(records=batch.records._replace(names=names, values=values))
