"""Many keys in one call of the kernels, and steady streams."""

import multiprocessing

import numpy as np
import pandas as pd
import pytest

import fomostream
from fomostream.frames import from_table, to_batch
from fomostream.settings import Routing, Settings
from fomostream.state.streams import dump_engines, dump_streams, load_engines, restore_streams
from fomostream.stream import reading, steady
from fomostream.stream.baseline import Baseline
from fomostream.stream.engine import Engine
from fomostream.stream.keyed import Streams
from tests.helpers import HOUR, autoregressive, records

SMALL = Settings(context_size=500)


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


def test_a_record_for_each_key_is_one_call(fleet, monkeypatch):
    (streams, frame), calls, logits = fleet, [], reading.table_logits
    monkeypatch.setattr(reading, "table_logits", lambda *given: calls.append(given) or logits(*given))
    assert np.isfinite(streams.process(to_batch(frame, "key")).scores).all()
    assert len(calls) == 1


def test_a_restored_key_makes_its_context_when_its_next_record_comes(fleet, monkeypatch):
    (streams, frame), made, make = fleet, [], Baseline.__init__
    monkeypatch.setattr(Baseline, "__init__", lambda *given: made.append(given) or make(*given))
    restored, saved = Streams(streams.settings, streams.routing, quiet=True), dump_streams(streams)
    restore_streams(restored, saved)
    assert [each.context_rows for each in restored.engines.values()] == [
        each.context_rows for each in streams.engines.values()
    ]
    assert (dump_streams(restored), made) == (saved, [])
    batch = to_batch(frame[:2], "key")
    assert restored.process(batch).scores.tolist() == streams.process(batch).scores.tolist()
    assert len(made) == 2


def test_a_steady_stream_scores_the_same_through_restarts_and_with_no_thread_for_drafts(rng, monkeypatch):
    frame = pd.DataFrame(autoregressive(rng, 14_000, 2, 0.5)).assign(time=1.7e9 + np.arange(14_000))
    frame["sent_total"] = rng.random(14_000).cumsum()
    whole = Engine(SMALL).process(every := from_table(frame)).p_values
    monkeypatch.setattr(steady, "MOST_IN_BACKGROUND", 0)
    engine, parts, stages = Engine(SMALL), [], set()
    for start in range(0, 14_000, 700):
        engine = load_engines(dump_engines({"": engine}, {}), SMALL)[""]
        parts.append(engine.process(every.take(slice(start, start + 700))).p_values)
        stages.add((engine.reservoir.served > engine.reservoir.fitted, engine.reservoir.drafted > 0))
    assert len(stages) == 4
    np.testing.assert_array_equal(np.concatenate(parts), whole)


def test_a_steady_stream_is_not_stopped_for_a_refresh_until_it_changes(rng, monkeypatch):
    engine, refreshes, refresh = Engine(Settings()), [], Engine._refresh
    engine.process(records(rng.normal(size=(7000, 2))))
    monkeypatch.setattr(Engine, "_refresh", lambda *given: refreshes.append(given) or refresh(*given))
    engine.process(records(rng.normal(size=(15_000, 2))))
    assert not refreshes
    assert engine.process(records(rng.normal(size=(2500, 2)) + 10)).promotions


def test_a_rare_new_category_in_a_steady_stream_is_learned(rng):
    modes = np.where((np.arange(13_000) >= 7000) & (np.arange(13_000) % 80 == 0), "rinse", "wash")
    flags = Engine(Settings()).process(from_table(pd.DataFrame({"x": rng.normal(size=13_000), "mode": modes}))).flags
    assert flags[modes == "rinse"][:5].all()
    assert flags[modes == "rinse"][-20:].mean() < 0.5


DRAFTING = []


def go_on():
    engine, values = DRAFTING
    return engine.process(records(values)).scores.sum()


def test_a_child_that_is_forked_during_a_draft_makes_its_own(rng):
    engine = Engine(SMALL)
    while not engine.reservoir.drafted:
        engine.process(records(rng.normal(size=(max(engine.reservoir.next_refresh - engine.reservoir.size, 1), 2))))
    DRAFTING[:] = engine, rng.normal(size=(4000, 2))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(go_on).get(60) == go_on()
