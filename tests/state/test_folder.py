import signal
import subprocess

import numpy as np
import pytest

from fomostream.keyed import Streams
from fomostream.settings import Routing, Settings
from fomostream.state.folder import StateFolder
from tests.helpers import FOMOSTREAM, as_csv, autoregressive, wait_for


def test_two_runs_with_state_score_as_one(run, rng, tmp_path):
    values = autoregressive(rng, 1500, 3)
    parts = [run(as_csv(part), "--state", tmp_path / "state").scores() for part in np.split(values, [100, 777])]
    assert [score for part in parts for score in part] == run(as_csv(values)).scores()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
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
    with StateFolder(tmp_path, lambda: Streams(Settings(), Routing())):
        second = subprocess.run(
            [*FOMOSTREAM, "run", "--state", tmp_path], input="a\n1\n", capture_output=True, text=True
        )
    assert "another process" in second.stderr
