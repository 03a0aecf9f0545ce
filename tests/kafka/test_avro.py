"""Decoding and lookups, with no broker."""

import base64
import io
import json
import logging
import math
import subprocess
import sys
import threading
import time
import tracemalloc
import uuid
from collections import namedtuple
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pytest

from benchmarks.broker import free_port
from fomostream.errors import InputError
from fomostream.io.http import Endpoint
from fomostream.io.kafka import avro_reader
from fomostream.io.kafka import registry as lookups
from fomostream.io.kafka.avro_decoder import Decoder
from fomostream.io.kafka.avro_reader import AvroReader
from fomostream.io.kafka.reading import JsonReader, Undecodable
from tests.helpers import wait_for
from tests.kafka.registry import Front, StandIn, encoded, framed, logical, record

HEAT = record(heat="double", pump="string")
READING = {"heat": 20.5, "pump": "p1"}
DEBEZIUM = record("VariableScaleDecimal", scale="int", value="bytes") | {"namespace": "io.debezium.data"}
UNKNOWN_ID = 1_000_000
NOON = datetime(2025, 2, 3, 12, 30, 5, 250_000, UTC)
ID = uuid.UUID("12345678-1234-5678-1234-567812345678")


@pytest.fixture
def connect(monkeypatch):
    monkeypatch.setattr(avro_reader, "POLL_SECONDS", 0.1)
    monkeypatch.setattr(lookups, "RETRY_SECONDS", 0.02)
    stopping = threading.Event()
    yield lambda url, **options: AvroReader(Endpoint("the schema registry", url, options), stopping)
    stopping.set()


@pytest.fixture
def reader(connect, registry):
    return connect(registry.url)


Message = namedtuple("Message", ["topic", "value", "key", "headers"])


def polled(values, key=None, headers=()):
    return [Message("sensors", value, key, headers) for value in values]


def read_all(reader, messages, key=None):
    """As a worker does, which polls again what had to wait."""
    texts, keys, deadline = [], [], time.monotonic() + 60
    while len(texts) < len(messages):
        assert time.monotonic() < deadline
        read = reader.read({0: messages[len(texts) :]}, key)[0]
        texts, keys = texts + read.texts, keys + read.keys
    return keys if key else texts


def records(reader, values):
    return [json.loads(text) for text in read_all(reader, polled(values))]


def cause(reader, value):
    (text,) = read_all(reader, polled([value]))
    assert isinstance(text, Undecodable)
    assert base64.b64decode(text) == value
    return text.cause


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (["null", "double"], None, "null"),
        (["null", "string", "long"], 2**63 - 1, str(2**63 - 1)),
        (["null", record("Motor", rpm="int")], {"rpm": 7}, '{"rpm":7}'),
        ("boolean", True, "true"),
        ("float", 20.1, "20.1"),
        ("float", math.inf, "null"),
        ("double", math.nan, "null"),
        ("bytes", b"\xff\n", '"/wo="'),
        ({"type": "fixed", "name": "Pair", "size": 2}, b"\xff\n", '"/wo="'),
        ({"type": "enum", "name": "Mode", "symbols": ["ON", "OFF"]}, "OFF", '"OFF"'),
        ({"type": "array", "items": "null"}, [None, None], "[null,null]"),
        ({"type": "map", "values": {"type": "array", "items": "float"}}, {"é": [0.1]}, '{"é":[0.1]}'),
        (logical("long", "timestamp-millis"), NOON, '"2025-02-03T12:30:05.250Z"'),
        (["null", logical("long", "timestamp-micros")], NOON, '"2025-02-03T12:30:05.250000Z"'),
        (logical("long", "timestamp-nanos"), 1, '"1970-01-01T00:00:00.000000001Z"'),
        (logical("long", "timestamp-millis"), 2**63 - 1, '"292278994-08-17T07:12:55.807Z"'),
        (logical("long", "local-timestamp-millis"), 1500, '"1970-01-01T00:00:01.500"'),
        (logical("int", "date"), date(2025, 2, 3), '"2025-02-03"'),
        (logical("int", "time-millis"), NOON.time(), '"12:30:05.250"'),
        (logical("bytes", "decimal", precision=22, scale=2), Decimal("-1" + "0" * 19 + ".05"), f"-{10**19}.05"),
        (logical("fixed", "decimal", name="Price", size=4, precision=6, scale=3), Decimal("1.250"), "1.250"),
        (logical("bytes", "big-decimal"), b"\4\xcf\xc7\4", "-123.45"),
        (logical("bytes", "big-decimal"), b"\2\7\5", "7E+3"),
        (["null", DEBEZIUM], {"scale": 2, "value": b"\x30\x39"}, "123.45"),
        (logical("string", "uuid"), ID, f'"{ID}"'),
        (logical("fixed", "uuid", name="Id", size=16), ID.bytes, f'"{ID}"'),
        (logical("long", "of-our-own"), 7, "7"),
    ],
)
def test_each_type_is_written_as_json(reader, registry, kind, value, expected):
    values = registry.messages(record(field=kind), [{"field": value}])
    assert read_all(reader, polled(values)) == [f'{{"field":{expected}}}'.encode()]


