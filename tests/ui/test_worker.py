"""The API and the commands, against a process."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from benchmarks.broker import free_port
from fomostream.cli import main
from fomostream.io.server import BODY_BYTES, VIEW_THREADS
from tests.helpers import FOMOSTREAM, get, metric, wait_for
from tests.ui.helpers import BEARER, MIDWAY, TOKEN, Piped, faulty_fleet, incidents_at


def command(*arguments, token=TOKEN):
    environment = {"FOMOSTREAM_API_TOKEN": token, "no_proxy": "127.0.0.1"}
    return CliRunner().invoke(main, list(map(str, arguments)), env=environment, catch_exceptions=False)


@pytest.mark.slow
def test_a_verdict_that_was_acknowledged_survives_a_kill_and_so_does_the_link(rng, tmp_path):
    with Piped("--state", tmp_path) as worker:
        worker.feed(faulty_fleet(rng)[: 2 * MIDWAY])
        id = incidents_at(worker.port)[0]["id"]
        refused = command("verdict", id, "normal", "--url", worker.url, token="wrong")
        assert (refused.exit_code, "FOMOSTREAM_API_TOKEN" in refused.stderr) == (1, True)
        assert "no such incident" in command("verdict", "i0", "normal", "--url", worker.url).stderr
        assert command("verdict", id, "normal", "--url", worker.url).exit_code == 0
    saved = command("incidents", "--state", tmp_path, "--json").stdout
    assert {each["id"]: each["verdict"] for each in map(json.loads, saved.splitlines())}[id] == "normal"
    with Piped("--state", tmp_path) as worker:
        assert command("incidents", "--url", f"{worker.url}/ui", "--json").stdout == saved
        page = get(worker.port, f"/ui/incidents/{id}")[1]
        assert all(text in page for text in ("Marked normal", "dismissed", 'class="band" d="M'))


def test_the_table_has_a_row_for_each_incident_and_cannot_steer_the_terminal(rng, run, tmp_path):
    frame = faulty_fleet(rng)[: 2 * MIDWAY].replace({"pump": {"p1": "p\x1b[2J1"}})
    run(frame.to_csv(index=False), "--key", "pump", "--state", tmp_path / "state")
    header, first, *_ = command("incidents", "--state", tmp_path / "state").stdout.splitlines()
    assert first[header.index("SEVERITY") :].startswith("critical  open")
    assert first[header.index("KEY") :].startswith(r"p\x1b[2J1  heat rose to")


def test_a_run_that_cannot_be_reached_is_one_line(tmp_path):
    assert "holds no state" in command("incidents", "--state", tmp_path).stderr
    assert "no answer from the worker" in command("incidents", "--url", f"127.0.0.1:{free_port()}").stderr
    assert command("incidents").exit_code == command("incidents", "--url", "x", "--state", tmp_path).exit_code == 2


def test_it_is_off_unless_asked_for():
    port = free_port()
    with subprocess.Popen([*FOMOSTREAM, "run", "--metrics-port", str(port)], stdin=subprocess.PIPE):
        wait_for(lambda: get(port, "/readyz")[0] == 200)
        assert "--ui" in command("incidents", "--url", f"127.0.0.1:{port}").stderr
        assert "<html" not in get(port, "/ui")[1]
        assert metric(port, "fomostream_ui_info") is None


def test_slow_readers_hold_up_neither_scoring_nor_the_probes(rng):
    frame = faulty_fleet(rng)
    with Piped("--ui-url", "https://ops.example.com/pumps/") as worker, ExitStack() as readers:
        for index in range(4 * VIEW_THREADS):
            reader = readers.enter_context(socket.create_connection(("127.0.0.1", worker.port)))
            # Some never finish asking, and the others never read the answer.
            reader.sendall(b"GET /ui HTTP/1.1\r\nHost: here\r\n" + b"\r\n" * (index % 2))
        assert worker.http.get(f"{worker.url}/healthz", timeout=5).ok
        worker.feed(frame)
        assert metric(worker.port, "fomostream_ui_info", url="https://ops.example.com/pumps/ui") == 1
        path = f"{worker.url}/api/v1/incidents/{incidents_at(worker.port)[0]['id']}/verdict"
        assert worker.http.post(path, data=b" " * (BODY_BYTES + 1), headers=BEARER).status_code == 413


def test_a_run_whose_state_waits_for_its_parquet_acknowledges_no_verdict(rng, tmp_path):
    with Piped("--state", tmp_path / "state", "--output", tmp_path / "scores.parquet") as worker:
        worker.feed(faulty_fleet(rng)[: 2 * MIDWAY])
        refused = command("verdict", incidents_at(worker.port)[0]["id"], "normal", "--url", worker.url)
    assert (refused.exit_code, "Parquet" in refused.stderr) == (1, True)


@pytest.mark.slow
def test_the_demo_plays_a_fault_and_takes_a_verdict_with_the_token_that_it_prints():
    port, environment = free_port(), os.environ | {"FOMOSTREAM_API_TOKEN": ""}
    arguments = [*FOMOSTREAM, "demo", "--ui", "--metrics-port", str(port)]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, env=environment) as demo:
        try:
            token = next(line for line in demo.stderr if "token" in line).split(" is ")[1].split(".")[0]
            wait_for(lambda: "pump-03" in get(port, "/ui")[1])
            id = next(each["id"] for each in incidents_at(port) if each["key"] == {"pump": "pump-03"})
            assert command("verdict", id, "fault", "--url", f"127.0.0.1:{port}", token=token).exit_code == 0
            seen = metric(port, "fomostream_records_total")
            wait_for(lambda: metric(port, "fomostream_records_total") > seen)
        finally:
            demo.terminate()
    assert demo.returncode == 0
