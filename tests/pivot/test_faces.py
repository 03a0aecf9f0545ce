"""Files, pipes and frames of readings all give the records that pandas would."""

import io
import json
import os
import threading
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from click.testing import CliRunner

import fomostream
from fomostream.cli import main
from fomostream.io import lines, pipe, sink
from fomostream.pivot import records
from tests.helpers import as_json
from tests.pivot.helpers import FLAGS, OPTIONS, by_pandas, historian, sparkplug

TAGS = ["flow", "heat", "level"]


@pytest.fixture
def long(rng):
    return historian(rng)


@pytest.fixture
def piped(tmp_path):
    def piped(text, *flags):
        os.mkfifo(path := tmp_path / "pipe")
        threading.Thread(target=path.write_text, args=(text,), daemon=True).start()
        return CliRunner().invoke(main, ["run", str(path), *flags], catch_exceptions=False)

    return piped


def table(out):
    return pd.read_json(io.BytesIO(out), lines=True) if out.startswith(b"{") else pd.read_csv(io.BytesIO(out))


def assert_as_by_pandas(scored, long):
    expected = fomostream.score(by_pandas(long), key="pump", warmup=40)
    scored = scored.sort_values("pump", kind="stable", ignore_index=True)
    assert pd.to_datetime(scored.time).dt.tz_localize(None).tolist() == expected.time.tolist()
    np.testing.assert_allclose(scored[[*TAGS, "score"]], expected[[*TAGS, "score"]], rtol=1e-5)