def test_a_uuid_that_is_none_stays_text(reader, registry):
    id = registry.register(record(field=logical("string", "uuid")))
    assert records(reader, [framed(id, encoded("string", "not one"))]) == [{"field": "not one"}]


def test_each_message_is_read_by_its_own_schema_which_is_fetched_once(reader, registry):
    wider = READING | {"flow": 3}
    old, new = (
        registry.messages(HEAT, [READING]),
        registry.messages(record(flow="int", pump="string", heat="float"), [wider]),
    )
    assert records(reader, (old + new) * 50) == [READING, wider] * 50
    assert len([path for path in registry.paths if "/ids/" in path]) == 2


def test_references_are_followed_through_each_other_and_into_a_union_of_records(reader, registry):
    mode = {"type": "enum", "name": "Mode", "namespace": "plant", "symbols": ["ON", "OFF"]}
    registry.register(mode, "plant/mode")
    registry.register(record("plant.Motor", mode="Mode", rpm="float"), "motor", {"plant.Mode": "plant/mode"})
    both = {"plant.Motor": "motor", "plant.Mode": "plant/mode"}
    pump = registry.register(record(motor="plant.Motor", valve="plant.Mode"), references=both)
    events = registry.register(["plant.Mode", "plant.Motor"], references=both)
    motor, data = {"mode": "OFF", "rpm": 0.1}, encoded("int", 1) + encoded("float", 0.1)
    values = [framed(pump, data + encoded("int", 0)), framed(events, encoded("int", 1) + data)]
    assert records(reader, values) == [{"motor": motor, "valve": "ON"}, motor]


def test_a_header_may_name_the_schema_and_is_not_passed_on_with_json(connect):
    with closing(Front(StandIn())) as registry:
        reader, data = connect(registry.url), encoded(HEAT, READING)
        id, key_id = registry.register(HEAT), registry.register("string")
        of_the_key = ("__key_schema_id", b"\1" + registry.backend.guid(key_id).bytes)
        for header in framed(id), b"\1" + registry.backend.guid(id).bytes:
            messages = polled([data], encoded("string", "north"), [("__value_schema_id", header), of_the_key])
            assert read_all(reader, messages, "site") == ["north"]
            read = reader.read({0: messages}, None)[0]
            assert (json.loads(read.texts[0]), read.messages[0].headers) == (READING, [of_the_key])


@pytest.mark.parametrize(("header", "expected"), [(b"\1" + ID.bytes, "does not have"), (b"\1\2", "neither an id")])
def test_a_header_that_names_no_schema_rejects_its_message(reader, header, expected):
    (text,) = read_all(reader, polled([encoded(HEAT, READING)], headers=[("__value_schema_id", header)]))
    assert expected in text.cause


def test_an_id_and_its_references_are_those_of_the_topic_s_context(connect):
    with closing(Front(StandIn())) as registry:
        registry.register(record("Motor", other="string"), "motor")
        registry.register(record(other="string"))
        registry.register(record("Motor", rpm="int"), ":.plant:motor")
        id = registry.register(record(motor="Motor"), ":.plant:sensors-value", {"Motor": "motor"})
        assert records(connect(registry.url), [framed(id, encoded("int", 7))]) == [{"motor": {"rpm": 7}}]


