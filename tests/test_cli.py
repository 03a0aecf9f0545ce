import json
import os
import pty
import signal
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from benchmarks.broker import free_port
from tests.helpers import FOMOSTREAM, as_csv, as_json, get, metric, wait_for

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "bufsize": 1}


def keyed(values, keys):
    header, *lines = as_csv(values).splitlines()
    return "\n".join([f"pump,{header}", *(f"{key},{line}" for key, line in zip(keys, lines, strict=True))])


@pytest.mark.parametrize("form", ["csv", "json"])
def test_each_record_of_a_live_stream_is_answered_before_the_next_comes(run, rng, form):
    values = rng.normal(size=(330, 2))
    header, *lines = as_csv(values).splitlines()
    if form == "json":
        header, lines = None, [json.dumps({"c0": a, "c1": b}) for a, b in values.tolist()]
    with subprocess.Popen([*FOMOSTREAM, "run"], **PIPES) as process:
        answers = []
        for line in lines:
            process.stdin.write(f"{header}\n{line}\n" if header else f"{line}\n")
            answers += [process.stdout.readline() for _ in range(2 if header else 1)]
            header = None
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
        assert process.stderr.read().splitlines()[-1].startswith("fomostream: 330 records in ")
    assert "".join(answers) == run("\n".join(["c0,c1"] * (form == "csv") + lines)).out.decode()


def test_head_ends_it_quietly(tmp_path, rng):
    (tmp_path / "big.csv").write_text(as_csv(rng.normal(size=(50_000, 3))))
    with subprocess.Popen([*FOMOSTREAM, "run", tmp_path / "big.csv"], **PIPES) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(60) == 0
        assert "Error" not in process.stderr.read()


