from contextlib import closing

import pytest
from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import CommitFailedError

from fomostream.io.kafka.cluster import Cluster
from fomostream.io.kafka.topics import prepare_topics
from fomostream.io.kafka.transactions import Message, close, commit
from tests.helpers import wait_for


@pytest.mark.slow
def test_a_commit_that_loses_its_broker_ends_and_the_next_producer_goes_on(new_topic, broker):
    topic = new_topic()
    cluster = Cluster(
        broker.servers,
        topic.name,
        f"{topic.name}.scores",
        topic.name,
        f"{topic.name}.incidents",
        options={"transaction_timeout_ms": 5000},
    )
    with closing(cluster.admin()) as admin:
        prepare_topics(cluster, admin)

    def write(producer, offset):
        message = Message(cluster.output_topic, b'{"offset":%d}' % offset, None, [], 0)
        commit(producer, [message], {TopicPartition(topic.name, 0): OffsetAndMetadata(offset, "", -1)}, cluster.group)

    lost = cluster.producer(topic.name)
    lost.init_transactions()
    write(lost, 1)
    broker.stop()
    try:
        with pytest.raises(CommitFailedError, match="transaction_timeout_ms"):
            write(lost, 2)
        close(lost)
    finally:
        broker.start()
    wait_for(lambda: not lost._sender.is_alive())

    with closing(cluster.producer(topic.name)) as producer:
        producer.init_transactions()
        write(producer, 3)
    assert topic.read(2, linger=1) == [{"offset": 1}, {"offset": 3}]
