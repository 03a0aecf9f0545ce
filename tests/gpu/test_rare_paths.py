"""The kernels against torch on paths that ordinary streams seldom take. Each test shows that its path is taken."""

from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
import torch

from fomostream.block.layout import Pattern, Status
from fomostream.cause import Symptom
from fomostream.evidence import Statistic
from fomostream.gpu.step import tick
from fomostream.schema.angles import TURN
from fomostream.signals.filters import MOST_STUCK
from fomostream.stream.admission import UNUSUAL
from fomostream.stream.commit import LONGEST_TAMED
from tests.gpu.helpers import Twins, fleet, follow, heads, series, wandering
from tests.helpers import times
from tests.model.torch_helpers import on_each_device

pytestmark = on_each_device


@pytest.fixture
def seen(monkeypatch):
    """By its path in `pending`, what the ticks have worked out: (ticks, keys, columns)."""
    ticks, score = [], tick.score

    def spy(*given):
        ticks.append((pending := score(*given), given[-1].clone()))
        return pending

    monkeypatch.setattr(tick, "score", spy)
    # A graph would run no Python.
    monkeypatch.setattr("fomostream.gpu.devices.Gpu.repeatable", lambda _, work: work)
    return lambda path: torch.stack([attrgetter(path)(each)[mask[:, 0]] for each, mask in ticks]).cpu().numpy()


def columns(twins):
    return np.stack([key.block.columns for key in twins.keys])


@pytest.mark.parametrize("earlier", [0, 5000], ids=["at two", "after midnight"])
def test_nightly_jobs_that_are_loose_or_punctual_and_bursts_that_are_none(rng, device, seen, earlier):
    seconds, days = 1200.0 * np.arange(12 * 72 + 12), 13
    values = rng.normal(50, 1, (days, 72, 4))
    loose = np.r_[np.resize([4, 8, 6, 9, 5, 7], days - 1), 6]
    for day, start in enumerate(loose):
        values[day, start : start + 2, :2] += [40, -40]
        values[day, 6:8, 2] += 40
        values[day, rng.integers(0, 9) :: 9, 3] += 40
    values[-1, 7, 2] = np.nan
    frame = series(values.reshape(-1, 4, 1)[: len(seconds)], times(seconds - earlier))
    twins = Twins(device, frame[: -4 * 10])
    follow(twins, frame[-4 * 10 :])
    assert seen("cell.is_in_job").any(0).ravel().tolist() == [True, True, True, False]
    assert (columns(twins)["calendar"]["patterns"].ravel() & Pattern.JOB > 0).tolist() == [True, True, True, False]
    # Only a loose job gets room for the whole of its size.
    assert ((seen("cell.room") * seen("cell.is_in_job")).max(0).ravel()[:3] > 5).tolist() == [True, True, False]


def test_the_last_day_of_a_month_and_the_first(rng, device, seen):
    # A record after midnight fills in slots of both days.
    stamps = pd.date_range("2025-01-29 01:30", "2025-05-01 11:00", freq="3h")
    values = rng.normal(50, 1, (len(stamps), 3, 1))
    values[stamps.is_month_start, 0] += 40
    values[stamps.is_month_end, 1] -= 40
    twins = Twins(device, (frame := series(values, stamps))[: -3 * 13])
    follow(twins, frame[-3 * 13 :])
    assert np.sign(seen("cell.usual.monthly")[..., 0]).tolist() == [[0, 0, 0]] + [[0, -1, 0]] * 8 + [[1, 0, 0]] * 4
    assert (columns(twins)["calendar"]["month_days"] > 0).all()


def test_angles_that_cross_north_and_that_go_all_the_way_round(rng, device, seen):
    turning = np.arange(320)[:, None] * [0, 19, -23]
    frame = series(wandering(rng, 320, 3, 1)).assign(wind_dir=rng.normal(turning, 10).ravel() % TURN)
    twins = Twins(device, frame[: -3 * 20])
    follow(twins, frame[-3 * 20 :])
    (angle,) = np.flatnonzero(columns(twins)["is_angle"].all(0))
    assert len(np.unique(seen("cell.offset")[:, 0, angle])) == 2
    # Half a turn from its origin, the value itself leaps, and the filters go with it.
    leaps = np.abs(np.diff(seen("cell.raw")[..., angle], axis=0)) * columns(twins)["unit"][:, angle] > TURN / 2
    assert leaps.any(0).tolist() == [False, True, True]


@pytest.mark.parametrize("name", ["load", pytest.param("work", marks=pytest.mark.slow)])
def test_inputs(rng, device, seen, name):
    frame = fleet(rng, 2, 500)[: 2 * 310]
    frame["heat"] += frame["load"] * rng.normal(0.2, 0.02, len(frame))
    frame.loc[[2 * 302, 2 * 303], name] = frame.loc[2 * 305, "heat"] = np.nan
    frame.loc[2 * 307, name] += 900
    twins = Twins(device, frame[: 2 * 300], inputs=(name,))
    follow(twins, frame[2 * 300 :])
    is_input = np.array(twins.keys[0].schema.numeric) == name
    assert ((columns(twins)["panes"] == 0) == is_input).all()
    assert seen("cell.is_missing")[..., is_input].all()
    # An input that is missing, or far from all that it has been, leaves more room.
    spreads = twins.reports["spread"][:10, twins.keys[0].schema.numeric.index("heat")]
    assert spreads[[3, 7]].min() > 1.02 * spreads[0]


@pytest.mark.parametrize("length", [6, pytest.param(LONGEST_TAMED + 6, marks=pytest.mark.slow)])
def test_a_gross_fault_stays_out_of_the_filters_while_it_is_short(rng, device, seen, length):
    values = wandering(rng, 304 + length, 2, 1)
    values[301 : 301 + length] += 40
    twins = Twins(device, (frame := series(values))[:600], adapt_after=200)
    follow(twins, frame[600:604])
    # Once the fault has begun, this key's p-values are stretched, so only its logits can hold the rest out.
    calibrator = twins.keys[1].block.head["calibrator"]
    calibrator["scores"][:60] = calibrator["anchor"] = 1000
    follow(twins, frame[604:])
    is_tamed = seen("cell.value") != seen("cell.raw")
    assert (is_tamed[1 : 1 + length].sum(0) == min(length, LONGEST_TAMED + 1)).all()
    assert (seen("p_value")[2:, 1] > UNUSUAL).all()
    assert ((heads(twins, "status") == Status.HELD).sum(1) >= length).all()


def test_a_column_is_stuck_for_longer_inside_its_range_than_at_its_end(rng, device):
    values = rng.normal(size=(400, 2, 1)).clip(min=0)
    values[320:] = [[0.5], [0]]
    twins = Twins(device, (frame := series(values))[:-20], adapt_after=200)
    follow(twins, frame[-20:])
    inside, at_end = columns(twins)["filters"]["stuck"].ravel()
    assert inside > at_end == pytest.approx(MOST_STUCK)


def test_a_floor_that_has_risen_and_a_ceiling_that_has_fallen_are_to_blame(rng, device, seen):
    values = rng.normal(size=(560, 1, 1)).clip(min=0)
    values[510:] += 0.2
    twins = Twins(device, (frame := series(values * [[1], [-1]]))[:-20])
    follow(twins, frame[-20:])
    assert seen("cell.evidence")[-1, :, 0, 1].argmax(1).tolist() == [Statistic.FLOOR, Statistic.CEILING]
    assert twins.reports["symptom"][[9, 19], 0].tolist() == [Symptom.HIGH, Symptom.LOW]
