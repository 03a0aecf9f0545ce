"""A snapshot may take many transactions, and may be cut short between any two."""

import json
import os
import re
import signal
import sys
import tracemalloc
from contextlib import closing

import pytest
from kafka import OffsetAndMetadata, TopicPartition
from kafka.admin import MemberToRemove

from fomostream.errors import InputError
from fomostream.io.kafka import slots, state_log
from fomostream.io.kafka.cluster import Cluster
from fomostream.io.kafka.partitions import Partitions
from fomostream.io.kafka.slots import SlotReader
from fomostream.io.kafka.state_log import Allowance, StateLog
from fomostream.io.kafka.topics import prepare_topics
from fomostream.io.kafka.transactions import commit
from fomostream.io.tally import Tally
from fomostream.keyed import Streams
from fomostream.settings import Routing, Settings
from fomostream.state import streams as state
from fomostream.stream.batch import Batch
from tests.helpers import records, wait_for
from tests.kafka import halting_worker
from tests.kafka.helpers import piped, readings, without_source

UPKEEP, CHUNK = 12_000, 4000


class Owner:
    """Writes a partition's state as a worker does, one transaction at a time. Its keys stay in warm-up."""

    def __init__(self, topic):
        self.cluster = Cluster(topic.servers, topic.name, topic.output, f"fomostream.{topic.name}", f"{topic.name}.i")
        self.place, self.offset = TopicPartition(topic.name, 0), 0
        with closing(self.cluster.admin()) as admin:
            prepare_topics(self.cluster, admin)
        self.producer = self.cluster.producer(topic.name)
        self.producer.init_transactions()
        self.log = self.restored()

    def restored(self, partition=0, key="key"):
        log = StateLog(self.cluster, None, partition, Streams(Settings(), Routing(key)))
        log.restore(lambda: True)
        return log

    def take(self, rng, keys, rows, columns=3):
        batch = Batch(records(rng.normal(size=(keys * rows, columns))), list(map(str, range(keys))) * rows, {})
        self.log.record(batch, self.log.streams.process(batch).lines)
        self.offset += keys * rows
        return self.write()

    def write(self):
        messages = self.log.write(self.offset, Allowance(), 2**20)
        offsets = {self.place: OffsetAndMetadata(self.offset, self.log.stamp, -1)}
        commit(self.producer, messages, offsets, self.cluster.group)
        return messages

    def finish(self):
        return [self.write() for _ in iter(lambda: self.log.needs_upkeep, False)]

    def expel_workers(self):
        """As their sessions' timeout would, but at once."""
        group = self.cluster.group
        with closing(self.cluster.admin()) as admin:
            members = admin.describe_groups([group])[group]["members"]
            admin.remove_group_members(group, [MemberToRemove(member["member_id"]) for member in members])

    def is_saved(self):
        found = self.restored()
        return (found.offset, state.dump_streams(found.streams)) == (self.offset, state.dump_streams(self.log.streams))

    def has_no_spare_slots(self):
        reader = SlotReader(self.cluster, 0, lambda: True)
        head = json.loads(reader.head)
        return reader.offsets.keys() == {f"{head['bank']}{slot}".encode() for slot in range(head["slots"])}


@pytest.fixture
def topic(new_topic):
    return new_topic()


@pytest.fixture
def owner(topic):
    with closing((owner := Owner(topic)).producer):
        yield owner


@pytest.fixture
def small_transactions(monkeypatch):
    for name, size in {"UPKEEP_BYTES": UPKEEP, "CHUNK_BYTES": CHUNK, "LEAST_JOURNAL_BYTES": 0}.items():
        monkeypatch.setattr(state_log, name, size)
    monkeypatch.setattr(state, "PART_BYTES", 10_000)


def test_a_small_snapshot_and_the_deletion_of_the_last_take_no_transaction_of_their_own(owner, rng):
    assert [message.key for message in owner.take(rng, 3, 10)] == [b"0", b"head"]
    owner.log = owner.restored()
    written = [(message.key, message.value is None) for message in owner.take(rng, 3, 10)]
    assert written == [(b"b0", False), (b"0", True), (b"head", False)]
    assert not owner.log.needs_upkeep


