import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, timedelta

import numpy as np
import pandas as pd
import pytest

from fomostream.ui import budget, gallery, recent
from fomostream.ui.census import Place
from fomostream.ui.history import history
from fomostream.ui.plot import BINS, SIDE, plot
from tests.helpers import times
from tests.paging.helpers import during, fleet
from tests.ui.helpers import Viewed, faulty_fleet

P1, ONLY = Place("p1", None), Place("", None)


@pytest.mark.parametrize("settings", [{}, {"context_size": 1000}, {"adapt_after": "never"}, {"temporal": "off"}])
def test_the_values_are_the_records_own_and_the_band_is_close_to_the_one_that_was_written(rng, settings):
    frame = fleet(rng, 2, 2000)
    frame.loc[during(frame, "p1", 1900), "heat"] += 30
    own = (frame.pump == "p1").to_numpy()
    written = (viewed := Viewed(bands=("heat",), **settings)).feed(frame).bands["heat"][own][-400:]
    drawn = history(viewed.live, P1, ("heat",)).columns["heat"][-400:]
    assert drawn[:, 0].tolist() == frame.heat[own][-400:].tolist()
    assert np.quantile(np.abs(drawn[:, 1:] - written) / (written[:, 2:] - written[:, 1:2]), 0.9) < 0.15


def test_a_fault_that_outlasts_the_room_in_the_ring_is_drawn_to_its_end(rng):
    frame = fleet(rng, 2, 1000)
    frame.loc[during(frame, "p1", 600), "heat"] += 30
    (viewed := Viewed(context_size=256)).feed(frame)
    drawn = history(viewed.live, P1, ("heat",)).columns["heat"]
    assert drawn[-400:, 0].tolist() == frame.heat[frame.pump == "p1"][-400:].tolist()


def test_a_counter_is_drawn_as_its_rate(rng):
    frame = pd.DataFrame({"time": times(60 * np.arange(600)), "bytes": rng.normal(6000, 100, 600).cumsum()})
    (viewed := Viewed(key=None, counters=("bytes",))).feed(frame)
    past = history(viewed.live, ONLY, ("bytes",))
    assert past.rates == ("bytes",)
    assert np.nanmedian(past.columns["bytes"][:, :2], axis=0) == pytest.approx([100, 100], abs=1)


def test_any_column_of_a_wide_key_gets_its_band(rng):
    frame = pd.DataFrame(rng.normal(np.arange(40) * 100, 1, (400, 40))).add_prefix("c")
    (viewed := Viewed(key=None)).feed(frame)
    assert history(viewed.live, ONLY, ("c9",)).columns["c9"][-1] == pytest.approx([900] * 4, abs=10)


def test_a_plot_is_small_and_keeps_a_spike(rng):
    (level := rng.normal(size=5000))[3210] = 100
    (viewed := Viewed(key=None)).feed(pd.DataFrame({"level": level}))
    path = plot(history(viewed.live, ONLY, ("level",)), "level", None, UTC).value
    points = np.array(path.replace("M", " ").split(), int).reshape(-1, 2)
    assert len(points) <= 2 * (BINS + 1)
    assert points[points[:, 1].argmin()] == pytest.approx([SIDE * 3210 / 5000, SIDE / 22], abs=4)


def test_what_is_kept_for_plots_is_bounded(rng, monkeypatch):
    monkeypatch.setattr(recent, "MOST_BYTES", 50_000)
    viewed, frame = Viewed(), fleet(rng, 100, 30)
    for start in range(0, len(frame), 100):
        viewed.feed(frame[start : start + 100])
    for number in range(100):
        viewed.page(f"/ui/key?name=p{number}&column=heat")
    assert 40_000 < sum(each.size for each in viewed.live.recent.batches) <= 50_000
    assert len(viewed.site.gallery._drawn) == gallery.MOST_PAGES


def test_readers_change_no_score_even_as_keys_are_forgotten_under_them(rng):
    frame = faulty_fleet(rng, 3)
    frame = frame[~during(frame, "p2", 300, 500) & ~during(frame, "p2", 800, 1000)]
    alone, viewed = (Viewed(forget_after=timedelta(hours=1)) for _ in range(2))
    done = threading.Event()

    def read(name):
        count = 0
        while not done.wait(0.001):
            count += history(viewed.live, Place(name, None), ("heat",)) is not None
        return count

    with ThreadPoolExecutor() as pool:
        reads = pool.map(read, ["p1", "p2"])
        try:
            scores = [viewed.feed(frame[start : start + 100]).scores for start in range(0, len(frame), 100)]
        finally:
            done.set()
    assert min(reads) > 0
    np.testing.assert_array_equal(np.concatenate(scores), alone.feed(frame).scores)


def test_a_busy_reader_is_made_to_wait_only_while_scoring_is_busy(viewed, monkeypatch):
    monkeypatch.setattr(budget, "SAVINGS", 0.0)

    def share_of_time():
        began, worked = time.monotonic(), time.thread_time()
        for _ in range(10):
            viewed.page("/ui")
        return (time.thread_time() - worked) / (time.monotonic() - began)

    viewed.page("/ui")
    viewed.live._busy_until = float("inf")
    assert share_of_time() < 3 * budget.SHARE
    viewed.live._busy_until = 0
    viewed.site.budget._even = time.monotonic() + 1000
    assert "1 open" in viewed.page("/ui?key=p1")
