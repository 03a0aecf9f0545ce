"""No message and no setting of a topic stalls a worker."""

import json
import time
from contextlib import closing

import pytest
from kafka import KafkaProducer
from kafka.admin import ConfigResource

from fomostream.errors import InputError
from fomostream.io.kafka import topics
from fomostream.io.kafka.cluster import Cluster
from tests.helpers import DAY, get, metric, wait_for
from tests.kafka.helpers import readings


@pytest.mark.slow
def test_what_the_output_topic_would_refuse_gets_a_small_answer_and_is_not_learned(new_topic, rng, run):
    topic, inputs = new_topic(), readings(rng, 400)
    topic.create(topic.output, {"max.message.bytes": "200000"})
    topic.create(f"fomostream.{topic.name}.state", {"cleanup.policy": "compact", "max.message.bytes": "20000"})
    topic.produce(inputs[:100])
    topic.produce([b"\xff" * 400_000], key=b"binary")
    topic.produce([{"a": 1, "note": "x" * 300_000}, {"n" * 50_000: [0] * 50_000}])
    topic.produce([{"a": 1}], key=b"k" * 300_000)
    topic.produce([{"a": 1}], headers=[("trace", b"x" * 300_000)])
    topic.produce([{"a": 1}], timestamps=[time.time() + 10_000 * DAY])
    topic.produce(inputs[100:])
    worker = topic.worker()
    outputs, odd = topic.read(406), topic.outputs[100:106]
    assert [output["status"] for output in outputs[100:106]] == ["rejected"] * 6
    assert "over the limit of 200,000 bytes" in outputs[100]["reason"]
    assert "future" in outputs[105]["reason"]
    assert (odd[0].key, max(len(message.value) for message in odd) < 2000) == (b"binary", True)
    piped = map(json.loads, run("\n".join(map(json.dumps, inputs))).out.splitlines())
    assert [output["score"] for output in outputs[:100] + outputs[106:]] == [output["score"] for output in piped]
    wait_for(lambda: metric(worker.port, "fomostream_records_total", status="rejected") == 6, 10)
    assert "joining again" not in worker.log.read_text()


def test_a_backfill_s_outputs_outlive_the_retention_of_their_topic(new_topic, rng):
    topic, now = new_topic(), int(time.time())
    topic.create(topic.output, {"retention.ms": str(7 * DAY * 1000)})
    topic.produce(readings(rng, 2), timestamps=[now - 400 * DAY, now - 5 * DAY])
    topic.worker()
    topic.read(2)
    old, recent = topic.outputs
    assert (old.timestamp >= 1000 * now, old.headers) == (True, [("source_timestamp", b"%d000" % (now - 400 * DAY))])
    assert (recent.timestamp, recent.headers) == (1000 * (now - 5 * DAY), [])


@pytest.mark.slow
def test_a_worker_that_cannot_commit_is_unhealthy_until_it_can(new_topic, rng):
    topic = new_topic()
    worker = topic.worker().ready()
    assert get(worker.port, "/healthz")[0] == 200
    with topic.admin() as admin:
        admin.delete_topics([topic.name])
    wait_for(lambda: get(worker.port, "/healthz")[0] == 503, 60)
    assert f"the topic {topic.name!r} does not exist" in worker.log.read_text()
    topic.create(topic.name, {})
    topic.produce(readings(rng, 1))
    topic.read(1)
    wait_for(lambda: get(worker.port, "/healthz")[0] == 200, 10)


@pytest.mark.slow
def test_stray_first_messages_are_rejected_and_any_group_name_and_no_compression_will_do(new_topic, rng):
    topic, options = new_topic(), ["--key", "pump", "--group", "team:app"]
    topic.produce([{"hello": "world"}, b"ping"])
    worker = topic.worker(*options, env={"FOMOSTREAM_KAFKA_COMPRESSION_TYPE": "none"})
    topic.read(2)
    topic.produce(readings(rng, 128, pump=7) + readings(rng, 127, pump=7.0))
    topic.read(257)
    worker.stop()
    topic.produce(readings(rng, 2), key=b"7")
    topic.worker(*options)
    assert [output["status"] for output in topic.read(259)] == ["rejected"] * 2 + ["warmup"] * 256 + ["scored"]


def test_groups_whose_names_no_topic_can_have_keep_their_state_apart():
    groups = ["team:app", "team/app", "team_app", "g" * 300, "g" * 301]
    names = [Cluster("", "in", "out", group, "incidents").verdict_topic for group in groups]
    assert (len(set(names)), names[2], max(map(len, names)) < 250) == (5, "team_app.verdicts", True)
    with pytest.raises(InputError, match="'a:b' cannot be a topic"):
        Cluster("", "a:b", "out", "group", "incidents")


def cluster_of(topic):
    return Cluster(topic.servers, topic.name, topic.output, topic.name, f"{topic.name}.incidents")


def test_a_setting_that_the_broker_refuses_is_done_without(new_topic, monkeypatch):
    topic = new_topic()
    monkeypatch.setattr(topics, "_SMALL_SEGMENTS", {"segment.bytes": "1"})
    with closing((cluster := cluster_of(topic)).admin()) as admin:
        settings = topics.prepare_topics(cluster, admin).settings
    assert settings[cluster.state_topic]["cleanup.policy"] == "compact"
    assert settings[topic.output]["retention.ms"] == settings[topic.name]["retention.ms"] == "-1"


@pytest.mark.slow
def test_a_state_topic_that_will_lose_state_is_refused_unless_it_holds_some(new_topic):
    topic, policy = new_topic(), "compact,delete"
    topic.create(state := f"fomostream.{topic.name}.state", {"cleanup.policy": policy})
    assert f"cleanup.policy={policy}, so retention will delete state" in topic.worker().failure()
    with topic.admin() as admin:
        admin.alter_configs([ConfigResource("topic", state, {"cleanup.policy": "compact"})])
        topic.produce([{"a": 1}])
        worker = topic.worker()
        topic.read(1)
        worker.stop()
        admin.alter_configs([ConfigResource("topic", state, {"cleanup.policy": policy})])
    assert "so retention will delete state" in topic.worker().ready().log.read_text()


@pytest.mark.slow
def test_a_transaction_that_stays_open_is_named_and_waited_out(new_topic):
    topic = new_topic()
    topic.create(state := f"fomostream.{topic.name}.state", {"cleanup.policy": "compact"})
    topic.produce([{"a": 1}])
    with closing(KafkaProducer(bootstrap_servers=topic.servers, transactional_id=topic.name)) as other:
        other.init_transactions()
        other.begin_transaction()
        other.send(state, b"never", b"head").get(30)
        worker = topic.worker(env={"FOMOSTREAM_KAFKA_TRANSACTION_TIMEOUT_MS": "1000"})
        wait_for(lambda: f"an open transaction blocks partition 0 of {state}" in worker.log.read_text(), 40)
        other.abort_transaction()
    assert len(topic.read(1)) == 1
