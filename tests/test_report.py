import json
import os
import re
import subprocess
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from fomostream.cli import main
from tests.conftest import require
from tests.paging.helpers import during, fleet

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
    def report(scored, *options):
        (tmp_path / "scored").write_bytes(scored)
        arguments = ["report", str(tmp_path / "scored"), "-o", str(tmp_path / "report.html"), *options]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        return result.stderr if result.exit_code else (tmp_path / "report.html").read_text()

    return report


def cells(page):
    return re.findall(r"<td.*?>(.*?)</td>", page)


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
    first = cells(page)[:6]
    assert first[1] == "2024-01-01 16:40:00"
    assert re.fullmatch(r"(0:59|1:[012]\d):00", first[2])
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
    assert "<title>scored: incidents</title>" in dom
    assert {"svg", "table"} <= (elements := set(re.findall(r"<(\w+)", dom)))
    assert not elements & {"img", "script", "link"}


@pytest.mark.slow
def test_a_long_run_makes_a_small_page_that_keeps_its_spike(report):
    scores = np.random.default_rng(0).random(200_000)
    scores[123_456] = 77.7
    fields = {
        "status": "scored",
        "score": scores,
        "p_value": np.where(scores > 1, 1e-9, 0.5),
        "is_outlier": (scores > 0.99).astype(int),
        "reason": "a=1 (expected 0)",
    }
    page = report(pd.DataFrame({"a": scores, **fields}).to_csv(index=False).encode())
    assert len(page) < 600_000
    assert "<td>77.7</td>" in page


def test_a_run_with_no_incident_says_so(run, report):
    assert "Nobody would have been paged" in report(run("a\n1\n2\n").out)


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", json.dumps({"a": 1}).encode(), b"\x00\xff\x01"])
def test_a_file_that_was_not_scored_is_refused(report, content):
    assert "is not the output of `fomostream run`" in report(content)


@pytest.fixture
def pumps(rng):
    frame = fleet(rng, 5, 1000)
    frame.loc[during(frame, "p1", 600, 700), "heat"] += 20
    frame.loc[during(frame, "p4", 400, 410), "rpm"] -= 70
    return frame[~during(frame, "p2", 900)]


@pytest.mark.parametrize("order", ["time", "pump"])
def test_a_fleet_s_key_is_found_and_its_worst_incident_comes_first(run, report, pumps, order):
    page = report(run(pumps.sort_values(order, kind="stable").to_csv(index=False), "--key", "pump").out)
    listed = np.reshape(cells(page), (-1, 7))
    assert listed[0, 1] == "p1"
    found = {key: what.split("=")[0] for key, what in listed[:, [1, 6]]}
    # With one key after another, no record shows that time has gone on without p2.
    assert found == {"p1": "heat", "p4": "rpm"} | ({"p2": "no records"} if order == "time" else {})
    assert page.count("<svg") == 1 + len(found)


@pytest.mark.parametrize("key", ["p4", "pump=p4"])
def test_one_device_can_be_picked(run, report, pumps, key):
    scored = run(pumps.to_csv(index=False), "--key", "pump").out
    assert cells(report(scored, "--key", key))[1::7] == ["p4"]
    assert "The keys are: p0, p1" in report(scored, "--key", "p9")


@pytest.mark.parametrize("save", [pd.DataFrame.to_csv, lambda frame: frame.to_json(orient="records", lines=True)])
def test_all_that_run_writes_is_read(rng, run, report, save):
    frame = fleet(rng, 1, 900).astype(object).assign(total=rng.poisson(50, 900).cumsum())
    frame["time"] = frame.time.astype(str)
    frame.loc[[400, 500, 600, 700], "heat"] = [1e308, -1e308, 'two\nlines, "quoted"', None]
    frame.loc[[0, 400, 401], "time"] = ["2999-01-01 00:00:00", None, "soon"]
    frame.loc[800:, "total"] = frame.total[800]
    page = report(run(save(frame) + '1,"a stray quote\n\x00\n,,,,,,,,,,,,\n').out)
    assert "heat=1e+308" in page
    assert "total, as a rate" in page


def listed(page):
    """Each incident's severity and outcome, from its own row or from within its group's."""
    found = []
    for row in re.findall(r"(?s)<tr>.*?</tr>", page):
        members = re.findall(r"<li><code>(\w+)</code> <span.*?>(\w+)</span>, ([a-z ]+)\.", row)
        found += members or re.findall(
            r'(?s)<code>(\w+)</code></th><th.*?>(\w+)</th>.*?<td class="left">([a-z ]+)</td><td', row
        )
    return {id: (severity, outcome) for id, severity, outcome in found}


