"""One worker against a real broker on this machine: throughput beside a bare client loop, latency, and idle cost."""

import json
import multiprocessing
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.request import urlopen

import click
import numpy as np
import pandas as pd
from kafka import KafkaAdminClient, KafkaProducer, OffsetAndMetadata, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.broker import Broker, free_port
from benchmarks.options import show
from benchmarks.workloads import FOMOSTREAM, cost, sensors
from fomostream.io.kafka.cluster import Cluster
from fomostream.io.kafka.partitions import BATCH_RECORDS, POLL_MS
from fomostream.io.kafka.topics import prepare_topics

RECORDS, STEADY_RATE, STEADY_SECONDS, IDLE_SECONDS = 200_000, 1000, 30, 20


def new_topic(servers: str, name: str) -> Cluster:
    with closing(KafkaAdminClient(bootstrap_servers=servers)) as admin:
        admin.create_topics({name: {"num_partitions": 1}}, wait_for_metadata=True)
    cluster = Cluster(servers, name, f"{name}.scores", f"fomostream.{name}", f"{name}.incidents")
    with closing(cluster.admin()) as admin:
        prepare_topics(cluster, admin)
    return cluster


def produce(servers: str, topic: str, lines: list[bytes], rate: float = np.inf) -> None:
    with closing(KafkaProducer(bootstrap_servers=servers, linger_ms=5, batch_size=2**18)) as producer:
        started = time.monotonic()
        for index, line in enumerate(lines):
            if (early := started + index / rate - time.monotonic()) > 0:
                time.sleep(early)
            producer.send(topic, line)
        producer.flush()


def bare_rate(cluster: Cluster) -> float:
    """Read, parse and rewrite, in transactions, with the worker's own client settings."""
    stamps, counts = [], [0]
    with closing(cluster.producer("bare")) as producer, closing(cluster.consumer(group_id="bare")) as consumer:
        producer.init_transactions()
        consumer.subscribe([cluster.topic])
        while counts[-1] < RECORDS:
            for place, messages in consumer.poll(POLL_MS, BATCH_RECORDS).items():
                producer.begin_transaction()
                for message in messages:
                    producer.send(cluster.output_topic, json.dumps(json.loads(message.value)).encode(), partition=0)
                offsets = {place: OffsetAndMetadata(messages[-1].offset + 1, "", -1)}
                producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
                producer.commit_transaction()
                stamps.append(time.monotonic())
                counts.append(counts[-1] + len(messages))
    return (counts[-1] - counts[1]) / (stamps[-1] - stamps[0])


@contextmanager
def worker(cluster: Cluster) -> Iterator[int]:
    """Its metrics port, once it has joined the group."""
    port = free_port()
    options = ["--topic", cluster.topic, "--bootstrap-servers", cluster.servers, "--metrics-port", str(port)]
    with subprocess.Popen([*FOMOSTREAM, "run", *options], stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr or () if "holding partitions" in line)
            yield port
        finally:
            process.terminate()
            process.communicate()


def metric(port: int, name: str) -> float:
    with urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)


def worker_rate(cluster: Cluster) -> float:
    with worker(cluster) as port:
        while not (first := metric(port, "fomostream_records_total")):
            time.sleep(0.05)
        started = time.monotonic()
        while metric(port, "fomostream_records_total") < RECORDS:
            time.sleep(0.2)
        return (RECORDS - first) / (time.monotonic() - started)


def latency_and_idle(cluster: Cluster, lines: list[bytes]) -> dict[str, float]:
    delays: list[float] = []
    with worker(cluster) as port, closing(cluster.consumer()) as reader:
        reader.assign([TopicPartition(cluster.output_topic, 0)])
        arguments = cluster.servers, cluster.topic, lines, STEADY_RATE
        multiprocessing.get_context("spawn").Process(target=produce, args=arguments).start()
        while len(delays) < len(lines):
            for messages in reader.poll(POLL_MS, BATCH_RECORDS).values():
                delays += [1000 * time.time() - message.timestamp for message in messages]
        before = metric(port, "process_cpu_seconds_total")
        time.sleep(IDLE_SECONDS)
        idle = (metric(port, "process_cpu_seconds_total") - before) / IDLE_SECONDS
    return {
        "median latency, ms": float(np.median(delays)),
        "p99 latency, ms": float(np.quantile(delays, 0.99)),
        "idle share of a core": idle,
    }


@click.command(help=__doc__)
def main() -> None:
    text = sensors(RECORDS).to_json(orient="records", lines=True).encode()
    lines = text.splitlines()
    figures = {"stdin, records/s": RECORDS / cost([*FOMOSTREAM, "run"], [text]).seconds}
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        backlog = new_topic(broker.servers, "backlog")
        produce(broker.servers, backlog.topic, lines)
        bare, ours = bare_rate(backlog), worker_rate(backlog)
        figures |= {"bare loop, records/s": bare, "worker, records/s": ours, "ratio": ours / bare}
        figures |= latency_and_idle(new_topic(broker.servers, "steady"), lines[: STEADY_RATE * STEADY_SECONDS])
    show("Kafka", pd.Series(figures, name="").to_frame())


if __name__ == "__main__":
    main()
