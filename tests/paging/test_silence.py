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
