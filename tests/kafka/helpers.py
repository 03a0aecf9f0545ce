import json
import os
import subprocess
import time
from contextlib import closing
from itertools import repeat

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from benchmarks.broker import free_port
from tests.helpers import FOMOSTREAM, get, wait_for

# The least that the broker allows, so that tests wait as little as they can.
SESSION_SECONDS = 6
SHORT_TIMEOUTS = {
    "FOMOSTREAM_KAFKA_SESSION_TIMEOUT_MS": str(1000 * SESSION_SECONDS),
    "FOMOSTREAM_KAFKA_HEARTBEAT_INTERVAL_MS": "1000",
    "FOMOSTREAM_KAFKA_TRANSACTION_TIMEOUT_MS": "8000",
}


def readings(rng, count, **extra):
    return [{"a": a, "b": b, "c": c, **extra} for a, b, c in rng.normal(size=(count, 3)).round(4).tolist()]


def messages(frame):
    return frame.assign(time=frame.time.astype(str)).to_dict("records")


def piped(run, inputs, *options):
    return [json.loads(line) for line in run("\n".join(map(json.dumps, inputs)), *options).out.splitlines()]


def without_source(outputs):
    return [{name: value for name, value in output.items() if not name.startswith("source_")} for output in outputs]


class Worker(subprocess.Popen):
    def __init__(self, arguments, log, env, command=FOMOSTREAM):
        self.log, self.port = log, free_port()
        with log.open("wb") as stderr:
            command = [*command, "run", "--metrics-port", str(self.port), *arguments]
            super().__init__(command, stderr=stderr, env=os.environ | SHORT_TIMEOUTS | env)

    def ready(self):
        wait_for(lambda: self.poll() is not None or get(self.port, "/readyz")[0] == 200)
        assert self.poll() is None, self.log.read_text()
        return self

    def stop(self):
        self.terminate()
        assert self.wait(30) == 0, self.log.read_text()

    def failure(self):
        assert self.wait(90) == 1
        assert "Traceback" not in self.log.read_text()
        return self.log.read_text().splitlines()[-1]


class Topic:
    """An input topic, the workers on it, and a read_committed view of their output."""

    def __init__(self, servers, name, partitions, folder):
        self.servers, self.name, self.partitions, self.folder = servers, name, partitions, folder
        self.output = f"{name}.scores"
        self.workers, self.outputs, self._reader = [], [], None
        self.create(name, {"retention.ms": "-1", "message.timestamp.after.max.ms": str(2**62)})

    def admin(self):
        return closing(KafkaAdminClient(bootstrap_servers=self.servers))

    def create(self, name, configs):
        with self.admin() as admin:
            admin.create_topics({name: {"num_partitions": self.partitions, "configs": configs}}, wait_for_metadata=True)

    def produce(self, values, partition=0, compression=None, topic=None, timestamps=None, **message):
        with closing(
            KafkaProducer(bootstrap_servers=self.servers, compression_type=compression, linger_ms=50)
        ) as producer:
            encoded = (json.dumps(value).encode() if isinstance(value, dict) else value for value in values)
            stamps = [{"timestamp_ms": int(1000 * each)} for each in timestamps] if timestamps else repeat({})
            sent = [
                producer.send(topic or self.name, value, partition=partition, **message, **stamp)
                for value, stamp in zip(encoded, stamps, strict=False)
            ]
            producer.flush()
        assert all(future.succeeded() for future in sent)

    def worker(self, *options, env=None, command=FOMOSTREAM):
        arguments = ["--topic", self.name, "--bootstrap-servers", self.servers, *options]
        log = self.folder / f"{self.name}-{len(self.workers)}.log"
        self.workers.append(Worker(arguments, log, env or {}, command))
        return self.workers[-1]

    def read(self, count, seconds=120, linger=0):
        """All outputs so far as JSON, once there are `count` and `linger` more seconds have passed."""
        if self._reader is None:
            self._reader = KafkaConsumer(
                bootstrap_servers=self.servers,
                isolation_level="read_committed",
                auto_offset_reset="earliest",
                allow_auto_create_topics=False,
                reconnect_backoff_max_ms=500,
            )
            wait_for(lambda: self.output in self._reader.topics())
            self._reader.assign([TopicPartition(self.output, index) for index in range(self.partitions)])
        deadline = time.monotonic() + seconds
        while len(self.outputs) < count:
            assert time.monotonic() < deadline, (len(self.outputs), [worker.log.read_text() for worker in self.workers])
            self._poll()
        deadline = time.monotonic() + linger
        while time.monotonic() < deadline:
            self._poll()
        return [json.loads(message.value) for message in self.outputs]

    def skip_to(self, offset):
        """Delete the records before it, as retention would."""
        with self.admin() as admin:
            admin.delete_records({TopicPartition(self.name, 0): offset})

    def incidents(self):
        """The lines that have been committed."""
        place, lines = TopicPartition(f"{self.name}.incidents", 0), []
        with closing(KafkaConsumer(bootstrap_servers=self.servers, isolation_level="read_committed")) as consumer:
            consumer.assign([place])
            consumer.seek(place, 0)
            end = consumer.end_offsets([place])[place]
            while consumer.position(place) < end:
                lines += [json.loads(message.value) for message in consumer.poll(100).get(place, ())]
        return lines

    def verdict(self, id, judgement):
        command = [*FOMOSTREAM, "verdict", id, judgement, "--topic", self.name, "--bootstrap-servers", self.servers]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    def close(self):
        for worker in self.workers:
            worker.kill()
            worker.wait()
        if self._reader:
            self._reader.close()

    def _poll(self):
        for messages in self._reader.poll(200, 10_000).values():
            self.outputs += messages


def in_partition(line, partition):
    """A pipe's incident line as Kafka has it, less its id. A group that is named by position holds the partition."""
    prefix = f"p{partition}-" if line["group"].startswith("r") else ""
    return line | {"id": None, "partition": partition, "group": prefix + line["group"]}
