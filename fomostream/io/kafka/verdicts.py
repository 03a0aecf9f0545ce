"""Verdicts on incidents, in a compacted topic of one partition that every worker of the group reads."""

import threading
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import Any

from kafka import TopicPartition
from kafka.errors import KafkaError

from fomostream.errors import InputError
from fomostream.incident import Judgement
from fomostream.io.kafka.cluster import Cluster, end_offsets
from fomostream.io.kafka.topics import require_topics
from fomostream.io.lines import decode, encode

SPELLINGS = {encode(each): each for each in Judgement}
RETRY_SECONDS = 2.0


def committed(cluster: Cluster, topic: str) -> Iterator[Any]:
    """The messages that it has now."""
    places = [TopicPartition(topic, index) for index in range(require_topics(cluster, topic)[0].partitions)]
    with closing(cluster.consumer()) as consumer:
        consumer.assign(places)
        ends = end_offsets(consumer, places)
        while any((consumer.position(place, 30_000) or 0) < ends[place] for place in places):
            yield from chain.from_iterable(consumer.poll(200).values())


def verdicts_so_far(cluster: Cluster) -> dict[str, Judgement]:
    messages = committed(cluster, cluster.verdict_topic)
    return {decode(each.key): SPELLINGS[each.value] for each in messages if each.key and each.value in SPELLINGS}


def send_verdict(cluster: Cluster, id: str, verdict: Judgement) -> None:
    require_topics(cluster, cluster.verdict_topic)
    if not any(message.key == encode(id) for message in committed(cluster, cluster.incident_topic)):
        raise InputError(f"the topic {cluster.incident_topic!r} has no incident {id!r}")
    write_verdict(cluster, id, verdict)


def write_verdict(cluster: Cluster, id: str, verdict: Judgement) -> None:
    """It returns once the broker has it."""
    with closing(cluster.producer(None)) as producer:
        sent = producer.send(cluster.verdict_topic, encode(verdict), encode(id), partition=0)
        producer.flush(30)
        sent.get(30)


class VerdictReader:
    """Follows the topic from a thread of its own. `latest` has the verdict on each incident."""

    def __init__(self, cluster: Cluster, stopping: threading.Event) -> None:
        self.cluster, self.stopping = cluster, stopping
        self.latest: dict[str, Judgement] = {}
        self.caught_up = threading.Event()

    def follow(self) -> None:
        place = TopicPartition(self.cluster.verdict_topic, 0)
        while not self.stopping.is_set():
            try:
                with closing(self.cluster.consumer()) as consumer:
                    consumer.assign([place])
                    end, read = consumer.end_offsets([place])[place], dict[str, Judgement]()
                    while not self.stopping.is_set():
                        # An early verdict must not stand for a moment, where a later one has overruled it.
                        if (consumer.position(place, 30_000) or 0) >= end:
                            self.latest = dict(read)
                            self.caught_up.set()
                        for message in consumer.poll(500).get(place, ()):
                            if message.key and message.value in SPELLINGS:
                                read[decode(message.key)] = SPELLINGS[message.value]
            except (KafkaError, OSError):
                self.caught_up.set()
                self.stopping.wait(RETRY_SECONDS)
