import uuid

import pytest

from benchmarks.broker import Broker
from tests.conftest import require
from tests.kafka.helpers import Topic


@pytest.fixture(scope="package")
def broker(tmp_path_factory):
    require("java", "mvn")
    broker = Broker(tmp_path_factory.mktemp("kafka"))
    broker.properties = (
        "transactional.id.expiration.ms=10000\ntransaction.remove.expired.transaction.cleanup.interval.ms=1000"
    )
    with broker:
        yield broker


@pytest.fixture
def new_topic(broker, tmp_path):
    topics = []

    def new_topic(partitions=1):
        topics.append(Topic(broker.servers, f"sensors-{uuid.uuid4().hex[:8]}", partitions, tmp_path))
        return topics[-1]

    yield new_topic
    for topic in topics:
        topic.close()
