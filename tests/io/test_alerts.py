import subprocess

import pytest

from benchmarks.broker import free_port
from fomostream.incident import Incident, Kind, Line
from fomostream.io import alerts
from tests.helpers import FOMOSTREAM, metric, wait_for
from tests.paging.helpers import fleet


def incident(number):
    return Incident(f"i{number}", Kind.OUTLIER, str(number), 0, 0, 0, 0)


@pytest.mark.parametrize(("scrape_every", "seen"), [(5, 11), (100, 2), (700, 0)])
def test_a_short_incident_is_shown_for_a_minute_and_two_scrapes(monkeypatch, scrape_every, seen):
    shown, now = alerts.Alerts(), [0]
    monkeypatch.setattr(alerts.time, "monotonic", lambda: now[0])
    shown.note([Line(0, incident(0))])
    counts = []
    for _ in range(20):
        now[0] += scrape_every
        counts.append(len(shown.scrape()[0]))
    assert counts == [1] * seen + [0] * (20 - seen)


def test_series_are_capped_and_the_rest_are_counted():
    shown, many = alerts.Alerts(), [incident(number) for number in range(alerts.MOST_SERIES + 7)]
    shown.note([Line(0, each) for each in many])
    shown.set_open(many)
    assert shown.scrape() == (many[:-7], 7)


def test_a_key_stays_text_in_a_label(rng):
    frame, port = fleet(rng, 1, 700).assign(pump='a"} 1\\n{{x}}~'), free_port()
    frame.loc[500:510, "heat"] += 20
    command = [*FOMOSTREAM, "run", "--key", "pump", "--metrics-port", str(port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        process.stdin.write(frame.to_csv(index=False).encode().replace(b"~", b"\xff"))
        process.stdin.flush()
        wait_for(lambda: metric(port, "fomostream_records_total") == 700)
        assert metric(port, "fomostream_incidents_total", kind="outlier") == 1
        assert metric(port, "fomostream_incident_open", key='a"} 1\\n{{x}}\\udcff', column="heat") == 1
