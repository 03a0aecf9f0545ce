"""Every record that is read comes out, or the run says that it has not."""

import json
import os
import resource
import select
import signal
import subprocess
import time

import pytest
from xopen import xopen

from fomostream.io.appending import open_to_append
from tests.helpers import FOMOSTREAM, as_csv

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture(params=["", "1"], ids=["buffered", "unbuffered"])
def buffering(request, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", request.param)


@pytest.fixture
def big(tmp_path, rng):
    (tmp_path / "big.csv").write_text(as_csv(rng.normal(size=(40_000, 2))))
    return tmp_path / "big.csv"


def test_signals_cost_a_slow_reader_nothing(buffering, big):
    with subprocess.Popen([*FOMOSTREAM, "run", big], **PIPES) as process:
        select.select([process.stdout], [], [], 120)
        for number in (signal.SIGSTOP, signal.SIGCONT, signal.SIGTERM):
            time.sleep(0.2)
            process.send_signal(number)
        out, err = process.communicate(timeout=60)
    assert (process.returncode, out.count(b"\n"), b"40,000 records in" in err) == (0, 40_001, True)


def test_pipes_that_do_not_block_are_waited_for(big):
    def do_not_block():
        os.set_blocking(0, False)
        os.set_blocking(1, False)

    ran = subprocess.run([*FOMOSTREAM, "run"], input=big.read_bytes(), capture_output=True, preexec_fn=do_not_block)
    assert (ran.returncode, ran.stdout.count(b"\n")) == (0, 40_001)


def limit_files(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_a_full_output_file_is_an_error_and_its_records_are_not_saved(buffering, big, tmp_path):
    with (tmp_path / "out").open("wb") as out:
        command = [*FOMOSTREAM, "run", big, "--state", tmp_path / "state"]
        ran = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, text=True, preexec_fn=limit_files(100_000))
    assert (ran.returncode, ran.stderr.splitlines()[-1]) == (1, "Error: cannot write the output: File too large")
    assert not (tmp_path / "state" / "state.safetensors").exists()


def test_state_ends_with_the_last_record_that_was_delivered(run, rng, tmp_path):
    values, state = rng.normal(size=(900, 2)), ["--state", tmp_path / "state"]
    run(as_csv(values[:100]), *state)
    header, *lines = as_csv(values).encode().splitlines(keepends=True)
    with subprocess.Popen([*FOMOSTREAM, "run", *state], **PIPES) as process:
        process.stdin.write(b"".join([header, *lines[100:400]]))
        process.stdin.flush()
        for _ in range(301):
            process.stdout.readline()
        process.stdout.close()
        process.stdin.write(b"".join(lines[400:500]))
        process.stdin.close()
        assert b"ends after the first 300 records of this input" in process.stderr.read()
    assert run(as_csv(values[400:]), *state).scores() == run(as_csv(values)).scores()[-500:]


def test_a_closed_stdout_is_an_error(big):
    ran = subprocess.run([*FOMOSTREAM, "run", big], stderr=subprocess.PIPE, text=True, preexec_fn=lambda: os.close(1))
    assert (ran.returncode, "stdout is closed" in ran.stderr) == (1, True)


@pytest.mark.parametrize(("whole", "half"), [(b"a,b\n1,2\n", b"3,4"), (b'{"a": 1}\n', b'{"a": 34')])
def test_a_line_that_is_half_read_at_a_stop_comes_out_rejected(whole, half):
    with subprocess.Popen([*FOMOSTREAM, "run"], **PIPES) as process:
        process.stdin.write(whole + half)
        process.stdin.flush()
        process.stdout.readline()
        process.terminate()
        assert process.wait(30) == 0
        assert b"stopped before the end of this line" in process.stdout.read().splitlines()[-1]
        assert b"in the middle of a line" in process.stderr.read()


def test_a_failed_save_names_its_file_and_leaves_the_last_one(run, big, tmp_path):
    folder = tmp_path / "state"
    run("c0,c1\n1,2\n", "--state", folder)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    command = [*FOMOSTREAM, "run", big, "--state", folder]
    ran = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit_files(100_000))
    assert (ran.returncode, f"cannot save {folder / 'state.safetensors'}: File too large" in ran.stderr) == (1, True)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz"])
def test_a_full_disk_leaves_the_output_whole_and_the_next_run_completes_it(run, rng, tmp_path, name):
    values, out = rng.normal(size=(900, 2)), tmp_path / name
    flags = ["--state", tmp_path / "state", "--output", out]
    run(as_csv(values[:300]), *flags)
    before = out.read_bytes()
    (rest := tmp_path / "rest.csv").write_text(as_csv(values[300:]))
    command = [*FOMOSTREAM, "run", rest, *flags]
    assert subprocess.run(command, capture_output=True, preexec_fn=limit_files(len(before) + 5000)).returncode == 1
    assert out.read_bytes() == before
    run(rest.read_text(), *flags)
    with xopen(out, "rb", threads=0) as file:
        assert file.read() == run(as_csv(values)).out


@pytest.mark.parametrize("suffix", [None, ".gz", ".zst", ".bz2", ".xz"])
def test_a_file_that_is_torn_anywhere_in_a_write_is_cut_back_to_the_write_before(tmp_path, rng, suffix):
    path, sizes = tmp_path / f"out{suffix}", []
    for text in "first\n", as_csv(rng.normal(size=(900, 2))), "last\n":
        with xopen(path, "at", threads=0) as file:
            file.write(text)
        sizes.append(path.stat().st_size)
    whole = path.read_bytes()
    for size in range(sizes[1], sizes[2] + 1):
        path.write_bytes(whole[:size])
        open_to_append(path, suffix).close()
        assert path.read_bytes() == (whole if size == sizes[2] else whole[: sizes[1]])


def test_a_resumed_run_mends_its_torn_files_and_leaves_a_strange_one_alone(run, rng, tmp_path):
    values, out, incidents = rng.normal(size=(900, 2)), tmp_path / "out.csv", tmp_path / "incidents"
    values[600:650] += 20
    flags = ["--state", tmp_path / "state", "--incidents", incidents, "--output"]
    run(as_csv(values[:300]), *flags, out)
    out.write_bytes(out.read_bytes() + b"0.12,")
    incidents.write_text('{"id":')
    assert "its last 5 byte(s) are removed" in run(as_csv(values[300:]), *flags, out).err
    assert out.read_bytes() == run(as_csv(values)).out
    assert json.loads(incidents.read_text().splitlines()[0])["event"] == "opened"
    (strange := tmp_path / "strange.gz").write_text("not gzip")
    assert "give a new name" in run(as_csv(values), *flags, strange).err
    assert strange.read_text() == "not gzip"
