"""From three queries for several services to the pager, through a real Prometheus and Alertmanager."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from benchmarks.broker import free_port
from tests.alerting import DEPLOY, alerting, as_grafana_asks, history_of
from tests.helpers import FOMOSTREAM, get, metric, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("services")]

SERVICES = ["cart", "search", "login", "mail"]
GUIDE = DEPLOY.parent / "docs" / "services.md"
METRICS = {"traffic": "http_requests_total", "errors": "http_errors_total", "p99": "latency_p99_seconds"}
QUERIES = {name: f"sum by (service, job) (rate({METRICS[name]}[2m]))" for name in ("traffic", "errors")}
QUERIES["p99"] = f"max by (service, job) ({METRICS['p99']})"


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    """A Prometheus. For the last half hour cart has had errors, and a minute later search got slow. Ten hours ago
    login was deployed, and has been slower since. It goes on into the future, so that the outage outlasts the tests.
    """
    rng, now = np.random.default_rng(0), int(time.time()) // 300 * 300
    minute, index = np.divmod(np.arange(1500 * len(SERVICES)), len(SERVICES))
    minute, service = minute - 1440, np.array(SERVICES)[index]
    traffic, errors, p99 = rng.normal([[500], [20], [0.3]], [[10], [1], [0.005]], (3, len(minute)))
    errors += 40 * ((service == "cart") & (minute >= -29))
    p99 += 0.2 * ((service == "search") & (minute >= -28) | (service == "login") & (minute >= -600))
    frame = pd.DataFrame({"time": now + 60 * minute, "service": service, METRICS["p99"]: p99})
    for name, rates in ("traffic", traffic), ("errors", errors):
        frame[METRICS[name]] = pd.Series(60 * rates).groupby(service).cumsum()
    with history_of(tmp_path_factory.mktemp("history"), frame) as url:
        yield Services(url, pd.Timestamp(now - 60 * 600, unit="s"))


class Services(NamedTuple):
    """Where their history is, and when login was deployed."""

    url: str
    deployed: pd.Timestamp


@contextmanager
def following(command, port, folder):
    """Its port, once the worker has read the history and shows the outage."""
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: process.poll() is not None or get(port, "/readyz")[0] == 200)
            assert process.poll() is None
            wait_for(lambda: metric(port, "fomostream_incident_value", severity="critical", service="search"), 20)
            yield port
        finally:
            process.kill()


def watching(services, folder):
    """The port of a worker on three named queries. It starts after the deploy."""
    flags = ["--prometheus", services.url, "--since", "9h", "--bands", "errors", "--metrics-port", port := free_port()]
    flags += [word for name, query in QUERIES.items() for word in ("--query", f"{name}={query}")]
    return following([*FOMOSTREAM, "run", *map(str, flags)], port, folder)


def pages(sent):
    """The services in each, once any other would have followed."""
    wait_for(lambda: sent.pages and sent.titles)
    time.sleep(4)
    return [sorted(alert["labels"]["service"] for alert in page) for page in sent.pages]


def test_an_outage_in_two_services_is_one_notification_that_lists_both(services, tmp_path):
    with watching(services, tmp_path) as port, alerting(tmp_path, port, group_wait="3s") as (query, sent):
        assert pages(sent) == [["cart", "search"]]
        labels = {alert["labels"]["service"]: alert["labels"] for alert in sent["operators"]}
        assert {(each["job"], each["exported_job"]) for each in labels.values()} == {("fomostream", "shop")}
        assert (labels["cart"]["column"], labels["search"]["column"]) == ("errors", "p99")
        (title,) = sent.titles
        assert title.startswith("[FIRING:2] fomostream: ")
        assert all(each["key"] in title for each in labels.values())

        # Bands come with the first step after the history.
        wait_for(lambda: query("fomostream_band_value"))
        panels = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())["panels"]
        (targets,) = (panel["targets"] for panel in panels if panel.get("repeat"))
        asked = (as_grafana_asks(target["expr"], labels["cart"]["key"], "errors") for target in targets)
        value, expected, low, high = (float(query(each)[0]["value"][1]) for each in asked)
        assert 10 < low < expected < high < 30 < value


def test_a_silence_on_a_service_holds_back_its_alert_alone(services, tmp_path):
    with (
        watching(services, tmp_path) as port,
        alerting(tmp_path, port, silences=['service="cart"'], group_wait="3s") as (query, sent),
    ):
        assert pages(sent) == [["search"]]
        assert query('ALERTS{service="cart", alertstate="firing", severity="critical"}')


def test_the_guide_leads_from_an_empty_folder_to_one_page(services, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    own = {
        "http://localhost:9090": services.url,
        "9108": str(port := free_port()),
        "/path/to/clone": str(DEPLOY.parent),
    }
    own["2025-03-12T10:00:00Z,2025-03-12T10:05:00Z"] = (
        f"{services.deployed}Z,{services.deployed + pd.Timedelta('5min')}Z"
    )
    text = GUIDE.read_text()
    for theirs, ours in own.items():
        assert theirs in text
        text = text.replace(theirs, ours)
    configure, backtest, plan, run, alert = re.findall(r"(?s)```sh\n(.*?)```", text)

    def shell(commands):
        return subprocess.run(
            ["sh", "-ec", commands], cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    shell(configure)
    assert re.search("critical.*login|login.*critical", before := shell(backtest)), before
    assert not re.search("critical.*login|login.*critical", after := shell(plan)), after
    assert "cart" in after and "search" in (tmp_path / "report.html").read_text()
    with following(["sh", "-ec", f"exec {run}"], port, tmp_path):
        shell(alert)
        (servers := tmp_path / "servers").mkdir()
        with alerting(servers, port, rules=tmp_path / "alerts.yml", group_wait="3s") as (_, sent):
            assert pages(sent) == [["cart", "search"]]
