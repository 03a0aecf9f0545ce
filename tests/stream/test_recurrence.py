import numpy as np
import pytest

from fomostream.settings import Settings
from fomostream.stream.verdicts import OUTLIER, UNKNOWN
from tests.helpers import Stream, flags, records

RUNNING, CLEANING, IDLE = range(3)


def machine(rng, cycles, stays):
    """Its speed and heat, and its mode at each record."""
    mode = np.repeat(
        np.tile([RUNNING, CLEANING, IDLE], cycles), (rng.uniform(0.75, 1.25, (cycles, 3)) * stays).astype(int).ravel()
    )
    return np.array([[1500, 70], [400, 90], [0, 25]])[mode] + rng.normal(size=(len(mode), 2)) * [12, 0.8], mode


@pytest.mark.parametrize("temporal", ["auto", "off"])
@pytest.mark.parametrize("stays", [(330, 45, 120), (600, 20, 200)])
def test_operating_modes_are_learned_and_heat_from_another_mode_is_not(rng, stays, temporal):
    values, mode = machine(rng, 30, stays)
    fault = np.flatnonzero(mode == RUNNING)[-120:-100]
    values[fault, 1] += 20
    flagged = flags(values, temporal=temporal)
    assert flagged[np.flatnonzero(mode == IDLE)[:50]].all()
    assert flagged[8 * sum(stays) : fault[0]].mean() < 0.03
    assert flagged[fault].mean() > 0.8


@pytest.mark.parametrize("seed", range(6))
def test_a_flag_that_was_held_out_once_does_not_grow_ever_stranger(seed):
    assert flags(np.random.default_rng(seed).random((12_000, 1)) < 0.1)[256:].mean() < 0.02


def test_a_mode_that_a_verdict_calls_a_fault_is_never_learned(rng):
    values, mode = machine(rng, 20, (330, 45, 120))
    verdicts = np.full(len(mode), UNKNOWN)
    verdicts[np.flatnonzero(mode == CLEANING)[10]] = OUTLIER
    flagged, late = Stream(Settings()).process(records(values), verdicts).flags, np.arange(len(mode)) > 6000
    assert flagged[late & (mode == CLEANING)].mean() > 0.95
    assert flagged[late & (mode == IDLE)].mean() < 0.2


@pytest.mark.parametrize(("rate", "first"), [(0.02, 0), (0.005, 0), (0.01, 2000)])
def test_ordinary_bursts_are_learned_and_one_ten_times_their_size_is_not(rng, rate, first):
    bursts = (rng.random(20_000) < rate) & (np.arange(20_000) >= first)
    values = rng.gamma(2, 1, 20_000) + bursts * rng.uniform(200, 400, 20_000)
    values[19_000] = 4000
    flagged = flags(values, alpha=0.001)
    assert flagged[first + 4000 :].mean() < 0.003
    assert flagged[19_000]


def test_faults_of_different_kinds_do_not_add_up_to_a_habit(rng):
    values = rng.normal(size=(9000, 6))
    for occasion, start in enumerate(range(2000, 9000, 600)):
        values[start : start + 40, occasion % 6] += 9 if occasion < 6 else -9
    assert flags(values)[8600:8640].all()
