"""The compiled signals, against plain NumPy and pandas."""

import numpy as np
import pandas as pd
import pytest

from fomostream.compiled.pinned import alone
from fomostream.evidence import STATISTICS
from fomostream.evidence import Statistic as S
from fomostream.signals import matching
from fomostream.signals.scales import BULK, HIGH, LOW, TAIL, place, wander
from fomostream.signals.timeline import Timeline, trace
from tests.helpers import autoregressive

PAST = 1200


def followed(values, members=None, reach=2000):
    members = np.arange(PAST) if members is None else members
    timeline = Timeline(values[:PAST], members, np.full((PAST, matching.MATCHES), np.nan, np.float32), reach)
    timeline.forget(len(values) - PAST)
    return timeline, follow(timeline, values[PAST:]), (values - timeline.centre) / timeline.spread


def follow(timeline, values):
    return trace([timeline], alone(len(values)), values, None, values.copy())


@pytest.mark.parametrize("columns", [1, 5, 20, 40])
def test_matches_equal_a_brute_force_search(rng, columns):
    values, members = autoregressive(rng, PAST + 100, columns), np.r_[:500, 700:PAST]
    _, trace, z = followed(values, members, reach=768)
    lags, rows = np.arange(matching.NEAREST_LAG + 1, matching.NEAREST_LAG + 769), np.arange(PAST - 200, len(z))
    squares = np.square(z[rows, None] - z[rows[:, None] - lags]).mean(axis=2)
    few = pd.DataFrame(squares.clip(max=matching.FARTHEST)).ewm(alpha=1 / matching.FEW, adjust=False).mean().to_numpy()
    outside = np.where(np.isin(rows[:, None] - lags, members), 0, np.inf)
    for statistic, distances in [
        (S.CONTEXT_MATCH_1, squares + outside),
        (S.CONTEXT_MATCH_FEW, few + outside),
        (S.ANY_MATCH_FEW, few),
    ]:
        np.testing.assert_allclose(
            trace.statistics[:, statistic, 0], np.sqrt(distances[200:].min(axis=1)), rtol=2e-3, atol=2e-4
        )
    assert np.mean(trace.matches[:, matching.FEW_LAG] == lags[(few + outside)[200:].argmin(axis=1)]) > 0.95


def test_filters_equal_their_definitions(rng):
    values = autoregressive(rng, PAST + 300, 3, 0.5) @ rng.normal(size=(3, 18)) + rng.normal(0, 0.3, (PAST + 300, 18))
    _, trace, z = followed(values)
    z = pd.DataFrame(z)
    for statistic, expected in {
        S.LEVEL: z,
        S.LEVEL_4: z.rolling(3).median().ewm(alpha=1 / 4, adjust=False).mean(),
        S.CHANGE_1: z - z.rolling(3).median().shift(),
    }.items():
        np.testing.assert_allclose(trace.statistics[:, statistic, :18], expected[PAST:], atol=1e-4)
    weights = np.linalg.lstsq(z.iloc[:PAST, :17], z.iloc[:PAST, 17])[0]
    error = z.iloc[PAST:, 17] - z.iloc[PAST:, :17] @ weights
    assert np.corrcoef(trace.statistics[:, S.RELATION_ERROR, 17], error)[0, 1] > 0.98


def test_the_forecast_is_about_as_good_as_the_best_one(rng):
    timeline, trace, _ = followed(autoregressive(rng, PAST + 2000, 2, 0.9))
    assert (trace.statistics[:, S.FORECAST_ERROR, :2] * timeline.spread).std() < 1.1 * np.sqrt(1 - 0.9**2)


@pytest.mark.parametrize("period", [7, 24, 288])
def test_the_period_is_found(rng, period):
    values = (np.arange(PAST + 1)[:, None] % period / period) ** 3 + rng.normal(0, 0.05, (PAST + 1, 1))
    assert followed(values)[0].filters.period % period == 0


@pytest.mark.parametrize("columns", [4, 140])
def test_batching_changes_no_bit(rng, columns):
    values = autoregressive(rng, PAST + 150, columns)
    values[rng.random(values.shape) < 0.02] = np.nan
    whole, timeline = followed(values)[1], followed(values[: PAST + 1])[0]
    for row, expected in zip(values[PAST + 1 :, None], whole.statistics[1:], strict=True):
        timeline.forget(1)
        np.testing.assert_array_equal(follow(timeline, row).statistics[0, :, :columns], expected[:, :columns])


def test_evidence_is_the_log_of_how_far_out_a_statistic_is(rng):
    values = autoregressive(rng, PAST + 100, 3)
    values[PAST + 50 :] *= 40
    timeline, trace, _ = followed(values)
    median, per_unit, usual = timeline.scales
    off = trace.statistics - median
    out = [np.abs(off) * np.where(off > 0, per_unit[scale, HIGH], per_unit[scale, LOW]) for scale in (BULK, TAIL)]
    assert usual.shape[0] == 2 * STATISTICS
    np.testing.assert_allclose(place(timeline.scales, trace.statistics), np.log1p(np.hstack(out)) - usual, atol=2e-5)


def test_a_trend_may_go_further_and_a_steady_series_may_not(rng):
    steady, trend = wander(np.array([rng.normal(size=256), np.linspace(-1.7, 1.7, 256)]), 1000)
    assert steady == 0
    assert trend > 3
