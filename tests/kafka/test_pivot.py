import json
import sys

import pandas as pd
import pytest

from tests.kafka.helpers import in_partition, piped, without_source
from tests.pivot.helpers import FLAGS, historian, sparkplug

SPARKPLUG = [*FLAGS, "--pivot", "metrics.name:metrics.value", "--peers"]
# With these, snapshots take many transactions, and come between the journal's entries.
TINY_TRANSACTIONS = [sys.executable, "-m", "tests.kafka.halting_worker"]


@pytest.mark.slow
def test_each_record_comes_out_once_through_kills_that_leave_it_half_made(new_topic, rng, run, tmp_path):
    # Six pumps. One has always had too much flow, and one joins just before a kill.
    pairs = [historian(rng, 1000, slice(490, 520) if pair == "1" else slice(0)) for pair in "123"]
    long = pd.concat(each.assign(pump=each.pump + pair) for each, pair in zip(pairs, "123", strict=True))
    long = long[(long.pump != "b3") | (long.time >= long.time.min() + pd.Timedelta("2900min"))]
    long = long.assign(value=long.value + 20 * ((long.pump == "a2") & (long.tag == "flow")))
    topic, messages = new_topic(), sparkplug(long)
    # A late message, and a wild stamp.
    messages.insert(5000, messages[4000])
    messages.insert(7000, {"pump": "a1", "timestamp": 4_000_000_000_000, "metrics": [{"name": "heat", "value": 1}]})
    expected = piped(run, messages, *SPARKPLUG, "--state", tmp_path / "state", "--incidents", tmp_path / "incidents")
    # The first kill leaves only half-made records. The others come at rest, or in the middle of the work.
    cuts = [1, 1501, 3002, 6003, 7001, 9001, len(messages)]
    for turn, (start, stop) in enumerate(zip([0, *cuts], cuts, strict=False)):
        worker = topic.worker(*SPARKPLUG, **{"command": TINY_TRANSACTIONS} if turn in (2, 3) else {}).ready()
        topic.produce(messages[start:stop])
        topic.read(start // 2 + 50 if turn % 2 else max(stop // 2 - 15, 0), linger=2 * (not turn))
        if stop < len(messages):
            worker.kill()
    outputs = topic.read(len(expected), linger=3)

    assert without_source(outputs) == expected
    assert [message.key.decode() for message in topic.outputs] == [output["pump"] for output in outputs]
    assert all(messages[output["source_offset"]]["pump"] == output["pump"] for output in outputs)
    lines = [json.loads(line) for line in (tmp_path / "incidents").read_text().splitlines()]
    first = {(line["key"]["pump"], line["columns"][0]["direction"]) for line in lines if line["columns"]}
    assert first >= {("a2", "above its peers"), ("b1", "up")}
    assert {output["status"] for output in outputs if output["pump"] == "b3"} == {"scored"}
    assert [line | {"id": None} for line in topic.incidents()] == [in_partition(line, 0) for line in lines]


@pytest.mark.slow
def test_the_message_s_key_and_timestamp_will_do_and_what_is_left_out_is_counted(new_topic):
    topic, seconds = new_topic(), [1738540800 + 60 * minute for minute in (0, 1, 2, 3, 0, 3, 4)]
    values = [{"tag": "heat", "value": value} for value in range(7)]
    topic.produce([*values[:5], b"not JSON", values[6]], key=b"p1", timestamps=seconds)
    worker = topic.worker("--pivot", "tag:value", "--step", "1m", "--key", "pump", "--time", "kafka:timestamp")
    outputs = topic.read(4, seconds=40)
    worker.stop()
    assert [(each["kafka:timestamp"][14:16], each["pump"], each["heat"]) for each in outputs] == [
        (f"0{minute}", "p1", minute) for minute in range(4)
    ]
    assert "partition 0, offset 5: a reading is rejected: it is not JSON" in worker.log.read_text()
    assert "7 readings: 1 late, 1 rejected" in worker.log.read_text()


@pytest.mark.slow
def test_a_misspelt_column_stops_a_new_group_before_it_commits(new_topic, rng):
    (topic := new_topic()).produce(sparkplug(historian(rng)))
    assert "--pivot names 'tag', which is not a column" in topic.worker(*FLAGS).failure()
