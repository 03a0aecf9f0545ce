import os
import uuid
from contextlib import closing

import pytest

from benchmarks.broker import Broker
from tests.conftest import require
from tests.kafka.helpers import Topic
from tests.kafka.registry import Front, StandIn, apicurio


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


@pytest.fixture(scope="package")
def registry_backend(tmp_path_factory):
    """The real one is a download of 140 MB, so it is used only on request."""
    if not os.environ.get("TEST_APICURIO"):
        yield StandIn()
        return
    with apicurio(tmp_path_factory.mktemp("apicurio") / "log") as backend:
        yield backend


@pytest.fixture
def registry(registry_backend):
    with closing(Front(registry_backend)) as front:
        yield front
