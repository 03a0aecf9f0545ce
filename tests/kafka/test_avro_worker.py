"""Avro on a real broker."""

import base64
import time

import numpy as np
import pytest

from tests.helpers import HOUR, MONDAY, get, noisy, office, wait_for
from tests.kafka.helpers import piped, readings, without_source
from tests.kafka.registry import framed, logical, record

SECRET = "hunter2-of-the-registry"


def test_avro_scores_as_json_does_through_a_change_of_schema(new_topic, registry, rng, run):
    topic, seconds, options = new_topic(), np.arange(420) * HOUR, ["--warmup", "5d", "--key", "site"]
    stamps = [MONDAY.tz_localize("UTC") + np.timedelta64(each, "s") for each in seconds]
    loads = noisy(rng, office(seconds)).round(2).tolist()
    loads[400] = 300
    inputs = [{"at": at, "motor": {"load": load}} for at, load in zip(stamps, loads, strict=True)]
    inputs[300:] = [each | {"note": None} for each in inputs[300:]]
    old = record(at=logical("long", "timestamp-millis"), motor=record("Motor", load="float"))
    new = record(note=["null", "string"], at=logical("long", "timestamp-micros"), motor=record("Motor", load="double"))
    bad, (key,) = framed(1_000_000, b"\xff\n"), registry.messages("string", ["north"])
    topic.produce([*registry.messages(old, inputs[:300]), *registry.messages(new, inputs[300:]), bad, None], key=key)
    topic.worker("--schema-registry", registry.url, *options)

    *outputs, undecodable, tombstone = topic.read(422)
    expected = piped(run, [each | {"at": each["at"].isoformat(), "site": "north"} for each in inputs], *options)
    for name in ("motor", "status", "score", "p_value", "reason"):
        assert [each[name] for each in outputs] == [each[name] for each in expected]
    assert "on a Wednesday at 16:00" in outputs[400]["reason"]
    assert (undecodable["status"], base64.b64decode(undecodable["raw"])) == ("rejected", bad)
    assert undecodable["reason"] == "the registry does not have the schema 1000000"
    assert (tombstone["status"], tombstone["reason"]) == ("rejected", "the message is empty")
    assert {message.key for message in topic.outputs} == {key}


@pytest.mark.slow
def test_an_outage_is_waited_out_and_a_stop_in_one_loses_and_doubles_nothing(new_topic, registry, rng, run):
    topic, inputs = new_topic(), readings(rng, 400)
    kinds = dict.fromkeys("abc", "double")
    parts = [registry.messages(record(f"V{part}", **kinds), inputs[100 * part :][:100]) for part in range(4)]
    registry.authorization = "Basic " + base64.b64encode(f"ann:{SECRET}".encode()).decode()
    options = ["--schema-registry", registry.url.replace("//", f"//ann:{SECRET}@")]
    topic.produce(parts[0][:50])
    first = topic.worker(*options)
    topic.read(50)

    registry.fault = 503, {}
    topic.produce(parts[0][50:] + parts[1])
    wait_for(lambda: get(first.port, "/readyz")[0] == 503)
    assert (len(topic.read(100, linger=1.5)), get(first.port, "/healthz")[0]) == (100, 200)
    registry.fault = None
    topic.read(200)
    first.ready()

    registry.fault, asked = "hang", len(registry.paths)
    topic.produce(parts[2] + parts[3])
    wait_for(lambda: len(registry.paths) > asked)
    began = time.monotonic()
    first.stop()
    # Sooner than the request would time out.
    assert time.monotonic() - began < 8
    registry.fault = None
    topic.worker(*options)
    assert without_source(topic.read(400, linger=0.5)) == piped(run, inputs)
    assert first.log.read_text().count("answers 503") == 1
    assert SECRET not in first.log.read_text()


def test_refused_credentials_end_the_run_and_are_not_logged(new_topic, registry):
    registry.authorization = "Bearer another"
    worker = new_topic().worker("--schema-registry", registry.url, env={"FOMOSTREAM_SCHEMA_REGISTRY_TOKEN": SECRET})
    assert f"the schema registry at {registry.url} answers 401" in worker.failure()
    assert SECRET not in worker.log.read_text()