@pytest.mark.parametrize("refusal", [(404, {"error_code": 40403}), (403, {"error_code": 40301})])
def test_an_id_that_is_refused_under_the_topic_s_subject_is_asked_for_by_itself(connect, refusal):
    with closing(Front(backend := StandIn())) as registry:
        answer = backend.answer
        backend.answer = lambda path: refusal if "?subject=" in path else answer(path)
        assert records(connect(registry.url), registry.messages(HEAT, [READING])) == [READING]


def test_other_users_of_fastavro_in_the_process_get_its_own_types():
    """Our bounds need it to call a custom logical type for nulls and records too. So its major version is pinned."""
    schema = record(at=logical("long", "timestamp-millis"))
    assert Decoder(json.dumps(schema)).decode(data := encoded(schema, {"at": NOON})) == {
        "at": "2025-02-03T12:30:05.250Z"
    }
    assert fastavro.schemaless_reader(io.BytesIO(data), schema) == {"at": NOON}


def test_a_default_that_fastavro_would_refuse_does_not_matter():
    schema = {"type": "record", "name": "R", "fields": [{"name": "heat", "type": "double", "default": None}]}
    assert Decoder(json.dumps(schema)).decode(encoded("double", 1.5)) == {"heat": 1.5}


def test_a_message_that_cannot_be_decoded_is_kept_whole_with_its_cause(reader, registry):
    (good,) = registry.messages(HEAT, [READING])
    proto = registry.register('syntax = "proto3"; message M { int32 a = 1; }', schemaType="PROTOBUF")
    (decimal,) = registry.messages(record(price=logical("bytes", "decimal", precision=9)), [{"price": b"\1" * 500_000}])
    for value, expected in [
        (b'{"heat": 1}\r\n', "first byte is 0"),
        (good + b"\n", "1 byte(s) are left over"),
        (good[:-1] + b"\xff", "not UTF-8"),
        (good + bytes(2**20), "over the limit of 1,048,576 bytes"),
        (framed(UNKNOWN_ID, b"\\xff"), f"the registry does not have the schema {UNKNOWN_ID}"),
        (framed(0), "cannot be the id"),
        (framed(2**32 - 1), "cannot be the id"),
        (framed(proto, b"\0\x08\1"), "PROTOBUF, not Avro"),
        (*registry.messages("string", ["text"]), "not a record"),
        (*registry.messages({"type": "map", "values": "int"}, [{"a": 1}]), "not a record"),
        (framed(registry.register(record(heat=["null", "int"])), encoded("int", 2)), "a branch"),
        (*registry.messages(record(blob="bytes"), [{"blob": bytes(900_000)}]), "as JSON, the record is over the limit"),
        (decimal, "a decimal is over the limit"),
    ]:
        assert expected in cause(reader, value)
    assert records(reader, [good]) == [READING]


def test_a_message_that_is_cut_short_anywhere_is_rejected(reader, registry):
    schema = record(a="long", b="string", c={"type": "map", "values": "float"}, d=["null", "double"], e="boolean")
    (whole,) = registry.messages(schema, [{"a": 2**40, "b": "text", "c": {"x": 1}, "d": 2.0, "e": True}])
    for length in range(1, len(whole)):
        assert "cut short" in cause(reader, whole[:length])


def test_a_schema_that_is_invalid_or_refers_to_a_missing_one_rejects_its_messages(connect):
    """A real registry takes neither, but may lose a subject."""
    with closing(Front(StandIn())) as registry:
        reader = connect(registry.url)
        assert "not valid Avro" in cause(reader, framed(registry.register(record(motor="Motor"))))
        lost = registry.register(record(motor="Motor"), references={"Motor": "gone"})
        assert "does not have version 1 of 'gone'" in cause(reader, framed(lost))
        registry.register(record("Loop", next="Other"), "loop", {"Other": "loop"})
        assert "not valid Avro" in cause(reader, framed(registry.register("Loop", references={"Loop": "loop"})))


def doubling(levels):
    """Of 2**levels empty records, which take no bytes."""
    return record(f"R{levels}", a=doubling(levels - 1), b=f"R{levels - 1}") if levels else record("R0")


