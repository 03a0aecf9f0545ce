"""A real Kafka on loopback, for the benchmark and the tests."""

import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from kafka import KafkaAdminClient
from kafka.errors import KafkaError

LOCAL_KAFKA = Path(__file__).parent.parent / "deploy" / "local-kafka"
START_SECONDS = 180


def free_port(host: str = "127.0.0.1") -> int:
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as server:
        return server.getsockname()[1]


class Broker:
    """It keeps its data in `folder`, so it can be stopped and started again."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.port, self.properties = folder, free_port(), ""
        self.servers = f"127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        subprocess.run([LOCAL_KAFKA, "--fetch"], check=True)
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGKILL)

    def start(self) -> None:
        environment = os.environ | {"KAFKA_DATA": str(self.folder), "KAFKA_PROPERTIES": self.properties}
        with (self.folder / "broker.log").open("ab") as log:
            command = [str(LOCAL_KAFKA), str(self.port)]
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, process_group=0)
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline and self.process.poll() is None:
            with suppress(KafkaError):
                KafkaAdminClient(bootstrap_servers=self.servers, bootstrap_timeout_ms=2000).close()
                return
        self.stop(signal.SIGKILL)
        raise RuntimeError(f"Kafka did not start:\n{(self.folder / 'broker.log').read_text()[-3000:]}")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, how)
        self.process.wait()
