"""Where the broker is, which topics a run uses, and clients set up for exactly-once work."""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import (
    InvalidPartitionsError,
    KafkaError,
    KafkaTimeoutError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
)

from fomostream.errors import InputError

BOOTSTRAP_MS = 5000
# Room for the largest record that we accept, escaped, with our fields.
MAX_MESSAGE_BYTES = 8 * 2**20
# What users may set, with its type. All else is fixed by the commit protocol.
CLIENT_OPTIONS: dict[str, type] = {
    "security_protocol": str,
    "ssl_cafile": str,
    "ssl_certfile": str,
    "ssl_keyfile": str,
    "ssl_password": str,
    "ssl_check_hostname": bool,
    "sasl_mechanism": str,
    "sasl_plain_username": str,
    "sasl_plain_password": str,
    "session_timeout_ms": int,
    "heartbeat_interval_ms": int,
    "max_poll_interval_ms": int,
    "transaction_timeout_ms": int,
    "request_timeout_ms": int,
    "connections_max_idle_ms": int,
    "compression_type": str,
}
_DEFAULTS = {
    "client_id": "fomostream",
    "bootstrap_timeout_ms": BOOTSTRAP_MS,
    "reconnect_backoff_max_ms": 2000,
    "allow_auto_create_topics": False,
    "metrics_enabled": False,
    # A killed worker's partitions, and the readers behind its open transaction, wait for these.
    "session_timeout_ms": 15_000,
    "transaction_timeout_ms": 30_000,
}
_COMPACTED = {"cleanup.policy": "compact"}
_LARGE = {"max.message.bytes": str(MAX_MESSAGE_BYTES)}
# Small segments get compacted soon, which keeps a restore short.
_STATE_TOPIC = _COMPACTED | {"segment.bytes": str(32 * 2**20), "min.cleanable.dirty.ratio": "0.2"}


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

    @property
    def state_topic(self) -> str:
        return f"{self.group}.state"

    @property
    def verdict_topic(self) -> str:
        return f"{self.group}.verdicts"

    def consumer(self, **extra: Any) -> KafkaConsumer:
        fixed = {"enable_auto_commit": False, "isolation_level": "read_committed", "auto_offset_reset": "earliest"}
        return self._client(KafkaConsumer, fixed | extra)

    def producer(self, transactional_id: str | None) -> KafkaProducer:
        # Lingering lets a batch fill; the commit flushes it at once.
        batching = {
            "linger_ms": 1000,
            "batch_size": 2**18,
            "max_request_size": MAX_MESSAGE_BYTES,
            "retry_backoff_ms": 10,
        }
        return self._client(KafkaProducer, {"transactional_id": transactional_id, **batching})

    def prepare_topics(self) -> dict[str, int]:
        """Create those that are missing, and return the partition counts.

        The ACLs of an older deployment may not allow the topics of incidents and verdicts. Those are then left out.
        """
        topics = [self.topic, self.output_topic, self.state_topic, self.incident_topic, self.verdict_topic]
        if len(set(topics)) < len(topics):
            raise InputError(f"the input and the topics that it leads to must all differ: {', '.join(topics)}")
        with closing(self._client(KafkaAdminClient, {})) as admin:
            existing = admin.list_topics()
            if self.topic not in existing:
                raise InputError(f"the topic {self.topic!r} does not exist on {self.servers}")
            wanted, counts = _partition_count(admin, self.topic), {}

            def prepare(topic: str, partitions: int, configs: dict[str, str]) -> None:
                if topic not in existing:
                    admin.create_topics({topic: {"num_partitions": partitions, "configs": configs}})
                admin.wait_for_topics([topic])
                counts[topic] = _partition_count(admin, topic)

            try:
                prepare(self.output_topic, wanted, _LARGE)
                prepare(self.state_topic, wanted, _STATE_TOPIC)
                for topic, configs in ((self.incident_topic, _LARGE), (self.verdict_topic, _COMPACTED)):
                    with suppress(TopicAuthorizationFailedError, PolicyViolationError):
                        prepare(topic, 1, configs)
                if counts[self.state_topic] < wanted:
                    admin.create_partitions({self.state_topic: wanted})
            except (TopicAlreadyExistsError, InvalidPartitionsError):
                # Another worker is starting too.
                return self.prepare_topics()
            return counts

    def require_topics(self, *topics: str) -> int:
        """Return the partition count of the last."""
        with closing(self._client(KafkaAdminClient, {})) as admin:
            for topic in sorted(set(topics) - set(admin.list_topics())):
                raise InputError(f"the topic {topic!r} does not exist on {self.servers}: check --topic and --group")
            return _partition_count(admin, topics[-1])

    def explain(self, error: KafkaError | OSError) -> str:
        if isinstance(error, KafkaTimeoutError):
            return f"no answer from Kafka at {self.servers}: check the address, and the TLS and SASL settings"
        return f"Kafka at {self.servers}: {error}".splitlines()[0]

    def _client(self, kind: Any, extra: dict[str, Any]) -> Any:
        chosen = {
            name: value for name, value in (_DEFAULTS | dict(self.options)).items() if name in kind.DEFAULT_CONFIG
        }
        return kind(bootstrap_servers=self.servers.split(","), **chosen | extra)


def _partition_count(admin: KafkaAdminClient, topic: str) -> int:
    return len(admin.describe_topics([topic])[0]["partitions"])
