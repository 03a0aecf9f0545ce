import numpy as np
import pytest

from fomostream.settings import Settings
from fomostream.stream.engine import Engine
from tests.helpers import flags, records, stream


@pytest.mark.parametrize(("columns", "shifted", "adapt_after"), [(1, 1, 1000), (8, 1, 1000), (8, 8, 1000), (4, 4, 200)])
def test_a_permanent_shift_is_flagged_at_once_and_then_becomes_normal(rng, columns, shifted, adapt_after):
    values = rng.normal(size=(10_000, columns))
    values[6000:, :shifted] += 6
    results = stream(values, adapt_after=adapt_after)
    flagged = results.p_values <= 0.01
    assert flagged[6000]
    assert flagged[6000 : 6000 + adapt_after - 20].mean() > 0.95
    assert flagged[6000 + 2 * adapt_after :][:1000].mean() < 0.03
    assert len(results.promotions) == 1


@pytest.mark.parametrize(("first", "every"), [(500, 50), (30, 100), (5, 20)])
@pytest.mark.parametrize("columns", [1, 8])
def test_a_recurring_spike_is_flagged_every_time_even_if_the_warm_up_held_some(rng, columns, first, every):
    values = rng.normal(size=(12_000, columns))
    values[first::every, 0] = 10
    spikes = np.flatnonzero(values[:, 0] == 10)
    flagged = flags(values)
    assert flagged[spikes[spikes >= 256]].all()
    assert np.delete(flagged, spikes).mean() < 0.02


def test_the_outer_steps_of_a_coarse_sensor_stay_in_the_context(rng):
    steps = rng.choice([-2, -1, 0, 1, 2], (3000, 1), p=[0.03, 0.15, 0.64, 0.15, 0.03])
    flagged = flags(np.c_[0.328 * steps, rng.normal(size=3000)])
    assert flagged[256:1000][np.abs(steps[256:1000, 0]) == 2].mean() < 0.25


def test_a_fault_that_passes_does_not_teach_itself_as_normal(rng):
    values = rng.normal(size=(9000, 3))
    for start in (2000, 5000, 8000):
        values[start : start + 500] += 5
    assert flags(values)[8000:8500].mean() > 0.98


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e300])
@pytest.mark.parametrize("row", [10, 700])
def test_a_bad_cell_scores_finitely_and_does_not_poison_the_context(rng, bad, row):
    values = rng.normal(size=(3000, 3))
    values[row, 0], values[2500::100, 0] = bad, 7
    results = stream(values)
    assert np.isfinite(results.scores[256:]).all()
    assert (results.p_values[2500::100] <= 0.01).all()
    assert np.mean(results.p_values[256:2500] <= 0.01) < 0.025


@pytest.mark.parametrize("row", [[5, 10, 2], [0], [np.nan, 1], [np.nan]])
def test_identical_rows_are_never_flagged(row):
    results = stream(np.tile(row, (3000, 1)))
    assert np.isfinite(results.scores[256:]).all()
    assert not results.reasons


@pytest.mark.parametrize(
    "settings", [{"warmup": 0}, {"context_size": 2}, {"adapt_after": 1}, {"context_size": 50, "warmup": 300}]
)
def test_extreme_settings_still_score(rng, settings):
    values = rng.normal(size=(800, 2))
    values[500:] += 50
    assert np.isfinite(stream(values, **settings).scores[300:]).all()


def test_the_history_stays_bounded_through_faults_and_new_regimes(rng):
    engine, sizes = Engine(Settings(context_size=300, adapt_after=200)), []
    for step in range(100):
        values = rng.normal(size=(250, 2)) + 20 * (step // 10)
        values[100:200] += 100 * (step % 2)
        engine.process(records(values))
        sizes.append(len(engine.history.values))
    assert max(sizes) < 2000
    assert len(engine.context.members) <= 300
