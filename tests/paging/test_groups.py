import json
import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import fomostream
from fomostream.incident import Incident, Kind
from fomostream.keyed import Streams
from fomostream.paging.groups import REMEMBERED_BINS, Groups, Pace
from fomostream.settings import Routing, Settings
from fomostream.state.streams import dump_streams, restore_streams
from tests.helpers import times
from tests.paging.helpers import during, fleet
from tests.paging.test_state import batch, rendered

HOUR = 3600


def named(starts, groups=None, id="i0"):
    groups = groups or Groups()
    return [groups.join(Incident(id, Kind.OUTLIER, "", 0, 0, start, start), Pace(60)) for start in starts]


@pytest.fixture
def pumps(rng):
    """Six fail within two minutes, across the edge of a bin, and the last key first. p7 fails alone later."""
    frame = fleet(rng, 8, 420)
    for number in range(6):
        frame.loc[during(frame, f"p{number}", 301 - number // 2, 330), "heat"] += 15
    frame.loc[during(frame, "p7", 350, 370), "heat"] += 15
    return frame


@pytest.mark.parametrize(
    "shape",
    [
        lambda frame: frame,
        lambda frame: frame.drop(columns="time"),
        lambda frame: frame.assign(time=times(frame.index // 8 * HOUR)),
        lambda frame: frame.sort_values("pump", kind="stable"),
    ],
    ids=["by the minute", "no clock", "hourly", "one key after another"],
)
def test_an_outage_is_one_group_and_a_later_fault_another(pumps, shape):
    found = fomostream.incidents(shape(pumps), key="pump")
    members = [sorted(key["pump"] for key in keys) for _, keys in found.groupby("group")["key"]]
    assert sorted(members) == [["p0", "p1", "p2", "p3", "p4", "p5"], ["p7"]]


def test_a_key_that_falls_silent_in_an_outage_joins_it_though_another_group_has_begun_since(rng):
    frame = fleet(rng, 3, 360)
    frame.loc[during(frame, "p0", 300) | during(frame, "p2", 308), "heat"] += 30
    found = fomostream.incidents(frame[~during(frame, "p1", 300)], key="pump")
    assert found.kind.tolist() == ["outlier", "outlier", "silent"]
    assert found.group[0] == found.group[2] != found.group[1]


@pytest.mark.parametrize("dropped", [[], ["time"]])
def test_every_line_has_its_incident_s_group_whatever_the_batches_and_restarts(pumps, dropped):
    def new_streams():
        return Streams(Settings(updates=True, context_size=256), Routing("pump"), quiet=True)

    frame, streams, lines = pumps.drop(columns=dropped), new_streams(), []
    cuts = [0, *range(8 * 298, 8 * 304, 5), len(frame)]
    for start, stop in pairwise(cuts):
        lines += rendered(streams.process(batch(frame[start:stop])))
        saved, streams = dump_streams(streams), new_streams()
        restore_streams(streams, saved)
    assert lines == rendered(new_streams().process(batch(frame)))
    told = [json.loads(line) for line in lines]
    assert {line["event"] for line in told} == {"opened", "updated", "closed"}
    assert len({(line["id"], line["group"]) for line in told}) == 7


@pytest.mark.parametrize("gap", [3, 30, 120, 300, 1200])
def test_a_fleet_s_background_does_not_chain(rng, gap):
    starts = rng.exponential(gap, 48 * HOUR // gap).cumsum()
    _, first, sizes = np.unique(named(starts), return_index=True, return_counts=True)
    lengths = starts[first + sizes - 1] - starts[first]
    assert lengths.max() < HOUR
    assert np.quantile(lengths, 0.9) < 900


def test_an_outage_that_spreads_stays_one_group_over_a_busy_background(rng):
    outage = 5 * HOUR + np.linspace(100, 1000, 300)
    starts = np.sort(np.r_[rng.uniform(0, 8 * HOUR, 4800), outage])
    groups = dict(zip(starts, named(starts), strict=True))
    (group,) = {groups[start] for start in outage}
    assert Counter(groups.values())[group] < 300 + 300


def test_partitions_agree_by_time_but_not_by_position():
    assert {*named([HOUR + 100, HOUR + 320], id="p0-a"), *named([0, HOUR + 250], id="p1-a")[1:]} == {"t3600"}
    assert [named([math.nan], id=id)[0] for id in ("p0-a", "p1-a", "ia")] == ["p0-r0", "p1-r0", "r0"]


def test_memory_is_bounded_and_a_wrong_clock_neither_splits_a_group_nor_stays():
    groups = Groups()
    first, wrong, second = named([290, 1e12, 310], groups)
    assert first == second != wrong
    named(HOUR * np.arange(1, 2 * REMEMBERED_BINS), groups)
    assert len(groups.by_time.bins) == REMEMBERED_BINS
    assert max(groups.by_time.bins) < 1e11
