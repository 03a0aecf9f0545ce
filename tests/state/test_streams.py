from datetime import timedelta
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from fomostream.errors import InputError
from fomostream.frames import to_batch
from fomostream.keyed import Streams
from fomostream.schema.cells import encode_mappings
from fomostream.settings import Routing, Settings
from fomostream.state.container import pack, unpack
from fomostream.state.streams import dump_batch, dump_streams, load_batch, restore_streams
from fomostream.stream.batch import Batch
from tests.helpers import DAY, FIXTURES, HOUR, autoregressive, noisy, office, reasons, records, times

ROWS = 2400


def eventful_inputs():
    """Two keys, a cycle, a category, gaps, a late column, verdicts, a passing fault and a new regime."""
    rng = np.random.default_rng(0)
    values = autoregressive(rng, ROWS, 2) + np.c_[4 * np.sin(np.arange(ROWS) / 6), np.zeros(ROWS)]
    values[900:960] += 9
    values[1500:] -= 12
    inputs = [{"a": a, "b": b, "mode": str(rng.choice(["x", "y"]))} for a, b in values.tolist()]
    for index, record in enumerate(inputs):
        if index % 97 == 0:
            del record["b"]
        if index > 700:
            record["late"] = rng.normal()
        if 600 < index < 1400 and index % 61 == 0:
            record["verdict"] = int(900 <= index < 960)
    return inputs, ["pq"[index % 5 == 0] for index in range(ROWS)]


RECORDS, KEYS = eventful_inputs()


def new_streams(**changes):
    return Streams(
        Settings(**{"context_size": 500, "warmup": 100, "adapt_after": 150} | changes), Routing("key", "verdict")
    )


def batch(start, stop):
    return Batch(encode_mappings(RECORDS[start:stop]), KEYS[start:stop], {})


@pytest.fixture(scope="module")
def whole():
    results = new_streams().process(batch(0, ROWS))
    assert results.promotions
    return results


@settings(max_examples=12)
@given(st.sets(st.integers(1, ROWS - 1), min_size=1, max_size=12), st.booleans())
def test_results_depend_on_neither_batches_nor_restarts(whole, cuts, restart):
    streams = new_streams()
    for start, stop in pairwise([0, *sorted(cuts), ROWS]):
        results = streams.process(load_batch(dump_batch(batch(start, stop), []))[0])
        np.testing.assert_array_equal(results.scores, whole.scores[start:stop])
        np.testing.assert_array_equal(results.p_values, whole.p_values[start:stop])
        assert reasons(results) == {
            row - start: reason for row, reason in reasons(whole).items() if start <= row < stop
        }
        if restart:
            saved, streams = dump_streams(streams), new_streams()
            restore_streams(streams, saved)


@pytest.mark.parametrize("temporal", ["auto", "off"])
def test_a_restart_at_every_record_changes_nothing(temporal):
    rng, settings = (
        np.random.default_rng(0),
        {"context_size": 120, "warmup": 80, "adapt_after": 40, "temporal": temporal},
    )
    values = autoregressive(rng, 330, 2)
    values[130:135] += 30
    values[220:] -= 25
    inputs = [{"a": a, "b": b} | ({"brief": a} if row < 40 else {}) for row, (a, b) in enumerate(values.tolist())]
    whole, streams = new_streams(**settings).process(Batch(encode_mappings(inputs), None, {})), new_streams(**settings)
    assert whole.promotions
    for row, record in enumerate(inputs):
        results = streams.process(Batch(encode_mappings([record]), None, {}))
        np.testing.assert_array_equal(
            [results.scores[0], results.p_values[0]], [whole.scores[row], whole.p_values[row]]
        )
        saved, streams = dump_streams(streams), new_streams(**settings)
        restore_streams(streams, saved)


