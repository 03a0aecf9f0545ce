import numpy as np
import pandas as pd
import pytest

from tests.helpers import times, wait_for
from tests.kafka.helpers import messages, piped, without_source


@pytest.mark.slow
def test_a_changed_file_is_picked_up_and_a_replay_keeps_to_the_plans_of_its_time(new_topic, rng, run, tmp_path):
    topic, at, path = new_topic(), np.arange(1500), tmp_path / "planned.csv"
    heat = rng.normal(55, 1, 1500) - 40 * (at // 50 == 12) + 10 * (at >= 800) + 12 * (at // 30 == 40)
    inputs = messages(pd.DataFrame({"time": times(60 * at), "heat": heat}))
    header = "start,end,kind\n"
    windows = f"{times(60 * 600)},{times(60 * 650)},maintenance\n{times(60 * 800)},,deploy\n"
    (whole := tmp_path / "whole.csv").write_text(header + windows)
    expected = piped(run, inputs, "--planned", whole)

    path.write_text(header)
    worker = topic.worker("--planned", str(path)).ready()
    for text, told, part in (windows, "has 2 window(s)", slice(500)), ("2025-02", "last good", slice(500, 700)):
        topic.produce(inputs[part])
        topic.read(part.stop)
        path.write_text(header + text)
        wait_for(lambda told=told: told in worker.log.read_text())
    topic.produce(inputs[700:1000])
    topic.read(1000)
    worker.kill()
    # All that the next worker can know of the two windows is in the journal.
    path.write_text(header)
    topic.worker("--planned", str(path)).ready()
    topic.produce(inputs[1000:])

    assert without_source(topic.read(1500, linger=1)) == expected
    assert {line["first_record"] for line in topic.incidents() if line["severity"] == "critical"} == {1200}
