import json
import re
import subprocess
import time
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import pytest
from click.testing import CliRunner

from fomostream.cause import Cause, Measure, Symptom
from fomostream.cli import main
from fomostream.incident import Incident, Kind, Line, Resolution, Severity
from fomostream.io import alerts
from fomostream.io.alert_metrics import alert_metrics
from tests.alerting import RULES, alerting, paste_verdict, worker
from tests.conftest import require
from tests.helpers import FIXTURES, metric, wait_for
from tests.paging.helpers import during, fleet


def incident(number, severity=Severity.CRITICAL, **fields):
    return Incident(f"i{number}", Kind.OUTLIER, str(number), 0, 0, 0, 0, severity, **fields)


def cause(column, value, expected, measure=Measure.CELL):
    return Cause(column, value, expected, Symptom.VALUE, measure, None, 500)


def sample(shown, name, key_column=None):
    """The labels that are set, and the value."""
    (found,) = (each for family in alert_metrics(shown, [], key_column) for each in family.samples if each.name == name)
    return {label: text for label, text in found.labels.items() if text}, found.value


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


def test_series_are_capped_with_critical_ones_first_and_the_rest_are_counted():
    shown, many = alerts.Alerts(), [incident(number, Severity.WARNING) for number in range(alerts.MOST_SERIES + 6)]
    shown.note([Line(0, each) for each in many])
    shown.set_open(many)
    shown.note([Line(0, brief := incident(-1, resolution=Resolution.ENDED))])
    listed, over = shown.scrape()
    assert ([each.incident for each in listed], over) == ([brief, *many[:-7]], {Severity.WARNING: 7})


def test_a_flood_of_warnings_with_nobody_scraping_is_bounded_and_keeps_a_critical_one():
    shown = alerts.Alerts()
    shown.note([Line(0, incident(-1))])
    shown.note([Line(0, incident(number, Severity.WARNING)) for number in range(2 * alerts.MOST_FRESH)])
    listed, over = shown.scrape()
    assert listed[0].incident == incident(-1)
    assert over.total() < alerts.MOST_FRESH


def test_an_old_warning_that_turns_critical_and_closes_between_scrapes_is_seen_as_critical(monkeypatch):
    shown, now, warning = alerts.Alerts(), [0], incident(0, Severity.WARNING)
    monkeypatch.setattr(alerts.time, "monotonic", lambda: now[0])
    shown.set_open([warning])
    seen = []
    for now[0] in range(0, 300, 30):
        if now[0] == 150:
            shown.note([Line(0, incident(0, resolution=Resolution.ENDED))])
        if now[0] == 180:
            shown.set_open([])
        seen += [each.incident.severity for each in shown.scrape()[0]]
    assert seen == ["warning"] * 5 + ["critical"] * 2


def test_numbers_follow_the_peak_and_labels_change_only_on_turning_critical():
    shown, seen = alerts.Alerts(), []
    rate = cause("sent", 0.0123456, 99.87654, Measure.GAIN_A_SECOND)
    for severity, causes in [
        (Severity.WARNING, [cause("heat", 61.123456789, 55)]),
        (Severity.WARNING, [rate, cause("heat", 64, 55)]),
        (Severity.WARNING, [cause("heat", 30, 55)]),
        (Severity.CRITICAL, [rate]),
    ]:
        shown.set_open([incident(0, severity, causes=causes, first_column="heat")])
        seen.append(sample(shown, "fomostream_incident_value"))
        assert sample(shown, "fomostream_incident_open") == (
            {"id": "i0", "kind": "outlier", "key": "0", "column": "heat"},
            1,
        )
    heat = {"id": "i0", "kind": "outlier", "key": "0", "column": "heat", "severity": "warning", "direction": "up"}
    sent = heat | {"column": "sent", "severity": "critical", "direction": "down", "unit": "/s"}
    assert seen == [(heat, 61.1235), (heat, 64), (heat, 64), (sent, 0.0123)]
    assert sample(shown, "fomostream_incident_expected") == (sent, 99.9)


def test_a_category_s_values_are_labels():
    (shown := alerts.Alerts()).set_open([replace(incident(0), causes=[cause("mode", "error", "ok")])])
    texts = [sample(shown, f"fomostream_incident_{name}")[0]["text"] for name in ("value", "expected")]
    assert texts == ["error", "ok"]


def test_a_key_stays_text_in_a_label(rng, tmp_path):
    frame = fleet(rng, 1, 700).assign(pump='a"} 1\\n{{x}}~')
    frame.loc[500:510, "heat"] += 20
    with worker(tmp_path) as (port, feed):
        feed(frame)
        wait_for(lambda: metric(port, "fomostream_records_total") == 700)
        assert metric(port, "fomostream_incidents_total", kind="outlier") == 1
        assert metric(port, "fomostream_incident_open", key='a"} 1\\n{{x}}\\udcff', column="heat") == 1


