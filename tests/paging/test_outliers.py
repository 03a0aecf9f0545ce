import json
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import fomostream
from tests.helpers import autoregressive, times
from tests.paging.helpers import during, fleet, found


def test_one_hot_pump_is_one_incident_that_names_it_and_its_column(rng, run, tmp_path):
    frame = fleet(rng, 20, 1500)
    frame.loc[hot := during(frame, "p17", 1000, 1200), "heat"] += 9
    run(frame.to_csv(index=False), "--key", "pump", "--incidents", path := tmp_path / "incidents.jsonl")
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    opened, closed = (line for line in lines if line["key"] == {"pump": "p17"})
    first, last = np.flatnonzero(hot)[[0, -1]]
    assert len(lines) <= 4
    assert (opened["event"], opened["kind"], opened["first_record"]) == ("opened", "outlier", first)
    assert (opened["start"], opened["resolution"]) == ("2025-02-03T16:40:00Z", None)
    assert first <= opened["record"] < first + 3 * 20
    assert (closed["id"], closed["event"], closed["resolution"]) == (opened["id"], "closed", "ended")
    assert last <= closed["last_record"] < closed["record"] < last + 100 * 20
    blamed = closed["columns"][0]
    assert (blamed["name"], blamed["value"] - blamed["expected"]) == ("heat", pytest.approx(9, abs=4))
    in_python = fomostream.incidents(frame, key="pump").set_index("id").loc[opened["id"]]
    assert (in_python.record, in_python.last_record, in_python.end) == (
        opened["record"],
        closed["last_record"],
        pd.Timestamp(closed["end"]),
    )


@pytest.mark.parametrize(("columns", "shift", "within"), [(1, 30, 1), (4, 8, 4), (1, 2, 25), (4, 2.5, 40)])
def test_a_gross_fault_opens_at_once_and_a_faint_one_within_dozens(rng, columns, shift, within):
    values = rng.normal(size=(3200, columns))
    values[3000:, 0] += shift
    (record,) = fomostream.incidents(pd.DataFrame(values)).record
    assert 3000 <= record < 3000 + within


def test_a_sensor_that_goes_blank_opens_one(rng):
    heat = rng.normal(size=3100)
    heat[3000:] = np.nan
    (columns,) = found(heat=heat, load=rng.normal(size=3100))["columns"]
    assert (columns[0]["name"], columns[0]["value"]) == ("heat", None)


@pytest.mark.parametrize(("on", "off"), [(1, 9), (10, 10), (15, 45)])
def test_a_flapping_fault_is_one_incident(rng, on, off):
    rows = np.arange(4000)
    faulty = (rows >= 3000) & (rows < 3500) & ((rows - 3000) % (on + off) < on)
    incidents = found(x=rng.normal(size=4000) + 12 * faulty)
    assert incidents.resolution.tolist() == ["ended"]
    assert incidents.last_record[0] >= np.flatnonzero(faulty)[-1]


@pytest.mark.parametrize("shift", [2, 3, 15])
def test_a_change_that_lasts_closes_as_the_new_normal(rng, shift):
    incidents = found(x=rng.normal(size=6000) + shift * (np.arange(6000) >= 3000))
    assert incidents.resolution[0] == "new normal"
    assert len(incidents) <= 2


def test_one_that_is_open_at_the_end_stays_open(rng):
    incidents = found(x=rng.normal(size=1100) + 12 * (np.arange(1100) >= 1000))
    assert (incidents.event[0], incidents.last_record[0], incidents.key[0]) == ("opened", 1099, None)


STEADY = {
    "white": lambda rng, n: rng.normal(size=(n, 3)),
    "heavy tails": lambda rng, n: rng.standard_t(3, (n, 1)),
    "autoregressive": lambda rng, n: autoregressive(rng, n, 2, 0.9),
    "counts": lambda rng, n: rng.poisson(5, (n, 1)),
}


@pytest.mark.parametrize(("kind", "every"), list(zip(STEADY, [2000, 5000, 1000, "2d"], strict=True)))
def test_false_incidents_come_at_about_the_rate_asked_for(rng, kind, every):
    frame = pd.DataFrame(STEADY[kind](rng, 80_000), times(60 * np.arange(80_000)))
    asked = len(frame) / (2880 if every == "2d" else every)
    assert asked / 3 < len(fomostream.incidents(frame, false_incident_every=every)) < 3 * asked


@pytest.mark.parametrize(("way", "record"), [("up", 3500), ("down", 3000)])
def test_only_changes_one_way_open_one(rng, way, record):
    latency = rng.normal(200, 5, 4000)
    latency[3000:3020], latency[3500:3520] = 100, 300
    assert found({"direction": {"latency": way}}, latency=latency).record.tolist() == [record]


def test_a_direction_leaves_other_columns_alone(rng):
    latency, load = rng.normal(200, 5, (2, 3100))
    load[3000:] = 100
    assert found({"direction": "latency=up"}, latency=latency, load=load).record.tolist() == [3000]


@pytest.mark.parametrize("least", ["5%", "30"])
def test_only_changes_that_matter_open_one(rng, least):
    connections = np.full(4000, 500.0)
    connections[3000:3020], connections[3500:3520] = 520, 700
    columns = {"connections": connections, "load": rng.normal(size=4000)}
    assert found({"min_change": {"connections": least}}, **columns).record.tolist() == [3500]
    assert len(found(**columns)) == 2


def test_the_limits_change_no_score(rng, run):
    content = pd.DataFrame({"x": rng.standard_t(2, 1500)}).to_csv(index=False)
    limits = "--direction", "x=up", "--min-change", "x=50", "--false-incident-every", 200
    assert run(content, *limits).out == run(content).out


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--direction", "x=sideways"], "COLUMN=up or COLUMN=down"),
        (["--direction", "y=up"], "--direction names 'y'"),
        (["--min-change", "x=lots"], "COLUMN=5 or COLUMN=5%"),
        (["--false-incident-every", "3"], "at least 100"),
        (["--false-incident-every", "7d"], "no one column is plainly the time"),
        (["--forget-after", "100"], "must be a duration"),
    ],
)
def test_a_wrong_option_names_its_cause(rng, run, options, cause):
    ran = run(pd.DataFrame({"x": rng.normal(size=300)}).to_csv(index=False), *options)
    assert ran.code == 1
    assert cause in ran.err


def test_limits_can_be_listed_in_the_config_file(rng, run, tmp_path):
    (tmp_path / "run.toml").write_text('direction = ["a=up", "b=up"]\nmin_change = "a=1"\n')
    frame = pd.DataFrame(rng.normal(size=(600, 2)), columns=["a", "b"])
    frame[500:] -= 20
    assert "incident" in run(frame.to_csv(index=False)).err
    assert "incident" not in run(frame.to_csv(index=False), "--config", tmp_path / "run.toml").err


def test_the_python_face_refuses_what_it_does_not_know():
    frame = pd.DataFrame({"pump": ["a"], "x": [1.0]})
    with pytest.raises(ValueError, match="names 'pmup'"):
        fomostream.incidents(frame, key="pmup")
    with pytest.raises(ValueError, match="'wramup' is not one of the options"):
        fomostream.incidents(frame, wramup=timedelta(hours=1))
    assert fomostream.incidents(frame[:0], key="pump").empty
