"""Where the broker is, which topics a run uses, and clients set up for exactly-once work."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaTimeoutError

from fomostream.errors import InputError
from fomostream.io.kafka.headers import escape_header_names
from fomostream.io.kafka.sasl import login_options

if TYPE_CHECKING:
    from fomostream.io.http import Endpoint

BOOTSTRAP_MS = 5000
# Room for the largest record that we accept, escaped, with our fields.
MAX_MESSAGE_BYTES = 8 * 2**20
# What users may set, with its type or its choices. All else is fixed by the commit protocol.
CLIENT_OPTIONS: dict[str, type | list[str]] = {
    "security_protocol": ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"],
    "ssl_cafile": str,
    "ssl_certfile": str,
    "ssl_keyfile": str,
    "ssl_password": str,
    "ssl_check_hostname": bool,
    "sasl_mechanism": str,
    "sasl_plain_username": str,
    "sasl_plain_password": str,
    "sasl_oauth_token_file": str,
    "max_request_size": int,
    "session_timeout_ms": int,
    "heartbeat_interval_ms": int,
    "max_poll_interval_ms": int,
    "transaction_timeout_ms": int,
    "request_timeout_ms": int,
    "connections_max_idle_ms": int,
    "compression_type": ["none", "gzip", "snappy", "lz4", "zstd"],
}
_DEFAULTS: dict[str, Any] = {
    "client_id": "fomostream",
    "bootstrap_timeout_ms": BOOTSTRAP_MS,
    "reconnect_backoff_max_ms": 2000,
    "metrics_enabled": False,
    # A killed worker's partitions, and the readers behind its open transaction, wait for these.
    "session_timeout_ms": 15_000,
    "transaction_timeout_ms": 30_000,
}
# kafka-python takes this as an argument but does not pass it on, and would bring a deleted topic back.
_NO_NEW_TOPICS = {"allow_auto_create_topics": False}
LONGEST_NAME = 249
_NOT_OF_A_NAME = re.compile(r"[^a-zA-Z0-9._-]")


@dataclass(frozen=True)
class Cluster:
    """A run's topics and client settings, and the clients made from them."""

    servers: str
    topic: str
    output_topic: str
    group: str
    incident_topic: str
    start: str = "earliest"
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # The Schema Registry, if the messages are Avro.
    registry: "Endpoint | None" = None

    def __post_init__(self) -> None:
        topics = [self.topic, self.output_topic, self.state_topic, self.incident_topic, self.verdict_topic]
        if len(set(topics)) < len(topics):
            raise InputError(f"the input and the topics that it leads to must all differ: {', '.join(topics)}")
        for name in (self.topic, self.output_topic, self.incident_topic):
            if _NOT_OF_A_NAME.search(name):
                raise InputError(f"{name!r} cannot be a topic: Kafka allows only letters, digits, '.', '_' and '-'")

    @property
    def state_topic(self) -> str:
        return self._topic_of_group(".state")

    @property
    def verdict_topic(self) -> str:
        return self._topic_of_group(".verdicts")

    @property
    def patience_ms(self) -> int:
        """For another worker's transaction to end."""
        return 4 * (_DEFAULTS | dict(self.options))["transaction_timeout_ms"]

    @property
    def request_bytes(self) -> int:
        return self.options.get("max_request_size", MAX_MESSAGE_BYTES)

    def admin(self, **extra: Any) -> KafkaAdminClient:
        return self._client(KafkaAdminClient, extra)

    def consumer(self, **extra: Any) -> KafkaConsumer:
        fixed = {"enable_auto_commit": False, "isolation_level": "read_committed", "auto_offset_reset": "earliest"}
        escape_header_names()
        consumer = self._client(KafkaConsumer, fixed | extra)
        consumer._cluster.config.update(_NO_NEW_TOPICS)
        return consumer

    def producer(self, transactional_id: str | None, message_bytes: int = MAX_MESSAGE_BYTES) -> KafkaProducer:
        """A topic's limit of `message_bytes` holds for a whole batch."""
        # Lingering lets a batch fill; the commit flushes it at once.
        batching = {
            "linger_ms": 1000,
            "batch_size": min(2**18, message_bytes // 2),
            "max_request_size": self.request_bytes,
            "retry_backoff_ms": 10,
        }
        plain = {"compression_type": None} if self.options.get("compression_type") == "none" else {}
        producer = self._client(KafkaProducer, {"transactional_id": transactional_id, **batching, **plain})
        producer._metadata.config.update(_NO_NEW_TOPICS)
        return producer

    def explain(self, error: Exception) -> str:
        if isinstance(error, KafkaTimeoutError):
            return f"no answer from Kafka at {self.servers}: check the address, and the TLS and SASL settings"
        return str(error) if isinstance(error, InputError) else f"Kafka at {self.servers}: {error}".splitlines()[0]

    def _topic_of_group(self, suffix: str) -> str:
        """A group may have any name. Where a topic cannot, a hash keeps `team:app` apart from `team/app`."""
        name = self.group + suffix
        if len(name) <= LONGEST_NAME and not _NOT_OF_A_NAME.search(name):
            return name
        digest = hashlib.blake2b(self.group.encode(errors="surrogateescape"), digest_size=4).hexdigest()
        return f"{_NOT_OF_A_NAME.sub('_', self.group)[:200]}-{digest}{suffix}"

    def _client(self, kind: Any, extra: dict[str, Any]) -> Any:
        chosen = {
            name: value for name, value in (_DEFAULTS | dict(self.options)).items() if name in kind.DEFAULT_CONFIG
        }
        return kind(bootstrap_servers=self.servers.split(","), **chosen | login_options(self.options) | extra)


def end_offsets(
    consumer: KafkaConsumer, places: list[TopicPartition], timeout_ms: int | None = None
) -> dict[TopicPartition, int]:
    try:
        return consumer.end_offsets(places, timeout_ms)
    except KeyError:
        # kafka-python waits to learn of a partition's leader only if it knows none of those that it was asked about.
        return {place: consumer.end_offsets([place], timeout_ms)[place] for place in places}
