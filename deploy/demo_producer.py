"""Simulated pumps for trying fomostream out. Every so often the first one's bearing runs hot."""

import itertools
import json
import random
import time
from contextlib import closing, suppress

import click
from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import TopicAlreadyExistsError

PUMPS = 4
# In readings of one pump.
FAULT_EVERY, FAULT_LENGTH = 3000, 900


def reading(pump: int, step: int) -> dict[str, object]:
    load = random.gauss(50 + 10 * pump, 5)
    overheating = pump == 0 and step % FAULT_EVERY >= FAULT_EVERY - FAULT_LENGTH
    return {
        "time": time.time(),
        "pump": f"pump-{pump}",
        "flow": round(load + random.gauss(0, 1), 2),
        "current": round(load / 10 + random.gauss(0, 0.1), 3),
        "bearing_temperature": round(30 + load / 5 + random.gauss(8 * overheating, 0.5), 2),
    }


@click.command(help=__doc__)
@click.option("--bootstrap-servers", default="localhost:9092", show_default=True)
@click.option("--topic", default="sensors", show_default=True)
@click.option("--rate", default=40.0, show_default=True, help="Records per second.")
@click.option("--records", type=int, help="Stop after this many.")
def main(bootstrap_servers: str, topic: str, rate: float, records: int | None) -> None:
    with closing(KafkaAdminClient(bootstrap_servers=bootstrap_servers)) as admin, suppress(TopicAlreadyExistsError):
        admin.create_topics({topic: {"num_partitions": PUMPS}}, wait_for_metadata=True)
    with closing(KafkaProducer(bootstrap_servers=bootstrap_servers)) as producer:
        started = time.monotonic()
        for index in itertools.islice(itertools.count(), records):
            step, pump = divmod(index, PUMPS)
            producer.send(topic, json.dumps(reading(pump, step)).encode(), key=b"pump-%d" % pump)
            time.sleep(max(0, started + index / rate - time.monotonic()))
        producer.flush()


if __name__ == "__main__":
    main()