@pytest.mark.parametrize(("rows", "longest_batch"), [(260, 1), (1300, 150)])
def test_restarts_change_nothing_with_a_calendar_a_counter_and_durations(rng, rows, longest_batch):
    seconds, settings = np.arange(rows) * HOUR, {"warmup": timedelta(days=2), "adapt_after": timedelta(hours=30)}
    load, total = noisy(rng, office(seconds)), rng.poisson(50, rows).cumsum()
    load[200:] += 400
    total[150:] -= total[149]
    seconds[[100, 101]] = seconds[[101, 100]]
    inputs = pd.DataFrame({"time": times(seconds).astype(str), "load": load, "total": total}).to_dict("records")
    inputs[120]["time"], inputs[140]["time"] = None, "2099-01-01 00:00:00"
    whole = (streams := new_streams(**settings)).process(Batch(encode_mappings(inputs), None, {}))
    assert whole.promotions
    assert any(" on a " in reason for reason in reasons(whole).values())
    assert streams.keys[""].schema.counters == ("total",)
    streams, start = new_streams(**settings), 0
    while start < rows:
        part = slice(start, start := start + rng.integers(1, longest_batch + 1))
        results = streams.process(Batch(encode_mappings(inputs[part]), None, {}))
        np.testing.assert_array_equal(results.p_values, whole.p_values[part])
        saved, streams = dump_streams(streams), new_streams(**settings)
        restore_streams(streams, saved)


def test_state_serves_another_model_at_the_rate_asked_for(rng):
    values, other = rng.normal(size=(8000, 3)), str(FIXTURES / "checkpoint-1.safetensors")
    before, after = (Streams(Settings(model=model), Routing()) for model in (None, other))
    before.process(Batch(records(values[:5000]), None, {}))
    restore_streams(after, dump_streams(before))
    assert 0.004 < after.process(Batch(records(values[5000:]), None, {})).flags.mean() < 0.025


def test_a_block_of_another_layout_is_read_by_its_fields_names(rng):
    seconds, streams = np.arange(0, 10 * DAY, 600), Streams(Settings(context_size=300), Routing())
    frame = pd.DataFrame({"time": times(seconds), "load": noisy(rng, 10 + 200.0 * (seconds % DAY // 1800 == 4))})
    streams.process(to_batch(frame[:-144], None))
    _, header, arrays = unpack(dump_streams(streams))
    fields = header["layout"]["column"]["fields"]
    fields["since_renamed"] = fields.pop("summaries")
    restore_streams(later := Streams(streams.settings, Routing()), pack(header, arrays))
    assert later.keys[""].is_stale
    causes = later.process(to_batch(frame[-144:].assign(load=10.0), None)).causes
    assert causes[12][0].expected == pytest.approx(210, rel=0.2)


@pytest.fixture(scope="module")
def saved():
    streams = new_streams()
    streams.process(batch(0, 200))
    return dump_streams(streams)


@given(st.data())
def test_damage_anywhere_is_noticed(saved, data):
    position = data.draw(st.integers(0, len(saved) - 1))
    flipped = saved[:position] + bytes([saved[position] ^ 0x55]) + saved[position + 1 :]
    for damaged in (flipped, saved[:position]):
        with pytest.raises(InputError, match=r"damaged|newer"):
            restore_streams(new_streams(), damaged)


def test_only_settings_that_shape_the_state_must_agree(saved):
    with pytest.raises(InputError, match="saved with --ignore unset, and this run has a"):
        restore_streams(new_streams(ignore=("a",)), saved)
    restore_streams(streams := new_streams(alpha=0.05, device="cpu"), saved)
    assert set(streams.keys) == {"p", "q"}


def test_the_count_of_tensors_does_not_grow_with_the_keys():
    """safetensors limits its header, which lists them."""
    sizes = []
    for count in (1, 2000):
        streams = Streams(Settings(), Routing("key"))
        streams.process(Batch(records(np.ones(count)), list(map(str, range(count))), {}))
        sizes.append(len(safetensors.numpy.load(dump_streams(streams))))
    assert sizes[0] == sizes[1]
