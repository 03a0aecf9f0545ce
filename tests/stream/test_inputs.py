"""Columns that are judged given others."""

import pickle

import numpy as np
import pandas as pd
import pytest

import fomostream
from fomostream import FoMoDetector
from fomostream.errors import InputError
from tests.helpers import autoregressive, times

ROWS, FAULT = 3000, slice(2700, 2760)


def turbine(rng, rows=ROWS):
    wind = np.abs(8 + 3 * autoregressive(rng, rows, 1, 0.95)[:, 0])
    wind[FAULT] = rng.normal(10, 0.5, len(wind[FAULT]))
    power = rng.normal(3000 / (1 + np.exp(9 - wind)) * rng.normal(1, 0.03, rows), 10)
    return pd.DataFrame({"time": times(600 * np.arange(rows)), "wind": wind, "power": power})


def opened(frame, since=1000, **options):
    found = fomostream.incidents(frame, **options)
    return [
        (each.record, [cause["name"] for cause in each.columns]) for each in found.itertuples() if each.record >= since
    ]


def assert_only_the_fault(found, column):
    assert [(FAULT.start <= record < FAULT.start + 10, names) for record, names in found] == [(True, [column])]


@pytest.mark.parametrize("temporal", ["auto", "off"])
def test_a_column_is_judged_by_a_curve_of_its_input(rng, temporal):
    frame = turbine(rng)
    frame.loc[frame.index[FAULT], "power"] *= 0.7
    scored = fomostream.score(frame, inputs="wind", temporal=temporal)
    assert scored.is_outlier[FAULT].mean() > 0.9
    assert scored.is_outlier[1000 : FAULT.start].mean() < 0.025
    assert not scored.reason.str.contains("wind").any()


def test_the_band_follows_the_curve_and_its_noise(rng):
    scored = fomostream.score(turbine(rng), inputs=["wind"], bands=["power"])[1000:]
    width = scored.power_high - scored.power_low
    assert 0.97 < scored.power.between(scored.power_low, scored.power_high).mean() < 0.999
    assert (scored.power_expected - 3000 / (1 + np.exp(9 - scored.wind))).abs().median() < 25
    assert width[scored.wind > 11].median() > 3 * width[scored.wind < 4].median()


def test_an_input_beyond_all_that_was_seen_widens_the_band_and_pages_nobody(rng):
    frame = turbine(rng)
    frame.loc[frame.index[FAULT], ["wind", "power"]] = np.c_[rng.normal(30, 1, 60), np.zeros(60)]
    scored = fomostream.score(frame, inputs="wind", bands=["power"])
    width = scored.power_high - scored.power_low
    assert width[FAULT].min() > 10 * width.median()
    assert opened(frame, inputs="wind") == []


@pytest.mark.parametrize("cell", [np.nan, 1e300, "offline"])
def test_an_input_that_is_missing_or_absurd_pages_nobody(rng, cell):
    frame = turbine(rng).astype({"wind": object})
    frame.loc[frame.index[FAULT], "wind"] = cell
    assert opened(frame, inputs="wind") == []


def test_a_category_can_be_an_input_and_a_new_one_is_no_fault(rng):
    mode, load = rng.choice(["eco", "boost"], ROWS // 20).repeat(20).astype(object), rng.uniform(20, 80, ROWS)
    current = rng.normal(load * np.where(mode == "eco", 0.4, 0.6), 0.3)
    mode[2000:2040] = "test"
    current[FAULT] += 3
    frame = pd.DataFrame({"mode": mode, "load": load, "current": current})
    assert_only_the_fault(opened(frame, inputs=["mode", "load"]), "current")


def test_counters_explain_each_other_by_their_rates(rng):
    requests = rng.poisson(np.exp(7 + 0.5 * autoregressive(rng, ROWS, 1)[:, 0]))
    chance = np.full(ROWS, 0.1)
    chance[FAULT] = 0.2
    totals = {"requests_total": requests.cumsum(), "misses_total": rng.binomial(requests, chance).cumsum()}
    frame = pd.DataFrame({"time": times(60 * np.arange(ROWS)), **totals})
    assert_only_the_fault(opened(frame, inputs="requests_total"), "misses_total")


def test_scores_are_the_same_alone_in_a_batch_and_after_a_restart(rng):
    frame, detector, scores = turbine(rng, 700).drop(columns="time"), FoMoDetector(inputs="wind"), []
    for index, record in enumerate(frame.to_dict("records")):
        detector = pickle.loads(pickle.dumps(detector)) if index == 500 else detector
        scores.append(detector.score_one(record))
        detector.learn_one(record)
    np.testing.assert_array_equal(scores, fomostream.score(frame, inputs="wind").score.fillna(0))
    assert list(detector.explain_one(record)) == list(detector.expected_one(record)) == ["power"]


def test_an_input_counts_though_it_is_not_among_the_columns(rng):
    frame = turbine(rng, 600)
    chosen = fomostream.score(frame.assign(other=rng.normal(size=600)), inputs="wind", columns="power")
    np.testing.assert_array_equal(chosen.score, fomostream.score(frame, inputs="wind").score)


@pytest.mark.parametrize(("inputs", "message"), [("wnid", "--inputs names 'wnid'"), ("wind,power", "no column")])
def test_inputs_that_cannot_be_meant_are_refused(rng, inputs, message):
    with pytest.raises(InputError, match=message):
        fomostream.score(turbine(rng, 400), inputs=inputs.split(","))
