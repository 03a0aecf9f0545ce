import numpy as np
import pandas as pd
import pytest

import fomostream
from fomostream import FoMoDetector
from tests.helpers import DAY, autoregressive, noisy, office, stream, timed

KINDS = {
    "noise": lambda rng, n: rng.normal(1e6, 1, n),
    "slow": lambda rng, n: autoregressive(rng, n, 1, 0.99)[:, 0],
    "skewed": lambda rng, n: rng.lognormal(0, 1, n),
    "a cycle": lambda rng, n: np.sin(np.arange(n) / 15) + rng.normal(0, 0.05, n),
}


@pytest.mark.parametrize("alpha", [0.1, 0.01, 0.001])
@pytest.mark.parametrize("kind", KINDS)
def test_a_band_holds_all_but_alpha_of_the_normal_values(rng, kind, alpha):
    values = KINDS[kind](rng, 30_000)
    _, low, high = stream(values, alpha=alpha, bands=("c0",)).bands["c0"][1000:].T
    assert alpha / 3 < np.mean((values[1000:] < low) | (values[1000:] > high)) < 2 * alpha


@pytest.mark.parametrize("kind", KINDS)
def test_during_a_fault_it_stays_where_normal_was(rng, kind):
    normal = KINDS[kind](rng, 3600)
    values = normal + 20 * normal.std() * (np.arange(3600) >= 3000)
    expected, _, high = stream(values, bands=("c0",)).bands["c0"][3000:].T
    assert np.all(values[3000:] > high)
    assert np.abs(expected - normal[3000:]).mean() < (0.3 if kind == "a cycle" else 1.5) * normal.std()


def test_it_follows_the_day_and_is_narrow_at_night(rng):
    seconds = np.arange(0, 30 * DAY, 600)
    usual, late = office(seconds), seconds > 22 * DAY
    expected, low, high = timed(seconds, {"bands": ("load",)}, load=noisy(rng, usual)).bands["load"].T
    assert np.median(np.abs(expected / usual - 1)[late]) < 0.03
    assert np.median((high - low)[late & (usual < 16)]) < np.median((high - low)[late & (usual > 80)]) / 2


def test_with_no_order_it_is_what_the_other_columns_predict(rng):
    values = rng.normal(size=(2000, 1)) * [1, 2] + rng.normal(0, 0.1, (2000, 2))
    expected, low, high = stream(values, temporal="off", bands=("c1",)).bands["c1"][1000:].T
    assert np.abs(expected - 2 * values[1000:, 0]).max() < 0.3
    assert np.median(high - low) < 2


def test_reasons_incidents_and_a_detector_have_the_same_numbers(rng):
    frame = pd.DataFrame({"heat": 50 + autoregressive(rng, 1030, 1)[:, 0], "mode": "on"})
    frame.loc[1000:, "heat"] += 15
    scored, detector, bands = fomostream.score(frame, bands=["heat"]), FoMoDetector(), []
    for x in frame.to_dict("records"):
        bands.append(detector.expected_one(x).get("heat", (np.nan,) * 3))
        detector.learn_one(x)
    np.testing.assert_array_equal(bands, scored[["heat_expected", "heat_low", "heat_high"]])
    said = scored.reason[1000:].str.extract(r"expected ([\d.]+)")[0].astype(float)
    np.testing.assert_allclose(said, scored.heat_expected[1000:], atol=0.05)
    ((blamed,),) = fomostream.incidents(frame)["columns"]
    assert blamed["expected"] == pytest.approx(scored.heat_expected[scored.score.idxmax()], abs=0.05)
