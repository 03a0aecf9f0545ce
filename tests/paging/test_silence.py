import numpy as np
import pandas as pd
import pytest

import fomostream
from tests.helpers import DAY, HOUR, times
from tests.paging.helpers import during, fleet, found


def silences(frame, **options):
    return fomostream.incidents(frame, key="pump", **options).query("kind == 'silent'")


def test_a_pump_that_stops_is_noticed_and_so_is_its_return(rng):
    frame = fleet(rng, 8, 900)
    frame = frame[~(during(frame, "p3", 400, 600) | during(frame, "p5", 700))].reset_index(drop=True)
    back, gone = silences(frame).itertuples()
    assert (back.key, back.resolution, back.columns) == ({"pump": "p3"}, "ended", [])
    assert (back.start, back.end) == tuple(times([399 * 60, 600 * 60]).tz_localize("UTC"))
    assert frame.time[back.record] == times([410 * 60])[0]
    assert (gone.key, gone.event) == ({"pump": "p5"}, "opened")


def test_a_hole_in_a_single_stream_is_one(rng):
    seconds = np.arange(2000) * 60 + 3 * HOUR * (np.arange(2000) >= 1500)
    (hole,) = found(time=times(seconds), x=rng.normal(size=2000)).itertuples()
    assert (hole.kind, hole.record, hole.first_record, hole.resolution) == ("silent", 1500, 1499, "ended")


GAPS = {
    "at random": lambda rng: rng.exponential(300, 900),
    "in bursts": lambda rng: np.where(rng.random(900) < 0.2, rng.exponential(HOUR, 900), 1),
    "with drops": lambda rng: 60 * rng.geometric(0.7, 900),
    "with jitter": lambda rng: 60 + np.diff(rng.uniform(0, 100, 901)),
}


@pytest.mark.parametrize("gaps", GAPS)
def test_a_key_that_reports_now_and_then_is_not_silent(rng, gaps):
    own = GAPS[gaps](rng).cumsum()
    steady = np.arange(0, own[-1], 120)
    frame = pd.DataFrame({"time": times(np.r_[own, steady]), "pump": ["a"] * len(own) + ["b"] * len(steady)})
    assert silences(frame.sort_values("time").assign(x=rng.normal(size=len(frame)))).empty


def test_a_pause_that_keeps_coming_back_is_learned(rng):
    seconds = np.arange(0, 20 * DAY, 300)
    seconds = seconds[seconds % DAY < 10 * HOUR]
    assert found(time=times(seconds), x=rng.normal(size=len(seconds))).kind.tolist() == ["silent"] * 3


@pytest.mark.parametrize("fault", ["ahead", "one absurd stamp", "one key after another"])
def test_one_key_s_clock_makes_no_other_silent(rng, fault):
    frame = fleet(rng, 4, 700)
    if fault == "one key after another":
        frame = frame.sort_values("pump", kind="stable")
    else:
        frame.loc[during(frame, "p1", *((0, 700) if fault == "ahead" else (500, 501))), "time"] += pd.Timedelta(days=9)
    assert silences(frame).empty


def test_a_clock_that_jumps_is_a_hole_in_its_own_key_alone(rng):
    frame = fleet(rng, 4, 900)
    jumped, stopped = during(frame, "p1", 500), during(frame, "p2", 800)
    frame.loc[jumped, "time"] += pd.Timedelta(days=9)
    assert silences(frame[~stopped]).key.tolist() == [{"pump": "p1"}, {"pump": "p2"}]


def test_a_key_that_is_gone_is_forgotten_and_frees_its_place(rng, run):
    frame = fleet(rng, 4, 1000)
    frame = frame[~(during(frame, "p1", 400, 900) | during(frame, "p2", 500) | during(frame, "p3", 0, 450))]
    assert silences(frame, forget_after="2h").resolution.tolist() == ["forgotten"] * 2
    out = pd.DataFrame(run(frame.to_csv(index=False), "--key", "pump", "--forget-after", "2h", "--max-keys", 3).rows())
    assert out.status[out.pump == "p3"].value_counts().to_dict() == {"rejected": 70, "warmup": 256, "scored": 224}
    assert set(out.status[out.pump == "p1"][400:]) == {"warmup"}


def test_a_key_whose_clock_is_years_ahead_does_not_stop_time_when_it_stops(rng):
    frame = fleet(rng, 3, 900)
    ahead, gone = frame.pump == "p0", during(frame, "p0", 500) | during(frame, "p2", 700)
    frame.loc[ahead, "time"] += pd.Timedelta(days=800)
    assert silences(frame[~gone]).key.tolist() == [{"pump": "p0"}, {"pump": "p2"}]


def test_one_stamp_of_a_slow_key_that_is_hours_ahead_silences_no_other(rng):
    frame = fleet(rng, 3, 3000)
    wrong, slow = during(frame, "p2", 2800, 2801), (frame.pump == "p2") & (frame.time.dt.minute % 20 > 0)
    frame.loc[wrong, "time"] += pd.Timedelta(hours=2)
    assert silences(frame[~slow], warmup=50, forget_after="1h").empty


@pytest.mark.parametrize("step", [1, 60])
def test_the_hour_that_comes_twice_in_autumn_is_no_silence(rng, step):
    instants = pd.date_range(end="2025-11-03", periods=1500, freq=f"{step}min", tz="America/Chicago")
    frame = pd.DataFrame({"time": instants.tz_localize(None).repeat(2), "pump": ["a", "b"] * 1500})
    assert silences(frame.assign(x=rng.normal(size=3000)), timezone="America/Chicago", warmup=30).empty


def test_keys_are_forgotten_though_every_record_is_refused(rng, run):
    frame = fleet(rng, 3, 900)
    frame.loc[3 * 400 :, "pump"] += " again"
    out = pd.DataFrame(run(frame.to_csv(index=False), "--key", "pump", "--forget-after", "1h", "--max-keys", 3).rows())
    assert 3 * 60 <= (out.status == "rejected").sum() <= 3 * 70
    assert out.status.iloc[-1] == "scored"


def test_a_key_that_reports_only_on_change_is_not_silent_while_it_is_calm(rng):
    frame = fleet(rng, 2, 1500).drop(columns="rpm")
    frame.loc[frame.pump == "p1", "heat"] = 20 + np.cumsum(rng.integers(1, 3, 1500)) % 3 / 10
    assert silences(frame[~during(frame, "p1", 900, 1200)]).empty
    assert len(silences(frame[~during(frame, "p0", 900, 1200)])) == 1
