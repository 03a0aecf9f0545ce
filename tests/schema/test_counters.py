import re

import numpy as np
import pytest

from tests.helpers import reasons, stream, timed

ROWS = 3000
SECONDS = np.arange(ROWS) * 30
STRICT = {"alpha": 0.001}

GAINS = {
    "requests_total": lambda rng: rng.poisson(300, ROWS),
    "bytes_sent": lambda rng: rng.normal(4e6, 1e5, ROWS).round(),
    "energy_kwh": lambda rng: rng.normal(0.5, 0.02, ROWS),
}


@pytest.mark.parametrize("name", GAINS)
@pytest.mark.parametrize("change", [0, 3], ids=["stall", "surge"])
def test_a_change_of_rate_is_flagged_and_the_reason_gives_the_rate(rng, name, change):
    gains = GAINS[name](rng)
    usual = gains.mean() / 30
    gains[2500:2520] *= change
    results = timed(SECONDS, STRICT, cpu=rng.normal(size=ROWS), **{name: gains.cumsum()})
    assert results.flags[2500:2520].all()
    seen, expected = re.match(rf"{name}=(\S+)/s \(expected (\S+)/s", reasons(results)[2500]).groups()
    assert (float(seen), float(expected)) == pytest.approx((change * usual, usual), rel=0.2)


@pytest.mark.parametrize("name", GAINS)
def test_restarts_missed_scrapes_repeats_and_late_records_are_no_news(rng, name):
    totals = GAINS[name](rng).cumsum()
    totals[1000:] -= totals[999]
    totals[2000:] -= totals[2000]
    order = np.r_[:1500, 1501:1700, 1730:2200, 2199:2400, 2401, 2400, 2402:ROWS]
    flagged = order[timed(SECONDS[order], STRICT, **{name: totals[order]}).flags]
    assert not np.isin(flagged, [1000, 1001, 1501, 1730, 2000, 2001, 2199, 2200, 2400, 2401, 2402]).any()
    assert len(flagged) < 20


def test_a_wrap_is_no_news(rng):
    totals = (4e9 + rng.normal(4e6, 1e5, ROWS).round().cumsum()) % 2**32
    wraps = np.flatnonzero(np.diff(totals) < 0) + 1
    assert len(wraps) == 3
    assert not timed(SECONDS, STRICT, octets=totals).flags[np.r_[wraps, wraps + 1]].any()


def test_a_dip_in_a_count_that_only_rises_is_flagged(rng):
    members = 10_000 + rng.poisson(50, ROWS).cumsum()
    members[2500] -= 3000
    results = timed(SECONDS, STRICT, price=rng.normal(size=ROWS), members=members)
    assert reasons(results)[2500].startswith("members=-")


@pytest.mark.parametrize(
    ("name", "step"), [("n", 1), ("", 1), ("batch", 10), ("order_id", None), ("offset", None), ("uptime", 30)]
)
def test_row_numbers_and_ids_pass_through(rng, name, step):
    load, cells = rng.normal(size=ROWS), (np.full(ROWS, step) if step else rng.integers(1, 9, ROWS)).cumsum()
    np.testing.assert_array_equal(timed(SECONDS, load=load).scores, timed(SECONDS, load=load, **{name: cells}).scores)


def test_counters_can_be_turned_off_or_named_where_there_is_no_time(rng):
    load, gains = rng.normal(size=ROWS), rng.poisson(300, ROWS)
    gains[2500] = 0
    assert not timed(SECONDS, {"counters": ("none",), **STRICT}, load=load, total=gains.cumsum()).flags[2500]
    assert reasons(stream(np.c_[load, gains.cumsum()], counters=("c1",)))[2500].startswith("c1=0/record (expected ")