def last_lines(path):
    lines = map(json.loads, path.read_text().splitlines())
    return {line["id"]: (line["severity"], line["resolution"] or "still open") for line in lines}


@pytest.fixture
def eventful(rng):
    """A blip, a fault that is overtaken by another, a counter that stops for good, and a category's fault."""
    frame = fleet(rng, 4, 1000).assign(mode="ok")
    frame["sent"] = pd.Series(rng.poisson(6000, len(frame))).groupby(frame.pump).cumsum()
    frame.loc[during(frame, "p0", 400, 401), "heat"] += 200
    frame.loc[during(frame, "p1", 400, 550), "heat"] += 15
    frame.loc[during(frame, "p1", 480, 520), "rpm"] -= 900
    stopped = during(frame, "p2", 400)
    frame.loc[stopped, "sent"] = frame.sent[stopped].iloc[0]
    frame.loc[during(frame, "p3", 400, 450), "mode"] = "error"
    return frame.astype({"time": str})


@pytest.mark.parametrize(
    "save",
    [
        lambda table: table.to_csv(sep=";", decimal=",", index=False) + "a malformed row\n",
        lambda table: table.to_json(orient="records", lines=True),
    ],
    ids=["European csv", "json lines"],
)
def test_the_report_has_the_ids_severities_and_resolutions_of_the_lines(
    run, report, eventful, tmp_path, save, monkeypatch
):
    monkeypatch.setattr("fomostream.report.scored.CHUNK_CELLS", 10_000)
    options, lines = ["--adapt-after", "300", "--close-after", "15m"], tmp_path / "lines"
    page = report(run(save(eventful), "--key", "pump", "--updates", "--incidents", lines, *options).out, *options)
    assert listed(page) == last_lines(lines)
    assert {"ended", "superseded", "new normal"} <= {outcome for _, outcome in listed(page).values()}
    assert [*dict.fromkeys(severity for severity, _ in listed(page).values())] == ["critical", "warning"]
    assert "sent=0/s (expected " in page
    assert "estimated" not in page


