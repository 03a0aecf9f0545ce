from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from fomostream.frames import from_table
from fomostream.io.incident_lines import render
from fomostream.keyed import Streams
from fomostream.settings import Routing, Settings
from fomostream.state.pagers import dump_pager, restore_pager
from fomostream.state.streams import dump_batch, dump_streams, load_batch, restore_streams
from fomostream.stream.batch import Batch
from tests.paging.helpers import during, fleet


@pytest.fixture
def eventful(rng):
    """A passing fault, a new normal, a silence, a key that is forgotten and comes back, and a hole in them all."""
    frame = fleet(rng, 4, 700)
    frame.loc[during(frame, "p0", 200, 230) | during(frame, "p1", 300), "heat"] += 12
    frame = frame[~(during(frame, "p2", 250, 290) | during(frame, "p3", 200, 450))]
    return frame.drop(frame.index[(frame.index >= 2400) & (frame.index < 2520)])


def new_streams(**changes):
    settings = {"context_size": 200, "warmup": 100, "adapt_after": 150, "forget_after": timedelta(hours=2)}
    return Streams(Settings(**settings | changes), Routing("pump"))


def batch(frame):
    return Batch(from_table(frame), frame.pump.tolist(), {})


def groups(streams):
    return {each.id: each.group for each in streams.pager.ledger.open.values()}


def rendered(results):
    return [render(line, "pump") for line in results.lines]


@pytest.mark.slow
@pytest.mark.parametrize("longest_batch", [12, 700])
def test_lines_depend_on_neither_batches_nor_restarts(rng, eventful, longest_batch):
    whole, lines, statuses, streams, start = new_streams().process(batch(eventful)), [], [], new_streams(), 0
    assert {line.incident.resolution for line in whole.lines} == {None, "ended", "new normal", "forgotten"}
    while start < len(eventful):
        results = streams.process(batch(eventful[start : (start := start + rng.integers(1, longest_batch))]))
        lines, statuses = lines + rendered(results), statuses + np.isnan(results.scores).tolist()
        saved, streams = dump_streams(streams), new_streams()
        restore_streams(streams, saved)
    assert lines == rendered(whole)
    assert statuses == np.isnan(whole.scores).tolist()


@pytest.mark.parametrize("muted_first", [False, True])
def test_a_journal_replayed_under_other_settings_keeps_to_what_was_delivered(eventful, muted_first):
    muted = {"direction": ("heat=down",)}
    before, after = new_streams(**muted if muted_first else {}), new_streams(**{} if muted_first else muted)
    first = batch(eventful[: 4 * 220])
    after.replay(*load_batch(dump_batch(first, before.process(first).lines)))
    assert (("p0", "outlier") in before.pager.ledger.open) != muted_first
    assert after.pager.ledger.open.keys() == before.pager.ledger.open.keys()
    assert groups(after) == groups(before)


def test_a_replay_that_would_name_a_group_otherwise_keeps_the_delivered_name_and_hands_it_on(rng):
    frame = fleet(rng, 3, 220)
    frame.loc[during(frame, "p0", 199), "rpm"] += 300
    frame.loc[during(frame, "p1", 201) | during(frame, "p2", 204), "heat"] += 30
    before, after = new_streams(), new_streams(direction=("rpm=down",))
    first, second = batch(frame[: 3 * 204]), batch(frame[3 * 204 :])
    after.replay(*load_batch(dump_batch(first, before.process(first).lines)))
    after.process(second)
    (name,) = set(groups(before).values())
    assert [after.pager.ledger.open[pump, "outlier"].group for pump in ("p1", "p2")] == [name, name]


def test_incidents_of_format_2_get_groups_from_state_and_from_a_journal(eventful):
    (streams := new_streams()).process(first := batch(eventful[: 4 * 215]))
    entry, beats = dump_pager(streams.pager)
    del entry["groups"]
    entry["incidents"] = [{name: each[name] for name in each.keys() - {"group"}} for each in entry["incidents"]]
    restore_pager((restored := new_streams()).pager, entry, beats)
    assert list(groups(restored).values()) == ["t1738552500"] * 2
    lines = [line._replace(incident=replace(line.incident, group="")) for line in new_streams().process(first).lines]
    for replaying in new_streams(), new_streams(direction=("heat=down",)):
        replaying.replay(first, lines)
        assert len(groups(replaying)) == 2
        assert len(names := set(groups(replaying).values())) == 1
        assert names != {""}
