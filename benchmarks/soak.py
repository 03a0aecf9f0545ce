"""Kill, freeze and rebalance workers, restart their broker and add partitions, while records keep coming.

Afterwards each partition is scored again, undisturbed, through a pipe. Every output and incident line must be the same.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

import click
import numpy as np
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from tqdm import tqdm

from benchmarks.broker import Broker

TOPIC, RUN = "soak", [sys.executable, "-m", "fomostream", "run", "--key", "pump"]
FIRST_PARTITIONS, WORKERS, PUMPS = 2, 2, 3
# Of each fault, out of 20.
FAULTS = {"kill": 7, "freeze": 4, "stop": 3, "extra worker": 3, "broker restart": 2, "new partition": 1}
# Before each fault, a wave of this many records goes to every partition.
WAVE = 600
SESSION_SECONDS = 6
TIMEOUTS = {"SESSION_TIMEOUT_MS": 1000 * SESSION_SECONDS, "HEARTBEAT_INTERVAL_MS": 1000, "TRANSACTION_TIMEOUT_MS": 8000}


class Soak:
    """A topic, what has been sent to it, and the workers on it."""

    def __init__(self, broker: Broker, folder: Path, seed: int) -> None:
        self.broker, self.folder, self.rng, self.choices = (
            broker,
            folder,
            np.random.default_rng(seed),
            random.Random(seed),
        )
        self.sent: list[list[bytes]] = [[] for _ in range(FIRST_PARTITIONS)]
        with closing(KafkaAdminClient(bootstrap_servers=broker.servers)) as admin:
            admin.create_topics({TOPIC: {"num_partitions": FIRST_PARTITIONS}}, wait_for_metadata=True)
        self.workers = [self._worker() for _ in range(WORKERS)]
        self.crashes = 0

    def send_wave(self) -> None:
        """With a gross fault in about half of the partitions, and now and then a message that is not a record."""
        with closing(KafkaProducer(bootstrap_servers=self.broker.servers, linger_ms=50)) as producer:
            futures = []
            for partition, sent in enumerate(self.sent):
                values, start = self.rng.normal(size=(WAVE, 3)), self.rng.integers(2 * WAVE)
                values[start : start + 60] += self.rng.choice([-1, 1], 3) * 10 ** self.rng.uniform(1, 3, 3)
                for row, (a, b, c) in enumerate(values.round(4).tolist()):
                    record = json.dumps({"pump": row % PUMPS, "a": a, "b": b, "c": c}).encode()
                    sent.append(record if len(sent) % 1000 != 999 else b"not JSON")
                    futures.append(producer.send(TOPIC, sent[-1], partition=partition))
            for future in futures:
                future.get(120)

    def inject(self, fault: str) -> None:
        self._supervise()
        index = self.choices.randrange(WORKERS)
        worker = self.workers[index]
        if fault == "freeze":
            worker.send_signal(signal.SIGSTOP)
            time.sleep(self.choices.uniform(0.5, 2 * SESSION_SECONDS))
            worker.send_signal(signal.SIGCONT)
        elif fault == "new partition":
            self.sent.append([])
            with closing(KafkaAdminClient(bootstrap_servers=self.broker.servers)) as admin:
                admin.create_partitions({TOPIC: len(self.sent)})
        elif fault == "broker restart":
            # Not SIGKILL, after which a lone broker can leave transactions hanging: see docs/kafka.md.
            self.broker.stop()
            self.broker.start()
        else:
            self.workers[index] = self._worker()
            if fault == "extra worker":
                time.sleep(self.choices.uniform(4, 8))
            worker.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGTERM)
            worker.wait()

    def wait_until_scored(self, seconds: float = 600) -> None:
        deadline, group = time.monotonic() + seconds, f"fomostream.{TOPIC}"
        with closing(KafkaConsumer(bootstrap_servers=self.broker.servers, group_id=group)) as consumer:
            for partition, sent in enumerate(self.sent):
                while (consumer.committed(TopicPartition(TOPIC, partition)) or 0) < len(sent):
                    if time.monotonic() > deadline:
                        raise click.ClickException(f"stalled:\n{(self.folder / 'workers.log').read_text()[-3000:]}")
                    self._supervise()
                    time.sleep(0.1)

    def committed(self, topic: str) -> list[dict[str, Any]]:
        with closing(
            KafkaConsumer(bootstrap_servers=self.broker.servers, isolation_level="read_committed")
        ) as consumer:
            consumer.assign(places := [TopicPartition(topic, index) for index in consumer.partitions_for_topic(topic)])
            consumer.seek_to_beginning()
            ends, found = consumer.end_offsets(places), []
            while any(consumer.position(place) < ends[place] for place in places):
                found += [json.loads(each.value) for part in consumer.poll(200, 10_000).values() for each in part]
        return found

    def undisturbed(self, partition: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        file = self.folder / f"{partition}.jsonl"
        ran = subprocess.run([*RUN, "--incidents", file], input=b"\n".join(self.sent[partition]), capture_output=True)
        return list(map(json.loads, ran.stdout.splitlines())), list(map(json.loads, file.read_text().splitlines()))

    def close(self) -> None:
        for worker in self.workers:
            worker.kill()
            worker.wait()

    def _supervise(self) -> None:
        """A worker that starts while the broker is away ends with an error."""
        self.crashes += sum(worker.poll() is not None for worker in self.workers)
        self.workers = [worker if worker.returncode is None else self._worker() for worker in self.workers]

    def _worker(self) -> subprocess.Popen[bytes]:
        environment = os.environ | {f"FOMOSTREAM_KAFKA_{name}": str(value) for name, value in TIMEOUTS.items()}
        with (self.folder / "workers.log").open("ab") as log:
            command = [*RUN, "--topic", TOPIC, "--bootstrap-servers", self.broker.servers]
            return subprocess.Popen(command, env=environment, stderr=log)


def compare(expected: list[Any], found: list[Any]) -> Counter[str]:
    wanted, got = Counter(expected), Counter(found)
    return Counter(expected=len(expected), lost=(wanted - got).total(), extra=(got - wanted).total())


def audit(soak: Soak) -> tuple[Counter[str], Counter[str]]:
    """Of outputs and of incident lines. One that differs counts as both lost and extra."""
    outputs, lines = soak.committed(f"{TOPIC}.scores"), soak.committed(f"{TOPIC}.incidents")
    of_outputs, of_lines = Counter[str](), Counter[str]()
    for partition in range(len(soak.sent)):
        expected_outputs, expected_lines = soak.undisturbed(partition)
        of_outputs.update(
            compare(
                [(offset, each["status"], each["score"]) for offset, each in enumerate(expected_outputs)],
                [(o["source_offset"], o["status"], o["score"]) for o in outputs if o["source_partition"] == partition],
            )
        )
        # An id and a group hold their partition, which a pipe does not have.
        ours = [line for line in lines if line["partition"] == partition]
        plain = (
            [
                json.dumps(line | {"id": 0, "partition": 0, "group": line["group"].split("-")[-1]}, sort_keys=True)
                for line in each
            ]
            for each in (expected_lines, ours)
        )
        of_lines.update(compare(*plain))
    return of_outputs, of_lines


@click.command(help=__doc__)
@click.option("--faults", default=200, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(faults: int, seed: int) -> None:
    started, plan = time.monotonic(), (list(Counter(FAULTS).elements()) * faults)[:faults]
    random.Random(seed).shuffle(plan)
    with (
        tempfile.TemporaryDirectory() as name,
        Broker(folder := Path(name)) as broker,
        closing(Soak(broker, folder, seed)) as soak,
    ):
        for number, fault in enumerate(tqdm(plan)):
            # Every other fault meets workers that are scoring, and the rest meet them as they recover.
            if number % 2 == 0:
                soak.send_wave()
                soak.wait_until_scored()
            soak.send_wave()
            time.sleep(soak.choices.uniform(0, 0.3))
            soak.inject(fault)
        soak.send_wave()
        soak.wait_until_scored()
        counts = dict(zip(("outputs", "incident lines"), audit(soak), strict=True))
        errors = [line for line in (folder / "workers.log").read_text().splitlines() if "Error: " in line[:40]]
    click.echo(f"{faults} faults in {(time.monotonic() - started) / 60:.0f} minutes: {dict(Counter(plan))}")
    for kind, count in counts.items():
        click.echo(f"{count['expected']:,} {kind}: {count['lost']:,} lost, {count['extra']:,} doubled or different")
    click.echo("\n".join([f"{soak.crashes} worker(s) ended by themselves", *sorted(set(errors))]))
    sys.exit(any(count["lost"] or count["extra"] for count in counts.values()))


if __name__ == "__main__":
    main()
