import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fomostream.schema.cells import LARGEST, encode, encode_mappings
from fomostream.settings import Settings
from fomostream.stream.engine import Engine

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
    scales = st.sampled_from([0, 1, 1e-300, 1e-160, 1e-30, 1e30, 1e99])
    behaviours = st.one_of(
        st.builds(lambda index, scale: (shapes[index] * scale).tolist(), st.integers(0, len(shapes) - 1), scales),
        cells.map(lambda cell: [cell] * ROWS),
    )
    change = draw(st.integers(0, ROWS))
    column = draw(behaviours)[:change] + draw(behaviours)[change:]
    for row, cell in draw(st.dictionaries(st.integers(0, ROWS - 1), cells, max_size=8)).items():
        column[row] = cell
    return column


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
    results = Engine(Settings(context_size=120, warmup=warmup, adapt_after=40)).process(records, verdicts)
    assert np.all(np.isfinite(results.scores[warmup:]) & (results.scores[warmup:] >= 0))
    assert np.all((results.p_values[warmup:] > 0) & (results.p_values[warmup:] <= 1))


@pytest.mark.parametrize("cell", [10**400, "9" * 300, "1,5e300"])
def test_a_number_of_any_size_stays_a_number(cell):
    assert encode(["x"], [cell], 1, lambda text: text.replace(",", ".")).values.item() == LARGEST
