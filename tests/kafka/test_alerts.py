import json
import re
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from benchmarks.broker import free_port
from tests.conftest import require
from tests.helpers import get, wait_for
from tests.kafka.helpers import readings

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = DEPLOY / "prometheus" / "alerts.yml"


@pytest.fixture
def watched(new_topic, tmp_path):
    """A topic with a worker, and a way to query a Prometheus that scrapes it under the shipped rules."""
    require("prometheus")
    topic, port = new_topic(), free_port()
    target = {"job_name": "fomostream", "static_configs": [{"targets": [f"127.0.0.1:{topic.worker().ready().port}"]}]}
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [target],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))

    def query(expression):
        status, body = get(port, "/api/v1/query?" + urlencode({"query": expression}))
        return json.loads(body)["data"]["result"] if status == 200 else []

    command = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as prometheus:
        yield topic, query
        prometheus.kill()


def test_a_burst_fires_the_alert_and_all_that_is_named_is_exported(watched, rng):
    topic, query = watched
    firing = 'ALERTS{alertstate="firing"}'
    wait_for(lambda: query("fomostream_outliers_total"))
    topic.produce(readings(rng, 2000))
    wait_for(lambda: query('count_over_time((fomostream_records_total{status="scored"} > 1700)[1m:1s]) > 3'))
    assert query(firing) == []
    topic.produce([reading | {"b": 40} for reading in readings(rng, 400)])
    assert [alert["metric"]["alertname"] for alert in wait_for(lambda: query(firing))] == ["FomostreamOutlierRateHigh"]

    dashboard = (DEPLOY / "grafana" / "dashboard.json").read_text()
    for name in set(re.findall(r"\b(?:fomostream|process)_\w+", RULES.read_text() + dashboard)):
        assert query(name), name
    for panel in json.loads(dashboard)["panels"]:
        for target in panel["targets"]:
            assert query(target["expr"].replace("$job", "fomostream").replace("$__rate_interval", "1m")), target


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
