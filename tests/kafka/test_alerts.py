import json
import re
import subprocess

import pytest
import yaml

from tests.alerting import DEPLOY, RULES, alerting, as_grafana_asks, paste_verdict
from tests.conftest import require
from tests.helpers import wait_for
from tests.kafka.helpers import messages
from tests.paging.helpers import during, fleet


@pytest.fixture
def watched(new_topic, tmp_path):
    """A topic with a worker, a way to query Prometheus, and what the pager has been sent."""
    topic = new_topic()
    worker = topic.worker("--key", "pump", "--ui", "--bands", "heat", "--group", f"our-{topic.name}").ready()
    with alerting(tmp_path, worker.port) as (query, sent):
        yield topic, query, sent["operators"]


@pytest.mark.slow
def test_one_hot_pump_of_forty_pages_once_by_name_and_not_again_after_a_verdict(watched, rng):
    (topic, query, alerts), frame = watched, fleet(rng, 40, 1000)
    frame.loc[during(frame, "p17", 500, 560) | during(frame, "p17", 850, 900), "heat"] += 9
    topic.produce(messages(frame[: 40 * 750]))
    (alert,) = wait_for(lambda: alerts)
    assert (alert["status"], alert["labels"]["key"], alert["labels"]["column"]) == ("firing", "p17", "heat")
    assert alert["annotations"]["summary"].startswith("p17: heat is up: ")
    paste_verdict(alert)
    topic.produce(messages(frame[40 * 750 :]))
    topic.read(len(frame))

    dashboard = (DEPLOY / "grafana" / "dashboard.json").read_text()
    for name in set(re.findall(r"\b(?:fomostream|process)_\w+", RULES.read_text() + dashboard)):
        assert query(name), name
    for panel in json.loads(dashboard)["panels"]:
        for target in panel["targets"]:
            assert query(as_grafana_asks(target["expr"], key="p17", column="heat")), target

    wait_for(lambda: len(alerts) > 1)
    assert [(each["status"], each["labels"]) for each in alerts[1:]] == [("resolved", alert["labels"])]
    assert [line["event"] for line in topic.incidents()] == ["opened", "closed"]


@pytest.mark.slow
def test_an_outage_across_partitions_is_one_group_and_one_notification(new_topic, rng, tmp_path):
    topic, frame = new_topic(3), fleet(rng, 12, 330)
    frame.loc[frame.index // 12 >= 311 + frame.index % 3, "heat"] += 30
    worker = topic.worker("--key", "pump").ready()
    for partition in range(3):
        topic.produce(messages(frame[partition::3]), partition)
    topic.read(len(frame))
    with alerting(tmp_path, worker.port, group_wait="3s") as (_, sent):
        page = wait_for(lambda: sent.pages)[0]
    assert sorted(alert["labels"]["pump"] for alert in page) == sorted(set(frame.pump))
    lines = topic.incidents()
    assert len({line["partition"] for line in lines}) == 3
    assert len({line["group"] for line in lines}) == 1


@pytest.mark.parametrize("arguments", ["test rules alerts_test.yml", "check config prometheus.yml"])
def test_promtool_accepts(arguments):
    require("promtool")
    ran = subprocess.run(["promtool", *arguments.split()], cwd=RULES.parent, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_every_alert_has_a_runbook_line_and_a_case_that_fires_it():
    rules = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
    cases = yaml.safe_load(RULES.with_name("alerts_test.yml").read_text())["tests"]
    fired = {check["alertname"] for case in cases for check in case["alert_rule_test"] if "exp_alerts" in check}
    assert {rule["alert"] for rule in rules if rule["annotations"]["runbook"]} == fired