@pytest.mark.parametrize(
    ("schema", "data", "expected"),
    [
        *(
            (record(values={"type": "array", "items": items}), encoded("long", count) + b"\0", expected)
            for count in (2**62, -(2**62))
            for items, expected in [
                ("null", "more values than the limit"),
                (record("Empty"), "more values than the limit"),
                # Newer versions of fastavro refuse this schema.
                ({"type": "fixed", "name": "Nothing", "size": 0}, "more values than the limit|fixed size must"),
                ("double", "cut short"),
            ]
        ),
        (record(values={"type": "map", "values": "null"}), encoded("long", 2**62), "cut short"),
        (record(text="string"), encoded("long", 2**40), "cut short"),
        (doubling(30), b"", "more values than the limit"),
        (record("Link", next=["null", "Link"]), b"\2" * 1_000_000 + b"\0", "nested more than 32"),
        (record("Link", next="Link"), b"", "nested more than 32"),
    ],
    ids=lambda _: "",
)
def test_a_small_message_cannot_claim_much_memory_or_stack(schema, data, expected):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=expected):
            Decoder(json.dumps(schema)).decode(data)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_a_poll_full_of_costly_messages_is_cut_short_so_that_the_worker_keeps_its_group(reader, registry):
    claim = framed(registry.register(record(values={"type": "array", "items": "null"})), encoded("long", 2**62))
    assert "more values than the limit" in cause(reader, claim)
    reads = reader.read({partition: polled([claim] * 4096) for partition in range(2)}, None)
    assert all(0 < len(read.texts) < 4096 for read in reads.values())


def test_a_record_with_as_many_columns_as_json_may_have_is_read(reader, registry):
    wide = {"values": [{"x": 0.5}] * 4096}
    values = registry.messages(record(values={"type": "array", "items": record("Point", x=["null", "float"])}), [wide])
    assert records(reader, values) == [wide]


def test_damaged_messages_come_out_as_records_or_rejections(reader, registry, rng):
    mode = {"type": "enum", "name": "Mode", "symbols": ["ON", "OFF"]}
    kinds = [logical("long", "timestamp-micros"), logical("bytes", "decimal", precision=9), mode, "float", "Reading"]
    schema = record(values={"type": "array", "items": ["null", *kinds]})
    id = registry.register(schema)
    values = [framed(id, bytes(rng.choice([*range(12), 128, 255], rng.integers(1, 12)).tolist())) for _ in range(3000)]
    texts = read_all(reader, polled(values))
    decoded = [json.loads(text) for text in texts if not isinstance(text, Undecodable)]
    assert 0 < len(decoded) < len(values)
    assert {tuple(each) for each in decoded} == {("values",)}


@pytest.mark.parametrize(
    ("schema", "value", "key", "expected"),
    [
        ("string", "p1", "site", "p1"),
        ("long", 7, "site", "7"),
        (["null", "string"], None, "site", ""),
        (record("Key", id="int"), {"id": 7}, "site", "7"),
        (record("Key", line="int", site="string"), {"line": 2, "site": "a"}, "site", "a"),
        (record("Key", line="int", site="string"), {"line": 2, "site": "a"}, "site,line", '{line="2", site="a"}'),
        (record("Key", line="int", site="string"), {"line": 2, "site": "a"}, "id", '{line="2", site="a"}'),
    ],
)
def test_an_avro_key_is_spelt_as_a_field_would_be(reader, registry, schema, value, key, expected):
    messages = polled(registry.messages(HEAT, [READING]), *registry.messages(schema, [value]))
    assert read_all(reader, messages, key) == [expected]


@pytest.mark.parametrize("key", [b"p1", (7).to_bytes(8), framed(UNKNOWN_ID, b"a")])
def test_a_key_that_is_not_avro_stands_as_it_does_with_json(reader, registry, key):
    messages = polled(registry.messages(HEAT, [READING]), key)
    assert read_all(reader, messages, "site") == read_all(JsonReader(), messages, "site")


def test_a_message_key_is_not_looked_up_where_the_record_has_the_field(reader, registry):
    read_all(reader, polled(registry.messages(HEAT, [READING]), framed(UNKNOWN_ID)), "pump")
    assert not any(f"/schemas/ids/{UNKNOWN_ID}" in path for path in registry.paths)


def test_without_a_registry_avro_is_rejected_with_the_flag_to_give():
    assert "--schema-registry" in cause(JsonReader(), framed(1, encoded(HEAT, READING)))


