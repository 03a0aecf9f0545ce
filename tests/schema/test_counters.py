import re

import numpy as np
import pytest

from fomostream.schema.counters import is_counter
from tests.helpers import autoregressive, reasons, stream, timed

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


@pytest.mark.parametrize("apart", [100, 600])
@pytest.mark.parametrize(("gains", "digits"), [((3, 8), -1), ((30, 80), -1), ((3, 8), 0), ((3, 8), 9)])
def test_a_level_that_a_historian_interpolated_is_no_counter_though_it_rises(rng, apart, gains, digits):
    stored = np.arange(0, ROWS + apart, apart)
    pressure = np.interp(np.arange(ROWS), stored, 1.2e7 + apart * rng.uniform(*gains, len(stored)).cumsum())
    pressure[2500:] -= 1e6
    results = timed(SECONDS, STRICT, pressure=pressure.round(digits), heat=rng.normal(size=ROWS))
    assert reasons(results)[2500].startswith(f"pressure={pressure[2500].round(digits):.15g} (")


@pytest.mark.parametrize(
    ("name", "gains"),
    [
        ("errors", lambda rng: rng.poisson(0.1, 1000)),
        ("jobs", lambda rng: np.arange(1000) % 20 == 0),
        ("logins", lambda rng: rng.poisson(2, 1000)),
        ("written", lambda rng: 4096 * rng.poisson(3, 1000) * (np.arange(1000) % 200 < 40)),
        ("water", lambda rng: 40 + 8 * autoregressive(rng, 1000, 1, 0.99)[:, 0]),
        ("energy_kwh", lambda rng: np.full(1000, 5.4)),
    ],
)
def test_totals_that_are_slow_bursty_or_smooth_are_still_counters(rng, name, gains):
    assert is_counter(name, (5e4 + gains(rng).cumsum()).round(), SECONDS[:1000].astype(float))
