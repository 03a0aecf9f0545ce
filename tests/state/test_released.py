"""What a release stored opens whole. The Kafka snapshot is with the tests that have a broker."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from fomostream.settings import Routing, Settings
from fomostream.state.container import unpack
from fomostream.state.migrations import from_format_1
from fomostream.state.streams import restore_streams
from fomostream.stream.keyed import Streams
from tests.helpers import DAY, FIXTURES, flags, times


def test_a_folder_of_format_1_goes_on_scoring(run, tmp_path):
    """It holds pump `a` near 20 with a dismissed alarm at 40, and pump `b` near 50 with one record of warm-up to go."""
    (tmp_path / "state").mkdir()
    shutil.copy(FIXTURES / "state-1.safetensors", tmp_path / "state" / "state.safetensors")
    options = "--state", tmp_path / "state", "--key", "pump", "--warmup", 200, "--feedback-column", "verdict"
    content = "pump,heat,mode,verdict\na,20,on,\na,40,on,\na,0,on,\na,20,jam,\nb,50,on,\nb,50,on,\n"
    rows = run(content, *options, "--alpha", 0.001).rows()
    assert [row["is_outlier"] for row in rows] == ["0", "0", "1", "1", "", "0"]
    assert "mode=jam (expected o" in rows[3]["reason"]
    assert run("pump,heat,mode,verdict\nb,20,on,\n", *options).rows()[0]["is_outlier"] == "1"


def test_state_of_format_1_learns_a_calendar_from_then_on(rng, run, tmp_path):
    (tmp_path / "state").mkdir()
    shutil.copy(FIXTURES / "state-1.safetensors", tmp_path / "state" / "state.safetensors")
    seconds = np.arange(0, 12 * DAY, 600)
    heat = 20 + 2 * np.sin(2 * np.pi * seconds / DAY) + rng.normal(0, 0.1, len(seconds))
    heat[-108] = 18
    frame = pd.DataFrame({"time": times(seconds), "pump": "a", "heat": heat, "mode": "on", "verdict": None})
    options = "--state", tmp_path / "state", "--key", "pump", "--warmup", 200, "--feedback-column", "verdict"
    assert "on a Friday at 06:00" in run(frame.to_csv(index=False), *options).rows()[-108]["reason"]


def test_every_row_and_verdict_of_format_1_is_kept():
    blob, streams = (
        (FIXTURES / "state-1.safetensors").read_bytes(),
        Streams(Settings(warmup=200), Routing("pump", "verdict")),
    )
    restore_streams(streams, blob)
    stored = safetensors.numpy.load(blob)
    assert list(streams.engines) == ["a", "b"]
    for index, engine in enumerate(streams.engines.values()):
        np.testing.assert_array_equal(engine.reservoir.rows, stored[f"{index}.values"])
        np.testing.assert_array_equal(engine.verdicts.rows, stored[f"{index}.verdict_rows"])


def test_a_pickled_detector_of_format_1_goes_on_with_its_open_episode(rng):
    """It has `adapt_after` 300. Its heat was near 20 for 950 records, and has been near 35 for 150."""
    detector, flagged = pickle.loads((FIXTURES / "detector-1.pickle").read_bytes()), []
    assert detector.alpha == 0.005
    for heat in rng.normal(35, 1, 500):
        flagged.append(detector.predict_one(x := {"heat": heat, "mode": "on"}))
        detector.learn_one(x)
    assert all(flagged[:120])
    assert np.mean(flagged[220:]) < 0.05


def test_a_pickled_estimator_of_format_1_keeps_its_rate_and_its_verdict(rng):
    """It was fitted to standard normal rows, with a fault confirmed at (1.5, 1.5)."""
    estimator = pickle.loads((FIXTURES / "estimator-1.pickle").read_bytes())
    assert estimator.predict([[0, 0], [1.5, 1.5], [0, -9]]).tolist() == [1, -1, -1]
    assert 0.002 < np.mean(estimator.predict(rng.normal(size=(5000, 2))) == -1) < 0.04


def test_a_checkpoint_of_format_1_gets_time_evidence_in_an_even_mix(rng):
    values = np.sin(np.arange(3000) / 10) + rng.normal(0, 0.05, 3000)
    values[2800:] = values[2800]
    flagged = flags(values, model=str(FIXTURES / "checkpoint-1.safetensors"))
    assert flagged[2830:].mean() > 0.8
    assert flagged[:2800].mean() < 0.03


@pytest.mark.parametrize(("stored", "opened"), [(["7.0", "8"], ["7", "8"]), (["7.0", "7"], ["7.0", "7"])])
def test_keys_of_format_1_take_today_s_spelling_and_none_is_lost(stored, opened):
    _, header, arrays = unpack((FIXTURES / "state-1.safetensors").read_bytes())
    entries = [entry | {"key": key} for entry, key in zip(header["streams"], stored, strict=True)]
    assert [entry["key"] for entry, _ in from_format_1(entries, arrays)] == opened
