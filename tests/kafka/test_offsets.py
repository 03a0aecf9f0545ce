"""No record is skipped, whatever happens to the input topic."""

import json
from contextlib import closing

import pytest
from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition

from tests.helpers import metric, wait_for
from tests.kafka.helpers import readings


def places(outputs):
    return sorted((output["source_partition"], output["source_offset"]) for output in outputs)


@pytest.mark.slow
def test_latest_is_the_moment_of_the_first_start_in_every_partition(new_topic, rng):
    topic = new_topic(2)
    for partition in range(2):
        topic.produce(readings(rng, 10), partition)
    topic.worker("--start", "latest").ready().stop()
    topic.produce(readings(rng, 1), partition=0)
    worker = topic.worker("--start", "latest")
    topic.read(1)
    worker.stop()
    topic.produce(readings(rng, 2), partition=1)
    topic.worker("--start", "latest")
    assert places(topic.read(3, linger=1)) == [(0, 10), (1, 10), (1, 11)]


@pytest.mark.slow
def test_a_gap_left_by_retention_is_logged_and_counted_and_the_rest_is_scored(new_topic, rng):
    topic = new_topic()
    topic.produce(readings(rng, 10))
    worker = topic.worker()
    topic.read(10)
    worker.stop()
    topic.produce(readings(rng, 90))
    topic.skip_to(80)
    worker = topic.worker("--start", "latest")
    assert [output["source_offset"] for output in topic.read(30)] == [*range(10), *range(80, 100)]
    wait_for(lambda: metric(worker.port, "fomostream_records_total") == 20, 10)
    assert "offsets 10 to 79 of partition 0" in worker.log.read_text()
    assert metric(worker.port, "fomostream_skipped_records_total") == 70


def test_an_offset_past_the_end_skips_nothing(new_topic, rng):
    topic = new_topic()
    topic.produce(readings(rng, 5))
    with topic.admin() as admin:
        offsets = {TopicPartition(topic.name, 0): OffsetAndMetadata(1000, "", -1)}
        admin.alter_group_offsets(f"fomostream.{topic.name}", offsets)
    worker = topic.worker("--start", "latest")
    assert len(topic.read(5)) == 5
    wait_for(lambda: "ends before offset 1000" in worker.log.read_text(), 10)


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.slow
def test_a_topic_that_is_made_again_is_read_from_its_start_with_the_same_context(new_topic, rng, running):
    topic = new_topic()
    topic.produce(readings(rng, 300))
    worker = topic.worker("--start", "earliest")
    topic.read(300)
    if not running:
        worker.stop()
    with topic.admin() as admin:
        admin.delete_topics([topic.name])
        wait_for(lambda: topic.name not in admin.list_topics())
    topic.create(topic.name, {})
    topic.produce(readings(rng, 400))
    if not running:
        topic.worker("--start", "latest")
    outputs = topic.read(700, linger=1)[300:]
    assert [(output["source_offset"], output["status"]) for output in outputs] == [(i, "scored") for i in range(400)]


@pytest.mark.slow
def test_partitions_added_while_workers_run_are_read_from_their_start(new_topic, rng):
    topic = new_topic(2)
    workers = [topic.worker("--start", "latest") for _ in range(2)]
    for partition, worker in enumerate(workers):
        worker.ready()
        topic.produce(readings(rng, 5), partition)
    topic.read(10)
    with topic.admin() as admin:
        admin.create_partitions({topic.name: 4})
    for partition in range(4):
        topic.produce(readings(rng, 5), partition)
    expected = [(partition, offset) for partition in range(4) for offset in range(10 if partition < 2 else 5)]
    assert places(topic.read(30, seconds=60, linger=1)) == expected
    assert [worker.poll() for worker in workers] == [None, None]


@pytest.mark.slow
def test_lag_is_still_followed_after_a_partition_is_added(new_topic, rng):
    topic = new_topic()
    topic.produce(readings(rng, 5))
    worker = topic.worker()
    topic.read(5)
    wait_for(lambda: metric(worker.port, "fomostream_consumer_lag_records", partition="0") == 0, 20)
    with topic.admin() as admin:
        admin.create_partitions({topic.name: 2})
    topic.produce(readings(rng, 5), 1)
    wait_for(lambda: metric(worker.port, "fomostream_consumer_lag_records", partition="1") == 0, 60)


@pytest.mark.slow
def test_markers_and_aborted_records_are_neither_lag_nor_a_gap(new_topic, rng):
    topic = new_topic()
    with closing(KafkaProducer(bootstrap_servers=topic.servers, transactional_id=topic.name)) as producer:
        producer.init_transactions()
        for end in (producer.commit_transaction, producer.abort_transaction):
            producer.begin_transaction()
            for record in readings(rng, 20):
                producer.send(topic.name, json.dumps(record).encode())
            producer.flush()
            end()
    worker = topic.worker()
    topic.read(20)
    wait_for(lambda: metric(worker.port, "fomostream_consumer_lag_records") == 0, 20)
    worker.stop()
    topic.skip_to(42)
    topic.produce(readings(rng, 1))
    worker = topic.worker()
    assert topic.read(21)[-1]["source_offset"] == 42
    assert metric(worker.port, "fomostream_skipped_records_total") == 0
