import json
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from kafka import KafkaAdminClient

from benchmarks.broker import free_port
from tests.failures import STAGES
from tests.helpers import FIXTURES, FOMOSTREAM, HOUR, MONDAY, metric, noisy, office
from tests.kafka.helpers import messages, piped, readings, without_source
from tests.paging.helpers import during, fleet


def test_a_topic_scores_as_stdin_does_and_keeps_key_headers_and_timestamp(new_topic, rng, run):
    topic, inputs, timestamp = new_topic(), readings(rng, 600), int(time.time() - 60) * 1000
    topic.produce(inputs, key=b"pump", headers=[("trace", b"7")], timestamp_ms=timestamp)
    topic.worker()
    outputs = topic.read(600)
    assert without_source(outputs) == piped(run, inputs)
    assert [(output["source_partition"], output["source_offset"]) for output in outputs] == [(0, i) for i in range(600)]
    assert {(m.key, tuple(m.headers), m.timestamp) for m in topic.outputs} == {(b"pump", (("trace", b"7"),), timestamp)}


@pytest.mark.slow
def test_message_timestamps_can_be_the_time_through_a_restart(new_topic, rng, run):
    topic, seconds = new_topic(), np.arange(420) * HOUR
    inputs = [{"load": load} for load in noisy(rng, office(seconds)).tolist()]
    inputs[400]["load"] = 300
    epochs, options = (MONDAY.timestamp() + seconds).tolist(), ["--warmup", "5d"]
    for part in (slice(0, 200), slice(200, 300), slice(300, 420)):
        topic.produce(inputs[part], timestamps=epochs[part])
        worker = topic.worker(*options, "--time", "kafka:timestamp")
        outputs = topic.read(part.stop)
        worker.stop()
    expected = piped(run, [record | {"time": epoch} for record, epoch in zip(inputs, epochs, strict=True)], *options)
    assert [(each["score"], each["reason"]) for each in outputs] == [
        (each["score"], each["reason"]) for each in expected
    ]
    assert "on a Wednesday at 16:00" in outputs[400]["reason"]


def test_bad_messages_are_rejected_and_every_codec_is_read(new_topic, rng):
    topic = new_topic()
    bad = {b"{oops": "not JSON", b"[1]": "an array", None: "empty", b"\xff\xfe": "not JSON", b"[" * 900_000: "nested"}
    topic.produce(bad, key=b"k")
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        topic.produce(readings(rng, 100), compression=codec)
    topic.worker()
    outputs = topic.read(405)
    for output, cause in zip(outputs, bad.values(), strict=False):
        assert output["status"] == "rejected"
        assert cause in output["reason"]
    assert outputs[0]["raw"] == "{oops"
    assert [output["status"] for output in outputs[5:]] == ["warmup"] * 256 + ["scored"] * 144


@pytest.mark.slow
def test_a_stamp_in_the_year_1_is_rejected_once_and_the_worker_goes_on(new_topic, rng, run):
    topic, seconds = new_topic(), np.arange(700) * HOUR
    loads, epochs = noisy(rng, office(seconds)).tolist(), (MONDAY.timestamp() + seconds).tolist()
    inputs = [{"time": epoch, "load": load} for epoch, load in zip(epochs, loads, strict=True)]
    inputs[600] = inputs[601] = {"time": -62135596800, "load": 0}
    options = ["--timezone", "America/New_York"]
    for part in (slice(0, 650), slice(650, 700)):
        topic.produce(inputs[part])
        worker = topic.worker(*options)
        outputs = topic.read(part.stop, linger=0.5)
        assert metric(worker.port, "fomostream_records_total", status="rejected") == (0 if part.start else 2)
        worker.stop()
    assert [each["source_offset"] for each in outputs] == list(range(700))
    assert [row for row, each in enumerate(outputs) if each["status"] == "rejected"] == [600, 601]
    assert "never set" in outputs[600]["reason"]
    assert [each["score"] for each in outputs] == [each["score"] for each in piped(run, inputs, *options)]


def test_a_failure_in_any_stage_costs_one_message(new_topic, rng):
    topic, inputs = new_topic(), readings(rng, 700)
    for index, stage in enumerate(STAGES):
        inputs[400 + 50 * index]["a"] = STAGES[stage]
    topic.produce(inputs)
    topic.worker(command=[sys.executable, "-m", "tests.failures"])
    outputs = topic.read(700)
    rejected = {
        row: each["reason"].rpartition(": ")[2] for row, each in enumerate(outputs) if each["status"] == "rejected"
    }
    assert rejected == {400 + 50 * index: stage for index, stage in enumerate(STAGES)}


class NotUtf8(str):
    def encode(self, *_):
        return b"a\xff"


