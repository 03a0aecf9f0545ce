"""A real Prometheus and Alertmanager on loopback, with the shipped rules and routes."""

import json
import os
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlencode

import yaml

from benchmarks.broker import free_port
from tests.conftest import require
from tests.helpers import get, wait_for

DEPLOY = Path(__file__).parents[1] / "deploy"
RULES = DEPLOY / "prometheus" / "alerts.yml"


@contextmanager
def alerting(folder, *ports, rules=RULES):
    """For the workers on these ports: a way to query Prometheus, and the alerts that each receiver has been sent."""
    require("prometheus", "prometheus-alertmanager")
    sent, port, manager = defaultdict(list), free_port(), f"127.0.0.1:{free_port()}"

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            sent[body["receiver"]].extend(body["alerts"])
            self.send_response(200)
            self.end_headers()

    def query(expression):
        status, body = get(port, "/api/v1/query?" + urlencode({"query": expression}))
        return json.loads(body)["data"]["result"] if status == 200 else []

    targets = [f"127.0.0.1:{each}" for each in ports]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(rules)],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [manager]}]}]},
        "scrape_configs": [{"job_name": "fomostream", "static_configs": [{"targets": targets}]}],
    }
    routing = yaml.safe_load(RULES.with_name("alertmanager.yml").read_text())
    routing["route"] |= {"group_wait": "1s", "group_interval": "1s"}
    commands = [
        "prometheus-alertmanager --config.file=alertmanager.yml --storage.path=silences --cluster.listen-address= "
        f"--web.listen-address={manager}",
        f"prometheus --config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address=127.0.0.1:{port}",
    ]
    with ExitStack() as stack:
        webhook = stack.enter_context(HTTPServer(("127.0.0.1", 0), Receiver))
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        stack.callback(webhook.shutdown)
        for receiver in routing["receivers"]:
            receiver["webhook_configs"] = [{"url": f"http://127.0.0.1:{webhook.server_port}"}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        (folder / "alertmanager.yml").write_text(yaml.safe_dump(routing))
        for command in commands:
            server = stack.enter_context(subprocess.Popen(command.split(), cwd=folder, stderr=subprocess.DEVNULL))
            stack.callback(server.kill)
        wait_for(lambda: query("fomostream_outliers_total"))
        yield query, sent


def alert_link(ports, key, folder):
    """The one that the pager is sent for this key."""
    with alerting(folder, *ports) as (_, sent):
        alerts = wait_for(lambda: [each for each in sent["operators"] if each["labels"].get("key") == key])
    return alerts[0]["annotations"]["graph"]


def paste_verdict(alert):
    """Into a shell in some other folder."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = alert["annotations"]["runbook"].split("run: ", 1)[1]
    ran = subprocess.run(command, shell=True, cwd="/", env=os.environ | {"PATH": path}, capture_output=True, timeout=60)
    assert ran.returncode == 0, ran.stderr
