import json
import signal
import time

import pytest

from tests.helpers import get, metric, wait_for
from tests.kafka.helpers import SESSION_SECONDS, in_partition, readings

PARTITIONS, WAVES, WAVE = 4, 10, 2500


@pytest.mark.slow
def test_each_record_and_incident_line_comes_out_once_as_in_an_undisturbed_run(new_topic, broker, rng, run, tmp_path):
    topic = new_topic(PARTITIONS)
    inputs = [readings(rng, WAVES * WAVE) for _ in range(PARTITIONS)]
    # A fault in each wave, and one that is open from each wave to the next.
    for records in inputs:
        for start in (*range(WAVE // 2, WAVES * WAVE, WAVE), *range(WAVE - 10, WAVES * WAVE, WAVE)):
            size = rng.choice([-1, 1], 3) * 10 ** rng.uniform(1, 3, 3)
            records[start : start + 20] = [dict(zip("abc", size.tolist(), strict=True))] * len(
                records[start : start + 20]
            )
    waves = iter(range(0, WAVES * WAVE, WAVE))

    def wave():
        """Return while the workers are in the middle of it."""
        start = next(waves)
        for partition, records in enumerate(inputs):
            topic.produce(records[start : start + WAVE], partition)
        return PARTITIONS * (start + WAVE)

    first, second = topic.worker().ready(), topic.worker().ready()
    topic.read(wave())
    wave()
    first.kill()
    third = topic.worker()
    topic.read(wave())
    wave()
    second.send_signal(signal.SIGSTOP)
    time.sleep(SESSION_SECONDS + 2)
    topic.read(wave())
    second.send_signal(signal.SIGCONT)
    topic.read(wave())
    wave()
    broker.stop()
    wait_for(lambda: metric(third.port, "fomostream_broker_connected") == 0)
    assert (get(third.port, "/healthz")[0], get(third.port, "/readyz")[0]) == (200, 503)
    broker.start()
    wave()
    wait_for(lambda: metric(third.port, "fomostream_broker_connected") == 1)
    topic.worker().ready()
    wave()
    third.stop()
    outputs = topic.read(wave(), seconds=240, linger=3)

    assert second.poll() is None, "the frozen worker should have joined again"
    assert len(outputs) == 100_000
    lines = topic.incidents()
    assert len({(line["id"], line["event"]) for line in lines}) == len(lines) > 100
    for partition, records in enumerate(inputs):
        ours = [output for output in outputs if output["source_partition"] == partition]
        assert [output["source_offset"] for output in ours] == list(range(len(records)))
        file = tmp_path / f"{partition}.jsonl"
        undisturbed = map(json.loads, run("\n".join(map(json.dumps, records)), "--incidents", file).out.splitlines())
        assert all(expected.items() <= output.items() for expected, output in zip(undisturbed, ours, strict=True))
        expected = [in_partition(json.loads(line), partition) for line in file.read_text().splitlines()]
        assert [line | {"id": None} for line in lines if line["partition"] == partition] == expected
