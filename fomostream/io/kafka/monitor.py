"""Watch the broker, the input topic and the lag from a thread, since the worker blocks while a broker is away."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from kafka.errors import KafkaError

from fomostream.io.kafka.cluster import BOOTSTRAP_MS, Cluster, end_offsets
from fomostream.io.kafka.topics import Topic, describe
from fomostream.io.tally import Tally

log = logging.getLogger(__name__)

CHECK_SECONDS = 2.0


class Monitor:
    """Owned by a worker. `source` is the input topic as it was last seen."""

    def __init__(self, cluster: Cluster, tally: Tally, offsets: Callable[[], dict[TopicPartition, int]]) -> None:
        self.cluster, self.tally, self.offsets = cluster, tally, offsets
        self.source: Topic | None = None

    def follow(self, stopping: threading.Event) -> None:
        tally = self.tally
        while not stopping.is_set():
            try:
                admin = self.cluster.admin(request_timeout_ms=BOOTSTRAP_MS)
                with closing(admin), closing(self.cluster.consumer()) as consumer:
                    while not stopping.is_set():
                        self._look(admin, consumer)
                        stopping.wait(CHECK_SECONDS)
            except (KafkaError, OSError):
                if tally.connected and not stopping.is_set():
                    log.warning(f"Kafka at {self.cluster.servers} does not answer; retrying")
                tally.connected = False
                stopping.wait(CHECK_SECONDS)

    def _look(self, admin: KafkaAdminClient, consumer: KafkaConsumer) -> None:
        self.source = source = describe(admin, self.cluster.topic)
        offsets = {place: at for place, at in self.offsets().items() if source and place.partition < source.partitions}
        ends = end_offsets(consumer, list(offsets), BOOTSTRAP_MS) if offsets else {}
        self.tally.lag = {place.partition: max(ends[place] - at, 0) for place, at in offsets.items()}
        if not self.tally.connected:
            log.info("Kafka answers again")
            # What failed in the meantime was not the worker's doing.
            self.tally.note_progress()
        self.tally.connected = True