def test_a_header_whose_name_is_not_utf8_is_escaped_and_stalls_nothing(new_topic, rng):
    topic, inputs = new_topic(), readings(rng, 7)
    topic.produce(inputs[:3], headers=[(NotUtf8("ab"), b"\xff"), ("é", b"7")])
    topic.produce(inputs[3:6], headers=[(NotUtf8("ab"), b"")], compression="gzip")
    topic.produce(inputs[6:])
    topic.worker()
    assert [(each["a"], each["status"]) for each in topic.read(7)] == [(each["a"], "warmup") for each in inputs]
    expected = [[("a\\xff", b"\xff"), ("é", b"7")]] * 3 + [[("a\\xff", b"")]] * 3 + [[]]
    assert [message.headers for message in topic.outputs] == expected


@pytest.mark.slow
def test_keys_and_verdicts_survive_a_restart(new_topic, rng, run):
    topic, options = new_topic(), ["--key", "pump", "--warmup", "50", "--feedback-column", "verdict"]
    first, second = readings(rng, 300), readings(rng, 300)
    first[200] = second[100] = {"a": 9, "b": 9, "c": 9}
    first[200] = first[200] | {"verdict": 0}
    inputs = [record | {"pump": pump} for part in (first, second) for pump in "xy" for record in part]
    for pump in "xy":
        topic.produce(first, key=pump.encode())
    worker = topic.worker(*options)
    topic.read(600)
    # A second transaction, so that the state has a journal as well as a snapshot.
    topic.produce(second[:50], key=b"x")
    topic.read(650)
    worker.stop()
    topic.produce(second[50:], key=b"x")
    topic.produce(second, key=b"y")
    topic.worker(*options)
    outputs = topic.read(1200)
    assert [output["score"] for output in outputs] == [output["score"] for output in piped(run, inputs, *options)]
    assert (outputs[200]["is_outlier"], outputs[700]["is_outlier"]) == (True, False)


@pytest.mark.slow
def test_a_verdict_given_while_no_worker_runs_is_taken_once_and_kept(new_topic, rng):
    topic, frame = new_topic(2), fleet(rng, 1, 1600)
    frame.loc[during(frame, "p0", 600, 700) | during(frame, "p0", 1300, 1400), "heat"] += 10
    topic.produce(messages(frame[:650]), partition=1)
    worker = topic.worker("--key", "pump")
    topic.read(650)
    worker.stop()
    assert "has no incident 'p1-0'" in topic.verdict("p1-0", "normal").stderr
    assert topic.verdict(topic.incidents()[0]["id"], "normal").returncode == 0
    for part in (slice(650, 1000), slice(1000, 1600)):
        topic.produce(messages(frame[part]), partition=1)
        worker = topic.worker("--key", "pump")
        outputs = topic.read(part.stop)
        worker.stop()
    assert [(line["partition"], line["resolution"]) for line in topic.incidents()] == [(1, None), (1, "dismissed")]
    assert not any(output["is_outlier"] for output in outputs[1300:1400])


@pytest.mark.slow
def test_state_larger_than_a_message_moves_to_the_next_worker(new_topic, rng, run):
    topic = new_topic()
    inputs = [{f"c{j}": value for j, value in enumerate(row)} for row in rng.normal(size=(2600, 100)).round(3).tolist()]
    topic.produce(inputs[:2500])
    worker = topic.worker()
    topic.read(2500)
    worker.stop()
    topic.produce(inputs[2500:])
    topic.worker()
    assert without_source(topic.read(2600)) == piped(run, inputs)


@pytest.mark.slow
def test_state_that_disagrees_or_is_damaged_is_refused_and_kept(new_topic, rng):
    topic = new_topic()
    topic.produce(readings(rng, 300))
    worker = topic.worker()
    topic.read(300)
    worker.stop()
    topic.produce(readings(rng, 1))
    assert "saved with --seed 0, and this run has 1" in topic.worker("--seed", "1").failure()
    worker = topic.worker()
    assert topic.read(301)[-1]["status"] == "scored"
    worker.stop()
    for slot in (b"0", b"b0"):
        topic.produce([b".rubbish"], key=slot, topic=f"fomostream.{topic.name}.state")
    assert "damaged" in topic.worker().failure()


def with_released_state(topic, version):
    saved = {path.name: path.read_bytes() for path in (FIXTURES / f"kafka-state-{version}").iterdir()}
    head = json.loads(saved["head"]) | {"topic": topic.name}
    # With its own id, the topic would count as deleted and made again.
    head.pop("topic_id", None)
    topic.create(f"fomostream.{topic.name}.state", {"cleanup.policy": "compact"})
    for key, value in (saved | {"head": head}).items():
        topic.produce([value], key=key.encode(), topic=f"fomostream.{topic.name}.state")
    topic.produce([b"scored by the release"] * head["offset"])
    return topic


