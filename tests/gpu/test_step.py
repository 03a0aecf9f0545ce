"""The kernels against their definition in torch: each outcome, each report, and each field of each block."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from fomostream.block.layout import GROUP, Status, Verdict
from fomostream.stream.exchange import Like
from tests.gpu.helpers import Twins, fleet, follow, heads, series, wandering
from tests.helpers import DAY, FIXTURES, HOUR, times
from tests.model.torch_helpers import on_each_device

pytestmark = on_each_device


def test_faults_gaps_counters_and_calendars(rng, device):
    frame = fleet(rng, 6, 700)
    twins = Twins(device, frame[: 6 * 620])
    follow(twins, frame[6 * 620 :])
    assert all(key.block.columns["calendar"]["is_proved"].any() and key.schema.counters for key in twins.keys)
    assert (heads(twins, "status") == Status.ADOPTING).any()


def test_a_young_key_through_its_warm_up_and_the_merging_of_its_panes(rng, device):
    frame = series(wandering(rng, 145, 2, 1), times(60 * np.arange(145)))
    twins = Twins(device, frame[: 2 * 115], warmup=timedelta(minutes=120))
    before = heads(twins, "is_warm"), twins.keys[0].block.columns["panes"][0]
    follow(twins, frame[2 * 115 :])
    assert heads(twins, "is_warm").all() > before[0].any()
    assert twins.keys[0].block.columns["panes"][0] < before[1]


def test_a_full_context_with_a_period(rng, device):
    values = np.sin(np.arange(5400) / 11)[:, None, None] + wandering(rng, 5400, 2, 1) / 9
    values[-12:-9] += 5
    twins = Twins(device, (frame := series(values))[:-40], context_size=5000)
    follow(twins, frame[-40:])
    assert heads(twins, "period").all()
    assert heads(twins, "held").all()


@pytest.mark.parametrize(
    "settings",
    [
        {"adapt_after": "never", "warmup": 560},
        {"adapt_after": timedelta(hours=8)},
        {"temporal": "off"},
        {"model": str(FIXTURES / "checkpoint-1.safetensors")},
        {"model": str(FIXTURES / "checkpoint-2.safetensors")},
    ],
    ids=["pinned", "by time", "no order", "no time layer", "older time layer"],
)
def test_other_settings(rng, device, settings):
    frame = fleet(rng, 4, 700)
    follow(Twins(device, frame[: 4 * 620], **settings), frame[4 * 620 : 4 * 640])


def test_hints_and_verdicts(rng, device):
    frame, count = series(wandering(rng, 430, 6, 2)), 6 * 30
    frame.loc[6 * 390 :, "c0"] += 30 * (frame["key"] < 2)
    twins = Twins(device, frame[:-count])
    for key, verdict in zip(twins.keys, (Verdict.ACCEPTED, Verdict.CONFIRMED), strict=False):
        key.block.head["episode"]["verdict"] = verdict
    twins.keys[-1].block.head["table_leads"] = True
    hints = {
        "like": rng.choice(list(Like), count, p=[0.7, 0.1, 0.2]),
        "status": rng.choice(list(Status), count, p=[0.8, 0.05, 0.1, 0.03, 0.02]),
        "is_novel": rng.random(count) < 0.1,
        "has_table": rng.random(count) < 0.5,
        "table_logit": rng.normal(-4, 2, count),
        "boost": rng.random(count),
    }
    follow(twins, frame[-count:], **hints)


@pytest.mark.parametrize("context_size", [2, 50])
def test_columns_that_are_constant_rare_or_counts_in_a_tiny_context(rng, device, context_size):
    columns = [
        np.full((330, 2), 7.0),
        rng.random((330, 2)) < 0.02,
        rng.poisson(2, (330, 2)),
        1e6 + rng.random((330, 2)),
    ]
    values = np.stack(columns, 2)
    values[-8:-6, 0, 0], values[-5:-2, 1] = 8, np.nan
    follow(Twins(device, (frame := series(values))[:-20], context_size=context_size, alpha=0.4), frame[-20:])


def test_gaps_are_remembered_into_the_next_stretch(rng, device):
    values = wandering(rng, 1005, 2, 2)
    values[900:905, :, 0] = values[950:953, :, 0] = values[997:, 0, 0] = np.nan
    twins = Twins(device, (frame := series(values))[:-20])
    follow(twins, frame[-20:])
    assert twins.keys[0].block.columns["gaps"]["older"][0].tolist() == [5, 3]


def test_more_columns_than_a_group(rng, device):
    values = wandering(rng, 210, 2, GROUP + 3) + wandering(rng, 210, 2, 1)
    values[-4, 0, 5], values[-3, 1, :3] = 40, [1e300, -1e300, np.nan]
    follow(Twins(device, (frame := series(values))[:-20]), frame[-20:])


@pytest.mark.parametrize("kind", ["local", "offset", "microseconds"])
def test_stamps_that_repeat_jump_and_pass_the_end_of_summer_time(rng, device, kind):
    seconds = 1200.0 * np.arange(-300, 20)
    seconds[-10:] += [0, -1200, -5000, 0, 400 * DAY, 0, 9 * HOUR, 9 * HOUR, 9 * HOUR + 4800, 0]
    stamps = (pd.Timestamp("2025-10-25 23:00Z") + pd.to_timedelta(seconds, "s")).tz_convert("Europe/Berlin")
    written = {
        "local": stamps.strftime("%Y-%m-%d %H:%M:%S"),
        "offset": stamps.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "microseconds": stamps.as_unit("us").asi8 + 123_457.0,
    }[kind]
    frame = series(wandering(rng, 320, 2, 1), written).assign(sent_total=np.arange(640.0) ** 1.5)
    frame.loc[len(frame) - 2 :, "time"] = None
    twins = Twins(device, frame[:-40], timezone="Europe/Berlin")
    follow(twins, frame[-40:])
    assert heads(twins, "has_clock").all()


def test_records_that_are_days_apart_fill_in_the_calendar(rng, device):
    frame = series(wandering(rng, 110, 2, 1), times(DAY * np.cumsum(rng.integers(1, 4, 110))))
    twins = Twins(device, frame[:-20])
    follow(twins, frame[-20:])
    assert np.isfinite(twins.keys[0].block.columns["calendar"]["means"]).mean() > 0.9