def test_the_new_metrics_have_the_group_and_the_key_s_labels_and_the_released_one_does_not():
    (shown := alerts.Alerts()).set_open([replace(incident(0), key='{id="7", service="cart"}', group="t300")])
    for name in ("value", "expected", "start_timestamp_seconds"):
        labels, _ = sample(shown, f"fomostream_incident_{name}", "service,id")
        assert labels.items() >= {"group": "t300", "service": "cart", "exported_id": "7", "id": "i0"}.items()
    assert {*sample(shown, "fomostream_incident_open", "service,id")[0]} == {"id", "kind", "key"}


@pytest.mark.parametrize("group", [[], ["group=t300"]])
@pytest.mark.parametrize(
    ("severity", "receiver"), [("critical", "operators"), ("warning", "tickets"), ("info", "tickets")]
)
def test_only_what_is_critical_is_routed_to_the_pager(severity, receiver, group):
    require("amtool")
    command = ["amtool", "config", "routes", "test", "--config.file=alertmanager.yml", f"severity={severity}", *group]
    assert subprocess.check_output(command, cwd=RULES.parent, text=True).split() == [receiver]


def test_the_verdict_s_arguments_name_a_config_file_that_says_how_to_log_in(monkeypatch, tmp_path):
    tallies = []
    monkeypatch.setattr("fomostream.io.kafka.worker.Worker.__init__", lambda _, *given: tallies.append(given[2]))
    monkeypatch.setattr("fomostream.io.kafka.worker.Worker.run", lambda _: None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.toml").write_text('topic = "t"\n[kafka]\nsasl_plain_password = "secret"')
    CliRunner().invoke(main, ["run", "--config", "run.toml"], catch_exceptions=False)
    servers, config = ["--bootstrap-servers", "localhost:9092"], ["--config", str(tmp_path / "run.toml")]
    assert tallies[0].verdict_arguments == ["--topic", "t", *servers, *config]


@pytest.fixture
def pumps(rng):
    """A blip, a short outage and a lasting one."""
    frame = fleet(rng, 3, 700)
    frame.loc[during(frame, "p0", 400, 401) | during(frame, "p1", 450, 460) | during(frame, "p2", 600), "heat"] += 200
    return frame


@pytest.mark.slow
def test_a_warning_is_a_ticket_and_each_outage_is_one_page_that_can_be_acted_on(pumps, tmp_path):
    pumps["pump"] = pumps.pump.replace("p2", key := 'p2"} {{x}} $(y)')
    options = ["--state", "Bob's $state", "--incidents", "lines"]
    with worker(tmp_path, *options) as (port, feed), alerting(tmp_path, port) as (query, sent):
        feed(pumps[: 3 * 550])
        wait_for(lambda: sent["operators"] and sent["tickets"])
        feed(pumps[3 * 550 :])
        _, page = wait_for(lambda: len(sent["operators"]) > 1 and sent["operators"])
        id, told = page["labels"]["id"], page["annotations"]
        assert re.fullmatch(
            rf"{re.escape(key)}: heat is up: 2\d\d(\.\d\d?)?, expected 5\d(\.\d)?\. "
            rf"Since 2025-02-03 10:00:00 \+0000 UTC\. Incident {id}\.",
            told["summary"],
        )
        for link, drawn in (told["graph"], [57, 257]), (page["generatorURL"], [257]):
            series = query(parse_qs(urlsplit(link).query)["g0.expr"][0])
            assert [float(each["value"][1]) for each in series if each["metric"]["id"] == id] == pytest.approx(
                drawn, abs=6
            )
        paste_verdict(page)
        wait_for(lambda: "dismissed" in (tmp_path / "lines").read_text())
        time.sleep(3)
    assert [(each["labels"]["key"], each["status"]) for each in sent["operators"]] == [
        ("p1", "firing"),
        (key, "firing"),
    ]
    assert {each["labels"]["severity"] for each in sent["tickets"]} == {"warning"}
    assert "p0" in {each["labels"]["key"] for each in sent["tickets"]}
    assert json.loads((tmp_path / "lines").read_text().splitlines()[-1])["id"] == id


@pytest.mark.slow
def test_the_released_rules_fire_on_the_released_metrics(pumps, tmp_path):
    released = FIXTURES / "alerts-2.yml"
    with worker(tmp_path) as (port, feed), alerting(tmp_path, port, rules=released) as (query, sent):
        feed(pumps[~during(pumps, "p0", 350)])
        wait_for(lambda: len(sent["operators"]) >= 3)
        names = set(re.findall(r"\b(?:fomostream|process)_\w+", released.read_text()))
        only_of_kafka = {"broker_connected", "consumer_lag_records", "skipped_records_total"}
        assert {name.removeprefix("fomostream_") for name in names if not query(name)} == only_of_kafka
        assert {*query('fomostream_incident_open{key="p1"}')[0]["metric"]} == {
            *("__name__", "job", "instance", "id", "kind", "key", "column")
        }
    assert sorted(each["annotations"]["summary"] for each in sent["operators"]) == [
        "p0 has missed many of its usual records.",
        "p1: heat is out of line.",
        "p2: heat is out of line.",
    ]