@pytest.mark.slow
def test_a_snapshot_and_journal_of_format_1_open_whole(new_topic):
    """The snapshot holds pump `a` near 20. Pump `b`, near 50, is in the journal alone."""
    topic = with_released_state(new_topic(), 1)
    topic.produce([{"pump": pump, "heat": heat} for pump, heat in (("a", 20), ("b", 50), ("a", 50), ("b", 20))])
    worker = topic.worker("--key", "pump")
    assert [output["is_outlier"] for output in topic.read(4)] == [False, False, True, True]
    worker.stop()
    topic.produce([{"pump": "b", "heat": 90}])
    topic.worker("--key", "pump")
    assert topic.read(5)[-1]["is_outlier"] is True


@pytest.mark.slow
def test_a_snapshot_and_journal_of_format_2_open_whole_and_their_incidents_close(new_topic, rng):
    """They hold 640 minutes of pump `a` near 20 and pump `b` near 50, both 20 higher at the end.

    The incident of `a` is open in the snapshot, and that of `b` opens in the journal.
    """
    topic, start = with_released_state(new_topic(), 2), MONDAY.timestamp()
    inputs = [
        {"time": start + 60 * minute, "pump": pump, "heat": round(rng.normal(usual + 20 * (minute < 645)), 2)}
        for minute in range(640, 840)
        for pump, usual in (("a", 20), ("b", 50))
    ]
    topic.produce(inputs[:20])
    worker = topic.worker("--key", "pump")
    assert [output["is_outlier"] for output in topic.read(20)[:10]] == [True] * 10
    worker.stop()
    topic.produce(inputs[20:])
    topic.worker("--key", "pump")
    outputs = topic.read(400)
    assert {output["status"] for output in outputs} == {"scored"}
    assert np.mean([output["is_outlier"] for output in outputs[100:]]) < 0.05
    assert sorted(
        (line["id"], line["key"], line["first_record"], line["resolution"]) for line in topic.incidents()
    ) == [
        ("p0-18fcccfbe468", {"pump": "a"}, 1160, "ended"),
        ("p0-29dd1a9ac4fb", {"pump": "b"}, 1241, "ended"),
    ]


def test_sigterm_leaves_the_group(new_topic, broker):
    topic = new_topic()
    topic.worker(env={"FOMOSTREAM_KAFKA_SESSION_TIMEOUT_MS": "25000"}).ready().stop()
    with closing(KafkaAdminClient(bootstrap_servers=broker.servers)) as admin:
        group = f"fomostream.{topic.name}"
        assert admin.describe_groups([group])[group]["members"] == []


@pytest.mark.slow
def test_a_record_after_a_silence_longer_than_every_timeout_is_scored(new_topic, rng):
    topic = new_topic()
    timeouts = {"MAX_POLL_INTERVAL_MS": "8000", "REQUEST_TIMEOUT_MS": "9000", "CONNECTIONS_MAX_IDLE_MS": "10000"}
    topic.produce(readings(rng, 300))
    worker = topic.worker(env={f"FOMOSTREAM_KAFKA_{name}": value for name, value in timeouts.items()})
    topic.read(300)
    # The broker of the tests forgets a transactional id after 10 seconds.
    time.sleep(14)
    topic.produce(readings(rng, 1))
    assert [output["status"] for output in topic.read(301, linger=1)[300:]] == ["scored"]
    assert metric(worker.port, "fomostream_records_total") == 301


def test_a_missing_topic_is_named_and_not_created(new_topic, broker):
    assert "'no-such-topic' does not exist" in new_topic().worker("--topic", "no-such-topic").failure()
    with closing(KafkaAdminClient(bootstrap_servers=broker.servers)) as admin:
        assert not [name for name in admin.list_topics() if "no-such-topic" in name]


def test_a_misspelt_key_lists_the_fields(new_topic, rng):
    topic = new_topic()
    topic.produce(readings(rng, 5, pump="x"))
    assert "The columns are: a, b, c, pump" in topic.worker("--key", "pmup").failure()


@pytest.mark.slow
def test_an_unreachable_broker_is_one_line():
    address = f"127.0.0.1:{free_port()}"
    command = [*FOMOSTREAM, "run", "--topic", "sensors", "--bootstrap-servers", address]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (ran.returncode, len(ran.stderr.splitlines())) == (1, 1)
    assert address in ran.stderr


@pytest.mark.slow
def test_the_demo_producer_s_fault_is_caught(new_topic, broker):
    topic = new_topic(4)
    producer = [sys.executable, Path(__file__).parents[2] / "deploy" / "demo_producer.py", "--rate", "1e6"]
    subprocess.run(
        [*producer, "--bootstrap-servers", broker.servers, "--topic", topic.name, "--records", "9000"], check=True
    )
    topic.worker("--key", "pump")
    fault = [output for output in topic.read(9000) if output["pump"] == "pump-0"][2100:]
    assert all(output["reason"].startswith("bearing_temperature=") for output in fault)
