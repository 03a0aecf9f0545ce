"""Each way to write a time is read as that time."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from fomostream import FoMoDetector
from fomostream.block.layout import COUNTER
from fomostream.frames import from_table
from fomostream.report.survey import Survey
from fomostream.schema.cells import encode
from fomostream.schema.counters import to_rates
from fomostream.schema.roles import Role
from fomostream.settings import Settings
from tests.helpers import HOUR, Stream, noisy, office, reasons, times

SECONDS = np.arange(400) * HOUR + 754
WALL = times(SECONDS)
EPOCH = (WALL - pd.Timestamp(0)).total_seconds().to_numpy()
INDIA = WALL.tz_localize("Asia/Kolkata")

FORMS = [
    "%FT%TZ",
    "%F %T.%f",
    "%Y/%m/%d %T",
    "%Y%m%dT%H%M%S",
    "%d.%m.%Y %T",
    "%d/%m/%Y %T",
    "%m/%d/%Y %I:%M:%S %p",
    "%d-%b-%y %T",
    "%a, %d %b %Y %T GMT",
    "%b %d, %Y %T",
    "%c",
    "%F %T,000",
]
SPELLINGS = {
    **{form: WALL.strftime(form) for form in FORMS},
    **{form: INDIA.strftime(form) for form in ["%FT%T%z", "%d/%b/%Y:%T %z", "%a %b %d %Y %T GMT%z (India)"]},
    **{f"epoch times {unit}": (EPOCH * unit).astype(np.int64) for unit in (1, 10**3, 10**6, 10**9)},
    "pandas": WALL,
    "pandas, with a zone": INDIA,
    "datetime": pd.Series(WALL.to_pydatetime(), dtype=object),
    "numpy": pd.Series(list(WALL.to_numpy()), dtype=object),
}


def clock_of(stamps, **settings):
    """How the clock that is found in these stamps goes through them."""
    engine = Stream(Settings(**settings))
    engine.process(given := from_table(pd.DataFrame({"when": stamps, "x": np.sin(np.arange(len(stamps)) ** 2)})))
    clock, rows, times = engine.key.schema.clock, engine.key.align(given), []
    state = clock.wound(rows)
    for cell in clock.cells(rows):
        to_rates(state, np.zeros(0, COUNTER), np.array([cell]), clock.zone, np.zeros((1, 0)))
        times.append(state[["reached", "instant", "wall"]].item())
    return SimpleNamespace(**dict(zip(("now", "instant", "wall"), np.transpose(times), strict=True)))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_gives_the_wall_clock(spelling):
    np.testing.assert_allclose(clock_of(SPELLINGS[spelling]).wall, EPOCH, rtol=0, atol=1e-3)


def test_a_timezone_moves_the_wall_clock_but_not_the_instant():
    clock = clock_of(INDIA.astype(str), timezone="Asia/Tokyo")
    np.testing.assert_allclose(clock.instant, EPOCH - 5.5 * HOUR, rtol=0)
    np.testing.assert_allclose(clock.wall, EPOCH + 3.5 * HOUR, rtol=0)


@pytest.mark.parametrize("absurd", [0, 4e9, 1.9e12])
def test_one_absurd_stamp_does_not_move_the_clock(absurd):
    stamps = EPOCH.copy()
    stamps[[0, 100, 300]] = absurd
    np.testing.assert_allclose(clock_of(stamps).now, EPOCH, rtol=0, atol=HOUR / 10)


@pytest.mark.parametrize("jump", [-1e7, 1e7])
def test_a_jump_that_the_next_stamp_bears_out_is_believed(jump):
    stamps = EPOCH + jump * (np.arange(400) >= 300)
    np.testing.assert_array_equal(clock_of(stamps, time="when").now[301:], stamps[301:])


def test_a_doubtful_date_is_said_to_be_and_can_be_settled(run):
    stamps = pd.date_range("2025-04-03", periods=300, freq="min")
    content = pd.DataFrame({"when": stamps.strftime("%d/%m/%Y %H:%M"), "x": np.sin(np.arange(300) ** 2)})
    assert "--date-order" in run(content.to_csv(index=False)).err
    assert "--date-order" not in run(content.to_csv(index=False), "--date-order", "dmy").err
    assert clock_of(content.when, date_order="dmy").wall[0] == stamps[0].timestamp()
    with pytest.warns(UserWarning, match="date_order"):
        FoMoDetector().learn_many(content)


def test_of_two_times_the_plain_one_is_found_and_either_can_be_named(rng):
    def roles(**settings):
        engine = Stream(Settings(**settings))
        engine.process(from_table(pd.DataFrame({"timestamp": WALL, "shipped": WALL, "x": rng.normal(size=400)})))
        return [name for name, role in engine.key.schema.roles.items() if role is Role.TIME]

    assert (roles(), roles(time="shipped"), roles(time="none")) == (["timestamp"], ["shipped"], [])


@pytest.mark.parametrize("as_text", [False, True])
def test_a_duration_is_a_number(rng, as_text):
    took = pd.to_timedelta(np.r_[rng.normal(90, 2, 399), 200].round(), "s")
    results = Stream(Settings()).process(from_table(pd.DataFrame({"took": took.astype(str) if as_text else took})))
    assert reasons(results)[399].startswith("took=200 (expected ")


def test_a_pipe_dicts_and_an_index_of_times_give_the_same_scores(rng, run):
    frame = pd.DataFrame({"load": noisy(rng, office(SECONDS)).round(2)}, WALL.rename("at"))
    one_by_one, scores = FoMoDetector(warmup="4d"), []
    for x in frame.reset_index().to_dict("records"):
        scores.append(one_by_one.score_one(x))
        one_by_one.learn_one(x)
    np.testing.assert_allclose(scores[96:], run(frame.to_csv(), "--warmup", "4d").scores(), rtol=1e-4)
    assert not any(scores[:96])
    (at_once := FoMoDetector(warmup=pd.Timedelta(days=4))).learn_many(frame[:-1])
    assert at_once.score_many(frame[-1:]).item() == pytest.approx(scores[-1], rel=1e-4)


@pytest.mark.parametrize("ending", ["", "Z", "+05:45", "-03:00"])
@pytest.mark.parametrize(
    "odd",
    [
        "2025-01-01 00:00:00.123456789{}",
        "1500-01-01T00:00:00{}",
        "2025-02-30T00:00:00{}",
        "2025-01-01T00:00:60{}",
        "2025-01-01T00:00:00+01:00",
        "2025-01-01T00:00:00{0}\n2025-01-01T00:00:00{0}",
        "",
        None,
    ],
)
def test_a_column_of_stamps_reads_as_each_does_alone(ending, odd):
    cells = [f"1969-12-31T23:{minute:02}:59.{minute}{ending}" for minute in range(50)] + [odd and odd.format(ending)]
    alone = [encode(["at"], [cell], 1).values.item() for cell in cells]
    np.testing.assert_array_equal(encode(["at"], cells, len(cells)).values[:, 0], alone)


@pytest.mark.parametrize("form", ["%d %m %Y %T", "%d %m %y %T", "%T %d %m %Y", "%a %d %m %Y, %T"])
def test_the_order_of_a_date_holds_when_spaces_part_it(form):
    np.testing.assert_array_equal(clock_of(WALL.strftime(form), date_order="dmy").wall, EPOCH)
    np.testing.assert_array_equal(clock_of(WALL.strftime(form)).wall, EPOCH)
    np.testing.assert_array_equal(clock_of(WALL.strftime("%Y %m %d %T"), date_order="dmy").wall, EPOCH)


@pytest.mark.parametrize("step", [1, HOUR])
@pytest.mark.parametrize(
    ("date", "time"),
    [("%F", "%T"), ("%d.%m.%Y", "%T,000"), ("%d/%m/%Y", "%I:%M:%S %p"), ("%d %m %Y", "%TZ"), (None, None)],
)
def test_a_date_and_a_time_of_day_are_one_time(date, time, step):
    wall = times(np.arange(400) * step + 754)
    day, hour = (wall.strftime(date), wall.strftime(time)) if date else (wall.date, wall.time)
    given = from_table(pd.DataFrame({"Datum": day, "Zeit": hour, "x": np.sin(np.arange(400) ** 2)}))
    (stream := Stream(Settings(date_order="dmy"))).process(given)
    instants = stream.key.schema.clock.stamps(stream.key.align(given))[0]
    np.testing.assert_array_equal(instants, (wall - pd.Timestamp(0)).total_seconds())


def test_two_columns_score_as_one_through_a_restart_and_in_a_report(rng, run, tmp_path):
    frame = pd.DataFrame({"Date": WALL.strftime("%F"), "Time": WALL.strftime("%T"), "x": noisy(rng, office(SECONDS))})
    options = ["--state", tmp_path / "state", "--output", scored := tmp_path / "scored.csv"]
    for part in (frame[:300], frame[300:]):
        assert run(part.to_csv(index=False), *options).code == 0
    whole = run(pd.DataFrame({"at": WALL, "x": frame.x}).to_csv(index=False))
    np.testing.assert_array_equal(pd.read_csv(scored).score.dropna(), whole.scores())
    assert Survey(scored, Settings(), None, None, ()).span[0] % HOUR == 754


@pytest.mark.parametrize("per_day", [1, 20])
def test_a_duration_beside_a_date_is_no_time_of_day(rng, per_day):
    dates, slept = times(np.arange(400) // per_day * 86400), times(rng.integers(0, 30_000, 400)).strftime("%T")
    (stream := Stream()).process(from_table(pd.DataFrame({"date": dates, "slept": slept, "x": rng.normal(size=400)})))
    assert stream.key.schema.timing == ("date", None, None)


@pytest.mark.parametrize("options", [[], ["--time", "at"]])
@pytest.mark.parametrize("spelling", ["%FT%TZ", "%d/%m/%Y %T", "epoch times 1000"])
def test_an_input_that_has_the_newest_first_is_said_to(rng, run, spelling, options):
    frame = pd.DataFrame({"at": SPELLINGS[spelling], "x": rng.normal(size=400)})
    assert "the times in at run backwards" in run(frame[::-1].to_csv(index=False), *options).err
    assert "backwards" not in run(frame.assign(due=WALL[::-1]).to_csv(index=False), *options).err
    assert "backwards" not in run(frame[::-1].to_csv(index=False), "--time", "none").err


def test_a_spreadsheet_s_serial_days_are_said_not_to_be_read(rng, run):
    frame = pd.DataFrame({"Date": 45691 + SECONDS / 86400, "x": rng.normal(size=400)})
    assert "Date holds a spreadsheet's serial days" in run(frame.to_csv(index=False)).err
    assert "serial" not in run(frame.rename(columns={"Date": "level"}).to_csv(index=False)).err
