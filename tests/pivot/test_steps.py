"""When a record is whole, and what it holds."""

import json
from collections import Counter
from datetime import timedelta

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fomostream.pivot import steps
from fomostream.pivot.readings import Found, Reading
from fomostream.pivot.records import LATE, WILD, Pivot
from fomostream.settings import Routing, Settings
from fomostream.state.dialect import Dialect

START, YEAR = 28_000_000, 525_600


def pivoted(rows, cuts=(), finish=True, settings=None, **routing):
    """Rows are (minute, tag, value) and perhaps a key. At each cut it starts again from its state, as JSON."""
    routing = Routing(**{"pivot": "tag:value", "step": timedelta(minutes=1)} | routing)
    readings = [
        Reading(round(60_000 * (START + minute)), 0.0, "".join(key), tag, value, None, place)
        for place, (minute, tag, value, *key) in enumerate(rows)
    ]
    dialect, mades = Dialect(), []
    for start, stop in zip([0, *cuts], [*cuts, None], strict=True):
        pivot = Pivot(routing, settings or Settings(), json.loads(json.dumps(dialect.half_made)))
        for made in pivot.take(Found(readings[start:stop], [], [])):
            dialect.change_half_made(made.changes)
            mades.append(made)
    mades += pivot.finish() if finish else ()
    records = [record for made in mades for record in made.records]
    timed = [(pd.Timestamp(record.pop("time")).timestamp() // 60 - START, record) for record in records]
    return timed, sum((made.causes for made in mades), Counter())


def steady(minutes, tags="ab"):
    return [(minute + index / 10, tag, minute) for minute in minutes for index, tag in enumerate(tags)]


def plain(minutes):
    return [(minute, {"a": minute, "b": minute}) for minute in minutes]


def test_a_whole_record_is_closed_by_the_first_reading_of_the_next_step():
    assert pivoted([*steady(range(5)), (5, "a", 5)], finish=False) == (plain(range(5)), {})


def test_the_reading_with_the_latest_stamp_stands_for_its_step():
    assert pivoted([(0.5, "a", 2), (0.2, "a", 1)])[0] == [(0, {"a": 2})]


def test_a_tag_that_trails_the_others_is_waited_for():
    rows = [row for minute in range(6) for row in [(minute + 1, "a", minute + 1), (minute, "b", minute)]]
    assert pivoted([(0, "a", 0), *rows], finish=False) == (plain(range(5)), {})


def test_a_late_reading_is_counted_and_then_carried():
    records, causes = pivoted([*steady(range(3)), *steady(range(3, 8), "a"), (3, "b", 33), (8, "a", 8)])
    assert [record["b"] for _, record in records] == [0, 1, 2, 2, 2, 2, 2, 33, 33]
    assert causes == {LATE: 1}


def test_a_value_is_carried_for_a_bounded_time():
    records, _ = pivoted([(0, "b", 7), *steady(range(6), "a")], carry=timedelta(minutes=3))
    assert [record["b"] for _, record in records] == [7, 7, 7, 7, None, None]


def test_a_short_gap_is_filled_and_a_long_one_is_left():
    records, causes = pivoted(steady([0, 1, 4, 5, YEAR, YEAR + 1]))
    assert [minute for minute, _ in records] == [0, 1, 2, 3, 4, 5, YEAR, YEAR + 1]
    assert (records[3][1], causes) == ({"a": 1, "b": 1}, {})


def test_a_key_that_seldom_reports_has_its_records():
    records, _ = pivoted(steady(range(0, 6 * YEAR, YEAR), "a"), finish=False)
    assert [minute for minute, _ in records] == [YEAR, 2 * YEAR, 3 * YEAR]


@pytest.mark.parametrize("place", [0, 1, 21, 60])
@pytest.mark.parametrize("wild", [-50 * YEAR, 70 * YEAR])
def test_a_wild_stamp_costs_only_its_own_reading(place, wild):
    rows = steady(range(30))
    rows.insert(place, (wild, "a", -1))
    records, causes = pivoted(rows)
    assert (records, causes.total()) == (plain(range(30)), 1)


@pytest.mark.parametrize(("before", "late"), [(0, 1), (20, 0)])
def test_a_key_comes_back_from_a_clock_that_was_wrong_for_a_while(before, late):
    records, causes = pivoted(steady([*range(before), *range(YEAR, YEAR + 5), *range(25, 40)]))
    assert [each for each in records if 25 + late <= each[0] < YEAR] == plain(range(25 + late, 40))
    assert causes[LATE] == late


def test_readings_that_come_again_make_no_record_twice():
    assert pivoted(steady(range(5000)) + steady(range(5002))) == (plain(range(5002)), {LATE: 2 * 4999})


def test_scattered_stamps_hold_no_memory():
    rows = [row for minute in range(40) for row in [*steady([minute]), (YEAR * (minute + 1), "a", -1)]]
    records, causes = pivoted(rows, finish=False)
    assert records == plain(range(39))
    assert causes[WILD] >= 40 - steps.MOST_OPEN


def test_tags_are_bounded_and_those_long_gone_make_room(monkeypatch):
    monkeypatch.setattr(steps, "MOST_TAGS", 5)
    monkeypatch.setattr(steps, "MISSING_STEPS", 20)
    records, causes = pivoted(
        [row for minute in range(50) for row in [(minute, "a", 1), (minute + 0.5, f"t{minute}", 1)]]
    )
    assert max(len(record) for _, record in records) == 5
    assert min(int(tag[1:]) for tag in records[-1][1] if tag != "a") > 30
    assert causes == {"a new tag, past the limit of 1,000 tags for one key": 50 - 8}


def test_keys_are_bounded_and_a_forgotten_one_makes_room():
    rows = [(0, "a", 0, "old"), *((minute, "a", minute, "new") for minute in range(20))]
    kept, causes = pivoted(rows, key="pump", max_keys=1)
    assert (kept, causes.total()) == ([(0, {"pump": "old", "a": 0})], 20)
    records, _ = pivoted(rows, settings=Settings(forget_after=timedelta(minutes=10)), key="pump", max_keys=1)
    assert records == [(minute, {"pump": "new", "a": minute}) for minute in range(12, 20)]


def test_a_tag_with_the_name_of_the_time_or_the_key_keeps_its_own_column():
    records, _ = pivoted([(0, tag, n, "p") for n, tag in enumerate(["time", "pump", "tag.time", "tag.x"])], key="pump")
    assert records == [(0, {"pump": "p", "tag.time": 0, "tag.pump": 1, "tag.tag.time": 2, "tag.x": 3})]


@given(
    st.lists(
        st.tuples(
            st.sampled_from([0, 0, 0, 0, 0.5, -1, -3, 2, 15, YEAR, -YEAR]),
            st.sampled_from("abc"),
            st.sampled_from("pq"),
        ),
        min_size=40,
        max_size=90,
    )
)
def test_a_restart_at_any_reading_changes_nothing(draws):
    rows = [(place / 4 + shift, tag, place, key) for place, (shift, tag, key) in enumerate(draws)]
    assert pivoted(rows, range(1, len(rows)), key="pump") == pivoted(rows, key="pump")