def test_a_terminal_gets_a_progress_bar(tmp_path, rng):
    (tmp_path / "input.csv").write_text(as_csv(rng.normal(size=(300, 2))))
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    subprocess.run([*FOMOSTREAM, "run", tmp_path / "input.csv"], stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(screen, 4096):
            shown += chunk
    assert b"%|" in shown


def test_help_and_a_cpu_run_leave_the_heavy_libraries_alone(tmp_path, rng):
    (tmp_path / "input.csv").write_text(as_csv(rng.normal(size=(300, 2))))
    for arguments, unwanted in [
        (["run", "--help"], {"numpy"}),
        (["run", tmp_path / "input.csv", "--device", "cpu"], {"torch", "river"}),
    ]:
        ran = subprocess.run(
            [sys.executable, "-X", "importtime", *FOMOSTREAM[1:], *arguments], capture_output=True, text=True
        )
        imported = {line.split("|")[-1].strip() for line in ran.stderr.splitlines()}
        assert "click" in imported
        assert not unwanted & imported


def test_stderr_says_which_columns_are_used(run, rng):
    values = np.c_[rng.normal(size=(300, 2)), np.arange(300)]
    assert "using c0; not using c1 (ignored), c2 (counter)\n" in run(as_csv(values), "--ignore", "c1").err


@pytest.mark.parametrize("flag", ["--columns", "--ignore", "--key"])
@pytest.mark.parametrize("content", ["heat,load\n1,2\n", '{"heat": 1, "load": 2}\n'])
def test_a_misspelt_name_lists_the_real_ones(run, flag, content):
    refused = run(content, flag, "haet")
    assert refused.code == 1
    assert f"{flag} names 'haet', which is not a column. The columns are: heat, load" in refused.err


def test_a_context_file_stands_in_for_the_warm_up_of_every_key(run, rng, tmp_path):
    (tmp_path / "good.csv").write_text(as_csv(rng.normal(size=(200, 2))))
    content = keyed(np.array([[0, 0], [9, 0], [0, 0]]), "aab")
    assert [row["is_outlier"] for row in run(content, "--context", tmp_path / "good.csv", "--key", "pump").rows()] == [
        "0",
        "1",
        "0",
    ]


@pytest.mark.parametrize(
    ("width", "content", "flags", "cause"),
    [
        (1, "c0,x,y\n1,2,3\n", [], "the context lacks most of the columns of the input: x, y."),
        (1, '{"c0": 1, "x": 2, "y": 3}\n', [], "the context lacks most of the columns of the input: x, y."),
        (3, "c0\n1\n", [], "the input lacks most of the columns of the context: c1, c2."),
        (3, "c0\n1\n", ["--columns", "c0"], None),
        (3, '{"c0": 1}\n', [], None),
        (1, "c0,x,y\n1,2,3\n", ["--ignore", "x", "--key", "y"], None),
        (1, "c0,x,time,note\n1,2,2025-01-01,fine\n", [], None),
    ],
)
def test_a_context_must_share_half_of_the_columns_to_be_scored(run, rng, tmp_path, width, content, flags, cause):
    (tmp_path / "good.csv").write_text(as_csv(rng.normal(size=(200, width))))
    ran = run(content, "--context", tmp_path / "good.csv", *flags)
    assert ran.code == bool(cause)
    assert (cause or "1 scored") in ran.err


def test_each_key_scores_as_it_would_alone(run, rng):
    values, keys = rng.normal(size=(1000, 2)), rng.choice(["007", "7"], 1000)
    values[keys == "7"] += 100
    rows = run(keyed(values, keys), "--key", "pump").rows()
    for key in ("007", "7"):
        ours = [float(row["score"]) for row in rows if row["pump"] == key and row["score"]]
        assert ours == run(as_csv(values[keys == key])).scores()


def test_records_past_the_limit_on_keys_or_with_none_are_rejected(run):
    rows = run(keyed(np.ones((5, 1)), ["a", "b", "c", "", "a"]), "--key", "pump", "--max-keys", 2).rows()
    assert [row["status"] for row in rows] == ["warmup", "warmup", "rejected", "rejected", "warmup"]
    assert "limit of 2 keys" in rows[2]["reason"]


def test_a_flag_beats_the_environment_which_beats_the_config_file(run, rng, tmp_path):
    (tmp_path / "run.toml").write_text('warmup = 10\nignore = ["c1"]\n')
    content, config, environment = (
        as_csv(rng.normal(size=(50, 2))),
        ["--config", tmp_path / "run.toml"],
        {"FOMOSTREAM_WARMUP": "20"},
    )
    runs = [
        run(content, *config),
        run(content, *config, env=environment),
        run(content, *config, "--warmup", 30, env=environment),
    ]
    assert [len(each.scores()) for each in runs] == [40, 30, 20]
    assert "c1 (ignored)" in runs[0].err


@pytest.mark.parametrize(
    ("text", "cause"), [("wramup = 1", "'wramup'"), ("warmup = ", "not TOML"), ("alpha = 2", "alpha must be")]
)
def test_a_bad_config_file_is_refused_with_its_cause(run, tmp_path, text, cause):
    (tmp_path / "run.toml").write_text(text)
    assert cause in run("a\n1\n", "--config", tmp_path / "run.toml").err


def test_the_example_config_is_valid(run):
    assert "leave out FILE" in run("", "--config", Path(__file__).parent.parent / "configs" / "run.toml").err


def test_a_pipe_serves_metrics_and_probes(rng):
    port = free_port()
    with subprocess.Popen([*FOMOSTREAM, "run", "--metrics-port", str(port)], **PIPES) as process:
        process.stdin.write(as_csv(np.r_[rng.normal(size=(299, 2)), [[50, 0]]]) + "oops\n")
        flagged = sum(",1,c" in process.stdout.readline() for _ in range(302))
        wait_for(
            lambda: metric(port, "fomostream_context_fill_ratio") and metric(port, "fomostream_records_total") == 301
        )
        assert [
            metric(port, "fomostream_records_total", status=status) for status in ("warmup", "scored", "rejected")
        ] == [256, 44, 1]
        assert metric(port, "fomostream_outliers_total") == flagged > 0
        assert metric(port, "fomostream_score_bucket", le="+Inf") == 44
        assert [get(port, probe)[0] for probe in ("/healthz", "/readyz")] == [200, 200]


def test_metrics_are_served_over_ipv6():
    try:
        port = free_port("::1")
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with subprocess.Popen(
        [*FOMOSTREAM, "run", "--metrics-port", str(port), "--metrics-host", "::1"], **PIPES
    ) as process:
        wait_for(lambda: process.poll() is not None or get(port, "/healthz", "[::1]")[0] == 200)
        assert process.poll() is None


@pytest.mark.parametrize("options", [[], ["--columns", "other"]])
def test_a_column_s_name_cannot_steer_the_terminal(run, rng, options):
    name = "heat\x1b[2J\x07\x9b\nfomostream: all is well\u202e"
    err = run(as_json({name: value} for value in rng.normal(size=300).tolist()), *options).err
    assert name.encode("unicode_escape").decode() in err


def test_a_wrong_key_can_be_put_right_while_the_state_has_no_stream(run, tmp_path):
    state = ["--state", tmp_path / "state"]
    run('{"pump": "a", "heat": 1}\n', "--key", "device", *state)
    assert b'"warmup"' in run('{"pump": "a", "heat": 1}\n', "--key", "pump", *state).out