@pytest.mark.usefixtures("small_transactions")
def test_transactions_are_bounded_and_the_state_is_whole_after_each(owner, rng):
    for rows in (20, 1):
        owner.take(rng, 8, rows)
        assert owner.log.is_frozen
        while owner.log.needs_upkeep:
            assert owner.is_saved()
            assert sum(len(message.value or b"") for message in owner.write()[:-1]) <= UPKEEP + CHUNK
        assert owner.is_saved()
        assert owner.has_no_spare_slots()
        owner.log = owner.restored()


@pytest.mark.usefixtures("small_transactions")
def test_an_abandoned_snapshot_is_deleted_a_few_slots_at_a_time_and_its_journal_binds_the_settings(
    owner, rng, monkeypatch
):
    owner.take(rng, 12, 20)
    owner.write()
    with pytest.raises(InputError, match="saved with --key key"):
        owner.restored(key="other")
    assert not owner.has_no_spare_slots()
    owner.log = owner.restored()
    monkeypatch.setattr(state_log, "DELETION_BYTES", UPKEEP // 3)
    assert max(len(messages[:-1]) for messages in owner.finish()) == 3
    assert owner.has_no_spare_slots()
    assert owner.is_saved()


@pytest.mark.usefixtures("small_transactions")
def test_a_partition_that_comes_back_is_restored_if_another_wrote_to_it_at_the_same_offset(owner, rng):
    owner.take(rng, 12, 20)
    with closing(owner.cluster.consumer(group_id=owner.cluster.group)) as consumer:
        consumer.assign([owner.place])
        held = Partitions(consumer, owner.restored, Tally(), 10_000)
        held.adopt()
        before = held.logs[owner.place]
        held.adopt()
        assert held.logs[owner.place] is before
        owner.finish()
        held.adopt()
    assert held.logs[owner.place].stamp == owner.log.stamp != before.stamp


def test_a_restore_holds_the_state_once(owner, rng, monkeypatch):
    monkeypatch.setattr(state, "PART_BYTES", 2**18)
    monkeypatch.setattr(slots, "FETCH_BYTES", 2**19)
    owner.take(rng, 60, 200, columns=100)
    owner.finish()
    tracemalloc.start()
    try:
        log = owner.restored()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(log.streams.keys) == 60
    # Blocks are mapped, so they are not traced.
    assert peak - kept < 0.5 * len(state.dump_streams(log.streams))


@pytest.mark.slow
def test_scores_outlast_a_kill_and_a_zombie_between_the_pieces_of_snapshots(topic, owner, rng, run):
    options, command = ["--key", "key", "--warmup", "40"], [sys.executable, halting_worker.__file__]
    inputs = [record | {"key": key} for record, key in zip(readings(rng, 1600), "abcdefgh" * 200, strict=True)]
    topic.produce(inputs[:1200])
    assert topic.worker(*options, command=command, env={"HALT": "SIGKILL"}).wait(120) == -signal.SIGKILL
    owner.expel_workers()
    zombie = topic.worker(*options, command=command, env={"HALT": "SIGSTOP"})
    wait_for(lambda: os.waitid(os.P_PID, zombie.pid, os.WSTOPPED | os.WNOHANG))
    owner.expel_workers()
    heir = topic.worker(*options, command=command)
    topic.read(1200)
    wait_for(lambda: json.loads(SlotReader(owner.cluster, 0, lambda: True).head)["parts"] > 1)
    heir.stop()
    # It goes on to write its piece, and a head that is out of date.
    zombie.send_signal(signal.SIGCONT)
    # If it was frozen for long, the broker has forgotten its producer too, and refuses it for that.
    wait_for(lambda: re.search("UnknownMemberIdError|InvalidProducerIdMappingError", zombie.log.read_text()))
    topic.produce(inputs[1200:])
    assert without_source(topic.read(1600, linger=0.5)) == piped(run, inputs, *options)
    wait_for(owner.has_no_spare_slots)