def test_without_a_registry_fastavro_is_not_imported():
    code = "import sys, fomostream.io.kafka.worker; print('fastavro' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_an_unknown_id_is_asked_about_once_and_again_later(connect, monkeypatch):
    monkeypatch.setattr(lookups, "MISS_SECONDS", 1)
    with closing(Front(StandIn())) as registry:
        reader, value = connect(registry.url), framed(1, encoded(HEAT, READING))
        assert {text.cause for text in read_all(reader, polled([value] * 500))} == {
            "the registry does not have the schema 1"
        }
        assert registry.paths.count("/schemas/ids/1") == 1
        registry.register(HEAT)
        wait_for(lambda: not isinstance(read_all(reader, polled([value]))[0], Undecodable), 10)


def test_many_unknown_ids_are_asked_about_at_a_pace_and_hide_no_good_message(reader, registry, rng, monkeypatch):
    monkeypatch.setattr(lookups, "BURST_MISSES", 5)
    ids = [*range(UNKNOWN_ID, UNKNOWN_ID + 20), *rng.integers(2**25, 2**31, 5000).tolist()]
    began = time.monotonic()
    *bad, good = read_all(reader, polled([*map(framed, ids), *registry.messages(HEAT, [READING])]))
    assert len(registry.paths) <= 10 + lookups.MISSES_PER_SECOND * (time.monotonic() - began) < 1000
    assert all("does not have" in text.cause for text in bad[:20])
    assert all(isinstance(text, Undecodable) for text in bad)
    assert json.loads(good) == READING


def test_unknown_ids_in_one_partition_do_not_keep_another_from_its_schema(reader, registry, monkeypatch):
    monkeypatch.setattr(lookups, "BURST_MISSES", 0)
    noise = polled(map(framed, range(UNKNOWN_ID, UNKNOWN_ID + 500)))
    good = polled(registry.messages(HEAT, [READING]))
    while not (read := reader.read({0: noise, 1: good}, None))[1].texts:
        noise = noise[len(read[0].texts) :]
    assert len(noise) > 450


@pytest.mark.parametrize("status", [429, 500, 503])
def test_in_an_outage_a_partition_is_read_up_to_its_first_new_schema(reader, registry, caplog, status):
    known, new = registry.messages(HEAT, [READING]), registry.messages(record(flow="int"), [{"flow": 3}])
    read_all(reader, polled(known))
    registry.fault, asked = (status, {"error_code": 50001}), len(registry.paths)
    while len(registry.paths) < asked + 3:
        read = reader.read({0: polled(known + new + known), 1: polled(known * 2)}, None)
        assert [len(read[partition].texts) for partition in (0, 1)] == [1, 2]
    assert reader.is_waiting
    assert [each.levelno for each in caplog.records if str(status) in each.message] == [logging.WARNING]
    registry.fault = None
    assert records(reader, new + known) == [{"flow": 3}, READING]
    assert not reader.is_waiting


def test_a_registry_that_is_not_up_at_the_start_is_waited_for(connect, registry_backend):
    reader = connect(f"http://127.0.0.1:{(port := free_port())}")
    wait_for(lambda: reader.is_waiting, 10)
    with closing(Front(registry_backend, port)) as registry:
        assert records(reader, registry.messages(HEAT, [READING])) == [READING]


def test_a_wrong_path_is_an_error_before_any_message(connect, registry):
    with pytest.raises(InputError, match=r"status 404.*check --schema-registry"):
        reader = connect(f"{registry.url}/wrong")
        wait_for(lambda: reader.read({}, None), 10)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ((404, {"error_code": 404}), "check --schema-registry"),
        ((404, b"<html>Not Found</html>"), "check --schema-registry"),
        ((200, b"<html>Sign in</html>"), "check --schema-registry"),
        ((403, {"error_code": 40301}), "check the username"),
    ],
)
def test_an_answer_that_is_not_the_registrys_own_is_an_error_and_no_rejection(reader, registry, fault, expected):
    read_all(reader, polled(registry.messages(HEAT, [READING])))
    registry.fault = fault
    with pytest.raises(InputError, match=expected):
        read_all(reader, polled([framed(UNKNOWN_ID)]))
