import numpy as np
import pytest

from fomostream.settings import Settings
from fomostream.stream.verdicts import OUTLIER, UNKNOWN
from tests.helpers import Stream, autoregressive, flags, records, stream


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


@pytest.mark.parametrize("columns", [1, 8])
def test_a_spike_in_the_warm_up_does_not_hide_the_next(rng, columns):
    values = rng.normal(size=(700, columns))
    values[[130, 400, 600], 0] = 10
    assert flags(values)[[400, 600]].all()


@pytest.mark.parametrize("apart", [1, 5, 40, 300, 1500])
def test_the_second_of_two_spikes_is_flagged_too(rng, apart):
    values = rng.normal(size=(4000, 2))
    values[[2000, 2000 + apart], 0] = 10
    assert flags(values, alpha=0.001)[[2000, 2000 + apart]].all()


@pytest.mark.parametrize("size", [6, 100, 1e6])
@pytest.mark.parametrize("length", [1, 30, 600])
@pytest.mark.parametrize("memory", [0, 0.9])
def test_scores_come_down_within_a_few_dozen_records_of_a_fault_s_end(rng, size, length, memory):
    values = autoregressive(rng, 3900, 3, memory)
    values[3600 - length : 3600, 0] += size
    flagged = flags(values)
    assert flagged[3600 - length : 3600].mean() > 0.9
    assert flagged[3640:].mean() < 0.1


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


@pytest.mark.parametrize("row", [[5, 10, 2], [0], [np.nan, 1]])
def test_identical_rows_are_never_flagged(row):
    results = stream(np.tile(row, (3000, 1)))
    assert np.isfinite(results.scores[256:]).all()
    assert not results.flags.any()


def test_a_fault_verdict_that_matches_most_of_the_warm_up_leaves_a_context():
    values, verdicts = np.ones(100), np.full(100, UNKNOWN)
    values[[1, 27]], verdicts[[10, 30]] = (50, -70), OUTLIER
    results = Stream(Settings(warmup=60)).process(records(values), verdicts)
    assert np.isfinite(results.scores[60:]).all()


def test_rows_of_nothing_stay_in_warm_up():
    results = stream(np.full((3000, 1), np.nan))
    assert (np.isnan(results.scores).all(), results.flags.any()) == (True, False)


@pytest.mark.parametrize(
    "settings", [{"warmup": 0}, {"context_size": 2}, {"adapt_after": 1}, {"context_size": 50, "warmup": 300}]
)
def test_extreme_settings_still_score(rng, settings):
    values = rng.normal(size=(800, 2))
    values[500:] += 50
    assert np.isfinite(stream(values, **settings).scores[300:]).all()


def test_a_block_stays_as_it_is_through_faults_and_new_regimes(rng):
    engine, blocks = Stream(Settings(context_size=300, adapt_after=200)), []
    for step in range(100):
        values = autoregressive(rng, 250, 2) + 20 * (step // 10)
        values[100:200] += 100 * (step % 2)
        engine.process(records(values))
        blocks.append(engine.key.block)
    assert len(set(blocks[1:])) == 1
    assert 160 <= engine.key.context_rows <= 300


def test_the_context_keeps_up_with_the_stream(rng):
    engine = Stream(Settings())
    for _ in range(20):
        engine.process(records(values := autoregressive(rng, 500, 2)))
        np.testing.assert_array_equal(engine.key.block.rows()[0][-500:], values)
    assert 4950 < engine.key.context_rows <= 5000