FILES = {
    "csv": lambda long: long.to_csv(index=False),
    "by tag": lambda long: long.sort_values(["tag", "pump", "time"]).to_csv(index=False),
    "newest first": lambda long: long[::-1].to_csv(index=False),
    "decimal commas": lambda long: long.assign(quality="Good", unit="bar").to_csv(index=False, sep=";", decimal=","),
    "date and time": lambda long: long.assign(date=long.time.dt.date, time=long.time.dt.time).to_csv(index=False),
    "json": lambda long: long.to_json(orient="records", lines=True, date_format="iso"),
    "parquet": lambda long: long.to_parquet(),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_gives_the_records_and_scores_of_its_wide_twin(run, long, kind):
    ran = run(FILES[kind](long), *FLAGS)
    assert ran.out.startswith(b'{"time":' if kind == "json" else b"time,pump,flow,heat,level,status,"), ran.err
    assert_as_by_pandas(table(ran.out), long)
    assert f"{len(long):,} readings: 0 late, 0 rejected" in ran.err


def test_a_sparkplug_metric_goes_by_its_own_stamp(run, long):
    ran = run(as_json(sparkplug(long)), *FLAGS, "--pivot", "metrics.name:metrics.value")
    assert_as_by_pandas(table(ran.out), long)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_frame_comes_back_as_records_of_its_own_kind(long, kind):
    frame = kind(long.sort_values(["tag", "time"]))
    scored = fomostream.score(frame, **OPTIONS)
    assert type(scored) is type(frame)
    assert_as_by_pandas(scored if kind is pd.DataFrame else scored.to_pandas(), long)


def test_a_frame_of_messages_gives_the_fault_s_incident(long):
    found = fomostream.incidents(pd.DataFrame(sparkplug(long)), **OPTIONS | {"pivot": "metrics.name:metrics.value"})
    assert [(each.key, each.columns[0]["name"]) for each in found.itertuples()] == [({"pump": "b"}, "heat")]


def test_a_pipe_in_small_batches_gives_what_the_file_does(run, piped, long, monkeypatch):
    late = pd.concat([long.drop(index=300)[:500], long[300:301], long[501:]]).to_csv(index=False)
    ran = run(late, *FLAGS)
    monkeypatch.setattr(lines, "READ_BYTES", 2000)
    monkeypatch.setattr(records, "MOST_CELLS", 30)
    assert piped(late, *FLAGS).stdout_bytes == ran.out
    assert "line 502: a reading is late" in ran.err
    assert "readings: 1 late, 0 rejected" in ran.err


def test_a_pipe_that_is_sorted_by_tag_is_an_error_that_says_so(piped, long):
    result = piped(FILES["by tag"](long), *FLAGS)
    assert result.exit_code == 1
    assert "sorted by tag" in result.stderr.splitlines()[-1]


def test_a_tag_that_comes_after_a_pipe_s_header_is_told_of(piped, long, monkeypatch):
    monkeypatch.setattr(lines, "READ_BYTES", 2000)
    long.loc[long.index[-1], "tag"] = "newcomer"
    assert "have no column: newcomer" in piped(long.to_csv(index=False), *FLAGS).stderr


@pytest.mark.parametrize("cut", [3, 400, 701])
@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_run_that_is_split_in_two_equals_one_run(run, long, tmp_path, cut, name):
    def written(folder, *parts):
        files = [tmp_path / f"{folder}-{each}" for each in (name, "incidents")]
        for part in parts:
            flags = ["--state", tmp_path / folder, "--output", files[0], "--incidents", files[1]]
            assert "half-made record(s) wait in the state" in run(part.to_csv(index=False), *FLAGS, *flags).err
        return [file.read_text() for file in files]

    whole = written("whole", long)
    assert written("split", long[:cut], long[cut:]) == whole
    assert len(table(whole[0].encode())) == 2 * 119
    assert (
        "saved with --step 10m, and this run has 5m"
        in run("", *FLAGS, "--step", "5m", "--state", tmp_path / "whole").err
    )


def test_readings_whose_records_were_not_written_are_not_in_the_state(run, long, tmp_path, monkeypatch):
    text, flags, writes = long.to_csv(index=False), [*FLAGS, "--state", tmp_path / "state"], iter(range(3))
    monkeypatch.setattr(records, "MOST_CELLS", 200)
    with monkeypatch.context() as patch:

        def write(self, *given, write=sink.TextSink.write):
            if next(writes, None) is None:
                raise pipe.InputError("the disk is full")
            write(self, *given)

        patch.setattr(sink.TextSink, "write", write)
        first = run(text, *flags)
    both = pd.concat([table(first.out), table(run(text, *flags).out)], ignore_index=True)
    whole = table(run(text, *FLAGS, "--state", tmp_path / "other").out)
    assert first.code == 1
    pd.testing.assert_frame_equal(both[["time", "pump", *TAGS, "score"]], whole[["time", "pump", *TAGS, "score"]])


def test_home_assistant_s_states_are_carried_until_they_are_unavailable(run):
    history = """entity_id,state,last_changed
        light.hall,on,2025-02-03T00:01:00.000Z
        light.hall,off,2025-02-03T00:31:00.000Z
        sensor.heat,20.5,2025-02-03T00:02:00.000Z
        sensor.heat,unavailable,2025-02-03T00:21:00.000Z
        sensor.heat,21,2025-02-03T00:45:00.000Z
    """
    rows = run(history.replace(" ", ""), "--pivot", "entity_id:state", "--step", "10m").rows()
    assert [row["light.hall"] for row in rows] == ["on", "on", "on", "off", "off"]
    assert [row["sensor.heat"] for row in rows] == ["20.5", "20.5", "", "", "21.0"]


def test_tags_and_text_stay_as_they_were_written(run):
    tags, long_text = ["007", "1.1", "1.10", "10 kV", "NA", "Ölstand, " + "x" * 80, "score"], "word " * 30 + "end"
    long = pd.DataFrame({"Timestamp": "2025-02-03 00:00:05+01:00", "tag": tags, "value": long_text, "Quality": "Good"})
    long.loc[0, "Quality"] = "Bad: comm failure"
    (row,) = run(long.to_csv(index=False), *FLAGS[:4]).rows()
    assert row.items() >= (dict.fromkeys(tags, long_text) | {"007": "", "fomo_status": "warmup"}).items()
    assert row["time"] == "2025-02-03T00:00:00+01:00"


def test_the_hour_that_the_clocks_show_twice_is_two_hours(run):
    stamps = pd.date_range("2025-10-25 23:00Z", periods=20, freq="10min").tz_convert("Europe/Berlin")
    long = pd.DataFrame({"time": stamps.tz_localize(None), "tag": "a", "value": range(20)})
    rows = run(long.to_csv(index=False), *FLAGS[:4], "--timezone", "Europe/Berlin").rows()
    assert [row["time"] for row in rows] == [each.isoformat() for each in stamps]


def test_a_row_that_holds_no_reading_is_counted_and_named(run, long):
    ran = run(long.to_csv(index=False) + "never,a,heat,5\n2025-02-04 00:00:00,a,,5\n", *FLAGS)
    assert f"line {len(long) + 2}: a reading is rejected: it has no time" in ran.err
    assert "0 late, 2 rejected" in ran.err


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_context_is_readings_or_records(run, long, rng, tmp_path, is_wide):
    good = historian(rng, fault=slice(0))
    (good := by_pandas(good) if is_wide else good).to_csv(tmp_path / "good.csv", index=False)
    scored = table(run(long.to_csv(index=False), *FLAGS, "--context", tmp_path / "good.csv").out)
    assert set(scored.status) == {"scored"}
    np.testing.assert_allclose(scored.score, fomostream.score(long, **OPTIONS, context=good).score, rtol=1e-5)


def test_a_backtest_takes_the_labels_of_the_readings(long, tmp_path):
    long.assign(fault=(long.value > 70) * 1).to_csv(path := tmp_path / "long.csv", index=False)
    result = CliRunner().invoke(main, ["backtest", str(path), *FLAGS, "--labels", "fault", "-o", f"{tmp_path}/r.html"])
    assert "faults caught 1 of 1 1 of 1 1 of 1" in " ".join(result.stdout.split()), result.output
    assert "heat" in (tmp_path / "r.html").read_text()


def test_parquet_output_has_a_column_for_each_tag(run, long, tmp_path):
    run(long.to_csv(index=False), *FLAGS, "--bands", "heat", "--output", tmp_path / "out.parquet")
    assert_as_by_pandas(scored := pd.read_parquet(tmp_path / "out.parquet"), long)
    assert scored.heat_high.notna().any()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--pivot tag:value", "--pivot needs --step"),
        ("--pivot tag --step 1m", "pivot must name two columns"),
        ("--pivot name:value --step 1m", "--pivot names 'name', which is not a column. The columns are: when, tag"),
        ("--pivot tag:value --step 1m --key pump", "--key names 'pump'"),
        ("--pivot tag:value --step 1m --key tag", "tag cannot be in both pivot and key"),
        ("--pivot tag:value --step 1m --time at", "--time names 'at'"),
        ("--pivot tag:value --step 1m --time none", "needs the time of each reading"),
        ("--pivot tag:value --step 1s --carry 1d", "carry must be from 0 to 10,080 steps"),
        ("--pivot tag:value --step 1m", "line 2: its day and month could be either way round"),
        ("--pivot when:value --step 1m", "no row holds a reading. At line 2: it has no time"),
        ("--carry 5", "--carry needs --pivot"),
    ],
)
def test_what_is_the_user_s_to_fix_is_named(run, flags, cause):
    ran = run("when,tag,value\n03/02/2025 10:00,a,1\n", *flags.split())
    assert ran.code
    assert cause in ran.err


def test_a_frame_s_mistakes_are_named_and_its_late_readings_are_told_of(long):
    for options, cause in ({"step": None}, "pivot needs a step"), ({"pivot": "tag:reading"}, "names 'reading'"):
        with pytest.raises(ValueError, match=cause):
            fomostream.score(long, **OPTIONS | options)
    with pytest.warns(UserWarning, match=r"1 reading\(s\) left out: the record of its step had been made"):
        fomostream.score(pd.concat([long, long[:1]]), **OPTIONS | {"step": timedelta(minutes=10)})


def test_mixed_values_fit_a_polars_frame():
    long = pl.DataFrame({"ts": [1738540800, 1738541400], "tag": "a", "value": ["1.5", "I/O Timeout"]})
    with pytest.warns(UserWarning, match="ends within the warm-up"):
        scored = fomostream.score(long, pivot="tag:value", step="10m")
    assert json.loads(scored.select("a").write_json()) == [{"a": "1.5"}, {"a": "I/O Timeout"}]
