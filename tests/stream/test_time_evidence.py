import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fomostream import FoMoDetector
from tests.helpers import Stream, autoregressive, flags, reasons, records, stream

START, ROWS = 3000, 3400


def sensors(rng, kind, columns):
    if kind == "white":
        return rng.normal(size=(ROWS, columns))
    if kind == "autoregressive":
        return autoregressive(rng, ROWS, columns)
    return 1.4 * np.sin(2 * np.pi * np.arange(ROWS)[:, None] / 100 + np.arange(columns)) + rng.normal(
        0, 0.15, (ROWS, columns)
    )


FAULTS = {
    "level shift": lambda rng, clean: clean + 5,
    "slow ramp": lambda rng, clean: clean + 0.02 * np.arange(len(clean)),
    "stuck": lambda rng, clean: np.full_like(clean, np.median(clean)),
    "more noise": lambda rng, clean: clean + rng.normal(0, 3 * np.diff(clean).std(), len(clean)),
}


@pytest.mark.parametrize("columns", [1, 6])
@pytest.mark.parametrize("kind", ["white", "autoregressive", "periodic"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_is_flagged_and_blamed(rng, fault, kind, columns):
    values = sensors(rng, kind, columns)
    values[START:, 0] = FAULTS[fault](rng, values[START:, 0])
    found = reasons(stream(values))
    assert sum(found.get(row, "").startswith("c0=") for row in range(ROWS - 200, ROWS)) > 120
    assert sum(row < START for row in found) < 0.03 * START


def test_a_forecast_that_stands_in_for_a_fault_cannot_run_away(rng):
    values = autoregressive(rng, 1500, 1)
    values[1000:1100] += 1e5
    (engine := Stream()).process(records(values[:1000]))
    engine.key.block.columns["forecast"][0, 0] = 50
    assert np.isfinite(engine.process(records(values[1000:])).scores).all()
    assert np.isfinite(engine.key.block.columns["summaries"]).all()
    assert np.abs(engine.key.block.columns["ring"]).max() < 1e6


def test_a_spike_within_the_range_is_flagged_and_leaves_no_echo(rng):
    values = autoregressive(rng, ROWS, 1, 0.99)
    spikes = np.arange(START, ROWS, 100)
    values[spikes] -= 1.5 * np.sign(values[spikes])
    flagged = flags(values)
    # By the fourth, they keep coming back.
    assert flagged[spikes[:3]].all()
    assert flagged[spikes + 1].sum() <= 1
    assert flags(values, temporal="off")[spikes].sum() <= 1


@pytest.mark.parametrize("size", [15, 1e9])
@pytest.mark.parametrize("columns", [1, 6])
@pytest.mark.parametrize("kind", ["white", "autoregressive", "periodic"])
def test_a_wild_reading_leaves_no_echo(rng, kind, columns, size):
    values, spikes = sensors(rng, kind, columns), np.arange(1000, START, 700)
    values[spikes, 0] += size
    flagged = flags(values)
    assert flagged[spikes].all()
    assert flagged[spikes[:, None] + np.arange(1, 21)].sum() <= 3


@pytest.mark.parametrize("kind", ["white", "periodic"])
def test_a_short_gross_fault_leaves_no_echo(rng, kind):
    values = sensors(rng, kind, 3)
    values[START : START + 12, 0] += 500
    flagged = flags(values)
    assert flagged[START : START + 12].all()
    assert flagged[START + 12 : START + 42].sum() <= 3


def test_a_broken_relation_is_flagged(rng):
    values = autoregressive(rng, ROWS, 4)
    values[:START, 1] = values[:START, 0] + rng.normal(0, 0.1, START)
    assert flags(values)[START:].mean() > 0.7


@pytest.mark.parametrize("columns", [1, 6])
def test_a_cycle_that_slips_is_flagged(rng, columns):
    values = sensors(rng, "periodic", columns)
    values[START:, 0] = values[START - 50 : -50, 0].copy()
    assert flags(values)[START : START + 100].mean() > 0.7


@pytest.mark.parametrize(("size", "most_lost"), [(3, 0.01), (0.8, 0.01)], ids=["plain outliers", "faint ones"])
def test_time_evidence_costs_shuffled_data_little_accuracy(rng, size, most_lost):
    is_outlier = rng.random(6000) < 0.04
    values = rng.normal(size=(6000, 2)) @ rng.normal(size=(2, 6)) + rng.normal(0, 0.3, (6000, 6))
    values[is_outlier] += rng.normal(0, size, (is_outlier.sum(), 6))
    auto, off = (
        roc_auc_score(is_outlier[256:], stream(values, temporal=each).scores[256:]) for each in ("auto", "off")
    )
    assert auto > off - most_lost


def test_a_score_never_depends_on_later_records(rng):
    values = sensors(rng, "periodic", 2)
    np.testing.assert_array_equal(
        stream(values).scores[:2222], stream(np.r_[values[:2222], -values[2222:]]).scores[:2222]
    )


@pytest.mark.parametrize("memory", [0, 0.9])
def test_a_fault_in_one_of_ten_correlated_columns_is_named_first(rng, memory):
    values = autoregressive(rng, 3100, 3, memory) @ rng.normal(size=(3, 10)) + rng.normal(0, 0.3, (3100, 10))
    detector, named = FoMoDetector(), []
    detector.learn_many(values[:3000])
    for index, row in enumerate(values[3000:, None]):
        faulty = row + 3 * values.std(axis=0) * np.eye(10)[index % 10] * rng.choice([-1, 1])
        named.append(next(iter(detector.explain_one(dict(enumerate(faulty[0]))))) == index % 10)
        detector.learn_many(row)
    assert np.mean(named) >= 0.9


@pytest.mark.parametrize(("shift", "remark"), [(2.5, "high lately"), (-2.5, "low lately")])
def test_a_reason_says_when_the_recent_average_is_to_blame(rng, shift, remark):
    values = np.c_[rng.normal(size=ROWS), autoregressive(rng, ROWS, 1)]
    values[START:, 0] += shift
    found = [reason for row, reason in reasons(stream(values)).items() if row > START + 30]
    assert np.mean([remark in reason for reason in found]) > 0.8


def test_two_columns_that_are_both_far_out_are_both_named(rng):
    values = rng.normal(size=(1001, 4))
    values[1000, :2] = 10_000, 40
    assert [part[:2] for part in reasons(stream(values))[1000].split("; ")] == ["c0", "c1"]
