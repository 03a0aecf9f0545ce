"""Watch the broker and the lag from a thread of their own, since the worker blocks while a broker is away."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing

from kafka import TopicPartition
from kafka.errors import KafkaError

from fomostream.io.kafka.cluster import BOOTSTRAP_MS, Cluster
from fomostream.io.tally import Tally

log = logging.getLogger(__name__)

CHECK_SECONDS = 2.0


def monitor(cluster: Cluster, tally: Tally, positions: Callable[[], dict[int, int]], stopping: threading.Event) -> None:
    while not stopping.is_set():
        try:
            with closing(cluster.consumer()) as consumer:
                while not stopping.is_set():
                    places = {TopicPartition(cluster.topic, partition): at for partition, at in positions().items()}
                    ends = consumer.end_offsets(list(places) or [TopicPartition(cluster.topic, 0)], BOOTSTRAP_MS)
                    tally.lag = {place.partition: max(ends[place] - at, 0) for place, at in places.items()}
                    if not tally.connected:
                        log.info("Kafka answers again")
                    tally.connected = True
                    stopping.wait(CHECK_SECONDS)
        except (KafkaError, OSError):
            if tally.connected and not stopping.is_set():
                log.warning(f"Kafka at {cluster.servers} does not answer; retrying")
            tally.connected = False
            stopping.wait(CHECK_SECONDS)
