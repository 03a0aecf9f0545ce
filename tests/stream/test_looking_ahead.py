"""A batch measures distances and looks its calendar up ahead of its records. A record alone cannot."""

import numpy as np
import pytest

from fomostream.schema.cells import Records
from fomostream.settings import Settings
from fomostream.stream.batches import process
from fomostream.stream.engine import Engine
from fomostream.stream.score import FEWEST_AHEAD


def troubled_stream(rng, step, count=2500):
    """With all that makes a guess at the next records wrong: gaps, spikes, a counter, and stamps out of order."""
    time = 1.7e9 + step * np.arange(count)
    values = 3 * np.sin(2 * np.pi * time / 86400)[:, None] + rng.normal(size=(count, FEWEST_AHEAD + 5))
    values[rng.random(values.shape) < 0.002] += 60
    values[:, 0] = rng.poisson(50, count).cumsum()
    values[rng.random(values.shape) < 0.01] = np.nan
    time[rng.integers(300, count, 20)] += rng.choice([-86400, -3 * step, 86400], 20)
    return Records(("time", *(f"c{index}" for index in range(values.shape[1]))), np.c_[time, values], {})


@pytest.mark.parametrize(("step", "context_size"), [(240, 300), (1200, 5000)])
def test_a_batch_scores_to_the_bit_as_its_records_do_alone(rng, step, context_size):
    records, engine = troubled_stream(rng, step), Engine(Settings(context_size=context_size))
    together, alone = engine.new_key(), engine.new_key()
    scores = process(engine, together, records, with_reasons=False).scores
    singles = [records.take(slice(row, row + 1)) for row in range(len(scores))]
    np.testing.assert_array_equal(scores, [process(engine, alone, each, None, False).scores[0] for each in singles])
    assert together.block.columns["calendar"]["is_proved"].any()
    assert together.block.lines.tobytes() == alone.block.lines.tobytes()
