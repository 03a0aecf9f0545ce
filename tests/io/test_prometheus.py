"""Against a real Prometheus, and against a stand-in for what that will not do on demand."""

import json
import re
import subprocess
import threading
import time
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pandas as pd
import pytest
import requests
from click.testing import CliRunner

import fomostream
from benchmarks.broker import free_port
from fomostream.cli import main
from fomostream.io import prometheus_source
from tests.conftest import require
from tests.helpers import DAY, FOMOSTREAM, HOUR, get, metric, noisy, office, wait_for

pytestmark = pytest.mark.xdist_group("prometheus")

PASSWORD, BCRYPT = "horse/battery", "$2b$04$cK9Rs4JYlZXqJSbNl.KFeea.vL.2LnV6.SBtF0QnCtWQNTLZo4/OO"
NOW = int(time.time()) // 60 * 60
# A weekday's early afternoon, two to five days ago.
DIP = next(day * DAY + 13 * HOUR for day in range(NOW // DAY - 2, 0, -1) if (day + 3) % 7 < 5)


def backfill():
    """Four weeks, enough to learn the weekly rhythm of two instances. A third comes, gives NaN a while, and goes."""
    rng, seconds = np.random.default_rng(0), np.arange(NOW - 28 * DAY, NOW, 60)
    for instance in "api-1", "api-2", "canary":
        values, own = noisy(rng, office(seconds + 3 * DAY)), slice(5000, 5400) if instance == "canary" else slice(None)
        if instance == "api-2":
            values[(seconds >= DIP) & (seconds < DIP + HOUR)] *= 0.3
        if instance == "canary":
            values[5100:5110] = np.nan
        for second, value in zip(seconds[own], values[own], strict=True):
            yield f'requests{{job="api",instance="{instance}"}} {value:.2f} {second}\n'.replace("nan", "NaN")


class Prometheus:
    """With TLS and a password. It loads so few samples for one query that a page can be too large."""

    def __init__(self, folder):
        self.folder, self.address = folder, f"127.0.0.1:{free_port()}"
        self.url, self.certificate = f"https://{self.address}", str(folder / "cert.pem")
        self.env = {
            "FOMOSTREAM_PROMETHEUS_USERNAME": "reader",
            "FOMOSTREAM_PROMETHEUS_PASSWORD": PASSWORD,
            "FOMOSTREAM_PROMETHEUS_CA_FILE": self.certificate,
        }
        (folder / "history").write_text("".join(backfill()) + "# EOF\n")
        (folder / "prometheus.yml").write_text("{}")
        tls = {"cert_file": "cert.pem", "key_file": "key.pem"}
        (folder / "web.yml").write_text(json.dumps({"tls_server_config": tls, "basic_auth_users": {"reader": BCRYPT}}))
        for command in (
            "promtool tsdb create-blocks-from openmetrics --max-block-duration=200h history data",
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=127.0.0.1 "
            "-addext subjectAltName=IP:127.0.0.1",
        ):
            subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)

    def start(self):
        command = "prometheus --config.file=prometheus.yml --web.config.file=web.yml --storage.tsdb.path=data"
        flags = [f"--web.listen-address={self.address}", "--storage.tsdb.retention.time=1y", "--query.max-samples=3000"]
        self.process = subprocess.Popen([*command.split(), *flags], cwd=self.folder, stderr=subprocess.DEVNULL)
        wait_for(self._is_ready)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def _is_ready(self):
        try:
            return requests.get(f"{self.url}/-/ready", auth=("reader", PASSWORD), verify=self.certificate).ok
        except requests.ConnectionError:
            return False


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    require("prometheus", "promtool", "openssl")
    server = Prometheus(tmp_path_factory.mktemp("prometheus"))
    server.start()
    yield server
    server.stop()


@pytest.fixture
def following(prometheus, tmp_path, monkeypatch):
    """Runs `fomostream run` with state until the block ends."""
    for name, value in prometheus.env.items():
        monkeypatch.setenv(name, value)

    @contextmanager
    def following(*flags):
        files = ["--state", "state", "--output", "scores", "--incidents", "incidents"]
        with (tmp_path / "log").open("a") as log:
            command = [*FOMOSTREAM, "run", "--prometheus", prometheus.url, *files, *map(str, flags)]
            process = subprocess.Popen(command, cwd=tmp_path, stderr=log)
        try:
            yield process
            process.terminate()
            assert process.wait(20) == 0, (tmp_path / "log").read_text()
        finally:
            process.kill()

    return following


def lines(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def backtest(tmp_path, url, *flags, env=None):
    flags = ["--prometheus", url, "-o", tmp_path / "page.html", "--incidents", tmp_path / "incidents", *flags]
    return CliRunner().invoke(main, ["backtest", *map(str, flags)], env=env, catch_exceptions=False)


@pytest.mark.slow
def test_a_dip_becomes_an_incident_that_names_its_series_and_a_restart_loses_nothing(following, tmp_path):
    flags = ["--query", "requests", "--since", "29d", "--metrics-port", port := free_port()]
    with following(*flags):
        wait_for(lambda: metric(port, "fomostream_records_total", status="scored"))
    assert 0 < len(lines(tmp_path / "scores")) < 80_000
    with following(*flags):
        wait_for(lambda: "the history has been read" in (tmp_path / "log").read_text())
    scored = pd.DataFrame(lines(tmp_path / "scores"))
    for series, own in scored.groupby("series"):
        assert set(pd.to_datetime(own.time).diff().dropna()) == {pd.Timedelta("1min")}
        assert len(own) >= (400 if "canary" in series else 28 * 24 * 60)
    assert scored.value.isna().sum() == 10
    undisturbed = fomostream.score(scored[["time", "series", "value"]], key="series")
    np.testing.assert_allclose(scored.score, undisturbed.score, rtol=1e-3)
    opened = [line for line in lines(tmp_path / "incidents") if line["event"] == "opened"]
    (dip,) = (line for line in opened if abs(pd.Timestamp(line["start"]).timestamp() - DIP) < 600)
    assert dip["key"] == {"__name__": "requests", "instance": "api-2", "job": "api"}
    assert [line["key"]["instance"] for line in opened if line["kind"] == "silent"] == ["canary"]
    assert PASSWORD not in (tmp_path / "log").read_text()


@pytest.mark.slow
def test_it_follows_through_an_outage_and_a_restart_with_no_gap_and_no_repeat(following, prometheus, tmp_path):
    def wait_until(second):
        wait_for(lambda: (scored := lines(tmp_path / "scores")) and scored[-1]["value"] >= second)

    flags = ["--query", "time()", "--step", "1s", "--since", "10s", "--metrics-port", port := free_port()]
    with following(*flags):
        wait_for(lambda: get(port, "/readyz")[0] == 200)
        prometheus.stop()
        wait_for(lambda: get(port, "/readyz")[0] == 503)
        assert get(port, "/healthz")[0] == 200
        prometheus.start()
        wait_until(time.time() - 1)
    with following(*flags):
        wait_until(time.time())
    assert set(np.diff([line["value"] for line in lines(tmp_path / "scores")])) == {1}
    other = ["run", "--prometheus", prometheus.url, "--query", "up", "--state", str(tmp_path / "state")]
    assert "saved with --query time(), and this run has up" in CliRunner().invoke(main, other).stderr


def test_incidents_that_are_history_at_the_first_start_page_nobody(following, tmp_path):
    flags = ["--query", 'requests{instance="api-2"}', "--since", "29d", "--step", "5m"]
    with following(*flags, "--metrics-port", port := free_port()):
        wait_for(lambda: get(port, "/readyz")[0] == 200)
        closed = [line["id"] for line in lines(tmp_path / "incidents") if line["event"] == "closed"]
        assert closed
        assert not any(metric(port, "fomostream_incident_open", id=id) for id in closed)


JOINED = ["--query", "rate = requests", "--query", 'busy=requests{instance!="api-1"} >= 0 == bool 1']


@pytest.mark.slow
def test_named_queries_are_the_columns_of_one_record_through_a_restart(following, prometheus, tmp_path):
    flags = ["--step", "30m", "--metrics-port", port := free_port()]
    for order in JOINED, JOINED[2:] + JOINED[:2]:
        with following(*order, *flags):
            wait_for(lambda: get(port, "/readyz")[0] == 200)
    scored = pd.DataFrame(lines(tmp_path / "scores"))
    assert list(scored)[:5] == ["time", "series", "rate", "busy", "status"]
    assert not scored.duplicated(["time", "series"]).any()
    one, two = (scored[scored.series == f'{{instance="api-{n}", job="api"}}'] for n in (1, 2))
    assert len(one) == len(two) >= 14 * 48
    assert one.busy.isna().all() and (two.busy == 0).all()
    written = {line.rsplit(" ", 1)[1].strip(): line.split()[1] for line in backfill() if "api-2" in line}
    stamps = [str(int(pd.Timestamp(each).timestamp())) for each in two.time[: 14 * 48 - 1]]
    assert two.rate.tolist()[: len(stamps)] == [float(written[each]) for each in stamps]
    other = ["run", "--prometheus", prometheus.url, *JOINED[:2], "--step", "30m", "--state", str(tmp_path / "state")]
    assert "; rate=requests, and this run has rate=requests" in CliRunner().invoke(main, other).stderr


@pytest.mark.parametrize(
    ("config", "env"),
    [
        ('[query]\na = "sum by (job) (requests)"\nb = "max by (job) (requests)"', {}),
        ('query = ["a=sum by (job) (requests)", "b=max by (job) (requests)"]', {}),
        ("", {"FOMOSTREAM_QUERY": 'a=sum by (job) (requests{job!=";"}); b=max by (job) (requests)'}),
    ],
)
def test_named_queries_come_from_a_file_or_the_environment(prometheus, tmp_path, config, env):
    (path := tmp_path / "run.toml").write_text(config)
    flags = ["--config", path, "--since", "5h", "--warmup", "50"]
    result = backtest(tmp_path, prometheus.url, *flags, env=prometheus.env | env)
    assert result.exit_code == 0, result.stderr
    assert "using a, b, time" in result.stderr


@pytest.mark.parametrize(
    ("queries", "cause"),
    [
        (["a=requests", "b=sum by (job) (requests)"], 'a has {instance="api-1", job="api"}, and b has {job="api"}'),
        (['a=requests{instance="api-1"}', 'b=requests{instance="api-2"}'], 'b has {instance="api-2", job="api"}'),
        (["a=requests", "job=requests"], "the query name job is also a label of {"),
        (["a=requests", "b=requests{"], "refuses the query b: "),
        (["a=requests", "b=misspelt"], "the query b has given no series"),
        (["a=requests", "time=up"], "called time"),
        (["requests == 1", "a=requests"], "needs a name for its column, as in NAME=requests == 1"),
        (["a=requests", "a=up"], "two queries are both called a"),
        (["a= "], "the query a is empty"),
    ],
)
def test_queries_that_cannot_be_joined_are_named(prometheus, tmp_path, queries, cause):
    flags = [word for query in queries for word in ("--query", query)]
    result = backtest(tmp_path, prometheus.url, *flags, "--since", "1h", env=prometheus.env)
    assert result.exit_code
    assert cause in result.stderr


def test_a_named_query_must_not_hold_two_metrics_of_one_service(stand_in, tmp_path):
    def two_metrics(_, body, __):
        for series in body["data"]["result"]:
            series["metric"] = {"__name__": series["metric"]["store"], "job": "api"}

    result = backtest(tmp_path, stand_in(two_metrics), "--query", 'both={job="api"}')
    assert 'gives both {__name__="a", job="api"} and {__name__="b", job="api"}' in result.stderr


def test_a_backtest_takes_the_same_source_and_its_options_from_a_file(prometheus, tmp_path):
    (config := tmp_path / "run.toml").write_text(
        f'query = "sum by (instance) (requests)"\nstep = "5m"\n[prometheus]\nca_file = "{prometheus.certificate}"'
    )
    result = backtest(tmp_path, prometheus.url.replace("//", "//reader:horse%2Fbattery@"), "--config", config)
    assert result.exit_code == 0, result.stderr
    assert {"instance": "api-2"} in [line["key"] for line in lines(tmp_path / "incidents")]
    assert "api-2" in (page := (tmp_path / "page.html").read_text())
    assert "horse" not in page + result.output


@pytest.mark.parametrize(
    ("query", "env", "cause"),
    [
        ("requests{", {}, "refuses the query: .*parse error"),
        ("requests[5m]", {}, "refuses the query: .*range vector"),
        ("requests / on (job) requests", {}, "cannot evaluate the query: found duplicate series"),
        ("misspelt", {}, "has given no series"),
        ("requests", {"FOMOSTREAM_PROMETHEUS_PASSWORD": "horse/staple"}, "answers 401: check the username"),
        ("requests", {"FOMOSTREAM_PROMETHEUS_CA_FILE": None}, "is not trusted: .* Set ca_file"),
        ("requests", {"FOMOSTREAM_PROMETHEUS_CA_FILE": "nowhere.pem"}, "nowhere.pem, does not exist"),
    ],
)
def test_what_is_the_user_s_to_fix_is_named(prometheus, tmp_path, query, env, cause):
    result = backtest(tmp_path, prometheus.url, "--query", query, "--since", "1d", env=prometheus.env | env)
    assert result.exit_code == 1
    assert re.search(cause, result.stderr), result.stderr
    assert "horse" not in result.stderr


@pytest.fixture
def stand_in(monkeypatch):
    """Its address, given how the answer to each request differs from a sound one with two series."""
    monkeypatch.setattr(prometheus_source, "LONGEST_PAUSE_SECONDS", 0.1)
    servers = []

    def stand_in(change, behind=0):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                asked.append(self)
                span = dict(parse_qsl(urlsplit(self.path).query))
                seconds = np.arange(float(span["start"]), float(span["end"]) + 1, float(span["step"]))
                values = [[second, str(np.sin(second**2))] for second in seconds]
                result = [{"metric": {"store": store}, "values": values} for store in "ab"]
                body = {"status": "success", "data": {"resultType": "matrix", "result": result}}
                self.send_response(change(len(asked), body, self.headers) or 200)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def date_time_string(self):
                return formatdate(time.time() - behind, usegmt=True)

            def log_message(self, *_):
                pass

        asked = []
        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield stand_in
    for server in servers:
        server.shutdown()
        server.server_close()


def partial(body):
    body["warnings"] = ["store b did not answer"]
    body["data"]["result"].pop()


STORE_AWAY = "expanding series: proxy Series(): rpc error: code = Unavailable desc = connection refused"
TOO_LONG = "the total query time range exceeds the limit (err-mimir-max-total-query-length)"


def failing(body, status, cause):
    body.update(status="error", error=cause)
    return status


def steps(body):
    return [second for second, _ in body["data"]["result"][0]["values"]]


def has_step(body):
    return NOW - HOUR in steps(body)


@pytest.mark.parametrize(
    ("change", "records", "told"),
    [
        (lambda count, body, _: partial(body) if count in (2, 3) else None, 602, "602 records"),
        (lambda count, body, _: partial(body), 301, "warns: store b did not answer"),
        (lambda count, body, _: body.update(warnings=["PromQL warning: mixed"]), 602, "warns: PromQL warning"),
        (lambda count, *_: {2: 503, 3: 429, 4: 499}.get(count), 602, "answers again"),
        (lambda count, body, _: failing(body, 422, STORE_AWAY) if 1 < count < 11 else None, 602, "answers again"),
        (lambda _, body, __: failing(body, 422, "found duplicate series") if has_step(body) else None, 600, "left out"),
        (lambda _, body, __: failing(body, 400, TOO_LONG) if len(steps(body)) > 60 else None, 602, "602 records"),
        (lambda _, __, headers: None if headers["X-Scope-OrgID"] == "plant" else 401, 602, "602 records"),
        (lambda count, body, headers: None if headers["Authorization"] == "Bearer horse" else 401, 602, "602 records"),
    ],
    ids=[
        "partial for a while",
        "partial for good",
        "a remark on the query",
        "an outage",
        "a store that is away",
        "a step that cannot be evaluated",
        "a limit on the range",
        "a tenant",
        "a token",
    ],
)
def test_troubled_answers_are_asked_for_again_or_told_of_once(stand_in, tmp_path, change, records, told):
    (token := tmp_path / "token").write_text("horse\n")
    env = {"FOMOSTREAM_PROMETHEUS_TOKEN_FILE": str(token), "FOMOSTREAM_PROMETHEUS_TENANT": "plant"}
    result = backtest(tmp_path, stand_in(change), "--query", "up", "--since", "300m", env=env)
    assert f"{records} records" in result.stderr
    assert result.stderr.count(told) == 1


def test_steps_that_a_server_s_slow_clock_has_not_reached_are_not_taken(stand_in, tmp_path):
    result = backtest(tmp_path, stand_in(lambda *_: None, behind=HOUR), "--query", "up", "--since", "400m")
    assert any(f"{2 * count} records" in result.stderr for count in (341, 342))


def test_a_server_that_is_not_there_or_is_not_prometheus_is_an_error(stand_in, tmp_path):
    assert "Error: no answer from" in backtest(tmp_path, f"127.0.0.1:{free_port()}", "--query", "up").stderr
    other = stand_in(lambda _, body, __: body.clear() or 404)
    assert "404, but not as its query API does" in backtest(tmp_path, other, "--query", "up").stderr.splitlines()[-1]


@pytest.fixture
def victoria(tmp_path):
    require("victoria-metrics")
    port = free_port()
    command = ["victoria-metrics", f"-httpListenAddr=127.0.0.1:{port}", f"-storageDataPath={tmp_path / 'data'}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: get(port, "/health")[0] == 200)
            yield port
        finally:
            process.kill()


@pytest.mark.slow
def test_the_seconds_that_victoriametrics_hides_are_waited_for(victoria, tmp_path):
    """Each sample's value is its time, so one that the server has made up shows."""
    now, url, scores = int(time.time()), f"http://127.0.0.1:{victoria}", tmp_path / "scores"
    samples = "".join(f"clock {second} {second}000\n" for second in range(now - 100, now + 200))
    requests.post(f"{url}/api/v1/import/prometheus", samples).raise_for_status()
    wait_for(lambda: "clock" in get(victoria, f"/api/v1/query?query=clock&nocache=1&time={now - 60}")[1])
    flags = ["--prometheus", url, "--query", "clock", "--step", "1s", "--since", "60s", "--output", scores]
    with subprocess.Popen([*FOMOSTREAM, "run", *flags]) as process:
        try:
            history = len(wait_for(lambda: lines(scores)[16:] and lines(scores)))
            wait_for(lambda: len(lines(scores)) >= max(history + 3, 32))
        finally:
            process.terminate()
    scored = pd.DataFrame(lines(scores))
    assert scored.value.tolist() == [pd.Timestamp(each).timestamp() for each in scored.time]
    assert set(np.diff(scored.value)) == {1}
