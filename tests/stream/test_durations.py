from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from fomostream import FoMoDetector
from fomostream.settings import read_span, show_span
from tests.helpers import as_csv, timed, times


@pytest.mark.parametrize(
    ("text", "seconds"), [("90m", 5400), ("2h", 7200), ("7d", 604_800), ("1h30m", 5400), ("1.5s", 1.5)]
)
def test_a_duration_is_read_and_written_back(text, seconds):
    assert read_span(text) == timedelta(seconds=seconds) == read_span(show_span(read_span(text)))


@pytest.mark.parametrize(("step", "records"), [(1, 7200), (60, 120), (600, 12)])
def test_a_warm_up_lasts_its_duration(rng, step, records):
    rows = records + 50
    scores = timed(np.arange(rows) * step, {"warmup": timedelta(hours=2)}, x=rng.normal(size=rows)).scores
    assert np.isnan(scores).tolist() == [True] * records + [False] * 50


@pytest.mark.parametrize("step", [10, 60])
def test_a_change_becomes_normal_after_its_duration(rng, step):
    rows, lasting = np.arange(5000), 7200 // step
    values = rng.normal(size=5000) + 12 * (rows >= 3000)
    flags = timed(rows * step, {"adapt_after": timedelta(hours=2)}, x=values).flags
    assert flags[3000 : 3000 + lasting].all()
    assert flags[3000 + lasting + 60 :].mean() < 0.04


@pytest.mark.parametrize("rows", [10, 1000])
def test_a_duration_with_no_time_column_is_an_error(rng, run, rows):
    ran = run(as_csv(rng.normal(size=(rows, 2))), "--warmup", "2h")
    assert ran.code == 1
    assert "warmup is a duration, but no one column is plainly the time" in ran.err


def test_the_python_face_says_so_too(rng):
    with pytest.raises(ValueError, match="adapt_after is a duration"):
        FoMoDetector(adapt_after="2h").learn_many(rng.normal(size=(1000, 2)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--warmup", "2 fortnights"], "a duration such as 90m"),
        (["--adapt-after", "2h", "--time", "none"], "needs a time column"),
        (["--timezone", "Mars/Olympus"], "IANA name"),
        (["--time", "tiem"], "The columns are: time, note, x"),
        (["--time", "note"], "holds no dates"),
        (["--counters", "y"], "The columns are: time, note, x"),
    ],
)
def test_a_wrong_option_names_its_cause(rng, run, options, cause):
    frame = pd.DataFrame({"time": times(np.arange(300)), "note": "fine", "x": rng.normal(size=300)})
    ran = run(frame.to_csv(index=False), *options)
    assert ran.code
    assert cause in ran.err
