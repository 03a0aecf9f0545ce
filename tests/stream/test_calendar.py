import re

import numpy as np
import pandas as pd
import pytest

from fomostream.block.layout import DAYS
from fomostream.frames import from_table
from fomostream.settings import Settings
from fomostream.signals.calendar import FIRST_DAY
from tests.helpers import DAY, HOUR, Stream, autoregressive, noisy, office, reasons, timed, times


def between(seconds, first_day, last_day):
    return (seconds >= first_day * DAY) & (seconds < last_day * DAY)


@pytest.mark.parametrize(
    ("step", "kept", "jitter"), [(60, 1, 0), (300, 1, 0), (300, 0.85, 0), (900, 1, 200), (3600, 1, 0)]
)
def test_weekends_are_no_news_and_a_tuesday_like_a_saturday_is(rng, step, kept, jitter):
    seconds = np.arange(0, 38 * DAY, step)
    seconds = (seconds + rng.integers(0, jitter + 1, len(seconds)))[rng.random(len(seconds)) < kept]
    lull = between(seconds, 36.47, 36.65)
    results = timed(seconds, requests=noisy(rng, office(seconds + 4 * DAY * lull)))
    assert results.flags[between(seconds, 21, 36)].mean() < 0.025
    assert results.flags[lull].mean() > 0.7
    peak = np.abs(seconds - 36 * DAY - 13.5 * HOUR).argmin()
    said = re.match(r"requests=[\d.]+ \(expected ([\d.]+) on a Tuesday at 1[34]:\d\d", reasons(results)[peak])
    assert float(said[1]) == pytest.approx(office(seconds[peak]), rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_a_weekday_s_peak_is_no_news_in_a_context_that_is_mostly_weekend(seed):
    seconds = np.arange(0, 52 * DAY, 60)
    flags = timed(seconds, requests=noisy(np.random.default_rng(seed), office(seconds))).flags
    assert flags[between(seconds, 28, 52) & (seconds // DAY % 7 < 2)].mean() < 0.05


def test_a_day_is_known_though_the_context_spans_an_hour(rng):
    seconds = np.arange(0, 6.5 * DAY, 10)
    job = (seconds % DAY // 600 == 12) & (seconds < 6 * DAY)
    flags = timed(seconds, {"context_size": 400}, io=noisy(rng, 10 + 200.0 * job)).flags
    assert flags[job & between(seconds, 4, 6)].mean() < 0.1
    assert flags[seconds // 600 == 6 * 144 + 12].mean() > 0.3


@pytest.mark.parametrize(("step", "length"), [(60, 900), (300, 1200), (300, 3 * HOUR)])
def test_a_nightly_job_is_learned_and_so_is_flagged_at_noon_or_when_it_fails_to_run(rng, step, length):
    seconds = np.arange(0, 21 * DAY, step)
    day, night, noon = seconds // DAY, (seconds - 2 * HOUR) % DAY < length, (seconds - 12 * HOUR) % DAY < length
    flags = timed(seconds, io=noisy(rng, 10 + 300.0 * ((night & (day != 19)) | (noon & (day == 16))))).flags
    assert flags[night & between(seconds, 7, 19)].mean() < 0.1
    assert flags[noon & (day == 16)].mean() > 0.7
    assert flags[night & (day == 19)].mean() > 0.5


def test_a_weekly_job_is_learned_once_it_has_run_three_times(rng):
    seconds = np.arange(0, 49 * DAY, 600)
    week, job = seconds // (7 * DAY), (seconds - 5 * DAY - HOUR) % (7 * DAY) < 2 * HOUR
    flags = timed(seconds, load=noisy(rng, office(seconds) + 250 * (job & (week < 6)))).flags
    assert flags[job & (week < 3)].mean() > 0.8
    assert flags[job & (week >= 3) & (week < 6)].mean() < 0.15
    assert flags[job & (week == 6)].mean() > 0.5


@pytest.mark.parametrize("change", [0.2, 4], ids=["a holiday", "a surge"])
@pytest.mark.parametrize("day", [9, 30])
def test_one_odd_day_spoils_neither_the_next_nor_next_week(rng, day, change):
    seconds = np.arange(0, (day + 8) * DAY, 300)
    odd = between(seconds, day + 0.35, day + 0.8)
    flags = timed(seconds, requests=noisy(rng, office(seconds) * np.where(odd, change, 1))).flags
    assert flags[odd].mean() > 0.5
    assert flags[np.isin(seconds // DAY, [day + 1, day + 7])].mean() < 0.04


def test_slow_growth_is_followed(rng):
    seconds = np.arange(0, 100 * DAY, 900)
    flags = timed(seconds, requests=noisy(rng, office(seconds) * 1.005 ** (seconds / DAY))).flags
    assert flags[seconds > 28 * DAY].mean() < 0.03


@pytest.mark.parametrize(
    ("zone", "change", "written"),
    [
        ("Europe/Berlin", "2025-03-30", "in UTC"),
        ("America/New_York", "2025-11-02", "with offsets"),
        ("Australia/Sydney", "2025-04-06", "as the wall clock"),
    ],
)
def test_summer_time_is_no_news(rng, zone, change, written):
    start = pd.Timestamp(change, tz=zone) - pd.Timedelta(days=34)
    local = pd.date_range(start, periods=41 * 144, freq="10min")
    wall = (local.tz_localize(None) - pd.Timestamp("2024-12-30")).total_seconds().to_numpy()
    stamps = {"in UTC": local.tz_convert("UTC"), "with offsets": local, "as the wall clock": local.tz_localize(None)}
    backup = wall % DAY // 1200 == 15
    frame = pd.DataFrame({"at": stamps[written].astype(str), "load": noisy(rng, office(wall) + 200 * backup)})
    flags = Stream(Settings(timezone=zone if written == "in UTC" else None)).process(from_table(frame)).flags
    after = np.arange(len(flags)) >= 34 * 144
    assert flags[after].mean() < 0.025
    assert flags[after & backup].mean() < 0.2


def test_odd_stamps_leave_the_calendar_whole(rng):
    seconds = np.arange(0, 38 * DAY, 600)
    lull, stamps = between(seconds, 36.47, 36.65), pd.Series(times(seconds).astype(str))
    for row in rng.choice(len(seconds) - 1, 50):
        stamps[[row, row + 1]] = stamps[[row + 1, row + rng.integers(2)]].to_numpy()
    stamps[rng.choice(len(seconds), 100)] = None
    stamps[[0, 1000, 3000, 4500]] = ["2099-01-01 00:00:00", "1970-01-01 00:00:00", "2035-06-01 12:00:00", "soon"]
    frame = pd.DataFrame({"time": stamps, "requests": noisy(rng, office(seconds + 4 * DAY * lull))})
    flags = Stream(Settings()).process(from_table(frame)).flags
    assert flags[between(seconds, 21, 36)].mean() < 0.025
    assert flags[lull].mean() > 0.7


@pytest.mark.parametrize("memory", [0, 0.999])
def test_a_stream_with_no_calendar_scores_as_it_does_with_no_time(rng, memory):
    seconds, values = np.arange(0, 30 * DAY, 300), autoregressive(rng, 30 * 288, 1, memory)[:, 0]
    np.testing.assert_array_equal(*(timed(seconds, {"time": time}, x=values).scores for time in (None, "none")))


def test_the_calendar_holds_the_mean_and_spread_of_each_slot_of_the_last_days(rng):
    seconds, engine = np.arange(0, 60 * DAY - 150, 60), Stream()
    frame = pd.DataFrame({"time": times(seconds), "x": rng.normal(1e9, 1, len(seconds))})
    engine.process(from_table(frame))
    (column,), slots = engine.key.block.columns, (frame.x - 1e9).groupby((seconds + 150) // 300)
    calendar, rows = column["calendar"], np.argsort(column["calendar"]["days"])
    assert calendar["days"].max() - FIRST_DAY == frame.time.iloc[-1].timestamp() // DAY
    means = calendar["means"][rows].ravel() * column["unit"] + (column["origin"] - 1e9)
    np.testing.assert_allclose(means, slots.mean()[-288 * DAYS :], atol=1e-5)
    np.testing.assert_allclose(
        calendar["spreads"][rows].ravel() * column["unit"], slots.std(ddof=0)[-288 * DAYS :], atol=1e-5
    )
