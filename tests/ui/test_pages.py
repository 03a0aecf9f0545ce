import html
import re

import numpy as np
import pandas as pd
import pytest

from tests.helpers import times
from tests.paging.helpers import during, fleet
from tests.ui.helpers import MIDWAY, Viewed, faulty_fleet, listed


def more(page):
    return next(("/" + html.unescape(link).lstrip("./") for link in re.findall(r'href="([^"]*)">More', page)), None)


@pytest.mark.parametrize("warmup", [200, pd.Timedelta("200min").to_pytimedelta()])
def test_before_any_incident_it_shows_records_and_the_warm_up(rng, warmup):
    (viewed := Viewed(warmup=warmup)).feed(fleet(rng, 3, 101))
    page = viewed.page("/ui")
    assert all(text in page for text in ("No incident is open", "303 records seen", "3 warming up</a>, 50%"))
    assert 'aria-label="heat against' in viewed.page("/ui/key?name=p0&column=heat")


@pytest.mark.parametrize(
    ("query", "keys"),
    [("key=P2", ["p2"]), ("column=rpm", ["p2"]), ("key=p2&column=none", []), ("key=p&severity=critical", ["p2", "p1"])],
)
def test_incidents_can_be_filtered(rng, query, keys):
    frame = fleet(rng, 3, 360)
    frame.loc[during(frame, "p1", 300), "heat"] += 30
    frame.loc[during(frame, "p2", 320), "rpm"] += 300
    (viewed := Viewed()).feed(frame)
    assert listed(viewed.page(f"/ui?{query}")) == keys


def test_a_group_is_folded_within_any_filter_and_its_link_unfolds_it(rng):
    frame = fleet(rng, 32, 420)
    frame.loc[(frame.index >= 32 * 320) & (frame.pump != "p0") | during(frame, "p0", 400), "heat"] += 30
    frame.loc[during(frame, "p30", 330) | during(frame, "p31", 330), "heat"] -= 30
    (viewed := Viewed()).feed(frame)
    opened, closed = (page := viewed.page("/ui")).split("Recently closed")
    assert (listed(page), more(page)) == (["p0"], None)
    assert re.search(r"29 incidents</b>: <bdi>p1</bdi>, <bdi>p10</bdi>.* and 24 more", opened)
    assert "2 incidents</b>: <bdi>p30</bdi>, <bdi>p31</bdi>" in closed
    for query, keys in ("", range(1, 32)), ("?key=p2", [2, *range(20, 30)]):
        found, path = [], "/" + html.unescape(re.search(r'href="([^"]*group=[^"]*)', viewed.page(f"/ui{query}"))[1])
        while path:
            found += listed(page := viewed.page(path))
            path = more(page)
        assert sorted(found) == sorted(f"p{number}" for number in keys)


def test_keys_can_be_searched_and_paged_through(rng):
    (viewed := Viewed()).feed(fleet(rng, 300, 1))
    found, path = [], "/ui/keys?search=P1"
    while path:
        found += listed(page := viewed.page(path))
        path = more(page)
    assert found == sorted(f"p{number}" for number in range(300) if str(number).startswith("1"))
    assert listed(viewed.page("/ui/keys?search=9%00p")) == []


def test_keys_that_are_silent_or_warming_up_are_listed(rng):
    frame = fleet(rng, 4, 600)
    (viewed := Viewed()).feed(frame[~during(frame, "p1", 400) & ~during(frame, "p2", 0, 550)])
    assert listed(viewed.page("/ui/keys?state=silent")) == ["p1"]
    assert listed(viewed.page("/ui/keys?state=warming")) == ["p2"]
    silence = next(each for each in viewed.incidents() if each["kind"] == "silent")
    assert "stopped coming" in (page := viewed.page(f"/ui/incidents/{silence['id']}"))
    assert 'class="shade" x' in page


@pytest.mark.parametrize("name", ['<script>alert("&")</script>', "../a b?c#d%41", "caf\udce9 \ud800"])
def test_a_key_is_text_and_its_link_finds_it(rng, name):
    frame = faulty_fleet(rng)[: 2 * MIDWAY].rename(columns={"heat": '"><img src=x>'})
    frame["pump"] = pd.Series([name if pump == "p1" else pump for pump in frame.pump], dtype=object)
    (viewed := Viewed()).feed(frame)
    incident = viewed.page(f"/ui/incidents/{viewed.incidents()[0]['id']}")
    key = viewed.page("/" + html.unescape(re.search(r'<h1><a href="[./]*([^"]*)', incident)[1]))
    for page in (incident, key, viewed.page("/ui"), viewed.page("/ui/keys")):
        assert "<img" not in page
        assert page.count("<script") == 1
    assert 'class="value" d="M' in key


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/ui/key?name=none", 404),
        ("/ui/key?name=p0&column=time", 404),
        ("/ui?first=-1", 400),
        ("/ui/keys?search=%ff", 400),
        ("/ui/", 200),
        ("/ui/keys?first=999", 200),
    ],
)
def test_an_odd_address_gets_a_page(viewed, path, status):
    assert "<h1" in viewed.page(path, status)


@pytest.mark.parametrize(
    "columns",
    [
        {"level": np.zeros(400)},
        {"level": 1e15 + np.arange(400) % 3},
        {"level": 1e300 * np.sin(np.arange(400))},
        {"level": 1e-300 * np.sin(np.arange(400))},
        {"level": np.r_[np.sin(np.arange(399)), np.nan], "mode": ["on", "off"] * 200},
        {"level": np.sin(np.arange(400)), "time": times(np.arange(400) / 1000)},
        {"level": np.sin(np.arange(400)), "time": times(np.r_[np.arange(399), 3e9])},
        {"level": np.sin(np.arange(400)), "time": times(np.arange(400) * 40 * 86400)},
        {"level": [1.0]},
    ],
)
def test_any_column_of_numbers_can_be_plotted(columns):
    (viewed := Viewed(key=None)).feed(pd.DataFrame(columns))
    assert 'class="value" d="M' in (page := viewed.page("/ui/key?column=level"))
    assert "nan" not in page
    assert page.count("<text") >= 3


def test_a_stream_of_text_alone_says_that_it_has_nothing_to_plot():
    (viewed := Viewed(key=None)).feed(pd.DataFrame({"mode": ["on", "off"] * 200}))
    assert "no numbers to plot" in viewed.page("/ui/key")


def test_an_incident_says_so_once_its_records_are_gone(rng):
    (viewed := Viewed(context_size=256)).feed(faulty_fleet(rng))
    first = next(each for each in viewed.incidents() if each["start"].startswith("2025-02-03T10"))
    assert "before the oldest record" in viewed.page(f"/ui/incidents/{first['id']}")
