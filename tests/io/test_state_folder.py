import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from fomostream.io.state_folder import StateFolder
from fomostream.settings import Routing, Settings
from fomostream.stream.keyed import Streams
from tests.helpers import FOMOSTREAM, as_csv, autoregressive, wait_for

FIXTURES = Path(__file__).parent.parent / "fixtures"


def test_two_runs_with_state_score_as_one(run, rng, tmp_path):
    values = autoregressive(rng, 1500, 3)
    parts = [run(as_csv(part), "--state", tmp_path / "state").scores() for part in np.split(values, [100, 777])]
    assert [score for part in parts for score in part] == run(as_csv(values)).scores()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_state_is_saved_on_a_signal_and_at_intervals(run, rng, tmp_path, ending):
    values, folder = rng.normal(size=(400, 2)), tmp_path / "state"
    with subprocess.Popen(
        [*FOMOSTREAM, "run", "--state", folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdin.write(as_csv(values[:300]).encode())
        process.stdin.flush()
        for _ in range(301):
            process.stdout.readline()
        if ending == signal.SIGKILL:
            wait_for((folder / "state.safetensors").exists)
        process.send_signal(ending)
        process.wait(30)
    assert run(as_csv(values[300:]), "--state", folder).scores() == run(as_csv(values)).scores()[44:]


@pytest.mark.parametrize(
    ("damage", "content", "options", "cause"),
    [
        (lambda saved: saved[:-100], "c0,c1\n1,2\n", [], "damaged"),
        (lambda saved: b"", "c0,c1\n1,2\n", [], "damaged"),
        (lambda saved: saved, "c0,c1\n1,2\n", ["--context-size", 100], "saved with --context-size 5000"),
        (lambda saved: saved, "x,y\n1,2\n", [], "none of the columns"),
    ],
)
def test_unusable_state_is_refused_and_never_overwritten(run, rng, tmp_path, damage, content, options, cause):
    run(as_csv(rng.normal(size=(300, 2))), "--state", tmp_path / "state")
    file = tmp_path / "state" / "state.safetensors"
    file.write_bytes(before := damage(file.read_bytes()))
    refused = run(content, "--state", file.parent, *options)
    assert (refused.code, refused.out, file.read_bytes()) == (1, b"", before)
    assert cause in refused.err


def test_two_processes_cannot_share_a_folder(tmp_path):
    with StateFolder(tmp_path, Streams(Settings(), Routing())):
        second = subprocess.run(
            [*FOMOSTREAM, "run", "--state", tmp_path], input="a\n1\n", capture_output=True, text=True
        )
    assert "another process" in second.stderr


def test_state_of_format_1_opens_whole(run, tmp_path):
    """It holds pump `a` near 20 with a dismissed alarm at 40, and pump `b` near 50 with one record of warm-up to go."""
    (tmp_path / "state").mkdir()
    shutil.copy(FIXTURES / "state-1.safetensors", tmp_path / "state" / "state.safetensors")
    content = "pump,heat,mode,verdict\na,20,on,\na,40,on,\na,0,on,\na,20,jam,\nb,50,on,\nb,50,on,\nb,20,on,\n"
    rows = run(
        content, "--state", tmp_path / "state", "--key", "pump", "--warmup", 200, "--feedback-column", "verdict"
    ).rows()
    assert [row["is_outlier"] for row in rows] == ["0", "0", "1", "1", "", "0", "1"]
    assert rows[3]["reason"].startswith("mode=jam (expected o")
