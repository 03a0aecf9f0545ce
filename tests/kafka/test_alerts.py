import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from benchmarks.broker import free_port
from tests.conftest import require
from tests.helpers import get, wait_for
from tests.kafka.helpers import messages
from tests.paging.helpers import during, fleet

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = DEPLOY / "prometheus" / "alerts.yml"


@pytest.fixture
def webhook():
    """Its port, and the alerts that it has been sent."""
    alerts = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            alerts.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port, alerts
        server.shutdown()


@pytest.fixture
def watched(new_topic, webhook, tmp_path):
    """A topic with a worker, and a way to query the Prometheus that alerts the webhook by the shipped rules."""
    require("prometheus", "prometheus-alertmanager")
    topic, port, manager = new_topic(), free_port(), f"127.0.0.1:{free_port()}"
    worker = topic.worker("--key", "pump").ready()
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [manager]}]}]},
        "scrape_configs": [{"job_name": "fomostream", "static_configs": [{"targets": [f"127.0.0.1:{worker.port}"]}]}],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    routing = yaml.safe_load(RULES.with_name("alertmanager.yml").read_text())
    routing["route"] |= {"group_wait": "1s", "group_interval": "1s"}
    routing["receivers"][0]["webhook_configs"] = [{"url": f"http://127.0.0.1:{webhook[0]}"}]
    (tmp_path / "alertmanager.yml").write_text(yaml.safe_dump(routing))

    def query(expression):
        status, body = get(port, "/api/v1/query?" + urlencode({"query": expression}))
        return json.loads(body)["data"]["result"] if status == 200 else []

    commands = [
        f"prometheus --config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address=127.0.0.1:{port}",
        "prometheus-alertmanager --config.file=alertmanager.yml --storage.path=silences --cluster.listen-address= "
        f"--web.listen-address={manager}",
    ]
    servers = [subprocess.Popen(command.split(), cwd=tmp_path, stderr=subprocess.DEVNULL) for command in commands]
    yield topic, query
    for server in servers:
        server.kill()
        server.wait()


def test_one_hot_pump_of_forty_pages_once_by_name_and_not_again_after_a_verdict(watched, webhook, rng):
    (topic, query), (_, alerts), frame = watched, webhook, fleet(rng, 40, 1000)
    frame.loc[during(frame, "p17", 500, 560) | during(frame, "p17", 850, 900), "heat"] += 9
    wait_for(lambda: query("fomostream_outliers_total"))
    topic.produce(messages(frame[: 40 * 750]))
    (alert,) = wait_for(lambda: alerts)
    assert (alert["status"], alert["labels"]["key"], alert["labels"]["column"]) == ("firing", "p17", "heat")
    assert alert["annotations"]["summary"] == "p17: heat is out of line."
    assert topic.verdict(alert["labels"]["id"], "normal").returncode == 0
    topic.produce(messages(frame[40 * 750 :]))
    topic.read(len(frame))

    dashboard = (DEPLOY / "grafana" / "dashboard.json").read_text()
    for name in set(re.findall(r"\b(?:fomostream|process)_\w+", RULES.read_text() + dashboard)):
        assert query(name), name
    for panel in json.loads(dashboard)["panels"]:
        for target in panel["targets"]:
            assert query(target["expr"].replace("$job", "fomostream").replace("$__rate_interval", "1m")), target

    wait_for(lambda: len(alerts) > 1)
    assert [(each["status"], each["labels"]) for each in alerts[1:]] == [("resolved", alert["labels"])]
    assert [line["event"] for line in topic.incidents()] == ["opened", "closed"]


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
