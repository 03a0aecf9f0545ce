"""The step's statistics against definitions that are written apart from it."""

import numba
import numpy as np
import pandas as pd
import pytest

from fomostream.block.layout import MONTHS, Status
from fomostream.compiled.scalars import highest
from fomostream.evidence import STATISTICS, Trait
from fomostream.evidence import Statistic as S
from fomostream.settings import Settings
from fomostream.signals import matches
from fomostream.signals.filters import STRETCH
from fomostream.signals.jobs import month_row
from fomostream.stream.passes import Pass
from fomostream.stream.step import Do
from tests.helpers import Stream, autoregressive, records

PAST = 1500


def followed(values, past=PAST, **settings):
    """The key, and its columns' filters (records, columns) after each record from `past` on. All are admitted."""
    stream, filters = Stream(Settings(**settings), records(values[:past])), []
    for row in stream.key.align(records(values[past:])):
        done = Pass([stream.key], [1], row[None])
        done.hints["status"] = Status.ADMITTED
        done.run(Do.BOTH, stream.engine.rules, stream.engine.model)
        filters.append(stream.key.block.columns["filters"].copy())
    return stream.key, np.array(filters)


@pytest.mark.parametrize("columns", [1, 3, 8])
def test_matches_equal_a_brute_force_search_across_the_ring_s_wrap(rng, columns):
    values = autoregressive(rng, PAST + 1, columns)
    key, filters = followed(values, context_size=768)
    z = values / (key.block.columns["unit"] * key.block.columns["spread"])
    lags, rows = np.arange(matches.NEAREST_LAG + 1, 769), np.arange(PAST - 300, PAST + 1)
    squares = np.square(z[rows, None] - z[rows[:, None] - lags]).mean(axis=2)
    few = pd.DataFrame(squares.clip(max=matches.FARTHEST)).ewm(alpha=1 / matches.FEW, adjust=False).mean()
    assert filters["context_match_few"][0, 0] == pytest.approx(few.iloc[-1].min() ** 0.5, rel=0.02)
    assert key.block.head["few_lag"] == lags[few.iloc[-1].argmin()]


def test_a_record_that_was_held_out_is_no_match_in_the_context(rng):
    values = autoregressive(rng, 2400, 1, 0.99)
    # A chatter that is not gross, since the matches rest during such a fault.
    for start, stop in (2000, 2100), (2350, 2400):
        values[start:stop, 0] = np.resize([0.8, -0.8], stop - start)
    stream = Stream(Settings(), records(values[:2000]))
    done = Pass([stream.key], [400], stream.key.align(records(values[2000:])))
    done.hints["status"] = np.where(np.arange(400) < 100, Status.HELD, Status.ADMITTED)
    done.hints["status"][350:] = Status.HELD
    done.run(Do.BOTH | Do.UNREVIEWED, stream.engine.rules, stream.engine.model)
    filters = stream.key.block.columns["filters"][0]
    # The nearest stretch that ends in the context is off only in its last record.
    assert filters["context_match_few"] > 0.25 > 0.1 > filters["any_match_few"]


def test_filters_equal_their_definitions(rng):
    values = autoregressive(rng, PAST + 300, 3, 0.5) @ rng.normal(size=(3, 8)) + rng.normal(0, 0.3, (PAST + 300, 8))
    key, filters = followed(values)
    z = pd.DataFrame((values - key.block.columns["origin"]) / key.block.columns["unit"])
    # The filters get what was expected in place of a wild reading.
    is_tamed = ~np.isclose(filters["level"], z[PAST:], atol=1e-5)
    assert is_tamed.sum() <= 2
    z[PAST:] = np.where(is_tamed, filters["level"], z[PAST:])
    np.testing.assert_allclose(filters["change_1"], (z - z.rolling(3).median().shift())[PAST:], atol=1e-5)
    for name, defined in {
        "level_4": z.rolling(3).median().ewm(alpha=1 / 4, adjust=False).mean(),
        "roughness_32": z.diff().abs().ewm(alpha=1 / 32, adjust=False).mean(),
    }.items():
        # They are cut short where a quicker average says that the column is back.
        assert np.median(np.abs(filters[name] - defined[PAST:])) < 0.03
    others = np.c_[z.iloc[:, 1:], np.ones(len(z))]
    errors = z[0] - others @ np.linalg.lstsq(others, z[0])[0]
    assert np.corrcoef(filters["relation_error"][:, 0], errors[PAST:])[0, 1] > 0.97


