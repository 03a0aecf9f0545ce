import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.broker import free_port
from tests.helpers import get, wait_for

GUIDE = Path(__file__).parents[2] / "docs" / "machines.md"


@pytest.mark.slow
def test_the_guide_s_commands_lead_from_an_empty_folder_to_its_two_incidents(broker, tmp_path):
    export, backtest, produce, watch, ask = re.findall(r"(?s)```sh\n(.*?)```", GUIDE.read_text())
    port, path = free_port(), f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    given = {"PATH": path, "FOMOSTREAM_BOOTSTRAP_SERVERS": broker.servers, "FOMOSTREAM_METRICS_PORT": str(port)}
    given["FOMOSTREAM_API_TOKEN"] = "so-that-the-page-offers-verdicts"
    options = {"shell": True, "cwd": tmp_path, "env": os.environ | given, "text": True}

    def has_both(text):
        return re.search("p4.*bearing.*above its peers", text) and re.search("p1.*vibration", text)

    subprocess.check_call(export, timeout=60, **options)
    assert has_both(subprocess.check_output(backtest, timeout=300, **options))
    assert "above its peers" in (tmp_path / "report.html").read_text()
    subprocess.check_call(produce, timeout=120, **options)
    with subprocess.Popen(f"exec {watch}", **options) as worker:
        try:
            wait_for(lambda: get(port, "/readyz")[0] == 200)
            wait_for(lambda: has_both(subprocess.check_output(ask, timeout=60, **options)))
            assert "bearing was above its peers" in get(port, "/ui")[1]
            (id,) = re.findall(r'id="([^"]+)"', re.search("(?m)^.*above its peers.*$", get(port, "/metrics")[1])[0])
            assert "like its peers" in get(port, f"/ui/incidents/{id}")[1]
        finally:
            worker.terminate()
    assert worker.returncode == 0
