"""Score a topic exactly once. Each turn of the loop:

1. Poll, and note the group generation under which the records were handed to us.
2. If the input topic has gained partitions or been made again, drop those records and join again.
3. If partitions were reassigned, drop those records, restore any state that we lack, and seek to where it ends.
4. Decode the records. Put back those that must wait, as for a schema.
5. Take any new verdicts on incidents, and score the records. With `--pivot`, those are what the readings complete.
6. Write the outputs, the incidents, the state and the offsets in one transaction. The broker refuses it if the
   generation has passed. A large snapshot goes on in the next turns, with its partition's offset, so that holds for
   each piece of it too.

After any failure, memory is ahead of the broker. So all of it is dropped, and the worker joins again as if new.
"""

import logging
import os
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaProducer, OffsetAndMetadata, TopicPartition, errors
from kafka.structs import MemberState

from fomostream.errors import InputError
from fomostream.incident import Judgement
from fomostream.io.incident_lines import Deliver
from fomostream.io.kafka.cluster import Cluster
from fomostream.io.kafka.monitor import Monitor
from fomostream.io.kafka.partitions import Partitions
from fomostream.io.kafka.reading import JsonReader, Read, Reader
from fomostream.io.kafka.scoring import Scoring, Step
from fomostream.io.kafka.state_log import Allowance, StateLog
from fomostream.io.kafka.topics import (
    MissingTopic,
    check_compaction,
    check_fencing,
    describe,
    prepare_topics,
    start_at_latest,
)
from fomostream.io.kafka.transactions import FATAL, Message, Refused, close, commit
from fomostream.io.kafka.verdicts import VerdictReader, write_verdict
from fomostream.io.plan_file import PlanFile
from fomostream.io.signals import on_stop_signal
from fomostream.io.tally import Tally
from fomostream.io.viewer import NotTaken, Viewer
from fomostream.keyed import Streams
from fomostream.preload import preload_kernels

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
# Inside Kubernetes's default grace period of 30 seconds.
STOP_SECONDS = 20.0