def test_an_outage_is_one_row_and_one_figure_and_crowds_out_no_other(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("fomostream.report.outages.KEPT_MEMBERS", 5)
    monkeypatch.setattr("fomostream.report.page.LANES", 3)
    frame = fleet(rng, 15, 420).replace({"pump": {"p14": MARKUP}})
    frame.loc[(frame.pump != "p0") & (frame.index >= 15 * 400), "heat"] += 30
    frame.loc[during(frame, MARKUP, 400), "heat"] += 900
    frame.loc[during(frame, "p0", 300, 301), "heat"] += 200
    frame.to_csv(path := tmp_path / "pumps.csv", index=False)
    arguments = ["backtest", str(path), "--key", "pump", "-o", str(tmp_path / "page.html")]
    said = CliRunner().invoke(main, arguments, catch_exceptions=False).stdout
    page = (tmp_path / "page.html").read_text()
    outage, alone = re.findall(r"(?s)<tr>.*?</tr>", page[page.index("<tbody>") : page.index("</tbody>")])
    assert all(text in outage for text in ("t1738564800", "06:40:00", "14 incidents", "9 more", "&lt;img"))
    assert (len(listed(outage)), cells(alone)[1], page.count("<svg"), page.count("<img")) == (5, "p0", 3, 0)
    assert "on 15 of the 15 values" in page
    assert ">p0</text>" in page
    assert re.search(r"(?m)^groups +\d+ +2 ", said)
    assert (said.count("1 of 14 in t1738564800"), said.count("  p0  ")) == (4, 1)


def test_incidents_are_called_estimates_where_the_scores_cannot_be_had_again(run, report, table):
    scored = run(table.to_csv(index=False), "--warmup", "100").out
    assert "estimated" not in report(scored, "--warmup", "100")
    assert "These incidents are estimated" in (page := report(scored))
    assert cells(page)[1] == "2024-01-01 16:40:00"
    assert re.search(r"=3\d\.\d{1,4} \(expected [12]\d(\.\d)?[,)]", cells(page)[5])


def test_an_incident_with_no_column_to_blame_is_still_explained(report):
    rows = "1,scored,0.1,0.5,0,\n" * 50 + "1,scored,30,1e-9,1,\n" * 5
    assert "no one column stands out" in cells(report(f"a,status,score,p_value,is_outlier,reason\n{rows}".encode()))[5]


def test_a_backtest_writes_and_lists_the_lines_of_a_run_with_its_flags(run, eventful, tmp_path):
    options = ["--key", "pump", "--updates", "--close-after", "7", "--adapt-after", "300"]
    run(eventful.to_csv(index=False), *options, "--incidents", ran := tmp_path / "ran")
    outputs = ["--incidents", str(tried := tmp_path / "tried"), "-o", str(page := tmp_path / "page.html")]
    said = (
        CliRunner()
        .invoke(main, ["backtest", str(tmp_path / "input"), *options, *outputs], catch_exceptions=False)
        .stdout
    )
    assert tried.read_text() == ran.read_text()
    assert '"updated"' in tried.read_text()
    assert listed(page.read_text()) == last_lines(ran)
    for id, (severity, outcome) in last_lines(ran).items():
        assert re.search(rf"(?m)^{id}  {severity}  .*  {outcome}$", said)
    blip = next(line for line in map(json.loads, ran.read_text().splitlines()[::-1]) if line["first_record"] == 1600)
    assert blip["record"] - blip["last_record"] == 4 * 7
    keen, usual, strict = map(int, re.search(r"in all(.*)", said)[1].split())
    assert keen > usual >= strict > 0


@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(monkeypatch, rng, report):
    monkeypatch.setattr("fomostream.report.scored.CHUNK_CELLS", 30_000)
    fields, peaks = {"status": "scored", "score": 0.1, "p_value": 0.5, "is_outlier": 0, "reason": ""}, []
    for rows in (100, 40_000, 160_000):
        content = pd.DataFrame({"a": rng.normal(size=rows), **fields}).to_csv(index=False).encode()
        tracemalloc.start()
        report(content)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_a_backtest_counts_as_runs_do_and_meets_the_labels(run, pumps, tmp_path):
    pumps["fault"] = (during(pumps, "p1", 600, 700) | during(pumps, "p3", 500, 510)) * 1
    pumps.to_csv(path := tmp_path / "pumps.csv", index=False)
    arguments = ["backtest", str(path), "--key", "pump", "--labels", "fault", "-o", str(tmp_path / "page.html")]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    table = {row[0]: row[1:] for row in (re.split("  +", line) for line in result.stdout.splitlines())}
    assert table["week of 2025-02-03"] == table["in all"]
    for flag, count in zip(table["incidents"], table["in all"], strict=True):
        options = ["--key", "pump", "--ignore", "fault", *(flag.split() if flag.startswith("--") else [])]
        assert f"; {count} incident" in run(path.read_text(), *options).err
    assert [table[row][1] for row in ("faults caught", "false incidents")] == ["1 of 2", "1"]
    assert re.fullmatch(r"([0-2]) record\(s\), 0:0\1:00", table["median delay"][1])
    assert cells((tmp_path / "page.html").read_text())[1] == "p1"


def test_the_demo_catches_what_it_plants_and_draws_the_real_series(tmp_path):
    CliRunner().invoke(main, ["demo", "-o", str(tmp_path / "demo.html")], catch_exceptions=False)
    shown = cells(page := (tmp_path / "demo.html").read_text())
    assert shown[shown.index("faults caught") + 2] == "4 of 4"
    assert int(shown[shown.index("false incidents") + 2]) <= 2
    assert "Water flow [l/s]=2" in page


def test_a_backtest_of_a_windows_file_names_its_keys_and_columns(pumps, tmp_path):
    pumps["fault"] = during(pumps, "p1", 600, 700) * 1
    text = pumps.to_csv(index=False).replace("p1", "Müller").replace("heat", "heat °C")
    (path := tmp_path / "pumps.csv").write_text(text, "cp1252")
    arguments = ["backtest", str(path), "--key", "pump", "--labels", "fault", "-o", str(page := tmp_path / "page.html")]
    assert "1 of 1" in CliRunner().invoke(main, arguments, catch_exceptions=False).stdout
    assert "Müller" in page.read_text()
    assert "heat °C" in page.read_text()


@pytest.mark.parametrize(
    ("rows", "year", "weeks"),
    [
        (slice(0, 3), 1970, ["2024-01-01"]),
        (slice(500, 700), 2000, ["2024-01-01"]),
        (slice(1490, 1500), 2036, ["2024-01-01"]),
        (slice(0, 700), 2018, ["2018-01-01", "2024-01-01"]),
    ],
)
def test_a_backtest_lists_the_weeks_that_its_file_is_about(table, tmp_path, rows, year, weeks):
    table.iloc[rows, 0] = table.time[rows].str.replace("2024", str(year))
    table.to_csv(path := tmp_path / "table.csv", index=False)
    arguments = ["backtest", str(path), "--time", "time", "-o", str(tmp_path / "page.html")]
    assert re.findall(r"week of (\S+)", CliRunner().invoke(main, arguments, catch_exceptions=False).stdout) == weeks
