"""A real Prometheus and Alertmanager on loopback, with the shipped rules and routes."""

import json
import os
import shutil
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
from tests.helpers import FOMOSTREAM, get, wait_for

DEPLOY = Path(__file__).parents[1] / "deploy"
RULES = DEPLOY / "prometheus" / "alerts.yml"


class Sent(defaultdict):
    """The alerts that each receiver has been sent. The pager's are also in `pages`, by notification, and `titles`."""

    def __init__(self):
        super().__init__(list)
        self.pages, self.titles = [], []


@contextmanager
def worker(folder, *options, key="pump"):
    """Its port, and a way to feed it."""
    command = [*FOMOSTREAM, "run", "--key", key, "--metrics-port", str(port := free_port()), *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, cwd=folder) as process:

        def feed(frame):
            process.stdin.write(frame.to_csv(index=False, header=frame.index[0] == 0).encode().replace(b"~", b"\xff"))
            process.stdin.flush()

        yield port, feed


@contextmanager
def history_of(folder, frame):
    """The address of a Prometheus that holds it. `time` is in seconds, each other column but `service` is a metric."""
    require("prometheus", "promtool")
    folder.mkdir(exist_ok=True)
    samples = (
        f'{name}{{service="{service}",job="shop"}} {value:.4f} {second}\n'
        for name in frame.columns.drop(["time", "service"])
        for service, own in frame.groupby("service")
        for value, second in zip(own[name], own.time, strict=True)
    )
    (folder / "history").write_text("".join(samples) + "# EOF\n")
    (folder / "prometheus.yml").write_text("{}")
    loading = "promtool tsdb create-blocks-from openmetrics --max-block-duration=200h history data"
    subprocess.run(loading.split(), cwd=folder, check=True, capture_output=True)
    command = ["prometheus", f"--web.listen-address=127.0.0.1:{(port := free_port())}", "--storage.tsdb.path=data"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: get(port, "/-/ready")[0] == 200)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@contextmanager
def alerting(folder, *ports, rules=RULES, silences=(), group_wait="1s"):
    """For the workers on these ports: a way to query Prometheus, and what has been `Sent`. A silence is a matcher."""
    require("prometheus", "prometheus-alertmanager", "amtool")
    sent, port, manager = Sent(), free_port(), f"127.0.0.1:{(manager_port := free_port())}"

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/chat":
                sent.titles.append(body["attachments"][0]["title"])
            else:
                sent.pages += [body["alerts"]] * (body["receiver"] == "operators")
                sent[body["receiver"]].extend(body["alerts"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"ok")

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
    routing["route"] |= {"group_wait": group_wait, "group_interval": "1s"}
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
        # A webhook gets no title.
        routing["receivers"][0]["slack_configs"] = [{"api_url": f"http://127.0.0.1:{webhook.server_port}/chat"}]
        shutil.copy(RULES.with_name("notification.tmpl"), folder)
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        (folder / "alertmanager.yml").write_text(yaml.safe_dump(routing))
        for command in commands:
            server = stack.enter_context(subprocess.Popen(command.split(), cwd=folder, stderr=subprocess.DEVNULL))
            stack.callback(server.kill)
            # Before Prometheus has started, so that no alert gets ahead of them.
            for matcher in silences if command is commands[0] else ():
                wait_for(lambda: get(manager_port, "/-/ready")[0] == 200)
                adding = ["silence", "add", matcher, "--author=test", "--comment=planned"]
                subprocess.run(["amtool", f"--alertmanager.url=http://{manager}", *adding], check=True)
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


def as_grafana_asks(expression, key, column):
    """A query of the dashboard, with its variables filled in."""
    given = {"$job": "fomostream", "$__rate_interval": "1m", "${key:raw}": key, "${column:raw}": column}
    for variable, text in given.items():
        expression = expression.replace(variable, text)
    return expression
