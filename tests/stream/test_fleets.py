"""Many keys in one call of the step, and the slabs that hold them."""

import gc
import mmap
import multiprocessing
import weakref

import numpy as np
import pandas as pd
import pytest

import fomostream
from fomostream.block.slab import Block
from fomostream.frames import from_table, to_batch
from fomostream.keyed import Streams
from fomostream.settings import Routing, Settings
from fomostream.state.streams import dump_streams, restore_streams
from fomostream.stream import passes
from tests.helpers import DAY, HOUR, Stream, autoregressive, noisy, office, records, times


def device(rng, name, rows):
    """Each has its own level, and some have a calendar, a counter, gaps or categories."""
    kind, hours = "abcdef".index(name[0]), np.arange(rows)
    load = 100 * rng.random() + autoregressive(rng, rows, 1).ravel() + 20 * (kind == 1) * np.sin(hours * np.pi / 12)
    load[[300, 420]] += 40
    load[rng.random(rows) < 0.05 * (kind == 2)] = np.nan
    work = rng.random(rows).cumsum() if kind == 3 else rng.normal(size=rows)
    mode = rng.choice([f"{name} on", "off"], rows) if kind == 4 else None
    return pd.DataFrame({"key": name, "time": 1.7e9 + HOUR * hours, "load": load, "work": work, "mode": mode})


def test_keys_score_and_explain_together_as_each_does_alone(rng):
    frames = [device(rng, f"{kind}{copy}", 450 + 150 * copy) for kind in "abcde" for copy in range(2)]
    fleet = pd.concat(frames, ignore_index=True).sort_values("time", kind="stable")
    together = fomostream.score(fleet, key="key").sort_index()
    apart = pd.concat([fomostream.score(frame, key="key") for frame in frames], ignore_index=True)
    assert (together.groupby("key")["is_outlier"].sum() > 0).all()
    pd.testing.assert_frame_equal(together, apart, check_exact=True)


@pytest.fixture
def fleet(rng):
    streams = Streams(Settings(warmup=64), Routing("key"), quiet=True)
    frame = pd.DataFrame(rng.normal(size=(30 * 71, 3)), columns=list("abc")).assign(key=np.arange(30 * 71) % 30)
    streams.process(to_batch(frame[:-30], "key"))
    return streams, frame[-30:]


@pytest.fixture
def steps(monkeypatch):
    """The rows of each call of the step."""
    calls, advance = [], passes.advance
    monkeypatch.setattr(passes, "advance", lambda *given: calls.append(given[1]["count"].item()) or advance(*given))
    return calls


def test_a_record_for_each_key_is_one_call(fleet, steps):
    streams, frame = fleet
    assert np.isfinite(streams.process(to_batch(frame, "key")).scores).all()
    assert steps == [30]


def test_a_restore_builds_nothing(fleet, steps):
    streams, frame = fleet
    restored, saved = Streams(streams.settings, streams.routing, quiet=True), dump_streams(streams)
    restore_streams(restored, saved)
    assert dump_streams(restored) == saved
    batch = to_batch(frame[:2], "key")
    assert restored.process(batch).scores.tolist() == streams.process(batch).scores.tolist()
    assert steps == [2, 2]


def test_a_series_keeps_its_block_once_it_knows_its_week(rng, steps):
    seconds, engine = np.arange(30_000) * 300, Stream()
    frame = pd.DataFrame(
        {"time": times(seconds), "load": noisy(rng, office(seconds)), "heat": autoregressive(rng, 30_000, 1)[:, 0]}
    )
    frame.loc[20_000:, "heat"] += 12
    engine.process(from_table(frame[:9000]))
    block = engine.key.block
    assert engine.process(from_table(frame[9000:])).promotions
    assert engine.key.block is block


def test_a_young_key_has_written_little_of_its_block(rng):
    (engine := Stream()).process(records(autoregressive(rng, 300, 3)))
    pages = np.unique(np.flatnonzero(engine.key.block.written_lines()) * 64 // mmap.PAGESIZE)
    assert len(pages) < max(engine.key.block.lines.nbytes / 3 / mmap.PAGESIZE, 32)


def test_a_slab_grows_without_moving_a_block_and_gives_a_row_out_again_as_new():
    blocks = [Block(7, 1, 300) for _ in range(40)]
    for index, block in enumerate(blocks):
        block.cells[:], block.columns["ring"] = index + 1, 1
    address = blocks.pop().address
    del block
    again = [Block(7, 1, 300) for _ in range(40)]
    assert address in [each.address for each in again]
    assert not any(each.cells.any() or each.columns["ring"].any() for each in again)
    assert [np.unique(each.cells).item() for each in blocks] == list(range(1, 40))


def test_a_row_that_was_freed_is_used_before_fresh_memory():
    blocks = [Block(9, 1, 300) for _ in range(40)]
    for index in range(len(blocks)):
        address, blocks[index] = blocks[index].address, None
        blocks[index] = Block(9, 1, 300)
        assert blocks[index].address == address or index < 2


def test_a_batch_is_freed_without_the_garbage_collector(rng):
    streams, frame = Streams(Settings(), Routing()), pd.DataFrame(rng.normal(size=(900, 2)))
    streams.process(to_batch(frame, None))
    gc.disable()
    try:
        scores = weakref.ref(streams.process(to_batch(frame, None)).scores)
        assert scores() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("appears", [True, False])
def test_a_column_that_appears_or_leaves_does_not_cost_the_others_their_calendar(rng, appears):
    seconds = np.arange(0, 30 * DAY, 600)
    job, is_late = seconds % DAY // 1800 == 4, seconds > 20 * DAY
    other = np.where(is_late == appears, rng.normal(size=len(seconds)), np.nan)
    load = noisy(rng, 10 + 200.0 * (job & (seconds < 29 * DAY)))
    engine = Stream(Settings(context_size=300, adapt_after=100))
    flags = engine.process(from_table(pd.DataFrame({"time": times(seconds), "load": load, "other": other}))).flags
    assert ("other" in engine.key.schema.numeric) == appears
    assert flags[job & (seconds > 22 * DAY) & (seconds < 29 * DAY)].mean() < 0.2
    assert flags[job & (seconds > 29 * DAY)].all()


def test_a_rare_new_category_in_a_steady_stream_is_learned(rng):
    modes = np.where((np.arange(13_000) >= 7000) & (np.arange(13_000) % 80 == 0), "rinse", "wash")
    flags = Stream(Settings()).process(from_table(pd.DataFrame({"x": rng.normal(size=13_000), "mode": modes}))).flags
    assert flags[modes == "rinse"][:5].all()
    assert flags[modes == "rinse"][-20:].mean() < 0.5


FORKED = []


def go_on():
    engine, values = FORKED
    return engine.process(records(values)).scores.sum()


def test_a_forked_child_has_blocks_of_its_own(rng):
    FORKED[:] = Stream(None, records(rng.normal(size=(1000, 2)))), rng.normal(size=(2000, 2))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(go_on).get(60) == go_on()
