"""A typed column must give the bits that its cells give one by one."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fomostream import frames
from fomostream.schema.cells import encode
from fomostream.schema.columns import encode_column
from fomostream.schema.stamps import UNDATED

ZONES = [None, "UTC", "+05:30", "Europe/Berlin", "Australia/Lord_Howe", "America/St_Johns"]


def assert_same(records, cells):
    expected = encode([""], cells, len(cells))
    assert records.values.tobytes() == expected.values.tobytes()
    assert records.labels == expected.labels


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize(("unit", "per_second"), [("s", 1), ("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
def test_stamps_keep_their_wall_clock_and_offset_through_changes_of_the_clocks(rng, zone, unit, per_second):
    # Berlin's clocks went back at the first of these.
    seconds = np.r_[1_761_440_400 + 900 * np.arange(-200, 200), rng.integers(-(10**9), 2 * 10**9, 400)]
    ticks = seconds * per_second + rng.integers(per_second, size=len(seconds))
    column = pa.array(ticks, pa.timestamp(unit, zone), mask=rng.random(len(ticks)) < 0.1)[3:]
    assert_same(encode_column(column), column.to_pylist())


@pytest.mark.parametrize(
    "column",
    [
        pa.array([0.5, None, -1e200, 1e200, np.inf, np.nan, 3.0]),
        pa.array([date(2025, 2, 3), None, date(1, 1, 1), date(1969, 12, 31)]),
        pa.array(["first", "on", None, "", "12 ms", "2025-02-03 10:00", "on", " 7", "true", "a\nb"]),
        pa.array([None, None], pa.large_string()),
        pa.array([None], pa.timestamp("us", "UTC")),
    ],
)
def test_numbers_dates_and_text(column):
    assert_same(encode_column(column[1:]), column[1:].to_pylist())


def test_a_stamp_beyond_the_calendar_is_undated():
    column = pa.array([-(2**62), 2**62], pa.timestamp("s", "Europe/Berlin"))
    assert encode_column(column).values.tolist() == [[UNDATED], [UNDATED]]


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, lambda frame: pd.concat([frame[:7], frame[7:]]), pl.from_pandas, pa.Table.from_pandas]
)
def test_a_frame_s_stamps_and_text_are_not_read_one_by_one(monkeypatch, convert):
    time = pd.date_range("2025-10-25", periods=60, freq="h", tz="Europe/Berlin")
    frame = pd.DataFrame({"time": time, "mode": ["a", None, "b"] * 20, "kind": pd.Categorical(["x", "y", None] * 20)})
    monkeypatch.delattr(frames, "_cells")
    assert_same(frames.from_table(convert(frame)), frame.to_numpy(object).ravel().tolist())


@pytest.mark.parametrize("odd", [7, b"on", "\udcff", date(2025, 2, 3)])
def test_text_with_a_late_cell_of_another_kind_is_read_one_by_one(odd):
    cells = ["on"] * 200 + [odd]
    assert_same(frames.from_table(pd.DataFrame({"mode": pd.Series(cells, dtype=object)})), cells)
