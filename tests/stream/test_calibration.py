import numpy as np
import pytest

from tests.helpers import autoregressive, flags, stream


def test_a_steady_stream_is_flagged_at_alpha_in_every_quarter(rng):
    p_values = stream(rng.normal(size=(40_000, 8))).p_values[256:]
    for quarter in np.array_split(p_values, 4):
        assert 0.005 < np.mean(quarter <= 0.01) < 0.02
    assert 0.0005 < np.mean(p_values <= 0.001) < 0.002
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
        pytest.param(lambda rng: daily(rng, 288, drift=3), id="days in a season"),
    ],
)
def test_clean_streams_stay_under_three_times_alpha(rng, make):
    assert flags(make(rng))[256:].mean() < 0.03


def test_alpha_changes_flags_but_not_scores(rng):
    values = rng.normal(size=(2000, 2))
    strict, lax = stream(values, alpha=0.001), stream(values, alpha=0.1)
    np.testing.assert_array_equal(strict.scores, lax.scores)
    assert len(strict.reasons) < len(lax.reasons) / 10
