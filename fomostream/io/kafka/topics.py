"""Look at a run's topics, and create those that are missing."""

import logging
import time
from contextlib import closing, suppress
from typing import NamedTuple

from kafka import KafkaAdminClient, OffsetAndMetadata, TopicPartition, errors
from kafka.admin import ConfigResource
from kafka.protocol.api_key import ApiKey

from fomostream.errors import InputError
from fomostream.io.kafka.cluster import MAX_MESSAGE_BYTES, Cluster, end_offsets

log = logging.getLogger(__name__)

DEFAULT_RETENTION_MS = 7 * 86_400_000
COORDINATOR_SECONDS = 30

_COMPACTED = {"cleanup.policy": "compact"}
_LARGE = {"max.message.bytes": str(MAX_MESSAGE_BYTES)}
# Small segments get compacted soon, which keeps a restore short.
_SMALL_SEGMENTS = {"segment.bytes": str(64 * 2**20)}
_SETTING_REFUSED = (errors.PolicyViolationError, errors.InvalidConfigurationError, errors.InvalidRequestError)
_NO_COORDINATOR_YET = (
    errors.CoordinatorNotAvailableError,
    errors.CoordinatorLoadInProgressError,
    errors.NotCoordinatorError,
)


class MissingTopic(InputError):
    """A topic that we do not create is not there."""


class Topic(NamedTuple):
    """As the broker describes it. One that is deleted and made again has another id."""

    id: str | None
    partitions: int


class Topics(NamedTuple):
    """By name, those that the run may use. A topic has no settings if the ACLs hide them."""

    described: dict[str, Topic]
    settings: dict[str, dict[str, str]]


def describe(admin: KafkaAdminClient, name: str) -> Topic | None:
    found = admin.describe_topics([name])[0]
    if found["error_code"] == errors.TopicAuthorizationFailedError.errno:
        raise errors.TopicAuthorizationFailedError(f"the broker's ACLs do not allow the topic {name!r}")
    return (
        Topic(found.get("topic_id") and str(found["topic_id"]), len(found["partitions"]))
        if found["partitions"]
        else None
    )


def require_topics(cluster: Cluster, *names: str) -> list[Topic]:
    with closing(cluster.admin()) as admin:
        return [_existing(admin, cluster, name, ": check --topic and --group") for name in names]


def prepare_topics(cluster: Cluster, admin: KafkaAdminClient) -> Topics:
    """The ACLs of an older deployment may not allow the topics of incidents and verdicts. Those are then left out."""
    described = {cluster.topic: (source := _existing(admin, cluster, cluster.topic))}
    # Outputs keep their inputs' timestamps, so they are kept as long.
    retention = int(_settings(admin, cluster.topic).get("retention.ms", 0))
    lasting = {} if 0 <= retention <= DEFAULT_RETENTION_MS else {"retention.ms": str(retention)}

    def prepare(name: str, partitions: int, needed: dict[str, str], preferred: dict[str, str]) -> None:
        if describe(admin, name) is None:
            _create(admin, name, partitions, needed, preferred)
            admin.wait_for_topics([name])
        described[name] = describe(admin, name) or Topic(None, partitions)

    prepare(cluster.output_topic, source.partitions, {}, _LARGE | lasting)
    prepare(cluster.state_topic, source.partitions, _COMPACTED, _SMALL_SEGMENTS)
    for name, needed, preferred in ((cluster.incident_topic, {}, _LARGE), (cluster.verdict_topic, _COMPACTED, {})):
        with suppress(errors.TopicAuthorizationFailedError, errors.PolicyViolationError):
            prepare(name, 1, needed, preferred)
    if described[cluster.state_topic].partitions < source.partitions:
        # Another worker may be doing the same.
        with suppress(errors.InvalidPartitionsError):
            admin.create_partitions({cluster.state_topic: source.partitions})
        described[cluster.state_topic] = described[cluster.state_topic]._replace(partitions=source.partitions)
    return Topics(described, {name: _settings(admin, name) for name in described})


def check_compaction(cluster: Cluster, topics: Topics) -> None:
    """State that is there already still opens, so that an upgrade does not stop a deployment."""
    settings = topics.settings[cluster.state_topic]
    for_ever = settings.get("retention.ms") == settings.get("retention.bytes") == "-1"
    if "delete" in settings.get("cleanup.policy", "") and not for_ever:
        fault = (
            f"the state topic {cluster.state_topic!r} has cleanup.policy={settings['cleanup.policy']}, "
            "so retention will delete state. Set it to compact"
        )
        if not _has_state(cluster, topics):
            raise InputError(fault)
        log.warning(fault)


def check_fencing(admin: KafkaAdminClient) -> None:
    """A transaction's offsets carry the group's generation from version 3 of their request on."""
    if admin.api_versions().get(ApiKey.TxnOffsetCommit, (0, 0))[1] < 3:
        log.warning(
            "this broker, like Kafka before 2.5, cannot refuse a worker that has lost its partitions. "
            "Records may come out twice if the group has more than one worker"
        )


def start_at_latest(cluster: Cluster, admin: KafkaAdminClient, topics: Topics) -> None:
    """Commit the end of every partition for a new group, so that "latest" is one moment, and not each start's own."""
    deadline = time.monotonic() + COORDINATOR_SECONDS
    while time.monotonic() < deadline:
        with suppress(*_NO_COORDINATOR_YET):
            return _commit_ends(cluster, admin, topics)
        time.sleep(0.2)
    return _commit_ends(cluster, admin, topics)


def _commit_ends(cluster: Cluster, admin: KafkaAdminClient, topics: Topics) -> None:
    committed = admin.list_group_offsets(cluster.group)[cluster.group]
    if any(place.topic == cluster.topic for place in committed) or _has_state(cluster, topics):
        return
    offsets = {place: OffsetAndMetadata(end, "", -1) for place, end in _ends(cluster, cluster.topic, topics).items()}
    refusals = set(admin.alter_group_offsets(cluster.group, offsets).values()) - {errors.NoError}
    # It is refused once the group has a member, which has then done this itself.
    for refusal in refusals - {errors.UnknownMemberIdError, errors.RebalanceInProgressError}:
        raise refusal(f"cannot set where the group {cluster.group!r} starts")


def _existing(admin: KafkaAdminClient, cluster: Cluster, name: str, advice: str = "") -> Topic:
    if topic := describe(admin, name):
        return topic
    raise MissingTopic(f"the topic {name!r} does not exist on {cluster.servers}{advice}")


def _create(
    admin: KafkaAdminClient, name: str, partitions: int, needed: dict[str, str], preferred: dict[str, str]
) -> None:
    """Hosted clusters refuse some settings. Another worker may be creating the topic too."""
    with suppress(errors.TopicAlreadyExistsError):
        try:
            admin.create_topics({name: {"num_partitions": partitions, "configs": needed | preferred}})
        except _SETTING_REFUSED:
            admin.create_topics({name: {"num_partitions": partitions, "configs": needed}})


def _settings(admin: KafkaAdminClient, name: str) -> dict[str, str]:
    found = admin.describe_configs([ConfigResource("topic", name)], config_filter="all")["topic"][name]
    return {setting: entry["value"] for setting, entry in found.items() if entry["value"] is not None}


def _has_state(cluster: Cluster, topics: Topics) -> bool:
    return any(_ends(cluster, cluster.state_topic, topics).values())


def _ends(cluster: Cluster, name: str, topics: Topics) -> dict[TopicPartition, int]:
    places = [TopicPartition(name, index) for index in range(topics.described[name].partitions)]
    with closing(cluster.consumer()) as consumer:
        return end_offsets(consumer, places)
