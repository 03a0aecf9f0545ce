"""What a release stored opens whole. The Kafka snapshot is with the tests that have a broker."""

import json
import pickle
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from fomostream.keyed import Streams
from fomostream.schema.cells import in_columns
from fomostream.settings import Routing, Settings
from fomostream.state.container import unpack
from fomostream.state.migrations import from_format_1
from fomostream.state.streams import restore_streams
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
    assert list(streams.keys) == ["a", "b"]
    for index, (key, entry) in enumerate(zip(streams.keys.values(), unpack(blob).header["streams"], strict=True)):
        names, verdicts = tuple(entry["names"]), stored[f"{index}.verdict_rows"]
        np.testing.assert_array_equal(
            in_columns(key.block.rows()[0], key.schema.names, names), stored[f"{index}.values"]
        )
        np.testing.assert_array_equal(key.verdicts.rows, verdicts)


def test_a_pickled_detector_of_format_1_goes_on_with_its_open_episode(rng):
    """It has `adapt_after` 300. Its heat was near 20 for 950 records, and has been near 35 for 150."""
    detector, flagged = pickle.loads((FIXTURES / "detector-1.pickle").read_bytes()), []
    assert detector.alpha == 0.005
    for heat in rng.normal(35, 1, 500):
        flagged.append(detector.predict_one(x := {"heat": heat, "mode": "on"}))
        detector.learn_one(x)
    assert all(flagged[:120])
    assert np.mean(flagged[220:]) < 0.05


@pytest.mark.parametrize("version", [1, 2])
def test_a_pickled_estimator_keeps_its_rate_and_its_verdict(rng, version):
    """It was fitted to standard normal rows, with a fault confirmed at (1.5, 1.5)."""
    estimator = pickle.loads((FIXTURES / f"estimator-{version}.pickle").read_bytes())
    assert estimator.predict([[0, 0], [1.5, 1.5], [0, -9]]).tolist() == [1, -1, -1]
    assert 0.002 < np.mean(estimator.predict(rng.normal(size=(5000, 2))) == -1) < 0.04


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_checkpoint_scores_by_time_evidence(rng, version):
    values = np.sin(np.arange(3000) / 10) + rng.normal(0, 0.05, 3000)
    values[2800:] = values[2800]
    flagged = flags(values, model=str(FIXTURES / f"checkpoint-{version}.safetensors"))
    assert flagged[2830:].mean() > 0.8
    assert flagged[:2800].mean() < 0.03


@pytest.mark.parametrize(("stored", "opened"), [(["7.0", "8"], ["7", "8"]), (["7.0", "7"], ["7.0", "7"])])
def test_keys_of_format_1_take_today_s_spelling_and_none_is_lost(stored, opened):
    _, header, arrays = unpack((FIXTURES / "state-1.safetensors").read_bytes())
    entries = [entry | {"key": key} for entry, key in zip(header["streams"], stored, strict=True)]
    assert [entry["key"] for entry, _ in from_format_1(entries, arrays)] == opened


def test_a_folder_of_format_2_keeps_its_calendar_its_counter_its_verdicts_and_its_open_incident(rng, run, tmp_path):
    """Its pumps sent hourly records. `a` has a daily swing, a dismissed alarm at 60 and a confirmed fault at -20.

    `b` has gone from 50 to 70, which is an open incident. `c` has had 100 records of its warm-up.
    """
    (tmp_path / "state").mkdir()
    shutil.copy(FIXTURES / "state-2.safetensors", tmp_path / "state" / "state.safetensors")
    hours, incidents = np.arange(720, 920), tmp_path / "incidents.jsonl"
    usual = {"a": 20 + 5 * np.sin(hours * np.pi / 12), "b": np.where(hours < 740, 70.0, 50), "c": np.full(200, 30.0)}
    usual["a"][[6, 60, 120]] = 15, 60, -20
    frames = [
        pd.DataFrame({"time": times(hours * 3600), "pump": pump, "heat": rng.normal(usual[pump], noise)}).assign(
            mode=rng.choice(["on", "off"], 200), sent_total=total + rng.poisson(100, 200).cumsum(), verdict=None
        )
        for pump, noise, total in (("a", 0.2, 72205), ("b", 1, 72219), ("c", 1, 72150))
    ]
    options = "--state", tmp_path / "state", "--key", "pump", "--feedback-column", "verdict", "--incidents", incidents
    rows = run(pd.concat(frames).sort_values("time", kind="stable").to_csv(index=False), *options).rows()
    a, b, c = (rows[start::3] for start in range(3))
    assert "(expected 25 on a Wednesday at 06:00" in re.sub(r"2(4\.[6-9]|5\.[0-4])", "25", a[6]["reason"])
    assert (a[0]["is_outlier"], a[60]["is_outlier"], float(a[120]["p_value"]) <= 1e-6) == ("0", "0", True)
    assert {row["is_outlier"] for row in b[:20]} == {"1"}
    assert [row["status"] for row in c].index("scored") == 156
    lines = [line for line in map(json.loads, incidents.read_text().splitlines()) if line["key"] == {"pump": "b"}]
    assert [(line["id"], line["resolution"]) for line in lines] == [("ifce87d33d28a", "ended")]


def test_a_pickled_detector_of_format_2_knows_a_nightly_job_that_its_context_is_too_short_to_show(rng):
    """Its load was near 10 every ten minutes for 14 days, and 100 more from 02:00 to 02:20."""
    detector, flagged = pickle.loads((FIXTURES / "detector-2.pickle").read_bytes()), []
    for step in range(288):
        x = {"time": times(14 * DAY + 600 * step), "load": rng.normal(10, 0.5) + 100 * (step in (12, 13, 14, 72))}
        flagged += [step] * detector.predict_one(x)
        detector.learn_one(x)
    assert {72, 156, 157, 158} <= set(flagged)
    assert set(flagged).isdisjoint([12, 13, 14])
