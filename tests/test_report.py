import json
import os
import re
import subprocess

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from fomostream.cli import main
from tests.conftest import require

MARKUP = "<img src=x onerror=\"document.title='ran'\">$x^$"


@pytest.fixture
def table(rng):
    heat = rng.normal(20, 1, 1500)
    heat[1000:1060] += 15
    return pd.DataFrame(
        {"time": pd.date_range("2024-01-01", periods=1500, freq="min").astype(str), MARKUP: heat, "status": "ok"}
    )


@pytest.fixture
def report(tmp_path):
    def report(scored):
        (tmp_path / "scored").write_bytes(scored)
        arguments = ["report", str(tmp_path / "scored"), "-o", str(tmp_path / "report.html")]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        return result.stderr if result.exit_code else (tmp_path / "report.html").read_text()

    return report


@pytest.mark.parametrize(
    "save",
    [
        lambda table: table.to_csv(index=False),
        lambda table: table.to_csv(sep=";", decimal=",") + "a malformed row\n",
        lambda table: table.to_json(orient="records", lines=True) + "not json\n",
    ],
    ids=["csv", "European csv", "json lines"],
)
def test_the_fault_tops_the_table_and_its_column_is_drawn(run, report, table, save):
    page = report(run(save(table)).out)
    first = re.findall(r"<td.*?>(.*?)</td>", page)[:6]
    assert re.fullmatch(r"(99\d|1,00[01]) to 1,0[6-9]\d", first[1])
    assert first[2].startswith("2024-01-01 16:")
    assert "&lt;img" in first[5]
    assert "&lt;img" in page[page.index("<svg") : page.index("</svg>")]


def test_a_browser_shows_the_user_s_text_as_text(run, report, table, tmp_path):
    require("chromium")
    report(run(table.to_csv(index=False)).out)
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    sandbox = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", "--headless", *quiet, *sandbox, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    dom = subprocess.run(
        [*command, (tmp_path / "report.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert "<title>scored: outliers</title>" in dom
    assert {"svg", "table"} <= (elements := set(re.findall(r"<(\w+)", dom)))
    assert not elements & {"img", "script", "link"}


def test_a_long_run_makes_a_small_page_that_keeps_its_spike(report):
    scores = np.random.default_rng(0).random(200_000)
    scores[123_456] = 77.7
    fields = {
        "status": "scored",
        "score": scores,
        "p_value": 0.5,
        "is_outlier": (scores > 0.99).astype(int),
        "reason": "a=1 (expected 0)",
    }
    page = report(pd.DataFrame({"a": scores, **fields}).to_csv(index=False).encode())
    assert len(page) < 600_000
    assert "<td>77.7</td>" in page


def test_a_run_with_no_flags_says_so(run, report):
    assert "No record was flagged" in report(run("a\n1\n2\n").out)


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", json.dumps({"a": 1}).encode(), b"\x00\xff\x01"])
def test_a_file_that_was_not_scored_is_refused(report, content):
    assert "is not the output of `fomostream run`" in report(content)


def test_the_demo_ranks_the_faults_high_and_writes_its_report(tmp_path):
    result = CliRunner().invoke(main, ["demo", "-o", str(tmp_path / "demo.html")], catch_exceptions=False)
    assert float(re.search(r"AUROC (\d\.\d+)", result.stdout)[1]) > 0.95
    assert float(re.search(r"faults \((\d+\.\d)%", result.stdout)[1]) > 85
    assert "Top episodes" in (tmp_path / "demo.html").read_text()
