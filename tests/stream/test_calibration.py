import numpy as np
import pytest

from fomostream.settings import Settings
from tests.helpers import Stream, autoregressive, flags, records, stream


@pytest.mark.parametrize(("columns", "memory"), [(8, 0), (1, 0), (1, 0.9), (8, 0.9)])
def test_a_steady_stream_is_flagged_at_alpha_in_every_quarter(rng, columns, memory):
    p_values = stream(autoregressive(rng, 40_000, columns, memory)).p_values[256:]
    for quarter in np.array_split(p_values, 4):
        assert 0.005 < np.mean(quarter <= 0.01) < 0.02
    assert 0.0002 < np.mean(p_values <= 0.001) < 0.002
    assert np.mean(p_values <= 0.2) == pytest.approx(0.2, abs=0.03)


def daily(rng, period, drift=0.0):
    time = np.arange(12_000)[:, None]
    return (
        np.sin(2 * np.pi * time / period + np.arange(3))
        + drift * np.sin(time / 5000)
        + rng.normal(0, 0.15, (12_000, 3))
    )


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda rng: rng.lognormal(size=(12_000, 4)), id="long tails"),
        pytest.param(lambda rng: rng.poisson(1, (12_000, 2)), id="counts"),
        pytest.param(lambda rng: rng.random((12_000, 1)) < 0.1, id="one flag"),
        pytest.param(lambda rng: autoregressive(rng, 12_000, 1, 0.95), id="AR(0.95), one column"),
        pytest.param(lambda rng: autoregressive(rng, 12_000, 8, 0.95), id="AR(0.95), eight columns"),
        pytest.param(lambda rng: rng.normal(10 * (np.arange(12_000)[:, None] % 100 < 40), 0.3), id="on and off"),
        pytest.param(lambda rng: daily(rng, 288), id="short day"),
        pytest.param(lambda rng: daily(rng, 1440), id="long day"),
    ],
)
def test_clean_streams_are_flagged_at_about_alpha(rng, make):
    assert 0.004 < flags(make(rng))[256:].mean() < 0.02


@pytest.mark.parametrize("kind", ["cycle", "noise"])
def test_p_values_hold_while_the_stream_s_start_leaves_the_context(rng, kind):
    p_values = stream(daily(rng, 288) if kind == "cycle" else rng.normal(size=(16_000, 8))).p_values[6000:]
    for part in np.array_split(p_values, 3):
        assert np.mean(part <= 0.01) < 0.02
        assert 0.05 < np.mean(part <= 0.2) < 0.35


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda rng: daily(rng, 288, drift=3), id="days in a season"),
        pytest.param(lambda rng: rng.normal(size=30_000).cumsum(), id="a random walk"),
    ],
)
def test_a_stream_that_keeps_leaving_its_range_is_flagged_at_a_few_times_alpha(rng, make):
    assert 0.003 < flags(make(rng))[256:].mean() < 0.06


AWKWARD = {
    "heavy tails": lambda rng, n: rng.standard_t(2.2, n),
    "skewed": lambda rng, n: rng.lognormal(0, 1.3, n),
    "slow": lambda rng, n: autoregressive(rng, n, 1, 0.985),
    "counts at a changing rate": lambda rng, n: rng.poisson(np.exp(1.5 + 0.7 * autoregressive(rng, n, 1, 0.98))),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_alpha_is_the_rate_on_awkward_streams(rng, kind):
    # Their rare values come in clusters, so one stream shows little of the rate.
    p_values = np.array([stream(AWKWARD[kind](rng, 50_000)).p_values[5000:] for _ in range(2)])
    assert 0.005 < np.mean(p_values <= 0.01) < 0.02
    assert 0.001 / 3 < np.mean(p_values <= 0.001) < 0.003


@pytest.mark.parametrize("warmup", [2, 5, 20, 60])
def test_a_tiny_context_knows_that_it_knows_little(rng, warmup):
    p_values = np.array([stream(rng.normal(size=(400, 2)), warmup=warmup).p_values[warmup:] for _ in range(10)])
    assert np.mean(p_values <= 0.01) < 0.02
    assert np.mean(p_values[:, :20] <= 0.01) < 0.02
    assert np.mean(p_values <= 0.2) > 0.08


@pytest.mark.parametrize("temporal", ["auto", "off"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_copies_of_known_good_rows_are_no_stranger_than_new_rows(rng, temporal, shuffled):
    engine = Stream(Settings(temporal=temporal), records(known := rng.normal(size=(4000, 3))))
    copies = rng.permutation(known) if shuffled else known
    assert engine.process(records(copies[:1500])).flags.mean() < 0.02


def test_alpha_changes_flags_but_not_scores(rng):
    values = rng.normal(size=(2000, 2))
    strict, lax = stream(values, alpha=0.001), stream(values, alpha=0.1)
    np.testing.assert_array_equal(strict.scores, lax.scores)
    assert strict.flags.sum() < lax.flags.sum() / 10
