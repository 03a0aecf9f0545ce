from datetime import timedelta

import pytest

from fomostream.io.metrics import TallyCollector
from fomostream.io.tally import Tally
from fomostream.keyed import Streams
from fomostream.settings import Routing, Settings
from tests.paging.helpers import during, fleet
from tests.paging.test_state import batch


class Run:
    def __init__(self, **settings):
        self.streams = Streams(Settings(**settings), Routing("pump"), quiet=True)
        self.tally = Tally(key_column="pump", ready=True)

    def feed(self, frame):
        self.tally.count(given := batch(frame), results := self.streams.process(given), 0)
        self.tally._gauged = 0
        self.tally.read_gauges([self.streams])
        return results

    def series(self, name):
        families = TallyCollector(self.tally, self.streams.settings).collect()
        (samples,) = (family.samples for family in families if family.name == f"fomostream_{name}")
        return {(each.labels.get("pump"), each.labels.get("column")): each.value for each in samples}


def test_each_key_s_latest_record_is_shown_with_its_band_and_a_counter_as_its_rate(rng):
    frame = fleet(rng, 2, 400).assign(sent_total=lambda frame: rng.poisson(3000, len(frame)).cumsum())
    (run := Run(bands=("heat", "sent_total"))).feed(frame[:100])
    assert run.series("band_value") == {}
    results = run.feed(frame[100:])
    parts = [run.series(f"band_{part}") for part in ("value", "expected", "low", "high")]
    for pump, row in ("p0", -2), ("p1", -1):
        assert [part[pump, "heat"] for part in parts] == [frame.heat.iloc[row], *results.bands["heat"][row]]
        assert [part[pump, "sent_total"] for part in parts] == pytest.approx([100] * 4, abs=8)


def test_bands_past_the_cap_are_counted_and_take_the_place_of_a_forgotten_key(rng, monkeypatch):
    monkeypatch.setattr("fomostream.io.band_metrics.MOST_BANDS", 5)
    frame, run = fleet(rng, 4, 400), Run(bands=("heat", "rpm"), forget_after=timedelta(minutes=30))
    frame = frame[~during(frame, "p0", 300)]
    for part, pumps, over in (
        (frame[:1200], {"p0", "p1"}, 4),
        (frame[1200:-3], {"p1"}, 0),
        (frame[-3:], {"p1", "p2"}, 2),
    ):
        run.feed(part)
        assert run.series("band_high").keys() == {(pump, column) for pump in pumps for column in ("heat", "rpm")}
        assert run.series("bands_over_cap") == {(None, None): over}
