import json
import subprocess

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from fomostream.cli import main
from tests.helpers import FOMOSTREAM, wait_for
from tests.paging.helpers import during, fleet


class Site:
    """A state folder and an incident file."""

    def __init__(self, folder):
        self.state, self.file = folder / "state", folder / "incidents.jsonl"
        self.options = ["--key", "pump", "--state", str(self.state), "--incidents", str(self.file)]

    def lines(self):
        return [json.loads(line) for line in self.file.read_text().splitlines()] if self.file.exists() else []

    def verdict(self, id, judgement):
        return CliRunner().invoke(main, ["verdict", id, judgement, "--state", str(self.state)], catch_exceptions=False)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def as_text(frame):
    return frame.to_csv(index=False)


@pytest.mark.parametrize("shift", [4, 10])
def test_after_a_normal_verdict_the_same_behaviour_is_quiet_and_another_is_not(rng, run, site, shift):
    frame = fleet(rng, 2, 2400)
    frame.loc[during(frame, "p1", 1000, 1100) | during(frame, "p1", 1600, 1700), "heat"] += shift
    frame.loc[during(frame, "p1", 2000, 2100), "heat"] -= 10
    run(as_text(frame[:2600]), *site.options)
    assert site.verdict(site.lines()[0]["id"], "normal").exit_code == 0
    for part in (frame[2600:2700], frame[2700:]):
        run(as_text(part), *site.options)
    assert [line["record"] // 200 for line in site.lines() if line["event"] == "opened"] == [10, 20]


def test_after_a_fault_verdict_it_never_becomes_the_new_normal(rng, run, site):
    frame = fleet(rng, 1, 4000)
    frame.loc[1000:, "heat"] += 10
    run(as_text(frame[:1200]), *site.options)
    site.verdict(site.lines()[0]["id"], "fault")
    assert all(row["is_outlier"] == "1" for row in run(as_text(frame[1200:]), *site.options).rows())
    assert len(site.lines()) == 1


def test_a_running_worker_takes_a_verdict_and_closes_the_incident(rng, site):
    frame = fleet(rng, 1, 1050)
    frame.loc[1000:, "heat"] += 10
    command = [*FOMOSTREAM, "run", *site.options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True, bufsize=1) as worker:
        worker.stdin.write(as_text(frame))
        assert site.verdict(wait_for(site.lines)[0]["id"], "normal").exit_code == 0
        wait_for(lambda: len(site.lines()) == 2)
    assert site.lines()[1]["resolution"] == "dismissed"
    assert not list((site.state / "verdicts").iterdir())


@pytest.mark.parametrize("id", ["i000000000000", "../../elsewhere"])
def test_an_unknown_incident_is_an_error(rng, run, site, id):
    run(as_text(fleet(rng, 1, 10)), *site.options)
    result = site.verdict(id, "fault")
    assert result.exit_code == 1
    assert "has no incident" in result.stderr


@pytest.mark.parametrize("with_time", [True, False])
def test_records_sent_again_with_a_verdict_are_no_part_of_the_stream(rng, run, site, with_time):
    frame = fleet(rng, 1, 2500).drop(columns=[] if with_time else "time")
    frame.loc[1000:1039, "heat"] += 10
    run(as_text(frame[:1500]), *site.options)
    again = pd.concat([frame[1500:1700], frame[1000:1040].assign(verdict="outlier"), frame[1700:]])
    rows = run(as_text(again), *site.options, "--feedback-column", "verdict").rows()
    assert sum(row["is_outlier"] == "1" for row in rows[240:300]) <= 3
    assert [line["record"] for line in site.lines() if line["event"] == "opened"] == [1000]


@pytest.mark.parametrize("fault", ["dead", "error state", "worsening"])
def test_a_confirmed_incident_stays_open_whatever_its_kind(rng, run, site, fault):
    frame = fleet(rng, 1, 4000).assign(state=rng.choice(["run", "rest"], 4000))
    if fault == "error state":
        frame.loc[1000:, "state"] = "E42"
    else:
        frame.loc[1000:, "heat"] += np.nan if fault == "dead" else np.minimum(8 + np.arange(3000) / 50, 25)
    run(as_text(frame[:1150]), *site.options)
    site.verdict(site.lines()[-1]["id"], "fault")
    before = site.lines()
    run(as_text(frame[1150:]), *site.options)
    assert (before[-1]["event"], site.lines()) == ("opened", before)


def test_a_verdict_holds_for_a_counter_whose_records_have_left_the_context(rng, run, site):
    surge = np.isin(np.arange(5000) // 25, [32, 160])
    frame = fleet(rng, 1, 5000).assign(sent_total=rng.poisson(500 + 700 * surge).cumsum())
    run(as_text(frame[:3000]), *site.options, "--context-size", 500)
    site.verdict(next(line["id"] for line in site.lines() if line["first_record"] == 800), "normal")
    run(as_text(frame[3000:]), *site.options, "--context-size", 500)
    assert not [line for line in site.lines() if 4000 <= line["record"] < 4030]
    assert site.lines()[0]["columns"][0]["unit"] == "/s"


def test_after_new_normal_the_key_goes_by_its_present_values(rng, run, site):
    frame = fleet(rng, 1, 2200)
    frame.loc[1000:, "heat"] += 12
    frame.loc[2000:, "heat"] += 30
    run(as_text(frame[:1150]), *site.options)
    assert site.verdict(site.lines()[-1]["id"], "new-normal").exit_code == 0
    rows = run(as_text(frame[1150:]), *site.options).rows()
    assert np.mean([row["is_outlier"] == "1" for row in rows[10:850]]) < 0.03
    assert [(line["first_record"] // 1000, line["resolution"]) for line in site.lines()] == [
        (1, None),
        (1, "new normal"),
        (2, None),
    ]