def test_a_floor_and_a_ceiling_are_the_extremes_of_the_last_few_dozen_values(rng):
    key, filters = followed(values := rng.normal(size=(PAST + 200, 1)))
    z = pd.Series((values[:, 0] - key.block.columns["origin"]) / key.block.columns["unit"])
    for name, sign in ("floor", 1), ("ceiling", -1):
        shortest, longest = ((sign * z).rolling(count).min()[PAST:] for count in (STRETCH, 2 * STRETCH))
        assert (
            np.mean((longest - 1e-5 <= sign * filters[name][:, 0]) & (sign * filters[name][:, 0] <= shortest + 1e-5))
            == 1
        )


def test_scaled_errors_are_as_large_where_another_column_makes_the_noise_small(rng):
    load = autoregressive(rng, 4000, 1)[:, 0]
    _, filters = followed(np.c_[load, np.exp(-load) * rng.normal(size=4000)], 3000)
    plain, scaled = (
        np.abs(filters[name][load[3000:] < -0.5, 1]).mean() / np.abs(filters[name][load[3000:] > 0.5, 1]).mean()
        for name in ("forecast_error", "scaled_error")
    )
    assert plain > 5
    assert 0.5 < scaled < 2


def test_the_ends_of_months_are_those_of_the_gregorian_calendar():
    days = pd.date_range("1999-12-01", "2104-12-31")
    found = numba.njit(lambda ordinals: [month_row(day) for day in ordinals])
    ends, rows = np.transpose(found(np.array([day.toordinal() for day in days])))
    np.testing.assert_array_equal(ends, np.select([days.is_month_start, days.is_month_end], [0, 1], -1))
    assert set(np.diff(rows[ends == 0]) % MONTHS) == {1}


def test_the_forecast_is_about_as_good_as_the_best_one(rng):
    key, filters = followed(autoregressive(rng, PAST + 2000, 2, 0.9))
    assert (filters["forecast_error"] * key.block.columns["unit"]).std() < 1.1 * np.sqrt(1 - 0.9**2)


@pytest.mark.parametrize("period", [7, 50, 288, 600])
def test_the_period_is_found(rng, period):
    values = (np.arange(4000)[:, None] % period / period) ** 3 + rng.normal(0, 0.05, (4000, 1))
    found = followed(values, 3999)[0].block.head["period"]
    assert found > 0
    assert abs((found + period / 2) % period - period / 2) <= period / 500


def test_evidence_is_the_log_of_how_far_out_a_statistic_is(rng):
    stream = Stream(None, records(autoregressive(rng, PAST, 1)))
    done = Pass([stream.key], [3], np.array([[1e2], [1e3], [1e4]]))
    done.evidence = np.empty((3, 1, 2 * STATISTICS), np.float32)
    done.run(Do.SCORE, stream.engine.rules, stream.engine.model)
    np.testing.assert_allclose(
        np.diff(done.evidence[:, 0, [S.LEVEL, STATISTICS + S.LEVEL]], axis=0), np.log(10), rtol=0.02
    )


def test_a_trend_may_go_further_and_a_steady_series_may_not(rng):
    values = np.c_[rng.normal(size=PAST), np.linspace(0, 30, PAST) + rng.normal(size=PAST)]
    steady, trend = followed(values, PAST - 1)[0].block.columns["traits"][:, Trait.WANDER, S.LEVEL]
    assert steady < 0.05
    assert trend > 1


def test_the_highest_of_each_rank_is_that_of_a_sort(rng):
    values = (rng.standard_cauchy(128) * rng.integers(0, 4, 128)).astype(np.float32)
    ranked = numba.njit(lambda values, size: [highest(values, size, rank) for rank in range(1, size + 1)])
    for size in (1, 31, 32, 100):
        assert ranked(values, size) == sorted(values[:size], reverse=True)


def test_a_column_that_has_stood_still_gets_no_huge_weights_from_its_first_burst():
    for burst in range(260, 300):
        (stream := Stream()).process(records(np.c_[np.arange(burst + 1) == burst, np.arange(burst + 1) % 7]))
        assert np.abs(stream.key.block.columns["forecast"]).max() < 100
