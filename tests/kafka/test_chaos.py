import json
import signal
import time

from tests.helpers import get, metric, wait_for
from tests.kafka.helpers import SESSION_SECONDS, readings

PARTITIONS, WAVES, WAVE = 4, 10, 2500


def test_each_record_comes_out_once_with_the_scores_of_an_undisturbed_run(new_topic, broker, rng, run):
    topic = new_topic(PARTITIONS)
    inputs = [readings(rng, WAVES * WAVE) for _ in range(PARTITIONS)]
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
    for partition, records in enumerate(inputs):
        ours = [output for output in outputs if output["source_partition"] == partition]
        assert [output["source_offset"] for output in ours] == list(range(len(records)))
        undisturbed = map(json.loads, run("\n".join(map(json.dumps, records))).out.splitlines())
        assert all(expected.items() <= output.items() for expected, output in zip(undisturbed, ours, strict=True))