class Worker(ConsumerRebalanceListener):
    """One member of a consumer group."""

    def __init__(
        self,
        cluster: Cluster,
        new_streams: Callable[[], Streams],
        tally: Tally,
        deliver: Deliver,
        viewer: Viewer,
        planned: PlanFile,
    ) -> None:
        self.cluster, self.new_streams, self.tally, self.deliver = cluster, new_streams, tally, deliver
        self.viewer, self.transactional_id = viewer, f"{cluster.group}.{uuid.uuid4()}"
        self.reassigned, self.stopping = threading.Event(), threading.Event()
        self.scoring, self.verdicts = Scoring(cluster, viewer, planned), VerdictReader(cluster, self.stopping)
        self.reader, self.key = _reader(cluster, self.stopping), new_streams().routing.key
        self.held: Partitions | None = None
        self.monitor = Monitor(cluster, tally, lambda: dict(held.offsets) if (held := self.held) else {})

    def run(self) -> None:
        self._prepare()
        self.tally.lag = {}
        threading.Thread(target=self.monitor.follow, args=(self.stopping,), daemon=True).start()
        log.info(f"scoring {self.cluster.topic} into {self.cluster.output_topic}, in the group {self.cluster.group}")
        with on_stop_signal(self._stop):
            while not self.stopping.is_set():
                try:
                    self._session()
                except FATAL as error:
                    raise InputError(self.cluster.explain(error)) from None
                except (errors.KafkaError, OSError, MissingTopic) as error:
                    self._note_failure(error)

    # Listeners run on the client's I/O thread, where they may only leave a note.
    def on_partitions_assigned(self, assigned: Any) -> None:
        self.reassigned.set()

    def on_partitions_revoked(self, revoked: Any) -> None:
        self.reassigned.set()

    def _prepare(self) -> None:
        """What fails here is the user's to fix, and is not tried again."""
        try:
            with closing(self.cluster.admin()) as admin:
                self.scoring.use(topics := prepare_topics(self.cluster, admin))
                check_compaction(self.cluster, topics)
                check_fencing(admin)
                if self.cluster.start == "latest":
                    start_at_latest(self.cluster, admin, topics)
        except (errors.KafkaError, OSError, ValueError) as error:
            raise error if isinstance(error, InputError) else InputError(self.cluster.explain(error)) from None
        if self.cluster.verdict_topic not in self.scoring.forbidden:
            threading.Thread(target=self.verdicts.follow, daemon=True).start()
            self.verdicts.caught_up.wait(STOP_SECONDS)
        preload_kernels(self.new_streams().settings)

    def _session(self) -> None:
        cluster = self.cluster
        with ExitStack() as clients:
            clients.callback(self._let_go)
            admin = clients.enter_context(closing(cluster.admin()))
            self.scoring.use(prepare_topics(cluster, admin))
            source = self.scoring.topics.described[cluster.topic]
            least = min(limits.message_bytes for name, limits in self.scoring.limits.items() if name != cluster.topic)
            clients.callback(close, producer := cluster.producer(self.transactional_id, least))
            # This also aborts whatever the last session left open.
            producer.init_transactions()
            consumer = cluster.consumer(group_id=cluster.group, auto_offset_reset="none")
            clients.callback(consumer.close, autocommit=False, timeout_ms=3000)
            consumer.subscribe([cluster.topic], listener=self)
            self.held = held = Partitions(consumer, self._restored, self.tally, cluster.patience_ms)
            has_joined = False
            while not self.stopping.is_set():
                polled, generation = held.poll(), consumer.group_metadata()
                self.scoring.planned.current()
                # Records are fetched by the topic's name, so each batch may be from a new topic.
                in_doubt = polled or self.reassigned.is_set() or self.monitor.source != source
                if in_doubt and describe(admin, cluster.topic) != source:
                    log.info(f"joining again, since the topic {cluster.topic} has changed")
                    return
                if self.reassigned.is_set():
                    self.reassigned.clear()
                    held.adopt()
                    has_joined = True
                # In a rebalance, `generation` may be newer than what is held, or none. Neither would be refused.
                elif generation.state == MemberState.STABLE:
                    self._score_and_commit(held, polled, producer, generation)
                self.viewer.show({place.partition: state.streams for place, state in held.logs.items()}, self._judge)
                self.tally.ready = has_joined and not self.reader.is_waiting
                if self.reader.is_waiting:
                    # A restart would not bring the registry back.
                    self.tally.note_progress()
                self.tally.read_gauges([state.streams for state in held.logs.values()])

    def _let_go(self) -> None:
        self.held, self.tally.ready = None, False
        self.viewer.show({}, self._judge)

    def _judge(self, id: str, verdict: Judgement) -> None:
        """From a server's thread. It comes back through the topic, as any verdict does."""
        if self.cluster.verdict_topic in self.scoring.forbidden:
            raise NotTaken(f"the broker's ACLs do not allow the topic {self.cluster.verdict_topic!r}")
        try:
            write_verdict(self.cluster, id, verdict)
        except (errors.KafkaError, OSError, InputError) as error:
            raise NotTaken(self.cluster.explain(error)) from None

    def _restored(self, partition: int) -> StateLog:
        topic_id = self.scoring.topics.described[self.cluster.topic].id
        state = StateLog(self.cluster, topic_id, partition, self.new_streams())
        state.restore(keep_waiting=lambda: not self.stopping.is_set())
        return state

    def _decode(self, held: Partitions, polled: dict[TopicPartition, list[Any]]) -> dict[TopicPartition, Read]:
        decoded = self.reader.read(polled, self.key)
        for place, read in decoded.items():
            if waiting := polled[place][len(read.messages) :]:
                held.put_back(place, waiting[0].offset)
        return {place: read for place, read in decoded.items() if read.messages}

    def _score_and_commit(
        self, held: Partitions, polled: dict[TopicPartition, list[Any]], producer: KafkaProducer, generation: Any
    ) -> None:
        arrived, decoded = time.monotonic(), self._decode(held, polled)
        offsets = held.moved({place: read.messages for place, read in decoded.items()})
        is_new = all(state.offset is None for state in held.logs.values())
        steps: list[Step] = []
        saved: list[Message] = []
        allowance, message_bytes = Allowance(), self.scoring.limits[self.cluster.state_topic].message_bytes
        # A snapshot that has begun goes first, so that one partition at most stands still.
        for place, state in sorted(held.logs.items(), key=lambda each: not each[1].is_frozen):
            read = decoded.get(place, Read([], [], []))
            own = [] if state.is_frozen else list(self.scoring.steps(state, read, self.verdicts.latest, is_new))
            if own or place in offsets or (state.needs_upkeep and allowance.left > 0):
                steps += own
                saved += state.write(offsets.setdefault(place, held.offsets[place]), allowance, message_bytes)
        if not offsets:
            if self.tally.ready and self.tally.lag == {place.partition: 0 for place in held.logs}:
                self.tally.note_progress()
            return
        messages = [message for step in steps for message in step.messages] + saved
        stamped = {place: OffsetAndMetadata(to, held.logs[place].stamp, -1) for place, to in offsets.items()}
        try:
            commit(producer, messages, stamped, generation)
        except errors.TopicAuthorizationFailedError:
            if all(message.topic != self.cluster.incident_topic for message in messages):
                raise
            self.scoring.do_without(self.cluster.incident_topic)
            raise errors.CommitFailedError("the incidents were refused") from None
        held.advance(offsets)
        self.tally.note_progress()
        for step in steps:
            self.deliver(step.batch, step.results)
            self.tally.count(step.batch, step.results, arrived)
            if step.made:
                self.tally.readings.count(step.made, step.unit)

    def _note_failure(self, error: Exception) -> None:
        self.tally.failures += 1
        self.tally.read_gauges([])
        if isinstance(error, Refused):
            self.scoring.learn_from(error)
        if self.tally.connected and not self.stopping.is_set():
            log.warning(f"joining again from the last commit, after: {self.cluster.explain(error)}")
        self.stopping.wait(RETRY_SECONDS)

    def _stop(self) -> None:
        def give_up() -> None:
            log.error(f"could not finish within {STOP_SECONDS:.0f} s; the open batch will be scored again")
            os._exit(1)

        self.stopping.set()
        deadline = threading.Timer(STOP_SECONDS, give_up)
        deadline.daemon = True
        deadline.start()


def _reader(cluster: Cluster, stopping: threading.Event) -> Reader:
    if cluster.registry is None:
        return JsonReader()
    from fomostream.io.kafka.avro_reader import AvroReader

    return AvroReader(cluster.registry, stopping)
