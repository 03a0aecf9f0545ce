import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fomostream.schema.cells import LARGEST, encode, encode_mappings, unfolded
from fomostream.settings import Settings
from tests.helpers import Stream, reasons, stream

ROWS = 260
cells = st.one_of(
    st.none(), st.booleans(), st.floats(), st.integers(-(10**400), 10**400), st.sampled_from(["a", "", "10:30"])
)


@st.composite
def columns(draw):
    """A usual behaviour that may give way to another, with odd cells strewn in."""
    rng, time = np.random.default_rng(draw(st.integers(0, 99))), np.arange(ROWS)
    shapes = [
        rng.normal(size=ROWS),
        rng.normal(size=ROWS).cumsum(),
        np.sin(time),
        time,
        time % 2,
        rng.standard_cauchy(ROWS),
    ]
    scales = st.sampled_from([0, 1, 1e-300, 1e-160, 1e-30, 1e30, 1e99, 1e300])
    behaviours = st.one_of(
        st.builds(lambda index, scale: (shapes[index] * scale).tolist(), st.integers(0, len(shapes) - 1), scales),
        cells.map(lambda cell: [cell] * ROWS),
    )
    change = draw(st.integers(0, ROWS))
    column = draw(behaviours)[:change] + draw(behaviours)[change:]
    for row, cell in draw(st.dictionaries(st.integers(0, ROWS - 1), cells, max_size=8)).items():
        column[row] = cell
    return column


def is_ordinary(cell):
    return isinstance(cell, float) and np.isfinite(cell)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=150)
@given(
    st.lists(columns(), max_size=3),
    st.sampled_from([2, 60]),
    st.dictionaries(st.integers(0, ROWS - 1), st.booleans(), max_size=4),
)
def test_no_record_can_crash_the_engine_or_get_a_score_that_is_not_finite(table, warmup, judged):
    records = encode_mappings([{f"c{index}": column[row] for index, column in enumerate(table)} for row in range(ROWS)])
    verdicts = np.array([judged.get(row, -1) for row in range(ROWS)])
    results = Stream(Settings(context_size=120, warmup=warmup, adapt_after=40)).process(records, verdicts)
    # The warm-up goes on while there is nothing to score.
    scored = ~np.isnan(results.scores)
    assert scored[warmup:].all() or not any(all(map(is_ordinary, column)) for column in table)
    assert np.all(np.isfinite(results.scores[scored]) & (results.scores[scored] >= 0))
    assert np.all((results.p_values[scored] > 0) & (results.p_values[scored] <= 1))


@pytest.mark.parametrize(("cell", "number"), [(10**200, 1e200), ("-" + "9" * 300, -1e300), ("1,5e300", 1.5e300)])
def test_a_number_of_any_size_stays_that_number(cell, number):
    values = encode(["x"], [cell], 1, lambda text: text.replace(",", ".")).values
    assert (unfolded(values, 1e250).item(), abs(unfolded(values).item())) == (pytest.approx(number / 1e250), LARGEST)


@pytest.mark.parametrize("temporal", ["auto", "off"])
@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e101, 1e299])
def test_results_do_not_depend_on_the_scale(rng, scale, temporal):
    values = rng.normal(size=(1200, 2))
    values[1000, 0] = 12
    plain, scaled = stream(values, temporal=temporal), stream(values * [scale, 1], temporal=temporal)
    np.testing.assert_allclose(scaled.scores, plain.scores, rtol=0.05, atol=0.01)
    assert reasons(scaled)[1000].startswith(f"c0={12 * scale:.15g} (expected ")


def test_a_spike_of_any_size_is_flagged_and_harms_nothing(rng):
    values = rng.normal(size=(1500, 2))
    values[[600, 900, 1400], 0] = 1e300, -1.7e308, 12
    results = stream(values)
    assert (results.flags[[600, 900, 1400]].all(), results.flags.mean() < 0.05) == (True, True)
