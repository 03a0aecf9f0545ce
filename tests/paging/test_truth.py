"""An incident says how bad a fault is, lets news through, and ends when the fault does."""

import json

import numpy as np
import pandas as pd
import pytest

import fomostream
from tests.helpers import DAY, autoregressive, noisy, times
from tests.paging.helpers import found


def minutes(count, step=1):
    return times(60 * step * np.arange(count))


def test_a_spike_is_a_warning_and_an_outage_is_critical_within_five_records(rng, run, tmp_path):
    latency = rng.normal(200, 5, 4000)
    latency[3000], latency[3500:3540] = 900, 900
    content = pd.DataFrame({"latency": latency}).to_csv(index=False)
    told = {}
    for flags in (), ("--updates",):
        run(content, "--incidents", path := tmp_path / f"{len(flags)}.jsonl", *flags)
        told[bool(flags)] = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(line["event"], line["severity"]) for line in told[True]] == [
        ("opened", "warning"),
        ("closed", "warning"),
        ("opened", "warning"),
        ("updated", "critical"),
        ("closed", "critical"),
    ]
    assert told[True][3]["record"] < 3505
    assert told[False] == [line for line in told[True] if line["event"] != "updated"]
    assert told[False][0]["columns"][0]["direction"] == "up"


def test_a_fault_that_keeps_getting_worse_is_updated_a_few_times(rng, run, tmp_path):
    heat = rng.normal(size=3800) + np.r_[np.zeros(3000), np.geomspace(10, 200, 800)]
    run(pd.DataFrame({"heat": heat}).to_csv(index=False), "--incidents", path := tmp_path / "lines", "--updates")
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert len({line["id"] for line in lines}) == 1
    assert 3 <= sum(line["event"] == "updated" for line in lines) <= 7


@pytest.mark.parametrize(("rest", "blip", "fault"), [(0, 2e-5, 0.2), (3600, 3600.01, 3000)])
def test_a_rare_change_that_is_tiny_is_never_critical(rest, blip, fault):
    values = np.full(5000, float(rest))
    for start in range(1000, 4000, 700):
        values[start : start + 12] = blip
    values[4500:4530] = fault
    critical = found(time=minutes(5000), x=values).query("severity == 'critical'")
    assert critical.first_record.tolist() == [4500]


@pytest.mark.parametrize("news", ["latency", "errors"])
def test_a_much_worse_fault_or_another_column_s_opens_its_own_incident(rng, news):
    columns = {name: 100 + autoregressive(rng, 3600, 1, 0.5)[:, 0] for name in ("latency", "errors")}
    columns["latency"][3000:] += 10
    columns[news][3300:3350] += 300
    older, newer = found(time=minutes(3600), **columns).query("record >= 3000").itertuples()
    assert (older.resolution, newer.first_record, newer.severity) == ("superseded", 3300, "critical")
    assert newer.columns[0]["name"] == news


def test_an_outage_that_comes_back_is_news_though_a_slight_fault_has_kept_its_incident_open(rng):
    flow = rng.normal(100, 1, 3500)
    flow[3000:] += 8
    flow[3000:3020], flow[3300:3320] = 10, 10
    assert found(time=minutes(3500), flow=flow).first_record.tolist() == [3000, 3300]


def closing_record(run, tmp_path, frame, *flags):
    run(frame.to_csv(index=False), "--incidents", path := tmp_path / "lines.jsonl", *flags)
    (closed,) = (line for line in map(json.loads, path.read_text().splitlines()) if line["resolution"])
    assert closed["resolution"] == "ended"
    return closed["record"]


@pytest.mark.parametrize(
    ("step", "flags", "calm"),
    [(1, [], 25), (10, [], 10), (1, ["--close-after", "2h"], 120), (1, ["--close-after", "7"], 7)],
)
def test_calm_is_counted_from_when_the_values_are_back(rng, run, tmp_path, step, flags, calm):
    values = rng.normal(50, 1, 2400)
    values[2000:2030] = 400
    frame = pd.DataFrame({"time": minutes(2400, step), "x": values})
    assert 0 <= closing_record(run, tmp_path, frame, *flags) - 2029 - calm <= 3


def test_two_faults_a_month_apart_in_daily_rows_are_two(rng):
    rows = noisy(rng, np.full(460, 5000.0), 0.02)
    rows[400:403], rows[430:433] = 8000, 1000
    assert found(time=times(np.arange(460) * DAY), rows=rows).first_record.tolist() == [400, 430]


def test_a_fault_that_flaps_more_slowly_than_an_incident_closes_is_soon_one(rng):
    faulty = (np.arange(3600) >= 3000) & (np.arange(3600) % 50 < 10)
    assert len(found(time=minutes(3600), x=rng.normal(size=3600) + 15 * faulty)) <= 2


def test_what_is_still_getting_worse_is_no_new_normal_until_it_stops(rng):
    leak = 0.05 * np.clip(np.arange(9000) - 3000, 0, 3000)
    last = found(heap=rng.normal(size=9000) + leak).iloc[-1]
    assert (last.first_record < 3300, last.resolution) == (True, "new normal")
    assert 6000 < last.last_record < 8000


def test_more_noise_has_not_ended_while_it_lasts(rng):
    values = rng.normal(size=5000) * np.where(np.arange(5000) < 3000, 1, 8)
    assert found(time=minutes(5000, 10), x=values).resolution.tolist() == ["new normal"]


@pytest.mark.parametrize("period", [0, 144])
def test_against_a_pinned_reference_slow_wear_is_one_incident_that_stays_open(rng, period):
    beats = np.arange(14_000)
    swing = 3 * np.sin(2 * np.pi * beats / period) if period else 0
    frame = pd.DataFrame({"time": minutes(14_000, 10), "shake": 9 + swing + rng.normal(0, 0.3, 14_000)})
    pinned = {"context": frame[:4000], "adapt_after": "never"}
    assert len(fomostream.incidents(frame[4000:], **pinned)) <= 2
    assert 0.002 < fomostream.score(frame[4000:], **pinned).is_outlier.mean() < 0.03
    worn = frame[4000:].assign(shake=frame["shake"][4000:] + np.linspace(0, 6, 10_000))
    last = fomostream.incidents(worn, **pinned).iloc[-1]
    assert (last.event, last.first_record < 3000) == ("opened", True)


def test_a_pinned_key_learns_nothing_and_resumes_exactly(rng, run, tmp_path):
    frame = pd.DataFrame({"time": minutes(3000), "x": rng.normal(size=3000) + 20 * (np.arange(3000) >= 1000)})
    flags = "--adapt-after", "never", "--warmup", 600
    whole = run(frame.to_csv(index=False), *flags).rows()
    assert {row["is_outlier"] for row in whole[1000:]} == {"1"}
    parts = (part.to_csv(index=False) for part in (frame[:1500], frame[1500:]))
    assert [row for part in parts for row in run(part, *flags, "--state", tmp_path / "state").rows()] == whole
