"""From the records of several services to the pager, through a real Prometheus and Alertmanager."""

import json
import time
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from tests.alerting import DEPLOY, alerting, as_grafana_asks, worker
from tests.helpers import metric, times, wait_for

pytestmark = pytest.mark.slow

SERVICES = ["cart", "search", "login", "mail"]


@pytest.fixture
def services(rng):
    """For the last half hour cart has had errors. A minute later, search got slow."""
    minute, index = np.divmod(np.arange(600 * len(SERVICES)), len(SERVICES))
    service = np.array(SERVICES)[index]
    traffic, errors, p99 = rng.normal([[500], [20], [300]], [[10], [1], [5]], (3, len(minute)))
    errors += 40 * ((service == "cart") & (minute >= 569))
    p99 += 200 * ((service == "search") & (minute >= 570))
    keys = {"service": service, "job": "shop"}
    return pd.DataFrame({"time": times(60 * minute), **keys, "traffic": traffic, "errors": errors, "p99": p99})


@contextmanager
def watching(frame, folder):
    """The port of a worker that has scored them all."""
    with worker(folder, "--bands", "errors", key="service,job") as (port, feed):
        feed(frame)
        wait_for(lambda: metric(port, "fomostream_records_total") == len(frame))
        wait_for(lambda: metric(port, "fomostream_incident_value", severity="critical", service="search"))
        yield port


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
